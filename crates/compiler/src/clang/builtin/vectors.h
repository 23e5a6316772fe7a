//@ char1 char2 char3 char4 uchar short1 short2 short3 short4 ushort int1 int2 int3 int4 uint1 uint2
//@ uint4 long1 long2 long3 long4 ulong longlong float1 float2 float3 float4 double1 double2 double3
//@ double4 make_
// The vector types. Those of two and four elements are aligned to their size, up to 16 bytes.

#define __GW_VECTOR3(name, T) struct name##3 { T x, y, z; };
#define __GW_VECTORS(name, T)                                                             \
  struct name##1 { T x; };                                                                \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; };                                    \
  struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };         \
  __GW_ANYWHERE constexpr name##1 make_##name##1(T x) { return {x}; }                     \
  __GW_ANYWHERE constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }             \
  __GW_ANYWHERE constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }     \
  __GW_ANYWHERE constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define __GW_ALL_VECTORS(name, T) __GW_VECTOR3(name, T) __GW_VECTORS(name, T)

__GW_ALL_VECTORS(char, signed char)
__GW_ALL_VECTORS(uchar, unsigned char)
__GW_ALL_VECTORS(short, short)
__GW_ALL_VECTORS(ushort, unsigned short)
__GW_ALL_VECTORS(int, int)
__GW_VECTORS(uint, unsigned)
__GW_ALL_VECTORS(long, long)
__GW_ALL_VECTORS(ulong, unsigned long)
__GW_ALL_VECTORS(longlong, long long)
__GW_ALL_VECTORS(ulonglong, unsigned long long)
__GW_ALL_VECTORS(float, float)
__GW_ALL_VECTORS(double, double)

// CUDA 13 has the vectors of 32 bytes with either alignment.
#define __GW_WIDE_VECTOR(name, T, bytes)                                                    \
  struct __align__(bytes) name##4_##bytes##a { T x, y, z, w; };                             \
  __GW_ANYWHERE constexpr name##4_##bytes##a make_##name##4_##bytes##a(T x, T y, T z, T w) { \
    return {x, y, z, w};                                                                    \
  }
#define __GW_WIDE_VECTORS(name, T) __GW_WIDE_VECTOR(name, T, 16) __GW_WIDE_VECTOR(name, T, 32)
__GW_WIDE_VECTORS(long, long)
__GW_WIDE_VECTORS(ulong, unsigned long)
__GW_WIDE_VECTORS(longlong, long long)
__GW_WIDE_VECTORS(ulonglong, unsigned long long)
__GW_WIDE_VECTORS(double, double)
