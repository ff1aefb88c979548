// Devices and errors.
#include <cstdio>
#include <utility>

#include "machine.h"

stand_in::Error stand_in::fail(Error error) { return last_error = error; }

namespace stand_in::api {

static int device_count() { return has(NO_GPU) ? 0 : has(ONE_GPU) ? 1 : DEVICES; }

static Error check_device(int device) {
  return device >= 0 && device < device_count() ? OK : fail(STAND_IN(ErrorInvalidDevice));
}

Error STAND_IN(GetDeviceCount)(int* count) {
  *count = device_count();
  return *count ? OK : fail(STAND_IN(ErrorNoDevice));
}

Error STAND_IN(GetDevice)(int* device) { return *device = current_device, OK; }
Error STAND_IN(DeviceEnablePeerAccess)(int peer, unsigned) { return check_device(peer); }
Error STAND_IN(GetLastError)() { return std::exchange(last_error, OK); }
Error STAND_IN(PeekAtLastError)() { return last_error; }

// No release has this number.
Error STAND_IN(RuntimeGetVersion)(int* version) { return *version = 0, OK; }

Error STAND_IN(SetDevice)(int device) {
  if (Error error = check_device(device)) return error;
  current_device = device;
  return OK;
}

Error STAND_IN(DeviceCanAccessPeer)(int* can, int device, int peer) {
  if (Error error = check_device(device)) return error;
  *can = device != peer;
  return check_device(peer);
}

Error STAND_IN(DeviceGetAttribute)(int* value, DeviceAttribute attribute, int device) {
  if (Error error = check_device(device)) return error;
#ifdef STAND_IN_CUDA
  if (attribute == cudaDevAttrMaxThreadsPerBlock) return *value = 1024, OK;
  if (attribute == cudaDevAttrPageableMemoryAccess) return *value = 1, OK;
#else
  if (attribute == hipDeviceAttributeMaxThreadsPerBlock) return *value = 1024, OK;
  if (attribute == hipDeviceAttributePageableMemoryAccess) return *value = 1, OK;
  if (attribute == hipDeviceAttributeIsLargeBar && !has(ROCM_5)) return *value = 1, OK;
#endif
  return fail(INVALID);
}

Error STAND_IN(DeviceGetPCIBusId)(char* id, int size, int device) {
  if (Error error = check_device(device)) return error;
  return snprintf(id, size, "0000:%02x:00.0", device) < size ? OK : fail(INVALID);
}

// A device's pool never gives memory back, whatever its threshold.
Error STAND_IN(DeviceGetDefaultMemPool)(Pool* out, int device) {
  static char pools[DEVICES];
  if (Error error = check_device(device)) return error;
  return *out = (Pool)&pools[device], OK;
}

Error STAND_IN(MemPoolSetAttribute)(Pool pool, STAND_IN(MemPoolAttr), void* value) {
  return pool && value ? OK : fail(INVALID);
}

Error STAND_IN(DeviceSynchronize)() {
  Lock lock;
  Error error = OK;
  for (Queue* queue : queues)  // in any mode, and from any thread
    if (queue->capture && queue->device == current_device) error = invalidate(*queue->capture);
  if (!error) wait(lock, device_work(current_device));
  return error;
}

const char* STAND_IN(GetErrorString)(Error error) {
  if (error == OK) return "success";
  if (error == INVALID) return "a wrong argument";
  if (error == BAD_HANDLE) return "a wrong handle";
  if (error == NOT_READY) return "work is pending";
  if (error >= STAND_IN(ErrorStreamCaptureUnsupported)) return "a call broke a stream capture";
  return "an error of the stand-in runtime";
}

#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
#define NAME(name) \
  case STAND_IN(name): return EXPANDED(STAND_IN(name))

const char* STAND_IN(GetErrorName)(Error error) {
  switch (error) {
    NAME(Success);
    NAME(ErrorInvalidValue);
    NAME(ErrorMemoryAllocation);
    NAME(ErrorInvalidConfiguration);
    NAME(ErrorInvalidPitchValue);
    NAME(ErrorInvalidSymbol);
    NAME(ErrorInvalidDeviceFunction);
    NAME(ErrorNoDevice);
    NAME(ErrorInvalidDevice);
    NAME(ErrorInvalidResourceHandle);
    NAME(ErrorIllegalState);
#ifndef STAND_IN_CUDA
    NAME(ErrorNotFound);
#endif
    NAME(ErrorNotReady);
    NAME(ErrorPeerAccessAlreadyEnabled);
    NAME(ErrorHostMemoryAlreadyRegistered);
    NAME(ErrorHostMemoryNotRegistered);
    NAME(ErrorStreamCaptureUnsupported);
    NAME(ErrorStreamCaptureInvalidated);
    NAME(ErrorStreamCaptureUnmatched);
    NAME(ErrorStreamCaptureUnjoined);
    NAME(ErrorStreamCaptureImplicit);
    NAME(ErrorCapturedEvent);
  }
  return EXPANDED(STAND_IN(ErrorUnknown));
}

}  // namespace stand_in::api
