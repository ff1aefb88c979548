// Kernels that signal the CPU while they run, and atomics. They are compiled after kernels.cu, and
// only for a run that needs them. `publish` and `consume` run as one block.

// flags[0]: set by the host. flags[1]: 1 if it was, 2 if time ran out. flags[2]: set by the kernel.
__device__ inline void raise_and_hold(unsigned* flags, ticks_t limit) {
  __syncthreads();
  if (threadIdx.x == 0) {
    poke(flags + 2, 1);
    ticks_t start = now();
    while (!peek(flags) && now() - start < limit) nap();
    poke(flags + 1, peek(flags) ? 1 : 2);
  }
  __syncthreads();
}

// Stores as `fill` does, and then a flag. It keeps running, because the end of a kernel flushes caches.
extern "C" __global__ void publish(unsigned char* buffer, unsigned start, unsigned stop,
                                   unsigned word, unsigned slope, unsigned fence, unsigned* flags,
                                   ticks_t limit) {
  for (unsigned n = start + threadIdx.x; n < stop; n += blockDim.x)
    buffer[n] = (word + slope * (n / 4)) >> n % 4 * 8;
  if (fence) {
    __threadfence_system();
    __syncthreads();
    __threadfence_system();  // the thread that sets the flag releases the others' stores too
  }
  raise_and_hold(flags, limit);
}

// Copies once the host has set its flag. Without `waits`, it copies before the host begins.
// With `cached` it copies beforehand too, which brings the old bytes into its caches.
extern "C" __global__ void consume(unsigned char* dst, unsigned char* src, unsigned size,
                                   unsigned fence, unsigned waits, unsigned cached,
                                   unsigned* flags, ticks_t limit) {
  if (cached || !waits)
    for (unsigned n = threadIdx.x; n < size; n += blockDim.x) dst[n] = src[n];
  raise_and_hold(flags, limit);
  if (!waits) return;
  if (fence) {
    __threadfence_system();
    __syncthreads();
    __threadfence_system();
  }
  for (unsigned n = threadIdx.x; n < size; n += blockDim.x) dst[n] = src[n];
}

// Each block adds `amount` to every word. kind 0: as an integer; 1: as a float; 2: as a float, by
// the instruction that -munsafe-fp-atomics chooses on AMD's GPUs.
extern "C" __global__ void add(unsigned* words, unsigned count, unsigned amount, unsigned kind) {
  for (unsigned n = threadIdx.x; n < count; n += blockDim.x) {
    if (kind == 0) atomicAdd(words + n, amount);
#if defined(__gfx90a__)  // where ROCm 5's hiprtc makes a safe loop of unsafeAtomicAdd
    else if (kind == 2) __builtin_amdgcn_global_atomic_fadd_f32((float*)words + n, (float)amount);
#elif defined(__HIP__)
    else if (kind == 2) unsafeAtomicAdd((float*)words + n, (float)amount);
#endif
    else atomicAdd((float*)words + n, (float)amount);
  }
}
