// Vector clocks, which order the calls of different threads. Allocators take mutexes, so nothing
// here may allocate or take the recorder's lock.
#pragma once
#include <sched.h>

#include "basics.h"

namespace recorder {

using Key = uint64_t;   // the number of a traced call, among those of all threads
using LockId = uint64_t;  // identifies a lock or a barrier; never 0

constexpr size_t CLOCK_SLOTS = 128;
inline std::atomic<size_t> slots_used{0};
inline std::atomic<Key> latest_key{0};

// The id can never equal an address, and the 255 ids after it are reserved for the same object.
inline LockId new_id() {
  static std::atomic<uint64_t> count{0};
  return 1ull << 63 | ++count << 8;
}

// Threads may share a slot. A key belongs to one thread, so sharing can only lose an ordering.
struct Clock {
  Key keys[CLOCK_SLOTS];
  uint64_t digest;  // the same for equal clocks, and 0 for an empty one

  void set(size_t slot, Key key) {
    digest += mix(mix(key)) - mix(mix(keys[slot]));
    keys[slot] = key;
  }

  void merge(const Clock& other) {
    for (size_t slot = 0, used = slots_used; slot < used; slot++)
      if (other.keys[slot] > keys[slot]) set(slot, other.keys[slot]);
  }
};

// The clock of each lock, in a fixed hash table. A full bucket evicts its oldest entry.
class LockClocks {
 public:
  void merge_into(LockId name, const Clock& clock) {
    Bucket& bucket = bucket_of(name);
    Entry* seen = bucket.find(name);
    if (!clock.digest || (seen && seen->digest == clock.digest)) return;
    std::lock_guard<Bucket> held(bucket);
    Entry& entry = find_or_add(bucket, name);
    entry.clock->merge(clock);
    entry.digest.store(entry.clock->digest, std::memory_order_release);
  }

  void merge_from(LockId name, Clock& clock) {
    Bucket& bucket = bucket_of(name);
    Entry* seen = bucket.find(name);
    if (!seen || seen->digest == clock.digest) return;
    std::lock_guard<Bucket> held(bucket);
    if (Entry* entry = bucket.find(name)) clock.merge(*entry->clock);
  }

  // Returns a barrier's current round. If that is the round that has `ended`, it starts the next.
  uint64_t round(LockId name, std::optional<uint64_t> ended = {}) {
    Bucket& bucket = bucket_of(name);
    std::lock_guard<Bucket> held(bucket);
    Entry& entry = find_or_add(bucket, name);
    return entry.round += entry.round == ended;
  }

  void forget(LockId name) {
    Bucket& bucket = bucket_of(name);
    if (!bucket.find(name)) return;
    std::lock_guard<Bucket> held(bucket);
    if (Entry* entry = bucket.find(name)) {
      entry->name = 0;
      entry->age = 0;
    }
  }

  // For the child of a fork, in which the thread that holds a bucket may not exist.
  void forget_all() { memset((void*)buckets, 0, sizeof buckets); }

 private:
  static constexpr size_t BUCKET_BITS = 9, BUCKETS = 1 << BUCKET_BITS, WAYS = 8;

  struct Entry {
    std::atomic<LockId> name;
    std::atomic<uint64_t> digest;
    Key age;
    uint64_t round;
    Clock* clock;
  };

  struct Bucket {
    std::atomic<bool> held;
    Entry entries[WAYS];

    void lock() {
      while (held.exchange(true, std::memory_order_acquire)) sched_yield();
    }

    void unlock() { held.store(false, std::memory_order_release); }

    Entry* find(LockId name) {
      for (Entry& it : entries)
        if (it.name == name) return &it;
      return nullptr;
    }
  };

  Bucket& bucket_of(LockId name) { return buckets[mix(mix(name)) >> (64 - BUCKET_BITS)]; }

  Entry& find_or_add(Bucket& bucket, LockId name) {
    Entry* entry = bucket.find(name);
    if (!entry) {
      auto older = [](const Entry& a, const Entry& b) { return a.age < b.age; };
      entry = std::min_element(bucket.entries, bucket.entries + WAYS, older);
      entry->clock = &clocks[entry - bucket.entries][&bucket - buckets];
      *entry->clock = {};
      entry->round = 0;
      entry->digest = 0;
      entry->name = name;
    }
    entry->age = latest_key + 1;
    return *entry;
  }

  Bucket buckets[BUCKETS];
  Clock clocks[WAYS][BUCKETS];  // separate, so that unused clocks take no memory
};

inline LockClocks lock_clocks;

}  // namespace recorder
