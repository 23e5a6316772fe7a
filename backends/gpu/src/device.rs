//! Opening a device; its streams and events; submitting work.

use crate::allocator::Memory;
use crate::calls::{call, make};
use crate::gather::Gather;
use crate::kernel::Kernel;
use crate::module::Module;
use crate::operation::Arguments;
use crate::peer::Peers;
use crate::row_copy::RowCopy;
use crate::thread_state::{Entered, RelaxedCaptureMode};
use crate::transfer_kernels::TransferKernels;
use crate::{Direction, Driver, KernelCall, Operation, Status, Transfer};
use gangway_core::kernel::{KernelSpec, LaunchConfig, ModuleSpec};
use gangway_core::{
    Backend, Capabilities, Capability, Command, Device, DeviceHandle, DeviceInfo, Error, ErrorKind,
    EventHandle, EventStatus, EventWait, KernelHandle, ModuleHandle, Ordinal, Origin, Peer,
    PeerAccess, PeerFamily, RawHandle, Region, Result, StreamHandle, StreamPriority,
};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

/// What every CUDA and HIP device can do.
pub const COMMON_CAPABILITIES: Capabilities = Capabilities::NONE
    .with(Capability::Fill)
    .with(Capability::Kernels)
    .with(Capability::DeviceAddresses)
    .with(Capability::CoherentHostMemory)
    .with(Capability::NativeGraphs)
    .with(Capability::ForeignCapture)
    .with(Capability::RawHandles)
    .with(Capability::RawGraphs)
    .with(Capability::HostParameters)
    .with(Capability::AdoptedStreams)
    .with(Capability::AdoptedMemory)
    .with(Capability::GraphEvents)
    .with(Capability::Modules)
    .with(Capability::StructArguments)
    .with(Capability::IndirectBuffers)
    .with(Capability::ResizableLaunches)
    .with(Capability::UntouchedRanges)
    .with(Capability::BlockCopies)
    .with(Capability::PitchedCopies)
    .with(Capability::OverlappingHostReads);

/// The copy engines move shorter rows more slowly than the kernel does.
const SHORTEST_ROW_FOR_ENGINES: usize = 64;

/// Both vendors' name for the calling thread's own default stream.
const PER_THREAD_STREAM: usize = 2;

/// A vendor's devices that this process has opened.
///
/// They stay open: starting one takes a large part of a second, and stopping one while the process
/// exits races with the driver's own teardown. An open device remembers only which peers it
/// reaches, so the backends that share one are still independent.
#[derive(Debug)]
pub struct OpenDevices<D> {
    open: Mutex<BTreeMap<Ordinal, Backend>>,
    /// The id of the process that first used the driver.
    process: OnceLock<u32>,
    /// The devices of one set are peers, and take each other for the same type.
    vendor: PhantomData<fn() -> D>,
}

impl<D: Driver> Default for OpenDevices<D> {
    fn default() -> Self {
        Self::new()
    }
}

impl<D: Driver> OpenDevices<D> {
    /// An empty set.
    pub const fn new() -> Self {
        Self { open: Mutex::new(BTreeMap::new()), process: OnceLock::new(), vendor: PhantomData }
    }

    /// Fails in a child of the process that first asked, since the child lacks the driver's threads.
    pub fn check_process(&self) -> Result<()> {
        if *self.process.get_or_init(std::process::id) == std::process::id() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Forked, "the driver was started before this process was forked"))
    }

    /// Opens a device. The first time, it is looked up in `devices` and its driver is started.
    pub fn open(
        &'static self,
        ordinal: Ordinal,
        devices: impl FnOnce() -> Result<Vec<DeviceInfo>>,
        start: impl FnOnce(&DeviceInfo) -> Result<D>,
    ) -> Result<Backend> {
        self.check_process()?;
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(backend) = open.get(&ordinal) {
            return Ok(backend.clone());
        }
        let devices = devices()?;
        let info = devices.iter().find(|info| info.ordinal == ordinal).ok_or_else(|| {
            let names: Vec<_> = devices.iter().map(DeviceInfo::to_string).collect();
            let message = format!("there is no device {ordinal}, only {}", names.join(", "));
            Error::new(ErrorKind::NoSuchDevice, message)
        })?;
        let _relaxed = RelaxedCaptureMode::<D>::new();
        let gpu = start(info)
            .and_then(|driver| Gpu::new(driver, info.clone(), PeerFamily::of(self)))
            .map_err(|error| error.context(format_args!("opening {info}")))?;
        // SAFETY: `Gpu` does the work of each capability that a vendor claims, and `Driver` vouches
        // for the driver's part.
        let backend = unsafe { Backend::with_graphs(Arc::new(gpu)).confirm(info.capabilities) };
        Ok(open.entry(ordinal).or_insert(backend).clone())
    }
}

