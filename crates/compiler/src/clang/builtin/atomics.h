//@ atomic
// The atomic functions, each for the block, the device and the system.

#define __GW_ATOMIC_IN(name, text, T, r)                                              \
  __GW_DEVICE T name(T* p, T x) {                                                     \
    T old;                                                                            \
    asm volatile(text " %0, [%1], %2;" : "=" #r(old) : "l"(p), #r(x) : "memory");     \
    return old;                                                                       \
  }
#define __GW_CAS_IN(name, text, T, r)                                                 \
  __GW_DEVICE T name(T* p, T expected, T x) {                                         \
    T old;                                                                            \
    asm volatile(text " %0, [%1], %2, %3;"                                            \
                 : "=" #r(old) : "l"(p), #r(expected), #r(x) : "memory");             \
    return old;                                                                       \
  }
#define __GW_SCOPES(define, name, op, T, r) \
  define(name, "atom." op, T, r) define(name##_block, "atom.cta." op, T, r) \
  define(name##_system, "atom.sys." op, T, r)
#define __GW_ATOMIC(name, op, T, r) __GW_SCOPES(__GW_ATOMIC_IN, name, op, T, r)
#define __GW_ATOMIC_BITS(name, op)                                                  \
  __GW_ATOMIC(name, op ".b32", int, r) __GW_ATOMIC(name, op ".b32", unsigned, r)    \
  __GW_ATOMIC(name, op ".b64", unsigned long long, l)
#define __GW_ATOMIC_INTEGERS(name, op)                                              \
  __GW_ATOMIC(name, op ".s32", int, r) __GW_ATOMIC(name, op ".u32", unsigned, r)    \
  __GW_ATOMIC(name, op ".u64", unsigned long long, l)

__GW_ATOMIC_INTEGERS(atomicAdd, "add")
__GW_ATOMIC(atomicAdd, "add.f32", float, f)
__GW_ATOMIC(atomicAdd, "add.f64", double, d)
__GW_ATOMIC_INTEGERS(atomicMin, "min")
__GW_ATOMIC(atomicMin, "min.s64", long long, l)
__GW_ATOMIC_INTEGERS(atomicMax, "max")
__GW_ATOMIC(atomicMax, "max.s64", long long, l)
__GW_ATOMIC(atomicInc, "inc.u32", unsigned, r)
__GW_ATOMIC(atomicDec, "dec.u32", unsigned, r)
__GW_ATOMIC_BITS(atomicExch, "exch")
__GW_ATOMIC(atomicExch, "exch.b32", float, f)
__GW_ATOMIC_BITS(atomicAnd, "and")
__GW_ATOMIC(atomicAnd, "and.b64", long long, l)
__GW_ATOMIC_BITS(atomicOr, "or")
__GW_ATOMIC(atomicOr, "or.b64", long long, l)
__GW_ATOMIC_BITS(atomicXor, "xor")
__GW_ATOMIC(atomicXor, "xor.b64", long long, l)
__GW_SCOPES(__GW_CAS_IN, atomicCAS, "cas.b16", unsigned short, h)
__GW_SCOPES(__GW_CAS_IN, atomicCAS, "cas.b32", int, r)
__GW_SCOPES(__GW_CAS_IN, atomicCAS, "cas.b32", unsigned, r)
__GW_SCOPES(__GW_CAS_IN, atomicCAS, "cas.b64", unsigned long long, l)

#define __GW_SUBTRACT(scope)                                                               \
  __GW_DEVICE int atomicSub##scope(int* p, int x) { return atomicAdd##scope(p, (int)(0u - x)); } \
  __GW_DEVICE unsigned atomicSub##scope(unsigned* p, unsigned x) { return atomicAdd##scope(p, -x); }
__GW_SUBTRACT()
__GW_SUBTRACT(_block)
__GW_SUBTRACT(_system)
