// A CUDA generator is a seed and an offset, as on a GPU. Its numbers are neither a GPU's nor those
// that the CPU gives for the same seed.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include "c10_cuda.h"

namespace opbook::device {

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(c10::DeviceIndex device)
      : GeneratorImpl({c10::kCUDA, device}, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  static c10::DeviceType device_type() { return c10::kCUDA; }

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.offset = offset; }
  uint64_t get_offset() const override { return state_.offset; }

  uint64_t seed() override {
    return set_current_seed(c10::detail::getNonDeterministicRandom(true)), state_.seed;
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof state_, "RNG state is wrong size");
    std::memcpy(&state_, state.data(), sizeof state_);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state = at::detail::empty_cpu({sizeof state_}, c10::kByte);
    std::memcpy(state.mutable_data_ptr(), &state_, sizeof state_);
    return state.getIntrusivePtr();
  }

  uint64_t next_cpu_seed() {
    const std::lock_guard lock(mutex_);
    return scrambled(scrambled(state_.seed) + (state_.offset += 4));
  }

 private:
  static uint64_t scrambled(uint64_t bits) {
    for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15 + 1;
    return bits ^ bits >> 32;
  }

  Generator* clone_impl() const override {
    auto* twin = new Generator(device().index());
    return twin->state_ = state_, twin;
  }

  struct {
    uint64_t seed, offset;
  } state_ = {c10::default_rng_seed_val, 0};
};

// They are made by Python, which must hold the same ones.
inline at::Generator* const default_generators = new at::Generator[kMaxDevices];

at::Generator draw_cpu_generator(const std::optional<at::Generator>& given, int device) {
  auto* own = at::get_generator_or_default<Generator>(given, default_generators[device]);
  return at::detail::createCPUGenerator(own->next_cpu_seed());
}

}  // namespace opbook::device
