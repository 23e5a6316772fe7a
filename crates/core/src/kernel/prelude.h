/* What a portable kernel body may use, in CUDA, HIP and OpenCL C alike. */

typedef unsigned char gw_u8;
typedef signed char gw_i8;
typedef unsigned short gw_u16;
typedef short gw_i16;
typedef unsigned int gw_u32;
typedef int gw_i32;
typedef gw_u16 gw_f16;
typedef gw_u16 gw_bf16;

#ifdef __OPENCL_VERSION__
typedef ulong gw_u64;
typedef long gw_i64;
#define GW_KERNEL __kernel
#define GW_FUNCTION static inline
#define GW_GLOBAL __global
#define GW_LOCAL __local
#define GW_SHARED __local
#define GW_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define GW_THREAD_ID(d) ((gw_u32)get_local_id(d))
#define GW_BLOCK_SIZE(d) ((gw_u32)get_local_size(d))
#define GW_BLOCK_ID(d) ((gw_u32)get_group_id(d))
#define GW_GRID_SIZE(d) ((gw_u32)get_num_groups(d))
#define gw_f32_bits(x) as_uint(x)
#define gw_f32_from_bits(x) as_float((gw_u32)(x))
#else
typedef unsigned long long gw_u64;
typedef long long gw_i64;
#define GW_KERNEL extern "C" __global__
#define GW_FUNCTION __device__ inline
#define GW_GLOBAL
#define GW_LOCAL
#define GW_SHARED __shared__
#define GW_BARRIER() __syncthreads()
#define GW_AXIS(v, d) ((gw_u32)((d) == 0 ? (gw_u32)v.x : (d) == 1 ? (gw_u32)v.y : (gw_u32)v.z))
#define GW_THREAD_ID(d) GW_AXIS(threadIdx, d)
#define GW_BLOCK_SIZE(d) GW_AXIS(blockDim, d)
#define GW_BLOCK_ID(d) GW_AXIS(blockIdx, d)
#define GW_GRID_SIZE(d) GW_AXIS(gridDim, d)
#define gw_f32_bits(x) __float_as_uint(x)
#define gw_f32_from_bits(x) __uint_as_float(x)
#endif

/* Every portable kernel starts with this, so a graph can start it while the one before it ends. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define GW_WAIT_FOR_DEPENDENCIES() asm volatile("griddepcontrol.wait;" ::: "memory")
#else
#define GW_WAIT_FOR_DEPENDENCIES()
#endif

#define GW_INFINITY gw_f32_from_bits(0x7f800000u)
#define GW_GLOBAL_ID(d) ((gw_u64)GW_BLOCK_ID(d) * GW_BLOCK_SIZE(d) + GW_THREAD_ID(d))
#define GW_GLOBAL_SIZE(d) ((gw_u64)GW_GRID_SIZE(d) * GW_BLOCK_SIZE(d))
#define GW_FOR_EACH(i, n) for (gw_u64 i = GW_GLOBAL_ID(0); i < (gw_u64)(n); i += GW_GLOBAL_SIZE(0))

/* The conversions use integer arithmetic, so they need no extension and round alike everywhere. */

GW_FUNCTION gw_u32 gw_shift_to_even(gw_u32 bits, gw_u32 shift) {
  return (bits + (1u << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

GW_FUNCTION float gw_bf16_to_f32(gw_bf16 x) { return gw_f32_from_bits((gw_u32)x << 16); }

GW_FUNCTION gw_bf16 gw_f32_to_bf16(float x) {
  gw_u32 bits = gw_f32_bits(x);
  if ((bits & 0x7fffffffu) > 0x7f800000u) return 0x7fc0;
  return (gw_bf16)gw_shift_to_even(bits, 16);
}

GW_FUNCTION float gw_f16_to_f32(gw_f16 x) {
  gw_u32 sign = ((gw_u32)x & 0x8000u) << 16, size = (gw_u32)x & 0x7fffu;
  if (size >= 0x7c00u) return gw_f32_from_bits(sign | 0x7f800000u | size << 13);
  if (size >= 0x0400u) return gw_f32_from_bits(sign | ((size << 13) + 0x38000000u));
  return gw_f32_from_bits(sign | gw_f32_bits((float)size * 5.9604644775390625e-8f));
}

GW_FUNCTION gw_f16 gw_f32_to_f16(float x) {
  gw_u32 bits = gw_f32_bits(x), sign = (bits >> 16) & 0x8000u, size = bits & 0x7fffffffu;
  if (size > 0x7f800000u) return 0x7e00;
  if (size >= 0x47800000u) return (gw_f16)(sign | 0x7c00u);
  if (size >= 0x38800000u) return (gw_f16)(sign | gw_shift_to_even(size - 0x38000000u, 13));
  if (size < 0x33000000u) return (gw_f16)sign;
  return (gw_f16)(sign | gw_shift_to_even((size & 0x7fffffu) | 0x800000u, 126 - (size >> 23)));
}
