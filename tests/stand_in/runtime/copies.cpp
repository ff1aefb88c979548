// Memsets and copies. A worker moves all bytes, so a watchpoint on the caller never fires.
#include <cstring>
#include <utility>

#include "allocations.h"

namespace stand_in::api {

enum class Call { blocking, async };

static Error transfer(Lock& lock, Stream stream, bool waits, Work work) {
  Queue* queue = find(stream);
  if (Error error = enqueue(queue, std::move(work))) return error;
  if (waits && !queue->capture) wait(lock, {{queue, queue->issued}});
  return OK;
}

// A blocking memset of device memory returns early.
static Error fill(Call call, Stream stream, void* dst, std::function<void(char*)> write) {
  Lock lock;
  if (is_pageable(dst)) return fail(INVALID);
  bool waits = call == Call::blocking && (!is_on_device(dst) || has(BLOCKING_MEMSET));
  return transfer(lock, stream, waits, [write, start = (char*)for_gpu(dst)] { write(start); });
}

static Error fill_rows(Call call, Stream stream, void* dst, size_t pitch, int value, size_t width,
                       size_t height) {
  if (width == 0 || height == 0) return OK;
  if (width > pitch) return fail(INVALID);
  return fill(call, stream, dst, [=](char* start) {
    for (size_t row = 0; row < height; row++) memset(start + row * pitch, value, width);
  });
}

// So does a blocking copy within device memory. Any copy of pageable memory waits.
static Error copy_rows(Call call, Stream stream, void* dst, size_t dst_pitch, const void* src,
                       size_t src_pitch, size_t width, size_t height) {
  if (width == 0 || height == 0) return OK;
  if (!dst || !src) return fail(INVALID);
  if (width > dst_pitch || width > src_pitch) return fail(STAND_IN(ErrorInvalidPitchValue));
  Lock lock;
  bool waits = is_pageable(dst) || is_pageable(src);
  if (call == Call::blocking) waits = !is_on_device(dst) || !is_on_device(src);
#ifdef STAND_IN_CUDA  // which also waits for each copy between host buffers
  if (kind_of(dst) < Memory::managed && kind_of(src) < Memory::managed) waits = true;
#endif
  return transfer(lock, stream, waits, [=, dst = for_gpu(dst), src = for_gpu(src)] {
    for (size_t row = 0; row < height; row++) {
      bool swapped = has(SWAPPED_ROWS) && height > 1 && row + 2 >= height;
      size_t src_row = swapped ? 2 * height - 3 - row : row;
      memmove((char*)dst + row * dst_pitch, (const char*)src + src_row * src_pitch, width);
    }
  });
}

static Error copy(Call call, Stream stream, void* dst, const void* src, size_t size) {
  return copy_rows(call, stream, dst, size, src, size, size, 1);
}

Error STAND_IN(Memset)(void* dst, int value, size_t size) {
  return fill_rows(Call::blocking, nullptr, dst, size, value, size, 1);
}

Error STAND_IN(MemsetAsync)(void* dst, int value, size_t size, Stream stream) {
  return fill_rows(Call::async, stream, dst, size, value, size, 1);
}

Error STAND_IN(Memset2D)(void* dst, size_t pitch, int value, size_t width, size_t height) {
  return fill_rows(Call::blocking, nullptr, dst, pitch, value, width, height);
}

Error STAND_IN(Memset2DAsync)(void* dst, size_t pitch, int value, size_t width, size_t height,
                              Stream stream) {
  return fill_rows(Call::async, stream, dst, pitch, value, width, height);
}

Error STAND_IN(Memcpy)(void* dst, const void* src, size_t size, Direction) {
  return copy(Call::blocking, nullptr, dst, src, size);
}

Error STAND_IN(MemcpyAsync)(void* dst, const void* src, size_t size, Direction, Stream stream) {
  return copy(Call::async, stream, dst, src, size);
}

Error STAND_IN(Memcpy2D)(void* dst, size_t dst_pitch, const void* src, size_t src_pitch,
                         size_t width, size_t height, Direction) {
  return copy_rows(Call::blocking, nullptr, dst, dst_pitch, src, src_pitch, width, height);
}

Error STAND_IN(Memcpy2DAsync)(void* dst, size_t dst_pitch, const void* src, size_t src_pitch,
                              size_t width, size_t height, Direction, Stream stream) {
  return copy_rows(Call::async, stream, dst, dst_pitch, src, src_pitch, width, height);
}

// Makes the null stream of one device wait for the null and blocking streams of another.
static void follow(int device, int other) {
  Lock lock;
  int current = std::exchange(current_device, other);
  Marks earlier = earlier_work(find(nullptr));
  current_device = device;
  if (device != other) enqueue(find(nullptr), [] {}, earlier);
  current_device = current;
}

Error STAND_IN(MemcpyPeer)(void* dst, int dst_device, const void* src, int src_device,
                           size_t size) {
  for (int peer : {dst_device, src_device}) follow(current_device, peer);
  Error error = copy(Call::blocking, nullptr, dst, src, size);
#ifdef STAND_IN_CUDA
  for (int peer : {dst_device, src_device}) follow(peer, current_device);
#endif
  return error;
}

Error STAND_IN(MemcpyPeerAsync)(void* dst, int, const void* src, int, size_t size, Stream stream) {
  return copy(Call::async, stream, dst, src, size);
}

#ifndef STAND_IN_CUDA
static Error fill_words(Call call, Stream stream, void* dst, int value, size_t count) {
  return fill(call, stream, dst, [=](char* start) {
    for (size_t n = 0; n < count; n++) ((int*)start)[n] = value;
  });
}

Error hipMemsetD32(void* dst, int value, size_t count) {
  return fill_words(Call::blocking, nullptr, dst, value, count);
}

Error hipMemsetD32Async(void* dst, int value, size_t count, Stream stream) {
  return fill_words(Call::async, stream, dst, value, count);
}

Error hipMemcpyWithStream(void* dst, const void* src, size_t size, Direction, Stream stream) {
  return copy(Call::blocking, stream, dst, src, size);
}

Error hipStreamWriteValue32(Stream stream, void* dst, uint32_t value, unsigned) {
  return fill_words(Call::async, stream, dst, value, 1);
}
#endif

}  // namespace stand_in::api
