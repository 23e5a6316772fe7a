/* The parts of the prelude that a kernel gets only if it names them. A line that starts with `//@`
   begins a part: it gives the part's name, and then the earlier parts that it needs.

   Each public name is a function-like macro, so a variable of the same name is left alone. */

//@ gw_impl_overload
#ifdef __OPENCL_VERSION__
#define GW_IMPL_OVERLOAD static inline __attribute__((overloadable))
#else
#define GW_IMPL_OVERLOAD GW_FUNCTION
#endif

//@ GW_DYNAMIC_SHARED
#define GW_DYNAMIC_SHARED(T) ((GW_LOCAL T*)gw_dynamic_shared)

//@ gw_impl_atomic gw_impl_overload
/* OpenCL C 1.2 has no variadic macros, so every `define` takes a space and three more arguments. */
#ifdef __OPENCL_VERSION__
#define GW_IMPL_PICK(opencl, cuda) opencl
#define GW_IMPL_SPACES(define, T, name, how) \
  define(volatile __global, T, name, how) define(volatile __local, T, name, how)
#else
#define GW_IMPL_PICK(opencl, cuda) cuda
#define GW_IMPL_SPACES(define, T, name, how) define(GW_GLOBAL, T, name, how)
#endif
#define GW_IMPL_ATOMIC(space, T, name, call) \
  GW_IMPL_OVERLOAD T name(space T* p, T x) { return call(p, x); }
#define GW_IMPL_INTEGER_ATOMIC(name, opencl, cuda)                         \
  GW_IMPL_SPACES(GW_IMPL_ATOMIC, gw_i32, name, GW_IMPL_PICK(opencl, cuda)) \
  GW_IMPL_SPACES(GW_IMPL_ATOMIC, gw_u32, name, GW_IMPL_PICK(opencl, cuda))
#define GW_IMPL_CAS(space, T, name, call) \
  GW_IMPL_OVERLOAD T name(space T* p, T expected, T x) { return call(p, expected, x); }
GW_IMPL_SPACES(GW_IMPL_CAS, gw_i32, gw_impl_atomic_cas, GW_IMPL_PICK(atomic_cmpxchg, atomicCAS))
GW_IMPL_SPACES(GW_IMPL_CAS, gw_u32, gw_impl_atomic_cas, GW_IMPL_PICK(atomic_cmpxchg, atomicCAS))
/* The loop compares bits, so that a NaN ends it too. Its first guess is zero, because a plain load
   would race with other threads. */
#define GW_IMPL_FLOAT_ATOMIC(space, T, name, result)                           \
  GW_IMPL_OVERLOAD T name(space T* p, T x) {                                   \
    gw_u32 guess, seen = 0;                                                    \
    do {                                                                       \
      T old = gw_f32_from_bits(guess = seen);                                  \
      seen = gw_impl_atomic_cas((space gw_u32*)p, guess, gw_f32_bits(result)); \
    } while (seen != guess);                                                   \
    return gw_f32_from_bits(seen);                                             \
  }

//@ gw_atomic_cas gw_impl_atomic
#define gw_atomic_cas(p, expected, x) gw_impl_atomic_cas(p, expected, x)

//@ gw_atomic_add gw_impl_atomic
GW_IMPL_INTEGER_ATOMIC(gw_impl_atomic_add, atomic_add, atomicAdd)
#ifdef __OPENCL_VERSION__
GW_IMPL_SPACES(GW_IMPL_FLOAT_ATOMIC, float, gw_impl_atomic_add, old + x)
#else
GW_IMPL_SPACES(GW_IMPL_ATOMIC, float, gw_impl_atomic_add, atomicAdd)
#endif
#define gw_atomic_add(p, x) gw_impl_atomic_add(p, x)

//@ gw_atomic_min gw_impl_atomic
GW_IMPL_INTEGER_ATOMIC(gw_impl_atomic_min, atomic_min, atomicMin)
GW_IMPL_SPACES(GW_IMPL_FLOAT_ATOMIC, float, gw_impl_atomic_min, x < old || old != old ? x : old)
#define gw_atomic_min(p, x) gw_impl_atomic_min(p, x)

