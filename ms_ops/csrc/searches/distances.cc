// Entry points of the derivatives of neighbours' distances, and of the Chamfer distance's means.
#include <algorithm>
#include <cmath>

#include "runtime/abi.h"
#include "runtime/threads.h"

namespace ms_ops {
namespace {

// Checks an operand as a result is checked: for its exact shape, and the first operand's dtype.
template <class T> T* items(const Call& call, int operand, const Shape& shape) {
  return static_cast<T*>(call.result(operand, shape, call.tensor(0).type_name).data);
}

template <class Kernel> void in_precision(const Call& call) {
  const Tensor first = call.tensor(0);
  call.require(first.dtype == DType::kFloat32 || first.dtype == DType::kFloat64,
               "the tensors must be float32 or float64, but got ", first.type_name);
  first.dtype == DType::kFloat32 ? Kernel::template run<float>(call)
                                 : Kernel::template run<double>(call);
}

// The first operands are a cloud, its queries, and the indices and distances that a search gave.
template <class T> struct Edges {
  explicit Edges(const Call& call)
      : cloud(call.shape(0)), asked(call.shape(1)), found(call.shape(2)) {
    call.require(cloud.size() == 3 && found.size() == 3 && found[0] == cloud[0],
                 "the cloud and the indices must have 3 axes and one batch, but got ", cloud,
                 " and ", found);
    xyz = items<T>(call, 0, cloud);
    queries = items<T>(call, 1, {cloud[0], found[1], cloud[2]});
    indices = static_cast<const std::int32_t*>(call.result(2, found, "int32").data);
    squared = items<T>(call, 3, found);
    const auto outside = [&](std::int32_t index) { return index < 0 || index >= cloud[1]; };
    call.require(std::none_of(indices, indices + product(found), outside),
                 "each index must be in [0, ", cloud[1], ")");
  }

  // Calls body(slot, first item of its query, first item of its point) for each slot that is not
  // spare. One thread takes a whole cloud, in order.
  template <class Body> void each(Body body) const {
    const int64_t count = found[1], slots = found[2], axes = cloud[2];
    if (product(found) == 0) return;
    parallel_for(found[0], grain_for(found[0], 4 * product(found) * axes * sizeof(T)),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t b = begin; b < end; ++b) {
                     for (int64_t query = b * count; query < (b + 1) * count; ++query) {
                       for (int64_t slot = query * slots; slot < (query + 1) * slots; ++slot) {
                         if (std::isfinite(squared[slot]))
                           body(slot, query * axes, (b * cloud[1] + indices[slot]) * axes);
                       }
                     }
                   }
                 });
  }

  const Shape cloud, asked, found;
  const T *xyz, *queries, *squared;
  const std::int32_t* indices;
};

std::vector<Shape> infer_pull(const Shapes& call) { return {call.shape(0), call.shape(1)}; }

struct DistanceGrad {
  template <class T> static void run(const Call& call) {
    const Edges<T> edges(call);
    const T* weights = items<T>(call, 4, edges.found);
    T *for_xyz = items<T>(call, 5, edges.cloud), *for_queries = items<T>(call, 6, edges.asked);
    std::fill_n(for_xyz, product(edges.cloud), 0);
    std::fill_n(for_queries, product(edges.asked), 0);
    edges.each([&, axes = edges.cloud[2]](int64_t slot, int64_t query, int64_t point) {
      const T weight = 2 * weights[slot];
      for (int64_t axis = 0; axis < axes; ++axis) {
        const T pull = weight * (edges.queries[query + axis] - edges.xyz[point + axis]);
        for_queries[query + axis] += pull;
        for_xyz[point + axis] -= pull;
      }
    });
  }
};

Shape infer_slope(const Shapes& call) { return call.shape(2); }

