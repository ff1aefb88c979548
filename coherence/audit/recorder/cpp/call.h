// One call of a wrapped function, and the start of the trace at the first of them.
#pragma once
#include "gpu.h"
#include "threads.h"

namespace recorder {

enum Family {
  RUNTIME,       // HIP, and CUDA's runtime and driver
  LIBRARY,       // RCCL, BLASLt
  MPI,           // calls from MPI's Fortran layer count as the application's
  REGISTRATION,  // of kernels before main, and of entry points; not itself recorded
};

struct Function {
  const char* name;   // the linker's symbol
  const char* shown;  // as a programmer knows it
  Family family;
  Api api;
  bool per_thread;  // stream 0 means the per-thread stream
  std::atomic<void*> found{nullptr};
  std::atomic<bool> missing{false};

  void* real() {
    if (!found && !(missing && family == MPI)) missing = !(found = find_symbol(name));
    return found;
  }
};

// In the generated table, which is sorted by name.
Function* wrapped(const char* name);

constexpr Stream NULL_STREAM = 0, LEGACY_STREAM = 1, PER_THREAD_STREAM = 2;

inline std::atomic<int> captures{0};             // graph captures in progress
inline std::atomic<uint64_t> devices_used{0};    // one bit for each GPU
inline std::atomic<uint64_t> writes_begun{0}, writes_ended{0};

// With NVIDIA's GPUs, this is the only memory that the CPU can access.
inline bool in_host_memory(Word address) {
  Lock lock;
  Allocation* owner = the<Memory>().find(address);
  return !owner || owner->cpu_accessible();
}

inline bool is_plain_host_memory(Word address) {
  Lock lock;
  Allocation* owner = the<Memory>().find(address);
  return !owner || owner->on_host;
}

inline bool is_allocated(Word address) {
  Lock lock;
  return the<Memory>().find(address);
}

inline const char* kind_of_runtime() {
  if (find_symbol("coherence_stand_in")) return "stand-in";
  return is_loaded("librocjitsu") ? "emulator" : "real";
}

// Call it under the lock. A file that stays empty tells the analysis that a process was lost.
inline void open_trace() {
  auto& settings = the<Settings>();
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  std::string path = settings.folder + "/rank-" + std::to_string(settings.rank) + "." + host +
                     "." + std::to_string(getpid());
  while (!access((path + ".trace").c_str(), F_OK)) path += "+";  // a process can exec another

  // A forked child writes a new trace, so it must define all sites and modules again.
  the<Trace>() = Trace();
  the<Sites>().clear();
  for (Module* it = known_modules; it; it = it->next) it->number = 0;

  state = the<Trace>().open(path + ".trace") ? RECORDING : OFF;
  if (state == OFF)
    fprintf(stderr, "coherence audit: rank %ld is not recorded: cannot write in %s: %s\n",
            settings.rank, settings.folder.c_str(), strerror(errno));
}

// A pipe or a script can hide the exit code from the audit.
inline void record_exit(int status, void*) {
  if (status % 256) record("failed", "exit", uint8_t(status));
}

// Call it again when the API or the size of the job becomes known.
inline void start_trace(Api api) {
  auto& settings = the<Settings>();
  if (!settings.chosen) return void(state = OFF);
  const char* runtime = kind_of_runtime();
  on_exit(record_exit, nullptr);  // from main on, so that it runs before the trace ends
  Lock lock;
  if (state == WAITING) open_trace();
  if (process_api == NO_API) process_api = api;
  std::optional<const char*> name;
  if (process_api != NO_API) name = process_api == HIP ? "hip" : "cuda";
  record("start", settings.rank, settings.job_size, name, runtime);
}

inline bool is_internal(void* caller) {
  Module* module = module_of(Word(caller));
  return module && module->internal;
}

void record_bypasses();  // in bypass.h

// Scans at growing intervals, since a kill or the size limit may end the trace before the exit.
inline void look_for_bypasses() {
  constexpr uint64_t FIRST_SCAN = 64, GROWTH = 4;
  static std::atomic<uint64_t> calls{0}, next{FIRST_SCAN};
  if (depth || state != RECORDING || ++calls != next) return;
  next = GROWTH * next;
  record_bypasses();
}

// The scope of one wrapped call. It is true if the application made the call and it is recorded.
class Call {
 public:
  Call(Function& function, void* caller) : function(function), caller(caller) {
    if (function.family == RUNTIME) look_for_bypasses();
    if (depth++ || state == OFF || function.family == REGISTRATION) return;
    if (process_api == NO_API && function.family == LIBRARY) return;
    // A tail call at the end of an OpenMP region has a return address inside the recorder.
    if (function.family != MPI && is_internal(caller) && !is_ours(caller)) return;
    if (state == WAITING || (process_api == NO_API && function.api != NO_API))
      start_trace(function.api);
    if (state != RECORDING) return;
    thread = &this_thread();
    thread->begin_call(function.shown);
    if (function.family != MPI && process_api == CUDA) follow_context();
  }

