//! The correct devices to which the faults are added. Each is the simulator underneath.

use crate::late::Late;
use crate::launches::Cooperative;
use crate::modules::Modules;
use gangway_core::layer::Layer;
use gangway_core::{
    Access, AllocationRequest, Backend, ByteSize, Command, DeviceClass, DeviceInfo, HostAddress,
    HostAllocation, HostCaching, MemoryHandle, Origin, Region, Result, StreamHandle,
};
use gangway_sim::{Profile, Simulator};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy)]
pub(crate) enum Base {
    Discrete,
    NonCoherent,
    /// See [`Late`].
    Late,
    /// See [`Sparse`].
    Sparse,
    /// See [`Cooperative`].
    Cooperative,
    /// See [`Modules`].
    Modules,
}

impl Base {
    pub(crate) fn open(self) -> Result<Backend> {
        let simulator = |profile| {
            // The faults are in single copies, which a batched copy would bypass.
            Simulator::new(profile)
                .map(|sim| sim.backend().without(gangway_core::Capability::BatchedCopies))
        };
        Ok(match self {
            Self::Discrete => simulator(Profile::Discrete)?,
            Self::NonCoherent => simulator(Profile::NonCoherent)?,
            Self::Late => simulator(Profile::Discrete)?.layered(Late::default()),
            Self::Sparse => simulator(Profile::Discrete)?.layered(Sparse::default()),
            Self::Cooperative => simulator(Profile::Discrete)?.layered(Cooperative),
            Self::Modules => simulator(Profile::Discrete)?.layered(Modules::default()),
        })
    }
}

/// A large GPU that stores only the bytes of device memory that are not zero, so that copying
/// gigabytes costs nothing. It runs each copy at once.
#[derive(Default)]
struct Sparse {
    device_memory: Mutex<HashMap<MemoryHandle, BTreeMap<usize, u8>>>,
    pinned: Mutex<HashMap<MemoryHandle, HostAddress>>,
}

impl Sparse {
    /// Calls `visit` with the bytes of `region` if it is pinned memory.
    unsafe fn on_host<T>(
        &self,
        inner: &Backend,
        region: Region,
        visit: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<Option<T>> {
        if self.device_memory.lock().contains_key(&region.memory) {
            return Ok(None);
        }
        let address = self.pinned.lock()[&region.memory].offset(region.offset);
        inner.host().begin_host_access(region, Access::Write, Origin::caller())?;
        let result = visit(std::slice::from_raw_parts_mut(address.as_ptr(), region.len));
        inner.host().end_host_access(region, Access::Write).map(|()| Some(result))
    }
}

unsafe impl Layer for Sparse {
    fn describe(&self, info: &mut DeviceInfo) {
        (info.class, info.total_memory) = (DeviceClass::Gpu, ByteSize::gib(80));
    }

    fn allocate(&self, inner: &Backend, request: &AllocationRequest) -> Result<MemoryHandle> {
        let token = AllocationRequest::new(ByteSize::new(1), request.origin);
        let memory = inner.allocator().allocate(&token)?;
        self.device_memory.lock().insert(memory, BTreeMap::new());
        Ok(memory)
    }

    fn allocate_host(
        &self,
        inner: &Backend,
        request: &AllocationRequest,
        caching: HostCaching,
    ) -> Result<HostAllocation> {
        let pinned = inner.host().allocate_host(request, caching)?;
        self.pinned.lock().insert(pinned.memory, pinned.address);
        Ok(pinned)
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        _: StreamHandle,
        command: &Command<'_>,
        _: Origin,
    ) -> Result<()> {
        let Command::Copy { to, from } = *command else { panic!("{command:?} is no copy") };
        let from_host =
            self.on_host(inner, from, |bytes| bytes.iter().copied().enumerate().collect())?;
        let mut bytes: Vec<(usize, u8)> = from_host.unwrap_or_else(|| {
            let memory = &self.device_memory.lock()[&from.memory];
            memory
                .range(from.offset..from.end())
                .map(|(at, &byte)| (at - from.offset, byte))
                .collect()
        });
        bytes.retain(|&(_, byte)| byte != 0);
        let to_host = self.on_host(inner, to, |target| {
            target.fill(0);
            bytes.iter().for_each(|&(at, byte)| target[at] = byte);
        })?;
        if to_host.is_none() {
            let mut all = self.device_memory.lock();
            let memory = all.entry(to.memory).or_default();
            memory.retain(|at, _| !(to.offset..to.end()).contains(at));
            memory.extend(bytes.iter().map(|&(at, byte)| (to.offset + at, byte)));
        }
        Ok(())
    }
}
