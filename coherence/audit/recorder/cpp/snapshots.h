// Copies of GPU memory. A thread of the recorder's own makes them, so that each wait has a limit,
// the application's last error stays as it is, and no watchpoint is hit.
#pragma once
#include <sys/mman.h>
#include <sys/uio.h>

#include <condition_variable>

#include "call.h"
#include "gpu.h"
#include "offload.h"

namespace recorder {

struct Piece : Range {
  bool on_host, registered;
  int device;
  OffloadDevice* offload;  // set if only a directive's runtime can read it
};

// Host memory that holds the pieces back to back.
struct Snapshot {
  char* bytes = nullptr;
  size_t capacity = 0;
};

class Snapshots {
 public:
  static constexpr Seconds LIMIT{1};

  // Waits for all GPU work, then copies the pieces. False if time ran out.
  bool take(const std::vector<Piece>& wanted, Snapshot& into, Seconds limit = LIMIT) {
    if (!the<UnfinishedTasks>().wait_for_all(limit) || !OffloadDevice::finish_queues(limit))
      return false;
    if (process_api != NO_API) gpu = &the<Gpu>();
    std::unique_lock<std::mutex> lock(mutex);
    if (!started) started = start_thread([this] { serve(); });
    if (busy || !started) return false;
    pieces = wanted;
    abandoned = false;
    busy = true;
    changed.notify_all();
    if (!changed.wait_for(lock, limit, [&] { return !busy; })) abandoned = true;
    if (abandoned || failed) return false;
    std::swap(into, copy);
    lock.unlock();
    char* to = into.bytes;
    for (auto& piece : wanted) {
      if (piece.offload && !piece.offload->read(to, piece)) return false;
      to += piece.size;
    }
    return true;
  }

  bool finish(Seconds limit) {
    Snapshot nothing;
    return take({}, nothing, limit);
  }

  // The copying thread may still be in a wait that `take` has abandoned.
  void wait_until_idle() {
    std::unique_lock<std::mutex> lock(mutex);
    changed.wait_for(lock, LIMIT, [&] { return !busy; });
  }

 private:
  static constexpr int PORTABLE = 1;

  [[noreturn]] void serve() {
    std::unique_lock<std::mutex> lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return busy; });
      lock.unlock();
      bool done = wait_and_copy();
      lock.lock();
      failed = !done;
      busy = false;
      changed.notify_all();
    }
  }

  // Once it is abandoned, it must make no more calls: they could break a capture that has begun.
  bool wait_and_copy() {
    for (int device = 0; gpu && device < MAX_DEVICES; device++) {
      if (!(devices_used >> device & 1)) continue;
      if (abandoned || gpu->set_device(device) || gpu->synchronize()) return false;
    }
    size_t size = 0;
    for (auto& piece : pieces) size += piece.size;
    if (abandoned || (size > copy.capacity && !grow(size))) return false;
    char* to = copy.bytes;
    bool whole = true;
    std::set<int> sources;  // a peer's memory may lie on a device that ran no work
    for (auto& piece : pieces) {
      if (piece.on_host) {
        copy_from_host(to, piece);
      } else if (whole && !piece.offload) {
        whole = gpu && !abandoned && !gpu->set_device(piece.device) &&
                !gpu->copy(Word(to), piece.start, piece.size, BY_ADDRESS, NULL_STREAM);
        if (whole) sources.insert(piece.device);
      }
      to += piece.size;
    }
    for (int device : sources) whole &= !gpu->set_device(device) && !gpu->finish(NULL_STREAM);
    return whole;
  }

  // The buffer is pinned, so that many small copies need one wait. It comes from mmap, since a
  // device reset would free the runtime's allocations. If pinning fails, copies are only slower.
  bool grow(size_t size) {
    size = std::max(size, std::min(4 * size, the<Settings>().watch_limit));
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return false;
    madvise(pages, size, MADV_DONTFORK);  // or a fork could move them from under the GPU
    if (copy.bytes) {
      if (gpu) gpu->unpin(copy.bytes);
      munmap(copy.bytes, copy.capacity);
    }
    if (gpu) gpu->pin(pages, size, PORTABLE);
    copy = {(char*)pages, size};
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

  Gpu* gpu = nullptr;  // until HIP or CUDA is called
  std::mutex mutex;
  std::condition_variable changed;
  bool started = false, busy = false, failed = false;
  std::atomic<bool> abandoned{false};
  std::vector<Piece> pieces;
  Snapshot copy;
};

}  // namespace recorder
