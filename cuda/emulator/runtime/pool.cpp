// The helper threads, which join the launching thread in its work. They last as long as the process.
//
// A helper spins for a moment after each job, since the next is seldom far off, and then sleeps. Nobody waits
// for one that has not joined, and spinning yields the core, so a busy machine costs little more than its load.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "runtime.h"

namespace emu {
namespace {

constexpr unsigned long MAX_HELPERS = 1023;
constexpr std::chrono::microseconds SPIN(1000);
constexpr int GRACE_MS = 1000, STOP_SIGNAL = SIGURG;  // which is otherwise ignored

struct Pool {
  alignas(64) std::atomic<long> vacancies{};  // how many more helpers may join the job
  void (*work)(bool helping);
  alignas(64) std::atomic<long> finished{};
  alignas(64) std::atomic<int> working{}, asleep{};
  std::mutex mutex;
  std::condition_variable job_posted, helper_finished;
  unsigned long helpers = 0;
  pthread_t threads[1 + MAX_HELPERS];  // the launching one first
};

Pool* pool;  // never destroyed, as helpers wait on it while the process ends

// Returns whether `ready` came true in time.
template <class Ready>
bool spin_until(Ready ready) {
  for (const auto start = std::chrono::steady_clock::now(); std::chrono::steady_clock::now() - start < SPIN; sched_yield()) {
    for (int i = 0; i < 100; ++i) {
      if (ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
  }
  return false;
}

// Returns when `ready` is true, or else after one sleep. Whoever makes it true calls `wake`.
template <class Ready>
void spin_or_sleep(std::condition_variable& event, Ready ready) {
  if (spin_until(ready)) return;
  std::unique_lock<std::mutex> lock(pool->mutex);
  ++pool->asleep;
  if (!ready()) event.wait(lock);
  --pool->asleep;
}

void wake(std::condition_variable& event, long count) {
  if (!pool->asleep) return;
  { std::lock_guard<std::mutex> until_they_wait(pool->mutex); }
  while (count--) event.notify_one();
}

bool others_are_working() { return pool && pool->working > 1; }

void take_part(bool helping) {
  ++pool->working;
  pool->work(helping);
  --pool->working;
}

void* help(void*) {
  for (;;) {
    spin_or_sleep(pool->job_posted, [] { return pool->vacancies > 0; });
    long left = pool->vacancies;
    if (left <= 0 || !pool->vacancies.compare_exchange_strong(left, left - 1)) continue;
    take_part(true);
    ++pool->finished;
    wake(pool->helper_finished, 1);
  }
}

// If the system will not give that many, the work is shared among fewer.
void start_helpers(unsigned long count) {
  if (!pool) {
    static const int registered = pthread_atfork(nullptr, nullptr, [] { pool = nullptr; });  // a child has none of them
    pool = new Pool;
  }
  if (pool->helpers >= count) return;
  sigset_t for_python, own;  // Ctrl-C and its like go to the program's own threads
  sigfillset(&for_python);
  for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGPROF, STOP_SIGNAL}) sigdelset(&for_python, number);
  pthread_sigmask(SIG_SETMASK, &for_python, &own);
  while (pool->helpers < count && !pthread_create(&pool->threads[1 + pool->helpers], nullptr, help, nullptr)) ++pool->helpers;
  pthread_sigmask(SIG_SETMASK, &own, nullptr);
}

}  // namespace

void share_work(unsigned long threads, void (*work)(bool helping)) {
  if (threads <= 1) return work(false);
  start_helpers(std::min(threads - 1, MAX_HELPERS));
  const long wanted = std::min(threads - 1, pool->helpers);
  pool->threads[0] = pthread_self();
  pool->work = work;
  pool->finished = 0;
  pool->vacancies = wanted;
  wake(pool->job_posted, wanted);
  take_part(false);
  const long joined = wanted - pool->vacancies.exchange(0);
  const auto done = [&] { return pool->finished == joined; };
  while (!done()) spin_or_sleep(pool->helper_finished, done);
}

void stop_others() {
  for (int waited = 0; waited < GRACE_MS && others_are_working(); ++waited) usleep(1000);
  if (!others_are_working()) return;
  struct sigaction action = {}, earlier;
  action.sa_handler = [](int) { on_a_fiber() ? abandon("") : void(); };
  action.sa_flags = SA_NODEFER | SA_RESTART;
  flockfile(stdout);  // a thread that was stopped in printf would hold this for ever
  sigaction(STOP_SIGNAL, &action, &earlier);
  for (; others_are_working(); usleep(1000)) {
    for (unsigned long i = 0; i <= pool->helpers; ++i) pthread_kill(pool->threads[i], STOP_SIGNAL);
  }
  sigaction(STOP_SIGNAL, &earlier, nullptr);
  funlockfile(stdout);
}

}  // namespace emu
