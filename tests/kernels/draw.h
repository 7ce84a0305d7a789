// A call with its answers, and the random parts from which each kind of call is made.
#pragma once

#include <random>

#include "harness.h"

using Answers = std::vector<std::vector<double>>;

struct Trial {
  Entry* entry;
  std::vector<Array> operands;
  // The values of the last operands, which are the results.
  std::function<Answers(const std::vector<Array>&)> answers;
  // The error allowed, as a share of the largest answer or 1. At 0, every bit must agree.
  double tolerance = 0;
};

struct Draw {
  // `scale` stretches the longest extents, to reach threads, tiles and trees.
  Draw(Choose choices, int64_t stretch)
      : choose(std::move(choices)), scale(stretch), values(choose(256)) {}

  std::string pick(std::initializer_list<const char*> names) {
    return names.begin()[choose(names.size())];
  }
  std::string any_float() { return pick({"float32", "float16", "bfloat16", "float64"}); }
  int64_t extent(int64_t most) {
    return choose(3) ? 1 + choose(most) : 1 + choose(std::min<int64_t>(most, 4));
  }

  // Ordinary numbers, or any bits at all: NaN, inf and subnormals too.
  Array noise(const std::string& dtype, const Shape& shape) {
    Array array(dtype, shape);
    const bool tame = choose(3);
    for (char& byte : array.bytes) byte = char(values());
    for (int64_t top = array.item() - 1; tame && top < int64_t(array.bytes.size());
         top += array.item()) {
      array.bytes[top] = char((array.bytes[top] & 0x80) | 0x3F);
    }
    return array;
  }

  Array between(const std::string& dtype, const Shape& shape, double low, double high) {
    Array array(dtype, shape);
    for (int64_t at = 0; at < array.size(); ++at)
      array.set(at, low + (high - low) * values() / 4294967296.0);
    return array;
  }

  Array integers(const Shape& shape, int64_t least, int64_t count) {
    Array array(pick({"int32", "int64"}), shape);
    for (int64_t at = 0; at < array.size(); ++at) array.set(at, least + values() % count);
    return array;
  }

  Choose choose;
  int64_t scale;
  std::mt19937 values;
};
