// Lays out clouds that do not have three axes, for the search loops.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "runtime/abi.h"
#include "runtime/scratch.h"

namespace ms_ops {

// A batch of points. One or two axes are filled up to three with zeros, which add nothing to a
// distance, so that the tree serves them too.
template <class T> class Points {
 public:
  explicit Points(const Tensor& given)
      : axes(std::max<int64_t>(given.shape[2], 3)),
        items_(static_cast<const T*>(given.data)),
        count_(given.shape[1]) {
    const int64_t own = given.shape[2];
    if (own >= 3) return;
    filled_.resize(given.size / own * 3);
    for (int64_t at = 0; at < given.size; ++at) filled_[at / own * 3 + at % own] = items_[at];
    items_ = filled_.data();
  }
  Points(const Points&) = delete;

  const T* of(int64_t cloud) const { return items_ + cloud * count_ * axes; }

  const int64_t axes;

 private:
  const T* items_;
  int64_t count_;
  std::vector<T> filled_;
};

template <class T> class PanelLayout {
 public:
  PanelLayout(const T* points, int64_t count, int64_t axes)
      : count_(ceil_div(count, kPanel)), axes_(axes), rows_(allocate<Row>(count_ * axes)) {
    for (int64_t point = 0; point < count_ * kPanel; ++point) {
      const T* from = points + std::min(point, count - 1) * axes;
      const bool usable =
          point < count && std::all_of(from, from + axes, [](T x) { return std::isfinite(x); });
      Row* const rows = &rows_[point / kPanel * axes];
      for (int64_t axis = 0; axis < axes; ++axis) {
        rows[axis].lanes[point % kPanel] =
            usable ? from[axis] : std::numeric_limits<T>::quiet_NaN();
      }
    }
  }

  Panels<T> panels() const { return {reinterpret_cast<const T*>(rows_.get()), count_, axes_}; }

 private:
  struct alignas(64) Row {
    T lanes[kPanel];
  };

  int64_t count_, axes_;
  std::unique_ptr<Row[]> rows_;
};

}  // namespace ms_ops
