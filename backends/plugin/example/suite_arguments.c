/* The suite's kernels that take structs and tables. As on real hardware, nothing checks the bounds
 * of what a kernel reaches through an address. */
#include "example.h"

#ifdef EXAMPLE_FULL
#define AT(type, address) ((type *)(uintptr_t)(address))

static bool struct_echo(const task *job) {
  const size_t size = job->packed_size - 8; /* the struct follows one pointer */
  if (!HOLDS(job, 0, char, size)) return false;
  memcpy(job->args[0].bytes, job->packed + 8, size);
  return true;
}

/* This one reads the packed bytes alone, as a compiled kernel does. */
static bool struct_step(const task *job) {
  struct {
    uint32_t given, k;
    uint64_t total;
  } p;
  memcpy(&p, job->packed, sizeof p);
  if (!HOLDS(job, 1, uint32_t, 1) || AT(void, p.total) != job->args[1].bytes) return false;
  *AT(uint32_t, p.total) = *AT(uint32_t, p.total) * 3 + p.given + p.k;
  return true;
}

static bool struct_scale(const task *job) {
  const uint32_t bias = (int8_t)job->args[0].scalar, k = (int16_t)job->args[1].scalar;
  const uint64_t n = job->args[4].scalar;
  if (!HOLDS(job, 2, uint32_t, n) || !HOLDS(job, 3, uint32_t, n)) return false;
  uint32_t *out = BUFFER(job, 2, uint32_t), *x = BUFFER(job, 3, uint32_t);
  for (size_t i = 0; i < n; i++) out[i] = x[i] * k + bias;
  return true;
}

static bool struct_add(const task *job) {
  const uint64_t n = job->args[3].scalar;
  if (!HOLDS(job, 1, uint32_t, n) || !HOLDS(job, 2, uint32_t, n)) return false;
  uint32_t *out = BUFFER(job, 1, uint32_t), *x = BUFFER(job, 2, uint32_t);
  for (size_t i = 0; i < n; i++) out[i] = x[i] + (uint32_t)job->args[0].scalar;
  return true;
}

static bool gather(const task *job) {
  const uint64_t n = job->args[2].scalar, *parts = BUFFER(job, 1, uint64_t);
  if (!HOLDS(job, 0, int32_t, n) || !HOLDS(job, 1, uint64_t, n)) return false;
  for (size_t i = 0; i < n; i++) BUFFER(job, 0, int32_t)[i] = parts[i] ? *AT(int32_t, parts[i]) : -1;
  return true;
}

static bool table_sub(const task *job) {
  const uint64_t n = job->args[2].scalar, *both = BUFFER(job, 1, uint64_t);
  if (!HOLDS(job, 0, uint32_t, n) || !HOLDS(job, 1, uint64_t, 2)) return false;
  uint32_t *out = BUFFER(job, 0, uint32_t);
  for (size_t i = 0; i < n; i++) out[i] = AT(uint32_t, both[0])[i] - AT(uint32_t, both[1])[i];
  return true;
}

static bool copy_from_address(const task *job, uint64_t n) {
  if (!HOLDS(job, 0, int32_t, n)) return false;
  memmove(job->args[0].bytes, AT(void, job->args[1].scalar), n * sizeof(int32_t));
  return true;
}

static bool peek(const task *job) { return copy_from_address(job, 1); }
static bool hidden_copy(const task *job) { return copy_from_address(job, job->args[2].scalar); }

#define FIELD(type, access) {GW_DTYPE_##type, GW_ACCESS_##access | IS_FIELD}
#define TABLE(is_field) {GW_DTYPE_I32, GW_ACCESS_READ | IS_TABLE | (is_field)}
#define HIDDEN {GW_DTYPE_I32, GW_ACCESS_READ | IS_ALSO_USED}

const named_kernel argument_kernels[] = {
    {"gw_test_struct_echo", struct_echo, {OUT(U8), FIELD(U16, NONE)}},
    {"gw_test_struct_step", struct_step, {FIELD(U32, NONE), FIELD(U32, READ_WRITE)}},
    {"gw_test_struct_scale", struct_scale,
     {VALUE(I8), FIELD(I16, NONE), FIELD(I32, WRITE), FIELD(I32, READ), FIELD(U32, NONE)}},
    {"gw_test_struct_add", struct_add,
     {FIELD(I32, NONE), FIELD(I32, WRITE), FIELD(I32, READ), FIELD(U32, NONE)}},
    {"gw_test_gather", gather, {OUT(I32), TABLE(0), VALUE(U32)}},
    {"gw_test_struct_gather", gather, {FIELD(I32, WRITE), TABLE(IS_FIELD), FIELD(U32, NONE)}},
    {"gw_test_table_sub", table_sub, {OUT(I32), TABLE(0), VALUE(U32)}},
    {"gw_test_peek", peek, {OUT(I32), HIDDEN, VALUE(U64)}},
    {"gw_test_hidden_copy", hidden_copy, {OUT(I32), HIDDEN, VALUE(U64), VALUE(U32)}},
    {0},
};
#endif
