// Builds the search structure of one cloud: a balanced k-d partition into leaves of 16 points,
// under nodes of 16 bounding boxes. The boxes are measured from the points, so the quality of
// the partition affects speed and never the answer.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "runtime/abi.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

namespace ms_ops {

template <class T> class CloudIndex {
 public:
  CloudIndex(const T* xyz, int64_t count, bool ordered, bool tree) {
    if (ordered) lay_out_in_order(xyz, count);
    if (tree) build_tree(xyz, count);
  }

  const Cloud<T>& cloud() const { return cloud_; }

 private:
  struct Point {
    T at[3];
    std::int32_t id;
  };

  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  static constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
  static constexpr Point kPadding{{kNaN, kNaN, kNaN}, kNoPoint};
  static constexpr int kMaxBins = 512;
  static constexpr int64_t kPointsPerTask = 4096;

  static Point point_at(const T* xyz, int64_t id) {
    const T* at = xyz + 3 * id;
    const bool finite = std::isfinite(at[0]) && std::isfinite(at[1]) && std::isfinite(at[2]);
    return finite ? Point{{at[0], at[1], at[2]}, static_cast<std::int32_t>(id)} : kPadding;
  }

  static void place(Leaf<T>* leaves, int64_t slot, const Point& point) {
    Leaf<T>& leaf = leaves[slot / kBranch];
    for (int axis = 0; axis < 3; ++axis) leaf.position[axis][slot % kBranch] = point.at[axis];
    leaf.id[slot % kBranch] = point.id;
  }

  void lay_out_in_order(const T* xyz, int64_t count) {
    cloud_.ordered_count = ceil_div(count, kBranch);
    ordered_ = allocate<Leaf<T>>(cloud_.ordered_count);
    cloud_.ordered = ordered_.get();
    for (int64_t slot = 0; slot < cloud_.ordered_count * kBranch; ++slot) {
      place(ordered_.get(), slot, slot < count ? point_at(xyz, slot) : kPadding);
    }
  }

  void build_tree(const T* xyz, int64_t count) {
    const auto points = allocate<Point>(2 * count);
    int64_t finite = 0;
    for (int64_t id = 0; id < count; ++id) {
      points[finite] = point_at(xyz, id);
      finite += points[finite].id != kNoPoint;
    }
    cloud_.leaf_count = std::max<int64_t>(1, ceil_div(finite, kBranch));
    leaves_ = allocate<Leaf<T>>(cloud_.leaf_count);
    cloud_.leaves = leaves_.get();
    int64_t children = cloud_.leaf_count;
    do {
      children = ceil_div(children, kBranch);
      levels_[cloud_.depth].resize(children, empty_node());
      cloud_.levels[cloud_.depth] = levels_[cloud_.depth].data();
      cloud_.level_counts[cloud_.depth++] = children;
    } while (children > 1);

    split(points.get(), points.get() + count, finite, 0);
    for (int level = 1; level < cloud_.depth; ++level) {
      for (size_t child = 0; child < levels_[level - 1].size(); ++child) {
        const Node<T>& below = levels_[level - 1][child];
        bound(levels_[level], child, below.low, below.high, below.id);
      }
    }
  }

  static Node<T> empty_node() {
    Node<T> node;
    for (int axis = 0; axis < 3; ++axis) {
      std::fill_n(node.low[axis], kBranch, kInfinity);
      std::fill_n(node.high[axis], kBranch, -kInfinity);
    }
    std::fill_n(node.id, kBranch, kNoPoint);
    return node;
  }

  // Enters the box around 16 boxes or points as `child` of its parent. NaN lanes are passed over.
  static void bound(std::vector<Node<T>>& parents, int64_t child, const T (&low)[3][kBranch],
                    const T (&high)[3][kBranch], const Id<T>* ids) {
    Node<T>& parent = parents[child / kBranch];
    for (int axis = 0; axis < 3; ++axis) {
      T least = kInfinity, most = -kInfinity;
      for (int lane = 0; lane < kBranch; ++lane) {
        least = std::min(least, low[axis][lane]);
        most = std::max(most, high[axis][lane]);
      }
      parent.low[axis][child % kBranch] = least;
      parent.high[axis][child % kBranch] = most;
    }
    parent.id[child % kBranch] = *std::min_element(ids, ids + kBranch);
  }

  // Cuts `count` points, bound for the slots from `first`, into up to four slabs of whole subtrees.
  void split(Point* points, Point* spare, int64_t count, int64_t first) {
    if (count <= kBranch) {
      Leaf<T>& leaf = leaves_[first / kBranch];
      for (int lane = 0; lane < kBranch; ++lane) {
        place(&leaf, lane, lane < count ? points[lane] : kPadding);
      }
      return bound(levels_[0], first / kBranch, leaf.position, leaf.position, leaf.id);
    }
    int64_t slab = kBranch;
    while (slab * 4 < count) slab *= 4;
    if (sort_into_slabs(points, spare, count, slab)) std::swap(points, spare);
    const auto descend = [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * slab; at < end * slab; at += slab) {
        split(points + at, spare + at, std::min(slab, count - at), first + at);
      }
    };
    const int64_t slabs = ceil_div(count, slab);
    slab >= kPointsPerTask ? parallel_for(slabs, 1, descend) : descend(0, slabs);
  }

