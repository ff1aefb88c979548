// Devices and errors.
#include <utility>

#include "machine.h"

namespace stand_in::api {

static Error check_device(int device) {
  return device >= 0 && device < DEVICES ? OK : fail(STAND_IN(ErrorInvalidDevice));
}

Error STAND_IN(GetDeviceCount)(int* count) { return *count = DEVICES, OK; }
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

}  // namespace stand_in::api
