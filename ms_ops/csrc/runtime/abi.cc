#include "runtime/abi.h"

#include <algorithm>
#include <cstring>

namespace ms_ops {
namespace {

struct TypeInfo {
  const char* name;
  DType dtype;
  int bytes;
};

constexpr TypeInfo kTypes[] = {{"float32", DType::kFloat32, 4},   {"float16", DType::kFloat16, 2},
                               {"bfloat16", DType::kBFloat16, 2}, {"float64", DType::kFloat64, 8},
                               {"int32", DType::kInt32, 4},       {"int64", DType::kInt64, 8},
                               {"int8", DType::kInt8, 1},         {"uint8", DType::kUInt8, 1},
                               {"int16", DType::kOther, 2},       {"uint16", DType::kOther, 2},
                               {"uint32", DType::kOther, 4},      {"uint64", DType::kOther, 8},
                               {"bool", DType::kOther, 1}};

// A constant in a graph may have no extent above 2**31, so a number is split in two.
constexpr int64_t kNumberBase = int64_t{1} << 30;
// Leaves room to multiply by an item size, or to add two extents.
constexpr int64_t kHuge = int64_t{1} << 59;

}  // namespace

int64_t product(const Shape& shape, size_t begin, size_t end) {
  int64_t total = 1;
  for (size_t axis = begin; axis < std::min(end, shape.size()); ++axis) {
    if (shape[axis] <= 0) return 0;
    if (__builtin_mul_overflow(total, shape[axis], &total) || total > kHuge) total = kHuge;
  }
  return total;
}

Shape Shapes::shape(int operand) const {
  require(ranks[operand] >= 0 && ranks[operand] <= kMaxRank, "a tensor must have at most ",
          kMaxRank, " axes, but got ", ranks[operand]);
  Shape result(extents[operand], extents[operand] + ranks[operand]);
  for (int64_t extent : result) {
    require(extent >= kUnknown && extent < kHuge, "a tensor must have a known rank and valid ",
            "extents, but got ", result);
  }
  return result;
}

Shape Shapes::numbers(int operand, size_t count) const {
  const Shape packed = shape(operand);
  require(packed.size() == 1 + 2 * count && packed[0] == 0, "the packed arguments must be ", count,
          " numbers, but got the shape ", packed);
  Shape values;
  for (size_t axis = 1; axis < packed.size(); axis += 2) {
    const int64_t high = packed[axis], low = packed[axis + 1];
    require(high >= 0 && high < kNumberBase && low >= 0 && low < kNumberBase,
            "the packed arguments must be digits below 2**30, but got ", packed);
    values.push_back(high * kNumberBase + low);
  }
  return values;
}

Shape Shapes::limited(Shape result) const {
  require(result.size() <= kMaxRank && product(result) <= kMaxElements, "the result must have ",
          "at most ", kMaxRank, " axes and 2**36 elements, but its shape would be ", result);
  return result;
}

Call::Call(const char* op, int expected, int count, void** data, int* ranks, int64_t** shapes,
           const char** dtypes)
    : Shapes{op, ranks, shapes}, data_(data), dtypes_(dtypes) {
  require(count == expected, "the kernel takes ", expected, " operands, but got ", count);
  for (int operand = 0; operand < count; ++operand) {
    const Shape given = shape(operand);
    require(std::count(given.begin(), given.end(), kUnknown) == 0 && product(given) < kHuge,
            "a tensor must have a valid shape at run time, but got ", given);
  }
}

Tensor Call::tensor(int operand) const {
  const char* name = dtypes_[operand];
  const auto type = std::find_if(std::begin(kTypes), std::end(kTypes), [&](const TypeInfo& known) {
    return std::strcmp(known.name, name) == 0;
  });
  require(type != std::end(kTypes), "a tensor must be of a real or bool dtype, but got ", name);
  Tensor view{data_[operand], shape(operand), name, type->dtype, type->bytes, 0};
  view.size = product(view.shape);
  require(view.data != nullptr || view.size == 0, "a tensor of shape ", view.shape, " has no data");
  return view;
}

Tensor Call::result(int operand, const Shape& shape, const std::string& type_name) const {
  Tensor view = tensor(operand);
  require(view.shape == shape && view.type_name == type_name, "the result must be ", type_name, " ",
          shape, ", but got ", view.type_name, " ", view.shape);
  return view;
}

}  // namespace ms_ops
