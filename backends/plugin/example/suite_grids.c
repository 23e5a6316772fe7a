/* The suite's kernels that show their grid, their clusters or their order. One call runs a whole
 * launch, so blocks wait for each other by the end of one loop and the start of the next. */
#include "example.h"

#ifdef EXAMPLE_FULL
static size_t blocks(const task *job) { return (size_t)job->grid[0] * job->grid[1] * job->grid[2]; }

static bool per_block(const task *job) {
  if (!HOLDS(job, 0, uint32_t, blocks(job))) return false;
  uint32_t *rows = BUFFER(job, 0, uint32_t);
  for (size_t b = 0; b < blocks(job); b++) rows[b] = rows[b] * 2 + (uint32_t)job->args[1].scalar;
  return true;
}

static bool count_blocks(const task *job) {
  const uint64_t n = job->args[1].scalar;
  if (!HOLDS(job, 0, uint32_t, n)) return false;
  for (size_t b = 0; b < blocks(job) && b < n; b++) BUFFER(job, 0, uint32_t)[b]++;
  return true;
}

static bool append(const task *job) {
  if (!HOLDS(job, 0, uint32_t, 1) || !HOLDS(job, 1, uint32_t, 1)) return false;
  *BUFFER(job, 0, uint32_t) = *BUFFER(job, 1, uint32_t) + 1;
  return true;
}

static bool mix(const task *job) {
  for (size_t i = 0; i < 3; i++) {
    if (!HOLDS(job, i, uint32_t, 1)) return false;
  }
  uint32_t value = *BUFFER(job, 1, uint32_t) * 3 + *BUFFER(job, 2, uint32_t);
  for (uint64_t i = 0; i < job->args[3].scalar; i++) value = (value ^ value >> 7) * 5 + 1;
  *BUFFER(job, 0, uint32_t) = value;
  return true;
}

static bool next_in_cluster(const task *job) {
  if (!HOLDS(job, 0, uint32_t, blocks(job))) return false;
  const uint32_t width = job->grid[0];
  const uint32_t across = job->cluster[0] ? job->cluster[0] : 1;
  const uint32_t down = job->cluster[1] ? job->cluster[1] : 1;
  for (uint32_t b = 0; b < blocks(job); b++) {
    const uint32_t x = b % width, y = b / width;
    const uint32_t next = (y % down * across + x % across + 1) % (across * down);
    BUFFER(job, 0, uint32_t)[b] = (y - y % down + next / across) * width + x - x % across +
                                  next % across + (uint32_t)job->args[1].scalar;
  }
  return true;
}

static bool next_in_grid(const task *job) {
  const size_t n = blocks(job);
  if (!HOLDS(job, 0, uint32_t, n) || !HOLDS(job, 1, uint32_t, n)) return false;
  uint32_t *out = BUFFER(job, 0, uint32_t), *cells = BUFFER(job, 1, uint32_t);
  for (size_t b = 0; b < n; b++) cells[b] = (uint32_t)(b + job->args[2].scalar);
  for (size_t b = 0; b < n; b++) out[b] = cells[(b + 1) % n];
  return true;
}

const named_kernel grid_kernels[] = {
    {"gw_test_per_block", per_block, {IN_OUT(I32), VALUE(I32)}},
    {"gw_test_count_blocks", count_blocks, {IN_OUT(I32), VALUE(U32)}},
    {"gw_test_append", append, {OUT(I32), IN(I32)}},
    {"gw_test_mix", mix, {OUT(U32), IN(U32), IN(U32), VALUE(U32)}},
    {"gw_test_next_in_cluster", next_in_cluster, {OUT(U32), VALUE(U32)}},
    {"gw_test_next_in_grid", next_in_grid, {OUT(U32), IN_OUT(U32), VALUE(U32)}},
    {0},
};
#endif
