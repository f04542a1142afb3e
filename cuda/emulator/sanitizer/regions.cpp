// The memory that a launch may use, and what to say of an address outside it.
#include <link.h>

#include "sanitizer.h"

namespace emu::watch {
namespace {

constexpr size_t NEARBY = 1 << 24, MAX_ARGUMENTS = 4096;
std::vector<Region> read_only_segments;

void allow(const void* start, size_t bytes) { regions.push_back({"", Address(start), bytes, 1, Space::unchecked, true}); }

size_t distance(const Region& region, Address address) {
  if (address < region.start) return region.start - address;
  return address < region.start + region.bytes ? 0 : address - region.start - region.bytes;
}

const Region* wrapped_from(Address address) {
  for (const Region& region : regions) {
    if (region.bytes < 1ul << 31) continue;
    for (size_t lost : {1ul << 32, 1ul * region.itemsize << 32}) {
      if (region.holds(address + lost, 1) || region.holds(address + 2 * lost, 1)) return &region;
    }
  }
  return nullptr;
}

std::string describe_stray(Address address, size_t size, const Region* last) {
  if (address < 1 << 20) return "through a null pointer";
  if (const Region* region = wrapped_from(address)) {
    return "at " + element(*region, address) + ": the offset has overflowed 32 bits; compute it in int64_t";
  }
  const Region* nearest = last && last->space != Space::unchecked ? last : nullptr;
  size_t least = nearest ? distance(*nearest, address) : NEARBY;
  for (const Region& region : regions) {
    if (region.space == Space::unchecked || region.space == Space::host || distance(region, address) >= least) continue;
    nearest = &region, least = distance(region, address);
  }
  if (!nearest) return "outside every array that the kernel can use: a host pointer, freed memory or a wild index";
  const char* how = nearest->holds(address, 1) ? "running on from " : "at ";
  return how + element(*nearest, address) + format(", which has %zu", nearest->bytes / nearest->itemsize);
}

}  // namespace

void map_image(const Module& module) {
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* code) {
        Address end = 0;
        read_only_segments.clear();
        for (int i = 0; i < library->dlpi_phnum; ++i) {
          const auto& segment = library->dlpi_phdr[i];
          const Address start = library->dlpi_addr + segment.p_vaddr;
          if (segment.p_type == PT_LOAD) end = start + segment.p_memsz;
          if (segment.p_type == PT_GNU_RELRO || (segment.p_type == PT_LOAD && !(segment.p_flags & PF_W))) {
            read_only_segments.push_back({"", start, segment.p_memsz, 1, Space::unchecked, true});
          }
        }
        image_start = library->dlpi_addr, image_end = end;
        return int(image_start && in_image(code));
      },
      reinterpret_cast<void*>(module.shared_anchor));
}

void map_regions(const Module& module, const Launch& launch, const char* arguments) {
  regions = program_regions;
  const Address shared = Address(module.shared_anchor() + module.shared_offset);
  for (Array* array = settings.arrays; array != settings.arrays + settings.array_count; ++array) {
    const Address start = array->start + (array->in_segment ? shared : 0);
    regions.push_back({array->name, start, array->bytes, array->itemsize, array->space, bool(array->read_only),
                       nullptr, &array->touched, bool(array->constant)});
  }
  regions.push_back({"dynamic shared memory", Address(emu_dynamic_shared), launch.dynamic_shared, 1, Space::shared});
  for (Region& region : regions) {  // one array may be passed both as const and not
    for (const Region& other : regions) {
      if (!other.quiet && other.start < region.start + region.bytes && region.start < other.start + other.bytes) {
        region.quiet = false;
      }
    }
  }
  regions.insert(regions.end(), read_only_segments.begin(), read_only_segments.end());
  if (in_program) regions.push_back(device_heap());
  allow(arguments, MAX_ARGUMENTS);
  allow(&threadIdx, sizeof threadIdx), allow(&blockIdx, sizeof blockIdx);
  allow(&blockDim, sizeof blockDim), allow(&gridDim, sizeof gridDim);
}

// `last` is the region that this place in the code used before.
Region& find_region(Site site, Address address, size_t size, bool write, const Region* last) {
  Region* found = nullptr;
  for (Region& region : regions) {
    if (!region.holds(address, size)) continue;
    if (region.touched) *region.touched = 1;
    if (!found) found = &region;
  }
  if (found && found->space == Space::host) {
    report(place(site) + ": " + who() + " uses " + found->name + ", which is in the host's memory; declare it __device__");
  }
  if (found) return *found;
  report(place(site) + format(": out-of-bounds %s of %zu bytes by ", write ? "write" : "read", size) + who() + ", " +
         describe_stray(address, size, last));
}

}  // namespace emu::watch
