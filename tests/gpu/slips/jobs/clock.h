// What clock.py is to the jobs in Python.
#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

struct Clock {
  Clock() {
    const char* path = std::getenv("TURN_FILE");
    std::puts("ready");
    std::fflush(stdout);
    flock(open(path ? path : "/dev/null", O_RDONLY), LOCK_EX);
  }

  ~Clock() {
    for (size_t at = 0; at < ends.size(); ++at) std::printf("%c%ld", at ? ',' : '[', ends[at]);
    std::puts("]");
  }

  void tick() { ends.push_back(std::chrono::steady_clock::now().time_since_epoch().count()); }

  std::vector<long> ends;
};
