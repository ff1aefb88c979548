/* Counts its team's threads, which goes wrong if its calls reach two different runtimes. */
#include <omp.h>

int count(void) {
  int sum = 0;
#pragma omp parallel num_threads(3)
  {
#pragma omp barrier
#pragma omp critical
    sum += omp_get_thread_num();
  }
  return sum;
}
