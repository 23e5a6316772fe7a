// Uses each family of built-in names, with no #include.

static_assert(alignof(float4) == 16 && alignof(float2) == 8 && alignof(float3) == 4, "");
static_assert(alignof(char4) == 4 && alignof(short4) == 8 && alignof(double4) == 16, "");
static_assert(sizeof(uint3) == 12 && sizeof(double4) == 32 && sizeof(long) == 8, "");
struct __align__(16) Params { float scale; };
__constant__ float table[4] = {1, 2, 3, 4};
__device__ __noinline__ int apart(int x) { return x + 1; }
__device__ __forceinline__ int within(int x) { return x + 2; }

template <class T> __device__ T math(T x, T y, int n) {
  T s, c, whole;
  sincos(x, &s, &c);
  sincospi(x, &s, &c);
  return s + c + exp(x) + log(x) + tanh(x) + erf(x) + pow(x, y) + pow(x, n) + fmod(x, y) + sqrt(x) +
         rsqrt(x) + floor(x) + ceil(x) + trunc(x) + round(x) + rint(x) + nearbyint(x) + fabs(x) +
         fmin(x, y) + fmax(x, y) + min(x, y) + copysign(x, y) + fma(x, y, x) + frexp(x, &n) +
         ldexp(x, n) + modf(x, &whole) + erfinv(x) + normcdf(x) + normcdfinv(x) + lround(x) +
         llrint(x) + logb(x) + isnan(x) + isinf(x) + isfinite(x) + signbit(x) + sqrt(n) +
         fdim(x, y) + rhypot(x, y) + norm3d(x, y, x) + abs(x) + pow(2, n);
}

template <class T> __device__ T shuffles(T x) {
  int all;
  return __shfl_sync(~0u, x, 0) + __shfl_up_sync(~0u, x, 1) + __shfl_down_sync(~0u, x, 1, 16) +
         __shfl_xor_sync(~0u, x, 1) + __match_any_sync(~0u, x) + __match_all_sync(~0u, x, &all);
}

extern "C" __global__ void __launch_bounds__(256, 2)
all(float* f, double* d, int* i, unsigned* u, unsigned long long* l, const __grid_constant__ Params p) {
  extern __shared__ float dynamic[];
  uint3 thread = threadIdx;
  dim3 block = blockDim;
  cudaGridDependencySynchronize();
  f[0] = math(f[0], f[1], i[0]) + shuffles(f[2]) + table[thread.x] + p.scale + dynamic[block.y];
  d[0] = math(d[0], d[1], i[0]) + shuffles(d[2]) + blockIdx.z + gridDim.x + warpSize;
  i[0] = shuffles(i[0]) + shuffles(l[0]) + apart(i[1]) + within(i[2]) + min(i[0], u[0]);
  f[1] = __expf(f[0]) + __logf(f[0]) + __powf(f[0], f[1]) + __tanf(f[0]) + __saturatef(f[0]) +
         __fadd_rd(f[0], f[1]) + __fmaf_rz(f[0], f[1], f[2]) + __frcp_rn(f[0]) + __frsqrt_rn(f[0]) +
         __dsqrt_ru(d[0]) + __float2int_rn(f[0]) + __double2ull_rz(d[0]) + __ll2float_rd(l[0]) +
         __int2double_rn(i[0]) + __hiloint2double(i[0], i[1]) + __double2float_rz(d[0]);
  u[0] = __brev(u[0]) + __clz(i[0]) + __clzll(l[0]) + __ffs(i[0]) + __popcll(l[0]) + __mul24(1, i[0]) +
         __byte_perm(u[0], u[1], u[2]) + __umul64hi(l[0], l[1]) + __funnelshift_l(u[0], u[1], 3) +
         __dp4a(i[0], i[1], i[2]) + __vsubss4(u[0], u[1]) + __vcmpgtu2(u[0], u[1]) + __sad(1, i[0], 2);
  u[1] = __activemask() + __ballot_sync(~0u, i[0]) + __all_sync(~0u, i[0]) + __any_sync(~0u, i[0]) +
         __reduce_add_sync(~0u, i[0]) + __reduce_xor_sync(~0u, u[0]) + __syncthreads_count(i[0]) +
         __syncthreads_and(i[0]) + __syncthreads_or(i[0]) + __isShared(f) + __cvta_generic_to_shared(dynamic);
  atomicAdd(f, 1), atomicAdd_block(d, 1), atomicSub_system(i, 1), atomicInc(u, 9), atomicMax(l, 1);
  atomicCAS(u, 0, 1), atomicExch(f, 1), atomicXor(i, 1);
  __threadfence(), __threadfence_block(), __threadfence_system(), __syncwarp(), __nanosleep(1);
  __stcs((float4*)f, __ldg((float4*)d)), __stcg(i, __ldcv((char*)u)), __stwt(f, __ldcs((short*)u));
  *(int2*)i = make_int2(clock(), clock64());
  memcpy(f, d, i[0]), memset(u, 0, i[1]);
  printf("%d %f\n", i[0], f[0]);
  assert(i[0] > 0);
  if (i[1]) __trap();
}
