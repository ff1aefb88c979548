// A thread's creation, its end and its join.
#pragma once
#include <memory>
#include <utility>

#include "threads.h"

namespace recorder {

// A thread of the application's.
struct CreatedThread {
  void* (*start)(void*);
  void* data;
  uint32_t number;
  Clock clock;  // first its creator's, and its own once it has ended
  bool listed = false;
};

using Joinable = std::map<pthread_t, std::shared_ptr<CreatedThread>>;

inline THREAD_LOCAL std::shared_ptr<CreatedThread>* created_as = nullptr;

// The new thread and its creator both call this. Only the first counts, since ids get reused.
inline void list_once(pthread_t id, const std::shared_ptr<CreatedThread>& it) {
  Lock lock;
  if (!it->listed) the<Joinable>()[id] = it;
  it->listed = true;
}

inline void* run_created(void* given) {
  created_as = (std::shared_ptr<CreatedThread>*)given;
  CreatedThread& it = **created_as;
  {
    RecorderGuard guard;
    thread_state.number = it.number;
    thread_state.clock = it.clock;
    list_once(pthread_self(), *created_as);
    pthread_setspecific(the<Threads>().ending, given);
    the<ThreadTimes>().add_this_thread();
  }
  return it.start(it.data);
}

inline int create_thread(decltype(&pthread_create) real, pthread_t* made, const pthread_attr_t* how,
                         void* (*start)(void*), void* data) {
  several_threads = true;
  collect_hits();
  InRecorder inside;
  auto it = std::make_shared<CreatedThread>(CreatedThread{start, data, 0, released_clock()});
  {
    Lock lock;
    it->number = ++the<Threads>().created;
  }
  auto* given = new std::shared_ptr<CreatedThread>(it);
  if (int error = real(made, how, run_created, given)) {
    delete given;
    return error;
  }
  Lock lock;
  if (!it->listed) list_once(*made, it);  // once the thread runs, it may free `made`
  return 0;
}

inline void end_in_trace() {
  Lock lock;
  current_thread->write_release();
  record("thread_end", current_thread->number);
  auto& live = the<Threads>().live;
  live.erase(std::find(live.begin(), live.end(), current_thread));
  delete std::exchange(current_thread, nullptr);
}

inline void thread_ends(void* value) {
  // The destructors of other keys may still make calls, so let them go first.
  static THREAD_LOCAL bool postponed = false;
  postponed = !postponed;
  if (postponed) return void(pthread_setspecific(the<Threads>().ending, value));

  RecorderGuard guard;
  Thread* thread = current_thread;
  thread_state.waiting_at = 0;
  if (state == RECORDING && has_hits()) thread->begin_call();
  if (created_as) (*created_as)->clock = released_clock();
  delete std::exchange(created_as, nullptr);
  thread_state.number = 0;
  if (thread) end_in_trace();
}

template <class Real>
int join(pthread_t id, void* caller, Real real) {
  if (!by_application(caller)) return real();
  std::shared_ptr<CreatedThread> it;
  {
    RecorderGuard guard;
    Lock lock;
    if (auto found = the<Joinable>().find(id); found != the<Joinable>().end()) it = found->second;
  }
  int error = real();
  if (error || !it) return error;
  collect_hits();
  RecorderGuard guard;
  thread_state.clock.merge(it->clock);
  // Record the order now, since the next thread that it joins may use the same slot.
  if (current_thread && state == RECORDING) current_thread->begin_call();
  Lock lock;
  auto found = the<Joinable>().find(id);
  if (found != the<Joinable>().end() && found->second == it) the<Joinable>().erase(found);
  return 0;
}

// Call it in the child of a fork, whose only thread becomes the main thread.
inline void forget_other_threads() {
  if (several_threads) lock_clocks.forget_all();
  several_threads = false;
  thread_state = {};
  current_thread = nullptr;
  auto& threads = the<Threads>();
  threads.live.clear();
  threads.created = 0;
  threads.of_runtime = FIRST_RUNTIME_THREAD;
}

}  // namespace recorder
