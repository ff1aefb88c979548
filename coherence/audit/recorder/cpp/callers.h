// Tells who called a function of the C library. The caller may be an allocator or a signal handler,
// so only `load_modules` and `from_application` may allocate.
#pragma once
#include <pthread.h>
#include <unwind.h>

#include "modules.h"

namespace recorder {

enum Role {
  APPLICATION,
  SYSTEM_LIBRARY,  // it may be calling on behalf of any other module
  PYTHON,          // its mutexes belong to the GIL, whose order is arbitrary
  OPENMP,          // its threads count as the application's, but its locks do not
  FOREIGN,         // MPI, the GPU runtime, one of CUDA's libraries or an allocator
  UNKNOWN_CODE,
};

constexpr Text OPENMP_RUNTIMES[] = {"libgomp", "libomp", "libiomp", "libnvomp", "libcraymp"};
constexpr Text ALLOCATORS[] = {"libjemalloc", "libtcmalloc", "libtbbmalloc", "libmimalloc",
                               "libhoard",    "libmemkind",  "libasan",      "libtsan"};

inline bool is_cuda_library(const Module& module) {
  for (Text start : {CUDA_LIBRARIES})
    if (starts_with(module.name, start)) return true;
  return false;
}

inline Role role_of(const Module& module) {
  // A tail call at the end of a thread's function has a return address inside the recorder.
  if (module.has(Word(find_module))) return APPLICATION;
  if (module.internal || is_cuda_library(module)) return FOREIGN;
  for (Text start : ALLOCATORS)
    if (starts_with(module.name, start)) return FOREIGN;
  for (Text start : OPENMP_RUNTIMES)
    if (starts_with(module.name, start)) return OPENMP;
  if (starts_with(module.name, "libc++.")) return APPLICATION;  // std::mutex is not inline there
  if (module.system) return SYSTEM_LIBRARY;
  bool python = starts_with(module.name, "python") || starts_with(module.name, "libpython");
  return python ? PYTHON : APPLICATION;
}

inline std::atomic<void*> unknown_caller;  // the next traced call looks its module up

inline Role role_of(void* caller) {
  constexpr Word PAGES = 1024, ROLE_BITS = alignof(Module) - 1;
  static std::atomic<Word> cache[PAGES];  // a module's address plus its role
  auto& cached = cache[(Word(caller) >> 12) % PAGES];
  Word found = cached;
  if (found && ((Module*)(found & ~ROLE_BITS))->has(Word(caller))) return Role(found & ROLE_BITS);
  for (Module* it = known_modules; it; it = it->next) {
    if (!it->has(Word(caller))) continue;
    Role role = role_of(*it);
    cached = Word(it) | role;
    return role;
  }
  unknown_caller = caller;
  return UNKNOWN_CODE;
}

// Makes all loaded modules known to `role_of`.
inline void load_modules() {
  auto load = [](dl_phdr_info* info, size_t, void*) {
    for (auto* part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++)
      if (part->p_type == PT_LOAD && part->p_flags & PF_X)
        module_of(info->dlpi_addr + part->p_vaddr);
    return 0;
  };
  dl_iterate_phdr(load, nullptr);
}

// Visits this thread's frames, the innermost first, until `wanted` is true.
template <class Wanted>
void find_frame(Wanted wanted) {
  auto visit = [](_Unwind_Context* frame, void* data) {
    int interrupted = 0;
    void* address = (void*)_Unwind_GetIPInfo(frame, &interrupted);
    return (*(Wanted*)data)(address, interrupted) ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  _Unwind_Backtrace(visit, &wanted);
}

// A handler blocks its own signal, so most threads need no unwinding.
inline bool in_signal_handler() {
  uint64_t blocked = 0;
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, nullptr, &blocked, sizeof blocked);
  bool found = false;
  if (blocked) find_frame([&](void*, bool interrupted) { return found = interrupted; });
  return found;
}

// If the caller is a system library, as for std::thread, this checks who called that library.
inline bool from_application(void* caller) {
  auto look_up = [](void* address) {
    if (role_of(address) == UNKNOWN_CODE && !in_signal_handler()) module_of(Word(address));
    return role_of(address);
  };
  Role role = look_up(caller);
  if (role != SYSTEM_LIBRARY) return role != FOREIGN;
  bool reached = false;
  find_frame([&](void* address, bool) {
    reached |= address == caller;
    if (reached && address) role = look_up(address);
    return role != SYSTEM_LIBRARY;
  });
  return role != FOREIGN;
}

// Preserves errno, and disables thread cancellation, while the recorder works inside a function of
// the C library.
class ErrnoGuard {
 public:
  ErrnoGuard() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling); }

  ~ErrnoGuard() {
    pthread_setcancelstate(cancelling, nullptr);
    errno = error;
  }

 private:
  int error = errno;
  int cancelling;
};

struct RecorderGuard : InRecorder, ErrnoGuard {};

inline bool by_application(void* caller) {
  if (depth || state == OFF) return false;
  RecorderGuard guard;
  return from_application(caller);
}

}  // namespace recorder
