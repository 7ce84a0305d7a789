// Entry points of the operators on (real, imaginary) pairs.
#include <algorithm>
#include <cmath>

#include "runtime/abi.h"
#include "runtime/threads.h"
#include "spectra/stft_math.h"

namespace ms_ops {
namespace {

// Most kernels take pairs, a second operand and a constant factor.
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

template <class Body> void in_its_precision(const Call& call, const Tensor& given, Body body) {
  call.require(given.dtype == DType::kFloat32 || given.dtype == DType::kFloat64,
               "the tensors must be float32 or float64, but got ", given.type_name);
  given.dtype == DType::kFloat32 ? body(0.0f) : body(0.0);
}

// Calls body(result, pairs, factor, begin, end) over ranges of pairs.
template <class Body> void over_pairs(const Call& call, const Shape& shape, Body body) {
  const Tensor pairs = call.tensor(kPairs), result = call.result(kResult, shape, pairs.type_name);
  const double factor = number(call, kFactor);
  in_its_precision(call, pairs, [&](auto item) {
    using T = decltype(item);
    parallel_for(pairs.size / 2, kTaskBytes / (2 * sizeof(T)), [&](int64_t begin, int64_t end) {
      body(static_cast<T*>(result.data), static_cast<const T*>(pairs.data), T(factor), begin, end);
    });
  });
}

// The second operand is checked as a result is: for its exact shape and dtype.
const void* second(const Call& call, const Shape& shape) {
  return call.result(kSecond, shape, call.tensor(kPairs).type_name).data;
}

// Few enough pairs to stay in the first cache through several passes.
constexpr int64_t kPiece = 1024;

template <class T> T square_of(const T* pair) { return pair[0] * pair[0] + pair[1] * pair[1]; }

// Writes magnitudes to `power`, and returns whether any is extreme, and so still to be mended.
template <class T> bool raise_piece(T* to, const T* z, int64_t count, double power) {
  int extremes = 0;
  for (int64_t n = 0; n < count; ++n) extremes |= is_extreme(to[n] = square_of(z + 2 * n));
  raise_squares(to, count, power);
  return extremes;
}

void magnitude(const Call& call) {
  const double power = number(call, kSecond);
  over_pairs(call, without_pair_axis(call),
             [&](auto* to, auto* z, auto factor, int64_t begin, int64_t end) {
               for (; begin < end; begin += kPiece) {
                 const int64_t stop = std::min(end, begin + kPiece);
                 const bool mend = raise_piece(to + begin, z + 2 * begin, stop - begin, power);
                 for (int64_t n = begin; mend && n < stop; ++n) {
                   if (is_extreme(square_of(z + 2 * n)))
                     to[n] = raise_extreme(z[2 * n], z[2 * n + 1], power);
                 }
                 for (int64_t n = begin; n < stop; ++n) to[n] *= factor;
               }
             });
}

template <class T> void radial_piece(T* to, const T* z, int64_t count, double power, T factor) {
  T scales[kPiece];
  const bool mend = raise_piece(scales, z, count, power);
  for (int64_t n = 0; n < count; ++n) {
    const T scale = scales[n] * factor;
    to[2 * n] = z[2 * n] * scale, to[2 * n + 1] = z[2 * n + 1] * scale;
  }
  for (int64_t n = 0; mend && n < 2 * count; n += 2) {
    if (!is_extreme(square_of(z + n))) continue;
    const double length = raise_extreme(z[n], z[n + 1], 1);
    const bool silent = length < kLeastNormal<T>;
    const double scale = silent ? 0 : factor * std::pow(length, power + 1);
    for (const int64_t at : {n, n + 1}) to[at] = silent ? 0 : z[at] / length * scale;
  }
}

void radial(const Call& call) {
  const double power = number(call, kSecond);
  over_pairs(call, with_pair_axis(call),
             [&](auto* to, auto* z, auto factor, int64_t begin, int64_t end) {
               for (; begin < end; begin += kPiece) {
                 const int64_t count = std::min(end - begin, kPiece);
                 radial_piece(to + 2 * begin, z + 2 * begin, count, power, factor);
               }
             });
}

void multiply_pairs(const Call& call) {
  const void* data = second(call, with_pair_axis(call));
  over_pairs(call, with_pair_axis(call),
             [&](auto* to, auto* z, auto sign, int64_t begin, int64_t end) {
               const auto* other = static_cast<decltype(z)>(data);
               for (int64_t n = 2 * begin; n < 2 * end; n += 2) {
                 const auto re = other[n], im = other[n + 1] * sign;
                 to[n] = z[n] * re - z[n + 1] * im, to[n + 1] = z[n] * im + z[n + 1] * re;
               }
             });
}

void turn_pairs(const Call& call) {
  over_pairs(call, with_pair_axis(call),
             [&](auto* to, auto* z, auto factor, int64_t begin, int64_t end) {
               for (int64_t n = 2 * begin; n < 2 * end; n += 2) {
                 to[n] = z[n + 1] * -factor, to[n + 1] = z[n] * factor;
               }
             });
}

void angle(const Call& call) {
  over_pairs(call, without_pair_axis(call),
             [&](auto* to, auto* z, auto factor, int64_t begin, int64_t end) {
               for (int64_t n = begin; n < end; ++n) {
                 const auto re = z[2 * n], im = z[2 * n + 1];
                 to[n] = re == 0 && im == 0 ? 0 : factor * std::atan2(im, re);
               }
             });
}

Shape infer_phasor(const Shapes& call) {
  Shape shape = call.shape(0);
  shape.push_back(2);
  return call.limited(shape);
}

void phasor(const Call& call) {
  const Tensor angles = call.tensor(0),
               result = call.result(1, infer_phasor(call), angles.type_name);
  in_its_precision(call, angles, [&](auto item) {
    const auto* from = static_cast<const decltype(item)*>(angles.data);
    auto* to = static_cast<decltype(item)*>(result.data);
    parallel_for(angles.size, 4 * kPiece, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) {
        to[2 * n] = std::cos(from[n]), to[2 * n + 1] = std::sin(from[n]);
      }
    });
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
// (pairs, power, factor) -> factor * pairs * magnitude ** power
MS_OPS_KERNEL(MsOpsRadial, "complex_abs", 4, ms_ops::radial, ms_ops::with_pair_axis, in.at(0))
// (pairs, pairs, 1, or -1 for the conjugate of the second) -> their complex products
MS_OPS_KERNEL(MsOpsMultiplyPairs, "complex_multiply", 4, ms_ops::multiply_pairs,
              ms_ops::with_pair_axis, in.at(0))
// (pairs, nothing, factor) -> factor * i * pairs
MS_OPS_KERNEL(MsOpsTurnPairs, "complex_angle", 4, ms_ops::turn_pairs, ms_ops::with_pair_axis,
              in.at(0))
// (pairs, nothing, factor) -> factor * their angles
MS_OPS_KERNEL(MsOpsAngle, "complex_angle", 4, ms_ops::angle, ms_ops::without_pair_axis, in.at(0))
// (angles) -> the pairs (cosine, sine)
MS_OPS_KERNEL(MsOpsPhasor, "complex_polar", 2, ms_ops::phasor, ms_ops::infer_phasor, in.at(0))
