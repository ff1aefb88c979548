// A correct program that gives GPU memory to many kinds of MPI call, and prints a checksum of that
// memory after each. It ends with an overlap, so that --confirm has a reason to run it.
#include <hip/hip_runtime.h>
#include <mpi.h>

#include <cstdio>
#include <vector>

constexpr int N = 8, CELLS = 256;
int rank, ranks, to, from;
int *a, *b;
MPI_Comm world;

__global__ void number(int* cells, int count, int first) {
  for (int n = 0; n < count; n++) cells[n] = first + n;
}

void refill() {
  static int round;
  round++;
  hipLaunchKernelGGL(number, 1, 1, 0, 0, a, CELLS, 100000 * round + 1000 * rank);
  hipLaunchKernelGGL(number, 1, 1, 0, 0, b, CELLS, -100000 * round - 1000 * rank);
  hipDeviceSynchronize();
}

void show(const char* name) {
  unsigned cells[CELLS], own = 0, all;
  for (int* buffer : {a, b}) {
    hipMemcpy(cells, buffer, sizeof cells, hipMemcpyDeviceToHost);
    for (unsigned cell : cells) own = 31 * own + cell;
  }
  own *= 2 * rank + 1;
  MPI_Reduce(&own, &all, 1, MPI_UNSIGNED, MPI_SUM, 0, world);
  if (!rank) printf("checksum %s %u\n", name, all), fflush(stdout);
  refill();
}

#define SHOW(call) call, show(#call)

void collectives() {
  std::vector<int> counts(ranks, N / 2), offsets(ranks), bytes(ranks);
  std::vector<MPI_Datatype> types(ranks, MPI_INT);
  for (int n = 0; n < ranks; n++) offsets[n] = N * (ranks - n), bytes[n] = 4 * offsets[n];
  int *each = counts.data(), *at = offsets.data();
  for (void* source : {(void*)a, (void*)MPI_IN_PLACE}) {
    void* at_root = rank ? a : source;
    SHOW(MPI_Allreduce(source, b, N, MPI_INT, MPI_SUM, world));
    SHOW(MPI_Reduce(at_root, b, N, MPI_INT, MPI_SUM, 0, world));
    SHOW(MPI_Scan(source, b, N, MPI_INT, MPI_SUM, world));
    SHOW(MPI_Allgather(source, N, MPI_INT, b, N, MPI_INT, world));
    SHOW(MPI_Allgatherv(source, N / 2, MPI_INT, b, each, at, MPI_INT, world));
    SHOW(MPI_Gather(at_root, N, MPI_INT, b, N, MPI_INT, 0, world));
    SHOW(MPI_Gatherv(at_root, N / 2, MPI_INT, b, each, at, MPI_INT, 0, world));
    SHOW(MPI_Scatter(b, N, MPI_INT, at_root, N, MPI_INT, 0, world));
    SHOW(MPI_Scatterv(b, each, at, MPI_INT, at_root, N / 2, MPI_INT, 0, world));
    SHOW(MPI_Alltoall(source, N, MPI_INT, b, N, MPI_INT, world));
    SHOW(MPI_Alltoallv(source, each, at, MPI_INT, b, each, at, MPI_INT, world));
    SHOW(MPI_Alltoallw(source, each, bytes.data(), types.data(), b, each, bytes.data(),
                       types.data(), world));
    SHOW(MPI_Reduce_scatter(source, b, each, MPI_INT, MPI_SUM, world));
    SHOW(MPI_Reduce_scatter_block(source, b, N, MPI_INT, MPI_SUM, world));
    MPI_Request request;
    MPI_Iallreduce(source, b, N, MPI_INT, MPI_SUM, world, &request);
    SHOW(MPI_Wait(&request, MPI_STATUS_IGNORE));
  }
  SHOW(MPI_Bcast(a, N, MPI_INT, ranks - 1, world));
  SHOW(MPI_Reduce_local(a, b, N, MPI_INT, MPI_SUM));
  MPI_Comm line;
  int periodic = 0;
  MPI_Cart_create(world, 1, &ranks, &periodic, 0, &line);
  SHOW(MPI_Neighbor_alltoall(a, N, MPI_INT, b, N, MPI_INT, line));
  SHOW(MPI_Neighbor_allgather(a, N, MPI_INT, b, N, MPI_INT, line));
}

void shift(void* out, int count, MPI_Datatype type, void* in, int room, MPI_Datatype in_type) {
  MPI_Sendrecv(out, count, type, to, 0, in, room, in_type, from, 0, world, MPI_STATUS_IGNORE);
}

