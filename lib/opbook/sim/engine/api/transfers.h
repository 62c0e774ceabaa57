// The runtime's copies and fills. Each is some rows of bytes, and a plain one is a single row.
#pragma once

#include "request.h"

namespace opbook::sim {

// One end of a transfer.
struct End {
  char* data;
  size_t pitch;
  Kind kind;
  size_t count, width;     // of its rows
  Array* array = nullptr;  // null for the host's pageable memory

  End(const void* data, size_t pitch, Kind kind, size_t count, size_t width)
      : data(static_cast<char*>(const_cast<void*>(data))),
        pitch(pitch),
        kind(kind),
        count(count),
        width(width) {}

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data); }
  const char* role() const { return kind == Kind::read ? "source" : "destination"; }
  bool is_on_device() const { return array && array->home == Home::device; }
};

enum class Side { host, device, either };

inline const char* kind_of(const std::vector<End>& ends) {
  const bool leaves = ends.front().is_on_device(), arrives = ends.back().is_on_device();
  return leaves == arrives ? "in place" : arrives ? "to device" : "to host";
}

// No local variable reaches as far as the record that links its function's frame to its caller's.
inline bool overruns_local(const End& end, size_t bytes, const Request& request) {
  for (Caller link = request.caller; unit_of(link); link = link.outer()) {
    if (reinterpret_cast<uintptr_t>(link.frame) - end.address() >= bytes) continue;
    Finding("out-of-bounds")
        .at(request.caller)
        .says("gives %s %zu bytes, and its %s is a local variable that has fewer", request.function,
              bytes, end.role())
        .report();
    return true;
  }
  return false;
}

struct Rows {
  const Request& request;
  size_t width, count;
  cudaStream_t stream;
  bool is_async;
  bool takes_symbol = false;

  // Finds the end's array, and checks that it is where the caller has said.
  cudaError_t locate(End& end, Side side) const {
    if (end.count > 1 && end.width > end.pitch) {
      return request.fail(cudaErrorInvalidPitchValue,
                          "its rows of %zu bytes are wider than the "
                          "%s's pitch of %zu",
                          end.width, end.role(), end.pitch);
    }
    if (!end.data) return request.fail(cudaErrorInvalidValue, "its %s is null", end.role());
    const size_t bytes = (end.count - 1) * end.pitch + end.width;
    end.array = array_holding(end.address(), bytes);
    if (!end.array && memory.spans(end.address())) {
      Finding finding = stray(end.address(), 0, end.kind, request.caller);
      if (!finding.array.data) {
        return request.fail(cudaErrorInvalidValue, "its %s lies in no allocation", end.role());
      }
      return request.fail(
          cudaErrorInvalidValue,
          finding.with("transfer_bytes", bytes).with_text("function", request.function));
    }
    if (end.array && end.array->is_only_a_name() && !takes_symbol) {
      return request.fail(cudaErrorInvalidValue,
                          "`%s` is a GPU's variable, whose address the host "
                          "does not have. Use cudaMemcpyToSymbol or cudaMemcpyFromSymbol",
                          end.array->name);
    }
    if (side == Side::device ? !end.array : side == Side::host && end.is_on_device()) {
      return request.fail(cudaErrorInvalidValue, "its %s must be in %s memory, and is in %s",
                          end.role(), end.array ? "the host's" : "a GPU's",
                          end.array ? "a GPU's" : "the host's");
    }
    if (!end.array && (heap.is_overrun(end.address(), bytes, end.kind, request.caller) ||
                       overruns_local(end, bytes, request))) {
      return here.last_error = cudaErrorInvalidValue;
    }
    return cudaSuccess;
  }

  // Orders the transfer among other work. `waits` says whether the host waits for its end.
  cudaError_t enqueue(const std::vector<End>& ends, bool waits) const {
    OPBOOK_STREAM(queue, stream);
    const Clock& clock = streams.catch_up(*queue);
    for (const End& end : ends) {
      if (!end.array) continue;
      if (end.array->origin == Origin::variable) devices.show_variables_of(here.device);
      for (size_t row = 0; row < end.count; ++row) {
        const size_t offset = end.address() - end.array->start() + row * end.pitch;
        Use{*end.array, offset, end.width, end.kind, request.caller, clock, request.function}
            .check();
      }
    }
    const Time time = ordering.tick();
    streams.add(*queue, {time, time, line_of(request.caller), request.function, kind_of(ends)});
    if (waits) return streams.wait_for(queue->clock), cudaSuccess;
    for (const End& end : ends) {
      if (!end.array) continue;
      remember(*end.array,
               {end.address() - end.array->start(), end.width, std::max(end.pitch, end.width),
                end.count, end.kind, time, queue->number});
    }
    return cudaSuccess;
  }

