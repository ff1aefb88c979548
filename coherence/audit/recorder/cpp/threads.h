// What the recorder keeps for each of the application's threads.
#pragma once
#include <pthread.h>

#include "watchpoints.h"

namespace recorder {

struct Thread {
  uint32_t number;
  int device = 0;
  Stacks stacks;
  Watchpoints watchpoints;
};

inline thread_local Thread* current_thread __attribute__((tls_model("initial-exec"))) = nullptr;

// A number is used again after its thread has ended, so that a trace's threads stay few.
struct ThreadNumbers {
  pthread_key_t key;
  std::set<uint32_t> idle;
  uint32_t count = 0;

  ThreadNumbers() { pthread_key_create(&key, ended); }

  void forget_all() {
    idle.clear();
    count = 0;
    current_thread = nullptr;
    pthread_setspecific(key, nullptr);
  }

  static void ended(void* data) {
    if (state != RECORDING) return;
    Inside inside;
    auto* thread = (Thread*)data;
    thread->watchpoints.collect(thread->number);
    record("thread_end", thread->number);
    Lock lock;
    the<ThreadNumbers>().idle.insert(thread->number);
    current_thread = nullptr;
    delete thread;
  }
};

inline Thread& this_thread() {
  if (current_thread) return *current_thread;
  Lock lock;
  auto& numbers = the<ThreadNumbers>();
  current_thread = new Thread;
  current_thread->number =
      numbers.idle.empty() ? numbers.count++ : numbers.idle.extract(numbers.idle.begin()).value();
  pthread_setspecific(numbers.key, current_thread);
  return *current_thread;
}

// All threads that the application has started, also those that make no call: each could store
// to watched memory while a sample is taken.
struct Workers {
  std::set<clockid_t> clocks;

  // It changes if any other thread runs.
  uint64_t others_time() {
    clockid_t own = 0;
    pthread_getcpuclockid(pthread_self(), &own);
    Lock lock;
    uint64_t sum = 0;
    for (auto clock = clocks.begin(); clock != clocks.end();) {
      timespec time = {};
      bool ended = *clock != own && clock_gettime(*clock, &time);
      sum += time.tv_sec * 1000000000ull + time.tv_nsec;
      clock = ended ? clocks.erase(clock) : ++clock;
    }
    return sum;
  }

  [[gnu::noinline]] void add_this_thread() {
    clockid_t clock;
    if (pthread_getcpuclockid(pthread_self(), &clock)) return;
    Lock lock;
    if (clocks.insert(clock).second && clocks.size() % 1024 == 0) others_time();
  }
};

}  // namespace recorder
