// Events, which stand for their latest record.
#include "events.h"

namespace stand_in::api {

static Error check_wait(Record* record) {
  if (!record) return fail(BAD_HANDLE);
  if (record->is_captured()) return invalidate(*record->capture, STAND_IN(ErrorCapturedEvent));
  return check_unsafe_call();
}

Error STAND_IN(EventCreate)(Event* out) { return *out = (Event) new Record{}, OK; }

Error STAND_IN(EventCreateWithFlags)(Event* out, unsigned flags) {
  if (!(flags & STAND_IN(EventInterprocess))) return STAND_IN(EventCreate)(out);
  SharedFile file = SharedFile::create(sizeof(SharedRecords));
  auto* shared = (SharedRecords*)file.map();
  if (!shared) return fail(STAND_IN(ErrorMemoryAllocation));
  return *out = (Event) new Record{{}, {}, shared, file}, OK;
}

Error STAND_IN(EventDestroy)(Event event) {
  if (!event) return fail(BAD_HANDLE);
  delete (Record*)event;
  return OK;
}

Error STAND_IN(EventRecord)(Event event, Stream stream) {
  Lock lock;
  if (!event) return fail(BAD_HANDLE);
  Queue* queue = find(stream);
  Record* record = (Record*)event;
  SharedRecords* shared = record->shared;
  uint64_t number = shared ? shared->latest + 1 : 0;
  Work reach = [=] {
    if (shared) shared->reached[number % shared->KEPT] = number;
  };
  if (Error error = enqueue(queue, reach)) return error;
  if (shared) shared->latest = number;
  record->marks = {{queue, queue->issued}};
  record->capture = queue->capture;
  record->earlier_nodes = queue->earlier_nodes;
  return OK;
}

Error STAND_IN(EventSynchronize)(Event event) {
  Lock lock;
  if (Error error = check_wait((Record*)event)) return error;
  Marks marks = ((Record*)event)->marks;  // another thread may record again during the wait
  wait(lock, marks);
  lock.unlock();
  if (SharedRecords* shared = ((Record*)event)->shared) shared->wait(shared->latest);
  return OK;
}

Error STAND_IN(EventQuery)(Event event) {
  Lock lock;
  if (Error error = check_wait((Record*)event)) return error;
  demand_work();
  SharedRecords* shared = ((Record*)event)->shared;
  if (shared && !shared->has_reached(shared->latest)) return NOT_READY;
  return reached(((Record*)event)->marks) ? OK : NOT_READY;
}

Error STAND_IN(StreamWaitEvent)(Stream stream, Event event, unsigned) {
  Lock lock;
  Queue* queue = find(stream);
  Record* record = (Record*)event;
  if (!queue || !record) return fail(BAD_HANDLE);
  if (SharedRecords* shared = record->shared)
    return enqueue(queue, [shared, number = shared->latest.load()] { shared->wait(number); });
  if (!record->is_captured()) return enqueue(queue, [] {}, record->marks);
  if (is_null(queue)) return invalidate(*record->capture, STAND_IN(ErrorStreamCaptureImplicit));
  queue->capture = record->capture;  // the stream joins the capture
  if (has(LOST_EDGE) && queue->earlier_nodes.empty()) return OK;
  queue->earlier_nodes.insert(record->earlier_nodes.begin(), record->earlier_nodes.end());
  return OK;
}

}  // namespace stand_in::api
