// One run of --confirm. The recorder waits after every GPU call, except in a reversal. There a
// delay holds one call back until the other call of its pair is done.
#pragma once
#include <list>

#include "delay.h"
#include "polls.h"
#include "sampling.h"
#include "staging.h"

namespace recorder {

using Messages = std::vector<std::shared_ptr<StagedMessage>>;

// What a call has just done, or has put into its stream.
struct IssuedWork {
  std::optional<Stream> stream = {};
  std::vector<Block> sent = {};     // the bytes that MPI, RCCL or a file reads, or a copy's result
  std::vector<Word> pointers = {};  // a kernel's arguments, or the source of `sent`
  Messages messages = {};
  bool open = false;  // MPI is still using the buffers
  Word source = pointers.empty() ? 0 : pointers[0];
};

// Only the runtime's allocations are compared, since other memory holds times and addresses.
inline IssuedWork reading(const std::vector<Block>& blocks, std::optional<Stream> stream = {}) {
  IssuedWork it{stream};
  for (const Block& block : blocks)
    if (the<Settings>().confirming() && is_allocated(block.start)) it.sent.push_back(block);
  if (!it.sent.empty()) it.pointers = {it.source = it.sent[0].start};
  return it;
}

class Experiment {
 public:
  void before(Call& call, std::optional<Stream> stream = {}) {
    if (captures || call.thread->belongs_to_runtime()) return;
    NoSample exclusive;
    if (stream) the<Copier>().create_stream();
    if (begin(call, stream.has_value())) delay = Delay::start(*stream, DELAY_LIMIT);
  }

  // Returns the delay that the target task must wait for, if any.
  std::shared_ptr<Delay> before_task(Call& call) {
    NoSample exclusive;
    return begin(call, true) ? delay = Delay::of(DELAY_LIMIT) : nullptr;
  }

  // A target task may be waited for, unless it could be behind a delay.
  bool may_wait_for(Call& call) {
    NoSample exclusive;
    return !stalled && (!delay || is_planned(identify(call, 0), Plan::OVERTAKE));
  }

  // Work that is done within its call can still be overtaken by a message that is under way.
  void before_blocking(Call& call) {
    NoSample exclusive;
    if (!begin(call, true)) return;
    auto timer = delay = Delay::of(DELAY_LIMIT);
    if (!start_thread([timer] { timer->wait(); })) timer->end();
    deliver_early();
  }

  void after(Call& call, IssuedWork it) {
    NoSample exclusive;
    CallId id = identify(call, 1);
    the<Polls>().after(id);
    PerThread& own = threads[id.thread];
    own.sequence = mix(own.sequence, id.site->key);
    for (Word pointer : it.pointers) own.sequence = mix(own.sequence, buffer_id(pointer));
    for (auto& message : it.messages) {
      message->call = id;
      message->sequence = own.sequence;
      if (it.open && !message->persistent) requests.emplace(message->request, message);
      for (uint64_t number : plan.of(id, Plan::OVERTAKE)) overtaking.emplace(number, message);
    }
    if (captures) return;
    own.grouped.emplace_back(id, std::move(it));
    if (!call.thread->rccl_groups) finish_group(own);
  }

  // RCCL launches the work of a group at its end.
  void group_ended(Call& call) {
    NoSample exclusive;
    finish_group(threads[call.thread->number]);
  }

  // Adds a value that affects what the program does next, such as a peer, to the call digest.
  void note(Call& call, uint64_t choice) {
    NoSample exclusive;
    uint64_t& sequence = threads[call.thread->number].sequence;
    sequence = mix(sequence, choice);
  }

  void prepared(const std::shared_ptr<StagedMessage>& message) {
    NoSample exclusive;
    requests.emplace(message->request, message);
  }

  // Fills the buffers of persistent requests that are about to start.
  Messages starting(const std::vector<Handle>& handles) {
    NoSample exclusive;
    Messages found;
    for (Handle handle : handles)
      if (auto it = requests.find(handle); it != requests.end()) found.push_back(it->second);
    for (auto& message : found) message->fill();
    return found;
  }

  void completed(Call& call, Handle request) {
    NoSample exclusive;
    auto [it, last] = requests.equal_range(request);
    while (it != last) {
      if (it->second->active) {
        uint64_t& sequence = threads[call.thread->number].sequence;
        sequence = mix(sequence, it->second->sequence);
        deliver(*it->second);
      }
      it = it->second->persistent ? std::next(it) : requests.erase(it);
    }
  }

  // MPI may still use the copies, and no call will tell when a receive is done.
  void freed(Handle request) {
    NoSample exclusive;
    auto [first, last] = requests.equal_range(request);
    for (auto it = first; it != last; it++) {
      if (it->second->active) abandoned.push_back(it->second);
      if (it->second->active && !it->second->writes.empty()) record("spoilt", "request");
    }
    requests.erase(first, last);
  }

 private:
  static constexpr Delay::Time DELAY_LIMIT{1000};
  static constexpr std::chrono::seconds FINISH_LIMIT{10};
  static constexpr int MAX_TIMEOUTS = 2;  // in a row, at one site
  static constexpr size_t COARSE_BLOCKS = 32, FINE_BLOCKS = 1 << 20;  // digests for one allocation

  struct PerThread {
    std::map<Site*, uint64_t> calls;
    uint64_t sequence = 0;  // a digest of its calls so far
    std::optional<std::vector<AllocationDigest>> memory_before;
    std::vector<std::pair<CallId, IssuedWork>> grouped;
  };

