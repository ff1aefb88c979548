// OpenMP's regions, barriers and locks, at the entry points of libgomp and of LLVM's libomp.
#pragma once
#include <cstdarg>

#include "locks.h"
#include "openmp_runtimes.h"

namespace recorder {

// Offsets from a team's id. Barriers alternate between the first two, as in locks.h.
enum TeamClock { EVEN_BARRIER, ODD_BARRIER, REGION_END, ORDERED, TEAM_CLOCKS };

// A thread's state in its innermost parallel region.
struct TeamMember {
  OpenMpRuntime* runtime;
  LockId team;
  int level;
  uint64_t barriers;
};

inline THREAD_LOCAL TeamMember member = {};

struct OpenMpFunction {
  OpenMpRuntime* runtime;
  size_t index;

  OpenMpFunction(size_t index, Word code)
      : runtime(openmp_runtime(code, member.runtime)), index(index) {}

  template <class... T>
  Word operator()(T... given) const {
    void* real = runtime->functions[index];
    if (!real) real = find_symbol(OPENMP_FUNCTIONS[index]);
    return real ? ((Word(*)(T...))real)(given...) : 0;
  }

  int level() const { return runtime->level ? runtime->level() : 0; }

  // False in a region that has no wrapper, such as a serialized one.
  bool in_team() const {
    return member.team && member.runtime->owner == runtime->owner && member.level == level();
  }

  LockId ordered() const { return in_team() ? member.team + ORDERED : 0; }
  LockId unnamed_critical() const { return Word(runtime->owner); }
};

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
    member = outer;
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
  if (state == OFF || thread_state.waiting_at || !function.in_team()) return real();
  collect_hits();
  LockId name = thread_state.waiting_at = member.team + member.barriers++ % 2;
  release(name);
  Word result = real();
  thread_state.waiting_at = 0;
  if (!can_cancel || !uint8_t(result)) acquire(name);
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
