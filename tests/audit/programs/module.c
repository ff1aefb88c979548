/* A library for unseen.cpp to load. Each function reaches the GPU in another way.
   With DRIVER, it is the library below the runtime instead, and with WRAPPER one above MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

int hsa_init(void), hipMemsetNovel(void), hipGetDriverEntryPoint(const char* name);
int clCreateCommandQueue(void);

#ifdef WRAPPER
int PMPI_Init(int* count, char*** words);
__attribute__((weak)) void on_init(void);

int MPI_Init(int* count, char*** words) { return PMPI_Init(count, words) + (on_init(), 0); }
#elif defined(DRIVER)
int hsa_init(void) { return 0; }
int hipMemsetNovel(void) { return 0; }
int hipGetDriverEntryPoint(const char* name) { return 0; }
int clCreateCommandQueue(void) { return 0; }
int zeCommandListCreate(void) { return 0; }
#else
int hipMemsetAsync(void* dst, int value, size_t size, void* stream);
int hipStreamSynchronize(void* stream);

static void* find(const char* library, const char* name) {
  void* volatile found = dlsym(dlopen(library, RTLD_LAZY), name);
  return found;
}

void idle(void* memory, void* stream) {}
void early_read(void* memory, void* stream) { (void)*(volatile char*)memory; }
void hsa(void* memory, void* stream) { hsa_init(); }
void novel(void* memory, void* stream) { hipMemsetNovel(); }
void entry_point(void* memory, void* stream) { hipGetDriverEntryPoint("hipMemsetAsync"); }
void opencl(void* memory, void* stream) { clCreateCommandQueue(); }
void clear(void* memory, void* stream) { hipMemsetAsync(memory, 0, 64, stream); }
void finish(void* memory, void* stream) { hipStreamSynchronize(stream); }

void novel_by_name(void* memory, void* stream) {
  ((int (*)(void))find("libhsa-runtime64.so", "hipMemsetNovel"))();
}

void level_zero(void* memory, void* stream) {
  ((int (*)(void))find("libhsa-runtime64.so", "zeCommandListCreate"))();
}

void clear_by_name(void* memory, void* stream) {
  ((typeof(hipMemsetAsync)*)find("libamdhip64.so", "hipMemsetAsync"))(memory, 0, 64, stream);
}
#endif
