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
