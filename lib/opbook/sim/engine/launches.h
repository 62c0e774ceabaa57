// Accepts or refuses a launch, as a GPU would, and runs its blocks.
#pragma once

#include "audits.h"
#include "grids.h"
#include "listening.h"
#include "watcher.h"

namespace opbook::sim {

// The dynamic shared memory that cudaFuncSetAttribute has allowed each kernel.
inline auto& allowances = *new std::map<const void*, size_t>;

inline const Request* launch_request;

// As on a GPU, nothing runs, and the error waits for cudaGetLastError.
template <class... Numbers>
OPBOOK_COLD void refuse(cudaError_t error, const char* format, Numbers... numbers) {
  launch.is_over = true;
  Finding finding("launch");
  finding.at(launch.caller, nullptr).says(format, static_cast<unsigned long long>(numbers)...);
  audit.note_refusal(finding);
  launch.refusal = launch_request->fail(error, finding);
}

inline void check_shape(dim3 grid, dim3 block) {
  constexpr cudaError_t error = cudaErrorInvalidConfiguration;
  if (!grid.x || !grid.y || !grid.z) {
    refuse(error, "the grid (%llu, %llu, %llu) is empty", grid.x, grid.y, grid.z);
  } else if (!block.x || !block.y || !block.z) {
    refuse(error, "the block (%llu, %llu, %llu) is empty", block.x, block.y, block.z);
  } else if (double{1} * block.x * block.y * block.z > kMaxThreads) {
    refuse(error, "the block (%llu, %llu, %llu) has more than 1,024 threads", block.x, block.y,
           block.z);
  } else if (block.z > kMaxBlockZ) {
    refuse(error, "the block's z is %llu, and may be at most 64", block.z);
  } else if (grid.x > kMaxGridX) {
    refuse(error, "the grid's x is %llu, and may be at most 2^31 - 1", grid.x);
  } else if (grid.y > kMaxGridYZ || grid.z > kMaxGridYZ) {
    refuse(error, "the grid's y and z are %llu and %llu, and may be at most 65,535", grid.y,
           grid.z);
  }
}

inline void check_resources(const Kernel& kernel) {
  const auto allowance = allowances.find(kernel.address);
  const bool has_opted_in = allowance != allowances.end();
  const size_t dynamic = launch.config.shared_bytes, fixed = kernel.shared_bytes;
  const size_t allowed = has_opted_in ? allowance->second : kDefaultSharedBytes;
  launch.allowed_shared_bytes = has_opted_in ? model.max_shared_bytes : kDefaultSharedBytes;
  if (launch.threads_per_block > kernel.max_threads) {
    refuse(cudaErrorInvalidValue, "the block has %llu threads, and __launch_bounds__ allows %llu",
           launch.threads_per_block, kernel.max_threads);
  } else if (dynamic > allowed) {
    refuse(cudaErrorInvalidValue,
           "it asks for %llu bytes of shared memory, and may have %llu. cudaFuncSetAttribute can "
           "raise that to %llu",
           dynamic, allowed, model.max_shared_bytes - std::min<size_t>(fixed, kDefaultSharedBytes));
  } else if (dynamic && fixed + dynamic > launch.allowed_shared_bytes) {
    refuse(cudaErrorInvalidValue,
           "with its static arrays the block needs %llu bytes of shared memory, and may have %llu",
           fixed + dynamic, launch.allowed_shared_bytes);
  } else if (launch.config.is_cooperative) {
    const uint64_t resident =
        model.multiprocessors * model.resident_blocks(launch.threads_per_block, fixed + dynamic);
    if (launch.blocks <= resident) return;
    refuse(cudaErrorCooperativeLaunchTooLarge,
           "a cooperative launch's blocks must all run at once. It has %llu, and %llu fit",
           launch.blocks, resident);
  }
}

inline void check_size() {
  const Settings& settings = *launch.settings;
  const double threads = double{1} * launch.blocks * launch.threads_per_block;
  if (threads <= (launch.is_traced ? settings.max_traced_threads : settings.max_threads)) return;
  Finding finding("limit");
  if (is_in_call(launch.caller) || launch.is_traced) {
    finding.kernel = "";
    finding.with_text("limit", launch.is_traced ? "traced threads" : "threads").stop();
  }
  finding.at(launch.caller, nullptr)
      .says(
          "the launch has %.0f threads, and at most %lld can be checked. Use a smaller size, or "
          "`opbook run --fast`, which has no checks",
          threads, static_cast<long long>(settings.max_threads))
      .stop();
}

// The rules that depend on the kernel are checked when its first thread gets there.
OPBOOK_COLD inline void accept(const char* name, const char* parameters, const DynamicView* view,
                               Caller caller) {
  const Unit* unit = unit_of(caller);
  launch.kernel = name, launch.parameters = parameters, launch.view = view;
  for (const Kernel& kernel : std::span(unit->kernels, unit->end_of_kernels)) {
    if (caller.returns_to > kernel.begin && caller.returns_to <= kernel.end)
      check_resources(*(launch.entry = &kernel));
  }
  if (unit->capability > model.capability) {
    refuse(cudaErrorNoKernelImageForDevice,
           "it was built for compute capability %llu.%llu, and this GPU has %llu.%llu. Build it "
           "again, or choose its GPU with --gpu",
           unit->capability / 10, unit->capability % 10, model.capability / 10,
           model.capability % 10);
  }
  if (!launch.is_over) audit.note_kernel(caller.returns_to);
  if (launch.is_over || audit.skips()) abandon_launch();
  launch.unit = unit;
  // It stands in for the kernels of Thrust and CUB, whose counts would be quite different.
  if (!std::strcmp(name, "library_kernel")) launch.is_traced = launch.is_counted = false;
  if (unit->is_fast && launch.is_counted) {
    Finding("limit")
        .says("a fast build cannot be traced or profiled. Build it again with checks")
        .stop();
  }
  if (!(launch.is_fast = unit->is_fast)) return check_size();
  if (!launch.config.is_cooperative) pool.open();
}

void opbook_enter_kernel(const char* name, const char* parameters, const DynamicView* view) {
  const Caller caller = OPBOOK_CALLER;
  if (!here.block || here.thread) {
    Finding("launch").at(caller.outer()).says("`%s` is called without <<<...>>>", name).stop();
  }
  if (!launch.unit) accept(name, parameters, view, caller);
  here.thread = here.block->starting;
  here.thread->kernel_frame = caller.frame;
}

// Stamps hold 32 bits of time, so long before those run out, all that has happened is forgotten.
OPBOOK_COLD inline void restart_time() {
  streams.wait_for_device(-1);
  streams.forget_times();
  for (const cudaEvent_t event : events) event->clock = {};
  auto forget = [](Array& array) {
    array.history = {}, array.transfers = {}, array.last_used = array.last_changed = 0;
  };
  memory.for_each(forget);
  for (Array* array : registered) forget(*array);
  ordering = {};
}

inline void begin_checks(Stream& stream) {
  if (ordering.now >= 1u << 31) restart_time();
  ordering.begin_launch();
  launch_clock = streams.catch_up(stream);
  oldest_unordered = std::min(ordering.launch_began, streams.first_unordered(launch_clock));
  sites.clear();
  waiting_blocks.clear();
  shared_in_launch.clear();
  second_write.reset();
  copies.drop_all();
  if (launch.is_counted && launch.is_for_listener) traffic.begin_call();
  if (launch.is_counted) traffic.begin_launch();
  pace.next_check = 0,
  pace.resumed_at = pace.steps;  // so that threads take the same turns each time
}

// Starts a block, or goes on with one that has waited.
inline void run_checked_block(uint64_t number, WaitingBlock* waited = nullptr) {
  pool.next_block.store(number + 1, std::memory_order_relaxed);
  ordering.begin_block(number);
  for (Array* array : shared_in_launch) array->unwritten.reset(array->bytes);
  Block& block = *here.block;
  if (waited) {
    waited->put_back(block), continue_block(block);
  } else {
    pace.progress_at = pace.steps;
    run_block(number);
  }
  if (launch.is_counted) traffic.end_block();
  if (block.waits_for_grid && !launch.is_over) waiting_blocks.emplace_back(block);
  copies.drop_all();
}

inline void pass_grid_barriers() {
  while (!waiting_blocks.empty() && !launch.is_over) {
    static auto& passing = *new std::vector<WaitingBlock>;
    passing = std::exchange(waiting_blocks, {});
    launch.blocks_at_barrier = passing.size();
    ordering.pass_grid_barrier();
    for (WaitingBlock& block : passing) {
      if (!launch.is_over) run_checked_block(block.number(), &block);
    }
    passing.clear();
  }
}

// The host's memory means nothing to a GPU, and a __device__ variable's name nothing to the host.
inline void check_argument(const volatile void* pointer, int number) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const Array* array = memory.spans(address) ? memory.beside(address) : array_holding(address, 0);
  if (!pointer || (array ? !array->is_only_a_name() : memory.spans(address))) return;
  launch.has_host_pointer = true;
  Finding("bad-pointer")
      .at(launch.caller)
      .says("passes a kernel %s as argument %d%s",
            array ? "the host's address of a GPU's variable" : "a pointer to the host's memory",
            number, launch.is_for_listener && !array ? ". Is that tensor on the CPU?" : "")
      .report();
}