//@ gw_atomic_max gw_impl_atomic
GW_IMPL_INTEGER_ATOMIC(gw_impl_atomic_max, atomic_max, atomicMax)
GW_IMPL_SPACES(GW_IMPL_FLOAT_ATOMIC, float, gw_impl_atomic_max, x > old || old != old ? x : old)
#define gw_atomic_max(p, x) gw_impl_atomic_max(p, x)

//@ gw_atomic_exchange gw_impl_atomic
GW_IMPL_INTEGER_ATOMIC(gw_impl_atomic_exchange, atomic_xchg, atomicExch)
GW_IMPL_SPACES(GW_IMPL_ATOMIC, float, gw_impl_atomic_exchange, GW_IMPL_PICK(atomic_xchg, atomicExch))
#define gw_atomic_exchange(p, x) gw_impl_atomic_exchange(p, x)

//@ gw_atomic_and gw_impl_atomic
GW_IMPL_INTEGER_ATOMIC(gw_impl_atomic_and, atomic_and, atomicAnd)
#define gw_atomic_and(p, x) gw_impl_atomic_and(p, x)

//@ gw_atomic_or gw_impl_atomic
GW_IMPL_INTEGER_ATOMIC(gw_impl_atomic_or, atomic_or, atomicOr)
#define gw_atomic_or(p, x) gw_impl_atomic_or(p, x)

//@ gw_atomic_xor gw_impl_atomic
GW_IMPL_INTEGER_ATOMIC(gw_impl_atomic_xor, atomic_xor, atomicXor)
#define gw_atomic_xor(p, x) gw_impl_atomic_xor(p, x)

//@ gw_impl_reduce gw_impl_overload
GW_FUNCTION gw_u32 gw_impl_threads(void) {
  return GW_BLOCK_SIZE(0) * GW_BLOCK_SIZE(1) * GW_BLOCK_SIZE(2);
}
GW_FUNCTION gw_u32 gw_impl_thread(void) {
  return (GW_THREAD_ID(2) * GW_BLOCK_SIZE(1) + GW_THREAD_ID(1)) * GW_BLOCK_SIZE(0) + GW_THREAD_ID(0);
}
/* In both versions the last barrier frees the scratch for the next call. */
#ifdef __OPENCL_VERSION__
/* OpenCL C 1.2 has no shuffles. The threads fold into 256 slots, those into 16, and those into one. */
#define GW_IMPL_SLOTS 256
#define GW_IMPL_REDUCE(T, name, combine)                                           \
  GW_IMPL_OVERLOAD T name(T x, GW_LOCAL gw_u64* scratch) {                         \
    GW_LOCAL T* slots = (GW_LOCAL T*)scratch;                                      \
    gw_u32 me = gw_impl_thread(), threads = gw_impl_threads();                     \
    gw_u32 used = threads < GW_IMPL_SLOTS ? threads : GW_IMPL_SLOTS, first = 0;    \
    do {                                                                           \
      gw_u32 slot = me - first;                                                    \
      if (slot < GW_IMPL_SLOTS) slots[slot] = first ? combine(slots[slot], x) : x; \
      GW_BARRIER();                                                                \
    } while ((first += GW_IMPL_SLOTS) < threads);                                  \
    if (me < 16)                                                                   \
      for (gw_u32 i = me + 16; i < used; i += 16) slots[me] = combine(slots[me], slots[i]); \
    GW_BARRIER();                                                                  \
    T all = slots[0];                                                              \
    for (gw_u32 i = 1; i < 16 && i < used; i++) all = combine(all, slots[i]);      \
    GW_BARRIER();                                                                  \
    return all;                                                                    \
  }
