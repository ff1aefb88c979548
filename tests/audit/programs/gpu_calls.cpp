// Kernels, copies, graphs and threads, on one rank. Each scenario runs racy, then correct.
//
// In the racy form, the lines marked `earlier` and `later` are one finding: a race, or else the
// certainty and the doubts that follow. A scenario with no marks has no finding in either form. One
// whose name begins with an API's has its finding there alone, and `cpu_` needs watchpoints.
#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>

#ifdef __NVCC__
#include <cuda_runtime.h>
#include <nccl.h>
#define GPU(name) cuda##name
#define PER_THREAD(name) cuda##name##_ptsz
#define NO_FENCE 0
#define LAUNCH_ROWS(kernel, rows, on, ...) kernel<<<rows, N, 0, on>>>(__VA_ARGS__)
#else
#include <hip/hip_runtime.h>
#include <rccl/rccl.h>
#define GPU(name) hip##name
#define PER_THREAD(name) hip##name##_spt
#define NO_FENCE hipEventDisableSystemFence
#define LAUNCH_ROWS(kernel, rows, on, ...) hipLaunchKernelGGL(kernel, rows, N, 0, on, __VA_ARGS__)
#endif
#define LAUNCH(kernel, on, ...) LAUNCH_ROWS(kernel, 1, on, __VA_ARGS__)

using Stream = GPU(Stream_t);
extern "C" int PER_THREAD(MemsetAsync)(void*, int, size_t, Stream);
extern "C" int PER_THREAD(StreamSynchronize)(Stream);

constexpr int N = 16;
constexpr size_t ROW = N * sizeof(int), BYTES = 4 * ROW;
constexpr auto ANY_WAY = GPU(MemcpyDefault);
bool racy;
Stream one, two;
int *a, *b, *pinned;
__constant__ int* in_constant_memory;
int* unseen;  // as a variable that no call names

__global__ void count_up(int* values) { values[threadIdx.x]++; }
__global__ void count_up_through(int** table) { table[1][threadIdx.x]++; }
__global__ void copy(int* to, const int* from) { to[threadIdx.x] += from[threadIdx.x] + 1; }
__global__ void count_up_row(int* rows, int row, int step) { rows[row * N] += step + 1; }
__global__ void add_up(int* sum) { atomicAdd(sum, 1); }
__global__ void store(int* values, int value) { values[threadIdx.x] = value; }
__global__ void set_word(int* word) { *word += threadIdx.x == 0; }
__global__ void fill_table(int** table, int* entry) { table[1] = entry; }
__global__ void copy_through(int** table) { ((int*)table)[N + threadIdx.x] = *table[1] + 1; }
__global__ void copy_from_constant(int* to) { to[threadIdx.x] = *in_constant_memory + 1; }
__global__ void store_unseen(int value) { unseen[threadIdx.x] = value; }

__global__ void count_up_every_fourth(int* values, int count) {
  for (int n = 4 * threadIdx.x; n < count; n += 4 * N) values[n]++;
}

template <class Body>
__global__ void for_each(Body body) {
  body(threadIdx.x);
}

void wait_unless_racy(Stream stream) {
  if (!racy) GPU(StreamSynchronize)(stream);
}

