// Barriers and warp functions that some threads miss, traps, and kernels that never end.
#include "common.h"

KERNEL barrier_inside_a_guard(int* out, int n) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
#if BUG
  if (threadIdx.x < n) __syncthreads();  // finding: barrier_inside_a_guard
#else
  __syncthreads();
#endif
  out[threadIdx.x] = tile[threadIdx.x];
}

KERNEL work_and_barrier_inside_a_guard(int* out, int n) {
  __shared__ int tile[64];
  int value = 0;
  if (threadIdx.x < n) {
    tile[threadIdx.x] = threadIdx.x;
#if !BUG
  }
#endif
    __syncthreads();  // finding: work_and_barrier_inside_a_guard
#if !BUG
  if (threadIdx.x < n) {
#endif
    value = tile[n - 1 - threadIdx.x];
  }
  out[threadIdx.x] = value;  // finding: work_and_barrier_inside_a_guard
}

KERNEL barrier_in_each_branch(int* out, const int* x) {
  __shared__ int tile[32];
#if BUG
  if (threadIdx.x % 2) {
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();  // finding: barrier_in_each_branch
    out[threadIdx.x] = tile[threadIdx.x - 1];
  } else {
    tile[threadIdx.x] = 0;
    __syncthreads();  // finding: barrier_in_each_branch
    out[threadIdx.x] = tile[threadIdx.x + 1];
  }
#else
  tile[threadIdx.x] = threadIdx.x % 2 ? x[threadIdx.x] : 0;
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
#endif
}

KERNEL barrier_in_a_loop_of_uneven_length(int* out, const int* x, int n) {
  int sum = 0;
#if BUG
  int end = n;
#else
  int end = (n + blockDim.x - 1) / blockDim.x * blockDim.x;
#endif
  for (int i = threadIdx.x; i < end; i += blockDim.x) {
    if (i < n) sum += x[i];
    __syncthreads();  // finding: barrier_in_a_loop_of_uneven_length
  }
  __syncthreads();
  out[threadIdx.x] = sum;
}

KERNEL full_mask_inside_a_branch(int* out, int n) {
  int value = threadIdx.x;
#if BUG
  unsigned mask = ALL_LANES;
#else
  unsigned mask = __ballot_sync(ALL_LANES, threadIdx.x < n);
#endif
  if (threadIdx.x < n) value = __shfl_sync(mask, value, 3);  // finding: full_mask_inside_a_branch
  __syncthreads();
  out[threadIdx.x] = value;
}

KERNEL mask_leaves_out_its_caller(int* out) {
#if BUG
  unsigned mask = 0xffff;
#else
  unsigned mask = 0xffffu << (threadIdx.x & 16);
#endif
  out[threadIdx.x] = __popc(__ballot_sync(mask, threadIdx.x % 2));  // finding: mask_leaves_out_its_caller
}

KERNEL leader_alone_reaches_syncwarp(int* out) {
  __shared__ int first;
  if (threadIdx.x == 0) {
    first = 9;
#if BUG
    __syncwarp();  // finding: leader_alone_reaches_syncwarp
#endif
  }
  __syncthreads();
  out[threadIdx.x] = first;
}

KERNEL trap_on_an_unhandled_mode(int* out, const int* modes) {
  switch (modes[threadIdx.x] % 3) {
    case 0: out[threadIdx.x] = 10; break;
    case 1: out[threadIdx.x] = 11; break;
#if !BUG
    case 2: out[threadIdx.x] = 12; break;
#endif
    default: __trap();  // finding: trap_on_an_unhandled_mode
  }
}

KERNEL assert_on_a_rounded_down_count(int* out, int n) {
#if BUG
  int tiles = n / 8;
#else
  int tiles = (n + 7) / 8;
#endif
  assert(tiles * 8 >= n);  // finding: assert_on_a_rounded_down_count
  out[threadIdx.x] = tiles;
}

KERNEL bisection_that_stops_narrowing(int* out, const int* sorted, int n) {
  int low = 0, high = n, wanted = threadIdx.x;
#if BUG
  int past = 0;
#else
  int past = 1;
#endif
  while (low < high) { int mid = (low + high) / 2; if (sorted[mid] < wanted) low = mid + past; else high = mid; }  // finding: bisection_that_stops_narrowing
  out[threadIdx.x] = low;
}

KERNEL lock_never_released(int* total, int* lock) {
  if (threadIdx.x) return;
  while (atomicCAS(lock, 0, 1) != 0) {}  // finding: lock_never_released
  atomicAdd(total, 1);
#if !BUG
  atomicExch(lock, 0);
#endif
}

KERNEL unsigned_countdown(int* out, int n) {
  int sum = 0;
#if BUG
  unsigned i = n;
#else
  int i = n;
#endif
  for (; i >= 0; i--) sum += i;  // finding: unsigned_countdown
  out[threadIdx.x] = sum;
}
