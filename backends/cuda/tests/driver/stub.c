/* A CUDA driver with one device that does no work, for statuses that no GPU gives on request. */

#include <stdio.h>
#include <stdlib.h>

#define VERSION 12000

/* What cuMemHostRegister returns. */
static int register_status;
void stub_fail_registration(int status) { register_status = status; }
int cuMemHostRegister_v2(void) { return register_status; }

/* An image of the form "status 218" fails to load with that status. So does the first cubin, with
   200, if a variable says so. */
int cuModuleLoadDataEx(void** module, const char* image) {
  static int cubins;
  int status = *image == 0x7f && getenv("STUB_REFUSES_A_CUBIN") && !cubins++ ? 200 : 0;
  sscanf(image, "status %d", &status);
  *module = NULL;
  return status;
}

static __thread void* current;
static int questions;
int stub_context_questions(void) { return questions; }
int cuCtxGetCurrent(void** context) { return questions++, *context = current, 0; }
int cuCtxSetCurrent(void* context) { return current = context, 0; }
int cuDevicePrimaryCtxRetain(void** context) { return *context = &register_status, 0; }
int cuStreamCreate(void** stream) { return *stream = &register_status, 0; }
int cuStreamGetCtx(void* stream, void** context) { return *context = current, 0; }

/* Its status tells whether the thread had a context: 1001 if so, and else 1000. */
int cuMemsetD8Async(void) { return 1000 + (current != NULL); }

/* It refuses a launch under another library's context. */
int cuLaunchKernel(void) { return current && current != &register_status ? 400 : 0; }

int cuDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
/* The compute capability is 9.0. */
int cuDeviceGetAttribute(int* value, int which) {
  return *value = which == 75 ? 9 : which == 76 ? 0 : 1024, 0;
}
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = 1 << 30, 0; }
int cuMemHostAlloc(void** start, size_t len) { return posix_memalign(start, 4096, len) ? 2 : 0; }
int cuMemFreeHost(void* start) { return free(start), 0; }
int cuMemHostGetDevicePointer_v2(void** mapped, void* start) { return *mapped = start, 0; }

#define SUCCEED(name) \
  int name(void) { return 0; }

SUCCEED(cuGetErrorString) SUCCEED(cuInit) SUCCEED(cuDeviceGet) SUCCEED(cuDeviceGetName)
SUCCEED(cuStreamDestroy_v2)
SUCCEED(cuStreamWaitEvent) SUCCEED(cuEventCreate) SUCCEED(cuEventDestroy_v2) SUCCEED(cuEventRecord)
SUCCEED(cuEventQuery) SUCCEED(cuEventSynchronize) SUCCEED(cuMemAlloc_v2) SUCCEED(cuMemFree_v2)
SUCCEED(cuMemGetInfo_v2) SUCCEED(cuMemHostUnregister) SUCCEED(cuPointerGetAttributes)
SUCCEED(cuMemcpyAsync) SUCCEED(cuMemsetD16Async) SUCCEED(cuMemsetD32Async)
SUCCEED(cuModuleUnload) SUCCEED(cuModuleGetFunction) SUCCEED(cuFuncGetAttribute)
SUCCEED(cuFuncSetAttribute) SUCCEED(cuGraphCreate) SUCCEED(cuGraphDestroy)
SUCCEED(cuGraphAddKernelNode) SUCCEED(cuGraphAddMemcpyNode) SUCCEED(cuGraphAddChildGraphNode)
SUCCEED(cuGraphInstantiateWithFlags) SUCCEED(cuGraphExecDestroy) SUCCEED(cuGraphLaunch)
SUCCEED(cuGraphExecKernelNodeSetParams) SUCCEED(cuGraphExecMemcpyNodeSetParams)
SUCCEED(cuGraphExecChildGraphNodeSetParams) SUCCEED(cuStreamBeginCapture_v2)
SUCCEED(cuStreamEndCapture) SUCCEED(cuThreadExchangeStreamCaptureMode)
SUCCEED(cuGraphAddEventRecordNode) SUCCEED(cuGraphExecEventRecordNodeSetEvent)
SUCCEED(cuModuleGetGlobal_v2) SUCCEED(cuLaunchKernelEx) SUCCEED(cuGraphKernelNodeSetAttribute)
SUCCEED(cuGraphNodeSetEnabled) SUCCEED(cuOccupancyMaxActiveBlocksPerMultiprocessor)
SUCCEED(cuOccupancyMaxActiveClusters) SUCCEED(cuGraphAddEmptyNode)
