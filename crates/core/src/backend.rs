//! The four traits of one device, held together.

use crate::{Allocator, Capabilities, Capability, Device, DeviceInfo, GraphCapture, HostPinned};
use std::fmt;
use std::sync::{Arc, OnceLock};

/// The capabilities that count only once they are [confirmed](Backend::confirm).
pub(crate) const TO_CONFIRM: Capabilities = Capabilities::NONE
    .with(Capability::GraphEvents)
    .with(Capability::Modules)
    .with(Capability::StructArguments)
    .with(Capability::IndirectBuffers)
    .with(Capability::ClusterLaunch)
    .with(Capability::CooperativeLaunch)
    .with(Capability::ResizableLaunches)
    .with(Capability::VirtualMemory)
    .with(Capability::UntouchedRanges)
    .with(Capability::BlockCopies)
    .with(Capability::PitchedCopies)
    .with(Capability::StreamPriorities)
    .with(Capability::TimedEvents)
    .with(Capability::OverlappingHostReads)
    .with(Capability::PeerCopies)
    .with(Capability::ShareableMemory)
    .with(Capability::ImportedGraphs);

/// One open device. A backend crate returns it, and a context or the conformance suite takes it.
#[derive(Clone)]
pub struct Backend {
    device: Arc<dyn Device>,
    allocator: Arc<dyn Allocator>,
    host: Arc<dyn HostPinned>,
    graphs: Option<Arc<dyn GraphCapture>>,
    unconfirmed: Capabilities,
    /// The device's description less its unconfirmed claims, if it makes any.
    reduced_info: Arc<OnceLock<DeviceInfo>>,
}

impl Backend {
    /// A backend with no native graphs.
    pub fn new<T: Device + Allocator + HostPinned + 'static>(device: Arc<T>) -> Self {
        // SAFETY: the parts are one object.
        unsafe { Self::from_parts(device.clone(), device.clone(), device, None) }
    }

    /// A backend with all four traits. Its graphs are used if it claims
    /// [`Capability::NativeGraphs`].
    pub fn with_graphs<T>(device: Arc<T>) -> Self
    where
        T: Device + Allocator + HostPinned + GraphCapture + 'static,
    {
        Self { graphs: Some(device.clone()), ..Self::new(device) }
    }

    /// A backend whose traits are implemented by different objects, such as mocks.
    ///
    /// # Safety
    ///
    /// The parts understand each other's handles.
    pub unsafe fn from_parts(
        device: Arc<dyn Device>,
        allocator: Arc<dyn Allocator>,
        host: Arc<dyn HostPinned>,
        graphs: Option<Arc<dyn GraphCapture>>,
    ) -> Self {
        Self {
            device,
            allocator,
            host,
            graphs,
            unconfirmed: TO_CONFIRM,
            reduced_info: Arc::default(),
        }
    }

    /// Lets the device's claim of each of `capabilities` count, if it makes that claim.
    /// [`Capability::GraphEvents`] needs this, and so does each one that is listed after it.
    ///
    /// Such a capability brings new work to methods that are older than it. A wrapper that copies
    /// another backend's description would claim it unawares, and be given work that it does not
    /// know. So it is hidden until the code that makes the `Backend` names it. A layer names it
    /// in [`Layer::confirms`](crate::layer::Layer::confirms).
    ///
    /// # Safety
    ///
    /// The backend keeps the promises of each of `capabilities` that the device claims.
    #[must_use]
    pub unsafe fn confirm(self, capabilities: Capabilities) -> Self {
        let unconfirmed = self.unconfirmed.less(capabilities);
        Self { unconfirmed, reduced_info: Arc::default(), ..self }
    }

    /// What the device is and can do: [`Device::info`], less the claims that are not
    /// [confirmed](Self::confirm).
    pub fn info(&self) -> &DeviceInfo {
        let info = self.device.info();
        let capabilities = info.capabilities.less(self.unconfirmed);
        if capabilities == info.capabilities {
            return info;
        }
        self.reduced_info.get_or_init(|| DeviceInfo { capabilities, ..info.clone() })
    }

    /// Streams, events and kernels.
    pub fn device(&self) -> &dyn Device {
        &*self.device
    }

    /// Device memory.
    pub fn allocator(&self) -> &dyn Allocator {
        &*self.allocator
    }

    /// Pinned and registered memory.
    pub fn host(&self) -> &dyn HostPinned {
        &*self.host
    }

    /// Native graphs, if the backend implements and claims them.
    pub fn graphs(&self) -> Option<&dyn GraphCapture> {
        self.graphs.as_deref().filter(|_| self.info().supports(Capability::NativeGraphs))
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backend").field(self.info()).finish()
    }
}
