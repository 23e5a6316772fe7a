#pragma once

#define KERNEL extern "C" __global__ void
#define ALL_LANES 0xffffffffu

__device__ inline int global_id() { return blockIdx.x * blockDim.x + threadIdx.x; }

struct Span {
  const int* data;
  int len;
};
