// Adds sliding windows back into their signal. Every path starts each element at +0, adds its
// windows in ascending order and writes it once, so all paths give the same bits.
#pragma once

#include "window_rows.h"

namespace ms_ops {
namespace {

constexpr int kQuad = 4;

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
                                  int64_t count, int64_t depth, int64_t read_ahead) {
  constexpr int kWide = sizeof(T) == 8 ? kQuad : kLanes<float>;
  const auto add_columns = [&](int64_t i, auto width, int64_t present) MS_OPS_INLINED {
    constexpr int kN = decltype(width)::value;
    using Lanes = Vec<Sum<T>, kN>;
    for (int64_t j = 0; j < depth; j += kQuad) {
      prefetch_range<kToSecondCache>(from + i * size, read_ahead + j * kN * sizeof(T),
                                     kN * kQuad * sizeof(T));
      Lanes block[kQuad];
      for (int k = 0; k < kQuad; ++k) {
        block[k] = k < present ? widen_quads<kN>(from + (i + k) * size + j, kQuad * size) : Lanes{};
      }
      interleave<kQuad>(block);
      for (int k = 0; k < kQuad; ++k) {
        Sum<T>* to = sums + (j + k) * pitch + i;
        if (j + k < depth) store(to, load<Lanes>(to) + block[k]);
      }
    }
  };
  int64_t i = 0;
  for (; i + kWide <= count; i += kWide) add_columns(i, Number<kWide>{}, kQuad);
  for (; i < count; i += kQuad) add_columns(i, Number<kQuad>{}, count - i);
}

template <class T> void add_wide_windows(const WindowJob job, int64_t first, int64_t end) {
  const T* items = static_cast<const T*>(job.source);
  const int64_t pitch = job.inner * job.size, total = job.outer * job.windows * pitch;
  alignas(kLineBytes) Sum<T> sums[kTileSums + kQuad];
  Writer writer(job.stream);
  // A strip fetches its columns of the window after the next: the next would come too late.
  const int64_t read_ahead = job.in_strips ? 2 * pitch * sizeof(T) : kReadAhead;
  TileWalk tile(job, first, job.length, job.inner);
  for (; first < end; ++first, tile.next()) {
    const int64_t rows = tile.rows(), columns = tile.columns();
    assert(rows * columns <= kTileSums);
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
        add_transposed(to, columns, items + start, job.size, columns, depth, read_ahead);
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

void unfold_grad_tiles(const WindowJob& job, int64_t first, int64_t end) {
  with_float(job.dtype, [&](auto item) {
    using T = decltype(item);
    job.narrow ? add_rows<T>(job, first, end) : add_wide_windows<T>(job, first, end);
  });
}

}  // namespace
}  // namespace ms_ops
