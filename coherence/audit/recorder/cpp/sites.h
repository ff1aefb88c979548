// Call sites. A launch is often inside a wrapper, so a site is a call stack and not one address.
#pragma once
#include <unwind.h>

#include "python.h"

namespace recorder {

constexpr size_t MAX_FRAMES = 128;  // an unoptimized framework can be dozens of frames deep

struct Site {
  uint32_t number = 0;
  uint64_t key = 0;
  bool delayed = false;  // by --force
  uint64_t delays = 0;
  Backoff watching;
  std::atomic<uint64_t> watched{0};
  uint64_t allocations = 0;
  uint64_t ranges_watched = 0;  // for a host function
  // For a query: when it first reported "not ready" after a sample, and the work issued by then.
  std::optional<std::pair<std::chrono::steady_clock::time_point, uint64_t>> first_refusal;
  // Of a launch site.
  uint64_t launches = 0, samples = 0, no_sample_before = 0, timeouts = 0, probes = 0;
  bool overlaps = false;                // it may run concurrently with other work
  bool writes = false;                  // a sample has seen a change
  std::atomic<bool> read_early{false};  // the CPU may have read its output too early
};

using Sites = std::unordered_map<uint64_t, Site>;

// Module 0 stands for generated code, with its number as the offset, or for the recorder, with 0.
struct Frame {
  uint32_t module;
  Word offset;

  void pack(Packer& out) const { out.array(module, offset); }
};

// Code from a JIT compiler has other addresses in each run, so its calls are numbered as they come.
inline Word generated_call(Word address) {
  static auto& numbers = *new std::unordered_map<Word, Word>;
  Lock lock;
  return numbers.emplace(address, numbers.size() + 1).first->second;
}

inline uint64_t hash_lines(const std::vector<PythonFrame>& python, uint64_t key) {
  for (auto& frame : python) key = stable_hash(bytes_of(frame.line), stable_hash(frame.file, key));
  return key;
}

// Each address must lie inside the calling instruction, and not just after it. `kernel` is the
// function that GCC has made of a directive: an optimizer may merge the calls of two such.
inline Site& site_at(const char* call, const std::vector<Word>& addresses,
                     const std::vector<PythonFrame>& python = {}, Word kernel = 0) {
  std::vector<Frame> frames;
  uint64_t key = stable_hash(call);  // the same in each run and on each rank
  for (Word address : addresses) {
    Module* module = module_of(address);
    if (!module) {
      frames.push_back({0, generated_call(address)});
      key = stable_hash(bytes_of(frames.back().offset), key);
    } else if (is_ours((void*)address)) {
      frames.push_back({0, 0});
    } else {
      frames.push_back({module->recorded(), address - module->base});
      // The interpreter takes other paths through its own code as it warms up.
      if (module->python && !python.empty()) continue;
      key = stable_hash(bytes_of(frames.back().offset), stable_hash(module->name, key));
    }
  }
  key = hash_lines(python, key);
  std::optional<Frame> body;
  if (Module* module = kernel ? module_of(kernel) : nullptr) {
    body = {module->recorded(), kernel - module->base};
    key = stable_hash(bytes_of(body->offset), key);
  }

  Lock lock;
  auto& sites = the<Sites>();
  Site& site = sites[key];
  if (!site.number) {
    char name[17];
    snprintf(name, sizeof name, "%016llx", (unsigned long long)key);
    site.number = sites.size();
    site.key = key;
    site.delayed = contains(the<Settings>().delayed_sites, name);
    record("site", site.number, call, (const char*)name, frames, python, body);
  }
  return site;
}

// Unwinding takes microseconds, so each thread caches its call stacks with the locations of their
// return addresses. While those locations hold the same addresses, it is the same call stack.
class StackCache {
 public:
  // `here` is any local variable of the wrapper's.
  Site& site(const char* call, Word return_address, const void* here, Word kernel = 0) {
    if (Module* caller = module_of(return_address); caller && caller->python)
      if (auto frames = python_stack(MAX_FRAMES, true); !frames.empty())
        return site_at(call, {return_address - 1}, frames);
    if (seen.size() > MAX_KEPT) seen.clear();
    auto& alike = seen[{Word(here), return_address ^ Word(call) << 16}];
    for (Stack& stack : alike)
      if (stack.is_current()) return stack.site(call, kernel);

    Stack stack;
    stack.first = return_address;
    _Unwind_Backtrace(add_frame, &stack);
    for (auto [place, address] : stack.returns)
      if (Module* module = module_of(address - 1)) stack.under_python |= module->python;
    Site& site = stack.site(call, kernel);
    if (alike.size() < MAX_ALIKE && !stack.returns.empty() && stack.is_current())
      alike.push_back(stack);
    return site;
  }

 private:
  static constexpr size_t MAX_KEPT = 1 << 14, MAX_ALIKE = 256;

  struct Stack {
    Word first = 0;
    std::vector<std::pair<const Word*, Word>> returns;
    bool under_python = false;
    std::map<uint64_t, Site*> sites;  // many Python lines share one stack of the interpreter's

    Site& site(const char* call, Word kernel) {
      std::vector<PythonFrame> python;
      if (under_python) python = python_stack(MAX_FRAMES, false);
      Site*& known = sites[hash_lines(python, kernel)];
      if (known) return *known;
      std::vector<Word> addresses;
      for (auto [place, address] : returns) addresses.push_back(address - 1);
      return *(known = &site_at(call, addresses, python, kernel));
    }

    bool is_current() const {
#ifdef __x86_64__  // elsewhere a return address has no fixed place in its frame
      for (auto [place, address] : returns)
        if (*place != address) return false;
      return true;
#else
      return false;
#endif
    }
  };

  static _Unwind_Reason_Code add_frame(_Unwind_Context* frame, void* data) {
    auto& stack = *(Stack*)data;
    Word address = _Unwind_GetIP(frame);
    if (address == stack.first || (address && !stack.returns.empty()))
      stack.returns.push_back({(const Word*)_Unwind_GetCFA(frame) - 1, address});
    return stack.returns.size() < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
  }

  std::map<std::pair<Word, Word>, std::vector<Stack>> seen;
};

}  // namespace recorder
