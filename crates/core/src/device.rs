//! Streams, events, kernels and the submission of work.

use crate::kernel::{KernelSpec, LaunchConfig, ModuleSpec};
use crate::{
    Command, DeviceHandle, DeviceInfo, Error, EventHandle, KernelHandle, ModuleHandle, Origin,
    Peer, PeerAccess, RawHandle, Region, Result, StreamHandle,
};
use std::time::Duration;

/// Whose work a device starts first, when several streams have work ready. It is a hint: it changes
/// no result, and a device with fewer levels takes the nearest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum StreamPriority {
    /// After other streams.
    Low,
    /// As a stream that was given no priority.
    #[default]
    Normal,
    /// Before other streams.
    High,
}

/// How a thread should wait in [`Device::synchronize_event`]. A backend with one way ignores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventWait {
    /// Wake as early as can be, even by spinning.
    Fast,
    /// Leave the core free.
    Sleep,
}

/// Whether the work before an event has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventStatus {
    /// Some of that work has not finished.
    Pending,
    /// All of that work has finished.
    Complete,
}

/// One accelerator: its streams, its events and its kernels.
///
/// When work faults or the device is lost, the call that finds out returns
/// [`ErrorKind::DeviceFault`](crate::ErrorKind::DeviceFault). Releasing things must still be
/// harmless afterwards.
///
/// # Safety
///
/// The runtime's safety rests on these promises:
///
/// - Work on one stream takes effect in the order submitted, and touches only its own regions.
/// - An event is complete only when all that was submitted to its stream before it was recorded
///   has finished, waits included. The results are then visible to later work and to the host.
/// - A call that returns an error has queued nothing, or else work that keeps these promises.
/// - Once a device fault has been returned, no queued work touches host memory any more.
#[cfg_attr(feature = "mock", mockall::automock)]
pub unsafe trait Device: Send + Sync {
    /// What the device is and can do. It never changes.
    fn info(&self) -> &DeviceInfo;

    /// Makes a stream that is ordered with no other.
    fn create_stream(&self) -> Result<StreamHandle>;

    /// Releases a stream.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds: the stream's work has finished.
    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()>;

