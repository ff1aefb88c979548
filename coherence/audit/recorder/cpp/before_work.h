// What the recorder does before each call that puts work into a stream.
#pragma once
#include "experiment.h"
#include "overlaps.h"

namespace recorder {

inline void delay_if_forced(Call& call, Stream stream) {
  constexpr uint64_t ALWAYS = 256, THEN_EVERY = 64;  // delaying every call would take too long
  Site& site = call.site();
  {
    Lock lock;
    if (!site.delayed || (++site.delays > ALWAYS && site.delays % THEN_EVERY)) return;
  }
  if (Delay::start(stream, Delay::Time(DELAY_MS))) record("delayed", site.number);
}

// `kernel` is the call's site if it is a launch.
inline void before_work(Call& call, Stream stream, Site* kernel = nullptr,
                        const std::vector<Word>& pointers = {}) {
  stream = call.stream(stream);
  call.may_write();
  uint64_t device = 1ull << call.thread->device % MAX_DEVICES;
  if (!(devices_used & device)) devices_used |= device;
  if (captures) return;
  if (the<Settings>().measuring())
    the<Overlaps>().issued(stream, kernel, pointers);
  else if (the<Settings>().confirming())
    the<Experiment>().before(call, stream);
  else
    delay_if_forced(call, stream);
}

}  // namespace recorder
