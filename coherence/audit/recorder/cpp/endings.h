// Handles the ways in which a process ends. A watchdog may abort while another thread hangs with
// the loader's lock, so every wait on the way to an abort must have a time limit.
#pragma once
#include "bypass.h"

namespace recorder {

// These functions are looked up before the process has a second thread.
struct Aborts {
  decltype(&::abort) abort = next<decltype(&::abort)>("abort");
  void* assert_fail = next<void*>("__assert_fail");

  Aborts() {
    for (const char* name : {"MPI_Abort", "PMPI_Abort"}) wrapped(name)->found = next<void*>(name);
    dlerror();
  }
};

// Raises SIGABRT if its scope lasts too long.
class Deadline {
 public:
  Deadline() {
    sigevent how = {};
    how.sigev_notify = SIGEV_SIGNAL;
    how.sigev_signo = SIGABRT;
    itimerspec when = {{}, {SECONDS, 0}};
    if (!syscall(SYS_timer_create, CLOCK_MONOTONIC, &how, &timer))
      syscall(SYS_timer_settime, timer, 0, &when, nullptr);
  }

  ~Deadline() { syscall(SYS_timer_delete, timer); }

 private:
  static constexpr int SECONDS = 2;
  int timer = -1;
};

inline bool has_last_hits() { return !depth && state == RECORDING && has_hits(); }

inline void collect_last_hits() {
  InRecorder inside;
  current_thread->watchpoints.collect(current_thread->number);
}

// A program often aborts right after the early read that gave it a wrong value.
inline void before_abort() {
  if (!has_last_hits()) return;
  Deadline deadline;
  collect_last_hits();
}

// Libraries' destructors may run later, but they hold no work of the application's.
__attribute__((destructor)) static void at_exit() {
  if (has_last_hits()) collect_last_hits();
  record_bypasses();
  if (state != RECORDING) return;
  Lock lock;
  if (state == RECORDING) the<Trace>().end("exit");
}

}  // namespace recorder

// Python's worker processes end this way. After a failure, the trace is left truncated to show it.
EXPORT void _exit(int status) {
  using namespace recorder;
  if (!status && !depth && state == RECORDING && the<Trace>().owner == getpid()) {
    Deadline deadline;
    at_exit();
  }
  syscall(SYS_exit_group, status);
  __builtin_trap();
}

EXPORT void _Exit(int status) noexcept { _exit(status); }

EXPORT void abort() noexcept {
  recorder::before_abort();
  recorder::the<recorder::Aborts>().abort();
  __builtin_trap();
}

EXPORT void __assert_fail(const char* text, const char* file, unsigned line,
                          const char* function) noexcept {
  recorder::before_abort();
  auto real = (decltype(&__assert_fail))recorder::the<recorder::Aborts>().assert_fail;
  real(text, file, line, function);
  __builtin_trap();
}
