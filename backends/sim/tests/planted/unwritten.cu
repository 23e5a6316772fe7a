// Uses of global, shared and local memory that was never written.
#include "common.h"

KERNEL sum_into_an_output_never_zeroed(int* out, const int* x, int columns) {
  int row = threadIdx.x;
#if !BUG
  out[row] = 0;
#endif
  for (int i = 0; i < columns; i++) out[row] += x[row * columns + i];  // finding: sum_into_an_output_never_zeroed
}

KERNEL atomic_on_a_counter_never_zeroed(int* count) {
#if !BUG
  if (threadIdx.x == 0) *count = 0;
  __syncthreads();
#endif
  atomicAdd(count, 1);  // finding: atomic_on_a_counter_never_zeroed
}

KERNEL cache_read_past_its_position(int* out, const int* cache, int filled, int capacity) {
#if BUG
  int end = capacity;
#else
  int end = filled;
#endif
  int best = 0;
  for (int i = 0; i < end; i++) best = max(best, cache[i]);  // finding: cache_read_past_its_position
  out[threadIdx.x] = best;
}

KERNEL index_from_an_unfilled_list(int* out, const int* order, const int* x, int filled) {
#if BUG
  int slot = threadIdx.x;
#else
  int slot = threadIdx.x % filled;
#endif
  int index = order[slot];  // finding: index_from_an_unfilled_list
  out[threadIdx.x] = x[index];
}

// The bug is the launch's: it rounds the number of blocks down. `next_layer` runs after it.
KERNEL grid_too_small(int* out, int n) {
  if (global_id() < n) out[global_id()] = global_id();
}

KERNEL next_layer(int* x, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = 3 * x[i];  // finding: grid_too_small
}

KERNEL reduction_over_an_unfilled_tail(int* out, const int* x, int n) {
  __shared__ int values[64];
#if BUG
  if (threadIdx.x < n) values[threadIdx.x] = x[threadIdx.x];
#else
  values[threadIdx.x] = threadIdx.x < n ? x[threadIdx.x] : 0;
#endif
  for (int half = 32; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) values[threadIdx.x] += values[threadIdx.x + half];  // finding: reduction_over_an_unfilled_tail
  }
  if (threadIdx.x == 0) *out = values[0];
}

KERNEL shared_bins_partly_zeroed(int* out, const int* x) {
  __shared__ int bins[64];
#if BUG
  bins[threadIdx.x] = 0;
#else
  for (int i = threadIdx.x; i < 64; i += blockDim.x) bins[i] = 0;
#endif
  __syncthreads();
  atomicAdd(&bins[2 * x[threadIdx.x]], 1);  // finding: shared_bins_partly_zeroed
  __syncthreads();
  out[threadIdx.x] = bins[2 * threadIdx.x];
}

KERNEL only_the_first_block_sets_its_shared_scale(int* out, const int* x) {
  extern __shared__ int scale[];
#if BUG
  if (global_id() == 0) scale[0] = x[3];
#else
  if (threadIdx.x == 0) scale[0] = x[3];
#endif
  __syncthreads();
  out[global_id()] = scale[0] * global_id();  // finding: only_the_first_block_sets_its_shared_scale
}

KERNEL slots_of_absent_warps_are_summed(int* out) {
  __shared__ int sums[32];
  int lane = threadIdx.x % 32, warps = blockDim.x / 32;
  if (lane == 0) sums[threadIdx.x / 32] = 10;
  __syncthreads();
#if BUG
  int mine = sums[lane];  // finding: slots_of_absent_warps_are_summed
#else
  int mine = lane < warps ? sums[lane] : 0;
#endif
  for (int reach = 16; reach > 0; reach /= 2) mine += __shfl_xor_sync(ALL_LANES, mine, reach);
  out[threadIdx.x] = mine;
}

KERNEL accumulator_with_no_first_value(int* out, const int* x, int n) {
#if BUG
  int sum;
#else
  int sum = 0;
#endif
  for (int i = 0; i < n; i++) sum += x[i];  // finding: accumulator_with_no_first_value
  out[threadIdx.x] = sum;
}

KERNEL flag_set_on_one_path(int* out, const int* x) {
  bool is_large;
  if (x[threadIdx.x] > 15) is_large = true;
#if !BUG
  else is_large = false;
#endif
  out[threadIdx.x] = 0;
  if (is_large) out[threadIdx.x] = 1;  // finding: flag_set_on_one_path
}

struct Range { int start, step; };
__device__ int nth(const Range& range, int n) {
  return range.start + n * range.step;  // finding: field_left_unset
}

KERNEL field_left_unset(int* out) {
  Range range;
  range.start = 5;
#if !BUG
  range.step = 2;
#endif
  out[threadIdx.x] = nth(range, threadIdx.x);
}

KERNEL local_array_partly_filled(int* out, const int* x, int n) {
#if BUG
  int best[16];
#else
  int best[16] = {};
#endif
  for (int i = 0; i < n; i++) best[i] = x[i];
  out[threadIdx.x] = best[threadIdx.x % 16] * 2;  // finding: local_array_partly_filled
}
