// Adds up one row of short windows.
#pragma once

#include "windows/loops/long_windows.h"

namespace ms_ops {
namespace {

// The first window that has not ended before a position, and the position's offset in it.
// The window may lie before or after those that exist.
struct Cursor {
  int64_t window, offset;
};

// How windows meet the vectors of kStep positions, which begin at multiples of kStep.
template <int kStep> struct Pattern {
  explicit Pattern(const WindowJob& job) : size(job.size), step(job.step) {
    const int64_t grid = lesser<int64_t>(step & -step, kStep);
    reach = ((size - 1) / grid * grid + kStep - grid) / step + 1;
    whole_steps = kStep / step;
    rest = kStep % step;
    period_windows = kStep / grid;
    period = period_windows * step;
  }

  Cursor at(int64_t position) const {
    const int64_t past = position - size;
    const int64_t window = past >= 0 ? past / step + 1 : -((-past - 1) / step);
    return {window, position - window * step};
  }

  MS_OPS_INLINE Cursor after(Cursor cursor) const {
    const bool ended = cursor.offset + rest >= size;
    return {cursor.window + whole_steps + ended, cursor.offset + rest - (-int64_t{ended} & step)};
  }

  int64_t size, step;
  int64_t reach;                   // the most windows that overlap a vector
  int64_t whole_steps, rest;       // in a vector
  int64_t period, period_windows;  // after these, the windows meet the vectors as before
};

// Each vector of the result is summed in a register. It takes a fixed number of windows, which
// keeps the branches predictable, and zeroes the lanes outside each by a mask. A sum that starts
// at +0 is never -0, so adding +0 leaves its bits alone.
template <class T> class ShortWindows {
 public:
  // Past about 16 overlaps, a vector meets so many windows that add_long_windows is faster.
  static bool suits(const WindowJob& job) {
    return job.step <= kLongest && job.size <= lesser<int64_t>(kLongest, 16 * job.step + 2 * kStep);
  }

  explicit ShortWindows(const WindowJob& job) : job_(job), pattern_(job), start_(pattern_.at(0)) {
    consumed_ = (kStep * sizeof(T) * job.size + job.step - 1) / job.step;
    const int64_t block = kTwins * pattern_.period;
    piece_ = block * sizeof(T) > kTileBytes ? kPiece : greater(block, kPiece / block * block);
    for (int64_t at = -job.step - kStep; at < job.size + kStep; ++at) {
      masks_[kOrigin + at] = at >= 0 && at < job.size ? -1 : 0;
    }
  }

  template <class Room>
  MS_OPS_INLINE void operator()(const Row<T>& row, int64_t begin, int64_t count, Room room) const {
    const Cursor cursor = begin ? pattern_.at(begin) : start_;
    const int64_t first = greater<int64_t>(cursor.window, 0);
    const int64_t last =
        lesser(job_.windows, WindowRange(job_, 0, begin + count).last + pattern_.reach);
    if (!row.has_margin(row.base + first * row.pitch - job_.step,
                        row.base + (last - 1) * row.pitch + job_.size)) {
      return add_long_windows(job_, row, begin, count, room);
    }
    if (pattern_.reach == 1) return run<1>(row, cursor, count, room);
    if (pattern_.reach == 2) return run<2>(row, cursor, count, room);
    run<0>(row, cursor, count, room);
  }

 private:
  using Lanes = typename Row<T>::Lanes;
  using Mask = Vec<Id<Sum<T>>>;
  // kLongest bounds the table of masks, in which kOrigin is the offset 0.
  static constexpr int kStep = Row<T>::kStep, kLongest = 128, kOrigin = kLongest + kStep;
  // Vectors that lie a period apart meet their windows alike. Summing a few such twins together
  // shares the masks and the bookkeeping, and hides the wait for each addition.
  static constexpr int kTwins = 4;

  // A walk along one row, a vector at a time. kReach is Pattern::reach, or 0 for any.
  template <int kReach> struct Walk {
    const Row<T> row;
    const Pattern<kStep> pattern;
    const Id<Sum<T>>* masks;  // by offset in a window
    const int64_t windows, consumed;
    Cursor cursor;
    int64_t fetched =
        (row.base + (cursor.window + reach() + block_windows()) * row.pitch + row.lead) * sizeof(T);

    MS_OPS_INLINE int64_t reach() const { return kReach ? kReach : pattern.reach; }
    // A block is kTwins periods.
    MS_OPS_INLINE int64_t block_windows() const { return kTwins * pattern.period_windows; }

    // Whether every window that the next block could meet exists.
    MS_OPS_INLINE bool is_clear_of_the_ends() const {
      return cursor.window >= 0 &&
             cursor.window + reach() + block_windows() - pattern.whole_steps <= windows;
    }

    MS_OPS_INLINE void add_block(T* to) {
      for (T* const stop = to + pattern.period; to < stop; to += kStep) add<kTwins>(to, 0, reach());
      cursor.window += block_windows() - pattern.period_windows;
    }

    MS_OPS_INLINE void add_vector(T* to) {
      add<1>(to, greater<int64_t>(-cursor.window, 0), lesser(reach(), windows - cursor.window));
    }

    // Sums windows [first, last) after the cursor's into kCount twins, and moves on by one vector.
    template <int kCount> MS_OPS_INLINE void add(T* to, int64_t first, int64_t last) {
      // The windows are read in slices, which the hardware would not see as one stream.
      prefetch_range<kToSecondCache>(row.items, fetched + kReadAhead, kCount * consumed);
      fetched += kCount * consumed;
      const int64_t apart = pattern.period_windows * row.pitch;
      int64_t offset = cursor.offset - first * pattern.step;
      int64_t from = row.base + (cursor.window + first) * row.pitch + offset;
      Lanes sums[kCount] = {};
      for (; first < last; ++first, from += row.pitch - pattern.step, offset -= pattern.step) {
        const Mask inside = load_lanes(masks + offset);
        unrolled<kCount>([&](auto twin) MS_OPS_INLINED {
          sums[twin] += (Lanes)((Mask)widen<kStep>(row.items + (from + twin * apart)) & inside);
        });
      }
      unrolled<kCount>(
          [&](auto twin) MS_OPS_INLINED { narrow<kStep>(to + twin * pattern.period, sums[twin]); });
      cursor = pattern.after(cursor);
    }
  };

  // Inlined, its loops would compete with the caller's for registers.
  template <int kReach, class Room>
  __attribute__((noinline)) void run(const Row<T> row, Cursor cursor, int64_t count,
                                     Room room) const {
    Walk<kReach> walk{row, pattern_, masks_ + kOrigin, job_.windows, consumed_, cursor};
    const int64_t block = kTwins * pattern_.period;
    for (int64_t at = 0; at < count; at += piece_) {
      const int64_t items = lesser(piece_, count - at);
      for (T *to = room(at, items), *const end = to + items; to < end;) {
        if (end - to >= block && walk.is_clear_of_the_ends()) {
          walk.add_block(to);
          to += block;
        } else {
          walk.add_vector(to);
          to += kStep;
        }
      }
    }
  }

  const WindowJob& job_;
  const Pattern<kStep> pattern_;
  const Cursor start_;
  int64_t consumed_;  // the bytes of windows for each vector
  int64_t piece_;     // whole blocks of twins, if they fit
  Id<Sum<T>> masks_[2 * kOrigin];
};

}  // namespace
}  // namespace ms_ops
