// Adds sliding windows back into their signal. Every path starts each element at +0, adds its
// windows in ascending order and writes it once, so all paths give the same bits.
#pragma once

#include "floats.h"
#include "tiles.h"
#include "writer.h"

namespace ms_ops {
namespace {

// The windows that overlap positions [begin, end) of a signal.
struct WindowRange {
  WindowRange(const WindowJob& job, int64_t begin, int64_t end)
      : first(begin < job.size ? 0 : (begin - job.size) / job.step + 1),
        last(end == job.length ? job.windows : lesser(job.windows, (end - 1) / job.step + 1)) {}
  int64_t first, last;
};

// The windows of one row: window w starts at items[base + w * pitch]. Vectors may be read
// across a window's edge, and the lanes outside masked, as long as they stay inside `items`.
template <class T> struct Row {
  using Lanes = Vec<Sum<T>>;
  using Offset = std::make_unsigned_t<Id<Sum<T>>>;
  static constexpr int kStep = kLanes<Sum<T>>;

  const T* items;
  int64_t total, base, pitch;

  bool has_margin(int64_t first, int64_t last, int64_t size) const {
    return base + first * pitch >= kStep && base + (last - 1) * pitch + size + kStep <= total;
  }
  // Adds the lanes whose offset, as an unsigned number, is below `size`.
  static MS_OPS_INLINE Lanes add_inside(Lanes sum, const T* from, Vec<Offset> offsets,
                                        Offset size) {
    const Lanes added = sum + widen<kStep>(from);
    return offsets < size ? added : sum;
  }
};

// Both row loops fill positions [begin, begin + count) of a signal. They hand the sums over in
// pieces of at most kPiece, to room(position in that range, items), which has a vector to spare.
constexpr int64_t kPiece = 256;

template <class T> struct Place {
  T* items;
  T* operator()(int64_t at, int64_t) const { return items + at; }
};

// Long windows: each is read straight through, and added to a tile of sums.
template <class T, class Room>
void fold_long(const WindowJob& job, const Row<T> row, int64_t begin, int64_t count, Room room) {
  using R = Row<T>;
  constexpr int kStep = R::kStep;
  const int64_t size = job.size, step = job.step;
  alignas(kLineBytes) Sum<T> sums[kFoldTile];
  int64_t cleared = 0, written = 0;
  const auto clear_to = [&](int64_t end) {
    for (; cleared < end; cleared += kStep) store(sums + cleared, typename R::Lanes{});
  };
  // Writing sums as soon as they are final keeps reads and writes in flight together.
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
  const bool margin = row.has_margin(range.first, range.last, size);
  for (int64_t window = range.first; window < range.last; ++window) {
    const int64_t shift = window * step - begin, origin = row.base + window * row.pitch - shift;
    const int64_t low = greater<int64_t>(shift, 0), high = lesser(shift + size, count);
    while (written + kPiece <= low) write_piece();
    clear_to(high);
    if (!margin && !row.has_margin(window, window + 1, size)) {
      for (int64_t at = low; at < high; ++at) sums[at] += widen_one(row.items + (origin + at));
      continue;
    }
    // The sums stay aligned, so a store is forwarded whole to the next window's load.
    const auto add_edge = [&](int64_t at) {
      const auto offsets = lane_numbers<typename R::Offset>() + typename R::Offset(at - low);
      store(sums + at,
            R::add_inside(load_lanes(sums + at), row.items + (origin + at), offsets, high - low));
    };
    // A window cut by the tile continues far away: fetch the next window's part instead.
    const int64_t ahead = size > count ? (row.pitch - step) * int64_t{sizeof(T)} : kReadAhead;
    int64_t at = low - low % kStep;
    prefetch(row.items + (origin + at), ahead);
    add_edge(at);
    for (at += kStep; at + kStep <= high; at += kStep) {
      prefetch(row.items + (origin + at), ahead);
      store(sums + at, load_lanes(sums + at) + widen<kStep>(row.items + (origin + at)));
    }
    if (at < high) add_edge(at);
  }
  while (written < count) write_piece();
}

// floor(position / step), for a position that advances by a fixed stride.
struct Quotient {
  Quotient(int64_t position, int64_t stride, int64_t step)
      : value(position / step), rest(position % step), whole(stride / step), part(stride % step) {
    if (rest < 0) rest += step, --value;
  }
  MS_OPS_INLINE void advance(int64_t step) {
    rest += part;
    const bool carry = rest >= step;
    value += whole + carry;
    rest -= carry ? step : 0;
  }
  int64_t value, rest, whole, part;
};

// Short windows: each vector of the result is summed in a register, from all that overlap it.
template <class T, class Room>
void fold_short(const WindowJob& job, const Row<T> row, int64_t begin, int64_t count, Room room) {
  using R = Row<T>;
  using Offset = typename R::Offset;
  constexpr int kStep = R::kStep;
  const int64_t size = job.size, step = job.step, windows = job.windows, hop = row.pitch - step;
  Quotient ended(begin - size, kStep, step), begun(begin + kStep - 1, kStep, step);
  const bool margin = row.has_margin(greater<int64_t>(ended.value + 1, 0), windows, size);
  const int64_t consumed = kStep * size * sizeof(T) / step + 1;
  T* to = nullptr;
  for (int64_t at = 0; at < count;
       at += kStep, to += kStep, ended.advance(step), begun.advance(step)) {
    if (at % kPiece == 0) to = room(at, lesser(kPiece, count - at));
    const int64_t first = greater<int64_t>(ended.value + 1, 0);
    const int64_t last = lesser(begun.value + 1, windows);
    if (!margin && !row.has_margin(first, last, size)) {
      fold_long(job, row, begin + at, lesser<int64_t>(kStep, count - at), Place<T>{to});
      continue;
    }
    prefetch_range(row.items, (row.base + last * row.pitch) * sizeof(T) + kReadAhead, consumed);
    typename R::Lanes sum{};
    auto offsets = lane_numbers<Offset>() + Offset(begin + at - first * step);
    int64_t from = row.base + begin + at + first * hop;
    for (int64_t window = first; window < last; ++window, from += hop, offsets -= Offset(step)) {
      sum = R::add_inside(sum, row.items + from, offsets, size);
    }
    narrow<kStep>(to, sum);
  }
}

template <class T, class Room>
MS_OPS_INLINE void fold_row(const WindowJob& job, Row<T> row, int64_t begin, int64_t count,
                            Room room) {
  job.size > 3 * Row<T>::kStep ? fold_long(job, row, begin, count, room)
                               : fold_short(job, row, begin, count, room);
}

// With few inner positions, each is a row of its own.
template <class T> void fold_rows(const WindowJob job, int64_t first, int64_t end) {
  const int64_t pitch = job.inner * job.size;
  Row<T> row{static_cast<const T*>(job.source), job.outer * job.windows * pitch, 0, pitch};
  Writer writer(job.stream);
  TileWalk tile(job, first, job.length, job.inner);
  for (; first < end; ++first, tile.next()) {
    const int64_t count = tile.rows();
    T* result = static_cast<T*>(job.result) + (tile.slab * job.length + tile.row) * job.inner;
    row.base = tile.slab * job.windows * pitch;
    if (job.inner == 1) {
      fold_row(job, row, tile.row, count,
               [&](int64_t at, int64_t items) { return writer.claim(result + at, items); });
      continue;
    }
    T* to = writer.claim(result, count * job.inner);
    for (int64_t i = 0; i < job.inner; ++i, row.base += job.size) {
      T plane[kTileBytes / sizeof(double)];
      fold_row(job, row, tile.row, count, Place<T>{plane});
      for (int64_t at = 0; at < count; ++at) to[at * job.inner + i] = plane[at];
    }
  }
}

// Four items from each of N / 4 places, `stride` apart, side by side in one vector.
template <int N, class T> MS_OPS_INLINE Vec<Sum<T>, N> widen_quads(const T* from, int64_t stride) {
  if constexpr (N == kQuad) {
    return widen<kQuad>(from);
  } else {
    const auto joined = load_pieces<N / kQuad, kQuad * sizeof(T)>(from, stride * sizeof(T));
    return widen<N>(reinterpret_cast<const T*>(&joined));
  }
}

// sums[j * pitch + i] += from[i * size + j] for i < count and j < depth, in 4 x 4 blocks.
// Reads up to three items past a row of `from`, and adds zeros up to three past a row of `sums`.
template <class T>
MS_OPS_INLINE void add_transposed(Sum<T>* sums, int64_t pitch, const T* from, int64_t size,
                                  int64_t count, int64_t depth) {
  constexpr int kWide = sizeof(T) == 8 ? kQuad : kLanes<float>;
  const auto add_columns = [&](int64_t i, auto width, int64_t present)
      __attribute__((always_inline)) {
    constexpr int kN = decltype(width)::value;
    using Lanes = Vec<Sum<T>, kN>;
    for (int64_t j = 0; j < depth; j += kQuad) {
      prefetch_range(from + i * size, kReadAhead + j * kN * sizeof(T), kN * kQuad * sizeof(T));
      Lanes block[kQuad];
      for (int k = 0; k < kQuad; ++k) {
        block[k] = k < present ? widen_quads<kN>(from + (i + k) * size + j, kQuad * size) : Lanes{};
      }
      transpose(block);
      for (int k = 0; k < kQuad; ++k) {
        Sum<T>* to = sums + (j + k) * pitch + i;
        if (j + k < depth) store(to, load<Lanes>(to) + block[k]);
      }
    }
  };
  int64_t i = 0;
  for (; i + kWide <= count; i += kWide) add_columns(i, Width<kWide>{}, kQuad);
  for (; i < count; i += kQuad) add_columns(i, Width<kQuad>{}, count - i);
}

template <class T> void fold_transposed(const WindowJob job, int64_t first, int64_t end) {
  const T* items = static_cast<const T*>(job.source);
  const int64_t pitch = job.inner * job.size, total = job.outer * job.windows * pitch;
  alignas(kLineBytes) Sum<T> sums[kFoldTile + kQuad];
  Writer writer(job.stream);
  TileWalk tile(job, first, job.length, job.inner);
  for (; first < end; ++first, tile.next()) {
    const int64_t rows = tile.rows(), columns = tile.columns();
    std::memset(sums, 0, (rows * columns + kQuad) * sizeof(Sum<T>));
    T* result = static_cast<T*>(job.result) + (tile.slab * job.length + tile.row) * job.inner;
    int64_t written = 0;
    const auto write_rows = [&](int64_t upto) {
      // The rows of a tile as wide as the signal run on from one another.
      const int64_t together = columns == job.inner ? greater<int64_t>(1, kPiece / columns) : 1;
      for (int64_t count; (count = lesser(together, upto - written)) > 0; written += count) {
        T* to = writer.claim(result + written * job.inner + tile.column, count * columns);
        narrow_all(to, sums + written * columns, count * columns);
      }
    };
    const WindowRange range(job, tile.row, tile.row + rows);
    for (int64_t window = range.first; window < range.last; ++window) {
      const int64_t shift = window * job.step - tile.row, low = greater<int64_t>(shift, 0);
      const int64_t depth = lesser(shift + job.size, rows) - low;
      const int64_t start =
          (tile.slab * job.windows + window) * pitch + tile.column * job.size + low - shift;
      if ((low - written) * columns >= kPiece) write_rows(low);
      Sum<T>* to = sums + low * columns;
      if (start + columns * job.size + kQuad <= total) {
        add_transposed(to, columns, items + start, job.size, columns, depth);
        continue;
      }
      for (int64_t i = 0; i < columns; ++i) {
        for (int64_t j = 0; j < depth; ++j) {
          to[j * columns + i] += widen_one(items + start + i * job.size + j);
        }
      }
    }
    write_rows(rows);
  }
}

void fold_tiles(const WindowJob& job, int64_t first, int64_t end) {
  with_float(job.dtype, [&](auto item) {
    using T = decltype(item);
    job.inner < kQuad ? fold_rows<T>(job, first, end) : fold_transposed<T>(job, first, end);
  });
}

}  // namespace
}  // namespace ms_ops
