// The short switch between fibers. It saves the callee-saved registers on this stack, and resumes the other.
#include "../fiber.h"

#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(EMU_UCONTEXT)

#ifdef __APPLE__
#define EMU_SWITCH_LABEL "_emu_switch"
#else
#define EMU_SWITCH_LABEL "emu_switch"
#endif

extern "C" __attribute__((visibility("hidden"))) emu::Word emu_switch(emu::Fiber* from, emu::Fiber* to);

EMU_INLINE emu::Word emu::Fiber::switch_to(Fiber& next) { return emu_switch(this, &next); }

#ifdef __x86_64__

// It leaves by a jump: the next lane resumes at an earlier operation than this one has reached, so a return
// would be mispredicted every time.
asm(".text\n.globl " EMU_SWITCH_LABEL "\n.p2align 4\n" EMU_SWITCH_LABEL ":\n"
    "pushq %rbx\n pushq %r12\n pushq %r13\n pushq %r14\n pushq %r15\n"
    "leaq 1f(%rip), %rax\n movq %rsp, (%rdi)\n movq %rax, 8(%rdi)\n movq %rbp, 16(%rdi)\n"
    "movq (%rsi), %rsp\n movq 16(%rsi), %rbp\n jmp *8(%rsi)\n"
    "1: popq %r15\n popq %r14\n popq %r13\n popq %r12\n popq %rbx\n"
    "movq 24(%rsi), %rax\n popq %rcx\n jmp *%rcx\n");

void emu::Fiber::start(char* stack, long bytes, void (*body)()) {
  stack_pointer = stack + bytes - 8;  // as a call would leave it
  resume_at = reinterpret_cast<void*>(body);
}

#else

asm(".text\n.globl " EMU_SWITCH_LABEL "\n.p2align 4\n" EMU_SWITCH_LABEL ":\n"
    "sub sp, sp, #160\n"
    "stp x19, x20, [sp]\n stp x21, x22, [sp, #16]\n stp x23, x24, [sp, #32]\n"
    "stp x25, x26, [sp, #48]\n stp x27, x28, [sp, #64]\n stp x29, x30, [sp, #80]\n"
    "stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n stp d12, d13, [sp, #128]\n stp d14, d15, [sp, #144]\n"
    "mov x3, sp\n str x3, [x0]\n ldr x3, [x1]\n mov sp, x3\n ldr x0, [x1, #24]\n"
    "ldp x19, x20, [sp]\n ldp x21, x22, [sp, #16]\n ldp x23, x24, [sp, #32]\n"
    "ldp x25, x26, [sp, #48]\n ldp x27, x28, [sp, #64]\n ldp x29, x30, [sp, #80]\n"
    "ldp d8, d9, [sp, #96]\n ldp d10, d11, [sp, #112]\n ldp d12, d13, [sp, #128]\n ldp d14, d15, [sp, #144]\n"
    "add sp, sp, #160\n ret\n");

void emu::Fiber::start(char* stack, long bytes, void (*body)()) {
  void** frame = reinterpret_cast<void**>(stack + bytes) - 20;
  frame[11] = reinterpret_cast<void*>(body);  // x30
  stack_pointer = frame;
}

#endif
#endif
