// Each family of MPI calls beside a memset, on two ranks: first racy, then with a wait between.
//
// A comment names a case, and the ints of `a` and `b` at which it races, as first+count. If the
// ranks differ, a bar stands between them.
#include <hip/hip_runtime.h>
#include <mpi.h>

constexpr size_t BYTES = 64 * sizeof(int);
int *a, *b, rank, other;
bool racy;
hipStream_t stream;
MPI_Comm world, line, chain;
MPI_Request requests[3];
MPI_Datatype ints;

// On lines of their own, so that each rank has its own findings.
void start_memsets() {
  if (rank == 0) hipMemsetAsync(a, 0, BYTES, stream);
  if (rank == 0) hipMemsetAsync(b, 0, BYTES, stream);
  if (rank == 1) hipMemsetAsync(a, 0, BYTES, stream);
  if (rank == 1) hipMemsetAsync(b, 0, BYTES, stream);
}

void memsets() {
  hipStreamSynchronize(stream);
  start_memsets();
  if (!racy) hipStreamSynchronize(stream);
}

void wait(int count = 1) { MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); }

void point_to_point() {
  memsets();  // send: reads a1+4 | writes b2+4
  if (rank == 0) MPI_Send(a + 1, 4, ints, 1, 0, world);
  if (rank == 1) MPI_Recv(b + 2, 4, ints, 0, 0, world, MPI_STATUS_IGNORE);
  memsets();  // short-receive: reads a0+2 | writes b1+2
  if (rank == 0) MPI_Send(a, 2, ints, 1, 0, world);
  if (rank == 1) MPI_Recv(b + 1, 9, ints, 0, 0, world, MPI_STATUS_IGNORE);
  memsets();  // short-sendrecv: reads a0+1, writes b0+1
  MPI_Status status;
  MPI_Sendrecv(a, 1, ints, other, 0, b, 9, ints, other, 0, world, &status);
  memsets();  // empty-receive: nothing
  MPI_Sendrecv(a, 0, ints, other, 0, b, 9, ints, other, 0, world, MPI_STATUS_IGNORE);
  memsets();  // immediate: reads a0+3, writes b0+5
  MPI_Irecv(b, 5, ints, other, 0, world, requests);
  MPI_Issend(a, 3, ints, other, 0, world, requests + 1);
  wait(2);
  memsets();  // sendrecv: reads a0+3, writes b1+3
  MPI_Sendrecv(a, 3, ints, other, 0, b + 1, 3, ints, other, 0, world, MPI_STATUS_IGNORE);
  memsets();  // replace: writes a0+3
  MPI_Sendrecv_replace(a, 3, ints, other, 0, other, 0, world, MPI_STATUS_IGNORE);
  int to = rank ? MPI_PROC_NULL : 1, from = rank ? 0 : MPI_PROC_NULL;
  memsets();  // sendrecv-at-the-ends: reads a0+3 | writes b0+3
  MPI_Sendrecv(a, 3, ints, to, 0, b, 3, ints, from, 0, world, MPI_STATUS_IGNORE);
  memsets();  // replace-at-the-ends: reads a0+3 | writes a0+3
  MPI_Sendrecv_replace(a, 3, ints, to, 0, from, 0, world, MPI_STATUS_IGNORE);
  memsets();  // no-process: nothing
  MPI_Isend(a, 3, ints, MPI_PROC_NULL, 0, world, requests);
  MPI_Irecv(b, 3, ints, MPI_PROC_NULL, 0, world, requests + 1);
  wait(2);
  memsets();  // no-elements: nothing
  MPI_Sendrecv(a, 0, ints, other, 0, b, 0, ints, other, 0, world, MPI_STATUS_IGNORE);
  memsets();  // matched: reads a0+2, writes b0+2
  MPI_Message message;
  MPI_Isend(a, 2, ints, other, 0, world, requests);
  MPI_Mprobe(other, 0, world, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(b, 2, ints, &message, MPI_STATUS_IGNORE);
  wait();
}

void persistent() {
  memsets();  // persistent-before-its-start: nothing
  MPI_Recv_init(b, 2, ints, other, 0, world, requests);
  MPI_Send_init(a, 2, ints, other, 0, world, requests + 1);
  memsets();  // startall: reads a0+2, writes b0+2
  MPI_Startall(2, requests);
  wait(2);
  memsets();  // start-again: reads a0+2, writes b0+2
  MPI_Start(requests);
  MPI_Start(requests + 1);
  wait(2);
  MPI_Request_free(requests), MPI_Request_free(requests + 1);
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  MPI_Allreduce_init(a, b, 3, ints, MPI_SUM, world, MPI_INFO_NULL, requests);
  memsets();  // persistent-collective: reads a0+3, writes b0+3
  MPI_Start(requests);
  wait();
  MPI_Request_free(requests);
#endif
}

void collectives() {
  int counts[] = {1, 2}, offsets[] = {4, 8}, twos[] = {2, 2}, bytes[] = {16, 32};
  MPI_Datatype types[] = {ints, ints};
  void *src = rank ? a : MPI_IN_PLACE, *dst = rank ? b : MPI_IN_PLACE;
  memsets();  // bcast: writes a0+3 | reads a0+3
  MPI_Bcast(a, 3, ints, 1, world);
  memsets();  // reduce: reads a0+3, writes b0+3 | reads a0+3
  MPI_Reduce(a, b, 3, ints, MPI_SUM, 0, world);
  memsets();  // reduce-in-place: writes b0+3 | reads a0+3
  MPI_Reduce(src, b, 3, ints, MPI_SUM, 0, world);
  memsets();  // allreduce-in-place: writes b0+3
  MPI_Allreduce(MPI_IN_PLACE, b, 3, ints, MPI_SUM, world);
  memsets();  // iallreduce: reads a0+3, writes b0+3
  MPI_Iallreduce(a, b, 3, ints, MPI_SUM, world, requests);
  wait();
  memsets();  // scan: reads a0+3, writes b0+3
  MPI_Scan(a, b, 3, ints, MPI_SUM, world);
  memsets();  // exscan: reads a0+3 | reads a0+3, writes b0+3
  MPI_Exscan(a, b, 3, ints, MPI_SUM, world);
  memsets();  // reduce-scatter-block: reads a0+6, writes b0+3
  MPI_Reduce_scatter_block(a, b, 3, ints, MPI_SUM, world);
  memsets();  // reduce-scatter: reads a0+3, writes b0+1 | reads a0+3, writes b0+2
  MPI_Reduce_scatter(a, b, counts, ints, MPI_SUM, world);
  memsets();  // gather: reads a0+2, writes b0+4 | reads a0+2
  MPI_Gather(a, 2, ints, b, 2, ints, 0, world);
  memsets();  // gather-in-place: writes b2+2 | reads a0+2
  MPI_Gather(src, 2, rank ? ints : MPI_DATATYPE_NULL, b, 2, ints, 0, world);
  memsets();  // gatherv: reads a0+1, writes b4+3 | reads a0+2
  MPI_Gatherv(a, counts[rank], ints, b, rank ? 0 : counts, rank ? 0 : offsets, ints, 0, world);
  memsets();  // scatter: reads a0+4, writes b0+2 | writes b0+2
  MPI_Scatter(a, 2, ints, b, 2, ints, 0, world);
  memsets();  // scatterv-in-place: reads a8+2 | writes b0+2
  MPI_Scatterv(a, rank ? 0 : counts, rank ? 0 : offsets, ints, dst, counts[rank], ints, 0, world);
  memsets();  // allgather: reads a0+2, writes b0+4
  MPI_Allgather(a, 2, ints, b, 2, ints, world);
  memsets();  // allgatherv: reads a0+1, writes b4+3 | reads a0+2, writes b4+3
  MPI_Allgatherv(a, counts[rank], ints, b, counts, offsets, ints, world);
  memsets();  // alltoall: reads a0+4, writes b0+4
  MPI_Alltoall(a, 2, ints, b, 2, ints, world);
  memsets();  // alltoallv-in-place: writes b4+4
  MPI_Alltoallv(MPI_IN_PLACE, 0, 0, MPI_DATATYPE_NULL, b, twos, offsets, ints, world);
  memsets();  // ialltoallw: reads a4+4, writes b4+4
  MPI_Ialltoallw(a, twos, bytes, types, b, twos, bytes, types, world, requests);
  wait();

  // In place, a rank's own block is only read. Here the memset has that block alone.
  hipStreamSynchronize(stream);
  if (racy && !rank) hipMemsetAsync(b, 0, 8, stream);  // own-block: reads b0+2 | nothing
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, b, 2, ints, world);
}

