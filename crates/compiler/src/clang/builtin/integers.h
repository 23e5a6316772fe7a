//@ __brev __byte_perm __clz __ffs __fns __popc __funnel __hadd __rhadd __uhadd __urhadd __mul __umul
//@ __sad __usad __dp __v
// The integer intrinsics, and those that treat a word as two halves or four bytes.

__GW_DEVICE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
__GW_DEVICE unsigned long long __brevll(unsigned long long x) { return __builtin_bitreverse64(x); }
__GW_ASM1(__clz, "clz.b32", int, r, int, r)
__GW_ASM1(__clzll, "clz.b64", int, r, long long, l)
__GW_DEVICE int __ffs(int x) { return __builtin_ffs(x); }
__GW_DEVICE int __ffsll(long long x) { return __builtin_ffsll(x); }
__GW_DEVICE int __popc(unsigned x) { return __builtin_popcount(x); }
__GW_DEVICE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
// The instruction reads a fourth bit of each selector, which the function ignores.
__GW_DEVICE unsigned __byte_perm(unsigned x, unsigned y, unsigned selectors) {
  return __nvvm_prmt(x, y, selectors & 0x7777);
}
__GW_DEVICE int __hadd(int x, int y) { return ((long long)x + y) >> 1; }
__GW_DEVICE int __rhadd(int x, int y) { return ((long long)x + y + 1) >> 1; }
__GW_DEVICE unsigned __uhadd(unsigned x, unsigned y) { return ((long long)x + y) >> 1; }
__GW_DEVICE unsigned __urhadd(unsigned x, unsigned y) { return ((long long)x + y + 1) >> 1; }

#define __GW_INTEGER2(name, text, T, r) __GW_ASM2(name, text, T, r, T, r, T, r)
#define __GW_INTEGER3(name, text, T) __GW_ASM3(name, text, T, r, T, r, T, r, T, r)
__GW_INTEGER2(__mul24, "mul24.lo.s32", int, r)
__GW_INTEGER2(__umul24, "mul24.lo.u32", unsigned, r)
__GW_INTEGER2(__mulhi, "mul.hi.s32", int, r)
__GW_INTEGER2(__umulhi, "mul.hi.u32", unsigned, r)
__GW_INTEGER2(__mul64hi, "mul.hi.s64", long long, l)
__GW_INTEGER2(__umul64hi, "mul.hi.u64", unsigned long long, l)
__GW_ASM3(__sad, "sad.s32", unsigned, r, int, r, int, r, unsigned, r)
__GW_INTEGER3(__usad, "sad.u32", unsigned)
__GW_ASM3(__fns, "fns.b32", unsigned, r, unsigned, r, unsigned, r, int, r)
__GW_INTEGER3(__funnelshift_l, "shf.l.wrap.b32", unsigned)
__GW_INTEGER3(__funnelshift_lc, "shf.l.clamp.b32", unsigned)
__GW_INTEGER3(__funnelshift_r, "shf.r.wrap.b32", unsigned)
__GW_INTEGER3(__funnelshift_rc, "shf.r.clamp.b32", unsigned)
__GW_INTEGER3(__dp4a, "dp4a.s32.s32", int)
__GW_INTEGER3(__dp4a, "dp4a.u32.u32", unsigned)
// This takes `char4` and `uchar4`, which may not be declared.
template <class V, class T> __GW_DEVICE auto __dp4a(V x, V y, T sum) -> decltype(x.w, +sum) {
  return sum + (x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w);
}
__GW_INTEGER3(__dp2a_lo, "dp2a.lo.s32.s32", int)
__GW_INTEGER3(__dp2a_lo, "dp2a.lo.u32.u32", unsigned)
__GW_INTEGER3(__dp2a_hi, "dp2a.hi.s32.s32", int)
__GW_INTEGER3(__dp2a_hi, "dp2a.hi.u32.u32", unsigned)

// `result` is one element's, from the elements `a` and `b` and their type's range, `low` to `high`.
#define __GW_PACKED(name, T, result)                                            \
  __GW_DEVICE unsigned name(unsigned x, unsigned y) {                           \
    constexpr int bits = 8 * sizeof(T), mask = (1 << bits) - 1;                 \
    constexpr int low = (T)-1 < 0 ? -(1 << (bits - 1)) : 0, high = low + mask;  \
    unsigned all = 0;                                                           \
    for (int shift = 0; shift < 32; shift += bits) {                            \
      int a = (T)(x >> shift), b = (T)(y >> shift);                             \
      all |= (unsigned)((result) & mask) << shift;                              \
    }                                                                           \
    return all;                                                                 \
  }
#define __GW_SIGNED(name, result) \
  __GW_PACKED(name##2, short, result) __GW_PACKED(name##4, signed char, result)
#define __GW_UNSIGNED(name, result) \
  __GW_PACKED(name##2, unsigned short, result) __GW_PACKED(name##4, unsigned char, result)
#define __GW_EITHER(name, result) __GW_SIGNED(name##s, result) __GW_UNSIGNED(name##u, result)
#define __GW_CLAMP(x) __builtin_elementwise_min(__builtin_elementwise_max(x, +low), +high)
__GW_UNSIGNED(__vadd, a + b)
__GW_UNSIGNED(__vsub, a - b)
__GW_SIGNED(__vaddss, __GW_CLAMP(a + b))
__GW_UNSIGNED(__vaddus, __GW_CLAMP(a + b))
__GW_SIGNED(__vsubss, __GW_CLAMP(a - b))
__GW_UNSIGNED(__vsubus, __GW_CLAMP(a - b))
__GW_UNSIGNED(__vavgu, (a + b + 1) >> 1)
__GW_UNSIGNED(__vhaddu, (a + b) >> 1)
__GW_EITHER(__vabsdiff, __builtin_elementwise_abs(a - b))
__GW_EITHER(__vmax, __builtin_elementwise_max(a, b))
__GW_EITHER(__vmin, __builtin_elementwise_min(a, b))
__GW_UNSIGNED(__vcmpeq, -(a == b))
__GW_UNSIGNED(__vcmpne, -(a != b))
__GW_EITHER(__vcmpge, -(a >= b))
__GW_EITHER(__vcmpgt, -(a > b))
__GW_EITHER(__vcmple, -(a <= b))
__GW_EITHER(__vcmplt, -(a < b))
__GW_DEVICE unsigned __vneg2(unsigned x) { return __vsub2(0, x); }
__GW_DEVICE unsigned __vneg4(unsigned x) { return __vsub4(0, x); }
__GW_DEVICE unsigned __vabs2(unsigned x) { return __vabsdiffs2(x, 0); }
__GW_DEVICE unsigned __vabs4(unsigned x) { return __vabsdiffs4(x, 0); }
