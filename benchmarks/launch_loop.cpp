// Launches an empty kernel again and again, and prints the microseconds that a launch takes.
#ifdef __NVCC__
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#else
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#endif

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

__global__ void nothing(double*, double*, int) {}

int main() {
  constexpr int BATCHES = 2000, LAUNCHES = 50;  // few enough never to fill the queue
  double *a, *b;
  GPU(Stream_t) stream;
  if (GPU(Malloc)((void**)&a, 4096) || GPU(Malloc)((void**)&b, 4096)) return 3;
  if (GPU(StreamCreate)(&stream)) return 3;
  std::vector<double> times;
  for (int batch = 0; batch < BATCHES; batch++) {
    auto start = std::chrono::steady_clock::now();
    for (int n = 0; n < LAUNCHES; n++) nothing<<<1, 1, 0, stream>>>(a, b, n);
    std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    times.push_back(took.count() / LAUNCHES);
    if (GPU(StreamSynchronize)(stream)) return 3;
  }
  std::sort(times.begin(), times.end());
  printf("%.3f us a launch\n", times[BATCHES / 2]);  // the median batch holds no sample
}