// In `line`, rank 0 has no left neighbour and rank 1 no right one. In `chain`, 0 sends to 1.
void neighbourhoods() {
  int twos[] = {2, 2}, offsets[] = {4, 8};
  MPI_Aint bytes[] = {16, 32};
  MPI_Datatype types[] = {ints, ints};
  memsets();  // neighbor-allgather: reads a0+2, writes b2+2 | reads a0+2, writes b0+2
  MPI_Neighbor_allgather(a, 2, ints, b, 2, ints, line);
  memsets();  // neighbor-allgatherv: reads a0+2, writes b8+2 | reads a0+2, writes b4+2
  MPI_Neighbor_allgatherv(a, 2, ints, b, twos, offsets, ints, line);
  memsets();  // neighbor-alltoall: reads a2+2, writes b2+2 | reads a0+2, writes b0+2
  MPI_Ineighbor_alltoall(a, 2, ints, b, 2, ints, line, requests);
  wait();
  memsets();  // neighbor-alltoallv: reads a4+2 | writes b4+2
  MPI_Neighbor_alltoallv(a, twos, offsets, ints, b, twos, offsets, ints, chain);
  memsets();  // neighbor-alltoallw: reads a8+2, writes b8+2 | reads a4+2, writes b4+2
  MPI_Neighbor_alltoallw(a, twos, bytes, types, b, twos, bytes, types, line);
  memsets();  // neighbor-with-no-receiver: reads a0+2 | writes b0+2
  MPI_Neighbor_allgather(a, 2, ints, b, 2, ints, chain);
}

