// Judges one load or store: is it in bounds, was the memory written, and does it race?
#include <sched.h>

#include "order.h"
#include "shadow.h"

namespace emu::watch {
namespace {

// What a place in the code used last time, which it will most likely use again.
struct Recent {
  Region* region;
  Site site;
  Address page_number;
  Page* page;
};
Recent recents[2048];

// In a thread block that is not watched: memory that a place in the code may read, or write, with no more checks.
struct Range {
  Address start, end;
};
Range open_ranges[2][1024];

// A write that races unless it leaves the value as it was, as when many threads set one flag.
struct {
  const Region* region = nullptr;
  Address address;
  size_t size;
  char before[4];
  Stamp own, other;
  bool other_wrote;
} doubted;

const char* verb(Stamp access, bool write) {
  if (Kind(access.kind) == Kind::in_flight) return "starts a copy to";
  if (Kind(access.kind) == Kind::plain) return write ? "writes" : "reads";
  return write ? "atomically updates" : "atomically reads";
}

std::string describe_race(const Region& region, Address address, Stamp own, bool write, Stamp other, bool other_wrote) {
  const char* mend = "is a __syncthreads() missing, or should they use different elements or atomics?";
  if (other.time < block_start) {
    mend = "thread blocks run in any order, and only atomics, after a __threadfence(), order them";
  } else if (other.thread / 32 == own.thread / 32) {
    mend = "is a __syncthreads() or __syncwarp() missing? Even the lanes of one warp do not run in step";
  }
  return place(own.site) + (other.time < block_start ? ": race between thread blocks: " : ": race: ") +
         who(own.thread, blockIdx) + " " + verb(own, write) + " " + element(region, address) + ", and " +
         who(other.thread, block_at(other.time)) + " " + verb(other, other_wrote) + " it at " + place(other.site) +
         " with no barrier between them; " + mend;
}

__attribute__((noinline)) void report_race(
    const Region& region, Address address, Stamp own, bool write, Stamp other, bool other_wrote) {
  if (suspects_a_race) return;
  const auto race = [&] { return describe_race(region, address, own, write, other, other_wrote); };
  if (write != other_wrote && Kind((write ? own : other).kind) == Kind::atomic) return doubt_read((write ? other : own).site, race);
  suspects_a_race = true;
  suspicion = race();
}

[[noreturn]] void report_in_flight(const Region& region, Address address, Stamp own, bool write, Stamp copy) {
  report(place(own.site) + ": missing wait: " + who() + " " + verb(own, write) + " " + element(region, address) +
         " while the asynchronous copy that " + who(copy.thread, blockIdx) + " started at " + place(copy.site) +
         " may still be in flight; that thread must wait for it, and others then need a barrier");
}

__attribute__((noinline)) void read_unwritten(const Region& region, Address address, Site site) {
  const bool shared = region.space == Space::shared;
  if (shared && !suspicion.empty()) return;
  const std::string finding = place(site) + ": read of unwritten " + (shared ? "shared" : "global") + " memory: " + who() +
                              " reads " + element(region, address) + ", which nothing has written";
  if (!shared) report(finding + "; device memory does not start as zeros");
  suspicion = finding;
}

bool is_atomic(Stamp access) { return Kind(access.kind) == Kind::atomic || Kind(access.kind) == Kind::atomic_store; }
bool both_atomic(Stamp a, Stamp b) { return is_atomic(a) && is_atomic(b); }

// 2 for another thread block, 1 for another warp.
int remoteness(Stamp other) { return other.time < block_start ? 2 : other.thread / 32 != current->rank / 32; }

EMU_INLINE void read_cell(const Region& region, Address address, Cell& cell, Stamp own) {
  if (Kind(cell.write.kind) == Kind::in_flight) report_in_flight(region, address, own, false, cell.write);
  if (!ordered(cell.write) && !both_atomic(own, cell.write)) report_race(region, address, own, false, cell.write, true);
  if (!ordered(cell.read) && (remoteness(cell.read) >= remoteness(cell.other_read) || ordered(cell.other_read))) {
    cell.other_read = cell.read;
  }
  cell.read = own;
}

void write_cell(const Region& region, Address address, size_t size, Cell& cell, Stamp own) {
  if (Kind(cell.write.kind) == Kind::in_flight) report_in_flight(region, address, own, true, cell.write);
  for (const Stamp* other : {&cell.write, &cell.read, &cell.other_read}) {
    if (ordered(*other) || both_atomic(own, *other)) continue;
    const bool other_wrote = other == &cell.write;
    if (Kind(own.kind) != Kind::plain || Kind(other->kind) != Kind::plain) {
      report_race(region, address, own, true, *other, other_wrote);
    }
    if (!doubted.region) {
      doubted = {&region, address, size, {}, own, *other, other_wrote};
      memcpy(doubted.before, reinterpret_cast<void*>(address), size);
    }
  }
  cell.write = own;
}

template <bool WRITE>
EMU_INLINE void track(Recent& recent, Address address, size_t size, Stamp own) {
  const Region& region = *recent.region;
  for (const Address end = address + size; address < end;) {
    if (recent.page_number != address / Page::BYTES) recent.page = &shadow[recent.page_number = address / Page::BYTES];
    Cell& cell = *recent.page->cell(address, size);
    if (region.space == Space::shared && cell.write.time < block_start) {  // each thread block has its own
      if (cell.read.time < block_start) cell.read = {};
      if (cell.other_read.time < block_start) cell.other_read = {};
      cell.write = {};
      if (!WRITE || Kind(own.kind) == Kind::atomic) read_unwritten(region, address, own.site);
    }
    const size_t step = 1 << recent.page->shift;
    WRITE ? write_cell(region, address, step, cell, own) : read_cell(region, address, cell, own);
    address += step;
  }
}

template <bool WRITE>
__attribute__((noinline)) void examine(Site site, Address address, size_t size, Kind kind) {
  Recent& recent = recents[site / 4 % 2048];
  if (!recent.region || !recent.region->holds(address, size)) {
    recent.region = &find_region(site, address, size, WRITE, recent.site == site ? recent.region : nullptr);
    recent.site = site;
  }
  Region& region = *recent.region;
  if (region.space == Space::unchecked) return;
  if (WRITE) {
    settle_write();
    if (region.space == Space::constant) report(place(site) + ": " + who() + " writes to " + region.name + ", which is __constant__");
    region.quiet = false;
  }
  if (Written* written = region.written) {
    if ((!WRITE || kind == Kind::atomic) && !written->has(address - region.start)) read_unwritten(region, address, site);
    if (WRITE) written->mark(address - region.start, size);
    if (WRITE && !written->by_this_launch()) written->by_this_launch() = true;  // seldom written, as cores share it
  }
  if (WRITE && any_undefined && region.space == Space::global) follow_store(region, address, size, site);
  if (!watching) {
    const bool plain = (!region.written || region.written->complete()) && !(WRITE && any_undefined);
    if (plain) open_ranges[WRITE][(image_start + site + 1) / 4 % 1024] = {region.start, region.start + region.bytes};
    return;
  }
  if (counting) count(site, region.space, address, size, WRITE);
  if (!region.quiet) track<WRITE>(recent, address, size, stamp(site, kind));
}

// Whether a read is sound and adds nothing: the cell was written before the last barrier, and any write
// that races with this read races too with one of the two reads that are on record since then.
EMU_INLINE bool adds_nothing(const Cell& cell) {
  const unsigned warp = unsigned(current->rank) / 32;
  const auto unordered = [&](Stamp read) {
    return read.time >= block_met && (read.thread / 32 != warp || read.time >= warp_met[warp]);
  };
  return cell.write.time >= block_start && cell.write.time < block_met && Kind(cell.write.kind) != Kind::in_flight &&
         unordered(cell.read) && unordered(cell.other_read) && cell.read.thread != cell.other_read.thread;
}

template <bool WRITE>
__attribute__((noinline)) void examine_early(Site site, Address address, size_t size, Kind kind) {
  check_early_access(site, address, size, WRITE);
  examine<WRITE>(site, address, size, kind);
}

__attribute__((noinline)) void examine_host(Address address, size_t size, bool write) {
  if (address - arena_start < arena_bytes) host_access(address, size, write);
  if (copied_bytes) copied_access(address, size, write);
}

// Every slow path is a tail call, so that the fast ones need no stack frame.
template <bool WRITE>
EMU_INLINE void access(const void* caller, const void* pointer, size_t size, Kind kind = Kind::plain) {
  const Address address = Address(pointer);
  if (!in_kernel()) {
    last_host_work = address;
    const bool of_interest = address - arena_start < arena_bytes || address + size - copied_start < copied_bytes + size;
    return __builtin_expect(of_interest, false) ? examine_host(address, size, WRITE) : void();
  }
  if (!watching) {
    const Range& range = open_ranges[WRITE][Address(caller) / 4 % 1024];
    if (__builtin_expect(range.start <= address && address + size <= range.end && address < range.end, true)) return;
  }
  if (address - Address(stacks[current->rank]) < STACK_BYTES) return;
  const Site site = last_access = site_of(caller);
  ++accesses;
  if (__builtin_expect(any_early, false)) return examine_early<WRITE>(site, address, size, kind);
  if (!WRITE && !counting && watching) {  // most accesses are reads of an input, or of a tile that many threads read
    const Recent& recent = recents[site / 4 % 2048];
    if (const Region* region = recent.region; region && region->holds(address, size)) {
      if (region->quiet) {
        if (!region->written || region->written->complete()) return;
      } else if (recent.page_number == address / Page::BYTES && size == 1u << recent.page->shift && address % size == 0) {
        if (adds_nothing(recent.page->cells[address % Page::BYTES >> recent.page->shift])) return;
      }
    }
  }
  examine<WRITE>(site, address, size, kind);
}

[[noreturn]] void report_misaligned(const void* caller, Address address, int bytes) {
  report(place(site_of(caller)) + ": misaligned access by " + who() + format(": it needs a multiple of %d bytes, and ", bytes) +
         name_of(address) + format(" is %d past one", int(address % bytes)));
}

template <bool WRITE>
EMU_INLINE void aligned_access(const void* caller, const void* pointer, int bytes, Kind kind) {
  const Address address = Address(pointer);
  if (address & (bytes - 1)) report_misaligned(caller, address, bytes);
  if (kind != Kind::plain) order_atomic();
  access<WRITE>(caller, pointer, bytes, kind);
}

}  // namespace

void reset_accesses() {
  memset(recents, 0, sizeof recents);
  shadow.clear();
  doubted.region = nullptr;
}

void close_ranges() { memset(open_ranges, 0, sizeof open_ranges); }

void settle_write() {
  if (any_undefined) settle_store();
  const Region* region = doubted.region;
  doubted.region = nullptr;
  if (region && memcmp(doubted.before, reinterpret_cast<void*>(doubted.address), doubted.size)) {
    report_race(*region, doubted.address, doubted.own, true, doubted.other, doubted.other_wrote);
  }
}

void reads(const void* caller, const void* address, int bytes) { access<false>(caller, address, bytes); }

void copy_starts(const void* caller, void* shared, const void* global, int source_bytes, int bytes) {
  if ((Address(shared) | Address(global)) % bytes) {
    report(place(site_of(caller)) + ": misaligned access by " + who() + format(": cp.async needs addresses aligned to %d bytes", bytes));
  }
  if (source_bytes) access<false>(caller, global, source_bytes);
  access<true>(caller, shared, bytes, Kind::in_flight);
}

void copy_lands(void* shared, int bytes) {
  if (!watching) return;
  Page& page = shadow[Address(shared) / Page::BYTES];
  Cell* cells = page.cell(Address(shared), bytes);
  for (int i = 0; i < bytes >> page.shift; ++i) cells[i].write = stamp(cells[i].write.site, Kind::plain);
}

void uses_mbarrier(const void* caller, const void* barrier) {
  if (Address(barrier) % 8) report_misaligned(caller, Address(barrier), 8);
  access<true>(caller, barrier, 8, Kind::atomic);
}

}  // namespace emu::watch

void emu_reads(const void* address, int bytes, bool atomic) {
  using namespace emu::watch;
  aligned_access<false>(EMU_CALLER, address, bytes, atomic ? Kind::atomic : Kind::plain);
}

void emu_writes(const void* address, int bytes, bool atomic) {
  using namespace emu::watch;
  aligned_access<true>(EMU_CALLER, address, bytes, atomic ? Kind::atomic_store : Kind::plain);
}

void emu_atomic_load(const void* address, void* value, int bytes) {
  using namespace emu::watch;
  if (Address(address) % bytes) report(place(site_of(EMU_CALLER)) + ": misaligned atomic by " + who());
  if (in_kernel()) order_atomic();
  access<true>(EMU_CALLER, address, bytes, Kind::atomic);
  while (team && team->in_atomic.exchange(true)) sched_yield();
  memcpy(value, address, bytes);
}

void emu_atomic_store(void* address, const void* value, int bytes) {
  memcpy(address, value, bytes);
  if (emu::watch::team) emu::watch::team->in_atomic = false;
}
