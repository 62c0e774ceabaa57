// The GPUs that can be simulated, and how many blocks each keeps on a multiprocessor.
#pragma once

#include <opbook/sim/calls.h>

#include <algorithm>

namespace opbook::sim {

constexpr int kRegisters = 64 << 10;           // of a multiprocessor
constexpr size_t kAlignment = 256;             // of cudaMalloc's addresses
constexpr size_t kPitchBytes = 512;            // a pitch is a multiple of this
constexpr size_t kMaxSharedBytes = 227 << 10;  // of a block, on any GPU

struct Model {
  const char *short_name, *name;
  int capability, multiprocessors, threads_per_sm, blocks_per_sm;
  int shared_bytes_per_sm, max_shared_bytes, shared_unit, l2_bytes;
  int clock_khz, memory_clock_khz, bus_bits, double_ratio;
  size_t memory_bytes;

  // What the system keeps of each block's shared memory.
  int reserved_shared_bytes() const { return shared_bytes_per_sm - max_shared_bytes; }

  int blocks_by_threads(int threads) const {
    return threads_per_sm / kWarp / ((threads + kWarp - 1) / kWarp);
  }
  int blocks_by_shared_memory(size_t bytes) const {
    const size_t units = (bytes + reserved_shared_bytes() + shared_unit - 1) / shared_unit;
    return shared_bytes_per_sm / shared_unit / std::max<size_t>(units, 1);
  }
  // Registers can lower this, and only nvcc knows those.
  int resident_blocks(int threads, size_t shared_bytes) const {
    return std::min(
        {blocks_per_sm, blocks_by_threads(threads), blocks_by_shared_memory(shared_bytes)});
  }
};

// clang-format off
constexpr Model kModels[] = {
    {"T4", "Tesla T4 (simulated)", 75, 40, 1024, 16,
     64 << 10, 64 << 10, 256, 4 << 20, 1'590'000, 5'001'000, 256, 32, size_t{15} << 30},
    {"A100", "NVIDIA A100 (simulated)", 80, 108, 2048, 32,
     164 << 10, 163 << 10, 128, 40 << 20, 1'410'000, 1'215'000, 5120, 2, size_t{40} << 30},
    {"H100", "NVIDIA H100 (simulated)", 90, 132, 2048, 32,
     228 << 10, 227 << 10, 128, 50 << 20, 1'980'000, 2'619'000, 5120, 2, size_t{80} << 30},
};
// clang-format on

inline const Model& model_of(int capability) {
  return *std::find_if(kModels, std::end(kModels) - 1,
                       [=](const Model& known) { return known.capability >= capability; });
}

// A call from Python runs on the model that it was built for, and all else on the process's.
inline const Model* process_model = nullptr;
inline Model model = kModels[0];

}  // namespace opbook::sim
