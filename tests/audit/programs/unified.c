// Target tasks on memory that no directive maps:   unified racy|fixed NAME...
// Each function is right if it is fixed, and otherwise lacks one wait.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#pragma omp requires unified_shared_memory
#endif

enum { N = 1024 };
static int fixed, step;
static volatile double total;
static double got[N];

static void wait_if_fixed(void) {
  if (fixed) {
#pragma omp taskwait
  }
}

static void swap(double *from) {
  MPI_Sendrecv(from, N / 2, MPI_DOUBLE, 0, 0, got, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF,
               MPI_STATUS_IGNORE);
}

static void add(double *to, const double *from) {
  int value = ++step;
#pragma omp target nowait
  for (int i = 0; i < N; i++) to[i] = from[i] + value;
}

static void load(double *a, double *b) {
  for (int again = 0; again < 8; again++) {
    add(a, b);
    for (int i = 0; i < N; i++) total += b[i];  // the kernel only reads these
    wait_if_fixed();
    for (int i = 0; i < N; i++) total += a[i];
#pragma omp taskwait
  }
}

static void store(double *a, double *b) {
  for (int again = 0; again < 8; again++) {
    add(a, b);
    wait_if_fixed();
    for (int i = 0; i < N; i++) b[i] = step;
#pragma omp taskwait
  }
}

static void two_kernels(double *a, double *b) {
  for (int again = 0; again < 3; again++) {
    add(a, a);
    add(b, fixed ? b : a);
#pragma omp taskwait
  }
}

static void send_from_the_middle(double *a, double *b) {
  add(a, b);
  wait_if_fixed();
  swap(a + 8);
}

static void mapped_meanwhile(double *a, double *b) {
  add(a, b);
  wait_if_fixed();
#pragma omp target data map(alloc: a[0:N])
  swap(a);
}

static void receive_before_the_first_map(double *a, double *b) {
  MPI_Request request;
  MPI_Irecv(a + 8, 8, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, &request);
  MPI_Send(b, 8, MPI_DOUBLE, 0, 0, MPI_COMM_SELF);
  if (fixed) MPI_Wait(&request, MPI_STATUS_IGNORE);
#pragma omp target map(tofrom: a[0:N])
  for (int i = 0; i < N; i++) a[i] += 1;
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

#define CASE(name) {#name, name}
static const struct {
  const char *name;
  void (*run)(double *, double *);
} CASES[] = {
    CASE(load), CASE(store), CASE(two_kernels), CASE(send_from_the_middle), CASE(mapped_meanwhile),
    CASE(receive_before_the_first_map), {NULL, NULL},
};

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  fixed = !strcmp(argv[1], "fixed");
  for (int word = 2; word < argc; word++)
    for (int n = 0; CASES[n].name; n++) {
      if (strcmp(argv[word], CASES[n].name)) continue;
      CASES[n].run(calloc(N, sizeof(double)), calloc(N, sizeof(double)));
#pragma omp taskwait
    }
  MPI_Finalize();
}
