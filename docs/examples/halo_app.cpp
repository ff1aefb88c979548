// Heat diffusion on a periodic grid, one tile for each MPI rank: an application to audit.
//
//   halo_app [--steps N] [--pinned] [--bug memset|memset-cpu|copy|free|unpack|descriptor]
//
// It checks itself against the exact solution, and exits with 1 if it is wrong. Without --bug it is
// ordered by both HIP's and CUDA's contract. Comments name the earlier and later call of each bug.
// --pinned gives MPI pinned host memory, for an MPI that is not GPU-aware.
//
//   hipcc -g halo_app.cpp -I$MPI/include -L$MPI/lib -lmpi -o halo_app
//   nvcc -g -x cu halo_app.cpp -I$MPI/include -L$MPI/lib -lmpi -o halo_app
//
// For --bug descriptor, add -DWITH_BLASLT -lpthread, and -lhipblaslt or -lcublasLt.
#include <mpi.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <thread>

// GPU(Free) is hipFree or cudaFree. LAUNCH starts N threads for each of `rows`.
#ifdef __NVCC__
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#define MALLOC_PINNED cudaHostAlloc
#define LAUNCH(kernel, rows, on, ...) kernel<<<rows, N, 0, on>>>(__VA_ARGS__)
#else
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define MALLOC_PINNED hipHostMalloc
#define LAUNCH(kernel, rows, on, ...) hipLaunchKernelGGL(kernel, rows, N, 0, on, __VA_ARGS__)
#endif
#define OK(call) stop_if(int(call), #call)

constexpr int N = 32, WIDTH = N + 2;  // a tile has N x N cells, and a halo around them
std::string bug;
std::atomic<int> wrong;

void stop_if(int status, const char* call) {
  if (status == 0) return;
  fprintf(stderr, "%s failed with status %d\n", call, status);
  MPI_Abort(MPI_COMM_WORLD, 3);
}

void check(const char* what, double found, double right) {
  if (std::fabs(found - right) < 1e-10) return;
  if (wrong++ == 0) printf("wrong %s: %.12g, not %.12g\n", what, found, right);
}

template <class T = double>
T* allocate(size_t count, bool pinned) {
  void* memory;
  if (pinned) OK(MALLOC_PINNED(&memory, count * sizeof(T), 0));
  else OK(GPU(Malloc)(&memory, count * sizeof(T)));
  return (T*)memory;
}

GPU(Stream_t) new_stream() {
  GPU(Stream_t) stream;
  OK(GPU(StreamCreateWithFlags)(&stream, GPU(StreamNonBlocking)));
  return stream;
}

__host__ __device__ int at(int row, int column) { return row * WIDTH + column; }

__device__ double mean_around(const double* tile, int cell) {
  return (tile[cell - WIDTH] + tile[cell + WIDTH] + tile[cell - 1] + tile[cell + 1]) / 4;
}

__global__ void update_interior(double* next, const double* now) {
  int row = blockIdx.x + 2, column = threadIdx.x + 2;
  if (column < N) next[at(row, column)] = mean_around(now, at(row, column));
}

__global__ void update_edge(double* next, const double* now, double* to_left, double* to_right) {
  int n = threadIdx.x + 1, cells[] = {at(1, n), at(N, n), at(n, 1), at(n, N)};
  int sides = n == 1 || n == N ? 2 : 4;  // the corners belong to the rows
  for (int side = 0; side < sides; side++) next[cells[side]] = mean_around(now, cells[side]);
  to_left[n - 1] = mean_around(now, at(n, 1));
  to_right[n - 1] = mean_around(now, at(n, N));
}

__global__ void pack(double* line, const double* tile, int column) {
  line[threadIdx.x] = tile[at(threadIdx.x + 1, column)];
}

__global__ void unpack(double* tile, const double* halo) {
  int n = threadIdx.x + 1, cells[] = {at(N + 1, n), at(0, n), at(n, N + 1), at(n, 0)};
  for (int side = 0; side < 4; side++) tile[cells[side]] = halo[side * N + n - 1];
}