void send(int* values, int n = N) {
  int sink[N];
  MPI_Sendrecv(values, n, MPI_INT, 0, 0, sink, n, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

// Unlike `send`, it writes nothing, which a kernel that may touch anything could read.
void broadcast(int* values) { MPI_Bcast(values, N, MPI_INT, 0, MPI_COMM_SELF); }

void clear(int* values) {
  GPU(Memset)(values, 0, BYTES);
  GPU(DeviceSynchronize)();
}

__global__ void count_up_inside(int* w, int* x, int* y, int* z) {
  if (int n = threadIdx.x) w[n]++, x[n]++, y[n]++, z[n]++;
}

ncclComm_t communicator() {
  ncclUniqueId id;
  ncclComm_t comm;
  ncclGetUniqueId(&id);
  ncclCommInitRank(&comm, 1, id, 0);
  return comm;
}

// Scenarios

void one_pack_for_several_buffers() {
  for (int step = 0; step < 3; step++) {
    for (int* buffer : {a, b}) {
      LAUNCH(count_up, buffer == a ? one : two, buffer);  // earlier
    }
    GPU(StreamSynchronize)(one);
    send(a);
    wait_unless_racy(two);
    send(b);  // later
    GPU(StreamSynchronize)(two);
  }
}

void pointer_in_an_argument() {
  LAUNCH(count_up, one, a);  // earlier
  wait_unless_racy(one);
  send(a);  // later
}

void pointer_in_a_lambda() {
  auto body = [step = 3, to = a](int n) { to[n] += step; };
  LAUNCH(for_each<decltype(body)>, one, body);  // earlier
  wait_unless_racy(one);
  send(a);  // later
}

void pointer_in_a_table() {
  int* table[] = {nullptr, a};
  GPU(Memcpy)(b, table, sizeof table, ANY_WAY);
  GPU(DeviceSynchronize)();
  LAUNCH(count_up_through, one, (int**)b);  // earlier
  wait_unless_racy(one);
  send(a);  // later
}

void read_through_an_uploaded_table() {
  int* table[] = {nullptr, a};
  GPU(Memcpy)(b, table, sizeof table, ANY_WAY);
  GPU(DeviceSynchronize)();
  LAUNCH(copy_through, one, (int**)b);  // earlier
  send(pinned);
  wait_unless_racy(one);
  GPU(MemsetAsync)(a, 0, ROW, two);  // later: possible kernel-reads
}

void read_through_a_table_that_a_kernel_filled() {
  LAUNCH(fill_table, one, (int**)b, a);
  GPU(DeviceSynchronize)();
  LAUNCH(copy_through, one, (int**)b);  // earlier
  send(pinned);
  wait_unless_racy(one);
  GPU(MemsetAsync)(a, 0, ROW, two);  // later: possible kernel-reads
}

void read_through_constant_memory() {
  GPU(MemcpyToSymbol)(in_constant_memory, &a, sizeof a);
  GPU(DeviceSynchronize)();
  LAUNCH(copy_from_constant, one, b);  // earlier
  send(pinned);
  wait_unless_racy(one);
  GPU(MemsetAsync)(a, 0, ROW, two);  // later: possible kernel-reads
}

void no_pointer_and_a_write() {
  clear(unseen = a);
  LAUNCH(store_unseen, one, 1);  // earlier
  wait_unless_racy(one);
  send(a);  // later
}

void no_pointer_and_no_change() {
  clear(unseen = a);
  LAUNCH(store_unseen, one, 0);  // earlier
  wait_unless_racy(one);
  broadcast(a);  // later: possible unmeasured
}

void halo_that_stays_zero() {
  clear(a);
  for (int step = 0; step < 20; step++) {
    LAUNCH(store, one, a, 0);  // earlier
    wait_unless_racy(one);
    send(a);  // later: possible unmeasured
    GPU(StreamSynchronize)(one);
  }
}

// It is right, which only --confirm can show.
void interior_beside_the_edge() {
  for (int step = 0; step < 20; step++) {
    LAUNCH(count_up, one, a);  // earlier
    wait_unless_racy(one);
    LAUNCH(count_up, two, a + N);  // later: possible kernel-reads
    GPU(DeviceSynchronize)();
    LAUNCH(count_up, two, a + N);  // earlier
    wait_unless_racy(two);
    send(a);  // later: possible unmeasured
    GPU(StreamSynchronize)(two);
  }
}

void block_in_a_pool() {
  constexpr size_t COUNT = 16 << 20;
  int* pool;
  GPU(Malloc)(&pool, COUNT * sizeof(int));
  LAUNCH(count_up, one, pool + COUNT / 3);  // earlier
  wait_unless_racy(one);
  send(pool + COUNT / 3);  // later
  GPU(StreamSynchronize)(one);
  GPU(Free)(pool);
}

// It changes more runs of bytes than a sample lists.
void one_word_among_scattered_writes() {
  constexpr int COUNT = 1 << 14;
  int* values;
  GPU(Malloc)(&values, COUNT * sizeof(int));
  send(values + 400, 1);
  LAUNCH(count_up_every_fourth, one, values, COUNT);  // earlier
  wait_unless_racy(one);
  send(values + 400, 1);  // later
  GPU(StreamSynchronize)(one);
  GPU(Free)(values);
}

void edge_of_a_large_array() {
  constexpr size_t COUNT = 4 << 20;
  int* large;
  GPU(Malloc)(&large, COUNT * sizeof(int));
  for (int step = 0; step < 3; step++) {
    LAUNCH(count_up, one, large + COUNT / 4);  // earlier
    if (step == 0) GPU(StreamSynchronize)(one);
    wait_unless_racy(one);
    send(large + COUNT / 4);  // later
    GPU(StreamSynchronize)(one);
  }
  GPU(Free)(large);
}

void kernel_that_reads() {
  LAUNCH(copy, one, a, (const int*)b);  // earlier
  wait_unless_racy(one);
  GPU(MemsetAsync)(b, 0, ROW, two);  // later: possible kernel-reads
}

void two_kernels_with_atomics() {
  LAUNCH(add_up, one, a);  // earlier
  wait_unless_racy(one);
  LAUNCH(add_up, two, a);  // later: possible atomics
}

void kernel_then_copy_on_another_stream() {
  GPU(Event_t) event;
  GPU(EventCreate)(&event);
  LAUNCH(count_up, one, a);  // earlier
  GPU(EventRecord)(event, one);
  if (!racy) GPU(StreamWaitEvent)(two, event);
  GPU(MemcpyAsync)(b, a, ROW, ANY_WAY, two);  // later
  GPU(EventDestroy)(event);
}

// As a network card does, it fills the buffer while a kernel is being sampled.
int* filled_by_the_network;
__global__ void count_up_as_a_message_arrives(int* values) {
  values[threadIdx.x]++;
  filled_by_the_network[threadIdx.x]++;
}

void receive_that_is_written_asynchronously() {
  for (int step = 0; step < 6; step++) {
    int message[N] = {step};
    MPI_Request request;
    MPI_Irecv(filled_by_the_network = a, N, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    LAUNCH(count_up_as_a_message_arrives, one, b);
    MPI_Send(message, N, MPI_INT, 0, 0, MPI_COMM_SELF);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    GPU(StreamSynchronize)(one);
  }
}

void graph() {
  GPU(Graph_t) graph;
  GPU(GraphExec_t) executable;
  GPU(StreamBeginCapture)(one, GPU(StreamCaptureModeGlobal));
  LAUNCH(count_up, one, b);
  GPU(MemsetAsync)(a, 1, ROW, one);  // earlier
  if (GPU(StreamEndCapture)(one, &graph)) abort();
  send(a);
  GPU(GraphInstantiateWithFlags)(&executable, graph, 0);
  GPU(GraphLaunch)(executable, one);
  wait_unless_racy(one);
  send(a);  // later
  GPU(StreamSynchronize)(one);
  GPU(GraphExecDestroy)(executable), GPU(GraphDestroy)(graph);
}

void kernel_in_a_graph() {
  GPU(Graph_t) graph;
  GPU(GraphExec_t) executable;
  GPU(StreamBeginCapture)(one, GPU(StreamCaptureModeGlobal));
  LAUNCH(count_up, one, a);  // earlier
  if (GPU(StreamEndCapture)(one, &graph)) abort();
  GPU(GraphInstantiateWithFlags)(&executable, graph, 0);
  GPU(GraphLaunch)(executable, one);
  wait_unless_racy(one);
  send(a);  // later
  GPU(StreamSynchronize)(one);
  GPU(GraphExecDestroy)(executable), GPU(GraphDestroy)(graph);
}

void host_function() {
  static std::atomic<bool> reached;
  reached = false;
  GPU(MemsetAsync)(a, 1, ROW, one);  // earlier
  GPU(LaunchHostFunc)(one, [](void*) { reached = true; }, nullptr);
  while (!reached) usleep(100);
  wait_unless_racy(one);
  send(a);  // later: possible threads not-modelled
}

void host_function_with_a_condition_variable() {
  static std::mutex mutex;
  static std::condition_variable changed;
  static bool reached;
  auto signal = [](void*) {
    std::lock_guard<std::mutex> lock(mutex);
    reached = true;
    changed.notify_one();
  };
  std::unique_lock<std::mutex> lock(mutex);
  reached = false;
  GPU(MemsetAsync)(a, 1, ROW, one);
  GPU(LaunchHostFunc)(one, signal, nullptr);
  GPU(MemsetAsync)(b, 1, ROW, one);  // earlier
  changed.wait(lock, [] { return reached; });
  send(a);
  wait_unless_racy(one);
  send(b);  // later
}

void host_far_ahead_of_its_host_functions() {
  static std::atomic<bool> all_issued;
  all_issued = false;
  auto hold = [](void*) {
    while (!all_issued) usleep(100);
  };
  GPU(LaunchHostFunc)(one, hold, nullptr);
  for (int step = 0; step < 20; step++) {
    GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);
    GPU(LaunchHostFunc)(one, [](void*) { pinned[0]++; }, nullptr);
    GPU(MemcpyAsync)(a, pinned, ROW, ANY_WAY, one);
  }
  all_issued = true;
}

void rccl() {
  ncclComm_t comm = communicator();
  ncclAllReduce(b, a, N, ncclInt, ncclSum, comm, one);  // earlier
  send(b), send(a + N);
  wait_unless_racy(one);
  send(a);  // later
  GPU(StreamSynchronize)(one);
  ncclCommDestroy(comm);
}

void event_recorded_inside_an_rccl_group() {
  ncclComm_t comm = communicator();
  GPU(Event_t) event;
  GPU(EventCreate)(&event);
  ncclGroupStart(), ncclGroupStart();
  ncclSend(b, N, ncclInt, 0, comm, one);
  ncclRecv(a, N, ncclInt, 0, comm, one);  // earlier
  ncclGroupEnd();
  GPU(EventRecord)(event, one);
  ncclGroupEnd();
  if (!racy) GPU(EventRecord)(event, one);
  GPU(StreamWaitEvent)(two, event, 0);
  GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, two);  // later
  GPU(DeviceSynchronize)();
  ncclCommDestroy(comm);
}

void wait_issued_inside_an_rccl_group() {
  ncclComm_t comm = communicator();
  GPU(MemsetAsync)(b, 1, ROW, two);
  ncclGroupStart();
  ncclSend(b, N, ncclInt, 0, comm, one);
  ncclRecv(a, N, ncclInt, 0, comm, one);
  GPU(StreamSynchronize)(two);
  ncclGroupEnd();
  GPU(StreamSynchronize)(one);
  ncclCommDestroy(comm);
}

void rccl_after_a_group_that_was_only_simulated() {
  ncclComm_t comm = communicator();
  ncclGroupStart();
  ncclAllReduce(a, b, N, ncclInt, ncclSum, comm, two);
  ncclGroupSimulateEnd(nullptr);
  ncclAllReduce(b, a, N, ncclInt, ncclSum, comm, one);  // earlier
  wait_unless_racy(one);
  send(a);  // later
  GPU(StreamSynchronize)(one);
  ncclCommDestroy(comm);
}

void free_inside_an_rccl_group() {
  ncclComm_t comm = communicator();
  int* block;
  GPU(MallocAsync)(&block, ROW, one);
  GPU(StreamSynchronize)(one);
  ncclGroupStart();
  ncclAllReduce(block, a, N, ncclInt, ncclSum, comm, one);  // earlier
  if (racy) GPU(FreeAsync)(block, two);  // later
  ncclGroupEnd();
  if (!racy) GPU(FreeAsync)(block, one);
  GPU(DeviceSynchronize)();
  ncclCommDestroy(comm);
}

void per_thread_stream() {
  PER_THREAD(MemsetAsync)(a, 1, ROW, nullptr);  // earlier
  std::thread([] { PER_THREAD(StreamSynchronize)(nullptr); }).join();
  if (!racy) GPU(StreamSynchronize)(GPU(StreamPerThread));
  send(a);  // later
}

void two_dimensions() {
  GPU(Memcpy2DAsync)(a, 2 * ROW, b, ROW, ROW, 2, ANY_WAY, one);  // earlier
  send(a + N), send(a + 3 * N);
  wait_unless_racy(one);
  send(a + 2 * N);  // later
}

void streams_made_in_each_step() {
  for (int step = 0; step < 50; step++) {
    Stream stream;
    GPU(StreamCreate)(&stream);
    GPU(MemsetAsync)(a, step, ROW, stream);  // earlier
    wait_unless_racy(stream);
    send(a);  // later
    GPU(StreamSynchronize)(stream);
    GPU(StreamDestroy)(stream);
  }
}

void query_until_done() {
  GPU(MemsetAsync)(pinned, 1, ROW, one);  // earlier
  while (GPU(StreamQuery)(racy ? two : one)) usleep(100);
  send(pinned);  // later
}

void free_into_a_pool() {
  int* pooled;
  GPU(MallocAsync)(&pooled, ROW, one);
  GPU(StreamSynchronize)(one);
  GPU(MemsetAsync)(pooled, 1, ROW, two);  // earlier
  usleep(20000);
  wait_unless_racy(two);
  GPU(FreeAsync)(pooled, one);  // later
}

void another_thread() {
  GPU(MemsetAsync)(a, 1, ROW, one);  // earlier
  wait_unless_racy(one);
  std::thread([] {
    GPU(MemsetAsync)(a, 2, ROW, two);  // later
  }).join();
}

void thread_that_signals_with_an_atomic() {
  std::atomic<bool> done = false;
  std::thread worker([&] {
    GPU(MemsetAsync)(a, 1, ROW, one);  // earlier
    GPU(StreamSynchronize)(one);
    done = true;
  });
  while (!done) usleep(100);
  if (!racy) worker.join();
  send(a);  // later: possible threads
  if (racy) worker.join();
}

void hip_event_without_a_system_fence() {
  GPU(Event_t) event;
  GPU(EventCreateWithFlags)(&event, NO_FENCE);
  GPU(MemsetAsync)(a, 1, ROW, one);  // earlier
  GPU(EventRecord)(event, one);
  GPU(EventSynchronize)(event);
  wait_unless_racy(one);
  send(a);  // later: possible visibility no-fence
  GPU(EventDestroy)(event);
}

void cuda_copy_to_pageable_memory() {
  static int plain[N];
  GPU(MemcpyAsync)(plain, a, ROW, ANY_WAY, one);  // earlier
  wait_unless_racy(one);
  send(plain);  // later: note disputed
}

void cuda_closing_free() {
  int* values;
  GPU(Malloc)(&values, ROW);
  LAUNCH(count_up, one, values);  // earlier
  wait_unless_racy(one);
  GPU(Free)(values);  // later: note disputed
}

void file_written_from_a_pending_copy() {
  FILE* file = tmpfile();
  GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);  // earlier
  fwrite(pinned + N, 1, ROW, file);
  wait_unless_racy(one);
  fwrite(pinned, 1, ROW, file);  // later
  fclose(file);
}

