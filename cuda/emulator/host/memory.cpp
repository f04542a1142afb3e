// cudaMalloc, cudaMemcpy and their kin. Where CUDA would return an error that most programs ignore,
// or silently corrupt memory, these end the program with a finding.
#include "memory.h"

#include <sys/mman.h>

#include "card.h"

namespace emu::watch {
namespace {

constexpr size_t ARENA = size_t(1) << 38, GAP = 1 << 20;  // addresses are never reused
size_t arena_used, bytes_in_use;

[[noreturn]] void refuse(const std::string& why) { report(host_place() + ": " + why); }

size_t mapped_size(size_t bytes) { return (bytes + GAP - 1) / GAP * GAP; }

const Array* symbol_at(Address address) {
  for (const Array* array = settings.arrays; array != settings.arrays + settings.array_count; ++array) {
    if (!array->in_segment && array->space != Space::host && address - array->start < array->bytes) return array;
  }
  return nullptr;
}

// cudaGetSymbolAddress gives out a symbol's own address, which only then counts as the device's.
std::vector<const Array*> known_symbols;

const Array* known_symbol_at(Address address) {
  for (const Array* array : known_symbols) {
    if (address - array->start < array->bytes) return array;
  }
  return nullptr;
}

// The allocation that holds all of these bytes, or null for the host's memory or a symbol.
Allocation* checked(const char* call, const void* pointer, size_t bytes) {
  const Address address = Address(pointer);
  if (!pointer) refuse(format("%s is given a null pointer", call));
  if (const Array* symbol = known_symbol_at(address); symbol && bytes > symbol->start + symbol->bytes - address) {
    refuse(format("%s of %zu bytes runs past the end of %s, which has %zu", call, bytes, symbol->name, symbol->bytes));
  }
  if (address - arena_start >= arena_bytes) return nullptr;
  Allocation* found = allocation_at(address);
  if (!found) refuse(format("%s is given device memory that was freed, or lies outside any allocation", call));
  const Region& region = found->region;
  if (!region.holds(address, bytes)) {
    refuse(format("%s of %zu bytes from byte %zu runs past the end of ", call, bytes, address - region.start) + region.name +
           format(", which has %zu", region.bytes));
  }
  return found;
}

void check_side(const char* side, const void* pointer, const Allocation* allocation, bool on_device, cudaMemcpyKind kind) {
  const char* names[] = {"HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice"};
  if (kind == cudaMemcpyDefault || (allocation && allocation->memory != Memory::device)) return;
  if (is_device_pointer(pointer) == on_device) return;
  if (!on_device && !allocation) return;  // a symbol's address is also its name on the host
  refuse(format("the copy is cudaMemcpy%s, but its %s is a %s pointer", names[kind], side, on_device ? "host" : "device"));
}

// Empty if all of the bytes were written. `reader` is what is about to use them.
std::string unwritten(Allocation& allocation, size_t offset, size_t bytes, const std::string& reader) {
  size_t missing = 0, first = 0;
  allocation.written.catch_up();
  for (size_t i = offset + bytes; i-- > std::max(offset, allocation.written.known);) {
    if (!allocation.written.has(i)) ++missing, first = i;
  }
  if (!missing) return "";
  const Region& region = allocation.region;
  const size_t size = region.itemsize;
  const std::string part = format("%zu of %zu %s unwritten, starting at ", (missing + size - 1) / size, (bytes + size - 1) / size,
                                  size > 1 ? "elements" : "bytes") + element(region, region.start + first);
  if (allocation.last_launch.empty()) return (reader.empty() ? "@{}" : reader) + ": no kernel has written the result, which has " + part;
  return allocation.last_launch + " leaves " + part + (reader.empty() ? "" : ", and the host takes them at " + reader);
}

}  // namespace

bool is_device_pointer(const void* pointer) {
  return Address(pointer) - arena_start < arena_bytes || known_symbol_at(Address(pointer));
}

Allocation* allocation_at(Address address) {
  for (Allocation& allocation : allocations) {
    if (allocation.region.holds(address, 1)) return &allocation;
  }
  return nullptr;
}

void reset_memory() {
  while (!allocations.empty()) {
    emu_free(reinterpret_cast<void*>(allocations.back().region.start), allocations.back().memory == Memory::pinned);
  }
  known_symbols.clear();
  forget_copies(0, -1);
}

void host_access(Address address, size_t size, bool write) {
  const char* verb = write ? "writes" : "reads";
  Allocation* found = allocation_at(address);
  if (!found || !found->region.holds(address, size)) {
    refuse(format("out-of-bounds access: host code %s CUDA memory that was freed, or lies outside any allocation", verb));
  }
  const Region& region = found->region;
  if (found->memory == Memory::device) {
    refuse(format("host code %s ", verb) + element(region, address) + " through a device pointer; use cudaMemcpy");
  }
  if (found->busy) {
    refuse(format("race: host code %s ", verb) + element(region, address) +
           " while a kernel may still be writing it; call cudaDeviceSynchronize() first");
  }
  if (write) return found->written.mark_on_host(address - region.start, size);
  if (!found->written.has(address - region.start) && !found->last_launch.empty()) {
    report(unwritten(*found, 0, region.bytes, host_place()) + UNWRITTEN_HINT);
  }
}

}  // namespace emu::watch

