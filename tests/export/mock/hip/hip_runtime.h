// Enough of HIP to run a reproducer on the CPU: a block is one thread, and a stream a chain of them.
// MOCK=no-gpu, one-gpu, hidden-memory, early-sync, blocking-memset, rocm-5, lost-edge,
// early-host-function, swapped-rows, fast-clock or lazy-gpu changes it.
#pragma once
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#define HIP_VERSION_MAJOR 6
#define __global__
#define __device__
#define __shared__ static thread_local
#define __syncthreads()
#define __threadfence_system() std::atomic_thread_fence(std::memory_order_seq_cst)
#define __builtin_amdgcn_s_sleep(n) usleep(50)
inline thread_local struct Dim { unsigned x; } threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};
template <class T> void atomicAdd(T* p, T v) { *p += v; }
inline void atomicMin(unsigned* p, unsigned v) { *p = std::min(*p, v); }
inline void atomicMax(unsigned* p, unsigned v) { *p = std::max(*p, v); }
inline long long clock_rate = 1;
inline long long wall_clock64() { return std::chrono::steady_clock::now().time_since_epoch().count() / 10 * clock_rate; }

enum hipError_t { hipSuccess, hipErrorNoDevice = 100, hipErrorInvalidDevice, hipErrorNotFound = 500,
                  hipErrorNotReady = 600, hipErrorPeerAccessAlreadyEnabled = 704, hipErrorStreamCaptureUnjoined = 904 };
enum { hipMemcpyHostToHost, hipMemcpyHostToDevice, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice,
       hipMemcpyDefault, hipHostMallocCoherent, hipHostMallocNonCoherent, hipDeviceMallocFinegrained,
       hipHostRegisterPortable, hipHostRegisterMapped, hipStreamDefault, hipStreamNonBlocking,
       hipEventDisableTiming, hipEventInterprocess, hipEventReleaseToSystem, hipEventReleaseToDevice,
       hipIpcMemLazyEnablePeerAccess, hipMemPoolAttrReleaseThreshold, hipDeviceAttributeIsLargeBar,
       hipMemAttachGlobal, hipDeviceAttributePageableMemoryAccess, hipDeviceMallocUncached,
       hipEventDisableSystemFence, hipStreamCaptureModeThreadLocal };

