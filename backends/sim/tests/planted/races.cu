// Races in shared and global memory. A finding names both sides.
#include "common.h"
#include <cooperative_groups.h>

KERNEL no_barrier_after_filling_a_tile(int* out, const int* x) {
  __shared__ int tile[64];
  tile[threadIdx.x] = x[threadIdx.x];  // finding: no_barrier_after_filling_a_tile
#if !BUG
  __syncthreads();
#endif
  out[threadIdx.x] = tile[63 - threadIdx.x];  // finding: no_barrier_after_filling_a_tile
}

KERNEL no_barrier_before_refilling_a_tile(int* out, const int* x, int tiles) {
  __shared__ int tile[64];
  int sum = 0;
  for (int t = 0; t < tiles; t++) {
    tile[threadIdx.x] = x[t * 64 + threadIdx.x];  // finding: no_barrier_before_refilling_a_tile
    __syncthreads();
    sum += tile[63 - threadIdx.x];  // finding: no_barrier_before_refilling_a_tile
#if !BUG
    __syncthreads();
#endif
  }
  out[threadIdx.x] = sum;
}

KERNEL scan_in_place(int* out) {
  __shared__ int sums[64];
  int i = threadIdx.x;
  sums[i] = 1;
  for (int reach = 1; reach < blockDim.x; reach *= 2) {
    __syncthreads();
    int before = i >= reach ? sums[i - reach] : 0;  // finding: scan_in_place
#if !BUG
    __syncthreads();
#endif
    sums[i] += before;  // finding: scan_in_place
  }
  out[i] = sums[i];
}

KERNEL warp_assumed_to_run_in_step(int* out, const int* x) {
  __shared__ int values[32];
  values[threadIdx.x] = x[threadIdx.x];
  __syncwarp();
  for (int half = 16; half > 0; half /= 2) {
    if (threadIdx.x < half) values[threadIdx.x] += values[threadIdx.x + half];  // finding: warp_assumed_to_run_in_step
#if !BUG
    __syncwarp();
#endif
  }
  if (threadIdx.x == 0) *out = values[0];
}

// The code of before Volta. `volatile` orders nothing.
KERNEL volatile_in_place_of_syncwarp(int* out, const int* x) {
  __shared__ volatile int values[32];
  values[threadIdx.x] = x[threadIdx.x];  // finding: volatile_in_place_of_syncwarp
#if !BUG
  __syncwarp();
#endif
  out[threadIdx.x] = values[threadIdx.x ^ 1];  // finding: volatile_in_place_of_syncwarp
}

KERNEL syncwarp_between_warps(int* out, const int* x) {
  __shared__ int scale;
  if (threadIdx.x == 0) scale = x[3];  // finding: syncwarp_between_warps
#if BUG
  __syncwarp();
#else
  __syncthreads();
#endif
  out[threadIdx.x] = scale * threadIdx.x;  // finding: syncwarp_between_warps
}

KERNEL syncwarp_of_half_the_lanes(int* out) {
  __shared__ int values[32];
  values[threadIdx.x] = threadIdx.x;  // finding: syncwarp_of_half_the_lanes
#if BUG
  __syncwarp(threadIdx.x < 16 ? 0x0000ffff : 0xffff0000);
#else
  __syncwarp();
#endif
  out[threadIdx.x] = values[threadIdx.x ^ 16];  // finding: syncwarp_of_half_the_lanes
}

KERNEL shared_counter_with_no_atomic(int* out) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
#if BUG
  count++;  // finding: shared_counter_with_no_atomic
#else
  atomicAdd(&count, 1);
#endif
  __syncthreads();
  out[threadIdx.x] = count;
}

KERNEL total_read_before_all_have_added(int* out) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  atomicAdd(&count, 1);  // finding: total_read_before_all_have_added
#if !BUG
  __syncthreads();
#endif
  if (threadIdx.x == 0) *out = count;  // finding: total_read_before_all_have_added
}

