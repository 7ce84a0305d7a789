// Entry points of the operators that move rows by index: gather, interpolate, and their adjoints.
#include <algorithm>
#include <memory>

#include "runtime/abi.h"
#include "runtime/machine.h"
#include "runtime/threads.h"

namespace ms_ops {
namespace {

constexpr int64_t kCorners = 3;
// In every kernel here, the table of points and the indices come first.
constexpr int kTable = 0, kIndices = 1;

void require_shape(const Shapes& call, const char* name, int operand, const Shape& wanted) {
  const Shape given = call.shape(operand);
  call.require(std::equal(given.begin(), given.end(), wanted.begin(), wanted.end(), agree), "the '",
               name, "' must have the shape ", wanted, ", but got ", given);
}

// The shape of the rows that the indices pick: one for each index, or each triple if `weighted`.
Shape list_shape(const Shapes& call, bool weighted) {
  const Shape table = call.shape(kTable);
  Shape list = call.shape(kIndices);
  call.require(table.size() == 3 && table[1] != 0, "the 'points' must have the shape (batch, ",
               "points, channels) with at least one point, but got ", table);
  call.require(weighted ? list.size() == 3 && agree(list[2], kCorners)
                        : list.size() == 2 || list.size() == 3,
               "the 'idx' has the wrong axes: ", list);
  call.require(agree(list[0], table[0]), "the 'idx' must have the batch size ", table[0],
               " of 'points', but got the shape ", list);
  if (weighted) list.pop_back();
  list.push_back(table[2]);
  return call.limited(list);
}

template <class Index> bool all_below(const Index* indices, int64_t count, int64_t bound) {
  // A negative index, or one past `last`, leaves a sign bit. This form vectorises.
  using Bits = std::make_unsigned_t<Index>;
  const Bits last = static_cast<Bits>(std::min<int64_t>(bound - 1, Bits(-1) >> 1));
  Bits signs = 0;
  for (int64_t at = 0; at < count; ++at) signs |= Bits(indices[at]) | (last - Bits(indices[at]));
  return static_cast<Index>(signs) >= 0;
}

void require_in_range(const Call& call, const Tensor& indices, int64_t rows) {
  call.require(indices.is_index(), "the 'idx' must be int32 or int64, but got ", indices.type_name);
  if (indices.dtype == DType::kInt64
          ? all_below(static_cast<const int64_t*>(indices.data), indices.size, rows)
          : all_below(static_cast<const std::int32_t*>(indices.data), indices.size, rows)) {
    return;
  }
  for (int64_t at = 0; at < indices.size; ++at) {
    const int64_t index = indices.index_at(at);
    call.require(index >= 0 && index < rows, "each 'idx' must be in [0, ", rows, "), but got ",
                 index, " in cloud ", at / (indices.size / indices.shape[0]));
  }
}

const char* accumulator_name(const Tensor& features) {
  return features.dtype == DType::kFloat64 ? "float64" : "float32";
}

RowJob describe(const Call& call, const Tensor& features, const Tensor& result, int64_t fan) {
  call.require(features.is_float(), "the features must be of a float dtype, but got ",
               features.type_name);
  const Shape table = call.shape(kTable);
  const Tensor indices = call.tensor(kIndices);
  require_in_range(call, indices, table[1]);
  RowJob job{};
  job.indices = indices.data;
  job.wide_indices = indices.dtype == DType::kInt64;
  job.result = result.data;
  job.dtype = features.dtype;
  job.item_bytes = features.item_bytes;
  job.batch = table[0];
  job.table_rows = table[1];
  job.channels = table[2];
  job.list_rows = product(indices.shape, 1) / fan;
  job.fan = fan;
  job.stream = should_stream(features.bytes(), result.bytes());
  return job;
}

const void* weights_of(const Call& call, const Tensor& features) {
  const Tensor weights = call.tensor(2);
  call.require(weights.type_name == accumulator_name(features), "the 'weight' must be ",
               accumulator_name(features), ", but got ", weights.type_name);
  return weights.data;
}

void over_list(const RowJob& job, void (*loop)(const RowJob&, int64_t, int64_t)) {
  const int64_t rows = job.batch * job.list_rows;
  parallel_for(rows, grain_for(rows, rows * job.channels * job.item_bytes * (job.fan + 1)),
               [&](int64_t begin, int64_t end) { loop(job, begin, end); });
}

// A task owns a range of table rows and adds to them in list order: no locks, and the same
// bits for any number of threads.
void over_table(const RowJob& job, int64_t bytes) {
  const int64_t threads = bytes > 2 * kTaskBytes ? thread_count() : 1;
  const int64_t span = ceil_div(job.table_rows, ceil_div(threads, job.batch));
  const int64_t parts = ceil_div(job.table_rows, span), tasks = job.batch * parts;
  parallel_for(tasks, threads > 1 ? 1 : tasks, [&](int64_t begin, int64_t end) {
    const std::unique_ptr<float[]> sums(job.item_bytes == 2 ? new float[span * job.channels]
                                                            : nullptr);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % parts * span;
      loops().scatter(job, task / parts, first, std::min(first + span, job.table_rows), sums.get());
    }
  });
}

Shape infer_gather(const Shapes& call) { return list_shape(call, false); }

void gather(const Call& call) {
  const Tensor table = call.tensor(kTable);
  const Tensor result = call.result(2, infer_gather(call), table.type_name);
  RowJob job = describe(call, table, result, 1);
  job.table = table.data;
  if (result.size) over_list(job, loops().gather);
}

Shape infer_scatter(const Shapes& call) {
  require_shape(call, "grad_out", 2, list_shape(call, false));
  return call.limited(call.shape(kTable));
}

void scatter(const Call& call) {
  const Tensor list = call.tensor(2), result = call.result(3, infer_scatter(call), list.type_name);
  RowJob job = describe(call, list, result, 1);
  job.list = list.data;
  if (result.size) over_table(job, list.bytes() + result.bytes());
}

Shape infer_interpolate(const Shapes& call) {
  require_shape(call, "weight", 2, call.shape(kIndices));
  return list_shape(call, true);
}

void interpolate(const Call& call) {
  const Tensor table = call.tensor(kTable);
  const Tensor result = call.result(3, infer_interpolate(call), table.type_name);
  RowJob job = describe(call, table, result, kCorners);
  job.table = table.data;
  job.weights = weights_of(call, table);
  if (result.size) over_list(job, loops().interpolate);
}

Shape infer_interpolate_grad(const Shapes& call) {
  require_shape(call, "grad_out", 3, infer_interpolate(call));
  return call.limited(call.shape(kTable));
}

void interpolate_grad(const Call& call) {
  const Tensor list = call.tensor(3),
               result = call.result(4, infer_interpolate_grad(call), list.type_name);
  RowJob job = describe(call, list, result, kCorners);
  job.list = list.data;
  job.weights = weights_of(call, list);
  if (result.size) over_table(job, kCorners * list.bytes() + result.bytes());
}

Shape infer_dot(const Shapes& call) {
  require_shape(call, "grad_out", 2, list_shape(call, true));
  return call.limited(call.shape(kIndices));
}

void dot(const Call& call) {
  const Tensor table = call.tensor(kTable), list = call.tensor(2);
  call.require(list.type_name == table.type_name, "the 'grad_out' must have the dtype ",
               table.type_name, " of 'points', but got ", list.type_name);
  const Tensor result = call.result(3, infer_dot(call), accumulator_name(table));
  RowJob job = describe(call, table, result, kCorners);
  job.table = table.data;
  job.list = list.data;
  if (result.size) over_list(job, loops().dot);
}

}  // namespace
}  // namespace ms_ops

