//! The part of HIP's C interface that the backend uses, as it is in ROCm 6 and 7.
//!
//! The functions go through one table, which either `loaded` or `linked` fills.

#![allow(non_snake_case, non_upper_case_globals, reason = "the names are HIP's")]

use gangway_gpu::Object;
use std::ffi::{c_char, c_int, c_uint, c_void};

#[cfg_attr(gangway_hip_sys, path = "linked.rs")]
#[cfg_attr(not(gangway_hip_sys), path = "loaded.rs")]
mod binding;

pub(crate) use binding::Runtime;

pub(crate) const hipStreamNonBlocking: c_uint = 1;
pub(crate) const hipStreamCaptureModeRelaxed: c_uint = 2;
pub(crate) const hipEventBlockingSync: c_uint = 1;
pub(crate) const hipEventDisableTiming: c_uint = 2;
pub(crate) const hipHostMallocPortable: c_uint = 1;
pub(crate) const hipHostMallocMapped: c_uint = 2;
pub(crate) const hipHostMallocCoherent: c_uint = 0x4000_0000;
pub(crate) const hipHostRegisterPortable: c_uint = 1;
pub(crate) const hipHostRegisterMapped: c_uint = 2;
pub(crate) const hipMemcpyHostToDevice: c_uint = 1;
pub(crate) const hipMemcpyDeviceToHost: c_uint = 2;
pub(crate) const hipMemcpyDeviceToDevice: c_uint = 3;
pub(crate) const hipMemoryTypeUnregistered: c_uint = 0;
pub(crate) const HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: c_uint = 0;
pub(crate) const HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: c_uint = 1;

pub(crate) const hipErrorECCNotCorrectable: u32 = 214;
pub(crate) const hipErrorIllegalAddress: u32 = 700;
pub(crate) const hipErrorLaunchTimeOut: u32 = 702;
pub(crate) const hipErrorAssert: u32 = 710;
pub(crate) const hipErrorLaunchFailure: u32 = 719;

/// `hipKernelNodeParams`. Unlike CUDA's, its fields are in alphabetical order.
#[repr(C)]
pub(crate) struct KernelNodeParams {
    pub(crate) blockDim: [u32; 3],
    pub(crate) extra: *mut *mut c_void,
    pub(crate) func: Object,
    pub(crate) gridDim: [u32; 3],
    pub(crate) kernelParams: *mut *mut c_void,
    pub(crate) sharedMemBytes: c_uint,
}

/// `hipPointerAttribute_t`, with the fields that are not read left as words.
#[derive(Default)]
#[repr(C)]
pub(crate) struct PointerAttributes {
    pub(crate) memory_type: c_uint,
    _device: c_int,
    _addresses: [usize; 2],
    _flags: [c_uint; 2],
}

/// `hipDeviceProp_tR0600`, with the fields that are not read left as bytes.
#[repr(C)]
pub(crate) struct DeviceProperties {
    pub(crate) name: [u8; 256],
    pub(crate) uuid: [u8; 16],
    _luid: [u8; 16],
    pub(crate) totalGlobalMem: usize,
    pub(crate) sharedMemPerBlock: usize,
    _registers_warp_and_pitch: [u8; 16],
    pub(crate) maxThreadsPerBlock: u32,
    pub(crate) maxThreadsDim: [u32; 3],
    pub(crate) maxGridSize: [u32; 3],
    _clocks_and_textures: [u8; 236],
    pub(crate) pciBusID: u32,
    pub(crate) pciDeviceID: u32,
    pub(crate) pciDomainID: u32,
    _as_in_cuda: [u8; 564],
    pub(crate) gcnArchName: [u8; 256],
    _amd_only: [u8; 56],
}

const _: () = assert!(size_of::<DeviceProperties>() == 1472);

