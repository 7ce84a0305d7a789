// Results are assembled in a small buffer and leave it in whole cache lines. So the loops may
// store full vectors past the end of a piece, and a large result is written without being read.
#pragma once

#include "simd.h"

namespace ms_ops {
namespace {

class Writer {
 public:
  explicit Writer(bool streaming) : streaming_(streaming) {}
  Writer(const Writer&) = delete;
  ~Writer() {
    emit(used_);
    finish_streaming();
  }

  // Room for `count` items, at most kTileBytes, that belong at `to`; with a line to spare.
  template <class T> MS_OPS_INLINE T* claim(T* to, int64_t count) {
    char* target = reinterpret_cast<char*>(to);
    if (target != target_ + used_) {
      emit(used_);
      target_ = target;
      used_ = 0;
    } else if (used_ >= kBurstBytes) {
      const int64_t kept = reinterpret_cast<std::uintptr_t>(target) % kLineBytes;
      emit(used_ - kept);
      std::memcpy(buffer_, buffer_ + used_ - kept, kLineBytes);
      target_ = target - kept;
      used_ = kept;
    }
    T* room = reinterpret_cast<T*>(buffer_ + used_);
    used_ += count * sizeof(T);
    return room;
  }

 private:
  static constexpr int64_t kBurstBytes = 512;

  void emit(int64_t bytes) {
    if (bytes == 0) return;
    char* const target = target_;
    int64_t at = 0;
    if (streaming_ && bytes >= 4 * kLineBytes) {
      at = -reinterpret_cast<std::uintptr_t>(target) % kLineBytes;
      if (at) std::memcpy(target, buffer_, at);
      const int64_t end = bytes - (bytes - at) % kLineBytes;
      for (; at < end; at += kVectorBytes) stream(target + at, load_lanes(buffer_ + at));
    }
    if (at < bytes) std::memcpy(target + at, buffer_ + at, bytes - at);
  }

  alignas(kLineBytes) char buffer_[kBurstBytes + kTileBytes + kLineBytes];
  char* target_ = nullptr;
  int64_t used_ = 0;
  bool streaming_;
};

// Copies at least `bytes`, in steps of kStep: both sides need that much to spare.
template <int kStep> MS_OPS_INLINE void copy_over(void* to, const void* from, int64_t bytes) {
  int64_t at = 0;
  do {
    store(static_cast<char*>(to) + at, load<Vec<char, kStep>>(static_cast<const char*>(from) + at));
    // Keeps the compiler from turning this short loop into a call of memcpy.
    asm("" : "+r"(at));
  } while ((at += kStep) < bytes);
}

}  // namespace
}  // namespace ms_ops
