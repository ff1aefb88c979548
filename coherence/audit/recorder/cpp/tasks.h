// OpenMP's tasks, their dependences and the waits for them. They are recorded only in a process
// that offloads. replay/tasks.py works out the order.
#pragma once
#include "offload.h"
#include "openmp_runtimes.h"
#include "overlaps.h"

namespace recorder {

inline std::atomic<bool> offloading{false};
inline std::atomic<uint64_t> tasks_created{0};

struct Dependence {
  Word address;
  const char* kind;

  void pack(Packer& out) const { out.array(address, kind); }
};

using Dependences = std::vector<Dependence>;

struct TaskGroup {
  Word id;
  TaskGroup* outer;
  bool has_loop = false;  // the tasks of a taskloop are not followed
};

// The task that a thread is running, and what would wait for a task that it creates.
struct TaskScopes {
  Word task;
  TaskGroup* group;
  Word barrier;           // the team's next
  uint64_t tasks_before;  // none of the tasks counted here belongs to that barrier

  Word id() { return task ? task : task = new_id(); }
};

inline THREAD_LOCAL TaskScopes scopes = {};

struct TaskChains : std::set<Stream> {};  // since the latest wait

// The place of a task among the others.
struct TaskPlace {
  Word parent = scopes.id();
  Word group = scopes.group ? scopes.group->id : 0, barrier = scopes.barrier;
  std::optional<Dependences> dependences;  // none if the compiler may have dropped them

  explicit TaskPlace(std::optional<Dependences> given) : dependences(std::move(given)) {}

  bool depends() const { return dependences && !dependences->empty(); }

  // A chain of tasks is like a stream, for the estimate of which work overlaps.
  Stream chain(Site& site) const {
    Stream it = depends() ? dependences->front().address : dependences ? Word(&site) : TARGET_TASKS;
    Lock lock;
    return *the<TaskChains>().insert(it).first;
  }

  void pack(Packer& out) const { out.array(parent, group, barrier, dependences); }
};

inline void start_offloading() {
  InRecorder inside;
  offloading = true;
  if (state == WAITING) start_trace(NO_API);
}

// Cray's and NVIDIA's runtimes have some of the same entry points.
inline bool has_other_runtime(const char* entry_point) {
  Module* owner = module_of(Word(find_symbol(entry_point)));
  return owner && !is_offload_runtime(*owner);
}

// A task that was created before the first target construct may still come before it.
inline bool will_offload() {
  static bool found = [] {
    RecorderGuard guard;
    return application_imports([](const Imports& it) {
      return it.has("GOMP_target") || it.has("__tgt_target");
    }) && !has_other_runtime("GOMP_target_ext") && !has_other_runtime("__tgt_target_kernel");
  }();
  return found;
}

// The runtime's own calls, as libomp makes for GCC's entry points, are not counted again.
inline bool follows_tasks(void* caller) {
  if (depth || state == OFF || !(offloading || will_offload())) return false;
  RecorderGuard guard;
  start_offloading();
  module_of(Word(caller));
  return state == RECORDING && role_of(caller) == APPLICATION;
}

// A call that has no call site.
struct TaskCall : Call {
  TaskCall() : Call(function(), (void*)function) {}

  static Function& function() {
    static Function it{"", "omp task", RUNTIME, NO_API, false};
    return it;
  }
};

// By their parent: how many unfinished host tasks have dependences.
using DependentTasks = std::unordered_map<Word, int>;

// Such a task cannot be dated from its creation.
inline bool may_follow_host_task(const TaskPlace& place) {
  Lock lock;
  return place.depends() && the<DependentTasks>().count(place.parent);
}

// Call it after the wait.
inline void record_task_wait(const char* how, Word scope, const Dependences& dependences = {}) {
  TaskCall call;
  if (!call) return;
  call.record("task_wait", how, scope, dependences);
  Lock lock;
  if (Text(how) == "children") the<DependentTasks>().erase(scope);
  if (!dependences.empty()) return;  // it may be a wait for the wrong task
  TaskChains chains = std::exchange(the<TaskChains>(), {});
  waited(call, {chains.begin(), chains.end()});
}

inline void record_dependence_wait(const Dependences& dependences) {
  if (!dependences.empty()) record_task_wait("dependences", scopes.id(), dependences);
}

template <class Real>
Word wait_for_children(void* caller, Real real) {
  Word result = real();
  if (follows_tasks(caller)) record_task_wait("children", scopes.id());
  return result;
}

inline void begin_task_group() {
  if (!depth) scopes.group = new TaskGroup{new_id(), scopes.group};
}

// Returns true if it has also waited for tasks that are not followed.
inline bool end_task_group() {
  if (depth || !scopes.group) return false;
  std::unique_ptr<TaskGroup> group(std::exchange(scopes.group, scopes.group->outer));
  if (offloading) record_task_wait("group", group->id);
  return group->has_loop;
}

// Call it after a team's barrier, with the count of tasks from before it.
inline void passed_barrier(uint64_t tasks_before) {
  if (tasks_created != scopes.tasks_before && !depth) record_task_wait("barrier", scopes.barrier);
  scopes.barrier = mix(scopes.barrier, 1);
  scopes.tasks_before = tasks_before;
}

// A deferred task that runs on the CPU. The trace takes it for a thread of its own, whichever
// thread runs it.
class HostTask {
 public:
  // A detached task is complete only at some later call.
  HostTask(const TaskPlace& place, bool detached, Site* directive = nullptr)
      : directive(directive), place(place), own{id, scopes.group, scopes.barrier, 0},
        detached(detached) {
    tasks_created++;
    if (TaskCall call; call) call.record("task", id, place);
    if (Lock lock; place.depends()) the<DependentTasks>()[place.parent]++;
  }

  // The next part of the untied task that is running.
  static HostTask* continued() {
    auto* next = new HostTask(running->place, running->detached);
    next->own = scopes;
    return next;
  }

  // Runs the task, and deletes this.
  template <class Body>
  void run(Body body) {
    TaskScopes outer = std::exchange(scopes, own);
    HostTask* interrupted = std::exchange(running, this);
    if (TaskCall call; call) call.record("task_runs", id, true);
    body();
    if (TaskCall call; call) call.record("task_runs", id, false);
    scopes = outer;
    running = interrupted;
    Lock lock;
    auto siblings = the<DependentTasks>().find(place.parent);
    bool counted = place.depends() && !detached && siblings != the<DependentTasks>().end();
    if (counted && !--siblings->second) the<DependentTasks>().erase(siblings);
    delete this;
  }

  static inline THREAD_LOCAL HostTask* running = nullptr;

  Site* const directive;  // set if it is a target task that had to wait for a host task

 private:
  const Word id = new_id();
  TaskPlace place;
  TaskScopes own;
  bool detached;
};

}  // namespace recorder
