// The application's mutexes, condition variables, read-write locks, semaphores and barriers.
#pragma once
#include "entry_points.h"
#include "threads.h"

namespace recorder {

// If so, any of its locks may be the allocator's, and nothing may allocate while that is held.
inline bool application_has_malloc = false;

inline void note_allocator() {
  Module* owner = module_of(Word(&malloc));
  application_has_malloc = owner && role_of(*owner) == APPLICATION;
}

enum LockKind { MUTEX, READ_WRITE, SPIN, SEMAPHORE };

// C++ creates and destroys mutexes and read-write locks without a call, so a new one can reuse an
// address unseen. Each gets a serial number, in a word that glibc clears and never reads.
inline LockId lock_id(void* lock, LockKind kind) {
  constexpr int ROBUST = 16;  // such a mutex does use that word
  Word* spare = nullptr;
  if (auto* it = (pthread_mutex_t*)lock; kind == MUTEX && !(it->__data.__kind & ROBUST))
    spare = (Word*)&it->__data.__list.__next;
  if (kind == READ_WRITE) spare = (Word*)&((pthread_rwlock_t*)lock)->__data.__pad2;
  if (!spare) return Word(lock);
  if (!__atomic_load_n(spare, __ATOMIC_RELAXED)) __sync_val_compare_and_swap(spare, 0, new_id());
  // Another process may have given the same number to a lock in shared memory.
  return mix(mix(Word(lock))) ^ __atomic_load_n(spare, __ATOMIC_RELAXED);
}

// CUDA's runtime takes its mutexes at every call, which would order all threads that use the GPU.
// Linked statically, it looks like the application, but all its mutexes are recursive.
inline bool is_static_runtimes(void* mutex, void* caller) {
  constexpr int TYPE_BITS = 3;
  int type = ((pthread_mutex_t*)mutex)->__data.__kind & TYPE_BITS;
  return type == PTHREAD_MUTEX_RECURSIVE && StaticRuntimes::contain(caller);
}

inline Role role_at(void* lock, LockKind kind, void* caller) {
  if (lock == &the<std::recursive_mutex>()) return FOREIGN;
  if (kind == MUTEX && is_static_runtimes(lock, caller)) return FOREIGN;
  Role role = role_of(caller);
  return role == PYTHON && kind == SEMAPHORE ? APPLICATION : role;
}

inline void collect_hits_at_lock() {
  if (!application_has_malloc) collect_hits();
}

// The last lock that this thread took from code that is not the application's.
inline THREAD_LOCAL void* foreign_lock = nullptr;

// `result` is that of the real call. A writer also comes after the readers.
inline int after_lock(void* lock, LockKind kind, void* caller, int result, bool writer = false) {
  if (!ordering_threads() || (result && result != EOWNERDEAD)) return result;
  if (role_at(lock, kind, caller) != APPLICATION) {
    foreign_lock = lock;
    return result;
  }
  if (foreign_lock == lock) foreign_lock = nullptr;
  collect_hits_at_lock();
  LockId name = lock_id(lock, kind);
  acquire(name);
  if (writer) acquire(name + 1);
  return result;
}

// An unlock in a tail call seems to come from a system library, so such calls count too. If the
// lock really is that library's, this orders nothing, since its lock calls are ignored.
inline void before_unlock(void* lock, LockKind kind, void* caller) {
  constexpr size_t WRITER_OFFSET = 24;  // the field's name depends on glibc's version
  if (!ordering_threads()) return;
  Role role = role_at(lock, kind, caller);
  if (role != APPLICATION && (role != SYSTEM_LIBRARY || lock == foreign_lock)) return;
  collect_hits_at_lock();
  bool reader = kind == READ_WRITE && !load<int>((char*)lock + WRITER_OFFSET);
  release(lock_id(lock, kind) + reader);
}

// A condition wait releases its mutex, and always reacquires it, even if it is cancelled.
class ConditionWait {
 public:
  ConditionWait(void* mutex, void* caller) : mutex(mutex), caller(caller) {
    before_unlock(mutex, MUTEX, caller);
  }

  ~ConditionWait() {
    if (!ordering_threads()) return;
    Role role = role_at(mutex, MUTEX, caller);
    // std::condition_variable waits in libstdc++, for whoever locked the mutex.
    if (role == APPLICATION || (role == SYSTEM_LIBRARY && mutex != foreign_lock))
      acquire(lock_id(mutex, MUTEX));
  }

 private:
  void* mutex;
  void* caller;
};

// A fast thread may reach the next round before a slow one has left this one, so rounds alternate
// between two clocks. They are counted before the trace begins too, as it may begin in a wait.
template <class Real>
int wait_at_barrier(void* barrier, void* caller, Real real) {
  if (depth || state == OFF || !several_threads || role_of(caller) == FOREIGN) return real();
  auto round_after = [&](std::optional<uint64_t> ended) {
    InClocks inside;
    return lock_clocks.round(Word(barrier), ended);
  };
  uint64_t round = round_after({});
  LockId name = Word(barrier) + round % 2;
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