  ~Call() {
    if (thread) thread->watchpoints.ignore_hits();
    if (writing) writes_ended++;
    depth--;
  }

  explicit operator bool() const { return thread; }

  // True under --confirm, except in a host function, which must not wait for the GPU.
  bool confirming() const { return the<Settings>().confirming() && !thread->belongs_to_runtime(); }

  bool by_cuda_library() const {
    Module* module = process_api == CUDA ? module_of(Word(caller)) : nullptr;
    return module && is_cuda_library(*module);
  }

  Site& site() {
    if (!known_site) known_site = &thread->stacks.site(function.shown, Word(caller), this);
    return *known_site;
  }

  // Records this call under the site of an earlier call that prepared it. Null resets that.
  void use_site(Site* earlier) { known_site = earlier; }

  Stream stream(Stream given) const {
    if (given == LEGACY_STREAM) return NULL_STREAM;
    return given == NULL_STREAM && function.per_thread ? PER_THREAD_STREAM : given;
  }

  // The trace has one null stream for each GPU, and a wait for the GPU covers all its streams.
  // That is true of a context, so a second context on one GPU is a gap.
  void use_context(Context context, int device) {
    thread->device = device;
    auto& known = the<Driver>().contexts[device % MAX_DEVICES];
    if (known != context && known.exchange(context)) record("not_modelled", SECOND_CONTEXT, false);
  }

  // Tells a sample on another thread that this call may change memory meanwhile.
  void may_write() {
    if (!writing) writes_begun++;
    writing = true;
  }

  // Sets watchpoints on the buffers that are still in use.
  void watch(const Block* written, const Block* read, Word waited_by) {
    if (!watching_is_due()) return;
    std::vector<WatchTarget> targets;
    for (const Block* it : {written, read}) {
      if (!it) continue;
      size_t offset = it->rows / 2 * it->pitch + somewhere_in(it->size, site().watched);
      Word middle = it->start + (it->layout ? 0 : offset);
      targets.push_back({{it->start, it->hull().end() - 1, middle}, it == written});
    }
    watch(targets, waited_by);
  }

  bool watching_is_due() {
    if (captures || !the<Settings>().measuring()) return false;
    Site& here = site();
    Lock lock;
    return here.watching.due();
  }

  void watch(const std::vector<WatchTarget>& targets, Word waited_by) {
    Site& here = site();
    bool tried = false, taken = false, any_likely = false;
    for (WatchTarget target : targets) {
      bool on_host = in_host_memory(target.bytes[0]);
      if (!on_host && process_api == CUDA) continue;
      target.likely = on_host && function.family != MPI && !target.spare;
      target.waited_by = waited_by;
      tried = true;
      any_likely |= target.likely;
      if (target.likely && several_threads) the<SharedTargets>().add(thread->number, target);
      taken |= thread->watchpoints.watch(target, here.watched);
    }
    if (taken || !tried) watched(any_likely);
  }

  // The CPU is most likely to access host memory, so sites that use it are watched far more often.
  void watched(bool likely) {
    constexpr uint64_t FIRST = 64, PART = 8;
    Site& here = site();
    here.watched++;
    Lock lock;
    if (likely) return here.watching.taken(FIRST, PART);
    here.watching.taken();
  }

  template <class... T>
  void record(const char* kind, const T&... fields) {
    recorder::record(kind, thread->number, thread->device, fields...);
  }

  Function& function;
  void* caller;
  Thread* thread = nullptr;

 private:
  // Any module can change the current context, also one that is not traced. So ask at each call.
  void follow_context() {
    Driver* driver = is_drivers_name(function.name) ? find_driver() : known_driver.load();
    int device;
    if (Context context = driver ? driver->context() : 0; context && !driver->get_device(&device))
      use_context(context, device);
  }

  Site* known_site = nullptr;
  bool writing = false;
};

// `symbol` is true for constant memory and for a `__device__` variable.
inline void add_allocation(Call& call, Allocation it, const char* kind,
                           std::optional<Stream> stream, bool symbol) {
  it.device = call.thread->device;
  it.site = &call.site();
  Lock lock;
  the<Memory>().add(it);
  if (symbol) the<Memory>().symbols.push_back(it.start);
  call.record("allocate", it.site->number, it.start, it.size, kind, stream, symbol);
}

inline void not_modelled(Call& call) {
  call.record("not_modelled", call.function.shown, call.function.family != MPI);
}

}  // namespace recorder
