// Vectors as wide as the instruction set being compiled, on the compilers' vector extensions.
#pragma once

#include <cassert>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "runtime/jobs.h"

#define MS_OPS_INLINED __attribute__((always_inline))
#define MS_OPS_INLINE inline MS_OPS_INLINED
// For a hot loop that needs the registers to itself.
#define MS_OPS_APART __attribute__((noinline))

namespace ms_ops {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
constexpr int kLineBytes = 64;
// How far a loop may read or write past a piece, so that it can use whole vectors. Each buffer has
// this much to spare, and the ends of a tensor take an exact path.
constexpr int kSlackBytes = 64;
static_assert(kVectorBytes <= kSlackBytes);

template <class T> constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T, int N> struct VecOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kLanes<T>> using Vec = typename VecOf<T, N>::type;
template <class V> using Lane = std::decay_t<decltype(V{}[0])>;
template <class V> constexpr int kWidth = sizeof(V) / sizeof(Lane<V>);

template <class T> MS_OPS_INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> MS_OPS_INLINE T greater(T a, T b) { return a > b ? a : b; }

template <int N> using Number = std::integral_constant<int, N>;

template <class Body, int... kNumber>
MS_OPS_INLINE void unrolled(Body body, std::integer_sequence<int, kNumber...>) {
  (body(Number<kNumber>{}), ...);
}
// Calls body with each Number below kCount.
template <int kCount, class Body> MS_OPS_INLINE void unrolled(Body body) {
  unrolled(body, std::make_integer_sequence<int, kCount>{});
}

template <class V> MS_OPS_INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
template <class V> MS_OPS_INLINE void store(void* to, V value) {
  std::memcpy(to, &value, sizeof value);
}
template <class T> MS_OPS_INLINE Vec<T> load_lanes(const T* from) { return load<Vec<T>>(from); }
// Subtracting zero, unlike adding it, keeps every value and so costs no instruction.
template <class T> MS_OPS_INLINE Vec<T> splat(T value) { return value - Vec<T>{}; }

template <class T>
constexpr T kLaneNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
template <class T> MS_OPS_INLINE Vec<T> lane_numbers() { return load_lanes(kLaneNumbers<T>); }

// Lane i of the result is lane kPick[i] of a and b laid end to end.
template <int... kPick, class V> MS_OPS_INLINE V shuffle(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, kPick...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){kPick...});
#endif
}

template <int kDistance, class V, int... kLane>
MS_OPS_INLINE V swap_lanes(V v, std::integer_sequence<int, kLane...>) {
  return shuffle<(kLane ^ kDistance)...>(v, v);
}

// Combines the upper half with the lower, again and again; every lane ends with the result.
template <class V, class Combine, int kDistance = kWidth<V> / 2>
MS_OPS_INLINE V across_lanes(V v, Combine combine) {
  if constexpr (kDistance == 0) {
    return v;
  } else {
    const V partner = swap_lanes<kDistance>(v, std::make_integer_sequence<int, kWidth<V>>{});
    return across_lanes<V, Combine, kDistance / 2>(combine(v, partner), combine);
  }
}
template <class V> MS_OPS_INLINE V least_lane(V v) {
  return across_lanes(v, [](V a, V b) { return lesser(a, b); });
}
template <class V> MS_OPS_INLINE V greatest_lane(V v) {
  return across_lanes(v, [](V a, V b) { return greater(a, b); });
}

// One bit for each lane of a comparison of 32-bit or 64-bit lanes.
template <class Mask> MS_OPS_INLINE unsigned lane_bits(Mask mask) {
  [[maybe_unused]] constexpr bool kWide = sizeof(Lane<Mask>) == 8;
#if defined(__AVX512F__)
  return kWide ? _mm512_movepi64_mask((__m512i)mask) : _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
  return kWide ? _mm256_movemask_pd((__m256d)mask) : _mm256_movemask_ps((__m256)mask);
#elif defined(__x86_64__)
  return kWide ? _mm_movemask_pd((__m128d)mask) : _mm_movemask_ps((__m128)mask);
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kWidth<Mask>; ++lane) bits |= mask[lane] & (1 << lane);
  return bits;
#endif
}

// Two or four pieces of 8 or 16 bytes, `stride` bytes apart, as one vector. Only AVX needs it.
template <int kPieces, int kBytes>
MS_OPS_INLINE auto load_pieces(const void* from, int64_t stride) {
  const auto piece = [&](int number) { return static_cast<const char*>(from) + number * stride; };
  if constexpr (kBytes == 8 && kPieces == 2) {
    return Vec<int64_t, 2>{load<int64_t>(piece(0)), load<int64_t>(piece(1))};
#if defined(__AVX2__)
  } else if constexpr (kBytes == 8) {
    return _mm256_set_m128i((__m128i)load_pieces<2, 8>(piece(2), stride),
                            (__m128i)load_pieces<2, 8>(piece(0), stride));
  } else if constexpr (kPieces == 2) {
    return _mm256_set_m128i(load<__m128i>(piece(1)), load<__m128i>(piece(0)));
#endif
#if defined(__AVX512F__)
  } else {
    const __m256i low = load_pieces<2, 16>(piece(0), stride);
    const __m256i high = load_pieces<2, 16>(piece(2), stride);
    return _mm512_maskz_inserti64x4(0xFF, _mm512_castsi256_si512(low), high, 1);
#endif
  }
}

// Writes an aligned vector past the cache, where the CPU has an instruction for it.
template <class V> MS_OPS_INLINE void stream(void* to, V value) {
#if defined(__AVX512F__)
  _mm512_stream_si512(static_cast<__m512i*>(to), (__m512i)value);
#elif defined(__AVX2__)
  _mm256_stream_si256(static_cast<__m256i*>(to), (__m256i)value);
#elif defined(__x86_64__)
  _mm_stream_si128(static_cast<__m128i*>(to), (__m128i)value);
#else
  store(to, value);
#endif
}

MS_OPS_INLINE void finish_streaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

// These are hints, so an address may lie past the end of its tensor.
template <int kLocality = 3> MS_OPS_INLINE void prefetch(const void* base, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(base) + offset),
                     0, kLocality);
}

template <int kLocality = 3>
MS_OPS_INLINE void prefetch_range(const void* base, int64_t offset, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kLineBytes) prefetch<kLocality>(base, offset + at);
}

// The locality for streams from memory. The second cache keeps more misses in flight than the
// first, whose buffers the streaming stores need too.
constexpr int kToSecondCache = 2;
// How far ahead of a sequential read to prefetch. Hardware prefetch stops at each page, and two
// pages cover the memory's latency while a tile is written out.
constexpr int64_t kReadAhead = 8192;

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, std::uint64_t,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>>;

// Calls body with a value of the unsigned type of that size.
template <class Body> MS_OPS_INLINE void with_bits(int item_bytes, Body body) {
  if (item_bytes == 4) return body(std::uint32_t{});
  if (item_bytes == 2) return body(std::uint16_t{});
  if (item_bytes == 8) return body(std::uint64_t{});
  body(std::uint8_t{});
}

}  // namespace
}  // namespace ms_ops
