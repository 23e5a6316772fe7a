//! What a device is, what it can do, and how far.

use crate::{ByteSize, DeviceUuid, PciAddress};
use std::fmt;

/// A device's position among those of its backend: the 1 of `cuda:1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ordinal(pub u32);

impl fmt::Display for Ordinal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The sort of hardware behind a device, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeviceClass {
    /// A graphics processor.
    Gpu,
    /// Another accelerator.
    Accelerator,
    /// The host's own processor.
    Cpu,
    /// No hardware at all.
    Simulator,
}

impl DeviceClass {
    /// The name that reports use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Accelerator => "accelerator",
            Self::Cpu => "cpu",
            Self::Simulator => "simulator",
        }
    }
}

/// Whose pointers a device's [addresses](crate::DeviceAddress) are, as other libraries know them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AddressSpace {
    /// NVIDIA's, in the device's primary context.
    Cuda,
    /// AMD's.
    Rocm,
    /// The backend's own.
    #[default]
    Other,
}

/// A description of one device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend's short name, such as `cuda`. It is for people: code asks for a capability.
    pub backend: String,
    /// Which of the backend's devices this is.
    pub ordinal: Ordinal,
    /// The product's name.
    pub name: String,
    /// The sort of hardware.
    pub class: DeviceClass,
    /// The size of device memory.
    pub total_memory: ByteSize,
    /// Whose pointers its addresses are.
    pub address_space: AddressSpace,
    /// The optional parts that it has.
    pub capabilities: Capabilities,
    /// Its limits.
    pub limits: Limits,
    /// Its name in every process, if the driver has one. An ordinal can differ between processes.
    pub uuid: Option<DeviceUuid>,
    /// Where it is on the PCI bus, if it is there and the driver tells. Partitions of one GPU share it.
    pub pci_address: Option<PciAddress>,
}

impl DeviceInfo {
    /// Describes a backend's first device, with no capabilities and the default limits.
    pub fn new(
        backend: impl Into<String>,
        name: impl Into<String>,
        class: DeviceClass,
        total_memory: ByteSize,
    ) -> Self {
        Self {
            backend: backend.into(),
            ordinal: Ordinal(0),
            name: name.into(),
            class,
            total_memory,
            address_space: AddressSpace::Other,
            capabilities: Capabilities::NONE,
            limits: Limits::default(),
            uuid: None,
            pci_address: None,
        }
    }

    /// Whether the device has `capability`.
    pub fn supports(&self, capability: Capability) -> bool {
        self.capabilities.contains(capability)
    }
}

/// Writes `backend:ordinal`, as a label. It lacks a plugin's path and a simulator's profile.
impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.backend, self.ordinal)
    }
}

/// The bounds that the runtime keeps to on a device's behalf, and the figures that tune it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest single allocation, of device or pinned memory.
    pub max_allocation: ByteSize,
    /// The alignment of every device and pinned allocation, a power of two of 8 or more. Fresh
    /// tensors have it too.
    pub alignment: ByteSize,
    /// The most threads in one block of a launch.
    pub max_block_threads: u32,
    /// The most threads along each dimension of a block.
    pub max_block: [u32; 3],
    /// The most blocks along each dimension of a grid.
    pub max_grid: [u32; 3],
    /// The most shared memory that a launch may ask for.
    pub max_dynamic_shared: ByteSize,
    /// The most bytes of parameters that a kernel may take. The default is 4 KiB.
    pub max_param_bytes: ByteSize,
    /// The most blocks in one [cluster](crate::kernel::LaunchConfig::cluster). The default is 8.
    pub max_cluster_blocks: u32,
    /// For a driver that leaks on each node patch: after so many, the runtime instantiates afresh.
    pub max_patches_per_graph: Option<u64>,
    /// The most nodes of a native graph that run side by side, from 1 to 16. The default is 8: CUDA
    /// gains up to about that many branches, and loses beyond a few times as many.
    pub max_graph_width: u32,
    /// An input of a native graph that keeps being replaced is copied at each replay, and its nodes
    /// are not patched, if it has at least so many readers. The default is 32: one small copy takes
    /// as long as about ten patches, and the margin covers replays with no replacement.
    pub min_readers_to_copy: u32,
    /// Such an input is copied only if it has at most so many bytes for each reader. The default is
    /// 16 KiB, which a GPU copies in the time of one patch, with the same margin.
    pub copied_bytes_per_reader: ByteSize,
    /// Fewer copies than this are as quick one by one as in a [batch](crate::Command::CopyMany).
    pub min_batched_copies: u32,
    /// A larger copy joins a batch only while the context has no other work.
    pub max_batched_copy: ByteSize,
    /// The smallest page of a [reservation](crate::Allocator::reserve), and the unit of
    /// [shareable memory](crate::Allocator::allocate_shareable): a power of two, and at
    /// least the [alignment](Self::alignment). The default is 2 MiB.
    pub page_size: ByteSize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_allocation: ByteSize::MAX,
            alignment: ByteSize::new(256),
            max_block_threads: 1024,
            max_block: [1024, 1024, 64],
            max_grid: [i32::MAX as u32, 65_535, 65_535],
            max_dynamic_shared: ByteSize::ZERO,
            max_param_bytes: ByteSize::kib(4),
            max_cluster_blocks: 8,
            max_patches_per_graph: None,
            max_graph_width: 8,
            min_readers_to_copy: 32,
            copied_bytes_per_reader: ByteSize::kib(16),
            min_batched_copies: 4,
            max_batched_copy: ByteSize::kib(16),
            page_size: ByteSize::mib(2),
        }
    }
}

