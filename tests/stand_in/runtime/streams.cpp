// Streams, and host functions on them.
#include <unistd.h>

#include "machine.h"

stand_in::Error stand_in::submit(Stream stream, Work work) {
  Lock lock;
  return enqueue(find(stream), std::move(work));
}

namespace stand_in::api {

static Error check_wait(Queue* queue) {
  if (Error error = check_use(queue)) return error;
  return queue->capture ? invalidate(*queue->capture) : check_unsafe_call();
}

static Marks awaited(Queue* queue) {
  return is_null(queue) ? earlier_work(queue) : Marks{{queue, queue->issued}};
}

Error STAND_IN(StreamCreateWithFlags)(Stream* out, unsigned flags) {
  Lock lock;
  if (!out || flags > STAND_IN(StreamNonBlocking)) return fail(INVALID);
  *out = (Stream)new_queue(flags == STAND_IN(StreamDefault));
  clock_is_fast = has(FAST_CLOCK);  // a reproducer has timed its gate by now
  return OK;
}

Error STAND_IN(StreamCreate)(Stream* out) {
  return STAND_IN(StreamCreateWithFlags)(out, STAND_IN(StreamDefault));
}

Error STAND_IN(StreamCreateWithPriority)(Stream* out, unsigned flags, int) {
  return STAND_IN(StreamCreateWithFlags)(out, flags);
}

Error STAND_IN(StreamGetFlags)(Stream stream, unsigned* flags) {
  Lock lock;
  Queue* queue = find(stream);
  if (!queue) return fail(BAD_HANDLE);
  *flags = queue->blocking ? STAND_IN(StreamDefault) : STAND_IN(StreamNonBlocking);
  return OK;
}

// Does not wait: the stream's work still runs.
Error STAND_IN(StreamDestroy)(Stream stream) {
  Lock lock;
  Queue* queue = find(stream);
  if (!queue || queue != (Queue*)stream) return fail(BAD_HANDLE);
  queue->destroyed = true;
  queue->capture = nullptr;
  changed.notify_all();
  return OK;
}

Error STAND_IN(StreamSynchronize)(Stream stream) {
  Lock lock;
  Queue* queue = find(stream);
  if (Error error = check_wait(queue)) return error;
  if (!has(EARLY_SYNC)) wait(lock, awaited(queue));
  return OK;
}

Error STAND_IN(StreamQuery)(Stream stream) {
  Lock lock;
  Queue* queue = find(stream);
  if (Error error = check_wait(queue)) return error;
  demand_work();
  return reached(awaited(queue)) ? OK : NOT_READY;
}

Error STAND_IN(LaunchHostFunc)(Stream stream, STAND_IN(HostFn_t) function, void* data) {
  if (!function) return fail(INVALID);
  if (!has(EARLY_HOST_FUNCTION)) return submit(stream, [=] { function(data); });
  return submit(stream, [=] {
    std::thread(function, data).detach();
    usleep(20000);
  });
}

Error STAND_IN(StreamAddCallback)(Stream stream, STAND_IN(StreamCallback_t) callback, void* data,
                                  unsigned flags) {
  Lock lock;
  if (!callback || flags) return fail(INVALID);
  Queue* queue = find(stream);
  if (queue && queue->capture) return invalidate(*queue->capture);
  return enqueue(queue, [=] { callback(stream, OK, data); });
}

}  // namespace stand_in::api
