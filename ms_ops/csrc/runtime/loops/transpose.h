// Transposes small matrices of items, of any one size.
#pragma once

#include "runtime/loops/simd.h"

namespace ms_ops {
namespace {

// Shuffles are cheapest within each group of 16 bytes.
template <class T> constexpr int kGroup = 16 / sizeof(T);

// Within each group of kN lanes, alternates the lanes of the lower (0) or upper (1) halves of a and
// b.
template <int kN, int kHalf, class V, int... kLane>
MS_OPS_INLINE V zip(V a, V b, std::integer_sequence<int, kLane...>) {
  return shuffle<(kLane / kN * kN + kHalf * kN / 2 + kLane % kN / 2 + kLane % 2 * kWidth<V>)...>(a,
                                                                                                 b);
}

template <int kFirst, class V, int... kLane>
MS_OPS_INLINE V every_other(V a, V b, std::integer_sequence<int, kLane...>) {
  return shuffle<(2 * kLane + kFirst)...>(a, b);
}

// Afterwards, the same group of each vector in turn holds that group's columns, one after another.
template <int kN, int kRows, class V> MS_OPS_INLINE void interleave(V (&rows)[kRows]) {
  constexpr std::make_integer_sequence<int, kWidth<V>> kAll;
  unrolled<__builtin_ctz(kRows)>([&](auto) MS_OPS_INLINED {
    V zipped[kRows];
    unrolled<kRows / 2>([&](auto k) MS_OPS_INLINED {
      zipped[2 * k] = zip<kN, 0>(rows[k], rows[k + kRows / 2], kAll);
      zipped[2 * k + 1] = zip<kN, 1>(rows[k], rows[k + kRows / 2], kAll);
    });
    unrolled<kRows>([&](auto k) MS_OPS_INLINED { rows[k] = zipped[k]; });
  });
}

template <int kHalf, class V, int... kLane>
MS_OPS_INLINE V same_halves(V a, V b, std::integer_sequence<int, kLane...>) {
  constexpr int kN = kWidth<V> / 2;
  return shuffle<(kHalf * kN + kLane % kN + kLane / kN * kWidth<V>)...>(a, b);
}

// For vectors of one or two groups.
template <int kRows, class V> MS_OPS_INLINE void transpose_square(V (&rows)[kRows]) {
  constexpr int kN = kGroup<Lane<V>>;
  if constexpr (kRows == kN) {
    interleave<kN>(rows);
  } else {
    V upper[kN], lower[kN];
    unrolled<kN>([&](auto k) MS_OPS_INLINED { upper[k] = rows[k], lower[k] = rows[kN + k]; });
    interleave<kN>(upper), interleave<kN>(lower);
    unrolled<kN>([&](auto k) MS_OPS_INLINED {
      rows[k] = same_halves<0>(upper[k], lower[k], std::make_integer_sequence<int, kRows>{});
      rows[kN + k] = same_halves<1>(upper[k], lower[k], std::make_integer_sequence<int, kRows>{});
    });
  }
}

// Stores piece kNumber, of kBytes, of a vector.
template <int kBytes, int kNumber, class V> MS_OPS_INLINE void store_piece(void* to, V value) {
  if constexpr (kBytes == 16) {
    const auto halves = (Vec<double, sizeof value / 8>)value;
    store(to, Vec<double, 2>{halves[2 * kNumber], halves[2 * kNumber + 1]});
  } else {
    using Piece = std::conditional_t<kBytes == 8, double,
                                     std::conditional_t<kBytes == 4, float, std::uint16_t>>;
    store(to, ((Vec<Piece, sizeof value / kBytes>)value)[kNumber]);
  }
}

// `count` matrices, `stride` items apart, each of `rows` rows that are `pitch` items apart.
struct Matrices {
  int64_t count, stride, rows, columns, pitch;
};

template <int kRows, int kColumns, bool kRagged, class T>
void transpose_in_blocks(T* to, const T* from, const Matrices shape) {
  constexpr int kN = kGroup<T>;
  using Block = Vec<T, (kColumns < kN ? kN : kColumns)>;
  static_assert(sizeof(Block) <= kSlackBytes && kRows * sizeof(T) <= kSlackBytes);
  const int64_t rows = shape.rows, columns = shape.columns;
  int64_t offsets[kRows];
  for (int k = 0; k < kRows; ++k) offsets[k] = lesser<int64_t>(k, rows - 1) * shape.pitch;
  const auto move_block = [&](int64_t row, int64_t column) MS_OPS_INLINED {
    Block block[kRows];
    const T* source = from + row * shape.pitch + column;
    unrolled<kRows>([&](auto k) MS_OPS_INLINED { block[k] = load<Block>(source + offsets[k]); });
    interleave<kN>(block);
    T* target = to + column * rows + row;
    unrolled<kColumns>([&](auto k) MS_OPS_INLINED {
      constexpr int kAt = decltype(k)::value, kPieces = kN / kRows;
      if (kRagged && kAt > 0 && column + kAt >= columns) return;
      store_piece<kRows * sizeof(T), kAt / kN * kPieces + kAt % kPieces>(target + kAt * rows,
                                                                         block[kAt % kN / kPieces]);
    });
  };
  // The last block each way steps back over its neighbour rather than past the edge.
  const int64_t last_row = greater<int64_t>(0, rows - kRows);
  for (int64_t matrix = 0; matrix < shape.count; ++matrix) {
    if constexpr (kRagged) {
      // With so few columns, the inner loop is better spent on the rows.
      for (int64_t column = 0; column < columns; column += kColumns) {
        for (int64_t row = 0; row < last_row; row += kRows) move_block(row, column);
        move_block(last_row, column);
      }
    } else {
      // A few rows at a time: rows a page apart share a set of the cache, which holds about eight.
      for (int64_t down = 0; down < rows; down += kRows) {
        for (int64_t across = 0; across < columns; across += kColumns) {
          move_block(lesser(down, last_row), lesser(across, columns - kColumns));
        }
      }
    }
    from += shape.stride;
    to += rows * columns;
  }
}

template <int kRows, class T>
MS_OPS_INLINE void transpose_by_rows(T* to, const T* from, const Matrices& shape) {
  constexpr int kFitting = kRows < kGroup<T> ? kRows : kGroup<T>;
  // The stores are the limit, so wider vectors would gain nothing.
  constexpr int kWide = kLanes<float> < 8 ? 4 : sizeof(T) == 8 ? 4 : 8;
  shape.columns >= kWide ? transpose_in_blocks<kFitting, kWide, false>(to, from, shape)
                         : transpose_in_blocks<kFitting, 4, true>(to, from, shape);
}

// Writes the transposes end to end. It may pass the ends of `from` and `to` by kSlackBytes.
template <class T> MS_OPS_INLINE void transpose(T* to, const T* from, const Matrices& shape) {
  if (shape.rows <= 2) return transpose_by_rows<2>(to, from, shape);
  if (shape.rows <= 4) return transpose_by_rows<4>(to, from, shape);
  transpose_by_rows<8>(to, from, shape);
}

// As one matrix of `transpose`, in squares of whole vectors. Row r starts at row_at(r).
template <class T, class RowAt>
MS_OPS_APART void transpose_squares(T* to, int64_t rows, int64_t columns, const RowAt row_at) {
  constexpr int kN = kLanes<T> < 16 ? kLanes<T> : 16;
  for (int64_t next = 0; next < rows; next += kN) {
    // The last square steps back over its neighbour rather than past the edge.
    const int64_t down = greater<int64_t>(lesser(next, rows - kN), 0);
    const T* starts[kN];
    for (int k = 0; k < kN; ++k) starts[k] = row_at(lesser(down + k, rows - 1));
    for (int64_t across = 0; across < columns; across += kN) {
      Vec<T, kN> square[kN];
      unrolled<kN>([&](auto k)
                       MS_OPS_INLINED { square[k] = load<Vec<T, kN>>(starts[k] + across); });
      if constexpr (kN <= 2 * kGroup<T>) transpose_square(square);
      if constexpr (kN > 2 * kGroup<T>) interleave<kN>(square);
      T* target = to + across * rows + down;
      const int64_t left = columns - across;
      unrolled<kN>([&](auto k) MS_OPS_INLINED {
        if (k < left) store(target, square[k]), target += rows;
      });
    }
  }
}

// Spreads the columns of a packed matrix with many rows: column c goes to row_at(c). It reads and
// writes as if the rows were a multiple of kLanes, and reads kSlackBytes more.
template <class T, class RowAt>
MS_OPS_APART void spread_columns(const T* from, int64_t rows, int64_t columns, const RowAt row_at) {
  constexpr int kN = kGroup<T>, kPieces = kVectorBytes / 16;
  const int64_t stride = kN * columns * sizeof(T);
  for (int64_t down = 0; down < rows; down += kLanes<T>, from += kLanes<T> * columns) {
    for (int64_t across = 0; across < columns; across += kN) {
      Vec<T> block[kN];
      unrolled<kN>([&](auto k) MS_OPS_INLINED {
        const T* first = from + k * columns + across;
        if constexpr (kPieces == 1) block[k] = load_lanes(first);
        if constexpr (kPieces > 1) block[k] = (Vec<T>)load_pieces<kPieces, 16>(first, stride);
      });
      interleave<kN>(block);
      unrolled<kN>([&](auto k) MS_OPS_INLINED {
        if (k == 0 || across + k < columns) store(row_at(across + k) + down, block[k]);
      });
    }
  }
}

}  // namespace
}  // namespace ms_ops
