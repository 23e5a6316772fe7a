//@ acos asin atan cbrt ceil copysign cos erf exp fabs fdi floor fma fmin fmod frexp hypot ilogb
//@ isfinite isinf isnan j0 j1 ldexp lgamma llr log lrint lround modf nan nearbyint nextafter norm3d
//@ normcdf pow rcbrt remainder rhypot rint rnorm round rsqrt scalb signbit sin sqrt tan tgamma
//@ trunc y0 y1 __cosf __exp __fdividef __log __powf __saturatef __sin __tan
//@ __finite __isinf __isnan __signbit
// The math library. Host code can call it too, since host code is parsed and never compiled.

#include "libm.h"

__GW_ASM1(__sinf, "sin.approx" __GW_FTZ ".f32", float, f, float, f)
__GW_ASM1(__cosf, "cos.approx" __GW_FTZ ".f32", float, f, float, f)
__GW_ASM1(__log2f, "lg2.approx" __GW_FTZ ".f32", float, f, float, f)
__GW_ASM1(__gw_fast_exp2, "ex2.approx" __GW_FTZ ".f32", float, f, float, f)
__GW_ASM1(__gw_fast_rsqrt, "rsqrt.approx" __GW_FTZ ".f32", float, f, float, f)
__GW_ASM1(__tanhf, "tanh.approx.f32", float, f, float, f)
__GW_ASM1(__saturatef, "cvt" __GW_FTZ ".sat.f32.f32", float, f, float, f)
__GW_ASM2(__fdividef, "div.approx" __GW_FTZ ".f32", float, f, float, f, float, f)
__GW_DEVICE float __expf(float x) { return __gw_fast_exp2(x * 1.44269504f); }
__GW_DEVICE float __exp10f(float x) { return __gw_fast_exp2(x * 3.32192809f); }
__GW_DEVICE float __logf(float x) { return __log2f(x) * 0.693147181f; }
__GW_DEVICE float __log10f(float x) { return __log2f(x) * 0.301029996f; }
__GW_DEVICE float __powf(float x, float y) { return __gw_fast_exp2(y * __log2f(x)); }
__GW_DEVICE float __tanf(float x) { return __fdividef(__sinf(x), __cosf(x)); }
__GW_DEVICE void __sincosf(float x, float* s, float* c) { *s = __sinf(x), *c = __cosf(x); }

// The programming guide lists the functions that `--use_fast_math` replaces.
#ifdef __GW_FAST_MATH
#define __gw_sinf __sinf
#define __gw_cosf __cosf
#define __gw_tanf __tanf
#define __gw_logf __logf
#define __gw_log2f __log2f
#define __gw_log10f __log10f
#define __gw_expf __expf
#define __gw_exp10f __exp10f
#define __gw_powf __powf
#endif

// As in C++, integers and mixed arguments are computed as `double`.
template <bool, class R> struct __gw_if {};
template <class R> struct __gw_if<true, R> { typedef R type; };
template <class A> struct __gw_is {
  static constexpr bool integer = __is_integral(A), number = __is_arithmetic(A);
};
#define __GW_IF_INTEGER(R) \
  template <class A> __GW_ANYWHERE typename __gw_if<__gw_is<A>::integer, R>::type
#define __GW_IF_NUMBERS       \
  template <class A, class B> \
  __GW_ANYWHERE typename __gw_if<__gw_is<A>::number && __gw_is<B>::number, double>::type

