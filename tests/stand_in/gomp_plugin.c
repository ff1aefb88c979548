// A device for GCC 12's libgomp, with memory of its own. It runs no kernel, and copies at once.
#include <stdlib.h>
#include <string.h>

#define DEFINE(type, name, parameters, code) \
  type GOMP_OFFLOAD_##name parameters { code; }
#define GIVES(name, value) DEFINE(long, name, (void), return value)
#define COPIES(name) \
  DEFINE(int, name, (int device, void *to, void *from, size_t n), memcpy(to, from, n); return 1)

enum { OPENMP = 4, OPENACC = 8, NVIDIA = 5 };

GIVES(version, 1) GIVES(get_caps, OPENMP | OPENACC) GIVES(get_type, NVIDIA)
GIVES(get_num_devices, 1) GIVES(init_device, 1) GIVES(fini_device, 1) GIVES(load_image, 0)
GIVES(unload_image, 1) GIVES(run, 1) GIVES(openacc_exec, 1) GIVES(openacc_async_exec, 1)
GIVES(openacc_create_thread_data, 1) GIVES(openacc_destroy_thread_data, 1)
GIVES(openacc_async_destruct, 1) GIVES(openacc_async_test, 1) GIVES(openacc_async_synchronize, 1)
GIVES(openacc_async_serialize, 1) GIVES(openacc_get_property, 1) GIVES(openacc_cuda_set_stream, 1)
GIVES(openacc_cuda_get_current_device, 1) GIVES(openacc_cuda_get_current_context, 1)

COPIES(dev2host) COPIES(host2dev) COPIES(dev2dev)
COPIES(openacc_async_dev2host) COPIES(openacc_async_host2dev)

DEFINE(const char *, get_name, (void), return "nvptx")
DEFINE(void *, alloc, (int device, size_t size), return calloc(size + 1, 1))
DEFINE(int, free, (int device, void *it), free(it); return 1)
DEFINE(void *, openacc_async_construct, (void), return malloc(1))
DEFINE(void *, openacc_cuda_get_stream, (void *queue), return queue)
DEFINE(void, openacc_async_queue_callback, (void *queue, void (*run)(void *), void *it), run(it))
