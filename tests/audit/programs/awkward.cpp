// What an application may do that a recorder could spoil:   awkward STEP...
// Each step prints what it saw, which must be the same with and without the recorder.
#include <dirent.h>
#include <dlfcn.h>
#include <hip/hip_runtime.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mpi.h>
#include <rccl/rccl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

constexpr size_t BYTES = 64;
hipStream_t one, two;
int *a, *b, *pinned;

__global__ void count_up(int* value) { ++*value; }

__global__ void wait_for(volatile int* flag) {
  while (!*flag) usleep(1000);
}

void start() {
  if (one) return;
  hipStreamCreateWithFlags(&one, hipStreamNonBlocking);
  hipStreamCreateWithFlags(&two, hipStreamNonBlocking);
  hipMalloc(&a, BYTES), hipMalloc(&b, BYTES), hipHostMalloc(&pinned, BYTES);
}

int launch(int* value, hipStream_t stream = one) {
  hipLaunchKernelGGL(count_up, 1, 1, 0, stream, value);
  return hipStreamSynchronize(stream);
}

int race() {
  hipMemsetAsync(a, 1, BYTES, one);
  hipMemcpyAsync(b, a, BYTES, hipMemcpyDefault, two);
  return hipDeviceSynchronize();
}

int early_read() {
  hipMemsetAsync(pinned, 0, BYTES, one);
  return *(volatile int*)pinned * 0;
}

