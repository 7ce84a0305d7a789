// Entry points of relu and relu_grad_v3: broadcasting and checks.
#include <algorithm>

#include "runtime/abi.h"
#include "runtime/machine.h"
#include "runtime/threads.h"

namespace ms_ops {
namespace {

// The extent of the axis that is `back` places before the last.
int64_t extent_from_end(const Shape& shape, size_t back) {
  return back < shape.size() ? shape[shape.size() - 1 - back] : 1;
}

Shape broadcast(const Shapes& call, const Shape& x, const Shape& y) {
  if (product(y) == 1) return call.limited(x);
  Shape result(std::max(x.size(), y.size()));
  for (size_t back = 0; back < result.size(); ++back) {
    const int64_t a = extent_from_end(x, back), b = extent_from_end(y, back);
    call.require(agree(a, b) || a == 1 || b == 1, "the 'y' must broadcast with the shape ", x,
                 " of 'x', but got ", y);
    result[result.size() - 1 - back] = a == 1 || (a == kUnknown && b != 1) ? b : a;
  }
  return call.limited(result);
}

// Comparing bits, not floats, passes subnormals in any floating-point mode.
std::uint64_t largest_positive(const Call& call, const Tensor& x) {
  switch (x.dtype) {
    case DType::kFloat16:
      return 0x7C00;
    case DType::kBFloat16:
      return 0x7F80;
    case DType::kFloat32:
      return 0x7F800000;
    case DType::kFloat64:
      return 0x7FF0000000000000;
    case DType::kInt32:
      return INT32_MAX;
    case DType::kInt8:
      return INT8_MAX;
    case DType::kUInt8:
      return UINT8_MAX;
    default:
      call.require(false, "the 'x' must be of a float dtype, int32, int8 or uint8, but got ",
                   x.type_name);
      return 0;
  }
}

void mask(const Call& call, const Tensor& x, const Tensor& y, int result_operand) {
  call.require(y.type_name == x.type_name, "the 'y' must have the dtype ", x.type_name,
               " of 'x', but got ", y.type_name);
  const Tensor result = call.result(result_operand, broadcast(call, x.shape, y.shape), x.type_name);
  MaskJob job{};
  job.largest = largest_positive(call, x);
  if (result.size == 0) return;
  job.x = x.data;
  job.y = y.data;
  job.result = result.data;
  job.item_bytes = x.item_bytes;
  job.stream = should_stream(x.bytes() + (x.data == y.data ? 0 : y.bytes()), result.bytes());
  // The job lists axes last first.
  int64_t x_items = 1, y_items = 1;
  for (size_t back = 0; back < result.shape.size(); ++back) {
    const int64_t extent = extent_from_end(result.shape, back);
    if (extent == 1) continue;
    const int64_t x_stride = extent_from_end(x.shape, back) == 1 ? 0 : x_items;
    const int64_t y_stride = extent_from_end(y.shape, back) == 1 ? 0 : y_items;
    const int last = job.rank - 1;
    if (last >= 0 && x_stride == job.x_strides[last] * job.shape[last] &&
        y_stride == job.y_strides[last] * job.shape[last]) {
      job.shape[last] *= extent;
    } else {
      job.shape[job.rank] = extent;
      job.x_strides[job.rank] = x_stride;
      job.y_strides[job.rank++] = y_stride;
    }
    if (x_stride) x_items *= extent;
    if (y_stride) y_items *= extent;
  }
  if (job.rank == 0) job.shape[job.rank++] = 1;
  parallel_for(result.size, grain_for(result.size, 2 * result.bytes()),
               [&](int64_t begin, int64_t end) { loops().mask(job, begin, end); });
}

Shape infer_relu(const Shapes& call) { return call.limited(call.shape(0)); }
void relu(const Call& call) { mask(call, call.tensor(0), call.tensor(0), 1); }

Shape infer_relu_grad(const Shapes& call) { return broadcast(call, call.shape(0), call.shape(1)); }
void relu_grad(const Call& call) { mask(call, call.tensor(0), call.tensor(1), 2); }

}  // namespace
}  // namespace ms_ops

// (x) -> x where positive
MS_OPS_KERNEL(MsOpsRelu, "relu", 2, ms_ops::relu, ms_ops::infer_relu, in.at(0))
// (x, y) -> y where x is positive
MS_OPS_KERNEL(MsOpsReluGradV3, "relu_grad_v3", 3, ms_ops::relu_grad, ms_ops::infer_relu_grad,
              in.at(0))
