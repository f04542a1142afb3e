// Makes a kernel's crash the failure of its launch. The sanitizer has its own handlers, which find the line.
#include <signal.h>
#include <stdlib.h>

#include "runtime.h"

namespace emu {
namespace {

constexpr int CRASHES[] = {SIGSEGV, SIGBUS, SIGFPE};
struct sigaction earlier[NSIG];

// Where the handler runs, since the fiber's own stack may be what overflowed.
struct SignalStack {
  stack_t own = {};

  SignalStack() {
    own.ss_size = STACK_BYTES;
    if ((own.ss_sp = malloc(own.ss_size))) sigaltstack(&own, nullptr);
  }
  ~SignalStack() {
    own.ss_flags = SS_DISABLE;
    if (!sigaltstack(&own, nullptr)) free(own.ss_sp);
  }
};

void on_crash(int number, siginfo_t* info, void*) {
  if (in_kernel()) {
    if (Word(worker->stacks[current->rank]) - Word(info->si_addr) <= GUARD_BYTES) {
      emu_fail("it overflows its stack of %ld KiB", STACK_BYTES / 1024);
    }
    emu_fail("it crashed on %s; `cupyengine check` finds the line",
             number == SIGFPE ? "an integer division by zero" : "a bad address");
  }
  sigaction(number, &earlier[number], nullptr);
  raise(number);
}

__attribute__((constructor)) void catch_crashes() {
  struct sigaction action = {};
  action.sa_sigaction = on_crash;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;  // a failure never returns from the handler
  for (int number : CRASHES) sigaction(number, &action, &earlier[number]);
}

}  // namespace

void provide_signal_stack() { thread_local SignalStack stack; }

}  // namespace emu
