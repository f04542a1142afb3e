// Makes a kernel's crash the failure of its launch. The sanitizer has its own handlers, which find the line.
#include <signal.h>

#include "runtime.h"

namespace emu {
namespace {

constexpr int CRASHES[] = {SIGSEGV, SIGBUS, SIGFPE};
struct sigaction earlier[NSIG];

void on_crash(int number) {
  if (on_a_fiber()) {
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
