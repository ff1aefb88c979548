// Each kernel's name and the sizes of its arguments.
#pragma once
#include <cxxabi.h>

#include <condition_variable>
#include <memory>

#include "call.h"
#include "code_objects.h"

namespace recorder {

struct Kernel {
  uint32_t number;
  std::optional<std::vector<uint32_t>> sizes;
  std::string name;
  uint64_t unloads;  // `driver_unloads` when its handle was last looked up
};

// After CUDA's driver has unloaded a module, a known handle may belong to another kernel.
inline std::atomic<uint64_t> driver_unloads{0};

struct CodeObject {
  const char* image = nullptr;  // until it has been read
  Signatures signatures;
  std::once_flag once;

  std::optional<std::vector<uint32_t>> sizes(const std::string& name) {
    read();
    auto found = signatures.find(name);
    return found == signatures.end() ? std::nullopt : std::optional(found->second);
  }

  void read() {
    std::call_once(once, [&] { if (image) read_code_object(image, signatures); });
  }
};

class Kernels {
 public:
  // The compiler's wrapper has the image behind a magic number and a version.
  void add_fat_binary(Word handle, const char* wrapper) {
    add_image(handle, load<const char*>(wrapper + 8));
  }

  // The application may free a module's image as soon as it is loaded.
  void add_module(Word handle, const char* image) { add_image(handle, image)->read(); }

  void add_function(Word function, Word code_object, const char* name) {
    Lock lock;
    declared[function] = {name, code_objects[code_object]};
    known.erase(function);
  }

  void add_cuda_handle(Word kernel, Word function) {
    Lock lock;
    host_functions[kernel] = function;
  }

  const Kernel& find(Call& call, Word function, bool of_module) {
    Declared it;
    Word host_function = function;
    Kernel* before = nullptr;
    uint64_t unloads = driver_unloads;
    {
      Lock lock;
      if (auto found = known.find(function); found != known.end()) before = found->second;
      if (before && (!of_module || before->unloads == unloads)) return *before;
      if (declared.count(function)) it = declared[function];
      if (host_functions.count(function)) host_function = host_functions[function];
    }
    Answer answer{it.name, it.owner ? it.owner->sizes(it.name) : std::nullopt};
    if (is_drivers_name(call.function.name))
      answer = the<DriverQueries>().ask(function);
    else if (it.name.empty())
      answer = ask(call, host_function, of_module);
    if (Lock lock; before && before->name == answer.name && before->sizes == answer.sizes) {
      before->unloads = unloads;
      return *before;
    }
    auto* kernel = new Kernel{0, answer.sizes, answer.name, unloads};
    const std::string& name = kernel->name;
    char* plain = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr);
    Lock lock;
    record("kernel", kernel->number = ++count, plain && name[0] == '_' ? plain : name);
    free(plain);
    return *(known[function] = kernel);
  }

 private:
  struct Declared {
    std::string name;
    std::shared_ptr<CodeObject> owner;
  };

  struct Answer {
    std::string name;
    std::optional<std::vector<uint32_t>> sizes;
  };

  std::shared_ptr<CodeObject> add_image(Word handle, const char* image) {
    auto it = std::make_shared<CodeObject>();
    it->image = image;
    Lock lock;
    return code_objects[handle] = it;
  }

  // Queries the runtime on another thread, so that a failure does not become this one's last error.
  // The wait has a limit: this thread may hold the loader's lock, which the query needs.
  static Answer ask(Call& call, Word function, bool of_module) {
    constexpr std::chrono::seconds LIMIT{3};
    struct Query {
      std::mutex mutex;
      std::condition_variable answered;
      std::optional<Answer> answer;
    };
    const Queries& queries = the<Queries>();
    auto query = std::make_shared<Query>();
    bool started = start_thread([=, &queries, api = call.function.api, gpu = call.thread->device] {
      Answer answer = api == HIP ? queries.hip(function, of_module) : queries.cuda(function, gpu);
      std::lock_guard<std::mutex> lock(query->mutex);
      query->answer = answer;
      query->answered.notify_one();
    });
    std::unique_lock<std::mutex> lock(query->mutex);
    if (started) query->answered.wait_for(lock, LIMIT, [&] { return query->answer.has_value(); });
    return query->answer.value_or(Answer());
  }

  // CUDA's two questions about a kernel. It has answered the first since 12.3, and both since 12.4.
  struct CudaQueries {
    Symbol<int, const char**, Word> get_name;
    Symbol<int, Word, size_t, size_t*, size_t*> parameter;

    explicit CudaQueries(const std::string& prefix)
        : get_name(prefix + "GetName"), parameter(prefix + "GetParamInfo") {}

    Answer ask(Word function) const {
      constexpr int PAST_THE_LAST = 1;
      const char* name = nullptr;
      if (!get_name || get_name(&name, function) || !name) return {};
      if (!parameter) return {name, {}};
      std::vector<uint32_t> sizes;
      size_t offset, size;
      int status;
      while (!(status = parameter(function, sizes.size(), &offset, &size))) sizes.push_back(size);
      return {name, status == PAST_THE_LAST ? std::optional(sizes) : std::nullopt};
    }
  };

  // The driver launches a CUfunction or a CUkernel, and each has its own queries.
  struct DriverQueries {
    CudaQueries of_function{"cuFunc"}, of_kernel{"cuKernel"};

    Answer ask(Word handle) const {
      if (!handle) return {};
      Answer answer = of_function.ask(handle);
      if (answer.sizes) return answer;
      Answer other = of_kernel.ask(handle);
      return other.name.empty() ? answer : other;
    }
  };

  struct Queries {
    Symbol<const char*, Word> by_handle{"hipKernelNameRef"};
    Symbol<const char*, Word, Stream> by_address{"hipKernelNameRefByPtr"};
    Symbol<int, int> set_device{"cudaSetDevice"};
    CudaQueries of_cuda{"cudaFunc"};

    Answer hip(Word function, bool of_module) const {
      if (!function || !by_handle || !by_address) return {};
      const char* name = of_module ? by_handle(function) : by_address(function, NULL_STREAM);
      return {name ? name : "", {}};
    }

    Answer cuda(Word function, int device) const {
      return !of_cuda.get_name || set_device(device) ? Answer() : of_cuda.ask(function);
    }
  };

  std::unordered_map<Word, std::shared_ptr<CodeObject>> code_objects;
  std::unordered_map<Word, Declared> declared;
  std::unordered_map<Word, Word> host_functions;
  std::unordered_map<Word, Kernel*> known;
  uint32_t count = 0;
};

}  // namespace recorder