  // Returns true if a reversal begins, for which the caller must start the delay.
  bool begin(Call& call, bool can_delay) {
    if (captures || call.thread->belongs_to_runtime()) return false;
    CallId id = identify(call, 0);
    if (delay) delay->extend();
    PerThread& own = threads[id.thread];
    own.memory_before.reset();
    if (!delay && plan.has(id, Plan::COMPARE) && finish_all())
      own.memory_before = digest_memory(FINE_BLOCKS);
    std::vector<uint64_t> reversals = plan.of(id, Plan::HOLD);
    if (reversals.empty() || !can_delay || stalled || timeouts[id.site] >= MAX_TIMEOUTS)
      return false;
    if (delay) delay->end();  // the previous reversal's last call was never made
    reversal = reversals[0];
    held = id.site;
    return true;
  }

  // `made` is 0 before the call, and 1 after it.
  CallId identify(Call& call, int made) {
    uint64_t& count = threads[call.thread->number].calls[&call.site()];
    count += made;
    return {call.thread->number, &call.site(), count + !made};
  }

  // Whether the plan has this action for this call in the current reversal.
  bool is_planned(const CallId& id, Plan::Action action) const {
    std::vector<uint64_t> reversals = plan.of(id, action);
    return std::count(reversals.begin(), reversals.end(), reversal);
  }

  void finish_group(PerThread& own) {
    for (auto& [id, it] : own.grouped) finish(id, it, own);
    own.grouped.clear();
  }

  void finish(const CallId& id, const IssuedWork& it, PerThread& own) {
    if (delay && !delay->is_active()) end_reversal();
    bool overtakes = delay && is_planned(id, Plan::OVERTAKE);
    bool can_finish = overtakes && it.stream != TARGET_TASKS;
    bool done = !it.stream || (delay ? can_finish && !the<Gpu>().finish(*it.stream) : finish_all());
    if (done && !it.sent.empty())
      id.record("sent", own.sequence, buffer_id(it.source), digest(it.sent));
    for (auto& message : it.messages) {
      record_sent(*message, message->sent);
      if (!it.open) deliver(*message);
    }
    if (overtakes && done && delay->is_active()) id.record("overtook", reversal, "call");
    if (!delay && own.memory_before) {
      auto changes = changed_blocks(*own.memory_before, digest_memory(FINE_BLOCKS));
      if (!changes.empty()) id.record("changed", changes);
    }
    own.memory_before.reset();
    if (delay && is_planned(id, Plan::OPEN)) end_reversal();
    if (!delay && plan.has(id, Plan::DIGEST) && finish_all())
      id.record("memory", own.sequence, digest_memory(COARSE_BLOCKS));
  }

  // Ends the delay once this reversal's open receives have been delivered.
  void deliver_early() {
    auto [first, last] = overtaking.equal_range(reversal);
    for (auto it = first; it != last; it++) {
      StagedMessage& message = *it->second;
      if (!message.active || !is_planned(message.call, Plan::OVERTAKE)) continue;
      if (is_planned(message.call, Plan::READ_LATE)) late_sends.push_back(&message);
      if (message.writes.empty() || message.call.thread != this_thread().number) continue;
      while (delay->is_active() && !the<Arrivals>().test(message.request))
        std::this_thread::yield();
      if (delay->is_active()) early.emplace_back(message);
    }
    for (EarlyDelivery& it : early) it.note_bytes();
    delivered_in_time = delay->is_active();
    timeouts[held] = *delivered_in_time ? 0 : timeouts[held] + 1;
    delay->end();
  }

  // Lets the delayed work run, and then reads the reversal's open sends.
  void end_reversal() {
    if (!delivered_in_time) deliver_early();
    delay = nullptr;
    bool in_time = *std::exchange(delivered_in_time, std::nullopt);
    in_time &= finish_all();
    for (EarlyDelivery& it : early) {
      if (in_time) it.message.call.record("overtook", reversal, "receive");
      if (it.was_overwritten()) it.message.call.record("overwritten", it.message.sequence);
    }
    for (; !early.empty(); early.pop_back()) early.back().take_back();
    for (StagedMessage* it : std::exchange(late_sends, {})) {
      record_sent(*it, digest(it->reads));
      if (in_time) it->call.record("overtook", reversal, "send");
    }
    overtaking.erase(reversal);
  }

  static void record_sent(const StagedMessage& it, uint64_t digest) {
    if (it.reads.empty()) return;
    it.call.record("sent", it.sequence, buffer_id(it.reads[0].start), digest);
  }

  void deliver(StagedMessage& message) {
    message.active = false;
    if (message.writes.empty()) return;
    uint64_t old = digest(message.writes);
    message.deliver();
    uint64_t received = digest(message.writes);
    message.call.record("received", message.sequence, buffer_id(message.writes[0].start), received);
    if (received != old) message.call.record("changed");
  }

  // Returns false if some work never finishes by itself, as when a kernel waits for the CPU.
  bool finish_all() {
    if (stalled) return false;
    stalled = !the<Sampler>().snapshots.finish(FINISH_LIMIT);
    if (stalled) record("spoilt", "unfinished");
    return !stalled;
  }

  const Plan& plan = the<Plan>();
  std::map<uint32_t, PerThread> threads;
  std::multimap<Handle, std::shared_ptr<StagedMessage>> requests;  // several can share a handle
  std::multimap<uint64_t, std::shared_ptr<StagedMessage>> overtaking;  // by reversal
  Messages abandoned;
  std::shared_ptr<Delay> delay;
  uint64_t reversal = 0;  // the one that `delay` belongs to
  Site* held = nullptr;
  std::list<EarlyDelivery> early;
  std::vector<StagedMessage*> late_sends;
  std::optional<bool> delivered_in_time;
  std::map<Site*, int> timeouts;
  bool stalled = false;
};

// Every call that --confirm counts must call this, after it has been recorded.
inline void after_work(Call& call, IssuedWork it) {
  if (call.confirming()) the<Experiment>().after(call, std::move(it));
}

}  // namespace recorder
