// Moves rows of features by index. The indices are already known to be in range.
#pragma once

#include "runtime/loops/floats.h"
#include "runtime/loops/writer.h"

namespace ms_ops {
namespace {

// How many indices ahead to prefetch a randomly placed row.
constexpr int64_t kRowsAhead = 12;

MS_OPS_INLINE int64_t index_at(const RowJob& job, int64_t entry) {
  return job.wide_indices ? static_cast<const int64_t*>(job.indices)[entry]
                          : static_cast<const std::int32_t*>(job.indices)[entry];
}

// Calls body(row, table) for each list row in [first, end), with the table of the row's cloud.
template <class T, class Body>
MS_OPS_INLINE void for_list_rows(const RowJob& job, int64_t first, int64_t end, Body body) {
  const int64_t row_bytes = job.channels * sizeof(T);
  for (int64_t cloud = first / job.list_rows; first < end; ++cloud) {
    const T* table = static_cast<const T*>(job.table) + cloud * job.table_rows * job.channels;
    const int64_t stop = lesser(end, (cloud + 1) * job.list_rows);
    for (; first < stop; ++first) {
      const int64_t later = first * job.fan + kRowsAhead;
      for (int64_t entry = later; entry < lesser(later + job.fan, stop * job.fan); ++entry) {
        prefetch_range(table, index_at(job, entry) * row_bytes, lesser<int64_t>(row_bytes, 512));
      }
      body(first, table);
    }
  }
}

void gather_rows(const RowJob& shared, int64_t first, int64_t end) {
  RowJob job = shared;
  job.channels *= job.item_bytes;
  const int64_t bytes = job.channels;
  const char* table_end = static_cast<const char*>(job.table) + job.batch * job.table_rows * bytes;
  Writer writer(job.stream);
  for_list_rows<char>(job, first, end, [&](int64_t row, const char* table) {
    const char* from = table + index_at(job, row) * bytes;
    char* to = static_cast<char*>(job.result) + row * bytes;
    if (bytes > kTileBytes) {
      std::memcpy(to, from, bytes);
    } else if (table_end - from < bytes + kVectorBytes) {
      std::memcpy(writer.claim(to, bytes), from, bytes);
    } else if (bytes <= 16) {
      copy_over<16>(writer.claim(to, bytes), from, bytes);
    } else {
      copy_over<kVectorBytes>(writer.claim(to, bytes), from, bytes);
    }
  });
}

template <class T> void interpolate_as(const RowJob job, int64_t first, int64_t end) {
  constexpr int64_t kPiece = kTileBytes / sizeof(T);
  Writer writer(job.stream);
  for_list_rows<T>(job, first, end, [&](int64_t row, const T* table) {
    const Sum<T>* weights = static_cast<const Sum<T>*>(job.weights) + 3 * row;
    const Sum<T> u = weights[0], v = weights[1], w = weights[2];
    for (int64_t channel = 0; channel < job.channels; channel += kPiece) {
      const T* a = table + index_at(job, 3 * row) * job.channels + channel;
      const T* b = table + index_at(job, 3 * row + 1) * job.channels + channel;
      const T* c = table + index_at(job, 3 * row + 2) * job.channels + channel;
      const int64_t count = lesser(kPiece, job.channels - channel);
      T* to = writer.claim(static_cast<T*>(job.result) + row * job.channels + channel, count);
      in_vectors<T>(count, [&](int64_t at, auto width) {
        constexpr int kN = decltype(width)::value;
        narrow<kN>(to + at, u * widen<kN>(a + at) + v * widen<kN>(b + at) + w * widen<kN>(c + at));
      });
    }
  });
}

// Sums in 16 interleaved parts and then by halves, whatever the vector width: the same bits.
template <class T> MS_OPS_INLINE Sum<T> dot_product(const T* a, const T* b, int64_t count) {
  using Lanes = Vec<Sum<T>>;
  constexpr int kStep = kLanes<Sum<T>>, kParts = 16;
  Lanes parts[kParts / kStep] = {};
  int64_t at = 0;
  while (at + kParts <= count) {
    for (Lanes& part : parts) {
      part += widen<kStep>(a + at) * widen<kStep>(b + at);
      at += kStep;
    }
  }
  for (int half = kParts / kStep / 2; half > 0; half /= 2) {
    for (int part = 0; part < half; ++part) parts[part] += parts[part + half];
  }
  Sum<T> sum = across_lanes(parts[0], [](Lanes x, Lanes y) { return x + y; })[0];
  for (; at < count; ++at) sum += widen_one(a + at) * widen_one(b + at);
  return sum;
}

template <class T> void dot_as(const RowJob job, int64_t first, int64_t end) {
  for_list_rows<T>(job, first, end, [&](int64_t row, const T* table) {
    const T* list_row = static_cast<const T*>(job.list) + row * job.channels;
    prefetch_range<kToSecondCache>(list_row, kReadAhead, job.channels * sizeof(T));
    for (int64_t entry = 3 * row; entry < 3 * row + 3; ++entry) {
      static_cast<Sum<T>*>(job.result)[entry] =
          dot_product(table + index_at(job, entry) * job.channels, list_row, job.channels);
    }
  });
}

// Adds to table rows [first, end) of one cloud. Half types are summed in `scratch`.
template <class T, int kFan>
void scatter_as(const RowJob job, int64_t cloud, int64_t first, int64_t end, void* scratch) {
  constexpr bool kInPlace = std::is_same_v<T, Sum<T>>;
  constexpr int64_t kBlock = 2048;
  const int64_t channels = job.channels, fetched = lesser<int64_t>(channels, 128);
  const T* list = static_cast<const T*>(job.list);
  T* result = static_cast<T*>(job.result) + (cloud * job.table_rows + first) * channels;
  Sum<T>* sums = static_cast<Sum<T>*>(kInPlace ? result : scratch);
  std::memset(sums, 0, (end - first) * channels * sizeof(Sum<T>));
  const int64_t stop = (cloud + 1) * job.list_rows * kFan;
  for (int64_t block = cloud * job.list_rows * kFan; block < stop; block += kBlock) {
    // Picking this task's entries first spares a branch that cannot be predicted.
    int64_t owned[kBlock], count = 0;
    for (int64_t entry = block; entry < lesser(block + kBlock, stop); ++entry) {
      owned[count] = entry;
      count += std::uint64_t(index_at(job, entry) - first) < std::uint64_t(end - first);
    }
    for (int64_t turn = 0; turn < count; ++turn) {
      const int64_t entry = owned[turn], later = owned[lesser(turn + kRowsAhead, count - 1)];
      prefetch_range(list + later / kFan * channels, 0, fetched * sizeof(T));
      prefetch_range(sums + (index_at(job, later) - first) * channels, 0, fetched * sizeof(Sum<T>));
      const T* from = list + entry / kFan * channels;
      Sum<T>* to = sums + (index_at(job, entry) - first) * channels;
      const Sum<T> weight = kFan == 1 ? 1 : static_cast<const Sum<T>*>(job.weights)[entry];
      in_vectors<T>(channels, [&](int64_t at, auto width) {
        constexpr int kN = decltype(width)::value;
        store(to + at, widen<kN>(to + at) + weight * widen<kN>(from + at));
      });
    }
  }
  if constexpr (!kInPlace) narrow_all(result, sums, (end - first) * channels);
}

void interpolate_rows(const RowJob& job, int64_t first, int64_t end) {
  with_float(job.dtype, [&](auto item) { interpolate_as<decltype(item)>(job, first, end); });
}

void dot_rows(const RowJob& job, int64_t first, int64_t end) {
  with_float(job.dtype, [&](auto item) { dot_as<decltype(item)>(job, first, end); });
}

void scatter_rows(const RowJob& job, int64_t cloud, int64_t first, int64_t end, void* scratch) {
  with_float(job.dtype, [&](auto item) {
    using T = decltype(item);
    (job.fan == 1 ? scatter_as<T, 1> : scatter_as<T, 3>)(job, cloud, first, end, scratch);
  });
}

}  // namespace
}  // namespace ms_ops
