//@ __fadd __fsub __fmul __fdiv_ __fma __frcp __fsqrt __frsqrt __dadd __dsub __dmul __ddiv __drcp
//@ __dsqrt __float2 __double2 __int2 __uint2 __ll2 __ull2 __hiloint
// Arithmetic and conversions with a stated rounding. None of these is fused with another.

#define __GW_ARITHMETIC(suffix, mode)                                                       \
  __GW_ARITHMETIC_OF(f, suffix, mode __GW_FTZ ".f32", float, f)                             \
  __GW_ARITHMETIC_OF(d, suffix, mode ".f64", double, d)                                     \
  __GW_ASM3(__fmaf##suffix, "fma" mode __GW_FTZ ".f32", float, f, float, f, float, f, float, f) \
  __GW_ASM3(__fmaf_ieee##suffix, "fma" mode ".f32", float, f, float, f, float, f, float, f) \
  __GW_ASM3(__fma##suffix, "fma" mode ".f64", double, d, double, d, double, d, double, d)   \
  __GW_ASM1(__double2float##suffix, "cvt" mode ".f32.f64", float, f, double, d)
#define __GW_ARITHMETIC_OF(prefix, suffix, type, T, r)                 \
  __GW_ASM2(__##prefix##add##suffix, "add" type, T, r, T, r, T, r)     \
  __GW_ASM2(__##prefix##sub##suffix, "sub" type, T, r, T, r, T, r)     \
  __GW_ASM2(__##prefix##mul##suffix, "mul" type, T, r, T, r, T, r)     \
  __GW_ASM2(__##prefix##div##suffix, "div" type, T, r, T, r, T, r)     \
  __GW_ASM1(__##prefix##rcp##suffix, "rcp" type, T, r, T, r)           \
  __GW_ASM1(__##prefix##sqrt##suffix, "sqrt" type, T, r, T, r)
#define __GW_CONVERT(suffix, mode, name, type, T, r)                                 \
  __GW_ASM1(__float2##name##suffix, "cvt" mode "i" __GW_FTZ type ".f32", T, r, float, f) \
  __GW_ASM1(__double2##name##suffix, "cvt" mode "i" type ".f64", T, r, double, d)    \
  __GW_ASM1(__##name##2float##suffix, "cvt" mode ".f32" type, float, f, T, r)        \
  __GW_ASM1(__##name##2double##suffix, "cvt" mode ".f64" type, double, d, T, r)
#define __GW_ROUNDING(suffix, mode)                          \
  __GW_ARITHMETIC(suffix, mode)                              \
  __GW_CONVERT(suffix, mode, int, ".s32", int, r)            \
  __GW_CONVERT(suffix, mode, uint, ".u32", unsigned, r)      \
  __GW_CONVERT(suffix, mode, ll, ".s64", long long, l)       \
  __GW_CONVERT(suffix, mode, ull, ".u64", unsigned long long, l)
__GW_ROUNDING(_rn, ".rn")
__GW_ROUNDING(_rz, ".rz")
__GW_ROUNDING(_ru, ".rp")
__GW_ROUNDING(_rd, ".rm")

__GW_DEVICE float __frsqrt_rn(float x) { return 1 / __builtin_sqrt(x); }
__GW_DEVICE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__GW_DEVICE int __double2loint(double x) { return __double_as_longlong(x); }
__GW_DEVICE double __hiloint2double(int high, int low) {
  return __longlong_as_double((unsigned long long)high << 32 | (unsigned)low);
}
