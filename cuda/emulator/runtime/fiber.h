// A thread's stack, and the switch from one to another. swapcontext makes a system call each
// time, which is ten times slower than the whole kernel, so x86-64 and Arm get a short switch.
#pragma once

#include "../abi.h"

#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(EMU_UCONTEXT)

#ifdef __APPLE__
#define EMU_SWITCH_LABEL "_emu_switch"
#else
#define EMU_SWITCH_LABEL "emu_switch"
#endif

// Saves the callee-saved registers on this stack, and restores them from the other, whose own call
// then returns `result`. On x86-64 it leaves by a jump: the next lane resumes at an earlier operation than
// this one has reached, so a return would be mispredicted every time.
extern "C" __attribute__((visibility("hidden"))) emu::Word emu_switch(void** from, void* to, emu::Word result);

#ifdef __x86_64__
asm(".text\n.globl " EMU_SWITCH_LABEL "\n.p2align 4\n" EMU_SWITCH_LABEL ":\n"
    "pushq %rbp\n pushq %rbx\n pushq %r12\n pushq %r13\n pushq %r14\n pushq %r15\n"
    "movq %rsp, (%rdi)\n movq %rsi, %rsp\n"
    "popq %r15\n popq %r14\n popq %r13\n popq %r12\n popq %rbx\n popq %rbp\n"
    "movq %rdx, %rax\n popq %rcx\n jmp *%rcx\n");
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;  // the last word aligns the stack as a call would
#else
asm(".text\n.globl " EMU_SWITCH_LABEL "\n.p2align 4\n" EMU_SWITCH_LABEL ":\n"
    "sub sp, sp, #160\n"
    "stp x19, x20, [sp]\n stp x21, x22, [sp, #16]\n stp x23, x24, [sp, #32]\n"
    "stp x25, x26, [sp, #48]\n stp x27, x28, [sp, #64]\n stp x29, x30, [sp, #80]\n"
    "stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n stp d12, d13, [sp, #128]\n stp d14, d15, [sp, #144]\n"
    "mov x3, sp\n str x3, [x0]\n mov sp, x1\n mov x0, x2\n"
    "ldp x19, x20, [sp]\n ldp x21, x22, [sp, #16]\n ldp x23, x24, [sp, #32]\n"
    "ldp x25, x26, [sp, #48]\n ldp x27, x28, [sp, #64]\n ldp x29, x30, [sp, #80]\n"
    "ldp d8, d9, [sp, #96]\n ldp d10, d11, [sp, #112]\n ldp d12, d13, [sp, #128]\n ldp d14, d15, [sp, #144]\n"
    "add sp, sp, #160\n ret\n");
constexpr int FRAME_WORDS = 20, RETURN_WORD = 11;
#endif

struct Fiber {
  void* stack_pointer;

  // `body` must never return. The top of the stack is aligned to 16 bytes.
  void start(char* stack, long bytes, void (*body)()) {
    void** frame = reinterpret_cast<void**>(stack + bytes) - FRAME_WORDS;
    frame[RETURN_WORD] = reinterpret_cast<void*>(body);
    stack_pointer = frame;
  }
  emu::Word switch_to(Fiber& next, emu::Word result) { return emu_switch(&stack_pointer, next.stack_pointer, result); }
};

#else

#include <ucontext.h>

struct Fiber {
  ucontext_t context;
  emu::Word received;

  void start(char* stack, long bytes, void (*body)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = bytes;
    makecontext(&context, body, 0);
  }
  emu::Word switch_to(Fiber& next, emu::Word result) {
    next.received = result;
    swapcontext(&context, &next.context);
    return received;
  }
};

#endif
