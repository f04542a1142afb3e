// A thread's stack, and the switch from one to another. swapcontext makes a system call each
// time, which is ten times slower than the whole kernel, so x86-64 and Arm get a short switch.
#pragma once

#include "abi.h"

#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(EMU_UCONTEXT)

#if defined(__x86_64__) && defined(EMU_INITIAL_EXEC) && !defined(__APX_F__)
#define EMU_INLINE_SWITCH
#endif

namespace emu {

struct Fiber {
  static constexpr bool MOVABLE = true;  // while it is parked
  void *stack_pointer, *resume_at, *frame_pointer;  // Arm has the last two on the stack
  Word result;                                      // what its call of switch_to is to return

  // `body` must never return. The top of the stack is aligned to 16 bytes.
  void start(char* stack, long bytes, void (*body)());

  Word switch_to(Fiber& next);

#ifdef EMU_INLINE_SWITCH
  // Saves next to nothing: the compiler is told that every register is lost, and keeps only those it needs.
  // The kernel takes threadIdx for a constant, so that too changes in here, to what lies INDEX bytes into `next`.
  template <int INDEX>
  EMU_INLINE void switch_inline(Fiber& next) {
    Fiber *from = this, *to = &next;
    asm volatile(
        "leaq 1f(%%rip), %%rax\n movq %%rsp, (%0)\n movq %%rax, 8(%0)\n movq %%rbp, 16(%0)\n"
        "movq threadIdx@gottpoff(%%rip), %%rax\n movq %c2(%1), %%rcx\n movl 8+%c2(%1), %%r8d\n"
        "movq %%rcx, %%fs:(%%rax)\n movl %%r8d, %%fs:8(%%rax)\n"
        "movq (%1), %%rsp\n movq 16(%1), %%rbp\n jmp *8(%1)\n1:"
        : "+D"(from), "+S"(to)
        : "i"(INDEX)
        : "memory", "cc", "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
#ifdef __AVX512F__
          "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26", "xmm27",
          "xmm28", "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7",
#endif
          "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",
          "xmm13", "xmm14", "xmm15", "st", "st(1)", "st(2)", "st(3)", "st(4)", "st(5)", "st(6)", "st(7)");
  }
#endif
};

}  // namespace emu

#else

#include <ucontext.h>

namespace emu {

struct Fiber {
  static constexpr bool MOVABLE = false;
  ucontext_t context;
  Word result;

  void start(char* stack, long bytes, void (*body)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = bytes;
    makecontext(&context, body, 0);
  }
  Word switch_to(Fiber& next) {
    swapcontext(&context, &next.context);
    return result;
  }
};

}  // namespace emu

#endif
