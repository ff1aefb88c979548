// Streams, events, waits and graphs.
#pragma once
#include "overlaps.h"
#include "polls.h"
#include "sampling.h"

namespace recorder {

inline void record_stream(Call& call, Stream stream, unsigned flags) {
  constexpr unsigned NON_BLOCKING = 1;
  const char* kind = flags & NON_BLOCKING ? "nonblocking" : "blocking";
  call.record("stream", stream, kind, call.site().number);
  if (Polls::are_steered(call)) the<Polls>().made(stream);
}

inline void record_event(Call& call, Event event, unsigned flags) {
  constexpr unsigned NO_FENCE = 0x20000000, TO_DEVICE = 0x40000000, TO_SYSTEM = 0x80000000;
  const char* release = flags & TO_SYSTEM   ? "system"
                        : flags & TO_DEVICE ? "device"
                        : flags & NO_FENCE  ? "none"
                                            : "default";
  call.record("event", event, release);
  if (Polls::are_steered(call)) the<Polls>().made(event);
}

inline void record_order(Call& call, const char* how, Stream stream, Event event = 0) {
  call.record("order", how, call.stream(stream), event);
  if (Text(how) == "sync_device")
    waited_for_all(call);
  else if (starts_with(how, "sync_") || starts_with(how, "query_"))
    waited(call, {event ? event : call.stream(stream)});
  else if (Text(how) == "destroy_stream")
    the<Overlaps>().waited({stream});
  else if (Text(how) == "record" && call.thread->drained.count(call.stream(stream)))
    call.thread->drained.insert(event);
}

constexpr Word NOT_READY = 600;

inline bool in_first_poll(Site& site) {
  auto now = std::chrono::steady_clock::now();
  Lock lock;
  if (!site.first_refusal) site.first_refusal = {now, writes_begun};
  auto [since, work] = *site.first_refusal;
  return work == writes_begun && now - since < std::chrono::milliseconds(DELAY_MS);
}

// The recorder's wait for a sample must not hide a race in a program that ignores a query's result.
// So the first query after a sample reports "not ready", as it might have without it. A site's
// first polling loop gets that answer for longer, in case it gives up.
inline bool refuses_query(Call& call, Word handle, int (Gpu::*wait)(Word)) {
  if (call.thread->drained.count(handle)) {
    if (!in_first_poll(call.site())) call.thread->drained.erase(handle);
    return true;
  }
  return Polls::are_steered(call) && !the<Polls>().allow_query(call, handle, wait);
}

// A launch's own start and stop events.
inline void record_if_given(Call& call, Event event, Stream stream) {
  if (event) record_order(call, "record", stream, event);
}

// Any wait by the recorder would invalidate a capture, so sampling stops until it ends.
inline void capture_begins() {
  NoSample no_sample;
  the<Sampler>().snapshots.wait_until_idle();
  captures++;
}

inline void capture_begun(Call& call, Stream stream, bool ok) {
  if (ok) return call.record("capture", "begin", call.stream(stream), 0);
  captures--;
}

// An invalidated capture also ends here, but gives no graph.
inline void capture_ended(Call& call, Stream stream, const Word* graph, int status) {
  constexpr int INVALIDATED = 901, UNJOINED = 904;
  if (status && status != INVALIDATED && status != UNJOINED) return;
  if (captures) captures--;
  call.record("capture", "end", call.stream(stream), !status && graph ? *graph : 0);
}

}  // namespace recorder
