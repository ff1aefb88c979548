// Each kernel's name and the sizes of its arguments.
#pragma once
#include <cxxabi.h>

#include <memory>
#include <thread>

#include "call.h"
#include "code_objects.h"

namespace recorder {

struct Kernel {
  uint32_t number;
  std::optional<std::vector<uint32_t>> sizes;
};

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
    std::call_once(once, [&] { image ? read_code_object(image, signatures) : void(); });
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
    {
      Lock lock;
      if (auto found = known.find(function); found != known.end()) return *found->second;
      if (declared.count(function)) it = declared[function];
      if (host_functions.count(function)) host_function = host_functions[function];
    }
    auto* kernel = new Kernel{0, it.home ? it.home->sizes(it.name) : std::nullopt};
    // On another thread, since a query that fails would be this one's last error.
    if (it.name.empty())
      std::thread([&] {
        Inside inside;
        it.name = call.function.api == HIP ? hip_name(function, of_module)
                                           : ask_cuda(host_function, call.thread->device, *kernel);
      }).join();
    char* plain = abi::__cxa_demangle(it.name.c_str(), nullptr, nullptr, nullptr);
    Lock lock;
    record("kernel", kernel->number = ++count, plain && it.name[0] == '_' ? plain : it.name);
    free(plain);
    return *(known[function] = kernel);
  }

 private:
  struct Declared {
    std::string name;
    std::shared_ptr<CodeObject> home;
  };

  std::shared_ptr<CodeObject> add_image(Word handle, const char* image) {
    auto it = std::make_shared<CodeObject>();
    it->image = image;
    Lock lock;
    return code_objects[handle] = it;
  }

  static std::string hip_name(Word function, bool of_module) {
    static Symbol<const char*, Word> by_handle("hipKernelNameRef");
    static Symbol<const char*, Word, Stream> by_address("hipKernelNameRefByPtr");
    if (!function || !by_handle || !by_address) return "";
    const char* name = of_module ? by_handle(function) : by_address(function, NULL_STREAM);
    return name ? name : "";
  }

  static std::string ask_cuda(Word function, int device, Kernel& kernel) {
    constexpr int PAST_THE_LAST = 1;  // cudaErrorInvalidValue
    static Symbol<int, int> set_device("cudaSetDevice");
    static Symbol<int, const char**, Word> get_name("cudaFuncGetName");
    static Symbol<int, Word, size_t, size_t*, size_t*> parameter("cudaFuncGetParamInfo");
    const char* name;
    if (!get_name || !parameter || set_device(device) || get_name(&name, function)) return "";
    std::vector<uint32_t> sizes;
    size_t offset, size;
    int status;
    while (!(status = parameter(function, sizes.size(), &offset, &size))) sizes.push_back(size);
    if (status == PAST_THE_LAST) kernel.sizes = sizes;
    return name;
  }

  std::unordered_map<Word, std::shared_ptr<CodeObject>> code_objects;
  std::unordered_map<Word, Declared> declared;
  std::unordered_map<Word, Word> host_functions;
  std::unordered_map<Word, const Kernel*> known;
  uint32_t count = 0;
};

}  // namespace recorder
