// The variables that directives map. Each device copy becomes an allocation in the trace.
#pragma once
#include "offload.h"
#include "tables.h"

namespace recorder {

// One entry of a directive's list of variables.
struct MapItem {
  enum Kind {
    DATA,        // with no size, it is only looked up
    DESCRIPTOR,  // of a Fortran array
    POINTER,     // the address of a pointer that is attached; `host.size` is its bias
    VALUE,       // bytes that are passed by value
    TEMPORARY,   // a scalar that is copied back, and is probably the compiler's own
  };

  Kind kind;
  Range host;
  bool to = false, from = false, always = false, deletes = false;
  bool uses_address = false;  // it is in a use_device clause
  std::string name = {};
  Word before = 0, after = 0;  // its address on the device around the call; 0 if it has none
};

// The mappings of one device, as one directive finds and changes them.
class PresentTable {
 public:
  PresentTable(OffloadDevice& device, uint32_t thread, Site& site)
      : device(device), thread(thread), site(site) {}

  bool changed = false;

  // Memory from omp_target_alloc or acc_malloc.
  void allocate(Range range) { add(range, 0, {}, false); }

  // Returns the device address of a byte, or 0. A mapping that no directive was seen to make, as by
  // `declare target`, becomes a variable that every kernel can reach.
  Word find(Word host, const std::string& name = {}) {
    if (!host) return 0;
    if (device.shared) return is_allocated(host) ? host : 0;
    Word address = device.address_of(host);
    if (!address || knows({address, 1}, host)) return address;
    size_t below = furthest([&](size_t n) { return n < host && device.holds({host - n, n + 1}); });
    size_t above = furthest([&](size_t n) { return device.holds({host, n + 1}); });
    add({address - below, below + above + 1}, host - below, name, true);
    return address;
  }

  // Call it after a directive that may have mapped the item.
  Word find_new(const MapItem& item) {
    Word address = device.address_of(item.host.start);
    if (address && !knows({address, item.host.size}, item.host.start))
      add({address, item.host.size}, item.host.start, item.name, false);
    return address;
  }

  // With shared memory the runtime keeps no table, so the recorder counts the references. It keeps
  // an allocation that has none, since work on it may be pending, but does not read it: it may by
  // now be a dead part of the stack.
  int count(const MapItem& item, int change) {
    Lock lock;
    Memory& memory = the<Memory>();
    Allocation* it = memory.find(item.host.start);
    bool fits = it && it->start == item.host.start && it->size == item.host.size;
    if (change > 0 && it && it->offload && !it->references && !fits) memory.remove(it->start);
    for (Range gap : change < 0 ? std::vector<Range>() : memory.gaps(item.host))
      add(gap, gap.start, item.name, false);
    int references = 0;
    for (Allocation* each : memory.overlapping(item.host)) {
      each->references = item.deletes ? 0 : std::max(each->references + change, 0);
      if (each->offload) each->readable = each->references;
      references = std::max(references, each->references);
    }
    return references;
  }

  // With shared memory, a kernel may be given a pointer to bytes that no directive has mapped.
  static bool is_unbounded(Word pointer) {
    Lock lock;
    Allocation* it = the<Memory>().find(pointer);
    return pointer && (!it || (it->host && !it->references));
  }

  // With shared memory, only an update or a use_device shows a `declare target` variable.
  void find_declared(const MapItem& item, bool updated) {
    bool names_it = updated || item.uses_address;
    if (!names_it || !item.host.start || is_allocated(item.host.start)) return;
    if (!item.host.size) device.has_unbounded_variable = true;
    Lock lock;
    Range first = the<Memory>().gaps({item.host.start, std::max<size_t>(item.host.size, 1)})[0];
    add(first, first.start, item.name, true);
    the<Memory>().find(first.start)->readable = false;
  }

  // Returns the device address that the pointer leads to, or 0.
  Word attach(const MapItem& pointer) {
    if (!pointer.host.start) return 0;
    Word target = find(load<Word>((void*)pointer.host.start) + pointer.host.size);
    Word holder = target ? find(pointer.host.start) : 0;
    if (holder) find_pointers({holder, sizeof(Word)}, (const char*)&target, true);
    return target;
  }

  // Returns the start of the allocation that is gone, or 0.
  Word remove(Word address) {
    Lock lock;
    Allocation* it = the<Memory>().find(address);
    if (!it || !it->offload) return 0;
    Word start = it->start;
    changed = the<Memory>().remove(start);
    return start;
  }

 private:
  // The application may also map a variable onto device memory of its own.
  static bool knows(Range range, Word host) {
    Lock lock;
    Allocation* it = the<Memory>().find(range.start);
    if (!it || !it->host) return it;
    return it->host + (range.start - it->start) == host && range.end() <= it->end();
  }

  // The largest number for which the test holds.
  template <class Test>
  static size_t furthest(Test holds) {
    size_t found = 0, step = 1;
    for (; holds(found + step); step *= 2) found += step;
    while (step /= 2)
      if (holds(found + step)) found += step;
    return found;
  }

  void add(Range range, Word host, const std::string& name, bool symbol) {
    Allocation it;
    static_cast<Range&>(it) = range;
    it.on_host = it.registered = device.shared;
    it.device = device.gpu();
    it.site = &site;
    it.offload = &device;
    it.host = host;
    changed = true;
    Lock lock;
    the<Memory>().add(it);
    if (symbol) the<Memory>().symbols.push_back(it.start);
    record("allocate", thread, it.device, site.number, it.start, it.size,
           device.shared ? "pageable" : "device", std::optional<Stream>(), symbol, name);
  }

  OffloadDevice& device;
  uint32_t thread;
  Site& site;
};

}  // namespace recorder
