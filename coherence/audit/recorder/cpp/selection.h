// Chooses the memory that one sample watches.
#pragma once
#include "snapshots.h"

namespace recorder {

// Fills the limit: the ranges that transfers have used in the allocations that the kernel can
// reach, the bytes at each of its pointers, and those allocations. A `wide` sample goes on with all
// other used ranges and small allocations, in case it has a pointer that is not known.
class Selection {
 public:
  Selection(const std::vector<Word>& arguments, bool wide) {
    std::vector<Word> pointers = with_tables(arguments);
    std::set<Allocation*> reached;
    for (Word pointer : pointers) reached.insert(memory.find(pointer));
    reached.erase(nullptr);
    std::vector<Allocation*> near, far;
    for (Allocation* it : reached) near.push_back(it);
    std::sort(near.begin(), near.end(), [](auto* a, auto* b) { return a->start < b->start; });
    if (wide)
      for (auto& [start, it] : memory.live)
        if (!reached.count(&it)) far.push_back(&it);

    add_used(near);
    for (Word pointer : pointers)
      if (Allocation* it = memory.find(pointer))
        add_whole({pointer, std::min(WINDOW, it->end() - pointer)});
    for (Allocation* it : near) add(*it);
    for (Allocation* it : near)  // the CPU may read any byte, and needs watchpoints where they change
      if (it->is_for_the_cpu()) add_whole(*it);
    add_used(far);
    for (Allocation* it : far)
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
  static constexpr size_t LIMIT_PER_PIECE = 2048;  // each piece takes a copy of its own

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
    std::stable_sort(ranges.begin(), ranges.end(), [](Range a, Range b) { return a.size < b.size; });
    for (Range range : ranges) add(range);
  }

  // Of a long range it takes the start, the middle and the end.
  void add(Range range) {
    if (range.size <= std::max(limit / 32, 3 * WINDOW)) return add_whole(range);
    for (size_t offset : {size_t(0), (range.size - WINDOW) / 16 * 8, range.size - WINDOW})
      add_whole({range.start + offset, WINDOW});
  }

  // Joins the pieces that it touches in the same allocation.
  void add_whole(Range range) {
    Allocation& home = *memory.find(range.start);
    if (!home.readable) return;
    Word start = range.start, end = range.end();
    size_t held = 0;
    auto last = chosen.upper_bound(std::min(end, home.end() - 1)), first = last;
    for (; first != chosen.begin(); first--) {
      Piece& other = std::prev(first)->second;
      if (other.end() < range.start || other.start < home.start) break;
      start = std::min(start, other.start), end = std::max(end, other.end()), held += other.size;
    }
    if (bytes + (end - start) - held > limit) return;
    if (!held && chosen.size() >= limit / LIMIT_PER_PIECE) return;
    bytes += end - start - held;
    chosen.erase(first, last);
    chosen[start] = {{start, end - start}, home.on_host, home.registered, home.device};
  }

  Memory& memory = the<Memory>();
  size_t limit = the<Settings>().watch_limit;
  std::map<Word, Piece> chosen;
};

}  // namespace recorder
