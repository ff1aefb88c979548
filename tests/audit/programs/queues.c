// OpenACC's routines and clauses, and directives beside HIP:   queues racy|fixed NAME...
// Each function is right if it is fixed, and otherwise lacks one ordering. The last three are for
// OpenMP too.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _OPENACC
#include <openacc.h>
#endif

int hipMalloc(void **, size_t), hipMemsetAsync(void *, int, size_t, void *);
int hipStreamCreate(void **), hipStreamSynchronize(void *), hipDeviceSynchronize(void);

enum { N = 1024, BYTES = N * sizeof(double) };
static int fixed, step;
static double *a, *raw, got[N];
static void *stream;

static void swap(double *from) {
  MPI_Sendrecv(from, N, MPI_DOUBLE, 0, 0, got, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF,
               MPI_STATUS_IGNORE);
}

static void fill(double *to, int queue) {
  int value = step;
#pragma acc parallel loop present(to[0:N]) async(queue) num_gangs(2) vector_length(32)
  for (int i = 0; i < N; i++) to[i] = value;
}

static void fill_raw(double *to) {
  int value = step;
#pragma acc parallel loop deviceptr(to) async(7)
#pragma omp target is_device_ptr(to) nowait
  for (int i = 0; i < N; i++) to[i] = value;
}

#ifdef _OPENACC
static void routines(void) {
  fill(a, 1);
  acc_wait_async(1, 2);
  acc_update_self_async(a, BYTES, 2);
  acc_wait(fixed ? 2 : 1);
  swap(a);
}

static void test_of_a_queue(void) {
  fill(a, 1);
  while (!acc_async_test(1) && fixed) continue;
  swap(acc_deviceptr(a));
}

static void all_queues_in_one(void) {
  fill(a, 1);
  if (fixed) {
#pragma acc wait async(3)
  }
#pragma acc wait(2, 3)
  swap(acc_deviceptr(a));
}

static void wait_clause_of_a_kernel(void) {
  double *it = a;
  int awaited = fixed ? 100000 : 2;
  fill(it, 100000);
#pragma acc serial wait(5, awaited)
  got[0] = 0;
  swap(acc_deviceptr(a));
}

// Only the outermost region copies out.
static void nested_regions(void) {
  static double own[N];
#pragma acc data copy(own)
  {
#pragma acc data copy(own)
    fill(own, 1);
    if (fixed) acc_wait_all();
  }
}

static void queue_as_stream(void) {
  acc_set_cuda_stream(7, stream);
  fill_raw(raw);
  if (fixed) hipStreamSynchronize(stream);
  swap(raw);
  hipMemsetAsync(raw, 0, BYTES, stream);
  acc_wait(7);
  swap(raw);
}
#endif

static void hip_then_directive(void) {
  double *it = raw;
  hipMemsetAsync(raw, 0, BYTES, stream);
  if (fixed) hipStreamSynchronize(stream);
#pragma acc parallel loop deviceptr(it)
#pragma omp target is_device_ptr(it)
  for (int i = 0; i < N; i++) it[i] = 1;
}

static void device_synchronization(void) {
  fill_raw(raw);
  hipDeviceSynchronize();
  if (fixed) {
#pragma acc wait
#pragma omp taskwait
  }
  swap(raw);
}

// The kernel is done within its call, and the message may land at any time.
static void kernel_under_receive(void) {
  static double *out;
  if (!out) hipMalloc((void **)&out, BYTES);
  double *it = raw, *to = out;
  MPI_Request request;
  for (int i = 0; i < N; i++) got[i] = step;
  MPI_Irecv(raw, N / 2, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, &request);
  MPI_Send(got, N / 2, MPI_DOUBLE, 0, 0, MPI_COMM_SELF);
  int first = fixed ? N / 2 : 0;
#pragma acc parallel loop deviceptr(it, to)
#pragma omp target is_device_ptr(it, to)
  for (int i = first; i < N; i++) to[i] = it[i];
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

#define CASE(name) {#name, name}
static const struct {
  const char *name;
  void (*run)(void);
} CASES[] = {
#ifdef _OPENACC
    CASE(routines), CASE(test_of_a_queue), CASE(all_queues_in_one), CASE(wait_clause_of_a_kernel),
    CASE(nested_regions), CASE(queue_as_stream),
#endif
    CASE(hip_then_directive), CASE(device_synchronization), CASE(kernel_under_receive),
    {NULL, NULL},
};

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  fixed = !strcmp(argv[1], "fixed");
  a = calloc(N, sizeof *a);
  hipMalloc((void **)&raw, BYTES);
  hipStreamCreate(&stream);
#ifdef _OPENACC
  acc_copyin(a, BYTES);
#endif
  for (int word = 2; word < argc; word++)
    for (int n = 0; CASES[n].name; n++)
      for (int again = 0; again < 4 && !strcmp(argv[word], CASES[n].name); again++) {
        step++;
        CASES[n].run();
        hipDeviceSynchronize();
#pragma acc wait
#pragma omp taskwait
      }
  MPI_Finalize();
}
