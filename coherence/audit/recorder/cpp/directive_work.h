// What one directive does to memory: its copies, its kernel and its unmapping.
#pragma once
#include "kernel_watch.h"
#include "present_table.h"

namespace recorder {

enum Step { COMPUTE, ENTER, EXIT, UPDATE, FREE };
constexpr const char* STEPS[] = {"compute", "enter", "exit", "update", "exit"};

struct DirectiveCopy {
  Word from, to;  // 0 for a device copy that lives only as long as the kernel
  size_t size;
  bool from_device, to_device;
  bool certain = true;  // false if it may only put back what the host had
  std::string name = {};
  bool temporary = false;  // it may be the compiler's own variable

  void pack(Packer& out) const {
    out.array(from, to, size, from_device, to_device, certain, name, temporary);
  }
};

inline void watch_copies(Call& call, const std::vector<DirectiveCopy>& copies, Stream stream) {
  std::vector<WatchTarget> targets;
  for (const DirectiveCopy& it : copies) {
    if (it.temporary || (it.from_device && it.to_device)) continue;
    Word start = it.to_device ? it.from : it.to;
    Word inside = start + somewhere_in(it.size, call.site().watched);
    targets.push_back({{inside, start, start + it.size - 1}, !it.to_device && it.certain});
  }
  if (!targets.empty()) call.watch(targets, stream);
}

// The items that a site's kernel was seen to change, among those that it copies in and out again.
using ChangedItems = std::set<std::pair<Site*, size_t>>;

class DirectiveWork {
 public:
  DirectiveWork(Step step, OffloadDevice& device, std::vector<MapItem> items = {})
      : step(step), device(device), items(std::move(items)) {}

  const Step step;
  OffloadDevice& device;
  std::vector<DirectiveCopy> copies;
  std::vector<Word> pointers, unmapped;
  bool reaches_all = false;  // the kernel has a pointer to bytes of unknown extent
  bool mappings_changed = false;
  std::optional<Sample> sample;

  // Makes the runtime's own call. `stream` is given if the kernel may be sampled.
  template <class Real>
  Word run(uint32_t thread, Site& site, std::optional<Stream> stream, Real real) {
    PresentTable table(device, thread, site);
    look_up(table);
    reaches_all |= device.has_unbounded_variable;
    bool measures = step == COMPUTE && stream && the<Settings>().measuring();
    if (stream && the<Settings>().measuring())
      the<Overlaps>().issued(*stream, measures ? &site : nullptr, pointers);
    bool sampled = measures && begin_sample(site);
    // No other thread's sample may read memory that is being freed.
    std::optional<NoSample> no_sample;
    if ((step == EXIT || step == FREE) && !UnfinishedTasks::in_one) no_sample.emplace();
    Word result = real();
    if (sampled) end_sample(site);
    for (MapItem& it : items) it.after = find_after(it, table);
    for (size_t n = 0; n < items.size(); n++) note_effects(n, site, table);
    mappings_changed = table.changed;
    return result;
  }

  void add_copy(const DirectiveCopy& it) {
    for (Word side : {it.from, it.to})
      if (is_allocated(side)) mark_used({side, it.size});
    copies.push_back(it);
  }

  // Sets watchpoints for work that may still be running.
  void watch(Call& call, Stream stream) {
    if (sample) KernelWatch(call, stream, key, pointers).remember(*sample);
    if (!call.watching_is_due() && !sample) return;
    watch_copies(call, copies, stream);
    std::vector<Word> known;
    auto can_use = [&](Word it) { return device.shared || is_allocated(it); };
    std::copy_if(pointers.begin(), pointers.end(), std::back_inserter(known), can_use);
    if (step == COMPUTE) KernelWatch(call, stream, key, known).watch();
  }

 private:
  static constexpr size_t LARGEST_STRUCT = 1 << 12, LARGEST_DIGEST = 1 << 20;

  void look_up(PresentTable& table) {
    for (MapItem& it : items) {
      if (is_firstprivate(it, table)) it.kind = MapItem::VALUE;
      if (it.kind == MapItem::VALUE) scan(it.host, true);
      if (it.kind == MapItem::POINTER && step == COMPUTE) reach({table.attach(it), 1});
      if (it.kind != MapItem::DATA && (it.kind != MapItem::DESCRIPTOR || device.shared)) continue;
      if (device.shared && step != COMPUTE) table.find_declared(it, step == UPDATE);
      if (step == COMPUTE && device.shared && !it.host.size && table.is_unbounded(it.host.start)) {
        it.host.size = sizeof(Word);  // so much can be sampled and watched
        reaches_all = true;
      }
      if (device.shared && it.host.size) {
        int references = table.count(it, step == ENTER ? 1 : 0);
        it.before = references > (step == ENTER) || step != ENTER ? it.host.start : 0;
      } else {
        it.before = table.find(it.host.start, it.name);
      }
      if (step != COMPUTE) continue;
      // A pointer that is not mapped is passed as it is.
      reach({it.before ? it.before : it.host.size ? 0 : it.host.start, it.host.size});
      if (it.to && !it.before && it.kind == MapItem::DATA) scan(it.host, false);
    }
  }

