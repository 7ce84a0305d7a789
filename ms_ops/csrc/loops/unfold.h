// Copies sliding windows. Only the size of an item matters.
#pragma once

#include "tiles.h"
#include "writer.h"

namespace ms_ops {
namespace {

template <int kStep, class T>
MS_OPS_INLINE void copy_windows(T* to, const T* from, int64_t count, int64_t size, int64_t step) {
  for (int64_t window = 0; window < count; ++window) {
    copy_over<kStep>(to + window * size, from + window * step, size * sizeof(T));
  }
}

// Along the last axis, a window is a run of the signal.
template <class T> void unfold_runs(const WindowJob job, int64_t first, int64_t end) {
  const T* signal = static_cast<const T*>(job.source);
  Writer writer(job.stream);
  TileWalk tile(job, first, job.windows, job.size);
  for (; first < end; ++first, tile.next()) {
    const int64_t count = tile.rows(), size = tile.columns();
    const int64_t start = tile.slab * job.length + tile.row * job.step + tile.column;
    const int64_t place = (tile.slab * job.windows + tile.row) * job.size + tile.column;
    T* to = writer.claim(static_cast<T*>(job.result) + place, count * size);
    const T* from = signal + start;
    const int64_t reach = (count - 1) * job.step + size;
    if (job.step <= 2 * job.size) {
      prefetch_range(from, (reach - count * lesser(job.step, size)) * sizeof(T) + kReadAhead,
                     count * lesser(job.step, 2 * size) * sizeof(T));
    }
    if (job.outer * job.length - start - reach < kLanes<T>) {
      for (int64_t window = 0; window < count; ++window) {
        std::memcpy(to + window * size, from + window * job.step, size * sizeof(T));
      }
    } else if (size * sizeof(T) <= 16) {
      copy_windows<16>(to, from, count, size, job.step);
    } else if (size * sizeof(T) <= 32) {
      copy_windows<(kVectorBytes < 32 ? 16 : 32)>(to, from, count, size, job.step);
    } else {
      copy_windows<kVectorBytes>(to, from, count, size, job.step);
    }
  }
}

// to[i * size + j] = from[j * pitch + i], in 4 x 4 blocks. With fewer than four items either
// way, it reads up to three items past a row of `from` and writes up to three past `to`.
template <class T>
MS_OPS_INLINE void transpose_block(T* to, const T* from, int64_t count, int64_t size,
                                   int64_t pitch) {
  using Quad = Vec<T, kQuad>;
  const int64_t offsets[kQuad] = {0, (size > 1) * pitch, (size > 2) * 2 * pitch,
                                  (size > 3) * 3 * pitch};
  for (int64_t i = 0; i < count; i += kQuad) {
    for (int64_t next = 0; next < size; next += kQuad) {
      // The last block steps back over its neighbour rather than into the next row.
      const int64_t j = greater<int64_t>(0, lesser(next, size - kQuad));
      Quad block[kQuad];
      for (int k = 0; k < kQuad; ++k) block[k] = load<Quad>(from + j * pitch + offsets[k] + i);
      transpose(block);
      for (int k = 0; k < kQuad; ++k) {
        if (i + k < count) store(to + (i + k) * size + j, block[k]);
      }
    }
  }
}

// Along an earlier axis, a window is the transpose of `size` rows of the signal.
template <class T> void unfold_transposed(const WindowJob job, int64_t first, int64_t end) {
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
    const T* from = signal + start;
    T* result =
        static_cast<T*>(job.result) + (slab * job.inner + tile.row) * job.size + tile.column;
    // Fetch the same part of the next window's new rows, or the next tile of very long rows.
    const bool long_rows = job.inner * size * sizeof(T) > 4 * kTileBytes;
    const int64_t ahead = (long_rows ? count : job.step * job.inner) * sizeof(T);
    for (int64_t j = long_rows ? 0 : greater<int64_t>(0, size - job.step); j < size; ++j) {
      prefetch_range(from + j * job.inner, ahead, count * sizeof(T));
    }
    const auto fill = [&](T* to) {
      if (start + (size - 1) * job.inner + count + kQuad <= job.outer * job.length * job.inner) {
        return transpose_block(to, from, count, size, job.inner);
      }
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t j = 0; j < size; ++j) to[i * size + j] = from[j * job.inner + i];
      }
    };
    if (size == job.size) {
      fill(writer.claim(result, count * size));
      continue;
    }
    T block[kTileBytes / sizeof(T) + kQuad];
    fill(block);
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(writer.claim(result + i * job.size, size), block + i * size, size * sizeof(T));
    }
  }
}

void unfold_tiles(const WindowJob& job, int64_t first, int64_t end) {
  with_bits(job.item_bytes, [&](auto item) {
    using T = decltype(item);
    job.inner == 1 ? unfold_runs<T>(job, first, end) : unfold_transposed<T>(job, first, end);
  });
}

}  // namespace
}  // namespace ms_ops
