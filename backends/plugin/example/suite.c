/* Kernels that the conformance suite asks for by name. It skips the cases that need others. */
#include "example.h"

#ifdef EXAMPLE_FULL
static bool step(const task *job) {
  const uint64_t n = job->args[3].scalar;
  if (!HOLDS(job, 0, uint32_t, n) || !HOLDS(job, 1, uint32_t, n)) return false;
  uint32_t *total = BUFFER(job, 0, uint32_t), *x = BUFFER(job, 1, uint32_t);
  for (size_t i = 0; i < n; i++) total[i] = total[i] * 3 + x[i] + (uint32_t)job->args[2].scalar;
  return true;
}

static bool address_of(const task *job) {
  if (!HOLDS(job, 0, uint64_t, 1)) return false;
  *BUFFER(job, 0, uint64_t) = (uintptr_t)job->args[1].bytes;
  return true;
}

static bool is_null(const task *job) {
  if (!HOLDS(job, 1, uint32_t, 1)) return false;
  *BUFFER(job, 1, uint32_t) = job->args[0].bytes == NULL;
  return true;
}

static bool scalars(const task *job) {
  if (!HOLDS(job, 11, int64_t, 11)) return false;
  int64_t *out = BUFFER(job, 11, int64_t);
  for (size_t i = 0; i < 11; i++) out[i] = (int64_t)job->args[i].scalar;
  out[2] = (int8_t)out[2];
  out[4] = (int16_t)out[4];
  out[9] = (int32_t)out[9];
  return true;
}

static bool ids(const task *job) {
  uint32_t size[3], *out = BUFFER(job, 0, uint32_t);
  for (size_t d = 0; d < 3; d++) size[d] = job->grid[d] * job->block[d];
  for (size_t thread = 0; thread < (size_t)size[0] * size[1] * size[2]; thread++) {
    if (!HOLDS(job, 0, uint32_t, 18 * (thread + 1))) return false;
    for (size_t d = 0, rest = thread; d < 3; rest /= size[d++], out += 6) {
      uint32_t id = rest % size[d], block = job->block[d];
      uint32_t values[] = {id % block, block, id / block, job->grid[d], id, size[d]};
      memcpy(out, values, sizeof values);
    }
  }
  return true;
}

static bool fault(const task *job) { return false; }

const named_kernel suite_kernels[] = {
    {"gw_test_step", step, {IN_OUT(U32), IN(U32), VALUE(U32), VALUE(U64)}},
    {"gw_test_address_of", address_of, {OUT(U64), IN(U8)}},
    {"gw_test_is_null", is_null, {IN(U32), OUT(U32)}},
    {"gw_test_ids", ids, {OUT(U32)}},
    {"gw_test_fault", fault, {OUT(U32)}},
    {"gw_test_scalars", scalars,
     {VALUE(U8), VALUE(U64), VALUE(I8), VALUE(F32), VALUE(I16), VALUE(I64), VALUE(U16), VALUE(U32),
      VALUE(F16), VALUE(I32), VALUE(BF16), OUT(I64)}},
    {0},
};
#endif
