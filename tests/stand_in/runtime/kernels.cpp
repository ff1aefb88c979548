// Launching kernels, and what the runtime tells about them.
#include "stand_in/kernels.h"

#include <map>

#include "allocations.h"
#include "symbols.h"

namespace stand_in {

struct Kernel : Signature {
  const void* function;
  const char* name;
};

static auto& kernels = *new std::map<const void*, Kernel>;

void* register_kernel(const void* function, const Signature& signature) {
  Lock lock;
  Kernel& kernel = kernels[function];
  if (!kernel.function) kernel = {signature, function, symbol_at(function, STT_FUNC).name};
  return &kernel;
}

long long clock_ticks() { return nanoseconds() / 10 * (clock_is_fast ? 10000ull : 1); }

static const Kernel* find_kernel(const void* function) {
  Lock lock;
  auto found = kernels.find(function);
  return found == kernels.end() ? nullptr : &found->second;
}

// The arguments are copied before the launch returns.
struct alignas(64) Arguments {
  char bytes[4096];
};

static Error start(const Kernel* kernel, dim3 grid, dim3 block, Stream stream, void** pointers,
                   const void* packed) {
  if (!kernel) return fail(STAND_IN(ErrorInvalidDeviceFunction));
  if (!grid.x || !grid.y || !grid.z || !block.x || !block.y || !block.z ||
      (uint64_t)block.x * block.y * block.z > 1024)
    return fail(STAND_IN(ErrorInvalidConfiguration));
  if (kernel->size > sizeof(Arguments) || (kernel->count && !pointers && !packed))
    return fail(INVALID);
  Arguments arguments = {};
  for (size_t n = 0; n < kernel->count; n++) {
    auto [offset, size] = kernel->parameters[n];
    memcpy(arguments.bytes + offset, pointers ? pointers[n] : (const char*)packed + offset, size);
  }
  Lock lock;
  for (size_t n = 0; has(HIDDEN_MEMORY) && n < kernel->count; n++) {
    auto [offset, size] = kernel->parameters[n];
    void** pointer = (void**)(arguments.bytes + offset);
    if (size == sizeof *pointer) *pointer = for_gpu(*pointer);
  }
  Queue* queue = find(stream);
  Work work = [=] { kernel->run(kernel->function, grid, block, arguments.bytes); };
  Error error = enqueue(queue, work);
  // A kernel's time limit then passes before the host goes on.
  if (!error && clock_is_fast) wait(lock, {{queue, queue->issued}});
  return error;
}

namespace api {

Error STAND_IN(LaunchKernel)(const void* function, dim3 grid, dim3 block, void** arguments, size_t,
                             Stream stream) {
  return start(find_kernel(function), grid, block, stream, arguments, nullptr);
}

#ifdef STAND_IN_CUDA
extern "C" Error __cudaGetKernel(void** handle, const void* function) {
  *handle = (void*)find_kernel(function);
  return *handle ? OK : fail(cudaErrorInvalidDeviceFunction);
}

extern "C" Error __cudaLaunchKernel(void* handle, dim3 grid, dim3 block, void** arguments, size_t,
                                    Stream stream) {
  return start((Kernel*)handle, grid, block, stream, arguments, nullptr);
}

Error cudaFuncGetName(const char** name, const void* function) {
  const Kernel* kernel = find_kernel(function);
  if (!kernel) return fail(cudaErrorInvalidDeviceFunction);
  *name = kernel->name;
  return OK;
}

Error cudaFuncGetParamInfo(const void* function, size_t index, size_t* offset, size_t* size) {
  const Kernel* kernel = find_kernel(function);
  if (!kernel) return fail(cudaErrorInvalidDeviceFunction);
  if (index >= kernel->count) return fail(INVALID);
  *offset = kernel->parameters[index].offset;
  if (size) *size = kernel->parameters[index].size;
  return OK;
}
#else
Error hipModuleLaunchKernel(hipFunction_t kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z, unsigned,
                            Stream stream, void** arguments, void** extra) {
  const void* packed = nullptr;
  for (; extra && *extra != HIP_LAUNCH_PARAM_END; extra += 2)
    if (*extra == HIP_LAUNCH_PARAM_BUFFER_POINTER) packed = extra[1];
  return start((Kernel*)kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, stream,
               arguments, packed);
}

const char* hipKernelNameRef(hipFunction_t kernel) {
  return kernel ? ((Kernel*)kernel)->name : nullptr;
}

const char* hipKernelNameRefByPtr(const void* function, Stream) {
  return hipKernelNameRef((hipFunction_t)find_kernel(function));
}
#endif

}  // namespace api
}  // namespace stand_in
