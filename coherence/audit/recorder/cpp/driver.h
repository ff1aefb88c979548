// CUDA's driver, for the recorder's own calls. Unlike the runtime, it keeps no last error.
#pragma once
#include "modules.h"

namespace recorder {

constexpr int MAX_DEVICES = 64;

using Context = Word;
using StreamCallback = void (*)(Stream, int, void*);

enum MemoryType { ON_HOST = 1, ON_DEVICE, IN_ARRAY, UNIFIED };  // CUmemorytype

// CUDA_MEMCPY2D.
struct DriverCopy2D {
  struct Side {
    size_t x, y;
    int type;
    Word host, device, array;
    size_t pitch;
  } src, dst;
  size_t width, height;
};

struct Driver {
  Symbol<int, Context*> get_context{"cuCtxGetCurrent"};
  Symbol<int, Context> set_context{"cuCtxSetCurrent"};
  Symbol<int, int*> get_device{"cuCtxGetDevice"};
  Symbol<int, int*, Context> device_of{"cuCtxGetDevice_v2"};  // since 13.0
  Symbol<int, int, unsigned*, int*> primary_state{"cuDevicePrimaryCtxGetState"};
  Symbol<int> synchronize{"cuCtxSynchronize"};
  Symbol<int, Stream*, unsigned, int> create_stream{"cuStreamCreateWithPriority"};
  Symbol<int, Stream> finish{"cuStreamSynchronize"};
  Symbol<int, Event> finish_event{"cuEventSynchronize"};
  Symbol<int, Stream, int*> is_capturing{"cuStreamIsCapturing"};
  Symbol<int, Stream, StreamCallback, void*, unsigned> add_callback{"cuStreamAddCallback"};
  Symbol<int, Word, Word, size_t, Stream> copy{"cuMemcpyAsync"};
  Symbol<int, const DriverCopy2D*, Stream> copy_2d{"cuMemcpy2DAsync_v2"};
  Symbol<int, void*, size_t, unsigned> pin{"cuMemHostRegister_v2"};
  Symbol<int, void*> unpin{"cuMemHostUnregister"};
  Symbol<int, unsigned, const int*, void**, Word> attributes{"cuPointerGetAttributes"};

  // The context in which the application uses each GPU, once a traced call has shown it.
  std::atomic<Context> contexts[MAX_DEVICES] = {};

  // This thread's, or 0.
  Context context() const {
    Context current = 0;
    return get_context(&current) ? 0 : current;
  }

  std::optional<const char*> kind_of(Word address) const {
    constexpr int MEMORY_TYPE = 2, IS_MANAGED = 8;
    constexpr int WANTED[] = {MEMORY_TYPE, IS_MANAGED};
    unsigned type = 0, managed = 0;
    void* answers[] = {&type, &managed};
    if (attributes(2, WANTED, answers, address) || !type) return {};
    return managed ? "managed" : type == ON_HOST ? "pinned" : "device";
  }
};

inline std::atomic<Driver*> known_driver{nullptr};

// Null while the process has not loaded it. Until then, each call takes the loader's lock.
inline Driver* find_driver() {
  if (!known_driver && process_api != HIP && find_symbol("cuCtxGetCurrent"))
    known_driver = &the<Driver>();
  return known_driver;
}

inline bool is_drivers_name(const char* name) {
  return name[0] == 'c' && name[1] == 'u' && isupper(name[2]);
}

}  // namespace recorder
