// The C library's real functions, behind the wrappers of table/host.py.
#pragma once
#include "call.h"

namespace recorder {

struct LibcFunction : Function {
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

  static inline THREAD_LOCAL bool finding = false;
};

// Call it at startup. A later lookup could run in a signal handler, or clear a pending dlerror.
inline void find_all(LibcFunction* first, LibcFunction* last) {
  for (LibcFunction* it = first; it < last; it++) it->find();
  dlerror();
}

void find_libc_functions();  // in the generated file

}  // namespace recorder
