// For --force: holds a stream back in front of a finding's earlier call.
#pragma once
#include "call.h"

namespace recorder {

// Call it before any work that is put into a stream.
inline void before_work(Call& call, Stream stream) {
  constexpr uint64_t ALWAYS = 256, THEN_EVERY = 64;  // or a long run would never end
  call.may_write();
  uint64_t device = 1ull << call.thread->device % 64;
  if (!(devices_used & device)) devices_used |= device;
  if (!the<Settings>().forcing() || captures) return;
  Site& site = call.site();
  {
    Lock lock;
    if (!site.delayed || (++site.delays > ALWAYS && site.delays % THEN_EVERY)) return;
  }
  using Callback = void (*)(Stream, int, void*);
  static Symbol<int, Stream, Callback, void*, unsigned> add(runtime_name("StreamAddCallback"));
  Callback sleep = [](Stream, int, void*) {
    std::this_thread::sleep_for(std::chrono::milliseconds(DELAY_MS));
  };
  if (add && !add(call.stream(stream), sleep, nullptr, 0)) record("delayed", site.number);
}

}  // namespace recorder
