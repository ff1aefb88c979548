// CUDA for g++, over the stand-in. Launch with cudaLaunchKernel, and do not cast the kernel.
#pragma once
#ifndef STAND_IN_CUDA
#define STAND_IN_CUDA
#endif
#include "stand_in/chevrons.h"
#include "stand_in/variables.h"

template <class T>
cudaError_t cudaMalloc(T** out, size_t size) {
  return stand_in::api::cudaMalloc((void**)out, size);
}
template <class T>
cudaError_t cudaMallocManaged(T** out, size_t size, unsigned flags = cudaMemAttachGlobal) {
  return stand_in::api::cudaMallocManaged((void**)out, size, flags);
}
template <class T>
cudaError_t cudaMallocAsync(T** out, size_t size, cudaStream_t stream) {
  return stand_in::api::cudaMallocAsync((void**)out, size, stream);
}
template <class T>
cudaError_t cudaMallocPitch(T** out, size_t* pitch, size_t width, size_t height) {
  return stand_in::api::cudaMallocPitch((void**)out, pitch, width, height);
}
template <class T>
cudaError_t cudaMallocHost(T** out, size_t size) {
  return stand_in::api::cudaMallocHost((void**)out, size);
}
template <class T>
cudaError_t cudaHostAlloc(T** out, size_t size, unsigned flags) {
  return stand_in::api::cudaHostAlloc((void**)out, size, flags);
}

template <class... P>
cudaError_t cudaLaunchKernel(void (*kernel)(P...), dim3 grid, dim3 block, void** arguments,
                             size_t shared = 0, cudaStream_t stream = nullptr) {
  stand_in::handle(kernel);
  return stand_in::api::cudaLaunchKernel((const void*)kernel, grid, block, arguments, shared,
                                         stream);
}
