// A mock of the runtime behind Cray's Fortran directives, made from public accounts of its HIP
// calls: each queue is a stream, and a directive that is not asynchronous waits by itself.
#include <hip/hip_runtime.h>

#include <map>

namespace {

constexpr int SYNCHRONOUS = -1;

std::map<void*, void*> present;

hipStream_t stream_of(int queue) {
  static std::map<int, hipStream_t> streams;
  if (queue != SYNCHRONOUS && !streams[queue]) (void)hipStreamCreate(&streams[queue]);
  return streams[queue];
}

__global__ void fill(double* to, int count, double value) {
  for (int i = 0; i < count; i++) to[i] = value;
}

}  // namespace

extern "C" {

// Cray's runtime has OpenACC's routines too.
void acc_wait(int queue) { (void)hipStreamSynchronize(stream_of(queue)); }

void* cray_acc_use_device(void* host) { return present.at(host); }

void cray_acc_create(void* host, int bytes) { (void)hipMalloc(&present[host], bytes); }

void cray_acc_fill(void* host, int count, double value, int queue) {
  auto* to = (double*)present.at(host);
  hipLaunchKernelGGL(fill, dim3(1), dim3(1), 0, stream_of(queue), to, count, value);
  if (queue == SYNCHRONOUS) (void)hipStreamSynchronize(stream_of(queue));
}

void cray_acc_update_self(void* host, int bytes, int queue) {
  (void)hipMemcpyAsync(host, present.at(host), bytes, hipMemcpyDeviceToHost, stream_of(queue));
  if (queue == SYNCHRONOUS) (void)hipStreamSynchronize(stream_of(queue));
}
}
