// OpenACC, at the entry points of GCC's libgomp.
#pragma once
#include <cstdarg>

#include "directives.h"
#include "gnu_maps.h"
#include "ordering.h"

namespace recorder {

constexpr int DEFAULT_QUEUE = -1, NO_QUEUE = -2;

// The `async` and `wait` clauses, which end a call's arguments.
struct AccClauses {
  static constexpr size_t MAX_WORDS = 64;

  int queue = NO_QUEUE;
  std::vector<int> waits;  // -1 stands for all queues
  Word words[MAX_WORDS] = {};
  size_t count = 0;

  int next(va_list& rest) {
    if (count < MAX_WORDS) return words[count++] = va_arg(rest, int);
    fprintf(stderr, "coherence audit: cannot pass on a wait clause of over 55 queues\n");
    abort();
  }

  void read_waits(int how_many, va_list& rest) {
    while (how_many-- > 0) waits.push_back(next(rest));
  }

  // A kernel's clauses are tagged, and a 0 follows the last.
  void read_tags(va_list& rest) {
    constexpr unsigned DIMENSIONS = 1, ASYNC = 2, WAIT = 3, IN_NEXT_WORD = 0xffff;
    while (unsigned tag = next(rest)) {
      unsigned code = tag >> 28, operand = tag & 0xffff;
      if (code == ASYNC) queue = operand == IN_NEXT_WORD ? next(rest) : operand;
      if (code == WAIT) read_waits(operand, rest);
      for (int n = code == DIMENSIONS ? __builtin_popcount(operand) : 0; n--;) next(rest);
    }
  }

  template <class... T>
  Word pass_on(const OpenMpFunction& function, T... first) const {
    return pass_on(function, std::make_index_sequence<MAX_WORDS>(), first...);
  }

