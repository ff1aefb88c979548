// Chooses the memory that one sample watches.
#pragma once
#include "snapshots.h"

namespace recorder {

// Fills the watch limit in this order: the ranges that transfers have used in the allocations that
// the kernel can reach, the bytes at each of its pointers, and those whole allocations. A `wide`
// sample adds all other used ranges and small allocations, in case a pointer is not known.
class Selection {
 public:
  Selection(const std::vector<Word>& arguments, bool wide) {
    std::vector<Word> pointers = with_tables(arguments);
    std::set<Allocation*> reached;
    for (Word pointer : pointers) reached.insert(memory.find(pointer));
    reached.erase(nullptr);
    std::vector<Allocation*> reachable, others;
    for (Allocation* it : reached) reachable.push_back(it);
    auto by_address = [](auto* a, auto* b) { return a->start < b->start; };
    std::sort(reachable.begin(), reachable.end(), by_address);
    if (wide)
      for (auto& [start, it] : memory.live)
        if (!reached.count(&it)) others.push_back(&it);

    add_used(reachable);
    for (Word pointer : pointers)
      if (Allocation* it = memory.find(pointer))
        add_whole({pointer, std::min(WINDOW, it->end() - pointer)});
    for (Allocation* it : reachable) add(*it);
    for (Allocation* it : reachable)  // watchpoints need every byte that changes
      if (it->cpu_accessible()) add_whole(*it);
    add_used(others);
    for (Allocation* it : others)
      if (it->size <= WINDOW) add(*it);
  }

  std::vector<Piece> pieces() const {
    std::vector<Piece> all;
    for (auto& [start, piece] : chosen) all.push_back(piece);
    return all;
  }

  size_t bytes = 0;

 private:
  static constexpr size_t WINDOW = 1 << 14;
  static constexpr size_t LIMIT_PER_RANGE = 32;    // a range gets this fraction of the limit
  static constexpr size_t LIMIT_PER_PIECE = 2048;  // each piece costs one copy, so cap their count

  std::vector<Word> with_tables(std::vector<Word> pointers) {
    pointers.insert(pointers.end(), memory.symbols.begin(), memory.symbols.end());
    std::set<Allocation*> tables;
    for (size_t n = 0; n < pointers.size(); n++)
      if (Allocation* it = memory.find(pointers[n]); it && tables.insert(it).second)
        pointers.insert(pointers.end(), it->pointers.begin(), it->pointers.end());
    return pointers;
  }

  void add_used(const std::vector<Allocation*>& allocations) {
    std::vector<Range> ranges;
    for (Allocation* it : allocations)
      ranges.insert(ranges.end(), it->used.begin(), it->used.end());
    auto by_size = [](Range a, Range b) { return a.size < b.size; };
    std::stable_sort(ranges.begin(), ranges.end(), by_size);
    for (Range range : ranges) add(range);
  }

  // Of a long range, it takes only the start, the middle and the end.
  void add(Range range) {
    if (range.size <= std::max(limit / LIMIT_PER_RANGE, 3 * WINDOW)) return add_whole(range);
    for (size_t offset : {size_t(0), (range.size - WINDOW) / 16 * 8, range.size - WINDOW})
      add_whole({range.start + offset, WINDOW});
  }

  // Merges the range with the adjacent and overlapping pieces of the same allocation.
  void add_whole(Range range) {
    Allocation& owner = *memory.find(range.start);
    if (!can_read(owner)) return;
    Word start = range.start, end = range.end();
    size_t held = 0;
    auto last = chosen.upper_bound(std::min(end, owner.end() - 1)), first = last;
    for (; first != chosen.begin(); first--) {
      Piece& other = std::prev(first)->second;
      if (other.end() < range.start || other.start < owner.start) break;
      start = std::min(start, other.start);
      end = std::max(end, other.end());
      held += other.size;
    }
    if (bytes + (end - start) - held > limit) return;
    if (!held && chosen.size() >= limit / LIMIT_PER_PIECE) return;
    bytes += end - start - held;
    chosen.erase(first, last);
    chosen[start] = {{start, end - start}, owner.on_host, owner.registered, owner.device,
                     owner.on_host ? nullptr : owner.offload};
  }

  Memory& memory = the<Memory>();
  size_t limit = the<Settings>().watch_limit;
  std::map<Word, Piece> chosen;
};

}  // namespace recorder
