// Two calls on two threads, with one kind of ordering between them, or none:   threads CASE
// An atomic, which the recorder cannot see, makes `first` run before `second` in any case.
#include <hip/hip_runtime.h>
#include <omp.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <map>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

using Function = std::function<void()>;
using std::thread;

char* buffer;
std::atomic<int> stage;

// The size tells the calls apart.
void mark(size_t size) { hipMemsetAsync(buffer, 0, size, nullptr); }

void await(int wanted) {
  while (stage < wanted) usleep(100);
}

void first() {
  mark(1);
  stage++;
}

void second() {
  await(1);
  mark(2);
}

// The second half starts when the first is done.
void in_turn(Function one, Function two) {
  thread a([&] { one(), stage = 9; });
  thread b([&] { await(9), two(); });
  a.join();
  b.join();
}

void under(Function lock, Function unlock, Function second_lock = {}) {
  in_turn([&] { lock(), first(), unlock(); },
          [&] { (second_lock ? second_lock : lock)(), second(), unlock(); });
}

std::timed_mutex mutex, other_mutex;
std::shared_timed_mutex shared;
const auto LONG = std::chrono::seconds(60);
auto much_later() { return std::chrono::system_clock::now() + LONG; }
void lock() { mutex.lock(); }
void unlock() { mutex.unlock(); }
void write_lock() { shared.lock(); }
void read_lock() { shared.lock_shared(); }
void shared_unlock() { shared.unlock(); }

void allocate() {
  void* volatile made = malloc(1);
  free(made);
}

template <class Wait>
void condition(Wait wait) {
  std::mutex mutex;
  std::condition_variable changed;
  std::unique_lock held(mutex);
  thread other([&] {
    std::lock_guard held(mutex);
    first();
    changed.notify_one();
  });
  while (!stage) wait(changed, held);
  second();
  other.join();
}

// glibc's older kind keeps a pointer in the variable.
extern "C" int old_wait(void*, void*), old_signal(void*);
#ifdef __x86_64__
asm(".symver old_wait, pthread_cond_wait@GLIBC_2.2.5");
asm(".symver old_signal, pthread_cond_signal@GLIBC_2.2.5");
#else
#define old_wait(condition, mutex) pthread_cond_wait(condition, mutex)
#define old_signal pthread_cond_signal
#endif

void old_condition() {
  pthread_cond_t changed = {};
  lock();
  thread other([&] { lock(), first(), old_signal(&changed), unlock(); });
  while (!stage) old_wait(&changed, mutex.native_handle());
  unlock();
  other.join();
  second();
}

void cancelled_wait() {
  static pthread_cond_t never;
  auto wait = [](void*) -> void* {
    std::shared_ptr<void> cleanup(nullptr, [](void*) { second(), unlock(); });
    lock();
    stage++;
    while (true) pthread_cond_wait(&never, mutex.native_handle());
  };
  pthread_t waiter;
  pthread_create(&waiter, nullptr, wait, nullptr);
  await(1);
  lock(), first(), unlock();
  pthread_cancel(waiter);
  pthread_join(waiter, nullptr);
}

void barrier(bool across) {
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, nullptr, 2);
  auto wait = [&] { pthread_barrier_wait(&barrier); };
  thread other([&] { wait(), first(), wait(); });
  wait();
  across ? (wait(), second()) : (second(), wait());
  other.join();
}

void semaphore(bool renewed) {
  sem_t it;
  sem_init(&it, 0, 0);
  in_turn([&] { first(), sem_post(&it); },
          [&] { renewed && sem_init(&it, 0, 1), sem_wait(&it), second(); });
}

void spin() {
  pthread_spinlock_t it;
  pthread_spin_init(&it, 0);
  under([&] { pthread_spin_lock(&it); }, [&] { pthread_spin_unlock(&it); });
}

void many_joins() {
  std::vector<thread> all;
  for (int n = 0; n < 300; n++) {
    all.emplace_back([n] { n ? mark(3) : mark(1), stage++; });
    await(n + 1);
  }
  for (thread& it : all) it.join();
  second();
}

