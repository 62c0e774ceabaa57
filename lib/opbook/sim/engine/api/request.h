// What every function of CUDA's runtime API starts with: the lock, and a way to fail.
#pragma once

#include <opbook/sim/api.h>

#include "../allocation.h"

namespace opbook::sim {

class Request {
 public:
  const char* const function;
  const Caller caller;

  Request(const char* function, Caller caller)
      : function(function), caller(outside_kernels(function, caller)) {
    here.has_just_failed = false;
  }

  // A failure becomes a finding only if the program does not look at the error.
  OPBOOK_COLD cudaError_t fail(cudaError_t error, const Finding& finding) const {
    if (!here.failure) here.failure = new Finding("");
    *here.failure = finding;
    here.failure->error = here.last_error = error;
    here.has_just_failed = true;
    return error;
  }

  template <class... Values>
  OPBOOK_COLD cudaError_t fail(cudaError_t error, const char* reason, Values... values) const {
    char text[200];
    std::snprintf(text, sizeof text, reason, values..., 0);
    return fail(error,
                Finding("api")
                    .at(caller)
                    .with_text("error", cudaGetErrorString(error))
                    .says("%s fails with %s, because %s", function, cudaGetErrorName(error), text));
  }

  cudaError_t check_device(int device) const {
    if (devices.has(device)) return cudaSuccess;
    return fail(cudaErrorInvalidDevice, "there is no device %d. `opbook run --gpus N` gives N",
                device);
  }

  cudaError_t check_result(const void* result) const {
    return result ? cudaSuccess : fail(cudaErrorInvalidValue, "the pointer for its result is null");
  }

  // For a call that waits for a stream or an event.
  cudaError_t check_uncaptured(const Capturing& awaited) const {
    if (!awaited.capture) return cudaSuccess;
    awaited.capture->is_spoiled = true;
    return fail(cudaErrorStreamCaptureUnsupported, "it cannot be captured into a graph");
  }

  // For a call that may wait for every stream. A relaxed capture puts up with those that need not.
  cudaError_t check_no_capture(bool always_waits = false) const {
    for (Capture* capture : captures) {
      if (always_waits || !capture->is_relaxed) return check_uncaptured({capture});
    }
    return cudaSuccess;
  }

  // Null if the handle is no stream's, which has then been reported.
  Stream* stream(cudaStream_t handle) const {
    const Unit* unit = handle ? nullptr : unit_of(caller);
    if (handle == cudaStreamPerThread || (unit && unit->has_per_thread_streams)) {
      Stream*& own = of_threads_[{pthread_self(), here.device}];
      if (!streams.has(own)) own = &streams.create(here.device, cudaStreamDefault);
      return own;
    }
    if (!handle || handle == cudaStreamLegacy) {
      for (Capture* capture : captures) {
        if (capture->origin->flags & cudaStreamNonBlocking) continue;
        capture->is_spoiled = true;
        fail(cudaErrorStreamCaptureImplicit,
             "it uses the default stream while another is being captured. Give it that stream");
        return nullptr;
      }
      return &streams.legacy(here.device);
    }
    if (streams.has(handle)) return handle;
    fail(cudaErrorInvalidResourceHandle, "its stream was never created, or has been destroyed");
    return nullptr;
  }

 private:
  static Caller outside_kernels(const char* function, Caller caller) {
    if (here.thread) {
      Finding("unsupported")
          .at(caller)
          .says("asks for %s in a kernel (dynamic parallelism)", function)
          .stop();
    }
    return caller;
  }

  static inline auto& of_threads_ = *new std::map<std::pair<pthread_t, int>, Stream*>;
  const GpuLock lock_;
};

#define OPBOOK_TRY(call) \
  if (const cudaError_t error = (call)) return error

// For a function that needs a working device.
#define OPBOOK_REQUEST                            \
  const Request request(__func__, OPBOOK_CALLER); \
  OPBOOK_TRY(sticky_error)

#define OPBOOK_STREAM(name, handle)            \
  Stream* const name = request.stream(handle); \
  if (!name) return here.last_error

void opbook_discard_result() {
  if (!std::exchange(here.has_just_failed, false)) return;
  const GpuLock lock;
  here.failure->is_discarded = true;
  if (here.failure->is_in_call || !is_for_listener()) {
    unread_failures.add(*here.failure);
  } else if (!here.failure->is_waived()) {
    keep(*here.failure);
  }
}

}  // namespace opbook::sim

inline namespace opbook_cudart {

using namespace opbook::sim;

cudaError_t cudaPeekAtLastError() {
  const Request request(__func__, OPBOOK_CALLER);
  unread_failures.remove_if([](const Finding& unread) { return unread.error == here.last_error; });
  if (here.raising == Raising::unless_read) news.was_failure_read = GpuLock::has_news = true;
  return sticky_error ? sticky_error : here.last_error;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  here.last_error = cudaSuccess;
  return error;
}

#define OPBOOK_NAME(name, ...) \
  if (error == name) return #name;
#define OPBOOK_TEXT(name, number, text) \
  if (error == name) return text;

const char* cudaGetErrorName(cudaError_t error) {
  OPBOOK_ERRORS(OPBOOK_NAME)
  OPBOOK_OTHER_ERRORS(OPBOOK_NAME)
  return "unrecognized error code";
}

const char* cudaGetErrorString(cudaError_t error) {
  OPBOOK_ERRORS(OPBOOK_TEXT)
  return cudaGetErrorName(error);
}

}  // namespace opbook_cudart
