// A CUDA tensor's twin is a CPU tensor on the same memory, which a CPU kernel can take.
#pragma once

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/Tensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include "device.h"

namespace opbook::device {

inline size_t span_bytes(const at::Tensor& tensor) {
  int64_t last = 0;
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    last += (tensor.sizes()[axis] - 1) * tensor.strides()[axis];
  }
  return tensor.numel() ? (last + 1) * tensor.itemsize() : 0;
}

inline Touch touch_of(const at::Tensor& tensor, bool is_written) {
  if (!tensor.has_storage()) return {};
  const auto* start = static_cast<const char*>(tensor.storage().data());
  return {start + tensor.storage_offset() * tensor.itemsize(), span_bytes(tensor), is_written,
          !tensor.is_non_overlapping_and_dense()};
}

// Tells the engine the element size, and the shape if an index can be read in it.
inline void describe(const at::Tensor& tensor) {
  Layout layout{tensor.itemsize()};
  const at::ScalarType type = tensor.scalar_type();
  if (at::isIntegralType(type, true))
    layout.numbers = type == at::kBool || !at::isSignedType(type) ? 'u' : 'i';
  if (at::isFloatingType(type)) layout.numbers = type == at::kBFloat16 ? 'b' : 'f';
  if (tensor.dim() <= 4 && tensor.is_contiguous() && tensor.nbytes() == tensor.storage().nbytes()) {
    layout.rank = tensor.dim();
    std::copy_n(tensor.sizes().begin(), layout.rank, layout.shape);
  }
  opbook_describe_storage(tensor.storage().data(), layout);
}

// A sparse tensor is a few dense ones. `to` gets the shape of `from`, and its parts converted.
template <class Convert>
void assign_sparse(const at::Tensor& to, const at::Tensor& from, const Convert& convert) {
  if (from.is_sparse()) {
    auto& target = *static_cast<at::SparseTensorImpl*>(to.unsafeGetTensorImpl());
    const auto& source = *static_cast<at::SparseTensorImpl*>(from.unsafeGetTensorImpl());
    target.raw_resize_(source.sparse_dim(), source.dense_dim(), source.sizes());
    target.set_indices_and_values_unsafe(convert(source.indices()), convert(source.values()));
    target.set_coalesced(source.coalesced());
  } else {
    const auto& source = *static_cast<at::SparseCsrTensorImpl*>(from.unsafeGetTensorImpl());
    static_cast<at::SparseCsrTensorImpl*>(to.unsafeGetTensorImpl())
        ->set_member_tensors(convert(source.compressed_indices()), convert(source.plain_indices()),
                             convert(source.values()), source.sizes());
  }
}

template <class Convert>
at::Tensor sparse_like(const at::Tensor& model, c10::Device device, const Convert& convert) {
  const c10::DeviceGuard guard(device);
  const c10::DispatchKeySet keys(model.options().device(device).computeDispatchKey());
  const at::Tensor tensor = model.is_sparse()
                                ? at::detail::make_tensor<at::SparseTensorImpl>(keys, model.dtype())
                                : at::detail::make_tensor<at::SparseCsrTensorImpl>(
                                      keys, device, model.layout(), model.dtype());
  return assign_sparse(tensor, model, convert), tensor;
}

// The twins of one operator's arguments.
class Twins {
 public:
  explicit Twins(c10::Device device) : device_(device) {}

  // Kernels ask whether two tensors are one, or share a storage, so each has only one twin.
  at::Tensor of(const at::Tensor& tensor) {
    for (const auto* pairs : {&pairs_, &sparse_pairs_}) {
      for (const Pair& pair : *pairs) {
        if (pair.own.is_same(tensor)) return pair.twin;
      }
    }
    if (tensor.layout() != c10::kStrided) {
      const at::Tensor twin = sparse_like(tensor, c10::kCPU, [&](auto part) { return of(part); });
      return remember(sparse_pairs_, {tensor, twin});
    }
    c10::Storage storage = twin_storage(tensor.storage());
    return remember(pairs_, {tensor, view_like(tensor, storage, c10::DispatchKey::CPU), storage});
  }

