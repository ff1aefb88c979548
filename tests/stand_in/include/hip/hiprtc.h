// hiprtc and modules, for the one kernel that reproducers compile at run time: gpu/image.cu.
// A code object is its source text.
#pragma once
#include <cstring>
#include <string>

#include "hip_runtime.h"

using hiprtcProgram = std::string*;
using hipModule_t = std::string*;
enum hiprtcResult { HIPRTC_SUCCESS = 0 };

struct hipDeviceProp_t {
  char gcnArchName[8] = "gfx90a";
};

namespace stand_in {

Error fail(Error error);  // sets the last error

template <int BODY>
void image(unsigned char* buffer, unsigned start, unsigned stop, unsigned word0, unsigned word1) {
  unsigned stride = gridDim.x * blockDim.x;
  for (unsigned n = start + blockIdx.x * blockDim.x + threadIdx.x; n < stop; n += stride)
    buffer[n] = (BODY ? word1 : word0) >> n % 4 * 8;
}

}  // namespace stand_in

inline hipError_t hipGetDeviceProperties(hipDeviceProp_t*, int) { return hipSuccess; }

inline hiprtcResult hiprtcCreateProgram(hiprtcProgram* out, const char* source, const char*, int,
                                        const char**, const char**) {
  return *out = new std::string(source), HIPRTC_SUCCESS;
}
inline hiprtcResult hiprtcCompileProgram(hiprtcProgram, int, const char**) {
  return HIPRTC_SUCCESS;
}
inline hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* size) {
  return *size = program->size() + 1, HIPRTC_SUCCESS;
}
inline hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code) {
  return strcpy(code, program->c_str()), HIPRTC_SUCCESS;
}

inline hipError_t hipModuleLoadData(hipModule_t* out, const void* image) {
  return *out = new std::string((const char*)image), hipSuccess;
}

// The module stays allocated, so that no later module gets the same handle.
inline hipError_t hipModuleUnload(hipModule_t) { return hipDeviceSynchronize(); }

inline hipError_t hipModuleGetFunction(hipFunction_t* out, hipModule_t module, const char* name) {
  auto contains = [=](const char* text) { return module->find(text) != std::string::npos; };
  if (!contains(name)) return stand_in::fail(hipErrorNotFound);
  auto kernel = contains("= word1") ? stand_in::image<1> : stand_in::image<0>;
  return *out = (hipFunction_t)stand_in::handle(kernel), hipSuccess;
}
