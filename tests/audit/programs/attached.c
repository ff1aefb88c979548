// Asynchronous directives on a thread that libgomp has not yet attached to its device, and a
// `declare` in a function:   attached racy|fixed
#include <mpi.h>
#include <omp.h>
#include <openacc.h>
#include <string.h>

enum { N = 1024 };
static double a[2][N], got[N];

static void swap(double *from) {
  MPI_Sendrecv(from, N, MPI_DOUBLE, 0, 0, got, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF,
               MPI_STATUS_IGNORE);
}

static void download(int row) {
#pragma acc update self(a[row][0:N]) async(row)
#pragma acc wait(row)
}

static void declared(int fixed) {
  double own[N];
#pragma acc declare create(own)
#pragma acc update self(own[0:N]) async(1)
  if (fixed) acc_wait(1);
  swap(own);
#pragma acc wait
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  acc_init(acc_get_device_type());
  acc_shutdown(acc_get_device_type());
#pragma acc enter data copyin(a) async(1)
#pragma acc wait
#pragma omp parallel num_threads(2)
  download(omp_get_thread_num());
  swap(a[1]);
  declared(!strcmp(argv[1], "fixed"));
  MPI_Finalize();
}