struct Slope {
  template <class T> static void run(const Call& call) {
    const Edges<T> edges(call);
    const T *of_xyz = items<T>(call, 4, edges.cloud), *of_queries = items<T>(call, 5, edges.asked);
    T* slopes = items<T>(call, 6, edges.found);
    std::fill_n(slopes, product(edges.found), 0);
    edges.each([&](int64_t slot, int64_t query, int64_t point) {
      for (int64_t axis = 0; axis < edges.cloud[2]; ++axis) {
        const T offset = edges.queries[query + axis] - edges.xyz[point + axis];
        slopes[slot] += 2 * offset * (of_queries[query + axis] - of_xyz[point + axis]);
      }
    });
  }
};

// The first operands are (batch, points, 1) values, and their lengths or an empty (0, 0).
std::vector<int64_t> row_lengths(const Call& call) {
  const Shape rows = call.shape(0);
  call.require(rows.size() == 3 && rows[1] > 0 && rows[2] == 1,
               "the distances must have the shape (batch, points, 1), but got ", rows);
  std::vector<int64_t> lengths(rows[0], rows[1]);
  const Tensor given = call.tensor(1);
  if (given.shape == Shape{0, 0}) return lengths;
  call.require(given.is_index() && given.shape == Shape{rows[0]}, "the lengths must be ", rows[0],
               " integers, but got ", given.shape);
  for (int64_t row = 0; row < rows[0]; ++row) {
    lengths[row] = given.index_at(row);
    call.require(lengths[row] >= 1 && lengths[row] <= rows[1],
                 "each of 'a_lengths' and 'b_lengths' must be in [1, ", rows[1], "], but got ",
                 lengths[row]);
  }
  return lengths;
}

Shape infer_means(const Shapes& call) {
  call.require(!call.shape(0).empty(), "the distances must have a batch");
  return {call.shape(0)[0]};
}

struct Means {
  template <class T> static void run(const Call& call) {
    const std::vector<int64_t> lengths = row_lengths(call);
    const Shape rows = call.shape(0);
    const T* values = items<T>(call, 0, rows);
    const T* base = call.shape(2) == Shape{0, 0} ? nullptr : items<T>(call, 2, {rows[0]});
    T* means = items<T>(call, 3, {rows[0]});
    for (int64_t row = 0; row < rows[0]; ++row) {
      double sum = 0;
      for (int64_t at = 0; at < lengths[row]; ++at) sum += values[row * rows[1] + at];
      means[row] = (base ? base[row] : 0) + static_cast<T>(sum / lengths[row]);
    }
  }
};

Shape infer_shares(const Shapes& call) { return call.shape(0); }

struct MeanGrad {
  template <class T> static void run(const Call& call) {
    const std::vector<int64_t> lengths = row_lengths(call);
    const Shape rows = call.shape(0);
    const T* totals = items<T>(call, 2, {rows[0]});
    T* shares = items<T>(call, 3, rows);
    for (int64_t row = 0; row < rows[0]; ++row) {
      T* const padding =
          std::fill_n(shares + row * rows[1], lengths[row], totals[row] / lengths[row]);
      std::fill_n(padding, rows[1] - lengths[row], 0);
    }
  }
};

}  // namespace
}  // namespace ms_ops

// (xyz, queries, idx, squared, weights) -> the gradients of the weighted distances in xyz, queries
MS_OPS_KERNEL(MsOpsDistanceGrad, "knn_point", 7, ms_ops::in_precision<ms_ops::DistanceGrad>,
              ms_ops::infer_pull, (TypeIds{in.at(0), in.at(0)}))
// (xyz, queries, idx, squared, a direction for xyz, one for queries) -> each distance's slope
MS_OPS_KERNEL(MsOpsDistanceSlope, "knn_point", 7, ms_ops::in_precision<ms_ops::Slope>,
              ms_ops::infer_slope, in.at(0))
// (rows, lengths, base or nothing) -> base + the mean of each row
MS_OPS_KERNEL(MsOpsRowMeans, "chamfer_distance", 4, ms_ops::in_precision<ms_ops::Means>,
              ms_ops::infer_means, in.at(0))
// (rows of the result's shape, lengths, totals) -> each total, shared equally along its row
MS_OPS_KERNEL(MsOpsRowShares, "chamfer_distance", 4, ms_ops::in_precision<ms_ops::MeanGrad>,
              ms_ops::infer_shares, in.at(0))
