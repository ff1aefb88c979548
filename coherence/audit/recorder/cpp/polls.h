// Under --confirm, a test of a receive, a stream or an event succeeds where it did in the audit,
// and not earlier. A program that depends on the order of arrival then repeats the same calls.
// coherence/audit/confirm/polls.py numbers the handles in the same way.
#pragma once
#include "gpu.h"
#include "mpi_abi.h"
#include "plan.h"

namespace recorder {

// Tests whether a request is done before the application does. MPICH 5.0 completes a persistent
// request at such a test, so this keeps its status for the application's own call.
class Arrivals {
 public:
  bool test(Handle request) {
    int done = 0;
    Mpi::Status status = {};
    if (the<Mpi>().request_status(request, &done, &status)) return true;
    Lock lock;
    if (done) statuses.emplace(request, status);
    return done;
  }

  bool has(Handle request) {
    Lock lock;
    return statuses.count(request);
  }

  // `outcomes` is the application's array of statuses.
  void copy_status(Handle request, Word outcomes, size_t index) {
    constexpr size_t MPICH_STATUS = 20;
    Lock lock;
    auto it = statuses.extract(request);
    if (it && outcomes && !the<Mpi>().open_mpi && outcomes != the<Mpi>().no_status)
      memcpy((char*)outcomes + index * MPICH_STATUS, &it.mapped(), MPICH_STATUS);
  }

 private:
  std::map<Handle, Mpi::Status> statuses;
};

class Polls {
 public:
  static constexpr int NONE = -1, ANY = -2;

  static bool are_steered(const Call& call) { return call.confirming() && !given_up; }

  // A stream or an event.
  void made(Word handle) {
    Lock lock;
    numbers[handle] = 2 * ++count_made + 1;
  }

  void posted(Handle receive) {
    Lock lock;
    open.insert(numbers[receive] = 2 * ++count_posted);
  }

  void completed(Handle request) {
    Lock lock;
    if (auto it = numbers.extract(request)) open.erase(it.mapped());
  }

  // A receive stays due, since one MPI_Waitsome of the audit's becomes several.
  void after(const CallId& call) {
    Lock lock;
    PerThread& own = threads[call.thread];
    auto is_over = [&](uint64_t number) { return !open.count(number); };
    own.due.erase(std::remove_if(own.due.begin(), own.due.end(), is_over), own.due.end());
    for (uint64_t number : the<Plan>().of(call, Plan::SUCCEED)) own.due.push_back(number);
    own.refused_since.reset();
  }

  // False if the query must say "not ready".
  bool allow_query(Call& call, Word handle, int (Gpu::*wait)(Word)) {
    int index = first_due(call, {handle});
    if (index >= 0) (the<Gpu>().*wait)(handle);
    return index != NONE;
  }

  // Waits for the request that is due next, and returns its index, or NONE or ANY.
  int due_request(Call& call, const std::vector<Handle>& requests) {
    int index = first_due(call, requests);
    if (index == NONE) the<Mpi>().make_progress();
    if (index < 0) return index;
    for (auto start = Time::now(); Time::now() - start < TIME_LIMIT;)
      if (the<Arrivals>().test(requests[index])) return index;
    return give_up();
  }

 private:
  using Time = std::chrono::steady_clock;
  static constexpr std::chrono::seconds TIME_LIMIT{3};

  struct PerThread {
    std::vector<uint64_t> due;
    std::optional<Time::time_point> refused_since;
  };

  int first_due(Call& call, const std::vector<Word>& handles) {
    Lock lock;
    auto own = threads.find(call.thread->number);
    if (own == threads.end()) return ANY;  // the plan begins at a thread's first counted call
    auto& [due, refused_since] = own->second;
    std::map<uint64_t, int> indices;
    for (size_t index = 0; index < handles.size(); index++)
      if (numbers.count(handles[index])) indices[numbers[handles[index]]] = index;
    if (indices.empty()) return ANY;
    for (uint64_t number : due)
      if (indices.count(number)) return indices[number];
    if (!refused_since) refused_since = Time::now();
    return Time::now() - *refused_since < TIME_LIMIT ? NONE : give_up();
  }

  // Stops steering, because this run has diverged from the audit's.
  static int give_up() {
    given_up = true;
    return ANY;
  }

  static inline std::atomic<bool> given_up{false};
  std::map<uint32_t, PerThread> threads;
  std::map<Word, uint64_t> numbers;
  std::set<uint64_t> open;  // of receives
  uint64_t count_made = 0, count_posted = 0;
};

}  // namespace recorder