// A tensor library's other streams do not wait for the default stream, nor it for them.
inline void check_stream(const Stream& stream) {
  if (!launch.is_for_listener || !framework || !stream.is_legacy) return;
  if (!framework->current_stream(stream.device)) return;
  Finding("unsynchronized")
      .at(launch.caller)
      .says(
          "launches a kernel on the default stream while torch is using another, so nothing orders "
          "it with the operators around it. Pass at::cuda::getCurrentCUDAStream() to the launch")
      .report();
}

inline cudaError_t run_launch(const Request&, const Settings&, const Config&,
                              void (*body)(const Argument*), std::span<const Argument>);

// Those of the graph that is being launched.
inline const Settings* graph_settings;

inline cudaError_t capture_launch(Stream& stream) {
  if (launch.arguments.back().bytes) {
    Finding("unsupported")
        .at(launch.caller)
        .says(
            "captures a launch that has a variable for its kernel, or in braces among its "
            "arguments, which the simulator lacks a way to keep")
        .stop();
  }
  struct alignas(64) Chunk {
    char bytes[64];
  };
  std::vector<std::vector<Chunk>> kept;
  for (const Argument& argument : launch.arguments) {
    kept.emplace_back(argument.bytes / sizeof(Chunk) + 1);
    std::memcpy(kept.back().data(), argument.address, argument.bytes);
  }
  return stream.record([kept,
                        arguments = std::vector(launch.arguments.begin(), launch.arguments.end()),
                        config = launch.config,
                        body = launch.body](const Request& request, cudaStream_t lane) mutable {
    for (size_t index = 0; index + 1 < kept.size(); ++index)
      arguments[index].address = kept[index].data();
    config.stream = lane;
    return run_launch(request, *graph_settings, config, body, arguments);
  });
}

