// File calls on pinned memory, and the ways to open a file for writing:   files CASE
#include <fcntl.h>
#include <hip/hip_runtime.h>
#include <mpi.h>
#include <signal.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <thread>

extern "C" ssize_t __read_chk(int, void*, size_t, size_t);
extern "C" size_t __fread_chk(void*, size_t, size_t, size_t, FILE*);
extern "C" int __open_2(const char*, int);

constexpr size_t BYTES = 1 << 16;
char *pinned, plain[64];

void start() {
  hipHostMalloc(&pinned, BYTES);
  printf("%zu\n", size_t(pinned));
}

void calls() {
  start();
  int file = open("data", O_RDWR | O_CREAT, 0600);
  iovec parts[] = {{pinned, 4}, {plain, 4}, {pinned + 100, 50}};
  write(file, pinned + 1, 10);
  pwrite(file, pinned, 20, 0);
  write(file, plain, 5);
  pread64(file, pinned, 100, 0);
  preadv(file, parts, 3, 0);
  read(file, pinned, 2);
  __read_chk(file, pinned, 100, BYTES);
  read(file, pinned, 100);
  writev(file, parts, 3);
  FILE* stream = fdopen(file, "r+");
  rewind(stream);
  fread(pinned, 8, 2, stream);
  __fread_chk(pinned, BYTES, 1, 1000, stream);
  fwrite_unlocked(pinned, 4, 3, stream);
  std::ofstream("stream").write(pinned, BYTES);
}

void own_copy() {
  start();
  FILE* stream = fopen("data", "w");
  fputs("so that it has a buffer", stream);
  hipMemsetAsync(pinned, 0, 64, nullptr);
  fwrite(pinned, 1, 64, stream);
  hipDeviceSynchronize();
}

void errors() {
  start();
  printf("%zd ", read(-1, pinned, 1));
  printf("%d ", errno == EBADF);
  printf("%d ", open("no/such", O_WRONLY));
  printf("%d ", errno == ENOENT);
  errno = EDOM;
  write(creat("data", 0600), pinned, 1);
  printf("%d\n", errno == EDOM);
}

void cancel() {
  start();
  int ends[2];
  pipe(ends);
  std::thread reader([&] { read(ends[0], pinned, 1); });
  usleep(20000);
  pthread_cancel(reader.native_handle());
  reader.join();
}

void handler() {
  start();
  signal(SIGUSR1, [](int) { printf("%zd\n", write(creat("data", 0600), pinned, 8)); });
  raise(SIGUSR1);
}

void blocked_signals() {
  start();
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  write(creat("data", 0600), pinned, 8);
}

void opens() {
  for (int n = 0; n < 2000; n++) close(creat(("early" + std::to_string(n)).c_str(), 0600));
  open("old", O_WRONLY | O_TRUNC);
  MPI_Init(nullptr, nullptr);
  fopen("./old", "w");
  open("input", O_RDONLY);
  fopen("input", "r");
  __open_2("updated", O_RDWR);
  openat(open("sub", O_RDONLY), "at", O_WRONLY | O_CREAT, 0600);
  freopen("reopened", "w", fopen64("appended", "a"));
  std::ofstream stream("stream");
  rename("appended", "renamed");
  fopen("/dev/null", "w");
  fopen("__pycache__/module.pyc", "w");
  MPI_File file;
  MPI_File_open(MPI_COMM_SELF, "ufs:mpi", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
  MPI_File_close(&file);
  MPI_File_open(MPI_COMM_SELF, "input", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
  MPI_File_close(&file);
  MPI_Finalize();
}

const std::map<std::string, void (*)()> CASES = {
    {"calls", calls},     {"own_copy", own_copy}, {"errors", errors},           {"cancel", cancel},
    {"handler", handler}, {"opens", opens},       {"blocked", blocked_signals},
};

int main(int, char** words) { CASES.at(words[1])(); }
