// The two calls of programmatic dependent launch, which NVRTC does not declare.
#ifndef GW_DEPENDENT_LAUNCH_H
#define GW_DEPENDENT_LAUNCH_H

__device__ inline void cudaGridDependencySynchronize() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void cudaTriggerProgrammaticLaunchCompletion() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

#endif