  // A counting sort along the widest axis, into `sorted`. Returns false if all points coincide.
  static bool sort_into_slabs(const Point* points, Point* sorted, int64_t count, int64_t slab) {
    std::array<T, 3> low{kInfinity, kInfinity, kInfinity}, high{-kInfinity, -kInfinity, -kInfinity};
    for (int64_t at = 0; at < count; ++at) {
      for (int axis = 0; axis < 3; ++axis) {
        low[axis] = std::min(low[axis], points[at].at[axis]);
        high[axis] = std::max(high[axis], points[at].at[axis]);
      }
    }
    int axis = 0;
    for (int other = 1; other < 3; ++other) {
      if (high[other] - low[other] > high[axis] - low[axis]) axis = other;
    }
    if (high[axis] == low[axis]) return false;

    const int bins = static_cast<int>(std::min<int64_t>(count, kMaxBins));
    const T origin = low[axis], scale = bins / (high[axis] - origin), last_bin = bins - 1;
    // The order of min's operands sends the NaN of an overflowed or tiny extent to the last bin.
    const auto bin_of = [&](const Point& point) {
      return static_cast<int>(std::min(last_bin, (point.at[axis] - origin) * scale));
    };
    std::int32_t ends[kMaxBins + 1];
    std::fill_n(ends, bins + 1, 0);
    for (int64_t at = 0; at < count; ++at) ++ends[bin_of(points[at]) + 1];
    for (int bin = 0; bin < bins; ++bin) ends[bin + 1] += ends[bin];
    for (int64_t at = 0; at < count; ++at) sorted[ends[bin_of(points[at])]++] = points[at];

    // Outliers and clusters crowd a bin; a cut through such a bin is made exact.
    for (int64_t cut = slab; cut < count; cut += slab) {
      const int bin = bin_of(sorted[cut]);
      const int64_t begin = std::max<int64_t>(bin ? ends[bin - 1] : 0, cut - slab);
      if (ends[bin] - begin <= std::max<int64_t>(slab / 8, 8)) continue;
      std::nth_element(sorted + begin, sorted + cut, sorted + ends[bin],
                       [&](const Point& a, const Point& b) { return a.at[axis] < b.at[axis]; });
    }
    return true;
  }

  Cloud<T> cloud_{};
  std::unique_ptr<Leaf<T>[]> ordered_, leaves_;
  std::vector<Node<T>> levels_[kMaxDepth];
};

}  // namespace ms_ops
