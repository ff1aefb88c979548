// Catches a thread's loads and stores with the CPU's four hardware watchpoints. A hit goes into a
// ring buffer and raises no signal, so the application cannot notice it.
#pragma once
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>

#include "gates.h"
#include "hits.h"

namespace recorder {

// Bytes that pending work uses.
struct Target {
  std::array<Word, 3> bytes;  // its first, its last, and one between
  bool written;               // then any access conflicts, and otherwise a store alone
  bool likely = false;        // GPU work on host memory, which the CPU is likeliest to touch
  Word waited_by = 0;         // its stream or its request
  Site* launch = nullptr;  // of a kernel that may set a flag here
  std::shared_ptr<Gate> probe = {};  // holds that launch back
  bool spare = false;                // only for a watchpoint that nothing else needs
};

class Watchpoints {
 public:
  ~Watchpoints() {
    for (Slot& slot : slots) clear(slot);
  }

  // Takes one of its bytes, by turns, and the others if watchpoints are idle. False if all four
  // hold more important bytes.
  bool watch(Target target, uint64_t turn) {
    if (refused) return false;
    int worth = target.spare ? SPARE : 4 + 2 * target.written + 4 * target.likely;
    Watch wanted{target.bytes[turn % 3], target.written, worth, target.waited_by, ++armed,
                 target.launch, target.probe};
    // A hit does not tell a load from a store, so stores to bytes that are watched already need a
    // watchpoint of their own.
    auto is_same = [&](Slot& it) {
      return it.ring && it.address == wanted.address && it.loads_too == wanted.loads_too;
    };
    Slot* same = std::find_if(slots, slots + 4, is_same);
    Slot& chosen = same < slots + 4 ? *same : least_useful();
    if (&chosen != same && chosen.worth + (turn > 0) > wanted.worth) return false;
    if (&chosen == same && !chosen.hit())
      static_cast<Watch&>(chosen) = wanted;
    else
      arm(chosen, wanted);
    for (Word other : {target.bytes[(turn + 1) % 3], target.bytes[(turn + 2) % 3]}) {
      auto has_other = [&](Slot& it) { return it.address == other; };
      if (Slot& idle = least_useful(); idle.worth <= 0 && std::none_of(slots, slots + 4, has_other))
        arm(idle, {other, target.written, SPARE, target.waited_by, armed});
    }
    return true;
  }

  // These only decide which watchpoints give way first.
  void waited(const std::vector<Word>& handles) {
    for (Slot& slot : slots) {
      bool own = std::count(handles.begin(), handles.end(), slot.waited_by);
      slot.worth = own ? 0 : std::max(slot.worth - 1, 0);
    }
  }

  void waited_for_all() {
    for (Slot& slot : slots) slot.worth = 0;
  }

  std::vector<Target> targets(bool spare_ones_too) const {
    std::vector<Target> all;
    for (const Slot& it : slots)
      if (it.ring && (spare_ones_too || it.worth > SPARE))
        all.push_back({{it.address, it.address, it.address}, it.loads_too});
    return all;
  }

  bool any_hit() const {
    return std::any_of(slots, slots + 4, [](const Slot& it) { return it.hit(); });
  }

  // Records the hits since the thread's last call. `next_call` is the one that it is making.
  void collect(uint32_t thread, Text next_call = {}) {
    for (Slot& slot : slots) {
      if (!slot.hit()) continue;
      std::vector<Hit> hits = hits_in(slot.ring);
      for (Hit& hit : hits) {
        record("cpu", thread, hit.site->number, slot.address, !slot.loads_too, hit.in_string);
        if (slot.launch && slot.worth > 0) slot.launch->read_early = true;
        if (slot.probe) judge(hit, *slot.probe, next_call);
      }
      hits.empty() ? retry(slot) : clear(slot);
    }
  }

  // What MPI or the runtime touched during a call is in that call's record.
  void ignore_hits() {
    for (Slot& slot : slots)
      if (slot.hit()) retry(slot);
  }

 private:
  static constexpr int SPARE = 1;

  struct Watch {
    Word address = 0;
    bool loads_too = false;
    int worth = 0;
    Word waited_by = 0;
    uint64_t age = 0;
    Site* launch = nullptr;
    std::shared_ptr<Gate> probe = {};
    int retries = 0;
  };

  struct Slot : Watch {
    perf_event_mmap_page* ring = nullptr;

    bool hit() const { return ring && __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE); }
  };

  // A poll looks again and again until the gate opens. A thread that has gone on before that did not
  // poll, unless it polls MPI or the runtime in the same loop.
  static void judge(const Hit& hit, const Gate& gate, Text next_call) {
    bool asks = false;
    for (Text word : {"Test", "Query", "status"}) asks |= contains(next_call, word);
    if (gate.is_closed() ? !asks : hit.repeated) record("probe", hit.site->number, !gate.is_closed());
  }

  Slot& least_useful() {
    auto less = [](Slot& a, Slot& b) {
      return std::pair(a.worth, a.age) < std::pair(b.worth, b.age);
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
    // The mapping keeps it alive. A file would count against the application's limit, and a forked
    // child would hold on to the CPU's register through it.
    close(file);
    slot = {watch, (perf_event_mmap_page*)ring};
    if (!watch.retries) record("armed");
  }

  void retry(Slot& slot) { slot.retries++ < 2 ? arm(slot, slot) : clear(slot); }

  static void clear(Slot& slot) {
    if (!slot.ring) return;
    munmap(slot.ring, ring_bytes());
    slot = {};
  }

  Slot slots[4];
  uint64_t armed = 0;
  bool refused = false;
};

}  // namespace recorder
