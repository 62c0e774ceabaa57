// Runs one of torch's operators on CUDA tensors, by its CPU kernel.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>

#include "twins.h"

namespace opbook::device {

using torch::jit::Stack;

inline std::string short_name(const c10::OperatorHandle& op) {
  return op.schema().name().substr(std::strlen("aten::"));
}

// The key of the same layout, such as SparseCPU for SparseCUDA.
inline c10::DispatchKey cpu_key(c10::DispatchKey key) {
  return c10::toRuntimePerBackendFunctionalityKey(c10::toFunctionalityKey(key),
                                                  c10::BackendComponent::CPUBit);
}

inline void call_cpu_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(cpu_key(keys.highestPriorityTypeId())), stack);
}

// `visit` gets each defined tensor of a value, which may be a list.
template <class Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

// A list is replaced and not changed, since the caller may hold it too.
template <class Convert>
void replace_tensors(c10::IValue& value, const Convert& convert) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = convert(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList converted(value.toList().elementType());
    for (c10::IValue item : value.toListRef()) {
      replace_tensors(item, convert);
      converted.push_back(std::move(item));
    }
    value = std::move(converted);
  }
}

// What the CPU's kernel calls must not be recorded by autograd, nor cast by the CPU's autocast.
class InCpuKernel {
 public:
  explicit InCpuKernel(c10::Device device) : allocation_(device.index()) {}

 private:
  c10::impl::ExcludeDispatchKeyGuard plain_{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                            c10::autocast_dispatch_keyset};
  AllocateOnDevice allocation_;
};

// The host waits for the stream, and so may now meet a fault that is waiting to be raised.
inline void wait_for(c10::Device device) {
  const c10::DeviceGuard guard(device);
  cudaStreamSynchronize(current_stream(device.index()));
  opbook_throw_waiting_fault();
}

inline c10::Device with_index(std::optional<c10::Device> device) {
  const c10::OptionalDeviceGuard guard(device);  // which refuses one that does not exist
  int index;
  cudaGetDevice(&index);
  return {c10::kCUDA, c10::DeviceIndex(index)};
}

class OnCpu final : public c10::OperatorKernel {
 public:
  // Makes the arguments fit the CPU's kernel, where it differs from CUDA's.
  using Adjust = void (*)(const c10::OperatorHandle& op, c10::IValue* arguments);

  // If it `lacks_halves`, the CPU's kernel is given them as floats.
  OnCpu(Adjust adjust, bool lacks_halves) : adjust_(adjust), lacks_halves_(lacks_halves) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    const c10::FunctionSchema& schema = op.schema();
    const std::vector<c10::Argument>& parameters = schema.arguments();
    const size_t first = stack->size() - parameters.size();
    c10::IValue* arguments = stack->data() + first;
    const c10::Device device = device_of(arguments, parameters.size());
    if (adjust_) adjust_(op, arguments);

    Twins twins(device);
    const std::optional<c10::ScalarType> narrow = too_narrow(op, arguments);
    c10::SmallVector<std::pair<at::Tensor, bool>, 6> used;
    for (size_t index = 0; index < parameters.size(); ++index) {
      const c10::Argument& parameter = parameters[index];
      c10::IValue& value = arguments[index];
      const bool is_written = parameter.alias_info() && parameter.alias_info()->isWrite();
      replace_tensors(value, [&](const at::Tensor& tensor) {
        if (tensor.device() == device)
          return used.emplace_back(tensor, is_written), twins.of(tensor);
        if (!tensor.is_cpu() || is_written || !may_be_on_cpu(parameter, tensor)) {
          refuse(op, parameter, tensor.device(), device);
        }
        return tensor;
      });
      if (narrow)
        replace_tensors(value, [](const at::Tensor& x) { return with_precision(x, c10::kFloat); });
      if (value.isDevice()) value = c10::Device(c10::kCPU);
      if (parameter.name() == "generator") {
        value = draw_cpu_generator(value.toOptional<at::Generator>(), device.index());
      }
    }

