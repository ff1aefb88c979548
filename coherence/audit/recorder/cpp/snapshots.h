// Copies of GPU memory. A thread of the recorder's own makes them, so that each wait has a limit,
// the application's last error stays as it is, and no watchpoint is hit.
#pragma once
#include <sys/uio.h>

#include <condition_variable>

#include "call.h"

namespace recorder {

struct Piece : Range {
  bool on_host, registered;
  int device;
};

class Snapshots {
 public:
  double copy_time = 0;  // of the last one

  // Waits for all GPU work, then copies the pieces one behind another. False if time ran out.
  bool take(const std::vector<Piece>& wanted, std::vector<char>& into) {
    std::unique_lock<std::mutex> lock(mutex);
    if (!started) started = start_thread([this] { serve(); });
    if (busy || !started) return false;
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

  [[noreturn]] void serve() {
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
    for (int device = 0; device < 64; device++)
      if (devices_used >> device & 1 && (abandoned || set_device(device) || synchronize()))
        return false;
    copy_start = seconds();
    size_t size = 0;
    for (auto& piece : pieces) size += piece.size;
    copy.resize(size);
    char* to = copy.data();
    for (auto& piece : pieces) {
      if (piece.on_host)
        copy_from_host(to, piece);
      else if (abandoned || set_device(piece.device) ||
               read(to, piece.start, piece.size, COPY_DEFAULT))
        return false;
      to += piece.size;
    }
    return true;
  }

  void copy_from_host(char* to, const Piece& piece) {
    std::lock_guard<std::mutex> lock(mutex);  // a thread that has given up may free the memory
    if (abandoned) return;
    if (piece.registered) {  // programs free it without telling the runtime
      iovec into{to, piece.size}, from{(void*)piece.start, piece.size};
      memset(to, 0, piece.size);
      if (process_vm_readv(getpid(), &into, 1, &from, 1, 0) >= 0 || errno == EFAULT) return;
    }
    memcpy(to, (void*)piece.start, piece.size);
  }

  // Not looked up by the thread: the one that waits for it may hold the loader's lock.
  Symbol<int, int> set_device{runtime_name("SetDevice")};
  Symbol<int> synchronize{runtime_name("DeviceSynchronize")};
  Symbol<int, void*, Word, size_t, int> read{runtime_name("Memcpy")};

  std::mutex mutex;
  std::condition_variable changed;
  bool started = false, busy = false, failed = false;
  std::atomic<bool> abandoned{false};
  double copy_start = 0;
  std::vector<Piece> pieces;
  std::vector<char> copy;
};

}  // namespace recorder