__global__ void row_residuals(double* sums, const double* tile) {
  double sum = 0;
  for (int cell = at(threadIdx.x + 1, 1); cell <= at(threadIdx.x + 1, N); cell++) {
    double change = mean_around(tile, cell) - tile[cell];
    sum += change * change;
  }
  sums[threadIdx.x] = sum;
}

struct Solver {
  bool pinned;
  MPI_Comm grid;
  int up, down, left, right;
  GPU(Stream_t) edge = new_stream(), interior = new_stream();
  GPU(Stream_t) output = new_stream(), logging = new_stream();
  GPU(Event_t) summed, sampled;
  double *now = allocate(WIDTH * WIDTH, pinned), *next = allocate(WIDTH * WIDTH, pinned);
  double *to_left = allocate(N, pinned), *to_right = allocate(N, pinned);
  double* halo = allocate(4 * N, pinned);
  double *sums = allocate(N, false), *sums_on_host = allocate(N, true);
  double *own = allocate(1, true), *total = allocate(1, pinned), *total_on_host = allocate(1, true);

  Solver(MPI_Comm grid, bool pinned) : pinned(pinned), grid(grid) {
    MPI_Cart_shift(grid, 0, 1, &up, &down);
    MPI_Cart_shift(grid, 1, 1, &left, &right);
    OK(GPU(EventCreateWithFlags)(&summed, GPU(EventDisableTiming)));
    OK(GPU(EventCreateWithFlags)(&sampled, GPU(EventDisableTiming)));
  }

  void copy_and_wait(double* to, const double* from, size_t count) {
    OK(GPU(MemcpyAsync)(to, from, count * sizeof *to, GPU(MemcpyDefault), output));
    OK(GPU(StreamSynchronize)(output));
  }

  // Columns are packed. Rows go straight from the tile, while its interior is being written.
  void exchange() {
    OK(GPU(StreamSynchronize)(edge));
    MPI_Request requests[8];
    int from[] = {down, up, right, left};
    for (int n = 0; n < 4; n++)
      MPI_Irecv(halo + n * N, N, MPI_DOUBLE, from[n], n, grid, &requests[n]);  // unpack: earlier
    MPI_Isend(next + at(1, 1), N, MPI_DOUBLE, up, 0, grid, &requests[4]);
    MPI_Isend(next + at(N, 1), N, MPI_DOUBLE, down, 1, grid, &requests[5]);
    MPI_Isend(to_left, N, MPI_DOUBLE, left, 2, grid, &requests[6]);
    MPI_Isend(to_right, N, MPI_DOUBLE, right, 3, grid, &requests[7]);
    MPI_Status statuses[8];
    if (bug != "unpack") MPI_Waitall(8, requests, statuses);
    LAUNCH(unpack, 1, edge, next, halo);  // unpack: later
    MPI_Waitall(8, requests, statuses);
  }

  // Sends the first column to the host through pool memory. The time step does not wait for it.
  void log_column(double* log) {
    double* line;
    OK(GPU(MallocAsync)((void**)&line, N * sizeof *line, interior));
    LAUNCH(pack, 1, interior, line, now, 1);
    OK(GPU(EventRecord)(sampled, interior));
    OK(GPU(StreamWaitEvent)(logging, sampled, 0));
    OK(GPU(MemcpyAsync)(log, line, N * sizeof *log, GPU(MemcpyDefault), logging));  // free: earlier
    OK(GPU(FreeAsync)(line, bug == "free" ? interior : logging));                   // free: later
  }

  void start_residual() {
    OK(GPU(MemsetAsync)(own, 0, sizeof *own, output));  // memset-cpu: earlier
    LAUNCH(row_residuals, 1, interior, sums, now);      // copy: earlier
    OK(GPU(EventRecord)(summed, interior));
  }