// Each defines `name` for all types and `namef`, from the results for `float` and `double`.
#define __GW_UNARY_TO(name, F, D, of_float, of_double) \
  __GW_ANYWHERE F name##f(float x) { return of_float; } \
  __GW_ANYWHERE F name(float x) { return name##f(x); }  \
  __GW_ANYWHERE D name(double x) { return of_double; }  \
  __GW_IF_INTEGER(D) name(A x) { return name((double)x); }
#define __GW_UNARY(name, of_float, of_double) __GW_UNARY_TO(name, float, double, of_float, of_double)
#define __GW_BINARY(name, of_float, of_double)                         \
  __GW_ANYWHERE float name##f(float x, float y) { return of_float; }   \
  __GW_ANYWHERE float name(float x, float y) { return name##f(x, y); } \
  __GW_ANYWHERE double name(double x, double y) { return of_double; }  \
  __GW_IF_NUMBERS name(A x, B y) { return name((double)x, (double)y); }
#define __GW_FROM_LIBM1(name) __GW_UNARY(name, __gw_##name##f(x), __gw_##name(x))
#define __GW_FROM_LIBM2(name) __GW_BINARY(name, __gw_##name##f(x, y), __gw_##name(x, y))
#define __GW_NATIVE1(name) __GW_UNARY(name, __builtin_##name##f(x), __builtin_##name(x))
#define __GW_NATIVE2(name) __GW_BINARY(name, __builtin_##name##f(x, y), __builtin_##name(x, y))
#define __GW_THROUGH_DOUBLE(name, result) \
  __GW_ANYWHERE double name(double);      \
  __GW_UNARY(name, name((double)x), result)
#define __GW_TO_INTEGER(name, R, result) __GW_UNARY_TO(name, R, R, result, result)

__GW_LIBM_UNARY(__GW_FROM_LIBM1)
__GW_LIBM_BINARY(__GW_FROM_LIBM2)
__GW_NATIVE1(fabs) __GW_NATIVE1(sqrt) __GW_NATIVE1(floor) __GW_NATIVE1(ceil) __GW_NATIVE1(trunc)
__GW_NATIVE1(rint) __GW_NATIVE1(nearbyint) __GW_NATIVE1(round)
__GW_NATIVE2(fmin) __GW_NATIVE2(fmax) __GW_NATIVE2(copysign)
// The difference is masked, since `?:` would be a branch when unoptimised.
__GW_BINARY(fdim, __builtin_bit_cast(float, __builtin_bit_cast(int, x - y) & -!(x <= y)),
            __builtin_bit_cast(double, __builtin_bit_cast(long, x - y) & -!(x <= y)))
__GW_BINARY(rhypot, 1 / hypot((double)x, (double)y), 1 / hypot(x, y))
__GW_UNARY(rsqrt, __gw_fast_rsqrt(x), 1 / sqrt(x))
__GW_THROUGH_DOUBLE(rcbrt, 1 / cbrt(x))
__GW_THROUGH_DOUBLE(normcdf, 0.5 * erfc(x * -0.70710678118654752))
__GW_TO_INTEGER(lrint, long, rint(x))
__GW_TO_INTEGER(llrint, long long, rint(x))
__GW_TO_INTEGER(lround, long, round(x))
__GW_TO_INTEGER(llround, long long, round(x))
__GW_UNARY_TO(ilogb, int, int, __gw_ilogbf(x), __gw_ilogb(x))
__GW_ANYWHERE float pow(float x, int y) { return __gw_pow(x, y); }
__GW_ANYWHERE float fdividef(float x, float y) { return x / y; }
__GW_ANYWHERE float nanf(const char*) { return __builtin_nanf(""); }
__GW_ANYWHERE double nan(const char*) { return __builtin_nan(""); }

#define __GW_CLASSIFY(name)                                             \
  __GW_ANYWHERE bool name(float x) { return __builtin_##name(x); }      \
  __GW_ANYWHERE bool name(double x) { return __builtin_##name(x); }     \
  __GW_IF_INTEGER(bool) name(A x) { return name((double)x); }
__GW_CLASSIFY(isnan) __GW_CLASSIFY(isinf) __GW_CLASSIFY(isfinite) __GW_CLASSIFY(signbit)
#define __GW_CLASSIFY_AS(name, test)                        \
  __GW_ANYWHERE int name##f(float x) { return test(x); }    \
  __GW_ANYWHERE int name(double x) { return test(x); }
__GW_CLASSIFY_AS(__isnan, isnan) __GW_CLASSIFY_AS(__isinf, isinf)
__GW_CLASSIFY_AS(__finite, isfinite) __GW_CLASSIFY_AS(__signbit, signbit)
__GW_THROUGH_DOUBLE(logb, x == 0 ? -__builtin_inf() : isfinite(x) ? ilogb(x) : x * x)

// The argument is reduced exactly, so that whole and half turns give exact results.
__GW_ANYWHERE double __gw_sine_of_half_turns(double x) {
  double turn = remainder(x, 2.0), size = fabs(turn);
  double sine = sin(3.14159265358979324 * (size > 0.5 ? 1 - size : size));
  return copysign(sine, sine == 0 ? x : turn);
}
__GW_ANYWHERE double __gw_cosine_of_half_turns(double x) {
  double size = fabs(remainder(x, 2.0));
  return size < 0.25 ? cos(3.14159265358979324 * size) : sin(3.14159265358979324 * (0.5 - size));
}
__GW_THROUGH_DOUBLE(sinpi, __gw_sine_of_half_turns(x))
__GW_THROUGH_DOUBLE(cospi, __gw_cosine_of_half_turns(x))

// Newton's method, on the logarithm of `erfc` since that is nearly a parabola.
__GW_ANYWHERE double __gw_inverse_of_erfc(double y) {
  double tail = y > 1 ? 2 - y : y, x = sqrt(-log(tail));
  for (int step = 0; step < 8 && tail > 0; step++) {
    double at = erfc(x);
    x += log(at / tail) * at * 0.88622692545275801 / exp(-x * x);
  }
  return y == 1 ? 0 : y > 1 ? -x : x;
}
__GW_ANYWHERE double __gw_inverse_of_erf(double y) {
  if (!(fabs(y) < 0.5)) return copysign(__gw_inverse_of_erfc(1 - fabs(y)), y);
  double x = y;
  for (int step = 0; step < 5; step++) x -= (erf(x) - y) * 0.88622692545275801 * exp(x * x);
  return x;
}
__GW_THROUGH_DOUBLE(erfcinv, __gw_inverse_of_erfc(x))
__GW_THROUGH_DOUBLE(erfinv, __gw_inverse_of_erf(x))
__GW_THROUGH_DOUBLE(normcdfinv, -1.41421356237309505 * erfcinv(2 * x))

// Functions of other shapes. `suffix` ends their names, and `f` those of the functions they call.
#define __GW_OTHERS(T, suffix, f)                                                              \
  __GW_ANYWHERE T fma##suffix(T x, T y, T z) { return __builtin_fma##f(x, y, z); }             \
  __GW_ANYWHERE T ldexp##suffix(T x, int power) { return __gw_ldexp##f(x, power); }            \
  __GW_ANYWHERE T scalbn##suffix(T x, int power) { return __gw_ldexp##f(x, power); }           \
  __GW_ANYWHERE void sincos##suffix(T x, T* s, T* c) { *s = sin(x), *c = cos(x); }             \
  __GW_ANYWHERE void sincospi##suffix(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }       \
  __GW_ANYWHERE T norm3d##suffix(T x, T y, T z) { return hypot(hypot((double)x, y), z); }      \
  __GW_ANYWHERE T rnorm3d##suffix(T x, T y, T z) { return 1 / hypot(hypot((double)x, y), z); } \
  __GW_ANYWHERE T frexp##suffix(T x, int* power) {                                             \
    *power = x == 0 || !isfinite(x) ? 0 : ilogb(x) + 1;                                        \
    return __gw_ldexp##f(x, -*power);                                                          \
  }                                                                                            \
  __GW_ANYWHERE T modf##suffix(T x, T* whole) {                                                \
    *whole = trunc(x);                                                                         \
    return copysign(isinf(x) ? 0 : x - *whole, x);                                             \
  }
__GW_OTHERS(float, f, f)
__GW_OTHERS(float, , f)
__GW_OTHERS(double, , )
