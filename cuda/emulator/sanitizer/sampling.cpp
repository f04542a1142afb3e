// Chooses the thread blocks to watch. A launch is watched in full until it proves too large. From then on
// only a sample is, and the other blocks run on all cores, with no search for races and no counts.
//
// Blocks still start in order, since a kernel may wait for an earlier one.
#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "sanitizer.h"

namespace emu::watch {
namespace {

// Work is counted in accesses, and not in seconds, so that every run watches the same blocks.
constexpr double WORK_PER_SECOND = 1e8;  // of --timeout: what a whole program may have watched
constexpr double ALWAYS_WATCHED = 0.002, COUNTING_COST = 5, THREAD_COST = 10, WORTH_A_FORK = 2e7;
constexpr size_t MOST_SAMPLED = 256;
constexpr Index NONE = -1;

struct Coverage {
  Index watched, blocks;
  bool counted;
};

std::map<std::string, Coverage> coverage;  // of each kernel's large launches
std::set<Index> sample;                    // those that have yet to run
Index grid_blocks, held, watched_blocks, sampled_from;
double work_done, launch_work, sampled_at;

// The last block, the grid's other corners, and then in turn one on an edge and two neighbours anywhere.
void choose_sample(Index first, size_t count) {
  const Index sizes[] = {gridDim.x, gridDim.y, gridDim.z};
  const auto add = [&](Index block) {
    if (first <= block && block < grid_blocks && sample.size() < count) sample.insert(block);
  };
  const auto add_at = [&](const Index* at) { add(at[0] + sizes[0] * (at[1] + sizes[1] * at[2])); };
  for (int corner = 7; corner; --corner) {
    Index at[3];
    for (int axis = 0; axis < 3; ++axis) at[axis] = corner >> axis & 1 ? sizes[axis] - 1 : 0;
    add_at(at);
  }
  add(grid_blocks - 2);
  std::mt19937_64 random;
  for (int round = 0; sample.size() < count; ++round) {
    Index at[] = {random() % sizes[0], random() % sizes[1], random() % sizes[2]};
    const int axis = round % 3;
    at[axis] = round / 3 % 2 ? 0 : sizes[axis] - 1;
    add_at(at);
    const Index anywhere = first + random() % (grid_blocks - first);
    add(anywhere), add(anywhere + 1);
  }
}

// Called after `done` blocks, all of them watched.
void consider_sampling(Index done) {
  const double budget = WORK_PER_SECOND * settings.block_seconds, each = launch_work / done;
  const double allowed = std::max((budget - work_done) / 2, ALWAYS_WATCHED * budget);
  if (each * grid_blocks <= allowed || (done < 2 && each <= allowed)) return;
  const size_t count = std::clamp(allowed / 4 / each, 1.0, double(MOST_SAMPLED));
  if (grid_blocks - done <= 2 * count) return;
  choose_sample(done, count);
  sampled_from = done, sampled_at = seconds_used(), held = NONE;
  form_team(done, each * (grid_blocks - done) > WORTH_A_FORK);
}

// The seconds that the launch still needs, once it has run for long enough to tell.
double seconds_needed() {
  const double spent = seconds_used() - sampled_at;
  const Index started = std::min<Index>(team->next, grid_blocks);
  return spent < settings.program_seconds / 12 ? 0 : spent / (started - sampled_from + 1) * (grid_blocks - started);
}

// Leaves out the blocks that have not started, but for the sample.
void give_up_if_late() {
  const double left = settings.program_seconds - seconds_used(), needed = seconds_needed();
  if (!out_of_time.empty() || (left > 0 && needed < 2 * left)) return;
  const Index started = team->next.exchange(grid_blocks);
  if (started >= grid_blocks) return;
  const Index late = std::distance(sample.lower_bound(started), sample.end());
  out_of_time = format("kernel %s ran %lu of its %lu thread blocks: the first %lu, and a sample that includes the last",
                       kernel_name.c_str(), started + late, grid_blocks, started);
  if (needed) out_of_time += format(". The others would take about %.0f s more", needed);
}

void set_watching(bool watch) {
  if (watch != watching) close_ranges();
  watched_blocks += watching = watch;
}

Index next_of_team() {
  for (;;) {
    if (team->failed) return grid_blocks;
    if (!is_helper) give_up_if_late();
    if (held == NONE) held = std::min<Index>(team->next++, grid_blocks);
    if (!is_helper && !sample.empty() && *sample.begin() <= held) {
      const Index block = sample.extract(sample.begin()).value();
      if (block == held) held = NONE;
      return set_watching(true), block;
    }
    const Index block = std::exchange(held, NONE);
    if (!sample.count(block)) return set_watching(false), block;
  }
}

}  // namespace

Index next_block(Index next, Index blocks) {
  if (!in_program) return next;
  if (next == 0) grid_blocks = blocks, launch_work = watched_blocks = accesses = 0;
  if (next && watching) launch_work += (accesses + THREAD_COST * thread_count) * (counting ? COUNTING_COST : 1);
  accesses = 0;
  if (!team && 0 < next && next < blocks) consider_sampling(next);
  if (team) return next_of_team();
  if (next < blocks && seconds_used() > settings.program_seconds) {
    out_of_time = format("kernel %s ran %lu of its %lu thread blocks", kernel_name.c_str(), next, blocks);
    return blocks;
  }
  return set_watching(true), next;
}

std::string end_sampling(const std::string& failure) {
  work_done += launch_work;
  if (!team) return failure;
  Coverage& own = coverage[kernel_name];
  own = {own.watched + watched_blocks, own.blocks + grid_blocks, own.counted || counting};
  sample.clear();
  watching = true;
  return disband_team(failure);
}

void reset_sampling() { work_done = 0; }

void describe_progress(char* text, size_t bytes) {
  const Index started = team ? std::min<Index>(team->next, grid_blocks) : watched_blocks;
  snprintf(text, bytes, "kernel %s, thread block %lu of %lu", kernel_name.c_str(), started, grid_blocks);
}

}  // namespace emu::watch

const char* emu_coverage() {
  using namespace emu::watch;
  static std::string rows;
  rows.clear();
  for (const auto& [kernel, own] : std::exchange(coverage, {})) {
    rows += format("%lu %lu %d ", own.watched, own.blocks, own.counted) + kernel + "\n";
  }
  return rows.c_str();
}
