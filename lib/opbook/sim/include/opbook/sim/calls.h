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
  reduce,
  // These need all 32 lanes.
  meet,
  load_tiles,
  store_tiles,
  multiply,
};

enum class Reduction : uint8_t { add, min, max, bit_and, bit_or, bit_xor };

struct Layout {
  size_t element_bytes;
  int rank;
  size_t shape[4];
  char numbers;  // 'f' for floats, 'b' for bfloat16, 'i' or 'u' for integers, and 0 if unknown
};

// The latest `extern __shared__` declaration to run, which lends dynamic shared memory its name.
struct DynamicView {
  const char* name;
  size_t element_bytes;
  char numbers;
};

struct Config {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  bool is_cooperative = false;
  Config(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {}
};

// One argument of a launch. A graph keeps a copy of its bytes.
struct Argument {
  const void* address;
  size_t bytes;
  const volatile void* pointer;  // that it holds, if any
};

struct Votes {
  int yes, of;
};

// A barrier that lets its threads go on when `expected` have arrived, and then starts again.
struct Arrivals {
  uint32_t expected : 16, pending : 15, parity : 1;
  uint32_t completed_at;
};
// PTX has the first 16. The rest serve tiles of several warps.
constexpr int kPtxBarriers = 16, kNumberedBarriers = kPtxBarriers + 32;

#pragma GCC visibility push(default)
extern "C" {
// Each thread calls `body(arguments)`. After the kernel's `count` arguments comes what calls it.
void opbook_launch(const Config& config, void (*body)(const Argument*), const Argument* arguments,
                   int count);
// `parameters` has their names, each with a 0 behind it.
void opbook_enter_kernel(const char* name, const char* parameters, const DynamicView* view);
void opbook_reach_end_of_kernel();
// Nothing reads what the runtime call before this one has returned.
void opbook_discard_result();

// Sets `*at` once. Two threads can both find a static uninitialized, and must get one array.
void* opbook_declare(void** at, const char* name, Space space, Home home, size_t bytes,
                     Layout layout, const volatile void* initial);
void* opbook_dynamic_shared();
bool opbook_note_shared(const volatile void* array, size_t bytes);
uint32_t opbook_shared_address(const volatile void* pointer);
void* opbook_shared_pointer(uint32_t address);

// An asynchronous copy is a call of both. It writes `size` bytes, and reads the first `given`.
void opbook_begin_copy(const void* from, size_t given, size_t alignment);
void opbook_end_copy(void* to, const void* from, size_t size, size_t given, const void* barrier);
void opbook_commit_copies();
void opbook_wait_for_copies(int groups_left);

void opbook_sync_threads();
Votes opbook_barrier(int predicate);
bool opbook_is_cooperative();
void opbook_sync_grid();
// Returns the parity of the phase in which it has arrived.
bool opbook_arrive(Arrivals* barrier, int count, bool leaves);
void opbook_await(const Arrivals* barrier, bool parity);
void opbook_numbered_barrier(unsigned number, int threads, bool waits);
int64_t opbook_reduce(Reduction how, unsigned mask, int64_t value);
uint64_t opbook_vote(Collective what, unsigned mask, uint64_t value = 0);
// Leaves `received` as it is if the lane that it reads takes no part.
void opbook_shuffle(Collective what, unsigned mask, const void* given, void* received, size_t bytes,
                    int argument, int width);
void opbook_fence(bool reaches_other_blocks);
void opbook_begin_atomic(const void* address, size_t bytes, Kind kind, void* old);
// Fails, and gives the new `old`, if another thread came between the two.
bool opbook_end_atomic(void* address, size_t bytes, void* old, const void* updated);
long long opbook_clock();
unsigned opbook_multiprocessor();
// What comes before a volatile access.
void opbook_take_turn(const void* address);
[[noreturn]] void opbook_trap();
// Ends the launch or the program, with an error that names this feature.
[[noreturn]] void opbook_lacks(const char* feature);

// 16-bit floats, with this many bits after the point.
uint16_t opbook_narrow(double value, int fraction_bits);
float opbook_widen(uint16_t bits, int fraction_bits);
}
#pragma GCC visibility pop

}  // namespace opbook::sim
