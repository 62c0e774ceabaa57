// Texture objects of one and two dimensions, and their arrays. A fetch is made of plain reads.
#pragma once

#include "libraries.h"
#include "overloads.h"
#include "vectors.h"

enum cudaChannelFormatKind {
  cudaChannelFormatKindSigned,
  cudaChannelFormatKindUnsigned,
  cudaChannelFormatKindFloat,
  cudaChannelFormatKindNone,
};
enum cudaResourceType {
  cudaResourceTypeArray = 0,
  cudaResourceTypeLinear = 2,
  cudaResourceTypePitch2D = 3,
};
enum cudaTextureAddressMode {
  cudaAddressModeWrap,
  cudaAddressModeClamp,
  cudaAddressModeMirror,
  cudaAddressModeBorder,
};
enum cudaTextureFilterMode { cudaFilterModePoint, cudaFilterModeLinear };
enum cudaTextureReadMode { cudaReadModeElementType, cudaReadModeNormalizedFloat };
#define cudaArrayDefault 0

struct cudaChannelFormatDesc {
  int x, y, z, w;
  cudaChannelFormatKind f;
};

struct cudaArray {
  char* data;
  size_t pitch, width, height;
  cudaChannelFormatDesc format;
};
using cudaArray_t = cudaArray*;
using cudaArray_const_t = const cudaArray*;
using cudaTextureObject_t = unsigned long long;

struct cudaResourceDesc {
  cudaResourceType resType;
  union {
    struct {
      cudaArray_t array;
    } array;
    struct {
      void* devPtr;
      cudaChannelFormatDesc desc;
      size_t sizeInBytes;
    } linear;
    struct {
      void* devPtr;
      cudaChannelFormatDesc desc;
      size_t width, height, pitchInBytes;
    } pitch2D;
  } res;
};

struct cudaTextureDesc {
  cudaTextureAddressMode addressMode[3];
  cudaTextureFilterMode filterMode;
  cudaTextureReadMode readMode;
  int sRGB;
  float borderColor[4];
  int normalizedCoords;
};

#pragma GCC visibility push(default)
inline namespace opbook_cudart {
cudaError_t cudaMallocArray(cudaArray_t*, const cudaChannelFormatDesc*, size_t width,
                            size_t height = 0, unsigned flags = 0);
cudaError_t cudaFreeArray(cudaArray_t);
cudaError_t cudaCreateTextureObject(cudaTextureObject_t*, const cudaResourceDesc*,
                                    const cudaTextureDesc*, const struct cudaResourceViewDesc*);
cudaError_t cudaDestroyTextureObject(cudaTextureObject_t);
}  // namespace opbook_cudart

namespace opbook::sim {

constexpr int bytes_of_texel(const cudaChannelFormatDesc& format) {
  return (format.x + format.y + format.z + format.w) / 8;
}

// The texels that a fetch blends. One without an address is the border.
struct Fetch {
  int count, bytes;
  const char* addresses[4];
  float weights[4];
  alignas(16) char texels[4][16];
};

extern "C" {
// `is_index` is for tex1Dfetch. `result_bytes` and `wants_floats` describe the type that is asked
// for.
void opbook_plan_fetch(cudaTextureObject_t, double x, double y, bool is_index, size_t result_bytes,
                       bool wants_floats, Fetch*);
void opbook_blend_texels(cudaTextureObject_t, const Fetch*, void* result);
}
#pragma GCC visibility pop

template <class Texel, class = void>
struct Channel {
  using Type = Texel;
};
template <class Texel>
struct Channel<Texel, decltype(void(Texel::x))> {
  using Type = decltype(Texel::x);
};

template <class Texel>
Texel fetch(cudaTextureObject_t texture, double x, double y, bool is_index) {
  Fetch plan;
  opbook_plan_fetch(texture, x, y, is_index, sizeof(Texel),
                    std::is_floating_point_v<typename Channel<Texel>::Type>, &plan);
  for (int texel = 0; texel < plan.count; ++texel) {
    const auto read_as = [&](auto word) {
      if (sizeof word != plan.bytes || !plan.addresses[texel]) return;
      *(decltype(word)*)plan.texels[texel] = *(const decltype(word)*)plan.addresses[texel];
    };
    read_as(char{}), read_as(short{}), read_as(int{}), read_as(int2{}), read_as(int4{});
  }
  Texel result;
  return opbook_blend_texels(texture, &plan, &result), result;
}

}  // namespace opbook::sim

inline cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                                   cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}
template <class Texel>
cudaChannelFormatDesc cudaCreateChannelDesc() {
  using One = typename opbook::sim::Channel<Texel>::Type;
  constexpr int bits = 8 * sizeof(One), count = sizeof(Texel) / sizeof(One);
  return {bits, bits * (count > 1), bits * (count > 2), bits * (count > 3),
          !std::is_integral_v<One> ? cudaChannelFormatKindFloat
          : std::is_signed_v<One>  ? cudaChannelFormatKindSigned
                                   : cudaChannelFormatKindUnsigned};
}
inline cudaChannelFormatDesc cudaCreateChannelDescHalf() {
  return {16, 0, 0, 0, cudaChannelFormatKindFloat};
}

// Offsets and widths are in bytes.
inline cudaError_t cudaMemcpy2DToArrayAsync(cudaArray_t to, size_t x, size_t y, const void* from,
                                            size_t pitch, size_t width, size_t height,
                                            cudaMemcpyKind kind, cudaStream_t stream = nullptr) {
  if (x + width > to->pitch)
    return opbook::sim::opbook_refuse(__func__, "its rows are wider than the array's");
  return cudaMemcpy2DAsync(to->data + y * to->pitch + x, to->pitch, from, pitch, width, height,
                           kind, stream);
}
inline cudaError_t cudaMemcpy2DToArray(cudaArray_t to, size_t x, size_t y, const void* from,
                                       size_t pitch, size_t width, size_t height,
                                       cudaMemcpyKind kind) {
  if (x + width > to->pitch)
    return opbook::sim::opbook_refuse(__func__, "its rows are wider than the array's");
  return cudaMemcpy2D(to->data + y * to->pitch + x, to->pitch, from, pitch, width, height, kind);
}
inline cudaError_t cudaMemcpy2DFromArray(void* to, size_t pitch, cudaArray_const_t from, size_t x,
                                         size_t y, size_t width, size_t height,
                                         cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, pitch, from->data + y * from->pitch + x, from->pitch, width, height,
                      kind);
}
inline cudaError_t cudaMemcpyToArray(cudaArray_t to, size_t x, size_t y, const void* from,
                                     size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy(to->data + y * to->pitch + x, from, bytes, kind);
}
inline cudaError_t cudaMemcpyFromArray(void* to, cudaArray_const_t from, size_t x, size_t y,
                                       size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy(to, from->data + y * from->pitch + x, bytes, kind);
}

template <class Texel>
Texel tex1Dfetch(cudaTextureObject_t texture, int index) {
  return opbook::sim::fetch<Texel>(texture, index, 0, true);
}
template <class Texel>
Texel tex1D(cudaTextureObject_t texture, float x) {
  return opbook::sim::fetch<Texel>(texture, x, 0.5, false);
}
template <class Texel>
Texel tex2D(cudaTextureObject_t texture, float x, float y) {
  return opbook::sim::fetch<Texel>(texture, x, y, false);
}