  void finish_residual() {
    OK(GPU(MemsetAsync)(total, 0, sizeof *total, interior));  // memset: earlier
    if (bug != "memset-cpu") OK(GPU(StreamSynchronize)(output));
    double sum = *own;  // memset-cpu: later
    if (bug != "copy") OK(GPU(StreamWaitEvent)(output, summed, 0));
    size_t size = N * sizeof *sums;
    OK(GPU(MemcpyAsync)(sums_on_host, sums, size, GPU(MemcpyDefault), output));  // copy: later
    OK(GPU(StreamSynchronize)(output));
    for (int row = 0; row < N; row++) sum += sums_on_host[row];
    *own = sum;
    if (bug != "memset") OK(GPU(StreamSynchronize)(interior));
    MPI_Allreduce(own, total, 1, MPI_DOUBLE, MPI_SUM, grid);  // memset: later
  }

  // Returns the residual of the state that it started from.
  double step(double* log) {
    log_column(log);
    start_residual();
    LAUNCH(update_interior, N - 2, interior, next, now);
    LAUNCH(update_edge, 1, edge, next, now, to_left, to_right);
    exchange();
    finish_residual();
    OK(GPU(StreamSynchronize)(edge));
    OK(GPU(StreamSynchronize)(interior));
    OK(GPU(GetLastError)());
    std::swap(now, next);
    copy_and_wait(total_on_host, total, 1);
    return *total_on_host;
  }
};

// A product of two cosines keeps its shape, and shrinks by the same factor in each step.
void diffuse(int ranks, int steps, bool pinned) {
  int tiles[2] = {0, 0}, periodic[2] = {1, 1}, place[2];
  MPI_Comm grid;
  MPI_Dims_create(ranks, 2, tiles);
  MPI_Cart_create(MPI_COMM_WORLD, 2, tiles, periodic, 0, &grid);
  MPI_Cart_get(grid, 2, tiles, periodic, place);
  double ky = 2 * M_PI / (N * tiles[0]), kx = 2 * M_PI / (N * tiles[1]);
  double factor = (cos(ky) + cos(kx)) / 2;
  auto exact = [&](int step, int row, int column) {
    return pow(factor, step) * cos(ky * (N * place[0] + row)) * cos(kx * (N * place[1] + column));
  };

  Solver solver(grid, pinned);
  double *tile = allocate(WIDTH * WIDTH, true), *log = allocate(size_t(steps) * N, true);
  for (int n = 0; n < WIDTH * WIDTH; n++) tile[n] = exact(0, n / WIDTH, n % WIDTH);
  solver.copy_and_wait(solver.now, tile, WIDTH * WIDTH);
  for (int step = 0; step < steps; step++) {
    double change = (1 - factor) * pow(factor, step);
    check("residual", solver.step(log + size_t(step) * N), change * change * ranks * N * N / 4);
  }
  solver.copy_and_wait(tile, solver.now, WIDTH * WIDTH);
  OK(GPU(StreamSynchronize)(solver.logging));
  for (int row = 1; row <= N; row++) {
    for (int n = 1; n <= N; n++) check("cell", tile[at(row, n)], exact(steps, row, n));
    for (int n = 0; n < steps; n++) check("log", log[size_t(n) * N + row - 1], exact(n, row, 1));
  }
  MPI_Comm_free(&grid);
}

#ifdef WITH_BLASLT
#ifdef __NVCC__
#include <cublasLt.h>
#define LT(name) cublasLt##name
#define BLAS(name) CUBLAS##name
#define FLOAT CUDA_R_32F
#else
#include <hipblaslt/hipblaslt.h>
#define LT(name) hipblasLt##name
#define BLAS(name) HIPBLAS##name
#define FLOAT HIP_R_32F
#endif

