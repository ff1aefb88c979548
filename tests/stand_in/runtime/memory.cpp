// Allocating and freeing.
#include <sys/mman.h>
#include <unistd.h>

#include "allocations.h"

namespace stand_in::api {

// Pool memory stays mapped, so that a use after its free spoils data and does not crash.
struct FreedBlock {
  void* start;
  Allocation allocation;
  Queue* queue;
  Marks after;
};
static auto& freed_blocks = *new std::vector<FreedBlock>;

static void* new_pages(size_t size) {
  return mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static Error map(void** out, size_t size, Memory kind, int device) {
  if (!out) return fail(INVALID);
  *out = nullptr;
  if (size == 0) return OK;
  void* start = new_pages(size);
  if (start == MAP_FAILED) return fail(STAND_IN(ErrorMemoryAllocation));
  allocations[(uintptr_t)start] = {size, kind, device};
  if (has(HIDDEN_MEMORY) && kind == Memory::device) {
    allocations[(uintptr_t)start].gpu_offset = (char*)new_pages(size) - (char*)start;
    mprotect(start, size, PROT_NONE);
  }
  *out = start;
  return OK;
}

static Error allocate(void** out, size_t size, Memory kind) {
  Lock lock;
  if (Error error = check_unsafe_call()) return error;
  return map(out, size, kind, current_device);
}

static Error release(void* start, bool pinned) {
  Lock lock;
  if (!start) return OK;
  if (Error error = check_unsafe_call()) return error;
  auto found = allocations.find((uintptr_t)start);
  if (found == allocations.end()) return fail(INVALID);
  Allocation it = found->second;
  if (it.kind == Memory::registered || it.kind > Memory::pool) return fail(INVALID);
  if ((it.kind == Memory::pinned) != pinned) return fail(INVALID);
  allocations.erase(found);
  if (it.kind == Memory::pool) {  // with no wait, as in CUDA and HIP 7
    freed_blocks.push_back({start, it, nullptr, {}});
    return OK;
  }
  wait(lock, device_work(it.device));
  munmap(start, it.size);
  if (it.file >= 0) close(it.file);
  return OK;
}

Error STAND_IN(Malloc)(void** out, size_t size) { return allocate(out, size, Memory::device); }
Error STAND_IN(MallocHost)(void** out, size_t size) { return allocate(out, size, Memory::pinned); }
Error STAND_IN(Free)(void* start) { return release(start, false); }
Error STAND_IN(FreeHost)(void* start) { return release(start, true); }

Error STAND_IN(HostAlloc)(void** out, size_t size, unsigned) {
  return allocate(out, size, Memory::pinned);
}

Error STAND_IN(MallocManaged)(void** out, size_t size, unsigned) {
  return allocate(out, size, Memory::managed);
}

Error STAND_IN(MallocPitch)(void** out, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 255) / 256 * 256;
  return allocate(out, *pitch * height, Memory::device);
}

Error STAND_IN(MallocAsync)(void** out, size_t size, Stream stream) {
  Lock lock;
  Queue* queue = find(stream);
  if (Error error = enqueue(queue, [] {})) return error;
  for (auto block = freed_blocks.begin(); block != freed_blocks.end(); ++block) {
    bool fits = block->allocation.size == size && block->allocation.device == queue->device;
    if (!fits || queue->capture || (block->queue != queue && !reached(block->after))) continue;
    *out = block->start;
    allocations[(uintptr_t)*out] = block->allocation;
    freed_blocks.erase(block);
    return OK;
  }
  return map(out, size, Memory::pool, queue->device);
}

Error STAND_IN(FreeAsync)(void* start, Stream stream) {
  Lock lock;
  if (!start) return OK;
  if (!is_on_device(start) || !allocations.count((uintptr_t)start)) return fail(INVALID);
  if (kind_of(start) > Memory::pool) return fail(INVALID);
  Queue* queue = find(stream);
  if (Error error = enqueue(queue, [] {})) return error;
  Allocation it = allocations[(uintptr_t)start];
  allocations.erase((uintptr_t)start);
  // A graph keeps its memory for each launch.
  if (!queue->capture)
    freed_blocks.push_back(
        {start, {it.size, Memory::pool, it.device}, queue, {{queue, queue->issued}}});
  return OK;
}

Error STAND_IN(HostRegister)(void* start, size_t size, unsigned) {
  Lock lock;
  if (!start || size == 0) return fail(INVALID);
  if (!is_pageable(start)) return fail(STAND_IN(ErrorHostMemoryAlreadyRegistered));
  allocations[(uintptr_t)start] = {size, Memory::registered, current_device};
  return OK;
}

Error STAND_IN(HostUnregister)(void* start) {
  Lock lock;
  if (kind_of(start) == Memory::registered && allocations.erase((uintptr_t)start)) return OK;
  return fail(STAND_IN(ErrorHostMemoryNotRegistered));
}

Error STAND_IN(HostGetDevicePointer)(void** out, void* host, unsigned) {
  Lock lock;
  if (is_pageable(host)) return fail(INVALID);
  *out = host;
  return OK;
}

Error STAND_IN(PointerGetAttributes)(PointerAttributes* out, const void* address) {
  Lock lock;
  Allocation it = allocation_of(address);
  *out = {};
  out->device = it.device;
  if (it.kind == Memory::pageable) out->type = STAND_IN(MemoryTypeUnregistered);
  else if (it.kind == Memory::managed) out->type = STAND_IN(MemoryTypeManaged);
  else if (is_on_device(address)) out->type = STAND_IN(MemoryTypeDevice);
  else out->type = STAND_IN(MemoryTypeHost);
  if (it.kind != Memory::pageable) out->devicePointer = (void*)address;
  if (!is_on_device(address)) out->hostPointer = (void*)address;
#ifndef STAND_IN_CUDA
  out->isManaged = it.kind == Memory::managed;
#endif
  return OK;
}

#ifndef STAND_IN_CUDA
Error hipHostMalloc(void** out, size_t size, unsigned) { return hipMallocHost(out, size); }
Error hipHostFree(void* start) { return hipFreeHost(start); }
Error hipExtMallocWithFlags(void** out, size_t size, unsigned) { return hipMalloc(out, size); }
#endif

}  // namespace stand_in::api
