// Uninitialised working memory.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory>

namespace ms_ops {

// A large index is read at random. On huge pages it costs fewer faults and address translations.
template <class T> std::unique_ptr<T[]> allocate(std::int64_t count) {
  constexpr std::uintptr_t kHugePage = 2 << 20;
  std::unique_ptr<T[]> items(new T[count]);
  const auto address = reinterpret_cast<std::uintptr_t>(items.get());
  const std::uintptr_t begin = (address + kHugePage - 1) / kHugePage * kHugePage;
  const std::uintptr_t end = (address + count * sizeof(T)) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  return items;
}

}  // namespace ms_ops
