// Stream capture, and the graphs that it makes.
#include <unistd.h>

#include <utility>

#include "machine.h"

namespace stand_in::api {

// The calling thread runs the first node's branch, and each other branch gets a thread.
static void run_graph(const Nodes& nodes) {
  std::vector<std::atomic<bool>> done(nodes.size());
  auto run_branch = [&](Queue* branch) {
    for (size_t n = 0; n < nodes.size(); n++) {
      if (nodes[n].branch != branch) continue;
      for (size_t earlier : nodes[n].after)
        while (!done[earlier]) usleep(50);
      nodes[n].work();
      done[n] = true;
    }
  };
  if (nodes.empty()) return;
  std::set<Queue*> started = {nodes[0].branch};
  std::vector<std::thread> threads;
  for (const Node& node : nodes)
    if (started.insert(node.branch).second) threads.emplace_back(run_branch, node.branch);
  run_branch(nodes[0].branch);
  for (std::thread& thread : threads) thread.join();
}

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
  bool joined = queue->earlier_nodes.size() == capture->nodes.size();
  for (Queue* each : queues) {
    if (each->capture != capture) continue;
    each->capture = nullptr;
    each->earlier_nodes.clear();
  }
  if (capture->invalid) return fail(STAND_IN(ErrorStreamCaptureInvalidated));
  if (!joined) return fail(STAND_IN(ErrorStreamCaptureUnjoined));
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
  return submit(stream, [nodes = *(Nodes*)graph] { run_graph(nodes); });
}

Error STAND_IN(GraphDestroy)(Graph graph) { return delete (Nodes*)graph, OK; }
Error STAND_IN(GraphExecDestroy)(GraphExec graph) { return delete (Nodes*)graph, OK; }

}  // namespace stand_in::api
