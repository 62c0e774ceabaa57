// A graph, and the capture that builds one from the work that some streams are given.
#pragma once

#include <opbook/sim/types.h>

#include <functional>
#include <set>
#include <vector>

namespace opbook::sim {

class Request;

// Issues the same work again, to the stream that it is given.
using Replay = std::function<cudaError_t(const Request&, cudaStream_t)>;
// The numbers of some nodes of a graph.
using Nodes = std::set<size_t>;

struct Node {
  Replay replay;
  Nodes after;
};

}  // namespace opbook::sim

struct CUgraph_st {
  std::vector<opbook::sim::Node> nodes;  // each comes after those that it waits for
};

namespace opbook::sim {

struct Capture {
  cudaGraph_t graph;
  cudaStream_t origin;
  bool is_relaxed = false, is_spoiled = false;
};

inline auto& captures = *new std::vector<Capture*>;

// Where a stream or an event stands in a capture.
struct Capturing {
  Capture* capture = nullptr;
  Nodes frontier = {};

  cudaError_t record(Replay replay) {
    std::vector<Node>& nodes = capture->graph->nodes;
    nodes.push_back({std::move(replay), std::exchange(frontier, {nodes.size()})});
    return cudaSuccess;
  }
};

}  // namespace opbook::sim
