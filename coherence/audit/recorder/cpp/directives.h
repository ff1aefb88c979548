// The scope of one directive, or of one routine of OpenMP or OpenACC, on the application's thread.
#pragma once
#include "before_work.h"
#include "directive_work.h"
#include "tasks.h"

namespace recorder {

// Cray's and NVIDIA's runtimes have some of these names too, but not all. Their own calls to HIP or
// CUDA are recorded instead.
inline bool follows_directives(const OpenMpFunction& function) {
  if (depth || state == OFF) return false;
  RecorderGuard guard;
  Module* owner = module_of(Word(function.address()));
  return owner && is_offload_runtime(*owner);
}

inline Function& directive_named(const char* name) {
  Lock lock;
  Function*& it = the<std::map<const char*, Function*>>()[name];
  return it ? *it : *(it = new Function{name, name, RUNTIME, NO_API, false});
}

// The handles of work that has no stream. Those of the queues lie below them.
constexpr Stream BLOCKING_WORK = TARGET_TASKS - 1, FIRST_QUEUE = TARGET_TASKS - 2;

// Where a directive's work runs.
struct Lane {
  enum Form { BLOCKING, QUEUE, TASK };

  Form form = BLOCKING;
  int queue = 0;
  std::optional<TaskPlace> place = {};
  Stream handle = BLOCKING_WORK;  // names it to the recorder
  bool can_delay = false;
};

inline void record_directive(uint32_t thread, Site& site, const Lane& lane,
                             const DirectiveWork& it) {
  constexpr const char* FORMS[] = {"blocking", "queue", "task"};
  record("directive", thread, it.device.gpu(), site.number, lane.queue + 1, FORMS[lane.form],
         STEPS[it.step], lane.place, lane.can_delay, it.copies, it.unmapped, it.pointers,
         it.reaches_all, it.sample);
}

// For --confirm, after the directive has been recorded.
inline void after_directive(Call& call, std::optional<Stream> pending, const DirectiveWork* it) {
  if (!call.confirming()) return;
  IssuedWork work{pending};
  for (const DirectiveCopy& copy : it ? it->copies : std::vector<DirectiveCopy>()) {
    if (copy.to_device || !is_allocated(copy.from)) continue;
    if (work.sent.empty()) work.source = copy.from;
    work.sent.push_back({copy.to, copy.size});
  }
  after_work(call, work);
}

// What each directive copied when it last ran behind a host task. Its creator has long moved on by
// then, so it watches these bytes when it creates the next such task.
struct DeferredCopies : std::map<Site*, std::vector<DirectiveCopy>> {};

// It is true if the directive is recorded. Calls inside its scope are the runtime's own.
class Directive : public Call {
 public:
  Directive(const char* name, void* caller, Word kernel = 0) : Call(directive_named(name), caller) {
    if (*this && kernel) use_site(&thread->stacks.site(name, Word(caller), this, kernel));
  }

