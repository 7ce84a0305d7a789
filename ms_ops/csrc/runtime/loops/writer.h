// Results are assembled in a small buffer and leave it in whole cache lines. So the loops may
// store full vectors past the end of a piece, and a large result is written without being read.
#pragma once

#include "runtime/loops/simd.h"

namespace ms_ops {
namespace {

class Writer {
 public:
  explicit Writer(bool streaming) : streaming_(streaming) {}
  Writer(const Writer&) = delete;
  ~Writer() {
    emit(end_ - begin_);
    finish_streaming();
  }

  // Room for `count` items, at most kTileBytes, that belong at `to`; with kSlackBytes to spare.
  template <class T> MS_OPS_INLINE T* claim(T* to, int64_t count) {
    char* const target = reinterpret_cast<char*>(to);
    const int64_t used = end_ - begin_;
    if (target != target_ + used) {
      emit(used);
      restart(target, 0);
    } else if (used >= kBurstBytes) {
      const int64_t kept = reinterpret_cast<std::uintptr_t>(target) % kLineBytes;
      emit(used - kept);
      std::memcpy(buffer_, end_ - kLineBytes, kLineBytes);
      restart(target, kept);
    }
    T* room = reinterpret_cast<T*>(end_);
    end_ += count * sizeof(T);
    assert(end_ + kSlackBytes <= buffer_ + sizeof buffer_);
    return room;
  }

 private:
  // Enough lines to repay the bookkeeping of one emit.
  static constexpr int64_t kBurstBytes = 512;

  // New items start on a line, after the `kept` bytes that did not fill one.
  MS_OPS_INLINE void restart(char* target, int64_t kept) {
    end_ = buffer_ + kLineBytes;
    begin_ = end_ - kept;
    target_ = target - kept;
  }

  void emit(int64_t bytes) {
    if (bytes == 0) return;
    char* const target = target_;
    const char* const source = begin_;
    int64_t at = 0;
    if (streaming_ && bytes >= 4 * kLineBytes) {
      at = -reinterpret_cast<std::uintptr_t>(target) % kLineBytes;
      if (at) std::memcpy(target, source, at);
      const int64_t end = bytes - (bytes - at) % kLineBytes;
      for (; at < end; at += kVectorBytes) stream(target + at, load_lanes(source + at));
    }
    if (at < bytes) std::memcpy(target + at, source + at, bytes - at);
  }

  // Most tiles stay in the first page. Among streaming stores, one store across a page boundary
  // in each tile would halve the speed.
  alignas(4096) char buffer_[kLineBytes + kBurstBytes + kTileBytes + kSlackBytes];
  char *begin_ = buffer_ + kLineBytes, *end_ = begin_;
  char* target_ = nullptr;
  bool streaming_;
};

// Copies at least `bytes`, in steps of kStep: both sides need that much to spare.
template <int kStep> MS_OPS_INLINE void copy_over(void* to, const void* from, int64_t bytes) {
  static_assert(kStep <= kSlackBytes);
  int64_t at = 0;
  do {
    store(static_cast<char*>(to) + at, load<Vec<char, kStep>>(static_cast<const char*>(from) + at));
    // Keeps the compiler from turning this short loop into a call of memcpy.
    asm("" : "+r"(at));
  } while ((at += kStep) < bytes);
}

}  // namespace
}  // namespace ms_ops
