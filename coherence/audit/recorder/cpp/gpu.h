// The recorder's own calls to the GPU. Each returns 0 if it succeeds.
#pragma once
#include "modules.h"

namespace recorder {

// Make it on an application's thread: that one may hold the loader's lock while another calls.
struct Gpu {
  using Callback = void (*)(Stream, int, void*);

  Symbol<int, int> set_device{runtime_name("SetDevice")};
  Symbol<int> synchronize{runtime_name("DeviceSynchronize")};
  Symbol<int, Stream*, unsigned, int> create_stream{runtime_name("StreamCreateWithPriority")};
  Symbol<int, Stream> finish{runtime_name("StreamSynchronize")};
  Symbol<int, Stream, int*> is_capturing{runtime_name("StreamIsCapturing")};
  Symbol<int, Stream, Callback, void*, unsigned> add_callback{runtime_name("StreamAddCallback")};
  Symbol<int, Word, Word, size_t, int, Stream> copy{runtime_name("MemcpyAsync")};
  Symbol<int, Word, size_t, Word, size_t, size_t, size_t, int, Stream> copy_2d{
      runtime_name("Memcpy2DAsync")};
  Symbol<int, void*, size_t, unsigned> pin{runtime_name("HostRegister")};
  Symbol<int, void*> unpin{runtime_name("HostUnregister")};
};

}  // namespace recorder
