//@ cudaDevice cudaError cudaEvent cudaFree cudaFunc cudaGet cudaHost cudaLaunch cudaMalloc cudaMem
//@ cudaOccupancy cudaPeek cudaSet cudaStream cudaSuccess main
// Enough of the runtime API for the host code in a `.cu` file to parse. It is never compiled.

enum cudaError {
  cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorNotReady = 600,
  cudaErrorNotSupported = 801, cudaErrorUnknown = 999
};
enum cudaMemcpyKind {
  cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaFuncAttributePreferredSharedMemoryCarveout
};
enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock = 1, cudaDevAttrMaxSharedMemoryPerBlock = 8,
  cudaDevAttrWarpSize = 10, cudaDevAttrMultiProcessorCount = 16,
  cudaDevAttrComputeCapabilityMajor = 75, cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 97
};
enum { cudaStreamDefault, cudaStreamNonBlocking, cudaEventDisableTiming, cudaHostAllocDefault = 0 };
typedef cudaError cudaError_t;
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
struct cudaDeviceProp {
  char name[256];
  size_t totalGlobalMem, totalConstMem, sharedMemPerBlock, sharedMemPerBlockOptin;
  size_t sharedMemPerMultiprocessor;
  int major, minor, warpSize, multiProcessorCount, regsPerBlock, l2CacheSize, cooperativeLaunch;
  int maxThreadsPerBlock, maxThreadsPerMultiProcessor, maxThreadsDim[3], maxGridSize[3];
};

// clang turns `<<<>>>` into a call of one of these two.
extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);
extern "C" int __cudaPushCallConfiguration(dim3, dim3, size_t = 0, cudaStream_t = 0);
const char* cudaGetErrorName(cudaError_t);
const char* cudaGetErrorString(cudaError_t);

// These take any arguments, since checking the calls would find no bug in a kernel.
cudaError_t cudaDeviceGetAttribute(...), cudaDeviceReset(...), cudaDeviceSynchronize(...),
    cudaEventCreate(...), cudaEventCreateWithFlags(...), cudaEventDestroy(...),
    cudaEventElapsedTime(...), cudaEventQuery(...), cudaEventRecord(...), cudaEventSynchronize(...),
    cudaFree(...), cudaFreeAsync(...), cudaFreeHost(...), cudaFuncSetAttribute(...),
    cudaGetDevice(...), cudaGetDeviceCount(...), cudaGetDeviceProperties(...),
    cudaGetLastError(...), cudaGetSymbolAddress(...), cudaHostAlloc(...),
    cudaLaunchCooperativeKernel(...), cudaLaunchKernel(...), cudaMalloc(...), cudaMallocAsync(...),
    cudaMallocHost(...), cudaMallocManaged(...), cudaMallocPitch(...), cudaMemcpy(...),
    cudaMemcpy2D(...), cudaMemcpyAsync(...), cudaMemcpyFromSymbol(...), cudaMemcpyToSymbol(...),
    cudaMemcpyToSymbolAsync(...), cudaMemGetInfo(...), cudaMemPrefetchAsync(...), cudaMemset(...),
    cudaMemsetAsync(...), cudaOccupancyMaxActiveBlocksPerMultiprocessor(...),
    cudaOccupancyMaxPotentialBlockSize(...), cudaPeekAtLastError(...), cudaSetDevice(...),
    cudaStreamCreate(...), cudaStreamCreateWithFlags(...), cudaStreamDestroy(...),
    cudaStreamQuery(...), cudaStreamSynchronize(...), cudaStreamWaitEvent(...);