gangway_gpu::functions! {
    from Runtime, by binding::function;

    hipGetErrorString(status: u32) -> *const c_char, or c"HIP is not loaded".as_ptr();
    hipGetLastError();
    hipGetDeviceCount(count: *mut c_int);
    hipGetDevicePropertiesR0600(properties: *mut DeviceProperties, device: c_int);
    hipGetDevice(device: *mut c_int);
    hipSetDevice(device: c_int);
    hipDeviceSynchronize();

    hipStreamCreateWithFlags(stream: *mut Object, flags: c_uint);
    hipStreamCreateWithPriority(stream: *mut Object, flags: c_uint, priority: c_int);
    hipDeviceGetStreamPriorityRange(lowest: *mut c_int, highest: *mut c_int);
    hipStreamDestroy(stream: Object);
    hipStreamWaitEvent(stream: Object, event: Object, flags: c_uint);
    hipEventCreateWithFlags(event: *mut Object, flags: c_uint);
    hipEventDestroy(event: Object);
    hipEventRecord(event: Object, stream: Object);
    hipEventQuery(event: Object);
    hipEventSynchronize(event: Object);
    hipEventElapsedTime(milliseconds: *mut f32, start: Object, end: Object);

    hipMalloc(start: *mut Object, len: usize);
    hipFree(start: Object);
    hipMemGetInfo(free: *mut usize, total: *mut usize);
    hipHostMalloc(start: *mut Object, len: usize, flags: c_uint);
    hipHostFree(start: Object);
    hipHostRegister(start: Object, len: usize, flags: c_uint);
    hipHostUnregister(start: Object);
    hipHostGetDevicePointer(mapped: *mut Object, start: Object, flags: c_uint);
    hipPointerGetAttributes(attributes: *mut PointerAttributes, address: *const c_void);
    hipMemcpyAsync(to: Object, from: *const c_void, len: usize, kind: c_uint, stream: Object);

    hipModuleLoadData(module: *mut Object, image: *const c_void);
    hipModuleUnload(module: Object);
    hipModuleGetFunction(function: *mut Object, module: Object, name: *const c_char);
    hipModuleGetGlobal(start: *mut Object, len: *mut usize, module: Object, name: *const c_char);
    hipFuncGetAttribute(value: *mut c_int, which: c_uint, function: Object);
    hipModuleLaunchKernel(
        function: Object, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32, shared: u32,
        stream: Object, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );

    hipGraphCreate(graph: *mut Object, flags: c_uint);
    hipGraphDestroy(graph: Object);
    hipGraphAddEmptyNode(node: *mut Object, graph: Object, after: *const Object, count: usize);
    hipGraphAddKernelNode(
        node: *mut Object, graph: Object, after: *const Object, count: usize,
        params: *const KernelNodeParams
    );
    hipGraphAddMemcpyNode1D(
        node: *mut Object, graph: Object, after: *const Object, count: usize,
        to: Object, from: *const c_void, len: usize, kind: c_uint
    );
    hipGraphAddChildGraphNode(
        node: *mut Object, graph: Object, after: *const Object, count: usize, child: Object
    );
    hipGraphAddEventRecordNode(
        node: *mut Object, graph: Object, after: *const Object, count: usize, event: Object
    );
    hipGraphInstantiateWithFlags(executable: *mut Object, graph: Object, flags: u64);
    hipGraphExecDestroy(executable: Object);
    hipGraphNodeSetEnabled(executable: Object, node: Object, is_enabled: c_uint);
    hipGraphLaunch(executable: Object, stream: Object);
    hipGraphExecKernelNodeSetParams(
        executable: Object, node: Object, params: *const KernelNodeParams
    );
    hipGraphExecMemcpyNodeSetParams1D(
        executable: Object, node: Object, to: Object, from: *const c_void, len: usize, kind: c_uint
    );
    hipGraphExecChildGraphNodeSetParams(executable: Object, node: Object, child: Object);
    hipGraphExecEventRecordNodeSetEvent(executable: Object, node: Object, event: Object);
    hipStreamBeginCapture(stream: Object, mode: c_uint);
    hipStreamEndCapture(stream: Object, graph: *mut Object);
    hipThreadExchangeStreamCaptureMode(mode: *mut c_uint);
}
