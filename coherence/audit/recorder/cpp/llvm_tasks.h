// OpenMP's tasks, at the entry points of LLVM's libomp.
#pragma once
#include <set>

#include "directives.h"

namespace recorder {

// The start of kmp_task_t.
struct LlvmTask {
  void* shared;
  int (*entry)(int, LlvmTask*);
};

struct LlvmDependence {
  Word address;
  size_t size;
  uint8_t kind;
};

inline Dependences llvm_dependences(int count, const LlvmDependence* list) {
  constexpr uint8_t IN = 1, IN_OUT_SET = 8, ALL_MEMORY = 0x80;
  Dependences found;
  for (auto* it = list; it < list + count; it++) {
    auto* kind = it->kind == IN ? "in" : it->kind == IN_OUT_SET ? "inoutset" : "out";
    found.push_back({it->address, it->kind & ALL_MEMORY ? "all" : kind});
  }
  return found;
}

// ident_t ends with ";file;function;line;column;;". The call itself often has no line.
inline void record_line(Site& site, const char* const* place) {
  struct Recorded : std::set<Site*> {};
  if (Lock lock; !place || !place[2] || !the<Recorded>().insert(&site).second) return;
  record("line", site.number, std::string(place[2]));
}

// A `nowait` construct. A helper thread learns what it does only when it runs it, often after the
// calls that race with it. The trace then says where it belongs.
class TargetTask {
 public:
  static inline THREAD_LOCAL TargetTask* running = nullptr;

  TargetTask(Call& call, const TaskPlace& place)
      : lane{Lane::TASK, 0, place, TARGET_TASKS, true}, site(call.site()),
        thread(call.thread->number), chain(place.chain(site)) {
    if (the<Settings>().confirming()) {
      delay = the<Experiment>().before_task(call);
      awaited = the<Experiment>().may_wait_for(call);
    } else if (!the<Settings>().measuring()) {
      if (is_forced(site)) delay = Delay::of(Delay::Time(DELAY_MS));
    } else {
      awaited = is_due();
    }
    tasks_created++;
    the<UnfinishedTasks>().add(1);
  }

  // On the creating thread, once the runtime has the task.
  void submitted() {
    TaskCall call;
    if (!call) return;
    call.use_site(&site);
    auto is_done = [&] { return done.load(); };
    bool waited = awaited && the<UnfinishedTasks>().wait_until(is_done, limit());
    if (Lock lock; !done) {
      call.record("pending", ticket = new_id());
      if (awaited) the<History>()[&site].schedule.taken(0);
    }
    if (waited && work) work->watch(call, chain);
    after_directive(call, waited ? std::nullopt : std::optional(TARGET_TASKS),
                    waited && work ? &*work : nullptr);
  }

  template <class Body>
  void run(Body body) {
    bool on_creator = current_thread && current_thread->number == thread;
    collect_own_hits();
    if (delay && !on_creator) {
      delay->wait();
      if (!the<Settings>().confirming()) record("delayed", site.number);
    }
    {
      InRecorder inside;  // also if the kernel falls back to the host
      running = this;
      UnfinishedTasks::in_one = true;
      writes_begun++;
      body();
      writes_ended++;
      UnfinishedTasks::in_one = false;
      running = nullptr;
      if (current_thread) current_thread->watchpoints.ignore_hits();
      finish();
    }
    the<UnfinishedTasks>().add(-1);
  }

  // Inside `run`, around the call that does the work.
  template <class Real>
  Word perform(const DirectiveWork& given, Real real) {
    work.emplace(given);
    return work->run(thread, site, awaited ? std::optional(chain) : std::nullopt, real);
  }

 private:
  struct SiteHistory {
    Backoff schedule;
    bool maps = false;  // its allocations must be in the trace before the calls that use them
  };

  using History = std::unordered_map<Site*, SiteHistory>;

  static Seconds limit() { return Seconds(the<Settings>().confirming() ? 10 : 1); }

