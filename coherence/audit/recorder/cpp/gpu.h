// The recorder's own calls to the GPU. Each returns 0 if it succeeds.
#pragma once
#include "driver.h"

namespace recorder {

// The start of hipPointerAttribute_t and cudaPointerAttributes, with room for the rest.
struct PointerAttributes {
  int type, device;
  Word on_gpu, on_host, rest[16];
};

// HIP, or CUDA's shared runtime. Make it only once `process_api` is known.
struct Runtime {
  Symbol<int, int> set_device{runtime_name("SetDevice")};
  Symbol<int> synchronize{runtime_name("DeviceSynchronize")};
  Symbol<int, Stream*, unsigned, int> create_stream{runtime_name("StreamCreateWithPriority")};
  Symbol<int, Stream> finish{runtime_name("StreamSynchronize")};
  Symbol<int, Event> finish_event{runtime_name("EventSynchronize")};
  Symbol<int, Stream, int*> is_capturing{runtime_name("StreamIsCapturing")};
  Symbol<int, Stream, StreamCallback, void*, unsigned> add_callback{
      runtime_name("StreamAddCallback")};
  Symbol<int, Word, Word, size_t, int, Stream> copy{runtime_name("MemcpyAsync")};
  Symbol<int, Word, size_t, Word, size_t, size_t, size_t, int, Stream> copy_2d{
      runtime_name("Memcpy2DAsync")};
  Symbol<int, void*, size_t, unsigned> pin{runtime_name("HostRegister")};
  Symbol<int, void*> unpin{runtime_name("HostUnregister")};
  Symbol<int, PointerAttributes*, Word> attributes{runtime_name("PointerGetAttributes")};
  Symbol<int> clear_error{runtime_name("GetLastError")};

  std::optional<const char*> kind_of(Word address) const {
    constexpr int MANAGED = 3;
    if (!attributes) return {};
    PointerAttributes it = {};
    // HIP 5 fails for pageable memory. There the copy has just set the last error to success.
    if (attributes(&it, address)) {
      clear_error();
      return {};
    }
    if (it.device < 0 || (it.type == 0 && process_api == CUDA)) return {};
    return it.type == MANAGED ? "managed" : it.on_host ? "pinned" : "device";
  }
};

// A thread that has a CUDA context calls the driver, and any other thread calls the runtime.
// Make it on an application's thread: that one may hold the loader's lock while another calls.
class Gpu {
 public:
  using Callback = StreamCallback;

  Gpu() {
    find_driver();
    runtime();
  }

  // The application's context need not be the primary one, which the runtime would choose.
  int set_device(int device) {
    Driver* driver = known_driver;
    Context context = driver ? driver->contexts[device % MAX_DEVICES].load() : 0;
    return context ? driver->set_context(context) : call(&Runtime::set_device, device);
  }

  int synchronize() { return call(&Driver::synchronize, &Runtime::synchronize); }
  int finish(Stream stream) { return call(&Driver::finish, &Runtime::finish, stream); }
  int unpin(void* start) { return call(&Driver::unpin, &Runtime::unpin, start); }

  int finish_event(Event event) {
    return call(&Driver::finish_event, &Runtime::finish_event, event);
  }

  int create_stream(Stream* out, unsigned flags, int priority) {
    return call(&Driver::create_stream, &Runtime::create_stream, out, flags, priority);
  }

  int is_capturing(Stream stream, int* status) {
    return call(&Driver::is_capturing, &Runtime::is_capturing, stream, status);
  }

  int add_callback(Stream stream, Callback callback, void* data, unsigned flags) {
    return call(&Driver::add_callback, &Runtime::add_callback, stream, callback, data, flags);
  }

  int pin(void* start, size_t size, unsigned flags) {
    return call(&Driver::pin, &Runtime::pin, start, size, flags);
  }

  int copy(Word dst, Word src, size_t size, int direction, Stream stream) {
    if (Driver* it = driver()) return it->copy(dst, src, size, stream);
    return call(&Runtime::copy, dst, src, size, direction, stream);
  }

  int copy_2d(Word dst, size_t dst_pitch, Word src, size_t src_pitch, size_t width, size_t height,
              int direction, Stream stream) {
    DriverCopy2D::Side from{0, 0, UNIFIED, 0, src, 0, src_pitch};
    DriverCopy2D area{from, {0, 0, UNIFIED, 0, dst, 0, dst_pitch}, width, height};
    if (Driver* it = driver()) return it->copy_2d(&area, stream);
    return call(&Runtime::copy_2d, dst, dst_pitch, src, src_pitch, width, height, direction,
                stream);
  }

  // The kind of memory at this address, or nothing if it is pageable.
  std::optional<const char*> kind_of(Word address) {
    if (Driver* it = driver()) return it->kind_of(address);
    return runtime() ? runtime()->kind_of(address) : std::nullopt;
  }

 private:
  static constexpr int NO_LIBRARY = -1;

  static Runtime* runtime() { return process_api == NO_API ? nullptr : &the<Runtime>(); }

  // A directive's runtime may load the driver at any time. A traced call of the driver finds it.
  static Driver* driver() {
    Driver* it = process_api == NO_API ? find_driver() : known_driver.load();
    return it && process_api != HIP && it->context() ? it : nullptr;
  }

  template <class... T, class... Given>
  static int call(Symbol<int, T...> Runtime::*function, Given... given) {
    Runtime* it = runtime();
    return it && it->*function ? (it->*function)(given...) : NO_LIBRARY;
  }

  template <class... T, class... Given>
  static int call(Symbol<int, T...> Driver::*of_driver, Symbol<int, T...> Runtime::*of_runtime,
                  Given... given) {
    Driver* it = driver();
    return it ? (it->*of_driver)(given...) : call(of_runtime, given...);
  }
};

}  // namespace recorder
