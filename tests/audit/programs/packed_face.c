/* Uploads one packed face of a cube, from a buffer that ends at an unreadable page. */
#include <stddef.h>
#include <sys/mman.h>

enum { N = 16, ROW = N * sizeof(double), PAGE = 4096, HOST_TO_DEVICE = 1 };

struct Side {
  size_t array, at[3];
  void* start;
  size_t pitch, width, height;
};

struct Copy {
  struct Side src, dst;
  size_t extent[3];
  int direction;
};

int hipMalloc(void**, size_t), hipMemcpy3D(struct Copy*);

int main(void) {
  void* cube;
  char* pages = mmap(0, 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + PAGE, PAGE, PROT_NONE);
  hipMalloc(&cube, N * N * ROW);
  struct Side face = {.start = pages + PAGE - N * ROW, ROW, N, 1}, whole = {.start = cube, ROW, N, N};
  return hipMemcpy3D(&(struct Copy){face, whole, {ROW, 1, N}, HOST_TO_DEVICE});
}
