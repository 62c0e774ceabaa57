// The runtime's functions for capturing and launching graphs.
#pragma once

#include <opbook/sim/graphs.h>

#include "../launches.h"
#include "streams.h"

namespace opbook::sim {

inline auto& graphs = *new std::set<cudaGraph_t>;

inline cudaGraph_t new_graph(const CUgraph_st& from = {}) {
  return *graphs.insert(new CUgraph_st(from)).first;
}

inline cudaError_t check_graph(const Request& request, const void* graph) {
  if (graphs.count(cudaGraph_t(graph))) return cudaSuccess;
  return request.fail(cudaErrorInvalidValue, "its graph was never made, or has been destroyed");
}

// A node's handle is its number, counted from 1.
inline cudaGraphNode_t handle_of(size_t node) {
  return reinterpret_cast<cudaGraphNode_t>(node + 1);
}

// Whether each node comes before one of `last`.
inline bool is_joined(const CUgraph_st& graph, Nodes last) {
  for (size_t node = graph.nodes.size(); node--;) {
    if (!last.count(node)) return false;
    last.insert(graph.nodes[node].after.begin(), graph.nodes[node].after.end());
  }
  return true;
}

inline void end_capture(Capture* capture) {
  streams.for_each([=](Stream& stream) {
    if (stream.capture == capture) static_cast<Capturing&>(stream) = {};
  });
  for (const cudaEvent_t event : events) {
    if (event->capture == capture) static_cast<Capturing&>(*event) = {};
  }
  std::erase(captures, capture);
  delete capture;
}

// Nodes that the graph does not order run in streams of their own, so the checks see them overlap.
inline cudaError_t run_graph(const Request& request, const CUgraph_st& graph, cudaStream_t handle) {
  OPBOOK_STREAM(stream, handle);
  if (stream->capture) {
    return stream->record([graph](const Request& replay, cudaStream_t lane) {
      return run_graph(replay, graph, lane);
    });
  }
  const Clock start = streams.catch_up(*stream);
  std::vector<Stream*> lanes = {stream};
  std::vector<Clock> done;
  cudaError_t error = cudaSuccess;
  for (const Node& node : graph.nodes) {
    Clock ready = start;
    for (const size_t earlier : node.after) ready.merge(done[earlier]);
    ready.merge(streams.host);
    auto lane = std::find_if(lanes.begin(), lanes.end(),
                             [&](Stream* it) { return ready.covers(it->clock); });
    if (lane == lanes.end())
      lane = lanes.insert(lane, &streams.create(stream->device, cudaStreamNonBlocking));
    (*lane)->clock.merge(ready);
    if ((error = node.replay(request, *lane))) break;
    done.push_back((*lane)->clock);
  }
  for (Stream* lane : std::span(lanes).subspan(1))
    stream->clock.merge(lane->clock), lane->is_live = false;
  return error;
}

cudaError_t opbook_add_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                            size_t count, cudaError_t (*issue)(const void*, cudaStream_t),
                            const void* given) {
  const Request request("adding a node", OPBOOK_CALLER);
  OPBOOK_TRY(check_graph(request, graph));
  Nodes earlier;
  for (const cudaGraphNode_t handle : std::span(after, count))
    earlier.insert(uintptr_t(handle) - 1);
  if (count && *earlier.rbegin() >= graph->nodes.size()) {
    return request.fail(cudaErrorInvalidValue, "a node that it is to wait for is not in the graph");
  }
  Capture capture = {graph};
  Stream& stream = streams.create(here.device, cudaStreamNonBlocking);
  stream.capture = &capture, stream.frontier = earlier;
  const cudaError_t error = issue(given, &stream);
  if (!error && stream.frontier == earlier)
    stream.record([](const Request&, cudaStream_t) { return cudaSuccess; });
  stream.capture = nullptr, stream.is_live = false;
  return *node = handle_of(graph->nodes.size() - 1), error;
}

cudaError_t opbook_replace_node(cudaGraph_t graph, cudaGraphNode_t node) {
  const Request request("changing a node", OPBOOK_CALLER);
  const Replay replay = graph->nodes.back().replay;
  graph->nodes.pop_back();
  if (uintptr_t(node) - 1 >= graph->nodes.size()) {
    return request.fail(cudaErrorInvalidValue, "that node is not in the graph");
  }
  return graph->nodes[uintptr_t(node) - 1].replay = replay, cudaSuccess;
}

}  // namespace opbook::sim

inline namespace opbook_cudart {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  if (stream->is_legacy) {
    return request.fail(cudaErrorStreamCaptureUnsupported,
                        "the default stream cannot be captured. Create another");
  }
  if (stream->capture)
    return request.fail(cudaErrorIllegalState, "its stream is being captured already");
  stream->capture =
      captures.emplace_back(new Capture{new_graph(), stream, mode == cudaStreamCaptureModeRelaxed});
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(graph));
  OPBOOK_STREAM(stream, handle);
  if (!stream->capture)
    return request.fail(cudaErrorIllegalState, "its stream is not being captured");
  const Capture capture = *stream->capture;
  if (capture.origin != stream) {
    return request.fail(cudaErrorStreamCaptureUnmatched, "the capture has begun in another stream");
  }
  const bool is_whole = is_joined(*capture.graph, stream->frontier);
  end_capture(stream->capture);
  *graph = is_whole && !capture.is_spoiled ? capture.graph : nullptr;
  if (*graph) return cudaSuccess;
  graphs.erase(capture.graph), delete capture.graph;
  return capture.is_spoiled
             ? request.fail(cudaErrorStreamCaptureInvalidated,
                            "a call during the capture has failed")
             : request.fail(
                   cudaErrorStreamCaptureUnjoined,
                   "this stream does not wait for the work of another that has joined the capture");
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(status));
  OPBOOK_STREAM(stream, handle);
  const Capture* capture = stream->capture;
  if (!capture) return *status = cudaStreamCaptureStatusNone, cudaSuccess;
  if (id) *id = uintptr_t(capture->graph);
  if (graph) *graph = capture->graph;
  *status =
      capture->is_spoiled ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(graph));
  return *graph = new_graph(), cudaSuccess;
}

cudaError_t cudaGraphClone(cudaGraph_t* copy, cudaGraph_t graph) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(copy));
  OPBOOK_TRY(check_graph(request, graph));
  return *copy = new_graph(*graph), cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(check_graph(request, graph));
  return graphs.erase(graph), delete graph, cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(count));
  OPBOOK_TRY(check_graph(request, graph));
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t node = 0; nodes && node < *count; ++node) nodes[node] = handle_of(node);
  return cudaSuccess;
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t ready, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* info) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(info));
  OPBOOK_TRY(check_graph(request, ready));
  OPBOOK_TRY(check_graph(request, graph));
  std::vector<Node>& nodes = cudaGraph_t(ready)->nodes;
  auto waits_alike = [](const Node& a, const Node& b) { return a.after == b.after; };
  if (std::equal(nodes.begin(), nodes.end(), graph->nodes.begin(), graph->nodes.end(),
                 waits_alike)) {
    return nodes = graph->nodes, *info = {}, cudaSuccess;
  }
  *info = {cudaGraphExecUpdateErrorTopologyChanged};
  return here.last_error = cudaErrorGraphExecUpdateFailure;  // programs read `info`, and start anew
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  const Settings settings = settings_of_launch(OPBOOK_CALLER);
  OPBOOK_REQUEST;
  OPBOOK_TRY(check_graph(request, ready));
  graph_settings = &settings;
  return run_graph(request, *cudaGraph_t(ready), stream);
}

}  // namespace opbook_cudart