int reduce() {
  MPI_Init(nullptr, nullptr);
  hipMemsetAsync(a, 0, BYTES, one);
  MPI_Allreduce(MPI_IN_PLACE, a, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  hipStreamSynchronize(one);
  return MPI_Finalize();
}

int last_error() {
  hipMemsetAsync(a, 0, BYTES, (hipStream_t)&a);
  launch(a);
  return hipGetLastError();
}

int failed_launch() {
  int status = hipLaunchKernel((void*)start, 1, 1, nullptr, 0, one);
  hipGetLastError();
  launch(a);
  return status + hipGetLastError();
}

// Each bit is a library that seems to be there.
int probe() {
  void* program = dlopen(nullptr, RTLD_LAZY);
  int seen = 0;
  for (const char* name : {"hipMalloc", "cudaMalloc", "cuInit", "hsa_init"})
    for (void* scope : {program, RTLD_DEFAULT}) {
      bool found = dlsym(scope, name);
      seen = seen << 2 | found << 1 | !dlerror();
    }
  return seen;
}

int count_files() {
  DIR* folder = opendir("/proc/self/fd");
  int count = 0;
  while (readdir(folder)) count++;
  return closedir(folder), count;
}

int open_files() {
  int before = count_files();
  for (int n = 0; n < 4; n++) hipMemsetAsync(pinned + n, 0, sizeof(int), one);
  hipStreamSynchronize(one);
  return count_files() - before;
}

// The runtime's own function, past the recorder.
#define UNWRAPPED(name) \
  ((decltype(&name))((void* (*)(const char*))dlsym(RTLD_DEFAULT, "unwrapped"))(#name))

extern "C" void in_constructor() { launch(a); }

// The stand-in's first kernel on a stream needs the loader's lock itself.
int constructor() {
  void* arguments[] = {&a};
  stand_in::handle(count_up);
  UNWRAPPED(hipLaunchKernel)((void*)count_up, 1, 1, arguments, 0, one);
  hipStreamSynchronize(one);
  return !dlopen(getenv("PLUGIN"), RTLD_NOW);
}

// Open MPI unloads the components that it has tried, and the next library gets the same addresses.
int reuse_addresses() {
  for (const char* variable : {"COMPONENT", "LIBRARY"}) {
    void* library = dlopen(getenv(variable), RTLD_NOW);
    ((int (*)(void*, void*))dlsym(library, "clear"))(a, one);
    dlclose(library);
  }
  hipMemcpyAsync(b, a, BYTES, hipMemcpyDefault, two);
  return hipDeviceSynchronize();
}

int kernel_waits_for_host() {
  *pinned = 0;
  hipLaunchKernelGGL(wait_for, 1, 1, 0, two, (volatile int*)pinned);
  for (int n = 0; n < 3; n++) launch(a);
  *pinned = 1;
  return hipStreamSynchronize(two);
}

// Rank 1 joins the reduction only after rank 0 has launched a kernel behind it.
int kernel_waits_for_rank() {
  int rank;
  ncclUniqueId id;
  ncclComm_t comm;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) ncclGetUniqueId(&id);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclCommInitRank(&comm, 2, id, rank);
  if (rank == 1) MPI_Barrier(MPI_COMM_WORLD);
  ncclAllReduce(a, b, 1, ncclInt, ncclSum, comm, one);
  hipLaunchKernelGGL(count_up, 1, 1, 0, one, b);
  if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
  hipStreamSynchronize(one);
  ncclCommDestroy(comm);
  return MPI_Finalize();
}

int captured(decltype(&hipStreamBeginCapture) begin) {
  hipGraph_t graph;
  begin(one, hipStreamCaptureModeGlobal);
  hipLaunchKernelGGL(count_up, 1, 1, 0, one, a);
  if (begin == hipStreamBeginCapture)
    std::thread([] { hipLaunchKernelGGL(count_up, 1, 1, 0, two, b); }).join();
  return hipStreamEndCapture(one, &graph) + hipDeviceSynchronize();
}

int capture() { return captured(hipStreamBeginCapture); }
int unseen_capture() { return captured(UNWRAPPED(hipStreamBeginCapture)); }

// The recorder gives up its wait for the kernel, and that wait ends during the capture.
int kernel_ends_in_capture() {
  hipGraph_t graph;
  *pinned = 0;
  hipLaunchKernelGGL(wait_for, 1, 1, 0, two, (volatile int*)pinned);
  hipStreamBeginCapture(one, hipStreamCaptureModeGlobal);
  *pinned = 1;
  usleep(100000);
  return hipStreamEndCapture(one, &graph) + hipDeviceSynchronize();
}

int registered_then_unmapped() {
  void* memory = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  hipHostRegister(memory, 4096, 0);
  mmap(memory, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return launch(a) + hipHostUnregister(memory);
}

// As PETSc and Kokkos programs do.
int free_in_finalize() {
  auto free_it = [](MPI_Comm, int, void* memory, void*) { return int(hipHostFree(memory)); };
  int key, *memory;
  MPI_Init(nullptr, nullptr);
  hipHostMalloc(&memory, BYTES);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_it, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, memory);
  return MPI_Finalize() + launch(a);
}

int many_threads() {
  std::atomic<int> total = 0;
  std::vector<std::thread> threads;
  for (int n = 0; n < 16; n++)
    threads.emplace_back([&] {
      hipStream_t stream;
      hipStreamCreateWithFlags(&stream, hipStreamNonBlocking);
      for (int step = 0; step < 10; step++) {
        int* value;
        hipHostMalloc(&value, BYTES);
        hipMemsetAsync(value, 0, BYTES, stream);
        launch(value, stream);
        total += *value;
        hipHostFree(value);
        std::thread([] {}).detach();
      }
      hipStreamDestroy(stream);
    });
  for (auto& thread : threads) thread.join();
  return total;
}

int no_more_threads() {
  pthread_attr_t impossible;
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, 1ull << 60);
  pthread_setattr_default_np(&impossible);
  return launch(a);
}

int fork_and_exec() {
  int statuses = 0, status;
  for (bool exec : {false, true}) {
    if (fork() == 0) {
      if (exec) execl("/proc/self/exe", "awkward", "race", nullptr);
      for (int n = 0; n < 100; n++) hipSetDevice(0);
      exit(7);
    }
    wait(&status);
    statuses += WIFEXITED(status) ? WEXITSTATUS(status) : -100;
  }
  return statuses;
}

int limit_files(rlim_t bytes) {
  rlimit limit{bytes, bytes};
  return setrlimit(RLIMIT_FSIZE, &limit);
}

int many_calls() {
  for (int n = 0; n < 10000; n++) hipStreamSynchronize(one);
  return 0;
}

// As a container's default profile does.
int refuse_watchpoints() {
  sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  sock_fprog filter{4, rules};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &filter);
}

int small_files() { return limit_files(1 << 16); }
int tiny_files() { return limit_files(100); }
int be_killed() { return raise(SIGKILL); }

int give_up() {
  rlimit none{};
  setrlimit(RLIMIT_CORE, &none);
  abort();
}

#define STEP(name) {#name, name}
const std::pair<const char*, int (*)()> STEPS[] = {
    STEP(race),          STEP(early_read),       STEP(reduce),
    STEP(last_error),    STEP(failed_launch),    STEP(probe),
    STEP(open_files),    STEP(constructor),      STEP(kernel_waits_for_host),
    STEP(capture),       STEP(unseen_capture),   STEP(kernel_waits_for_rank),
    STEP(many_threads),  STEP(free_in_finalize), STEP(registered_then_unmapped),
    STEP(fork_and_exec), STEP(no_more_threads),  STEP(refuse_watchpoints),
    STEP(many_calls),    STEP(small_files),      STEP(tiny_files),
    STEP(be_killed),     STEP(give_up),          STEP(reuse_addresses),
    STEP(kernel_ends_in_capture)};

int main(int, char** words) {
  setlinebuf(stdout);
  while (*++words)
    for (auto [name, step] : STEPS) {
      if (strcmp(name, *words)) continue;
      if (step != tiny_files) start();
      printf("%s: %d\n", name, step());
    }
}
