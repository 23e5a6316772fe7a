#pragma once
#include <stddef.h>

namespace std {

template <class _T, _T __v> struct integral_constant {
  static constexpr _T value = __v;
  typedef _T value_type;
  typedef integral_constant type;
  __GW_MEMBER constexpr operator _T() const { return __v; }
  __GW_MEMBER constexpr _T operator()() const { return __v; }
};
template <bool __v> using bool_constant = integral_constant<bool, __v>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;
template <class...> using void_t = void;

template <bool, class _T = void> struct enable_if {};
template <class _T> struct enable_if<true, _T> { typedef _T type; };
template <bool __v, class _T = void> using enable_if_t = typename enable_if<__v, _T>::type;
template <bool, class _T, class _F> struct conditional { typedef _T type; };
template <class _T, class _F> struct conditional<false, _T, _F> { typedef _F type; };
template <bool __v, class _T, class _F> using conditional_t = typename conditional<__v, _T, _F>::type;

#define __GW_TRAIT(name, ...)                                         \
  template <class _T> struct name : bool_constant<(__VA_ARGS__)> {};  \
  template <class _T> constexpr bool name##_v = name<_T>::value;
#define __GW_NATIVE_TRAIT(name) __GW_TRAIT(name, __##name(_T))
#define __GW_RELATION(name, test)                                             \
  template <class _T, class _U> struct name : bool_constant<test(_T, _U)> {}; \
  template <class _T, class _U> constexpr bool name##_v = name<_T, _U>::value;
__GW_NATIVE_TRAIT(is_arithmetic) __GW_NATIVE_TRAIT(is_array) __GW_NATIVE_TRAIT(is_class)
__GW_NATIVE_TRAIT(is_const) __GW_NATIVE_TRAIT(is_empty) __GW_NATIVE_TRAIT(is_enum)
__GW_NATIVE_TRAIT(is_floating_point) __GW_NATIVE_TRAIT(is_function) __GW_NATIVE_TRAIT(is_integral)
__GW_NATIVE_TRAIT(is_pointer) __GW_NATIVE_TRAIT(is_reference) __GW_NATIVE_TRAIT(is_signed)
__GW_NATIVE_TRAIT(is_standard_layout) __GW_NATIVE_TRAIT(is_trivial)
__GW_NATIVE_TRAIT(is_trivially_copyable) __GW_NATIVE_TRAIT(is_unsigned) __GW_NATIVE_TRAIT(is_void)
__GW_RELATION(is_same, __is_same)
__GW_RELATION(is_base_of, __is_base_of)
__GW_RELATION(is_convertible, __is_convertible_to)

#define __GW_TRANSFORM(name, ...)                                     \
  template <class _T> struct name { typedef __VA_ARGS__ type; };      \
  template <class _T> using name##_t = typename name<_T>::type;
#define __GW_STRIP(name, pattern) template <class _T> struct name<pattern> { typedef _T type; };
__GW_TRANSFORM(remove_const, _T) __GW_STRIP(remove_const, const _T)
__GW_TRANSFORM(remove_volatile, _T) __GW_STRIP(remove_volatile, volatile _T)
__GW_TRANSFORM(remove_reference, _T)
__GW_STRIP(remove_reference, _T&) __GW_STRIP(remove_reference, _T&&)
__GW_TRANSFORM(remove_pointer, _T)
__GW_STRIP(remove_pointer, _T*) __GW_STRIP(remove_pointer, _T* const)
__GW_TRANSFORM(remove_cv, remove_const_t<remove_volatile_t<_T>>)
__GW_TRANSFORM(remove_cvref, remove_cv_t<remove_reference_t<_T>>)
__GW_TRANSFORM(underlying_type, __underlying_type(_T))

template <class _T> __host__ __device__ _T&& declval() noexcept;
template <class _T> __host__ __device__ _T __gw_by_value(_T);
__GW_TRANSFORM(decay, decltype(std::__gw_by_value(declval<_T>())))

#define __GW_OF_SIZE(sign)                                                             \
  conditional_t<sizeof(_T) == 1, sign char, conditional_t<sizeof(_T) == 2, sign short, \
  conditional_t<sizeof(_T) == 4, sign int,                                             \
  conditional_t<__is_same(_T, long) || __is_same(_T, unsigned long), sign long, sign long long>>>>
__GW_TRANSFORM(make_signed, __GW_OF_SIZE(signed))
__GW_TRANSFORM(make_unsigned, __GW_OF_SIZE(unsigned))

}
