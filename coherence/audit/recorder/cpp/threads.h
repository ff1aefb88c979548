// The recorder's state for each thread, and the records that order threads. Those are written
// lazily, at a traced call, so a thread that makes none never appears in the trace.
#pragma once
#include "callers.h"
#include "clocks.h"
#include "watchpoints.h"
#include "written_files.h"

namespace recorder {

constexpr uint32_t FIRST_RUNTIME_THREAD = 1 << 30;  // the application's have the numbers below

// The state that every thread has, even before its first traced call.
struct ThreadState {
  Clock clock;
  uint32_t number;  // from pthread_create; 0 for the main thread and for the runtime's
  LockId waiting_at;  // an OpenMP barrier, in which it may run tasks
};

inline THREAD_LOCAL ThreadState thread_state = {};
inline std::atomic<bool> several_threads{false};  // idle runtime threads do not count

// The latest targets in host memory. Every thread watches them, since any might access them.
struct SharedTargets {
  static constexpr size_t KEPT = 2;
  static inline std::atomic<uint64_t> count{0};
  std::pair<uint32_t, WatchTarget> latest[KEPT];  // with the thread that has issued the work

  void add(uint32_t thread, const WatchTarget& target) {
    Lock lock;
    latest[count++ % KEPT] = {thread, {target.bytes, target.written}};
  }

  std::vector<WatchTarget> since(uint64_t& taken, uint32_t thread) {
    Lock lock;
    std::vector<WatchTarget> found;
    for (taken = std::max(taken, count - std::min<uint64_t>(count, KEPT)); taken < count; taken++)
      if (latest[taken % KEPT].first != thread) found.push_back(latest[taken % KEPT].second);
    return found;
  }
};

// An RCCL call that is recorded when its group ends.
struct RcclWork {
  Site* site;
  int device;
  Stream stream;
  std::vector<Block> read, written;
};

// A thread that has made a traced call.
struct Thread {
  uint32_t number;
  int device = 0;
  int rccl_groups = 0;  // how many are open
  std::vector<RcclWork> grouped;
  StackCache stacks;
  Watchpoints watchpoints;
  std::set<Word> drained;       // streams and events whose work only a sample has waited for
  uint64_t shared_targets = 0;  // how many it has taken so far

  size_t slot;
  Key key = 0;                   // the key of its latest call
  bool released = false;         // whether it has released that key
  std::atomic<Key> pending_release{0};  // released, but not yet in the trace
  Clock written = {};            // its clock as last written to the trace

  void begin_call(Text name = {}) {
    if (unknown_caller) module_of(Word(unknown_caller.exchange(nullptr)));
    watchpoints.collect(number, name);
    if (has_new_targets())
      for (WatchTarget& it : the<SharedTargets>().since(shared_targets, number))
        watchpoints.watch(it, shared_targets);
    key = ++latest_key;
    released = false;
    thread_state.clock.set(slot, key);
    written.set(slot, key);
    if (!thread_state.waiting_at) return;
    // Nobody passes the barrier before this task has ended.
    mark_release();
    lock_clocks.merge_into(thread_state.waiting_at, thread_state.clock);
  }

  bool has_new_targets() const { return shared_targets != SharedTargets::count; }
  bool belongs_to_runtime() const { return number >= FIRST_RUNTIME_THREAD; }

  // Call it before another thread can see the key.
  void mark_release() {
    if (!released) pending_release = key;
    released = true;
  }

  // Call it under the lock, on any thread.
  void write_release() {
    if (!pending_release) return;
    record("release", number, Key(pending_release));
    pending_release = 0;
  }
};

inline THREAD_LOCAL Thread* current_thread = nullptr;

void thread_ends(void*);  // in joins.h

// Use it under the lock.
struct Threads {
  pthread_key_t ending;
  std::vector<Thread*> live;
  uint32_t created = 0;
  uint32_t of_runtime = FIRST_RUNTIME_THREAD;
  size_t slots_given = 0;

  Threads() { pthread_key_create(&ending, thread_ends); }