void file_read_into_a_source() {
  FILE* file = fopen("/dev/zero", "r");
  GPU(MemcpyAsync)(a, pinned, ROW, ANY_WAY, one);  // earlier
  wait_unless_racy(one);
  if (read(fileno(file), pinned, ROW) < 0) abort();  // later
  fclose(file);
}

void cpu_reads_a_copy() {
  GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);  // earlier
  wait_unless_racy(one);
  [[maybe_unused]] volatile int seen = pinned[0];  // later
}

void cpu_reads_the_one_element_that_keeps_its_value() {
  for (int n = 0; n < N; n++) pinned[n] = 5 + n;
  LAUNCH(store, one, pinned, 5);  // earlier
  wait_unless_racy(one);
  pinned[2 * N] = pinned[0];  // later: possible unmeasured
}

void cpu_reads_the_inside_of_one_of_four_arrays() {
  int* rows[4];
  for (int*& row : rows) GPU(MallocHost)((void**)&row, ROW), memset(row, 0, ROW);
  for (int step = 0; step < 8; step++) {
    LAUNCH(count_up_inside, one, rows[0], rows[1], rows[2], rows[3]);  // earlier
    if (step % 4 == 3) {
      wait_unless_racy(one);
      for (int n = 1; n < N; n++) pinned[0] += rows[3][n];  // later
    }
    GPU(StreamSynchronize)(one);
  }
  for (int* row : rows) GPU(FreeHost)(row);
}