  cudaError_t copy(const void* target, size_t to_pitch, const void* source, size_t from_pitch,
                   cudaMemcpyKind kind) const {
    if (unsigned(kind) > cudaMemcpyDefault) {
      return request.fail(cudaErrorInvalidMemcpyDirection, "%d is no direction", kind);
    }
    if (!width || !count) return cudaSuccess;
    auto side = [=](int bit) {
      return kind == cudaMemcpyDefault ? Side::either : kind & bit ? Side::device : Side::host;
    };
    End to(target, to_pitch, Kind::write, count, width),
        from(source, from_pitch, Kind::read, count, width);
    OPBOOK_TRY(locate(to, side(cudaMemcpyHostToDevice)));
    OPBOOK_TRY(locate(from, side(cudaMemcpyDeviceToHost)));
    if (Stream* queue = is_async ? request.stream(stream) : nullptr; queue && queue->capture) {
      return queue->record([=, width = width, count = count, takes_symbol = takes_symbol](
                               const Request& replay, cudaStream_t lane) {
        return Rows{replay, width, count, lane, true, takes_symbol}.copy(target, to_pitch, source,
                                                                         from_pitch, kind);
      });
    }
    // Even an asynchronous copy waits if it goes to pageable memory. Even a plain one does not, if
    // it stays on the GPU.
    const bool waits = is_async ? !to.array : !to.is_on_device() || !from.is_on_device();
    OPBOOK_TRY(enqueue({from, to}, waits));
    for (size_t row = 0; row < count; ++row, to.data += to.pitch, from.data += from.pitch) {
      std::memmove(to.data, from.data, width);
      carry_unwritten(to.data, from.data, width);
    }
    return cudaSuccess;
  }

  cudaError_t fill(void* target, size_t pitch, int byte) const {
    if (!width || !count) return cudaSuccess;
    End to(target, pitch, Kind::write, count, width);
    OPBOOK_TRY(locate(to, Side::device));
    if (Stream* queue = is_async ? request.stream(stream) : nullptr; queue && queue->capture) {
      return queue->record(
          [=, width = width, count = count](const Request& replay, cudaStream_t lane) {
            return Rows{replay, width, count, lane, true}.fill(target, pitch, byte);
          });
    }
    OPBOOK_TRY(enqueue({to}, !is_async && !to.is_on_device()));
    for (size_t row = 0; row < count; ++row, to.data += pitch) {
      std::memset(to.data, byte, width);
      carry_unwritten(to.data, nullptr, width);
    }
    return cudaSuccess;
  }
};

inline cudaError_t copy_box(const Request& request, const cudaMemcpy3DParms& box,
                            cudaStream_t stream, bool is_async) {
  if (box.srcArray || box.dstArray) opbook_lacks("cudaMemcpy3D with a texture's array");
  auto slice = [](cudaPitchedPtr of, cudaPos at, size_t z) {
    return static_cast<char*>(of.ptr) + ((at.z + z) * of.ysize + at.y) * of.pitch + at.x;
  };
  const Rows rows{request, box.extent.width, box.extent.height, stream, is_async};
  for (size_t z = 0; z < box.extent.depth; ++z) {
    OPBOOK_TRY(rows.copy(slice(box.dstPtr, box.dstPos, z), box.dstPtr.pitch,
                         slice(box.srcPtr, box.srcPos, z), box.srcPtr.pitch, box.kind));
  }
  return cudaSuccess;
}

// Sets `variable` to the one that `symbol` names.
inline cudaError_t find_symbol(const Request& request, const void* symbol, Array*& variable) {
  variable = memory.beside(reinterpret_cast<uintptr_t>(symbol));
  if (variable && variable->origin == Origin::variable && variable->data == symbol)
    return cudaSuccess;
  return request.fail(cudaErrorInvalidSymbol,
                      "it takes the bare name of a __device__ or "
                      "__constant__ variable, with no & and no quotes");
}

