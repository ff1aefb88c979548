// Shapes of programs that one run cannot settle, on two ranks or more:   shapes NAME [fixed]
//
// The lines marked `earlier` and `later` are the shape's finding. `fixed` adds the waits that
// order them. With SHAPES_CHECK in the environment, a kernel aborts at a message of the wrong step.
#include <mpi.h>

#include <cassert>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

#ifdef __NVCC__
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#define LAUNCH(kernel, on, ...) kernel<<<1, N, 0, on>>>(__VA_ARGS__)
#else
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define LAUNCH(kernel, on, ...) hipLaunchKernelGGL(kernel, 1, N, 0, on, __VA_ARGS__)
#endif

using Stream = GPU(Stream_t);
using Cell = unsigned;

constexpr int N = 64, STEPS = 6;
constexpr size_t ROW = N * sizeof(Cell);
bool is_fixed;
int rank, next_rank, last_rank;
Stream compute, packing;
Cell *outbox, *inbox, *total;  // a row each
Cell* grid;                    // of four rows

struct Operands {
  Cell* total;
  const Cell* row;
};
__constant__ Operands operands;

__global__ void stamp(Cell* row, Cell value) { row[threadIdx.x] = value * 1000 + threadIdx.x; }

__global__ void absorb(Cell* total, const Cell* row) {
  total[threadIdx.x] = 3 * total[threadIdx.x] + row[threadIdx.x] + 1;
}

__global__ void absorb_column(Cell* total, const Cell* cells) {
  total[threadIdx.x] = 3 * total[threadIdx.x] + cells[4 * threadIdx.x] + 1;
}

__global__ void absorb_operands(Cell factor) {
  operands.total[threadIdx.x] = factor * operands.total[threadIdx.x] + operands.row[threadIdx.x];
}

__global__ void second_row_from_first(Cell* rows) { rows[N + threadIdx.x] += rows[threadIdx.x]; }

__global__ void stamp_sometimes(Cell* row, int step, int first, int period) {
  if (step >= first && step % period == 0) row[threadIdx.x] = step * 1000 + threadIdx.x;
}

__global__ void absorb_if(Cell* total, const Cell* row, bool due) {
  total[threadIdx.x] += due ? row[threadIdx.x] : 1;
}

__global__ void offset(Cell* row, Cell by) { row[threadIdx.x] += by; }

__global__ void expect(const Cell* row, Cell value, bool checks) {
  assert(!checks || row[0] == value * 1000);
}

// Rows 0 and 1 are the halo, and it leaves them alone.
__global__ void update_interior(Cell* rows, Cell value) {
  rows[2 * N + threadIdx.x] += value;
  rows[3 * N + threadIdx.x] += rows[2 * N + threadIdx.x];
}

__global__ void add_to_sum(Cell* sum, Cell value) { atomicAdd(sum, value); }

__global__ void deposit(float* mesh, int first, float charge) {
  atomicAdd(mesh + first + threadIdx.x, charge * (threadIdx.x + 1));
}

__global__ void spin_until_set(volatile Cell* flag) {
  while (!*flag) continue;
}

Cell* device_cells(size_t count) {
  Cell* cells;
  GPU(Malloc)((void**)&cells, count * sizeof(Cell));
  GPU(Memset)(cells, 0, count * sizeof(Cell));
  GPU(DeviceSynchronize)();
  return cells;
}

Cell* pinned_row() {
  Cell* cells;
  GPU(HostAlloc)((void**)&cells, ROW, 0);
  return (Cell*)memset(cells, 0, ROW);
}

void finish(Stream stream) { GPU(StreamSynchronize)(stream); }

void finish_if_fixed(Stream stream) {
  if (is_fixed) finish(stream);
}

// Each step and each rank has its own value.
void pack(Cell* row, Cell step) {
  LAUNCH(stamp, packing, row, 10 * step + rank);
  finish(packing);
}

// Macros, so that each call has the line of its shape.
#define TO_NEXT(row) row, N, MPI_UNSIGNED, next_rank, 0
#define FROM_LAST(row) row, N, MPI_UNSIGNED, last_rank, 0
#define SHIFT(out, in) MPI_Sendrecv(TO_NEXT(out), FROM_LAST(in), MPI_COMM_WORLD, MPI_STATUS_IGNORE)
#define POST_SEND(row, request) MPI_Isend(TO_NEXT(row), MPI_COMM_WORLD, request)
#define POST_RECEIVE(row, request) MPI_Irecv(FROM_LAST(row), MPI_COMM_WORLD, request)

// Racy

void blocking_receive() {
  for (int step = 1; step <= STEPS; step++) {
    pack(outbox, step);
    SHIFT(outbox, inbox);                   // later
    LAUNCH(absorb, compute, total, inbox);  // earlier
    finish_if_fixed(compute);
  }
}