void cpu_in_the_second_of_two_host_functions() {
  auto look = [](void* row) {
    for (int n = 0; n < N; n++) ((volatile int*)row)[n];  // later
  };
  int* others[4];
  for (int*& other : others) GPU(MallocHost)((void**)&other, ROW);
  for (int half = 0; half < 2; half++) {
    Stream own = half ? two : one;
    GPU(MemcpyAsync)(pinned + half * N, a, ROW, ANY_WAY, own);  // earlier
    GPU(LaunchHostFunc)(racy ? one : own, look, pinned + half * N);
  }
  GPU(DeviceSynchronize)();
  for (int* other : others) GPU(FreeHost)(other);
}

void cpu_reads_what_a_thread_has_issued() {
  std::thread([] {
    GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);  // earlier
    wait_unless_racy(one);
  }).join();
  int sum = 0;
  for (int n = 0; n < N; n++) sum += ((volatile int*)pinned)[n];  // later
  [[maybe_unused]] volatile int seen = sum;
}

void cpu_overwrites_a_source() {
  void* (*volatile fill)(void*, int, size_t) = memset;
  GPU(MemcpyAsync)(a, pinned, ROW, ANY_WAY, one);  // earlier
  wait_unless_racy(one);
  fill(pinned, 0, ROW);  // later
}

