// Entry points of the point searches: checks, and the choice between brute force and a tree.
#include <cstring>

#include "runtime/machine.h"
#include "searches/cloud_index.h"
#include "searches/cloud_layouts.h"
#include "searches/query_order.h"

namespace ms_ops {
namespace {

// Every search takes the cloud, its lengths (of shape (0, 0) if all points are real), the packed
// number of results, and then the start or the queries.
constexpr int kXyz = 0, kLengths = 1, kSlots = 2, kStart = 3, kQueries = 3, kLimit = 4;

// A tree costs about as much as this many passes over a cloud, and never pays on a small one.
constexpr int64_t kTreePasses = 192, kTreePoints = 400;
// From this size, a tree no longer fits in a core's own cache.
constexpr int64_t kUncachedPoints = 32768;
// About the number of distances that pay for waking a thread.
constexpr int64_t kTaskPairs = 200000;

bool wants_tree(int64_t points, int64_t passes) {
  return points >= kTreePoints && passes >= kTreePasses;
}

bool has_lengths(const Shapes& call) { return call.shape(kLengths) != Shape{0, 0}; }

Shape cloud_shape(const Shapes& call) {
  const Shape xyz = call.shape(kXyz), lengths = call.shape(kLengths);
  call.require(xyz.size() == 3 && xyz[2] != 0 && xyz[1] != 0 && xyz[1] < kNoPoint,
               "the cloud must have the shape (batch, points, axes) with 1 to 2**31 - 2 points ",
               "and at least one axis, but got ", xyz);
  call.require(!has_lengths(call) || (lengths.size() == 1 && agree(lengths[0], xyz[0])), "the '",
               call.lengths_name, "' must have the shape (", xyz[0], ",), but got ", lengths);
  return xyz;
}

int64_t slots_of(const Shapes& call) {
  const int64_t slots = call.numbers(kSlots, 1)[0];
  call.require(slots >= 1, "the number of results must be at least 1, but got ", slots);
  return slots;
}

Shape neighbours_shape(const Shapes& call) {
  const Shape xyz = cloud_shape(call), queries = call.shape(kQueries);
  call.require(queries.size() == 3 && agree(queries[0], xyz[0]) && agree(queries[2], xyz[2]),
               "the 'queries' must have the shape (", xyz[0], ", queries, ", xyz[2], "), but got ",
               queries);
  return call.limited({queries[0], queries[1], slots_of(call)});
}

// The checked batch of clouds to search.
template <class T> struct Clouds {
  explicit Clouds(const Call& call) : xyz(call.tensor(kXyz)), points(xyz), batch(xyz.shape[0]) {
    if (!has_lengths(call)) return;
    const Tensor given = call.tensor(kLengths);
    call.require(given.is_index(), "the 'lengths' must be int32 or int64, but got ",
                 given.type_name);
    for (int64_t cloud = 0; cloud < batch; ++cloud) {
      lengths.push_back(given.index_at(cloud));
      call.require(lengths[cloud] >= 1 && lengths[cloud] <= xyz.shape[1], "each of '",
                   call.lengths_name, "' must be in [1, ", xyz.shape[1], "], but got ",
                   lengths[cloud], " for cloud ", cloud);
    }
  }

  int64_t length(int64_t cloud) const { return lengths.empty() ? xyz.shape[1] : lengths[cloud]; }
  // Shares out the clouds if `across`; else the pool stays free for the work inside each.
  template <class Body> void each(bool across, int64_t passes, const Body& body) const {
    const int64_t grain = across ? 3 * kTaskPairs / points.axes / xyz.shape[1] / passes + 1 : batch;
    parallel_for(batch, grain, [&](int64_t begin, int64_t end) {
      for (int64_t cloud = begin; cloud < end; ++cloud) body(cloud);
    });
  }

  Tensor xyz;
  Points<T> points;
  int64_t batch;
  std::vector<int64_t> lengths;
};

const SearchLoops<float>& search_loops(const Loops& set, float) { return set.search32; }
const SearchLoops<double>& search_loops(const Loops& set, double) { return set.search64; }

Tensor coordinates(const Call& call, const char* name, int operand) {
  const Tensor given = call.tensor(operand);
  call.require(given.dtype == call.tensor(kXyz).dtype, "the '", name,
               "' must have the dtype of the cloud, but got ", given.type_name);
  return given;
}

// Sorts the queries by the leaf that each falls in, so that those in a vector want the same leaves.
template <class T> void search_in_packets(SearchJob<T> job, int64_t count) {
  constexpr int64_t kTaskQueries = 2048;
  const auto homes = allocate<std::int32_t>(count), order = allocate<std::int32_t>(count);
  parallel_for(count, kTaskQueries, [&](int64_t begin, int64_t end) {
    search_loops(loops(), T{}).homes(job, begin, end, homes.get());
  });
  std::vector<std::int32_t> starts(job.cloud.leaf_count + 1);
  for (int64_t query = 0; query < count; ++query) ++starts[homes[query] + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t query = 0; query < count; ++query) order[starts[homes[query]]++] = query;
  job.order = order.get();
  parallel_for(count, kTaskQueries, [&](int64_t begin, int64_t end) {
    search_loops(loops(), T{}).nearest_in_packets(job, begin, end, homes.get());
  });
}

template <class T, class Scratch>
void search_three_axes(SearchJob<T> job, const T* points, int64_t length, int64_t count,
                       bool keeps_order,
                       void (*loop)(const SearchJob<T>&, int64_t, int64_t, Scratch*)) {
  const bool tree = wants_tree(length, count);
  const CloudIndex<T> index(points, length, keeps_order || !tree, tree);
  job.cloud = index.cloud();
  if (tree && job.distances && job.slots <= kPacketSlots && count >= length / 2 &&
      count < kNoPoint) {
    return search_in_packets(job, count);
  }
  std::vector<std::int32_t> order;
  if (tree && length >= kUncachedPoints && count < kNoPoint) {
    order = spatial_order(job.cloud, job.queries, count);
    job.order = order.data();
  }
  const int64_t pairs = 32 * job.slots + (tree ? 1024 : length);
  parallel_for(count, kTaskPairs / pairs + 1, [&](int64_t begin, int64_t end) {
    const std::unique_ptr<Scratch[]> scratch(new Scratch[job.scratch_items]());
    loop(job, begin, end, scratch.get());
  });
}

template <class T, class Scratch>
void search_panels(const SearchJob<T>& job, Panels<T> panels, int64_t count,
                   void (*loop)(const SearchJob<T>&, Panels<T>, int64_t, int64_t, Scratch*)) {
  const int64_t grain = kTaskPairs / (panels.count * kPanel * panels.axes * kQueryTile) + 1;
  parallel_for(ceil_div(count, kQueryTile), grain, [&](int64_t begin, int64_t end) {
    const auto scratch =
        allocate<Scratch>(std::min<int64_t>(count, kQueryTile) * job.scratch_items);
    for (int64_t first = begin * kQueryTile; first < end * kQueryTile; first += kQueryTile) {
      loop(job, panels, first, std::min(count, first + kQueryTile), scratch.get());
    }
  });
}

// Runs a search over all clouds and queries. `prepare` completes a cloud's job and returns the
// number of scratch items that a query needs.
template <class T, class Prepare, class Loop, class PanelLoop>
void search(const Call& call, const Tensor& indices, bool keeps_order, const Prepare& prepare,
            Loop loop, PanelLoop panel_loop) {
  const Clouds<T> clouds(call);
  const Points<T> queries(coordinates(call, "queries", kQueries));
  const int64_t count = indices.shape[1], slots = indices.shape[2];
  if (indices.size == 0) return;
  // One thread searches a whole cloud among itself, with half the arithmetic. That pays once the
  // distances cost more than the lists do.
  constexpr int64_t kCostlyAxes = 24;
  const bool mutual = !keeps_order && queries.axes >= kCostlyAxes &&
                      clouds.batch >= thread_count() && count == clouds.xyz.shape[1] &&
                      clouds.lengths.empty() &&
                      (queries.of(0) == clouds.xyz.data ||
                       std::memcmp(queries.of(0), clouds.xyz.data, clouds.xyz.bytes()) == 0);
  clouds.each(mutual || clouds.batch >= 4 * thread_count(), count, [&](int64_t cloud) {
    const int64_t length = clouds.length(cloud);
    SearchJob<T> job{};
    job.queries = queries.of(cloud);
    job.slots = slots;
    job.indices = static_cast<std::int32_t*>(indices.data) + cloud * count * slots;
    job.scratch_items = prepare(job, cloud * count, length);
    if (queries.axes == 3)
      return search_three_axes(job, clouds.points.of(cloud), length, count, keeps_order, loop);
    const PanelLayout<T> layout(clouds.points.of(cloud), length, queries.axes);
    if (!mutual) return search_panels(job, layout.panels(), count, panel_loop);
    search_loops(loops(), T{})
        .nearest_among_themselves(job, layout.panels(), count,
                                  allocate<Neighbour<T>>(count * job.scratch_items).get(),
                                  allocate<T>(count).get());
  });
}

std::vector<Shape> infer_nearest(const Shapes& call) {
  return {neighbours_shape(call), neighbours_shape(call)};
}

struct Nearest {
  template <class T> static void run(const Call& call) {
    const Shape shape = neighbours_shape(call);
    const int64_t axes = call.shape(kXyz)[2];
    const Tensor distances = call.result(4, shape, call.tensor(kXyz).type_name);
    const auto prepare = [&](SearchJob<T>& job, int64_t first_query, int64_t length) {
      job.distances = static_cast<T*>(distances.data) + first_query * job.slots;
      const int64_t kept = std::min(job.slots, length);
      return axes > 3 ? (ceil_div(kept, kBranch) + 1) * kBranch : kept;
    };
    search<T>(call, call.result(5, shape, "int32"), false, prepare,
              search_loops(loops_up_to_avx2(), T{}).nearest,
              search_loops(loops(), T{}).nearest_in_panels);
  }
};

std::vector<Shape> infer_ball(const Shapes& call) {
  const Shape shape = neighbours_shape(call);
  call.require(product(call.shape(kLimit)) == 1, "the radius must be one number");
  return {shape, {shape[0], shape[1]}};
}

struct Ball {
  template <class T> static void run(const Call& call) {
    const std::vector<Shape> shapes = infer_ball(call);
    const Tensor counts = call.result(6, shapes[1], "int32");
    const T limit = *static_cast<const T*>(coordinates(call, "radius", kLimit).data);
    const auto prepare = [&](SearchJob<T>& job, int64_t first_query, int64_t length) {
      job.counts = static_cast<std::int32_t*>(counts.data) + first_query;
      job.limit = limit;
      // With h hits, collecting them all costs about h, and an ordered scan length * slots / 16h.
      const int64_t slots = std::min(job.slots, length);
      job.hit_budget = slots + static_cast<int64_t>(std::sqrt(length * slots / 16.0));
      return job.hit_budget + 2 * kBranch;
    };
    search<T>(call, call.result(5, shapes[0], "int32"), true, prepare,
              search_loops(loops(), T{}).ball, search_loops(loops(), T{}).ball_in_panels);
  }
};

Shape infer_sample(const Shapes& call) {
  const Shape xyz = cloud_shape(call), start = call.shape(kStart);
  call.require(start.empty() || (start.size() == 1 && agree(start[0], xyz[0])),
               "the 'start' must be one number or have the shape (", xyz[0], ",), but got ", start);
  return call.limited({xyz[0], slots_of(call)});
}

struct Sample {
  template <class T> static void run(const Call& call) {
    const Tensor indices = call.result(4, infer_sample(call), "int32"), start = call.tensor(kStart);
    call.require(start.is_index(), "the 'start' must be int32 or int64, but got ", start.type_name);
    const Clouds<T> clouds(call);
    const auto start_of = [&](int64_t cloud) {
      return start.index_at(start.shape.empty() ? 0 : cloud);
    };
    for (int64_t cloud = 0; cloud < clouds.batch; ++cloud) {
      call.require(start_of(cloud) >= 0 && start_of(cloud) < clouds.length(cloud),
                   "the 'start' must be in [0, ", clouds.length(cloud), "), but got ",
                   start_of(cloud), " for cloud ", cloud);
    }
    const int64_t samples = indices.shape[1];
    clouds.each(true, samples, [&](int64_t cloud) {
      SampleJob<T> job{{},
                       clouds.points.of(cloud),
                       start_of(cloud),
                       samples,
                       static_cast<std::int32_t*>(indices.data) + cloud * samples};
      if (clouds.points.axes > 3) {
        const PanelLayout<T> layout(job.points, clouds.length(cloud), clouds.points.axes);
        const auto scratch = allocate<Farthest<T>>(2 * layout.panels().count);
        return search_loops(loops(), T{}).sample_panels(job, layout.panels(), scratch.get());
      }
      const bool tree = wants_tree(clouds.length(cloud), samples);
      const CloudIndex<T> index(job.points, clouds.length(cloud), !tree, tree);
      job.cloud = index.cloud();
      int64_t blocks = job.cloud.ordered_count + job.cloud.leaf_count;
      for (int level = 0; level < job.cloud.depth; ++level) blocks += job.cloud.level_counts[level];
      const auto scratch = allocate<Farthest<T>>(blocks);
      search_loops(tree ? loops_up_to_avx2() : loops(), T{}).sample(job, scratch.get());
    });
  }
};

template <class Search> void in_precision(const Call& call) {
  const Tensor xyz = call.tensor(kXyz);
  call.require(xyz.dtype == DType::kFloat32 || xyz.dtype == DType::kFloat64,
               "the cloud must be float32 or float64, but got ", xyz.type_name);
  xyz.dtype == DType::kFloat32 ? Search::template run<float>(call)
                               : Search::template run<double>(call);
}

template <char kCloud, class Operands> Operands in_cloud(Operands call) {
  call.lengths_name = kCloud == 'a' ? "a_lengths" : "b_lengths";
  return call;
}
template <char kCloud> void search_cloud(const Call& call) {
  in_precision<Nearest>(in_cloud<kCloud>(call));
}
template <char kCloud> auto infer_cloud(const Shapes& call) {
  return infer_nearest(in_cloud<kCloud>(call));
}

}  // namespace
}  // namespace ms_ops

