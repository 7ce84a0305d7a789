// Adds windows over several axes back into their signal. Each element starts at +0 and takes its
// terms in the order in which they lie in memory, so all tiles and vectors give the same bits.
#pragma once

#include "runtime/loops/floats.h"
#include "windows/loops/boxes.h"

namespace ms_ops {
namespace {

// Runs of `items` that lie `stride` apart, and nothing may be read from `end` on. What lies `ahead`
// bytes after each is fetched meanwhile.
template <class T> struct Runs {
  const T *from, *end;
  int64_t items, stride, ahead;
};

// Adds runs in vectors of kN sums. Spare lanes add +0, which changes no sum.
template <int kN, bool kOneVector> struct RunAdder {
  // Run `inner` of group `outer` goes to box + place(outer, inner).
  template <class T, class Place>
  static MS_OPS_APART void add(Sum<T>* box, const Runs<T> runs, int64_t groups, int64_t count,
                               const Place place) {
    using Sums = Vec<Sum<T>, kN>;
    using Bits = BitsOf<Sum<T>>;
    const int64_t whole = kOneVector ? 0 : (runs.items - 1) / kN * kN;
    const auto inside = load<Sums>(kLaneNumbers<Sum<T>>) < Sum<T>(runs.items - whole);
    const bool has_slack = runs.end - runs.from >= (groups * count - 1) * runs.stride + whole + kN;
    const T* from = runs.from;
    for (int64_t outer = 0; outer < groups; ++outer) {
      for (int64_t inner = 0; inner < count; ++inner, from += runs.stride) {
        Sum<T>* const to = box + place(outer, inner);
        for (int64_t at = 0; at < whole; at += kN) {
          prefetch<kToSecondCache>(from + at, runs.ahead);
          store(to + at, load<Sums>(to + at) + widen<kN>(from + at));
        }
        prefetch<kToSecondCache>(from + whole, runs.ahead);
        if (__builtin_expect(has_slack || runs.end - from >= whole + kN, true)) {
          const auto terms = (Vec<Bits, kN>)widen<kN>(from + whole) & (Vec<Bits, kN>)inside;
          store(to + whole, load<Sums>(to + whole) + (Sums)terms);
        } else {
          for (int64_t at = whole; at < runs.items; ++at) to[at] += widen_one(from + at);
        }
      }
    }
  }
};

// A vector that reaches into the next run would have to wait for the store before it.
template <class T, class Place>
MS_OPS_INLINE void add_all(Sum<T>* box, const Runs<T>& runs, int64_t groups, int64_t count,
                           const Place& place) {
  constexpr int kWide = kLanes<Sum<T>>, kHalf = kWide > 8 ? 8 : kWide,
                kNarrow = kHalf > 4 ? 4 : kHalf;
  if (runs.items <= kNarrow) return RunAdder<kNarrow, true>::add(box, runs, groups, count, place);
  if (runs.items <= kHalf) return RunAdder<kHalf, true>::add(box, runs, groups, count, place);
  RunAdder<kWide, false>::add(box, runs, groups, count, place);
}

template <class T> void add_columns(Sum<T>* box, const PatchJob& job, const Region& windows) {
  const T* patches = static_cast<const T*>(job.source);
  const int64_t rows = windows.counts[2], items = windows.counts[3], pitch = windows.box_strides[2],
                stride = windows.strides[2], column = job.axes[3].tap_stride;
  const int64_t some_taps = rows * stride == column ? job.taps : 1;
  // After a short part of one tap's column, a tile goes on with the next tap's.
  const int64_t part = windows.counts[1] * rows * items,
                stretch = items < stride ? items : rows * items;
  const bool is_short = part < column && stretch * int64_t{sizeof(T)} < 4 * kReadAhead;
  const int64_t ahead = is_short ? column * sizeof(T) : kReadAhead;
  windows.each(1, [&](int64_t boxed, int64_t start) {
    for (int64_t tap = 0; tap < job.taps; tap += some_taps) {
      const int64_t* const places = job.tap_places + tap;
      for (int64_t sheet = 0; sheet < windows.counts[1]; ++sheet) {
        const T* from = patches + start + tap * column + sheet * windows.strides[1];
        add_all<T>(box + boxed + sheet * windows.box_strides[1],
                   {from, patches + job.patch_items, items, stride, ahead}, some_taps, rows,
                   [=](int64_t number, int64_t row) { return places[number] + row * pitch; });
      }
    }
  });
}

template <class T> void add_runs(Sum<T>* box, const PatchJob& job, const Region& windows) {
  const T* patches = static_cast<const T*>(job.source);
  const int64_t size = job.axes[job.rank - 1].size, step = job.axes[job.rank - 1].step;
  const int64_t* const places = job.tap_places;
  const int64_t count = job.taps / size;
  windows.each(job.rank - 1, [&](int64_t boxed, int64_t place) {
    add_all<T>(box + boxed, {patches + place, patches + job.patch_items, size, size, kReadAhead},
               windows.counts[job.rank - 1], count,
               [=](int64_t window, int64_t run) { return window * step + places[run * size]; });
  });
}

template <class T>
void add_transposed(Sum<T>* box, char* blocks, const PatchJob& job, const Region& windows) {
  using Bits = BitsOf<T>;
  const T* patches = static_cast<const T*>(job.source);
  T *const block = reinterpret_cast<T*>(blocks), *const spare = block + job.block_bytes / sizeof(T);
  const int64_t items = windows.counts[job.rank - 1] * job.inner, taps = job.taps;
  const int64_t *const places = job.tap_places, *const turns = job.tap_turns;
  windows.each(job.rank - 1, [&](int64_t boxed, int64_t start) {
    for (int64_t first = 0; first < items; first += job.batch) {
      const int64_t some = lesser(job.batch, items - first), place = start + first * taps;
      const int64_t pitch = (some + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
      const T* from = patches + place;
      const int64_t ahead = kReadAhead + std::intptr_t(from) - std::intptr_t(block);
      if (place + pitch * taps + int64_t{kSlackBytes / sizeof(T)} > job.patch_items)
        from = static_cast<T*>(std::memcpy(spare, from, some * taps * sizeof(T)));
      spread_columns(reinterpret_cast<const Bits*>(from), some, taps, [=](int64_t tap) {
        return reinterpret_cast<Bits*>(block) + turns[tap] * pitch;
      });
      add_all<T>(box + boxed + first, {block, spare, some, pitch, ahead}, 1, taps,
                 [=](int64_t, int64_t turn) { return places[turn]; });
    }
  });
}

template <class S> MS_OPS_INLINE S by_coverage(S sum, double windows) {
  return sum / S(greater(windows, 1.0));
}

template <class S> void divide_by_coverage(S* box, const PatchJob& job, const PatchTile& tile) {
  const Region& signal = tile.signal;
  const double* across = job.coverage[3] + tile.starts[3];
  signal.each(1, [&](int64_t boxed, int64_t) {
    for (int64_t sheet = 0; sheet < signal.counts[1]; ++sheet) {
      for (int64_t row = 0; row < signal.counts[2]; ++row) {
        S* sums = box + boxed + sheet * signal.box_strides[1] + row * signal.box_strides[2];
        const double others =
            job.coverage[1][tile.starts[1] + sheet] * job.coverage[2][tile.starts[2] + row];
        for (int64_t at = 0, end = signal.counts[3]; at < end; ++at)
          sums[at] = by_coverage(sums[at], others * across[at]);
      }
    }
  });
}

template <class T>
MS_OPS_APART void empty_box(Writer& writer, const Sum<T>* box, const PatchJob& job,
                            const Region& signal) {
  constexpr int kN = kLanes<Sum<T>>;
  constexpr int64_t kPiece = 2048 / sizeof(T);
  const int down = job.rank - 2;
  const int64_t items = signal.counts[down + 1] * job.inner, rows = signal.counts[down],
                stride = signal.strides[down], pitch = signal.box_strides[down];
  const int64_t together = greater<int64_t>(items == stride ? kPiece / items : 1, 1);
  signal.each(down, [=, &job, &writer](int64_t boxed, int64_t place) {
    T* const result = static_cast<T*>(job.result) + place;
    for (int64_t row = 0; row < rows; row += together) {
      for (int64_t first = 0; first < items; first += kPiece) {
        const int64_t some = lesser(kPiece, items - first), count = lesser(together, rows - row);
        T* to = writer.claim(result + row * stride + first, count * some);
        const Sum<T>* from = box + boxed + row * pitch + first;
        for (int64_t left = count; left > 0; --left, to += some, from += pitch) {
          for (int64_t at = 0; at < some; at += kN) {
            narrow<kN>(to + at, load_lanes(from + at));
            // Keeps the compiler from turning this short loop into a call of memcpy.
            asm("" : "+r"(at));
          }
        }
      }
    }
  });
}

void add_patches(const PatchJob& job, int64_t first, int64_t end, char* scratch) {
  with_float(job.dtype, [&](auto item) {
    using T = decltype(item);
    using Bits = BitsOf<Sum<T>>;
    auto* const box = reinterpret_cast<Sum<T>*>(scratch);
    auto* const whole = job.phases > 1 ? reinterpret_cast<Sum<T>*>(scratch + job.box_bytes) : box;
    Writer writer(job.stream);
    for (; first < end; ++first) {
      const PatchTile tile(job, first, true);
      std::memset(box, 0, job.phases * job.phase_items * sizeof *box + kSlackBytes);
      if (tile.windows.is_empty) {
      } else if (job.order == PatchOrder::kColumns) {
        add_columns<T>(box, job, tile.windows);
      } else if (job.order == PatchOrder::kRuns) {
        add_runs<T>(box, job, tile.windows);
      } else {
        add_transposed<T>(box, scratch + 2 * job.box_bytes, job, tile.windows);
      }
      if (job.phases > 1)
        merge_phases(reinterpret_cast<Bits*>(whole), reinterpret_cast<Bits*>(box), job);
      if (job.coverage[0]) divide_by_coverage(whole, job, tile);
      empty_box<T>(writer, whole, job, tile.signal);
    }
  });
}

void add_patches_one_by_one(const PatchJob& job, char* zeroed_sums) {
  with_float(job.dtype, [&](auto item) {
    using T = decltype(item);
    auto* const sums = reinterpret_cast<Sum<T>*>(zeroed_sums);
    each_tap(job, [&](int64_t at, int64_t place) {
      if (place >= 0) sums[place] += widen_one(static_cast<const T*>(job.source) + at);
    });
    for (int64_t at = 0; job.coverage[0] && at < job.signal_items; ++at) {
      double windows = 1;
      for (int a = 1; a < job.rank; ++a)
        windows *= job.coverage[a][at / job.axes[a].signal_stride % job.axes[a].length];
      sums[at] = by_coverage(sums[at], windows);
    }
    narrow_all(static_cast<T*>(job.result), sums, job.signal_items);
  });
}

}  // namespace
}  // namespace ms_ops
