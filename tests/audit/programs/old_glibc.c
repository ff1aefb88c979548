/* Two copies on two streams and a launch, over idle_runtime.c. */
#include <gnu/libc-version.h>
#include <stdio.h>

int hipMalloc(), hipMemcpyAsync(), hipLaunchKernel();

int main(void) {
  void *a, *b;
  hipMalloc(&a, 64L), hipMalloc(&b, 64L);
  hipLaunchKernel(main, 1L, 1, 1L, 1, NULL, 0L, NULL);
  hipMemcpyAsync(a, b, 64L, 3, 10L);
  hipMemcpyAsync(b, a, 64L, 3, 20L);
  printf("glibc %s\n", gnu_get_libc_version());
  return 0;
}