// (xyz, lengths, packed npoint, start) -> idx
MS_OPS_KERNEL(MsOpsFarthestPointSample, "farthest_point_sample", 5,
              ms_ops::in_precision<ms_ops::Sample>, ms_ops::infer_sample, kInt32Id)
// (xyz, lengths, packed k, queries) -> squared distances, idx
MS_OPS_KERNEL(MsOpsKnnPoint, "knn_point", 6, ms_ops::in_precision<ms_ops::Nearest>,
              ms_ops::infer_nearest, (TypeIds{in.at(0), kInt32Id}))
MS_OPS_KERNEL(MsOpsThreeNN, "three_nn", 6, ms_ops::in_precision<ms_ops::Nearest>,
              ms_ops::infer_nearest, (TypeIds{in.at(0), kInt32Id}))
MS_OPS_KERNEL(MsOpsChamferSearchA, "chamfer_distance", 6, ms_ops::search_cloud<'a'>,
              ms_ops::infer_cloud<'a'>, (TypeIds{in.at(0), kInt32Id}))
MS_OPS_KERNEL(MsOpsChamferSearchB, "chamfer_distance", 6, ms_ops::search_cloud<'b'>,
              ms_ops::infer_cloud<'b'>, (TypeIds{in.at(0), kInt32Id}))
// Only stored models name this one.
MS_OPS_KERNEL(MsOpsChamferSearch, "chamfer_distance", 6, ms_ops::in_precision<ms_ops::Nearest>,
              ms_ops::infer_nearest, (TypeIds{in.at(0), kInt32Id}))
// (xyz, lengths, packed nsample, queries, limit on the squared distance) -> idx, count
MS_OPS_KERNEL(MsOpsQueryBallPoint, "query_ball_point", 7, ms_ops::in_precision<ms_ops::Ball>,
              ms_ops::infer_ball, (TypeIds{kInt32Id, kInt32Id}))
