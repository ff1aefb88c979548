// Finds the pointers that a kernel can load from constant memory, from variables and from tables.
#pragma once
#include "call.h"

namespace recorder {

// `bytes` is a copy of what `table` holds. The search ends after a long stretch with no pointer.
inline void find_pointers(Range table, const char* bytes, bool uploaded) {
  constexpr size_t LONGEST_STRETCH = 1 << 16;
  Lock lock;
  Memory& memory = the<Memory>();
  Allocation* owner = memory.find(table.start);
  // Constant memory keeps stale pointers from earlier, longer uploads, so trust only the upload.
  if (!owner || (!uploaded && owner->uploaded_symbol)) return;
  std::map<Word, Word> found;  // one for each allocation
  size_t at = -table.start % sizeof(Word);
  size_t last = at;
  for (; at + sizeof(Word) <= table.size && at - last < LONGEST_STRETCH; at += 8) {
    Word word = memory.unaliased(load<Word>(bytes + at));
    if (Allocation* target = memory.find(word)) {
      found.emplace(target->start, word);
      last = at;
    }
  }
  if (found.empty()) return;
  std::vector<Word> pointers;
  for (auto [start, pointer] : found) pointers.push_back(pointer);
  auto& symbols = memory.symbols;
  owner->uploaded_symbol = uploaded && std::count(symbols.begin(), symbols.end(), owner->start);
  if (owner->pointers.size() > memory.live.size()) owner->pointers.clear();
  owner->pointers.insert(pointers.begin(), pointers.end());
  // A sample's table ends at its last pointer, so that the next upload covers it.
  record("table", table.start, pointers, uploaded, uploaded ? table.size : last + sizeof(Word));
}

// Constant memory or a `__device__` variable becomes an allocation when a call first names it.
inline void record_variable(Call& call, Word start, size_t size) {
  Allocation it;
  it.start = start;
  it.size = size;
  if (size && !is_allocated(start)) add_allocation(call, it, "device", {}, true);
}

// Gives the variable's address on the GPU, or 0.
inline Word symbol_address(Call& call, Word symbol) {
  static Symbol<int, Word*, Word> address_of(runtime_name("GetSymbolAddress"));
  static Symbol<int, size_t*, Word> size_of(runtime_name("GetSymbolSize"));
  Word start;
  size_t size;
  if (!address_of || address_of(&start, symbol)) return 0;
  if (is_allocated(start)) return start;
  if (!size_of || size_of(&size, symbol) || !size) return 0;
  record_variable(call, start, size);
  return start;
}

inline std::optional<Block> in_symbol(Call& call, Word symbol, size_t offset, size_t size) {
  Word start = symbol_address(call, symbol);
  return start ? std::optional(Block{start + offset, size}) : std::nullopt;
}

}  // namespace recorder