  // A kernel may have resized what it writes to.
  void write_back() {
    for (const Pair& pair : pairs_) {
      c10::StorageImpl &own = *pair.own.storage().unsafeGetStorageImpl(),
                       &twin = *pair.storage.unsafeGetStorageImpl();
      if (twin.data() != own.data()) {
        own.set_data_ptr_noswap(
            move_to_device(twin.mutable_data_ptr(), twin.nbytes(), device_, true));
        own.set_nbytes(twin.nbytes());
        twin.set_data_ptr_noswap({own.mutable_data(), c10::kCPU});
      }
      c10::TensorImpl& tensor = *pair.own.unsafeGetTensorImpl();
      if (!pair.twin.storage().is_alias_of(pair.storage)) {
        tensor.set_storage_keep_dtype(on_device(pair.twin).storage());
      }
      if (pair.twin.sizes() != tensor.sizes() || pair.twin.strides() != tensor.strides() ||
          pair.twin.storage_offset() != tensor.storage_offset()) {
        tensor.set_sizes_and_strides(pair.twin.sizes(), pair.twin.strides(),
                                     pair.twin.storage_offset());
      }
    }
  }

  // For a sparse argument that is written to, after `write_back`.
  void write_back_parts(const at::Tensor& own) {
    assign_sparse(own, of(own), [&](auto part) { return result(part); });
  }

  // Returns the argument that this result is the twin of, or else a new CUDA tensor.
  at::Tensor result(const at::Tensor& from_cpu) const {
    for (const auto* pairs : {&pairs_, &sparse_pairs_}) {
      for (const Pair& pair : *pairs) {
        if (pair.twin.is_same(from_cpu)) return pair.own;
      }
    }
    return on_device(from_cpu);
  }

 private:
  struct Pair {
    at::Tensor own, twin;
    c10::Storage storage;  // the twin's first
  };

  // Some kernels keep what their backward needs only if there will be one.
  static at::Tensor remember(c10::SmallVectorImpl<Pair>& pairs, Pair pair) {
    if (pair.own.requires_grad()) pair.twin.set_requires_grad(true);
    return pairs.emplace_back(std::move(pair)).twin;
  }

  static at::Tensor view_like(const at::Tensor& model, c10::Storage storage, c10::DispatchKey key) {
    c10::DispatchKeySet keys(key);
    if (model._is_zerotensor()) keys = keys.add(c10::DispatchKey::ZeroTensor);
    auto view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, model.dtype());
    c10::TensorImpl& tensor = *view.unsafeGetTensorImpl();
    tensor.set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
    if (model.is_conj()) tensor._set_conj(true);
    if (model.is_neg()) tensor._set_neg(true);
    return view;
  }

  c10::Storage twin_storage(const c10::Storage& own) const {
    for (const Pair& pair : pairs_) {
      if (pair.own.storage().is_alias_of(own)) return pair.storage;
    }
    return {c10::Storage::use_byte_size_t(), own.nbytes(),
            c10::DataPtr(own.mutable_data(), c10::kCPU), c10::GetCPUAllocator(), own.resizable()};
  }

  at::Tensor on_device(const at::Tensor& from_cpu) const {
    if (from_cpu.is_quantized()) lacks("quantized tensors");
    if (from_cpu.is_nested()) lacks("nested tensors");
    if (from_cpu.layout() != c10::kStrided) {
      return sparse_like(from_cpu, device_, [&](auto part) { return result(part); });
    }
    const c10::Storage& storage = from_cpu.storage();
    for (const Pair& pair : pairs_) {
      if (pair.storage.is_alias_of(storage)) {
        return view_like(from_cpu, pair.own.storage(), c10::DispatchKey::CUDA);
      }
    }
    const bool is_only_user = from_cpu.use_count() == 1 && storage.use_count() == 1;
    c10::DataPtr data =
        move_to_device(storage.mutable_data_ptr(), storage.nbytes(), device_, is_only_user);
    at::Tensor tensor = view_like(from_cpu,
                                  {c10::Storage::use_byte_size_t(), storage.nbytes(),
                                   std::move(data), device_allocator(), true},
                                  c10::DispatchKey::CUDA);
    describe(tensor);
    return tensor;
  }

  c10::Device device_;
  c10::SmallVector<Pair, 6> pairs_, sparse_pairs_;
};

}  // namespace opbook::device
