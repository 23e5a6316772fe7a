//! One device's primary context.

use crate::library::Api;
use crate::nvrtc::{self, Architecture};
use crate::sys::{self, CUDA_MEMCPY2D, CUcontext, CUmemorytype, optional};
use crate::{adoption, calls, error, graph_capture, imported, kernel, launch, peer};
use gangway_core::kernel::{CompiledParam, Dialect, ImageFormat, KernelSpec, LaunchConfig};
use gangway_core::{
    ByteSize, Capability, DeviceAddress, DeviceInfo, DriverError, HostAddress, Ordinal, Pattern,
    PeerAccess, RawHandle, Result, StreamPriority,
};
use gangway_gpu::{
    Calls, Compiler, Driver, Flags, GraphImport, KernelCall, KernelLimits, Object, Operation,
    Status, Target, Transfer, VirtualMemory, checked,
};

/// `CU_STREAM_LEGACY`. It and null name the default stream of whichever context is current.
const LEGACY_STREAM: usize = 1;

pub(crate) struct Cuda {
    pub(crate) api: &'static Api,
    pub(crate) ordinal: Ordinal,
    context: RawHandle,
    architecture: Architecture,
    pub(crate) shared_memory: ByteSize,
    pub(crate) multiprocessors: u32,
    pub(crate) has_clusters: bool,
}

impl Cuda {
    pub(crate) fn start(info: &DeviceInfo) -> Result<Self> {
        let api = Api::get()?;
        let (device, mut context) = (api.device(info.ordinal)?, std::ptr::null_mut());
        let architecture = Architecture::of(api, device)?;
        let multiprocessors = api
            .attribute(device, sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        // SAFETY: the call writes one context, which is never released.
        unsafe { checked!(api, sys::cuDevicePrimaryCtxRetain(&raw mut context, device)) }?;
        let shared_memory = info.limits.max_dynamic_shared;
        Ok(Self {
            api,
            ordinal: info.ordinal,
            context: RawHandle::new(context),
            architecture,
            shared_memory,
            multiprocessors,
            has_clusters: info.supports(Capability::ClusterLaunch),
        })
    }

    pub(crate) fn context(&self) -> CUcontext {
        self.context.as_ptr().cast()
    }

    /// Asks the driver each time, because any library can change the context between two calls.
    #[inline]
    fn current(&self) -> Result<CUcontext> {
        let mut current = std::ptr::null_mut();
        // SAFETY: the call writes one context.
        unsafe { checked!(self, sys::cuCtxGetCurrent(&raw mut current)) }.map(|()| current)
    }

    #[inline]
    fn switch_from(&self, current: CUcontext) -> Result<Option<CUcontext>> {
        if current == self.context() {
            return Ok(None);
        }
        // SAFETY: the context is retained.
        unsafe { checked!(self, sys::cuCtxSetCurrent(self.context())) }.map(|()| Some(current))
    }
}

// SAFETY: the table and the methods are the driver's functions of the same meaning, and a sticky
// error stops all of the context's work.
unsafe impl Driver for Cuda {
    const CALLS: &'static Calls = &calls::CALLS;
    const FLAGS: Flags = calls::FLAGS;
    const DIALECT: Dialect = Dialect::Cuda;
    const IMAGE_FORMATS: &'static [ImageFormat] = &[ImageFormat::Cubin, ImageFormat::Ptx];
    const ORDERS_BRANCHES: bool = true;
    const REFUSES_PINNED_RANGES: bool = true;

    /// Null on a thread that has no context. That is restored too, because the CUDA runtime would
    /// take a context that was left behind as the thread's choice of device.
    type Current = CUcontext;

    #[inline]
    fn make_current(&self) -> Result<Option<CUcontext>> {
        self.switch_from(self.current()?)
    }