// It frees the type, so the next one may get the same handle.
void send_as(MPI_Datatype type, void* buffer, int count) {
  int plain[64];
  MPI_Type_commit(&type);
  MPI_Sendrecv(buffer, count, type, other, 0, plain, 64, ints, other, 0, world, MPI_STATUS_IGNORE);
  MPI_Type_free(&type);
}

void datatypes() {
  MPI_Datatype type, column, types[] = {ints, ints};
  MPI_Type_vector(4, 1, 8, ints, &type);
  memsets();  // vector: reads a1+4
  send_as(type, a + 1, 1);
  int sizes[] = {8, 8}, part[] = {2, 3}, corner[] = {1, 2};
  MPI_Type_create_subarray(2, sizes, part, corner, MPI_ORDER_C, ints, &type);
  memsets();  // subarray: reads a10+6
  send_as(type, a, 1);
  MPI_Type_vector(4, 1, 8, ints, &column);
  MPI_Type_create_resized(column, 0, sizeof(int), &type);
  MPI_Type_free(&column);
  memsets();  // columns: reads a0+12
  send_as(type, a, 3);
  MPI_Type_vector(3, 1, -4, ints, &type);
  memsets();  // backwards: reads a2+3
  send_as(type, a + 10, 1);
  int lengths[] = {2, 3};
  MPI_Aint places[2];
  MPI_Get_address(a + 1, places), MPI_Get_address(b + 5, places + 1);
  MPI_Type_create_struct(2, lengths, places, types, &type);
  memsets();  // bottom: reads a1+2, reads b5+3
  send_as(type, MPI_BOTTOM, 1);

  static int far_away[3];
  MPI_Get_address(far_away, places + 1);
  MPI_Type_create_struct(2, lengths, places, types, &type);
  hipStreamSynchronize(stream);
  if (racy) hipMemsetAsync(a + 1, 0, 8, stream);  // too-wide-to-map: reads a1+2 (datatype)
  send_as(type, MPI_BOTTOM, 1);

  MPI_Type_vector(4, 1, 8, ints, &type);
  hipStreamSynchronize(stream);
  hipMemsetAsync(a + 1, 0, 7 * sizeof(int), stream);  // in-a-gap: nothing
  send_as(type, a, 1);
}

