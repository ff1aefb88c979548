// Reads a watchpoint's hits from its ring buffer, and finds the code that caused each.
#pragma once
#include <linux/perf_event.h>

#include "memory.h"

namespace recorder {

constexpr int MAX_HITS = 4;  // a watchpoint switches itself off after this many
constexpr size_t STACK_BYTES = 2048;

// A page for the header, and a power of two of them with room for all hits.
inline size_t ring_bytes() { return getpagesize() + std::max(getpagesize(), 1 << 14); }

struct Hit {
  Site* site;
  bool in_string;         // string functions load whole vectors, even past the string's end
  bool repeated = false;  // as it is by a polling loop
};

inline bool is_string_function(Word instruction) {
  auto start_of = [](Word inside) { return _Unwind_FindEnclosingFunction((void*)(inside + 1)); };
  static const std::set<void*>& starts = *[&] {
    auto* found = new std::set<void*>;
    for (const char* name :
         {"strlen", "strnlen", "strchr", "strchrnul", "strrchr", "strcmp", "strncmp", "strcasecmp",
          "strncasecmp", "strcasecmp_l", "strncasecmp_l", "strcpy", "stpcpy", "strncpy", "stpncpy",
          "strcat", "strncat", "strstr", "strspn", "strcspn", "strpbrk", "memchr", "rawmemchr",
          "wcslen", "wcsnlen", "wcschr", "wcscmp"})
      if (void* function = next<void*>(name)) found->insert(start_of(Word(function)));
    found->erase(nullptr);
    return found;
  }();
  return starts.count(start_of(instruction));
}

// Returns nothing if the application did not cause the hit. For a hit in a system function such as
// memcpy, the nearest return address on the stack identifies the caller.
inline std::vector<Word> stack_of(const perf_event_header* header) {
  auto* words = (const Word*)(header + 1);  // the address, a size, the stack, its real size
  Module* module = header->type == PERF_RECORD_SAMPLE ? module_of(words[0]) : nullptr;
  if (!module || module->internal) return {};
  std::vector<Word> stack{words[0] - 1};  // it traps after the instruction
  if (!module->system) return stack;
  const Word *top = words + 2, *end = top + (words[1] ? top[words[1] / 8] / 8 : 0);
  for (const Word* word = top; word < end; word++) {
    module = module_of(*word);
    if (!module || module->system) continue;
    if (module->internal) return {};
    stack.push_back(*word - 1);
    break;
  }
  return stack;
}

// Returns the application's own hits, one for each site.
inline std::vector<Hit> hits_in(const perf_event_mmap_page* ring) {
  std::vector<Hit> hits;
  const char* data = (const char*)ring + getpagesize();
  for (size_t at = 0; at < __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);) {
    auto* header = (const perf_event_header*)(data + at);
    if ((at += header->size) > ring_bytes() - getpagesize()) break;
    std::vector<Word> stack = stack_of(header);
    if (stack.empty()) continue;
    Site* site = &site_at("CPU", stack);
    auto same = std::find_if(hits.begin(), hits.end(), [&](Hit& it) { return it.site == site; });
    if (same == hits.end())
      hits.push_back({site, is_string_function(stack[0])});
    else
      same->repeated = true;
  }
  return hits;
}

}  // namespace recorder
