// OpenMP's target constructs and tasks, at the entry points of GCC's libgomp.
#pragma once
#include <list>

#include "directives.h"
#include "gnu_maps.h"

namespace recorder {

inline Dependences gnu_dependences(const Word* list) {
  constexpr Word IN = 1, IN_OUT_SET = 5;
  Dependences found;
  if (!list) return found;
  // A short list counts all, and those that write. A long one begins with 0, and also counts those
  // that exclude each other and those that read. The rest are objects with an address and a kind.
  bool is_long = !list[0];
  size_t count = list[is_long], writing = is_long ? list[2] + list[3] : list[1];
  size_t plain = is_long ? writing + list[4] : count;
  for (size_t n = 0; n < count; n++) {
    Word entry = list[(is_long ? 5 : 2) + n];
    Word address = n < plain ? entry : ((Word*)entry)[0];
    Word kind = n < writing ? 0 : n < plain ? IN : ((Word*)entry)[1];
    auto* writes = address ? "out" : "all";
    found.push_back({address, kind == IN ? "in" : kind == IN_OUT_SET ? "inoutset" : writes});
  }
  return found;
}

// It may run other tasks, so call it outside any recorded call.
inline void wait_in_libgomp(const Word* dependences) {
  static Symbol<void, const Word*> wait("GOMP_taskwait_depend");
  if (dependences) wait(dependences);
}

// The arguments of GOMP_task.
struct GnuTask {
  static constexpr unsigned DEPENDS = 1 << 3, DETACHED = 1 << 13;

  using Body = void (*)(void*);
  using Copy = void (*)(void*, void*);

  Word event;  // libgomp writes a detached task's event into the first word of its data
  Body body;
  void* data;
  Copy copy;
  size_t size, alignment;
  bool deferred;
  unsigned flags;
  const Word* dependences;
  Word priority, detach;
  HostTask* task = nullptr;

  // The task's data gets a copy of this in front.
  template <class Create>
  Word create(Create real, Site* directive = nullptr) {
    Dependences all = gnu_dependences(flags & DEPENDS ? dependences : nullptr);
    if (!deferred) {
      wait_in_libgomp(all.empty() ? nullptr : dependences);
      record_dependence_wait(all);
      Word outer = std::exchange(scopes.task, 0);
      Body outer_body = std::exchange(undeferred, body);
      real(run_now, data, copy, size, alignment, false, flags, dependences, priority, detach);
      undeferred = outer_body;
      return scopes.task = outer;
    }
    task = new HostTask(TaskPlace(all), flags & DETACHED, directive);
    alignment = std::max(alignment, alignof(GnuTask));
    size_t whole = offset() + size, room = whole + alignment;
    auto pass = [&](GnuTask* it, decltype(&copy_both) copier) {
      return real(run, it, copier, whole, alignment, true, flags, dependences, priority, detach);
    };
    if (copy) return pass(this, copy_both);
    // libgomp does not cancel a task that has a copy function.
    void* both = __builtin_alloca(room);
    copy_both((GnuTask*)std::align(alignment, whole, both, room), this);
    return pass((GnuTask*)both, nullptr);
  }

 private:
  size_t offset() const { return (sizeof *this + alignment - 1) / alignment * alignment; }

  static void copy_both(GnuTask* to, GnuTask* from) {
    *to = *from;
    if (from->copy) return from->copy((char*)to + to->offset(), from->data);
    if (from->size) memcpy((char*)to + to->offset(), from->data, from->size);
  }

  static inline THREAD_LOCAL Body undeferred = nullptr;

  // A tail call at the task's end must not seem to come from libgomp.
  static void run_now(void* data) {
    undeferred(data);
    asm volatile("");
  }

  static void run(GnuTask* it) {
    char* data = (char*)it + it->offset();
    if (it->flags & DETACHED && it->size) memcpy(data, &it->event, sizeof(Word));
    it->task->run([&] { it->body(data); });
  }
};

// A target construct, an update, or the entry or exit of data.
struct GnuTarget {
  static constexpr unsigned NOWAIT = 1, EXITS = 2;
  static constexpr int FALSE_IF = -2;

  OpenMpFunction function;
  Step step;
  int device;
  GnuMaps maps;
  unsigned flags;
  const Word* dependences;
  Word body = 0;
  Word* launch = nullptr;  // the teams and threads of a kernel

