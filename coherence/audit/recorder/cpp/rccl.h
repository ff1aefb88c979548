// RCCL and NCCL. The work of a group enters its streams at the group's end, and is recorded there.
#pragma once
#include <utility>

#include "before_work.h"

namespace recorder {

inline void record_rccl(Call& call, const RcclWork& work) {
  call.record("rccl", work.site->number, work.stream, work.read, work.written);
  call.watch(first_of(work.written), first_of(work.read), work.stream);
  after_work(call, reading(work.read, work.stream));
}

class Rccl {
 public:
  Rccl(Call& call, Word communicator, int type) : call(call) {
    static Symbol<int, Word, int*> count("ncclCommCount"), own_rank("ncclCommUserRank");
    constexpr size_t SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};  // by ncclDataType_t; later types: 1
    element = unsigned(type) < std::size(SIZES) ? SIZES[type] : 1;
    if (count && own_rank) {
      count(communicator, &ranks);
      own_rank(communicator, &rank);
    }
  }

  void reads(Word buffer, size_t count) { add(read, buffer, count); }
  void writes(Word buffer, size_t count) { add(written, buffer, count); }

  void queued(Stream stream) {
    RcclWork work{&call.site(), call.thread->device, call.stream(stream), read, written};
    if (!call.thread->rccl_groups) return record_rccl(call, work);
    call.thread->grouped.push_back(work);
  }

  int ranks = 1, rank = 0;

 private:
  void add(std::vector<Block>& to, Word buffer, size_t count) {
    if (count) to.push_back(mark_used({buffer, count * element}));
  }

  Call& call;
  size_t element;
  std::vector<Block> read, written;
};

inline void before_rccl_work(Call& call, Stream stream) {
  if (!call.thread->rccl_groups) before_work(call, stream);
}

inline std::vector<RcclWork> take_rccl_group(Call& call) {
  return std::exchange(call.thread->grouped, {});
}

inline void record_rccl_group(Call& call) {
  int own_device = call.thread->device;
  for (const RcclWork& work : take_rccl_group(call)) {
    call.use_site(work.site);
    call.thread->device = work.device;
    before_work(call, work.stream);
    record_rccl(call, work);
  }
  call.use_site(nullptr);
  call.thread->device = own_device;
}

// Records the open group now if it uses this buffer. After the free, no conflict could be found.
inline void record_rccl_group_before_free(Call& call, Word start) {
  if (!call.thread->rccl_groups) return;
  bool uses_it = false;
  {
    Lock lock;
    Memory& memory = the<Memory>();
    for (const RcclWork& work : call.thread->grouped)
      for (auto& blocks : {work.read, work.written})
        for (const Block& it : blocks) uses_it |= memory.find(it.start) == memory.find(start);
  }
  if (uses_it) record_rccl_group(call);
}

// A group that began before the trace was never counted.
inline void after_rccl_group_end(Call& call) {
  if (!call.thread->rccl_groups || --call.thread->rccl_groups) return;
  if (the<Settings>().confirming()) the<Experiment>().group_ended(call);
}

}  // namespace recorder