#else
/* Each warp folds by shuffles into one slot. The last warp may be short, and AMD's may have 64 lanes. */
#define GW_IMPL_SLOTS 32
#if defined(__HIP__) || defined(__HIPCC_RTC__)
#define GW_IMPL_WARP ((gw_u32)warpSize)
#define GW_IMPL_SHUFFLE(x, reach, lanes) __shfl_down(x, reach)
#else
#define GW_IMPL_WARP 32u
#define GW_IMPL_SHUFFLE(x, reach, lanes) __shfl_down_sync(0xffffffffu >> (32 - lanes), x, reach)
#endif
#define GW_IMPL_REDUCE(T, name, combine)                                              \
  GW_IMPL_OVERLOAD T name(T x, gw_u64* scratch) {                                     \
    T* slots = (T*)scratch;                                                           \
    gw_u32 me = gw_impl_thread(), threads = gw_impl_threads();                        \
    gw_u32 lane = me % GW_IMPL_WARP, left = threads - (me - lane);                    \
    gw_u32 lanes = left < GW_IMPL_WARP ? left : GW_IMPL_WARP;                         \
    for (gw_u32 reach = GW_IMPL_WARP / 2; reach > 0; reach /= 2) {                    \
      T other = GW_IMPL_SHUFFLE(x, reach, lanes);                                     \
      if (lane + reach < lanes) x = combine(x, other);                                \
    }                                                                                 \
    if (lane == 0) slots[me / GW_IMPL_WARP] = x;                                      \
    GW_BARRIER();                                                                     \
    T all = slots[0];                                                                 \
    gw_u32 used = (threads + GW_IMPL_WARP - 1) / GW_IMPL_WARP;                        \
    for (gw_u32 i = 1; i < used; i++) all = combine(all, slots[i]);                   \
    GW_BARRIER();                                                                     \
    return all;                                                                       \
  }
#endif
#if defined(__OPENCL_VERSION__) && !defined(cl_khr_fp64)
#define GW_IMPL_REDUCE_DOUBLE(name, combine)
#else
#define GW_IMPL_REDUCE_DOUBLE(name, combine) GW_IMPL_REDUCE(double, name, combine)
#endif
#define GW_IMPL_REDUCE_ALL(name, floats, signeds, unsigneds)                     \
  GW_IMPL_REDUCE(float, name, floats) GW_IMPL_REDUCE_DOUBLE(name, floats)        \
  GW_IMPL_REDUCE(gw_i32, name, signeds) GW_IMPL_REDUCE(gw_u32, name, unsigneds) \
  GW_IMPL_REDUCE(gw_i64, name, signeds) GW_IMPL_REDUCE(gw_u64, name, unsigneds)

//@ gw_block_sum gw_impl_reduce
#define GW_IMPL_ADD(a, b) ((a) + (b))
/* Signed overflow is undefined, and unsigned sums wrap. */
#define GW_IMPL_WRAPPING_ADD(a, b) ((gw_i64)((gw_u64)(a) + (gw_u64)(b)))
GW_IMPL_REDUCE_ALL(gw_impl_block_sum, GW_IMPL_ADD, GW_IMPL_WRAPPING_ADD, GW_IMPL_ADD)
#define gw_block_sum(x) gw_impl_block_sum(x, gw_scratch)

//@ gw_block_max gw_impl_reduce
#define GW_IMPL_MAX(a, b) ((b) > (a) || (a) != (a) ? (b) : (a))
GW_IMPL_REDUCE_ALL(gw_impl_block_max, GW_IMPL_MAX, GW_IMPL_MAX, GW_IMPL_MAX)
#define gw_block_max(x) gw_impl_block_max(x, gw_scratch)

//@ gw_block_min gw_impl_reduce
#define GW_IMPL_MIN(a, b) ((b) < (a) || (a) != (a) ? (b) : (a))
GW_IMPL_REDUCE_ALL(gw_impl_block_min, GW_IMPL_MIN, GW_IMPL_MIN, GW_IMPL_MIN)
#define gw_block_min(x) gw_impl_block_min(x, gw_scratch)
