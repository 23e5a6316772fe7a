//! One device.

use crate::library::Api;
use crate::{calls, error, graph_capture, kernel, sys};
use gangway_core::kernel::{Dialect, ImageFormat, LaunchConfig};
use gangway_core::{
    ByteSize, DeviceInfo, DriverError, Error, ErrorKind, HostAddress, Result, StreamPriority,
};
use gangway_gpu::{
    Calls, Compiler, Direction, Driver, Flags, KernelLimits, Object, Operation, Status, Target,
    Transfer, checked,
};
use std::ffi::{c_int, c_uint};

pub(crate) struct Hip {
    api: &'static Api,
    device: c_int,
    architecture: String,
    shared_memory: ByteSize,
}

impl Hip {
    pub(crate) fn start(info: &DeviceInfo) -> Result<Self> {
        let api = Api::get()?;
        let architecture = api.architecture(info.ordinal)?;
        Ok(Self {
            api,
            device: info.ordinal.0 as c_int,
            architecture,
            shared_memory: info.limits.max_dynamic_shared,
        })
    }
}

/// Never `hipMemcpyDefault`: a copy node can be updated only with the kind that it was made with.
pub(crate) fn copy_kind(direction: Direction) -> c_uint {
    match direction {
        Direction::Upload => sys::hipMemcpyHostToDevice,
        Direction::Download => sys::hipMemcpyDeviceToHost,
        Direction::OnDevice => sys::hipMemcpyDeviceToDevice,
    }
}

// SAFETY: the table and the methods are the runtime's functions of the same meaning, and `is_fault`
// waits for the device.
unsafe impl Driver for Hip {
    const CALLS: &'static Calls = &calls::CALLS;
    const FLAGS: Flags = calls::FLAGS;
    const DIALECT: Dialect = Dialect::Hip;
    const IMAGE_FORMATS: &'static [ImageFormat] = &[ImageFormat::CodeObject];
    /// HIP spreads branches over streams, and loses edges between a child graph and another stream.
    /// A chain stays on the stream that launches it.
    const ORDERS_BRANCHES: bool = false;
    /// HIP registers a range any number of times, and the first `hipHostUnregister` ends them all.
    const REFUSES_PINNED_RANGES: bool = false;

    type Current = c_int;

    #[inline]
    fn make_current(&self) -> Result<Option<c_int>> {
        let mut current = 0;
        // SAFETY: the call writes one integer.
        unsafe { checked!(self, sys::hipGetDevice(&raw mut current)) }?;
        if current == self.device {
            return Ok(None);
        }
        // SAFETY: the call has no requirement.
        unsafe { checked!(self, sys::hipSetDevice(self.device)) }.map(|()| Some(current))
    }

    fn restore(&self, previous: c_int) {
        // SAFETY: the call has no requirement.
        unsafe { sys::hipSetDevice(previous) };
    }

    fn explain(&self, call: &'static str, status: Status) -> DriverError {
        error::explain(call, status)
    }

    /// HIP does not promise that a fault stops the other streams, so this waits for them. ROCm 7
    /// refuses that wait as it does every call, and it then also refuses to free pinned memory.
    fn is_fault(&self, call: &'static str, status: Status) -> bool {
        let is_fault = error::is_fault(call, status);
        if is_fault {
            // SAFETY: the call has no requirement.
            unsafe { sys::hipDeviceSynchronize() };
        }
        is_fault
    }

    #[inline]
    unsafe fn copy(&self, stream: Object, transfer: &Transfer) -> Result<()> {
        let Transfer { to, from, len, direction } = *transfer;
        // SAFETY: the caller vouches for the stream and both ranges.
        unsafe { checked!(self, sys::hipMemcpyAsync(to, from, len, copy_kind(direction), stream)) }
    }

    fn create_stream_with_priority(&self, priority: StreamPriority) -> Result<Object> {
        let (mut lowest, mut highest, mut stream) = (0, 0, std::ptr::null_mut());
        // SAFETY: the calls write two integers and one stream.
        unsafe {
            checked!(
                self,
                sys::hipDeviceGetStreamPriorityRange(&raw mut lowest, &raw mut highest)
            )?;
            let level = match priority {
                StreamPriority::Low => lowest,
                StreamPriority::High => highest,
                _ => 0,
            };
            let flags = sys::hipStreamNonBlocking;
            checked!(self, sys::hipStreamCreateWithPriority(&raw mut stream, flags, level))
        }?;
        Ok(stream)
    }

    unsafe fn elapsed(&self, start: Object, end: Object) -> Result<f32> {
        let mut time = 0.0;
        // SAFETY: the caller vouches for the events, and the call writes one float.
        unsafe { checked!(self, sys::hipEventElapsedTime(&raw mut time, start, end)) }?;
        Ok(time)
    }

    fn is_pinned(&self, address: HostAddress) -> Result<bool> {
        let mut attributes = sys::PointerAttributes::default();
        // SAFETY: the call takes any address, and writes one such struct.
        let status = unsafe { sys::hipPointerGetAttributes(&raw mut attributes, address.as_ptr()) };
        // Some releases call an address that they do not know an invalid value.
        match self.check("hipPointerGetAttributes", Status(status)) {
            Err(error)
                if Status(status) == Status::INVALID_VALUE && error.kind() == ErrorKind::Driver =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
            Ok(()) => Ok(attributes.memory_type != sys::hipMemoryTypeUnregistered),
        }
    }

    unsafe fn add_node(
        &self,
        graph: Object,
        after: &[Object],
        operation: &Operation<'_>,
    ) -> Result<Object> {
        // SAFETY: the contracts are the same.
        unsafe { graph_capture::add_node(self, graph, after, operation) }
    }

    unsafe fn update_node(
        &self,
        executable: Object,
        node: Object,
        operation: &Operation<'_>,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { graph_capture::update_node(self, executable, node, operation) }
    }

    unsafe fn check_fit(&self, _: Object, _: KernelLimits, config: LaunchConfig) -> Result<()> {
        let LaunchConfig { grid, block, .. } = config;
        if (0..3).all(|axis| grid[axis].checked_mul(block[axis]).is_some()) {
            return Ok(());
        }
        let message =
            format!("HIP counts threads in 32 bits, too few for {grid:?} blocks of {block:?}");
        Err(Error::new(ErrorKind::LimitExceeded, message))
    }

    fn compiler(&self, architecture: Option<&str>) -> Result<(&'static Compiler, Target)> {
        kernel::compiler(self.api, &self.architecture, architecture)
    }

    unsafe fn prepare_function(&self, function: Object) -> Result<KernelLimits> {
        let get = |which| {
            let mut value = 0;
            // SAFETY: the caller vouches for the function, and the call writes one integer.
            unsafe { checked!(self, sys::hipFuncGetAttribute(&raw mut value, which, function)) }
                .map(|()| value as u32)
        };
        let used = get(sys::HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize;
        Ok(KernelLimits {
            threads: get(sys::HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            shared: ByteSize::new(self.shared_memory.get().saturating_sub(used)),
            cluster: None,
            has_dependent_launch: false,
        })
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Object> {
        let mut module = std::ptr::null_mut();
        // SAFETY: the caller vouches for the image, and the call writes one module.
        unsafe { checked!(self, sys::hipModuleLoadData(&raw mut module, image.as_ptr().cast())) }?;
        Ok(module)
    }
}
