//! The driver's other functions. Each is exported, so that a call of one is named and refused.

use crate::Version;
use crate::call::enter;
use crate::status::{Status, unsupported};

fn refuse(function: &'static str) -> Status {
    enter(function, |_| Err(unsupported("this function")))
}

/// Each list follows the version of CUDA that brought its functions. The first has all older ones.
macro_rules! unsupported {
    ($($major:literal, $minor:literal: $($name:ident)*;)*) => {
        pub(crate) const ADDED: &[(Version, &[&str])] =
            &[$((Version($major, $minor), &[$(stringify!($name)),*])),*];
        $($(
            // In C's calling convention a function can ignore its arguments.
            #[unsafe(no_mangle)]
            extern "C" fn $name() -> Status {
                refuse(stringify!($name))
            }
        )*)*
    };
}

unsupported! {
    11, 4:
        cuArray3DCreate_v2 cuArray3DGetDescriptor_v2 cuArrayCreate_v2 cuArrayDestroy
        cuArrayGetDescriptor_v2 cuArrayGetPlane cuArrayGetSparseProperties cuCtxAttach cuCtxDetach
        cuCtxGetApiVersion cuCtxGetExecAffinity
        cuCtxGetSharedMemConfig cuCtxResetPersistingL2Cache cuCtxSetSharedMemConfig
        cuDestroyExternalMemory cuDestroyExternalSemaphore
        cuDeviceComputeCapability cuDeviceGetByPCIBusId cuDeviceGetDefaultMemPool
        cuDeviceGetExecAffinitySupport cuDeviceGetGraphMemAttribute cuDeviceGetLuid
        cuDeviceGetMemPool cuDeviceGetP2PAttribute cuDeviceGetPCIBusId cuDeviceGetProperties
        cuDeviceGetTexture1DLinearMaxWidth cuDeviceGraphMemTrim cuDevicePrimaryCtxSetFlags_v2
        cuDeviceSetGraphMemAttribute cuDeviceSetMemPool cuExternalMemoryGetMappedBuffer
        cuExternalMemoryGetMappedMipmappedArray cuFlushGPUDirectRDMAWrites cuFuncGetModule
        cuFuncSetBlockShape cuFuncSetSharedMemConfig cuFuncSetSharedSize cuGetExportTable
        cuGetProcAddress cuGraphAddExternalSemaphoresSignalNode cuGraphAddExternalSemaphoresWaitNode
        cuGraphAddHostNode cuGraphAddMemAllocNode cuGraphAddMemFreeNode
        cuGraphDebugDotPrint cuGraphDestroyNode
        cuGraphEventRecordNodeGetEvent cuGraphEventRecordNodeSetEvent cuGraphEventWaitNodeGetEvent
        cuGraphEventWaitNodeSetEvent cuGraphExecExternalSemaphoresSignalNodeSetParams
        cuGraphExecExternalSemaphoresWaitNodeSetParams cuGraphExecHostNodeSetParams
        cuGraphExternalSemaphoresSignalNodeGetParams cuGraphExternalSemaphoresSignalNodeSetParams
        cuGraphExternalSemaphoresWaitNodeGetParams cuGraphExternalSemaphoresWaitNodeSetParams
        cuGraphGetEdges cuGraphGetRootNodes cuGraphHostNodeGetParams cuGraphHostNodeSetParams
        cuGraphInstantiate_v2 cuGraphKernelNodeCopyAttributes
        cuGraphMemAllocNodeGetParams cuGraphMemFreeNodeGetParams
        cuGraphNodeFindInClone cuGraphNodeGetDependencies
        cuGraphNodeGetDependentNodes cuGraphReleaseUserObject cuGraphRemoveDependencies
        cuGraphRetainUserObject cuGraphicsMapResources cuGraphicsResourceGetMappedMipmappedArray
        cuGraphicsResourceGetMappedPointer_v2 cuGraphicsResourceSetMapFlags_v2
        cuGraphicsSubResourceGetMappedArray cuGraphicsUnmapResources cuGraphicsUnregisterResource
        cuImportExternalMemory cuImportExternalSemaphore cuIpcCloseMemHandle cuIpcGetEventHandle
        cuIpcGetMemHandle cuIpcOpenEventHandle cuIpcOpenMemHandle_v2 cuLaunch
        cuLaunchCooperativeKernelMultiDevice cuLaunchGrid cuLaunchGridAsync cuLaunchHostFunc
        cuLinkAddData_v2 cuLinkAddFile_v2 cuLinkComplete cuLinkCreate_v2 cuLinkDestroy cuMemAdvise
        cuMemAllocFromPoolAsync cuMemAllocPitch_v2
        cuMemGetAllocationPropertiesFromHandle cuMemMapArrayAsync
        cuMemPoolCreate cuMemPoolDestroy cuMemPoolExportPointer cuMemPoolExportToShareableHandle
        cuMemPoolGetAccess cuMemPoolGetAttribute cuMemPoolImportFromShareableHandle
        cuMemPoolImportPointer cuMemPoolSetAccess cuMemPoolSetAttribute cuMemPoolTrimTo
        cuMemRangeGetAttribute cuMemRangeGetAttributes cuMemRetainAllocationHandle
        cuMemcpy3DAsync_v2 cuMemcpy3DPeer cuMemcpy3DPeerAsync cuMemcpy3D_v2
        cuMemcpyAtoA_v2 cuMemcpyAtoD_v2 cuMemcpyAtoHAsync_v2 cuMemcpyAtoH_v2 cuMemcpyDtoA_v2
        cuMemcpyHtoAAsync_v2 cuMemcpyHtoA_v2 cuMemsetD2D16Async cuMemsetD2D16_v2
        cuMemsetD2D32Async cuMemsetD2D32_v2 cuMemsetD2D8Async cuMemsetD2D8_v2 cuMipmappedArrayCreate
        cuMipmappedArrayDestroy cuMipmappedArrayGetLevel cuMipmappedArrayGetSparseProperties
        cuModuleGetSurfRef cuModuleGetTexRef cuModuleLoadFatBinary cuParamSetSize cuParamSetTexRef
        cuParamSetf cuParamSeti cuParamSetv cuPointerSetAttribute cuProfilerInitialize
        cuProfilerStart cuProfilerStop cuSignalExternalSemaphoresAsync cuStreamAddCallback
        cuStreamBatchMemOp cuStreamCopyAttributes cuStreamGetAttribute cuStreamGetCaptureInfo
        cuStreamGetCaptureInfo_v2 cuStreamSetAttribute cuStreamUpdateCaptureDependencies
        cuStreamWaitValue32 cuStreamWaitValue64 cuStreamWriteValue32 cuStreamWriteValue64
        cuSurfObjectCreate cuSurfObjectDestroy cuSurfObjectGetResourceDesc cuSurfRefGetArray
        cuSurfRefSetArray cuTexObjectCreate cuTexObjectDestroy cuTexObjectGetResourceDesc
        cuTexObjectGetResourceViewDesc cuTexObjectGetTextureDesc cuTexRefCreate cuTexRefDestroy
        cuTexRefGetAddressMode cuTexRefGetAddress_v2 cuTexRefGetArray cuTexRefGetBorderColor
        cuTexRefGetFilterMode cuTexRefGetFlags cuTexRefGetFormat cuTexRefGetMaxAnisotropy
        cuTexRefGetMipmapFilterMode cuTexRefGetMipmapLevelBias cuTexRefGetMipmapLevelClamp
        cuTexRefGetMipmappedArray cuTexRefSetAddress2D_v3 cuTexRefSetAddressMode
        cuTexRefSetAddress_v2 cuTexRefSetArray cuTexRefSetBorderColor cuTexRefSetFilterMode
        cuTexRefSetFlags cuTexRefSetFormat cuTexRefSetMaxAnisotropy cuTexRefSetMipmapFilterMode
        cuTexRefSetMipmapLevelBias cuTexRefSetMipmapLevelClamp cuTexRefSetMipmappedArray
        cuUserObjectCreate cuUserObjectRelease cuUserObjectRetain cuWaitExternalSemaphoresAsync;
    11, 6:
        cuArrayGetMemoryRequirements cuGraphNodeGetEnabled cuMipmappedArrayGetMemoryRequirements;
    11, 7:
        cuGraphAddBatchMemOpNode cuGraphBatchMemOpNodeGetParams cuGraphBatchMemOpNodeSetParams
        cuGraphExecBatchMemOpNodeSetParams cuMemGetHandleForAddressRange cuModuleGetLoadingMode
        cuStreamBatchMemOp_v2 cuStreamWaitValue32_v2 cuStreamWaitValue64_v2 cuStreamWriteValue32_v2
        cuStreamWriteValue64_v2;
    12, 0:
        cuCtxGetId cuGetProcAddress_v2 cuGraphExecGetFlags cuGraphInstantiateWithParams
        cuKernelGetAttribute cuKernelSetAttribute
        cuKernelSetCacheConfig cuLibraryGetGlobal cuLibraryGetManaged
        cuLibraryGetModule cuLibraryGetUnifiedFunction cuLibraryLoadFromFile
        cuStreamGetId cuTensorMapEncodeIm2col cuTensorMapEncodeTiled
        cuTensorMapReplaceAddress;
    12, 1:
        cuCoredumpGetAttribute cuCoredumpGetAttributeGlobal cuCoredumpSetAttribute
        cuCoredumpSetAttributeGlobal cuMulticastAddDevice cuMulticastBindAddr cuMulticastBindMem
        cuMulticastCreate cuMulticastGetGranularity cuMulticastUnbind;
    12, 2:
        cuGraphAddNode cuGraphExecNodeSetParams cuGraphNodeSetParams cuMemAdvise_v2;
    12, 3:
        cuGraphAddNode_v2 cuGraphConditionalHandleCreate
        cuGraphNodeGetDependencies_v2 cuGraphNodeGetDependentNodes_v2 cuGraphRemoveDependencies_v2
        cuStreamBeginCaptureToGraph cuStreamGetCaptureInfo_v3
        cuStreamUpdateCaptureDependencies_v2;
    12, 4:
        cuCtxFromGreenCtx cuCtxGetDevResource cuDevResourceGenerateDesc cuDevSmResourceSplitByCount
        cuDeviceGetDevResource cuDeviceRegisterAsyncNotification cuDeviceUnregisterAsyncNotification
        cuFuncIsLoaded cuFuncLoad cuGreenCtxCreate cuGreenCtxDestroy cuGreenCtxGetDevResource
        cuGreenCtxRecordEvent cuGreenCtxWaitEvent cuLibraryEnumerateKernels
        cuLibraryGetKernelCount cuStreamGetGreenCtx;
    12, 5:
        cuCtxRecordEvent cuCtxWaitEvent cuGreenCtxStreamCreate cuKernelGetLibrary cuStreamGetCtx_v2;
    12, 8:
        cuMemBatchDecompressAsync cuMemcpy3DBatchAsync cuMemcpyBatchAsync cuStreamGetDevice
        cuTensorMapEncodeIm2colWide;
    12, 9:
        cuLogsCurrent cuLogsDumpToFile cuLogsDumpToMemory cuLogsRegisterCallback
        cuLogsUnregisterCallback;
    13, 0:
        cuCtxGetDevice_v2 cuCtxSynchronize_v2 cuDeviceGetHostAtomicCapabilities
        cuDeviceGetP2PAtomicCapabilities cuGreenCtxGetId cuMemDiscardAndPrefetchBatchAsync
        cuMemDiscardBatchAsync cuMemGetDefaultMemPool cuMemGetMemPool cuMemPrefetchBatchAsync
        cuMemSetMemPool cuMemcpy3DBatchAsync_v2 cuMemcpyBatchAsync_v2;
    13, 1:
        cuDevSmResourceSplit cuGraphExecGetId cuGraphGetId cuGraphNodeGetContainingGraph
        cuGraphNodeGetLocalId cuGraphNodeGetToolsId cuMulticastBindAddr_v2 cuMulticastBindMem_v2
        cuStreamGetDevResource;
    13, 2:
        cuCoredumpDeregisterCompleteCallback cuCoredumpDeregisterStartCallback
        cuCoredumpRegisterCompleteCallback cuCoredumpRegisterStartCallback cuFuncGetParamCount
        cuGraphNodeGetParams cuKernelGetParamCount cuLaunchHostFunc_v2 cuMemcpy3DWithAttributesAsync
        cuMemcpyWithAttributesAsync cuStreamBeginCaptureToCig cuStreamEndCaptureToCig;
    13, 3:
        cuLogicalEndpointAddDevice cuLogicalEndpointBindAddr cuLogicalEndpointBindMem
        cuLogicalEndpointCreate cuLogicalEndpointDestroy cuLogicalEndpointExport
        cuLogicalEndpointGetLimits cuLogicalEndpointIdRelease cuLogicalEndpointIdReserve
        cuLogicalEndpointImport cuLogicalEndpointQuery cuLogicalEndpointUnbind
        cuStreamBeginRecaptureToGraph;
    13, 4:
        cuDeviceGetCliqueCount cuDeviceGetCliqueInfo cuDeviceGetFabricClusterUuid cuGraphAddNode_v3
        cuGraphNodeSetParams_v2 cuMemGetLocationInfo;
}
