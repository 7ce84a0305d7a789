// Squared distances from one point to the 16 points of a leaf, or the 16 boxes of a node.
#pragma once

#include "runtime/loops/simd.h"

namespace ms_ops {
namespace {

template <class T> constexpr T kInfinity = __builtin_inff();

template <class T> struct Distances {
  alignas(64) T of[kBranch];
};

// One bit for each of 16 lanes, from test(first lane of a vector).
template <class T, class Test> MS_OPS_INLINE unsigned lanes_where(Test test) {
  unsigned bits = 0;
  for (int lane = 0; lane < kBranch; lane += kLanes<T>) bits |= lane_bits(test(lane)) << lane;
  return bits;
}

MS_OPS_INLINE int pop_lane(unsigned& bits) {
  const int lane = __builtin_ctz(bits);
  bits &= bits - 1;
  return lane;
}

template <class T> class Probe {
 public:
  explicit Probe(const T* at) : at_{splat(at[0]), splat(at[1]), splat(at[2])} {}

  static bool is_finite(const T* at) {
    return __builtin_isfinite(at[0]) && __builtin_isfinite(at[1]) && __builtin_isfinite(at[2]);
  }

  MS_OPS_INLINE Distances<T> to(const Leaf<T>& leaf) const {
    return measure(
        [&](int axis, int lane) { return load_lanes(leaf.position[axis] + lane) - at_[axis]; });
  }

  // Rounding is monotonic, so this is never above the computed distance to a point in the box:
  // pruning by it is exact.
  MS_OPS_INLINE Distances<T> to(const Node<T>& node) const {
    return measure([&](int axis, int lane) {
      const Vec<T> below = load_lanes(node.low[axis] + lane) - at_[axis];
      const Vec<T> above = at_[axis] - load_lanes(node.high[axis] + lane);
      return greater(greater(below, above), Vec<T>{});
    });
  }

 private:
  template <class Gap> static MS_OPS_INLINE Distances<T> measure(Gap gap) {
    Distances<T> distances;
    for (int lane = 0; lane < kBranch; lane += kLanes<T>) {
      const Vec<T> dx = gap(0, lane), dy = gap(1, lane), dz = gap(2, lane);
      store(distances.of + lane, dx * dx + dy * dy + dz * dz);
    }
    return distances;
  }

  Vec<T> at_[3];
};

}  // namespace
}  // namespace ms_ops