void cpu_copies_a_copy() {
  void* (*volatile copy_bytes)(void*, const void*, size_t) = memcpy;
  int own[N];
  GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);  // earlier
  wait_unless_racy(one);
  copy_bytes(own, pinned, ROW);  // later
}

void cpu_measures_a_string() {
  size_t (*volatile length)(const char*) = strlen;
  clear(a), clear(pinned);
  GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);  // earlier
  wait_unless_racy(one);
  length((char*)pinned);  // later: note string
}

void cpu_polls_a_flag() {
  clear(pinned);
  for (int step = 1; step <= 6; step++) {
    LAUNCH(set_word, one, pinned);  // earlier
    wait_unless_racy(one);
    while (*(volatile int*)pinned < step) continue;  // later: possible flag
    GPU(StreamSynchronize)(one);
  }
}

void cpu_in_a_host_function_on_the_wrong_stream() {
  auto look = [](void*) {
    pinned[N] = pinned[0];  // later
  };
  GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);  // earlier
  GPU(LaunchHostFunc)(racy ? two : one, look, nullptr);
  GPU(StreamSynchronize)(two);
}

void cpu_in_a_host_function_before_an_upload() {
  static int* rates;
  auto compute = [](void*) {
    for (int n = 0; n < N; n++) rates[n] = 1;  // earlier
  };
  GPU(MallocHost)((void**)&rates, ROW);
  for (int step = 0; step < 8; step++) {
    GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);
    GPU(LaunchHostFunc)(one, compute, nullptr);
    GPU(MemcpyAsync)(b, rates, ROW, ANY_WAY, racy ? two : one);  // later: possible threads not-modelled
    GPU(DeviceSynchronize)();
    for (int row = 1; row < 4; row++) GPU(MemcpyAsync)(pinned + row * N, a, ROW, ANY_WAY, one);
    GPU(DeviceSynchronize)();
  }
  GPU(FreeHost)(rates);
}

