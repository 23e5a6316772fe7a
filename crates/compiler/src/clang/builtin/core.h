// What every source gets: the qualifiers, the built-in variables, barriers and fences.

#define __CUDACC__ 1
// A GPU runs these sources through NVRTC, so they take the same side of their `#if`s here.
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 0
#define __CUDACC_VER_BUILD__ 0

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __forceinline__ __inline__ __attribute__((always_inline))
#define __inline_hint__ __inline__
#if __clang_major__ < 15  // It is a keyword since.
#define __noinline__ __attribute__((noinline))
#endif
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __maxnreg__(registers)
#define __grid_constant__
#define __device_builtin__

// A function with no debug information takes the line of its call once it is inlined. That is how
// a finding names the user's line, with or without optimisation.
#define __GW_INLINE __inline__ __attribute__((always_inline, nodebug))
#define __GW_DEVICE static __device__ __GW_INLINE
#define __GW_MEMBER __host__ __device__ __GW_INLINE
#define __GW_ANYWHERE static __GW_MEMBER

// A function that is one instruction with no side effect. `r`, `a`, `b` and `c` are the register
// constraints of its result and its arguments.
#define __GW_ASM1(name, text, R, r, A, a) \
  __GW_DEVICE R name(A x) { R y; asm(text " %0, %1;" : "=" #r(y) : #a(x)); return y; }
#define __GW_ASM2(name, text, R, r, A, a, B, b)       \
  __GW_DEVICE R name(A x, B y) {                      \
    R z;                                              \
    asm(text " %0, %1, %2;" : "=" #r(z) : #a(x), #b(y)); \
    return z;                                         \
  }
#define __GW_ASM3(name, text, R, r, A, a, B, b, C, c)            \
  __GW_DEVICE R name(A x, B y, C z) {                            \
    R w;                                                         \
    asm(text " %0, %1, %2, %3;" : "=" #r(w) : #a(x), #b(y), #c(z)); \
    return w;                                                    \
  }

#ifdef __GW_FLUSH_SUBNORMALS
#define __GW_FTZ ".ftz"
#else
#define __GW_FTZ ""
#endif

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef long clock_t;
#define NULL __null

struct uint3 { unsigned x, y, z; };
struct dim3 {
  unsigned x, y, z;
  __GW_MEMBER constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  __GW_MEMBER constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  __GW_MEMBER constexpr operator uint3() const { return uint3{x, y, z}; }
};

// These are objects and not macros, since host code often has variables of the same names.
#define __GW_AXIS(reg, axis)                                 \
  __declspec(property(get = __get_##axis)) unsigned axis; \
  __GW_DEVICE unsigned __get_##axis() { return __nvvm_read_ptx_sreg_##reg##_##axis(); }
#define __GW_VARIABLE(name, reg)                                                        \
  struct __gw_##name {                                                                  \
    __GW_AXIS(reg, x) __GW_AXIS(reg, y) __GW_AXIS(reg, z)                               \
    __device__ __GW_INLINE operator uint3() const { return uint3{x, y, z}; }            \
    __device__ __GW_INLINE operator dim3() const { return dim3(x, y, z); }              \
  };                                                                                    \
  static constexpr __gw_##name name{};
__GW_VARIABLE(threadIdx, tid)
__GW_VARIABLE(blockIdx, ctaid)
__GW_VARIABLE(blockDim, ntid)
__GW_VARIABLE(gridDim, nctaid)
static constexpr int warpSize = 32;

// clang 14 moves the accesses of a shared variable across its own barriers, and not across these.
#define __syncthreads __gw_syncthreads
__GW_DEVICE void __syncthreads() { asm volatile("bar.sync 0;" ::: "memory"); }
__GW_DEVICE void __syncwarp(unsigned mask = ~0u) {
  asm volatile("bar.warp.sync %0;" ::"r"(mask) : "memory");
}
#define __GW_VOTING_BARRIER(name, text)                                         \
  __GW_DEVICE int name(int vote) {                                              \
    int all;                                                                    \
    asm volatile("{ .reg .pred %%vote, %%all; setp.ne.u32 %%vote, %1, 0; " text " }"  \
                 : "=r"(all) : "r"(vote) : "memory");                           \
    return all;                                                                 \
  }
__GW_VOTING_BARRIER(__syncthreads_count, "bar.red.popc.u32 %0, 0, %%vote;")
__GW_VOTING_BARRIER(__syncthreads_and, "bar.red.and.pred %%all, 0, %%vote; selp.u32 %0, 1, 0, %%all;")
__GW_VOTING_BARRIER(__syncthreads_or, "bar.red.or.pred %%all, 0, %%vote; selp.u32 %0, 1, 0, %%all;")
__GW_DEVICE void __threadfence_block() { asm volatile("membar.cta;" ::: "memory"); }
__GW_DEVICE void __threadfence() { asm volatile("membar.gl;" ::: "memory"); }
__GW_DEVICE void __threadfence_system() { asm volatile("membar.sys;" ::: "memory"); }

__GW_ANYWHERE void __trap() { asm volatile("trap;" ::: "memory"); }
__GW_DEVICE void __brkpt() { asm volatile("brkpt;"); }
__GW_DEVICE void __nanosleep(unsigned ns) { asm volatile("nanosleep.u32 %0;" ::"r"(ns)); }
__GW_ANYWHERE clock_t clock() { return __nvvm_read_ptx_sreg_clock(); }
__GW_DEVICE long long clock64() { return __nvvm_read_ptx_sreg_clock64(); }

// Before sm_90 a kernel starts only when the one before it has ended, so there is no wait.
__GW_DEVICE void cudaGridDependencySynchronize() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
__GW_DEVICE void cudaTriggerProgrammaticLaunchCompletion() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

#define __GW_BITS(name, To, From) \
  __GW_DEVICE To name(From x) { return __builtin_bit_cast(To, x); }
__GW_BITS(__float_as_int, int, float)
__GW_BITS(__float_as_uint, unsigned, float)
__GW_BITS(__int_as_float, float, int)
__GW_BITS(__uint_as_float, float, unsigned)
__GW_BITS(__double_as_longlong, long long, double)
__GW_BITS(__longlong_as_double, double, long long)

extern "C" {
__host__ __device__ int printf(const char*, ...);
__host__ __device__ void* malloc(size_t);
__host__ __device__ void free(void*);
__host__ __device__ void __assertfail(const char*, const char*, unsigned, const char*, size_t);
}
__GW_ANYWHERE void* memcpy(void* to, const void* from, size_t bytes) {
  return __builtin_memcpy(to, from, bytes);
}
__GW_ANYWHERE void* memset(void* to, int byte, size_t bytes) {
  return __builtin_memset(to, byte, bytes);
}
__GW_MEMBER void* operator new(size_t, void* place) noexcept { return place; }
__GW_MEMBER void* operator new[](size_t, void* place) noexcept { return place; }
