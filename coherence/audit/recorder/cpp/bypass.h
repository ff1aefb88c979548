// Finds the modules whose calls the loader has bound directly to the runtime or to MPI, as it does
// under RTLD_DEEPBIND. With lazy binding, a bound symbol also shows that the call was made.
#pragma once
#include "entry_points.h"

namespace recorder {

class Imports {
 public:
  explicit Imports(const dl_phdr_info& info) : info(info) {
    for (auto& part : segments(PT_DYNAMIC))
      for (auto* entry = (ElfW(Dyn)*)part.data(); entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag < DT_NUM) dynamic[entry->d_tag] = entry->d_un.d_val;
  }

  // Calls `visit` with the name of each imported symbol and the address that it is bound to.
  template <class Visit>
  void each(Visit visit) const {
    auto* symbols = table<ElfW(Sym)>(DT_SYMTAB);
    for (auto [tag, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
      auto* first = table<ElfW(Rela)>(tag);
      for (auto* it = first; it < first + dynamic[size] / sizeof *it; it++) {
        auto& symbol = symbols[ELF64_R_SYM(it->r_info)];
        if (!symbol.st_name || symbol.st_shndx != SHN_UNDEF) continue;
        Word bound = load<Word>((void*)(info.dlpi_addr + it->r_offset));
        visit(table<char>(DT_STRTAB) + symbol.st_name, bound);
      }
    }
  }

  bool has(Text start) const {
    bool found = false;
    each([&](Text name, Word) { found |= starts_with(name, start); });
    return found;
  }

  Module* module() const {
    auto code = segments(PT_LOAD, PF_X);
    return code.empty() ? nullptr : module_of(Word(code[0].data()));
  }

  // A module that finds a GPU function with dlsym must contain that function's name.
  bool names_a_gpu_call() const {
    static constexpr Text STARTS[] = {
        "hipMemcpy", "hipMemset", "hipLaunch", "hipModuleLaunch", "hipStreamSync", "hipDeviceSync",
        "cudaMemcpy", "cudaMemset", "cudaLaunch", "cudaStreamSync", "cudaDeviceSync", "cuInit",
        "cuGetProcAddress", "hipGetProcAddress", "hipGetDriverEntryPoint", "hsa_init"};
    for (Text part : segments(PT_LOAD, PF_R, PF_W))
      for (Text name : STARTS)
        if (memmem(part.data(), part.size(), name.data(), name.size())) return true;
    return false;
  }

 private:
  std::vector<Text> segments(uint32_t type, uint32_t with = 0, uint32_t without = 0) const {
    std::vector<Text> found;
    for (auto* it = info.dlpi_phdr; it < info.dlpi_phdr + info.dlpi_phnum; it++)
      if (it->p_type == type && (it->p_flags & (with | without)) == with)
        found.emplace_back((const char*)(info.dlpi_addr + it->p_vaddr), it->p_memsz);
    return found;
  }

  // The loader has made these addresses absolute, except in a section that it cannot write.
  template <class T>
  const T* table(int tag) const {
    Word address = dynamic[tag];
    return (const T*)(address < info.dlpi_addr ? address + info.dlpi_addr : address);
  }

  const dl_phdr_info& info;
  Word dynamic[DT_NUM] = {};
};

struct Bypass {
  Module* module;
  std::string function;
};

// A launch, a copy or a memset counts even if it is too new, or too rare, to have a wrapper.
inline bool must_be_seen(const char* name) {
  return wrapped(name) ? !starts_with(name, "__hipRegister") : looks_like_work(name);
}

inline bool is_offload_runtime(const Module& it) {
  for (Text name : {"libgomp", "libomptarget", "libLLVMOffload"})
    if (starts_with(it.name, name)) return true;
  return false;
}

// It matches the entry points of older and newer compilers too, which have no wrapper.
inline bool is_directive(Text name) {
  for (Text start : {"GOACC_parallel", "GOACC_data", "GOACC_declare", "GOACC_enter", "GOACC_exit",
                     "GOACC_update", "GOACC_wait", "GOMP_target", "__tgt_target"})
    if (starts_with(name, start)) return name != "GOMP_target_map_indirect_ptr";
  return false;
}

// Whether the imports of one of the application's modules pass the test.
inline bool application_imports(bool (*test)(const Imports&)) {
  auto visit = [](dl_phdr_info* info, size_t, void* wanted) {
    Imports imports(*info);
    Module* module = imports.module();
    bool own = module && role_of(*module) == APPLICATION && !is_offload_runtime(*module);
    return +(own && (*(decltype(test)*)wanted)(imports));
  };
  return dl_iterate_phdr(visit, &test);
}

inline int find_bypass(dl_phdr_info* info, size_t, void* found) {
  Imports imports(*info);
  Module* module = imports.module();
  if (!module || module->internal || module->system || is_offload_runtime(*module)) return 0;
  const char* function = nullptr;
  imports.each([&](const char* name, Word bound) {
    bool looks_up = Text(name) == "dlsym";
    if (function || !(looks_up || must_be_seen(name) || is_directive(name))) return;
    Module* target = module_of(bound);
    if (!target || is_ours((void*)bound)) return;
    bool to_runtime = target->internal || is_offload_runtime(*target);
    if (looks_up ? target->system && imports.names_a_gpu_call() : to_runtime) function = name;
  });
  if (function) ((std::vector<Bypass>*)found)->push_back({module, function});
  return 0;
}

// Call it before any module is unloaded.
void record_bypasses() {
  if (depth || state == OFF || !the<Settings>().chosen) return;
  InRecorder inside;
  std::vector<Bypass> found;
  dl_iterate_phdr(find_bypass, &found);
  if (!found.empty() && state == WAITING) start_trace(NO_API);
  for (auto& [module, function] : found) {
    bool has_wrapper = is_ours(real_dlsym()(RTLD_DEFAULT, function.c_str()));
    record("unseen", module->path, function, has_wrapper ? "binding" : "unwrapped");
  }
}

}  // namespace recorder
