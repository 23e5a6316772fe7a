//! The sorts of device that the simulator can be.

use gangway_core::{ByteSize, Capabilities, Capability, Error, ErrorKind};
use std::fmt;
use std::str::FromStr;

/// A sort of device. Each differs from [`Discrete`](Self::Discrete) in one respect.
///
/// ```
/// # use gangway_sim::Profile;
/// assert_eq!("no-graphs".parse::<Profile>()?, Profile::NoGraphs);
/// # Ok::<(), gangway_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Profile {
    /// A GPU with 8 GiB of its own, and every capability.
    #[default]
    Discrete,
    /// The device keeps a second copy of host memory, which the host sees only by taking its turn
    /// at a whole allocation, as with NVIDIA's OpenCL.
    NonCoherent,
    /// No native graphs, so the runtime replays its recording.
    NoGraphs,
    /// Memory has no device addresses, as with OpenCL.
    NoAddresses,
    /// 256 MiB of device memory, and 128 MiB that can be pinned.
    SmallMemory,
    /// No allocation can be larger than 32 MiB.
    SmallAllocations,
}

impl Profile {
    /// Every profile.
    pub const ALL: &[Self] = &[
        Self::Discrete,
        Self::NonCoherent,
        Self::NoGraphs,
        Self::NoAddresses,
        Self::SmallMemory,
        Self::SmallAllocations,
    ];

    /// The name that it is parsed from.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Discrete => "discrete",
            Self::NonCoherent => "non-coherent",
            Self::NoGraphs => "no-graphs",
            Self::NoAddresses => "no-addresses",
            Self::SmallMemory => "small-memory",
            Self::SmallAllocations => "small-allocations",
        }
    }

    pub(crate) fn capabilities(self) -> Capabilities {
        use Capability::*;
        let lacks: &[_] = match self {
            Self::NonCoherent => &[CoherentHostMemory, PinByRegistration, OverlappingHostReads],
            Self::NoGraphs => &[
                NativeGraphs,
                ForeignCapture,
                RawGraphs,
                GraphEvents,
                ResizableLaunches,
                ImportedGraphs,
            ],
            Self::NoAddresses => {
                &[DeviceAddresses, AdoptedMemory, IndirectBuffers, VirtualMemory, ImportedGraphs]
            }
            Self::Discrete | Self::SmallMemory | Self::SmallAllocations => &[],
        };
        let all = [
            Fill,
            Kernels,
            DeviceAddresses,
            CoherentHostMemory,
            WriteCombined,
            HostRegistration,
            ReadOnlyRegistration,
            PinByRegistration,
            NativeGraphs,
            ForeignCapture,
            HostParameters,
            BlockObserver,
            BatchedCopies,
            RawHandles,
            AdoptedStreams,
            AdoptedMemory,
            GraphEvents,
            StructArguments,
            IndirectBuffers,
            ClusterLaunch,
            CooperativeLaunch,
            Modules,
            ResizableLaunches,
            VirtualMemory,
            UntouchedRanges,
            BlockCopies,
            PitchedCopies,
            StreamPriorities,
            TimedEvents,
            OverlappingHostReads,
            PeerCopies,
            RawGraphs,
            ImportedGraphs,
        ];
        let shares = cfg!(target_os = "linux").then_some(ShareableMemory);
        all.into_iter().chain(shares).filter(|capability| !lacks.contains(capability)).collect()
    }

    pub(crate) fn device_memory(self) -> ByteSize {
        if self == Self::SmallMemory { ByteSize::mib(256) } else { ByteSize::gib(8) }
    }

    pub(crate) fn pinned_quota(self) -> ByteSize {
        if self == Self::SmallMemory { ByteSize::mib(128) } else { ByteSize::gib(8) }
    }

    pub(crate) fn max_allocation(self) -> ByteSize {
        if self == Self::SmallAllocations { ByteSize::mib(32) } else { ByteSize::MAX }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Profile {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|profile| profile.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|profile| profile.name()).collect();
            let names = names.join(", ");
            let message = format!("the simulator has no profile {name:?}; it has {names}");
            Error::new(ErrorKind::NoSuchDevice, message)
        })
    }
}
