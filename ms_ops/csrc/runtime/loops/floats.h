// The four float dtypes, and vector conversions between them and the type that sums them.
#pragma once

#include "runtime/loops/simd.h"

namespace ms_ops {
namespace {

struct Half {
  std::uint16_t bits;
};
struct BFloat {
  std::uint16_t bits;
};

template <class T> using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class Body> MS_OPS_INLINE void with_float(DType dtype, Body body) {
  if (dtype == DType::kFloat32) return body(float{});
  if (dtype == DType::kFloat16) return body(Half{});
  if (dtype == DType::kBFloat16) return body(BFloat{});
  body(double{});
}

template <int N> MS_OPS_INLINE Vec<std::uint32_t, N> load_16_bits(const void* from) {
  using Bits = Vec<std::uint32_t, N>;
  // GCC spends several instructions on the generic conversion.
#if defined(__AVX512F__)
  if constexpr (N == 16) return (Bits)_mm512_maskz_cvtepu16_epi32(0xFFFF, load<__m256i>(from));
#endif
#if defined(__AVX2__)
  if constexpr (N == 8) return (Bits)_mm256_cvtepu16_epi32(load<__m128i>(from));
  if constexpr (N == 4) return (Bits)_mm_cvtepu16_epi32(_mm_cvtsi64_si128(load<int64_t>(from)));
#endif
  return __builtin_convertvector(load<Vec<std::uint16_t, N>>(from), Bits);
}

template <int N> MS_OPS_INLINE Vec<float, N> widen_half(const Half* from) {
  using Floats = Vec<float, N>;
  using Bits = Vec<std::uint32_t, N>;
#if defined(__AVX512F__)
  if constexpr (N == 16) return _mm512_maskz_cvtph_ps(0xFFFF, load<__m256i>(from));
#endif
#if defined(__F16C__)
  if constexpr (N == 8) return _mm256_cvtph_ps(load<__m128i>(from));
  if constexpr (N == 4) return _mm_cvtph_ps(_mm_cvtsi64_si128(load<int64_t>(from)));
  if constexpr (N == 1) return Floats{_cvtsh_ss(from->bits)};
#endif
  const Bits half = load_16_bits<N>(from), magnitude = half & 0x7FFF;
  const Bits normal = (magnitude << 13) + (112u << 23);
  const Bits subnormal = (Bits)((Floats)(normal + (1u << 23)) - 0x1p-14f);
  const Bits special = normal + (112u << 23);
  const Bits result = magnitude < 0x400 ? subnormal : magnitude >= 0x7C00 ? special : normal;
  return (Floats)(result | (half & 0x8000) << 16);
}

template <int N> MS_OPS_INLINE void narrow_half(Half* to, Vec<float, N> value) {
  using Floats = Vec<float, N>;
  using Bits = Vec<std::uint32_t, N>;
#if defined(__AVX512F__)
  if constexpr (N == 16) return store(to, _mm512_maskz_cvtps_ph(0xFFFF, value, 0));
#endif
#if defined(__F16C__)
  if constexpr (N == 8) return store(to, _mm256_cvtps_ph(value, 0));
#endif
  const Bits bits = (Bits)value, magnitude = bits & 0x7FFFFFFF;
  const Bits normal = (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // Adding 0.5 rounds to a multiple of 2**-24, the spacing of float16's subnormals.
  const Bits subnormal = (Bits)((Floats)magnitude + 0.5f) - 0x3F000000;
  const Bits special =
      magnitude > 0x7F800000 ? (magnitude >> 13 & 0x3FF) | 0x7E00 : Bits{} + 0x7C00;
  const Bits result = magnitude < 113u << 23    ? subnormal
                      : magnitude >= 143u << 23 ? special
                                                : normal;
  store(to, __builtin_convertvector(result | (bits >> 16 & 0x8000), Vec<std::uint16_t, N>));
}

template <int N, class T> MS_OPS_INLINE Vec<Sum<T>, N> widen(const T* from) {
  if constexpr (std::is_same_v<T, Half>) {
    return widen_half<N>(from);
  } else if constexpr (std::is_same_v<T, BFloat>) {
#if defined(__AVX2__)
    // One shuffle, in place of a conversion and a shift.
    if constexpr (N == 8) {
      const Vec<std::int32_t, 8> picks = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                                          0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
      const __m256i twice = _mm256_broadcastsi128_si256(load<__m128i>(from));
      return (Vec<float, 8>)_mm256_shuffle_epi8(twice, (__m256i)picks);
    }
#endif
    return (Vec<float, N>)(load_16_bits<N>(from) << 16);
  } else {
    return load<Vec<T, N>>(from);
  }
}

// Rounds to nearest, ties to even. A NaN here is the result of arithmetic, so it is quiet.
template <int N, class T> MS_OPS_INLINE void narrow(T* to, Vec<Sum<T>, N> value) {
  if constexpr (std::is_same_v<T, Half>) {
    narrow_half<N>(to, value);
  } else if constexpr (std::is_same_v<T, BFloat>) {
    const auto bits = (Vec<std::uint32_t, N>)value;
    const auto rounded = value == value ? bits + 0x7FFF + (bits >> 16 & 1) : bits;
#if defined(__AVX2__)
    if constexpr (N == 8) {
      const __m256i upper = (__m256i)(rounded >> 16);
      return store(
          to, _mm_packus_epi32(_mm256_castsi256_si128(upper), _mm256_extracti128_si256(upper, 1)));
    }
#endif
    store(to, __builtin_convertvector(rounded >> 16, Vec<std::uint16_t, N>));
  } else {
    store(to, value);
  }
}

template <class T> MS_OPS_INLINE Sum<T> widen_one(const T* from) { return widen<1>(from)[0]; }

// Covers [0, count) with body(position, width): whole vectors, then single elements.
template <class T, class Body> MS_OPS_INLINE void in_vectors(int64_t count, Body body) {
  constexpr int kStep = kLanes<Sum<T>>;
  int64_t at = 0;
  for (; at + kStep <= count; at += kStep) body(at, Number<kStep>{});
  for (; at < count; ++at) body(at, Number<1>{});
}

template <class T> MS_OPS_INLINE void narrow_all(T* to, const Sum<T>* from, int64_t count) {
  in_vectors<T>(count, [&](int64_t at, auto width) {
    constexpr int kN = decltype(width)::value;
    narrow<kN>(to + at, widen<kN>(from + at));
  });
}

}  // namespace
}  // namespace ms_ops
