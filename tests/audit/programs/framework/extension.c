/* A library for Python that makes its GPU call under a lock of its own, as PyTorch may. */
#include <pthread.h>
#include <stddef.h>
#include <unistd.h>

int hipMemsetAsync(void*, int, size_t, void*);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int locked, wanted;

/* Call it without the GIL. It goes on once `contend` holds the GIL and wants the lock. */
void fill(void* data, int contended) {
  pthread_mutex_lock(&lock);
  locked = contended;
  while (contended && !wanted) usleep(1000);
  hipMemsetAsync(data, 1, 64, NULL);  // EXTENSION
  pthread_mutex_unlock(&lock);
}

int is_locked(void) { return locked; }

/* Call it with the GIL. */
void contend(void) {
  wanted = 1;
  pthread_mutex_lock(&lock);
  pthread_mutex_unlock(&lock);
}
