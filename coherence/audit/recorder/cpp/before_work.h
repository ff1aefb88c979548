// What the recorder does before each call that puts work into a stream.
#pragma once
#include "experiment.h"
#include "overlaps.h"

namespace recorder {

inline bool is_forced(Site& site) {
  constexpr uint64_t ALWAYS = 256, THEN_EVERY = 64;  // delaying every call would take too long
  Lock lock;
  return site.delayed && (++site.delays <= ALWAYS || site.delays % THEN_EVERY == 0);
}

// Starts a delay, if --force or --confirm wants one here.
inline void before_delayable(Call& call, Stream stream) {
  if (the<Settings>().confirming()) return the<Experiment>().before(call, stream);
  if (is_forced(call.site()) && Delay::start(stream, Delay::Time(DELAY_MS)))
    record("delayed", call.site().number);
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
  else
    before_delayable(call, stream);
}

}  // namespace recorder
