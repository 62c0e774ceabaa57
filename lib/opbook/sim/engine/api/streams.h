// The runtime's functions for streams, events and callbacks.
#pragma once

#include <chrono>
#include <set>

#include "request.h"

struct CUevent_st : opbook::sim::Capturing {
  int device;
  unsigned flags;
  bool is_recorded = false;
  opbook::sim::Clock clock = {};
  std::chrono::steady_clock::time_point moment = {};
};

namespace opbook::sim {

inline std::set<cudaEvent_t>& events = *new std::set<cudaEvent_t>;

inline cudaError_t check_event(const Request& request, cudaEvent_t event) {
  if (events.count(event)) return cudaSuccess;
  return request.fail(cudaErrorInvalidResourceHandle,
                      "its event was never created, or has been destroyed");
}

}  // namespace opbook::sim

inline namespace opbook_cudart {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(stream));
  if (flags > cudaStreamNonBlocking)
    return request.fail(cudaErrorInvalidValue, "%u is no flag", flags);
  return *stream = &streams.create(here.device, flags, std::clamp(priority, -5, 0)), cudaSuccess;
}

cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned* flags) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  return *flags = stream->flags, cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  return *priority = stream->priority, cudaSuccess;
}

cudaError_t cudaStreamGetDevice(cudaStream_t handle, int* device) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  return *device = stream->device, cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long* id) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  return *id = stream->number + 1, cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  if (stream != handle) {
    return request.fail(cudaErrorInvalidResourceHandle, "a default stream cannot be destroyed");
  }
  return stream->is_live = false, cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const Request request(__func__, OPBOOK_CALLER);
  OPBOOK_STREAM(stream, handle);
  OPBOOK_TRY(request.check_uncaptured(*stream));
  streams.wait_for(streams.catch_up(*stream));
  return sticky_error;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  OPBOOK_TRY(check_event(request, event));
  if (event->capture && !stream->is_legacy &&
      (!stream->capture || stream->capture == event->capture)) {
    stream->capture = event->capture;
    stream->frontier.insert(event->frontier.begin(), event->frontier.end());
    return cudaSuccess;
  }
  OPBOOK_TRY(request.check_uncaptured(*event));
  return stream->clock.merge(event->clock), cudaSuccess;
}

// A callback runs at once. It may tell the host's threads that the stream has come this far, so
// from then on they all count as knowing it.
cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* data) {
  {
    OPBOOK_REQUEST;
    OPBOOK_STREAM(stream, handle);
    if (stream->capture) {
      return stream->record([=](const Request&, cudaStream_t lane) {
        return cudaLaunchHostFunc(lane, function, data);
      });
    }
    streams.wait_for(streams.catch_up(*stream));
  }
  return function(data), cudaSuccess;
}

cudaError_t cudaStreamAddCallback(cudaStream_t handle, cudaStreamCallback_t callback, void* data,
                                  unsigned) {
  {
    const Request request(__func__, OPBOOK_CALLER);
    OPBOOK_STREAM(stream, handle);
    OPBOOK_TRY(request.check_uncaptured(*stream));
    streams.wait_for(streams.catch_up(*stream));
  }
  return callback(handle, sticky_error, data), cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned flags) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(event));
  if (flags > 7) return request.fail(cudaErrorInvalidValue, "%u is no flag", flags);
  return events.insert(*event = new CUevent_st{{}, here.device, flags}), cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(check_event(request, event));
  events.erase(event);
  return delete event, cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  OPBOOK_TRY(check_event(request, event));
  if (event->device != stream->device) {
    return request.fail(cudaErrorInvalidResourceHandle,
                        "the event is device %d's, and the stream %d's", event->device,
                        stream->device);
  }
  static_cast<Capturing&>(*event) = *stream;
  event->is_recorded = true;
  event->clock = streams.catch_up(*stream);
  event->moment = std::chrono::steady_clock::now();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(check_event(request, event));
  OPBOOK_TRY(request.check_uncaptured(*event));
  return streams.wait_for(event->clock), cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(milliseconds));
  for (const cudaEvent_t event : {start, end}) {
    OPBOOK_TRY(check_event(request, event));
    if (!event->is_recorded || event->flags & cudaEventDisableTiming) {
      return request.fail(cudaErrorInvalidResourceHandle, "one of its events %s",
                          event->is_recorded ? "has timing disabled" : "was never recorded");
    }
  }
  if (!streams.host.covers(start->clock) || !streams.host.covers(end->clock)) {
    Finding("unsynchronized")
        .at(request.caller)
        .says(
            "asks for the time of an event that may not have happened yet. Call "
            "cudaEventSynchronize first, or a GPU returns cudaErrorNotReady")
        .report();
  }
  say_times_are_simulated();
  *milliseconds = std::chrono::duration<float, std::milli>(end->moment - start->moment).count();
  return cudaSuccess;
}

}  // namespace opbook_cudart
