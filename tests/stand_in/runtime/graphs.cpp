// Stream capture, and the graphs that it makes.
#include <utility>

#include "machine.h"

namespace stand_in::api {

Error STAND_IN(StreamBeginCapture)(Stream stream, CaptureMode mode) {
  Lock lock;
  Queue* queue = find(stream);
  if (!queue) return fail(BAD_HANDLE);
  if (is_null(queue)) return fail(STAND_IN(ErrorStreamCaptureUnsupported));
  if (queue->capture) return fail(STAND_IN(ErrorIllegalState));
  queue->capture.reset(new Capture{queue, mode, std::this_thread::get_id()});
  return OK;
}

Error STAND_IN(StreamEndCapture)(Stream stream, Graph* out) {
  Lock lock;
  *out = nullptr;
  Queue* queue = find(stream);
  if (!queue) return fail(BAD_HANDLE);
  std::shared_ptr<Capture> capture = queue->capture;
  if (!capture) return fail(STAND_IN(ErrorIllegalState));
  if (capture->origin != queue) return invalidate(*capture, STAND_IN(ErrorStreamCaptureUnmatched));
  capture->ended = true;
  for (Queue* each : queues)
    if (each->capture == capture) each->capture = nullptr;
  if (capture->invalid) return fail(STAND_IN(ErrorStreamCaptureInvalidated));
  *out = (Graph) new Nodes(std::move(capture->nodes));
  return OK;
}

Error STAND_IN(StreamIsCapturing)(Stream stream, CaptureStatus* status) {
  Lock lock;
  Queue* queue = find(stream);
  if (!queue) return fail(BAD_HANDLE);
  for (Queue* other : queues)
    if (other->capture && are_partners(queue, other))
      return fail(STAND_IN(ErrorStreamCaptureImplicit));
  if (!queue->capture) *status = STAND_IN(StreamCaptureStatusNone);
  else if (queue->capture->invalid) *status = STAND_IN(StreamCaptureStatusInvalidated);
  else *status = STAND_IN(StreamCaptureStatusActive);
  return OK;
}

Error STAND_IN(ThreadExchangeStreamCaptureMode)(CaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return OK;
}

Error STAND_IN(GraphInstantiateWithFlags)(GraphExec* out, Graph graph, unsigned long long) {
  if (!graph) return fail(INVALID);
  *out = (GraphExec) new Nodes(*(Nodes*)graph);
  return OK;
}

#ifdef STAND_IN_CUDA
Error cudaGraphInstantiate(GraphExec* out, Graph graph, unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(out, graph, flags);
}
#else
Error hipGraphInstantiate(GraphExec* out, Graph graph, hipGraphNode_t*, char*, size_t) {
  return hipGraphInstantiateWithFlags(out, graph, 0);
}
#endif

Error STAND_IN(GraphLaunch)(GraphExec graph, Stream stream) {
  if (!graph) return fail(INVALID);
  return submit(stream, [nodes = *(Nodes*)graph] {
    for (const Work& node : nodes) node();
  });
}

Error STAND_IN(GraphDestroy)(Graph graph) { return delete (Nodes*)graph, OK; }
Error STAND_IN(GraphExecDestroy)(GraphExec graph) { return delete (Nodes*)graph, OK; }

}  // namespace stand_in::api
