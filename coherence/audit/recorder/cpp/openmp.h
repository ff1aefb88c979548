// OpenMP's regions, barriers and locks, at the entry points of libgomp and of LLVM's libomp.
#pragma once
#include <cstdarg>

#include "locks.h"
#include "tasks.h"

namespace recorder {

// It lives on the stack of the thread that starts the region.
class ParallelRegion {
 public:
  ParallelRegion(const OpenMpFunction& function, void* body, Word* data, Word first_word = 0)
      : first_word(first_word), body(body), data(data), function(function) {
    if (!team || !several_threads) return;  // new threads start with this one's clock
    collect_hits();
    InClocks inside;
    start = released_clock();
  }

  ~ParallelRegion() {
    if (team) passed_barrier(0);
    member = outer;
    scopes = outer_scopes;
    thread_state.waiting_at = outer_wait;
    if (!team) return;
    acquire(team + REGION_END);
    if (outer_wait) release(outer_wait);  // it was in a task
    for (int clock = 0; clock < TEAM_CLOCKS; clock++) forget(team + clock);
  }

  // Runs on each thread of the team. Any remaining tasks run after it returns.
  template <class Body>
  void run(Body run_body) const {
    member = {function.runtime, team, function.level(), 0};
    thread_state.waiting_at = 0;
    if (!team) return run_body();
    scopes = {0, nullptr, team, tasks_before};
    collect_hits();
    {
      InClocks inside;
      thread_state.clock.merge(start);
    }
    run_body();
    collect_hits();
    thread_state.waiting_at = team + REGION_END;
    release(thread_state.waiting_at);
  }

  Word first_word;  // of `data`: GOMP_parallel_reductions looks for its reductions there
  void* body;
  Word* data;
  size_t count = 0;  // of libomp's arguments

 private:
  const OpenMpFunction& function;
  LockId team = depth || state == OFF ? 0 : new_id();
  TeamMember outer = member;
  TaskScopes outer_scopes = scopes;
  uint64_t tasks_before = tasks_created;
  LockId outer_wait = thread_state.waiting_at;
  Clock start = {};
};

inline void run_gnu_region(const ParallelRegion* region) {
  region->run([&] { ((void (*)(Word*))region->body)(region->data); });
}

// Arguments that a function does not expect do no harm.
template <size_t... N>
[[gnu::noinline]] void call_body(const ParallelRegion& region, Word thread, Word bound,
                                 std::index_sequence<N...>) {
  Word words[sizeof...(N)] = {};
  std::copy_n(region.data, region.count, words);
  ((void (*)(Word, Word, decltype(Word(N))...))region.body)(thread, bound, words[N]...);
}

constexpr size_t FEW_VARIABLES = 32, MAX_VARIABLES = 2048;

inline void run_llvm_region(Word thread, Word bound, const ParallelRegion* region) {
  region->run([&] {
    if (region->count <= FEW_VARIABLES)
      call_body(*region, thread, bound, std::make_index_sequence<FEW_VARIABLES>());
    else
      call_body(*region, thread, bound, std::make_index_sequence<MAX_VARIABLES>());
  });
}

// libomp's region gets each shared variable as an argument of its own.
inline Word fork_llvm(const OpenMpFunction& function, Word place, size_t count, void* body,
                      va_list variables) {
  if (count > MAX_VARIABLES) {
    fprintf(stderr, "coherence audit: cannot start an OpenMP region with %zu variables\n", count);
    abort();
  }
  auto* words = (Word*)__builtin_alloca(count * sizeof(Word));
  for (size_t n = 0; n < count; n++) words[n] = va_arg(variables, Word);
  ParallelRegion region(function, body, words);
  region.count = count;
  auto real = (void (*)(Word, int, ...))function.runtime->functions[function.index];
  real(place, 1, run_llvm_region, &region);
  return 0;
}

// A barrier that can be cancelled returns true if it was, and has then not waited.
template <class Real>
Word team_barrier(const OpenMpFunction& function, Real real, bool can_cancel = false) {
  // libomp's GOMP_barrier calls its own barrier.
  if (state == OFF || thread_state.waiting_at) return real();
  if (!function.in_team()) return wait_for_children((void*)run_gnu_region, real);
  uint64_t tasks_before = tasks_created;
  collect_hits();
  LockId name = thread_state.waiting_at = member.team + member.barriers++ % 2;
  release(name);
  Word result = real();
  thread_state.waiting_at = 0;
  if (can_cancel && uint8_t(result)) return result;
  acquire(name);
  passed_barrier(tasks_before);
  return result;
}

inline Word after_enter(LockId lock, Word result, bool succeeded = true) {
  if (!lock || !succeeded) return result;
  collect_hits_at_lock();
  acquire(lock);
  return result;
}

inline void before_leave(LockId lock) {
  if (!lock) return;
  collect_hits_at_lock();
  release(lock);
}

}  // namespace recorder
