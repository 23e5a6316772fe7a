/* What the kernels share. BLOCK, PACK, Weight and widen are defined before it. */

/* Copying one of these compiles to 16-byte loads. */
typedef struct __attribute__((aligned(16))) { Weight at[PACK]; } WeightPack;
typedef struct __attribute__((aligned(16))) { float at[PACK]; } FloatPack;

GW_FUNCTION float dot_packs(WeightPack w, FloatPack x) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < PACK; i++) sum += widen(w.at[i]) * x.at[i];
  return sum;
}

#define ADD(a, b) ((a) + (b))

/* Combines `value` over the block, for every thread. `shared` is a shared array of BLOCK. */
#define REDUCE(value, combine, shared)                                               \
  do {                                                                               \
    gw_u32 me = GW_THREAD_ID(0);                                                     \
    shared[me] = value;                                                              \
    GW_BARRIER();                                                                    \
    for (gw_u32 reach = BLOCK / 2; reach > 0; reach /= 2) {                          \
      if (me < reach) shared[me] = combine(shared[me], shared[me + reach]);          \
      GW_BARRIER();                                                                  \
    }                                                                                \
    value = shared[0];                                                               \
    GW_BARRIER();                                                                    \
  } while (0)
