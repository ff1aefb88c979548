// Work that a recorder could miss:   unseen STEP...
// A step is one of those below, or else a function of the library $MODULE.
#include <dlfcn.h>
#include <hip/hip_runtime.h>
#include <link.h>
#include <mpi.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <map>
#include <string>

constexpr int BYTES = 64, MANY = 3000, APART = 8192;
hipStream_t one, two;
char *a, *b, host[BYTES];
__device__ char symbol[BYTES];
int flags = RTLD_LAZY;
void* module;
MPI_Request request;

struct Pointers {
  char* each[100];
};

__global__ void count_up(char* value) { ++*value; }
__global__ void count_last(Pointers all) { ++*all.each[99]; }

void gpu() {
  hipStreamCreateWithFlags(&one, hipStreamNonBlocking);
  hipStreamCreateWithFlags(&two, hipStreamNonBlocking);
  hipMalloc(&a, BYTES), hipMalloc(&b, BYTES);
}

void send(char* buffer) {
  MPI_Sendrecv(buffer, BYTES, MPI_BYTE, 0, 0, host, BYTES, MPI_BYTE, 0, 0, MPI_COMM_SELF,
               MPI_STATUS_IGNORE);
}

int rank() {
  int number;
  MPI_Comm_rank(MPI_COMM_WORLD, &number);
  return number;
}

void many_pointers() {
  Pointers all;
  for (char*& it : all.each) hipMalloc(&it, 1 << 20);
  hipLaunchKernelGGL(count_last, 1, 1, 0, one, all);
  send(all.each[99]);
}

void many_ranges(char* pool) {
  char* late = pool + MANY * 3 / 4 * APART;
  for (int n = 0; n < MANY; n++) send(pool + n * APART);
  hipLaunchKernelGGL(count_up, 1, 1, 0, one, late);
  send(late);
}

void many_device_ranges() {
  hipMalloc(&a, MANY * APART);
  many_ranges(a);
}

void early_receive() {
  static char buffer[BYTES];
  MPI_Recv_init(buffer, BYTES, MPI_BYTE, 0, 1, MPI_COMM_SELF, &request);
  gpu();
  hipHostRegister(buffer, BYTES, 0);
  hipMemcpyAsync(a, buffer, BYTES, hipMemcpyDefault, one);
  MPI_Start(&request);
  MPI_Send(host, BYTES, MPI_BYTE, 0, 1, MPI_COMM_SELF);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

void copy_to_unseen_memory() {
  hipGetSymbolAddress((void**)&b, symbol);
  hipMemcpyAsync(b, a, BYTES, hipMemcpyDefault, one);
  send(b);
}

// HIP finishes this copy before it returns.
void copy_to_pageable_memory() {
  static char buffer[BYTES];
  hipMemcpy(buffer, a, BYTES, hipMemcpyDefault);
  send(buffer);
}

void write_file(char* buffer, bool split = false) {
  MPI_File file;
  MPI_File_open(MPI_COMM_SELF, getenv("FILE"), MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL,
                &file);
  if (split) {
    MPI_File_write_all_begin_c(file, buffer, BYTES, MPI_BYTE);
    MPI_File_write_all_end(file, buffer, MPI_STATUS_IGNORE);
    hipMemsetAsync(buffer, 0, BYTES, one);
  } else {
    MPI_File_write_at_all(file, 0, buffer, BYTES, MPI_BYTE, MPI_STATUS_IGNORE);
  }
  MPI_File_close(&file);
}

// As Darshan does.
void log_in_finalize() {
  int key;
  auto log = [](MPI_Comm, int, void*, void*) { return write_file(host), 0; };
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, log, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

void pack() {
  int position = 0;
  MPI_Pack(a, BYTES, MPI_BYTE, host, BYTES, &position, MPI_COMM_SELF);
}

void partitioned() {
  MPI_Psend_init(a, 1, BYTES, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, &request);
}

// The parent waits, and the child does the remaining steps.
void in_child() {
  if (!fork()) return;
  wait(nullptr);
  MPI_Finalize();
  exit(0);
}

// Another thread hangs with one of the loader's locks.
std::atomic<bool> hangs;
extern "C" void in_constructor() {
  hangs = true;
  pause();
}

void hang(void (*work)()) {
  rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  alarm(30);
  std::thread(work).detach();
  while (!hangs) usleep(1000);
}

void hang_in_loader() {
  hang([] { dl_iterate_phdr([](dl_phdr_info*, size_t, void*) { return in_constructor(), 0; }, 0); });
}

// For a library that wraps MPI_Init.
void (*in_init)();
extern "C" void on_init() {
  if (in_init) in_init();
}

const std::map<std::string, void (*)()> STEPS = {
    {"gpu", gpu},
    {"init", [] { MPI_Init(nullptr, nullptr); }},
    {"finalize", [] { hipDeviceSynchronize(), MPI_Finalize(); }},
    {"rank_1_is_done", [] { if (rank() == 1) MPI_Finalize(), exit(0); }},
    {"memset", [] { hipMemsetAsync(a, 0, BYTES, one); }},
    {"copy", [] { hipMemcpyAsync(b, a, BYTES, hipMemcpyDefault, two), hipDeviceSynchronize(); }},
    {"deepbind", [] { flags |= RTLD_DEEPBIND; }},
    {"unload", [] { dlclose(module); }},
    {"mpi_abort", [] { MPI_Abort(MPI_COMM_WORLD, 7); }},
    {"exit", [] { exit(3); }},
    {"_exit", [] { _exit(0); }},
    {"kill", [] { raise(SIGKILL); }},
    {"many_calls", [] { for (int n = 0; n < 100; n++) hipStreamSynchronize(two); }},
    {"pool_in_init", [] { in_init = gpu; }},
    {"launch", [] { hipLaunchKernelGGL(count_up, 1, 1, 0, one, a), send(a); }},
    {"abort", abort},
    {"assert", [] { assert(!hangs); }},
    {"hang_in_dlopen", [] { hang([] { dlopen(getenv("PLUGIN"), RTLD_NOW); }); }},
    {"hang_in_loader", hang_in_loader},
    {"many_pointers", many_pointers},
    {"many_device_ranges", many_device_ranges},
    {"many_host_ranges", [] { many_ranges(new char[MANY * APART]()); }},
    {"early_receive", early_receive},
    {"copy_to_unseen_memory", copy_to_unseen_memory},
    {"copy_to_pageable_memory", copy_to_pageable_memory},
    {"write_file", [] { write_file(a); }},
    {"split_write", [] { write_file(a, true); }},
    {"log_in_finalize", log_in_finalize},
    {"pack", pack},
    {"partitioned", partitioned},
    {"in_child", in_child},
};

int main(int, char** words) {
  while (*++words) {
    if (STEPS.count(*words)) {
      STEPS.at(*words)();
      continue;
    }
    module = dlopen(getenv("MODULE"), flags);
    ((void (*)(void*, void*))dlsym(module, *words))(a, one);
  }
}