namespace mock {
inline bool is(std::string what) { return getenv("MOCK") && what == getenv("MOCK"); }
using Done = std::shared_ptr<std::atomic<bool>>;
// A lazy GPU starts its work only once the host waits for something, or asks.
inline std::atomic<int> issued, demanded;
inline thread_local bool on_gpu;
inline void demand() { if (!on_gpu) demanded = issued.load(); }
inline void wait(Done done) { for (demand(); !*done;) usleep(20); }
inline Done done(bool already) { return std::make_shared<std::atomic<bool>>(already); }
struct Node { std::function<void()> work; std::set<int> after; };
using Graph = std::vector<Node>;
struct Capture { Graph* graph; std::set<int> nodes; };  // that come before a stream's next work, or an event
struct Stream { int device; bool blocking; Done tail = done(true); Capture capture = {}; };
struct Event { std::atomic<int> recorded, reached[256]; };  // records may be reached in any order
struct Block { size_t size; int file; char* real; };
struct Shared { int pid, file; size_t size; };
struct Freed { void* address; size_t size; Done done; };
inline std::recursive_mutex mutex;
inline std::list<Stream> streams{{0, true}, {1, true}, {0, true}, {1, true}};
inline std::map<char*, Block> blocks;
inline std::list<Freed> pool;
inline std::map<Event*, Capture> captured;
inline thread_local int device;
inline thread_local hipError_t last;
inline hipError_t fail(hipError_t error) { return last = error; }

inline Stream* find(Stream* s) { return (size_t)s > 2 ? s : &*std::next(streams.begin(), (size_t)s + device); }

inline std::vector<Done> ahead_of(Stream* s) {
  std::lock_guard lock(mutex);
  Stream *own = find(s), *null = &*std::next(streams.begin(), own->device);
  std::vector<Done> ahead{own->tail};
  for (Stream& other : streams)
    if (other.device == own->device && other.blocking && own->blocking && (own == null || &other == null))
      ahead.push_back(other.tail);
  return ahead;
}

inline Done start(std::vector<Done> ahead, std::function<void()> work) {
  Done own = done(false);
  std::thread([=, number = is("lazy-gpu") ? ++issued : 0] {
    for (on_gpu = true; demanded < number;) usleep(20);
    for (Done each : ahead) wait(each);
    work(), *own = true;
  }).detach();
  return own;
}

inline hipError_t enqueue(Stream* s, std::function<void()> work) {
  std::lock_guard lock(mutex);
  if (auto& [graph, nodes] = find(s)->capture; graph) graph->push_back({work, nodes}), nodes.insert(graph->size() - 1);
  else find(s)->tail = start(ahead_of(s), work);
  return hipSuccess;
}

inline char* map(int file, size_t size, int access = PROT_READ | PROT_WRITE) {
  return (char*)mmap(nullptr, size, access, MAP_SHARED, file, 0);
}

inline hipError_t allocate(void** address, size_t size, bool on_device) {
  int file = memfd_create("mock", 0);
  if (ftruncate(file, size)) abort();
  char* real = map(file, size);
  *address = on_device && is("hidden-memory") ? map(file, size, PROT_NONE) : real;
  std::lock_guard lock(mutex);
  blocks[(char*)*address] = {size, file, real};
  return hipSuccess;
}

// The address at which the "GPU" sees this memory.
template <class T> T real(T value) { return value; }
template <class T> T* real(T* p) {
  std::lock_guard lock(mutex);
  for (auto& [base, block] : blocks)
    if (base <= (char*)p && (char*)p < base + block.size) return (T*)(block.real + ((char*)p - base));
  return p;
}

inline bool on_device(const void* p) { return blocks.count((char*)p); }
inline hipError_t share(Shared* out, void* p) {
  *out = {getpid(), blocks.at((char*)p).file, blocks.at((char*)p).size};
  return hipSuccess;
}
inline hipError_t attach(void** out, Shared s) {
  *out = map(open(("/proc/" + std::to_string(s.pid) + "/fd/" + std::to_string(s.file)).c_str(), O_RDWR), s.size);
  return hipSuccess;
}

// What the tests turn kernel<<<blocks, threads, 0, stream>>>(...) into.
template <class Kernel> auto launch(Kernel kernel, int blocks, int, int, Stream* s) {
  return [=](auto... arguments) {
    enqueue(s, [blocks, block = std::bind(kernel, real(arguments)...)] {
      for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) block();
    });
    if (clock_rate > 1) wait(find(s)->tail);  // its time runs out before the host goes on
  };
}
}  // namespace mock

using hipStream_t = mock::Stream*;
using hipEvent_t = mock::Event*;
using hipGraph_t = mock::Graph*;
using hipGraphExec_t = mock::Graph*;
using hipIpcMemHandle_t = mock::Shared;
using hipIpcEventHandle_t = mock::Shared;
using hipMemPool_t = int;
using hipModule_t = std::string*;
using hipFunction_t = std::string*;
struct hipDeviceProp_t { char gcnArchName[8] = "gfx90a"; };
#define hipStreamPerThread ((hipStream_t)2)
#define API inline hipError_t
#define DOES(...) { __VA_ARGS__; return hipSuccess; }

API hipGetLastError() { hipError_t error = mock::last; mock::last = hipSuccess; return error; }
inline const char* hipGetErrorName(hipError_t) { return "hipErrorOfTheMock"; }
API hipGetDeviceCount(int* n) { *n = mock::is("one-gpu") ? 1 : 2; return mock::is("no-gpu") ? hipErrorNoDevice : hipSuccess; }
API hipSetDevice(int n) { if (n < 0 || n > 1) return mock::fail(hipErrorInvalidDevice); mock::device = n; return hipSuccess; }
API hipGetDeviceProperties(hipDeviceProp_t*, int) DOES()
API hipDeviceGetAttribute(int* value, int what, int)
  DOES(if (mock::is("rocm-5") && what == hipDeviceAttributeIsLargeBar) return mock::fail(hipErrorInvalidDevice); *value = 1)
API hipDeviceGetPCIBusId(char* id, int size, int n) DOES(snprintf(id, size, "0000:0%d:00.0", n))
API hipDeviceCanAccessPeer(int* can, int, int) DOES(*can = 1)
API hipDeviceEnablePeerAccess(int, int) DOES()

API hipStreamCreateWithFlags(hipStream_t* s, int flags)
  DOES(*s = &mock::streams.emplace_back(mock::Stream{mock::device, flags == hipStreamDefault});
       if (mock::is("fast-clock")) clock_rate = 10000)  // after the gate was timed
