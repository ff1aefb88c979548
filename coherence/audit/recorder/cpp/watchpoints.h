// Catches a thread's loads and stores with the CPU's four hardware watchpoints. A hit goes into a
// ring buffer and raises no signal, so the application cannot notice it.
#pragma once
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>

#include "delay.h"
#include "hits.h"

namespace recorder {

constexpr size_t WATCHPOINTS = 4;  // for each thread

// Bytes that unfinished work uses, on which a watchpoint may be set.
struct WatchTarget {
  std::array<Word, 3> bytes;  // the first, the last, and one between
  bool written;               // if so, any access conflicts; otherwise only a store
  bool likely = false;        // GPU work on host memory, which the CPU most likely accesses
  Word waited_by = 0;         // its stream or its request
  Site* launch = nullptr;  // the site of a kernel that may set a flag here
  std::shared_ptr<Delay> probe = {};  // the delay before that launch
  bool spare = false;                // use only a watchpoint that nothing else needs
};

// Another offset in each round. The exact middle of an array is often a ghost cell, like its ends.
inline size_t somewhere_in(size_t size, uint64_t round) {
  constexpr uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15;
  return (unsigned __int128)(GOLDEN_RATIO * (round + 1)) * size >> 64;
}

void write_order();  // in threads.h

class Watchpoints {
 public:
  ~Watchpoints() {
    for (Slot& slot : slots) clear(slot);
  }

  // Watches one of the target's three bytes, chosen by `round`, and the others if slots are idle.
  // Returns false if all four slots hold higher-priority watches.
  bool watch(WatchTarget target, uint64_t round) {
    if (refused) return false;
    int priority = BASE + IF_WRITTEN * target.written + IF_LIKELY * target.likely;
    if (target.spare) priority = SPARE;
    Watch wanted{target.bytes[round % 3], target.written, priority, target.waited_by, ++armed,
                 target.launch, target.probe};
    // A hit does not tell a load from a store, so stores to bytes that are watched already need a
    // watchpoint of their own.
    auto is_same = [&](Slot& it) {
      return it.ring && it.address == wanted.address && it.loads_too == wanted.loads_too;
    };
    Slot* same = std::find_if(slots, slots + WATCHPOINTS, is_same);
    Slot& chosen = same < slots + WATCHPOINTS ? *same : lowest_priority();
    if (&chosen != same && chosen.priority + (round > 0) > wanted.priority) return false;
    if (&chosen == same && !chosen.hit())
      static_cast<Watch&>(chosen) = wanted;
    else
      arm(chosen, wanted);
    for (Word other : {target.bytes[(round + 1) % 3], target.bytes[(round + 2) % 3]}) {
      auto has_other = [&](Slot& it) { return it.address == other; };
      Slot& idle = lowest_priority();
      if (idle.priority <= 0 && std::none_of(slots, slots + WATCHPOINTS, has_other))
        arm(idle, {other, target.written, SPARE, target.waited_by, armed});
    }
    return true;
  }

  // A wait only lowers priorities. The watchpoints stay set until they are replaced.
  void waited(const std::vector<Word>& handles) {
    for (Slot& slot : slots) {
      bool own = std::count(handles.begin(), handles.end(), slot.waited_by);
      slot.priority = own ? 0 : std::max(slot.priority - 1, 0);
    }
  }

  void waited_for_all() {
    for (Slot& slot : slots) slot.priority = 0;
  }

  std::vector<WatchTarget> targets(bool spare_ones_too) const {
    std::vector<WatchTarget> all;
    for (const Slot& it : slots)
      if (it.ring && (spare_ones_too || it.priority > SPARE))
        all.push_back({{it.address, it.address, it.address}, it.loads_too});
    return all;
  }

  bool any_hit() const {
    return std::any_of(slots, slots + WATCHPOINTS, [](const Slot& it) { return it.hit(); });
  }

