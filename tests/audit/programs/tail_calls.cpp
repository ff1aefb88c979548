// A race between two calls that each end their function, so that -O2 makes jumps of them.
#include <hip/hip_runtime.h>

int *on_gpu, *on_host;
hipStream_t one, two;

[[gnu::noipa]] void zero() {
  hipMemsetAsync(on_gpu, 0, 64, one);  // race
}

[[gnu::noipa]] void download() {
  hipMemcpyAsync(on_host, on_gpu, 64, hipMemcpyDefault, two);  // race
}

[[gnu::noipa]] void finish() {
  hipStreamSynchronize(two);
  download();
}

int main() {
  hipMalloc(&on_gpu, 64);
  hipHostMalloc(&on_host, 64);
  hipStreamCreateWithFlags(&one, hipStreamNonBlocking);
  hipStreamCreateWithFlags(&two, hipStreamNonBlocking);
  zero();
  finish();
  return hipDeviceSynchronize() != hipSuccess;
}
