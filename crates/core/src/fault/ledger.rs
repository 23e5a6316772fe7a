//! The injector's records: the faults to come, the calls so far and what is alive.

use super::{Calls, Fault};
use crate::layer::Call;
use crate::{ByteSize, DriverError, Error, ErrorKind, MemoryHandle, Region, Result, StreamHandle};
use std::collections::{HashMap, HashSet};

/// What a backend has made and not released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveResources {
    /// Streams.
    pub streams: usize,
    /// Events.
    pub events: usize,
    /// Loaded kernels.
    pub kernels: usize,
    /// Loaded modules.
    pub modules: usize,
    /// Native graphs.
    pub graphs: usize,
    /// Captures of foreign work, and copies of other libraries' graphs.
    pub foreign_captures: usize,
    /// Allocations of device memory.
    pub device_allocations: usize,
    /// Reservations of device addresses.
    pub reservations: usize,
    /// Shareable allocations, and imports.
    pub shared_allocations: usize,
    /// Allocations of pinned memory.
    pub pinned_allocations: usize,
    /// Registered ranges.
    pub registrations: usize,
    /// Streams and memory that are adopted from other libraries.
    pub adoptions: usize,
    /// Host accesses that are open.
    pub host_accesses: usize,
    /// The size of the device allocations and the committed pages.
    pub device_bytes: ByteSize,
    /// The size of the pinned allocations and registered ranges.
    pub pinned_bytes: ByteSize,
}

impl LiveResources {
    /// Whether everything has been released.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug)]
pub(super) struct Rule {
    pub(super) calls: Calls,
    /// How many more matching calls succeed before one fails.
    pub(super) spared: u64,
    pub(super) repeats: bool,
    pub(super) fault: Fault,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub(super) rules: Vec<Rule>,
    pub(super) lost: bool,
    pub(super) calls: HashMap<Call, u64>,
    pub(super) injected: u64,
    pub(super) device_memory: Budget,
    pub(super) host_memory: Budget,
    /// The streams that can hold work, which leaves out one that is being captured.
    pub(super) running_streams: HashSet<StreamHandle>,
    /// Other libraries' streams, listed once for each adoption.
    pub(super) adopted_streams: Vec<StreamHandle>,
    live: LiveResources,
}

impl Ledger {
    /// Counts a call, and says how it is to fail.
    pub(super) fn admit(&mut self, call: Call) -> Option<Fault> {
        *self.calls.entry(call).or_default() += 1;
        let mut due = None;
        self.rules.retain_mut(|rule| {
            let fires = rule.calls.include(call) && rule.spared == 0;
            if fires && due != Some(Fault::DeviceLost) {
                due = Some(rule.fault);
            } else if rule.calls.include(call) {
                rule.spared = rule.spared.saturating_sub(1);
            }
            !fires || rule.repeats
        });
        self.lost |= due == Some(Fault::DeviceLost);
        let fault = if self.lost && !call.is_release() { Some(Fault::DeviceLost) } else { due };
        self.injected += u64::from(fault.is_some());
        fault
    }

    /// Counts what a call that reached the backend made or released.
    pub(super) fn settle(&mut self, call: Call, succeeded: bool) {
        let live = &mut self.live;
        let count = match call {
            Call::CreateStream | Call::CreateStreamWithPriority | Call::DestroyStream => {
                &mut live.streams
            }
            Call::CreateEvent | Call::CreateTimedEvent | Call::DestroyEvent => &mut live.events,
            Call::LoadKernel | Call::LoadModuleKernel | Call::UnloadKernel => &mut live.kernels,
            Call::LoadModule | Call::UnloadModule => &mut live.modules,
            Call::Instantiate | Call::DestroyGraph => &mut live.graphs,
            Call::EndForeign | Call::CopyGraph | Call::ReleaseForeign => &mut live.foreign_captures,
            Call::Allocate | Call::Free => &mut live.device_allocations,
            Call::Reserve | Call::Unreserve => &mut live.reservations,
            Call::AllocateShareable | Call::ImportMemory | Call::ReleaseShared => {
                &mut live.shared_allocations
            }
            Call::AllocateHost | Call::FreeHost => &mut live.pinned_allocations,
            Call::Register | Call::Unregister => &mut live.registrations,
            Call::BeginHostAccess | Call::EndHostAccess => &mut live.host_accesses,
            Call::AdoptStream | Call::DisownStream | Call::AdoptMemory | Call::DisownMemory => {
                &mut live.adoptions
            }
            _ => return,
        };
        // A caller can do no more than ask for a release, so a release that fails counts too.
        let change = if call.is_release() { -1 } else { succeeded.into() };
        *count = count.saturating_add_signed(change);
    }

    pub(super) fn live(&self) -> LiveResources {
        let (device_bytes, pinned_bytes) = (self.device_memory.used, self.host_memory.used);
        LiveResources { device_bytes, pinned_bytes, ..self.live }
    }
}

/// The bytes in use of one sort of memory.
#[derive(Debug, Default)]
pub(super) struct Budget {
    pub(super) limit: Option<ByteSize>,
    used: ByteSize,
    sizes: HashMap<MemoryHandle, ByteSize>,
}

impl Budget {
    pub(super) fn left(&self) -> Option<ByteSize> {
        self.limit.map(|limit| limit - self.used)
    }

    /// Sets `size` aside while the backend is asked, so that two threads cannot both take the last
    /// bytes.
    pub(super) fn reserve(&mut self, call: Call, size: ByteSize) -> Result<()> {
        if self.left().is_some_and(|left| size > left) {
            return Err(Fault::OutOfMemory.error(call));
        }
        // A request that is about to fail can be of any size.
        self.used = ByteSize::new(self.used.get().wrapping_add(size.get()));
        Ok(())
    }

    /// Gives the bytes that were set aside to the memory that got them, or else takes them back.
    pub(super) fn assign(&mut self, memory: Option<MemoryHandle>, size: ByteSize) {
        match memory {
            Some(memory) => {
                let held = self.sizes.entry(memory).or_default();
                *held = *held + size;
            }
            None => self.used = ByteSize::new(self.used.get().wrapping_sub(size.get())),
        }
    }

    pub(super) fn release_part(&mut self, part: Region) {
        if let Some(held) = self.sizes.get_mut(&part.memory) {
            let size = ByteSize::new(part.len).min(*held);
            *held = *held - size;
            self.assign(None, size);
        }
    }

    pub(super) fn release(&mut self, memory: MemoryHandle) {
        let size = self.sizes.remove(&memory).unwrap_or_default();
        self.assign(None, size);
    }
}

impl Fault {
    pub(super) fn error(self, call: Call) -> Error {
        let (kind, text) = match self {
            Self::Driver => (ErrorKind::Driver, "injected fault"),
            Self::OutOfMemory => (ErrorKind::OutOfMemory, "out of memory (injected)"),
            Self::DeviceLost => (ErrorKind::DeviceFault, "the device was lost (injected)"),
        };
        Error::with_detail(kind, DriverError::new(call.name(), -1, text))
    }
}