API hipStreamDestroy(hipStream_t s) DOES(mock::streams.remove_if([=](auto& each) { return &each == s; }))
API hipStreamSynchronize(hipStream_t s) DOES(if (!mock::is("early-sync")) for (auto done : mock::ahead_of(s)) mock::wait(done))
API hipStreamQuery(hipStream_t s) {
  mock::demand(), usleep(20);
  for (auto done : mock::ahead_of(s)) if (!*done) return hipErrorNotReady;
  return hipSuccess;
}
API hipDeviceSynchronize() DOES(for (auto& s : mock::streams) if (s.device == mock::device) mock::wait(s.tail))
API hipEventCreateWithFlags(hipEvent_t* e, unsigned) { return mock::allocate((void**)e, sizeof **e, false); }
API hipEventRecord(hipEvent_t e, hipStream_t s) {
  if (mock::find(s)->capture.graph) DOES(mock::captured[e] = mock::find(s)->capture)
  return mock::enqueue(s, [e, n = ++e->recorded] { e->reached[n % 256] = n; });
}
API hipEventQuery(hipEvent_t e) { mock::demand(), usleep(20); return e->reached[e->recorded % 256] < e->recorded ? hipErrorNotReady : hipSuccess; }
API hipEventSynchronize(hipEvent_t e) DOES(while (hipEventQuery(e)) {})
API hipStreamWaitEvent(hipStream_t s, hipEvent_t e, int) {
  if (!mock::captured.count(e)) return mock::enqueue(s, [e, n = e->recorded.load()] { while (e->reached[n % 256] < n) usleep(20); });
  auto [graph, nodes] = mock::captured[e];
  s->capture.graph = graph;
  if (!mock::is("lost-edge") || !s->capture.nodes.empty()) s->capture.nodes.merge(nodes);  // that of a fork
  return hipSuccess;
}
API hipLaunchHostFunc(hipStream_t s, void (*function)(void*), void* data) {
  if (!mock::is("early-host-function")) return mock::enqueue(s, std::bind(function, data));
  return mock::enqueue(s, [=] { std::thread(function, data).detach(), usleep(20000); });
}

API hipStreamBeginCapture(hipStream_t s, int) DOES(s->capture = {new mock::Graph, {}})
API hipStreamEndCapture(hipStream_t s, hipGraph_t* graph) {
  if (s->capture.nodes.size() < s->capture.graph->size()) return hipErrorStreamCaptureUnjoined;
  *graph = s->capture.graph, mock::captured.clear();
  for (auto& each : mock::streams) each.capture = {};
  return hipSuccess;
}
API hipGraphInstantiateWithFlags(hipGraphExec_t* exec, hipGraph_t graph, int) DOES(*exec = new mock::Graph(*graph))
API hipGraphDestroy(hipGraph_t graph) DOES(delete graph)
API hipGraphExecDestroy(hipGraphExec_t exec) DOES(delete exec)
API hipGraphLaunch(hipGraphExec_t exec, hipStream_t s) {
  std::vector<mock::Done> started;
  for (auto& [work, after] : *exec) {
    auto ahead = mock::ahead_of(s);
    for (int n : after) ahead.push_back(started[n]);
    started.push_back(mock::start(ahead, work));
  }
  mock::find(s)->tail = mock::start(started, [] {});
  return hipSuccess;
}

API hipMalloc(void** p, size_t n) { return mock::allocate(p, n, true); }
API hipExtMallocWithFlags(void** p, size_t n, int) { return hipMalloc(p, n); }
API hipMallocManaged(void** p, size_t n, int) { return mock::allocate(p, n, false); }
API hipHostMalloc(void** p, size_t n, int) DOES(*p = malloc(n))
API hipHostRegister(void*, size_t, int) DOES()
API hipHostUnregister(void*) DOES()
API hipHostGetDevicePointer(void** mapped, void* p, int) DOES(*mapped = p)
API hipHostFree(void* p) DOES(hipDeviceSynchronize(), free(p))
API hipFree(void* p) {
  hipDeviceSynchronize();
  mock::Block block = mock::blocks.at((char*)p);
  mock::blocks.erase((char*)p), munmap(p, block.size), close(block.file);
  return hipSuccess;
}
API hipEventDestroy(hipEvent_t e) { return hipFree(e); }
API hipDeviceGetDefaultMemPool(hipMemPool_t* pool, int) DOES(*pool = 0)
API hipMemPoolSetAttribute(hipMemPool_t, int, void*) DOES()
API hipFreeAsync(void* p, hipStream_t s) DOES(mock::pool.push_front({p, mock::blocks.at((char*)p).size, mock::find(s)->tail}))
API hipMallocAsync(void** p, size_t n, hipStream_t s) {
  if (mock::pool.empty() || mock::pool.front().size != n) return hipMalloc(p, n);
  mock::Freed freed = mock::pool.front();
  mock::pool.pop_front(), *p = freed.address;
  return mock::enqueue(s, [=] { mock::wait(freed.done); });
}