/// Gangway's four traits over one vendor's driver.
pub(crate) struct Gpu<D> {
    pub(crate) driver: D,
    info: DeviceInfo,
    pub(crate) peers: Peers,
    pub(crate) transfer_kernels: TransferKernels,
}

impl<D: Driver> Gpu<D> {
    fn new(driver: D, info: DeviceInfo, family: PeerFamily) -> Result<Self> {
        let transfer_kernels = TransferKernels::load(&Entered::new(&driver)?, &info)?;
        Ok(Self { driver, info, peers: Peers::new(family), transfer_kernels })
    }

    #[inline]
    pub(crate) fn enter(&self) -> Result<Entered<'_, D>> {
        Entered::new(&self.driver)
    }

    #[inline]
    pub(crate) fn enter_to_queue(&self, stream: StreamHandle) -> Result<Entered<'_, D>> {
        Entered::for_queueing(&self.driver, stream.as_ptr())
    }

    /// Makes a launch with the device current. The `refusal` of an earlier try stands, unless
    /// another device was current for it.
    ///
    /// # Safety
    ///
    /// That of [`queue_kernel`].
    #[inline(never)]
    unsafe fn enter_and_launch(
        &self,
        stream: StreamHandle,
        call: &KernelCall<'_>,
        refusal: Option<Error>,
    ) -> Result<()> {
        let driver = self.enter_to_queue(stream)?;
        match refusal.filter(|_| !driver.has_switched()) {
            Some(refusal) => Err(refusal),
            // SAFETY: the contracts are the same.
            None => unsafe { queue_kernel(&*driver, stream, *call) },
        }
    }

    /// Queues a fill or a copy. Launches stay clear of this code, which keeps their own short.
    ///
    /// # Safety
    ///
    /// That of [`Device::submit`].
    #[inline(never)]
    unsafe fn transfer(&self, stream: StreamHandle, command: &Command<'_>) -> Result<()> {
        // CUDA follows a copy from one mapping into the next only if its context is current.
        // SAFETY: the caller vouches for the command's regions.
        let driver = match unsafe { copies_across_mappings(command) } {
            true => self.enter(),
            false => self.enter_to_queue(stream),
        }?;
        let mut arguments = Arguments::new();
        // SAFETY: the caller vouches for the stream and for all that the command names.
        unsafe {
            if let Command::Fill { to, pattern } = *command
                && let Some(queued) =
                    driver.fill(stream.as_ptr(), Memory::at(to).device, to.len, pattern)
            {
                return queued;
            }
            if let (Command::CopyMany(pairs), Some(gather)) =
                (command, &self.transfer_kernels.gather)
            {
                return gather.submit(&driver, stream.as_ptr(), pairs);
            }
            if let Command::CopyPitched(copy) = command
                && let RowCopy { to, from, len, pitches, rows, .. } = RowCopy::of_pitched(copy)
                && len >= SHORTEST_ROW_FOR_ENGINES
                && let Some(first_row) = Transfer::between(to, from, len)
                && first_row.direction != Direction::OnDevice
                && let Some(queued) =
                    driver.copy_pitched(stream.as_ptr(), &first_row, pitches, rows)
            {
                return queued;
            }
            match self.lower(command, &mut arguments)? {
                Operation::Copy(transfer) => driver.copy(stream.as_ptr(), &transfer),
                Operation::Kernel(call) => queue_kernel(&*driver, stream, call),
                Operation::Child(_) | Operation::RecordEvent(_) => {
                    Err(Error::unsupported("a graph's node outside a graph"))
                }
            }
        }
    }

    fn make_event(&self, wait: EventWait, flags: u32) -> Result<EventHandle> {
        let driver = self.enter()?;
        let flags = match wait {
            EventWait::Sleep => flags | D::FLAGS.sleeping_event,
            _ => flags,
        };
        // SAFETY: the call needs only a current device.
        unsafe { make!(driver, create_event(flags)) }.map(EventHandle::from_ptr)
    }
}

