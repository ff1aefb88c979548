// The source of this sample: one finding of each certainty, and the records that format 3 adds.
#include <hip/hip_runtime.h>
#include <mpi.h>

#include <cstdio>
#include <thread>

constexpr int N = 16;
hipStream_t one, two;
int *a, *b, *pinned;
__constant__ int* edge;

__global__ void count_up(int* values) { values[threadIdx.x]++; }
__global__ void add_edge(int* to) { to[threadIdx.x] += edge[threadIdx.x]; }

void exchange(int* from, int* to) {
  MPI_Sendrecv(from, N, MPI_INT, 0, 0, to, N, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

void interior_beside_a_send() {
  int sink[N];
  hipLaunchKernelGGL(count_up, 1, N, 0, one, a);
  hipStreamSynchronize(one);
  hipLaunchKernelGGL(count_up, 1, N, 0, two, a + N);
  exchange(a, sink);
  hipStreamSynchronize(two);
}

void copy_under_a_kernel() {
  hipLaunchKernelGGL(add_edge, 1, N, 0, one, pinned);
  hipMemcpyAsync(b, a, N * sizeof(int), hipMemcpyDefault, two);
  hipDeviceSynchronize();
}

void event_then_send() {
  int sink[N];
  hipEvent_t done;
  hipEventCreate(&done);
  hipMemsetAsync(a, 1, N * sizeof(int), one);
  hipEventRecord(done, one);
  hipEventSynchronize(done);
  exchange(a, sink);
  hipStreamSynchronize(one);
}

void file_from_a_pending_memset() {
  FILE* file = fopen("out", "w");
  hipMemsetAsync(pinned + N, 0, N * sizeof(int), one);
  std::thread([file] { fwrite(pinned + N, sizeof(int), N, file); }).join();
  hipLaunchHostFunc(one, [](void*) {}, nullptr);
  hipStreamSynchronize(one);
  fclose(file);
}

int main() {
  MPI_Init(nullptr, nullptr);
  hipStreamCreateWithFlags(&one, hipStreamNonBlocking);
  hipStreamCreateWithFlags(&two, hipStreamNonBlocking);
  hipMalloc(&a, 2 * N * sizeof(int)), hipMalloc(&b, N * sizeof(int));
  hipHostMalloc(&pinned, 2 * N * sizeof(int));
  hipMemset(a, 0, 2 * N * sizeof(int)), hipMemset(b, 0, N * sizeof(int));
  hipMemset(pinned, 0, 2 * N * sizeof(int));
  hipMemcpyToSymbol(edge, &b, sizeof b);
  hipDeviceSynchronize();
  for (int step = 0; step < 4; step++) interior_beside_a_send(), copy_under_a_kernel();
  event_then_send();
  file_from_a_pending_memset();
  MPI_Finalize();
}
