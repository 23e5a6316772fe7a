// The small parts of `<utility>` and `<algorithm>`.
#pragma once
#include <type_traits>

namespace std {

template <class _T> __GW_MEMBER constexpr remove_reference_t<_T>&& move(_T&& __x) noexcept {
  return static_cast<remove_reference_t<_T>&&>(__x);
}
template <class _T> __GW_MEMBER constexpr _T&& forward(remove_reference_t<_T>& __x) noexcept {
  return static_cast<_T&&>(__x);
}
template <class _T> __GW_MEMBER void swap(_T& __x, _T& __y) {
  _T __old = std::move(__x);
  __x = std::move(__y);
  __y = std::move(__old);
}
template <class _T> __GW_MEMBER constexpr const _T& min(const _T& __x, const _T& __y) {
  return __y < __x ? __y : __x;
}
template <class _T> __GW_MEMBER constexpr const _T& max(const _T& __x, const _T& __y) {
  return __x < __y ? __y : __x;
}
template <class _T>
__GW_MEMBER constexpr const _T& clamp(const _T& __x, const _T& __low, const _T& __high) {
  return __x < __low ? __low : __high < __x ? __high : __x;
}

template <class _T, class _U> struct pair { _T first; _U second; };
template <class _T, class _U> __GW_MEMBER constexpr pair<_T, _U> make_pair(_T __x, _U __y) {
  return {__x, __y};
}

template <class _T, _T... __i> struct integer_sequence {
  __GW_ANYWHERE constexpr size_t size() { return sizeof...(__i); }
};
template <size_t... __i> using index_sequence = integer_sequence<size_t, __i...>;
template <class _T, _T __n> using make_integer_sequence = __make_integer_seq<integer_sequence, _T, __n>;
template <size_t __n> using make_index_sequence = make_integer_sequence<size_t, __n>;

}
