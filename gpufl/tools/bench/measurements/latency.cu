// The table consists of 128-byte lines, each of which starts with the address of another.

struct alignas(128) Line {
  const Line* next;
};

struct Lap {
  unsigned long long cycles, nanoseconds, line;
};

extern "C" __global__ void link_lines(Line* table, const unsigned* successors, unsigned lines) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < lines) table[at].next = table + successors[at];
}

// The loaded value is the next address as it is, so no arithmetic adds to the latency.
__device__ __forceinline__ const Line* follow(const Line* line, unsigned hops) {
#pragma unroll 16
  for (unsigned hop = 0; hop < hops; ++hop) {
    asm volatile("ld.global.ca.u64 %0, [%0];" : "+l"(line)::"memory");
  }
  return line;
}

__device__ __forceinline__ unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  return now;
}

// Runs in a single thread. The untimed hops are in the same launch, since a launch empties L1.
extern "C" __global__ void chase(const Line* table, unsigned untimed_hops, unsigned hops_per_lap,
                                 unsigned lap_count, Lap* laps) {
  const Line* line = follow(table, untimed_hops);
#pragma unroll 1
  for (unsigned lap = 0; lap < lap_count; ++lap) {
    const unsigned long long first_ns = nanoseconds(), first_cycle = clock64();
    line = follow(line, hops_per_lap);
    const unsigned long long last_cycle = clock64(), last_ns = nanoseconds();
    laps[lap] = {last_cycle - first_cycle, last_ns - first_ns, (unsigned long long)(line - table)};
  }
}
