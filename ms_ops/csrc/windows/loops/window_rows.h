// unfold_grad along the last axis, or along one with few positions inside it.
#pragma once

#include "runtime/loops/transpose.h"
#include "runtime/loops/writer.h"
#include "windows/loops/short_windows.h"

namespace ms_ops {
namespace {

// Each inner position is a row of its own, and the rows are interleaved afterwards.
template <class T, class AddRow>
void add_rows_with(const AddRow& add_row, const WindowJob job, int64_t first, int64_t end) {
  const int64_t pitch = job.inner * job.size;
  const int64_t share = lesser(job.tile_rows, job.length) * job.size / job.step;
  Row<T> row{static_cast<const T*>(job.source), job.outer * job.windows * pitch, 0, pitch, 0};
  Writer writer(job.stream);
  TileWalk tile(job, first, job.length, job.inner);
  for (; first < end; ++first, tile.next()) {
    const int64_t count = tile.rows();
    T* result = static_cast<T*>(job.result) + (tile.slab * job.length + tile.row) * job.inner;
    row.base = tile.slab * job.windows * pitch;
    if (job.inner == 1) {
      add_row(row, tile.row, count,
              [&](int64_t at, int64_t items) { return writer.claim(result + at, items); });
      continue;
    }
    // The slack between planes also keeps them in different sets of the cache.
    const int64_t plane = job.tile_rows + kSlackBytes / sizeof(T);
    assert(job.inner * plane <= kTileSums);
    alignas(kLineBytes) T planes[kTileSums];
    for (int64_t i = 0; i < job.inner; ++i, row.base += job.size) {
      row.lead = (job.inner + i) * share;
      add_row(row, tile.row, count, Place<T>{planes + i * plane});
    }
    // With up to seven planes, about a page of the result at a time.
    constexpr int64_t kColumns = 96;
    for (int64_t at = 0; at < count; at += kColumns) {
      const int64_t columns = lesser(kColumns, count - at);
      T* to = writer.claim(result + at * job.inner, columns * job.inner);
      transpose(reinterpret_cast<BitsOf<T>*>(to), reinterpret_cast<const BitsOf<T>*>(planes + at),
                {1, 0, job.inner, columns, plane});
    }
  }
}

template <class T> void add_rows(const WindowJob& job, int64_t first, int64_t end) {
  if (ShortWindows<T>::suits(job)) return add_rows_with<T>(ShortWindows<T>(job), job, first, end);
  const auto add_long = [&](auto... arguments) { add_long_windows(job, arguments...); };
  add_rows_with<T>(add_long, job, first, end);
}

}  // namespace
}  // namespace ms_ops