 private:
  template <size_t... N, class... T>
  Word pass_on(const OpenMpFunction& function, std::index_sequence<N...>, T... first) const {
    return function(first..., words[N]...);
  }
};

// On NVIDIA's GPUs a queue is a stream, which a delay can hold back.
inline Lane queue_lane(OffloadDevice& device, int queue) {
  static Symbol<Stream, int> stream_of("acc_get_cuda_stream");
  static Symbol<void, Word, Word, size_t, int> upload("acc_memcpy_to_device_async");
  if (queue < DEFAULT_QUEUE) return {};
  Stream stream = device.has_streams ? stream_of(queue) : 0;
  if (!stream && device.has_streams) {
    upload(0, 0, 0, queue);  // creates the queue
    stream = stream_of(queue);
  }
  Stream handle = stream ? stream : FIRST_QUEUE - (queue + 1) - (Word(device.gpu()) << 32);
  return {Lane::QUEUE, queue, {}, handle, stream != 0};
}

// `waiter` is the queue that waits, or NO_QUEUE for the host. With no queue it waits for all.
inline void record_queue_wait(Directive& call, std::optional<int> queue, int waiter) {
  OffloadDevice& device = OffloadDevice::of_openacc();
  if (queue && *queue < DEFAULT_QUEUE) return;
  auto numbered = [](std::optional<int> it) { return it ? std::optional(*it + 1) : it; };
  record("queue_wait", call.thread->number, device.gpu(), numbered(queue),
         numbered(waiter == NO_QUEUE ? std::nullopt : std::optional(waiter)));
  if (waiter != NO_QUEUE) return;
  if (queue) return waited(call, {queue_lane(device, *queue).handle});
  waited_for_all(call);
}

inline void record_waits(Directive& call, const AccClauses& clauses) {
  for (int it : clauses.waits)
    record_queue_wait(call, it == -1 ? std::nullopt : std::optional(it), clauses.queue);
}

inline bool is_disabled(int flags) {
  constexpr int FALSE_IF = 1, ON_THIS_THREAD = 2;
  return ~flags & (FALSE_IF | ON_THIS_THREAD);
}

template <class Real>
Word acc_work(Directive& call, Step step, std::vector<MapItem> items, const AccClauses& clauses,
              Real real) {
  OffloadDevice& device = OffloadDevice::of_openacc();
  // GCC leaves a `declare` variable out of an update.
  if (device.shared && step == UPDATE && items.empty()) device.has_unbounded_variable = true;
  record_waits(call, clauses);
  return call.run(queue_lane(device, clauses.queue), {step, device, std::move(items)}, real);
}

// A kernel whose `if` clause is false is the application's own code, on this thread.
inline Word acc_kernel(const OpenMpFunction& function, void* caller, int flags, Word body,
                       GnuMaps maps, va_list& rest) {
  AccClauses clauses;
  clauses.read_tags(rest);
  auto real = [&] {
    return clauses.pass_on(function, flags, body, maps.count, maps.addresses, maps.sizes,
                           maps.kinds);
  };
  if (is_disabled(flags) || !follows_directives(function)) return real();
  Directive call("acc compute construct", caller, body);
  return call ? acc_work(call, COMPUTE, maps.items(), clauses, real) : real();
}

// One function both enters and exits: for `declare`, and before GCC 12 for all data.
inline Step enter_or_exit(const GnuMaps& maps) {
  for (size_t n = 0; n < maps.count; n++)
    for (int kind : {GnuMaps::FROM, GnuMaps::FORCED_FROM, GnuMaps::DELETE, GnuMaps::RELEASE,
                     GnuMaps::DETACH, GnuMaps::FORCED_DETACH})
      if (uint8_t(maps.kinds[n]) == kind) return EXIT;
  return ENTER;
}

inline Word acc_data(const OpenMpFunction& function, void* caller, Step step, int flags,
                     GnuMaps maps, int queue, int waits, va_list& rest) {
  AccClauses clauses;
  clauses.queue = queue;
  clauses.read_waits(waits, rest);
  auto real = [&] {
    return clauses.pass_on(function, flags, maps.count, maps.addresses, maps.sizes, maps.kinds,
                           queue, waits);
  };
  if (is_disabled(flags) || !follows_directives(function)) return real();
  auto* name = step == ENTER ? "acc enter data" : step == EXIT ? "acc exit data" : "acc update";
  Directive call(name, caller);
  return call ? acc_work(call, step, maps.items(), clauses, real) : real();
}

inline Word acc_wait_directive(const OpenMpFunction& function, void* caller, int queue, int waits,
                               va_list& rest) {
  AccClauses clauses;
  clauses.queue = queue;
  clauses.read_waits(waits, rest);
  if (!waits) clauses.waits = {-1};
  if (!follows_directives(function)) return clauses.pass_on(function, queue, waits);
  Directive call("acc wait", caller);
  Word result = clauses.pass_on(function, queue, waits);
  if (call) record_waits(call, clauses);
  return result;
}

inline THREAD_LOCAL DataRegion* acc_region = nullptr;

template <class Real>
Word acc_begin_data(Directive& call, int flags, GnuMaps maps, Real real) {
  std::vector<MapItem> items = is_disabled(flags) ? std::vector<MapItem>() : maps.items();
  return begin_data_region(call, "the end of acc data", acc_region, OffloadDevice::of_openacc(),
                           items, real);
}

// A routine such as acc_copyin, for one variable.
template <class Real>
Word acc_routine(Directive& call, Step step, MapItem item, int queue, Real real) {
  AccClauses clauses;
  clauses.queue = queue;
  return acc_work(call, step, {item}, clauses, real);
}

template <class Real>
Word acc_copy(Directive& call, DirectiveCopy copy, int queue, Real real) {
  OffloadDevice& device = OffloadDevice::of_openacc();
  return call.run(queue_lane(device, queue), plain_copy(device, copy), real);
}

// As with a stream, the recorder's wait for a sample must not hide a race in a program that ignores
// the answer.
template <class Real>
Word acc_test(Directive& call, std::optional<int> queue, Real real) {
  int idle = real();
  if (!idle) return 0;
  auto& drained = call.thread->drained;
  Lane lane = queue ? queue_lane(OffloadDevice::of_openacc(), *queue) : Lane();
  if (!queue && !drained.empty()) lane.handle = *drained.begin();
  if (drained.count(lane.handle) && refuses_query(call, lane.handle, &Gpu::finish)) return 0;
  record_queue_wait(call, queue, NO_QUEUE);
  return idle;
}

// From now on the queue and the stream are one.
inline void record_queue_stream(Directive& call, int queue, Stream stream) {
  if (!stream || queue < DEFAULT_QUEUE) return;
  record("queue_stream", call.thread->number, OffloadDevice::of_openacc().gpu(), queue + 1, stream);
}

}  // namespace recorder
