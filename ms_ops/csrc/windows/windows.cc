// Entry points of unfold and unfold_grad: shape rules, checks and tiling.
#include <algorithm>
#include <utility>

#include "runtime/abi.h"
#include "runtime/machine.h"
#include "runtime/threads.h"

namespace ms_ops {
namespace {

// Tuning. The sizes of tiles affect speed, and never a result.
constexpr int64_t kLineBytes = 64;
// A tile of whole windows, with the lines that precede it, stays within one page of the writer.
constexpr int64_t kRunBytes = 2048;
// A window up to this size is transposed whole, in that same page.
constexpr int64_t kWholeWindowBytes = 3072;
// A part of a larger window reads this many new bytes, so reads and writes take turns often.
constexpr int64_t kPartBytes = 1024;
// With fewer inner positions, a square of sums would be mostly padding.
constexpr int64_t kWideInner = 8;
// unfold_grad sums bands of at most this many rows, and a band fits the writer.
constexpr int64_t kBandRows = 8, kWideColumns = kTileBytes / kBandRows / sizeof(float);
// Windows across a tile's border are read twice, so a tile has many bands.
constexpr int64_t kWideRows = 8 * kBandRows;
// A signal of fewer than this many full tiles gets short ones, so that each thread has some.
constexpr int64_t kEnoughTiles = 16, kShortTile = 512;
static_assert(kWholeWindowBytes <= kTileBytes);

struct Window {
  size_t dim;
  int64_t size, step;
};

Window window_of(const Shapes& call) {
  const Shape numbers = call.numbers(1, 3);
  call.require(numbers[2] >= 1, "the 'step' must be at least 1, but got ", numbers[2]);
  return {static_cast<size_t>(numbers[0]), numbers[1], numbers[2]};
}

// A 0-d signal counts as one element, and gets no axis of windows.
Shape windows_shape(const Shapes& call, Shape shape, const Window& window) {
  call.require(window.dim < std::max<size_t>(shape.size(), 1), "the 'dim' must be an axis of ",
               shape, ", but got ", window.dim);
  const int64_t length = shape.empty() ? 1 : shape[window.dim];
  if (length != kUnknown) {
    call.require(window.size <= length, "the 'size' must be at most the length ", length,
                 " of axis ", window.dim, ", but got ", window.size);
    if (!shape.empty()) shape[window.dim] = (length - window.size) / window.step + 1;
  }
  shape.push_back(window.size);
  return shape;
}

void require_windows_of(const Shapes& call, const Shape& signal) {
  const Shape given = call.shape(0), wanted = windows_shape(call, signal, window_of(call));
  call.require(std::equal(given.begin(), given.end(), wanted.begin(), wanted.end(), agree),
               "the 'grad_out' must have the shape ", wanted, " for 'input_sizes' ", signal,
               ", but got ", given);
}

WindowJob describe(const Tensor& source, const Tensor& result, const Shape& signal,
                   const Window& window) {
  WindowJob job{};
  job.source = source.data;
  job.result = result.data;
  job.dtype = source.dtype;
  job.item_bytes = source.item_bytes;
  job.outer = product(signal, 0, window.dim);
  job.length = signal.empty() ? 1 : signal[window.dim];
  job.inner = product(signal, window.dim + 1);
  job.size = window.size;
  job.step = std::min(window.step, job.length + 1);
  job.windows = signal.empty() ? 1 : (job.length - job.size) / job.step + 1;
  // Two kinds of geometry equal one with longer runs along the last axis.
  if (job.size == 1) {
    job.length *= job.inner;
    job.step *= job.inner;
    job.size = std::exchange(job.inner, 1);
  }
  if (job.inner == 1 && job.size == job.step) {
    job.size *= std::exchange(job.windows, 1);
    if (job.size == job.length) job.size = job.length *= std::exchange(job.outer, 1);
    job.step = job.length + 1;
  }
  job.stream = should_stream(source.bytes(), result.bytes());
  return job;
}

void run_tiles(WindowJob job, int64_t slabs, int64_t rows, int64_t columns, int64_t bytes,
               void (*loop)(const WindowJob&, int64_t, int64_t)) {
  job.row_tiles = ceil_div(rows, job.tile_rows);
  job.column_tiles = ceil_div(columns, job.tile_columns);
  const int64_t tiles = slabs * job.row_tiles * job.column_tiles;
  parallel_for(tiles, grain_for(tiles, bytes),
               [&](int64_t begin, int64_t end) { loop(job, begin, end); });
}

Shape infer_unfold(const Shapes& call) {
  return call.limited(windows_shape(call, call.shape(0), window_of(call)));
}

void unfold(const Call& call) {
  const Tensor x = call.tensor(0), result = call.result(2, infer_unfold(call), x.type_name);
  if (result.size == 0) return;
  WindowJob job = describe(x, result, x.shape, window_of(call));
  // A tile's columns lie along a window; its rows are windows, or inner positions if many.
  job.narrow = job.inner == 1 || job.inner * job.size * job.item_bytes <= kWholeWindowBytes;
  if (job.narrow) {
    const int64_t items = kRunBytes / job.item_bytes;
    job.tile_columns = job.inner == 1 ? std::min(job.size, items) : job.size;
    job.tile_rows = std::max<int64_t>(1, items / job.inner / job.tile_columns);
    run_tiles(job, job.outer, job.windows, job.size, 2 * result.bytes(), loops().unfold);
  } else {
    const int64_t items = kTileBytes / job.item_bytes, line = kLineBytes / job.item_bytes;
    job.tile_columns = std::min(job.size, items / std::min(job.inner, line));
    job.long_rows = job.inner * job.tile_columns * job.item_bytes > cache_bytes(2) / 2;
    const int64_t fresh = std::min(job.tile_columns, job.step);
    const int64_t row_bytes = std::min(kPartBytes / fresh, kWholeWindowBytes / job.tile_columns);
    job.tile_rows =
        job.inner <= line ? job.inner : std::max<int64_t>(row_bytes / kLineBytes, 1) * line;
    run_tiles(job, job.outer * job.windows, job.inner, job.size, 2 * result.bytes(),
              loops().unfold);
  }
}

// With dynamic shapes, the third operand is an empty tensor of shape (0, *input_sizes).
Shape infer_unfold_grad(const Shapes& call) {
  Shape signal = call.shape(2);
  call.require(!signal.empty(), "the 'input_sizes' are missing");
  signal.erase(signal.begin());
  require_windows_of(call, signal);
  return call.limited(signal);
}

void unfold_grad(const Call& call) {
  const Tensor grad = call.tensor(0);
  call.require(grad.is_float(), "the 'grad_out' must be of a float dtype, but got ",
               grad.type_name);
  const Shape signal = call.limited(call.shape(3));
  require_windows_of(call, signal);
  const Tensor result = call.result(3, signal, grad.type_name);
  if (result.size == 0) return;
  WindowJob job = describe(grad, result, signal, window_of(call));
  // A tile's rows lie along the signal; its columns are inner positions.
  job.tile_columns = job.inner;
  job.narrow = job.inner < kWideInner;
  if (job.narrow) {
    job.tile_rows = job.inner == 1 ? kTileSums : kTileSums / kWideInner;
    if (job.outer * job.length < kEnoughTiles * kTileSums) job.tile_rows = kShortTile;
  } else {
    // The lines that one band reads must still be in the second cache for the next.
    const int64_t windows = (job.size + kBandRows) / job.step + 1;
    const int64_t bytes =
        windows * std::clamp<int64_t>(job.size * job.item_bytes, 1, 2 * kLineBytes);
    const int64_t cached = cache_bytes(2) / 2 / bytes / kLineBytes * kLineBytes;
    job.tile_columns = std::min(job.inner, std::clamp(cached, kLineBytes, kWideColumns));
    job.in_strips = job.tile_columns < job.inner;
    job.tile_rows = kWideRows;
  }
  // At a step of 1, each lane of a vector brings in one more window, so a wider one gains nothing.
  const Loops& set = job.narrow && job.step == 1 ? loops_up_to_avx2() : loops();
  run_tiles(job, job.outer, job.length, job.inner, grad.bytes() + result.bytes(), set.unfold_grad);
}

}  // namespace
}  // namespace ms_ops

// (x, packed dim size step) -> windows
MS_OPS_KERNEL(MsOpsUnfold, "unfold", 3, ms_ops::unfold, ms_ops::infer_unfold, in.at(0))
// (grad_out, packed dim size step, input sizes) -> signal
MS_OPS_KERNEL(MsOpsUnfoldGrad, "unfold_grad", 4, ms_ops::unfold_grad, ms_ops::infer_unfold_grad,
              in.at(0))
