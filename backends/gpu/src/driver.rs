//! What each vendor does in its own way.

use crate::{
    Calls, Compiler, Flags, GraphImport, KernelCall, KernelLimits, Object, Operation,
    ShareableMemory, Status, Target, Transfer, VirtualMemory,
};
use gangway_core::kernel::{CompiledParam, Dialect, ImageFormat, KernelSpec, LaunchConfig};
use gangway_core::{
    ByteSize, DeviceAddress, DriverError, Error, ErrorKind, HostAddress, Pattern, PeerAccess,
    Result, StreamPriority,
};

/// One device, as its vendor's driver presents it.
///
/// The `unsafe` methods require that the device is [current](Self::make_current), or
/// [current for their stream](Self::make_current_for) if they queue work, and that the objects and
/// addresses given to them are alive and belong to it. A launch needs no current device if the driver
/// [takes that from the stream](Self::takes_device_from).
///
/// # Safety
///
/// The table and the methods do as they say, and [`is_fault`](Self::is_fault) is true only once no
/// queued work can touch host memory.
pub unsafe trait Driver: Send + Sync + 'static {
    /// The functions that need no translating.
    const CALLS: &'static Calls;
    /// Their flags.
    const FLAGS: Flags;
    /// The language that [the compiler](Self::compiler) takes.
    const DIALECT: Dialect;
    /// The images that [`load_module`](Self::load_module) takes, best first.
    const IMAGE_FORMATS: &'static [ImageFormat];
    /// Whether the driver keeps to every edge of a graph that branches. If not, each graph is built
    /// as one chain.
    const ORDERS_BRANCHES: bool;
    /// Whether the driver refuses to register memory that is pinned already.
    const REFUSES_PINNED_RANGES: bool;

    /// What a thread can have current in place of this device.
    type Current: Copy;

    /// Makes this device current on the calling thread. Returns the previous one, if that differs.
    fn make_current(&self) -> Result<Option<Self::Current>>;

    /// Like [`make_current`](Self::make_current), before calls that only queue work on `stream`. It
    /// may do nothing where the driver takes the device from the stream.
    #[inline]
    fn make_current_for(&self, _stream: Object) -> Result<Option<Self::Current>> {
        self.make_current()
    }

    /// Whether a launch on `stream` runs on the stream's device or else fails, whichever device is
    /// current. It is then tried before the driver is asked which one that is.
    #[inline]
    fn takes_device_from(&self, _stream: Object) -> bool {
        false
    }

    /// Makes current again what [`make_current`](Self::make_current) returned.
    fn restore(&self, previous: Self::Current);

    /// Describes a failed call with the driver's own text.
    fn explain(&self, call: &'static str, status: Status) -> DriverError;

    /// Whether `status`, coming from `call`, means that the device is beyond use.
    fn is_fault(&self, call: &'static str, status: Status) -> bool;

    /// Turns the status of `call` into a result.
    #[inline]
    fn check(&self, call: &'static str, status: Status) -> Result<()> {
        if status == Status::SUCCESS { Ok(()) } else { Err(failure(self, call, status)) }
    }

    /// Queues a copy.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn copy(&self, stream: Object, transfer: &Transfer) -> Result<()>;

    /// Queues a fill of `len` bytes if the driver's own way is the quicker one. `None` leaves it to
    /// the fill kernel.
    ///
    /// # Safety
    ///
    /// See [the trait](Self). The address and the length are multiples of the pattern's width.
    unsafe fn fill(
        &self,
        _stream: Object,
        _to: DeviceAddress,
        _len: usize,
        _pattern: Pattern,
    ) -> Option<Result<()>> {
        None
    }

    /// Queues a copy of `rows` rows across the link, if the driver can. `None` leaves it to the
    /// kernel. `pitches` are those of the rows written and of the rows read.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn copy_pitched(
        &self,
        _stream: Object,
        _first_row: &Transfer,
        _pitches: [usize; 2],
        _rows: usize,
    ) -> Option<Result<()>> {
        None
    }

    /// Like the table's `create_stream`, with a priority. The device is current.
    fn create_stream_with_priority(&self, priority: StreamPriority) -> Result<Object>;

    /// The milliseconds from one event to another, which can be negative.
    ///
    /// # Safety
    ///
    /// See [the trait](Self). Both events keep time, and are complete.
    unsafe fn elapsed(&self, start: Object, end: Object) -> Result<f32>;

    /// Lets this device, which is current, reach the allocations of another if the driver can.
    fn enable_peer_access(&self, _peer: &Self) -> Result<PeerAccess> {
        Err(Error::unsupported("peer copies"))
    }

    /// Queues a copy from another device's memory, with or without peer access.
    ///
    /// # Safety
    ///
    /// See [the trait](Self), except that the source is `peer`'s.
    unsafe fn copy_from_peer(
        &self,
        _stream: Object,
        _peer: &Self,
        _transfer: &Transfer,
    ) -> Result<()> {
        Err(Error::unsupported("peer copies"))
    }

    /// The driver's virtual memory, if the backend uses it.
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        None
    }

    /// The driver's export and import of memory, if the backend uses them.
    fn shareable_memory(&self) -> Option<&dyn ShareableMemory> {
        None
    }

    /// Refuses another device's stream, if the driver can tell.
    ///
    /// # Safety
    ///
    /// See [the trait](Self), except that the stream can be any device's.
    unsafe fn check_own_stream(&self, _stream: Object) -> Result<()> {
        Ok(())
    }

    /// Refuses what is not this device's memory, if the driver can tell. The device is current.
    fn check_own_memory(&self, _address: DeviceAddress, _size: ByteSize) -> Result<()> {
        Ok(())
    }

    /// Whether any library has pinned or registered the byte at `address`. The device is current.
    fn is_pinned(&self, address: HostAddress) -> Result<bool>;

    /// Adds a node to `graph`, after the given nodes.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn add_node(
        &self,
        graph: Object,
        after: &[Object],
        operation: &Operation<'_>,
    ) -> Result<Object>;

    /// Gives a node of `executable` another operation of the same kind, for later launches.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn update_node(
        &self,
        executable: Object,
        node: Object,
        operation: &Operation<'_>,
    ) -> Result<()>;

    /// The driver's way to read other libraries' graphs, if the backend uses it.
    fn graph_import(&self) -> Option<&dyn GraphImport> {
        None
    }

    /// Adds an edge along which the kernel node `to` can start while the kernel node `from` ends.
    ///
    /// # Safety
    ///
    /// See [the trait](Self). The kernel of `to` [was compiled](KernelLimits::has_dependent_launch)
    /// to wait for `from` by itself.
    unsafe fn add_programmatic_edge(
        &self,
        _graph: Object,
        _from: Object,
        _to: Object,
    ) -> Result<()> {
        Err(Error::unsupported("programmatic dependent launch"))
    }

    /// Queues a cluster launch or a cooperative one.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn launch_with_attributes(&self, _stream: Object, _call: &KernelCall<'_>) -> Result<()> {
        Err(Error::unsupported("cluster and cooperative launches"))
    }

    /// Refuses a launch that keeps to the kernel's [limits](KernelLimits), and that the device still
    /// has no room for.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn check_fit(
        &self,
        function: Object,
        limits: KernelLimits,
        config: LaunchConfig,
    ) -> Result<()>;

    /// The compiler, and its target for this device or for an `architecture` that a user named.
    fn compiler(&self, architecture: Option<&str>) -> Result<(&'static Compiler, Target)>;

    /// Loads a module.
    ///
    /// # Safety
    ///
    /// See [the trait](Self). The image is well formed, ends with a NUL and outlives the module.
    unsafe fn load_module(&self, image: &[u8]) -> Result<Object>;

    /// Whether `status`, from loading an image, can mean that the image is for another GPU or
    /// driver, so that the kernel's next body is worth trying.
    fn is_unsuitable_image(status: Status) -> bool {
        matches!(status, Status::INVALID_IMAGE | Status::NO_BINARY_FOR_GPU)
    }

    /// The symbols of a module's kernels, if the driver can tell.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn kernel_symbols(&self, _module: Object) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// A kernel's parameters, if the driver can tell.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn compiled_params(&self, _function: Object) -> Result<Option<Vec<CompiledParam>>> {
        Ok(None)
    }

    /// Lets a kernel be launched with all that the device allows it, and says how much that is.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn prepare_function(&self, function: Object) -> Result<KernelLimits>;

    /// Adds the vendor's prebuilt image, if it has one, to a transfer kernel.
    fn with_prebuilt_image(kernel: KernelSpec) -> KernelSpec {
        kernel
    }
}

#[cold]
fn failure<D: Driver + ?Sized>(driver: &D, call: &'static str, status: Status) -> Error {
    let kind = match status {
        Status::OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        Status::ALREADY_REGISTERED => ErrorKind::Overlap,
        _ if driver.is_fault(call, status) => ErrorKind::DeviceFault,
        _ => ErrorKind::Driver,
    };
    Error::with_detail(kind, driver.explain(call, status))
}

/// The status that caused `error`, if a driver call did.
pub(crate) fn status_of(error: &Error) -> Option<Status> {
    error.detail::<DriverError>().map(|failure| Status(failure.code as u32))
}

/// Changes the kind of a `Driver` error, for a call in which its status has a specific meaning.
pub(crate) fn reclassify(error: Error, kind: ErrorKind) -> Error {
    match error.detail::<DriverError>() {
        Some(failure) if error.kind() == ErrorKind::Driver => {
            Error::with_detail(kind, failure.clone())
        }
        _ => error,
    }
}