macro_rules! capabilities {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// An optional part of a backend. The conformance suite tests each one that is claimed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Capability {
            $($(#[$doc])* $variant,)*
        }

        impl Capability {
            /// Every capability.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that reports use.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

capabilities! {
    /// It runs [`Command::Fill`](crate::Command::Fill). Otherwise the runtime fills with copies.
    Fill = "fill",
    /// It loads and launches kernels. Loading one that has no body for it is still unsupported.
    Kernels = "kernels",
    /// Memory has a [`DeviceAddress`](crate::DeviceAddress).
    DeviceAddresses = "device_addresses",
    /// The host may have one part of a pinned allocation while work uses another part. Otherwise
    /// host access takes the whole allocation, and the runtime never shares one between tensors.
    CoherentHostMemory = "coherent_host_memory",
    /// It allocates [write-combined](crate::HostCaching::WriteCombined) pinned memory.
    WriteCombined = "write_combined",
    /// It registers existing host memory.
    HostRegistration = "host_registration",
    /// It registers memory that cannot be written, such as a read-only file mapping.
    ReadOnlyRegistration = "read_only_registration",
    /// Registered memory is as good as its own pinned memory, so the runtime makes large pinned
    /// allocations from huge pages, which is several times faster.
    PinByRegistration = "pin_by_registration",
    /// It implements [`GraphCapture`](crate::GraphCapture). Needs [`Fill`](Self::Fill).
    NativeGraphs = "native_graphs",
    /// Its native graphs can hold foreign work.
    ForeignCapture = "foreign_capture",
    /// Its streams and allocations have [raw handles](crate::RawHandle).
    RawHandles = "raw_handles",
    /// Its native graphs have [raw handles](crate::RawHandle).
    RawGraphs = "raw_graphs",
    /// A model can run on it with its parameters left on the host.
    HostParameters = "host_parameters",
    /// It wants to hear of the runtime's blocks, through
    /// [`Allocator::observe_block`](crate::Allocator::observe_block).
    BlockObserver = "block_observer",
    /// It runs [`Command::CopyMany`](crate::Command::CopyMany), faster than one copy after another.
    BatchedCopies = "batched_copies",
    /// It [adopts](crate::Device::adopt_stream) another library's streams. Needs
    /// [`RawHandles`](Self::RawHandles).
    AdoptedStreams = "adopted_streams",
    /// It [adopts](crate::Allocator::adopt_memory) another library's device memory. Needs
    /// [`DeviceAddresses`](Self::DeviceAddresses).
    AdoptedMemory = "adopted_memory",
    /// Its native graphs can [record events](crate::Work::RecordEvent) before they end. Needs
    /// [`NativeGraphs`](Self::NativeGraphs), and counts only once it is
    /// [confirmed](crate::Backend::confirm).
    GraphEvents = "graph_events",
    /// It loads [modules](crate::Device::load_module). Needs [`Kernels`](Self::Kernels). It counts
    /// only once it is [confirmed](crate::Backend::confirm), and so do all that follow.
    Modules = "modules",
    /// Its kernels take [structs](crate::kernel::ParamKind::Struct). Needs
    /// [`Kernels`](Self::Kernels). A pointer in one needs [`DeviceAddresses`](Self::DeviceAddresses).
    StructArguments = "struct_arguments",
    /// Its kernels reach buffers through [tables](crate::kernel::ParamKind::Table) and by
    /// [their own addresses](crate::kernel::ParamKind::AlsoUsed). Needs
    /// [`DeviceAddresses`](Self::DeviceAddresses).
    IndirectBuffers = "indirect_buffers",
    /// It launches blocks in [clusters](crate::kernel::LaunchConfig::cluster). Needs
    /// [`Kernels`](Self::Kernels).
    ClusterLaunch = "cluster_launch",
    /// It makes [cooperative](crate::kernel::LaunchConfig::is_cooperative) launches. Needs
    /// [`Kernels`](Self::Kernels).
    CooperativeLaunch = "cooperative_launch",
    /// Its native graphs have [resizable](crate::Node::is_resizable) launches. Otherwise the runtime
    /// instantiates afresh when a grid changes. Needs [`NativeGraphs`](Self::NativeGraphs).
    ResizableLaunches = "resizable_launches",
    /// It [reserves](crate::Allocator::reserve) addresses, and commits and decommits their pages.
    /// Needs [`DeviceAddresses`](Self::DeviceAddresses).
    VirtualMemory = "virtual_memory",
    /// Other work and the host can use the bytes that a launch leaves
    /// [untouched](crate::Launch::untouched) while it runs. The same goes for a
    /// [graph's launch](crate::GraphCapture::launch_graph_with_untouched), if it has native graphs.
    /// Needs [`Kernels`](Self::Kernels).
    UntouchedRanges = "untouched_ranges",
    /// It runs [`Command::CopyBlocks`](crate::Command::CopyBlocks), in its native graphs too.
    BlockCopies = "block_copies",
    /// It runs [`Command::CopyPitched`](crate::Command::CopyPitched), in its native graphs too.
    PitchedCopies = "pitched_copies",
    /// Its streams have [priorities](crate::Device::create_stream_with_priority).
    StreamPriorities = "stream_priorities",
    /// Its events can be [timed](crate::Device::create_timed_event).
    TimedEvents = "timed_events",
    /// [Host accesses](crate::HostPinned::begin_host_access) that only read can overlap. Needs
    /// [`CoherentHostMemory`](Self::CoherentHostMemory).
    OverlappingHostReads = "overlapping_host_reads",
    /// Its streams wait for the events of its [peers](crate::Peer), and copy from their memory.
    PeerCopies = "peer_copies",
    /// It makes [memory](crate::Allocator::allocate_shareable) that other processes can import.
    ShareableMemory = "shareable_memory",
    /// It [reads](crate::GraphCapture::read_graph) another library's graph, and runs a copy of that
    /// with other addresses. Needs [`ForeignCapture`](Self::ForeignCapture), and is of use only with
    /// [`DeviceAddresses`](Self::DeviceAddresses).
    ImportedGraphs = "imported_graphs",
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of [`Capability`] values.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Capabilities(u64);

impl Capabilities {
    /// The empty set.
    pub const NONE: Self = Self(0);

    /// This set and `capability`.
    #[must_use]
    pub const fn with(self, capability: Capability) -> Self {
        Self(self.0 | 1 << capability as u32)
    }

    /// This set less `capability`.
    #[must_use]
    pub const fn without(self, capability: Capability) -> Self {
        Self(self.0 & !(1 << capability as u32))
    }

    /// This set less the members of `other`.
    pub(crate) const fn less(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether the set holds `capability`.
    pub const fn contains(self, capability: Capability) -> bool {
        self.0 & 1 << capability as u32 != 0
    }

    /// The members.
    pub fn iter(self) -> impl Iterator<Item = Capability> {
        Capability::ALL.iter().copied().filter(move |&capability| self.contains(capability))
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(members: I) -> Self {
        members.into_iter().fold(Self::NONE, Self::with)
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
