// Memory and events that two processes share.
#include <cstring>

#include "allocations.h"
#include "events.h"

namespace stand_in::api {

template <class Handle>
static SharedFile file_of(const Handle& handle) {
  SharedFile file;
  memcpy(&file, handle.reserved, sizeof file);
  return file;
}

template <class Handle>
static Error hand_out(Handle* out, SharedFile file) {
  *out = {};
  memcpy(out->reserved, &file, sizeof file);
  return OK;
}

// The first export moves the bytes into a file, so it waits for the device.
Error STAND_IN(IpcGetMemHandle)(STAND_IN(IpcMemHandle_t)* out, void* start) {
  Lock lock;
  if (kind_of(start) != Memory::device || !allocations.count((uintptr_t)start))
    return fail(INVALID);
  Allocation& it = allocations[(uintptr_t)start];
  if (it.file < 0) {
    wait(lock, device_work(it.device));
    SharedFile file = SharedFile::create(it.size);
    if (write(file.file, start, it.size) != (ssize_t)it.size || !file.map(start))
      return fail(STAND_IN(ErrorMemoryAllocation));
    it.file = file.file;
  }
  return hand_out(out, {getpid(), it.file, it.size});
}

Error STAND_IN(IpcOpenMemHandle)(void** out, STAND_IN(IpcMemHandle_t) handle, unsigned) {
  Lock lock;
  if (!(*out = file_of(handle).map())) return fail(BAD_HANDLE);
  allocations[(uintptr_t)*out] = {file_of(handle).size, Memory::imported, current_device};
  return OK;
}

// The memory stays mapped, as a pool's does.
Error STAND_IN(IpcCloseMemHandle)(void* start) {
  Lock lock;
  if (kind_of(start) == Memory::imported && allocations.erase((uintptr_t)start)) return OK;
  return fail(INVALID);
}

Error STAND_IN(IpcGetEventHandle)(STAND_IN(IpcEventHandle_t)* out, Event event) {
  Record* record = (Record*)event;
  if (!record || !record->shared) return fail(BAD_HANDLE);
  return hand_out(out, record->file);
}

Error STAND_IN(IpcOpenEventHandle)(Event* out, STAND_IN(IpcEventHandle_t) handle) {
  auto* shared = (SharedRecords*)file_of(handle).map();
  if (!shared) return fail(BAD_HANDLE);
  return *out = (Event) new Record{{}, {}, shared, file_of(handle)}, OK;
}

}  // namespace stand_in::api
