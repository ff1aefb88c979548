// OpenMP's tasks and routines around a target task:   tasks racy|fixed NAME...
// Each function is right if it is fixed, and otherwise lacks one ordering. It must compute the same
// under the audit as without it.
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { N = 1024 };
static int fixed, wrong, step;
static double *a, got[N];
static volatile double total;
double declared[N];
#pragma omp declare target(declared)

static void swap(double *from) {
  MPI_Sendrecv(from, N, MPI_DOUBLE, 0, 0, got, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF,
               MPI_STATUS_IGNORE);
  wrong += got[N - 1] != step;
}

static void send_from_device(double *from) {
#pragma omp target data use_device_ptr(from)
  swap(from);
}

static void fill(double *to) {
  int value = step;
#pragma omp target nowait depend(out: to[0])
  for (int i = 0; i < N; i++) to[i] = value;
}

static void host_task_after_target(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
  {
    fill(a);
    double *awaited = fixed ? a : got;
#pragma omp task depend(in: awaited[0])
    send_from_device(a);
  }
}

static void target_after_host_task(void) {
  double *to = a, *awaited = fixed ? a : got;
#pragma omp parallel num_threads(2)
#pragma omp single
  {
    for (int i = 0; i < N; i++) got[i] = step;
#pragma omp task depend(out: awaited[0])
    {
      MPI_Request request;
      MPI_Irecv(to, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, &request);
      for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
#pragma omp target update to(to[0:N]) nowait depend(in: to[0])
    // The receive ends only now, so the update must not hold this thread back.
    MPI_Request request;
    MPI_Isend(got, N, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, &request);
    for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  if (fixed) send_from_device(a);
}

// The thread that runs a task learns nothing from that task's dependences.
static void thread_that_ran_the_task(void) {
  fill(a);
#pragma omp task depend(in: a[0])
  got[0] = 0;
  if (fixed) {
#pragma omp taskwait
  }
  send_from_device(a);
}

static void barrier(void) {
#pragma omp parallel num_threads(2)
  {
    if (!fixed) {
#pragma omp barrier
    }
    if (omp_get_thread_num() == 1) fill(a);
    if (fixed) {
#pragma omp barrier
    }
    if (omp_get_thread_num() == !fixed) send_from_device(a);
  }
}

static void end_of_region(void) {
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 1) {
    fill(a);
    if (!fixed) send_from_device(a);
  }
  send_from_device(a);
}

// A taskwait covers children, and a group covers their children too.
static void grandchild(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp taskgroup
    {
#pragma omp task untied
      fill(a);
#pragma omp taskwait
      if (!fixed) send_from_device(a);
    }
    send_from_device(a);
  }
}

static void child_of_an_undeferred_task(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp task if(0)
    {
      fill(a);
      if (fixed) {
#pragma omp taskwait
      }
    }
#pragma omp taskwait
    send_from_device(a);
  }
}

static void load_behind_a_host_task(void) {
  double *it = a;
#pragma omp parallel num_threads(2)
#pragma omp single
  for (int n = 0; n < 4; n++) {
#pragma omp task depend(out: got[0])
    usleep(20000);
#pragma omp target update from(it[0:N]) nowait depend(in: got[0])
    if (fixed) {
#pragma omp taskwait
    }
    for (int i = 0; i < N; i++) total += it[i];
#pragma omp taskwait
  }
}

static void implicit_scalar(void) {
  int result = 0, value = step;
#pragma omp target defaultmap(tofrom: scalar) nowait
  result = value;
  if (fixed) {
#pragma omp taskwait
  }
  MPI_Sendrecv(&result, 1, MPI_INT, 0, 0, got, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
#pragma omp taskwait
}

static void chain(void) {
  double *it = a, *link = fixed ? a : declared;
  fill(it);
#pragma omp target update from(it[0:1]) nowait depend(in: link[0]) depend(out: got[0])
#pragma omp target depend(in: got[0])
  {
  }
  send_from_device(a);
}

// The recorder waits only for a site's first tasks, and the race comes long after those.
static void late_step(void) {
  for (int n = 0; n < 300; n++) {
    step++;
    fill(a);
    if (fixed || n != 290) {
#pragma omp taskwait
    }
    send_from_device(a);
  }
}

static void declared_variable(void) {
  for (int n = 0; n < 3; n++) {
    int value = ++step;
#pragma omp target nowait
    for (int i = 0; i < N; i++) declared[i] = value;
    if (fixed) {
#pragma omp taskwait
    }
    send_from_device(declared);
#pragma omp taskwait
  }
}

static void routines(void) {
  int device = omp_get_default_device(), value = step;
  double *raw = omp_target_alloc(sizeof got, device);
#pragma omp target is_device_ptr(raw) nowait
  for (int i = 0; i < N; i++) raw[i] = value;
  if (fixed) {
#pragma omp taskwait
  }
  omp_target_memcpy(got, raw, sizeof got, 0, 0, omp_get_initial_device(), device);
  wrong += got[0] != step;
#pragma omp taskwait
  omp_target_free(raw, device);
}

static void detached(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
  {
    omp_event_handle_t event;
    double *to = a;
#pragma omp task detach(event) depend(out: to[0]) firstprivate(to)
    wrong += to != a;
    fill(a);
    omp_fulfill_event(event);
  }
  send_from_device(a);
}

#define CASE(name) {#name, name}
static const struct {
  const char *name;
  void (*run)(void);
} CASES[] = {
    CASE(host_task_after_target), CASE(target_after_host_task), CASE(thread_that_ran_the_task),
    CASE(barrier), CASE(end_of_region), CASE(grandchild), CASE(chain), CASE(late_step),
    CASE(declared_variable), CASE(routines), CASE(detached), CASE(child_of_an_undeferred_task),
    CASE(load_behind_a_host_task), CASE(implicit_scalar), {NULL, NULL},
};

int main(int argc, char **argv) {
  int provided;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  fixed = !strcmp(argv[1], "fixed");
  a = calloc(N, sizeof *a);
#pragma omp target data map(to: a[0:N])
  for (int word = 2; word < argc; word++)
    for (int n = 0; CASES[n].name; n++)
      for (int again = 0; again < 2 && !strcmp(argv[word], CASES[n].name); again++) {
        step++;
        CASES[n].run();
#pragma omp taskwait
      }
  printf("%d wrong\n", wrong);
  MPI_Finalize();
}
