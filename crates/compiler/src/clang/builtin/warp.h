//@ __shfl __all __any __uni __ballot __activemask __match __reduce
// The functions that the threads of a warp run together.

__GW_DEVICE unsigned __activemask() {
  unsigned mask;
  asm volatile("activemask.b32 %0;" : "=r"(mask));
  return mask;
}
__GW_DEVICE int __all_sync(unsigned mask, int vote) { return __nvvm_vote_all_sync(mask, vote); }
__GW_DEVICE int __any_sync(unsigned mask, int vote) { return __nvvm_vote_any_sync(mask, vote); }
__GW_DEVICE int __uni_sync(unsigned mask, int vote) { return __nvvm_vote_uni_sync(mask, vote); }
__GW_DEVICE unsigned __ballot_sync(unsigned mask, int vote) {
  return __nvvm_vote_ballot_sync(mask, vote);
}

// The instruction's last operand holds the mask of a segment's lanes, and the lane to clamp to.
#define __GW_SHUFFLE_WIDE(name, Lane, T)                                          \
  __GW_DEVICE T name(unsigned mask, T x, Lane lane, int width = 32) {             \
    unsigned long long bits = __builtin_bit_cast(unsigned long long, x);          \
    unsigned long long low = name(mask, (unsigned)bits, lane, width);             \
    unsigned long long high = name(mask, (unsigned)(bits >> 32), lane, width);    \
    return __builtin_bit_cast(T, high << 32 | low);                               \
  }
#define __GW_SHUFFLE(name, Lane, T, instruction, clamp)                           \
  __GW_DEVICE T name(unsigned mask, T x, Lane lane, int width = 32) {             \
    return instruction(mask, x, lane, (32 - width) << 8 | clamp);                 \
  }
#define __GW_SHUFFLES(name, Lane, mode, clamp)                                    \
  __GW_SHUFFLE(name, Lane, int, __nvvm_shfl_sync_##mode##_i32, clamp)             \
  __GW_SHUFFLE(name, Lane, unsigned, __nvvm_shfl_sync_##mode##_i32, clamp)        \
  __GW_SHUFFLE(name, Lane, float, __nvvm_shfl_sync_##mode##_f32, clamp)           \
  __GW_SHUFFLE_WIDE(name, Lane, long) __GW_SHUFFLE_WIDE(name, Lane, unsigned long) \
  __GW_SHUFFLE_WIDE(name, Lane, long long) __GW_SHUFFLE_WIDE(name, Lane, double)  \
  __GW_SHUFFLE_WIDE(name, Lane, unsigned long long)
__GW_SHUFFLES(__shfl_sync, int, idx, 31)
__GW_SHUFFLES(__shfl_up_sync, unsigned, up, 0)
__GW_SHUFFLES(__shfl_down_sync, unsigned, down, 31)
__GW_SHUFFLES(__shfl_xor_sync, int, bfly, 31)

#define __GW_MATCH(T, Bits, type, r)                                                        \
  __GW_DEVICE unsigned __match_any_sync(unsigned mask, T x) {                               \
    unsigned same;                                                                          \
    asm volatile("match.any.sync." type " %0, %1, %2;"                                      \
                 : "=r"(same) : #r(__builtin_bit_cast(Bits, x)), "r"(mask));                \
    return same;                                                                            \
  }                                                                                         \
  __GW_DEVICE unsigned __match_all_sync(unsigned mask, T x, int* all) {                     \
    unsigned same;                                                                          \
    asm volatile("match.all.sync." type " %0, %1, %2;"                                      \
                 : "=r"(same) : #r(__builtin_bit_cast(Bits, x)), "r"(mask));                \
    *all = same != 0;                                                                       \
    return same;                                                                            \
  }
__GW_MATCH(int, int, "b32", r)
__GW_MATCH(unsigned, int, "b32", r)
__GW_MATCH(float, int, "b32", r)
__GW_MATCH(long, long long, "b64", l)
__GW_MATCH(unsigned long, long long, "b64", l)
__GW_MATCH(long long, long long, "b64", l)
__GW_MATCH(unsigned long long, long long, "b64", l)
__GW_MATCH(double, long long, "b64", l)

#define __GW_REDUCE(name, op, T)                                                            \
  __GW_DEVICE T name(unsigned mask, T x) {                                                  \
    T all;                                                                                  \
    asm volatile("redux.sync." op " %0, %1, %2;" : "=r"(all) : "r"(x), "r"(mask));          \
    return all;                                                                             \
  }
__GW_REDUCE(__reduce_add_sync, "add.s32", int)
__GW_REDUCE(__reduce_add_sync, "add.u32", unsigned)
__GW_REDUCE(__reduce_min_sync, "min.s32", int)
__GW_REDUCE(__reduce_min_sync, "min.u32", unsigned)
__GW_REDUCE(__reduce_max_sync, "max.s32", int)
__GW_REDUCE(__reduce_max_sync, "max.u32", unsigned)
__GW_REDUCE(__reduce_and_sync, "and.b32", unsigned)
__GW_REDUCE(__reduce_or_sync, "or.b32", unsigned)
__GW_REDUCE(__reduce_xor_sync, "xor.b32", unsigned)
