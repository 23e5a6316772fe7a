//@ __ld __st __cvta __is
// Loads and stores with a cache hint, and the conversions between address spaces.

#define __GW_SPACE(space, Space)                                                           \
  __GW_ASM1(__cvta_generic_to_##space, "cvta.to." __GW_PTX_##space ".u64", size_t, l, const void*, l) \
  __GW_ASM1(__cvta_##space##_to_generic, "cvta." __GW_PTX_##space ".u64", void*, l, size_t, l) \
  __GW_DEVICE unsigned __is##Space(const void* p) {                                        \
    unsigned is;                                                                           \
    asm("{ .reg .pred %%is; isspacep." __GW_PTX_##space " %%is, %1; selp.u32 %0, 1, 0, %%is; }" \
        : "=r"(is) : "l"(p));                                                              \
    return is;                                                                             \
  }
#define __GW_PTX_global "global"
#define __GW_PTX_shared "shared"
#define __GW_PTX_constant "const"
#define __GW_PTX_local "local"
__GW_SPACE(global, Global)
__GW_SPACE(shared, Shared)
__GW_SPACE(constant, Constant)
__GW_SPACE(local, Local)

// A value of any type moves as one access of its whole size, so its alignment is checked as a GPU
// checks it.
template <size_t bytes> struct __gw_bits;
template <> struct __gw_bits<1> { unsigned char a; };
template <> struct __gw_bits<2> { unsigned short a; };
template <> struct __gw_bits<4> { unsigned a; };
template <> struct __gw_bits<8> { unsigned long long a; };
template <> struct __gw_bits<16> { unsigned long long a, b; };
template <class T> struct __gw_same { typedef T type; };

#define __GW_LOAD(name, text)                                                                   \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<1>& x) {                                      \
    unsigned wide;                                                                              \
    asm volatile(text ".u8 %0, [%1];" : "=r"(wide) : "l"(p) : "memory");                        \
    x.a = wide;                                                                                 \
  }                                                                                             \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<2>& x) {                                      \
    asm volatile(text ".u16 %0, [%1];" : "=h"(x.a) : "l"(p) : "memory");                        \
  }                                                                                             \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<4>& x) {                                      \
    asm volatile(text ".u32 %0, [%1];" : "=r"(x.a) : "l"(p) : "memory");                        \
  }                                                                                             \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<8>& x) {                                      \
    asm volatile(text ".u64 %0, [%1];" : "=l"(x.a) : "l"(p) : "memory");                        \
  }                                                                                             \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<16>& x) {                                     \
    asm volatile(text ".v2.u64 {%0, %1}, [%2];" : "=l"(x.a), "=l"(x.b) : "l"(p) : "memory");    \
  }                                                                                             \
  template <class T> __GW_DEVICE T name(const T* p) {                                           \
    __gw_bits<sizeof(T)> bits;                                                                  \
    __gw##name(__cvta_generic_to_global(p), bits);                                              \
    return __builtin_bit_cast(T, bits);                                                         \
  }
__GW_LOAD(__ldg, "ld.global.nc")
__GW_LOAD(__ldca, "ld.global.ca")
__GW_LOAD(__ldcg, "ld.global.cg")
__GW_LOAD(__ldcs, "ld.global.cs")
__GW_LOAD(__ldlu, "ld.global.lu")
__GW_LOAD(__ldcv, "ld.global.cv")

#define __GW_STORE(name, text)                                                                  \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<1> x) {                                       \
    asm volatile(text ".u8 [%0], %1;" ::"l"(p), "r"((unsigned)x.a) : "memory");                 \
  }                                                                                             \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<2> x) {                                       \
    asm volatile(text ".u16 [%0], %1;" ::"l"(p), "h"(x.a) : "memory");                          \
  }                                                                                             \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<4> x) {                                       \
    asm volatile(text ".u32 [%0], %1;" ::"l"(p), "r"(x.a) : "memory");                          \
  }                                                                                             \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<8> x) {                                       \
    asm volatile(text ".u64 [%0], %1;" ::"l"(p), "l"(x.a) : "memory");                          \
  }                                                                                             \
  __GW_DEVICE void __gw##name(size_t p, __gw_bits<16> x) {                                      \
    asm volatile(text ".v2.u64 [%0], {%1, %2};" ::"l"(p), "l"(x.a), "l"(x.b) : "memory");       \
  }                                                                                             \
  template <class T> __GW_DEVICE void name(T* p, typename __gw_same<T>::type x) {               \
    __gw##name(__cvta_generic_to_global(p), __builtin_bit_cast(__gw_bits<sizeof(T)>, x));       \
  }
__GW_STORE(__stwb, "st.global.wb")
__GW_STORE(__stcg, "st.global.cg")
__GW_STORE(__stcs, "st.global.cs")
__GW_STORE(__stwt, "st.global.wt")
