// The kit's kernels, for HIP and CUDA alike. Run-time compilers have no headers to include.
// `coherence export` copies those that a reproducer needs.

typedef unsigned long long ticks_t;

#ifdef __HIP__
// Relaxed: an acquire or a fence would flush the caches under test.
__device__ inline void poke(unsigned* p, unsigned v) { __atomic_store_n(p, v, __ATOMIC_RELAXED); }
#else
__device__ inline void poke(unsigned* p, unsigned v) { *(volatile unsigned*)p = v; }
#endif

#ifdef __HIP__
__device__ inline ticks_t now() { return wall_clock64(); }
__device__ inline void nap() { __builtin_amdgcn_s_sleep(8); }
// Relaxed, as poke is.
__device__ inline unsigned peek(unsigned* p) { return __atomic_load_n(p, __ATOMIC_RELAXED); }
#else
__device__ inline ticks_t now() {
  ticks_t t;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t));
  return t;
}
__device__ inline void nap() {}
__device__ inline unsigned peek(unsigned* p) { return *(volatile unsigned*)p; }
#endif

// Holds its stream until the host sets flags[0]. flags[1]: 1 if it did, 2 if time ran out.
extern "C" __global__ void gate(unsigned* flags, ticks_t limit) {
  ticks_t start = now();
  while (!peek(flags)) {
    if (now() - start >= limit) return poke(flags + 1, 2);
    nap();
  }
  poke(flags + 1, 1);
}

extern "C" __global__ void flag(unsigned* where, unsigned value) { poke(where, value); }

// Word n of the buffer gets word + slope * n, so that data in the wrong place is wrong data.
extern "C" __global__ void fill(unsigned char* buffer, unsigned start, unsigned stop,
                                unsigned word, unsigned slope) {
  unsigned first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
  if ((start | stop) % 4 == 0)
    for (unsigned n = start / 4 + first; n < stop / 4; n += stride)
      ((unsigned*)buffer)[n] = word + slope * n;
  else
    for (unsigned n = start + first; n < stop; n += stride)
      buffer[n] = (word + slope * (n / 4)) >> n % 4 * 8;
}

extern "C" __global__ void copy(unsigned char* dst, const unsigned char* src, unsigned size) {
  unsigned first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
  if (((ticks_t)dst | (ticks_t)src | size) % 4 == 0)
    for (unsigned n = first; n < size / 4; n += stride) ((unsigned*)dst)[n] = ((unsigned*)src)[n];
  else
    for (unsigned n = first; n < size; n += stride) dst[n] = src[n];
}

// One block. Byte n must be what `fill` stores at n + shift.
// out[1] and out[2] bound the wrong bytes (out[2] is 0 if there are none), and out[3]
// is the word that holds the first. out[0] = serial comes last: a check that never ran is no pass.
extern "C" __global__ void check(const unsigned char* buffer, unsigned start, unsigned stop,
                                 unsigned word, unsigned slope, unsigned shift, unsigned* out,
                                 unsigned serial) {
  __shared__ unsigned low, high;
  if (threadIdx.x == 0) low = stop, high = 0;
  __syncthreads();
  unsigned first = stop, last = 0;
  if ((start | stop | shift) % 4 == 0) {
#pragma unroll 8
    for (unsigned n = start / 4 + threadIdx.x; n < stop / 4; n += blockDim.x)
      if (((const unsigned*)buffer)[n] != word + slope * n)
        first = first < 4 * n ? first : 4 * n, last = 4 * n + 4;
  } else {
    for (unsigned n = start + threadIdx.x; n < stop; n += blockDim.x)
      if (buffer[n] != ((word + slope * ((n + shift) / 4)) >> (n + shift) % 4 * 8 & 255))
        first = first < n ? first : n, last = n + 1;
  }
  if (last) atomicMin(&low, first), atomicMax(&high, last);
  __syncthreads();
  if (threadIdx.x) return;
  unsigned found = 0;
  for (unsigned n = low; n < high && n < low + 4; n++) found |= (unsigned)buffer[n] << n % 4 * 8;
  out[1] = low, out[2] = high, out[3] = found;
  __threadfence_system();
  poke(out, serial);
}