  // The work is done within the call, as libgomp does on NVIDIA's GPUs and as OpenMP allows, since
  // nothing tells when a deferred task maps its variables. It is still judged as a task.
  Word run(void* caller) {
    if (!follows_directives(function) || !the<Settings>().chosen) return real();
    start_offloading();
    Lane lane;
    if (flags & NOWAIT) {
      lane = {Lane::TASK, 0, TaskPlace(gnu_dependences(dependences)), TARGET_TASKS};
      if (may_have_lost_dependences()) lane.place->dependences.reset();
      // To wait here for a host task could be to wait for ever.
      bool blocks = step == COMPUTE && on_device().ignores_nowait;
      if (!blocks && may_follow_host_task(*lane.place)) return defer(caller);
      tasks_created++;
    }
    wait_in_libgomp(dependences);
    if (!(flags & NOWAIT)) record_dependence_wait(gnu_dependences(dependences));
    Directive call(name(), caller, body);
    return call ? run_now(call, lane) : real();
  }

 private:
  const char* name() const {
    constexpr const char* NAMES[] = {"omp target", "omp target enter data", "omp target exit data",
                                     "omp target update"};
    return NAMES[step];
  }

  OffloadDevice& on_device() const {
    InRecorder inside;
    return OffloadDevice::of_openmp(GNU_OPENMP, device);
  }

  Word real() const {
    auto [count, addresses, sizes, kinds] = maps;
    if (step != COMPUTE)
      return function(device, count, addresses, sizes, kinds, flags, dependences);
    return function(device, body, count, addresses, sizes, kinds, flags, dependences, launch);
  }

  // gfortran drops the depend clause of a combined construct, such as `target teams`. That does no
  // harm where libgomp runs the kernels one by one.
  bool may_have_lost_dependences() const {
    if (step != COMPUTE || dependences || !has_fortran()) return false;
    return on_device().ignores_nowait || on_device().number == OffloadDevice::HOST;
  }

  Word run_now(Directive& call, const Lane& lane) {
    flags &= ~NOWAIT;
    dependences = nullptr;
    if (!call) return real();
    bool idle = device == FALSE_IF && step != COMPUTE;
    DirectiveWork work(step, on_device(), idle ? std::vector<MapItem>() : maps.items());
    return call.run(lane, work, [&] { return real(); });
  }

  // Makes it a host task that does the work. Like libgomp, it copies what is passed by value.
  Word defer(void* caller) {
    constexpr Word HAS_VALUE = 1 << 7;
    struct Deferred {
      GnuTarget target;
      Site* site;
      std::vector<Word> addresses, sizes, launch;
      std::vector<uint16_t> kinds;
      std::list<std::vector<std::max_align_t>> values;

      static void run(void* data) {
        std::unique_ptr<Deferred> it(*(Deferred**)data);
        Directive call(it->target.name(), (void*)run);
        if (call) call.use_site(it->site);
        it->target.run_now(call, {});
      }
    };
    auto [count, addresses, sizes, kinds] = maps;
    auto* it = new Deferred{*this, nullptr, {addresses, addresses + count}, {sizes, sizes + count},
                            {}, {kinds, kinds + count}, {}};
    it->site = watch_deferred(name(), caller, body);
    for (size_t n = 0; n < count; n++) {
      if (uint8_t(kinds[n]) != GnuMaps::PRIVATE || !addresses[n]) continue;
      auto& value = it->values.emplace_back(sizes[n] / sizeof(std::max_align_t) + 1);
      it->addresses[n] = Word(memcpy(value.data(), (void*)addresses[n], sizes[n]));
    }
    Word* end = launch;
    while (end && *end) end += *end & HAS_VALUE ? 2 : 1;
    if (end) it->launch.assign(launch, end + 1);
    it->target.maps = {count, it->addresses.data(), it->sizes.data(), it->kinds.data()};
    it->target.launch = it->launch.data();
    GnuTask task{0, Deferred::run, &it, nullptr, sizeof it, alignof(Word), true, GnuTask::DEPENDS,
                 dependences, 0, 0};
    auto real = [](auto... given) {
      static Symbol<Word, decltype(given)...> create(routine(GNU_OPENMP, "GOMP_task"));
      return create(given...);
    };
    return task.create(real, it->site);
  }
};

inline THREAD_LOCAL DataRegion* target_region = nullptr;

template <class Real>
Word gnu_begin_data(Directive& call, int device, GnuMaps maps, Real real) {
  offloading = true;
  auto items = device == GnuTarget::FALSE_IF ? std::vector<MapItem>() : maps.items();
  return begin_data_region(call, "the end of omp target data", target_region,
                           OffloadDevice::of_openmp(GNU_OPENMP, device), items, real);
}

}  // namespace recorder
