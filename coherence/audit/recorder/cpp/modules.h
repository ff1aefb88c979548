// The executable and its libraries: which one an address is in, and where the real functions are.
#pragma once
#include <dlfcn.h>
#include <link.h>
#include <regex.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "trace.h"

namespace recorder {

class Regex {
 public:
  explicit Regex(const char* text) { regcomp(&compiled, text, REG_EXTENDED | REG_NOSUB); }
  bool matches(const char* text) const { return !regexec(&compiled, text, 0, nullptr, 0); }

 private:
  regex_t compiled;
};

// System libraries, which access memory on their caller's behalf.
constexpr Text SYSTEM[] = {"libc.", "libc-",  "libm.",  "libstdc++", "libc++",    "libgfortran",
                           "ld-",   "libgcc", "libdl.", "libdl-",    "libpthread"};

// Modules that only forward calls from Python code. Any other extension may have source lines of
// its own, and may hold a lock under which it is not safe to wait for the GIL.
constexpr Text INTERPRETER[] = {"libffi", "_ctypes.", "_cffi_backend.", "python", "libpython"};
constexpr Text BINDINGS[] = {"/mpi4py/", "/hip/", "/rocm/bindings/", "/cuda/bindings/", "/cupy"};

struct Module {
  Word start = ~Word(0), end = 0, base = 0;  // of its code
  std::string path, name;
  bool internal = false, system = false, python = false;
  uint32_t number = 0;  // once it is in the trace
  Module* next = nullptr;

  bool has(Word address) const { return start <= address && address < end; }

  uint32_t recorded() {
    static uint32_t count;
    Lock lock;
    if (number) return number;
    struct stat file = {};
    syscall(SYS_newfstatat, AT_FDCWD, path.c_str(), &file, 0);  // `stat` needs glibc 2.33
    record("module", number = ++count, path, file.st_size, file.st_mtime);
    return number;
  }
};

inline std::atomic<Module*> known_modules;

inline int find_module(dl_phdr_info* info, size_t, void* wanted) {
  Module it;
  for (auto* part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
    it.start = std::min<Word>(it.start, info->dlpi_addr + part->p_vaddr);
    it.end = std::max<Word>(it.end, info->dlpi_addr + part->p_vaddr + part->p_memsz);
  }
  if (!it.has(Word(wanted))) return 0;
  const char* given = *info->dlpi_name ? info->dlpi_name : "/proc/self/exe";
  char* whole = realpath(given, nullptr);
  it.base = info->dlpi_addr;
  it.path = whole ? whole : given;
  it.name = it.path.substr(it.path.rfind('/') + 1);
  free(whole);
  if (*info->dlpi_name) {
    static Regex internal(INTERNAL_MODULES);
    it.internal = internal.matches(it.name.c_str());
    for (Text start : SYSTEM) it.system |= starts_with(it.name, start);
  }
  it.internal |= it.has(Word(find_module));
  for (Text start : INTERPRETER) it.python |= starts_with(it.name, start);
  if (contains(it.name, ".cpython-") || contains(it.name, ".abi3."))
    for (Text folder : BINDINGS) it.python |= contains(it.path, folder);
  auto* found = new Module(it);
  found->next = known_modules;
  while (!known_modules.compare_exchange_weak(found->next, found)) continue;
  return 1;
}

inline Module* module_of(Word address) {
  do {
    for (Module* it = known_modules; it; it = it->next)
      if (it->has(address)) return it;
  } while (dl_iterate_phdr(find_module, (void*)address));
  return nullptr;
}

inline bool is_loaded(Text library) {
  auto has_name = [](dl_phdr_info* it, size_t, void* name) {
    return +contains(it->dlpi_name, *(Text*)name);
  };
  return dl_iterate_phdr(has_name, &library);
}

// Another library may get the addresses of one that is gone.
inline void forget_unloaded_modules() {
  auto is_at = [](dl_phdr_info* info, size_t, void* base) {
    return +(info->dlpi_addr == Word(base));
  };
  for (Module* it = known_modules; it; it = it->next)
    if (it->end && !dl_iterate_phdr(is_at, (void*)it->base)) it->end = 0;
}

inline void keep_loaded(void* function) {
  Dl_info owner;
  if (dladdr(function, &owner)) dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

using Dlsym = void* (*)(void*, const char*);

// The C library's dlsym, which the recorder wraps. The first attempt must succeed, since a failure
// calls malloc, and the caller may be a preloaded malloc.
inline Dlsym real_dlsym() {
#ifdef __x86_64__
  const char* oldest = "GLIBC_2.2.5";
#else
  const char* oldest = "GLIBC_2.17";
#endif
  static std::atomic<Dlsym> found;
  if (!found) found = (Dlsym)dlvsym(RTLD_NEXT, "dlsym", oldest);
  if (!found) found = (Dlsym)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  return found;
}

// Finds the real function behind one of the recorder's wrappers.
template <class Pointer>
Pointer next(const char* name) {
  return (Pointer)real_dlsym()(RTLD_NEXT, name);
}

inline bool is_ours(void* function) {
  static Module* ours = module_of(Word(find_module));
  return ours->has(Word(function));
}

// Python loads its libraries where RTLD_NEXT does not look.
inline void* find_symbol(const char* name) {
  void* found = next<void*>(name);
  if (found) return found;
  std::vector<std::string> paths;
  auto collect = [](dl_phdr_info* info, size_t, void* all) {
    ((std::vector<std::string>*)all)->push_back(info->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(collect, &paths);
  for (auto path = paths.begin(); !found && path != paths.end(); path++) {
    void* library = dlopen(path->empty() ? nullptr : path->c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!library) continue;
    found = real_dlsym()(library, name);
    if (found && is_ours(found)) found = nullptr;
    if (!found) dlclose(library);
  }
  dlerror();  // the application must not see ours
  return found;
}

// A function that the recorder itself calls, looked up by name.
template <class Result, class... Arguments>
class Symbol {
 public:
  explicit Symbol(const std::string& name) : address(find_symbol(name.c_str())) {}
  explicit Symbol(void* address) : address(address) {}
  explicit operator bool() const { return address; }
  Result operator()(Arguments... given) const {
    return ((Result(*)(Arguments...))address)(given...);
  }

 private:
  void* address;
};

}  // namespace recorder