void many_locks() {
  std::vector<std::mutex> all(50000);
  under(
      [&] {
        if (!stage)
          for (auto& it : all) it.lock(), it.unlock();
        lock();
      },
      unlock);
}

// A read of memory that is still being set, before or after the unlock.
void hit(bool before) {
  auto read = [] { (void)*(volatile char*)buffer; };
  thread other([&] {
    mark(64);
    lock();
    before ? (read(), unlock()) : (unlock(), read());
    stage = 1;
    await(2);
  });
  await(1);
  lock(), second(), unlock();
  stage = 2;
  other.join();
}

#define TEAM _Pragma("omp parallel num_threads(2)")
bool is(int number) { return omp_get_thread_num() == number; }

void team_in_turn(Function one, Function two) {
  TEAM is(1) ? one(), stage = 9, void() : (await(9), two());
}

void critical(Function work) {
#pragma omp critical
  work();
}

void named_critical(Function work) {
#pragma omp critical(name)
  work();
}

void openmp_lock() {
  omp_lock_t it;
  omp_init_lock(&it);
  team_in_turn([&] { omp_set_lock(&it), first(), omp_unset_lock(&it); },
               [&] { omp_test_lock(&it), second(), omp_unset_lock(&it); });
}

void openmp_barrier(bool serialized) {
  TEAM {
    if (is(1)) first();
    if (serialized) {
#pragma omp parallel if (stage < 0)
      {
        await(1);
#pragma omp barrier
      }
    } else {
#pragma omp barrier
    }
    if (is(0)) second();
  }
}

void loop_end() {
  TEAM {
#pragma omp for schedule(dynamic)
    for (int n = 0; n < 2; n++) is(1) && !stage ? first() : await(1);
    if (is(0)) second();
  }
}

void nowait() {
  TEAM {
#pragma omp for schedule(static) nowait
    for (int n = 0; n < 2; n++) n ? first() : await(1);
    if (is(0)) second();
  }
}

void sections_end() {
  TEAM {
#pragma omp sections
    {
#pragma omp section
      is(1) ? first() : await(1);
#pragma omp section
      is(1) ? first() : await(1);
    }
    second();
  }
}

void single_end() {
  TEAM {
    bool did = false;
#pragma omp single
    did = true, first();
    if (!did) second();
  }
}

void ordered() {
#pragma omp parallel for ordered schedule(static, 1) num_threads(2)
  for (int n = 0; n < 2; n++) {
#pragma omp ordered
    n ? second() : first();
  }
}

// Thread 0 is busy, so the other runs the task, inside the barrier.
void task(bool barrier) {
  TEAM {
    if (is(0)) {
#pragma omp task
      first();
      await(1);
    }
    if (barrier) {
#pragma omp barrier
      if (is(0)) second();
    }
  }
  if (!barrier) second();
}

void combined_loop() {
#pragma omp parallel for schedule(dynamic) num_threads(2)
  for (int n = 0; n < 2; n++) is(1) && !stage ? first() : await(1);
  second();
}

void task_reduction() {
  int sum = 0;
#pragma omp parallel num_threads(2) reduction(task, + : sum)
  if (is(1)) {
    first();
#pragma omp task in_reduction(+ : sum)
    sum += 7;
  }
  if (sum == 7) second();
}

void region_start() {
  TEAM usleep(1);  // so that the thread is there
  first();
  TEAM if (is(1)) hipMemsetAsync(buffer, 0, 2, nullptr);  // with -O2, a jump
}

void region_end() {
  TEAM if (is(1)) first();
  second();
}

void alone() {
  lock(), first(), unlock();
#pragma omp parallel num_threads(1)
  critical(second);
  second();
}

void numbers() {
  thread([] {}).join();
  thread late([] { await(1), mark(2); });
  thread([] { mark(3), stage++; }).join();
  late.join();
  thread([] { mark(4); }).join();
  hipLaunchHostFunc(nullptr, [](void*) { mark(5), stage++; }, nullptr);
  hipDeviceSynchronize();
}

