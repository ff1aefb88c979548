// A program on CUDA's driver API:   driver_calls STEP...
#include <dlfcn.h>
#include <sys/mman.h>
#include <mpi.h>
#include <stand_in/driver.h>
#include <stand_in/kernels.h>
#include <unistd.h>

#include <map>
#include <string>

extern "C" {  // in over_driver.c
int cudaMemsetAsync(char* dst, int value, size_t size, void* stream);
int cudaStreamSynchronize(void* stream);
int cudaGetDriverEntryPoint(const char* name, void** out, uint64_t flags, int* outcome);
int cublasDgemm_v2(void* kernel, char* memory, void* stream);
void cublasCreate_v2(), cublasPoll(void* stream), cublasSgemm_v2(void* stream);
int plugin_wait(void* stream);
}

constexpr int BYTES = 64;
void *context, *one, *two;
char *a, *b, host[BYTES];
int step, wrong;

// How the program finds the driver's functions.
std::string way = "linked";
int version = 13000, flags = 0;

template <class Function>
Function* find(Function* linked, const char* name) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *found = (void*)linked;
  if (way == "dlsym") found = dlsym(driver, name);
  if (way == "runtime") cudaGetDriverEntryPoint(name, &found, 0, nullptr);
  auto entry_point = (decltype(&cuGetProcAddress_v2))dlsym(driver, "cuGetProcAddress_v2");
  if (way == "entry_point") entry_point(name, &found, version, flags, nullptr);
  return (Function*)found;
}
#define DRIVER(name) find(name, #name)

__global__ void count_up(char* value) { ++*value; }
__global__ void take_next(char* to, char* from) { *to = from[BYTES]; }
__global__ void take(char* to, char* from) { *to = *from; }

template <class... T>
void launch(void* kernel, void* stream, T... given) {
  void* arguments[] = {&given...};
  DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
}

void send(char* buffer) {
  MPI_Sendrecv(buffer, BYTES, MPI_BYTE, 0, 0, host, BYTES, MPI_BYTE, 0, 0, MPI_COMM_SELF,
               MPI_STATUS_IGNORE);
}

void receive(char* buffer) {
  MPI_Sendrecv(host, BYTES, MPI_BYTE, 0, 0, buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_SELF,
               MPI_STATUS_IGNORE);
}