inline cudaError_t run_launch(const Request& request, const Settings& settings,
                              const Config& config, void (*body)(const Argument*),
                              std::span<const Argument> arguments) {
  OPBOOK_TRY(sticky_error);
  OPBOOK_STREAM(stream, config.stream);
  if (stream->device != here.device) {
    return request.fail(cudaErrorInvalidResourceHandle,
                        "its stream is device %d's, and device %d is in use", stream->device,
                        here.device);
  }
  const dim3 grid = config.grid, block = config.block;
  const bool is_watched = !is_in_call(request.caller);
  launch_request = &request;
  launch = {.config = config,
            .blocks = uint64_t{grid.x} * grid.y * grid.z,
            .threads_per_block = block.x * block.y * block.z,
            .body = body,
            .arguments = arguments,
            .caller = request.caller,
            .line = line_of(request.caller),
            .settings = &settings,
            .device = here.device,
            .is_traced = settings.is_traced != 0,
            .is_counted = settings.is_traced || settings.is_profiled || profile.is_always_on(),
            .is_for_listener = is_watched && is_for_listener()};
  check_shape(grid, block);
  if (launch.is_over) return launch.refusal;
  for (size_t index = 0; index < arguments.size(); ++index)
    check_argument(arguments[index].pointer, index + 1);
  if (stream->capture) return capture_launch(*stream);
  check_stream(*stream);

  const Interruptible interruptible(launch.is_for_listener);
  if (is_watched) give_signal_stack(), watcher.begin_launch();
  devices.show_variables_of(here.device);
  begin_checks(*stream);
  join_launch(first_block());
  // The first block finds out which kernel this is, and so whether it is fast.
  run_checked_block(0);
  if (launch.is_fast && !config.is_cooperative) {
    pool.work(), pool.close();
  } else {
    for (uint64_t number = 1; number < launch.blocks && !launch.is_over; ++number) {
      run_checked_block(number);
    }
    pass_grid_barriers();
  }
  if (launch.is_counted && !launch.is_over) {
    traffic.end_launch();
    if (launch.is_for_listener) news.has_trace = GpuLock::has_news = true;
  }
  here.block = nullptr;
  audit.end_launch();
  if (is_watched) watcher.end_launch();
  pace.progress_at = pace.steps;
  if (launch.unit)
    streams.add(*stream,
                {ordering.launch_began, ordering.now, launch.line, launch.kernel, "kernel"});
  return launch.refusal;
}

void opbook_launch(const Config& config, void (*body)(const Argument*), const Argument* arguments,
                   int count) {
  const Settings settings = settings_of_launch(OPBOOK_CALLER);
  const Request request("a launch", OPBOOK_CALLER);
  run_launch(request, settings, config, body, {arguments, arguments + count + 1});
  opbook_discard_result();
}

}  // namespace opbook::sim