using namespace emu::watch;

cudaError_t emu_allocate(void** pointer, size_t bytes, emu::Memory memory) {
  if (!arena_start) {
    void* arena = mmap(0, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (arena == MAP_FAILED) return emu_error(cudaErrorMemoryAllocation);
    arena_start = Address(arena), arena_bytes = ARENA, arena_used = GAP - arena_start % GAP + GAP;
  }
  if (!pointer) return emu_error(cudaErrorInvalidValue);
  *pointer = nullptr;
  if (!bytes) return cudaSuccess;
  void* start = reinterpret_cast<void*>(arena_start + arena_used);
  const bool room = bytes <= emu_free_bytes() && mapped_size(bytes) + 2 * GAP <= ARENA - arena_used;
  char* flags = room && map_shared(mapped_size(bytes), start) ? static_cast<char*>(map_shared(bytes + 1)) : nullptr;
  if (!flags) return emu_error(cudaErrorMemoryAllocation);
  arena_used += mapped_size(bytes) + GAP;
  bytes_in_use += bytes;
  *pointer = memset(start, emu::POISON, bytes);
  const size_t known = memory == emu::Memory::pinned ? bytes : 0;  // fread and its kin fill that unseen
  allocations.push_back({{"the array allocated at " + host_place(), Address(start), bytes, 1, Space::global}, memory, {flags, bytes, known}});
  return cudaSuccess;
}

void emu_free(void* pointer, bool pinned) {
  if (!pointer) return;
  const char* call = pinned ? "cudaFreeHost" : "cudaFree";
  const Allocation* found = checked(call, pointer, 1);
  if (!found || found->region.start != Address(pointer) || pinned != (found->memory == emu::Memory::pinned)) {
    refuse(format("%s is given a pointer that did not come from %s", call, pinned ? "cudaMallocHost" : "cudaMalloc"));
  }
  emu_synchronize();
  munmap(found->written.flags, found->region.bytes + 1);
  bytes_in_use -= found->region.bytes;
  mmap(pointer, mapped_size(found->region.bytes), PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  allocations.remove_if([&](const Allocation& allocation) { return &allocation == found; });
}

void emu_copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (!bytes) return;
  Allocation *target = checked("a copy", to, bytes), *source = checked("a copy", from, bytes);
  check_side("destination", to, target, kind & 1, kind);
  check_side("source", from, source, kind & 2, kind);
  const size_t offset = source ? Address(from) - source->region.start : 0;
  const std::string gaps = source ? unwritten(*source, offset, bytes, source->written.complete() ? "" : host_place()) : "";
  forget_copies(Address(to), bytes);
  if (!gaps.empty() && (!target || target->memory == emu::Memory::pinned)) {
    std::string written(bytes, 0);
    for (size_t i = 0; i < bytes; ++i) written[i] = source->written.has(offset + i);
    follow_copy(Address(to), std::move(written), gaps);
    note(host_place(), gaps + ". No read of those was seen, but one by a library, such as fwrite(), would not be");
  }
  if (target) {
    if (!gaps.empty()) target->last_launch = source->last_launch;
    for (size_t i = 0, step = gaps.empty() ? bytes : 1; i < bytes; i += step) {
      if (gaps.empty() || source->written.has(offset + i)) target->written.mark_on_host(Address(to) - target->region.start + i, step);
    }
  }
  memmove(to, from, bytes);
}

void emu_set(void* to, int value, size_t bytes) {
  if (!bytes) return;
  Allocation* target = checked("cudaMemset", to, bytes);
  if (!is_device_pointer(to)) refuse("cudaMemset is given a host pointer");
  if (target) target->written.mark_on_host(Address(to) - target->region.start, bytes);
  memset(to, value, bytes);
}

void* emu_symbol(const void* symbol, size_t offset, size_t bytes) {
  const Array* array = symbol_at(Address(symbol));
  if (!array || array->start != Address(symbol)) refuse("the symbol must be the name of a __constant__ or __device__ variable");
  if (offset > array->bytes || bytes > array->bytes - offset) {
    refuse(format("a copy of %zu bytes from byte %zu runs past the end of %s, which has %zu", bytes, offset, array->name, array->bytes));
  }
  if (!known_symbol_at(array->start)) known_symbols.push_back(array);
  return reinterpret_cast<void*>(array->start + offset);
}

void emu_synchronize() {
  for (Allocation& allocation : allocations) allocation.busy = false;
}

size_t emu_free_bytes() { return emu::Card().totalGlobalMem - bytes_in_use; }

bool emu_memory_at(const void* pointer, emu::Memory* kind) {
  const Allocation* found = allocation_at(Address(pointer));
  *kind = found ? found->memory : emu::Memory::device;
  return found || is_device_pointer(pointer);
}

void emu_use(const char* what, const void* pointer, size_t bytes, bool write) {
  if (!bytes) return;
  last_host_work = Address(pointer);
  Allocation* found = checked(what, pointer, bytes);
  if (!is_device_pointer(pointer)) refuse(format("%s is a host pointer; cudaMalloc an array and cudaMemcpy to it", what));
  if (!found) return;
  const size_t offset = Address(pointer) - found->region.start;
  if (write) return found->written.mark_on_host(offset, bytes), void(found->busy = true);
  for (size_t i = std::max(offset, found->written.known); i < offset + bytes; ++i) {
    if (found->written.has(i)) continue;
    refuse(format("read of unwritten global memory: %s includes ", what) + element(found->region, found->region.start + i));
  }
}

void emu_refuse(const char* why) { refuse(why); }

void* emu_give(const char* name, const void* contents, size_t bytes, int itemsize) {
  void* pointer;
  if (emu_allocate(&pointer, bytes, emu::Memory::device) || !pointer) return nullptr;
  allocations.back().region.name = name;
  allocations.back().region.itemsize = itemsize;
  if (contents) emu_copy(pointer, contents, bytes, cudaMemcpyHostToDevice);
  return pointer;
}

const char* emu_unwritten(const void* pointer) {
  static std::string finding;
  Allocation* found = allocation_at(Address(pointer));
  if (!found) return "@{}: the host code frees an array that belongs to its caller";
  finding = unwritten(*found, 0, found->region.bytes, "");
  if (!finding.empty() && !found->last_launch.empty()) finding += UNWRITTEN_HINT;
  return finding.c_str();
}
