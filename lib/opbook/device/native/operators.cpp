// The other half of the device's library: a CUDA kernel for each of torch's own operators.
#include <ATen/EmptyTensor.h>
#include <ATen/native/transformers/attention.h>

#include "on_cpu.h"

namespace opbook::device {
namespace {

using c10::DispatchKey, c10::IValue, c10::OperatorHandle;
using torch::jit::pop, torch::jit::push;

constexpr c10::DispatchKeySet kCuda(DispatchKey::CUDA);

// Memory

// The arguments are the sizes, perhaps the strides, a dtype, a layout, a device, `pin_memory`, and
// otherwise a memory format.
template <bool has_strides>
void empty(const OperatorHandle&, Stack* stack) {
  const IValue *arguments = &*(stack->end() - 6), *options = arguments + 1 + has_strides;
  TORCH_CHECK(!options[3].toOptional<bool>().value_or(false),
              "Only dense CPU tensors can be pinned");
  const c10::OptionalDeviceGuard guard(options[2].toOptional<c10::Device>());
  const auto sizes = arguments[0].toDimVector();
  const auto dtype = c10::dtype_or_default(options[0].toOptional<c10::ScalarType>());
  at::Tensor tensor = has_strides
                          ? at::detail::empty_strided_generic(sizes, arguments[1].toDimVector(),
                                                              device_allocator(), kCuda, dtype)
                          : at::detail::empty_generic(sizes, device_allocator(), kCuda, dtype,
                                                      options[4].toOptional<c10::MemoryFormat>());
  describe(tensor);
  torch::jit::drop(*stack, 6);
  push(*stack, std::move(tensor));
}

// The CPU's `resize_` and `set_` grow a storage by its own allocator, and copy what it held.
void reshape_storage(const OperatorHandle& op, Stack* stack) {
  const at::Tensor self = (stack->end() - op.schema().arguments().size())->toTensor();
  const c10::DeviceGuard guard(self.device());
  const c10::Storage storage = self.storage();
  const size_t bytes = storage.nbytes();
  call_cpu_kernel(op, kCuda, stack);
  if (storage.nbytes() == bytes) return;
  describe(self);
  const Touch kept{storage.data(), bytes, true, false};
  opbook_note_operator("aten::resize_", self.get_device(), &kept, 1);
}

void set_to_nothing(const OperatorHandle&, Stack* stack) {
  const at::Tensor& self = stack->back().toTensor();
  self.set_(
      {c10::Storage::use_byte_size_t(), 0, {nullptr, self.device()}, device_allocator(), true}, 0,
      {0}, {});
}

void record_stream(const OperatorHandle&, Stack* stack) { torch::jit::drop(*stack, 2); }

// Copies

void order_after(c10::Device later, c10::Device earlier) {
  c10::DeviceGuard guard(earlier);
  cudaEvent_t event;
  cudaEventCreate(&event), cudaEventRecord(event, current_stream(earlier.index()));
  guard.reset_device(later);
  cudaStreamWaitEvent(current_stream(later.index()), event), cudaEventDestroy(event);
}

void note_copy(const at::Tensor& tensor, bool is_written) {
  const Touch touch = touch_of(tensor, is_written);
  if (tensor.is_cuda()) opbook_note_operator("aten::copy_", tensor.get_device(), &touch, 1);
}

void copy(const OperatorHandle& op, Stack* stack) {
  const bool is_non_blocking = pop(*stack).toBool();
  const at::Tensor from = pop(*stack).toTensor(), to = pop(*stack).toTensor();
  const c10::Device device = (to.is_cuda() ? to : from).device();
  Twins twins(device);
  auto for_cpu = [&](const at::Tensor& tensor) {
    return tensor.is_cuda() ? twins.of(tensor) : tensor;
  };
  push(*stack, for_cpu(to), for_cpu(from), false);
  {
    const InCpuKernel scope(device);
    call_cpu_kernel(op, kCuda, stack);
  }
  stack->back() = to;

  // Between two devices, the current stream of each waits for the other's.
  const bool is_across = from.is_cuda() && from.device() != device;
  if (is_across) order_after(from.device(), device);
  note_copy(from, false);
  if (is_across) order_after(device, from.device());
  note_copy(to, true);
  const at::Tensor& on_host = to.is_cuda() ? from : to;
  if (on_host.is_cuda()) return;
  const bool is_pinned = opbook_find_storage(on_host.storage().data()).home == Home::pinned;
  if (!is_non_blocking || !is_pinned) wait_for(device);
}

// Where CUDA's kernel does more than the CPU's

// The CPU's would draw from the CPU's generator.
void dropout(const OperatorHandle&, Stack* stack) {
  const bool is_training = pop(*stack).toOptional<bool>().value_or(true);
  const double dropped = pop(*stack).toDouble(), kept = is_training ? 1 - dropped : 1;
  const at::Tensor x = pop(*stack).toTensor();
  const at::Tensor mask = x.new_empty(x.sizes(), c10::kBool).bernoulli_(kept);
  push(*stack, x.mul(mask).mul_(kept ? 1 / kept : 0), mask);
}

void answer_no(const OperatorHandle& op, Stack* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size());
  push(*stack, false);
}

// (x, dim, half_to_float)
void widen_before_softmax(const OperatorHandle&, IValue* arguments) {
  if (!arguments[2].toBool()) return;
  arguments[0] = arguments[0].toTensor().to(c10::kFloat), arguments[2] = false;
}

// (grad, y, dim, x's dtype). Autograd casts the result to that dtype.
void stay_wide_after_softmax(const OperatorHandle&, IValue* arguments) {
  arguments[3] = arguments[0].toTensor().scalar_type();
}

// Where CUDA refuses what the CPU takes, or in other words

// (a matrix, ...), for which cuBLAS has no integers.
void refuse_integers(const OperatorHandle& op, IValue* arguments) {
  const c10::ScalarType dtype = arguments[0].toTensor().scalar_type();
  const std::string name = short_name(op);
  TORCH_CHECK_NOT_IMPLEMENTED(!c10::isIntegralType(dtype, true) || !arguments[1].toTensor().numel(),
                              '"', name == "mm" ? "addmm" : name, "_cuda\" not implemented for '",
                              dtype, "'");
}

// (x, weight, ...)
void refuse_mixed_convolution(const OperatorHandle&, IValue* arguments) {
  const at::Tensor &x = arguments[0].toTensor(), &weight = arguments[1].toTensor();
  auto type_of = [](const at::Tensor& tensor) {
    return c10::str(tensor.is_cuda() ? "torch.cuda." : "torch.", tensor.scalar_type(), "Tensor");
  };
  TORCH_CHECK(type_of(x) == type_of(weight), "Input type (", type_of(x), ") and weight type (",
              type_of(weight), ") should be the same");
}

// Registration

void call_composite(const OperatorHandle& op, Stack* stack) {
  op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
}

void lacks_operator(const OperatorHandle& op, Stack*) {
  lacks(c10::toString(op.operator_name()) + ", for which torch has no CPU kernel");
}

void lacks_layout(const OperatorHandle&, c10::DispatchKeySet keys, Stack*) {
  lacks(keys.has(DispatchKey::Quantized) ? "quantized tensors" : "nested tensors");
}

c10::KernelFunction as_it_is() {
  return c10::KernelFunction::makeFromBoxedFunction<call_cpu_kernel>();
}

template <c10::BoxedKernel::BoxedKernelFunction* function>
c10::KernelFunction kernel() {
  return c10::KernelFunction::makeFromBoxedFunction<function>();
}

c10::KernelFunction on_cpu(OnCpu::Adjust adjust = nullptr, bool lacks_halves = false) {
  return c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<OnCpu>(adjust, lacks_halves));
}

