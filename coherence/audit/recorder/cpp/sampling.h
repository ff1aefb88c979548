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

// Whether the word looks like an address in the heap, a stack or a mapping on Linux.
inline bool is_address(Word word) { return word >> 46 == 1 || word >> 47 == 1; }

// A launch's arguments, folded into a fixed number of words.
struct Arguments {
  std::array<uint32_t, 64> words = {};
  size_t count = 0;

  // Addresses are skipped: a lambda captures host addresses, and pointers are in the key already.
  void add(const char* bytes, size_t size) {
    for (size_t at = 0; at < size; at += 4) {
      if (at % 8 == 0 && at + 8 <= size && is_address(load<Word>(bytes + at))) {
        at += 4;
        count += 2;
        continue;
      }
      uint32_t word = 0;
      memcpy(&word, bytes + at, std::min<size_t>(4, size - at));
      words[count++ % words.size()] += word;
    }
  }

  // Returns one bit for each word that differs.
  uint64_t differences(const Arguments& other) const {
    uint64_t bits = 0;
    for (size_t n = 0; n < std::min(count, words.size()); n++)
      bits |= uint64_t(words[n] != other.words[n]) << n;
    return bits;
  }
};

// The launches that share a site and their pointers.
struct LaunchStats {
  uint64_t launches = 0;
  bool on_host = false;  // a pointer leads to host memory
  Backoff schedule;
  uint64_t generation = ~0ull;  // of the watched memory, at its last sample
  Arguments first;
  uint64_t varied = 0;          // the words in which its samples have differed
  std::vector<WatchTarget> written;  // where its latest writes lay, for watchpoints
};

// Which launches are sampled depends only on counts, so a busy machine gives the same findings.
class Sampler {
 public:
  // Held during a sample. A free and the start of a capture wait for it.
  std::mutex mutex;
  Snapshots snapshots;

  // Call it under the lock.
  LaunchStats& stats(uint64_t key) {
    if (launches.size() > MAX_KEYS) launches.clear();
    return launches[key];
  }

  // Returns true if this launch is sampled. The caller must then call `finish`.
  bool begin(Site& site, uint64_t key, const Arguments& arguments,
             const std::vector<Word>& pointers, std::optional<Stream> stream) {
    {
      Lock lock;
      if (!due(site, stats(key), arguments, pointers)) return false;
    }
    if (!lock_sampler()) return false;
    {
      Lock lock;
      Selection selection(pointers, site.samples == 1 || pointers.empty());
      pieces = selection.pieces();
      unwatched = the<Memory>().bytes - selection.bytes;
    }
    writes_before = writes_begun;
    others_were_writing = writes_before - writes_ended > 1;
    time_before = the<ThreadTimes>().others_time();
    if (!captures && !(stream && is_captured(*stream)) && snapshot(site, before)) return true;
    mutex.unlock();
    return false;
  }

  // Call it without the global lock, and release `mutex` once the sample is in the trace.
  std::optional<Sample> finish(Site& site) {
    if (!snapshot(site, after)) return {};
    Sample sample{{}, unwatched, others_were_writing || writes_begun != writes_before,
                  the<ThreadTimes>().others_time() != time_before};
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
  static constexpr size_t MAX_KEYS = 1 << 14, MAX_BACKOFFS = 9;
  // A site's budget of samples, which grows each time that its number of launches doubles.
  static constexpr uint64_t FIRST_SAMPLES = 16, PER_DOUBLING = 4;
  static constexpr uint64_t SAMPLES_IF_ALONE = 4;  // if it overlaps no other work

  // A capture can also begin unseen, through the driver. If this fails, so does the launch.
  static bool is_captured(Stream stream) {
    int status = 0;
    return the<Gpu>().is_capturing(stream, &status) || status;
  }

  // A new sample is due when an argument first changes, since it may select other bytes, and when a
  // transfer uses a new range, since earlier samples did not watch it.
  bool due(Site& site, LaunchStats& stats, const Arguments& arguments,
           const std::vector<Word>& pointers) {
    if (!stats.launches++) {
      stats.first = arguments;
      stats.on_host = any_on_host(pointers);
    }
    uint64_t generation = the<Memory>().generation;
    uint64_t varied = stats.varied | arguments.differences(stats.first);
    bool in_full = site.overlaps || stats.on_host;
    bool again = in_full && stats.schedule.due();
    // Under HIP the CPU can read device memory, and watchpoints need a write that has been seen.
    bool unmeasured = !site.samples || (process_api == HIP && !site.writes);
    bool wanted = stats.varied != varied || (in_full ? stats.generation != generation : unmeasured);
    uint64_t doublings = 63 - __builtin_clzll(++site.launches);
    uint64_t most = in_full ? FIRST_SAMPLES + PER_DOUBLING * doublings : SAMPLES_IF_ALONE;
    if (!(wanted || again) || site.samples >= most) return false;
    if (site.launches < site.no_sample_before || captures) return false;
    site.samples++;
    stats.generation = generation;
    stats.varied = varied;
    if (again) stats.schedule.taken();
    return true;
  }

  // The wait has a limit, since the kernel that another thread samples may wait for this launch.
  bool lock_sampler() {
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

  // After each timeout, the site skips four times as many launches before its next sample.
  bool snapshot(Site& site, Snapshot& into) {
    if (snapshots.take(pieces, into)) return true;
    Lock lock;
    site.no_sample_before = site.launches + (4ull << 2 * std::min(site.timeouts++, MAX_BACKOFFS));
    return false;
  }

  std::unordered_map<uint64_t, LaunchStats> launches;
  std::vector<Piece> pieces;
  Snapshot before, after;
  size_t unwatched = 0;
  uint64_t writes_before = 0, time_before = 0;
  bool others_were_writing = false;
};

// No sample is taken within its scope.
struct NoSample : std::lock_guard<std::mutex> {
  NoSample() : lock_guard(the<Sampler>().mutex) {}
};

}  // namespace recorder
