// The functions are built in. This adds the constants, and the names in `std`.
#pragma once

#ifndef INFINITY
#define INFINITY __builtin_inff()
#endif
#ifndef NAN
#define NAN __builtin_nanf("")
#endif
#define HUGE_VALF __builtin_inff()
#define HUGE_VAL __builtin_inf()
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#define __GW_USING(name) using ::name; using ::name##f;
namespace std {
__GW_LIBM_UNARY(__GW_USING) __GW_LIBM_BINARY(__GW_USING)
__GW_USING(ceil) __GW_USING(copysign) __GW_USING(fabs) __GW_USING(fdim) __GW_USING(floor)
__GW_USING(fma) __GW_USING(fmax) __GW_USING(fmin) __GW_USING(frexp) __GW_USING(ilogb)
__GW_USING(ldexp) __GW_USING(llrint) __GW_USING(llround) __GW_USING(logb) __GW_USING(lrint)
__GW_USING(lround) __GW_USING(modf) __GW_USING(nan) __GW_USING(nearbyint) __GW_USING(rint)
__GW_USING(round) __GW_USING(scalbn) __GW_USING(sqrt) __GW_USING(trunc)
using ::abs; using ::isfinite; using ::isinf; using ::isnan; using ::signbit;
}
