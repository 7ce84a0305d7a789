// The searches in any dimension. Distances exist only for a few queries and one panel at a time.
#pragma once

#include "searches/loops/neighbours.h"
#include "searches/loops/sampling.h"

namespace ms_ops {
namespace {

template <class T> MS_OPS_INLINE bool all_finite(const T* at, int64_t axes) {
  bool finite = true;
  for (int64_t axis = 0; axis < axes; ++axis) finite &= __builtin_isfinite(at[axis]);
  return finite;
}

// Squared distances from each query to the points of a panel, as two leaves' worth.
template <int kQueries, class T>
MS_OPS_INLINE void measure_panel(Distances<T> (&out)[kQueries][2], const T* panel,
                                 const T* const (&queries)[kQueries], int64_t axes) {
  constexpr int kStep = kLanes<T>;
  for (int first = 0; first < kPanel; first += 2 * kStep) {
    Vec<T> sums[kQueries][2] = {};
    for (int64_t axis = 0; axis < axes; ++axis) {
      const T* row = panel + axis * kPanel + first;
      const Vec<T> points[2] = {load_lanes(row), load_lanes(row + kStep)};
      unrolled<2 * kQueries>([&](auto n) MS_OPS_INLINED {
        const Vec<T> gap = points[n % 2] - queries[n / 2][axis];
        sums[n / 2][n % 2] += gap * gap;
      });
    }
    unrolled<2 * kQueries>([&](auto n) MS_OPS_INLINED {
      const int lane = first + n % 2 * kStep;
      store(out[n / 2][lane / kBranch].of + lane % kBranch, sums[n / 2][n % 2]);
    });
  }
}

// Calls visit(query - begin, distances, first point) in the order of the points, while some query
// is wanted(query - begin).
template <class T, class Wanted, class Visit>
MS_OPS_INLINE void for_each_block(const T* queries, const Panels<T> cloud, int64_t begin,
                                  int64_t end, Wanted wanted, Visit visit) {
  // Their eight sums, two rows of points and a query fit the 16 registers of AVX2.
  constexpr int kTogether = 4;
  int open[kQueryTile], count = 0;
  for (int n = 0; n < end - begin; ++n) {
    if (all_finite(queries + (begin + n) * cloud.axes, cloud.axes)) open[count++] = n;
  }
  for (int64_t panel = 0; panel < cloud.count && count; ++panel) {
    int kept = 0;
    for (int first = 0; first < count; first += kTogether) {
      const T* group[kTogether];
      for (int k = 0; k < kTogether; ++k) {
        group[k] = queries + (begin + open[lesser(first + k, count - 1)]) * cloud.axes;
      }
      Distances<T> distances[kTogether][2];
      measure_panel(distances, cloud.items + panel * cloud.axes * kPanel, group, cloud.axes);
      for (int k = 0; k < lesser(kTogether, count - first); ++k) {
        const int n = open[first + k];
        visit(n, distances[k], panel * kPanel);
        if (wanted(n)) open[kept++] = n;
      }
    }
    count = kept;
  }
}

template <class T, class Test>
MS_OPS_INLINE unsigned panel_lanes(const Distances<T> (&distances)[2], Test test) {
  const auto half = [&](int n) {
    return lanes_where<T>(
        [&](int lane) { return test(load_lanes(distances[n].of + lane), n * kBranch + lane); });
  };
  return half(0) | half(1) << kBranch;
}

// A query's nearest points so far, in order, with NaN in the empty slots. Points come in the order
// of their numbers, so a tie needs no other rule, and entering one needs no branch.
template <class T> struct SortedList {
  // `memory` has room for `count` Neighbours, a whole number of vectors and one vector more.
  SortedList(Neighbour<T>* memory, int64_t count)
      : distances(reinterpret_cast<T*>(memory) + kBranch),
        ids(reinterpret_cast<Id<T>*>(distances + count)) {}

  void clear(int64_t slots) const {
    distances[-1] = -1;
    for (int64_t slot = 0; slot < slots + (-slots & (kBranch - 1)); ++slot)
      distances[slot] = __builtin_nanf("");
  }

  MS_OPS_INLINE void enter(T distance, Id<T> id, int64_t slots) const {
    for (int64_t first = (slots - 1) & -kLanes<T>; first >= 0; first -= kLanes<T>) {
      const Vec<T> own = load_lanes(distances + first), before = load_lanes(distances + first - 1);
      const Vec<Id<T>> own_ids = load_lanes(ids + first), ids_before = load_lanes(ids + first - 1);
      store(distances + first, own <= distance      ? own
                               : before <= distance ? splat(distance)
                                                    : before);
      store(ids + first, own <= distance ? own_ids : before <= distance ? splat(id) : ids_before);
    }
  }

  T* distances;
  Id<T>* ids;
};

// The lists of the queries from `first`, each in job.scratch_items of memory.
template <class T> class Lists {
 public:
  Lists(const SearchJob<T>& job, int64_t first, int64_t end, Neighbour<T>* memory)
      : job_(job),
        first_(first),
        end_(end),
        room_(job.scratch_items),
        slots_(lesser(job.slots, room_ - kBranch)),
        memory_(memory) {
    for (int64_t query = first; query < end; ++query) of(query).clear(slots_);
  }

  // No point that is farther than this can enter the query's list.
  MS_OPS_INLINE T bound(int64_t query) const {
    const T last = of(query).distances[slots_ - 1];
    return last == last ? last : kInfinity<T>;
  }

  MS_OPS_INLINE void enter(int64_t query, T distance, int64_t point) const {
    of(query).enter(distance, point, slots_);
  }

  MS_OPS_INLINE void consider(int64_t query, const Distances<T> (&distances)[2],
                              int64_t first_point) const {
    const T worst = bound(query);
    for (unsigned open = panel_lanes(distances, [&](auto d, int) { return d <= worst; }); open;) {
      const int lane = pop_lane(open);
      enter(query, distances[lane / kBranch].of[lane % kBranch], first_point + lane);
    }
  }

  void write() const {
    for (int64_t query = first_; query < end_; ++query) {
      const SortedList<T> best = of(query);
      for (int64_t slot = 0, to = query * job_.slots; slot < job_.slots; ++slot, ++to) {
        const bool found = slot < slots_ && best.distances[slot] >= 0;
        job_.distances[to] = found ? best.distances[slot] : kInfinity<T>;
        job_.indices[to] = found ? best.ids[slot] : 0;
      }
    }
  }

 private:
  MS_OPS_INLINE SortedList<T> of(int64_t query) const {
    return {memory_ + (query - first_) * room_, room_};
  }

  const SearchJob<T>& job_;
  const int64_t first_, end_, room_, slots_;
  Neighbour<T>* const memory_;
};

template <class T>
void find_nearest_in_panels(const SearchJob<T>& job, Panels<T> cloud, int64_t begin, int64_t end,
                            Neighbour<T>* scratch) {
  const Lists<T> lists(job, begin, end, scratch);
  for_each_block(
      job.queries, cloud, begin, end, [](int) { return true; },
      [&](int n, const Distances<T>(&distances)[2], int64_t first)
          MS_OPS_INLINED { lists.consider(begin + n, distances, first); });
  lists.write();
}

// Each point is a query. A distance is the same both ways, so each is computed once: a tile meets
// only the points up to its own end, and is offered to the earlier ones in turn.
template <class T>
void find_nearest_among_themselves(const SearchJob<T>& job, Panels<T> cloud, int64_t count,
                                   Neighbour<T>* scratch, T* bounds) {
  static_assert(kQueryTile % kPanel == 0);
  const Lists<T> lists(job, 0, count, scratch);
  for (int64_t begin = 0; begin < count; begin += kQueryTile) {
    const int64_t end = lesser(count, begin + kQueryTile);
    const auto visit = [&](int n, const Distances<T>(&distances)[2], int64_t first) MS_OPS_INLINED {
      lists.consider(begin + n, distances, first);
      if (first >= begin) return;
      const auto enters = [&](auto d, int lane) { return d <= load_lanes(bounds + first + lane); };
      for (unsigned open = panel_lanes(distances, enters); open;) {
        const int lane = pop_lane(open);
        lists.enter(first + lane, distances[lane / kBranch].of[lane % kBranch], begin + n);
      }
    };
    // Bounds from the start of a tile are only a little too wide, and `enter` is exact.
    for (int64_t point = 0; point < begin; ++point) bounds[point] = lists.bound(point);
    cloud.count = (end + kPanel - 1) / kPanel;
    for_each_block(job.queries, cloud, begin, end, [](int) { return true; }, visit);
  }
  lists.write();
}

template <class T>
void find_in_ball_in_panels(const SearchJob<T>& job, Panels<T> cloud, int64_t begin, int64_t end,
                            std::int32_t*) {
  std::int32_t *const counts = job.counts + begin, *const hits = job.indices + begin * job.slots;
  for (int64_t n = 0; n < end - begin; ++n) counts[n] = 0;
  const auto has_room = [&](int n) { return counts[n] < job.slots; };
  const auto visit = [&](int n, const Distances<T>(&distances)[2], int64_t first) MS_OPS_INLINED {
    unsigned inside = panel_lanes(distances, [&](auto d, int) { return d < job.limit; });
    while (inside && has_room(n)) hits[n * job.slots + counts[n]++] = first + pop_lane(inside);
  };
  for_each_block(job.queries, cloud, begin, end, has_room, visit);
  for (int64_t n = 0; n < end - begin; ++n)
    fill_spare_slots(hits + n * job.slots, counts[n], job.slots);
}

template <class T>
void sample_farthest_in_panels(const SampleJob<T>& job, Panels<T> cloud, Farthest<T>* blocks) {
  const auto panel_at = [&](int64_t panel) { return cloud.items + panel * cloud.axes * kPanel; };
  for (int64_t point = 0; point < cloud.count * kPanel; ++point) {
    const bool usable = !__builtin_isnan(panel_at(point / kPanel)[point % kPanel]);
    blocks[point / kBranch].distance[point % kBranch] = usable ? kInfinity<T> : -1;
    blocks[point / kBranch].id[point % kBranch] = usable ? point : kNoPoint;
  }
  take_samples(job, [&](int64_t latest) {
    const T* const sample[1] = {job.points + latest * cloud.axes};
    const bool finite = all_finite(sample[0], cloud.axes);
    Leaders<T> leaders;
    for (int64_t panel = 0; panel < cloud.count; ++panel) {
      Distances<T> distances[1][2];
      measure_panel(distances, panel_at(panel), sample, cloud.axes);
      for (int half = 0; half < 2; ++half) {
        if (finite) shorten(blocks[2 * panel + half], distances[0][half]);
        leaders.consider(blocks[2 * panel + half]);
      }
    }
    leaders.settle();
    return leaders;
  });
}

}  // namespace
}  // namespace ms_ops
