// null_stream_orders[first=blocking,second=null,then=upload,size=64]
// The null stream and blocking streams must wait for each other, for each kind of work. Under CUDA
// 13.0 a small upload from pinned memory does not wait.
//
//   1. kernel(stream1, write=buf0)
//   2. cudaMemcpyAsync(buf1, buf0, null)
//
// These steps are ordered: wrong data is a bug in the runtime, the driver or MPI.
//   Conflict 1: step 1 (kernel) writes buf0, and step 2 (cudaMemcpyAsync) reads it. By the
//       contract, the null stream and blocking streams wait for each other's earlier work
//       (documented: CUDA runtime API, Stream synchronization behavior).
// A delayed trial holds a conflict's earlier step back until the later step is done, or until a
// time limit passes. It usually does so with a spinning kernel, the gate. An ordinary trial has no
// delay. The test's calls are in steps(), near the end of the file.
//
// Build: nvcc -x cu -arch=native -std=c++17 -O2 repro.cpp -o repro
// Run:   ./repro [GATED_TRIALS [NATURAL_TRIALS [GATE_MS]]]
//        By default it runs 20 delayed trials for each conflict and 2000 ordinary trials, and a
//            delay lasts at most 50 ms.
// Cray:  srun -N 1 -n 1 --gpus-per-node=1 ./repro
// Exit:  0 right data, 1 wrong data, 2 bad usage, 3 cannot run here, 4 a call failed

#include <cuda_runtime.h>
#include <sys/mman.h>
#include <unistd.h>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

typedef unsigned long long ticks_t;

__device__ inline void poke(unsigned* p, unsigned v) { *(volatile unsigned*)p = v; }

__device__ inline ticks_t now() {
  ticks_t t;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t));
  return t;
}
__device__ inline void nap() {}
__device__ inline unsigned peek(unsigned* p) { return *(volatile unsigned*)p; }

// Holds its stream until the host sets flags[0]. flags[1]: 1 if it did, 2 if time ran out.
__global__ void gate(unsigned* flags, ticks_t limit) {
  ticks_t start = now();
  while (!peek(flags)) {
    if (now() - start >= limit) return poke(flags + 1, 2);
    nap();
  }
  poke(flags + 1, 1);
}

__global__ void flag(unsigned* where, unsigned value) { poke(where, value); }

// Word n of the buffer gets word + slope * n, so that data in the wrong place is wrong data.
__global__ void fill(unsigned char* buffer, unsigned start, unsigned stop,
                                unsigned word, unsigned slope) {
  unsigned first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
  if ((start | stop) % 4 == 0)
    for (unsigned n = start / 4 + first; n < stop / 4; n += stride)
      ((unsigned*)buffer)[n] = word + slope * n;
  else
    for (unsigned n = start + first; n < stop; n += stride)
      buffer[n] = (word + slope * (n / 4)) >> n % 4 * 8;
}