const std::map<std::string, Function> CASES = {
    {"create", [] { first(), thread(second).join(); }},
    {"join", [] { thread(first).join(), second(); }},
    {"async", [] { std::async(std::launch::async, first).get(), second(); }},
    {"through_idle_thread", [] { thread([] { thread(first).join(); }).join(), second(); }},
    {"thread_exit", [] { thread([] { first(), pthread_exit(0); }).join(), second(); }},
    {"many_joins", many_joins},
    {"mutex", [] { under(lock, unlock); }},
    {"trylock", [] { under([] { mutex.try_lock(); }, unlock); }},
    {"timedlock", [] { under([] { mutex.try_lock_until(much_later()); }, unlock); }},
    {"clocklock", [] { under([] { mutex.try_lock_for(LONG); }, unlock); }},
    {"many_locks", many_locks},
    {"writer_reader", [] { under(write_lock, shared_unlock, read_lock); }},
    {"reader_writer", [] { under(read_lock, shared_unlock, write_lock); }},
    {"spin", spin},
    {"wait", [] { condition([](auto& it, auto& held) { it.wait(held); }); }},
    {"timedwait", [] { condition([](auto& it, auto& of) { it.wait_until(of, much_later()); }); }},
    {"clockwait", [] { condition([](auto& it, auto& held) { it.wait_for(held, LONG); }); }},
    {"old_condition", old_condition},
    {"cancelled_wait", cancelled_wait},
    {"barrier", [] { barrier(true); }},
    {"semaphore", [] { semaphore(false); }},
    {"region_start", region_start},
    {"region_end", region_end},
    {"combined_loop", combined_loop},
    {"task_reduction", task_reduction},
    {"openmp_barrier", [] { openmp_barrier(false); }},
    {"loop_end", loop_end},
    {"sections_end", sections_end},
    {"single_end", single_end},
    {"ordered", ordered},
    {"critical", [] { team_in_turn([] { critical(first); }, [] { critical(second); }); }},
    {"named", [] { team_in_turn([] { named_critical(first); }, [] { named_critical(second); }); }},
    {"openmp_lock", openmp_lock},
    {"task_in_barrier", [] { task(true); }},
    {"task_in_region_end", [] { task(false); }},

    {"atomic", [] { in_turn(first, second); }},
    {"after_create", [] { thread other(second); first(), other.join(); }},
    {"exit_alone", [] { thread(first).detach(), usleep(50000), second(); }},
    {"after_unlock", [] { in_turn([] { mark(3), lock(), unlock(), first(); },
                                  [] { lock(), second(), unlock(); }); }},
    {"other_mutex", [] { in_turn([] { lock(), first(), unlock(); },
                                 [] { other_mutex.lock(), second(); }); }},
    {"failed_trylock", [] { in_turn([] { lock(), first(), unlock(), lock(); },
                                    [] { mutex.try_lock(), second(); }); }},
    {"new_mutex", [] { under(lock, unlock, [] { new (&mutex) std::timed_mutex, lock(); }); }},
    {"new_semaphore", [] { semaphore(true); }},
    {"two_readers", [] { under(read_lock, shared_unlock); }},
    {"between_barriers", [] { barrier(false); }},
    {"runtime_lock", [] { int gpu; under([&] { hipGetDevice(&gpu); }, hipGetLastError); }},
    {"malloc", [] { under(allocate, allocate); }},
    {"in_region", [] { team_in_turn(first, second); }},
    {"nowait", nowait},
    {"inner_barrier", [] { openmp_barrier(true); }},
    {"two_names", [] { team_in_turn([] { critical(first); }, [] { named_critical(second); }); }},

    {"hit_before_unlock", [] { hit(true); }},
    {"hit_after_unlock", [] { hit(false); }},
    {"alone", alone},
    {"numbers", numbers},
};

int main(int, char** words) {
  hipHostMalloc(&buffer, 64);
  CASES.at(words[1])();
}
