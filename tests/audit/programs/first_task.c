// Tasks that are created before the process has met any directive:   first_task NAME
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { N = 1024 };
static double a[N], b[N];

static void poll(MPI_Request *request) {
  for (int done = 0; !done;) MPI_Test(request, &done, MPI_STATUS_IGNORE);
}

// It is right, and hangs if the target task holds its creator back.
static void receive(void) {
  double sent[N] = {6};
#pragma omp task depend(out: a)
  {
    MPI_Request request;
    MPI_Irecv(a, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, &request);
    poll(&request);
  }
#pragma omp target map(to: a) map(from: b) nowait depend(in: a)
  b[0] = a[0] + 1;
  MPI_Request request;
  MPI_Isend(sent, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, &request);
  poll(&request);
#pragma omp taskwait
  printf("got %g\n", b[0]);
}

// It is right too. The host task has run before the target task is created.
static void received(void) {
  static _Atomic int done;
#pragma omp task depend(out: a)
  {
    MPI_Sendrecv(b, N, MPI_DOUBLE, 0, 0, a, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    done = 1;
  }
  while (!done) continue;
  usleep(50000);
#pragma omp target map(to: a) map(from: b) nowait depend(in: a)
  b[0] = a[0] + 7;
#pragma omp taskwait
  printf("got %g\n", b[0]);
}

// The taskwait does not cover the kernel.
static void grandchild(void) {
#pragma omp task
#pragma omp target map(from: a) nowait
  for (int i = 0; i < N; i++) a[i] = 1;
#pragma omp taskwait
  MPI_Sendrecv(a, N, MPI_DOUBLE, 0, 0, b, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void taskwait_nowait(void) {
#pragma omp target map(from: a) nowait depend(out: a)
  for (int i = 0; i < N; i++) a[i] = 1;
#ifdef __clang__
#pragma omp taskwait depend(in: a) nowait
#endif
  MPI_Sendrecv(a, N, MPI_DOUBLE, 0, 0, b, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void cancelled(void) {
  int ran = 0;
#pragma omp target update to(a)
#pragma omp parallel num_threads(1)
#pragma omp taskgroup
  for (int n = 0; n < 20; n++) {
#pragma omp task shared(ran)
    {
      ran++;
#pragma omp cancel taskgroup
    }
  }
  printf("%d ran\n", ran);
}

int main(int argc, char **argv) {
  int provided;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
#pragma omp parallel num_threads(2)
#pragma omp single
  {
    if (!strcmp(argv[1], "receive")) receive();
    if (!strcmp(argv[1], "received")) received();
    if (!strcmp(argv[1], "nowait")) taskwait_nowait();
    if (!strcmp(argv[1], "grandchild")) grandchild();
  }
  if (!strcmp(argv[1], "cancelled")) cancelled();
  MPI_Finalize();
}