// One block. Byte n must be what `fill` stores at n + shift.
// out[1] and out[2] bound the wrong bytes (out[2] is 0 if there are none), and out[3]
// is the word that holds the first. out[0] = serial comes last: a check that never ran is no pass.
__global__ void check(const unsigned char* buffer, unsigned start, unsigned stop,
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

typedef unsigned char* Bytes;
int me;  // this rank
int own_gpu;
int gpus;  // how many this rank can use
long trial;
int conflict;  // the conflict that this trial forces; 0 in an ordinary trial
bool warmed_up;  // the set-up and the warm-up trials are over
bool trial_counts;  // this trial could have gone wrong
bool wrong;  // this trial left wrong data

double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

[[noreturn]] void stop(const char* what, int status = 0) {
  fprintf(stderr, "%s: %s", warmed_up ? "error" : "cannot run here", what);
  fprintf(stderr, status ? " failed with status %d\n" : "\n", status);
  _exit(warmed_up ? 4 : 3);
}

#define OK(call) do { if (int status = (call)) stop(#call, status); } while (0)
// A crash during the warm-up means that this machine cannot run the test.
void on_crash(int) {
  const char text[] = "cannot run here: segmentation fault\n";
  if (write(2, text, sizeof text - 1)) {}
  _exit(3);
}

int gpu(int n) { return (own_gpu + n) % gpus; }
void use_gpu(int n) { OK(cudaSetDevice(gpu(n))); }

// A query can leave "not ready" as the last error.
bool is_no_error(cudaError_t last) { return last == cudaSuccess || last == cudaErrorNotReady; }

// Flags in coherent host memory, by which kernels and the CPU signal each other.
unsigned* new_flags(int count) {
  void* flags;
  OK(cudaHostAlloc(&flags, 4 * count, cudaHostAllocPortable | cudaHostAllocMapped));
  return (unsigned*)memset(flags, 0, 4 * count);
}

unsigned serial;  // a new value for each use of a flag
unsigned* drained;  // a flag for each stream

void wait_for_flag(unsigned* where, unsigned value) {
  double start = 0;
  while (__atomic_load_n(where, __ATOMIC_ACQUIRE) != value) {
    if (!start) start = seconds();
    if (seconds() - start > 30) stop("a kernel did not set its flag within 30 s");
  }
}

// Each stream sets a flag when it is idle, which also works if a synchronization returns early.
void wait_until_drained(int streams) {
  for (int n = 0; n < streams; n++) wait_for_flag(drained + n, serial);
}

// A long list of checks would take minutes to compile if these functions were inlined.
#define NOINLINE __attribute__((noinline))

// Each write stores a word that differs by step and trial. fillN is the old contents of bufN.
enum Write { fill0, fill1, step1 };
NOINLINE unsigned tag(Write n) {
  unsigned count = (n + 3 * (trial)) % 16129, powers[] = {5, 11, 13, 17}, word = 0;
  for (int b = 0; b < 4; b++) {
    unsigned base = (count + b * (count / 127)) % 127, shuffled = 1;
    while (powers[b]--) shuffled = shuffled * base % 127;
    word |= (1 + 2 * shuffled) << 8 * b;
  }
  return word;
}
const unsigned SLOPE = 0x9e3779b1;  // added from word to word, so that misplaced data is wrong

NOINLINE void cpu_fill(Bytes buffer, unsigned start, unsigned end, unsigned word, unsigned slope) {
  if ((start | end) % 4 == 0) for (unsigned n = start / 4; n < end / 4; n++) ((unsigned*)buffer)[n] = word + slope * n;
  else for (unsigned n = start; n < end; n++) buffer[n] = (word + slope * (n / 4)) >> n % 4 * 8;
}

// What a check expects: byte n is what a write of `word` and `slope` stores at n + moved.
struct Expected {
  const char* name;
  unsigned end, word, slope;
  int moved;
  unsigned byte(int n) const { return (word + slope * ((n + moved) >> 2)) >> ((n + moved) & 3) * 8 & 255; }
};

void report(Expected right, unsigned at, unsigned found) {
  static int reported;
  wrong = true;
  if (reported++) return;
  unsigned word = 0;
  for (unsigned n = at; n < right.end && n < at + 4; n++) word |= right.byte(n) << n % 4 * 8;
  fprintf(stderr, "first wrong value: %s, from byte %u, holds %08x instead of %08x\n",
          right.name, at, found, word);
}

NOINLINE void cpu_check(const char* name, Bytes buffer, unsigned start, unsigned end, unsigned word,
                        unsigned slope, int moved = 0) {
  Expected right = {name, end, word, slope, moved};
  unsigned at = start, found = 0;
  if ((start | moved) % 4 == 0)
    for (word += slope * (((int)at + moved) >> 2); at + 4 <= end && *(unsigned*)(buffer + at) == word; word += slope) at += 4;
  while (at < end && buffer[at] == right.byte(at)) at++;
  for (unsigned n = at; n < end && n < at + 4; n++) found |= (unsigned)buffer[n] << n % 4 * 8;
  if (at < end) report(right, at, found);
}

Expected pending_checks[1];
int pending_count;
unsigned* check_results;

NOINLINE void gpu_check(const char* name, Bytes buffer, unsigned start, unsigned end, unsigned word,
                        unsigned slope, int moved = 0) {
  unsigned words = (end - start + 3) / 4;
  check<<<1, words < 1024 ? words : 1024, 0, nullptr>>>(buffer, start, end, word + slope * (moved >> 2), slope,
                                                        moved & 3, check_results + 4 * pending_count, serial);
  pending_checks[pending_count++] = {name, end, word, slope, moved};
}

void read_gpu_checks() {
  for (int n = 0; n < pending_count; n++) {
    unsigned* result = check_results + 4 * n;
    wait_for_flag(result, serial);
    if (result[2]) report(pending_checks[n], result[1], result[3]);
  }
  pending_count = 0;
}

// The gate is a kernel that delays its stream. Setting gate_flags[0] opens it. gate_flags[1] is 0
// while it is closed, 1 once it was opened, and 2 if its time ran out.
unsigned* gate_flags;
double gate_seconds;
ticks_t gate_ticks;
bool ran_out_early;  // the gate ran out before the later step began
bool ran_out;  // the gate ran out before it was opened

unsigned gate_state() { return __atomic_load_n(gate_flags + 1, __ATOMIC_ACQUIRE); }
void close_gate(cudaStream_t stream) { gate<<<1, 1, 0, stream>>>(gate_flags, gate_ticks); }
void need_gate_closed() { if (gate_state()) ran_out_early = true; }
void open_gate() {
  ran_out = gate_state() == 2;
  __atomic_store_n(gate_flags, 1, __ATOMIC_RELEASE);
}

// Polls until the flag has this value, or until the gate is no longer closed.
void wait_while_closed(cudaStream_t stream, unsigned* where, unsigned value) {
  double start = seconds();
  while (__atomic_load_n(where, __ATOMIC_ACQUIRE) != value && !gate_state())
    if (!is_no_error(cudaStreamQuery(stream)) || seconds() - start > 30 + gate_seconds) stop("a stream is stuck");
}

// Waits for one stream, and makes no call that could wait for another stream.
void wait_for_stream(cudaStream_t stream) {
  flag<<<1, 1, 0, stream>>>(gate_flags + 2, ++serial);
  wait_while_closed(stream, gate_flags + 2, serial);
}

// Measures the GPU's clock against the host's, because the reported clock rate can be wrong.
void calibrate_gate() {
  auto timed = [](ticks_t ticks) {
    double start = seconds();
    gate_ticks = ticks;
    gate_flags[1] = 0;
    close_gate(nullptr);
    wait_for_flag(gate_flags + 1, 2);
    return seconds() - start;
  };
  ticks_t ticks = 1000;
  double before = 0, took = 0;
  // On a busy host a short gate can seem long, so go on until the time grows with the ticks.
  while (took < 0.02 || (took < 1 && (took < 3 * before || took > 5 * before))) {
    before = took;
    ticks *= 4;
    took = fmin(timed(ticks), timed(ticks));
  }
  gate_ticks = ticks * gate_seconds / took;
}

Bytes buf0;  // 64 bytes of pinned memory
Bytes buf1;  // 64 bytes of device memory
cudaStream_t stream1;

void set_up() {
  OK(cudaHostAlloc((void**)&buf0, 64, cudaHostAllocPortable | cudaHostAllocMapped));
  OK(cudaMalloc((void**)&buf1, 64));
  OK(cudaStreamCreateWithFlags(&stream1, cudaStreamDefault));
}

void prepare() {
  fill<<<1, 16, 0, nullptr>>>(buf1, 0, 64, tag(fill1), SLOPE);
  cpu_fill(buf0, 0, 64, tag(fill0), SLOPE);
  serial++;
  flag<<<1, 1, 0, nullptr>>>(drained, serial);
  OK(cudaDeviceSynchronize());
  wait_until_drained(1);
}

// ---------------------------------------------------------------------------------------------
// The test. The lines under `if (conflict ...)` make the delays; an ordinary trial skips them.
// ---------------------------------------------------------------------------------------------
void steps() {
  if (conflict == 1) close_gate(stream1);
  fill<<<1, 16, 0, stream1>>>(buf0, 0, 64, tag(step1), SLOPE);  // step 1
  if (conflict == 1) need_gate_closed();
  OK(cudaMemcpyAsync(buf1, buf0, 64, cudaMemcpyHostToDevice, nullptr));  // step 2
  if (conflict == 1) { wait_for_stream(nullptr); open_gate(); }
}

// The right values are those that the steps would leave if they ran one after another.
void finish_and_check() {
  serial++;
  flag<<<1, 1, 0, stream1>>>(drained, serial);
  flag<<<1, 1, 0, nullptr>>>(drained + 1, serial);
  OK(cudaDeviceSynchronize());
  wait_until_drained(2);
  gpu_check("buf1", buf1, 0, 64, tag(step1), SLOPE);
  cpu_check("buf0", buf0, 0, 64, tag(step1), SLOPE);
  OK(cudaDeviceSynchronize());
  read_gpu_checks();
}

struct Tally { long trials, wrong, ran_out, discarded; };
double start_time;  // the end of the warm-up
double first_wrong = INFINITY;  // in seconds after start_time

// Runs trials that force this conflict, or ordinary trials for 0. A trial counts once for each
// rank that could see it go wrong.
Tally run_trials(int which, long count) {
  Tally tally = {};
  for (conflict = which; count > 0; count--) {
    trial++;
    trial_counts = true;
    wrong = false;
    ran_out_early = ran_out = false;
    if (conflict) gate_flags[0] = gate_flags[1] = 0;
    prepare();
    steps();
    finish_and_check();
    if (ran_out_early && trial_counts && !wrong) {
      tally.discarded++;
      continue;
    }
    if (!trial_counts && !wrong) continue;
    tally.ran_out += ran_out;
    tally.trials++;
    tally.wrong += wrong;
    if (wrong && warmed_up && first_wrong == INFINITY) first_wrong = seconds() - start_time;
  }
  return tally;
}

int main(int argc, char** argv) {
  long settings[] = {20, 2000, 50};  // as in the usage line
  for (int n = 1; n < argc; n++) {
    char* rest;
    long number = strtol(argv[n], &rest, 10);
    if (n > 3 || *rest || rest == argv[n] || number < (n == 3) || number > 1000000000) {
      fprintf(stderr, "usage: %s [GATED_TRIALS [NATURAL_TRIALS [GATE_MS]]]\n", argv[0]);
      return 2;
    }
    settings[n - 1] = number;
  }
  if (cudaGetDeviceCount(&gpus) || !gpus) stop("no GPU was found");
  own_gpu = me % gpus;
  use_gpu(0);
  drained = new_flags(3);
  flag<<<1, 1, 0, nullptr>>>(drained, 0);
  if (cudaGetLastError()) stop("a kernel did not launch; build for this GPU model");
  OK(cudaDeviceSynchronize());
  check_results = new_flags(4);
  gate_flags = new_flags(4);
  gate_seconds = settings[2] / 1e3;
  calibrate_gate();
  // A first launch or message can load code and synchronize, so warm-up trials come first.
  auto old_handler = signal(SIGSEGV, on_crash);
  set_up();
  Tally warm_up = run_trials(0, 4), delayed = {};
  signal(SIGSEGV, old_handler);
  warmed_up = true;
  start_time = seconds();
  for (int n = 1; n <= 1; n++) {
    Tally t = run_trials(n, settings[0]);
    if (!me && (t.trials || !t.discarded))
      printf("conflict %d: %ld of %ld delayed trials gave wrong data; the delay timed out in %ld\n", n, t.wrong, t.trials, t.ran_out);
    if (!me && t.discarded)
      printf("conflict %d: %ld delayed trials were discarded, because the delay timed out before the later step: "
             "an earlier call waited for it, or GATE_MS is too short\n", n, t.discarded);
    delayed.trials += t.trials;
    delayed.wrong += t.wrong;
    delayed.ran_out += t.ran_out;
    delayed.discarded += t.discarded;
  }
  double start = seconds();
  Tally ordinary = run_trials(0, settings[1]);
  double rate = settings[1] / (seconds() - start);
  int code = warm_up.wrong || delayed.wrong || ordinary.wrong ? 1 : delayed.trials || ordinary.trials ? 0 : 3;
  if (!me) {
    char first[32] = "null";
    if (first_wrong != INFINITY) snprintf(first, sizeof first, "%.6f", first_wrong);
    if (code == 3) fprintf(stderr, "cannot run here: no trial counted\n");
    printf("%ld of %ld ordinary trials gave wrong data\n", ordinary.wrong, ordinary.trials);
    printf("{\"gated_trials\": %ld, \"gated_wrong\": %ld, \"gated_ran_out\": %ld, \"gated_discarded\": %ld, "
           "\"natural_trials\": %ld, \"natural_wrong\": %ld, \"warm_up_wrong\": %ld, \"natural_per_second\": %.1f, "
           "\"first_wrong_seconds\": %s}\n", delayed.trials, delayed.wrong, delayed.ran_out, delayed.discarded,
           ordinary.trials, ordinary.wrong, warm_up.wrong, rate, first);
    fflush(stdout);
  }
  return code;
}
