// One run of --confirm. Each GPU call is finished at once, except in a reversal: there a gate holds
// one call back until the other call of its pair is done.
#pragma once
#include <list>

#include "gates.h"
#include "polls.h"
#include "sampling.h"
#include "staging.h"

namespace recorder {

using Messages = std::vector<std::shared_ptr<Staged>>;

// What a call has just done, or has put into its stream.
struct Issued {
  std::optional<Stream> stream = {};
  std::vector<Block> sent = {};     // the bytes that MPI, RCCL or a file reads, or a copy's result
  std::vector<Word> pointers = {};  // a kernel's, or else where those bytes come from
  Messages messages = {};
  bool open = false;  // MPI is not done with its buffers
};

// Only bytes in the runtime's allocations count: others hold clocks and addresses.
inline Issued reading(const std::vector<Block>& blocks, std::optional<Stream> stream = {}) {
  Issued it{stream};
  for (const Block& block : blocks)
    if (the<Settings>().confirming() && is_allocated(block.start)) it.sent.push_back(block);
  if (!it.sent.empty()) it.pointers = {it.sent[0].start};
  return it;
}

class Experiment {
 public:
  void before(Call& call, std::optional<Stream> stream = {}) {
    if (captures || call.thread->is_runtimes()) return;
    Exclusive exclusive;
    the<Copies>();
    CallId id = identify(call, 0);
    if (gate) gate->extend();
    PerThread& own = threads[id.thread];
    own.memory_before.reset();
    if (!gate && plan.has(id, Plan::COMPARE) && finish_all())
      own.memory_before = digest_memory(FINE);
    std::vector<uint64_t> reversals = plan.of(id, Plan::HOLD);
    if (reversals.empty() || !stream || stalled || timeouts[id.site] >= MAX_TIMEOUTS) return;
    if (gate) gate->open();  // its end has not come
    gate = Gate::close(*stream, GATE_LIMIT);
    reversal = reversals[0], held = id.site;
  }

  void after(Call& call, Issued it) {
    Exclusive exclusive;
    CallId id = identify(call, 1);
    the<Polls>().after(id);
    PerThread& own = threads[id.thread];
    own.sequence = mixed(own.sequence, id.site->key);
    for (Word pointer : it.pointers) own.sequence = mixed(own.sequence, place_of(pointer));
    for (auto& message : it.messages) {
      message->call = id, message->sequence = own.sequence;
      if (it.open && !message->persistent) requests.emplace(message->request, message);
      for (uint64_t number : plan.of(id, Plan::OVERTAKE)) overtaking.emplace(number, message);
    }
    if (captures) return;
    own.grouped.emplace_back(id, std::move(it));
    if (!call.thread->rccl_groups) finish_group(own);
  }

  // RCCL launches the work of a group at its end.
  void group_ended(Call& call) {
    Exclusive exclusive;
    finish_group(threads[call.thread->number]);
  }

  // Something that decides what the program does next, such as the peer of a message.
  void note(Call& call, uint64_t choice) {
    Exclusive exclusive;
    uint64_t& sequence = threads[call.thread->number].sequence;
    sequence = mixed(sequence, choice);
  }

  void prepared(const std::shared_ptr<Staged>& message) {
    Exclusive exclusive;
    requests.emplace(message->request, message);
  }

  // Fills the buffers of persistent requests that are about to start.
  Messages starting(const std::vector<Handle>& handles) {
    Exclusive exclusive;
    Messages found;
    for (Handle handle : handles)
      if (auto it = requests.find(handle); it != requests.end()) found.push_back(it->second);
    for (auto& message : found) message->fill();
    return found;
  }

  void completed(Call& call, Handle request) {
    Exclusive exclusive;
    auto [it, last] = requests.equal_range(request);
    while (it != last) {
      if (it->second->active) {
        uint64_t& sequence = threads[call.thread->number].sequence;
        sequence = mixed(sequence, it->second->sequence);
        land(*it->second);
      }
      it = it->second->persistent ? std::next(it) : requests.erase(it);
    }
  }

  // MPI may still use the copies, and no call will tell when a receive is done.
  void freed(Handle request) {
    Exclusive exclusive;
    auto [first, last] = requests.equal_range(request);
    for (auto it = first; it != last; it++) {
      if (it->second->active) abandoned.push_back(it->second);
      if (it->second->active && !it->second->writes.empty()) record("spoilt", "request");
    }
    requests.erase(first, last);
  }

 private:
  static constexpr Gate::Time GATE_LIMIT{1000};
  static constexpr std::chrono::seconds FINISH_LIMIT{10};
  static constexpr int MAX_TIMEOUTS = 2;  // in a row, at one site
  static constexpr size_t COARSE = 32, FINE = 1 << 20;  // the most blocks of an allocation

  struct Exclusive : std::lock_guard<std::mutex> {
    Exclusive() : lock_guard(the<Sampler>().mutex) {}
  };

