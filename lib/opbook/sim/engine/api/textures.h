// Texture objects, and the part of a fetch that a GPU's texture unit does.
#pragma once

#include <opbook/sim/textures.h>

#include <cmath>

#include "../narrow_floats.h"
#include "memory.h"

namespace opbook::sim {

struct Texture : cudaArray, cudaTextureDesc {
  bool is_live, is_linear;

  int channels() const { return 8 * bytes_of_texel(format) / format.x; }
  bool gives_floats() const {
    return format.f == cudaChannelFormatKindFloat || readMode == cudaReadModeNormalizedFloat;
  }

  // -1 is the border. Without normalized coordinates, wrap and mirror clamp.
  int64_t place(int64_t index, int axis) const {
    const int64_t size = axis ? height : width, turn = (index % (2 * size) + 2 * size) % (2 * size);
    const cudaTextureAddressMode mode = is_linear ? cudaAddressModeBorder : addressMode[axis];
    if (mode == cudaAddressModeBorder) return index >= 0 && index < size ? index : -1;
    if (mode == cudaAddressModeClamp || !normalizedCoords)
      return std::clamp<int64_t>(index, 0, size - 1);
    return mode == cudaAddressModeWrap || turn < size ? turn % size : 2 * size - 1 - turn;
  }

  float channel(const char* texel, int index) const {
    auto as = [=](auto zero) { return reinterpret_cast<const decltype(zero)*>(texel)[index]; };
    if (format.f == cudaChannelFormatKindFloat)
      return format.x == 16 ? opbook_widen(as(uint16_t{}), 10) : as(float{});
    if (format.f == cudaChannelFormatKindUnsigned)
      return format.x == 8 ? as(uint8_t{}) / 255.f : as(uint16_t{}) / 65535.f;
    return std::max(-1.f, format.x == 8 ? as(int8_t{}) / 127.f : as(int16_t{}) / 32767.f);
  }
};

// A handle is its place here, counted from 1.
inline auto& textures = *new std::deque<Texture>;

inline Texture* texture_of(cudaTextureObject_t handle) {
  return handle - 1 < textures.size() && textures[handle - 1].is_live ? &textures[handle - 1]
                                                                      : nullptr;
}

void opbook_plan_fetch(cudaTextureObject_t handle, double x, double y, bool is_index,
                       size_t result_bytes, bool wants_floats, Fetch* plan) {
  const Caller caller = OPBOOK_CALLER;
  device_thread("a texture's fetch", caller);
  const Texture* found = texture_of(handle);
  if (!found) {
    Finding("bad-pointer")
        .at(caller)
        .says("fetches from a texture that was never created, or has been destroyed")
        .stop(cudaErrorIllegalAddress);
  }
  const Texture& texture = *found;
  *plan = {0, bytes_of_texel(texture.format)};
  const size_t given_bytes =
      texture.gives_floats() ? texture.channels() * sizeof(float) : plan->bytes;
  if (is_index != texture.is_linear || wants_floats != texture.gives_floats() ||
      result_bytes != given_bytes) {
    Finding("bad-pointer")
        .at(caller)
        .says(is_index != texture.is_linear ? "fetches from a texture in the wrong way. Linear "
                                              "memory takes tex1Dfetch, and all else tex1D or tex2D"
                                            : "fetches another type than the texture gives")
        .stop();
  }
  const bool blends = texture.filterMode == cudaFilterModeLinear && !is_index;
  double first[2], share[2];
  for (int axis = 0; axis < 2; ++axis) {
    double at = axis ? y : x;
    if (texture.normalizedCoords && !is_index)
      at = float(at) * (axis ? texture.height : texture.width);
    at = at == at ? std::clamp(at - 0.5 * blends, -0x1p40, 0x1p40) : 0;
    first[axis] = std::floor(at);
    share[axis] = blends * std::rint((at - first[axis]) * 256) / 256;  // a GPU keeps 8 bits of it
  }
  for (int corner = 0; corner < 4; ++corner) {
    const int across = corner % 2, down = corner / 2;
    const float weight = (across ? share[0] : 1 - share[0]) * (down ? share[1] : 1 - share[1]);
    const int64_t column = texture.place(first[0] + across, 0),
                  row = texture.place(first[1] + down, 1);
    if (weight == 0) continue;
    if (column >= 0 && row >= 0)
      plan->addresses[plan->count] = texture.data + row * texture.pitch + column * plan->bytes;
    plan->weights[plan->count++] = weight;
  }
}

void opbook_blend_texels(cudaTextureObject_t handle, const Fetch* plan, void* result) {
  const Texture& texture = *texture_of(handle);
  if (!texture.gives_floats()) return void(std::memcpy(result, plan->texels[0], plan->bytes));
  for (int channel = 0; channel < texture.channels(); ++channel) {
    float sum = -0.f;
    for (int texel = 0; texel < plan->count; ++texel) {
      const float border = texture.is_linear ? 0 : texture.borderColor[channel];
      sum += plan->weights[texel] *
             (plan->addresses[texel] ? texture.channel(plan->texels[texel], channel) : border);
    }
    static_cast<float*>(result)[channel] = sum;
  }
}

inline cudaError_t check_format(const Request& request, const cudaChannelFormatDesc& format) {
  const int bits = format.x, channels = bits > 0 ? 8 * bytes_of_texel(format) / bits : 0;
  const bool has_width =
      bits == 16 || bits == 32 || (bits == 8 && format.f != cudaChannelFormatKindFloat);
  if (has_width && (channels == 1 || channels == 2 || channels == 4)) return cudaSuccess;
  return request.fail(cudaErrorInvalidChannelDescriptor,
                      "a texel has 1, 2 or 4 channels of 8, 16 or 32 bits");
}

}  // namespace opbook::sim