    /// CUDA 13 takes the context from a stream other than the default one, so a thread with no
    /// context is spared two switches, for which threads contend. Another library's context is
    /// still replaced, because the driver checks a copy's addresses against the current one.
    #[inline]
    fn make_current_for(&self, stream: Object) -> Result<Option<CUcontext>> {
        let current = self.current()?;
        if current.is_null() && self.takes_device_from(stream) {
            return Ok(None);
        }
        self.switch_from(current)
    }

    #[inline]
    fn takes_device_from(&self, stream: Object) -> bool {
        self.api.major_version >= 13 && stream.addr() > LEGACY_STREAM
    }

    fn restore(&self, previous: CUcontext) {
        // SAFETY: the context is null, or this thread had it current a moment ago.
        unsafe { sys::cuCtxSetCurrent(previous) };
    }

    fn explain(&self, call: &'static str, status: Status) -> DriverError {
        self.api.explain(call, status)
    }

    fn is_fault(&self, _: &'static str, status: Status) -> bool {
        error::is_sticky(status)
    }

    #[inline]
    unsafe fn copy(&self, stream: Object, transfer: &Transfer) -> Result<()> {
        let (to, from) = (transfer.to as u64, transfer.from as u64);
        // SAFETY: the caller vouches for both ranges, whose addresses tell the driver the direction.
        unsafe { checked!(self, sys::cuMemcpyAsync(to, from, transfer.len, stream.cast())) }
    }

    /// A small memset takes a third of the time of a launch.
    #[inline]
    unsafe fn fill(
        &self,
        stream: Object,
        to: DeviceAddress,
        len: usize,
        pattern: Pattern,
    ) -> Option<Result<()>> {
        let (stream, to) = (stream.cast(), to.get());
        // SAFETY: the caller vouches for the stream, and for the range and its alignment.
        Some(unsafe {
            match pattern {
                Pattern::U8(value) => checked!(self, sys::cuMemsetD8Async(to, value, len, stream)),
                Pattern::U16(value) => {
                    checked!(self, sys::cuMemsetD16Async(to, value, len / 2, stream))
                }
                Pattern::U32(value) => {
                    checked!(self, sys::cuMemsetD32Async(to, value, len / 4, stream))
                }
                Pattern::U64(_) => return None,
            }
        })
    }

    unsafe fn copy_pitched(
        &self,
        stream: Object,
        first_row: &Transfer,
        [to_pitch, from_pitch]: [usize; 2],
        rows: usize,
    ) -> Option<Result<()>> {
        let function = self.api.optional.cuMemcpy2DAsync_v2?;
        let copy = CUDA_MEMCPY2D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcDevice: first_row.from as u64,
            srcPitch: from_pitch,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstDevice: first_row.to as u64,
            dstPitch: to_pitch,
            WidthInBytes: first_row.len,
            Height: rows,
            srcXInBytes: 0,
            srcY: 0,
            srcHost: std::ptr::null(),
            srcArray: std::ptr::null_mut(),
            dstXInBytes: 0,
            dstY: 0,
            dstHost: std::ptr::null_mut(),
            dstArray: std::ptr::null_mut(),
        };
        // SAFETY: the caller vouches for the stream and for every row.
        let status = Status(unsafe { function(&copy, stream.cast()) });
        // The driver refuses some copies that the kernel can make, such as those of a pitch of 2 GiB.
        (status != Status::INVALID_VALUE).then(|| self.check("cuMemcpy2DAsync_v2", status))
    }

    /// The default priority is also the lowest, so `Low` is the same as `Normal` on today's GPUs.
    fn create_stream_with_priority(&self, priority: StreamPriority) -> Result<Object> {
        let (mut lowest, mut highest, mut stream) = (0, 0, std::ptr::null_mut());
        // SAFETY: the calls write two integers and one stream.
        unsafe {
            let (low, high) = (&raw mut lowest, &raw mut highest);
            optional!(self, self.api, cuCtxGetStreamPriorityRange(low, high))?;
            let level = match priority {
                StreamPriority::Low => lowest,
                StreamPriority::High => highest,
                _ => 0,
            };
            let (made, flags) = (&raw mut stream, calls::NON_BLOCKING);
            optional!(self, self.api, cuStreamCreateWithPriority(made, flags, level))
        }?;
        Ok(stream.cast())
    }

