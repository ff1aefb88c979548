// OpenMP's target constructs, at the entry points of LLVM's libomptarget. AMD's compilers use it.
#pragma once
#include "llvm_tasks.h"

namespace recorder {

struct LlvmMaps {
  enum Kind : Word {
    TO = 1, FROM = 2, ALWAYS = 4, DELETE = 8, POINTER_AND_OBJECT = 0x10, RETURN_ADDRESS = 0x40,
    PRIVATE = 0x80, LITERAL = 0x100, ATTACH = 0x4000, STRIDED = 1ull << 44,
  };

  uint32_t count;
  Word *bases, *starts, *sizes, *kinds;
  const char** names;
  void** mappers;

  std::vector<MapItem> items() const {
    std::vector<MapItem> found;
    for (size_t n = 0; n < count; n++) {
      Word kind = kinds[n];
      if (mappers && mappers[n]) not_followed("omp declare mapper");
      if (kind & STRIDED) {
        not_followed("omp target update with a stride");
      } else if (kind & LITERAL) {
        found.push_back({MapItem::VALUE, {Word(starts + n), sizeof(Word)}});
      } else if (kind & PRIVATE) {
        if (kind & TO) found.push_back({MapItem::VALUE, {starts[n], sizes[n]}});
      } else if (!(kind & ATTACH)) {
        found.push_back({MapItem::DATA, {starts[n], starts[n] ? sizes[n] : 0}, bool(kind & TO),
                         bool(kind & FROM), bool(kind & ALWAYS), bool(kind & DELETE),
                         bool(kind & RETURN_ADDRESS), name(n)});
      }
      if (kind & (POINTER_AND_OBJECT | ATTACH) && !(kind & PRIVATE) && bases[n])
        found.push_back({MapItem::POINTER, {bases[n], starts[n] - load<Word>((void*)bases[n])}});
    }
    return found;
  }

 private:
  // With -g it is given as ";a[0:n];file;line;column;;". flang gives the file first.
  std::string name(size_t n) const {
    Text text = names && names[n] ? names[n] + 1 : "";
    static Regex file_first("^[^;]*[.][fF]([0-9]{2}|or|OR)?;");
    if (file_first.matches(text.data())) text.remove_prefix(text.find(';') + 1);
    text = text.substr(0, text.find(';'));
    if (!text.empty() && text.back() == ']' && contains(text.substr(text.rfind('[')), ":"))
      text = text.substr(0, text.rfind('['));
    return std::string(text == "unknown" ? "" : text);
  }

  static void not_followed(const char* what) { record("not_modelled", 0, 0, what, false); }
};

// KernelArgsTy, in its versions 2 and 3.
struct LlvmKernel {
  uint32_t version, count;
  Word *bases, *starts, *sizes, *kinds;
  const char** names;
  void** mappers;
  uint64_t trips, flags;
};

// `enter data` and the start of a region make the same call. A region's end gives the same place.
inline const char* llvm_name(Step step, const char* const* place) {
  Lock lock;
  auto& entered = the<std::set<const char* const*>>();
  if (step == COMPUTE) return "omp target";
  if (step == UPDATE) return "omp target update";
  if (step == ENTER) entered.insert(place);
  if (step == ENTER) return "omp target data";
  return entered.count(place) ? "the end of omp target data" : "omp target exit data";
}

// The work is finished within the call. Inside a task, that changes no order.
template <class Real>
Word llvm_directive(void* caller, Step step, const char* const* place, int64_t number,
                    const LlvmMaps& maps, Real real) {
  auto work = [&] {
    return DirectiveWork(step, OffloadDevice::of_openmp(LLVM_OPENMP, number), maps.items());
  };
  if (TargetTask* task = std::exchange(TargetTask::running, nullptr))
    return task->perform(work(), real);
  Directive call(llvm_name(step, place), caller);
  if (!call) return real();
  record_line(call.site(), place);
  return call.run({}, work(), real);
}

// Before LLVM 16 the runtime cannot be asked for a mapping.
inline bool follows_llvm(const OpenMpFunction& function, uint32_t kernel_version = 2) {
  static bool can_ask = find_symbol("omp_get_mapped_ptr");
  if (!TargetTask::running && !follows_directives(function)) return false;
  start_offloading();
  if (can_ask && (kernel_version == 2 || kernel_version == 3)) return true;
  InRecorder inside;
  Module* runtime = module_of(Word(function.address()));
  record("unseen", runtime->path, std::string(function.name()), "version");
  return false;
}

inline Word llvm_kernel(const OpenMpFunction& function, void* caller, const char* const* place,
                        int64_t device, Word teams, Word threads, Word body, LlvmKernel* it) {
  constexpr uint64_t NOWAIT = 1;
  auto real = [&] { return function(place, device, teams, threads, body, it); };
  if (!follows_llvm(function, it->version)) return real();
  it->flags &= ~NOWAIT;
  LlvmMaps maps{it->count, it->bases, it->starts, it->sizes, it->kinds, it->names, it->mappers};
  return llvm_directive(caller, COMPUTE, place, device, maps, real);
}

// `real` passes the call on as it is, and is used only if it is not recorded.
template <class Real>
Word llvm_data(const OpenMpFunction& function, void* caller, Step step, const char* const* place,
               int64_t device, const LlvmMaps& maps, Real real) {
  if (!follows_llvm(function)) return real();
  using Blocking = Symbol<Word, const char* const*, int64_t, uint32_t, Word*, Word*, Word*, Word*,
                          const char**, void**>;
  static Blocking begin("__tgt_target_data_begin_mapper"), end("__tgt_target_data_end_mapper"),
      update("__tgt_target_data_update_mapper");
  return llvm_directive(caller, step, place, device, maps, [&] {
    return (step == ENTER ? begin : step == EXIT ? end : update)(
        place, device, maps.count, maps.bases, maps.starts, maps.sizes, maps.kinds, maps.names,
        maps.mappers);
  });
}

inline Word prepare_target_task(void* caller, const char* const* place, Word task) {
  if (!by_application(caller)) return task;
  static bool is_others = [] {
    RecorderGuard guard;
    return has_other_runtime("__tgt_target_kernel");
  }();
  if (is_others) return task;
  start_offloading();
  LlvmTasks::prepared = {(LlvmTask*)task, nullptr, place};
  return task;
}

}  // namespace recorder
