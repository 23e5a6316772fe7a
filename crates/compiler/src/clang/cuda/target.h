// `<nv/target>`, which picks code by architecture. The wheels of CUDA 12 use it and do not have it.
#pragma once

#define NV_ANY_TARGET 1
#define NV_NO_TARGET 0
#define NV_IS_DEVICE 1
#define NV_IS_HOST 0
#define NV_PROVIDES_SM_35 1
#define NV_PROVIDES_SM_50 1
#define NV_PROVIDES_SM_53 1
#define NV_PROVIDES_SM_60 1
#define NV_PROVIDES_SM_61 1
#define NV_PROVIDES_SM_70 1
#if __CUDA_ARCH__ >= 750
#define NV_PROVIDES_SM_75 1
#else
#define NV_PROVIDES_SM_75 0
#endif
#if __CUDA_ARCH__ >= 800
#define NV_PROVIDES_SM_80 1
#else
#define NV_PROVIDES_SM_80 0
#endif
#if __CUDA_ARCH__ >= 860
#define NV_PROVIDES_SM_86 1
#else
#define NV_PROVIDES_SM_86 0
#endif
#if __CUDA_ARCH__ >= 890
#define NV_PROVIDES_SM_89 1
#else
#define NV_PROVIDES_SM_89 0
#endif
#if __CUDA_ARCH__ >= 900
#define NV_PROVIDES_SM_90 1
#else
#define NV_PROVIDES_SM_90 0
#endif
#if __CUDA_ARCH__ >= 1000
#define NV_PROVIDES_SM_100 1
#else
#define NV_PROVIDES_SM_100 0
#endif
#if __CUDA_ARCH__ >= 1200
#define NV_PROVIDES_SM_120 1
#else
#define NV_PROVIDES_SM_120 0
#endif

// A block of code may be in parentheses, to protect its commas.
#define __GW_OPENED(...) __GW_OPENED __VA_ARGS__
#define __GW_DROP__GW_OPENED
#define __GW_DROP(...) __GW_DROP##__VA_ARGS__
#define __GW_EXPAND_AND_DROP(...) __GW_DROP(__VA_ARGS__)
#define __GW_BLOCK(...) { __GW_EXPAND_AND_DROP(__GW_OPENED __VA_ARGS__) }

#define __GW_PICK_1(yes, ...) __GW_BLOCK(yes)
#define __GW_PICK_0(yes, ...) __GW_BLOCK(__VA_ARGS__)
#define __GW_PICK(condition, ...) __GW_PICK_##condition(__VA_ARGS__)
#define NV_IF_TARGET(condition, ...) __GW_PICK(condition, __VA_ARGS__)
#define NV_IF_ELSE_TARGET(condition, ...) __GW_PICK(condition, __VA_ARGS__)
