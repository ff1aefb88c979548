// Copies of GPU memory. A thread of the recorder's own makes them, so that each wait has a limit,
// the application's last error stays as it is, and no watchpoint is hit.
#pragma once
#include <signal.h>

#include <condition_variable>
#include <thread>

#include "call.h"

namespace recorder {

struct Piece : Range {
  bool on_host;
  int device;
};

class Snapshots {
 public:
  double copy_time = 0;  // of the last one

  // Waits for all GPU work, then copies the pieces one behind another. False if time ran out.
  bool take(const std::vector<Piece>& wanted, std::vector<char>& into) {
    std::unique_lock<std::mutex> lock(mutex);
    if (busy) return false;
    if (!started) start();
    pieces = wanted, abandoned = false, busy = true;
    changed.notify_all();
    if (!changed.wait_for(lock, LIMIT, [&] { return !busy; })) abandoned = true;
    if (abandoned || failed) return false;
    into.swap(copy);
    copy_time = seconds() - copy_start;
    return true;
  }

  // False while a wait that was given up is still going on.
  bool idle(bool wait = false) {
    std::unique_lock<std::mutex> lock(mutex);
    return wait ? changed.wait_for(lock, LIMIT, [&] { return !busy; }) : !busy;
  }

 private:
  static constexpr std::chrono::seconds LIMIT{1};
  static constexpr int COPY_DEFAULT = 4;

  void start() {
    sigset_t all, before;  // signals are for the application's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread([this] { serve(); }).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    started = true;
  }

  [[noreturn]] void serve() {
    Inside inside;
    std::unique_lock<std::mutex> lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return busy; });
      lock.unlock();
      bool done = wait_and_copy();
      lock.lock();
      failed = !done, busy = false;
      changed.notify_all();
    }
  }

  bool wait_and_copy() {
    static Symbol<int, int> set_device(runtime_name("SetDevice"));
    static Symbol<int> synchronize(runtime_name("DeviceSynchronize"));
    static Symbol<int, void*, Word, size_t, int> read(runtime_name("Memcpy"));
    for (int device = 0; device < 64; device++)
      if (devices_used >> device & 1 && (abandoned || set_device(device) || synchronize()))
        return false;
    copy_start = seconds();
    size_t size = 0;
    for (auto& piece : pieces) size += piece.size;
    copy.resize(size);
    char* to = copy.data();
    for (auto& piece : pieces) {
      if (abandoned) return false;
      if (piece.on_host)
        memcpy(to, (void*)piece.start, piece.size);
      else if (set_device(piece.device) || read(to, piece.start, piece.size, COPY_DEFAULT))
        return false;
      to += piece.size;
    }
    return true;
  }

  std::mutex mutex;
  std::condition_variable changed;
  bool started = false, busy = false, failed = false;
  std::atomic<bool> abandoned{false};
  double copy_start = 0;
  std::vector<Piece> pieces;
  std::vector<char> copy;
};

}  // namespace recorder