void one_sided() {
  int* exposed;
  MPI_Win window;
  MPI_Win_allocate(BYTES, sizeof(int), MPI_INFO_NULL, world, &exposed, &window);
  MPI_Win_fence(0, window);
  memsets();  // put-and-get: reads a0+2, writes b0+3
  MPI_Put(a, 2, ints, other, 0, 2, ints, window);
  MPI_Get(b, 3, ints, other, 8, 3, ints, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  MPI_Win_lock_all(0, window);
  memsets();  // accumulate: reads a0+2
  MPI_Raccumulate(a, 2, ints, other, 0, 2, ints, MPI_SUM, window, requests);
  wait();
  memsets();  // get-accumulate: reads a0+2, writes b0+2
  MPI_Get_accumulate(a, 2, ints, b, 2, ints, other, 0, 2, ints, MPI_SUM, window);
  MPI_Win_flush(other, window);
  memsets();  // fetch-with-no-op: writes b0+1
  MPI_Fetch_and_op(a, b, ints, other, 0, MPI_NO_OP, window);
  MPI_Win_flush_local_all(window);
  memsets();  // compare-and-swap: reads a0+2, writes b0+1
  MPI_Compare_and_swap(a, a + 1, b, ints, other, 16, window);
  MPI_Win_flush_all(window);

  hipStreamSynchronize(stream);
  MPI_Put(a, 2, ints, other, 20, 2, ints, window);
  MPI_Get(b, 2, ints, rank, 24, 2, ints, window);
  racy ? MPI_Win_flush(rank, window) : MPI_Win_flush_all(window);
  start_memsets();  // flush-of-another-rank: reads a0+2
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

// The receive into `a` can complete. The one into `b` cannot before `finish`.
void post() {
  int value = 0;
  hipStreamSynchronize(stream);
  requests[0] = MPI_REQUEST_NULL;
  MPI_Irecv(b, 1, ints, rank, 1, world, requests + 1);
  MPI_Irecv(a, 1, ints, rank, 2, world, requests + 2);
  MPI_Send(&value, 1, ints, rank, 2, world);
}

void finish() {
  int value = 0;
  MPI_Send(&value, 1, ints, rank, 1, world);
  wait(3);
}

void overwrite() {
  if (!racy) finish();
  start_memsets();
  if (racy) finish();
}

void completions() {
  int flag, index, count, indices[3];
  MPI_Status *none = MPI_STATUS_IGNORE, *nones = MPI_STATUSES_IGNORE;
  post(), MPI_Wait(requests + 2, none);
  overwrite();  // wait: writes b0+1
  post(), MPI_Waitall(1, requests + 2, nones);
  overwrite();  // waitall: writes b0+1
  post(), MPI_Waitany(3, requests, &index, none);
  overwrite();  // waitany: writes b0+1
  post(), MPI_Waitsome(3, requests, &count, indices, nones);
  overwrite();  // waitsome: writes b0+1
  for (post(), flag = 0; !flag;) MPI_Test(requests + 2, &flag, none);
  MPI_Test(requests + 1, &flag, none);
  overwrite();  // test: writes b0+1
  for (post(), flag = 0; !flag;) MPI_Testall(1, requests + 2, &flag, nones);
  MPI_Testall(3, requests, &flag, nones);
  overwrite();  // testall: writes b0+1
  for (post(), flag = 0; !flag;) MPI_Testany(3, requests, &index, &flag, none);
  MPI_Testany(1, requests, &index, &flag, none);
  overwrite();  // testany: writes b0+1
  for (post(), count = 0; !count;) MPI_Testsome(3, requests, &count, indices, nones);
  MPI_Testsome(1, requests, &count, indices, nones);
  overwrite();  // testsome: writes b0+1
  for (post(), flag = 0; !flag;) MPI_Request_get_status(requests[2], &flag, none);
  overwrite();  // get-status: writes b0+1
}

void run_all() {
  for (auto family : {point_to_point, persistent, collectives, neighbourhoods, datatypes,
                      one_sided, completions}) {
    family();
    hipStreamSynchronize(stream);
  }
}

void racy_forms() { racy = true, run_all(); }
void correct_forms() { racy = false, run_all(); }

int main() {
  hipStreamCreate(&stream);
  MPI_Init(nullptr, nullptr);
  world = MPI_COMM_WORLD, ints = MPI_INT;
  MPI_Comm_rank(world, &rank);
  other = 1 - rank;
  int two = 2, open = 0, weight = 1;
  MPI_Cart_create(world, 1, &two, &open, 0, &line);
  MPI_Dist_graph_create_adjacent(world, rank, &other, &weight, other, &other, &weight,
                                 MPI_INFO_NULL, 0, &chain);
  hipMalloc(&a, BYTES);
  hipMalloc(&b, BYTES);
  racy_forms();
  correct_forms();
  MPI_Finalize();
}
