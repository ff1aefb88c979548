// Events, which stand for their latest record.
#include "machine.h"

namespace stand_in::api {

struct Record {
  Marks marks;
  std::shared_ptr<Capture> capture;
  bool is_captured() const { return capture && !capture->ended; }
};

static Error check_wait(Record* record) {
  if (!record) return fail(BAD_HANDLE);
  if (record->is_captured()) return invalidate(*record->capture, STAND_IN(ErrorCapturedEvent));
  return check_unsafe_call();
}

Error STAND_IN(EventCreate)(Event* out) { return *out = (Event) new Record, OK; }
Error STAND_IN(EventCreateWithFlags)(Event* out, unsigned) { return STAND_IN(EventCreate)(out); }

Error STAND_IN(EventDestroy)(Event event) {
  if (!event) return fail(BAD_HANDLE);
  delete (Record*)event;
  return OK;
}

Error STAND_IN(EventRecord)(Event event, Stream stream) {
  Lock lock;
  if (!event) return fail(BAD_HANDLE);
  Queue* queue = find(stream);
  if (Error error = enqueue(queue, [] {})) return error;
  *(Record*)event = {{{queue, queue->issued}}, queue->capture};
  return OK;
}

Error STAND_IN(EventSynchronize)(Event event) {
  Lock lock;
  if (Error error = check_wait((Record*)event)) return error;
  Marks marks = ((Record*)event)->marks;  // another thread may record again during the wait
  wait(lock, marks);
  return OK;
}

Error STAND_IN(EventQuery)(Event event) {
  Lock lock;
  if (Error error = check_wait((Record*)event)) return error;
  return reached(((Record*)event)->marks) ? OK : NOT_READY;
}

Error STAND_IN(StreamWaitEvent)(Stream stream, Event event, unsigned) {
  Lock lock;
  Queue* queue = find(stream);
  Record* record = (Record*)event;
  if (!queue || !record) return fail(BAD_HANDLE);
  if (!record->is_captured()) return enqueue(queue, [] {}, record->marks);
  if (is_null(queue)) return invalidate(*record->capture, STAND_IN(ErrorStreamCaptureImplicit));
  queue->capture = record->capture;  // the stream joins the capture
  return OK;
}

}  // namespace stand_in::api
