// The program of this sample. It was built with clang 19 for the CPU as its device.
#include <mpi.h>

enum { N = 64 };
static double a[N], got[N];

static void fill(int value) {
#pragma omp target nowait depend(out: a)
  for (int i = 0; i < N; i++) a[i] = value;
}

static void exchange(double *from) {
#pragma omp target data use_device_ptr(from)
  MPI_Sendrecv(from, N, MPI_DOUBLE, 0, 0, got, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF,
               MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
#pragma omp target enter data map(to: a)
  for (int step = 1; step < 24; step++) {
    fill(step);
    exchange(a);
#pragma omp task depend(in: a)
    got[0] = 0;
#pragma omp taskwait
  }
#pragma omp target exit data map(from: a)
  MPI_Finalize();
}
