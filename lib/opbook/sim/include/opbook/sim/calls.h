// What simulated code calls in the engine, apart from CUDA's own API. Both sides include this file.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "types.h"

namespace opbook::sim {

// What every GPU allows.
constexpr int kWarp = 32, kMaxThreads = 1024, kMaxBlockZ = 64, kMaxGridYZ = 65535;
constexpr int kMaxGridX = INT32_MAX, kDefaultSharedBytes = 48 * 1024;
constexpr int kMaxConstantBytes = 64 * 1024, kMaxParameterBytes = 32764;

// In the order of `SPACES` and `KINDS` in arrays.py.
enum class Space : uint8_t { global, shared, constant };
enum class Kind : uint8_t { read, write, atomic, exchange, compare_and_swap };

// Whose memory it is. The host may use all but the first.
enum class Home : uint8_t { device, managed, pinned };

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
  cudaStream_t stream;
  Config(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {}
};

struct Votes {
  int yes, of;
};

#pragma GCC visibility push(default)
extern "C" {
// Each thread calls `body(arguments)`. `pointers` has a null for an argument that is no pointer.
void opbook_launch(const Config& config, void (*body)(const void*), const void* arguments,
                   const volatile void* const* pointers, int count);
// `parameters` has their names, each with a 0 behind it.
void opbook_enter_kernel(const char* name, const char* parameters, const DynamicView* view);
void opbook_reach_end_of_kernel();
// Nothing reads what the runtime call before this one has returned.
void opbook_discard_result();

// Sets `*at` once. Two threads can both find a static uninitialized, and must get one array.
void* opbook_declare(void** at, const char* name, Space space, Home home, size_t bytes,
                     Layout layout, const volatile void* initial);
void* opbook_dynamic_shared();

void opbook_sync_threads();
Votes opbook_barrier(int predicate);
uint64_t opbook_vote(Collective what, unsigned mask, uint64_t value = 0);
// Leaves `received` as it is if the lane that it reads takes no part.
void opbook_shuffle(Collective what, unsigned mask, const void* given, void* received, size_t bytes,
                    int argument, int width);
void opbook_fence(bool reaches_other_blocks);
void opbook_begin_atomic(const void* address, size_t bytes, Kind kind, void* old);
// Fails, and gives the new `old`, if another thread came between the two.
bool opbook_end_atomic(void* address, size_t bytes, void* old, const void* updated);
long long opbook_clock();
[[noreturn]] void opbook_trap();

// 16-bit floats, with this many bits after the point.
uint16_t opbook_narrow(double value, int fraction_bits);
float opbook_widen(uint16_t bits, int fraction_bits);
}
#pragma GCC visibility pop

}  // namespace opbook::sim