  static void collect_own_hits() {
    RecorderGuard guard;
    if (has_hits()) current_thread->begin_call();
  }

  // Samples and watchpoints need the creator to wait, so it does for some of a site's tasks.
  bool is_due() {
    constexpr uint64_t FIRST = 16, PART = 2;
    Lock lock;
    SiteHistory& it = the<History>()[&site];
    if (!it.schedule.due()) return it.maps;
    it.schedule.taken(FIRST, PART);
    return true;
  }

  // A task that made no call has run its kernel on the host, as when its `if` clause is false.
  void finish() {
    if (!work) {
      work.emplace(COMPUTE, OffloadDevice::get(LLVM_OPENMP, OffloadDevice::HOST));
      work->reaches_all = true;
    }
    Lock lock;
    if (work->mappings_changed) the<History>()[&site].maps = true;
    if (ticket) record("ran", ticket);
    record_directive(thread, site, lane, *work);
    done = true;
  }

  Lane lane;
  Site& site;
  uint32_t thread;
  Stream chain;
  bool awaited = false;
  std::shared_ptr<Delay> delay;
  std::optional<DirectiveWork> work;
  Word ticket = 0;
  std::atomic<bool> done{false};
};

// A task whose `if` clause is false. Its parent's taskwait does not cover its children.
class UndeferredTask {
 public:
  static void begin(LlvmTask* task) { innermost = new UndeferredTask(task); }

  static void end(LlvmTask* task) {
    if (!innermost || innermost->task != task) return;
    scopes.task = innermost->parent;
    delete std::exchange(innermost, innermost->outer);
  }

 private:
  explicit UndeferredTask(LlvmTask* task) : task(task) {}

  static inline THREAD_LOCAL UndeferredTask* innermost = nullptr;

  LlvmTask* task;
  Word parent = std::exchange(scopes.task, 0);
  UndeferredTask* outer = innermost;
};

// Replaces the entry of each task that is submitted.
class LlvmTasks {
 public:
  // What the calls before its submission have said of a task.
  struct Prepared {
    LlvmTask *target, *detached;
    const char* const* place;
  };

  static inline THREAD_LOCAL Prepared prepared = {};

  template <class Real>
  static Word submit(void* caller, LlvmTask* task, const Dependences& dependences, Real real) {
    Prepared about = std::exchange(prepared, {});
    bool resumed = task->entry == run;  // an untied task submits itself again
    if (resumed) task->entry = running_entry;
    if (!follows_tasks(caller)) return real();
    Submitted it{task->entry};
    TaskPlace place(dependences);
    if (resumed) {
      it.host = HostTask::continued();
    } else if (about.target != task) {
      it.host = new HostTask(place, about.detached == task);
    } else if (may_follow_host_task(place)) {
      it.host = new HostTask(place, false, watch_deferred("omp target", caller));
    } else if (Directive call("omp target", caller); call) {
      record_line(call.site(), about.place);
      it.target = std::make_shared<TargetTask>(call, place);
    }
    if (!it.host && !it.target) return real();  // the trace has ended
    if (Lock lock; true) the<std::map<LlvmTask*, Submitted>>()[task] = it;
    task->entry = run;
    Word result = real();
    if (it.target) it.target->submitted();
    return result;
  }

 private:
  struct Submitted {
    int (*entry)(int, LlvmTask*);
    HostTask* host = nullptr;
    std::shared_ptr<TargetTask> target = {};
  };

  static inline THREAD_LOCAL int (*running_entry)(int, LlvmTask*) = nullptr;

  static Submitted take(LlvmTask* task) {
    Lock lock;
    return the<std::map<LlvmTask*, Submitted>>().extract(task).mapped();
  }

  static int run(int thread, LlvmTask* task) {
    Submitted it = take(task);
    auto outer = std::exchange(running_entry, it.entry);
    auto body = [&] { it.entry(thread, task); };
    it.host ? it.host->run(body) : it.target->run(body);
    running_entry = outer;
    return 0;
  }
};

}  // namespace recorder
