//! The four traits of one device, held together.

use crate::{Allocator, Capability, Device, DeviceInfo, GraphCapture, HostPinned};
use std::fmt;
use std::sync::Arc;

/// One open device. A backend crate returns it, and a context or the conformance suite takes it.
#[derive(Clone)]
pub struct Backend {
    device: Arc<dyn Device>,
    allocator: Arc<dyn Allocator>,
    host: Arc<dyn HostPinned>,
    graphs: Option<Arc<dyn GraphCapture>>,
}

impl Backend {
    /// A backend with no native graphs.
    pub fn new<T: Device + Allocator + HostPinned + 'static>(device: Arc<T>) -> Self {
        Self { device: device.clone(), allocator: device.clone(), host: device, graphs: None }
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
        Self { device, allocator, host, graphs }
    }

    /// What the device is and can do.
    pub fn info(&self) -> &DeviceInfo {
        self.device.info()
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
