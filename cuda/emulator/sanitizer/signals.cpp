// Turns a crash or an endless loop into a finding. The handlers are set only while watched code runs.
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "sanitizer.h"

namespace emu::watch {
namespace {

constexpr int TICK = SIGVTALRM, SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, TICK};
constexpr long TICK_NS = 50'000'000, HURRIED_NS = 1'000'000;
constexpr int PATIENCE = 500;  // ticks to wait for one that lands in the watched code

struct sigaction previous[sizeof SIGNALS / sizeof(int)];
char signal_stack[256 * 1024];  // the thread's own may be what overflowed
stack_t previous_stack;
timer_t timer;
bool has_timer;
volatile int block_ticks, program_ticks, late_ticks, stuck_ticks;

const void* interrupted(void* context) {
  const auto& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#ifdef __x86_64__
  return reinterpret_cast<void*>(machine.gregs[REG_RIP]);
#elif defined(__aarch64__)
  return reinterpret_cast<void*>(machine.pc);
#else
  return nullptr;
#endif
}

// `otherwise` is the place to give if `code` has none.
std::string where(const void* code, Site otherwise = 0) {
  if (!in_kernel()) return host_place();
  if (!in_image(code)) return place(otherwise);
  const Site site = site_of(code) + 1;  // an instruction may have no line, so its neighbours stand by
  return format("@{%x,%x,%x,%x,%x,%x}", site, otherwise, site - 1, site + 8, site - 8, site + 16);
}

void set_timer(long nanoseconds) {
  const itimerspec every{{0, nanoseconds}, {0, nanoseconds}};
  timer_settime(timer, 0, &every, nullptr);
}

void show_progress() {
  if (!settings.progress || is_helper) return;
  const int used = snprintf(settings.progress, settings.progress_bytes, "%.0f s: %s", seconds_used(), in_kernel() ? "" : "host code");
  if (in_kernel()) describe_progress(settings.progress + used, settings.progress_bytes - used);
}

// A launch ends between two thread blocks once the program is late, so only a block's own limit is kept here.
void on_tick(const void* code) {
  static Address seen;
  if (!late_ticks) {
    ++program_ticks, block_ticks += in_kernel();
    stuck_ticks = std::exchange(seen, last_host_work) == last_host_work && !in_kernel() ? stuck_ticks + 1 : 0;
  }
  show_progress();
  if (in_kernel() && team && team->failed && in_image(code)) abandon("");  // it may be waiting for the block that failed
  const bool block_late = in_kernel() && block_ticks * (TICK_NS * 1e-9) > settings.block_seconds;
  const bool host_late = !in_kernel() && in_program && seconds_used() > settings.program_seconds;
  if (!block_late && !host_late) {
    if (std::exchange(late_ticks, 0)) set_timer(TICK_NS);
    return;
  }
  if (!in_image(code) && ++late_ticks < PATIENCE) return set_timer(HURRIED_NS);
  if (block_late && team && !out_of_time.empty()) team->failed = true, abandon("");  // it may be waiting for a block that was left out
  if (host_late && 2 * stuck_ticks < program_ticks) stop_program("@late{the host code was still at work, at " + where(code) + "}");
  report(where(code, last_access) + ": endless loop, or too much work for the CPU device: " + (in_kernel() ? who() : "host code") +
         format(" is here after the %s has run for %g s; --timeout allows more", block_late ? "thread block" : "program",
                block_late ? settings.block_seconds : settings.program_seconds));
}

void on_signal(int number, siginfo_t* info, void* context) {
  const void* code = interrupted(context);
  if (number == TICK) return on_tick(code);
  const char* what = number == SIGFPE ? "an integer division by zero" : strsignal(number);
  if (number == SIGSEGV && !in_kernel() && Address(info->si_addr) < 4096) what = "it uses a null pointer";
  if (number == SIGSEGV && in_kernel() && Address(stacks[current->rank]) - Address(info->si_addr) < 1 << 24) {
    what = "it overflows its stack of 256 KiB";
  }
  report(where(code) + ": crash in " + (in_kernel() ? who() : "host code") + ": " + what);
}

}  // namespace

void guard() {
  const stack_t stack{signal_stack, 0, sizeof signal_stack};
  sigaltstack(&stack, &previous_stack);
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;  // a finding never returns from it
  for (const int& number : SIGNALS) sigaction(number, &action, &previous[&number - SIGNALS]);
  program_ticks = late_ticks = stuck_ticks = 0;
  start_timer();
}

void start_timer() {
  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = TICK;
  event._sigev_un._tid = syscall(SYS_gettid);
  has_timer = timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0;
  if (has_timer) set_timer(TICK_NS);
}

void unguard() {
  if (has_timer) timer_delete(timer);
  for (const int& number : SIGNALS) sigaction(number, &previous[&number - SIGNALS], nullptr);
  sigaltstack(&previous_stack, nullptr);
}

void restart_block_timer() { block_ticks = 0; }

double seconds_used() { return program_ticks * (TICK_NS * 1e-9); }

}  // namespace emu::watch