/// # Safety
///
/// That of [`Device::submit`], for the command that `call` translates. The device is current, or
/// the driver [takes it from the stream](Driver::takes_device_from).
#[inline(always)]
unsafe fn queue_kernel<D: Driver>(
    driver: &D,
    stream: StreamHandle,
    call: KernelCall<'_>,
) -> Result<()> {
    let KernelCall { function, grid: [x, y, z], block: [width, height, depth], shared, .. } = call;
    let (stream, arguments) = (stream.as_ptr(), call.arguments.as_ptr().cast_mut());
    // SAFETY: the contracts are the same.
    unsafe {
        if call.has_attributes() {
            // Lending a copy lets the plain launch keep `call` in registers.
            return driver.launch_with_attributes(stream, &{ call });
        }
        call!(driver, launch(function, x, y, z, width, height, depth, shared, stream, arguments))
    }
}

/// Whether `command` can be a copy by the driver, one of whose ends lies in several mappings.
///
/// # Safety
///
/// The command's regions are alive.
#[inline]
unsafe fn copies_across_mappings(command: &Command<'_>) -> bool {
    // SAFETY: the contracts are the same.
    let spans = |start, len| unsafe { Memory::may_span_mappings(start, len) };
    match *command {
        Command::Copy { to, from } => spans(to, to.len) || spans(from, from.len),
        Command::CopyMany(pairs) => (pairs.iter().filter(|(to, _)| Gather::may_leave(to.len)))
            .any(|&(to, from)| spans(to, to.len) || spans(from, from.len)),
        Command::CopyPitched(ref copy) => [copy.to, copy.from]
            .into_iter()
            .any(|end| spans(end.first_row, end.pitch.saturating_mul(copy.rows))),
        _ => false,
    }
}

