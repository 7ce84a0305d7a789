// A few nearest neighbours of many queries. Each lane of a vector is a query, and they walk the
// tree together, which spares the branches that one query alone would mispredict.
#pragma once

#include "searches/loops/neighbours.h"

namespace ms_ops {
namespace {

// A leaf near each query: any leaf gives the same answer, but a near one gives it soonest.
template <class T>
void find_homes(const SearchJob<T>& job, int64_t begin, int64_t end, std::int32_t* homes) {
  const Cloud<T>& cloud = job.cloud;
  for (int64_t query = begin; query < end; ++query) homes[query] = 0;
  // Level by level, so that the CPU can overlap one query's step with the next one's.
  for (int level = cloud.depth - 1; level >= 0; --level) {
    const int64_t last = (level ? cloud.level_counts[level - 1] : cloud.leaf_count) - 1;
    for (int64_t query = begin; query < end; ++query) {
      const Distances<T> boxes =
          Probe<T>(job.queries + 3 * query).to(cloud.levels[level][homes[query]]);
      const int lane = NearestSearch<T>::nearest_lane(boxes, (1u << kBranch) - 1);
      homes[query] = lesser(int64_t{homes[query]} * kBranch + lane, last);
    }
  }
}

template <int kSlots, class T> class Packet {
 public:
  // Takes the queries from turn `first`, and repeats the last one to fill up.
  Packet(const SearchJob<T>& job, int64_t first, int64_t end, const std::int32_t* homes)
      : job_(job), queries_(job.order + first), count_(lesser<int64_t>(kLanes<T>, end - first)) {
    T at[3][kLanes<T>];
    Id<T> own_homes[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const int64_t query = queries_[lesser(lane, count_ - 1)];
      for (int axis = 0; axis < 3; ++axis) at[axis][lane] = job.queries[3 * query + axis];
      own_homes[lane] = homes[query];
      const int64_t later = job.order[lesser(first + kLanes<T> + lane, end - 1)];
      prefetch(job.queries + 3 * later, 0);
      prefetch(job.indices + query * job.slots, 0);
      prefetch(job.distances + query * job.slots, 0);
    }
    homes_ = load_lanes(own_homes);
    Vec<T> zero_if_finite{};
    for (int axis = 0; axis < 3; ++axis) zero_if_finite += load_lanes(at[axis]) * 0;
    for (int axis = 0; axis < 3; ++axis) {
      at_[axis] = zero_if_finite == 0 ? load_lanes(at[axis]) : Vec<T>{};
      low_[axis] = least_lane(at_[axis]);
      high_[axis] = greatest_lane(at_[axis]);
    }
    // Nothing is nearer than -1, so a query that is not finite finds nothing.
    for (Candidates& slot : best_)
      slot = {zero_if_finite == 0 ? splat(kInfinity<T>) : splat(T(-1)), splat(Id<T>(kNoPoint))};
  }

  void search() {
    for (unsigned open = lane_bits(homes_ == homes_); open;) {
      const Id<T> home = homes_[__builtin_ctz(open)];
      scan(job_.cloud.leaves[home]);
      open &= ~lane_bits(homes_ == home);
    }
    descend(job_.cloud.depth - 1, 0);
    for (int slot = 0; slot < lesser<int64_t>(kSlots, job_.slots); ++slot) {
      const Vec<T> distances =
          best_[slot].id == kNoPoint ? splat(kInfinity<T>) : best_[slot].distance;
      const Vec<Id<T>> ids = best_[slot].id == kNoPoint ? Vec<Id<T>>{} : best_[slot].id;
      for (int lane = 0; lane < count_; ++lane) {
        job_.distances[queries_[lane] * job_.slots + slot] = distances[lane];
        job_.indices[queries_[lane] * job_.slots + slot] = ids[lane];
      }
    }
  }

 private:
  struct Candidates {
    Vec<T> distance;
    Vec<Id<T>> id;

    MS_OPS_INLINE auto precede(const Candidates& others) const {
      return id < others.id ? distance <= others.distance : distance < others.distance;
    }
  };

  template <class Gap> static MS_OPS_INLINE Vec<T> squared(Gap gap) {
    const Vec<T> dx = gap(0), dy = gap(1), dz = gap(2);
    return dx * dx + dy * dy + dz * dz;
  }

  void scan(const Leaf<T>& leaf) {
    Candidates best[kSlots];
    unrolled<kSlots>([&](auto slot) MS_OPS_INLINED { best[slot] = best_[slot]; });
    for (int point = 0; point < kBranch; ++point) {
      const Candidates found{
          squared([&](int axis) { return leaf.position[axis][point] - at_[axis]; }),
          splat(leaf.id[point])};
      // From the last slot up: each takes the point, or the one that the point pushes down.
      unrolled<kSlots>([&](auto from_last) MS_OPS_INLINED {
        constexpr int kSlot = kSlots - 1 - from_last;
        const auto enters = found.precede(best[kSlot]);
        if constexpr (kSlot + 1 < kSlots) {
          best[kSlot + 1] = {enters ? best[kSlot].distance : best[kSlot + 1].distance,
                             enters ? best[kSlot].id : best[kSlot + 1].id};
        }
        best[kSlot] = {enters ? found.distance : best[kSlot].distance,
                       enters ? found.id : best[kSlot].id};
      });
    }
    unrolled<kSlots>([&](auto slot) MS_OPS_INLINED { best_[slot] = best[slot]; });
  }

  void descend(int level, int64_t number) {
    const Node<T>& node = job_.cloud.levels[level][number];
    const Vec<T> farthest = greatest_lane(best_[kSlots - 1].distance);
    // First all the children against the box around the queries, then each against every query.
    unsigned open = lanes_where<T>([&](int lane) {
      return farthest >= squared([&](int axis) {
               const Vec<T> below = load_lanes(node.low[axis] + lane) - high_[axis];
               return greater(greater(below, low_[axis] - load_lanes(node.high[axis] + lane)),
                              Vec<T>{});
             });
    });
    while (open) {
      const int lane = pop_lane(open);
      const int64_t child = number * kBranch + lane;
      const Candidates box{squared([&](int axis) {
                             const Vec<T> below = node.low[axis][lane] - at_[axis];
                             return greater(greater(below, at_[axis] - node.high[axis][lane]),
                                            Vec<T>{});
                           }),
                           splat(node.id[lane])};
      if (!lane_bits(box.precede(best_[kSlots - 1]))) continue;
      if (level > 0) {
        descend(level - 1, child);
      } else if (!lane_bits(homes_ == Id<T>(child))) {
        scan(job_.cloud.leaves[child]);
      }
    }
  }

  const SearchJob<T>& job_;
  const std::int32_t* queries_;
  int count_;
  Vec<T> at_[3], low_[3], high_[3];
  Vec<Id<T>> homes_;
  Candidates best_[kSlots];
};

template <class T>
void find_nearest_in_packets(const SearchJob<T>& job, int64_t begin, int64_t end,
                             const std::int32_t* homes) {
  for (; begin < end; begin += kLanes<T>) {
    job.slots == 1 ? Packet<1, T>(job, begin, end, homes).search()
                   : Packet<kPacketSlots, T>(job, begin, end, homes).search();
  }
}

}  // namespace
}  // namespace ms_ops
