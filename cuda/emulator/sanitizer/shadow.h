// The last accesses to each part of memory.
#pragma once

#include <unordered_map>

#include "sanitizer.h"

namespace emu::watch {

// Two reads stand for all of them: the latest, and the one least likely to be ordered with it.
struct Cell {
  Stamp write, read, other_read;
};

// A cell covers four bytes until something smaller is accessed in its page.
struct Page {
  static constexpr Address BYTES = 4096;
  int shift = 2;
  std::vector<Cell> cells = std::vector<Cell>(BYTES >> 2);

  Cell* cell(Address address, size_t size) {
    while ((address | size) & ((1 << shift) - 1)) split();
    return &cells[address % BYTES >> shift];
  }

  __attribute__((noinline)) void split() {
    std::vector<Cell> halves(2 * cells.size());
    for (size_t i = 0; i < halves.size(); ++i) halves[i] = cells[i / 2];
    cells.swap(halves);
    --shift;
  }
};

inline std::unordered_map<Address, Page> shadow;

}  // namespace emu::watch
