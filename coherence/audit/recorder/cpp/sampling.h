// Measures what a launch writes: copy the watched memory, launch, wait, and compare.
#pragma once
#include "changes.h"
#include "selection.h"
#include "tables.h"

namespace recorder {

struct Sample {
  std::vector<Change> changes;
  size_t unwatched;
  bool other_calls;    // another thread made a call that may write
  bool other_threads;  // another thread ran

  void pack(Packer& out) const { out.array(changes, unwatched, other_calls, other_threads); }
};

// Of the heap, a stack or a mapping, as Linux places them.
inline bool is_address(Word word) { return word >> 46 == 1 || word >> 47 == 1; }

// A launch's arguments, folded into a fixed number of words.
struct Arguments {
  std::array<uint32_t, 64> words = {};
  size_t count = 0;

  // Addresses are left out: a lambda carries the host's, and the others tell launches apart anyway.
  void add(const char* bytes, size_t size) {
    for (size_t at = 0; at < size; at += 4) {
      if (at % 8 == 0 && at + 8 <= size && is_address(load<Word>(bytes + at))) {
        at += 4, count += 2;
        continue;
      }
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

// The launches that share a site and their pointers.
struct Launches {
  uint64_t launches = 0;
  bool on_host = false;  // a pointer leads to host memory
  Schedule schedule;
  uint64_t generation = ~0ull;  // of the watched memory, at its last sample
  Arguments first;
  uint64_t varied = 0;          // the words in which its samples have differed
  std::vector<Target> written;  // where its latest writes lay, for watchpoints
};

// It goes by counts and never by time, so that a busy machine gives the same findings.
class Sampler {
 public:
  // Held during a sample. A free and the start of a capture wait for it.
  std::mutex mutex;
  Snapshots snapshots;

  // Call it under the lock.
  Launches& alike(uint64_t key) {
    if (launches.size() > MAX_KEYS) launches.clear();
    return launches[key];
  }

  // True if this launch is sampled; `finish` must follow.
  bool begin(Site& site, uint64_t key, const Arguments& arguments,
             const std::vector<Word>& pointers, Stream stream) {
    {
      Lock lock;
      if (!due(site, alike(key), arguments, pointers)) return false;
    }
    if (!take_turn()) return false;
    {
      Lock lock;
      Selection selection(pointers, site.samples == 1 || pointers.empty());
      pieces = selection.pieces();
      unwatched = the<Memory>().bytes - selection.bytes;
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
    Sample sample{{}, unwatched, others_were_writing || writes_begun != writes_before,
                  the<Workers>().others_time() != time_before};
    size_t at = 0;
    for (Piece& piece : pieces) {
      find_pointers(piece, before.bytes + at, false);
      compare(piece, before.bytes + at, after.bytes + at, sample.changes);
      at += piece.size;
    }
    Lock lock;
    for (Change& change : sample.changes) site.writes |= !change.edges.empty();
    return sample;
  }

 private:
  static constexpr size_t MAX_KEYS = 1 << 14;
  // A site's samples: so many, and so many more each time that its launches double.
  static constexpr uint64_t AT_FIRST = 16, PER_DOUBLING = 4;
  static constexpr uint64_t IF_ALONE = 4;  // for a site that runs beside no other work

  // A capture can also begin unseen, through the driver. If this fails, so does the launch.
  static bool is_captured(Stream stream) {
    static Symbol<int, Stream, int*> ask(runtime_name("StreamIsCapturing"));
    int status = 0;
    return ask && (ask(stream, &status) || status);
  }

  // An argument that changes for the first time may select other bytes, and a range that a transfer
  // uses for the first time is newly watched. Both are news.
  bool due(Site& site, Launches& alike, const Arguments& arguments,
           const std::vector<Word>& pointers) {
    if (!alike.launches++) alike.first = arguments, alike.on_host = any_on_host(pointers);
    uint64_t generation = the<Memory>().generation;
    uint64_t varied = alike.varied | arguments.differences(alike.first);
    bool in_full = site.overlaps || alike.on_host;
    bool again = in_full && alike.schedule.due();
    // Under HIP the CPU can read device memory, and watchpoints need a write that has been seen.
    bool unmeasured = !site.samples || (process_api == HIP && !site.writes);
    bool wanted = alike.varied != varied || (in_full ? alike.generation != generation : unmeasured);
    uint64_t doublings = 63 - __builtin_clzll(++site.launches);
    uint64_t most = in_full ? AT_FIRST + PER_DOUBLING * doublings : IF_ALONE;
    if (!(wanted || again) || site.samples >= most) return false;
    if (site.launches < site.no_sample_before || captures) return false;
    site.samples++;
    alike.generation = generation, alike.varied = varied;
    if (again) alike.schedule.taken();
    return true;
  }

  // Another thread's launch may last until this one has been made.
  bool take_turn() {
    constexpr int MAX_MILLISECONDS = 3000;
    for (int waited = 0; waited < MAX_MILLISECONDS; waited++, usleep(1000))
      if (mutex.try_lock()) return true;
    return false;
  }

  // The CPU may touch such memory at any time.
  static bool any_on_host(const std::vector<Word>& pointers) {
    auto on_host = [](Word it) { return is_allocated(it) && in_host_memory(it); };
    return std::any_of(pointers.begin(), pointers.end(), on_host);
  }

  // A kernel that outlasts the wait is left alone for ever more launches.
  bool snapshot(Site& site, Snapshot& into) {
    if (snapshots.take(pieces, into)) return true;
    Lock lock;
    site.no_sample_before = site.launches + (4ull << 2 * std::min(site.timeouts++, 9ul));
    return false;
  }

  std::unordered_map<uint64_t, Launches> launches;
  std::vector<Piece> pieces;
  Snapshot before, after;
  size_t unwatched = 0;
  uint64_t writes_before = 0, time_before = 0;
  bool others_were_writing = false;
};

}  // namespace recorder
