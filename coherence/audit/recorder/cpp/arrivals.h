// Under --confirm, the recorder tests whether a request is done before the application does.
#pragma once
#include "mpi_abi.h"

namespace recorder {

// MPICH 5.0 completes a persistent request at such a test, and its status is then lost. So this
// keeps the status for the application's own call that completes the request.
class Arrivals {
 public:
  bool test(Handle request) {
    int done = 0;
    Mpi::Status status = {};
    if (the<Mpi>().request_status(request, &done, &status)) return true;
    Lock lock;
    if (done) statuses.emplace(request, status);
    return done;
  }

  bool has(Handle request) {
    Lock lock;
    return statuses.count(request);
  }

  // `outcomes` is the application's array of statuses.
  void copy_status(Handle request, Word outcomes, size_t index) {
    constexpr size_t MPICH_STATUS = 20;
    Lock lock;
    auto it = statuses.extract(request);
    if (it && outcomes && !the<Mpi>().open_mpi && outcomes != the<Mpi>().no_status)
      memcpy((char*)outcomes + index * MPICH_STATUS, &it.mapped(), MPICH_STATUS);
  }

 private:
  std::map<Handle, Mpi::Status> statuses;
};

}  // namespace recorder
