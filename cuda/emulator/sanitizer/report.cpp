// Words a finding. A place is written as `@{offset,...}`, which the host turns into a file and line.
#include <execinfo.h>
#include <stdarg.h>
#include <stdio.h>

#include <map>

#include "sanitizer.h"

namespace emu::watch {
namespace {

std::map<std::string, std::string> notes;

std::string coordinates(uint3 at, dim3 shape) {
  if (shape.z > 1) return format("(%u, %u, %u)", at.x, at.y, at.z);
  return shape.y > 1 ? format("(%u, %u)", at.x, at.y) : format("%u", at.x);
}

}  // namespace

std::string format(const char* pattern, ...) {
  char text[1024];
  va_list values;
  va_start(values, pattern);
  vsnprintf(text, sizeof text, pattern, values);
  va_end(values);
  return text;
}

std::string place(Site site) { return format("@{%x}", site); }

// Host code is not inlined, so its place is a chain of callers.
std::string host_place() {
  void* frames[32];
  std::string sites;
  for (int i = 0, depth = backtrace(frames, 32); i < depth; ++i) {
    if (in_image(frames[i])) sites += format(sites.empty() ? "%x" : ",%x", site_of(frames[i]));
  }
  return "@{" + sites + "}";
}

std::string who(unsigned thread, uint3 block) {
  return "thread " + coordinates(unravel(thread, blockDim), blockDim) + " of block " + coordinates(block, gridDim);
}

std::string who() { return who(current->rank, blockIdx); }

std::string block_name() { return "block " + coordinates(blockIdx, gridDim); }

std::string element(const Region& region, Address address) {
  const long offset = address - region.start, size = region.itemsize;
  const long index = offset >= 0 ? offset / size : (offset - size + 1) / size;
  return format("%s %ld of ", size > 1 ? "element" : "byte", index) + region.name;
}

std::string name_of(Address address) {
  for (const Region& region : regions) {
    if (in_kernel() && region.space != Space::unchecked && region.holds(address, 1)) return element(region, address);
  }
  return "this address";
}

void report(const std::string& finding) {
  static std::string message;
  message = suspicion.empty() ? finding : suspicion;  // what came first is the likelier cause
  suspicion.clear();
  if (in_kernel()) abandon(message.c_str());
  stop_program(message);
}

void note(const std::string& place, const std::string& remark) { notes.try_emplace(place, remark); }

}  // namespace emu::watch

const char* emu_notes() {
  static std::string lines;
  lines.clear();
  for (const auto& [place, remark] : std::exchange(emu::watch::notes, {})) lines += remark + "\n";
  return lines.c_str();
}