API hipMemsetAsync(void* p, int byte, size_t n, hipStream_t s) { return mock::enqueue(s, std::bind(memset, mock::real(p), byte, n)); }
API hipMemset(void* p, int byte, size_t n) DOES(hipMemsetAsync(p, byte, n, nullptr); if (!mock::on_device(p) || mock::is("blocking-memset")) mock::wait(mock::find(nullptr)->tail))
API hipMemcpyAsync(void* to, void* of, size_t n, int, hipStream_t s) { return mock::enqueue(s, std::bind(memcpy, mock::real(to), mock::real(of), n)); }
API hipMemcpy(void* to, void* of, size_t n, int kind)
  DOES(hipMemcpyAsync(to, of, n, kind, nullptr); if (kind != hipMemcpyDeviceToDevice) mock::wait(mock::find(nullptr)->tail))
API hipMemset2DAsync(unsigned char* p, size_t pitch, int byte, size_t width, size_t rows, hipStream_t s) {
  return mock::enqueue(s, [=, p = mock::real(p)] { for (size_t n = 0; n < rows; n++) memset(p + n * pitch, byte, width); });
}
API hipMemset2D(unsigned char* p, size_t pitch, int byte, size_t width, size_t rows) { return hipMemset2DAsync(p, pitch, byte, width, rows, nullptr); }
API hipMemcpy2DAsync(unsigned char* to, size_t to_pitch, unsigned char* of, size_t of_pitch, size_t width, size_t rows, int, hipStream_t s) {
  return mock::enqueue(s, [=, to = mock::real(to), of = mock::real(of)] {
    for (size_t n = 0; n < rows; n++)
      memcpy(to + n * to_pitch, of + (mock::is("swapped-rows") && n + 2 >= rows ? 2 * rows - 3 - n : n) * of_pitch, width);
  });
}
API hipMemcpy2D(unsigned char* to, size_t to_pitch, unsigned char* of, size_t of_pitch, size_t width, size_t rows, int kind)
  DOES(hipMemcpy2DAsync(to, to_pitch, of, of_pitch, width, rows, kind, nullptr); mock::wait(mock::find(nullptr)->tail))
API hipMemcpyPeerAsync(void* to, int, void* of, int, size_t n, hipStream_t s) { return hipMemcpyAsync(to, of, n, 0, s); }
API hipMemcpyPeer(void* to, int, void* of, int, size_t n) { return hipMemcpyAsync(to, of, n, 0, nullptr); }

API hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* p) { return mock::share(handle, p); }
API hipIpcOpenMemHandle(void** p, hipIpcMemHandle_t handle, int) { return mock::attach(p, handle); }
API hipIpcCloseMemHandle(void*) DOES()
API hipIpcGetEventHandle(hipIpcEventHandle_t* handle, hipEvent_t e) { return mock::share(handle, e); }
API hipIpcOpenEventHandle(hipEvent_t* e, hipIpcEventHandle_t handle) { return mock::attach((void**)e, handle); }

// A code object is its source.
API hipModuleLoadData(hipModule_t* module, const void* image) DOES(*module = new std::string((const char*)image))
API hipModuleUnload(hipModule_t) DOES(hipDeviceSynchronize())
API hipModuleGetFunction(hipFunction_t* f, hipModule_t module, const char* name) {
  return (*f = module)->find(name) == std::string::npos ? mock::fail(hipErrorNotFound) : hipSuccess;
}
API hipModuleLaunchKernel(hipFunction_t f, int, int, int, int, int, int, int, hipStream_t s, void** with, void**) {
  auto number = [&](int n) { return *(unsigned*)with[n]; };
  unsigned start = number(1), stop = number(2), word = number(f->find("= word1") == std::string::npos ? 3 : 4);
  char* buffer = mock::real(*(char**)with[0]);
  return mock::enqueue(s, [=] { for (unsigned n = start; n < stop; n++) buffer[n] = word >> n % 4 * 8; });
}
