// The primitives of `<cuda_pipeline.h>`: copies to shared memory that finish in batches.
#pragma once

template <int bytes> __GW_DEVICE void __gw_copy_async(size_t to, size_t from, unsigned read) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
               ::"r"((unsigned)to), "l"(from), "n"(bytes), "r"(read) : "memory");
}

__GW_DEVICE void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
  size_t shared = __cvta_generic_to_shared(to), global = __cvta_generic_to_global(from);
  if (bytes == 4) __gw_copy_async<4>(shared, global, bytes - zeros);
  else if (bytes == 8) __gw_copy_async<8>(shared, global, bytes - zeros);
  else if (bytes == 16) __gw_copy_async<16>(shared, global, bytes - zeros);
  else __trap();
}

__GW_DEVICE void __pipeline_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// The instruction takes only a constant. A count above 8 waits as 8 does.
template <int most> __GW_DEVICE void __gw_wait_prior(size_t batches) {
  if (batches >= most) asm volatile("cp.async.wait_group %0;" ::"n"(most) : "memory");
  else __gw_wait_prior<most - 1>(batches);
}
template <> __device__ __GW_INLINE void __gw_wait_prior<0>(size_t) {
  asm volatile("cp.async.wait_group 0;" ::: "memory");
}
__GW_DEVICE void __pipeline_wait_prior(size_t batches) { __gw_wait_prior<8>(batches); }
