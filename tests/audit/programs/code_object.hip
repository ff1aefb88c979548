// For hipcc, over idle_runtime.c. It launches its kernels by address, then one of them from each
// code object that its arguments name.
#define GLOBAL __attribute__((global))
#include <hip/hip_runtime_api.h>
#include <stdio.h>

struct View {
  double scale;
  int* values;
};

struct Empty {};

GLOBAL void none() {}

extern "C" GLOBAL void mixed(char step, Empty, View view, int* plain) {
  *plain = *view.values * view.scale + step;
}

template <class Body>
GLOBAL void for_each(Body body) {
  body();
}

int main(int, char** paths) {
  int* memory;
  hipMalloc((void**)&memory, 64);
  char step = 1;
  Empty empty;
  View view{2, memory + 1};
  int *plain = memory + 2, *captured = memory + 3;
  none<<<1, 1>>>();
  mixed<<<1, 1>>>(step, empty, view, plain);
  for_each<<<1, 1>>>([=] { *captured = step; });

  static char image[1 << 20];
  while (*++paths) {
    hipModule_t module;
    hipFunction_t function;
    void* arguments[] = {&step, &empty, &view, &plain};
    size_t size = fread(image, 1, sizeof image, fopen(*paths, "rb"));
    hipModuleLoadData(&module, image);
    for (size_t n = 0; n < size; n++) image[n] = 0;
    hipModuleGetFunction(&function, module, "mixed");
    hipModuleLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
    hipModuleUnload(module);
  }
}