    unsafe fn elapsed(&self, start: Object, end: Object) -> Result<f32> {
        let (mut time, start, end) = (0.0, start.cast(), end.cast());
        // SAFETY: the caller vouches for the events, and the call writes one float.
        unsafe { optional!(self, self.api, cuEventElapsedTime(&raw mut time, start, end)) }?;
        Ok(time)
    }

    fn enable_peer_access(&self, other: &Self) -> Result<PeerAccess> {
        peer::enable_access(self, other)
    }

    unsafe fn copy_from_peer(
        &self,
        stream: Object,
        other: &Self,
        transfer: &Transfer,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { peer::copy(self, stream.cast(), other, transfer) }
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        Some(self)
    }

    #[cfg(unix)]
    fn shareable_memory(&self) -> Option<&dyn gangway_gpu::ShareableMemory> {
        Some(self)
    }

    unsafe fn check_own_stream(&self, stream: Object) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { adoption::check_stream(self, stream.cast()) }
    }

    fn check_own_memory(&self, address: DeviceAddress, size: ByteSize) -> Result<()> {
        adoption::check_memory(self, address, size)
    }

    fn is_pinned(&self, address: HostAddress) -> Result<bool> {
        adoption::is_pinned(self, address)
    }

    unsafe fn add_node(
        &self,
        graph: Object,
        after: &[Object],
        operation: &Operation<'_>,
    ) -> Result<Object> {
        // SAFETY: the contracts are the same.
        unsafe { graph_capture::add_node(self, graph.cast(), after, operation) }
    }

    unsafe fn update_node(
        &self,
        executable: Object,
        node: Object,
        operation: &Operation<'_>,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { graph_capture::update_node(self, executable.cast(), node.cast(), operation) }
    }

    fn graph_import(&self) -> Option<&dyn GraphImport> {
        imported::is_supported(self.api).then_some(self)
    }

    unsafe fn add_programmatic_edge(&self, graph: Object, from: Object, to: Object) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { graph_capture::add_programmatic_edge(self, graph.cast(), from.cast(), to.cast()) }
    }

    unsafe fn launch_with_attributes(&self, stream: Object, call: &KernelCall<'_>) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { launch::with_attributes(self, stream.cast(), call) }
    }

    unsafe fn check_fit(
        &self,
        function: Object,
        limits: KernelLimits,
        config: LaunchConfig,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { launch::check_fit(self, function, limits, config) }
    }

    fn compiler(&self, architecture: Option<&str>) -> Result<(&'static Compiler, Target)> {
        nvrtc::compiler(self.api, self.architecture, architecture)
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Object> {
        // SAFETY: the contracts are the same.
        unsafe { kernel::load_module(self, image) }
    }

    fn is_unsuitable_image(status: Status) -> bool {
        error::is_unsuitable_image(status)
    }

    unsafe fn kernel_symbols(&self, module: Object) -> Result<Option<Vec<String>>> {
        // SAFETY: the contracts are the same.
        unsafe { kernel::symbols(self, module.cast()) }
    }

    unsafe fn compiled_params(&self, function: Object) -> Result<Option<Vec<CompiledParam>>> {
        // SAFETY: the contracts are the same.
        unsafe { kernel::params(self, function.cast()) }
    }

    unsafe fn prepare_function(&self, function: Object) -> Result<KernelLimits> {
        // SAFETY: the contracts are the same.
        unsafe { kernel::prepare(self, function.cast()) }
    }

    fn with_prebuilt_image(kernel: KernelSpec) -> KernelSpec {
        // SAFETY: the file is whole PTX.
        unsafe { kernel.image(ImageFormat::Ptx, &include_bytes!("transfer_kernels.ptx")[..]) }
    }
}