    /// Queues `command`, which may run at any time until a later event of the stream completes.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and so does what the command's
    /// variant states. Work on other streams and host access that conflict with it are ordered
    /// before or after it. A kernel keeps to its declared regions and accesses.
    unsafe fn submit<'a>(
        &self,
        stream: StreamHandle,
        command: &Command<'a>,
        origin: Origin,
    ) -> Result<()>;

    /// Makes an event that has not been recorded.
    fn create_event(&self, wait: EventWait) -> Result<EventHandle>;

    /// Releases an event. Streams that were told to wait for it are unaffected.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds: the event is complete or was
    /// never recorded.
    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()>;

    /// Records `event` at the present end of `stream`, and sees to it that the work gets started.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds. The event is complete or was
    /// never recorded, and no other call is using it.
    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;

    /// Makes later work on `stream` wait for the point at which `event` was last recorded, even if
    /// the event is recorded again or destroyed after this call. It does not block the host.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and the event was recorded.
    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;

    /// Says whether `event` is complete, without blocking. Polling alone is enough for the event to
    /// complete in the end.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and the event was recorded.
    unsafe fn query_event(&self, event: EventHandle) -> Result<EventStatus>;

    /// Blocks until `event` is complete. Other threads' calls go on meanwhile.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and the event was recorded.
    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()>;

    /// Builds a kernel from whichever of its bodies suits the device, leaving nothing to be
    /// prepared at its first launch. With no such body, the error is
    /// [`Unsupported`](crate::ErrorKind::Unsupported) and says what to supply.
    ///
    /// Goes with [`Capability::Kernels`](crate::Capability::Kernels).
    ///
    /// # Safety
    ///
    /// The spec is [valid](KernelSpec::validate). The device has what its signature
    /// [needs](crate::kernel::Signature::needs), and takes that many bytes of parameters.
    unsafe fn load_kernel(&self, spec: &KernelSpec) -> Result<KernelHandle> {
        Err(Error::unsupported(format_args!("kernels, so it cannot run `{}`", spec.name())))
    }

    /// Releases a kernel.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and no graph uses the kernel.
    unsafe fn unload_kernel(&self, _kernel: KernelHandle) -> Result<()> {
        Ok(())
    }

    /// Refuses a configuration that is within the device's [`Limits`](crate::Limits) and that this
    /// kernel still cannot have, such as a cooperative grid whose blocks do not all fit at once.
    /// The runtime asks before a cluster, cooperative or resizable launch that is not empty.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds.
    unsafe fn check_config(&self, _kernel: KernelHandle, _config: LaunchConfig) -> Result<()> {
        Ok(())
    }

    /// Builds a module from whichever of its images and sources suits the device. With none, the
    /// error is [`Unsupported`](crate::ErrorKind::Unsupported) and says what to supply.
    ///
    /// Goes with [`Capability::Modules`](crate::Capability::Modules), as do the next four.
    ///
    /// # Safety
    ///
    /// The spec is [valid](ModuleSpec::validate).
    unsafe fn load_module(&self, _spec: &ModuleSpec) -> Result<ModuleHandle> {
        Err(Error::unsupported("modules"))
    }

    /// Releases a module, with the memory of its variables.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and its kernels are released.
    unsafe fn unload_module(&self, _module: ModuleHandle) -> Result<()> {
        Ok(())
    }

    /// The names of a module's kernels, as [`load_module_kernel`](Self::load_module_kernel) takes
    /// them. It is [`Unsupported`](crate::ErrorKind::Unsupported) where the driver cannot tell.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds.
    unsafe fn module_kernel_names(&self, _module: ModuleHandle) -> Result<Vec<String>> {
        Err(Error::unsupported("listing a module's kernels"))
    }

    /// Like [`load_kernel`](Self::load_kernel), for the module's kernel of the spec's name. An
    /// unknown name is [`NotFound`](crate::ErrorKind::NotFound). Each call gives a handle of its
    /// own, for [`unload_kernel`](Self::unload_kernel).
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds. So does that of `load_kernel`,
    /// except that the spec is only [valid in a module](KernelSpec::validate_in_module).
    unsafe fn load_module_kernel(
        &self,
        _module: ModuleHandle,
        _spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        Err(Error::unsupported("modules"))
    }

    /// The device memory of a variable that the module's spec declares, or else
    /// [`NotFound`](crate::ErrorKind::NotFound). It has a device address, holds its initial value,
    /// and belongs to the module.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds.
    unsafe fn module_variable(&self, _module: ModuleHandle, _name: &str) -> Result<Region> {
        Err(Error::unsupported("a module's variables"))
    }

    /// The driver's object for `stream`, with the calling thread made ready to use it.
    ///
    /// Goes with [`Capability::RawHandles`](crate::Capability::RawHandles).
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds.
    unsafe fn raw_stream(&self, _stream: StreamHandle) -> Result<RawHandle> {
        Err(Error::unsupported("raw streams"))
    }

    /// Takes another library's stream, to be used like a stream of this backend. That library goes
    /// on using it, from any thread. A stream of another device is
    /// [`WrongPlace`](crate::ErrorKind::WrongPlace), where the driver can tell.
    ///
    /// Goes with [`Capability::AdoptedStreams`](crate::Capability::AdoptedStreams).
    ///
    /// # Safety
    ///
    /// `raw` is a stream of this backend's driver, and lasts until it is disowned.
    unsafe fn adopt_stream(&self, _raw: RawHandle) -> Result<StreamHandle> {
        Err(Error::unsupported("adopting streams"))
    }

    /// Forgets an adopted stream, and leaves it to its owner.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, and `stream` came from
    /// [`adopt_stream`](Self::adopt_stream).
    unsafe fn disown_stream(&self, _stream: StreamHandle) -> Result<()> {
        Ok(())
    }

    /// Like [`create_stream`](Self::create_stream), with a priority.
    ///
    /// Goes with [`Capability::StreamPriorities`](crate::Capability::StreamPriorities).
    fn create_stream_with_priority(&self, _priority: StreamPriority) -> Result<StreamHandle> {
        Err(Error::unsupported("stream priorities"))
    }

    /// Like [`create_event`](Self::create_event), for an event that also notes when it completes.
    /// No graph's node records one.
    ///
    /// Goes with [`Capability::TimedEvents`](crate::Capability::TimedEvents), as does the next.
    fn create_timed_event(&self, _wait: EventWait) -> Result<EventHandle> {
        Err(Error::unsupported("timed events"))
    }

    /// The time on the device from `start` to `end`, which can be of different streams. It is zero
    /// if `end` completed first.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds. Both events came from
    /// [`create_timed_event`](Self::create_timed_event), were recorded, and are complete.
    unsafe fn elapsed(&self, _start: EventHandle, _end: EventHandle) -> Result<Duration> {
        Err(Error::unsupported("timed events"))
    }

    /// How other devices name this one. It never changes, and every opening of one device is of the
    /// same family.
    ///
    /// Goes with [`Capability::PeerCopies`](crate::Capability::PeerCopies), as do the next three. Each
    /// of those takes a `peer`, which can be this device itself. They return
    /// [`DeviceFault`](crate::ErrorKind::DeviceFault) only for a fault of this device, never for the peer's.
    fn peer(&self) -> Result<Peer> {
        Err(Error::unsupported("peer copies"))
    }

    /// Lets this device read `peer`'s memory directly if the driver can, and says whether it does.
    /// Asking again is harmless.
    ///
    /// # Safety
    ///
    /// `peer` is an open device of this one's [family](Self::peer).
    unsafe fn enable_peer_access(&self, _peer: DeviceHandle) -> Result<PeerAccess> {
        Err(Error::unsupported("peer copies"))
    }

    /// Like [`wait_event`](Self::wait_event), for an event of `peer`, which can be closed once that
    /// is complete.
    ///
    /// The wait also ends if the peer faults first. This device then faults too, or else goes on
    /// once the peer's work has stopped.
    ///
    /// # Safety
    ///
    /// That of `wait_event`, except that the event is `peer`'s, which is an open device of this one's
    /// [family](Self::peer).
    unsafe fn wait_peer_event(
        &self,
        _stream: StreamHandle,
        _peer: DeviceHandle,
        _event: EventHandle,
    ) -> Result<()> {
        Err(Error::unsupported("peer copies"))
    }

    /// Queues a copy from `peer`'s device memory to this device's, as [`submit`](Self::submit) would
    /// a [`Command::Copy`]. It does not block the host, with or without direct access. Once this
    /// device has returned a fault, the copy does not touch `from` any more.
    ///
    /// # Safety
    ///
    /// That of `submit`, except that `from` is `peer`'s, and the stream captures no foreign work.
    /// [`enable_peer_access`](Self::enable_peer_access) has succeeded for `peer`. The peer stays open
    /// and keeps that memory until the copy has finished or this device has faulted, even if the
    /// peer itself faults.
    unsafe fn copy_from_peer(
        &self,
        _stream: StreamHandle,
        _to: Region,
        _peer: DeviceHandle,
        _from: Region,
        _origin: Origin,
    ) -> Result<()> {
        Err(Error::unsupported("peer copies"))
    }
}
