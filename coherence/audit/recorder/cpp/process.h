// Process startup, fork, and the wrappers of dlsym, dlclose and pthread_create.
#pragma once
#include "endings.h"
#include "entry_points.h"
#include "libc.h"
#include "joins.h"
#include "locks.h"

namespace recorder {

inline Function* look_up(Function* first, Function* last, const char* name) {
  auto before = [](const Function& it, const char* name) { return strcmp(it.name, name) < 0; };
  Function* found = std::lower_bound(first, last, name, before);
  return found != last && !strcmp(found->name, name) ? found : nullptr;
}

inline Function& int_form(const Function& large) {
  return *wrapped(std::string(large.name, strlen(large.name) - strlen("_c")).c_str());
}

inline void* look_up_for_caller(void* library, const char* name) {
  void* caller = __builtin_return_address(0);
  Function* function = wrapped(name);
  void* found = real_dlsym()(library, name);
  // From here, RTLD_DEFAULT does not search the libraries that only the caller was linked with.
  if (!found && library == RTLD_DEFAULT) found = find_symbol(name);
  if (!found) return real_dlsym()(library, name);  // again, to set dlerror
  // Programs ask for a function to learn whether its library is there.
  if (is_ours(found)) return find_symbol(name) ? found : real_dlsym()(RTLD_NEXT, name);
  if (state == OFF || !the<Settings>().chosen || is_internal(caller)) return found;
  // A static runtime may start inside a wrapped call, and keeps the addresses for later calls.
  if (function && !is_drivers_name(name) && (library == RTLD_DEFAULT || depth)) return found;
  InRecorder inside;
  return hand_out(function, name, found, caller);
}

// A child must not write to its parent's trace. It starts its own if the GPU is still free to use.
__attribute__((constructor)) static void at_start() {
  the<Aborts>();
  is_ours(nullptr);  // its first call takes the loader's lock
  find_libc_functions();
  // A signal handler, or the child of a fork, may be the first to ask for these.
  the<Memory>();
  the<Threads>();
  note_allocator();
  the<ThreadTimes>().add_this_thread();
  auto in_child = [] {
    new (&the<std::recursive_mutex>()) std::recursive_mutex;
    forget_other_threads();
    if (state == RECORDING) state = process_api == NO_API ? WAITING : OFF;
  };
  pthread_atfork([] { the<std::recursive_mutex>().lock(); },
                 [] { the<std::recursive_mutex>().unlock(); }, in_child);
}

}  // namespace recorder

// ctypes and hip-python look functions up in one specific library, which bypasses LD_PRELOAD.
extern "C" __attribute__((used)) recorder::Dlsym choose_dlsym(void* library, const char* name) {
  using namespace recorder;
  bool wanted = library != RTLD_NEXT && (wrapped(name) || looks_like_work(name));
  return wanted ? look_up_for_caller : real_dlsym();
}

// What RTLD_NEXT finds depends on the return address, so this must jump, in any build.
asm(".pushsection .text; .globl dlsym; .type dlsym, %function; dlsym:;"
#if defined(__x86_64__)
    "endbr64; push %rdi; push %rsi; push %rsi; call choose_dlsym; pop %rsi; pop %rsi; pop %rdi;"
    "jmp *%rax;"
#elif defined(__aarch64__)
    "stp x0, x1, [sp, -32]!; str x30, [sp, 16]; bl choose_dlsym; mov x16, x0;"
    "ldr x30, [sp, 16]; ldp x0, x1, [sp], 32; br x16;"
#else
#error "the recorder runs on x86-64 and on 64-bit Arm"
#endif
    ".popsection");

EXPORT int dlclose(void* library) noexcept {
  using namespace recorder;
  if (!is_internal(__builtin_return_address(0))) record_bypasses();
  int error = next<decltype(&dlclose)>("dlclose")(library);
  forget_unloaded_modules();
  return error;
}

EXPORT int pthread_create(pthread_t* made, const pthread_attr_t* how, void* (*start)(void*),
                          void* data) noexcept {
  using namespace recorder;
  static auto real = next<decltype(&pthread_create)>("pthread_create");
  the<Aborts>();  // another library's constructor may run before ours
  void* caller = __builtin_return_address(0);
  if (depth && role_of(caller) == OPENMP) several_threads = true;  // the application shares them
  if (!by_application(caller)) return real(made, how, start, data);
  return create_thread(real, made, how, start, data);
}
