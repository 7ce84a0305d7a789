#pragma once

#include "runtime/loops/simd.h"

namespace ms_ops {
namespace {

// Walks the numbered tiles of a WindowJob over slabs of rows x columns, without dividing.
class TileWalk {
 public:
  TileWalk(const WindowJob& job, int64_t tile, int64_t all_rows, int64_t all_columns)
      : slab(tile / job.column_tiles / job.row_tiles),
        row((job.in_strips ? tile : tile / job.column_tiles) % job.row_tiles * job.tile_rows),
        column((job.in_strips ? tile / job.row_tiles : tile) % job.column_tiles * job.tile_columns),
        tile_rows_(job.tile_rows),
        tile_columns_(job.tile_columns),
        all_rows_(all_rows),
        all_columns_(all_columns),
        in_strips_(job.in_strips) {}

  int64_t rows() const { return lesser(tile_rows_, all_rows_ - row); }
  int64_t columns() const { return lesser(tile_columns_, all_columns_ - column); }

  void next() {
    slab += in_strips_ ? wraps_down() && wraps_across() : wraps_across() && wraps_down();
  }

  int64_t slab, row, column;

 private:
  static bool wraps(int64_t& position, int64_t step, int64_t end) {
    if ((position += step) < end) return false;
    position = 0;
    return true;
  }
  bool wraps_down() { return wraps(row, tile_rows_, all_rows_); }
  bool wraps_across() { return wraps(column, tile_columns_, all_columns_); }

  int64_t tile_rows_, tile_columns_, all_rows_, all_columns_;
  bool in_strips_;
};

// The windows that overlap positions [begin, end) of a signal.
struct WindowRange {
  WindowRange(const WindowJob& job, int64_t begin, int64_t end)
      : first(begin < job.size ? 0 : (begin - job.size) / job.step + 1),
        last(end == job.length ? job.windows : lesser(job.windows, (end - 1) / job.step + 1)) {}
  int64_t first, last;
};

}  // namespace
}  // namespace ms_ops
