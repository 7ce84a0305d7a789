// Adds sliding windows back into their signal. Every path starts each element at +0, adds its
// windows in ascending order and writes it once, so all paths give the same bits.
#pragma once

#include "windows/loops/window_rows.h"

namespace ms_ops {
namespace {

// A square of sums has this side. Wider vectors would load mostly taps that are masked off.
template <class T> constexpr int kSide = (kVectorBytes < 32 ? 16 : 32) / sizeof(Sum<T>);

// All ones in lanes [low, high), which may reach past either end of the vector.
template <class T> MS_OPS_INLINE auto lanes_between(int64_t low, int64_t high) {
  using Bits = BitsOf<Sum<T>>;
  constexpr Bits kAll = ~Bits{};
  static constexpr Bits kEdges[24] = {0,    0,    0,    0,    0,    0,    0,    0,
                                      kAll, kAll, kAll, kAll, kAll, kAll, kAll, kAll};
  return load<Vec<Bits, kSide<T>>>(kEdges + 8 - greater<int64_t>(low, 0)) &
         load<Vec<Bits, kSide<T>>>(kEdges + 16 - lesser<int64_t>(high, 8));
}

// The windows over a band of kSide consecutive rows of the signal.
template <class T> struct Band {
  // The first row's tap of the first column, in the first window. It may lie before that window.
  const T* taps;
  int64_t first_tap, windows, rows;
};

// Sums one square of a band. The taps of a column lie side by side in each window, so the windows
// are added as they lie, and only the sums are transposed.
template <bool kRagged, class T>
MS_OPS_INLINE void add_square(T* to, int64_t columns, const WindowJob& job, const Band<T>& band,
                              int64_t column) {
  constexpr int kN = kSide<T>;
  using Lanes = Vec<Sum<T>, kN>;
  Lanes sums[kN] = {};
  const T* taps = band.taps + column * job.size;
  for (int64_t left = band.windows, tap = band.first_tap; left > 0; --left, tap -= job.step) {
    const auto inside = lanes_between<T>(-tap, job.size - tap);
    unrolled<kN>([&](auto k) MS_OPS_INLINED {
      const int64_t at = kRagged ? lesser<int64_t>(k, columns - column - 1) : k;
      sums[k] += (Lanes)((decltype(inside))widen<kN>(taps + at * job.size) & inside);
    });
    taps += job.inner * job.size - job.step;
  }
  transpose_square(sums);
  unrolled<kN>([&](auto k) MS_OPS_INLINED {
    if (k < band.rows) narrow<kN>(to + k * columns + column, sums[k]);
  });
}

// For the end of the tensor, where a vector would read past it.
template <class T>
void add_band_exactly(T* to, int64_t columns, const WindowJob& job, const Band<T>& band) {
  for (int64_t row = 0; row < band.rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      Vec<Sum<T>, 1> sum = {};
      for (int64_t window = 0; window < band.windows; ++window) {
        const int64_t shift = row - window * job.step, tap = band.first_tap + shift;
        if (tap >= 0 && tap < job.size)
          sum += widen<1>(band.taps + (window * job.inner + column) * job.size + shift);
      }
      narrow<1>(to + row * columns + column, sum);
    }
  }
}

template <class T> void add_wide_windows(const WindowJob job, int64_t first, int64_t end) {
  constexpr int kN = kSide<T>;
  constexpr int64_t kItem = sizeof(T);
  const T* items = static_cast<const T*>(job.source);
  const int64_t pitch = job.inner * job.size, total = job.outer * job.windows * pitch;
  // The bytes of windows that one square uses up, on average.
  const int64_t share = kN * kN * kItem * job.size / job.step;
  alignas(kLineBytes) T strip[(kTileBytes + kSlackBytes) / kItem];
  Writer writer(job.stream);
  TileWalk tile(job, first, job.length, job.inner);
  for (; first < end; ++first, tile.next()) {
    const int64_t columns = tile.columns(), whole = columns / kN * kN,
                  stop = tile.row + tile.rows();
    const int64_t start = tile.slab * job.windows * pitch + tile.column * job.size;
    assert(kN * columns * kItem <= kTileBytes);
    for (int64_t row = tile.row; row < stop; row += kN) {
      const int64_t rows = lesser<int64_t>(kN, stop - row);
      const WindowRange range(job, row, row + rows);
      const int64_t tap = row - range.first * job.step;
      // Windows of size 0 have no data to point into.
      const int64_t count = job.size ? range.last - range.first : 0;
      const int64_t offset = count > 0 ? start + range.first * pitch + tap : 0;
      const Band<T> band{items + offset, tap, count, rows};
      T* result = static_cast<T*>(job.result) + (tile.slab * job.length + row) * job.inner;
      T* to = job.in_strips ? strip : writer.claim(result, rows * columns);
      if (offset + (count - 1) * (pitch - job.step) + (columns - 1) * job.size + kN > total) {
        add_band_exactly(to, columns, job, band);
      } else {
        // The ragged square comes first, since each of its rows spills into the start of the next.
        if (whole < columns) add_square<true>(to, columns, job, band, whole);
        // A strip fetches its part of the next band's new windows. Other tiles read straight on.
        const int64_t fresh = job.in_strips ? (row + 2 * kN - 1) / job.step + 1 - range.last : 0;
        int64_t ahead = (start + pitch + (row + kN) * pitch / job.step) * kItem + kReadAhead;
        for (int64_t column = 0; column < whole; column += kN, ahead += share) {
          if (!job.in_strips) prefetch_range<kToSecondCache>(items, ahead, share);
          for (int64_t window = range.last; window < range.last + lesser(fresh, count + 1);
               ++window) {
            prefetch_range<kToSecondCache>(
                items, (start + window * pitch + column * job.size) * kItem, kN * job.size * kItem);
          }
          add_square<false>(to, columns, job, band, column);
        }
      }
      for (int64_t k = 0; job.in_strips && k < rows; ++k) {
        copy_over<kVectorBytes>(writer.claim(result + k * job.inner + tile.column, columns),
                                strip + k * columns, columns * kItem);
      }
    }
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
