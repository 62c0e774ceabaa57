// Accepts or refuses a launch, as a GPU would, and runs its blocks in order.
#pragma once

#include <unwind.h>

#include "blocks.h"

namespace opbook::sim {

// A GPU allows a thread 512 KB of local memory.
constexpr size_t kThreadStackBytes = (512 << 10) + 2 * Stack::kSpareBytes;

struct SharedAllowance {
  const void* kernel;
  size_t bytes;
};
inline std::vector<SharedAllowance>& allowances = *new std::vector<SharedAllowance>;
inline Caller launched_by;

// As on a GPU, nothing runs, and the error waits for cudaGetLastError.
template <class... Numbers>
OPBOOK_COLD void refuse(cudaError_t error, const char* format, Numbers... numbers) {
  launch.is_refused = true;
  call.last_error = error;
  Fault("launch")
      .at(launched_by, nullptr)
      .says(format, static_cast<unsigned long long>(numbers)...)
      .keep_for_later();
}

inline void check_shape(dim3 grid, dim3 block) {
  constexpr cudaError_t error = cudaErrorInvalidConfiguration;
  if (!grid.x || !grid.y || !grid.z) {
    refuse(error, "the grid (%llu, %llu, %llu) is empty", grid.x, grid.y, grid.z);
  } else if (!block.x || !block.y || !block.z) {
    refuse(error, "the block (%llu, %llu, %llu) is empty", block.x, block.y, block.z);
  } else if (double{1} * block.x * block.y * block.z > Gpu::kMostThreads) {
    refuse(error, "the block (%llu, %llu, %llu) has more than 1,024 threads", block.x, block.y,
           block.z);
  } else if (block.z > Gpu::kMostBlockZ) {
    refuse(error, "the block's z is %llu, and may be at most 64", block.z);
  } else if (grid.x > Gpu::kMostGridX) {
    refuse(error, "the grid's x is %llu, and may be at most 2^31 - 1", grid.x);
  } else if (grid.y > Gpu::kMostGridYZ || grid.z > Gpu::kMostGridYZ) {
    refuse(error, "the grid's y and z are %llu and %llu, and may be at most 65,535", grid.y,
           grid.z);
  }
}

void opbook_launch(const Config& config, void (*body)(const void*), const void* arguments,
                   size_t argument_bytes, const DynamicView* view) {
  const Caller caller = OPBOOK_CALLER;
  if (!is_simulated()) return;  // a static initializer's launch has nothing to work on
  if (call.thread) {
    Fault("unsupported").at(caller).says("launches a kernel (dynamic parallelism)").raise();
  }
  launched_by = caller;
  launch = {.config = config,
            .number = launch.number + 1,
            .body = body,
            .arguments = arguments,
            .argument_bytes = argument_bytes,
            .view = view};
  const dim3 grid = config.grid, block = config.block;
  check_shape(grid, block);
  if (launch.is_refused) return;

  launch.threads_per_block = block.x * block.y * block.z;
  const double total = double{1} * grid.x * grid.y * grid.z * launch.threads_per_block;
  const Settings& settings = call.settings;
  if (total > (settings.is_traced ? settings.most_traced_threads : settings.most_threads)) {
    Fault("limit").with_text("limit", settings.is_traced ? "traced threads" : "threads").raise();
  }
  for (uint32_t number = 0; number < launch.threads_per_block; ++number) {
    Thread& thread = threads[number];
    thread.number = number, thread.index = index_of(number, block);
    if (!thread.stack.bytes && !thread.stack.create(kThreadStackBytes)) {
      Fault("limit").says("there is not enough memory for the threads' stacks").raise();
    }
  }

  opbook_builtins.grid_size = grid, opbook_builtins.block_size = block;
  dynamic_shared->bytes = config.shared_bytes;
  ordering.begin_launch();
  traffic.begin_launch();
  const uint32_t blocks = grid.x * grid.y * grid.z;
  for (uint32_t number = 0; number < blocks && !launch.is_refused; ++number) run_block(number);
  if (settings.is_traced && !launch.is_refused) traffic.end_launch();
  launch.kernel = "";
  call.progress_at = call.steps;
}

// The rules that depend on the kernel are checked when its first thread gets here.
void opbook_enter_kernel(const char* name, long most_threads, long, long) {
  if (launch.is_accepted && call.thread) return;
  const Caller caller = OPBOOK_CALLER;
  if (!call.thread) {
    Fault("launch").at(caller.outer()).says("`%s` is called without <<<...>>>", name).raise();
  }
  launch.kernel = name;
  const void* kernel = _Unwind_FindEnclosingFunction(reinterpret_cast<void*>(caller.returns_to));
  size_t most_dynamic_bytes = launch.allowed_shared_bytes = Gpu::kDefaultSharedBytes;
  for (const SharedAllowance& allowance : allowances) {
    if (allowance.kernel != kernel) continue;
    most_dynamic_bytes = allowance.bytes;
    launch.allowed_shared_bytes = call.settings.gpu.most_shared_bytes;
  }
  if (launch.threads_per_block > most_threads) {
    refuse(cudaErrorInvalidValue, "the block has %llu threads, and __launch_bounds__ allows %llu",
           launch.threads_per_block, most_threads);
  } else if (launch.config.shared_bytes > most_dynamic_bytes) {
    refuse(cudaErrorInvalidValue,
           "it asks for %llu bytes of shared memory, and may have %llu. cudaFuncSetAttribute can "
           "raise that to %llu",
           launch.config.shared_bytes, most_dynamic_bytes, call.settings.gpu.most_shared_bytes);
  }
  launch.is_accepted = !launch.is_refused;
  if (launch.is_refused) {
    ready.clear();
    pass_turn(&call.thread->saved);
  }
}

void opbook_allow_shared_bytes(const void* kernel, size_t bytes) {
  for (SharedAllowance& allowance : allowances) {
    if (allowance.kernel == kernel) return void(allowance.bytes = bytes);
  }
  allowances.push_back({kernel, bytes});
}

cudaError_t opbook_last_error(bool clears, cudaError_t raised) {
  const cudaError_t error = raised ? raised : call.last_error;
  call.last_error = clears ? cudaSuccess : error;
  return error;
}

const Gpu* opbook_gpu() { return &call.settings.gpu; }

}  // namespace opbook::sim
