// Measures what a launch writes: copy the watched memory, launch, wait, and compare.
#pragma once
#include "snapshots.h"

namespace recorder {

// What changed in one piece of watched memory.
struct Change {
  static constexpr size_t MOST_RUNS = 2048;

  Piece piece;
  size_t slack = 0;           // so many unchanged bytes in a row may count as changed
  std::vector<size_t> edges;  // the start and the end of each run, as offsets in the piece

  Change(Piece piece, const char* before, const char* after) : piece(piece) {
    if (!memcmp(before, after, piece.size)) return;  // as for most pieces
    for (size_t at = 0; at < piece.size; at += 64) {
      size_t end = std::min(at + 64, piece.size);
      if (!memcmp(before + at, after + at, end - at)) continue;
      for (size_t byte = at; byte < end; byte++)
        if (before[byte] != after[byte]) add(byte, byte + 1);
      while (edges.size() > 2 * MOST_RUNS) coarsen();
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

struct Sample {
  std::vector<Change> changes;
  size_t unwatched;
  bool other_calls;    // another thread made a call that may write
  bool other_threads;  // another thread ran

  void pack(Packer& out) const { out.array(changes, unwatched, other_calls, other_threads); }
};

// Fills the limit: used ranges from the smallest up, then what the kernel points to, then small
// allocations. Of a long range it takes the start, the middle and the end.
class Selection {
 public:
  explicit Selection(const std::vector<Word>& pointers) {
    Memory& memory = the<Memory>();
    std::vector<Range> ranges;
    for (auto& [start, it] : memory.live)
      ranges.insert(ranges.end(), it.used.begin(), it.used.end());
    std::set<Allocation*> reached;
    for (Word pointer : pointers) reached.insert(memory.find(pointer));
    auto pointed_to = [&](Range range) { return reached.count(memory.find(range.start)); };
    auto smaller = [](Range a, Range b) { return a.size < b.size; };
    std::stable_sort(ranges.begin(), ranges.end(), smaller);
    std::stable_partition(ranges.begin(), ranges.end(), pointed_to);
    for (Range range : ranges) add(range);
    for (Word pointer : pointers)
      if (Allocation* it = memory.find(pointer)) add(*it);
    for (auto& [start, it] : memory.live)
      if (it.size <= SMALL) add(it);
  }

  std::vector<Piece> pieces() const {
    std::vector<Piece> all;
    for (auto& [start, piece] : chosen) all.push_back(piece);
    return all;
  }

  size_t bytes = 0;

 private:
  static constexpr size_t SMALL = 1 << 16;
  static constexpr size_t LIMIT_PER_PIECE = 2048;  // each piece takes a copy of its own

  void add(Range range) {
    if (range.size <= std::max(limit / 8, 3 * SMALL)) return add_whole(range);
    for (size_t offset : {size_t(0), (range.size - SMALL) / 2, range.size - SMALL})
      add_whole({range.start + offset, SMALL});
  }

  // Joins the pieces that it touches in the same allocation.
  void add_whole(Range range) {
    Allocation& home = *the<Memory>().find(range.start);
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

  size_t limit = the<Settings>().watch_limit;
  std::map<Word, Piece> chosen;
};

// A launch's arguments, folded into a fixed number of words.
struct Arguments {
  std::array<uint32_t, 64> words = {};
  size_t count = 0;

  void add(const char* bytes, size_t size) {
    for (size_t at = 0; at < size; at += 4) {
      uint32_t word = 0;
      memcpy(&word, bytes + at, std::min<size_t>(4, size - at));
      words[count++ % words.size()] += word;
    }
  }

  // A bit for each word.
  uint64_t differences(const Arguments& other) const {
    uint64_t bits = 0;
    for (size_t n = 0; n < std::min(count, words.size()); n++)
      bits |= uint64_t(words[n] != other.words[n]) << n;
    return bits;
  }
};

class Sampler {
 public:
  // Held during a sample. A free and the start of a capture wait for it.
  std::mutex mutex;
  Snapshots snapshots;

  // True if this launch is sampled; `finish` must follow. `key` stands for the launches that a
  // sample speaks for.
  bool begin(Site& site, uint64_t key, const Arguments& arguments,
             const std::vector<Word>& pointers, Stream stream) {
    {
      Lock lock;
      if (!due(site, key, arguments) || !mutex.try_lock()) return false;
      double start = seconds();
      Selection selection(pointers);
      pieces = selection.pieces();
      unwatched = the<Memory>().bytes - selection.bytes;
      budget.spent += seconds() - start;
    }
    writes_before = writes_begun;
    others_were_writing = writes_before - writes_ended > 1;
    time_before = the<Workers>().others_time();
    if (!captures && !is_captured(stream) && snapshot(site, before)) return true;
    mutex.unlock();
    return false;
  }

  // Call it under no lock, and release `mutex` once the sample is in the trace.
  std::optional<Sample> finish(Site& site) {
    if (!snapshot(site, after)) return {};
    double start = seconds();
    Sample sample{{}, unwatched, others_were_writing || writes_begun != writes_before,
                  the<Workers>().others_time() != time_before};
    size_t at = 0;
    for (Piece& piece : pieces) {
      sample.changes.emplace_back(piece, before.bytes + at, after.bytes + at);
      at += piece.size;
    }
    spend(seconds() - start);
    return sample;
  }

 private:
  static constexpr size_t MOST_KEYS = 1 << 14;

  struct Launches {
    Schedule schedule;
    uint64_t generation = ~0ull;  // of the watched memory, at its last sample
    Arguments first;
    uint64_t varied = 0;  // the words in which its samples have differed
  };

  // A capture can also begin unseen, through the driver. If this fails, so does the launch.
  static bool is_captured(Stream stream) {
    static Symbol<int, Stream, int*> ask(runtime_name("StreamIsCapturing"));
    int status = 0;
    return ask && (ask(stream, &status) || status);
  }

  // An argument that changes for the first time may select other bytes, so that is news too.
  bool due(Site& site, uint64_t key, const Arguments& arguments) {
    if (launches.size() > MOST_KEYS) launches.clear();
    Launches& alike = launches[key];
    uint64_t generation = the<Memory>().generation;
    if (!alike.schedule.seen) alike.first = arguments;
    uint64_t varied = alike.varied | arguments.differences(alike.first);
    bool news = alike.generation != generation || alike.varied != varied;
    bool again = alike.schedule.due();
    if (++site.launches < site.no_sample_before || captures || !(news || again)) return false;
    // A site's first sample is worth most.
    double allowance = site.launches <= 2 ? 2 : news || alike.schedule.seen <= 4 ? 0.1 : 0;
    if (!budget.allows(0.02, allowance) || !snapshots.idle()) return false;
    alike.generation = generation, alike.varied = varied;
    if (again) alike.schedule.taken();
    return true;
  }

  // The wait for the GPU's own work is no cost, unless it runs out.
  bool snapshot(Site& site, Snapshot& into) {
    double start = seconds();
    bool taken = snapshots.take(pieces, into);
    spend(taken ? snapshots.copy_time : seconds() - start);
    Lock lock;
    if (!taken)
      site.no_sample_before = site.launches + (4ull << 2 * std::min(site.timeouts++, 9ul));
    return taken;
  }

  void spend(double time) {
    Lock lock;
    budget.spent += time;
  }

  std::unordered_map<uint64_t, Launches> launches;
  Budget budget;
  std::vector<Piece> pieces;
  Snapshot before, after;
  size_t unwatched = 0;
  uint64_t writes_before = 0, time_before = 0;
  bool others_were_writing = false;
};

}  // namespace recorder