void requests() {
  MPI_Request both[2];
  MPI_Status status;
  SHOW(shift(a, N, MPI_INT, b, CELLS, MPI_INT));
  SHOW(shift(a, 0, MPI_INT, b, N, MPI_INT));
  SHOW(MPI_Sendrecv_replace(a, N, MPI_INT, to, 0, from, 0, world, &status));

  MPI_Irecv(b, N, MPI_INT, from, 99, world, both);
  MPI_Cancel(both);
  SHOW(MPI_Wait(both, &status));

  MPI_Isend(a, N, MPI_INT, to, 0, world, both);
  MPI_Request_free(both);
  MPI_Message message;
  MPI_Mprobe(from, 0, world, &message, &status);
  MPI_Mrecv(b, N, MPI_INT, &message, &status);
  SHOW(MPI_Barrier(world));

  MPI_Irecv(b, N, MPI_INT, from, 0, world, both);
  MPI_Send(a, N, MPI_INT, to, 0, world);
  for (int done = 0; !done;) MPI_Request_get_status(both[0], &done, &status);
  show("MPI_Request_get_status");
  SHOW(MPI_Wait(both, &status));

  MPI_Isend(a, N, MPI_INT, to, 0, world, both);
  MPI_Irecv(b, N, MPI_INT, from, 0, world, both + 1);
  for (int left = 2, done, which[2]; left; left -= done)
    MPI_Testsome(2, both, &done, which, MPI_STATUSES_IGNORE);
  show("MPI_Testsome");

  MPI_Recv_init(b, 2 * N, MPI_INT, from, 0, world, both);
  MPI_Send_init(a, N, MPI_INT, to, 0, world, both + 1);
  for (int step = 0; step < 2; step++) {
    MPI_Startall(2, both);
    SHOW(MPI_Waitall(2, both, MPI_STATUSES_IGNORE));
  }
  SHOW(MPI_Waitall(2, both, MPI_STATUSES_IGNORE));  // neither is active
  MPI_Request_free(both), MPI_Request_free(both + 1);
}

void datatypes() {
  MPI_Datatype column, backwards, scattered, descending, absolute, apart;
  int places[] = {40, 3, 17, 9}, lengths[] = {2, 2};
  MPI_Aint in_b[2], in_both[2];
  MPI_Get_address(b + 30, in_b), MPI_Get_address(b + 5, in_b + 1);
  MPI_Get_address(a + 30, in_both), MPI_Get_address(b + 5, in_both + 1);
  MPI_Type_vector(4, 1, N, MPI_INT, &column);
  MPI_Type_vector(4, 1, -N, MPI_INT, &backwards);
  MPI_Type_create_indexed_block(4, 1, places, MPI_INT, &scattered);
  MPI_Type_create_resized(MPI_INT, 0, -8, &descending);
  MPI_Type_create_hindexed(2, lengths, in_b, MPI_INT, &absolute);
  MPI_Type_create_hindexed(2, lengths, in_both, MPI_INT, &apart);
  for (MPI_Datatype* type : {&column, &backwards, &scattered, &descending, &absolute, &apart})
    MPI_Type_commit(type);
  SHOW(shift(a, 2, column, a + 2, 2, column));
  SHOW(shift(a, 1, column, a, 1, scattered));
  SHOW(shift(a + 100, 1, backwards, b + 100, 1, backwards));
  SHOW(shift(a, 3, MPI_INT, b, 2, scattered));
  SHOW(shift(a, 4, MPI_INT, b + 100, 4, descending));
  SHOW(shift(a, 4, MPI_INT, MPI_BOTTOM, 1, absolute));
  SHOW(shift(a, 4, MPI_INT, MPI_BOTTOM, 1, apart));
  int position = 0;
  SHOW(MPI_Pack(a, 1, column, b, 4 * CELLS, &position, world));
  SHOW(MPI_Unpack(a, 4 * CELLS, &position, b, 1, scattered, world));

  MPI_Datatype interleaved;  // the columns of two pending receives
  MPI_Type_create_resized(column, 0, 4, &interleaved);
  MPI_Type_commit(&interleaved);
  SHOW(MPI_Allgather(a, 4, MPI_INT, b, 1, interleaved, world));
  MPI_Request pending[2];
  for (int n : {0, 1}) MPI_Irecv(b + n, 1, column, from, n, world, pending + n);
  MPI_Type_free(&column);
  for (int n : {1, 0}) MPI_Send(a + 4 * n, 4, MPI_INT, to, n, world);
  SHOW(MPI_Waitall(2, pending, MPI_STATUSES_IGNORE));
}

void files() {
  MPI_File file;
  MPI_Request request;
  int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
  MPI_File_open(world, "staged.bin", mode, MPI_INFO_NULL, &file);
  MPI_File_write_at_all(file, 4 * N * rank, a, N, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_sync(file), MPI_Barrier(world), MPI_File_sync(file);
  SHOW(MPI_File_read_at(file, 4 * N * to, b, N, MPI_INT, MPI_STATUS_IGNORE));
  MPI_File_iread_at(file, 4 * N * from, b, N, MPI_INT, &request);
  SHOW(MPI_Wait(&request, MPI_STATUS_IGNORE));
  MPI_File_read_at_all_begin(file, 0, b, N, MPI_INT);
  SHOW(MPI_File_read_at_all_end(file, b, MPI_STATUS_IGNORE));
  MPI_File_close(&file);
}

void overlap() {
  hipStream_t stream;
  hipStreamCreateWithFlags(&stream, hipStreamNonBlocking);
  for (int step = 0; step < 3; step++) {
    hipLaunchKernelGGL(number, 1, 1, 0, stream, b + 2 * N, N, step);
    shift(a, N, MPI_INT, b, N, MPI_INT);
    SHOW(hipStreamSynchronize(stream));
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  world = MPI_COMM_WORLD;
  MPI_Comm_rank(world, &rank), MPI_Comm_size(world, &ranks);
  to = (rank + 1) % ranks, from = (rank + ranks - 1) % ranks;
  hipMalloc(&a, 4 * CELLS);
  hipMalloc(&b, 4 * CELLS);
  refill();
  collectives(), requests(), datatypes(), files(), overlap();
  MPI_Finalize();
}
