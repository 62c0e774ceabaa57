// The GPUs that can be simulated.
#pragma once

#include <cstddef>

namespace opbook::sim {

constexpr int kRegisters = 64 << 10;           // of a multiprocessor
constexpr size_t kAlignment = 256;             // of cudaMalloc's addresses
constexpr size_t kPitchBytes = 512;            // a pitch is a multiple of this
constexpr size_t kMaxSharedBytes = 227 << 10;  // of a block, on any GPU

struct Model {
  const char* name;
  int capability, multiprocessors, threads_per_sm, blocks_per_sm;
  int shared_bytes_per_sm, max_shared_bytes, l2_bytes;
  int clock_khz, memory_clock_khz, bus_bits, double_ratio;
  size_t memory_bytes;
};

// No later GPU allows less, so what is accepted here fits them.
inline Model model = {
    .name = "Tesla T4 (simulated)",
    .capability = 75,
    .multiprocessors = 40,
    .threads_per_sm = 1024,
    .blocks_per_sm = 16,
    .shared_bytes_per_sm = 64 << 10,
    .max_shared_bytes = 64 << 10,
    .l2_bytes = 4 << 20,
    .clock_khz = 1'590'000,
    .memory_clock_khz = 5'001'000,
    .bus_bits = 256,
    .double_ratio = 32,
    .memory_bytes = size_t{15} << 30,
};

}  // namespace opbook::sim