inline cudaError_t copy_symbol(Rows rows, const void* symbol, size_t offset, const void* other,
                               cudaMemcpyKind kind, bool goes_to_symbol) {
  Array* variable;
  OPBOOK_TRY(find_symbol(rows.request, symbol, variable));
  if (kind != cudaMemcpyDefault && !(kind & (goes_to_symbol ? 1 : 2))) {
    return rows.request.fail(cudaErrorInvalidMemcpyDirection, "a symbol is in a GPU's memory");
  }
  rows.takes_symbol = true;
  const char* own = variable->data + offset;
  return rows.copy(goes_to_symbol ? own : other, 0, goes_to_symbol ? other : own, 0, kind);
}

}  // namespace opbook::sim

inline namespace opbook_cudart {

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  OPBOOK_REQUEST;
  return Rows{request, bytes, 1, nullptr, false}.copy(to, 0, from, 0, kind);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  OPBOOK_REQUEST;
  return Rows{request, bytes, 1, stream, true}.copy(to, 0, from, 0, kind);
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  OPBOOK_REQUEST;
  return Rows{request, width, height, nullptr, false}.copy(to, to_pitch, from, from_pitch, kind);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  OPBOOK_REQUEST;
  return Rows{request, width, height, stream, true}.copy(to, to_pitch, from, from_pitch, kind);
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* box) {
  OPBOOK_REQUEST;
  return copy_box(request, *box, nullptr, false);
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* box, cudaStream_t stream) {
  OPBOOK_REQUEST;
  return copy_box(request, *box, stream, true);
}

// It comes after all earlier work on both devices, and before all later work.
cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                           size_t bytes) {
  OPBOOK_REQUEST;
  for (const int device : {to_device, from_device}) {
    OPBOOK_TRY(request.check_device(device));
    streams.wait_for_device(device);
  }
  OPBOOK_TRY(
      (Rows{request, bytes, 1, nullptr, false}.copy(to, 0, from, 0, cudaMemcpyDeviceToDevice)));
  return streams.wait_for_device(here.device), cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t bytes, cudaStream_t stream) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_device(to_device));
  OPBOOK_TRY(request.check_device(from_device));
  return Rows{request, bytes, 1, stream, true}.copy(to, 0, from, 0, cudaMemcpyDeviceToDevice);
}

cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  OPBOOK_REQUEST;
  return Rows{request, bytes, 1, nullptr, false}.fill(to, 0, byte);
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  OPBOOK_REQUEST;
  return Rows{request, bytes, 1, stream, true}.fill(to, 0, byte);
}

cudaError_t cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  OPBOOK_REQUEST;
  return Rows{request, width, height, nullptr, false}.fill(to, pitch, byte);
}

cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int byte, size_t width, size_t height,
                              cudaStream_t stream) {
  OPBOOK_REQUEST;
  return Rows{request, width, height, stream, true}.fill(to, pitch, byte);
}

static cudaError_t fill_box(const Rows& rows, cudaPitchedPtr to, int byte, size_t depth) {
  for (size_t z = 0; z < depth; ++z) {
    OPBOOK_TRY(rows.fill(static_cast<char*>(to.ptr) + z * to.ysize * to.pitch, to.pitch, byte));
  }
  return cudaSuccess;
}

cudaError_t cudaMemset3D(cudaPitchedPtr to, int byte, cudaExtent extent) {
  OPBOOK_REQUEST;
  return fill_box({request, extent.width, extent.height, nullptr, false}, to, byte, extent.depth);
}

cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int byte, cudaExtent extent, cudaStream_t stream) {
  OPBOOK_REQUEST;
  return fill_box({request, extent.width, extent.height, stream, true}, to, byte, extent.depth);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  OPBOOK_REQUEST;
  Array* variable;
  OPBOOK_TRY(find_symbol(request, symbol, variable));
  variable->has_known_address = true;
  return *address = variable->data, cudaSuccess;
}

cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  OPBOOK_REQUEST;
  Array* variable;
  OPBOOK_TRY(find_symbol(request, symbol, variable));
  return *bytes = variable->bytes, cudaSuccess;
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  OPBOOK_REQUEST;
  return copy_symbol({request, bytes, 1, nullptr, false}, symbol, offset, from, kind, true);
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  OPBOOK_REQUEST;
  return copy_symbol({request, bytes, 1, nullptr, false}, symbol, offset, to, kind, false);
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  OPBOOK_REQUEST;
  return copy_symbol({request, bytes, 1, stream, true}, symbol, offset, from, kind, true);
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
  OPBOOK_REQUEST;
  return copy_symbol({request, bytes, 1, stream, true}, symbol, offset, to, kind, false);
}

}  // namespace opbook_cudart
