// Counts what a GPU's memory system would be asked for. Lanes run one after another here, so a
// warp's request is put together afterwards: the nth access of each lane at one place in the code.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "sanitizer.h"

namespace emu::watch {
namespace {

constexpr int SECTOR = 32, BANKS = 32;

struct Tally {
  Site site;
  Space space;
  bool write;
  unsigned width;
  std::vector<Address> lanes[32];
  bool open = false;
  size_t requests = 0, used = 0, sectors = 0, replays = 0;
};

std::map<uint64_t, Tally> tallies;
Tally* recent_tallies[256];
std::vector<Tally*> open_tallies;
int open_warp;
std::unordered_set<Address> block_sectors;  // twice the sector, plus 1 if written
size_t moved_sectors;
std::string lines;

int distinct(Address* values, int count) {
  std::sort(values, values + count);
  return std::unique(values, values + count) - values;
}

// A pass serves 128 bytes, so wide accesses go by half or quarter warps. Lanes may share a word.
size_t bank_conflicts(const Tally& tally, size_t nth) {
  const int words_each = (tally.width + 3) / 4, group = BANKS / words_each;
  size_t conflicts = 0;
  for (int first = 0; first < 32; first += group) {
    Address words[32];
    int count = 0, load[BANKS] = {}, passes = 1;
    for (int lane = first; lane < first + group; ++lane) {
      for (int i = 0; i < words_each && nth < tally.lanes[lane].size(); ++i) words[count++] = tally.lanes[lane][nth] / 4 + i;
    }
    count = distinct(words, count);
    for (int i = 0; i < count; ++i) passes = std::max(passes, ++load[words[i] % BANKS]);
    conflicts += passes - 1;
  }
  return conflicts;
}

// Returns false if no lane made an nth access.
bool count_request(Tally& tally, size_t nth) {
  Address addresses[32];
  int count = 0;
  for (const auto& lane : tally.lanes) {
    if (nth < lane.size()) addresses[count++] = lane[nth];
  }
  if (!count) return false;
  ++tally.requests;
  if (tally.space == Space::shared) {
    tally.replays += bank_conflicts(tally, nth);
    return true;
  }
  count = distinct(addresses, count);
  if (tally.space == Space::constant) {
    tally.replays += count - 1;  // it serves one address at a time
    return true;
  }
  tally.used += count * tally.width;
  for (int i = 0; i < count; ++i) {
    if (i && addresses[i] / SECTOR == addresses[i - 1] / SECTOR) continue;
    ++tally.sectors;
    block_sectors.insert(addresses[i] / SECTOR * 2 + tally.write);
  }
  return true;
}

}  // namespace

void count(Site site, Space space, Address address, size_t size, bool write) {
  if (open_warp != current->rank / 32) count_warp();
  open_warp = current->rank / 32;
  const unsigned width = std::min<size_t>(size & -size, 16);  // a larger copy goes in pieces
  Tally*& tally = recent_tallies[site / 4 % 256];
  if (!tally || tally->site != site || tally->space != space || tally->write != write || tally->width != width) {
    const uint64_t key = uint64_t(site) << 16 | width << 8 | unsigned(space) << 1 | write;
    tally = &tallies.try_emplace(key, Tally{site, space, write, width}).first->second;
  }
  if (!tally->open) tally->open = true, open_tallies.push_back(tally);
  for (size_t done = 0; done < size; done += width) tally->lanes[current->rank % 32].push_back(address + done);
}

void count_warp() {
  for (Tally* tally : open_tallies) {
    for (size_t nth = 0; count_request(*tally, nth);) ++nth;
    for (auto& lane : tally->lanes) lane.clear();
    tally->open = false;
  }
  open_tallies.clear();
}

void count_block() {
  count_warp();
  moved_sectors += block_sectors.size();
  block_sectors.clear();
}

// One line of JSON: the kernel, the bytes moved, and a row for each place in the code.
void count_launch() {
  count_block();
  std::string rows;
  for (const auto& [key, tally] : tallies) {
    rows += format("%s[%u,%d,%zu,%zu,%zu,%zu]", rows.empty() ? "" : ",", tally.site, int(tally.space), tally.requests,
                   tally.used, tally.sectors * SECTOR, tally.replays);
  }
  lines += format("[\"%s\",%zu,[", kernel_name.c_str(), moved_sectors * SECTOR) + rows + "]]\n";
  tallies.clear();
  memset(recent_tallies, 0, sizeof recent_tallies);
  moved_sectors = 0;
}

}  // namespace emu::watch

const char* emu_counts() {
  static std::string taken;
  taken.clear();
  taken.swap(emu::watch::lines);
  return taken.c_str();
}