void receive_posted_under_kernel() {
  for (int step = 1; step <= STEPS; step++) {
    MPI_Request requests[2];
    pack(outbox, step);
    POST_RECEIVE(inbox, &requests[0]);  // later
    POST_SEND(outbox, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    LAUNCH(absorb, compute, total, inbox);  // earlier
    finish_if_fixed(compute);
  }
}

void kernel_before_wait() {
  for (int step = 1; step <= STEPS; step++) {
    MPI_Request requests[2];
    pack(outbox, step);
    POST_RECEIVE(inbox, &requests[0]);  // earlier
    POST_SEND(outbox, &requests[1]);
    if (is_fixed) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    LAUNCH(absorb, compute, total, inbox);  // later
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    finish(compute);
  }
}

// A rank sends only after its own kernel, so a message overtakes only if the peer runs ahead.
void receive_posted_early() {
  for (int step = 1; step <= STEPS; step++) {
    MPI_Request request;
    if (!is_fixed) POST_RECEIVE(inbox, &request);  // earlier
    LAUNCH(absorb, compute, total, inbox);         // later
    finish(compute);
    if (is_fixed) POST_RECEIVE(inbox, &request);
    pack(outbox, step);
    MPI_Send(TO_NEXT(outbox), MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

void persistent_receive() {
  MPI_Request requests[2];
  MPI_Recv_init(FROM_LAST(inbox), MPI_COMM_WORLD, &requests[0]);
  MPI_Send_init(TO_NEXT(outbox), MPI_COMM_WORLD, &requests[1]);
  for (int step = 1; step <= STEPS; step++) {
    pack(outbox, step);
    MPI_Startall(2, requests);  // later
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    LAUNCH(absorb, compute, total, inbox);  // earlier
    finish_if_fixed(compute);
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}

void strided_receive() {
  MPI_Datatype column;
  MPI_Type_vector(N, 1, 4, MPI_UNSIGNED, &column);
  MPI_Type_commit(&column);
  for (int step = 1; step <= STEPS; step++) {
    MPI_Request request;
    pack(outbox, step);
    POST_SEND(outbox, &request);
    MPI_Recv(grid, 1, column, last_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);  // later
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    LAUNCH(absorb_column, compute, total, grid);  // earlier
    finish_if_fixed(compute);
  }
  MPI_Type_free(&column);
}

void pool_block() {
  Cell* pool = device_cells(1 << 16);
  Cell *scratch = pool + 5000, *result = pool + 40000;
  for (int step = 1; step <= STEPS; step++) {
    LAUNCH(stamp, packing, scratch, step);  // later
    finish(packing);
    LAUNCH(absorb, compute, result, scratch);  // earlier
    finish_if_fixed(compute);
  }
}

void two_fields() {
  for (int step = 1; step <= STEPS; step++) {
    LAUNCH(stamp, packing, grid, step);  // earlier
    finish_if_fixed(packing);
    LAUNCH(second_row_from_first, compute, grid);  // later
    GPU(DeviceSynchronize)();
  }
}

void constant_memory() {
  Operands given = {total, inbox};
  GPU(MemcpyToSymbol)(operands, &given, sizeof given);
  GPU(DeviceSynchronize)();
  for (int step = 1; step <= STEPS; step++) {
    pack(outbox, step);
    SHIFT(outbox, inbox);                 // later
    LAUNCH(absorb_operands, compute, 3);  // earlier
    finish_if_fixed(compute);
  }
}

// No sample falls on a step that writes.
void send_what_is_written(int first, int period) {
  for (int step = 1; step <= 150; step++) {
    LAUNCH(stamp_sometimes, compute, outbox, step, first, period);  // earlier
    finish_if_fixed(compute);
    SHIFT(outbox, inbox);  // later
    finish(compute);
  }
}

void late_writer() { send_what_is_written(141, 1); }
void rare_writer() { send_what_is_written(1, 22); }

// The kernel writes nothing, so only its failure shows the race.
void failing_check() {
  bool checks = getenv("SHAPES_CHECK");
  for (int step = 1; step <= STEPS; step++) {
    pack(outbox, step);
    SHIFT(outbox, inbox);                                           // later
    LAUNCH(expect, compute, inbox, 10 * step + last_rank, checks);  // earlier
    finish_if_fixed(compute);
  }
}

// The stream's later work wipes out what the kernel wrote.
void scratch_row() {
  Cell* scratch = device_cells(N);
  for (int step = 1; step <= STEPS; step++) {
    pack(outbox, step);
    SHIFT(outbox, inbox);                     // later
    LAUNCH(absorb, compute, scratch, inbox);  // earlier
    LAUNCH(absorb, compute, total, scratch);
    GPU(MemsetAsync)(scratch, 0, ROW, compute);
    finish_if_fixed(compute);
  }
}

// The reader is wrong only if it runs between a transform and its inverse.
void transform_and_back() {
  for (int step = 1; step <= STEPS; step++) {
    pack(inbox, step);
    LAUNCH(offset, compute, inbox, 77u);  // earlier
    LAUNCH(offset, compute, inbox, -77u);
    finish_if_fixed(compute);
    LAUNCH(absorb, packing, total, inbox);  // later
    GPU(DeviceSynchronize)();
  }
}

// As receive_posted_early, but only rank 1 reads the row, in each second step.
void one_rank_reads() {
  for (int step = 1; step <= STEPS; step++) {
    MPI_Request request;
    if (!is_fixed) POST_RECEIVE(inbox, &request);                          // earlier
    LAUNCH(absorb_if, compute, total, inbox, rank == 1 && step % 2 == 0);  // later
    finish(compute);
    if (is_fixed) POST_RECEIVE(inbox, &request);
    pack(outbox, step);
    MPI_Send(TO_NEXT(outbox), MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

// It makes the same calls when it is harmless: with `fixed`, or if built with -DREADS=false.
#ifndef READS
#define READS true
#endif
bool reads = READS;

void optional_reader() {
  for (int step = 1; step <= STEPS; step++) {
    pack(outbox, step);
    SHIFT(outbox, inbox);                                          // later
    LAUNCH(absorb_if, compute, total, inbox, reads && !is_fixed);  // earlier
  }
}

// Correct

enum Completion { WAIT_ALL, WAIT_ANY, POLL };

void overlap_with(Completion how, Cell seed = 0) {
  for (int step = 1; step <= STEPS; step++) {
    MPI_Request requests[2];
    pack(grid + N, step);
    LAUNCH(update_interior, compute, grid, seed + step);
    POST_RECEIVE(grid, &requests[0]);
    POST_SEND(grid + N, &requests[1]);
    for (int left = 2, index, done; left && how != WAIT_ALL; left -= done) {
      if (how == WAIT_ANY) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE), done = 1;
      if (how == POLL) MPI_Test(&requests[left - 1], &done, MPI_STATUS_IGNORE);
    }
    if (how == WAIT_ALL) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    if (how == POLL)
      while (GPU(StreamQuery)(compute) == GPU(ErrorNotReady)) continue;
    finish(compute);
  }
}

void overlap() { overlap_with(WAIT_ALL); }
void overlap_wait_any() { overlap_with(WAIT_ANY); }
void overlap_polling() { overlap_with(POLL); }

void shared_input() {
  Cell* other_total = device_cells(N);
  pack(inbox, 1);
  for (int step = 1; step <= STEPS; step++) {
    LAUNCH(absorb, compute, total, inbox);
    LAUNCH(absorb, packing, other_total, inbox);
    GPU(DeviceSynchronize)();
  }
}

// It checks the status of a persistent receive.
void overlap_persistent() {
  MPI_Request requests[2];
  MPI_Recv_init(FROM_LAST(grid), MPI_COMM_WORLD, &requests[0]);
  MPI_Send_init(TO_NEXT(grid + N), MPI_COMM_WORLD, &requests[1]);
  for (int step = 1; step <= STEPS; step++) {
    MPI_Status statuses[2];
    pack(grid + N, step);
    MPI_Startall(2, requests);
    LAUNCH(update_interior, compute, grid, step);
    MPI_Waitall(2, requests, statuses);
    finish(compute);
    if (statuses[0].MPI_SOURCE != last_rank) MPI_Abort(MPI_COMM_WORLD, 7);
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}

// The receive offers all four rows, and the message fills the first.
void short_message() {
  for (int step = 1; step <= STEPS; step++) {
    pack(outbox, step);
    LAUNCH(update_interior, compute, grid, step);
    MPI_Sendrecv(TO_NEXT(outbox), grid, 4 * N, MPI_UNSIGNED, last_rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    finish(compute);
  }
}

// Two species deposit on a mesh that is larger than what a sample watches.
void atomic_deposit() {
  float* mesh = (float*)device_cells(3 << 20);
  for (int step = 1; step <= 3; step++) {
    LAUNCH(deposit, compute, mesh, 2500001, 0.1f * step);
    LAUNCH(deposit, packing, mesh, 2500001, 1234.567f / step);
    GPU(DeviceSynchronize)();
  }
}

// No experiment can settle these

// Racy, but each message holds the zeros that are there already.
void constant_data() {
  for (int step = 1; step <= STEPS; step++) {
    SHIFT(outbox, inbox);
    LAUNCH(absorb, compute, total, inbox);
  }
}

void clock_noise() {
  overlap_with(WAIT_ALL, std::chrono::steady_clock::now().time_since_epoch().count());
}

void random_seed() { overlap_with(WAIT_ALL, std::random_device()()); }

void atomic_sum() {
  for (int step = 1; step <= STEPS; step++) {
    LAUNCH(add_to_sum, compute, total, step);
    LAUNCH(add_to_sum, packing, total, 7);
    GPU(DeviceSynchronize)();
  }
}

// Racy: the CPU stores into a row that a kernel may still read.
void cpu_store() {
  volatile Cell* row = pinned_row();
  for (int step = 1; step <= STEPS; step++) {
    LAUNCH(absorb, compute, total, (Cell*)row);
    row[0] = step;
    finish(compute);
  }
}

// Its first kernel cannot be finished at once.
void kernel_waits_for_cpu() {
  Cell* flag = pinned_row();
  Stream spinning;
  GPU(StreamCreateWithFlags)(&spinning, GPU(StreamNonBlocking));
  LAUNCH(spin_until_set, spinning, flag);
  __atomic_store_n(flag, 1, __ATOMIC_SEQ_CST);
  finish(spinning);
  overlap();
}

// Several findings, and files

void race_and_overlap() {
  overlap();
  blocking_receive();
}

// The overlap is correct, and shares its stream with the race of cpu_store.
void overlap_beside_cpu_store() {
  volatile Cell* row = pinned_row();
  for (int step = 1; step <= STEPS; step++) {
    pack(grid + N, step);
    LAUNCH(update_interior, compute, grid, step);
    LAUNCH(absorb, compute, total, (Cell*)row);
    row[0] = step;
    SHIFT(grid + N, grid);
    GPU(MemcpyAsync)(grid + 3 * N, total, ROW, GPU(MemcpyDeviceToDevice), compute);
    finish(compute);
  }
}

void saves_result() {
  overlap();
  if (rank) return;
  Cell result[N];
  GPU(Memcpy)(result, grid + 3 * N, ROW, GPU(MemcpyDeviceToHost));
  FILE* file = fopen("result.bin", "wb");
  fwrite(result, 1, ROW, file);
  fclose(file);
}

#define SHAPE(name) {#name, name}
const struct {
  const char* name;
  void (*run)();
} SHAPES[] = {
    SHAPE(blocking_receive),
    SHAPE(receive_posted_under_kernel),
    SHAPE(kernel_before_wait),
    SHAPE(receive_posted_early),
    SHAPE(persistent_receive),
    SHAPE(strided_receive),
    SHAPE(pool_block),
    SHAPE(two_fields),
    SHAPE(constant_memory),
    SHAPE(late_writer),
    SHAPE(rare_writer),
    SHAPE(failing_check),
    SHAPE(scratch_row),
    SHAPE(transform_and_back),
    SHAPE(one_rank_reads),
    SHAPE(optional_reader),
    SHAPE(overlap),
    SHAPE(overlap_wait_any),
    SHAPE(overlap_polling),
    SHAPE(shared_input),
    SHAPE(overlap_persistent),
    SHAPE(short_message),
    SHAPE(atomic_deposit),
    SHAPE(constant_data),
    SHAPE(clock_noise),
    SHAPE(random_seed),
    SHAPE(atomic_sum),
    SHAPE(cpu_store),
    SHAPE(kernel_waits_for_cpu),
    SHAPE(race_and_overlap),
    SHAPE(overlap_beside_cpu_store),
    SHAPE(saves_result),
};

int main(int argc, char** argv) {
  void (*run)() = nullptr;
  for (auto& shape : SHAPES)
    if (argc > 1 && !strcmp(argv[1], shape.name)) run = shape.run;
  is_fixed = argc == 3 && !strcmp(argv[2], "fixed");
  if (!run || argc != 2 + is_fixed) {
    fputs("usage: shapes NAME [fixed], where NAME is one of\n", stderr);
    for (auto& shape : SHAPES) fprintf(stderr, "  %s\n", shape.name);
    return 2;
  }
  int ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  next_rank = (rank + 1) % ranks, last_rank = (rank + ranks - 1) % ranks;
  GPU(StreamCreateWithFlags)(&compute, GPU(StreamNonBlocking));
  GPU(StreamCreateWithFlags)(&packing, GPU(StreamNonBlocking));
  outbox = device_cells(N);
  inbox = device_cells(N);
  total = device_cells(N);
  grid = device_cells(4 * N);
  run();
  GPU(DeviceSynchronize)();
  MPI_Finalize();
}
