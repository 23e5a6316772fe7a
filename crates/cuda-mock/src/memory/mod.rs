//! The driver's list of memory, by which it answers questions and refuses bad ranges. The bytes, and
//! who has used them, are the simulator's.

pub(crate) mod copy;
pub(crate) mod device;
pub(crate) mod fill;
pub(crate) mod host;
pub(crate) mod managed;
pub(crate) mod mapping;
pub(crate) mod ordered;
pub(crate) mod pointer;
pub(crate) mod shareable;
mod transfer;

pub(crate) use fill::Fill;
pub(crate) use ordered::GraphMemory;
pub(crate) use transfer::{Copy3d, Transfer};

use crate::call::Call;
use crate::context::Context;
use crate::handle::{Handle, Table};
use crate::status::{Failure, Result, Status, ensure};
use gangway_core::{ByteSize, DeviceAddress, Ordinal};
use gangway_sim::raw::{Label, Mark};
use mapping::Physical;
use std::collections::BTreeMap;

/// `CUdeviceptr`, or a host pointer: they share one address space.
pub(crate) type Address = u64;

#[derive(Clone)]
pub(crate) enum Kind {
    Device,
    StreamOrdered,
    /// A graph's allocation, from its launch to its free.
    OfGraph(GraphMemory),
    Variable,
    Mapped {
        physical: Handle<Physical>,
        has_access: bool,
    },
    Managed,
    Pinned {
        flags: u32,
    },
    Registered {
        flags: u32,
    },
}

#[derive(Clone)]
struct Allocation {
    start: Address,
    len: usize,
    kind: Kind,
    gpu: Ordinal,
    /// `None` if it belongs to the GPU, and outlives any context.
    context: Option<Handle<Context>>,
    label: Label,
}

impl Allocation {
    fn end(&self) -> Address {
        self.start + self.len as u64
    }

    fn is_on_host(&self) -> bool {
        matches!(self.kind, Kind::Pinned { .. } | Kind::Registered { .. })
    }

    /// Whether the host may use it as soon as a copy or a fill that is not asynchronous returns.
    fn is_shared_with_host(&self) -> bool {
        self.is_on_host() || matches!(self.kind, Kind::Managed)
    }

    /// Whether its bytes count against its GPU until it is removed.
    fn is_charged(&self) -> bool {
        matches!(self.kind, Kind::Device | Kind::StreamOrdered | Kind::OfGraph(_) | Kind::Variable)
    }
}

#[derive(Default)]
pub(crate) struct Memory {
    allocations: BTreeMap<Address, Allocation>,
    reservations: BTreeMap<Address, (usize, Label)>,
    physical: Table<Physical>,
    of_graphs: Vec<GraphMemory>,
    /// Each allocation's work from functions that are not asynchronous, and yet did not wait for it.
    unawaited: BTreeMap<Address, Mark>,
}

impl Memory {
    fn holding(&self, address: Address) -> Option<&Allocation> {
        let (_, below) = self.allocations.range(..=address).next_back()?;
        (address < below.end()).then_some(below)
    }

    fn overlaps(&self, start: Address, end: Address) -> bool {
        self.allocations.range(..end).next_back().is_some_and(|(_, last)| last.end() > start)
    }

    /// The first allocation of a range that work can use whole. Only mappings run on into another.
    fn usable(&self, start: Address, len: usize) -> Option<&Allocation> {
        let (first, end) = (self.holding(start)?, start.checked_add(len as u64)?);
        let mut last = first;
        loop {
            match last.kind {
                Kind::Mapped { has_access: false, .. } => return None,
                _ if end <= last.end() => return Some(first),
                Kind::Mapped { .. } => last = self.holding(last.end())?,
                _ => return None,
            }
        }
    }

    fn insert(&mut self, allocation: Allocation) {
        self.allocations.insert(allocation.start, allocation);
    }

