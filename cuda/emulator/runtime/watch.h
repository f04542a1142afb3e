// What the runtime tells the sanitizer. In the plain runtime each of these is empty.
#pragma once

#include "../abi.h"

#define EMU_CALLER __builtin_return_address(0)

#ifdef EMU_SANITIZE
#define EMU_EVENT(...) void __VA_ARGS__;
#else
#define EMU_EVENT(...) EMU_INLINE void __VA_ARGS__ {}
#endif

namespace emu::watch {

#ifdef EMU_SANITIZE
constexpr bool ON = true;
#else
constexpr bool ON = false;
#endif

enum class Meeting { barrier, vote, shuffle, matrix };

EMU_EVENT(launch_starts(const Module&, const Launch&, const char* arguments))
EMU_EVENT(launch_ends(char* failure, int room))  // may set the failure
EMU_EVENT(block_starts())
EMU_EVENT(thread_exits())
EMU_EVENT(arrives(const void* caller, Meeting, int line = 0))
EMU_EVENT(block_meets())  // every thread is at a barrier or has exited
EMU_EVENT(warp_meets(int warp, unsigned lanes, unsigned mask))
EMU_EVENT(shuffles_from_absent(int thread, int source_lane, Word& result))
EMU_EVENT(warp_is_stuck(int warp))
EMU_EVENT(fence())
EMU_EVENT(reads(const void* caller, const void* address, int bytes))
EMU_EVENT(copy_starts(const void* caller, void* shared, const void* global, int source_bytes, int bytes))
EMU_EVENT(copy_lands(void* shared, int bytes))
EMU_EVENT(uses_mbarrier(const void* caller, const void* barrier))
// Of a named barrier or an mbarrier: a thread arrives, the last one has, and a thread sees that.
EMU_EVENT(releases(const void* barrier))
EMU_EVENT(phase_ends(const void* barrier))
EMU_EVENT(acquires(const void* barrier))
EMU_EVENT(fails(const void* caller, const char* what))

// The thread block to run in place of `next`. After the last, it is `blocks`.
#ifdef EMU_SANITIZE
unsigned long next_block(unsigned long next, unsigned long blocks);
#else
EMU_INLINE unsigned long next_block(unsigned long next, unsigned long) { return next; }
#endif

}  // namespace emu::watch
