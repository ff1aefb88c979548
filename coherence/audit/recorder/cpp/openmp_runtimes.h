// Finds the OpenMP runtime that a module would call without the recorder. A process may hold
// several, as Python's wheels bring their own, and a call that goes to another gives wrong results.
#pragma once
#include "bypass.h"

namespace recorder {

constexpr const char* OPENMP_FUNCTIONS[] = {OPENMP_NAMES};

struct OpenMpRuntime {
  Module* user;
  Module* owner;
  void* functions[std::size(OPENMP_FUNCTIONS)];
  int (*level)();
  OpenMpRuntime* next;
};

inline std::atomic<OpenMpRuntime*> openmp_runtimes;

// Where the loader has bound those of the module's OpenMP calls that have no wrapper.
inline Module* bound_runtime(Module* user) {
  using Search = std::pair<Module*, Module*>;
  auto visit = [](dl_phdr_info* info, size_t, void* data) {
    Search& search = *(Search*)data;
    if (info->dlpi_addr != search.first->base) return 0;
    Imports(*info).each([&](Text name, Word bound) {
      if (!starts_with(name, "omp_") && !starts_with(name, "GOMP_") && !starts_with(name, "__kmpc"))
        return;
      Module* target = module_of(bound);
      if (target && role_of(*target) == OPENMP) search.second = target;
    });
    return 1;
  };
  Search search{user, nullptr};
  dl_iterate_phdr(visit, &search);
  return search.second;
}

// The library stays loaded from now on.
inline void* symbol_in(Module* module, const char* name) {
  void* library = module ? dlopen(module->path.c_str(), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* found = library ? real_dlsym()(library, name) : nullptr;
  return found && !is_ours(found) ? found : nullptr;
}

// Looks up all functions now, since the main thread may hold the loader's lock when a worker calls.
[[gnu::noinline]] inline OpenMpRuntime* add_openmp_runtime(Word code, OpenMpRuntime* of_team) {
  constexpr const char* PROBE = "omp_get_level";
  RecorderGuard guard;
  Module* user = module_of(code);
  Module* owner = user ? bound_runtime(user) : nullptr;
  auto* it = new OpenMpRuntime{};
  if (of_team && owner == of_team->owner) {
    *it = *of_team;
  } else {
    Module* global = module_of(next<Word>(PROBE));
    if (!owner) owner = global;
    if (!owner) owner = module_of(Word(symbol_in(user, PROBE)));
    if (!owner) owner = of_team ? of_team->owner : module_of(Word(find_symbol(PROBE)));
    it->owner = owner;
    it->level = (int (*)())symbol_in(owner, PROBE);
    for (size_t n = 0; n < std::size(OPENMP_FUNCTIONS); n++) {
      // Another tool may wrap it too. RTLD_NEXT alone could give an old version of the function.
      Module* first = owner == global ? module_of(next<Word>(OPENMP_FUNCTIONS[n])) : owner;
      it->functions[n] = symbol_in(first, OPENMP_FUNCTIONS[n]);
    }
    dlerror();
  }
  it->user = user;
  it->next = openmp_runtimes;
  while (!openmp_runtimes.compare_exchange_weak(it->next, it)) continue;
  return it;
}

inline OpenMpRuntime* openmp_runtime(Word code, OpenMpRuntime* of_team) {
  if (of_team && is_ours((void*)code)) return of_team;  // a tail call ended the region
  for (OpenMpRuntime* it = openmp_runtimes; it; it = it->next)
    if ((it->user && it->user->has(code)) || (it->owner && it->owner->has(code))) return it;
  return add_openmp_runtime(code, of_team);
}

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
    void* real = address();
    return real ? ((Word(*)(T...))real)(given...) : 0;
  }

  const char* name() const { return OPENMP_FUNCTIONS[index]; }

  void* address() const {
    void*& found = runtime->functions[index];
    return found ? found : found = find_symbol(name());
  }

  int level() const { return runtime->level ? runtime->level() : 0; }

  // False in a region that has no wrapper, such as a serialized one.
  bool in_team() const {
    return member.team && member.runtime->owner == runtime->owner && member.level == level();
  }

  LockId ordered() const { return in_team() ? member.team + ORDERED : 0; }
  LockId unnamed_critical() const { return Word(runtime->owner); }
};

}  // namespace recorder
