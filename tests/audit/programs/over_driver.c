/* What lies between an application and CUDA's driver. One build is the static runtime, and the
   others are named as the shared runtime, cuBLAS and a plug-in of libgomp's are. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stand_in/driver.h>

static void* entry_point(const char* name) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *found;
  ((typeof(cuGetProcAddress_v2)*)dlsym(driver, "cuGetProcAddress_v2"))(name, &found, 13000, 0, 0);
  return found;
}

#ifdef CUBLAS
static int launch(void* kernel, char* memory, void* stream) {
  void* arguments[] = {&memory};
  typeof(cuLaunchKernel)* driver = entry_point("cuLaunchKernel");
  return !!driver(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0);
}

/* The public function jumps to this one, and so leaves no frame. */
__attribute__((noinline)) int cublasGemmEx(void* kernel, char* memory, void* stream) {
  return launch(kernel, memory, stream);
}

int cublasDgemm_v2(void* kernel, char* memory, void* stream) {
  return cublasGemmEx(kernel, memory, stream);
}

/* It keeps the address of its workspace in a variable. */
void cublasCreate_v2(void) {
  char *variable, *workspace;
  cuMemAlloc_v2(&workspace, 64);
  cuModuleGetGlobal_v2(&variable, 0, 0, "workspace");
  cuMemcpyAsync(variable, (char*)&workspace, sizeof workspace, 0);
  cuCtxSynchronize();
}

/* It reuses its workspace on another stream, once a poll says that it may. */
void cublasSgemm_v2(void* stream) {
  static char* workspace;
  static void* last;
  if (!workspace) cuMemAlloc_v2(&workspace, 64);
  while (last && cuStreamQuery(last)) continue;
  cuMemsetD8Async(workspace, 1, 64, stream);
  last = stream;
}

double hipLaunchScale(double value) { return 2 * value; }

void cublasPoll(void* stream) {
  while (cuStreamQuery(stream)) continue;
}
#elif defined(PLUGIN)
int plugin_wait(void* stream) {
  typeof(cuStreamSynchronize)* looked_up = entry_point("cuStreamSynchronize");
  return cuStreamSynchronize(stream) + looked_up(stream);
}
#else
static int libcudart_static_memset(char* dst, int value, size_t size, void* stream) {
  static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  typeof(cuMemsetD8Async)* driver = entry_point("cuMemsetD8Async");
  pthread_mutex_lock(&mutex);
  pthread_mutex_unlock(&mutex);
  int status = driver(dst, value, size, stream);
  pthread_mutex_lock(&mutex);
  pthread_mutex_unlock(&mutex);
  return status;
}

int cudaMemsetAsync(char* dst, int value, size_t size, void* stream) {
  return libcudart_static_memset(dst, value, size, stream);
}

int cudaStreamSynchronize(void* stream) { return cuStreamSynchronize(stream); }

int cudaGetDriverEntryPoint(const char* name, void** out, uint64_t flags, int* outcome) {
  return !(*out = entry_point(name));
}
#endif
