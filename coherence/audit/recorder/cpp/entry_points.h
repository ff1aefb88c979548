// Gives the application a wrapper where it asks for a function's address, as with dlsym and
// cuGetProcAddress. That is how CUDA's static runtime, its libraries and Python reach the driver.
#pragma once
#include <array>
#include <utility>

#include "call.h"

namespace recorder {

// Records a module that uses the GPU untraced, as through HSA. `how` is as in the trace's record.
inline void record_untraced(void* caller, const char* function, const char* how = "call") {
  if (Module* module = module_of(Word(caller)))
    record("unseen", module->path, std::string(function), how);
}

// Whether a function that has no wrapper may launch, copy or wait, to judge by its name.
inline bool looks_like_work(const char* name) {
  if (is_drivers_name(name)) {
    static Regex work(DRIVERS_WORK);
    return !contains(name, "Get") && work.matches(name);
  }
  if (!starts_with(name, "hip") && !starts_with(name, "cuda")) return false;
  static Regex work("^(hip|cuda)(Ext|Drv|Module)*(Launch|Memcpy|Memset)");
  return work.matches(name);
}

// The modules that call cuGetProcAddress, as those with a static runtime do. It never allocates.
class StaticRuntimes {
 public:
  static void add(Module* module) {
    if (!module || is_cuda_library(*module)) return;
    for (auto& slot : modules)
      if (Module* old = nullptr; slot.compare_exchange_strong(old, module) || old == module) return;
  }

  static bool contain(void* code) {
    for (Module* it : modules)
      if (!it || it->has(Word(code))) return it;
    return false;
  }

 private:
  static inline std::atomic<Module*> modules[256];
};

// Wrappers for functions that the table cannot serve, as they are too new or too old. A static
// runtime asks for every function, so only a call shows that something was not seen.
class SpareWrappers {
 public:
  // Null if none is left.
  static void* around(const char* name, void* real) {
    static const auto wrappers = all(std::make_index_sequence<COUNT>());
    Lock lock;
    for (size_t n = 0; n < COUNT; n++) {
      if (!functions[n]) {
        const char* kept = strdup(name);
        functions[n] = new Function{kept, kept, RUNTIME, NO_API, false, real};
      }
      if (functions[n]->found == real) return wrappers[n];
    }
    return nullptr;
  }

 private:
  static constexpr size_t COUNT = 64, ARGUMENTS = 24;

  template <class... Words>
  [[gnu::noinline]] static Word forward(Function& function, void* caller, Words... words) {
    Call call(function, caller);
    if (call) {
      call.may_write();
      record_untraced(caller, function.name, "unwrapped");
    }
    return ((Word(*)(Words...))function.real())(words...);
  }

  template <size_t N, class... Words>
  static Word wrapper(Words... words) {
    return forward(*functions[N], __builtin_return_address(0), words...);
  }

  template <size_t N, size_t... Argument>
  static void* address(std::index_sequence<Argument...>) {
    return (void*)&wrapper<N, decltype(Argument)...>;
  }

  template <size_t... N>
  static std::array<void*, COUNT> all(std::index_sequence<N...>) {
    return {address<N>(std::make_index_sequence<ARGUMENTS>())...};
  }

  static inline Function* functions[COUNT];
};

inline void* wrapper_of(const Function& function) {
  static void* library = [] {
    Dl_info ours;
    dladdr((void*)looks_like_work, &ours);
    return dlopen(ours.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  }();
  return real_dlsym()(library, function.name);
}

// What the caller gets in place of `real`. `function` is its row in the table, if it has one.
inline void* hand_out(Function* function, const char* name, void* real, void* caller) {
  void* none = nullptr;
  if (function && function->found.compare_exchange_strong(none, real)) keep_loaded(real);
  // A process may have two runtimes loaded, and a wrapper can forward to only one of them.
  if (function && function->found == real) return wrapper_of(*function);
  // The application may have a function or a variable of its own with such a name.
  bool of_gpu = function ? function->api != NO_API : is_internal(real) && looks_like_work(name);
  if (!of_gpu) return real;
  if (void* spare = SpareWrappers::around(name, real)) return spare;
  if (state == WAITING) start_trace(NO_API);
  record_untraced(caller, name, "unwrapped");
  return real;
}

// The version and the flags that the caller gave select one of several functions, whose parameters
// differ. So the wrapper is chosen by the symbol that the driver exports at the address it gave.
inline void wrap_entry_point(Call& call, const char* wanted, void** out) {
  if (!out || !*out || is_ours(*out) || is_internal(call.caller)) return;
  if (is_drivers_name(call.function.name)) StaticRuntimes::add(module_of(Word(call.caller)));
  Dl_info found;
  bool named = dladdr(*out, &found) && found.dli_sname && found.dli_saddr == *out;
  Function* function = named ? wrapped(found.dli_sname) : nullptr;
  *out = hand_out(function, named ? found.dli_sname : wanted, *out, call.caller);
}

}  // namespace recorder
