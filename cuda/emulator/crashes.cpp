// Makes a kernel's crash the failure of its launch. The sanitizer has its own handlers, which find the line.
#include <signal.h>

#include "runtime.h"

namespace emu {
namespace {

constexpr int CRASHES[] = {SIGSEGV, SIGBUS, SIGFPE};
struct sigaction earlier[NSIG];

void on_crash(int number) {
  // The handler runs on the stack that crashed, so this tells a kernel's thread from any other.
  const char* here = static_cast<const char*>(__builtin_frame_address(0));
  if (current != &host && static_cast<unsigned long>(here - stacks[current->rank]) < STACK_BYTES) {
    emu_fail("it crashed on %s; `cupyengine check` finds the line",
             number == SIGFPE ? "an integer division by zero" : "a bad address");
  }
  sigaction(number, &earlier[number], nullptr);
  raise(number);
}

__attribute__((constructor)) void catch_crashes() {
  struct sigaction action = {};
  action.sa_handler = on_crash;
  action.sa_flags = SA_NODEFER;  // a failure never returns from the handler
  for (int number : CRASHES) sigaction(number, &action, &earlier[number]);
}

}  // namespace
}  // namespace emu
