// Fused multiply-adds on the CUDA cores. Each type is compiled alone, with its key as a macro.
// The 16-bit types come in pairs, and in PTX, since NVRTC may have no headers for them.

#if defined(vector_fp64)
using Word = double;
#elif defined(vector_fp32)
using Word = float;
#else
using Word = unsigned;
#endif

__device__ __forceinline__ Word multiply_add(Word a, Word b, Word c) {
  Word result;
#if defined(vector_fp64)
  asm("fma.rn.f64 %0, %1, %2, %3;" : "=d"(result) : "d"(a), "d"(b), "d"(c));
#elif defined(vector_fp32)
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
#elif defined(vector_fp16)
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
#else
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
#endif
  return result;
}

constexpr int chains = 8, unrolled = 64;

// With c near -1.8, x * x + c wanders between -2 and 2 for ever. A linear step would settle on
// one value, and draw less power than real data does. `seeds` has a row of c, then one per chain.
extern "C" __global__ void multiply_adds(const Word* seeds, unsigned steps, Word* results) {
  const Word c = seeds[threadIdx.x];
  Word x[chains];
#pragma unroll
  for (int chain = 0; chain < chains; ++chain) {
    x[chain] = seeds[(chain + 1) * blockDim.x + threadIdx.x];
  }
#pragma unroll 1
  for (unsigned step = 0; step < steps; step += unrolled) {
#pragma unroll
    for (int at = 0; at < unrolled * chains; ++at) {
      x[at % chains] = multiply_add(x[at % chains], x[at % chains], c);
    }
  }
#pragma unroll
  for (int chain = 1; chain < chains; ++chain) x[0] = multiply_add(x[0], x[chain], c);
  results[blockIdx.x * blockDim.x + threadIdx.x] = x[0];
}