  // For a runtime that does the work, or queues it, within the call.
  template <class Real>
  Word run(const Lane& lane, DirectiveWork work, Real real) {
    may_write();
    bool is_stream = lane.can_delay;
    if (is_stream) before_delayable(*this, lane.handle);
    if (confirming() && !is_stream) the<Experiment>().before_blocking(*this);
    Stream stream = lane.place ? lane.place->chain(site()) : lane.handle;
    Word result = work.run(thread->number, site(), stream, real);
    record_directive(thread->number, site(), lane, work);
    if (lane.form == Lane::BLOCKING)
      the<Overlaps>().waited({stream});
    else
      work.watch(*this, stream);
    if (Site* deferred = HostTask::running ? HostTask::running->directive : nullptr) {
      Lock lock;
      the<DeferredCopies>()[deferred] = work.copies;
    }
    if (work.sample) thread->drained.insert(lane.handle);
    after_directive(*this, is_stream ? std::optional(lane.handle) : std::nullopt, &work);
    return result;
  }
};

// For a directive that will run behind a host task. Returns its site, if it is recorded.
inline Site* watch_deferred(const char* name, void* caller, Word kernel = 0) {
  Directive call(name, caller, kernel);
  if (!call) return nullptr;
  Site* site = &call.site();
  std::vector<DirectiveCopy> copies;
  if (Lock lock; true) copies = the<DeferredCopies>()[site];
  if (!copies.empty() && call.watching_is_due()) watch_copies(call, copies, TARGET_TASKS);
  return site;
}

// A copy by a routine, whose sides are given by their addresses.
inline DirectiveWork plain_copy(OffloadDevice& device, DirectiveCopy copy) {
  DirectiveWork work(UPDATE, device);
  if (copy.size && copy.from && copy.to) work.add_copy(copy);
  return work;
}

template <class Real>
Word allocate_on(OffloadDevice& device, Directive& call, size_t size, Real real) {
  Word start = real();
  if (start && size) PresentTable(device, call.thread->number, call.site()).allocate({start, size});
  return start;
}

template <class Real>
Word free_on(OffloadDevice& device, Directive& call, Word start, Real real) {
  DirectiveWork work(FREE, device);
  if (PresentTable(device, call.thread->number, call.site()).remove(start)) work.unmapped = {start};
  return call.run({}, work, real);
}

// The application is about to use the variable's device address.
inline void find_mapping(OffloadDevice& device, Directive& call, Word host) {
  PresentTable(device, call.thread->number, call.site()).find(host);
}

inline void forget_offload_memory() {
  OffloadDevice::shut_down();
  NoSample no_sample;
  Lock lock;
  for (auto& [start, it] : the<Memory>().live) it.readable &= !it.offload;
}

// The variables of a data region, which GCC does not name again at its end.
struct DataRegion {
  OffloadDevice& device;
  std::vector<MapItem> items;
  Site& end;  // the end has no line of its own
  DataRegion* outer;
};

template <class Real>
Word begin_data_region(Directive& call, const char* end, DataRegion*& innermost,
                       OffloadDevice& device, std::vector<MapItem> items, Real real) {
  Site& at_end = call.thread->stacks.site(end, Word(call.caller), &call);
  innermost = new DataRegion{device, items, at_end, innermost};
  return call.run({}, {ENTER, device, items}, real);
}

template <class Real>
Word end_data_region(Directive& call, DataRegion*& innermost, Real real) {
  if (!innermost) return real();
  std::unique_ptr<DataRegion> region(std::exchange(innermost, innermost->outer));
  call.use_site(&region->end);
  return call.run({}, {EXIT, region->device, region->items}, real);
}

// Of a construct whose bytes, or whose order, the analysis does not follow.
inline void record_not_followed(const char* name, void* caller) {
  if (!follows_tasks(caller)) return;
  if (Directive call(name, caller); call) not_modelled(call);
}

inline void record_task_loop(void* caller) { record_not_followed("omp taskloop", caller); }

// The routines for device memory, which both of OpenMP's runtimes have. There -1 is the host.
inline OffloadDevice& openmp_device(const OpenMpFunction& function, int number) {
  bool gnu = starts_with(module_of(Word(function.address()))->name, "libgomp");
  offloading = true;
  Model model = gnu ? GNU_OPENMP : LLVM_OPENMP;
  if (number < 0) return OffloadDevice::get(model, OffloadDevice::HOST);
  return OffloadDevice::of_openmp(model, number);
}

template <class Real>
Word target_memcpy(Directive& call, OffloadDevice& target, OffloadDevice& source, Word to,
                   Word from, size_t size, Real real) {
  bool to_device = target.number != OffloadDevice::HOST;
  DirectiveCopy copy{from, to, size, source.number != OffloadDevice::HOST, to_device};
  return call.run({}, plain_copy(to_device ? target : source, copy), real);
}

}  // namespace recorder