  // Under OpenACC, GCC passes such a scalar as it would for copyin. Under OpenMP it does so with
  // the address of an outer procedure's variables.
  bool is_firstprivate(const MapItem& it, PresentTable& table) const {
    constexpr size_t LARGEST_SCALAR = 16;
    if (device.model == LLVM_OPENMP || step != COMPUTE || !it.to || it.from) return false;
    bool is_link = it.host.size == sizeof(Word) && is_address(load<Word>((void*)it.host.start));
    bool is_scalar = device.model == OPENACC && it.host.size <= LARGEST_SCALAR;
    return (is_link || is_scalar) && !table.find(it.host.start);
  }

  bool reach(Range range) {
    Lock lock;
    std::vector<Allocation*> found = the<Memory>().overlapping(range);
    for (Allocation* it : found) pointers.push_back(std::max(it->start, range.start));
    return !found.empty();
  }

  // A struct or a lambda may hold a device pointer in any word.
  void scan(Range bytes, bool is_argument) {
    if (!bytes.start || bytes.size > LARGEST_STRUCT) return;
    if (is_argument) given.add((const char*)bytes.start, bytes.size);
    for (Word at = bytes.start; at + sizeof(Word) <= bytes.end(); at += sizeof(Word)) {
      Word word = load<Word>((void*)at);
      // Fortran passes no host pointer by value, but often a scalar that is not yet set.
      bool is_pointer = is_argument && bytes.size == sizeof(Word) && is_address(word);
      if (reach({word, 1}) || !is_pointer || has_fortran()) continue;
      pointers.push_back(word);
      reaches_all |= device.shared;
    }
  }

  static bool comes_back(const MapItem& it) { return it.to && it.from && !it.before; }

  static uint64_t digest_of(const MapItem& it) {
    return stable_hash({(const char*)it.host.start, std::min(it.host.size, LARGEST_DIGEST)});
  }

  bool begin_sample(Site& site) {
    key = launch_key(site, 0, 0, pointers);
    // Whether a variable comes back changed must be measured, whatever else is running.
    if (std::any_of(items.begin(), items.end(), comes_back)) {
      Lock lock;
      site.overlaps = true;
    }
    set_readable(true);
    bool sampled = the<Sampler>().begin(site, key, given, pointers, {});
    set_readable(false);
    if (sampled)
      for (MapItem& it : items) digests.push_back(comes_back(it) ? digest_of(it) : 0);
    return sampled;
  }

  void end_sample(Site& site) {
    sample = the<Sampler>().finish(site);
    the<Sampler>().mutex.unlock();
    for (size_t n = 0; sample && n < items.size(); n++) {
      if (!comes_back(items[n]) || digest_of(items[n]) == digests[n]) continue;
      Lock lock;
      the<ChangedItems>().emplace(&site, n);
    }
  }

  // A variable that only this kernel maps is alive while it is launched.
  void set_readable(bool readable) {
    if (!device.shared) return;
    Lock lock;
    for (MapItem& item : items)
      for (Allocation* it : the<Memory>().overlapping({item.before, item.host.size}))
        if (it->offload && !it->references && item.host.start <= it->start)
          it->readable = readable && it->end() <= item.host.end();
  }

  Word find_after(const MapItem& it, PresentTable& table) {
    if (it.kind != MapItem::DATA && (it.kind != MapItem::DESCRIPTOR || device.shared)) return 0;
    if (step == EXIT && device.shared && it.host.size)
      return table.count(it, -1) ? it.host.start : 0;
    if (step == EXIT && !device.shared) return it.before ? device.address_of(it.host.start) : 0;
    if (step != ENTER || it.before || !it.host.size) return it.before;
    return device.shared ? it.host.start : table.find_new(it);
  }

  void note_effects(size_t n, Site& site, PresentTable& table) {
    const MapItem& it = items[n];
    if (it.kind == MapItem::POINTER && step != COMPUTE && step != EXIT) table.attach(it);
    if (it.before && !it.after && !device.shared)
      if (Word start = table.remove(it.before)) unmapped.push_back(start);
    auto [host, size] = it.host;
    if (it.kind == MapItem::TEMPORARY)
      copies.push_back({0, host, size, true, false, false, {}, true});
    if (it.kind != MapItem::DATA || !size) return;
    bool forced = it.always || step == UPDATE, transient = step == COMPUTE && !it.before;
    if (step == COMPUTE && device.shared) return;
    if (!it.before && !it.after && !transient) return;
    if (it.to && step != EXIT && (forced || !it.before))
      add_copy({host, it.after, size, false, true, true, it.name});
    if (!it.from || step == ENTER || !(forced || !it.after)) return;
    Lock lock;
    bool certain = !comes_back(it) || the<ChangedItems>().count({&site, n});
    add_copy({it.before, host, size, true, false, certain, it.name});
  }

  std::vector<MapItem> items;
  Arguments given;
  std::vector<uint64_t> digests;
  uint64_t key = 0;
};

}  // namespace recorder
