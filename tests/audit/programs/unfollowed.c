// What the audit cannot follow in LLVM's runtime:   unfollowed NAME
#include <omp.h>
#include <stdint.h>
#include <string.h>

struct Field {
  double values[8];
};
#pragma omp declare mapper(struct Field it) map(it.values[0:4])

void __tgt_target_data_update(int64_t, int, void *, void *, void *, void *);
int __tgt_target_kernel(void *, int64_t, int, int, void *, void *);

int main(int argc, char **argv) {
  static double a[8], b[8], grid[8][8];
  struct Field field = {{0}};
#pragma omp target enter data map(to: a, grid)
  if (!strcmp(argv[1], "stride")) {
#pragma omp target update to(grid[0:4:2][0:4])
  }
  if (!strcmp(argv[1], "mapper")) {
#pragma omp target enter data map(to: field)
  }
  if (!strcmp(argv[1], "async")) {
    int host = omp_get_initial_device();
    omp_target_memcpy_async(b, a, sizeof a, 0, 0, host, host, 0, NULL);
#pragma omp taskwait
  }
  if (!strcmp(argv[1], "taskloop")) {
#pragma omp taskloop nogroup
    for (int i = 0; i < 8; i++) b[i] = i;
#pragma omp taskwait
  }
  if (!strcmp(argv[1], "older")) __tgt_target_data_update(-1, 0, NULL, NULL, NULL, NULL);
  if (!strcmp(argv[1], "newer")) {
    uint32_t arguments[32] = {99};
    __tgt_target_kernel(NULL, omp_get_initial_device(), 1, 1, NULL, arguments);
  }
}
