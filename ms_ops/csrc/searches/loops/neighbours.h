// Nearest neighbours and ball queries. Candidates are ordered by distance and then by index,
// so the answer does not depend on the order in which leaves are visited.
#pragma once

#include <algorithm>

#include "searches/loops/distances.h"

namespace ms_ops {
namespace {

template <class T> MS_OPS_INLINE bool precedes(Neighbour<T> a, Neighbour<T> b) {
  return a.distance < b.distance || (a.distance == b.distance && a.id < b.id);
}

// The best candidates so far: a sorted list for a few, a heap with the worst on top for many.
template <class T> class Shortlist {
 public:
  Shortlist(Neighbour<T>* slots, int64_t count) : slots_(slots), count_(count), heap_(count > 48) {}

  void clear() {
    for (int64_t slot = 0; slot < count_; ++slot) slots_[slot] = {kInfinity<T>, kNoPoint};
  }

  MS_OPS_INLINE Neighbour<T> worst() const { return slots_[heap_ ? 0 : count_ - 1]; }

  MS_OPS_INLINE void replace_worst(Neighbour<T> better) {
    if (heap_) return sift(better, count_);
    int64_t slot = count_ - 1;
    for (; slot > 0 && precedes(better, slots_[slot - 1]); --slot) slots_[slot] = slots_[slot - 1];
    slots_[slot] = better;
  }

  void sort() {
    for (int64_t last = heap_ ? count_ - 1 : 0; last > 0; --last) {
      const Neighbour<T> moved = slots_[last];
      slots_[last] = slots_[0];
      sift(moved, last);
    }
  }

 private:
  void sift(Neighbour<T> top, int64_t size) {
    int64_t slot = 0;
    for (int64_t child = 1; child < size; slot = child, child = 2 * slot + 1) {
      child += child + 1 < size && precedes(slots_[child], slots_[child + 1]);
      if (!precedes(top, slots_[child])) break;
      slots_[slot] = slots_[child];
    }
    slots_[slot] = top;
  }

  Neighbour<T>* slots_;
  int64_t count_;
  bool heap_;
};

template <class T> struct NearestSearch {
  const Cloud<T>& cloud;
  Probe<T> probe;
  Shortlist<T>& best;

  // The points, or boxes, that could still enter the shortlist.
  MS_OPS_INLINE unsigned contenders(const Distances<T>& distances, const Id<T>* ids) const {
    const Neighbour<T> worst = best.worst();
    return lanes_where<T>([&](int lane) {
      const Vec<T> distance = load_lanes(distances.of + lane);
      return (distance < worst.distance) |
             ((distance == worst.distance) & (load_lanes(ids + lane) < Id<T>(worst.id)));
    });
  }

  // The nearest of the open lanes, or any of them if a closed lane is nearer.
  static MS_OPS_INLINE int nearest_lane(const Distances<T>& distances, unsigned open) {
    Vec<T> least = splat(kInfinity<T>);
    for (int lane = 0; lane < kBranch; lane += kLanes<T>) {
      least = lesser(load_lanes(distances.of + lane), least);
    }
    least = least_lane(least);
    const unsigned nearest =
        open & lanes_where<T>([&](int lane) { return load_lanes(distances.of + lane) == least; });
    return __builtin_ctz(nearest ? nearest : open);
  }

  // Taking the nearest first shrinks the bound soonest, so that fewer are inserted.
  MS_OPS_INLINE void scan(const Leaf<T>& leaf) {
    Distances<T> distances = probe.to(leaf);
    for (unsigned open = contenders(distances, leaf.id); open;) {
      const int lane = open & (open - 1) ? nearest_lane(distances, open) : __builtin_ctz(open);
      best.replace_worst({distances.of[lane], static_cast<std::int32_t>(leaf.id[lane])});
      for (int first = 0; first < kBranch; first += kLanes<T>) {
        const auto taken = lane_numbers<Id<T>>() == Id<T>(lane - first);
        store(distances.of + first, taken ? splat(kInfinity<T>) : load_lanes(distances.of + first));
      }
      open &= ~(1u << lane) & contenders(distances, leaf.id);
    }
  }

  void descend(int level, int64_t number) {
    const Node<T>& node = cloud.levels[level][number];
    const Distances<T> distances = probe.to(node);
    unsigned open = contenders(distances, node.id);
    if (!open) return;
    for (int lane = nearest_lane(distances, open);; lane = __builtin_ctz(open)) {
      const int64_t child = number * kBranch + lane;
      level == 0 ? scan(cloud.leaves[child]) : descend(level - 1, child);
      open &= ~(1u << lane) & contenders(distances, node.id);
      if (!open) return;
    }
  }
};

// Also fetches what a later turn will read and write, as that lies anywhere.
template <class T>
MS_OPS_INLINE int64_t query_at(const SearchJob<T>& job, int64_t turn, int64_t end) {
  if (!job.order) return turn;
  const int64_t later = job.order[lesser(turn + 4, end - 1)];
  prefetch(job.queries + 3 * later, 0);
  prefetch(job.indices + later * job.slots, 0);
  if (job.distances) prefetch(job.distances + later * job.slots, 0);
  return job.order[turn];
}

template <class T>
MS_OPS_INLINE void write_nearest(const SearchJob<T>& job, int64_t query,
                                 const Neighbour<T>* slots) {
  for (int64_t slot = 0; slot < job.slots; ++slot) {
    const bool found = slot < job.scratch_items && slots[slot].id != kNoPoint;
    job.distances[query * job.slots + slot] = found ? slots[slot].distance : kInfinity<T>;
    job.indices[query * job.slots + slot] = found ? slots[slot].id : 0;
  }
}

template <class T>
void find_nearest(const SearchJob<T>& job, int64_t begin, int64_t end, Neighbour<T>* slots) {
  const Cloud<T>& cloud = job.cloud;
  for (int64_t turn = begin; turn < end; ++turn) {
    const int64_t query = query_at(job, turn, end);
    const T* at = job.queries + 3 * query;
    Shortlist<T> best(slots, job.scratch_items);
    best.clear();
    if (Probe<T>::is_finite(at)) {
      NearestSearch<T> search{cloud, Probe<T>(at), best};
      if (cloud.depth) search.descend(cloud.depth - 1, 0);
      for (int64_t leaf = 0; leaf < cloud.ordered_count; ++leaf) search.scan(cloud.ordered[leaf]);
      best.sort();
    }
    write_nearest(job, query, slots);
  }
}

MS_OPS_INLINE void fill_spare_slots(std::int32_t* hits, int64_t count, int64_t slots) {
  const std::int32_t filler = count ? hits[0] : 0;
  for (int64_t slot = count; slot < slots; ++slot) hits[slot] = filler;
}

template <class T> struct BallSearch {
  const SearchJob<T>& job;
  Probe<T> probe;
  std::int32_t* hits;
  int64_t count;

  template <class Block> MS_OPS_INLINE unsigned inside(const Block& block) const {
    const Distances<T> distances = probe.to(block);
    return lanes_where<T>([&](int lane) { return load_lanes(distances.of + lane) < job.limit; });
  }

  MS_OPS_INLINE void scan(const Leaf<T>& leaf) {
    for (unsigned found = inside(leaf); found;) hits[count++] = leaf.id[pop_lane(found)];
  }

  // Returns whether the slots were filled.
  bool scan_in_order(int64_t leaves) {
    count = 0;
    for (int64_t leaf = 0; leaf < leaves && count < job.slots; ++leaf)
      scan(job.cloud.ordered[leaf]);
    return count >= job.slots;
  }

  // Collects every hit, in no order; returns false on going over the budget.
  bool descend(int level, int64_t number) {
    for (unsigned open = inside(job.cloud.levels[level][number]); open;) {
      const int64_t child = number * kBranch + pop_lane(open);
      if (level == 0) scan(job.cloud.leaves[child]);
      if (level == 0 ? count > job.hit_budget : !descend(level - 1, child)) return false;
    }
    return true;
  }

  void write_lowest(std::int32_t* to) {
    constexpr int kStep = kLanes<std::int32_t>;
    if (count > 16 * kStep) {
      struct Hit {
        std::int32_t id;
      };
      Hit* first = reinterpret_cast<Hit*>(hits);
      std::partial_sort(first, first + lesser(count, job.slots), first + count,
                        [](Hit a, Hit b) { return a.id < b.id; });
      std::memcpy(to, hits, lesser(count, job.slots) * sizeof *to);
      return;
    }
    // Hits are distinct, so each one's place is the number of lower ones.
    for (int64_t first = 0; first < count; first += kStep) {
      const Vec<std::int32_t> ids = load_lanes(hits + first);
      Vec<std::int32_t> places{};
      for (int64_t other = 0; other < count; ++other)
        places = hits[other] < ids ? places + 1 : places;
      for (int lane = 0; lane < lesser<int64_t>(kStep, count - first); ++lane) {
        if (places[lane] < job.slots) to[places[lane]] = ids[lane];
      }
    }
  }

  // Writes the first hits in index order.
  void run(std::int32_t* to) {
    const int64_t leaves = job.cloud.ordered_count;
    // A ball that holds much of the cloud fills within the first few leaves.
    const int64_t glance = job.cloud.depth ? lesser(leaves, job.slots / 8 + 1) : leaves;
    if (!scan_in_order(glance) && glance < leaves) {
      count = 0;
      if (descend(job.cloud.depth - 1, 0)) return write_lowest(to);
      scan_in_order(leaves);
    }
    std::memcpy(to, hits, lesser(count, job.slots) * sizeof *to);
  }
};

template <class T>
void find_in_ball(const SearchJob<T>& job, int64_t begin, int64_t end, std::int32_t* hits) {
  for (int64_t turn = begin; turn < end; ++turn) {
    const int64_t query = query_at(job, turn, end);
    const T* at = job.queries + 3 * query;
    std::int32_t* to = job.indices + query * job.slots;
    BallSearch<T> search{job, Probe<T>(at), hits, 0};
    if (Probe<T>::is_finite(at)) search.run(to);
    const int64_t count = lesser(search.count, job.slots);
    fill_spare_slots(to, count, job.slots);
    job.counts[query] = static_cast<std::int32_t>(count);
  }
}

}  // namespace
}  // namespace ms_ops
