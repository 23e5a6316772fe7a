// Every function that the interpreter provides. Each is the function of the `libm` crate that has
// the name after `__gw_`, for `double`, and with a last `f` for `float`.

#define __GW_LIBM_UNARY(each)                                                                  \
  each(acos) each(acosh) each(asin) each(asinh) each(atan) each(atanh) each(cbrt) each(cos)    \
  each(cosh) each(erf) each(erfc) each(exp) each(exp10) each(exp2) each(expm1) each(j0)        \
  each(j1) each(lgamma) each(log) each(log10) each(log1p) each(log2) each(sin) each(sinh)      \
  each(tan) each(tanh) each(tgamma) each(y0) each(y1)
#define __GW_LIBM_BINARY(each) \
  each(atan2) each(fmod) each(hypot) each(nextafter) each(pow) each(remainder)

#define __GW_EXTERNAL extern "C" __device__ __attribute__((const))
#define __GW_DECLARE_UNARY(name) \
  __GW_EXTERNAL double __gw_##name(double); __GW_EXTERNAL float __gw_##name##f(float);
#define __GW_DECLARE_BINARY(name)                     \
  __GW_EXTERNAL double __gw_##name(double, double);   \
  __GW_EXTERNAL float __gw_##name##f(float, float);
__GW_LIBM_UNARY(__GW_DECLARE_UNARY)
__GW_LIBM_BINARY(__GW_DECLARE_BINARY)
__GW_EXTERNAL double __gw_ldexp(double, int);
__GW_EXTERNAL float __gw_ldexpf(float, int);
__GW_EXTERNAL int __gw_ilogb(double);
__GW_EXTERNAL int __gw_ilogbf(float);
