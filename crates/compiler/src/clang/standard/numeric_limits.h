#pragma once

namespace std {

// Only the types below have limits, so that any other is an error and not a zero.
template <class _T> struct numeric_limits { static constexpr bool is_specialized = false; };
template <class _T> struct numeric_limits<const _T> : numeric_limits<_T> {};

#define __GW_LIMIT(T, name, value) __GW_ANYWHERE constexpr T name() noexcept { return value; }
#define __GW_INTEGER_LIMITS(T)                                                          \
  template <> struct numeric_limits<T> {                                                \
    static constexpr bool is_specialized = true, is_integer = true, is_signed = (T)-1 < 0; \
    static constexpr bool has_infinity = false, has_quiet_NaN = false;                  \
    static constexpr int digits = 8 * sizeof(T) - is_signed;                            \
    __GW_LIMIT(T, max, (T)(~0ull >> (64 - digits)))                                     \
    __GW_LIMIT(T, min, is_signed ? -max() - 1 : 0) __GW_LIMIT(T, lowest, min())         \
    __GW_LIMIT(T, epsilon, 0) __GW_LIMIT(T, infinity, 0) __GW_LIMIT(T, quiet_NaN, 0)    \
  };
#define __GW_FLOAT_LIMITS(T, prefix)                                                    \
  template <> struct numeric_limits<T> {                                                \
    static constexpr bool is_specialized = true, is_integer = false, is_signed = true;  \
    static constexpr bool has_infinity = true, has_quiet_NaN = true;                    \
    static constexpr int digits = prefix##_MANT_DIG__;                                  \
    __GW_LIMIT(T, max, prefix##_MAX__) __GW_LIMIT(T, min, prefix##_MIN__)               \
    __GW_LIMIT(T, lowest, -max()) __GW_LIMIT(T, epsilon, prefix##_EPSILON__)            \
    __GW_LIMIT(T, denorm_min, prefix##_DENORM_MIN__)                                    \
    __GW_LIMIT(T, infinity, __builtin_inf()) __GW_LIMIT(T, quiet_NaN, __builtin_nan("")) \
  };
__GW_INTEGER_LIMITS(char) __GW_INTEGER_LIMITS(signed char) __GW_INTEGER_LIMITS(unsigned char)
__GW_INTEGER_LIMITS(short) __GW_INTEGER_LIMITS(unsigned short)
__GW_INTEGER_LIMITS(int) __GW_INTEGER_LIMITS(unsigned)
__GW_INTEGER_LIMITS(long) __GW_INTEGER_LIMITS(unsigned long)
__GW_INTEGER_LIMITS(long long) __GW_INTEGER_LIMITS(unsigned long long)
__GW_FLOAT_LIMITS(float, __FLT) __GW_FLOAT_LIMITS(double, __DBL)

}
