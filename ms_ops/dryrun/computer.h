// Lets another process compute each launch. It shares the device's memory, as one file, and gets
// a line of JSON for each call. MS_OPS_DRYRUN_COMPUTER names the two descriptors: "memory,socket".
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>

struct Computer {
  int memory = -1, socket = -1;

  Computer() {
    const char* descriptors = std::getenv("MS_OPS_DRYRUN_COMPUTER");
    if (descriptors) std::sscanf(descriptors, "%d,%d", &memory, &socket);
  }
  explicit operator bool() const { return socket >= 0; }

  // The answer is one signed byte, and negative for a call that failed.
  int ask(const std::string& line) const {
    static std::mutex one_at_a_time;
    const std::lock_guard<std::mutex> lock(one_at_a_time);
    int8_t answer = -1;
    if (dprintf(socket, "%s\n", line.c_str()) < 0 || read(socket, &answer, 1) != 1) return -1;
    return answer;
  }
};

constexpr size_t kDeviceBytes = size_t{32} << 30;
extern "C" char* device_memory();
