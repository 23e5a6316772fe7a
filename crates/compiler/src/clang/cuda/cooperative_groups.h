// Blocks, their tiles of up to a warp, the threads that run together, and the grid.
#pragma once

#define __GW_METHOD __device__ __GW_INLINE

namespace cooperative_groups {

struct thread_block {
  __GW_DEVICE void sync() { __syncthreads(); }
  __GW_DEVICE unsigned thread_rank() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  }
  __GW_DEVICE unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  __GW_DEVICE unsigned size() { return num_threads(); }
  __GW_DEVICE dim3 group_index() { return dim3(blockIdx.x, blockIdx.y, blockIdx.z); }
  __GW_DEVICE dim3 thread_index() { return dim3(threadIdx.x, threadIdx.y, threadIdx.z); }
  __GW_DEVICE dim3 dim_threads() { return dim3(blockDim.x, blockDim.y, blockDim.z); }
  __GW_DEVICE dim3 group_dim() { return dim_threads(); }
};
__GW_DEVICE thread_block this_thread_block() { return {}; }

struct grid_group {
  __GW_DEVICE bool is_valid() { return __arrivals() != nullptr; }
  __GW_DEVICE unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  __GW_DEVICE unsigned long long block_rank() {
    return (1ull * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  __GW_DEVICE unsigned long long num_threads() { return num_blocks() * thread_block::size(); }
  __GW_DEVICE unsigned long long size() { return num_threads(); }
  __GW_DEVICE unsigned long long thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  __GW_DEVICE dim3 dim_blocks() { return dim3(gridDim.x, gridDim.y, gridDim.z); }
  __GW_DEVICE dim3 group_dim() { return dim_blocks(); }
  __GW_DEVICE dim3 block_index() { return thread_block::group_index(); }

  // Each block counts itself in, and waits until the count reaches the end of this round.
  __GW_DEVICE void sync() {
    if (!is_valid()) __trap();
    __syncthreads();
    if (thread_block::thread_rank() == 0) {
      unsigned __blocks = num_blocks();
      __threadfence();
      unsigned __end = (atomicAdd(__arrivals(), 1u) / __blocks + 1) * __blocks;
      while (atomicOr(__arrivals(), 0u) < __end) {}
      __threadfence();
    }
    __syncthreads();
  }

 private:
  // A cooperative launch has a zeroed workspace, whose address is in two special registers.
  __GW_DEVICE unsigned* __arrivals() {
    unsigned __high, __low;
    asm("mov.u32 %0, %%envreg1;" : "=r"(__high));
    asm("mov.u32 %0, %%envreg2;" : "=r"(__low));
    unsigned* __workspace = (unsigned*)((size_t)__high << 32 | __low);
    return __workspace ? __workspace + 1 : nullptr;
  }
};
__GW_DEVICE grid_group this_grid() { return {}; }

// Any set of the lanes of one warp.
class coalesced_group {
 public:
  __GW_METHOD explicit coalesced_group(unsigned __lanes) : __mask(__lanes) {}
  __GW_METHOD void sync() const { __syncwarp(__mask); }
  __GW_METHOD unsigned num_threads() const { return __popc(__mask); }
  __GW_METHOD unsigned size() const { return num_threads(); }
  __GW_METHOD unsigned thread_rank() const { return __popc(__mask & ((1u << __lane()) - 1)); }
  __GW_METHOD int any(int __vote) const { return __any_sync(__mask, __vote); }
  __GW_METHOD int all(int __vote) const { return __all_sync(__mask, __vote); }
  __GW_METHOD unsigned ballot(int __vote) const { return __ranks(__ballot_sync(__mask, __vote)); }
  template <class _T> __GW_METHOD unsigned match_any(_T __x) const {
    return __ranks(__match_any_sync(__mask, __x));
  }
  template <class _T> __GW_METHOD _T shfl(_T __x, unsigned __rank) const {
    unsigned __words[(sizeof(_T) + 3) / 4] = {}, __from = __lane_of(__rank % size());
    __builtin_memcpy(__words, &__x, sizeof(_T));
    for (unsigned& __word : __words) __word = __shfl_sync(__mask, __word, __from);
    __builtin_memcpy(&__x, __words, sizeof(_T));
    return __x;
  }
  template <class _T> __GW_METHOD _T shfl_up(_T __x, unsigned __by) const {
    return shfl(__x, thread_rank() - (__by <= thread_rank() ? __by : 0));
  }
  template <class _T> __GW_METHOD _T shfl_down(_T __x, unsigned __by) const {
    return shfl(__x, thread_rank() + (__by < size() - thread_rank() ? __by : 0));
  }

 protected:
  __GW_DEVICE unsigned __lane() { return thread_block::thread_rank() % 32; }

 private:
  __GW_METHOD unsigned __lane_of(unsigned __rank) const {
    unsigned __first = __ffs(__mask) - 1, __rest = __mask >> __first;
    if ((__rest & (__rest + 1)) == 0) return __first + __rank;
    while (__rank--) __rest &= __rest - 1;
    return __first + __ffs(__rest) - 1;
  }
  // Turns a bit for each lane into a bit for each rank.
  __GW_METHOD unsigned __ranks(unsigned __lanes) const {
    unsigned __bits = 0, __rank = 0;
    for (unsigned __rest = __mask; __rest; __rest &= __rest - 1, __rank++)
      if (__lanes & __rest & -__rest) __bits |= 1u << __rank;
    return __bits;
  }
  unsigned __mask;
};
__GW_DEVICE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <unsigned _Size, class _Parent = void> class thread_block_tile : public coalesced_group {
  static_assert(_Size && _Size <= 32 && !(_Size & (_Size - 1)),
                "the simulator's tiles have 1, 2, 4, 8, 16 or 32 threads");
  unsigned __rank, __count;

 public:
  __GW_METHOD thread_block_tile(unsigned __parent_rank, unsigned __parent_size)
      : coalesced_group(~0u >> (32 - _Size) << (__lane() / _Size * _Size)),
        __rank(__parent_rank / _Size), __count((__parent_size + _Size - 1) / _Size) {}
  template <class _Other> __GW_METHOD thread_block_tile(const thread_block_tile<_Size, _Other>& __of)
      : thread_block_tile(__of.meta_group_rank() * _Size, __of.meta_group_size() * _Size) {}
  __GW_DEVICE constexpr unsigned num_threads() { return _Size; }
  __GW_DEVICE constexpr unsigned size() { return _Size; }
  __GW_METHOD unsigned meta_group_rank() const { return __rank; }
  __GW_METHOD unsigned meta_group_size() const { return __count; }
  template <class _T> __GW_METHOD _T shfl_xor(_T __x, unsigned __bits) const {
    return shfl(__x, thread_rank() ^ __bits);
  }
};
template <unsigned _Size, class _Parent>
__GW_DEVICE thread_block_tile<_Size, _Parent> tiled_partition(const _Parent& __parent) {
  return thread_block_tile<_Size, _Parent>(__parent.thread_rank(), __parent.size());
}

template <class _Group> __GW_DEVICE void sync(const _Group& __group) { __group.sync(); }

#define __GW_OPERATOR(name, result) \
  template <class _T> struct name { __GW_METHOD _T operator()(_T __x, _T __y) const { return result; } };
__GW_OPERATOR(plus, __x + __y)
__GW_OPERATOR(less, __y < __x ? __y : __x)
__GW_OPERATOR(greater, __x < __y ? __y : __x)
__GW_OPERATOR(bit_and, __x & __y)
__GW_OPERATOR(bit_or, __x | __y)
__GW_OPERATOR(bit_xor, __x ^ __y)

template <class _T, class _Op = plus<_T>>
__GW_DEVICE _T inclusive_scan(const coalesced_group& __group, _T __x, _Op __op = {}) {
  for (unsigned __by = 1; __by < __group.size(); __by *= 2) {
    _T __before = __group.shfl_up(__x, __by);
    if (__by <= __group.thread_rank()) __x = __op(__before, __x);
  }
  return __x;
}
template <class _T, class _Op = plus<_T>>
__GW_DEVICE _T exclusive_scan(const coalesced_group& __group, _T __x, _Op __op = {}) {
  _T __before = __group.shfl_up(inclusive_scan(__group, __x, __op), 1);
  return __group.thread_rank() ? __before : _T{};
}
template <class _T, class _Op>
__GW_DEVICE _T reduce(const coalesced_group& __group, _T __x, _Op __op) {
  return __group.shfl(inclusive_scan(__group, __x, __op), __group.size() - 1);
}

}
