// What the recorder keeps for each thread, and the records that order threads. These are written
// late, at a traced call, so a thread that makes none never appears.
#pragma once
#include "callers.h"
#include "clocks.h"
#include "watchpoints.h"
#include "written.h"

namespace recorder {

constexpr uint32_t FIRST_RUNTIME_THREAD = 1 << 30;  // the application's have the numbers below

// What every thread has, also before its first traced call.
struct Position {
  Clock clock;
  uint32_t number;  // from pthread_create; 0 for the main thread and for the runtime's
  Name waiting_at;  // an OpenMP barrier, in which it may run tasks
};

inline thread_local Position position __attribute__((tls_model("initial-exec"))) = {};
inline std::atomic<bool> several_threads{false};  // not counting the runtime's that make no call

void write_order();

// A hit comes after what its thread has acquired, whoever collects it.
struct OrderedWatchpoints : Watchpoints {
  void collect(uint32_t thread, Text next_call = {}) {
    write_order();
    Watchpoints::collect(thread, next_call);
  }
};

// The latest targets in host memory. A thread may touch what another has issued, so each takes them.
struct SharedTargets {
  static constexpr size_t MOST = 2;
  static inline std::atomic<uint64_t> count{0};
  std::pair<uint32_t, Target> latest[MOST];  // with the thread that has issued the work

  void add(uint32_t thread, const Target& target) {
    Lock lock;
    latest[count++ % MOST] = {thread, {target.bytes, target.written}};
  }

  std::vector<Target> since(uint64_t& taken, uint32_t thread) {
    Lock lock;
    std::vector<Target> found;
    for (taken = std::max(taken, count - std::min<uint64_t>(count, MOST)); taken < count; taken++)
      if (latest[taken % MOST].first != thread) found.push_back(latest[taken % MOST].second);
    return found;
  }
};

// A call of RCCL's, which waits for the end of its group.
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
  int rccl_groups = 0;  // that are open
  std::vector<RcclWork> grouped;
  Stacks stacks;
  OrderedWatchpoints watchpoints;
  std::set<Word> drained;       // streams and events whose work only a sample has waited for
  uint64_t shared_targets = 0;  // that it has taken

  size_t slot;
  Key key = 0;                   // of its latest call
  bool released = false;         // since that call
  std::atomic<Key> promised{0};  // released, but not yet in the trace
  Clock written = {};            // its clock, as far as the trace has it

  void begin_call(Text name = {}) {
    if (unknown_caller) module_of(Word(unknown_caller.exchange(nullptr)));
    watchpoints.collect(number, name);
    if (has_new_targets())
      for (Target& it : the<SharedTargets>().since(shared_targets, number))
        watchpoints.watch(it, shared_targets);
    key = ++latest_key;
    released = false;
    position.clock.set(slot, key);
    written.set(slot, key);
    if (!position.waiting_at) return;
    // Nobody passes the barrier before this task has ended.
    promise();
    named_clocks.merge_into(position.waiting_at, position.clock);
  }

  bool has_new_targets() const { return shared_targets != SharedTargets::count; }
  bool is_runtimes() const { return number >= FIRST_RUNTIME_THREAD; }

  // Call it before another thread can see the key.
  void promise() {
    if (!released) promised = key;
    released = true;
  }

  // Call it under the lock, on any thread.
  void write_release() {
    if (!promised) return;
    record("release", number, Key(promised));
    promised = 0;
  }
};

inline thread_local Thread* current_thread __attribute__((tls_model("initial-exec"))) = nullptr;

void thread_ends(void*);  // in joins.h

// Use it under the lock.
struct Threads {
  pthread_key_t ending;
  std::vector<Thread*> live;
  uint32_t created = 0;
  uint32_t of_runtime = FIRST_RUNTIME_THREAD;
  size_t slots_given = 0;

  Threads() { pthread_key_create(&ending, thread_ends); }

  // In turn, so that an ended thread's keys last as long as they can.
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
  bool of_runtime = !position.number && syscall(SYS_gettid) != getpid();
  if (of_runtime) several_threads = true;
  thread->number = of_runtime ? threads.of_runtime++ : position.number;
  thread->slot = threads.next_slot();
  threads.live.push_back(thread);
  pthread_setspecific(threads.ending, thread);
  return *(current_thread = thread);
}

// The release goes first: it must not pass on what was acquired after it.
inline void write_order() {
  Thread& thread = *current_thread;
  if (!thread.promised && thread.written.digest == position.clock.digest) return;
  Lock lock;
  thread.write_release();
  for (size_t slot = 0; slot < slots_used; slot++) {
    Key key = position.clock.keys[slot];
    if (key == thread.written.keys[slot]) continue;
    for (Thread* other : the<Threads>().live)
      if (other->promised == key) other->write_release();
    record("acquire", thread.number, key);
    thread.written.set(slot, key);
  }
}

inline bool ordering_threads() { return !depth && state == RECORDING && several_threads; }

inline bool has_hits() { return current_thread && current_thread->watchpoints.any_hit(); }

// Before a release or an acquire, so that a hit lies on the right side of it. This may allocate.
inline void collect_hits() {
  if (!ordering_threads() || !current_thread) return;
  if (!has_hits() && !current_thread->has_new_targets()) return;
  Unnoticed unnoticed;
  if (!in_signal_handler()) current_thread->begin_call();
}

// Keeps a signal handler out of the clocks.
struct InClocks : Inside {
  InClocks() { std::atomic_signal_fence(std::memory_order_seq_cst); }
  ~InClocks() { std::atomic_signal_fence(std::memory_order_seq_cst); }
};

// This thread's clock, for another to merge.
inline const Clock& released_clock() {
  if (current_thread) current_thread->promise();
  return position.clock;
}

inline void release(Name name) {
  if (!ordering_threads()) return;
  InClocks inside;
  named_clocks.merge_into(name, released_clock());
}

inline void acquire(Name name) {
  if (!ordering_threads()) return;
  InClocks inside;
  named_clocks.merge_from(name, position.clock);
}

// A new lock must not inherit from an old one at its address.
inline void forget(Name name) {
  if (depth) return;
  InClocks inside;
  named_clocks.forget(name);
}

// All threads that the application has started, also those that make no call: each could store
// to watched memory while a sample is taken.
struct Workers {
  std::set<clockid_t> clocks;

  // It changes if any other thread runs.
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
    if (clocks.insert(clock).second && clocks.size() % 1024 == 0) others_time();
  }
};

}  // namespace recorder
