// MindSpore's "aot" calling convention, as checked tensor views. It needs no MindSpore header.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/jobs.h"
#include "runtime/launches.h"

#define MS_OPS_EXPORT extern "C" __attribute__((visibility("default")))

// Exported MindIR files name these symbols: a released name keeps its operands for good.
// `types` gives the results' types from those of the inputs, `in`.
#define MS_OPS_KERNEL(name, op, operands, run, infer, types)                        \
  MS_OPS_EXPORT int name(int count, void** data, int* ranks, std::int64_t** shapes, \
                         const char** dtypes, void*, void*) {                       \
    const ms_ops::Launch launch;                                                    \
    run(ms_ops::Call(op, operands, count, data, ranks, shapes, dtypes));            \
    return 0;                                                                       \
  }                                                                                 \
  MS_OPS_EXPORT auto name##InferShape(int* ranks, std::int64_t** shapes, void*) {   \
    return infer(ms_ops::Shapes{op, ranks, shapes});                                \
  }                                                                                 \
  MS_OPS_EXPORT auto name##InferType(ms_ops::TypeIds in [[maybe_unused]], void*) {  \
    using namespace ms_ops;                                                         \
    return types;                                                                   \
  }

namespace ms_ops {

using Shape = std::vector<int64_t>;

// MindSpore's TypeId numbers, which its stored formats fix.
using TypeIds = std::vector<int>;
constexpr int kInt32Id = 34, kFloat32Id = 43, kFloat64Id = 44;

// While a graph with dynamic shapes compiles, an extent may be unknown.
constexpr int64_t kUnknown = -1;
constexpr int64_t kMaxElements = int64_t{1} << 36;

inline std::ostream& operator<<(std::ostream& text, const Shape& shape) {
  text << '(';
  for (size_t axis = 0; axis < shape.size(); ++axis) text << (axis ? ", " : "") << shape[axis];
  return text << (shape.size() == 1 ? ",)" : ")");
}

inline bool agree(int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; }
inline int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }

// The product of extents [begin, end), saturated; 0 if any is 0 or unknown.
int64_t product(const Shape& shape, size_t begin = 0, size_t end = SIZE_MAX);

// The operands' shapes: all that shape inference can see.
struct Shapes {
  const char* op;
  const int* ranks;
  int64_t* const* extents;
  const char* lengths_name = "lengths";  // what the caller of a search calls that argument

  // MindSpore shows the text of an exception, but only the number of a return code.
  template <class... Parts> void require(bool holds, const Parts&... parts) const {
    if (holds) return;
    std::ostringstream text;
    text << "For '" << op << "', ";
    (text << ... << parts) << '.';
    throw std::invalid_argument(text.str());
  }

  Shape shape(int operand) const;
  // Integer arguments travel in the shape of an empty tensor, two extents for each, because
  // inference sees neither values nor (without MindSpore's C++ ABI) attributes.
  Shape numbers(int operand, size_t count) const;
  // Returns `result` if it is within the limits on rank and size.
  Shape limited(Shape result) const;
};

struct Tensor {
  void* data;
  Shape shape;
  std::string type_name;
  DType dtype;
  int item_bytes;
  int64_t size;

  int64_t bytes() const { return size * item_bytes; }
  bool is_float() const { return dtype <= DType::kFloat64; }
  bool is_index() const { return dtype == DType::kInt32 || dtype == DType::kInt64; }
  int64_t index_at(int64_t position) const {
    return dtype == DType::kInt64 ? static_cast<const int64_t*>(data)[position]
                                  : static_cast<const std::int32_t*>(data)[position];
  }
};

// A kernel launch: the inputs, then the outputs.
class Call : public Shapes {
 public:
  Call(const char* op, int expected, int count, void** data, int* ranks, int64_t** shapes,
       const char** dtypes);

  Tensor tensor(int operand) const;
  // An output, which must have exactly the shape and type that the kernel is about to write.
  Tensor result(int operand, const Shape& shape, const std::string& type_name) const;

 private:
  void** data_;
  const char** dtypes_;
};

}  // namespace ms_ops