inline namespace opbook_cudart {

cudaError_t cudaMallocArray(cudaArray_t* array, const cudaChannelFormatDesc* format, size_t width,
                            size_t height, unsigned) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(array));
  OPBOOK_TRY(check_format(request, *format));
  if (!width) return request.fail(cudaErrorInvalidValue, "its width is 0");
  cudaArray made = {nullptr, width * bytes_of_texel(*format), width, std::max<size_t>(height, 1),
                    *format};
  OPBOOK_TRY(allocate_for(request, reinterpret_cast<void**>(&made.data), made.pitch * made.height,
                          Home::device, bytes_of_texel(*format)));
  return *array = new cudaArray(made), cudaSuccess;
}

// The record stays, so that a second free is found as for any allocation.
cudaError_t cudaFreeArray(cudaArray_t array) {
  OPBOOK_REQUEST;
  return array ? free_for(request, array->data, false) : cudaSuccess;
}

cudaError_t cudaCreateTextureObject(cudaTextureObject_t* handle, const cudaResourceDesc* resource,
                                    const cudaTextureDesc* how, const cudaResourceViewDesc*) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(handle));
  Texture texture = {{}, *how, true, resource->resType == cudaResourceTypeLinear};
  cudaArray& texels = texture;
  if (resource->resType == cudaResourceTypeArray) {
    if (resource->res.array.array) texels = *resource->res.array.array;
  } else if (texture.is_linear) {
    const auto& [data, format, bytes] = resource->res.linear;
    texels = {static_cast<char*>(data), 0, bytes / std::max(bytes_of_texel(format), 1), 1, format};
  } else {
    const auto& [data, format, width, height, pitch] = resource->res.pitch2D;
    texels = {static_cast<char*>(data), pitch, width, height, format};
  }
  if (!array_holding(uintptr_t(texels.data), 1) || !texels.width || !texels.height) {
    return request.fail(cudaErrorInvalidValue, "its texels are in no memory of a GPU");
  }
  OPBOOK_TRY(check_format(request, texels.format));
  if (resource->resType == cudaResourceTypePitch2D && texels.pitch % 32) {
    return request.fail(cudaErrorInvalidValue, "its pitch of %zu bytes is no multiple of 32",
                        texels.pitch);
  }
  if (texture.readMode == cudaReadModeNormalizedFloat && texels.format.x == 32) {
    return request.fail(cudaErrorInvalidNormSetting,
                        "only integers of 8 and 16 bits can be read as normalized floats");
  }
  if (texture.filterMode == cudaFilterModeLinear && !texture.gives_floats() && !texture.is_linear) {
    return request.fail(cudaErrorInvalidFilterSetting, "only floats can be filtered");
  }
  return textures.push_back(texture), *handle = textures.size(), cudaSuccess;
}

cudaError_t cudaDestroyTextureObject(cudaTextureObject_t handle) {
  OPBOOK_REQUEST;
  if (Texture* texture = texture_of(handle)) return texture->is_live = false, cudaSuccess;
  return handle ? request.fail(cudaErrorInvalidValue,
                               "its texture was never created, or has been destroyed")
                : cudaSuccess;
}

}  // namespace opbook_cudart
