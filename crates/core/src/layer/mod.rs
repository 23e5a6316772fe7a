//! Changing part of a backend and forwarding the rest.
//!
//! ```
//! use gangway_core::layer::Layer;
//! use gangway_core::{AllocationRequest, Backend, MemoryHandle, Result};
//!
//! struct LogAllocations;
//!
//! // SAFETY: every call reaches the inner backend unchanged.
//! unsafe impl Layer for LogAllocations {
//!     fn allocate(&self, inner: &Backend, request: &AllocationRequest) -> Result<MemoryHandle> {
//!         eprintln!("{} at {}", request.size, request.origin);
//!         inner.allocator().allocate(request)
//!     }
//! }
//!
//! fn logged(backend: Backend) -> Backend {
//!     backend.layered(LogAllocations)
//! }
//! ```

mod mask;

use crate::backend::TO_CONFIRM;
use crate::kernel::{KernelSpec, LaunchConfig, ModuleSpec};
use crate::{
    Access, AllocationRequest, Allocator, Backend, BlockEvent, ByteSize, Capability, Command,
    Device, DeviceAddress, DeviceHandle, DeviceInfo, Error, EventHandle, EventStatus, EventWait,
    ForeignHandle, GraphCapture, GraphHandle, HostAddress, HostAllocation, HostCaching, HostPinned,
    ImportedNode, KernelHandle, MemoryDescriptor, MemoryHandle, MemoryInfo, ModuleHandle,
    NodeIndex, Origin, Peer, PeerAccess, RawHandle, Recording, Region, Result, StreamHandle,
    StreamPriority, Work, ZeroCopy,
};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Writes [`Call`], [`Layer`] and the four traits of [`Layered`] from one list of methods.
///
/// A cast shows a call's number, so a released call keeps it. New calls take the next free ones.
macro_rules! methods {
    ($($owner:ident by $part:path {
        $($call:ident $(= $number:literal)?: $($qualifier:ident)? [$method:ident]($($arg:ident: $type:ty),*) -> $output:ty;)*
    } and { $($infallible:tt)* })*) => {
        /// A method of the four traits that can fail.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Call {
            $($(
                #[doc = concat!("[`", stringify!($owner), "::", stringify!($method), "`]")]
                $call $(= $number)?,
            )*)*
        }

        impl Call {
            /// Every call.
            pub const ALL: &[Self] = &[$($(Self::$call,)*)*];

            /// The method's name.
            pub const fn name(self) -> &'static str {
                match self {
                    $($(Self::$call => stringify!($method),)*)*
                }
            }
        }

        /// The methods of the four traits, each given the backend underneath and forwarding to it
        /// by default. Apply one with [`Backend::layered`].
        ///
        /// # Safety
        ///
        /// The layered backend keeps the promises of the four traits, and has the capabilities
        /// and limits that [`describe`](Self::describe) leaves it with. Handles pass through it
        /// unchanged, because a method that the traits gain later goes straight to `inner`.
        pub unsafe trait Layer: Send + Sync + 'static {
            /// Edits the inner backend's description, once.
            fn describe(&self, _info: &mut DeviceInfo) {}

            /// Whether the layer keeps the promises of a capability that must be
            /// [confirmed](Backend::confirm). If not, the layered backend lacks it.
            ///
            /// A layer that leaves events, graphs and the order of work alone can say so of
            /// [`Capability::GraphEvents`]. Any other must allow for events that are recorded by
            /// `launch_graph`, and not by `record_event`. A layer that forwards kernels, launches
            /// and nodes whole can say so of the capabilities that concern those. Some capabilities
            /// bring a second way to do an old thing, which a layer that watches the first must
            /// watch too: `commit` and `allocate_shareable` beside `allocate`,
            /// `launch_graph_with_untouched` beside `launch_graph`,
            /// `create_stream_with_priority` and `create_timed_event`. With
            /// [`Capability::PeerCopies`], `copy_from_peer` stands beside `submit` and
            /// `wait_peer_event` beside `wait_event`, and other devices use this one's events and
            /// memory with no call through this layer.
            fn confirms(&self, _capability: Capability) -> bool {
                false
            }

            /// Surrounds every call that can fail. `proceed` runs this layer's method for it.
            fn around<T>(
                &self,
                _inner: &Backend,
                _call: Call,
                proceed: impl FnOnce() -> Result<T>,
            ) -> Result<T> {
                proceed()
            }

            $($(
                #[doc = concat!("Stands for [`", stringify!($owner), "::", stringify!($method), "`].")]
                $(
                    #[doc = concat!("\n# Safety\n\nThe contract of that `", stringify!($qualifier), "` method holds.")]
                    $qualifier
                )?
                fn $method(&self, inner: &Backend, $($arg: $type),*) -> Result<$output> {
                    let part = $part(inner)?;
                    // SAFETY: the two methods have one contract.
                    $($qualifier)? { part.$method($($arg),*) }
                }
            )*)*

            /// Stands for [`Allocator::observe_block`].
            ///
            /// # Safety
            ///
            /// The contract of that method holds.
            unsafe fn observe_block(&self, inner: &Backend, region: Region, event: BlockEvent) {
                // SAFETY: the two methods have one contract.
                unsafe { inner.allocator().observe_block(region, event) }
            }

            /// Stands for [`HostPinned::zero_copy`].
            ///
            /// # Safety
            ///
            /// The contract of that method holds.
            unsafe fn zero_copy(&self, inner: &Backend, memory: MemoryHandle) -> ZeroCopy {
                // SAFETY: the two methods have one contract.
                unsafe { inner.host().zero_copy(memory) }
            }
        }

        $(
            // SAFETY: whoever implemented `Layer` makes this trait's promises.
            unsafe impl<L: Layer> $owner for Layered<L> {
                $($($qualifier)? fn $method(&self, $($arg: $type),*) -> Result<$output> {
                    self.layer.around(&self.inner, Call::$call, || {
                        // SAFETY: the two methods have one contract.
                        $($qualifier)? { self.layer.$method(&self.inner, $($arg),*) }
                    })
                })*

                $($infallible)*
            }
        )*
    };
}

