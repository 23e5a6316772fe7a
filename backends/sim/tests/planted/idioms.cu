// Right kernels that look like bugs. None may give a finding.
#include "common.h"
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

KERNEL threads_store_the_same_value(int* found, const int* x) {
  __shared__ int any;
  any = 0;
  __syncthreads();
  if (x[global_id()] % 3 == 0) any = 1;
  __syncthreads();
  *found = any;
}

// As the programming guide has it: the writers fence, and the last block reads through `volatile`.
KERNEL last_block_sums(int* out, volatile int* partial, unsigned* done) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = blockIdx.x + 1;
    __threadfence();
    is_last = atomicInc(done, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && threadIdx.x < gridDim.x) atomicAdd(out, partial[threadIdx.x]);
}

KERNEL last_block_sums_between_fences(int* out, int* partial, unsigned* done) {
  __shared__ bool is_last;
  partial[global_id()] = 1;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicAdd(done, 1) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  __threadfence();
  int sum = 0;
  for (int block = 0; block < gridDim.x; block++) sum += partial[block * blockDim.x + threadIdx.x];
  out[threadIdx.x] = sum;
}

// The lanes of one warp contend too, which needs them to be scheduled apart.
KERNEL spin_lock(int* total, int* lock) {
  if (threadIdx.x % 16) return;
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
  *total += 1;
  __threadfence();
  atomicExch(lock, 0);
}

KERNEL polling_a_volatile_flag(int* out, int* message, volatile int* ready) {
  if (global_id() == 32) {
    *message = 42;
    __threadfence();
    *ready = 1;
  } else if (global_id() == 0) {
    while (!*ready) {}
    __threadfence();
    *out = *message;
  }
}

struct __align__(8) Padded { char tag; int value; };

KERNEL copying_padding(int* out, Padded* scratch) {
  __shared__ Padded tile[32];
  tile[threadIdx.x].tag = 1;
  tile[threadIdx.x].value = threadIdx.x;
  __syncthreads();
  Padded mine = tile[31 - threadIdx.x];
  scratch[threadIdx.x] = mine;
  __syncthreads();
  mine = scratch[threadIdx.x ^ 1];
  out[threadIdx.x] = mine.tag + mine.value;
}

KERNEL loading_an_unwritten_value_to_discard_it(int* out, int n) {
  __shared__ int tile[32];
  if (threadIdx.x < n) tile[threadIdx.x] = 5;
  __syncthreads();
  int value = tile[31 - threadIdx.x];
  out[threadIdx.x] = 31 - threadIdx.x < n ? value : 0;
}

KERNEL neighbouring_bytes_of_one_word(int* out) {
  reinterpret_cast<char*>(out)[global_id()] = 1;
}

KERNEL returning_before_a_barrier(int* out, int n) {
  __shared__ int tile[64];
  if (threadIdx.x >= n) return;
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[n - 1 - threadIdx.x];
}

KERNEL storing_and_returning_before_a_barrier(int* out, int n) {
  __shared__ int tile[64];
  int i = threadIdx.x, *mine = out + i;
  if (i >= n) {
    *mine = 0;
    return;
  }
  tile[i] = i;
  __syncthreads();
  *mine = tile[n - 1 - i];
}

// The optimiser makes one store of the two, and gives it the line of `put`.
KERNEL one_inlined_store_before_a_return_and_after_a_barrier(int* out, int n) {
  __shared__ int tile[64];
  int i = threadIdx.x, *mine = out + i;
  auto put = [&](int value) { *mine = value; };
  if (i >= n) {
    put(0);
    return;
  }
  tile[i] = i;
  __syncthreads();
  put(tile[n - 1 - i]);
}

__device__ inline void leave_in_turn(int* out, int rounds) {
  for (int round = 0; round < rounds; round++) {
    if (threadIdx.x / 16 == round) {
      out[threadIdx.x] = round;
      return;
    }
    __syncthreads();
  }
  out[threadIdx.x] = rounds;
}

KERNEL returning_from_a_loop_of_barriers(int* out, int rounds) {
  for (int round = 0; round < rounds; round++) {
    __syncthreads();
    if (threadIdx.x / 16 == round) {
      out[threadIdx.x] = round;
      return;
    }
  }
}

KERNEL returning_from_an_unrolled_loop_of_barriers(int* out) {
  leave_in_turn(out, 3);
}

__device__ __noinline__ void count(int* counter) { atomicAdd(counter, 1); }

KERNEL one_helper_before_a_return_and_after_a_barrier(int* counts, int n) {
  if (threadIdx.x >= n) {
    count(counts);
    return;
  }
  __syncthreads();
  count(counts + 1);
}

KERNEL pointer_that_leaves_its_view_and_returns(int* out, const int* x, int start) {
  const int* shifted = x - start;
  out[threadIdx.x] = shifted[start + threadIdx.x];
}

// The first read is a plain one, as in the programming guide's `atomicAdd` for doubles.
KERNEL compare_and_swap_loop(int* largest) {
  int seen = *largest, assumed;
  do {
    assumed = seen;
    seen = atomicCAS(largest, assumed, max(assumed, global_id()));
  } while (seen != assumed);
}

KERNEL groups_reduce_and_sync(int* out, int* sums) {
  auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  int sum = cg::reduce(tile, global_id(), cg::plus<int>());
  if (tile.thread_rank() == 0) sums[global_id() / 16] = sum;
  cg::this_grid().sync();
  out[global_id()] = sums[3 - global_id() / 16];
}
