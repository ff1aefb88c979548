// The C library's functions behind the wrappers of table/host.py.
#pragma once
#include "call.h"

namespace recorder {

struct Hidden : Function {
  const char* version;

  template <class... T>
  Word operator()(T... given) {
    void* real = found ? found.load() : find();
    return real ? ((Word(*)(T...))real)(given...) : without_it();
  }

  [[gnu::noinline]] void* find() {
    if (finding || missing) return nullptr;
    finding = true;
    found = version ? dlvsym(RTLD_NEXT, name, version) : next<void*>(name);
    missing = !found;
    finding = false;
    return found;
  }

 private:
  // Before glibc 2.34 the first lookup allocates, and an allocator then takes its mutexes. There is
  // no other thread yet, so these need not be locked.
  Word without_it() const {
    if (finding && starts_with(name, "pthread_")) return 0;
    errno = ENOSYS;
    return starts_with(name, "pthread_") ? ENOSYS : -1;
  }

  static inline thread_local bool finding __attribute__((tls_model("initial-exec"))) = false;
};

// At the start: a later lookup could come in a signal handler, or clear the application's dlerror.
inline void find_all(Hidden* first, Hidden* last) {
  for (Hidden* it = first; it < last; it++) it->find();
  dlerror();
}

void find_hidden_functions();  // with the generated table

}  // namespace recorder