bool is_view(const c10::FunctionSchema& schema) {
  const c10::AliasInfo* alias =
      schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  return alias && !alias->isWrite();
}

// For the operators on dense tensors that are not simply the CPU's.
std::optional<c10::KernelFunction> special_kernel(const std::string& name,
                                                  const std::string& whole) {
  if (name == "is_set_to") return as_it_is();
  if (name == "_use_cudnn_ctc_loss" || name == "_use_miopen_ctc_loss") return kernel<answer_no>();
  if (whole == "empty.memory_format") return kernel<empty<false>>();
  if (whole == "empty_strided") return kernel<empty<true>>();
  if (whole == "set_") return kernel<set_to_nothing>();
  if (name == "set_" || name == "resize_") return kernel<reshape_storage>();
  if (whole == "record_stream") return kernel<record_stream>();
  if (whole == "copy_") return kernel<copy>();
  if (whole == "native_dropout") return kernel<dropout>();
  if (whole == "_softmax" || whole == "_log_softmax") return on_cpu(widen_before_softmax);
  if (whole == "_softmax_backward_data" || whole == "_log_softmax_backward_data") {
    return on_cpu(stay_wide_after_softmax);
  }
  // These are written for every device, but look at which it is.
  if (whole == "_convolution") return on_cpu(refuse_mixed_convolution);
  if (whole == "convolution_backward") return on_cpu();
  for (const char* start : {"avg_pool3d", "_upsample_bilinear2d_aa", "multi_margin_loss",
                            "multilabel_margin_loss_", "_fft_"}) {
    if (whole.starts_with(start) && name == whole) return on_cpu(nullptr, true);
  }
  for (const char* product : {"mm", "addmm", "bmm", "baddbmm", "addbmm", "addmv", "dot"}) {
    if (whole == product) return on_cpu(refuse_integers);
  }
  return std::nullopt;
}

