// A device of an OpenMP or OpenACC runtime, and the recorder's own calls to it. They go through the
// standards' routines, so that one path serves every vendor's GPU.
#pragma once
#include <condition_variable>

#include "memory.h"
#include "openmp_runtimes.h"

namespace recorder {

enum Model { OPENACC, GNU_OPENMP, LLVM_OPENMP };

constexpr Stream TARGET_TASKS = ~Word(0);  // stands for all of them, where a stream is needed

using Seconds = std::chrono::seconds;

// Whether some directives may have been compiled by gfortran.
inline bool has_fortran() {
  static bool found = application_imports([](const Imports& it) {
    return it.has("_gfortran_") && (it.has("GOMP_target") || it.has("GOACC_"));
  });
  return found;
}

// A process may hold both runtimes, and they have the same names for the standards' routines.
inline void* routine(Model model, const char* name) {
  auto* own = model == LLVM_OPENMP ? "__tgt_register_lib" : "GOMP_offload_register_ver";
  void* found = symbol_in(module_of(Word(find_symbol(own))), name);
  return found ? found : find_symbol(name);
}

class OffloadDevice {
 public:
  static constexpr int HOST = -1;

  const Model model;
  const int number;
  bool shared;  // a variable and its device copy are the same bytes
  bool ignores_nowait;
  std::atomic<bool> has_unbounded_variable{false};  // any kernel may then reach any memory
  bool has_streams;  // its activity queues are CUDA's streams

  static OffloadDevice& get(Model model, int number) {
    auto& all = the<std::map<std::pair<Model, int>, OffloadDevice*>>();
    if (Lock lock; all.count({model, number})) return *all[{model, number}];
    auto* it = new OffloadDevice(model, number);
    Lock lock;
    return *all.emplace(std::pair(model, number), it).first->second;
  }

  // Takes the number in a directive, where -1 is the default device.
  static OffloadDevice& of_openmp(Model model, int number) {
    return model == GNU_OPENMP ? of<GNU_OPENMP>(number) : of<LLVM_OPENMP>(number);
  }

  static OffloadDevice& of_openacc() {
    constexpr int HOST_TYPE = 2;
    static Symbol<int> type("acc_get_device_type");
    static Symbol<int, int> current("acc_get_device_num");
    int kind = type();
    of_thread = &get(OPENACC, kind == HOST_TYPE ? HOST : current(kind));
    of_thread->attach_thread();
    return *of_thread;
  }

  static void shut_down() { of_thread = nullptr; }

  int gpu() const { return std::max(number, 0); }

  // Returns 0 unless the runtime has a device copy of that byte.
  Word address_of(Word host) const {
    constexpr uint16_t USE_DEVICE_IF_PRESENT = 16;
    if (model == OPENACC) return acc_address(host);
    if (model == LLVM_OPENMP) return mapped_address(host, number);
    if (!is_present(host, number)) return 0;
    size_t size = 0;  // GCC 12 has no omp_get_mapped_ptr
    begin_data(number, 1, &host, &size, &USE_DEVICE_IF_PRESENT);
    end_data();
    return host;
  }

  // Whether one mapping holds all these bytes.
  bool holds(Range host) const {
    if (model == OPENACC) return acc_holds(host.start, host.size);
    Word first = address_of(host.start);
    return first && address_of(host.end() - 1) == first + host.size - 1;
  }

  // libgomp ends the process if it is asked for memory that it has unmapped.
  bool can_read(const Allocation& it) const {
    if (shared) return true;
    if (model == OPENACC && of_thread != this) return false;
    return !it.host || (address_of(it.host) == it.start && holds({it.host, it.size}));
  }

  bool read(char* into, Range from) const {
    if (model != OPENACC) return !copy(Word(into), from.start, from.size, 0, 0, initial(), number);
    acc_read(into, from.start, from.size);
    return true;
  }

  bool write(Range to, const char* from) const {
    if (model != OPENACC) return !copy(to.start, Word(from), to.size, 0, 0, number, initial());
    acc_write(to.start, from, to.size);
    return true;
  }