// (points, idx) -> rows
MS_OPS_KERNEL(MsOpsGatherPoint, "gather_point", 3, ms_ops::gather, ms_ops::infer_gather, in.at(0))
MS_OPS_KERNEL(MsOpsGroupPoint, "group_point", 3, ms_ops::gather, ms_ops::infer_gather, in.at(0))
// (points for their shape, idx, rows) -> points
MS_OPS_KERNEL(MsOpsScatterPoint, "scatter_point", 4, ms_ops::scatter, ms_ops::infer_scatter,
              in.at(2))
// (points, idx, weight) -> rows
MS_OPS_KERNEL(MsOpsThreeInterpolate, "three_interpolate", 4, ms_ops::interpolate,
              ms_ops::infer_interpolate, in.at(0))
// (points for their shape, idx, weight, rows) -> points
MS_OPS_KERNEL(MsOpsThreeInterpolateGrad, "three_interpolate_grad", 5, ms_ops::interpolate_grad,
              ms_ops::infer_interpolate_grad, in.at(3))
// (points, idx, rows) -> the gradient of the weights
MS_OPS_KERNEL(MsOpsThreeDot, "three_dot", 4, ms_ops::dot, ms_ops::infer_dot,
              in.at(0) == kFloat64Id ? kFloat64Id : kFloat32Id)
