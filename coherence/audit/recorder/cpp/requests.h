// The calls that start and complete MPI's requests.
#pragma once
#include "before_work.h"

namespace recorder {

struct PersistentReceives : std::set<Handle> {};  // under --confirm

// Construct it before the real call, which sets the handles to MPI_REQUEST_NULL.
class Requests {
 public:
  // A message may arrive during any of these calls, while another thread takes a sample.
  explicit Requests(Call& call) : call(call) { call.may_write(); }

  void keep(int count, const void* handles) {
    for (int n = 0; handles && n < count; n++) all.push_back(the<Mpi>().at(handles, n));
  }

  void keep(Handle handle) { all.push_back(the<Mpi>().clean(handle)); }

  void starting() {
    if (confirming) staged = the<Experiment>().starting(all);
  }

  void started() {
    call.record("start_requests", call.site().number, all);
    the<Overlaps>().issued({});
    for (Handle handle : all) the<Overlaps>().posted(handle);
    if (!the<Settings>().confirming()) return;
    for (Handle handle : all) {
      Lock lock;
      if (the<PersistentReceives>().count(handle)) the<Polls>().posted(handle);
    }
    after_work(call, {{}, {}, {}, staged, true});
  }

  void freed() {
    call.record("requests", "free", all);
    the<Overlaps>().waited(all);
    if (!confirming) return;
    the<Experiment>().freed(all[0]);
    the<Polls>().completed(all[0]);
    the<Arrivals>().copy_status(all[0], 0, 0);
    Lock lock;
    the<PersistentReceives>().erase(all[0]);
  }

  // Under --confirm, true if a test must say that nothing has arrived.
  bool refused() {
    if (Polls::are_steered(call)) due = the<Polls>().due_request(call, all);
    return due == Polls::NONE;
  }

  // The same for several requests. It narrows the real call to the one that is due next.
  bool refused(int& count, void*& handles) {
    refused();
    for (size_t n = 0; confirming && due < 0 && n < all.size(); n++)
      if (the<Arrivals>().has(all[n])) due = n;
    if (due < 0) return due == Polls::NONE;
    count = 1;
    handles = (char*)handles + due * the<Mpi>().handle_size;
    return false;
  }

  // `outcomes` are the statuses, one for each request that is done.
  void completed(Word outcomes = 0) { complete(all, outcomes); }

  void completed(int&& one, int* index, Word outcome) { completed(one, index, outcome); }

  void completed(int& count, int* indices, Word outcomes) {
    if (due >= 0) {
      count = 1;
      indices[0] = due;
    }
    std::vector<Handle> done;
    for (int n = 0; n < count; n++)
      if (size_t(indices[n]) < all.size()) done.push_back(all[indices[n]]);
    if (!done.empty()) complete(done, outcomes);
  }

 private:
  void complete(const std::vector<Handle>& done, Word outcomes) {
    call.record("requests", "complete", done);
    waited(call, done);
    if (!confirming) return;
    for (size_t n = 0; n < done.size(); n++) {
      the<Experiment>().completed(call, done[n]);
      the<Polls>().completed(done[n]);
      the<Arrivals>().copy_status(done[n], outcomes, n);
    }
  }

  Call& call;
  bool confirming = call.confirming();
  std::vector<Handle> all;
  int due = Polls::ANY;
  Messages staged;
};

}  // namespace recorder