void receive_under_a_kernel(int offset) {
  for (step = 1; step < 6; step++) {
    static char message[BYTES];
    message[0] = step;
    launch(stand_in::handle(take), one, b, a + offset);
    MPI_Sendrecv(message, BYTES, MPI_BYTE, 0, 0, a, BYTES, MPI_BYTE, 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
    cuCtxSynchronize();
    send(b);
  }
}

// The second kernel has the first one's handle, and more arguments.
void reload() {
  void* function;
  cuModuleGetFunction(&function, stand_in::handle(count_up), "");
  launch(function, one, b);
  cuModuleUnload(stand_in::handle(count_up));
  cuModuleGetFunction(&function, stand_in::handle(take), "");
  launch(function, one, b, a);
  receive(a);
}

// The kernel's pointer is in one mapping, and it reads the next.
void mappings() {
  static char reserved[2 * BYTES];
  cuMemMap(reserved, BYTES, 0, 0, 0), cuMemMap(reserved + BYTES, BYTES, 0, 0, 0);
  launch(stand_in::handle(take_next), one, b, reserved);
  receive(reserved + BYTES);
}

// The second mapping has no access yet.
void closed_mapping() {
  constexpr size_t PAGE = 4096;
  const int access[] = {1, 0, 3};
  auto* reserved = (char*)mmap(nullptr, 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  cuMemMap(reserved, PAGE, 0, 0, 0), cuMemMap(reserved + PAGE, PAGE, 0, 0, 0);
  cuMemSetAccess(reserved, PAGE, access, 1);
  launch(stand_in::handle(count_up), one, reserved);
  receive(reserved);
}

// Its name looks like a launch of the runtime's.
void own_function() {
  auto scale = (double (*)(double))dlsym(dlopen("libcublas.so.13", RTLD_LAZY), "hipLaunchScale");
  wrong |= scale(2.5) != 5;
}

// Two rows of 8 bytes, from the second row of `a` on.
void copy_rows() {
  CuCopy2D copy{{0, 0, 2, nullptr, b, nullptr, 8}, {4, 1, 2, nullptr, a, nullptr, 16}, 8, 2};
  cuMemcpy2DAsync_v2(&copy, one);
}

// Nothing but time, and the runtime's own mutex, orders the second thread after the first.
void two_threads() {
  std::atomic<bool> done{false};
  std::thread other([&] {
    cuCtxSetCurrent(context);
    while (!done) usleep(1000);
    cudaMemsetAsync(a, 2, BYTES, two);
  });
  cudaMemsetAsync(a, 1, BYTES, one), cuStreamSynchronize(one);
  cudaMemsetAsync(b, 1, BYTES, one);
  done = true;
  other.join();
}

void* another_context(int device) {
  void* made;
  cuCtxCreate_v2(&made, 0, device);
  return made;
}

void old_memset() {
  version = 2000;
  auto* old = find<decltype(cuMemsetD8)>(nullptr, "cuMemsetD8");
  if (step) old(0, 0, BYTES);
}

const std::map<std::string, void (*)()> STEPS = {
    {"dlsym", [] { way = "dlsym"; }},
    {"entry_point", [] { way = "entry_point"; }},
    {"runtime", [] { way = "runtime"; }},
    {"per_thread", [] { flags = CU_PER_THREAD_DEFAULT_STREAM, one = nullptr; }},
    {"cuda_12", [] { version = 12000; }},
    {"launch", [] { launch(stand_in::handle(count_up), one, a); }},
    {"memset", [] { DRIVER(cuMemsetD8Async)(a, 1, BYTES, one); }},
    {"blocking_memset", [] { find(cuMemsetD8_v2, "cuMemsetD8")(a, 1, BYTES); }},
    {"wait", [] { DRIVER(cuStreamSynchronize)(one); }},
    {"wait_for_null", [] { cuStreamSynchronize(nullptr); }},
    {"wait_for_context", [] { find(cuCtxSynchronize_v2, "cuCtxSynchronize")(context); }},
    {"send", [] { send(a); }},
    {"check", [] { usleep(5000), send(a), wrong |= host[0] != 1; }},
    {"cudaMemsetAsync", [] { cudaMemsetAsync(a, 1, BYTES, one); }},
    {"cudaStreamSynchronize", [] { cudaStreamSynchronize(one); }},
    {"cublasCreate", cublasCreate_v2},
    {"cublasDgemm", [] { cublasDgemm_v2(stand_in::handle(count_up), a, one); }},
    {"cublasPoll", [] { cublasPoll(one); }},
    {"cublasSgemm", [] { cublasSgemm_v2(one), cublasSgemm_v2(two); }},
    {"closed_mapping", closed_mapping},
    {"own_function", own_function},
    {"launch_beside", [] { launch(stand_in::handle(count_up), two, b); }},
    {"plugin_wait", [] { plugin_wait(one); }},
    {"ask_for_old", old_memset},
    {"call_old", [] { step = 1, old_memset(); }},
    {"other_gpu", [] { another_context(1); }},
    {"other_context", [] { another_context(0); }},
    {"new_context", [] { cuCtxDestroy_v2(context), another_context(0); }},
    {"wait_here", [] { cuCtxSynchronize(); }},
    {"reads_halo", [] { receive_under_a_kernel(0); }},
    {"reads_interior", [] { receive_under_a_kernel(BYTES); }},
    {"reload", reload},
    {"mappings", mappings},
    {"map_and_unmap", [] { cuMemMap(host, BYTES, 0, 0, 0), cuMemUnmap(host, BYTES); }},
    {"copy_rows", copy_rows},
    {"two_threads", two_threads},
};

int main(int, char** words) {
  MPI_Init(nullptr, nullptr);
  cuCtxCreate_v2(&context, 0, 0);
  cuStreamCreate(&one, CU_NON_BLOCKING), cuStreamCreate(&two, CU_NON_BLOCKING);
  cuMemAlloc_v2(&a, 2 * BYTES), cuMemAlloc_v2(&b, BYTES);
  while (*++words) STEPS.at(*words)();
  cuCtxSynchronize_v2(nullptr);
  MPI_Finalize();
  return wrong;
}
