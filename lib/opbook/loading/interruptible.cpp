// Linked into each fast build, so that an interrupt can end a call. Python acts on a signal only
// once a call has returned. It is compiled apart, to keep its headers' names from the user's code.
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

namespace {

// After an interrupt a timer ticks. At first the call may still finish. Then it is left at a tick
// that finds it in its own code, since the C library may hold a lock. In the end any tick will do.
constexpr int kTickMicroseconds = 200, kTicksToFinish = 500, kTicksToGiveUp = 10000;

pthread_t caller;
sigjmp_buf way_out;
volatile sig_atomic_t is_in_call, is_interrupted, ticks;
struct sigaction earlier_interrupt, earlier_alarm;
itimerval earlier_timer;

const void* image_of(const void* address) {
  Dl_info info;
  return dladdr(address, &info) ? info.dli_fbase : nullptr;
}

const void* instruction_in(const void* context) {
  const auto& machine = static_cast<const ucontext_t*>(context)->uc_mcontext;
#if defined(__APPLE__) && defined(__x86_64__)
  return reinterpret_cast<const void*>(machine->__ss.__rip);
#elif defined(__APPLE__)
  return reinterpret_cast<const void*>(machine->__ss.__pc);
#elif defined(__x86_64__)
  return reinterpret_cast<const void*>(machine.gregs[REG_RIP]);
#elif defined(__aarch64__)
  return reinterpret_cast<const void*>(machine.pc);
#else
  return nullptr;
#endif
}

void handle(int number, void (*handler)(int, siginfo_t*, void*), struct sigaction* earlier) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(number, &action, earlier);
}

// Any thread can get a signal. Only the caller's acts on it.
bool passes_on(int number) {
  if (pthread_equal(pthread_self(), caller)) return false;
  if (is_in_call) pthread_kill(caller, number);
  return true;
}

void on_tick(int number, siginfo_t*, void* context) {
  if (passes_on(number) || !is_in_call || (ticks = ticks + 1) < kTicksToFinish) return;
  if (ticks > kTicksToGiveUp || image_of(instruction_in(context)) == image_of(&caller)) {
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(way_out, 1);
  }
}

void on_interrupt(int number, siginfo_t*, void*) {
  if (passes_on(number) || is_interrupted) return;
  is_interrupted = true;
  handle(SIGALRM, on_tick, &earlier_alarm);
  const itimerval ticking = {{0, kTickMicroseconds}, {0, kTickMicroseconds}};
  setitimer(ITIMER_REAL, &ticking, &earlier_timer);
}

}  // namespace

// Sets `*message` to what `entry` returns, and returns whether an interrupt came.
extern "C" bool opbook_run_interruptibly(const char* (*entry)(void*), void* words,
                                         const char** message) {
  caller = pthread_self();
  is_interrupted = false, ticks = 0;
  if (sigsetjmp(way_out, false) == 0) {  // saving the mask would cost every call a system call
    is_in_call = true;
    handle(SIGINT, on_interrupt, &earlier_interrupt);
    *message = entry(words);
  }
  is_in_call = false;
  sigaction(SIGINT, &earlier_interrupt, nullptr);
  if (!is_interrupted) return false;
  setitimer(ITIMER_REAL, &earlier_timer, nullptr);
  signal(SIGALRM, SIG_IGN);  // which drops a tick that is still on its way
  sigaction(SIGALRM, &earlier_alarm, nullptr);
  fflush(stdout);
  return true;
}
