// Stacks, and switching between them. A switch takes nanoseconds, where swapcontext makes a system
// call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pages.h"

#ifdef __APPLE__
#define OPBOOK_SWITCH_LABEL ".private_extern _opbook_switch\n.globl _opbook_switch\n_opbook_switch:"
#else
#define OPBOOK_SWITCH_LABEL ".hidden opbook_switch\n.globl opbook_switch\nopbook_switch:"
#endif

// Pushes the registers that a call must keep, notes the stack pointer in `*from`, and pops them
// from the stack at `to`.
extern "C" __attribute__((visibility("hidden"))) void opbook_switch(void** from, void* to);

#if defined(__x86_64__)
asm(".text\n.p2align 4\n" OPBOOK_SWITCH_LABEL R"(
  pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
  ret
)");
constexpr int kSavedWords = 8, kReturnWord = 6;
#elif defined(__aarch64__)
asm(".text\n.p2align 4\n" OPBOOK_SWITCH_LABEL R"(
  stp x29, x30, [sp, #-160]!
  stp x19, x20, [sp, #16]
  stp x21, x22, [sp, #32]
  stp x23, x24, [sp, #48]
  stp x25, x26, [sp, #64]
  stp x27, x28, [sp, #80]
  stp d8, d9, [sp, #96]
  stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #16]
  ldp x21, x22, [sp, #32]
  ldp x23, x24, [sp, #48]
  ldp x25, x26, [sp, #64]
  ldp x27, x28, [sp, #80]
  ldp d8, d9, [sp, #96]
  ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  ldp x29, x30, [sp], #160
  ret
)");
constexpr int kSavedWords = 20, kReturnWord = 1;
#else
#error "The simulator runs on x86-64 and 64-bit Arm only."
#endif

namespace opbook::sim {

struct Stack {
  static constexpr size_t kGuardBytes = 64 << 10;
  // Code is stopped this far from the end, so that the runtime itself never overflows.
  static constexpr size_t kSpareBytes = 64 << 10;

  uintptr_t low, bytes;

  bool create(size_t size) {
    char* guard = reserve(kGuardBytes + size);
    if (!guard || !make_usable(guard + kGuardBytes, size)) return false;
    low = reinterpret_cast<uintptr_t>(guard + kGuardBytes), bytes = size;
    return true;
  }

  bool holds(const volatile void* address) const {
    return reinterpret_cast<uintptr_t>(address) - low < bytes;
  }

  // Returns what to switch to, for `entry` to start `unused` bytes below the top.
  void* prepare(void (*entry)(), size_t unused = 0) const {
    auto* words = reinterpret_cast<uintptr_t*>(low + bytes - unused) - kSavedWords;
    for (int word = 0; word < kSavedWords; ++word) words[word] = 0;
    words[kReturnWord] = reinterpret_cast<uintptr_t>(entry);
    return words;
  }
};

}  // namespace opbook::sim
