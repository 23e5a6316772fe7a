/* Each built-in type to and from float, the type that built-in kernels compute in. */

#define gw_widen_f32(x) (x)
#define gw_widen_f16 gw_f16_to_f32
#define gw_widen_bf16 gw_bf16_to_f32
#define gw_widen_i32(x) ((float)(x))
#define gw_widen_u8(x) ((float)(x))
#define gw_widen_u16(x) ((float)(x))
#define gw_widen_u32(x) ((float)(x))

#define gw_narrow_f16 gw_f32_to_f16
#define gw_narrow_bf16 gw_f32_to_bf16

/* Some devices convert through double, and would round twice. Folding the bits that a double
   cannot hold into one that it can leaves the nearest float the same. */
GW_FUNCTION float gw_widen_i64(gw_i64 x) {
  gw_i64 exact = (gw_i64)1 << 53, low = 0x7ff;
  if ((x > exact || x < -exact) && (x & low) != 0) x = (x & ~low) | (low + 1);
  return (float)x;
}

GW_FUNCTION float gw_widen_u64(gw_u64 x) {
  gw_u64 exact = (gw_u64)1 << 53, low = 0x7ff;
  if (x > exact && (x & low) != 0) x = (x & ~low) | (low + 1);
  return (float)x;
}

/* Devices disagree on the bits of the NaN that they produce. */
GW_FUNCTION float gw_narrow_f32(float x) {
  gw_u32 bits = gw_f32_bits(x);
  return gw_f32_from_bits((bits & 0x7fffffffu) > 0x7f800000u ? 0x7fc00000u : bits);
}

GW_FUNCTION gw_i32 gw_narrow_i32(float x) {
  if (x != x) return 0;
  if (x >= 2147483648.0f) return 2147483647;
  if (x <= -2147483648.0f) return -2147483647 - 1;
  return (gw_i32)x;
}

GW_FUNCTION gw_i64 gw_narrow_i64(float x) {
  gw_i64 largest = (gw_i64)(~(gw_u64)0 >> 1);
  if (x != x) return 0;
  if (x >= 9223372036854775808.0f) return largest;
  if (x <= -9223372036854775808.0f) return -largest - 1;
  return (gw_i64)x;
}

/* `bound` is one more than the type's largest value. A NaN fails the second comparison too. */
#define GW_NARROW_UNSIGNED(T, bound) \
  GW_FUNCTION gw_##T gw_narrow_##T(float x) { \
    return x >= bound ? (gw_##T)~(gw_u64)0 : x >= 1.0f ? (gw_##T)x : (gw_##T)0; \
  }
GW_NARROW_UNSIGNED(u8, 256.0f)
GW_NARROW_UNSIGNED(u16, 65536.0f)
GW_NARROW_UNSIGNED(u32, 4294967296.0f)
GW_NARROW_UNSIGNED(u64, 18446744073709551616.0f)
