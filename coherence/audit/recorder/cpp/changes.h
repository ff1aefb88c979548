// Compares two copies of watched memory.
#pragma once
#include "memory.h"

namespace recorder {

// What changed in one piece.
struct Change {
  static constexpr size_t MAX_RUNS = 2048, STRIDE = 64;

  Range piece;
  size_t slack = 0;           // up to this many unchanged bytes in a row may count as changed
  std::vector<size_t> edges;  // the start and the end of each run, as offsets in the piece

  Change(Range piece, const char* before, const char* after) : piece(piece) {
    if (!memcmp(before, after, piece.size)) return;  // the usual case
    for (size_t at = 0; at < piece.size; at += STRIDE) {
      size_t end = std::min(at + STRIDE, piece.size);
      if (!memcmp(before + at, after + at, end - at)) continue;
      for (size_t byte = at; byte < end; byte++)
        if (before[byte] != after[byte]) add(byte, byte + 1);
      while (edges.size() > 2 * MAX_RUNS) coarsen();
    }
  }

  void pack(Packer& out) const { out.array(piece.start, piece.size, slack, edges); }

 private:
  void add(size_t start, size_t end) {
    if (!edges.empty() && start - edges.back() <= slack)
      edges.back() = end;
    else
      edges.insert(edges.end(), {start, end});
  }

  void coarsen() {
    slack = 2 * slack + 1;
    std::vector<size_t> fine = std::move(edges);
    edges.clear();
    for (size_t at = 0; at < fine.size(); at += 2) add(fine[at], fine[at + 1]);
  }
};

// A piece with too many runs to list is split at transfers' bounds, to keep those ranges exact.
inline void compare(Range piece, const char* before, const char* after, std::vector<Change>& into) {
  constexpr size_t MAX_CUTS = 32;
  Change whole(piece, before, after);
  std::set<Word> cuts;
  if (Lock lock; Allocation* owner = whole.slack ? the<Memory>().find(piece.start) : nullptr)
    for (Range used : owner->used)
      for (Word cut : {used.start, used.end()})
        if (piece.start < cut && cut < piece.end() && cuts.size() < MAX_CUTS) cuts.insert(cut);
  if (cuts.empty()) return into.push_back(std::move(whole));
  cuts.insert(piece.end());
  size_t at = 0;
  for (Word cut : cuts) {
    into.emplace_back(Range{piece.start + at, cut - piece.start - at}, before + at, after + at);
    at = cut - piece.start;
  }
}

}  // namespace recorder
