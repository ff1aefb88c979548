// One missing wait before MPI:   app grid|kokkos|fenced|generated
#include <grid.h>
#include <mpi.h>
#include <sys/mman.h>

#include <Kokkos_Mock.hpp>
#include <cstring>
#include <string>

void send(int* data) {
  int received[16];
  MPI_Sendrecv(data, 16, MPI_INT, 0, 0, received, 16, MPI_INT, 0, 0, MPI_COMM_SELF,  // LATER
               MPI_STATUS_IGNORE);
}

// Calls the function as a JIT compiler's code would. Each use is another place in that code.
template <class Function>
void generated(Function function, void* data, long value = 0, long size = 0) {
  // sub $8, %rsp; call *%r8; add $8, %rsp; ret
  const char code[] = "\x48\x83\xec\x08\x41\xff\xd0\x48\x83\xc4\x08\xc3";
  void* page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
  memcpy(page, code, sizeof code);
  ((void (*)(void*, long, long, void*, Function))page)(data, value, size, nullptr, function);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  std::string mode = argv[1];
  int* data;
  (void)hipMalloc(&data, 64);
  if (mode == "grid") {
    grid::fill(data, 1);  // GRID
    send(data);
  } else if (mode == "generated") {
    for (int value : {1, 2}) {
      generated(hipMemsetAsync, data, value, 64);
      send(data);
      Kokkos::fence();
    }
  } else {
    Kokkos::parallel_for("pack <b>'halo'", 16, [=](int n) { data[n] = n + 1; });  // KOKKOS
    if (mode == "fenced") Kokkos::fence();
    send(data);
  }
  Kokkos::fence();
  MPI_Finalize();
}