  struct PerThread {
    std::map<Site*, uint64_t> calls;
    uint64_t sequence = 0;  // a digest of its calls so far
    std::optional<std::vector<AllocationDigest>> memory_before;
    std::vector<std::pair<CallId, Issued>> grouped;
  };

  // `made` is 0 before the call, and 1 after it.
  CallId identify(Call& call, int made) {
    uint64_t& count = threads[call.thread->number].calls[&call.site()];
    count += made;
    return {call.thread->number, &call.site(), count + !made};
  }

  // For the current reversal.
  bool is_planned(const CallId& id, Plan::Action action) const {
    std::vector<uint64_t> reversals = plan.of(id, action);
    return std::count(reversals.begin(), reversals.end(), reversal);
  }

  void finish_group(PerThread& own) {
    for (auto& [id, it] : own.grouped) finish(id, it, own);
    own.grouped.clear();
  }

  void finish(const CallId& id, const Issued& it, PerThread& own) {
    if (gate && !gate->is_closed()) end_reversal();
    bool overtakes = gate && is_planned(id, Plan::OVERTAKE);
    bool done = !it.stream || (gate ? overtakes && !the<Copies>().finish(*it.stream) : finish_all());
    if (done && !it.sent.empty())
      id.record("sent", own.sequence, place_of(it.pointers[0]), digest(it.sent));
    for (auto& message : it.messages) {
      record_sent(*message, message->sent);
      if (!it.open) land(*message);
    }
    if (overtakes && done && gate->is_closed()) id.record("overtook", reversal, "call");
    if (!gate && own.memory_before) {
      auto changes = changed_blocks(*own.memory_before, digest_memory(FINE));
      if (!changes.empty()) id.record("changed", changes);
    }
    own.memory_before.reset();
    if (gate && is_planned(id, Plan::OPEN)) end_reversal();
    if (!gate && plan.has(id, Plan::DIGEST) && finish_all())
      id.record("memory", own.sequence, digest_memory(COARSE));
  }

  // Lets the open receives of this reversal land, runs the held work, and reads its open sends.
  void end_reversal() {
    auto [first, last] = overtaking.equal_range(reversal);
    std::list<EarlyDelivery> early;
    std::vector<Staged*> sends;
    for (auto it = first; it != last; it++) {
      Staged& message = *it->second;
      if (!message.active || !is_planned(message.call, Plan::OVERTAKE)) continue;
      if (is_planned(message.call, Plan::READ_LATE)) sends.push_back(&message);
      if (message.writes.empty() || message.call.thread != this_thread().number) continue;
      while (gate->is_closed() && !the<Arrivals>().look(message.request)) std::this_thread::yield();
      if (gate->is_closed()) early.emplace_back(message);
    }
    for (EarlyDelivery& it : early) it.note_bytes();
    bool in_time = gate->is_closed();
    timeouts[held] = in_time ? 0 : timeouts[held] + 1;
    gate->open();
    gate = nullptr;
    in_time &= finish_all();
    for (EarlyDelivery& it : early) {
      if (in_time) it.message.call.record("overtook", reversal, "receive");
      if (it.was_overwritten()) it.message.call.record("overwritten", it.message.sequence);
    }
    for (auto it = early.rbegin(); it != early.rend(); it++) it->take_back();
    for (Staged* it : sends) {
      record_sent(*it, digest(it->reads));
      if (in_time) it->call.record("overtook", reversal, "send");
    }
    overtaking.erase(first, last);
  }

  static void record_sent(const Staged& it, uint64_t digest) {
    if (!it.reads.empty()) it.call.record("sent", it.sequence, place_of(it.reads[0].start), digest);
  }

  void land(Staged& message) {
    message.active = false;
    if (message.writes.empty()) return;
    uint64_t old = digest(message.writes);
    message.deliver();
    uint64_t received = digest(message.writes);
    message.call.record("received", message.sequence, place_of(message.writes[0].start), received);
    if (received != old) message.call.record("changed");
  }

  // False if some work does not finish by itself, as when a kernel waits for the CPU.
  bool finish_all() {
    if (stalled) return false;
    stalled = !the<Sampler>().snapshots.finish(FINISH_LIMIT);
    if (stalled) record("spoilt", "unfinished");
    return !stalled;
  }

  const Plan& plan = the<Plan>();
  std::map<uint32_t, PerThread> threads;
  std::multimap<Handle, std::shared_ptr<Staged>> requests;  // those done at once share a handle
  std::multimap<uint64_t, std::shared_ptr<Staged>> overtaking;  // by reversal
  Messages abandoned;
  std::shared_ptr<Gate> gate;
  uint64_t reversal = 0;  // that the gate belongs to
  Site* held = nullptr;
  std::map<Site*, int> timeouts;
  bool stalled = false;
};

// Each call that the analysis counts must come here, once it is in the trace.
inline void after_work(Call& call, Issued it) {
  if (call.confirming()) the<Experiment>().after(call, std::move(it));
}

}  // namespace recorder