  // Records the hits since the thread's last call. `next_call` is the one that it is making.
  void collect(uint32_t thread, Text next_call = {}) {
    write_order();  // the hits come after what the thread has acquired
    for (Slot& slot : slots) {
      if (!slot.hit()) continue;
      std::vector<Hit> hits = hits_in(slot.ring);
      for (Hit& hit : hits) {
        record("cpu", thread, hit.site->number, slot.address, !slot.loads_too, hit.in_string);
        if (slot.launch && slot.priority > 0) slot.launch->read_early = true;
        if (slot.probe) record_probe(hit, *slot.probe, next_call);
      }
      if (hits.empty())
        retry(slot);
      else
        clear(slot);
    }
  }

  // Discards the hits that MPI or the runtime caused during a call. Its record covers those.
  void ignore_hits() {
    for (Slot& slot : slots)
      if (slot.hit()) retry(slot);
  }

 private:
  static constexpr int SPARE = 1, BASE = 4, IF_WRITTEN = 2, IF_LIKELY = 4;  // priorities
  static constexpr int MAX_RETRIES = 2;

  struct Watch {
    Word address = 0;
    bool loads_too = false;
    int priority = 0;
    Word waited_by = 0;
    uint64_t age = 0;
    Site* launch = nullptr;
    std::shared_ptr<Delay> probe = {};
    int retries = 0;
  };

  struct Slot : Watch {
    perf_event_mmap_page* ring = nullptr;

    bool hit() const { return ring && __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE); }
  };

  // A polling loop keeps reading until the delay ends. A thread that has moved on earlier did not
  // poll, unless the same loop also polls MPI or the runtime.
  static void record_probe(const Hit& hit, const Delay& delay, Text next_call) {
    bool asks = false;
    for (Text word : {"Test", "Query", "status"}) asks |= contains(next_call, word);
    if (delay.is_active() ? !asks : hit.repeated)
      record("probe", hit.site->number, !delay.is_active());
  }

  Slot& lowest_priority() {
    auto less = [](Slot& a, Slot& b) {
      return std::pair(a.priority, a.age) < std::pair(b.priority, b.age);
    };
    return *std::min_element(std::begin(slots), std::end(slots), less);
  }

  void arm(Slot& slot, Watch watch) {
    clear(slot);
    perf_event_attr wanted = {};
    wanted.size = sizeof wanted;
    wanted.type = PERF_TYPE_BREAKPOINT;
    wanted.bp_type = watch.loads_too ? HW_BREAKPOINT_RW : HW_BREAKPOINT_W;
    wanted.bp_addr = watch.address;
    wanted.bp_len = HW_BREAKPOINT_LEN_1;
    wanted.sample_period = 1;
    wanted.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_STACK_USER;
    wanted.sample_stack_user = STACK_BYTES;
    wanted.disabled = wanted.exclude_kernel = wanted.exclude_hv = 1;
    int file = syscall(SYS_perf_event_open, &wanted, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    void* ring = MAP_FAILED;
    if (file >= 0) ring = mmap(0, ring_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (ring == MAP_FAILED) {
      refused = true;
      record("refused", std::string(strerror(errno)));
      if (file >= 0) close(file);
      return;
    }
    ioctl(file, PERF_EVENT_IOC_REFRESH, MAX_HITS);
    // The mapping keeps the watchpoint alive. An open descriptor would count against the
    // application's limit, and through it a forked child would keep the debug register.
    close(file);
    slot = {watch, (perf_event_mmap_page*)ring};
    if (!watch.retries) record("armed");
  }

  void retry(Slot& slot) {
    if (slot.retries++ < MAX_RETRIES) return arm(slot, slot);
    clear(slot);
  }

  static void clear(Slot& slot) {
    if (!slot.ring) return;
    munmap(slot.ring, ring_bytes());
    slot = {};
  }

  Slot slots[WATCHPOINTS];
  uint64_t armed = 0;
  bool refused = false;
};

}  // namespace recorder