// A thread's products, D = A A + bias. A is zero, so D shows whose bias was used.
void multiply(int gpu, LT(MatmulDesc_t) desc, float value, std::atomic<int>* ready) {
  OK(GPU(SetDevice)(gpu));
  GPU(Stream_t) stream = new_stream();
  LT(Handle_t) handle;
  LT(MatrixLayout_t) square;
  OK(LT(Create)(&handle));
  OK(LT(MatrixLayoutCreate)(&square, FLOAT, N, N, N));
  float *a = allocate<float>(N * N, false), *d = allocate<float>(N * N, false), one = 1, zero = 0;
  float *bias = allocate<float>(N, false), *host = allocate<float>(N, true);
  auto pointer = BLAS(LT_MATMUL_DESC_BIAS_POINTER);
  OK(GPU(MemsetAsync)(a, 0, N * N * sizeof *a, stream));
  for (++*ready; *ready < 2;) std::this_thread::yield();
  for (int round = 0; round < 100; round++) {
    OK(LT(MatmulDescSetAttribute)(desc, pointer, &bias, sizeof bias));  // descriptor: earlier
    for (int n = 0; n < N; n++) host[n] = value;
    OK(GPU(MemcpyAsync)(bias, host, N * sizeof *bias, GPU(MemcpyDefault), stream));
    OK(GPU(StreamSynchronize)(stream));
    OK(LT(Matmul)(handle, desc, &one, a, square, a, square, &zero, d, square,  // descriptor: later
                  d, square, nullptr, nullptr, 0, stream));
    OK(GPU(MemcpyAsync)(host, d, N * sizeof *d, GPU(MemcpyDefault), stream));
    OK(GPU(StreamSynchronize)(stream));
    check("product", host[0], value);
  }
}

void multiply_in_two_threads(int gpu) {
  LT(MatmulDesc_t) descs[2];
  LT(Epilogue_t) add = BLAS(LT_EPILOGUE_BIAS);
  for (auto& desc : descs) {
    OK(LT(MatmulDescCreate)(&desc, BLAS(_COMPUTE_32F), FLOAT));
    OK(LT(MatmulDescSetAttribute)(desc, BLAS(LT_MATMUL_DESC_EPILOGUE), &add, sizeof add));
  }
  std::atomic<int> ready{0};
  std::thread first(multiply, gpu, descs[0], 1.0f, &ready);
  std::thread second(multiply, gpu, descs[bug == "descriptor" ? 0 : 1], 2.0f, &ready);
  first.join();
  second.join();
}
#endif

// Freed pool memory stays mapped, which is faster, and a late access cannot fault.
void keep_pool(int gpu) {
  GPU(MemPool_t) pool;
  unsigned long long threshold = 1ull << 30;
  OK(GPU(DeviceGetDefaultMemPool)(&pool, gpu));
  OK(GPU(MemPoolSetAttribute)(pool, GPU(MemPoolAttrReleaseThreshold), &threshold));
}

int main(int argc, char** argv) {
  std::set<std::string> bugs = {"", "memset", "memset-cpu", "copy", "free", "unpack"};
#ifdef WITH_BLASLT
  bugs.insert("descriptor");
#endif
  int steps = 10;
  bool pinned = false, understood = true;
  for (int n = 1; n < argc; n++) {
    std::string word = argv[n];
    if (word == "--pinned") pinned = true;
    else if (word == "--steps" && n + 1 < argc) steps = atoi(argv[++n]);
    else if (word == "--bug" && n + 1 < argc) bug = argv[++n];
    else understood = false;
  }
  if (!understood || steps < 1 || !bugs.count(bug)) {
    fprintf(stderr, "usage: %s [--steps N] [--pinned] [--bug memset|memset-cpu|copy|free|unpack]\n"
                    "A build with -DWITH_BLASLT also has --bug descriptor.\n", argv[0]);
    return 2;
  }

  int level, rank, ranks, gpus;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  OK(GPU(GetDeviceCount)(&gpus));
  OK(GPU(SetDevice)(rank % gpus));
  keep_pool(rank % gpus);
  diffuse(ranks, steps, pinned);
#ifdef WITH_BLASLT
  multiply_in_two_threads(rank % gpus);
#endif
  int failed = wrong > 0;
  MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  if (rank == 0) printf("%d steps on %d ranks: %s\n", steps, ranks, failed ? "wrong" : "right");
  MPI_Finalize();
  return failed;
}
