// RCCL and NCCL.
#pragma once
#include "delays.h"

namespace recorder {

class Rccl {
 public:
  Rccl(Call& call, Word communicator, int type) : call(call) {
    static Symbol<int, Word, int*> count("ncclCommCount"), own_rank("ncclCommUserRank");
    constexpr size_t SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};  // by ncclDataType_t; the rest 1
    element = unsigned(type) < std::size(SIZES) ? SIZES[type] : 1;
    if (count && own_rank) count(communicator, &ranks), own_rank(communicator, &rank);
  }

  void reads(Word buffer, size_t count) { add(read, buffer, count); }
  void writes(Word buffer, size_t count) { add(written, buffer, count); }

  void queued(Stream stream) {
    call.record("rccl", call.site().number, call.stream(stream), read, written);
    call.watch(first_of(written), first_of(read), call.stream(stream));
    after_work(call, reading(read, call.stream(stream)));
  }

  int ranks = 1, rank = 0;

 private:
  void add(std::vector<Block>& to, Word buffer, size_t count) {
    if (count) to.push_back(used({buffer, count * element}));
  }

  Call& call;
  size_t element;
  std::vector<Block> read, written;
};

inline void rccl_group(Call& call, int change) {
  if (the<Settings>().confirming()) the<Experiment>().group(call, change);
}

}  // namespace recorder
