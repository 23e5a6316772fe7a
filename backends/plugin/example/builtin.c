/* Gangway's built-in arithmetic and casts, which must round alike on every device. */
#include "example.h"

#ifdef EXAMPLE_FULL
#define QUIET_NAN 0x7fc00000u

static size_t width(gw_dtype dtype) {
  if (dtype == GW_DTYPE_I64 || dtype == GW_DTYPE_U64) return 8;
  if (dtype == GW_DTYPE_F32 || dtype == GW_DTYPE_I32 || dtype == GW_DTYPE_U32) return 4;
  return dtype == GW_DTYPE_U8 ? 1 : 2;
}

static bool is_signed(gw_dtype dtype) { return dtype == GW_DTYPE_I32 || dtype == GW_DTYPE_I64; }

static bool is_integer(gw_dtype dtype) {
  return dtype != GW_DTYPE_F32 && dtype != GW_DTYPE_F16 && dtype != GW_DTYPE_BF16;
}

typedef union {
  uint32_t bits;
  float value;
} single;

/* Elements travel as their bits, zero-extended. */
static int64_t to_integer(gw_dtype dtype, uint64_t bits) {
  return dtype == GW_DTYPE_I32 ? (int32_t)bits : (int64_t)bits;
}

static float to_float(gw_dtype dtype, uint64_t bits) {
  if (is_signed(dtype)) return (float)to_integer(dtype, bits);
  if (is_integer(dtype)) return (float)bits;
  if (dtype == GW_DTYPE_F32) return (single){(uint32_t)bits}.value;
  if (dtype == GW_DTYPE_BF16) return (single){(uint32_t)bits << 16}.value;
  /* In a float's place a half's bits read 2^112 too small, whether it is normal or not. */
  single half = {(uint32_t)(bits & 0x8000) << 16 | (uint32_t)(bits & 0x7fff) << 13};
  if ((bits & 0x7c00) != 0x7c00) return half.value * 0x1p112f;
  return (single){half.bits | 0x7f800000u}.value;
}

static uint32_t round_off(uint32_t bits, unsigned dropped) {
  uint32_t kept = bits >> dropped, rest = bits - (kept << dropped), half = 1u << (dropped - 1);
  return kept + (rest > half || (rest == half && kept & 1));
}

static uint32_t to_half(uint32_t bits) {
  if (bits == QUIET_NAN) return 0x7e00;
  single size = {bits & 0x7fffffffu};
  uint32_t sign = bits >> 16 & 0x8000;
  if (size.value >= 65520.0f) return sign | 0x7c00;
  if (size.value >= 0x1p-14f) return sign | round_off(size.bits - (112u << 23), 13);
  /* Floats just above a half are 2^-24 apart, as subnormal halves are, so the sum rounds. */
  return sign | ((single){.value = size.value + 0.5f}.bits - 0x3f000000u);
}

static uint64_t from_float(gw_dtype dtype, float value) {
  if (is_signed(dtype)) {
    int64_t most = dtype == GW_DTYPE_I32 ? INT32_MAX : INT64_MAX;
    float bound = dtype == GW_DTYPE_I32 ? 0x1p31f : 0x1p63f;
    if (value != value) return 0;
    return (uint64_t)(value >= bound ? most : value <= -bound ? -most - 1 : (int64_t)value);
  }
  if (is_integer(dtype)) {
    /* The caller keeps the low bytes, which are the type's largest value too. */
    float bound = 2.0f * (float)((uint64_t)1 << (8 * width(dtype) - 1));
    return value >= bound ? UINT64_MAX : value >= 1.0f ? (uint64_t)value : 0;
  }
  uint32_t bits = value != value ? QUIET_NAN : (single){.value = value}.bits;
  return dtype == GW_DTYPE_F32 ? bits : dtype == GW_DTYPE_F16 ? to_half(bits) : round_off(bits, 16);
}

#define APPLY(symbol, a, b) \
  ((symbol) == '+' ? (a) + (b) : (symbol) == '-' ? (a) - (b) : (symbol) == '*' ? (a) * (b) : (a))

static uint64_t compute(const task *job, uint64_t a, uint64_t b) {
  if (is_integer(job->from) && is_integer(job->to)) {
    return APPLY(job->symbol, (uint64_t)to_integer(job->from, a), b);
  }
  float x = to_float(job->from, a), y = to_float(job->from, b);
  return from_float(job->to, APPLY(job->symbol, x, y));
}

/* The arguments are (out, a, b, n), where b is a buffer or a value, or (out, a, n) for a cast. */
static bool run_builtin(const task *job) {
  const size_t in = width(job->from), out = width(job->to);
  const uint64_t n = job->args[job->symbol ? 3 : 2].scalar;
  const unsigned char *b_buffer = job->args[2].bytes;
  if (n > job->args[0].size / out || n > job->args[1].size / in) return false;
  if (b_buffer && n > job->args[2].size / in) return false;
  for (size_t i = 0; i < n; i++) {
    uint64_t a = 0, b = job->args[2].scalar;
    memcpy(&a, job->args[1].bytes + i * in, in);
    if (b_buffer) memcpy(&b, b_buffer + i * in, in);
    uint64_t result = compute(job, a, b);
    memcpy(job->args[0].bytes + i * out, &result, out);
  }
  return true;
}

static const char *type_name(gw_dtype dtype) {
  switch (dtype) {
    case GW_DTYPE_F32: return "f32";
    case GW_DTYPE_F16: return "f16";
    case GW_DTYPE_BF16: return "bf16";
    case GW_DTYPE_I32: return "i32";
    case GW_DTYPE_I64: return "i64";
    case GW_DTYPE_U8: return "u8";
    case GW_DTYPE_U16: return "u16";
    case GW_DTYPE_U32: return "u32";
    case GW_DTYPE_U64: return "u64";
    default: return NULL;
  }
}

bool find_builtin(const gw_kernel_spec *spec, task *prototype) {
  if (spec->param_count < 3) return false;
  const gw_dtype to = spec->params[0]->dtype, from = spec->params[1]->dtype;
  if (!type_name(to) || !type_name(from)) return false;
  const slot out = {to, GW_ACCESS_WRITE}, a = {from, GW_ACCESS_READ}, end = {0, 0};
  const slot n = {GW_DTYPE_U64, GW_ACCESS_NONE};
  *prototype = (task){.run = run_builtin, .from = from, .to = to};

  char name[32];
  snprintf(name, sizeof name, "gw_cast_%s_%s", type_name(from), type_name(to));
  if (strcmp(name, spec->name) == 0) return has_signature(spec, (slot[]){out, a, n, end});

  static const char *const operations[] = {"add", "sub", "mul"};
  const slot b = {from, spec->params[2]->access & GW_ACCESS_READ};
  for (size_t i = 0; i < 3 && to == from; i++) {
    snprintf(name, sizeof name, "gw_%s_%s%s", operations[i], b.access ? "" : "scalar_",
             type_name(to));
    prototype->symbol = "+-*"[i];
    if (strcmp(name, spec->name) == 0) return has_signature(spec, (slot[]){out, a, b, n, end});
  }
  return false;
}
#endif
