// A few of the forms in which stream 0 is the calling thread's own.
#include "machine.h"

#ifdef STAND_IN_CUDA
#define PER_THREAD(name) cuda##name##_ptsz
#else
#define PER_THREAD(name) hip##name##_spt
#endif

namespace stand_in::api {

static Stream or_own(Stream stream) { return stream ? stream : STAND_IN(StreamPerThread); }

extern "C" Error PER_THREAD(MemsetAsync)(void* dst, int value, size_t size, Stream stream) {
  return STAND_IN(MemsetAsync)(dst, value, size, or_own(stream));
}

extern "C" Error PER_THREAD(StreamSynchronize)(Stream stream) {
  return STAND_IN(StreamSynchronize)(or_own(stream));
}

}  // namespace stand_in::api
