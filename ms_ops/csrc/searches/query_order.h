// Queries that follow one another in space find their leaves in the cache.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "runtime/jobs.h"

namespace ms_ops {

// The numbers of `count` queries, along a Z-order curve through a grid over the cloud's tree.
template <class T>
std::vector<std::int32_t> spatial_order(const Cloud<T>& cloud, const T* queries, int64_t count) {
  int bits = 1;
  while (bits < 5 && int64_t{8} << 3 * bits <= 2 * count) ++bits;
  const int cells = 1 << bits;
  std::uint16_t spread[32] = {};
  for (int cell = 1; cell < cells; ++cell) spread[cell] = spread[cell / 2] * 8 + cell % 2;

  const Node<T>& root = cloud.levels[cloud.depth - 1][0];
  T origin[3], scale[3];
  for (int axis = 0; axis < 3; ++axis) {
    origin[axis] = *std::min_element(root.low[axis], root.low[axis] + kBranch);
    const T extent = *std::max_element(root.high[axis], root.high[axis] + kBranch) - origin[axis];
    scale[axis] = extent > 0 ? cells / extent : 0;
  }

  std::vector<std::uint16_t> keys(count);
  std::vector<std::int32_t> starts((1 << 3 * bits) + 1), order(count);
  for (int64_t query = 0; query < count; ++query) {
    for (int axis = 0; axis < 3; ++axis) {
      // The order of min's operands sends a NaN to the last cell.
      const T cell =
          std::min(T(cells - 1), (queries[3 * query + axis] - origin[axis]) * scale[axis]);
      keys[query] = keys[query] * 2 + spread[static_cast<int>(std::max(cell, T(0)))];
    }
    ++starts[keys[query] + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t query = 0; query < count; ++query) {
    order[starts[keys[query]]++] = static_cast<std::int32_t>(query);
  }
  return order;
}

}  // namespace ms_ops
