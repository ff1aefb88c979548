// The state behind the runtime's calls: queues that CPU threads work off, under one lock.
#pragma once
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "../faults.h"
#include "../submit.h"
#include "stand_in/functions.h"

namespace stand_in {

constexpr int DEVICES = 2;
constexpr Error OK = STAND_IN(Success), INVALID = STAND_IN(ErrorInvalidValue),
                BAD_HANDLE = STAND_IN(ErrorInvalidResourceHandle),
                NOT_READY = STAND_IN(ErrorNotReady);

struct Queue;

// The first `count` tasks of a queue.
struct Mark {
  Queue* queue;
  uint64_t count;
};
using Marks = std::vector<Mark>;

struct Task {
  Work work;
  Marks after;
  uint64_t number;  // among the tasks of all queues
};

// Indices into the nodes of a graph.
using NodeSet = std::set<size_t>;

struct Node {
  Work work;
  Queue* branch;  // the stream that captured it
  NodeSet after;
};
using Nodes = std::vector<Node>;

struct Capture {
  Queue* origin;
  CaptureMode mode;
  std::thread::id thread;
  Nodes nodes = {};
  bool invalid = false, ended = false;
};

// A stream. It is never deleted, since marks may point to it.
struct Queue {
  int device;
  bool blocking;
  std::deque<Task> tasks = {};
  uint64_t issued = 0, finished = 0;
  std::shared_ptr<Capture> capture = {};
  NodeSet earlier_nodes = {};  // those that its next captured node runs after
  bool destroyed = false;
};

// Never destructed: the workers outlive main.
inline auto& mutex = *new std::mutex;
inline auto& changed = *new std::condition_variable;
inline auto& queues = *new std::vector<Queue*>;
inline Queue* null_queues[DEVICES];
inline uint64_t all_issued, all_demanded;  // a lazy GPU starts only the tasks that were demanded
inline std::atomic<bool> clock_is_fast;

inline thread_local int current_device = 0;
inline thread_local Error last_error = OK;
inline thread_local CaptureMode capture_mode = STAND_IN(StreamCaptureModeGlobal);
inline thread_local Queue* thread_queues[DEVICES];

struct Lock : std::unique_lock<std::mutex> {
  Lock() : unique_lock(stand_in::mutex) {}
};

Error fail(Error error);

inline bool reached(const Marks& marks) {
  for (Mark mark : marks)
    if (mark.queue->finished < mark.count) return false;
  return true;
}

inline void demand_work() {
  if (!has(LAZY_GPU)) return;
  all_demanded = all_issued;
  changed.notify_all();
}

inline void wait(Lock& lock, const Marks& marks) {
  demand_work();
  while (!reached(marks)) changed.wait(lock);
}

inline void work_off(Queue* queue) {
  Lock lock;
  while (true) {
    while (queue->tasks.empty() && !queue->destroyed) changed.wait(lock);
    if (queue->tasks.empty()) return;
    Task task = std::move(queue->tasks.front());
    queue->tasks.pop_front();
    while (!reached(task.after) || (has(LAZY_GPU) && task.number > all_demanded))
      changed.wait(lock);
    lock.unlock();
    task.work();
    lock.lock();
    queue->finished++;
    changed.notify_all();
  }
}

inline Queue* new_queue(bool blocking) {
  Queue* queue = new Queue{current_device, blocking};
  queues.push_back(queue);
  std::thread(work_off, queue).detach();
  return queue;
}

// Null for a handle that is no stream's.
inline Queue* find(Stream stream) {
  if ((uintptr_t)stream <= (uintptr_t)STAND_IN(StreamPerThread)) {
    Queue** own = stream == STAND_IN(StreamPerThread) ? thread_queues : null_queues;
    if (!own[current_device]) own[current_device] = new_queue(true);
    return own[current_device];
  }
  for (Queue* queue : queues)
    if (queue == (Queue*)stream && !queue->destroyed) return queue;
  return nullptr;
}

inline bool is_null(const Queue* queue) { return queue == null_queues[queue->device]; }

// The null stream's rule.
inline bool are_partners(const Queue* a, const Queue* b) {
  return a != b && a->device == b->device && a->blocking && b->blocking &&
         (is_null(a) || is_null(b));
}

// All that new work on this queue would run after.
inline Marks earlier_work(Queue* queue) {
  Marks marks;
  for (Queue* other : queues)
    if (other == queue || are_partners(queue, other)) marks.push_back({other, other->issued});
  return marks;
}

inline Marks device_work(int device) {
  Marks marks;
  for (Queue* queue : queues)
    if (queue->device == device) marks.push_back({queue, queue->issued});
  return marks;
}

inline Error invalidate(Capture& capture, Error error = STAND_IN(ErrorStreamCaptureUnsupported)) {
  capture.invalid = true;
  return fail(error);
}

// For a call that allocates, frees or waits: only a relaxed capture survives it.
inline Error check_unsafe_call() {
  if (capture_mode == STAND_IN(StreamCaptureModeRelaxed)) return OK;
  for (Queue* queue : queues) {
    Capture* it = queue->capture.get();
    if (!it || it->mode == STAND_IN(StreamCaptureModeRelaxed)) continue;
    bool global = it->mode == STAND_IN(StreamCaptureModeGlobal) && capture_mode == it->mode;
    if (global || it->thread == std::this_thread::get_id()) return invalidate(*it);
  }
  return OK;
}

// The null stream cannot wait for a stream that is being captured.
inline Error check_use(Queue* queue) {
  if (!queue) return fail(BAD_HANDLE);
  for (Queue* other : queues)
    if (other->capture && are_partners(queue, other))
      return invalidate(*other->capture, STAND_IN(ErrorStreamCaptureImplicit));
  return OK;
}

inline Error enqueue(Queue* queue, Work work, const Marks& also_after = {}) {
  if (Error error = check_use(queue)) return error;
  if (queue->capture) {
    if (queue->capture->invalid) return fail(STAND_IN(ErrorStreamCaptureInvalidated));
    Nodes& nodes = queue->capture->nodes;
    nodes.push_back({std::move(work), queue, queue->earlier_nodes});
    queue->earlier_nodes.insert(nodes.size() - 1);
    return OK;
  }
  Marks after = earlier_work(queue);
  after.insert(after.end(), also_after.begin(), also_after.end());
  queue->tasks.push_back({std::move(work), after, ++all_issued});
  queue->issued++;
  changed.notify_all();
  return OK;
}

}  // namespace stand_in
