// Runs a file's host code, and the kernels that it launches, within CUDA's limits.
#include <setjmp.h>
#include <stdio.h>

#include <exception>
#include <ios>
#include <set>
#include <utility>

#include "card.h"
#include "memory.h"

// Calls the module's host function. Returns a finding, or null with the exit status in `status`.
EMU_API const char* emu_run_program(const emu::Module* module, const char* arguments, int* status);
EMU_API size_t emu_launches();  // by the last run
EMU_API void emu_reset_program();
EMU_API __attribute__((noreturn)) void __wrap_exit(int status);

namespace emu::watch {
namespace {

// From GCC 13 on, <iostream> leaves it to libstdc++ to construct std::cout. Python may have loaded an older
// libstdc++, which does not.
const std::ios_base::Init streams;

jmp_buf leave;
std::string verdict;
const Module* program;
int exit_status;
cudaError_t last_error;
size_t shared_allowed, launches;
std::set<std::string> counted;

std::string shape(dim3 size) {
  return size.y != 1 || size.z != 1 ? format("(%u, %u, %u)", size.x, size.y, size.z) : format("%u", size.x);
}

// Why CUDA would refuse the launch, or nothing.
std::string refusal(const Call& call) {
  const Card card;
  const dim3 grid = call.grid, block = call.block;
  const double count = 1.0 * block.x * block.y * block.z;
  if (!grid.x || !grid.y || !grid.z) return "the grid is empty, so the outputs stay unwritten; does its size round down?";
  if (!count) return "the thread block is empty";
  if (count > card.maxThreadsPerBlock) return format("a thread block of %.0f threads is too many; the limit is 1024", count);
  if (block.z > unsigned(card.maxThreadsDim[2])) return "a thread block's z is limited to 64";
  if (grid.x > unsigned(card.maxGridSize[0])) return "the grid's x is above the limit of 2^31 - 1; is it negative?";
  if (grid.y > unsigned(card.maxGridSize[1]) || grid.z > unsigned(card.maxGridSize[2])) return "a grid's y and z are limited to 65535";
  if (call.dynamic_shared > std::max(card.sharedMemPerBlock, shared_allowed)) {
    return format("%zu bytes of dynamic shared memory are above the limit of %zu, which cudaFuncSetAttribute can raise to %zu",
                  call.dynamic_shared, std::max(card.sharedMemPerBlock, shared_allowed), card.sharedMemPerBlockOptin);
  }
  for (int i = 0; i < call.argument_count; ++i) {
    const void* pointer = call.arguments[i].pointer;
    if (pointer && Address(pointer) - arena_start >= arena_bytes) {
      if (is_device_pointer(pointer)) continue;
      return format("argument %d is a host pointer, which a kernel cannot use; cudaMalloc an array and cudaMemcpy to it", i + 1);
    }
  }
  return "";
}

void describe_allocations(const Call& call, const std::string& launch) {
  program_regions.clear();
  for (Allocation& allocation : allocations) {
    bool given = false, read_only = true;
    for (const Argument* argument = call.arguments; argument != call.arguments + call.argument_count; ++argument) {
      if (!allocation.region.holds(Address(argument->pointer), 1)) continue;
      given = true, read_only &= argument->read_only;
      if (allocation.region.itemsize == 1) allocation.region.itemsize = argument->itemsize;
    }
    if (!read_only && allocation.last_launch.empty()) allocation.last_launch = launch;
    allocation.written.by_this_launch() = false;
    allocation.written.catch_up();
    program_regions.push_back(allocation.region);
    program_regions.back().quiet = given && read_only;
    program_regions.back().written = &allocation.written;
  }
}

}  // namespace

void stop_program(const std::string& finding) {
  if (!in_program) {  // in the constructor of a global, before there is anywhere to return to
    fprintf(stderr, "%s\n", finding.c_str());
    abort();
  }
  verdict = finding;
  longjmp(leave, 1);
}

}  // namespace emu::watch

using namespace emu::watch;

cudaError_t emu_error(cudaError_t error) { return last_error = error; }
cudaError_t emu_last_error(bool clear) { return clear ? std::exchange(last_error, cudaSuccess) : last_error; }
void emu_allow_shared(int bytes) { shared_allowed = std::max<size_t>(shared_allowed, bytes); }

void emu_note(const char* remark) { note(remark, host_place() + ": " + remark); }

const char* emu_host_place() {
  static std::string place;
  return (place = host_place()).c_str();
}

void emu_call(const emu::Call* call) {
  const std::string launch = format("%s: the launch `%s<<<", call->place, call->kernel) + shape(call->grid) + ", " +
                             shape(call->block) + ">>>`";
  if (in_kernel()) report("@needs{dynamic parallelism}");
  if (!in_program) report("@needs{a launch before main()}");
  if (const std::string why = refusal(*call); !why.empty()) report(launch + " cannot run: " + why);
  describe_allocations(*call, launch);
  kernel_name = call->kernel;
  last_host_work = ++launches;
  counting = settings.counting == Counting::always ||
             (settings.counting == Counting::first_launches && counted.insert(kernel_name).second);

  emu::Module module = *program;
  module.call = call->run;
  const emu::Launch sizes{call->grid, call->block, unsigned(call->dynamic_shared)};
  if (const char* finding = emu_launch(&module, &sizes, static_cast<const char*>(call->closure))) {
    report(finding + ("\n" + launch) + " started that kernel");
  }
  if (!out_of_time.empty()) stop_program("@late{" + out_of_time + "}");
  for (Allocation& allocation : allocations) {
    if (allocation.written.by_this_launch()) allocation.last_launch = launch, allocation.busy = true;
  }
}

void __wrap_exit(int status) {
  exit_status = status;
  stop_program("");
}

const char* emu_run_program(const emu::Module* module, const char* arguments, int* status) {
  program = module;
  map_image(*module);
  host_place();  // the first backtrace loads a library, which a signal handler must not
  in_program = true;
  exit_status = 0;
  verdict.clear();
  out_of_time.clear();
  launches = 0;
  reset_sampling();
  guard();
  if (!setjmp(leave)) {
    try {
      module->call(arguments);
    } catch (const std::exception& error) {
      verdict = format("@{}: crash in host code: nothing catches the exception \"%s\"", error.what());
    } catch (...) {
      verdict = "@{}: crash in host code: nothing catches an exception";
    }
  }
  unguard();
  in_program = false;
  program_regions.clear();
  fflush(nullptr);
  *status = exit_status;
  return verdict.empty() ? nullptr : verdict.c_str();
}

size_t emu_launches() { return launches; }
void emu_reset_program() { reset_memory(); }
