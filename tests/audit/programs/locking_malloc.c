/* An allocator that takes one mutex for each call. */
#include <pthread.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void* malloc(size_t size) {
  pthread_mutex_lock(&mutex);
  void* made = __libc_malloc(size);
  pthread_mutex_unlock(&mutex);
  return made;
}

void* calloc(size_t count, size_t size) {
  pthread_mutex_lock(&mutex);
  void* made = __libc_calloc(count, size);
  pthread_mutex_unlock(&mutex);
  return made;
}
