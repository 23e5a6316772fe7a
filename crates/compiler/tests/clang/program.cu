// An ordinary program, with its host code and the headers that such files include.
#include <assert.h>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cstdint>
#include <cstdio>
#include <cuda.h>
#include <cuda/std/limits>
#include <cuda_runtime.h>
#include <algorithm>
#include <limits>
#include <nv/target>
#include <stdlib.h>
#include <type_traits>

namespace cg = cooperative_groups;

static_assert(INT_MIN == -2147483648ll && UINT_MAX == 4294967295 && INT8_MIN == -128, "");
static_assert(std::numeric_limits<short>::min() == -32768 && ULLONG_MAX == UINT64_MAX, "");
static_assert(cuda::std::numeric_limits<float>::lowest() == -FLT_MAX, "");
static_assert(std::is_same_v<std::decay_t<const int&>, std::make_signed_t<uint32_t>>, "");
static_assert(std::is_floating_point<float>::value && !std::is_signed_v<uint8_t>, "");

__global__ void sum(float* x, std::size_t n) {
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  float mine = std::max(std::exp(x[block.thread_rank()]), -INFINITY) * M_PI;
  x[warp.meta_group_rank()] = cg::reduce(warp, mine, cg::plus<float>()) + warp.shfl_xor(mine, 1);
  NV_IF_ELSE_TARGET(NV_PROVIDES_SM_90, (not compiled), (cg::sync(block), block.sync();))
  NV_IF_TARGET(NV_IS_HOST, (not compiled))
  cg::this_grid().sync();
}

int main() {
  float *host = (float*)malloc(256), *device;
  cudaError_t error = cudaMalloc(&device, 256);
  if (error != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(error)), exit(EXIT_FAILURE);
  cudaMemcpy(device, host, 256, cudaMemcpyHostToDevice);
  dim3 blockDim(64), gridDim(max(1, rand()));
  sum<<<gridDim, blockDim>>>(device, 64);
  cudaDeviceSynchronize();
  assert(fabsf(host[0] - expf(1)) < 1e-3);
  printf("%f\n", host[0]);
}
