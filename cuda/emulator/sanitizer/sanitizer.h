// What the sanitizer's files share. A kernel is compiled with -fsanitize=thread and linked against
// hooks.cpp in place of that library, so each load and store arrives here with its place in the code.
#pragma once

#include <stdint.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "../runtime/runtime.h"

namespace emu::watch {

// There is only one worker here.
inline constexpr auto& threads = first_worker.threads;
inline constexpr auto& warps = first_worker.warps;
inline constexpr auto& stacks = first_worker.stacks;
inline constexpr auto &thread_count = first_worker.thread_count, &warp_count = first_worker.warp_count;
using emu::in_kernel;

using Address = uintptr_t;
using Index = unsigned long;  // of a thread block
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
  int constant;  // no earlier kernel writes it
};

enum class Counting { never, always, first_launches };

struct Settings {
  Array* arrays;
  int array_count;
  Counting counting;
  double block_seconds, program_seconds;  // of processor time
  char* progress;                         // a line of text, kept up to date; or null
  size_t progress_bytes;
  int dependent;  // the kernel has opted in to programmatic dependent launch
};

// Which bytes of an allocation have been written. The flags are shared with the processes of a team.
struct Written {
  char* flags;  // one for each byte, and then whether this launch has written any
  size_t bytes, known = 0;  // all before `known` are written, whatever their flags say

  void mark(size_t offset, size_t count) {
    if (offset + count > known) memset(flags + offset, 1, count);
  }
  void mark_on_host(size_t offset, size_t count) {
    offset <= known ? void(known = std::max(known, offset + count)) : mark(offset, count);
  }
  void catch_up() { known = static_cast<char*>(memchr(flags + known, 0, bytes - known) ?: flags + bytes) - flags; }
  bool has(size_t offset) const { return offset < known || flags[offset]; }
  bool complete() const { return known == bytes; }
  char& by_this_launch() { return flags[bytes]; }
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
  bool constant = false;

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

inline bool in_image(const void* code) { return Address(code) - image_start < image_end - image_start; }
inline Site site_of(const void* caller) { return Address(caller) - image_start - 1; }

// report.cpp
std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
std::string place(Site site);
std::string host_place();
std::string who(unsigned thread, uint3 block);
std::string who();
std::string block_name();
std::string element(const Region& region, Address address);
std::string name_of(Address address);  // its element, if it is in an array
[[noreturn]] void report(const std::string& finding);
void note(const std::string& place, const std::string& remark);  // no fault; each place keeps its first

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
void close_ranges();

// dependent.cpp
inline bool any_early;  // whether a thread of this block has yet to wait for earlier kernels
void start_block_early();
void share_wait_in_block(bool block_ends);
void share_wait_in_warp(int warp, unsigned lanes);
void share_wait_at(const void* barrier, bool arrives);
void check_early_access(Site site, Address address, size_t size, bool write);

// events.cpp
Site last_meeting(int thread);

// harmless.cpp
inline bool any_undefined;  // whether a shuffle has taken a value from an absent lane
void follow_store(const Region& region, Address address, size_t size, Site site);
void settle_store();
void doubt_read(Site site, const std::function<std::string()>& race);
std::string unseeded_race();
void reset_doubts();

// sampling.cpp
inline bool watching = true;  // the running thread block
inline size_t accesses;       // by that block
inline std::string out_of_time;
std::string end_sampling(const std::string& failure);  // returns the first failure of any process
void reset_sampling();
void describe_progress(char* text, size_t bytes);

// team.cpp
struct Team {
  std::atomic<Index> next;
  std::atomic<bool> failed, in_atomic;
  char failure[2048];
};
inline Team* team;  // during a large launch
inline bool is_helper;
void* map_shared(size_t bytes, void* at = nullptr);
void form_team(Index first, bool with_helpers);
std::string disband_team(const std::string& failure);

// counts.cpp
void count(Site site, Space space, Address address, size_t size, bool write);
void count_warp();
void count_block();
void count_launch();

// signals.cpp
void guard();
void unguard();
void start_timer();
void restart_block_timer();
double seconds_used();  // by the program
inline Address last_host_work;  // stays the same while host code is stuck
inline Site last_access;  // a loop can spend nearly all of its time in the checks, where a tick finds no line

// ../host/
inline bool in_program;
inline Address arena_start, arena_bytes;
inline Address copied_start, copied_bytes;  // covers the unwritten memory that was copied to the host
void copied_access(Address address, size_t size, bool write);
Region device_heap();
void host_access(Address address, size_t size, bool write);
[[noreturn]] void stop_program(const std::string& finding);

}  // namespace emu::watch

// Called by the host. Each text has a line for each thing that was recorded since the last call.
EMU_API void emu_watch(const emu::watch::Settings* settings);
EMU_API const char* emu_counts();
EMU_API const char* emu_coverage();
EMU_API const char* emu_notes();
