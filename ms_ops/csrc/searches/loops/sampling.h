// Farthest point sampling. With a tree, a new sample updates only the buckets whose box is
// nearer to it than their farthest point is to the earlier samples, as in QuickFPS.
#pragma once

#include "searches/loops/distances.h"

namespace ms_ops {
namespace {

// The farthest point of each lane; ties go to the lowest index.
template <class T> struct Leaders {
  Vec<T> distances = splat(T(-1));
  Vec<Id<T>> ids = splat(Id<T>(kNoPoint));

  MS_OPS_INLINE void consider(const Farthest<T>& block) {
    for (int lane = 0; lane < kBranch; lane += kLanes<T>) {
      const Vec<T> distance = load_lanes(block.distance + lane);
      const Vec<Id<T>> id = load_lanes(block.id + lane);
      ids = (distance > distances) | ((distance == distances) & (id < ids)) ? id : ids;
      distances = greater(distance, distances);
    }
  }

  // Leaves the overall leader in every lane.
  MS_OPS_INLINE void settle() {
    const Vec<T> most = greatest_lane(distances);
    ids = least_lane(distances == most ? ids : splat(Id<T>(kNoPoint)));
    distances = most;
  }
};

template <class T> MS_OPS_INLINE void shorten(Farthest<T>& block, const Distances<T>& distances) {
  for (int lane = 0; lane < kBranch; lane += kLanes<T>) {
    store(block.distance + lane,
          lesser(load_lanes(distances.of + lane), load_lanes(block.distance + lane)));
  }
}

template <class T> class Sampler {
 public:
  Sampler(const Cloud<T>& cloud, const T* coordinates, Farthest<T>* scratch)
      : cloud_(cloud), coordinates_(coordinates), points_(scratch) {
    const Leaf<T>* leaves = cloud.depth ? cloud.leaves : cloud.ordered;
    const int64_t count = cloud.depth ? cloud.leaf_count : cloud.ordered_count;
    for (int64_t leaf = 0; leaf < count; ++leaf) begin(*scratch++, leaves[leaf].id);
    for (int level = 0; level < cloud.depth; ++level) {
      levels_[level] = scratch;
      for (int64_t node = 0; node < cloud.level_counts[level]; ++node) {
        begin(*scratch++, cloud.levels[level][node].id);
      }
    }
  }

  // Takes in a sample, and returns the point that is now farthest from all samples.
  Leaders<T> add(const T* sample) {
    // Nothing is at a finite distance from a sample that is not finite.
    const T nowhere[3] = {kInfinity<T>, kInfinity<T>, kInfinity<T>};
    const bool finite = Probe<T>::is_finite(sample);
    const Probe<T> probe(finite ? sample : nowhere);
    Leaders<T> leaders;
    if (cloud_.depth) {
      if (finite) update(probe, cloud_.depth - 1, 0);
      leaders.consider(levels_[cloud_.depth - 1][0]);
    }
    for (int64_t leaf = 0; leaf < cloud_.ordered_count; ++leaf) {
      shorten(points_[leaf], probe.to(cloud_.ordered[leaf]));
      leaders.consider(points_[leaf]);
    }
    leaders.settle();
    return leaders;
  }

 private:
  static void begin(Farthest<T>& block, const Id<T>* ids) {
    for (int lane = 0; lane < kBranch; ++lane) {
      block.distance[lane] = ids[lane] == kNoPoint ? -1 : kInfinity<T>;
      block.id[lane] = ids[lane];
    }
  }

  void update(const Probe<T>& probe, int level, int64_t number) {
    Farthest<T>& summary = levels_[level][number];
    const Distances<T> boxes = probe.to(cloud_.levels[level][number]);
    unsigned open = lanes_where<T>([&](int lane) {
      return load_lanes(boxes.of + lane) < load_lanes(summary.distance + lane);
    });
    // In a large cloud each child is a cache miss; this way the misses overlap.
    for (unsigned rest = cloud_.depth > 3 ? open : 0; rest;) {
      const int64_t child = number * kBranch + pop_lane(rest);
      level == 0 ? prefetch_range(cloud_.leaves + child, 0, sizeof Leaf<T>::position)
                 : prefetch_range(cloud_.levels[level - 1] + child, 0, 2 * sizeof Node<T>::low);
      prefetch_range((level == 0 ? points_ : levels_[level - 1]) + child, 0, sizeof(Farthest<T>));
    }
    while (open) {
      const int lane = pop_lane(open);
      const int64_t child = number * kBranch + lane;
      level == 0 ? shorten(points_[child], probe.to(cloud_.leaves[child]))
                 : update(probe, level - 1, child);
      Leaders<T> leaders;
      leaders.consider(level == 0 ? points_[child] : levels_[level - 1][child]);
      leaders.settle();
      // The leader of a large part of the cloud will soon be a sample.
      if (level >= 2) prefetch(coordinates_, int64_t{leaders.ids[0]} * 3 * sizeof(T));
      // Whole vectors, since the parent loads them next and a one-lane store would stall that.
      const int first = lane - lane % kLanes<T>;
      const auto chosen = lane_numbers<Id<T>>() == Id<T>(lane - first);
      store(summary.distance + first,
            chosen ? leaders.distances : load_lanes(summary.distance + first));
      store(summary.id + first, chosen ? leaders.ids : load_lanes(summary.id + first));
    }
  }

  const Cloud<T>& cloud_;
  const T* coordinates_;
  Farthest<T>* points_;
  Farthest<T>* levels_[kMaxDepth];
};

// add(point) takes in a sample, and returns the Leaders.
template <class T, class Add> MS_OPS_INLINE void take_samples(const SampleJob<T>& job, Add add) {
  job.indices[0] = static_cast<std::int32_t>(job.start);
  int64_t taken = 1;
  for (; taken < job.samples; ++taken) {
    const Leaders<T> next = add(job.indices[taken - 1]);
    if (next.distances[0] <= 0) break;
    job.indices[taken] = static_cast<std::int32_t>(next.ids[0]);
  }
  for (; taken < job.samples; ++taken) job.indices[taken] = 0;
}

template <class T> void sample_farthest(const SampleJob<T>& job, Farthest<T>* scratch) {
  Sampler<T> sampler(job.cloud, job.points, scratch);
  take_samples(job, [&](int64_t latest) { return sampler.add(job.points + 3 * latest); });
}

}  // namespace
}  // namespace ms_ops