  // Waits for the activity queues of this thread's device. False if time ran out.
  static bool finish_queues(Seconds limit) {
    if (!of_thread || of_thread->shared) return true;
    of_thread->attach_thread();
    auto end = std::chrono::steady_clock::now() + limit;
    while (!of_thread->acc_is_idle())
      if (std::chrono::steady_clock::now() > end) return false;
    return true;
  }

 private:
  OffloadDevice(Model model, int number) : model(model), number(number) {
    shared = number == HOST || shares_memory();
    bool on_gnu_device = model == GNU_OPENMP && number != HOST;
    ignores_nowait = on_gnu_device && !find_symbol("GOMP_OFFLOAD_async_run");
    has_streams = model == OPENACC && !shared && Symbol<Word>("acc_get_current_cuda_context")();
    bool has_driver = is_loaded("libcuda.") || is_loaded("libhsa-runtime") || is_loaded("libze_");
    record("offload", model == OPENACC ? "openacc" : "openmp", number != HOST && has_driver);
  }

  template <Model MODEL>
  static OffloadDevice& of(int number) {
    static Symbol<int> by_default(routine(MODEL, "omp_get_default_device"));
    static int count = Symbol<int>(routine(MODEL, "omp_get_num_devices"))();
    if (number == -1) number = by_default();
    return get(MODEL, number < 0 || number >= count ? HOST : number);
  }

  // Some of libgomp's routines end the process unless another has first attached the thread.
  void attach_thread() const {
    if (!shared) acc_address(0);
  }

  bool shares_memory() const {
    char byte;
    Word address = Word(&byte), size = 1;
    if (model != LLVM_OPENMP) return address_of(address) == address;
    constexpr Word RETURN_ADDRESS = 0x40;
    using Data = Symbol<void, Word, int64_t, int, Word*, Word*, Word*, const Word*, Word, Word>;
    Data enter("__tgt_target_data_begin_mapper"), leave("__tgt_target_data_end_mapper");
    Word base = address;
    enter(0, number, 1, &base, &address, &size, &RETURN_ADDRESS, 0, 0);
    bool same = std::exchange(base, address) == address;
    leave(0, number, 1, &base, &address, &size, &RETURN_ADDRESS, 0, 0);
    return same;
  }

  static inline THREAD_LOCAL OffloadDevice* of_thread = nullptr;  // OpenACC's current device

  Symbol<Word, Word> acc_address{"acc_deviceptr"};
  Symbol<int, Word, size_t> acc_holds{"acc_is_present"};
  Symbol<void, char*, Word, size_t> acc_read{"acc_memcpy_from_device"};
  Symbol<void, Word, const char*, size_t> acc_write{"acc_memcpy_to_device"};
  Symbol<int> acc_is_idle{"acc_async_test_all"};
  Symbol<int> initial{routine(model, "omp_get_initial_device")};
  Symbol<Word, Word, int> mapped_address{routine(model, "omp_get_mapped_ptr")};
  Symbol<int, Word, int> is_present{routine(model, "omp_target_is_present")};
  Symbol<void, int, size_t, Word*, size_t*, const uint16_t*> begin_data{"GOMP_target_data_ext"};
  Symbol<void> end_data{"GOMP_target_end_data"};
  Symbol<int, Word, Word, size_t, size_t, size_t, int, int> copy{
      routine(model, "omp_target_memcpy")};
};

inline bool can_read(const Allocation& it) {
  return it.readable && (!it.offload || it.offload->can_read(it));
}

// The target tasks that LLVM's runtime has been given, and has not yet run to their end.
class UnfinishedTasks {
 public:
  static inline THREAD_LOCAL bool in_one = false;

  void add(int change) {
    std::lock_guard<std::mutex> lock(mutex);
    count += change;
    changed.notify_all();
  }

  // Each of these returns false if time ran out.
  bool wait_for_all(Seconds limit) {
    return wait_until([&] { return count <= in_one; }, limit);
  }

  template <class Done>
  bool wait_until(Done done, Seconds limit) {
    std::unique_lock<std::mutex> lock(mutex);
    return changed.wait_for(lock, limit, done);
  }

 private:
  std::mutex mutex;
  std::condition_variable changed;
  int count = 0;
};

}  // namespace recorder