methods! {
    Device by device {
        CreateStream: [create_stream]() -> StreamHandle;
        DestroyStream: unsafe [destroy_stream](stream: StreamHandle) -> ();
        Submit: unsafe [submit](stream: StreamHandle, command: &Command<'_>, origin: Origin) -> ();
        CreateEvent: [create_event](wait: EventWait) -> EventHandle;
        DestroyEvent: unsafe [destroy_event](event: EventHandle) -> ();
        RecordEvent: unsafe [record_event](stream: StreamHandle, event: EventHandle) -> ();
        WaitEvent: unsafe [wait_event](stream: StreamHandle, event: EventHandle) -> ();
        QueryEvent: unsafe [query_event](event: EventHandle) -> EventStatus;
        SynchronizeEvent: unsafe [synchronize_event](event: EventHandle) -> ();
        LoadKernel: unsafe [load_kernel](spec: &KernelSpec) -> KernelHandle;
        UnloadKernel: unsafe [unload_kernel](kernel: KernelHandle) -> ();
        RawStream: unsafe [raw_stream](stream: StreamHandle) -> RawHandle;
        AdoptStream: unsafe [adopt_stream](raw: RawHandle) -> StreamHandle;
        DisownStream: unsafe [disown_stream](stream: StreamHandle) -> ();
        CheckConfig = 37: unsafe [check_config](kernel: KernelHandle, config: LaunchConfig) -> ();
        LoadModule: unsafe [load_module](spec: &ModuleSpec) -> ModuleHandle;
        UnloadModule: unsafe [unload_module](module: ModuleHandle) -> ();
        ModuleKernelNames: unsafe [module_kernel_names](module: ModuleHandle) -> Vec<String>;
        LoadModuleKernel: unsafe [load_module_kernel](module: ModuleHandle, spec: &KernelSpec) -> KernelHandle;
        ModuleVariable: unsafe [module_variable](module: ModuleHandle, name: &str) -> Region;
        CreateStreamWithPriority: [create_stream_with_priority](priority: StreamPriority) -> StreamHandle;
        CreateTimedEvent: [create_timed_event](wait: EventWait) -> EventHandle;
        Elapsed: unsafe [elapsed](start: EventHandle, end: EventHandle) -> Duration;
        Peer: [peer]() -> Peer;
        EnablePeerAccess: unsafe [enable_peer_access](peer: DeviceHandle) -> PeerAccess;
        WaitPeerEvent: unsafe [wait_peer_event](stream: StreamHandle, peer: DeviceHandle, event: EventHandle) -> ();
        CopyFromPeer: unsafe [copy_from_peer](stream: StreamHandle, to: Region, peer: DeviceHandle, from: Region, origin: Origin) -> ();
    } and {
        fn info(&self) -> &DeviceInfo {
            &self.info
        }
    }

    Allocator by allocator {
        Allocate = 14: [allocate](request: &AllocationRequest) -> MemoryHandle;
        Free: unsafe [free](memory: MemoryHandle) -> ();
        MemoryInfo: [memory_info]() -> MemoryInfo;
        DeviceAddress: unsafe [device_address](memory: MemoryHandle) -> DeviceAddress;
        RawMemory: unsafe [raw_memory](memory: MemoryHandle) -> RawHandle;
        AdoptMemory: unsafe [adopt_memory](address: DeviceAddress, size: ByteSize) -> Region;
        DisownMemory: unsafe [disown_memory](region: Region) -> ();
        Reserve = 50: unsafe [reserve](request: &AllocationRequest, page_size: ByteSize) -> MemoryHandle;
        Commit: unsafe [commit](pages: Region, origin: Origin) -> ();
        Decommit: unsafe [decommit](pages: Region) -> ();
        Unreserve: unsafe [unreserve](memory: MemoryHandle) -> ();
        AllocateShareable: unsafe [allocate_shareable](request: &AllocationRequest) -> MemoryHandle;
        ExportMemory: unsafe [export_memory](memory: MemoryHandle) -> MemoryDescriptor;
        ImportMemory: unsafe [import_memory](descriptor: &MemoryDescriptor, request: &AllocationRequest, access: Access) -> MemoryHandle;
        ReleaseShared: unsafe [release_shared](memory: MemoryHandle) -> ();
    } and {
        unsafe fn observe_block(&self, region: Region, event: BlockEvent) {
            // SAFETY: the two methods have one contract.
            unsafe { self.layer.observe_block(&self.inner, region, event) }
        }
    }

    HostPinned by host {
        AllocateHost = 21: [allocate_host](request: &AllocationRequest, caching: HostCaching) -> HostAllocation;
        FreeHost: unsafe [free_host](memory: MemoryHandle) -> ();
        Register: unsafe [register](address: HostAddress, size: ByteSize, access: Access) -> MemoryHandle;
        Unregister: unsafe [unregister](memory: MemoryHandle) -> ();
        BeginHostAccess: unsafe [begin_host_access](region: Region, access: Access, origin: Origin) -> ();
        EndHostAccess: unsafe [end_host_access](region: Region, access: Access) -> ();
        KernelAddress: unsafe [kernel_address](memory: MemoryHandle) -> DeviceAddress;
    } and {
        unsafe fn zero_copy(&self, memory: MemoryHandle) -> ZeroCopy {
            // SAFETY: the two methods have one contract.
            unsafe { self.layer.zero_copy(&self.inner, memory) }
        }
    }

    GraphCapture by graphs {
        Instantiate: unsafe [instantiate](recording: &Recording<'_>) -> GraphHandle;
        LaunchGraph: unsafe [launch_graph](graph: GraphHandle, stream: StreamHandle, origin: Origin) -> ();
        Patch: unsafe [patch](graph: GraphHandle, node: NodeIndex, work: &Work<'_>) -> ();
        DestroyGraph: unsafe [destroy_graph](graph: GraphHandle) -> ();
        BeginForeign: unsafe [begin_foreign](stream: StreamHandle) -> ();
        EndForeign: unsafe [end_foreign](stream: StreamHandle) -> ForeignHandle;
        ReleaseForeign: unsafe [release_foreign](foreign: ForeignHandle) -> ();
        RawGraph: unsafe [raw_graph](graph: GraphHandle) -> RawHandle;
        RawExecutable: unsafe [raw_executable](graph: GraphHandle) -> RawHandle;
        LaunchGraphWithUntouched = 58: unsafe [launch_graph_with_untouched](graph: GraphHandle, stream: StreamHandle, untouched: &[Region], origin: Origin) -> ();
        ReadGraph: unsafe [read_graph](raw: RawHandle) -> Vec<ImportedNode>;
        CopyGraph: unsafe [copy_graph](raw: RawHandle) -> ForeignHandle;
    } and {}
}

fn device(backend: &Backend) -> Result<&dyn Device> {
    Ok(backend.device())
}

fn allocator(backend: &Backend) -> Result<&dyn Allocator> {
    Ok(backend.allocator())
}

fn host(backend: &Backend) -> Result<&dyn HostPinned> {
    Ok(backend.host())
}

pub(crate) fn graphs(backend: &Backend) -> Result<&dyn GraphCapture> {
    backend.graphs().ok_or_else(|| Error::unsupported("native graphs"))
}

impl Call {
    /// Whether the call gives something back: a handle, pages, or the host's access to some memory.
    pub const fn is_release(self) -> bool {
        matches!(
            self,
            Self::DestroyStream
                | Self::DisownStream
                | Self::DisownMemory
                | Self::DestroyEvent
                | Self::UnloadKernel
                | Self::UnloadModule
                | Self::Free
                | Self::Decommit
                | Self::Unreserve
                | Self::ReleaseShared
                | Self::FreeHost
                | Self::Unregister
                | Self::EndHostAccess
                | Self::DestroyGraph
                | Self::ReleaseForeign
        )
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

struct Layered<L> {
    // Dropped first, in case it holds something of the inner backend's.
    layer: L,
    inner: Backend,
    info: DeviceInfo,
}

impl Backend {
    /// This backend as seen through `layer`.
    #[must_use]
    pub fn layered(self, layer: impl Layer) -> Self {
        let mut info = self.info().clone();
        layer.describe(&mut info);
        let unconfirmed = TO_CONFIRM.iter().filter(|&capability| !layer.confirms(capability));
        info.capabilities = info.capabilities.less(unconfirmed.collect());
        let has_graphs = self.graphs().is_some();
        let layered = Arc::new(Layered { layer, inner: self, info });
        let backend = if has_graphs { Self::with_graphs(layered) } else { Self::new(layered) };
        // SAFETY: of these capabilities, the description has only those that the layer confirms.
        unsafe { backend.confirm(TO_CONFIRM) }
    }
}
