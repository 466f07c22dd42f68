// A Jacobi iteration with Thrust, which makes a new vector on the device at every step.
#include <thrust/device_vector.h>
#include <thrust/transform.h>

#include "clock.h"

struct Mean {
  __device__ float operator()(float left, float right) const { return (left + right) / 2; }
};

void relax(const thrust::device_vector<float>& from, thrust::device_vector<float>& to) {
  thrust::transform(from.begin(), from.end() - 2, from.begin() + 2, to.begin() + 1, Mean());
}

int main(int arguments, char**) {
  Clock clock;
  const bool mended = arguments > 1;
  thrust::device_vector<float> field(1 << 28, 1), kept(field.size());
  for (int step = 0; step < 60; ++step) {
    if (mended) {
      relax(field, kept);
      relax(kept, field);
    } else {
      thrust::device_vector<float> scratch(field.size());  // slip
      relax(field, scratch);
      relax(scratch, field);
    }  // slip
    clock.tick();
  }
}
