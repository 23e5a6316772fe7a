//! The correct devices to which the faults are added. Each is the simulator underneath.

use crate::late::{Late, run_now};
use crate::launches::Cooperative;
use crate::modules::Modules;
use gangway_core::layer::Layer;
use gangway_core::{
    Access, AllocationRequest, Arg, Backend, ByteSize, Command, DeviceClass, DeviceInfo,
    HostAddress, HostAllocation, HostCaching, Launch, MemoryHandle, Origin, Region, Result,
    StreamHandle,
};
use gangway_sim::{Bodies, Options, Profile, Simulator};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy)]
pub(crate) enum Base {
    Discrete,
    NonCoherent,
    /// See [`Late`].
    Late,
    /// Like `Late`, with batched copies.
    Batched,
    /// Runs each kernel's source, and not its Rust body. It needs clang.
    Compiled,
    /// Its memory is the host's, there is much of it, and no request may be for more than there is.
    Host,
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
            Self::Batched => Simulator::new(Profile::Discrete)?.backend().layered(Late::default()),
            Self::Compiled => Simulator::new(Options::new().bodies(Bodies::Real))?.backend(),
            Self::Host => {
                Simulator::new(Options::new().max_allocation(ByteSize::gib(2)))?.backend()
            }
            Self::Sparse => simulator(Profile::Discrete)?.layered(Sparse::default()),
            Self::Cooperative => simulator(Profile::Discrete)?.layered(Cooperative),
            Self::Modules => simulator(Profile::Discrete)?.layered(Modules::default()),
        })
    }
}

/// A large GPU that stores only the bytes of device memory that are not zero, so that copying
/// gigabytes costs nothing. It runs each command at once.
#[derive(Default)]
struct Sparse {
    device_memory: Mutex<HashMap<MemoryHandle, BTreeMap<usize, u8>>>,
    pinned: Mutex<HashMap<MemoryHandle, HostAddress>>,
}

impl Sparse {
    /// Clears a region of device memory, and then sets the bytes at these places in it.
    fn store(&self, to: Region, bytes: impl Iterator<Item = (usize, u8)>) {
        let mut all = self.device_memory.lock();
        let memory = all.entry(to.memory).or_default();
        memory.retain(|at, _| !(to.offset..to.end()).contains(at));
        memory.extend(bytes.map(|(at, byte)| (to.offset + at, byte)));
    }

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
        _stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let (to, from) = match *command {
            Command::Copy { to, from } => (to, from),
            Command::Fill { to, pattern } => {
                let len = if pattern.as_bytes().iter().all(|&byte| byte == 0) { 0 } else { to.len };
                self.store(to, pattern.as_bytes().iter().copied().cycle().take(len).enumerate());
                return Ok(());
            }
            // The kernel runs on pinned copies of its buffers.
            Command::Launch(launch) => {
                let copy =
                    |to, from| self.submit(inner, _stream, &Command::Copy { to, from }, origin);
                let (mut args, mut results) = (launch.args.to_vec(), Vec::new());
                for arg in &mut args {
                    let Arg::Buffer { region, access } = arg else { continue };
                    let request = AllocationRequest::new(ByteSize::new(region.len), origin);
                    let pinned = self.allocate_host(inner, &request, HostCaching::Cached)?;
                    let staged = Region::new(pinned.memory, region.len);
                    copy(staged, *region)?;
                    results.extend(access.writes().then_some((*region, staged)));
                    *region = staged;
                }
                run_now(inner, &Command::Launch(Launch::new(launch.kernel, launch.config, &args)))?;
                return results.into_iter().try_for_each(|(to, from)| copy(to, from));
            }
            _ => panic!("{command:?} is unknown"),
        };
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
            self.store(to, bytes.into_iter());
        }
        Ok(())
    }
}
