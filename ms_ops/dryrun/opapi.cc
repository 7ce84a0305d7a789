// CANN's two-stage operators. The first stage makes an executor, and the second logs the launch.
// Only UnfoldGrad, ReluGradV3 and float32 copies compute anything, in plain loops.
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "describe.h"

namespace {

using Text = std::string;
using Numbers = std::vector<int64_t>;
constexpr int kFloat32 = 0;

struct Tensor {
  Numbers shape, strides;
  int64_t offset;
  int dtype;
  void* data;

  Text text() const { return dtype_text(dtype) + list_text(shape.data(), shape.size()); }
  int64_t size(size_t first_axis = 0) const {
    int64_t count = 1;
    for (size_t axis = first_axis; axis < shape.size(); ++axis) count *= shape[axis];
    return count;
  }
  // The element at a row-major position.
  float& operator[](int64_t position) const {
    int64_t at = offset;
    for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
      at += position % shape[axis] * strides[axis];
    }
    return static_cast<float*>(data)[at];
  }
};

struct Executor {
  Text line;
  std::function<void()> compute;
};

// The operands made on this thread since the last first stage.
thread_local Text operands;

template <class T> T* noted(T* operand, const Text& text) { return operands += " " + text, operand; }

int prepared(Text line, std::function<void()> compute, uint64_t* workspace, Executor** executor) {
  operands.clear();
  *workspace = 0;
  *executor = new Executor{std::move(line), std::move(compute)};
  return 0;
}

int run(const Executor* executor) {
  if (executor->compute) executor->compute();
  return log_launch(executor->line);
}

}  // namespace

// A line that starts with "?" is a first stage, which a graph also calls while it compiles.
#define OPERATOR(name)                                         \
  int name##GetWorkspaceSize() {                               \
    return log_launch("?" #name + std::exchange(operands, "")); \
  }                                                            \
  int name() { return log_launch(#name); }
#define HANDLE(name) \
  void* name() { return std::malloc(8); }
#define QUIET(name) \
  int name() { return 0; }

extern "C" {
#include "names.h"

Tensor* aclCreateTensor(const int64_t* shape, uint64_t rank, int dtype, const int64_t* strides,
                        int64_t offset, int, const int64_t*, uint64_t, void* data) {
  const Numbers steps = strides ? Numbers(strides, strides + rank) : Numbers(rank);
  auto* tensor = new Tensor{Numbers(shape, shape + rank), steps, offset, dtype, data};
  return noted(tensor, tensor->text());
}
// A graph may make its executor before its tensors have memory. Tensors are never freed here.
int aclSetTensorAddr(Executor*, size_t, Tensor* tensor, void* data) {
  if (tensor) tensor->data = data;
  return 0;
}
void* aclCreateScalar(void*, int dtype) { return noted(new int, "scalar:" + dtype_text(dtype)); }
Numbers* aclCreateIntArray(const int64_t* values, uint64_t count) {
  return noted(new Numbers(values, values + count), list_text(values, count));
}

int aclnnUnfoldGradGetWorkspaceSize(Tensor* grad_out, Numbers* input_sizes, int64_t dim,
                                    int64_t size, int64_t step, Tensor* grad_in,
                                    uint64_t* workspace, Executor** executor) {
  const auto compute = [=, &windows = *grad_out, &signal = *grad_in, sizes = *input_sizes] {
    if (windows.dtype != kFloat32 || sizes != signal.shape) return;
    const int64_t inner = signal.size(dim + 1), count = windows.shape[dim];
    for (int64_t at = 0; at < signal.size(); ++at) signal[at] = 0;
    for (int64_t at = 0; at < windows.size(); ++at) {
      const int64_t window = at / size / inner;
      const int64_t row = window / count * sizes[dim] + window % count * step + at % size;
      signal[row * inner + at / size % inner] += windows[at];
    }
  };
  const Text line = "aclnnUnfoldGrad " + grad_out->text() + " " +
                    list_text(input_sizes->data(), input_sizes->size()) +
                    " dim=" + std::to_string(dim) + " size=" + std::to_string(size) +
                    " step=" + std::to_string(step) + " " + grad_in->text();
  return prepared(line, compute, workspace, executor);
}
int aclnnUnfoldGrad(void*, uint64_t, Executor* executor) { return run(executor); }

int aclnnReluGradV3GetWorkspaceSize(Tensor* x, Tensor* y, Tensor* z, uint64_t* workspace,
                                    Executor** executor) {
  const auto compute = [&x = *x, &y = *y, &z = *z] {
    if (x.dtype != kFloat32) return;
    for (int64_t at = 0; at < z.size(); ++at) z[at] = x[at] > 0 ? y[at % y.size()] : 0;
  };
  const Text line = "aclnnReluGradV3 " + x->text() + " " + y->text() + " " + z->text();
  return prepared(line, compute, workspace, executor);
}
int aclnnReluGradV3(void*, uint64_t, Executor* executor) { return run(executor); }

int aclnnInplaceCopyGetWorkspaceSize(Tensor* to, Tensor* from, uint64_t* workspace,
                                     Executor** executor) {
  const auto compute = [&to = *to, &from = *from] {
    if (to.dtype != kFloat32 || from.dtype != kFloat32 || to.shape != from.shape) return;
    for (int64_t at = 0; at < to.size(); ++at) to[at] = from[at];
  };
  const Text line = "aclnnInplaceCopy " + to->text() + " " + from->text();
  return prepared(line, compute, workspace, executor);
}
int aclnnInplaceCopy(void*, uint64_t, Executor* executor) { return run(executor); }
}
