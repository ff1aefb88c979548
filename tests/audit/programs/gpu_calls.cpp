// Kernels, copies, graphs and threads, on one rank. Each scenario runs racy, then correct.
//
// In the racy form, the lines marked `earlier` and `later` are one finding: a race, or a possible
// race with the doubt that follows. A scenario with no marks has no finding in either form.
#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>

#ifdef __NVCC__
#include <cuda_runtime.h>
#include <nccl.h>
#define GPU(name) cuda##name
#define PER_THREAD(name) cuda##name##_ptsz
#define LAUNCH(kernel, on, ...) kernel<<<1, N, 0, on>>>(__VA_ARGS__)
#else
#include <hip/hip_runtime.h>
#include <rccl/rccl.h>
#define GPU(name) hip##name
#define PER_THREAD(name) hip##name##_spt
#define LAUNCH(kernel, on, ...) hipLaunchKernelGGL(kernel, 1, N, 0, on, __VA_ARGS__)
#endif

using Stream = GPU(Stream_t);
extern "C" int PER_THREAD(MemsetAsync)(void*, int, size_t, Stream);
extern "C" int PER_THREAD(StreamSynchronize)(Stream);

constexpr int N = 16;
constexpr size_t ROW = N * sizeof(int), BYTES = 4 * ROW;
constexpr auto ANY_WAY = GPU(MemcpyDefault);
bool racy;
Stream one, two;
int *a, *b, *pinned;

__global__ void count_up(int* values) { values[threadIdx.x]++; }
__global__ void count_up_through(int** table) { table[1][threadIdx.x]++; }
__global__ void copy(int* to, const int* from) { to[threadIdx.x] += from[threadIdx.x] + 1; }
__global__ void count_up_row(int* rows, int row, int step) { rows[row * N] += step + 1; }
__global__ void add_up(int* sum) { atomicAdd(sum, 1); }

template <class Body>
__global__ void for_each(Body body) {
  body(threadIdx.x);
}

void wait_unless_racy(Stream stream) {
  if (!racy) GPU(StreamSynchronize)(stream);
}

void send(int* values) {
  int sink[N];
  MPI_Sendrecv(values, N, MPI_INT, 0, 0, sink, N, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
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

void interior_beside_the_edge() {
  for (int step = 0; step < 20; step++) {
    LAUNCH(count_up, one, a);
    LAUNCH(count_up, two, a + N);
    GPU(StreamSynchronize)(one);
    send(a);
    GPU(StreamSynchronize)(two);
  }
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
  GPU(MemsetAsync)(b, 0, ROW, two);  // later: kernel-reads
}

void two_kernels_with_atomics() {
  LAUNCH(add_up, one, a);  // earlier
  wait_unless_racy(one);
  LAUNCH(add_up, two, a);  // later: atomics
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
  send(a);  // later: not-modelled
}

void rccl() {
  ncclUniqueId id;
  ncclComm_t comm;
  ncclGetUniqueId(&id);
  ncclCommInitRank(&comm, 1, id, 0);
  ncclAllReduce(b, a, N, ncclInt, ncclSum, comm, one);  // earlier
  send(b), send(a + N);
  wait_unless_racy(one);
  send(a);  // later
  GPU(StreamSynchronize)(one);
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
    GPU(MemsetAsync)(a, 2, ROW, two);  // later: threads
  }).join();
}

void cpu_reads_a_copy() {
  GPU(MemcpyAsync)(pinned, a, ROW, ANY_WAY, one);  // earlier
  wait_unless_racy(one);
  [[maybe_unused]] volatile int seen = pinned[0];  // later
}

void cpu_overwrites_a_source() {
  void* (*volatile fill)(void*, int, size_t) = memset;
  GPU(MemcpyAsync)(a, pinned, ROW, ANY_WAY, one);  // earlier
  wait_unless_racy(one);
  fill(pinned, 0, ROW);  // later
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
  send(plain);  // later: unmeasured
}

void rows_that_a_scalar_selects() {
  send(a);
  for (int row = 0; row < 2; row++) {
    for (int step = 0; step < 9; step++) LAUNCH(count_up_row, one, a, row, step);  // earlier
    if (row == 0) GPU(StreamSynchronize)(one);
    if (racy) send(a);  // later: varies
    GPU(StreamSynchronize)(one);
  }
}

// The end of the scenarios

void run_all() {
  for (auto scenario :
       {one_pack_for_several_buffers, pointer_in_an_argument, pointer_in_a_lambda,
        pointer_in_a_table, interior_beside_the_edge, edge_of_a_large_array, kernel_that_reads,
        two_kernels_with_atomics, kernel_then_copy_on_another_stream,
        receive_that_is_written_asynchronously, graph, kernel_in_a_graph, host_function, rccl,
        per_thread_stream, two_dimensions, streams_made_in_each_step, query_until_done,
        free_into_a_pool, another_thread, cpu_reads_a_copy, cpu_overwrites_a_source,
        cpu_reads_a_source, cpu_reads_what_a_kernel_writes, kernel_on_memory_from_malloc,
        rows_that_a_scalar_selects}) {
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
