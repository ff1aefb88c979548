/* As much of libamdhip64 as code_object.hip needs. It runs nothing. */
#include <stdlib.h>

#define SUCCEEDS(name) \
  int name() { return 0; }
#define GIVES_A_HANDLE(name) \
  int name(void** out) { return !(*out = malloc(64)); }

void* __hipRegisterFatBinary() { return malloc(8); }

int __hipPopCallConfiguration(void* grid, void* block, size_t* shared, void** stream) {
  return *stream = 0, 0;
}

SUCCEEDS(__hipRegisterFunction)
SUCCEEDS(__hipUnregisterFatBinary)
SUCCEEDS(__hipPushCallConfiguration)
SUCCEEDS(hipLaunchKernel)
SUCCEEDS(hipModuleLaunchKernel)
SUCCEEDS(hipModuleUnload)
SUCCEEDS(hipSetDevice)
SUCCEEDS(hipDeviceSynchronize)
SUCCEEDS(hipMemcpyAsync)
SUCCEEDS(hipMemcpy3D)
SUCCEEDS(hipStreamSynchronize)
SUCCEEDS(hipHostRegister)
SUCCEEDS(hipHostUnregister)
GIVES_A_HANDLE(hipMalloc)
GIVES_A_HANDLE(hipModuleLoadData)
GIVES_A_HANDLE(hipModuleGetFunction)