void cpu_overwrites_what_it_has_downloaded() {
  GPU(Event_t) event;
  GPU(EventCreate)(&event);
  GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);
  GPU(EventRecord)(event, one);
  GPU(EventSynchronize)(event);
  GPU(MemcpyAsync)(b, pinned, ROW, ANY_WAY, one);  // earlier
  wait_unless_racy(one);
  for (int n = 0; n < N; n++) ((volatile int*)pinned)[n] = n;  // later
  GPU(EventDestroy)(event);
}

void cpu_reads_the_inside_of_a_large_array() {
  constexpr size_t COUNT = 1 << 18;
  int *large, sum = 0;
  GPU(MallocHost)((void**)&large, COUNT * sizeof(int));
  LAUNCH(count_up_row, one, large, int(COUNT / 4 / N), 0);  // earlier
  wait_unless_racy(one);
  for (size_t n = 0; n < COUNT; n++) sum += ((volatile int*)large)[n];  // later: possible flag
  [[maybe_unused]] volatile int seen = sum;
  GPU(StreamSynchronize)(one);
  GPU(FreeHost)(large);
}

void query_whose_answer_is_ignored() {
  LAUNCH(count_up, one, a);  // earlier
  GPU(StreamQuery)(one);
  wait_unless_racy(one);
  send(a);  // later
}

