// The searches in any dimension. Distances exist only for a few queries and one panel at a time.
#pragma once

#include "neighbours.h"
#include "sampling.h"

namespace ms_ops {
namespace {

template <class T> MS_OPS_INLINE bool all_finite(const T* at, int64_t axes) {
  bool finite = true;
  for (int64_t axis = 0; axis < axes; ++axis) finite &= __builtin_isfinite(at[axis]);
  return finite;
}

// a - b, to the bit. Two of a distance's three steps would queue for the adders, so some of them go
// to the multipliers.
template <class V> MS_OPS_INLINE V difference(V a, V b, [[maybe_unused]] V ones) {
#if defined(__AVX512F__)
  if constexpr (kWidth<V> == 16) return _mm512_fmsub_ps(a, ones, b);
#elif defined(__FMA__)
  if constexpr (kWidth<V> == 8) return _mm256_fmsub_ps(a, ones, b);
#endif
  return a - b;
}

// Squared distances from each query to the points of a panel, as two leaves' worth.
template <int kQueries, class T>
MS_OPS_INLINE void measure_panel(Distances<T> (&out)[kQueries][2], const T* panel,
                                 const T* const (&queries)[kQueries], int64_t axes) {
  constexpr int kStep = kLanes<T>;
  Vec<T> ones = splat(T(1));
  // Hides the value, or the compiler would turn the product in `difference` back into nothing.
  asm("" : "+m"(ones));
  for (int first = 0; first < kPanel; first += 2 * kStep) {
    Vec<T> sums[kQueries][2] = {};
    for (int64_t axis = 0; axis < axes; ++axis) {
      const T* row = panel + axis * kPanel + first;
      const Vec<T> points[2] = {load_lanes(row), load_lanes(row + kStep)};
      unrolled<2 * kQueries>([&](auto n) MS_OPS_INLINED {
        const Vec<T> query = splat(queries[n / 2][axis]);
        const Vec<T> gap = n % 2 ? points[1] - query : difference(points[0], query, ones);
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
    return lanes_where<T>([&](int lane) { return test(load_lanes(distances[n].of + lane)); });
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

template <class T>
void find_nearest_in_panels(const SearchJob<T>& job, Panels<T> cloud, int64_t begin, int64_t end,
                            Neighbour<T>* scratch) {
  const int64_t room = job.scratch_items, slots = lesser(job.slots, room - kBranch);
  const auto list_of = [&](int64_t n) { return SortedList<T>(scratch + n * room, room); };
  for (int64_t n = 0; n < end - begin; ++n) list_of(n).clear(slots);
  const auto visit = [&](int n, const Distances<T>(&distances)[2], int64_t first) MS_OPS_INLINED {
    const SortedList<T> best = list_of(n);
    const T last = best.distances[slots - 1], worst = last == last ? last : kInfinity<T>;
    for (unsigned open = panel_lanes(distances, [&](auto d) { return d <= worst; }); open;) {
      const int lane = pop_lane(open);
      best.enter(distances[lane / kBranch].of[lane % kBranch], first + lane, slots);
    }
  };
  for_each_block(job.queries, cloud, begin, end, [](int) { return true; }, visit);
  for (int64_t n = 0; n < end - begin; ++n) {
    const SortedList<T> best = list_of(n);
    for (int64_t slot = 0, to = (begin + n) * job.slots; slot < job.slots; ++slot, ++to) {
      const bool found = slot < slots && best.distances[slot] >= 0;
      job.distances[to] = found ? best.distances[slot] : kInfinity<T>;
      job.indices[to] = found ? best.ids[slot] : 0;
    }
  }
}

template <class T>
void find_in_ball_in_panels(const SearchJob<T>& job, Panels<T> cloud, int64_t begin, int64_t end,
                            std::int32_t*) {
  std::int32_t *const counts = job.counts + begin, *const hits = job.indices + begin * job.slots;
  for (int64_t n = 0; n < end - begin; ++n) counts[n] = 0;
  const auto has_room = [&](int n) { return counts[n] < job.slots; };
  const auto visit = [&](int n, const Distances<T>(&distances)[2], int64_t first) MS_OPS_INLINED {
    unsigned inside = panel_lanes(distances, [&](auto d) { return d < job.limit; });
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