// SAFETY: the drivers' streams and events keep the trait's promises, and `Driver` vouches for what
// counts as a fault.
unsafe impl<D: Driver> Device for Gpu<D> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn create_stream(&self) -> Result<StreamHandle> {
        let driver = self.enter()?;
        // SAFETY: the call needs only a current device.
        unsafe { make!(driver, create_stream()) }.map(StreamHandle::from_ptr)
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        let driver = self.enter()?;
        // SAFETY: the caller gives up a live stream.
        unsafe { call!(driver, destroy_stream(stream.as_ptr())) }
    }

    unsafe fn submit(&self, stream: StreamHandle, command: &Command<'_>, _: Origin) -> Result<()> {
        let mut arguments = Arguments::new();
        // SAFETY: the contracts are the same.
        unsafe {
            let Command::Launch(launch) = command else { return self.transfer(stream, command) };
            let call = arguments.launch(launch)?;
            let is_tried = self.driver.takes_device_from(stream.as_ptr());
            let refusal = match is_tried.then(|| queue_kernel(&self.driver, stream, call)) {
                Some(Ok(())) => return Ok(()),
                Some(Err(refusal)) => Some(refusal),
                None => None,
            };
            self.enter_and_launch(stream, &{ call }, refusal)
        }
    }

    fn create_event(&self, wait: EventWait) -> Result<EventHandle> {
        self.make_event(wait, D::FLAGS.event)
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        let driver = self.enter()?;
        // SAFETY: the caller gives up a live event.
        unsafe { call!(driver, destroy_event(event.as_ptr())) }
    }

    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let driver = self.enter_to_queue(stream)?;
        // SAFETY: the caller vouches for both handles.
        unsafe { call!(driver, record_event(event.as_ptr(), stream.as_ptr())) }
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        let driver = self.enter_to_queue(stream)?;
        // SAFETY: the caller vouches for both handles.
        unsafe { call!(driver, wait_event(stream.as_ptr(), event.as_ptr())) }
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<EventStatus> {
        let (driver, query) = (self.enter()?, D::CALLS.query_event);
        // SAFETY: the caller vouches for the event.
        match unsafe { (query.function)(event.as_ptr()) } {
            Status::NOT_READY => Ok(EventStatus::Pending),
            status => driver.check(query.name, status).map(|()| EventStatus::Complete),
        }
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        let driver = self.enter()?;
        // SAFETY: the caller vouches for the event.
        unsafe { call!(driver, synchronize_event(event.as_ptr())) }
    }

    unsafe fn load_kernel(&self, spec: &KernelSpec) -> Result<KernelHandle> {
        // SAFETY: whoever gave the spec its images vouched for them.
        unsafe { Kernel::load(&self.enter()?, spec) }.map(Kernel::into_handle)
    }

    unsafe fn unload_kernel(&self, kernel: KernelHandle) -> Result<()> {
        // SAFETY: the caller gives up a handle that is a box, and no work uses it.
        unsafe { Box::<Kernel>::from_raw(kernel.as_ptr()).unload(&self.enter()?) }
    }

    unsafe fn check_config(&self, kernel: KernelHandle, config: LaunchConfig) -> Result<()> {
        // SAFETY: the caller vouches for the handle.
        let kernel = unsafe { Kernel::of(kernel) };
        // SAFETY: the kernel is loaded, and the device is current during the call.
        let fits =
            |()| unsafe { self.enter()?.check_fit(kernel.function(), kernel.limits, config) };
        kernel.check_limits(config).and_then(fits).map_err(|error| kernel.blame(error))
    }

    unsafe fn load_module(&self, spec: &ModuleSpec) -> Result<ModuleHandle> {
        // SAFETY: the spec is valid, and whoever gave it its images vouched for them.
        let module = unsafe { Module::load(&self.enter()?, spec) }?;
        Ok(ModuleHandle::from_ptr(Box::into_raw(Box::new(module))))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the caller gives up a handle that `load_module` boxed, and nothing uses it.
        unsafe { Box::<Module>::from_raw(module.as_ptr()).unload(&self.enter()?) }
    }

    unsafe fn module_kernel_names(&self, module: ModuleHandle) -> Result<Vec<String>> {
        // SAFETY: the caller vouches for the handle.
        unsafe { Module::of(module) }.kernel_names()
    }

    unsafe fn load_module_kernel(
        &self,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        // SAFETY: the caller vouches for the handle.
        unsafe { Module::of(module) }.kernel(&self.enter()?, spec).map(Kernel::into_handle)
    }

    unsafe fn module_variable(&self, module: ModuleHandle, name: &str) -> Result<Region> {
        // SAFETY: the caller vouches for the handle.
        unsafe { Module::of(module) }.variable(name)
    }

    unsafe fn raw_stream(&self, stream: StreamHandle) -> Result<RawHandle> {
        // The caller's library is about to use the stream, so the device stays current.
        self.driver.make_current()?;
        Ok(RawHandle::new(stream.as_ptr::<()>()))
    }

    unsafe fn adopt_stream(&self, raw: RawHandle) -> Result<StreamHandle> {
        if raw.as_ptr().addr() == PER_THREAD_STREAM {
            let message = "the per-thread default stream is another stream on each thread";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        // SAFETY: the caller vouches for the stream.
        unsafe { self.enter()?.check_own_stream(raw.as_ptr()) }?;
        Ok(StreamHandle::from_ptr(raw.as_ptr()))
    }

    fn create_stream_with_priority(&self, priority: StreamPriority) -> Result<StreamHandle> {
        self.enter()?.create_stream_with_priority(priority).map(StreamHandle::from_ptr)
    }

    fn create_timed_event(&self, wait: EventWait) -> Result<EventHandle> {
        self.make_event(wait, 0)
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        // SAFETY: the contracts are the same.
        let milliseconds = unsafe { self.enter()?.elapsed(start.as_ptr(), end.as_ptr()) }?;
        // The conversion fails for a negative time.
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1000.0).unwrap_or_default())
    }

    fn peer(&self) -> Result<Peer> {
        let claims = self.info.supports(Capability::PeerCopies);
        claims.then(|| self.as_peer()).ok_or_else(|| Error::unsupported("peer copies"))
    }

    unsafe fn enable_peer_access(&self, peer: DeviceHandle) -> Result<PeerAccess> {
        // SAFETY: the contracts are the same.
        unsafe { self.enable_access_to(peer) }
    }

    unsafe fn wait_peer_event(
        &self,
        stream: StreamHandle,
        _: DeviceHandle,
        event: EventHandle,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.wait_for_peer(stream, event) }
    }

    unsafe fn copy_from_peer(
        &self,
        stream: StreamHandle,
        to: Region,
        peer: DeviceHandle,
        from: Region,
        origin: Origin,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.copy_from(stream, to, peer, from, origin) }
    }
}
