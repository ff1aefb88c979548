// A delay holds a stream back until it is ended, or until its time limit.
#pragma once
#include <condition_variable>
#include <memory>

#include "gpu.h"

namespace recorder {

class Delay {
 public:
  using Time = std::chrono::milliseconds;

  // Returns null if the runtime refuses. It is a host function, since the recorder has no kernel.
  static std::shared_ptr<Delay> start(Stream stream, Time limit) {
    auto delay = std::make_shared<Delay>();
    delay->limit = limit;
    auto given = std::make_unique<std::shared_ptr<Delay>>(delay);
    if (the<Gpu>().add_callback(stream, hold, given.get(), 0)) return nullptr;
    given.release();
    return delay;
  }

  bool is_active() const { return active; }

  // Restarts its time limit.
  void extend() { extended = true; }

  void end() {
    std::lock_guard<std::mutex> lock(mutex);
    active = false;
    ended.notify_all();
  }

 private:
  static void hold(Stream, int, void* given) {
    InRecorder inside;
    std::unique_ptr<std::shared_ptr<Delay>> own((std::shared_ptr<Delay>*)given);
    Delay& delay = **own;
    std::unique_lock<std::mutex> lock(delay.mutex);
    delay.extended = false;
    while (!delay.ended.wait_for(lock, delay.limit, [&] { return !delay.active; }))
      if (!delay.extended.exchange(false)) delay.active = false;
  }

  std::mutex mutex;
  std::condition_variable ended;
  std::atomic<bool> active{true}, extended{false};
  Time limit;
};

}  // namespace recorder
