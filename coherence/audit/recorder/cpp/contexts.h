// What CUDA's driver has and the runtime hides: contexts and modules.
#pragma once
#include "allocations.h"
#include "kernels.h"
#include "ordering.h"

namespace recorder {

// A null context is the current one.
inline void record_context_wait(Call& call, Context context) {
  int own = call.thread->device, device;
  if (context) {
    auto& device_of = the<Driver>().device_of;
    if (!device_of || device_of(&device, context)) return not_modelled(call);
    call.use_context(context, device);
  }
  record_order(call, "sync_device", NULL_STREAM);
  call.thread->device = own;
}

inline void before_context_is_destroyed(Call& call, Context context) {
  for (int device = 0; context && device < MAX_DEVICES; device++)
    if (the<Driver>().contexts[device] == context) record_reset(call, device);
}

// Drops the allocations that the driver no longer knows, so that no sample reads them. Returns
// whether any of them is left.
inline bool drop_vanished(const std::vector<Word>& starts) {
  NoSample no_sample;
  bool any_left = false;
  for (Word start : starts) {
    bool exists = the<Driver>().kind_of(start).has_value();
    Lock lock;
    if (!exists) the<Memory>().remove(start);
    any_left |= exists;
  }
  return any_left;
}

// The last release of a primary context destroys it. The application may have another context.
inline void after_primary_release(int device) {
  unsigned flags;
  int active;
  if (the<Driver>().primary_state(device, &flags, &active) || active) return;
  if (!drop_vanished(allocations_on(device))) forget_device(device);
}

// The module's variables are gone, and other kernels may get the handles of its kernels.
inline void after_module_unload() {
  driver_unloads++;
  std::vector<Word> variables;
  {
    Lock lock;
    for (Word start : the<Memory>().symbols)
      if (the<Memory>().live.count(start)) variables.push_back(start);
  }
  drop_vanished(variables);
}

}  // namespace recorder
