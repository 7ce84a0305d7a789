// Copies sliding windows. Only the size of an item matters.
#pragma once

#include "runtime/loops/transpose.h"
#include "runtime/loops/writer.h"
#include "windows/loops/tiles.h"

namespace ms_ops {
namespace {

// Copies kBytes of each window, which may be more than it has.
template <int kBytes, class T>
MS_OPS_INLINE void copy_short(T* to, const T* from, int64_t count, int64_t size, int64_t step) {
  constexpr int kMove = kBytes < 32 || kVectorBytes < 32 ? 16 : 32, kItems = kMove / sizeof(T);
  assert(kBytes - size * int64_t{sizeof(T)} <= kSlackBytes);
#pragma GCC unroll 4
  for (; count > 0; --count, to += size, from += step) {
    unrolled<kBytes / kMove>([&](auto move) MS_OPS_INLINED {
      store(to + move * kItems, load<Vec<char, kMove>>(from + move * kItems));
    });
  }
}

template <class T>
MS_OPS_INLINE void copy_windows(T* to, const T* from, int64_t count, int64_t size, int64_t step) {
  const int64_t bytes = size * sizeof(T);
  if (bytes <= 16) return copy_short<16>(to, from, count, size, step);
  if (bytes <= 32) return copy_short<32>(to, from, count, size, step);
  if (bytes <= 64) return copy_short<64>(to, from, count, size, step);
  if (bytes <= 96) return copy_short<96>(to, from, count, size, step);
  if (bytes <= 128) return copy_short<128>(to, from, count, size, step);
  for (; count > 0; --count, to += size, from += step) copy_over<kVectorBytes>(to, from, bytes);
}

// Writes the transposes of matrices that begin at item `start` of the signal.
template <class T>
MS_OPS_INLINE void take(T* to, const WindowJob& job, int64_t start, const Matrices& shape) {
  const T* from = static_cast<const T*>(job.source) + start;
  const int64_t reach =
      (shape.count - 1) * shape.stride + (shape.rows - 1) * shape.pitch + shape.columns;
  const int64_t margin = job.outer * job.length * job.inner - start - reach;
  if (margin >= int64_t{kSlackBytes / sizeof(T)}) {
    return job.inner == 1 ? copy_windows(to, from, shape.count, shape.rows, shape.stride)
                          : transpose(to, from, shape);
  }
  for (int64_t matrix = 0; matrix < shape.count; ++matrix) {
    for (int64_t column = 0; column < shape.columns; ++column) {
      for (int64_t row = 0; row < shape.rows; ++row) {
        *to++ = from[matrix * shape.stride + row * shape.pitch + column];
      }
    }
  }
}

// A tile is some whole windows, or a stretch of one that lies along the last axis.
template <class T> void unfold_runs(const WindowJob job, int64_t first, int64_t end) {
  const int64_t inner = job.inner, stride = job.step * inner, item = inner * sizeof(T);
  Writer writer(job.stream);
  TileWalk tile(job, first, job.windows, job.size);
  for (; first < end; ++first, tile.next()) {
    const int64_t count = tile.rows(), size = tile.columns();
    const int64_t start = (tile.slab * job.length + tile.row * job.step + tile.column) * inner;
    const int64_t place = ((tile.slab * job.windows + tile.row) * job.size + tile.column) * inner;
    if (job.step <= 2 * job.size) {
      const int64_t seen = greater<int64_t>(size - job.step, 0) * item;
      prefetch_range<kToSecondCache>(job.source, start * sizeof(T) + seen + kReadAhead,
                                     count * lesser(job.step, 2 * size) * item);
    }
    T* to = writer.claim(static_cast<T*>(job.result) + place, count * size * inner);
    take(to, job, start, {count, stride, size, inner, inner});
  }
}

// A tile is a part of one window, which is the transpose of `size` rows of the signal.
template <class T> void unfold_parts(const WindowJob job, int64_t first, int64_t end) {
  const T* signal = static_cast<const T*>(job.source);
  Writer writer(job.stream);
  TileWalk tile(job, first, job.inner, job.size);
  int64_t slab = tile.slab, outer = slab / job.windows, window = slab % job.windows;
  for (; first < end; ++first, tile.next()) {
    if (tile.slab != slab) {
      slab = tile.slab;
      if (++window == job.windows) window = 0, ++outer;
    }
    const int64_t count = tile.rows(), size = tile.columns();
    const int64_t start =
        (outer * job.length + window * job.step + tile.column) * job.inner + tile.row;
    T* result =
        static_cast<T*>(job.result) + (slab * job.inner + tile.row) * job.size + tile.column;
    if (job.long_rows || size < job.size) {
      // Fetch the same part of the next window's new rows, or the next tile of very long rows.
      const int64_t ahead = (job.long_rows ? count : job.step * job.inner) * sizeof(T);
      for (int64_t j = job.long_rows ? 0 : greater<int64_t>(0, size - job.step); j < size; ++j) {
        prefetch_range<kToSecondCache>(signal + start + j * job.inner, ahead, count * sizeof(T));
      }
    } else {
      // The next window's new rows are one run. Memory is fastest if each tile fetches on in it.
      const int64_t fresh = lesser(size, job.step), begin = (job.step + size - fresh) * job.inner;
      prefetch_range<kToSecondCache>(signal + start - tile.row,
                                     (begin + tile.row * fresh) * sizeof(T),
                                     count * fresh * sizeof(T));
    }
    const Matrices part{1, 0, size, count, job.inner};
    if (size == job.size) {
      take(writer.claim(result, count * size), job, start, part);
      continue;
    }
    assert(count * size * int64_t{sizeof(T)} <= kTileBytes);
    T block[(kTileBytes + kSlackBytes) / sizeof(T)];
    take(block, job, start, part);
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(writer.claim(result + i * job.size, size), block + i * size, size * sizeof(T));
    }
  }
}

void unfold_tiles(const WindowJob& job, int64_t first, int64_t end) {
  with_bits(job.item_bytes, [&](auto item) {
    using T = decltype(item);
    job.narrow ? unfold_runs<T>(job, first, end) : unfold_parts<T>(job, first, end);
  });
}

}  // namespace
}  // namespace ms_ops