// Nothing, for an operator that torch makes out of others on every device.
std::optional<c10::KernelFunction> kernel_for(const OperatorHandle& op, DispatchKey key) {
  const std::string whole = c10::toString(op.operator_name()).substr(std::strlen("aten::"));
  const std::string name = short_name(op);
  const bool is_dense = key == DispatchKey::CUDA, is_replaced = op.hasKernelForDispatchKey(key);
  if (const auto special = is_dense ? special_kernel(name, whole) : std::nullopt) return special;
  if (op.hasKernelForDispatchKey(cpu_key(key))) {
    // Views touch no element, and a sparse tensor is copied part by part.
    const bool fits_any_device = is_view(op.schema()) || (!is_dense && name.starts_with("copy_"));
    return fits_any_device ? as_it_is() : on_cpu();
  }
  // A CUDA build has kernels of its own for some of those that are written for every device.
  if (op.hasComputedKernelForDispatchKey(cpu_key(key))) {
    return is_replaced ? std::optional(as_it_is()) : std::nullopt;
  }
  return is_dense || is_replaced ? std::optional(kernel<lacks_operator>()) : std::nullopt;
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

// There is no fallback for the dense key: an extension's operator that has only a CPU kernel must
// refuse CUDA tensors, as it does on a GPU.
void register_operators() {
  Silence silence;  // about each kernel of a CUDA build that is replaced
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  auto& registrations = *new std::vector<c10::RegistrationHandleRAII>;
  constexpr DispatchKey kLacking[] = {DispatchKey::QuantizedCUDA, DispatchKey::NestedTensorCUDA};
  const auto lack = c10::KernelFunction::makeFromBoxedFunction<lacks_layout>();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (!op) continue;
    const bool is_composite_but_for_cuda =
        op->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
        op->hasKernelForDispatchKey(DispatchKey::CUDA) &&
        !op->hasKernelForDispatchKey(DispatchKey::CPU);
    auto add = [&](DispatchKey key, const c10::KernelFunction& kernel) {
      registrations.push_back(dispatcher.registerImpl(name, key, kernel, {}, nullptr, "opbook"));
    };
    for (const auto key :
         {DispatchKey::CUDA, DispatchKey::SparseCUDA, DispatchKey::SparseCsrCUDA}) {
      if (const auto kernel = kernel_for(*op, key)) add(key, *kernel);
    }
    // Or autograd would take the formula that goes with a CUDA build's own kernel.
    if (is_composite_but_for_cuda) add(DispatchKey::AutogradCUDA, kernel<call_composite>());
    for (const DispatchKey key : kLacking) {
      if (op->hasKernelForDispatchKey(key)) add(key, lack);
    }
  }
  // Attention then takes its plain path, and does not ask the driver what else there is.
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(nullptr);
  for (const DispatchKey key : kLacking) {
    registrations.push_back(dispatcher.registerFallback(key, lack, "opbook"));
  }
}

}  // namespace opbook::device
