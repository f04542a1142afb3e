// What the sanitizer's files share. A kernel is compiled with -fsanitize=thread and linked against
// hooks.cpp in place of that library, so each load and store arrives here with its place in the code.
#pragma once

#include <stdint.h>

#include <string>
#include <vector>

#include "../runtime.h"

namespace emu::watch {

using Address = uintptr_t;
using Site = unsigned;  // an offset into the watched library

enum class Space { global, shared, constant, unchecked, host };

// An array that a kernel may use, as the host describes it.
struct Array {
  const char* name;
  Address start;
  size_t bytes;
  int itemsize;
  Space space;
  int read_only;
  int in_segment;  // `start` is an offset into the library's thread-local segment
  int touched;  // set by a launch
};

enum class Counting { never, always, first_launches };

struct Settings {
  Array* arrays;
  int array_count;
  Counting counting;
  double block_seconds, program_seconds;  // of processor time
};

// Which bytes of an allocation have been written, where that is known.
struct Written {
  std::vector<bool> bytes;
  size_t missing = 0;
  bool by_this_launch = false;

  void mark(size_t offset, size_t count) {
    for (size_t i = offset; missing && i < offset + count; ++i) {
      if (!bytes[i]) bytes[i] = true, --missing;
    }
  }
  bool has(size_t offset) const { return !missing || bytes[offset]; }
};

struct Region {
  std::string name;
  Address start;
  size_t bytes;
  int itemsize;
  Space space;
  bool quiet;  // nothing writes here, so reads cannot race
  Written* written = nullptr;
  int* touched = nullptr;

  bool holds(Address address, size_t size) const { return address - start < bytes && size <= bytes - (address - start); }
};

// In flight: the target of a cp.async. An atomic that writes also reads, but for an atomic store.
enum class Kind : unsigned { plain, atomic, in_flight, atomic_store };

// One access. The clock ticks at each synchronisation, so the time also gives the thread block.
struct Stamp {
  uint64_t time : 29, thread : 10, site : 23, kind : 2;
};

inline Settings settings;
inline Address image_start, image_end;
inline std::vector<Region> regions;
inline std::vector<Region> program_regions;  // a program's allocations, for its next launch
inline std::string kernel_name;              // in a program
inline bool counting;

inline bool in_kernel() { return current != &host; }
inline bool in_image(const void* code) { return Address(code) - image_start < image_end - image_start; }
inline Site site_of(const void* caller) { return Address(caller) - image_start - 1; }

// report.cpp
std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
std::string place(Site site);
std::string host_place();
std::string who(unsigned thread, uint3 block);
std::string who();
std::string element(const Region& region, Address address);
std::string name_of(Address address);  // its element, if it is in an array
[[noreturn]] void report(const std::string& finding);

// A finding that waits until the thread block next meets, because a better account of it may turn up: a
// read of unwritten memory can prove to be a race, and a race can come from a barrier that some skip.
inline std::string suspicion;
inline bool suspects_a_race;

// regions.cpp
void map_image(const Module& module);
void map_regions(const Module& module, const Launch& launch, const char* arguments);
Region& find_region(Site site, Address address, size_t size, bool write, const Region* last);

// order.cpp
void reset_clock();
void start_block_clock();
void order_block();
void order_lanes(int warp, unsigned lanes);
void order_atomic();
uint3 block_at(unsigned time);

// access.cpp
void reset_accesses();
void settle_write();

// counts.cpp
void count(Site site, Space space, Address address, size_t size, bool write);
void count_warp();
void count_block();
void count_launch();

// signals.cpp
void guard();
void unguard();
void restart_block_timer();
inline Site last_access;  // a loop can spend nearly all of its time in the checks, where a tick finds no line

// ../host/
inline bool in_program;
inline Address arena_start, arena_bytes;
void host_access(Address address, size_t size, bool write);
[[noreturn]] void stop_program(const std::string& finding);

}  // namespace emu::watch

// Called by the host. emu_counts returns the lines counted since it was last called.
EMU_API void emu_watch(const emu::watch::Settings* settings);
EMU_API const char* emu_counts();
