// The live allocations, and the ranges in them that MPI, a memset or a copy has used.
#pragma once
#include <set>

#include "sites.h"

namespace recorder {

// hipMemcpyKind and cudaMemcpyKind.
enum Direction { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, BY_ADDRESS };

struct Range {
  Word start;
  size_t size;

  Word end() const { return start + size; }
  bool operator<(const Range& other) const {
    return std::tie(start, size) < std::tie(other.start, other.size);
  }
};

// The bytes of one buffer of a call: `slices` slices of `rows` rows of `size` bytes.
struct Block {
  Word start;
  size_t size, rows = 1, pitch = 0, slices = 1, slice_pitch = 0;
  uint32_t layout = 0;  // if a row has gaps: the number of its MPI datatype

  bool empty() const { return !size || !rows || !slices; }
  Range hull() const { return {start, size + (rows - 1) * pitch + (slices - 1) * slice_pitch}; }
  void pack(Packer& out) const { out.array(start, size, rows, pitch, slices, slice_pitch, layout); }
};

inline const Block* first_of(const std::vector<Block>& all) {
  return all.empty() ? nullptr : &all[0];
}

class OffloadDevice;

struct Allocation : Range {
  bool on_host = false, registered = false, managed = false, readable = true;
  int device = 0;
  Site* site = nullptr;
  uint64_t nth = 0;  // it is its site's nth allocation
  std::set<Range> used;
  std::set<Word> pointers;  // pointers that were found in it
  bool uploaded_symbol = false;
  OffloadDevice* offload = nullptr;  // set if OpenMP's or OpenACC's runtime owns it
  Word host = 0;                     // the variable of which it is the device copy
  int references = 0;

  bool cpu_accessible() const { return on_host || managed; }
};

// Use it under the lock.
struct Memory {
  std::map<Word, Allocation> live;
  std::map<Word, std::pair<size_t, Word>> aliases;  // GPU addresses of host memory
  std::map<Word, Word> elsewhere;  // used ranges outside any allocation; never watched
  std::vector<Word> symbols;       // the starts of constant memory and of variables
  std::map<uint32_t, std::vector<size_t>> layouts;  // the edges of MPI's datatypes, for --confirm
  Word lowest = ~Word(0), highest = 0;
  size_t bytes = 0;
  uint64_t generation = 0;  // counts the ranges that have become watched

  void add(const Allocation& it) {
    // Drop the allocations at this address whose free was not seen, as after a device reset.
    while (Allocation* old = last_before(it.end()))
      if (old->end() <= it.start || !remove(old->start)) break;
    live[it.start] = it;
    live[it.start].nth = ++it.site->allocations;
    bytes += it.size;
    lowest = std::min(lowest, it.start);
    highest = std::max(highest, it.end());
  }

  bool remove(Word start) {
    auto found = live.find(start);
    if (found == live.end()) return false;
    for (auto alias = aliases.begin(); alias != aliases.end();)
      alias = find(alias->second.second) == &found->second ? aliases.erase(alias) : ++alias;
    bytes -= found->second.size;
    live.erase(found);
    return true;
  }

  Allocation* find(Word address) {
    if (address < lowest || address >= highest) return nullptr;
    Allocation* it = last_before(address + 1);
    return it && address < it->end() ? it : nullptr;
  }

  // A range of no size stands for its first byte.
  std::vector<Allocation*> overlapping(Range range) {
    std::vector<Allocation*> found;
    if (Allocation* it = find(range.start)) found.push_back(it);
    auto next = live.upper_bound(range.start);
    for (; range.start && next != live.end() && next->first < range.end(); next++)
      found.push_back(&next->second);
    return found;
  }

  // The parts of the range that no allocation holds.
  std::vector<Range> gaps(Range range) {
    std::vector<Range> found;
    Word at = range.start;
    for (Allocation* it : overlapping(range)) {
      if (at < it->start) found.push_back({at, it->start - at});
      at = it->end();
    }
    if (at < range.end()) found.push_back({at, range.end() - at});
    return found;
  }

  bool knows(Word address) {
    if (find(address)) return true;
    auto after = elsewhere.upper_bound(address);
    return after != elsewhere.begin() && address < std::prev(after)->second;
  }

  // Code that indexes from 1, or skips ghost cells, passes an address just before its array.
  // Returns that array's start, or 0. The address may even be inside the previous allocation.
  Word start_after(Word address) {
    constexpr Word FROM_A_GAP = 1 << 16, FROM_A_NEIGHBOUR = 16;
    if (address + FROM_A_GAP < lowest || address >= highest) return 0;
    auto after = live.upper_bound(address);
    if (after == live.end() || after->first - address > FROM_A_GAP) return 0;
    Allocation* before = after == live.begin() ? nullptr : &std::prev(after)->second;
    if (!before || address > before->end()) return after->first;
    return address > before->start && after->first - address <= FROM_A_NEIGHBOUR ? after->first : 0;
  }

  Word unaliased(Word address) const {
    auto after = aliases.upper_bound(address);
    if (after == aliases.begin()) return address;
    auto& [start, alias] = *--after;
    return address - start < alias.first ? alias.second + (address - start) : address;
  }

  void use(Range range) {
    Allocation* it = find(range.start);
    if (!it) return use_elsewhere(range.start, range.end());
    range.size = std::min(range.size, it->end() - range.start);
    generation += it->used.insert(range).second;
  }

 private:
  void use_elsewhere(Word start, Word end) {
    auto after = elsewhere.upper_bound(end);
    while (after != elsewhere.begin() && std::prev(after)->second >= start) {
      auto [old_start, old_end] = *std::prev(after);
      if (old_start <= start && end <= old_end) return;
      start = std::min(start, old_start);
      end = std::max(end, old_end);
      elsewhere.erase(old_start);
    }
    elsewhere[start] = end;
  }

  Allocation* last_before(Word address) {
    auto after = live.lower_bound(address);
    return after == live.begin() ? nullptr : &(--after)->second;
  }
};

// Adds a call's buffer to the watched memory, and returns it at its address in the trace.
inline Block mark_used(Block block) {
  Lock lock;
  Memory& memory = the<Memory>();
  block.start = memory.unaliased(block.start);
  memory.use(block.hull());
  return block;
}

}  // namespace recorder
