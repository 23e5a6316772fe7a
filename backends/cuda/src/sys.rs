//! The part of CUDA's driver API that the backend uses. A driver must have all but [`Optional`].
//!
//! The types and constants are cudarc's. The functions are declared here, because cudarc's return
//! an enum that lacks the statuses of newer drivers, and panic if the driver lacks the symbol.

#![allow(non_snake_case, reason = "the names are CUDA's")]

use gangway_gpu::Library;
use std::ffi::{c_char, c_int, c_uint, c_void};

pub(crate) use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTALLOC_WRITECOMBINED,
    CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE, CU_MEMHOSTREGISTER_READ_ONLY,
    CUDA_KERNEL_NODE_PARAMS_v1, CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUcontext,
    CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUevent_flags, CUfunction,
    CUfunction_attribute, CUgraph, CUgraphExec, CUgraphNode, CUjit_option, CUmemorytype, CUmodule,
    CUpointer_attribute, CUstream, CUstream_flags, CUstreamCaptureMode,
};

// cudarc has these only under later version features.
pub(crate) const CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: c_uint = 120;
pub(crate) const CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER: [c_uint; 3] = [11, 12, 13];
pub(crate) const CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED: c_uint = 14;
pub(crate) const CU_LAUNCH_ATTRIBUTE_COOPERATIVE: c_uint = 2;
pub(crate) const CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: c_uint = 4;

// cudarc's layouts and names for virtual memory depend on its version feature.
pub(crate) const CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY: c_uint = 102;
pub(crate) const CU_MEM_ACCESS_FLAGS_PROT_READWRITE: c_uint = 3;
pub(crate) const CU_MEM_ALLOC_GRANULARITY_MINIMUM: c_uint = 0;
pub(crate) const CU_MEM_ALLOCATION_TYPE_PINNED: c_uint = 1;
pub(crate) const CU_MEM_LOCATION_TYPE_DEVICE: c_uint = 1;

/// `CUmemLocation`.
#[repr(C)]
pub(crate) struct Location {
    pub(crate) kind: c_uint,
    pub(crate) id: c_int,
}

/// `CUmemAllocationProp`, with the fields that stay zero left as words.
#[repr(C)]
pub(crate) struct AllocationProp {
    pub(crate) kind: c_uint,
    pub(crate) handle_types: c_uint,
    pub(crate) location: Location,
    pub(crate) reserved: [u64; 2],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(crate) struct AccessDesc {
    pub(crate) location: Location,
    pub(crate) flags: c_uint,
}

const _: () =
    assert!(size_of::<AllocationProp>() == size_of::<cudarc::driver::sys::CUmemAllocationProp>());

/// `CUlaunchAttributeValue`, a union of which only leading integers are used.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub(crate) struct AttributeValue(pub(crate) [c_uint; 16]);

/// `CUlaunchAttribute`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct LaunchAttribute {
    pub(crate) id: c_uint,
    pub(crate) value: AttributeValue,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub(crate) grid: [c_uint; 3],
    pub(crate) block: [c_uint; 3],
    pub(crate) shared: c_uint,
    pub(crate) stream: CUstream,
    pub(crate) attributes: *const LaunchAttribute,
    pub(crate) attribute_count: c_uint,
}

/// `CUgraphEdgeData`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub(crate) struct EdgeData(pub(crate) [u8; 8]);

/// An edge of the programmatic type, from a kernel's programmatic port.
pub(crate) const PROGRAMMATIC_EDGE: EdgeData = EdgeData([1, 0, 1, 0, 0, 0, 0, 0]);

/// `CUDA_KERNEL_NODE_PARAMS_v2`. Without a `function`, it names a `CUkernel` and its context.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct KernelNodeParams {
    pub(crate) function: CUfunction,
    pub(crate) grid: [c_uint; 3],
    pub(crate) block: [c_uint; 3],
    pub(crate) shared: c_uint,
    pub(crate) arguments: *mut *mut c_void,
    pub(crate) extra: *mut *mut c_void,
    pub(crate) kernel: *mut c_void,
    pub(crate) context: CUcontext,
}

/// `CUDA_MEMCPY3D`, with a number where cudarc has an enum, since the driver fills this one.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct CopyNodeParams {
    pub(crate) from: CopyEnd,
    pub(crate) to: CopyEnd,
    pub(crate) size: [usize; 3],
}

/// The fields that each end of a copy has.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct CopyEnd {
    pub(crate) origin: [usize; 3],
    level: usize,
    pub(crate) memory_type: c_uint,
    pub(crate) host: u64,
    pub(crate) device: u64,
    array: usize,
    reserved: usize,
    pub(crate) pitch: usize,
    pub(crate) height: usize,
}

const _: () = assert!(size_of::<CopyNodeParams>() == size_of::<CUDA_MEMCPY3D>());

