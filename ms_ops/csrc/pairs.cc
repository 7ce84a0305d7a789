// Entry points of the operators on (real, imaginary) pairs that a spectrogram's derivatives need.
#include <algorithm>

#include "abi.h"
#include "stft_math.h"
#include "threads.h"

namespace ms_ops {
namespace {

// Every kernel takes pairs, a second operand and a constant factor.
constexpr int kPairs = 0, kSecond = 1, kFactor = 2, kResult = 3;

Shape without_pair_axis(const Shapes& call) {
  Shape shape = call.shape(kPairs);
  call.require(!shape.empty() && agree(shape.back(), 2), "the last axis must hold pairs, but got ",
               shape);
  shape.pop_back();
  return shape;
}

Shape with_pair_axis(const Shapes& call) { return without_pair_axis(call), call.shape(kPairs); }

double number(const Call& call, int operand) {
  const Tensor given = call.tensor(operand);
  call.require(given.dtype == DType::kFloat64 && given.size == 1, "a constant must be one float64");
  return *static_cast<const double*>(given.data);
}

// Calls body(result, pairs, factor, begin, end) over ranges of pairs.
template <class Body> void over_pairs(const Call& call, const Shape& shape, Body body) {
  const Tensor pairs = call.tensor(kPairs), result = call.result(kResult, shape, pairs.type_name);
  call.require(pairs.dtype == DType::kFloat32 || pairs.dtype == DType::kFloat64,
               "the pairs must be float32 or float64, but got ", pairs.type_name);
  const double factor = number(call, kFactor);
  const auto run = [&](auto item) {
    using T = decltype(item);
    parallel_for(pairs.size / 2, kTaskBytes / (2 * sizeof(T)), [&](int64_t begin, int64_t end) {
      body(static_cast<T*>(result.data), static_cast<const T*>(pairs.data), T(factor), begin, end);
    });
  };
  pairs.dtype == DType::kFloat32 ? run(0.0f) : run(0.0);
}

// The second operand is checked as a result is: for its exact shape and dtype.
const void* second(const Call& call, const Shape& shape) {
  return call.result(kSecond, shape, call.tensor(kPairs).type_name).data;
}

void magnitude(const Call& call) {
  // Few enough to stay in the first cache through three passes.
  constexpr int64_t kPiece = 1024;
  const double power = number(call, kSecond);
  over_pairs(call, without_pair_axis(call),
             [&](auto* to, auto* z, auto factor, int64_t begin, int64_t end) {
               for (; begin < end; begin += kPiece) {
                 const int64_t stop = std::min(end, begin + kPiece);
                 for (int64_t n = begin; n < stop; ++n)
                   to[n] = z[2 * n] * z[2 * n] + z[2 * n + 1] * z[2 * n + 1];
                 raise_squares(to + begin, stop - begin, power);
                 for (int64_t n = begin; n < stop; ++n) to[n] *= factor;
               }
             });
}

void scale_pairs(const Call& call) {
  const void* data = second(call, without_pair_axis(call));
  over_pairs(call, with_pair_axis(call),
             [&](auto* to, auto* z, auto factor, int64_t begin, int64_t end) {
               const auto* scales = static_cast<decltype(z)>(data);
               for (int64_t n = begin; n < end; ++n) {
                 const auto scale = scales[n] * factor;
                 to[2 * n] = z[2 * n] * scale;
                 to[2 * n + 1] = z[2 * n + 1] * scale;
               }
             });
}

void dot_pairs(const Call& call) {
  const void* data = second(call, with_pair_axis(call));
  over_pairs(call, without_pair_axis(call),
             [&](auto* to, auto* z, auto factor, int64_t begin, int64_t end) {
               const auto* other = static_cast<decltype(z)>(data);
               for (int64_t n = begin; n < end; ++n) {
                 to[n] = (z[2 * n] * other[2 * n] + z[2 * n + 1] * other[2 * n + 1]) * factor;
               }
             });
}

}  // namespace
}  // namespace ms_ops

// (pairs, power, factor) -> factor * magnitude ** power
MS_OPS_KERNEL(MsOpsMagnitude, "spectrogram", 4, ms_ops::magnitude, ms_ops::without_pair_axis,
              in.at(0))
// (pairs, a scale for each, factor) -> pairs
MS_OPS_KERNEL(MsOpsScalePairs, "spectrogram", 4, ms_ops::scale_pairs, ms_ops::with_pair_axis,
              in.at(0))
// (pairs, pairs, factor) -> factor * their dot products
MS_OPS_KERNEL(MsOpsDotPairs, "spectrogram", 4, ms_ops::dot_pairs, ms_ops::without_pair_axis,
              in.at(0))