    try {
      const InCpuKernel scope(device);
      call_cpu_kernel(op, keys, stack);
    } catch (const c10::Error&) {
      opbook_throw_waiting_fault();  // which is likely to be the cause
      throw;
    }

    twins.write_back();
    c10::SmallVector<Touch, 8> touches;
    for (const auto& [tensor, is_written] : used) {
      if (is_written && tensor.layout() != c10::kStrided) twins.write_back_parts(tensor);
      touches.push_back(touch_of(tensor, is_written));
    }
    for (size_t index = first; index < stack->size(); ++index) {
      replace_tensors((*stack)[index], [&](const at::Tensor& from_cpu) {
        at::Tensor result =
            narrow ? twins.result(with_precision(from_cpu, *narrow)) : twins.result(from_cpu);
        if (result.use_count() == 1) touches.push_back(touch_of(result, true));
        return result;
      });
    }
    opbook_note_operator(schema.name().c_str(), device.index(), touches.data(), touches.size());
    if (op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape)) {
      // `index` has that tag for the sake of masks, whose `nonzero` would wait. It may hide a race.
      wait_for(device);
    }
  }

 private:
  static c10::Device device_of(const c10::IValue* arguments, size_t count) {
    std::optional<c10::Device> found;
    for (const c10::IValue& value : c10::ArrayRef(arguments, count)) {
      for_each_tensor(value, [&](const at::Tensor& tensor) {
        if (!found && tensor.is_cuda()) found = tensor.device();
      });
      if (found) return *found;
      if (value.isDevice()) return with_index(value.toDevice());
    }
    return with_index(std::nullopt);
  }

  // The real dtype of the first argument, if the CPU has no kernel for it and a GPU has.
  std::optional<c10::ScalarType> too_narrow(const c10::OperatorHandle& op,
                                            const c10::IValue* arguments) const {
    if (!arguments->isTensor() || !arguments->toTensor().defined()) return std::nullopt;
    const c10::ScalarType dtype = arguments->toTensor().scalar_type();
    const bool is_half = dtype == c10::kHalf || dtype == c10::kBFloat16;
    const bool is_lacking = dtype == c10::kComplexHalf
                                ? lacks_halves_ || op.hasTag(at::Tag::pointwise)
                                : is_half && lacks_halves_;
    return is_lacking && !op.schema().is_mutable() ? std::optional(c10::toRealValueType(dtype))
                                                   : std::nullopt;
  }

  static at::Tensor with_precision(const at::Tensor& x, c10::ScalarType real) {
    if (x.is_complex()) return x.to(c10::toComplexType(real));
    return x.is_floating_point() ? x.to(real) : x;
  }

  static bool may_be_on_cpu(const c10::Argument& parameter, const at::Tensor& tensor) {
    const std::string& name = parameter.name();
    return tensor.dim() == 0 || name.ends_with("_lengths") ||
           (name == "indices" && parameter.type()->kind() == c10::TypeKind::ListType);
  }

  // In the words of the three checks that torch has.
  [[noreturn]] static void refuse(const c10::OperatorHandle& op, const c10::Argument& parameter,
                                  c10::Device found, c10::Device expected) {
    const std::string name = short_name(op);
    TORCH_CHECK(name != "index" && name != "_index_put_impl_" || parameter.name() == "values",
                "indices should be either on cpu or on the same device as the indexed tensor (",
                found.is_cpu() ? found : expected, ")");
    TORCH_CHECK(!op.hasTag(at::Tag::pointwise),
                "Expected all tensors to be on the same device, but found at least two devices, ",
                expected, " and ", found, "!");
    TORCH_CHECK(false, "Expected all tensors to be on the same device, but got ", parameter.name(),
                " is on ", found, ", different from other tensors on ", expected,
                " (when checking argument in method wrapper_CUDA_", name, ")");
  }

  Adjust adjust_;
  bool lacks_halves_;
};

}  // namespace opbook::device
