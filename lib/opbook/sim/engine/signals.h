// The last line of defence: crashes that no hook saw coming, and loops that call no hook.
#pragma once

#include <signal.h>

#include "accesses.h"

namespace opbook::sim {

// Ignored by default, so one that comes after its handler has gone does no harm.
constexpr int kNudge = SIGURG;
constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, kNudge};
constexpr int kNudgesToGiveUp = 20, kNudgesToWatch = 4;

inline struct sigaction earlier_actions[NSIG];
inline uint64_t steps_at_nudge;
inline int idle_nudges, overdue_nudges;

struct Interruption {
  Caller caller;
  uintptr_t stack_pointer;
};

inline Interruption interrupted_at(const void* context) {
  const auto& machine = static_cast<const ucontext_t*>(context)->uc_mcontext;
#if defined(__APPLE__) && defined(__x86_64__)
  const uintptr_t counter = machine->__ss.__rip, frame = machine->__ss.__rbp,
                  top = machine->__ss.__rsp;
#elif defined(__APPLE__)
  const uintptr_t counter = machine->__ss.__pc, frame = machine->__ss.__fp,
                  top = machine->__ss.__sp;
#elif defined(__x86_64__)
  const uintptr_t counter = machine.gregs[REG_RIP], frame = machine.gregs[REG_RBP],
                  top = machine.gregs[REG_RSP];
#else
  const uintptr_t counter = machine.pc, frame = machine.regs[29], top = machine.sp;
#endif
  return {{counter + 1, reinterpret_cast<const uintptr_t*>(frame)}, top};
}

// A library's function that has left the frame pointer alone leads back to the user's code. The
// stack may be what is broken: if following it crashes, the second signal does without it.
inline Caller trusted(const Interruption& at) {
  constexpr uintptr_t kLargestStack = 64 << 20;
  Caller caller = at.caller;
  if (here.signal_depth > 1) return {caller.returns_to, nullptr};
  auto is_on_stack = [&](const uintptr_t* frame) {
    if (here.stack.bytes) return here.stack.holds(frame);
    return reinterpret_cast<uintptr_t>(frame) - at.stack_pointer < kLargestStack;
  };
  for (int steps = 0; steps < 8 && !unit_of(caller) && is_on_stack(caller.frame); ++steps) {
    caller = caller.outer();
  }
  return {caller.returns_to, is_on_stack(caller.frame) ? caller.frame : nullptr};
}

// Stopping inside the C library could leave one of its locks held, so that is the last resort.
inline void on_nudge(const Interruption& at) {
  const bool is_safe = unit_of(at.caller), is_cancelled = here.is_call_worker && call.is_cancelled;
  if (pace.steps != steps_at_nudge) steps_at_nudge = pace.steps, idle_nudges = 0;
  const bool has_waited = ++idle_nudges > kNudgesToGiveUp;
  if (is_cancelled && (is_safe || has_waited)) abandon_call();
  if (is_cancelled) pace.next_check = 0;  // its steps may be slow, as in a loop that sleeps
  // An overdue call with slow steps is reported at its next one, and one with none from here.
  if (call.is_overdue && ++overdue_nudges > kNudgesToWatch) {
    runaway.watched_steps = Runaway::kWatchedSteps, pace.next_check = 0;
  }
  const bool is_stuck = call.is_overdue ? has_waited || (is_safe && idle_nudges > kNudgesToWatch)
                                        : is_safe && has_waited;
  if (is_stuck) at_loop_head(Finding("runaway").at(trusted(at))).stop(cudaErrorLaunchTimeout);
}

inline Finding crash(int number, const siginfo_t& info, const Interruption& at) {
  const Caller caller = trusted(at);
  if (number != SIGSEGV && number != SIGBUS)
    return Finding("crash").at(caller).with("signal", number);
  const auto address = reinterpret_cast<uintptr_t>(info.si_addr);
  if (address - at.stack_pointer + Stack::kGuardBytes < 2 * Stack::kGuardBytes) {
    // A kernel makes room for its local arrays before it says that it has started.
    return Finding("stack-overflow")
        .at(caller, here.thread || !here.block ? here.thread : here.block->starting);
  }
  const bool is_null = address < kNullBytes && info.si_code == SEGV_MAPERR;
  return Finding(is_null ? "null-pointer" : "bad-pointer")
      .at(caller)
      .says("uses %s", is_null ? "a null pointer" : "an address that holds nothing");
}

inline void on_signal(int number, siginfo_t* info, void* context) {
  const Interruption at = interrupted_at(context);
  if (number == kNudge) {
    if (here.stack.bytes) on_nudge(at);
    return;
  }
  if (++here.signal_depth > 2) die_of(number);
  // A program may abort or trap on purpose, and Python may crash for reasons of its own.
  const bool is_crash = number != SIGABRT && number != SIGTRAP;
  if (here.stack.bytes || is_in_call(at.caller) || (is_crash && unit_of(trusted(at)))) {
    Finding finding = crash(number, *info, at);
    here.signal_depth = 0;
    if (here.block || finding.is_in_call) {
      finding.stop(number == SIGSEGV ? cudaErrorIllegalAddress : cudaErrorLaunchFailure);
    }
    listener = nullptr;  // Python will not run again
    finding.report();
  }
  if (!call.unit) report_unread_failures(), std::fflush(stdout), publish_counts();
  here.signal_depth = 0;
  sigaction(number, &earlier_actions[number], nullptr);
  raise(number);
}

// A handler needs a stack of its own, when the crash is that a stack is full.
inline void give_signal_stack() {
  constexpr size_t kBytes = 256 << 10;
  static thread_local Zeros<char> own;
  if (std::exchange(here.has_signal_stack, true)) return;
  stack_t alternate = {};
  alternate.ss_sp = own = Zeros<char>(kBytes), alternate.ss_size = kBytes;
  sigaltstack(&alternate, nullptr);
}

// A program catches them for good, and Python for the length of each call.
inline int signal_users = 0;

inline void catch_signals() {
  idle_nudges = overdue_nudges = 0;
  if (signal_users++) return;
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  // A handler is mostly left by a jump, which would not unblock anything.
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER;
  for (const int number : kSignals) sigaction(number, &action, &earlier_actions[number]);
}

inline void restore_signals() {
  if (--signal_users) return;
  for (const int number : kSignals) sigaction(number, &earlier_actions[number], nullptr);
}

}  // namespace opbook::sim
