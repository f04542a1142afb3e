// malloc() and `new` in a kernel. Their memory is never reused, and its accesses are not checked.
#include <stdlib.h>

#include "memory.h"

namespace emu::watch {
namespace {

constexpr size_t HEAP_BYTES = size_t(1) << 30;

void* allocate_in_kernel(const void* caller, size_t bytes) {
  if (!in_program) report(place(site_of(caller)) + ": a plugin's kernel cannot allocate on the CPU device");
  note("heap", place(site_of(caller)) + ": memory from malloc() or new in a kernel is not checked");
  const Region heap = device_heap();
  if (bytes >= HEAP_BYTES) return nullptr;
  const size_t size = (bytes + 15) / 16 * 16, offset = 16 + __sync_fetch_and_add(reinterpret_cast<size_t*>(heap.start), size);
  return heap.holds(heap.start + offset, size) ? memset(reinterpret_cast<char*>(heap.start) + offset, POISON, bytes) : nullptr;
}

}  // namespace

// It starts with the count of bytes in use.
Region device_heap() {
  static void* const start = map_shared(HEAP_BYTES);
  return {"", Address(start), start ? HEAP_BYTES : 0, 1, Space::unchecked, true};
}

}  // namespace emu::watch

using namespace emu::watch;

// The linker sends the program's calls here. The others are `new`, `new[]` and their `delete`s.
EMU_API void* __wrap_malloc(size_t bytes) { return in_kernel() ? allocate_in_kernel(EMU_CALLER, bytes) : malloc(bytes); }
EMU_API void __wrap_free(void* pointer) { in_kernel() ? void() : free(pointer); }
EMU_API void* __wrap__Znwm(size_t bytes) { return in_kernel() ? allocate_in_kernel(EMU_CALLER, bytes) : operator new(bytes); }
EMU_API void* __wrap__Znam(size_t bytes) { return in_kernel() ? allocate_in_kernel(EMU_CALLER, bytes) : operator new[](bytes); }
EMU_API void __wrap__ZdlPvm(void* pointer) { in_kernel() ? void() : operator delete(pointer); }
EMU_API void __wrap__ZdlPv(void* pointer) { in_kernel() ? void() : operator delete(pointer); }
EMU_API void __wrap__ZdaPv(void* pointer) { in_kernel() ? void() : operator delete[](pointer); }
EMU_API void __wrap__ZdaPvm(void* pointer) { in_kernel() ? void() : operator delete[](pointer); }
