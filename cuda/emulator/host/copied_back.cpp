// Follows unwritten device memory that a copy has brought to the host. Only reading it there is a fault.
#include <algorithm>

#include "memory.h"

namespace emu::watch {
namespace {

constexpr size_t LARGEST_VALUE = 16;  // a longer access is a copy of many

struct Copied {
  Address start;
  std::string written;  // a flag for each byte
  std::string account;
};

std::list<Copied> copied;

void find_extent() {
  Address start = -1, end = 0;
  for (const Copied& copy : copied) start = std::min(start, copy.start), end = std::max(end, copy.start + copy.written.size());
  copied_start = start, copied_bytes = end ? end - start : 0;
}

}  // namespace

void follow_copy(Address to, std::string written, const std::string& account) {
  copied.push_back({to, std::move(written), account});
  find_extent();
}

void forget_copies(Address start, size_t bytes) {
  copied.remove_if([&](const Copied& copy) { return start <= copy.start && copy.start + copy.written.size() <= start + bytes; });
  find_extent();
  for (Copied& copy : copied) {
    const Address first = std::max(start, copy.start), end = std::min(start + bytes, copy.start + copy.written.size());
    if (first < end) memset(&copy.written[first - copy.start], 1, end - first);
  }
}

void copied_access(Address address, size_t size, bool write) {
  if (write) return forget_copies(address, size);
  for (const Copied& copy : copied) {
    const size_t offset = address - copy.start;
    if (size > LARGEST_VALUE || offset >= copy.written.size() || offset + size > copy.written.size()) continue;
    // A struct's padding is often unwritten. And the C library writes unseen, so the poison must still be there.
    bool unwritten = true;
    for (size_t i = 0; i < size; ++i) unwritten &= !copy.written[offset + i] && reinterpret_cast<uint8_t*>(address)[i] == POISON;
    if (unwritten) report(copy.account + " and reads one at " + host_place() + UNWRITTEN_HINT);
  }
}

}  // namespace emu::watch