/// Declares [`Optional`].
macro_rules! optional_functions {
    ($($name:ident($($type:ty),*);)*) => {
        /// The functions that the backend can do without, each if the driver has it.
        #[cfg_attr(not(unix), allow(dead_code, reason = "only Unix shares memory"))]
        pub(crate) struct Optional {
            $(pub(crate) $name: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        impl Optional {
            /// # Safety
            ///
            /// The library is NVIDIA's driver.
            pub(crate) unsafe fn find(library: &Library) -> Self {
                // SAFETY: these are the functions' types.
                unsafe { Self { $($name: library.function(stringify!($name)).ok(),)* } }
            }
        }
    };
}

optional_functions! {
    cuGraphAddDependencies_v2(CUgraph, *const CUgraphNode, *const CUgraphNode, *const EdgeData, usize);
    cuFuncGetName(*mut *const c_char, CUfunction);
    cuFuncGetParamInfo(CUfunction, usize, *mut usize, *mut usize);
    cuModuleGetFunctionCount(*mut c_uint, CUmodule);
    cuModuleEnumerateFunctions(*mut CUfunction, c_uint, CUmodule);

    cuGraphClone(*mut CUgraph, CUgraph);
    cuGraphGetNodes(CUgraph, *mut CUgraphNode, *mut usize);
    cuGraphGetEdges_v2(CUgraph, *mut CUgraphNode, *mut CUgraphNode, *mut EdgeData, *mut usize);
    cuGraphNodeGetType(CUgraphNode, *mut c_uint);
    cuGraphChildGraphNodeGetGraph(CUgraphNode, *mut CUgraph);
    cuGraphKernelNodeGetAttribute(CUgraphNode, c_uint, *mut AttributeValue);
    cuGraphKernelNodeGetParams_v2(CUgraphNode, *mut KernelNodeParams);
    cuGraphKernelNodeSetParams_v2(CUgraphNode, *const KernelNodeParams);
    cuGraphExecKernelNodeSetParams_v2(CUgraphExec, CUgraphNode, *const KernelNodeParams);
    cuGraphMemcpyNodeGetParams(CUgraphNode, *mut CUDA_MEMCPY3D);
    cuGraphMemcpyNodeSetParams(CUgraphNode, *const CUDA_MEMCPY3D);
    cuGraphMemsetNodeGetParams(CUgraphNode, *mut CUDA_MEMSET_NODE_PARAMS);
    cuGraphMemsetNodeSetParams(CUgraphNode, *const CUDA_MEMSET_NODE_PARAMS);
    cuGraphExecMemsetNodeSetParams(CUgraphExec, CUgraphNode, *const CUDA_MEMSET_NODE_PARAMS, CUcontext);
    cuKernelGetName(*mut *const c_char, *mut c_void);
    cuKernelGetParamInfo(*mut c_void, usize, *mut usize, *mut usize);

    cuDeviceGetUuid_v2(*mut [u8; 16], CUdevice);
    cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int);
    cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuMemcpy2DAsync_v2(*const CUDA_MEMCPY2D, CUstream);

    cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
    cuCtxEnablePeerAccess(CUcontext, c_uint);
    cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, usize, CUstream);

    cuMemGetAllocationGranularity(*mut usize, *const AllocationProp, c_uint);
    cuMemAddressReserve(*mut CUdeviceptr, usize, usize, CUdeviceptr, u64);
    cuMemAddressFree(CUdeviceptr, usize);
    cuMemCreate(*mut u64, usize, *const AllocationProp, u64);
    cuMemRelease(u64);
    cuMemMap(CUdeviceptr, usize, usize, u64, u64);
    cuMemUnmap(CUdeviceptr, usize);
    cuMemSetAccess(CUdeviceptr, usize, *const AccessDesc, usize);
    cuMemExportToShareableHandle(*mut c_int, u64, c_uint, u64);
    cuMemImportFromShareableHandle(*mut u64, *mut c_void, c_uint);
}

/// Calls one of `$api`'s [`Optional`] functions, and has `$checker` turn its status into a result.
macro_rules! optional {
    ($checker:expr, $api:expr, $name:ident($($arg:expr),*)) => {
        match $api.optional.$name {
            Some(function) => {
                $checker.check(stringify!($name), gangway_gpu::Status(function($($arg),*)))
            }
            None => Err(gangway_core::Error::unsupported(concat!(
                "`", stringify!($name), "` on this driver"
            ))),
        }
    };
}

pub(crate) use optional;

