// A program's device memory. It lies in one arena, so that host and device pointers can be told apart.
#pragma once

#include <list>

#include "../sanitizer/sanitizer.h"
#include "api.h"

namespace emu::watch {

struct Allocation {
  Region region;
  Memory memory;
  Written written;
  std::string last_launch = {};  // the last that was given it or wrote to it
  bool busy = false;             // a kernel wrote to it, and the host has not waited since
};

inline std::list<Allocation> allocations;

bool is_device_pointer(const void* pointer);
Allocation* allocation_at(Address address);
void reset_memory();

// copied_back.cpp
constexpr const char* UNWRITTEN_HINT = "; does the grid round down, or a bound stop short?";
void follow_copy(Address to, std::string written, const std::string& account);
void forget_copies(Address start, size_t bytes);

}  // namespace emu::watch

// Called by the harness that drives solve(). A null `contents` leaves the array unwritten.
EMU_API void* emu_give(const char* name, const void* contents, size_t bytes, int itemsize);
EMU_API const char* emu_unwritten(const void* pointer);
