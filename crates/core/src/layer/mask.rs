//! Hiding a capability.

use super::{Call, Layer, graphs};
use crate::kernel::KernelSpec;
use crate::{
    Backend, BlockEvent, Capabilities, Capability, Command, DeviceInfo, Error, GraphHandle,
    KernelHandle, ModuleHandle, NodeIndex, Origin, Recording, Region, Result, StreamHandle, Work,
};

impl Backend {
    /// This backend without `capability` and the capabilities that depend on it, for testing the
    /// paths that simpler devices take. The methods of those capabilities return
    /// [`Unsupported`](crate::ErrorKind::Unsupported).
    #[must_use]
    pub fn without(self, capability: Capability) -> Self {
        let depends = |other: &Capability| {
            std::iter::successors(Some(*other), |next| next.prerequisite()).any(|c| c == capability)
        };
        self.layered(Mask(Capability::ALL.iter().copied().filter(depends).collect()))
    }
}

impl Capability {
    /// The capability that a backend must have in order to claim this one.
    pub const fn prerequisite(self) -> Option<Self> {
        match self {
            Self::NativeGraphs => Some(Self::Fill),
            Self::ForeignCapture
            | Self::RawGraphs
            | Self::GraphEvents
            | Self::ResizableLaunches => Some(Self::NativeGraphs),
            Self::ImportedGraphs => Some(Self::ForeignCapture),
            Self::Modules
            | Self::StructArguments
            | Self::ClusterLaunch
            | Self::CooperativeLaunch
            | Self::UntouchedRanges => Some(Self::Kernels),
            Self::OverlappingHostReads => Some(Self::CoherentHostMemory),
            Self::ReadOnlyRegistration | Self::PinByRegistration => Some(Self::HostRegistration),
            Self::AdoptedStreams => Some(Self::RawHandles),
            Self::AdoptedMemory | Self::IndirectBuffers | Self::VirtualMemory => {
                Some(Self::DeviceAddresses)
            }
            _ => None,
        }
    }
}

/// The hidden capabilities.
struct Mask(Capabilities);

impl Mask {
    fn allow(&self, capability: Capability) -> Result<()> {
        if self.0.contains(capability) {
            return Err(Error::unsupported(format_args!("`{capability}`")));
        }
        Ok(())
    }

    fn allow_work(&self, work: &Work<'_>) -> Result<()> {
        match work {
            Work::RecordEvent(_) => self.allow(Capability::GraphEvents),
            Work::Imported { .. } => self.allow(Capability::ImportedGraphs),
            Work::Command(command) => command.needs().iter().try_for_each(|it| self.allow(it)),
            _ => Ok(()),
        }
    }

    fn allow_kernel(&self, spec: &KernelSpec) -> Result<()> {
        spec.signature().needs().iter().try_for_each(|needed| self.allow(needed))
    }
}

// SAFETY: a call is refused or forwarded unchanged, and the backend only claims less.
unsafe impl Layer for Mask {
    fn describe(&self, info: &mut DeviceInfo) {
        info.capabilities = info.capabilities.less(self.0);
    }

    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        self.allow(match call {
            Call::LoadKernel => Capability::Kernels,
            Call::LoadModule => Capability::Modules,
            Call::DeviceAddress | Call::KernelAddress => Capability::DeviceAddresses,
            Call::Register => Capability::HostRegistration,
            Call::BeginForeign => Capability::ForeignCapture,
            Call::RawStream | Call::RawMemory => Capability::RawHandles,
            Call::RawGraph | Call::RawExecutable => Capability::RawGraphs,
            Call::ReadGraph | Call::CopyGraph => Capability::ImportedGraphs,
            Call::AdoptStream => Capability::AdoptedStreams,
            Call::AdoptMemory => Capability::AdoptedMemory,
            Call::Reserve => Capability::VirtualMemory,
            Call::AllocateShareable | Call::ImportMemory => Capability::ShareableMemory,
            Call::LaunchGraphWithUntouched => Capability::UntouchedRanges,
            Call::CreateStreamWithPriority => Capability::StreamPriorities,
            Call::CreateTimedEvent => Capability::TimedEvents,
            Call::Peer | Call::EnablePeerAccess | Call::WaitPeerEvent | Call::CopyFromPeer => {
                Capability::PeerCopies
            }
            _ => return proceed(),
        })?;
        proceed()
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        self.allow_work(&Work::Command(*command))?;
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().submit(stream, command, origin) }
    }

    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        self.allow_kernel(spec)?;
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().load_kernel(spec) }
    }

    unsafe fn load_module_kernel(
        &self,
        inner: &Backend,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        self.allow_kernel(spec)?;
        // SAFETY: the two methods have one contract.
        unsafe { inner.device().load_module_kernel(module, spec) }
    }

    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        recording.nodes.iter().try_for_each(|node| self.allow_work(&node.work))?;
        if recording.nodes.iter().any(|node| node.is_resizable) {
            self.allow(Capability::ResizableLaunches)?;
        }
        // SAFETY: the two methods have one contract.
        unsafe { graphs(inner)?.instantiate(recording) }
    }

    unsafe fn patch(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        node: NodeIndex,
        work: &Work<'_>,
    ) -> Result<()> {
        self.allow_work(work)?;
        // SAFETY: the two methods have one contract.
        unsafe { graphs(inner)?.patch(graph, node, work) }
    }

    unsafe fn observe_block(&self, inner: &Backend, region: Region, event: BlockEvent) {
        if !self.0.contains(Capability::BlockObserver) {
            // SAFETY: the two methods have one contract.
            unsafe { inner.allocator().observe_block(region, event) }
        }
    }
}
