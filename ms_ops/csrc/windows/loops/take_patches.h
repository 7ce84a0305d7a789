// Copies windows over several axes. Only the size of an item matters.
#pragma once

#include "windows/loops/boxes.h"

namespace ms_ops {
namespace {

// Writes the patches, and meanwhile fetches the part of the signal that the next tile will read.
template <class T> class PatchWriter {
 public:
  explicit PatchWriter(const PatchJob& job)
      : writer_(job.stream), signal_(job.source), patches_(static_cast<T*>(job.result)) {}

  // That part is taken for stretches along one axis, which is all that most tiles have.
  void fetch_meanwhile(const PatchJob& job, const PatchTile& next) {
    const Region& region = next.signal;
    int axis = job.rank - 1;
    while (axis > 0 && region.counts[axis] == job.axes[axis].length) --axis;
    stretch_ = region.counts[axis] * region.strides[axis] * sizeof(T);
    for (axis = greater(axis - 1, 0); axis > 0 && region.counts[axis] == 1;) --axis;
    stride_ = region.strides[axis] * sizeof(T);
    double share = kOne * sizeof(T) / double(job.taps);
    for (int a = 0; a < job.rank; ++a) share *= double(region.counts[a]) / next.windows.counts[a];
    share_ = region.is_empty ? 0 : int64_t(lesser<double>(share, 4 * kOne * sizeof(T))) + 1;
    start_ = region.in_tensor * sizeof(T), fetched_ = due_ = 0;
  }

  MS_OPS_INLINE T* claim(int64_t place, int64_t count) {
    for (due_ += count * share_; due_ > 0; due_ -= kLineBytes * kOne) {
      prefetch<kToSecondCache>(signal_, start_ + fetched_);
      if ((fetched_ += kLineBytes) >= stretch_) fetched_ = 0, start_ += stride_;
    }
    return writer_.claim(patches_ + place, count);
  }

  MS_OPS_INLINE void put(int64_t place, const T* from, int64_t items) {
    for (int64_t at = 0; at < items; at += kPiece) {
      const int64_t count = lesser(kPiece, items - at);
      copy_over<kVectorBytes>(claim(place + at, count), from + at, count * sizeof(T));
    }
  }

  // The items that are written at a time.
  static constexpr int64_t kPiece = 2048 / sizeof(T);

 private:
  static constexpr int64_t kOne = 256;
  Writer writer_;
  const void* signal_;
  T* patches_;
  // In bytes. The share is for each item that is written; it and what is due count in 1 / kOne.
  int64_t start_ = 0, stretch_ = 0, stride_ = 0, fetched_ = 0, share_ = 0, due_ = 0;
};

template <class T> MS_OPS_APART void fill_box(T* box, const PatchJob& job, const PatchTile& tile) {
  if (tile.is_padded) std::memset(box, 0, job.phases * job.phase_items * sizeof(T));
  const Region& region = tile.signal;
  const int down = job.rank - 2;
  const int64_t items = region.counts[down + 1] * job.inner, rows = region.counts[down],
                stride = region.strides[down], pitch = region.box_strides[down];
  region.each(down, [=, &job](int64_t boxed, int64_t place) {
    const T* from = static_cast<const T*>(job.source) + place;
    T* to = box + boxed;
    const int64_t end = place + (rows - 1) * stride + items;
    const bool has_slack = end + int64_t{kSlackBytes / sizeof(T)} <= job.signal_items;
    for (int64_t row = 0; row < rows; ++row, from += stride, to += pitch) {
      if (has_slack) {
        copy_over<kVectorBytes>(to, from, items * sizeof(T));
        store(to + items, Vec<T>{});
      } else {
        std::memcpy(to, from, items * sizeof(T));
      }
    }
  });
}

// Packs groups of runs: `count` runs of `items` for each place, which are `pitch` items apart.
// A run is one move of kBytes, or several if that is 0.
template <int kBytes, class T>
MS_OPS_APART void copy_groups(T* to, int64_t items, const T* box, const int64_t* places,
                              int64_t groups, int64_t count, int64_t pitch) {
  for (int64_t group = 0; group < groups; ++group) {
    const T* from = box + places[group];
    for (int64_t left = count; left > 0; --left, to += items, from += pitch) {
      if constexpr (kBytes > 0) store(to, load<Vec<char, kBytes>>(from));
      if constexpr (kBytes == 0) copy_over<kVectorBytes>(to, from, items * sizeof(T));
    }
  }
}

// Packs `count` windows, which are `step` items apart and have a run of `items` at each such tap.
template <int kBytes, class T>
MS_OPS_APART void copy_runs(T* to, int64_t items, const T* from, const int64_t* places,
                            int64_t taps, int64_t count, int64_t step) {
  for (; count > 0; --count, from += step) {
    for (int64_t tap = 0; tap < taps; tap += items, to += items) {
      if constexpr (kBytes > 0) store(to, load<Vec<char, kBytes>>(from + places[tap]));
      if constexpr (kBytes == 0) copy_over<kVectorBytes>(to, from + places[tap], items * sizeof(T));
    }
  }
}

// Calls body with the Number of bytes in the one move that covers a run, or with 0.
template <class Body> MS_OPS_INLINE void with_move(int64_t bytes, Body body) {
  if (bytes <= 16) return body(Number<16>{});
  if (bytes <= 32) return body(Number<32>{});
  if (bytes <= 64) return body(Number<64>{});
  body(Number<0>{});
}

template <int kBytes, class T>
void take_columns(PatchWriter<T>& out, const T* box, const PatchJob& job, const Region& windows) {
  const int64_t rows = windows.counts[2], items = windows.counts[3], pitch = windows.box_strides[2];
  const int64_t column = job.axes[3].tap_stride;
  // So many rows, and so many whole taps, are written at a time.
  const int64_t some_rows = items == windows.strides[2] ? out.kPiece / items : 0;
  const int64_t some_taps = rows * items == column ? greater<int64_t>(out.kPiece / column, 1) : 1;
  windows.each(1, [&](int64_t boxed, int64_t start) {
    for (int64_t tap = 0; tap < job.taps; tap += some_taps) {
      const int64_t taps = lesser(some_taps, job.taps - tap), *places = job.tap_places + tap;
      for (int64_t sheet = 0; sheet < windows.counts[1]; ++sheet) {
        const T* from = box + boxed + sheet * windows.box_strides[1];
        const int64_t place = start + tap * column + sheet * windows.strides[1];
        for (int64_t row = 0; some_rows && row < rows; row += some_rows) {
          const int64_t count = lesser(some_rows, rows - row);
          T* to = out.claim(place + row * items, taps * count * items);
          copy_groups<kBytes>(to, items, from + row * pitch, places, taps, count, pitch);
        }
        for (int64_t row = 0; !some_rows && row < rows; ++row)
          out.put(place + row * windows.strides[2], from + *places + row * pitch, items);
      }
    }
  });
}

template <int kBytes, class T>
void take_runs(PatchWriter<T>& out, const T* box, const PatchJob& job, const Region& windows) {
  const int last = job.rank - 1;
  const int64_t size = job.axes[last].size, step = job.axes[last].step, taps = job.taps;
  const int64_t count = windows.counts[last], together = out.kPiece / taps;
  windows.each(last, [&](int64_t boxed, int64_t place) {
    for (int64_t first = 0; together && first < count; first += together) {
      const int64_t some = lesser(together, count - first);
      T* to = out.claim(place + first * taps, some * taps);
      copy_runs<kBytes>(to, size, box + boxed + first * step, job.tap_places, taps, some, step);
    }
    for (int64_t window = 0; !together && window < count; ++window, boxed += step) {
      for (int64_t tap = 0; tap < taps; tap += size, place += size)
        out.put(place, box + boxed + job.tap_places[tap], size);
    }
  });
}

template <class T>
void take_transposed(PatchWriter<T>& out, const T* box, T* block, const PatchJob& job,
                     const Region& windows) {
  const int64_t items = windows.counts[job.rank - 1] * job.inner, taps = job.taps;
  const int64_t* const places = job.tap_places;
  windows.each(job.rank - 1, [&](int64_t boxed, int64_t start) {
    for (int64_t first = 0; first < items; first += job.batch) {
      const int64_t some = lesser(job.batch, items - first), place = start + first * taps;
      const T* from = box + boxed + first;
      const auto row_at = [=](int64_t tap) { return from + places[tap]; };
      if (some * taps * int64_t{sizeof(T)} <= kTileBytes) {
        transpose_squares(out.claim(place, some * taps), taps, some, row_at);
      } else {
        transpose_squares(block, taps, some, row_at);
        out.put(place, block, some * taps);
      }
    }
  });
}

void take_patches(const PatchJob& job, int64_t first, int64_t end, char* scratch) {
  with_bits(job.item_bytes, [&](auto item) {
    using T = decltype(item);
    T* const whole = reinterpret_cast<T*>(scratch);
    T* const box = job.phases > 1 ? reinterpret_cast<T*>(scratch + job.box_bytes) : whole;
    T* const block = reinterpret_cast<T*>(scratch + 2 * job.box_bytes);
    PatchWriter<T> out(job);
    for (PatchTile next(job, first, false); first < end; ++first) {
      const PatchTile tile = std::exchange(next, PatchTile(job, first + 1, false));
      fill_box(whole, job, tile);
      out.fetch_meanwhile(job, next);
      if (job.phases > 1) split_phases(box, whole, job);
      if (job.order == PatchOrder::kColumns) {
        with_move(tile.windows.counts[3] * sizeof(T),
                  [&](auto move) { take_columns<move()>(out, box, job, tile.windows); });
      } else if (job.order == PatchOrder::kRuns) {
        with_move(job.axes[job.rank - 1].size * sizeof(T),
                  [&](auto move) { take_runs<move()>(out, box, job, tile.windows); });
      } else {
        take_transposed(out, box, block, job, tile.windows);
      }
    }
  });
}

void take_patches_one_by_one(const PatchJob& job) {
  with_bits(job.item_bytes, [&](auto item) {
    using T = decltype(item);
    each_tap(job, [&](int64_t at, int64_t place) {
      static_cast<T*>(job.result)[at] = place < 0 ? 0 : static_cast<const T*>(job.source)[place];
    });
  });
}

}  // namespace
}  // namespace ms_ops