KERNEL lanes_scatter_to_one_element(int* out, const int* x) {
  int value = x[threadIdx.x];
#if BUG
  out[value / 2] = value;  // finding: lanes_scatter_to_one_element
#else
  atomicMax(&out[value / 2], value);
#endif
}

KERNEL shift_in_place_within_a_warp(int* x) {
  int next = x[(threadIdx.x + 1) % 32];  // finding: shift_in_place_within_a_warp
#if !BUG
  __syncwarp();
#endif
  x[threadIdx.x] = next;  // finding: shift_in_place_within_a_warp
}

KERNEL warps_pass_values_through_global_memory(int* out, int* scratch) {
  scratch[threadIdx.x] = threadIdx.x + 1;  // finding: warps_pass_values_through_global_memory
#if BUG
  __threadfence_block();
#else
  __syncthreads();
#endif
  out[threadIdx.x] = scratch[threadIdx.x ^ 32];  // finding: warps_pass_values_through_global_memory
}

KERNEL neighbouring_bits_of_one_word(int* mask) {
  if (threadIdx.x % 32) return;
#if BUG
  *mask |= 1 << threadIdx.x / 32;  // finding: neighbouring_bits_of_one_word
#else
  atomicOr(mask, 1 << threadIdx.x / 32);
#endif
}

KERNEL blocks_add_with_no_atomic(int* total) {
  if (threadIdx.x) return;
#if BUG
  *total += blockIdx.x + 1;  // finding: blocks_add_with_no_atomic
#else
  atomicAdd(total, (int)blockIdx.x + 1);
#endif
}

KERNEL blocks_write_overlapping_tiles(int* out) {
#if BUG
  int first = blockIdx.x * (blockDim.x - 1);
#else
  int first = blockIdx.x * blockDim.x;
#endif
  out[first + threadIdx.x] = blockIdx.x;  // finding: blocks_write_overlapping_tiles
}

KERNEL block_barrier_in_place_of_a_grid_barrier(int* x) {
  int other = x[(global_id() + 32) % 64];  // finding: block_barrier_in_place_of_a_grid_barrier
#if BUG
  __syncthreads();
#else
  cooperative_groups::this_grid().sync();
#endif
  x[global_id()] = other;  // finding: block_barrier_in_place_of_a_grid_barrier
}

KERNEL last_block_with_no_fence(int* out, int* partial, unsigned* done) {
  if (threadIdx.x) return;
  partial[blockIdx.x] = blockIdx.x + 1;  // finding: last_block_with_no_fence
#if !BUG
  __threadfence();
#endif
  if (atomicInc(done, gridDim.x) != gridDim.x - 1) return;
  __threadfence();
  int sum = 0;
  for (int i = 0; i < gridDim.x; i++) sum += partial[i];  // finding: last_block_with_no_fence
  *out = sum;
}

KERNEL message_behind_a_fence_for_one_block(int* out, int* message, int* ready) {
  if (threadIdx.x) return;
  if (blockIdx.x == 0) {
    *message = 42;  // finding: message_behind_a_fence_for_one_block
#if BUG
    __threadfence_block();
#else
    __threadfence();
#endif
    atomicExch(ready, 1);
  } else {
    while (atomicAdd(ready, 0) == 0) {}
    __threadfence();
    *out = *message;  // finding: message_behind_a_fence_for_one_block
  }
}

KERNEL atomic_for_one_block_used_by_many(int* total) {
#if BUG
  atomicAdd_block(total, 1);  // finding: atomic_for_one_block_used_by_many
#else
  atomicAdd(total, 1);
#endif
}

KERNEL lock_released_too_early(int* total, int* lock) {
  if (threadIdx.x) return;
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
#if BUG
  atomicExch(lock, 0);
#endif
  *total += blockIdx.x + 1;  // finding: lock_released_too_early
#if !BUG
  __threadfence();
  atomicExch(lock, 0);
#endif
}
