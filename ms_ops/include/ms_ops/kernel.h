// What a user's C++ kernel needs. ms_ops.CppKernel compiles a file that includes this.
//
//   MS_OPS_DEFINE_KERNEL(Twice, call) {
//     const auto x = call.input<float>(0);
//     const auto out = call.output<float>(0);
//     for (std::int64_t i = 0; i < x.size; ++i) out[i] = 2 * x[i];
//   }
//
// Exported MindIR files fix the order of the operands: the number of results; an empty tensor with
// the shape and dtype of each result; the constants, each a vector; how many there are; the tensor
// arguments; the results. A count is the last extent of an empty tensor.
#pragma once

#include <cstdint>
#include <cstring>
#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace ms_ops::user {

using std::int64_t;
using Shape = std::vector<int64_t>;

// The bits of the two half types, which C++17 has no arithmetic for.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

template <class T> inline constexpr const char* kDTypeName = nullptr;
template <> inline constexpr const char* kDTypeName<bool> = "bool";
template <> inline constexpr const char* kDTypeName<std::int8_t> = "int8";
template <> inline constexpr const char* kDTypeName<std::uint8_t> = "uint8";
template <> inline constexpr const char* kDTypeName<std::int16_t> = "int16";
template <> inline constexpr const char* kDTypeName<std::int32_t> = "int32";
template <> inline constexpr const char* kDTypeName<std::int64_t> = "int64";
template <> inline constexpr const char* kDTypeName<Float16> = "float16";
template <> inline constexpr const char* kDTypeName<BFloat16> = "bfloat16";
template <> inline constexpr const char* kDTypeName<float> = "float32";
template <> inline constexpr const char* kDTypeName<double> = "float64";

// A contiguous tensor in row-major order.
template <class T> struct Tensor {
  T* data;
  Shape shape;
  int64_t size;

  T& operator[](int64_t position) const { return data[position]; }
  // Like [], but throws if `position` is outside the tensor. Use it for an index read from data.
  T& at(int64_t position) const {
    if (position < 0 || position >= size) {
      throw std::out_of_range("the position must be in [0, " + std::to_string(size) +
                              "), but got " + std::to_string(position) + ".");
    }
    return data[position];
  }
};

// Unless `holds`, stops the kernel with a RuntimeError whose text is made of `parts`.
template <class... Parts> void require(bool holds, const Parts&... parts) {
  if (holds) return;
  std::ostringstream text;
  (text << ... << parts) << '.';
  throw std::invalid_argument(text.str());
}

using RangeBody = void (*)(void* context, int64_t begin, int64_t end);
// The thread pool of ms_ops. It is null in a process that only loaded an exported model.
inline void (*pool)(int64_t count, int64_t grain, RangeBody body, void* context) = nullptr;

// Calls body(begin, end) over disjoint ranges that cover [0, count), each of at least `grain`
// items, on several threads. An exception in any range is thrown here.
template <class Body> void parallel_for(int64_t count, int64_t grain, Body body) {
  if (count <= 0) return;
  if (!pool) return body(int64_t{0}, count);
  const RangeBody run = [](void* context, int64_t begin, int64_t end) {
    (*static_cast<Body*>(context))(begin, end);
  };
  pool(count, grain > 0 ? grain : 1, run, &body);
}

// One launch of a kernel.
class Call {
 public:
  Call(int count, void** data, const int* ranks, int64_t** shapes, const char** dtypes)
      : data_(data), ranks_(ranks), shapes_(shapes), dtypes_(dtypes) {
    outputs_ = static_cast<int>(shapes[0][1]);
    first_number_ = first_input_ = 1 + outputs_;
    while (ranks[first_input_] == 1) ++first_input_;
    numbers_ = first_input_++ - first_number_;
    inputs_ = count - outputs_ - first_input_;
  }