/// Looks a function up, and has the compiler check its parameters against cudarc's declaration.
macro_rules! function {
    // cudarc's names for these two depend on its version feature.
    ($library:ident, cuGraphAddKernelNode $parameters:tt) => {
        $library.function("cuGraphAddKernelNode")?
    };
    ($library:ident, cuGraphExecKernelNodeSetParams $parameters:tt) => {
        $library.function("cuGraphExecKernelNodeSetParams")?
    };
    // cudarc has an enum where these have a number.
    ($library:ident, cuGetErrorString $parameters:tt) => {
        $library.function("cuGetErrorString")?
    };
    ($library:ident, cuThreadExchangeStreamCaptureMode $parameters:tt) => {
        $library.function("cuThreadExchangeStreamCaptureMode")?
    };
    // cudarc lacks these, or some of their enums' values, under its oldest version features.
    ($library:ident, cuDeviceGetAttribute $parameters:tt) => {
        $library.function("cuDeviceGetAttribute")?
    };
    ($library:ident, cuFuncGetAttribute $parameters:tt) => {
        $library.function("cuFuncGetAttribute")?
    };
    ($library:ident, cuFuncSetAttribute $parameters:tt) => {
        $library.function("cuFuncSetAttribute")?
    };
    ($library:ident, cuLaunchKernelEx $parameters:tt) => {
        $library.function("cuLaunchKernelEx")?
    };
    ($library:ident, cuOccupancyMaxActiveClusters $parameters:tt) => {
        $library.function("cuOccupancyMaxActiveClusters")?
    };
    ($library:ident, cuGraphKernelNodeSetAttribute $parameters:tt) => {
        $library.function("cuGraphKernelNodeSetAttribute")?
    };
    ($library:ident, cuGraphNodeSetEnabled $parameters:tt) => {
        $library.function("cuGraphNodeSetEnabled")?
    };
    ($library:ident, $name:ident($($arg:ident: $type:ty),*)) => {{
        const _: () = _ = |$($arg: $type),*| {
            // SAFETY: the closure is never called.
            unsafe { cudarc::driver::sys::$name($($arg),*) }
        };
        $library.function(stringify!($name))?
    }};
}

gangway_gpu::functions! {
    from Library, by function;

    cuGetErrorString(status: u32, text: *mut *const c_char);
    cuInit(flags: c_uint);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, which: c_uint, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);

    cuMemAlloc_v2(start: *mut CUdeviceptr, len: usize);
    cuMemFree_v2(start: CUdeviceptr);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostAlloc(start: *mut *mut c_void, len: usize, flags: c_uint);
    cuMemFreeHost(start: *mut c_void);
    cuMemHostRegister_v2(start: *mut c_void, len: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemHostGetDevicePointer_v2(mapped: *mut CUdeviceptr, start: *mut c_void, flags: c_uint);
    cuPointerGetAttributes(
        count: c_uint, names: *mut CUpointer_attribute, values: *mut *mut c_void,
        address: CUdeviceptr
    );
    cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, len: usize, stream: CUstream);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: CUstream);
    cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: CUstream);
    cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: CUstream);

    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option,
        values: *mut *mut c_void
    );
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncGetAttribute(value: *mut c_int, which: c_uint, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, which: c_uint, value: c_int);
    cuModuleGetGlobal_v2(
        start: *mut CUdeviceptr, len: *mut usize, module: CUmodule, name: *const c_char
    );
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: CUfunction, threads: c_int, shared: usize
    );
    cuOccupancyMaxActiveClusters(
        clusters: *mut c_int, function: CUfunction, config: *const LaunchConfig
    );
    cuLaunchKernelEx(
        config: *const LaunchConfig, function: CUfunction, arguments: *mut *mut c_void,
        extra: *mut *mut c_void
    );
    cuLaunchKernel(
        function: CUfunction, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32,
        shared: u32, stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );

    cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    cuGraphDestroy(graph: CUgraph);
    cuGraphAddEmptyNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize
    );
    cuGraphAddKernelNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        params: *const CUDA_KERNEL_NODE_PARAMS_v1
    );
    cuGraphAddMemcpyNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        params: *const CUDA_MEMCPY3D, context: CUcontext
    );
    cuGraphAddChildGraphNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        child: CUgraph
    );
    cuGraphAddEventRecordNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        event: CUevent
    );
    cuGraphKernelNodeSetAttribute(node: CUgraphNode, which: c_uint, value: *const AttributeValue);
    cuGraphNodeSetEnabled(executable: CUgraphExec, node: CUgraphNode, is_enabled: c_uint);
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphExecDestroy(executable: CUgraphExec);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    cuGraphExecKernelNodeSetParams(
        executable: CUgraphExec, node: CUgraphNode, params: *const CUDA_KERNEL_NODE_PARAMS_v1
    );
    cuGraphExecMemcpyNodeSetParams(
        executable: CUgraphExec, node: CUgraphNode, params: *const CUDA_MEMCPY3D, context: CUcontext
    );
    cuGraphExecChildGraphNodeSetParams(executable: CUgraphExec, node: CUgraphNode, child: CUgraph);
    cuGraphExecEventRecordNodeSetEvent(executable: CUgraphExec, node: CUgraphNode, event: CUevent);
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
}
