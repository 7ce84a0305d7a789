// What the kernels need to know about the CPU that they run on.
#pragma once

#include "jobs.h"

namespace ms_ops {

// The loops of the widest instruction set that this CPU runs.
const Loops& loops();

// The same, but no wider than AVX2. For loops that wait at each step for the least or greatest of
// a vector's lanes, which takes longer in a wider vector.
const Loops& low_latency_loops();

// Whether a result should bypass the cache: true when it would be evicted before anyone reads it.
bool should_stream(int64_t read_bytes, int64_t written_bytes);

}  // namespace ms_ops