void poll_that_gives_up() {
  LAUNCH(count_up, one, a);  // earlier
  for (int tries = 0; tries < 3 && GPU(StreamQuery)(one); tries++) continue;
  wait_unless_racy(one);
  send(a);  // later
}

void poll_of_the_wrong_stream_that_falls_back_to_a_wait() {
  for (int step = 0; step < 3; step++) {
    LAUNCH(count_up, one, a);  // earlier
    LAUNCH(count_up_row, two, b, 0, step);
    int tries = 0;
    while (GPU(StreamQuery)(two) && ++tries < 3) continue;
    if (tries == 3) GPU(DeviceSynchronize)();
    wait_unless_racy(one);
    send(a);  // later
    GPU(DeviceSynchronize)();
  }
}

__global__ void copy_from_one_based(int* to, const int* from) {
  to[threadIdx.x] += from[threadIdx.x + 1] + 1;
}

void pointer_before_its_array() {
  LAUNCH(copy_from_one_based, one, a, (const int*)b - 1);  // earlier
  wait_unless_racy(one);
  GPU(MemsetAsync)(b, 0, ROW, two);  // later: possible kernel-reads
}

void cpu_reads_a_source() {
  GPU(MemcpyAsync)(a, pinned, ROW, ANY_WAY, one);
  [[maybe_unused]] volatile int seen = pinned[0];
}

void cpu_reads_what_a_kernel_writes() {
  LAUNCH(count_up, one, pinned);  // earlier
  wait_unless_racy(one);
  [[maybe_unused]] volatile int seen = pinned[0];  // later
}

void kernel_on_memory_from_malloc() {
  static int* plain = (int*)calloc(N, sizeof(int));
  send(plain);
  LAUNCH(count_up, one, plain);  // earlier
  wait_unless_racy(one);
  broadcast(plain);  // later: possible unmeasured
}

// The stand-in's HIP packs all arguments into one buffer, where only known addresses count.
void cuda_cpu_overwrites_a_variable_that_a_kernel_reads() {
  static int* plain = (int*)calloc(1 << 20, sizeof(int)) + 1024;
  LAUNCH(copy, one, a, (const int*)plain);  // earlier
  wait_unless_racy(one);
  *(volatile int*)plain = 1;  // later: possible kernel-reads
}

