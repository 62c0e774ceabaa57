// The last line of defence: crashes that no hook saw coming, and loops that call no hook.
#pragma once

#include <pthread.h>
#include <signal.h>

#include "accesses.h"

namespace opbook::sim {

// Ignored by default, so one that comes after its handler has gone does no harm.
constexpr int kNudge = SIGURG;
constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, kNudge};
constexpr int kNudgesToGiveUp = 20, kNudgesToWatch = 4;

inline struct sigaction earlier_actions[NSIG];
inline pthread_t worker;
inline uint64_t steps_at_nudge;
inline int idle_nudges, overdue_nudges;

inline Caller interrupted_at(const void* context) {
  const auto& machine = static_cast<const ucontext_t*>(context)->uc_mcontext;
#if defined(__APPLE__) && defined(__x86_64__)
  const uintptr_t counter = machine->__ss.__rip, frame = machine->__ss.__rbp;
#elif defined(__APPLE__)
  const uintptr_t counter = machine->__ss.__pc, frame = machine->__ss.__fp;
#elif defined(__x86_64__)
  const uintptr_t counter = machine.gregs[REG_RIP], frame = machine.gregs[REG_RBP];
#else
  const uintptr_t counter = machine.pc, frame = machine.regs[29];
#endif
  return {counter + 1, reinterpret_cast<const uintptr_t*>(frame)};
}

// The stack may be what is broken, so the chain of frames is tried before it is followed. A
// library's function that has left the frame pointer alone leads back to the user's code.
inline Caller trusted(Caller caller) {
  static const uintptr_t kNoFrame[2] = {};
  for (int steps = 0; steps < 4 && !call.program->runs(caller); ++steps) {
    if (call.stack.holds(caller.frame)) caller = caller.outer();
  }
  for (Caller link = caller; call.program->runs(link); link = link.outer()) {
    if (!call.stack.holds(link.frame) || (link.outer().frame <= link.frame && link.frame[0])) {
      return {caller.returns_to, kNoFrame};
    }
  }
  return caller;
}

// Stopping inside the C library could leave one of its locks held, so that is the last resort.
inline void on_nudge(Caller caller) {
  const bool is_safe = call.program->runs(caller);
  if (call.steps != steps_at_nudge) steps_at_nudge = call.steps, idle_nudges = 0;
  const bool has_waited = ++idle_nudges > kNudgesToGiveUp;
  if (call.is_cancelled && (is_safe || has_waited)) abandon_call();
  if (call.is_cancelled) call.next_check = 0;  // its steps may be slow, as in a loop that sleeps
  // An overdue call with slow steps is reported at its next one, and one with none from here.
  if (call.is_overdue && ++overdue_nudges > kNudgesToWatch) {
    runaway.watched_steps = Runaway::kWatchedSteps, call.next_check = 0;
  }
  const bool is_stuck = call.is_overdue ? has_waited || (is_safe && idle_nudges > kNudgesToWatch)
                                        : is_safe && has_waited;
  if (is_stuck) Fault("runaway", true).at(trusted(caller)).raise();
}

inline void on_signal(int number, siginfo_t* info, void* context) {
  const bool is_on_worker = pthread_equal(pthread_self(), worker);
  Caller caller = interrupted_at(context);
  if (number == kNudge) {
    if (is_on_worker && call.stack.bytes) on_nudge(caller);
    return;
  }
  if (!is_on_worker && !call.program->runs(caller)) {  // someone else's crash
    sigaction(number, &earlier_actions[number], nullptr);
    raise(number);
    return;
  }
  caller = trusted(caller);
  if (number == SIGSEGV || number == SIGBUS) {
    const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
    if (call.stack.low - address <= Stack::kGuardBytes) {
      Fault("stack-overflow", is_on_worker).at(caller).raise();
    }
    const bool is_null = address < kNullBytes && info->si_code == SEGV_MAPERR;
    Fault(is_null ? "null-pointer" : "bad-pointer", is_on_worker)
        .at(caller)
        .says("uses %s", is_null ? "a null pointer" : "an address that holds nothing")
        .raise();
  }
  Fault("crash", is_on_worker).at(caller).with("signal", number).raise();
}

inline void catch_signals() {
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigaddset(&action.sa_mask, kNudge);
  for (const int number : kSignals) sigaction(number, &action, &earlier_actions[number]);
  idle_nudges = overdue_nudges = 0;
}

inline void restore_signals() {
  for (const int number : kSignals) sigaction(number, &earlier_actions[number], nullptr);
}

}  // namespace opbook::sim
