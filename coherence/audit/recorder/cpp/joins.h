// A thread's creation, its end and its join.
#pragma once
#include <memory>
#include <utility>

#include "threads.h"

namespace recorder {

// A thread of the application's.
struct Created {
  void* (*start)(void*);
  void* data;
  uint32_t number;
  Clock clock;  // its maker's, and at last its own
  bool listed = false;
};

using Joinable = std::map<pthread_t, std::shared_ptr<Created>>;

inline thread_local std::shared_ptr<Created>* created_as
    __attribute__((tls_model("initial-exec"))) = nullptr;

// The thread or its maker may be the first to need this. Later the id may be another thread's.
inline void list_once(pthread_t id, const std::shared_ptr<Created>& it) {
  Lock lock;
  if (!it->listed) the<Joinable>()[id] = it;
  it->listed = true;
}

inline void* run_created(void* given) {
  created_as = (std::shared_ptr<Created>*)given;
  Created& it = **created_as;
  {
    Unnoticed unnoticed;
    position.number = it.number;
    position.clock = it.clock;
    list_once(pthread_self(), *created_as);
    pthread_setspecific(the<Threads>().ending, given);
    the<Workers>().add_this_thread();
  }
  return it.start(it.data);
}

inline int create_thread(decltype(&pthread_create) real, pthread_t* made, const pthread_attr_t* how,
                         void* (*start)(void*), void* data) {
  several_threads = true;
  collect_hits();
  Inside inside;
  auto it = std::make_shared<Created>(Created{start, data, 0, released_clock()});
  {
    Lock lock;
    it->number = ++the<Threads>().created;
  }
  auto* given = new std::shared_ptr<Created>(it);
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
  static thread_local bool postponed __attribute__((tls_model("initial-exec"))) = false;
  postponed = !postponed;
  if (postponed) return void(pthread_setspecific(the<Threads>().ending, value));

  Unnoticed unnoticed;
  Thread* thread = current_thread;
  position.waiting_at = 0;
  if (state == RECORDING && has_hits()) thread->begin_call();
  if (created_as) (*created_as)->clock = released_clock();
  delete std::exchange(created_as, nullptr);
  position.number = 0;
  if (thread) end_in_trace();
}

template <class Real>
int join(pthread_t id, void* caller, Real real) {
  if (!by_application(caller)) return real();
  std::shared_ptr<Created> it;
  {
    Unnoticed unnoticed;
    Lock lock;
    if (auto found = the<Joinable>().find(id); found != the<Joinable>().end()) it = found->second;
  }
  int error = real();
  if (error || !it) return error;
  collect_hits();
  Unnoticed unnoticed;
  position.clock.merge(it->clock);
  // At once, since the next thread that it joins may have the same slot.
  if (current_thread && state == RECORDING) current_thread->begin_call();
  Lock lock;
  auto found = the<Joinable>().find(id);
  if (found != the<Joinable>().end() && found->second == it) the<Joinable>().erase(found);
  return 0;
}

// In the child of a fork, whose one thread is the main one.
inline void forget_other_threads() {
  if (several_threads) named_clocks.forget_all();
  several_threads = false;
  position = {};
  current_thread = nullptr;
  auto& threads = the<Threads>();
  threads.live.clear();
  threads.created = 0;
  threads.of_runtime = FIRST_RUNTIME_THREAD;
}

}  // namespace recorder
