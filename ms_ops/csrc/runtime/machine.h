// What the kernels need to know about the CPU that they run on.
#pragma once

#include "runtime/jobs.h"

namespace ms_ops {

// The loops of the widest instruction set that this CPU runs.
const Loops& loops();

// For loops that lose by width, such as those that wait at each step for the least of the lanes.
const Loops& loops_up_to_avx2();

// The bytes of data that one cache of this level, from 1 to 3, holds.
int64_t cache_bytes(int level);

// Whether a result should bypass the cache: true when it would be evicted before anyone reads it.
bool should_stream(int64_t read_bytes, int64_t written_bytes);

}  // namespace ms_ops