void rows_that_a_scalar_selects() {
  send(a);
  for (int row = 0; row < 2; row++) {
    for (int step = 0; step < 9; step++) LAUNCH(count_up_row, one, a, row, step);  // earlier
    if (row == 0) GPU(StreamSynchronize)(one);
    if (racy) send(a);  // later: possible varies
    GPU(StreamSynchronize)(one);
  }
}

__global__ void count_up_blocks(int* rows) { rows[blockIdx.x * N + threadIdx.x]++; }

void last_launch_with_a_smaller_grid() {
  for (int rows : {2, 2, 2, 1}) {
    LAUNCH_ROWS(count_up_blocks, rows, one, a);  // earlier
    if (rows == 2) GPU(StreamSynchronize)(one);
  }
  wait_unless_racy(one);
  send(a + N);  // later: possible varies
}

// The end of the scenarios

void run_all() {
  for (auto scenario :
       {one_pack_for_several_buffers, pointer_in_an_argument, pointer_in_a_lambda,
        pointer_in_a_table, read_through_an_uploaded_table,
        read_through_a_table_that_a_kernel_filled, read_through_constant_memory,
        no_pointer_and_a_write, no_pointer_and_no_change, halo_that_stays_zero,
        interior_beside_the_edge, block_in_a_pool, one_word_among_scattered_writes,
        edge_of_a_large_array, kernel_that_reads, two_kernels_with_atomics,
        kernel_then_copy_on_another_stream, receive_that_is_written_asynchronously, graph,
        kernel_in_a_graph, host_function, host_function_with_a_condition_variable,
        host_far_ahead_of_its_host_functions, rccl, per_thread_stream, two_dimensions,
        streams_made_in_each_step, query_until_done, free_into_a_pool, another_thread,
        thread_that_signals_with_an_atomic, hip_event_without_a_system_fence,
        cuda_copy_to_pageable_memory, cuda_closing_free, file_written_from_a_pending_copy,
        file_read_into_a_source, cpu_reads_a_copy, cpu_overwrites_a_source, cpu_copies_a_copy,
        cpu_measures_a_string, cpu_polls_a_flag, cpu_in_a_host_function_on_the_wrong_stream,
        cpu_reads_a_source, cpu_reads_what_a_kernel_writes, cpu_reads_what_a_thread_has_issued,
        cpu_overwrites_what_it_has_downloaded, cpu_reads_the_inside_of_a_large_array,
        query_whose_answer_is_ignored, pointer_before_its_array, kernel_on_memory_from_malloc,
        rows_that_a_scalar_selects, last_launch_with_a_smaller_grid,
        event_recorded_inside_an_rccl_group, wait_issued_inside_an_rccl_group, poll_that_gives_up,
        rccl_after_a_group_that_was_only_simulated, free_inside_an_rccl_group,
        poll_of_the_wrong_stream_that_falls_back_to_a_wait,
        cpu_reads_the_inside_of_one_of_four_arrays, cpu_in_the_second_of_two_host_functions,
        cpu_in_a_host_function_before_an_upload, cpu_reads_the_one_element_that_keeps_its_value,
        cuda_cpu_overwrites_a_variable_that_a_kernel_reads}) {
    GPU(Malloc)(&a, BYTES), GPU(Malloc)(&b, BYTES), GPU(MallocHost)((void**)&pinned, BYTES);
    scenario();
    GPU(DeviceSynchronize)();
    GPU(Free)(a), GPU(Free)(b), GPU(FreeHost)(pinned);
  }
}

void racy_forms() { racy = true, run_all(); }
void correct_forms() { racy = false, run_all(); }

int main() {
  MPI_Init(nullptr, nullptr);
  GPU(StreamCreateWithFlags)(&one, GPU(StreamNonBlocking));
  GPU(StreamCreateWithFlags)(&two, GPU(StreamNonBlocking));
  racy_forms();
  correct_forms();
  MPI_Finalize();
  return GPU(GetLastError)();
}
