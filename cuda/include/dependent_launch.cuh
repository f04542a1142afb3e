// Programmatic dependent launch: from sm_90 on, a kernel may start while earlier ones are still running.
//
// A kernel opts in with `device.kernel(..., dependent=True)`, and must then keep this rule. Until a thread has
// waited, it writes no global memory, and reads only weights and other arrays that no kernel writes. Every thread
// block waits, even one with nothing to do: the next kernel waits for this one alone.
//
// The device defines DEPENDENT_LAUNCH when it launches the kernel so. Otherwise this header compiles to nothing.
#pragma once

#if defined(DEPENDENT_LAUNCH) && !defined(CUPYENGINE_EMULATOR)

// These promise that an input never changes while the kernel runs, so the compiler could load it ahead of the wait.
#undef __restrict__
#undef __restrict
#define __restrict__
#define __restrict

// Returns when every earlier kernel has ended, and what they wrote is visible.
__device__ __forceinline__ void wait_for_earlier_kernels() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// The next kernel may start, and run up to its own wait, once every thread block has called this or ended.
__device__ __forceinline__ void start_next_kernel() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

#else

__device__ __forceinline__ void wait_for_earlier_kernels() {
#if defined(DEPENDENT_LAUNCH) && defined(EMU_SANITIZE)
  emu_waits_for_earlier_kernels();
#endif
}

__device__ __forceinline__ void start_next_kernel() {}

#endif