    pub(crate) fn leaks(&self) -> impl Iterator<Item = String> {
        let is_own = |it: &&Allocation| !matches!(it.kind, Kind::Variable);
        let allocations = self.allocations.values().filter(is_own).map(|it| (it.len, &it.label));
        let reservations = self.reservations.values().map(|(len, label)| (*len, label));
        let physical = self.physical.values().filter_map(Physical::held);
        let all = allocations.chain(reservations).chain(physical);
        all.map(|(len, label)| format!("the {} from {label}", ByteSize::new(len)))
    }
}

impl Call {
    fn check_room(&mut self, gpu: Ordinal, len: usize) -> Result {
        let free = self.total_memory() - self.gpu(gpu).used_bytes;
        ensure(len <= free, Status::OUT_OF_MEMORY)
    }

    /// Takes device memory from the simulator, if its GPU has room now.
    fn take(&mut self, gpu: Ordinal, len: usize) -> Result<Address> {
        self.check_room(gpu, len)?;
        Ok(self.system.allocate(gpu, len, self.label()).ok_or(Status::OUT_OF_MEMORY)?.get())
    }

    /// Takes device memory, and counts it against its GPU.
    fn charge(&mut self, gpu: Ordinal, len: usize) -> Result<Address> {
        self.take(gpu, len).inspect(|_| self.gpu(gpu).used_bytes += len)
    }

    /// Whether work can name a range. It is a finding if the range has been freed.
    fn is_known(&self, start: Address, len: usize) -> Result<bool> {
        if self.memory.usable(start, len).is_some() || self.graph_memory(start, len).is_some() {
            return Ok(true);
        } else if self.memory.holding(start).is_none()
            && let Some(finding) = self.system.use_after_free(DeviceAddress::new(start))?
        {
            return Err(Failure::Misuse(Status::INVALID_VALUE, finding.to_string()));
        }
        Ok(false)
    }

    /// Has a free of the memory at `address` wait for `work`, which the program takes to be over.
    fn await_at_free(&mut self, address: Address, work: &Mark) {
        if let Some(start) = self.memory.holding(address).map(|it| it.start) {
            self.memory.unawaited.entry(start).or_default().join(work);
        }
    }

    /// Allocates device memory, which is not empty.
    pub(crate) fn allocate(
        &mut self,
        context: Handle<Context>,
        len: usize,
        kind: Kind,
    ) -> Result<Address> {
        let gpu = self.gpu_of(context)?;
        let (start, label) = (self.charge(gpu, len)?, self.label());
        let context = (!matches!(kind, Kind::StreamOrdered)).then_some(context);
        self.memory.insert(Allocation { start, len, kind, gpu, context, label });
        Ok(start)
    }

    /// The allocation that starts at `start`.
    fn allocation(&self, start: Address) -> Result<&Allocation> {
        Ok(self.memory.allocations.get(&start).ok_or(Status::INVALID_VALUE)?)
    }

    /// Takes an allocation off the list. The simulator still has it.
    fn unlist(&mut self, start: Address) -> DeviceAddress {
        self.memory.unawaited.remove(&start);
        if let Some(removed) = self.memory.allocations.remove(&start).filter(Allocation::is_charged)
        {
            self.gpu(removed.gpu).used_bytes -= removed.len;
        }
        DeviceAddress::new(start)
    }

    /// Frees memory that the program must know to be idle.
    fn free(&mut self, start: Address) -> Result {
        if let Some(work) = self.memory.unawaited.get(&start) {
            self.system.synchronize(work)?;
        }
        let start = self.unlist(start);
        Ok(self.system.free(start, &self.label())?)
    }

    /// Frees memory once its work is over, as a driver does when its owner goes.
    pub(crate) fn discard(&mut self, start: Address) -> Result {
        let start = self.unlist(start);
        self.unless_faulted(|system| system.discard(start, &self.label()))
    }

    pub(crate) fn discard_memory_of(&mut self, context: Handle<Context>) -> Result {
        let owned = self.memory.allocations.values().filter(|it| it.context == Some(context));
        Vec::from_iter(owned.map(|it| it.start))
            .into_iter()
            .try_for_each(|start| self.discard(start))
    }
}