  // Slots are given out round-robin, so that an ended thread's keys last as long as possible.
  size_t next_slot() {
    size_t slot = 0;
    auto holds_it = [&](Thread* it) { return it->slot == slot; };
    for (size_t tries = 0; tries <= CLOCK_SLOTS; tries++) {
      slot = slots_given++ % CLOCK_SLOTS;
      if (std::none_of(live.begin(), live.end(), holds_it)) break;
    }
    slots_used = std::min(slots_given, CLOCK_SLOTS);
    return slot;
  }
};

inline Thread& this_thread() {
  if (current_thread) return *current_thread;
  load_modules();
  Lock lock;
  auto& threads = the<Threads>();
  auto* thread = new Thread;
  bool of_runtime = !thread_state.number && syscall(SYS_gettid) != getpid();
  if (of_runtime) several_threads = true;
  thread->number = of_runtime ? threads.of_runtime++ : thread_state.number;
  thread->slot = threads.next_slot();
  threads.live.push_back(thread);
  pthread_setspecific(threads.ending, thread);
  return *(current_thread = thread);
}

// Writes pending releases and acquires. The release goes first, so it passes on nothing too new.
inline void write_order() {
  Thread& thread = *current_thread;
  if (!thread.pending_release && thread.written.digest == thread_state.clock.digest) return;
  Lock lock;
  thread.write_release();
  for (size_t slot = 0; slot < slots_used; slot++) {
    Key key = thread_state.clock.keys[slot];
    if (key == thread.written.keys[slot]) continue;
    for (Thread* other : the<Threads>().live)
      if (other->pending_release == key) other->write_release();
    record("acquire", thread.number, key);
    thread.written.set(slot, key);
  }
}

inline bool ordering_threads() { return !depth && state == RECORDING && several_threads; }

inline bool has_hits() { return current_thread && current_thread->watchpoints.any_hit(); }

// Call it before a release or an acquire, so that a hit is ordered correctly. It may allocate.
inline void collect_hits() {
  if (!ordering_threads() || !current_thread) return;
  if (!has_hits() && !current_thread->has_new_targets()) return;
  RecorderGuard guard;
  if (!in_signal_handler()) current_thread->begin_call();
}

// Keeps a signal handler out of the clocks.
struct InClocks : InRecorder {
  InClocks() { std::atomic_signal_fence(std::memory_order_seq_cst); }
  ~InClocks() { std::atomic_signal_fence(std::memory_order_seq_cst); }
};

// This thread's clock, for another to merge.
inline const Clock& released_clock() {
  if (current_thread) current_thread->mark_release();
  return thread_state.clock;
}

inline void release(LockId name) {
  if (!ordering_threads()) return;
  InClocks inside;
  lock_clocks.merge_into(name, released_clock());
}

inline void acquire(LockId name) {
  if (!ordering_threads()) return;
  InClocks inside;
  lock_clocks.merge_from(name, thread_state.clock);
}

// A new lock must not inherit from an old one at its address.
inline void forget(LockId name) {
  if (depth) return;
  InClocks inside;
  lock_clocks.forget(name);
}

// The CPU time of all the application's threads, including those that make no traced call. Any of
// them could store to watched memory during a sample.
struct ThreadTimes {
  static constexpr size_t PRUNE_EVERY = 1024;  // `others_time` drops the threads that have ended
  std::set<clockid_t> clocks;

  // The sum changes whenever any other thread runs.
  uint64_t others_time() {
    clockid_t own = 0;
    pthread_getcpuclockid(pthread_self(), &own);
    Lock lock;
    uint64_t sum = 0;
    for (auto clock = clocks.begin(); clock != clocks.end();) {
      timespec time = {};
      bool ended = *clock != own && clock_gettime(*clock, &time);
      sum += time.tv_sec * 1000000000ull + time.tv_nsec;
      clock = ended ? clocks.erase(clock) : ++clock;
    }
    return sum;
  }

  [[gnu::noinline]] void add_this_thread() {
    clockid_t clock;
    if (pthread_getcpuclockid(pthread_self(), &clock)) return;
    Lock lock;
    if (clocks.insert(clock).second && clocks.size() % PRUNE_EVERY == 0) others_time();
  }
};

}  // namespace recorder
