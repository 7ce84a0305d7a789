// Drives the kernels through their C entry points, as MindSpore does, with every tensor in an
// allocation of exactly its size so that a sanitizer sees any stray access.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

using std::int64_t;
using Shape = std::vector<int64_t>;
using Entry = int(int, void**, int*, int64_t**, const char**, void*, void*);

extern "C" {
Entry MsOpsUnfold, MsOpsUnfoldGrad, MsOpsRelu, MsOpsReluGradV3, MsOpsGroupPoint, MsOpsScatterPoint,
    MsOpsThreeInterpolate, MsOpsThreeInterpolateGrad, MsOpsThreeDot, MsOpsFarthestPointSample,
    MsOpsKnnPoint, MsOpsQueryBallPoint, MsOpsStft, MsOpsSpectrogram, MsOpsStftGrad,
    MsOpsStftWindowGrad, MsOpsIstft, MsOpsDivideByEnvelope, MsOpsMagnitude, MsOpsDotPairs,
    MsOpsScalePairs, MsOpsRadial, MsOpsMultiplyPairs, MsOpsTurnPairs, MsOpsAngle, MsOpsPhasor, MsOpsDistanceGrad, MsOpsDistanceSlope, MsOpsRowMeans, MsOpsRowShares,
    MsOpsUnfoldAxes, MsOpsUnfoldAxesGrad, MsOpsIm2Col, MsOpsCol2Im, MsOpsCol2ImMean;
Shape MsOpsUnfoldInferShape(int*, int64_t**, void*),
    MsOpsUnfoldGradInferShape(int*, int64_t**, void*),
    MsOpsUnfoldAxesInferShape(int*, int64_t**, void*),
    MsOpsIm2ColInferShape(int*, int64_t**, void*), MsOpsCol2ImInferShape(int*, int64_t**, void*),
    MsOpsReluGradV3InferShape(int*, int64_t**, void*),
    MsOpsGroupPointInferShape(int*, int64_t**, void*),
    MsOpsThreeInterpolateGradInferShape(int*, int64_t**, void*),
    MsOpsStftInferShape(int*, int64_t**, void*), MsOpsIstftInferShape(int*, int64_t**, void*),
    MsOpsFarthestPointSampleInferShape(int*, int64_t**, void*);
int MsOpsUseInstructionSet(const char*);
void MsOpsUseThreads(int);
}

// A source of choices in [0, bound): a seeded generator, or a fuzzer's bytes.
using Choose = std::function<int64_t(int64_t)>;

inline void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "FAILED: %s\n", what);
  std::abort();
}

// Saturates, as a hostile shape may overflow.
inline int64_t elements(const Shape& shape) {
  double count = 1;
  for (int64_t extent : shape) count *= std::max<int64_t>(extent, 0);
  return static_cast<int64_t>(std::min(count, 1e15));
}

inline double half_value(unsigned bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size =
      exponent == 31 ? (fraction ? NAN : INFINITY)
                     : std::ldexp(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
  return bits >> 15 ? -size : size;
}

// Rounds to `digits` bits, ties to even, with subnormals below 2**least and overflow at 2**most.
inline double round_to(double value, int digits, int least, int most) {
  if (!std::isfinite(value) || value == 0) return value;
  const int unit = std::max(std::ilogb(value), least) - digits + 1;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  return std::fabs(rounded) >= std::ldexp(1, most) ? std::copysign(INFINITY, value) : rounded;
}

struct Array {
  Array(std::string type_name, Shape extents)
      : dtype(std::move(type_name)), shape(std::move(extents)) {
    bytes.assign(size() * item(), char(0x5A));
  }

  int64_t size() const { return elements(shape); }
  int item() const {
    return dtype.back() == '4' ? 8 : dtype.back() == '2' ? 4 : dtype.back() == '6' ? 2 : 1;
  }

  template <class T> T raw(int64_t at) const {
    T value;
    std::memcpy(&value, &bytes[at * sizeof value], sizeof value);
    return value;
  }
  template <class T> void put(int64_t at, T value) {
    std::memcpy(&bytes[at * sizeof value], &value, sizeof value);
  }

  double operator[](int64_t at) const {
    if (dtype[0] == 'f')
      return item() == 8   ? raw<double>(at)
             : item() == 4 ? raw<float>(at)
                           : half_value(raw<std::uint16_t>(at));
    if (dtype[0] == 'b') {
      const std::uint32_t bits = std::uint32_t{raw<std::uint16_t>(at)} << 16;
      float value;
      std::memcpy(&value, &bits, 4);
      return value;
    }
    if (dtype[0] == 'u') return raw<std::uint8_t>(at);
    return item() == 8   ? double(raw<int64_t>(at))
           : item() == 4 ? raw<std::int32_t>(at)
                         : raw<std::int8_t>(at);
  }

  // Stores an integer, or a float32 or float64.
  void set(int64_t at, double value) {
    if (dtype[0] == 'f') return item() == 8 ? put(at, value) : put(at, float(value));
    item() == 8 ? put(at, int64_t(value)) : put(at, std::int32_t(value));
  }

  // `value` as this dtype's sums hold it, and as this dtype stores it.
  double summed(double value) const { return item() == 8 ? value : float(value); }
  double stored(double value) const {
    return item() > 2        ? value
           : dtype[0] == 'f' ? round_to(value, 11, -14, 16)
                             : round_to(value, 8, -126, 128);
  }

  std::string dtype;
  Shape shape;
  std::vector<char> bytes;
};

inline bool same(double a, double b) {
  return (std::isnan(a) && std::isnan(b)) || (a == b && std::signbit(a) == std::signbit(b));
}

inline Array packed(std::initializer_list<int64_t> numbers) {
  Shape shape{0};
  for (int64_t number : numbers)
    shape.insert(shape.end(), {number >> 30, number & ((1 << 30) - 1)});
  return Array("int8", shape);
}

struct Arguments {
  explicit Arguments(std::vector<Array>& operands) {
    for (Array& operand : operands) {
      data.push_back(operand.bytes.data());
      ranks.push_back(static_cast<int>(operand.shape.size()));
      shapes.push_back(operand.shape.data());
      dtypes.push_back(operand.dtype.c_str());
    }
  }
  std::vector<void*> data;
  std::vector<int> ranks;
  std::vector<int64_t*> shapes;
  std::vector<const char*> dtypes;
};

// Returns the kernel's complaint, or "" if it ran.
inline std::string launch(Entry* entry, std::vector<Array>& operands) {
  Arguments a(operands);
  try {
    entry(static_cast<int>(operands.size()), a.data.data(), a.ranks.data(), a.shapes.data(),
          a.dtypes.data(), nullptr, nullptr);
    return "";
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}
