// What simulated code calls in the runtime. Both sides include this file.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidDevice = 101,
};

namespace opbook::sim {

// In the order of `SPACES` and `KINDS` in arrays.py.
enum class Space : uint8_t { global, shared, constant };
enum class Kind : uint8_t { read, write, atomic, exchange, compare_and_swap };

// What the lanes of a warp can do together.
enum class Collective : uint8_t {
  syncwarp,
  shuffle,
  shuffle_up,
  shuffle_down,
  shuffle_xor,
  ballot,
  any,
  all,
  match_any,
  match_all,
  activemask,
};

struct Layout {
  size_t element_bytes;
  int rank;
  size_t shape[4];
};

// The latest `extern __shared__` declaration to run, which lends dynamic shared memory its name.
struct DynamicView {
  const char* name;
  size_t element_bytes;
};

struct Config {
  dim3 grid, block;
  size_t shared_bytes;
  Config(dim3 grid, dim3 block, size_t shared_bytes = 0, const void* /* stream */ = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes) {}
};

// The GPU that is modelled. Python fills in the first two.
struct Gpu {
  int64_t multiprocessors, most_shared_bytes;
  static constexpr int kWarp = 32, kMostThreads = 1024, kMostBlockZ = 64, kMostGridYZ = 65535;
  static constexpr int kMostGridX = INT32_MAX, kDefaultSharedBytes = 48 * 1024;
  static constexpr int kMostConstantBytes = 64 * 1024, kMostParameterBytes = 32764;
};

struct Builtins {
  uint3 thread_index, block_index;
  dim3 block_size, grid_size;
};

struct Votes {
  int yes, of;
};

#pragma GCC visibility push(default)
extern "C" {
const Gpu* opbook_gpu();
void opbook_launch(const Config& config, void (*thread)(const void*), const void* arguments,
                   size_t argument_bytes, const DynamicView* view);
void opbook_enter_kernel(const char* name, long most_threads = Gpu::kMostThreads, long = 0,
                         long = 0);
void opbook_reach_end_of_kernel();
cudaError_t opbook_last_error(bool clears, cudaError_t raised = cudaSuccess);
void opbook_allow_shared_bytes(const void* kernel, size_t bytes);

// Sets `*at` once. Two threads can both find a static uninitialized, and must get one array.
void* opbook_declare(void** at, const char* name, Space space, size_t bytes, Layout layout,
                     const volatile void* initial);
void* opbook_dynamic_shared();
void* opbook_allocate(size_t bytes, size_t element_bytes, bool is_managed);
bool opbook_release(void* address);
void opbook_transfer(void* to, const void* from, size_t bytes);
bool opbook_fill(void* to, int byte, size_t bytes);
void opbook_check_argument(const volatile void* pointer, int number);

Votes opbook_barrier(int predicate);
uint64_t opbook_collective(Collective what, unsigned mask, uint64_t value = 0, int argument = 0,
                           int width = Gpu::kWarp);
void opbook_fence(bool reaches_other_blocks);
// No other thread runs between these two.
void opbook_begin_atomic(const void* address, size_t bytes, Kind kind, void* old);
void opbook_end_atomic(void* address, size_t bytes, const void* updated);
[[noreturn]] void opbook_trap();

// 16-bit floats, with this many bits after the point.
uint16_t opbook_narrow(double value, int fraction_bits);
float opbook_widen(uint16_t bits, int fraction_bits);
}
#pragma GCC visibility pop

}  // namespace opbook::sim
