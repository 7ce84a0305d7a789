// Adds up one row of windows of any length.
#pragma once

#include "runtime/loops/floats.h"
#include "windows/loops/tiles.h"

namespace ms_ops {
namespace {

// The windows of one row: window w starts at items[base + w * pitch]. Vectors may be read
// across a window's edge, and the lanes outside masked, as long as they stay inside `items`.
template <class T> struct Row {
  using Lanes = Vec<Sum<T>>;
  using Offset = std::make_unsigned_t<Id<Sum<T>>>;
  static constexpr int kStep = kLanes<Sum<T>>;

  const T* items;
  int64_t total, base, pitch;
  // Rows that lie between one another each prefetch their own share of the next tile.
  int64_t lead;

  bool has_margin(int64_t begin, int64_t end) const {
    return begin >= kStep && end + kStep <= total;
  }
  // Adds the lanes whose offset, as an unsigned number, is below `size`.
  static MS_OPS_INLINE Lanes add_inside(Lanes sum, const T* from, Vec<Offset> offsets,
                                        Offset size) {
    const Lanes added = sum + widen<kStep>(from);
    return offsets < size ? added : sum;
  }
};

// Both row loops fill positions [begin, begin + count) of a signal. They hand the sums over in
// pieces of about kPiece, to room(position in that range, items), which has kSlackBytes to spare.
// Short pieces keep reads and writes in flight together.
constexpr int64_t kPiece = 256;

template <class T> struct Place {
  T* items;
  T* operator()(int64_t at, int64_t) const { return items + at; }
};

// Each window is read straight through, and added to a tile of sums.
template <class T, class Room>
void add_long_windows(const WindowJob& job, const Row<T> row, int64_t begin, int64_t count,
                      Room room) {
  using R = Row<T>;
  constexpr int kStep = R::kStep;
  const int64_t size = job.size, step = job.step;
  static_assert(kTileSums % kStep == 0 && kPiece % kStep == 0, "the last vector must fit");
  assert(count <= kTileSums);
  alignas(kLineBytes) Sum<T> sums[kTileSums];
  int64_t cleared = 0, written = 0;
  const auto clear_to = [&](int64_t end) {
    for (; cleared < end; cleared += kStep) store(sums + cleared, typename R::Lanes{});
  };
  const auto write_piece = [&] {
    const int64_t items = lesser(kPiece, count - written);
    clear_to(written + items);
    T* to = room(written, items);
    for (int64_t at = 0; at < items; at += kStep) {
      narrow<kStep>(to + at, load_lanes(sums + written + at));
    }
    written += items;
  };
  const WindowRange range(job, begin, begin + count);
  // A window cut by the tile continues far away: fetch the next window's part instead.
  const bool cut = size > count && range.last - range.first > 2;
  const int64_t ahead = cut ? (row.pitch - step) * int64_t{sizeof(T)} : kReadAhead;
  for (int64_t window = range.first; window < range.last; ++window) {
    const int64_t shift = window * step - begin, origin = row.base + window * row.pitch - shift;
    const int64_t low = greater<int64_t>(shift, 0), high = lesser(shift + size, count);
    while (written + kPiece <= low) write_piece();
    clear_to(high);
    if (!row.has_margin(origin + low, origin + high)) {
      for (int64_t at = low; at < high; ++at) sums[at] += widen_one(row.items + (origin + at));
      continue;
    }
    // The sums stay aligned, so a store is forwarded whole to the next window's load.
    const auto add_edge = [&](int64_t at) {
      const auto offsets = lane_numbers<typename R::Offset>() + typename R::Offset(at - low);
      store(sums + at,
            R::add_inside(load_lanes(sums + at), row.items + (origin + at), offsets, high - low));
    };
    int64_t at = low - low % kStep;
    prefetch<kToSecondCache>(row.items + (origin + at), ahead);
    add_edge(at);
    const auto add_whole = [&](int64_t at) MS_OPS_INLINED {
      store(sums + at, load_lanes(sums + at) + widen<kStep>(row.items + (origin + at)));
    };
    // Every half line, or a short window would skip a line at its edges.
    constexpr int kStride = kStep * sizeof(T) < kLineBytes / 2 ? kLineBytes / 2 / sizeof(T) : kStep;
    for (at += kStep; at + kStride <= high; at += kStride) {
      prefetch<kToSecondCache>(row.items + (origin + at), ahead);
      unrolled<kStride / kStep>([&](auto k) MS_OPS_INLINED { add_whole(at + k * kStep); });
    }
    for (; at + kStep <= high; at += kStep) add_whole(at);
    prefetch<kToSecondCache>(row.items + (origin + high - 1), ahead);
    if (at < high) add_edge(at);
  }
  while (written < count) write_piece();
}

}  // namespace
}  // namespace ms_ops