  // How many tensor arguments there are. One that is None does not count, and each of a list does.
  int inputs() const { return inputs_; }
  template <class T> bool input_is(int n) const {
    return is<T>(operand("input", n, first_input_, inputs_));
  }
  template <class T> Tensor<const T> input(int n) const {
    return view<const T>("input", n, first_input_, inputs_);
  }
  // The kernel must write every element: the memory is not cleared.
  template <class T> Tensor<T> output(int n) const {
    return view<T>("output", n, first_input_ + inputs_, outputs_);
  }
  // The constants that were given to CppKernel are counted together, whatever their kind.
  template <class T = double> T number(int n) const {
    const std::vector<T> values = numbers<T>(n);
    require(values.size() == 1, "constant ", n, " must be a number, but got ", values.size());
    return values[0];
  }
  // A constant that is a tuple of numbers.
  template <class T = double> std::vector<T> numbers(int n) const {
    const int at = operand("constant", n, first_number_, numbers_);
    require(!is<std::uint8_t>(at), "constant ", n, " must be of numbers, but got a string");
    std::vector<T> values;
    for (int64_t i = 0; i < shapes_[at][0]; ++i) {
      values.push_back(is<double>(at) ? static_cast<T>(static_cast<double*>(data_[at])[i])
                                      : static_cast<T>(static_cast<int64_t*>(data_[at])[i]));
    }
    return values;
  }
  // A constant that is a string, in UTF-8.
  std::string text(int n) const {
    const int at = operand("constant", n, first_number_, numbers_);
    require(is<std::uint8_t>(at), "constant ", n, " must be a string, but got numbers");
    const char* begin = static_cast<const char*>(data_[at]);
    return std::string(begin, begin + shapes_[at][0]);
  }

 private:
  template <class T> bool is(int at) const {
    return std::strcmp(dtypes_[at], kDTypeName<std::remove_const_t<T>>) == 0;
  }

  static int operand(const char* kind, int n, int first, int count) {
    require(n >= 0 && n < count, "the ", kind, " must be one of ", count, ", but got number ", n);
    return first + n;
  }

  template <class T> Tensor<T> view(const char* kind, int n, int first, int count) const {
    const int at = operand(kind, n, first, count);
    require(is<T>(at), kind, " ", n, " must have the dtype ", kDTypeName<std::remove_const_t<T>>,
            ", but got ", dtypes_[at]);
    Tensor<T> tensor{static_cast<T*>(data_[at]), Shape(shapes_[at], shapes_[at] + ranks_[at]), 1};
    for (const int64_t extent : tensor.shape) tensor.size *= extent;
    return tensor;
  }

  void** data_;
  const int* ranks_;
  int64_t** shapes_;
  const char** dtypes_;
  int outputs_, first_number_, numbers_, first_input_, inputs_;
};

namespace detail {

inline int launch(const char* name, void (*kernel)(const Call&), const Call& call) {
  try {
    kernel(call);
  } catch (const std::exception& error) {
    throw std::runtime_error(std::string("For '") + name + "', " + error.what());
  }
  return 0;
}

inline std::vector<Shape> result_shapes(const int* ranks, int64_t** shapes) {
  std::vector<Shape> results;
  for (int n = 1; n <= shapes[0][1]; ++n) results.emplace_back(shapes[n] + 1, shapes[n] + ranks[n]);
  return results;
}

}  // namespace detail
}  // namespace ms_ops::user

#define MS_OPS_USER_EXPORT extern "C" __attribute__((visibility("default"), used))

MS_OPS_USER_EXPORT inline void MsOpsUserLendPool(decltype(ms_ops::user::pool) pool) {
  ms_ops::user::pool = pool;
}

// The entry point of `kernel` for `results` results. MindSpore's inference returns one result
// bare, and several in a vector, so `pick` takes the first or all of them.
#define MS_OPS_USER_ENTRY(name, results, pick)                                                   \
  MS_OPS_USER_EXPORT int MsOpsUser##results##name(int count, void** data, int* ranks,            \
                                                  std::int64_t** shapes, const char** dtypes,    \
                                                  void*, void*) {                                \
    return ms_ops::user::detail::launch(#name, name##_kernel,                                    \
                                        ms_ops::user::Call(count, data, ranks, shapes, dtypes)); \
  }                                                                                              \
  MS_OPS_USER_EXPORT auto MsOpsUser##results##name##InferShape(int* ranks,                       \
                                                               std::int64_t** shapes, void*) {   \
    return ms_ops::user::detail::result_shapes(ranks, shapes) pick;                              \
  }                                                                                              \
  MS_OPS_USER_EXPORT auto MsOpsUser##results##name##InferType(std::vector<int> types, void*) {   \
    return std::vector<int>(types.begin() + 1, types.begin() + 1 + results) pick;                \
  }

// Begins the definition of a kernel of up to four results. `call` names its Call.
#define MS_OPS_DEFINE_KERNEL(name, call)                \
  static void name##_kernel(const ms_ops::user::Call&); \
  MS_OPS_USER_ENTRY(name, 1, [0])                       \
  MS_OPS_USER_ENTRY(name, 2, )                          \
  MS_OPS_USER_ENTRY(name, 3, )                          \
  MS_OPS_USER_ENTRY(name, 4, )                          \
  static void name##_kernel(const ms_ops::user::Call& call)
