// The application's mutexes, condition variables, read-write locks, semaphores and barriers.
#pragma once
#include "threads.h"

namespace recorder {

// Then any of its locks may be the allocator's, under which nothing may allocate.
inline bool application_has_malloc = false;

inline void note_allocator() {
  Module* home = module_of(Word(&malloc));
  application_has_malloc = home && role_of(*home) == APPLICATION;
}

enum LockKind { MUTEX, READ_WRITE, SPIN, SEMAPHORE };

// C++ makes and drops these two kinds without a call, so an address does not tell a new lock from
// an old one. Each gets a serial number instead, in a word that glibc clears and never reads.
inline Name name_of(void* lock, LockKind kind) {
  constexpr int ROBUST = 16;  // such a mutex does use that word
  Word* spare = nullptr;
  if (auto* it = (pthread_mutex_t*)lock; kind == MUTEX && !(it->__data.__kind & ROBUST))
    spare = (Word*)&it->__data.__list.__next;
  if (kind == READ_WRITE) spare = (Word*)&((pthread_rwlock_t*)lock)->__data.__pad2;
  if (!spare) return Word(lock);
  if (!__atomic_load_n(spare, __ATOMIC_RELAXED)) __sync_val_compare_and_swap(spare, 0, new_name());
  // Another process may have given the same number to a lock in shared memory.
  return scattered(Word(lock)) ^ __atomic_load_n(spare, __ATOMIC_RELAXED);
}

inline Role role_at(void* lock, LockKind kind, void* caller) {
  if (lock == &the<std::recursive_mutex>()) return FOREIGN;
  Role role = role_of(caller);
  return role == PYTHON && kind == SEMAPHORE ? APPLICATION : role;
}

inline void collect_hits_at_lock() {
  if (!application_has_malloc) collect_hits();
}

// The last lock that this thread took for someone else.
inline thread_local void* foreign_lock __attribute__((tls_model("initial-exec"))) = nullptr;

// `result` is that of the real call. A writer also comes after the readers.
inline int locked(void* lock, LockKind kind, void* caller, int result, bool writer = false) {
  if (!ordering_threads() || (result && result != EOWNERDEAD)) return result;
  if (role_at(lock, kind, caller) != APPLICATION) {
    foreign_lock = lock;
    return result;
  }
  if (foreign_lock == lock) foreign_lock = nullptr;
  collect_hits_at_lock();
  Name name = name_of(lock, kind);
  acquire(name);
  if (writer) acquire(name + 1);
  return result;
}

// An unlock that ends a function may be a jump, and then seems to come from a system library.
// Nothing is ordered if it really is that library's, since its locks acquire nothing.
inline void unlocking(void* lock, LockKind kind, void* caller) {
  constexpr size_t WRITER_OFFSET = 24;  // the field's name depends on glibc's version
  if (!ordering_threads()) return;
  Role role = role_at(lock, kind, caller);
  if (role != APPLICATION && (role != SYSTEM_LIBRARY || lock == foreign_lock)) return;
  collect_hits_at_lock();
  bool reader = kind == READ_WRITE && !load<int>((char*)lock + WRITER_OFFSET);
  release(name_of(lock, kind) + reader);
}

// A wait for a condition has its mutex again however it ends, also by a cancellation.
class ConditionWait {
 public:
  ConditionWait(void* mutex, void* caller) : mutex(mutex), caller(caller) {
    unlocking(mutex, MUTEX, caller);
  }

  ~ConditionWait() {
    if (!ordering_threads()) return;
    Role role = role_at(mutex, MUTEX, caller);
    // std::condition_variable waits in libstdc++, for whoever locked the mutex.
    if (role == APPLICATION || (role == SYSTEM_LIBRARY && mutex != foreign_lock))
      acquire(name_of(mutex, MUTEX));
  }

 private:
  void* mutex;
  void* caller;
};

// A fast thread may reach the next round before a slow one has left this one, so rounds take turns
// in two clocks. They are counted before the trace begins too, since it may begin during a wait.
template <class Real>
int wait_at_barrier(void* barrier, void* caller, Real real) {
  if (depth || state == OFF || !several_threads || role_of(caller) == FOREIGN) return real();
  auto round_after = [&](std::optional<uint64_t> ended) {
    InClocks inside;
    return named_clocks.round(Word(barrier), ended);
  };
  uint64_t round = round_after({});
  Name name = Word(barrier) + round % 2;
  collect_hits_at_lock();
  release(name);
  int result = real();
  round_after(round);
  acquire(name);
  return result;
}

// Before a lock or a barrier is initialized.
inline void forget_lock(void* lock) {
  if (!several_threads) return;
  forget(Word(lock));
  forget(Word(lock) + 1);
}

}  // namespace recorder
