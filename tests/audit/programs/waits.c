// Twelve missing waits, for OpenACC or for OpenMP offload:   waits NAME|all racy|fixed [check]
// In each function, the two calls that race are marked. With `check`, wrong data gives exit code 1.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 1024, STEPS = 4 };
static int fixed, peer, wrong;

static void swap(double *from, double *to) {
  MPI_Sendrecv(from, N, MPI_DOUBLE, peer, 0, to, N, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
}

static void swap_on_device(double *from, double *to) {
#pragma acc host_data use_device(from, to)
#pragma omp target data use_device_ptr(from, to)
  swap(from, to);
}

static void fill(double *a, int value) {
#pragma acc parallel loop present(a[0:N])
#pragma omp target teams distribute parallel for
  for (int i = 0; i < N; i++) a[i] = value;
}

static void wait_for_all(void) {
#pragma acc wait
#pragma omp taskwait
}

static void expect_on_device(double *a, int value) {
  wait_for_all();
#pragma acc update self(a[0:N])
#pragma omp target update from(a[0:N])
  wrong += a[0] != value;
}

static void kernel_then_send(double *a, double *b, int step) {
#pragma acc parallel loop present(a[0:N]) async(1)        // earlier
#pragma omp target teams distribute parallel for nowait  // earlier
  for (int i = 0; i < N; i++) a[i] = step;
  if (fixed) {
#pragma acc wait(1)
#pragma omp taskwait
  }
  swap_on_device(a, b);  // later
  expect_on_device(b, step);
}

static void wrong_wait(double *a, double *b, int step) {
#pragma acc parallel loop present(a[0:N]) async(1)                          // earlier
#pragma omp target teams distribute parallel for nowait depend(out: a[0])  // earlier
  for (int i = 0; i < N; i++) a[i] = step;
  int queue = fixed ? 1 : 2;
  double *awaited = fixed ? a : b;
#pragma acc wait(queue)
#pragma omp taskwait depend(in: awaited[0])
  swap_on_device(a, b);  // later
  expect_on_device(b, step);
}

static void receive_under_kernel(double *a, double *b, int step) {
  static double other[N];
#pragma acc enter data create(other)
#pragma omp target enter data map(alloc: other)
  fill(other, -step);
  fill(a, step);
#pragma acc parallel loop present(a[0:N], b[0:N]) async(1)  // earlier
#pragma omp target teams distribute parallel for nowait    // earlier
  for (int i = 0; i < N; i++) b[i] = a[i];
  if (fixed) wait_for_all();
  swap_on_device(other, a);  // later
  expect_on_device(b, step);
#pragma acc exit data delete(other)
#pragma omp target exit data map(delete: other)
}

static void update_then_send(double *a, double *b, int step) {
  fill(a, step);
#pragma acc update self(a[0:N]) async          // earlier
#pragma omp target update from(a[0:N]) nowait  // earlier
  if (fixed) wait_for_all();
  swap(a, b);  // later
  wrong += b[0] != step;
}

static void update_then_read(double *a, double *b, int step) {
  fill(a, step);
#pragma acc update self(a[0:N]) async(1)       // earlier
#pragma omp target update from(a[0:N]) nowait  // earlier
  if (fixed) wait_for_all();
  // Like most reads of a field, these leave out its ends and its middle.
  for (int i = N / 2 + 1; i < N - 1; i++) wrong += a[i] != step;  // later
}

static void update_then_write(double *a, double *b, int step) {
  for (int i = 0; i < N; i++) a[i] = step;
#pragma acc update device(a[0:N]) async(1)   // earlier
#pragma omp target update to(a[0:N]) nowait  // earlier
  if (fixed) wait_for_all();
  for (int i = 0; i < N; i++) a[i] = -i;  // later
  wait_for_all();
}

static void kernel_then_update(double *a, double *b, int step) {
#pragma acc parallel loop present(a[0:N]) async(1)                          // earlier
#pragma omp target teams distribute parallel for nowait depend(out: a[0])  // earlier
  for (int i = 0; i < N; i++) a[i] = step;
  if (fixed) {
#pragma acc update self(a[0:N]) wait(1) async(2)
#pragma omp target update from(a[0:N]) nowait depend(in: a[0])
  } else {
#pragma acc update self(a[0:N]) async(2)       // later
#pragma omp target update from(a[0:N]) nowait  // later
  }
  wait_for_all();
  wrong += a[0] != step;
}

// Neither a wait with `async` nor a group that begins afterwards holds the host back.
static void wait_that_does_not(double *a, double *b, int step) {
#pragma acc parallel loop present(a[0:N]) async(1)                          // earlier
#pragma omp target teams distribute parallel for nowait depend(out: a[0])  // earlier
  for (int i = 0; i < N; i++) a[i] = step;
#pragma acc wait(1) async(2)
  double *awaited = fixed ? a : b;
#pragma omp taskgroup
  {
#pragma omp target update to(b[0:1]) nowait depend(in: awaited[0])
  }
  if (fixed) {
#pragma acc wait(2)
  }
  swap_on_device(a, b);  // later
  expect_on_device(b, step);
}

static void receive_then_update(double *a, double *b, int step) {
  MPI_Request request;
  for (int i = 0; i < N; i++) b[i] = step;
  MPI_Irecv(a, N, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &request);  // earlier
  MPI_Send(b, N, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
  if (fixed) MPI_Wait(&request, MPI_STATUS_IGNORE);
#pragma acc update device(a[0:N])     // later
#pragma omp target update to(a[0:N])  // later
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void sum_then_reduce(double *a, double *b, int step) {
  static double sum;
  double total;
  fill(a, step);
  sum = 0;
#pragma acc parallel loop present(a[0:N]) reduction(+: sum) copy(sum) async(1)  // earlier
#pragma omp target map(tofrom: sum) nowait                                    // earlier
  for (int i = 0; i < N; i++) sum += a[i];
  if (fixed) wait_for_all();
  MPI_Allreduce(&sum, &total, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);  // later
  wrong += total != N * step;
}

static void kernel_then_exit(double *a, double *b, int step) {
  static double out[N];
#pragma acc enter data create(out)
#pragma omp target enter data map(alloc: out)
#pragma acc parallel loop present(out) async(1)           // earlier
#pragma omp target teams distribute parallel for nowait  // earlier
  for (int i = 0; i < N; i++) out[i] = step;
  if (fixed) wait_for_all();
#pragma acc exit data copyout(out)           // later
#pragma omp target exit data map(from: out)  // later
  wait_for_all();
  wrong += out[0] != step;
}

struct Field {
  int size;
  double *values;
};

static void member_then_send(double *a, double *b, int step) {
  struct Field field = {N, a}, *it = &field;
#pragma acc enter data copyin(it[0:1])
#pragma acc enter data copyin(it->values[0:N])
#pragma omp target enter data map(to: it[0:1], it->values[0:N])
#pragma acc parallel loop present(it[0:1]) async(1)       // earlier
#pragma omp target teams distribute parallel for nowait  // earlier
  for (int i = 0; i < N; i++) it->values[i] = step;
  if (fixed) wait_for_all();
  swap_on_device(a, b);  // later
  expect_on_device(b, step);
#pragma acc exit data delete(it->values[0:N])
#pragma acc exit data delete(it[0:1])
#pragma omp target exit data map(release: it->values[0:N], it[0:1])
}

#define CASE(name) {#name, name}
static const struct {
  const char *name;
  void (*run)(double *, double *, int);
} CASES[] = {
    CASE(kernel_then_send),    CASE(wrong_wait),         CASE(receive_under_kernel),
    CASE(update_then_send),    CASE(update_then_read),   CASE(update_then_write),
    CASE(kernel_then_update),  CASE(wait_that_does_not), CASE(receive_then_update),
    CASE(sum_then_reduce),     CASE(kernel_then_exit),   CASE(member_then_send),
};

int main(int argc, char **argv) {
  int rank, ranks, step = 0, all = !strcmp(argv[1], "all");
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  peer = (rank + 1) % ranks;
  fixed = !strcmp(argv[2], "fixed");
  double *a = calloc(N, sizeof *a), *b = calloc(N, sizeof *b);
#pragma acc data copy(a[0:N], b[0:N])
#pragma omp target data map(tofrom: a[0:N], b[0:N])
  for (int n = 0; n < 12; n++)
    for (int k = 0; k < STEPS && (all || !strcmp(argv[1], CASES[n].name)); k++) {
      MPI_Barrier(MPI_COMM_WORLD);
      CASES[n].run(a, b, ++step);
      wait_for_all();
    }
  printf("%d steps, %d wrong\n", step, wrong);
  MPI_Finalize();
  return argc > 3 && wrong;
}
