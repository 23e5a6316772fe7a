// Checks the values of the built-in functions that are more than one instruction. A wrong value
// fails an `assert`, and the finding names its line.
#include "common.h"
#include <cooperative_groups.h>
#include <cooperative_groups/scan.h>
#include <math.h>

namespace cg = cooperative_groups;

#define NEAR(value, right, bound) assert(fabs((value) - (right)) <= (bound) * fabs(right))

// `one` is an argument, so that the optimiser cannot work the results out.
template <class T> __device__ void check_math(T one, double bound) {
  T half = one / 2, whole, sine, cosine;
  int power;
  NEAR(exp(one), M_E, bound);
  NEAR(log(2 * one), M_LN2, bound);
  NEAR(pow(2 * one, half), M_SQRT2, bound);
  NEAR(rsqrt(2 * one), M_SQRT1_2, bound);
  NEAR(4 * atan2(one, one), M_PI, bound);
  NEAR(rcbrt(27 * one), 1 / 3.0, bound);
  NEAR(sinpi(-1001.25f * one), M_SQRT1_2, bound);
  NEAR(cospi(2 * one / 3), -0.5, 2 * bound);
  NEAR(erf(erfinv(one / 4)), 0.25, bound);
  NEAR(erf(erfinv(-0.875f * one)), -0.875, bound);
  NEAR(erfc((double)erfcinv(0x1p-60f * one)), 0x1p-60, 100 * bound);
  NEAR(normcdf(normcdfinv(0.75f * one)), 0.75, bound);
  sincos(one, &sine, &cosine);
  NEAR(sine / cosine, tan(one), 2 * bound);
  assert(sinpi(3 * one) == 0 && cospi(half) == 0 && erfinv(one) == INFINITY && isnan(erfinv(2 * one)));
  assert(frexp(12 * one, &power) == 0.75 && power == 4 && ldexp(one, -2) == 0.25);
  assert(modf(-2.5f * one, &whole) == -0.5 && whole == -2 && logb(9 * one) == 3);
  assert(round(2.5f * one) == 3 && rint(2.5f * one) == 2 && lround(-half) == -1);
  assert(fmod(7 * one, 4 * one) == 3 && fdim(one, half) == half && max(one, (T)NAN) == 1);
  assert(pow(-2 * one, 3) == -8 && signbit(-0 * one - half) && norm3d(2 * one, 3 * one, 6 * one) > 6.99);
}

KERNEL math_functions(int* out, int one) {
  check_math<float>(one, 4e-7);
  check_math<double>(one, 2e-15);
  NEAR(__expf(one), M_E, 1e-6);
  NEAR(__logf(2 * one), M_LN2, 1e-6);
  NEAR(__log10f(100 * one), 2.0, 1e-6);
  NEAR(__powf(3 * one, 2), 9.0, 1e-6);
  *out = 1;
}

KERNEL integer_and_rounding_functions(int* out, int one) {
  assert(__clz(one - 1) == 32 && __clzll(one) == 63 && __ffs(8 * one) == 4 && __ffs(one - 1) == 0);
  assert(__brev(one) == 1u << 31 && __popcll(-one) == 64 && __umulhi(one << 31, 6) == 3);
  assert(__byte_perm(0x83828180 * one, 0x07060504, 0x8143) == 0x80810483);
  assert(__hadd(0x7fffffff * one, 0x7fffffff) == 0x7fffffff && __rhadd(one, 2) == 2);
  assert(__funnelshift_l(one << 31, 1, 1) == 3 && __dp4a(0x01ff0203 * one, 0x01010101, 10) == 15);
  assert(__vsubss4(0x807f0005 * one, 0x01ff0103) == 0x807fff02);
  assert(__vaddus2(0xfff00001 * one, 0x00200002) == 0xffff0003);
  assert(__vcmpgts4(0x01ff0000 * one, 0) == 0xff000000 && __vabs2(0xffff0002 * one) == 0x00010002);
  assert(min(-one, 1u) == 1 && max(-one, 0) == 0 && abs(-3ll * one) == 3);
  assert(__fadd_ru(one, 1e-20f) > 1 && __fadd_rd(one, 1e-20f) == 1 && __ddiv_rd(one, 3) < __ddiv_ru(one, 3));
  assert(__float2int_rd(-0.5f * one) == -1 && __float2int_rn(2.5f * one) == 2 && __float2uint_rz(-one) == 0);
  assert(__int2float_ru(16777217 * one) == 16777218 && __saturatef(3 * one) == 1);
  assert(__hiloint2double(__double2hiint(0.1 * one), __double2loint(0.1 * one)) == 0.1);
  *out = 1;
}

KERNEL warp_functions(int* out, const int* x) {
  int lane = threadIdx.x, all;
  assert(__shfl_sync(ALL_LANES, lane, 3, 8) == lane / 8 * 8 + 3);
  assert(__shfl_up_sync(ALL_LANES, lane, 2, 16) == (lane % 16 < 2 ? lane : lane - 2));
  assert(__shfl_down_sync(ALL_LANES, lane + 0.1, 1) == min(lane + 1, 31) + 0.1);
  assert(__shfl_xor_sync(ALL_LANES, -1ll << lane, 5) == -1ll << (lane ^ 5));
  assert(__match_any_sync(ALL_LANES, lane / 16) == 0xffffu << (lane & 16));
  assert(__match_all_sync(ALL_LANES, 1.5, &all) == ALL_LANES && all);
  assert(__reduce_add_sync(ALL_LANES, lane) == 496 && __syncthreads_count(lane < 5) == 5);
  assert(__ldg((const int4*)x + 1).z == 6 && __ldcs((const char*)x + 4) == 1 && __isGlobal(x));

  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  assert(tile.thread_rank() == lane % 8 && tile.meta_group_rank() == lane / 8);
  assert(tile.ballot(lane % 2) == 0xaa && tile.shfl_down(lane, 4) == (lane | 4));
  assert(cg::exclusive_scan(tile, 2) == lane % 8 * 2);
  __stcg(out + lane, lane);
}
