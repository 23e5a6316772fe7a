//! Virtual memory: reserved addresses, physical memory, and mappings of one to the other.

use super::{Address, Allocation, Kind};
use crate::call::Call;
use crate::device::Device;
use crate::ffi::{In, Out, exports};
use crate::handle::{Handle, Object};
use crate::status::{Result, Status, ensure, unsupported, valid};
use gangway_core::{DeviceAddress, Ordinal};
use gangway_sim::raw::Label;
use std::collections::BTreeSet;

const PAGE: usize = 2 << 20;
const LARGEST_RESERVATION: usize = 1 << 47;
const ON_DEVICE: u32 = 1;
const PINNED: u32 = 1;
const READ_WRITE: u32 = 3;

pub(crate) struct Physical {
    /// Where the simulator keeps it while work cannot reach it. The program never sees this address.
    parked_at: DeviceAddress,
    len: usize,
    gpu: Ordinal,
    is_released: bool,
    is_mapped: bool,
    /// The other GPUs that its mapping is open to.
    peers: BTreeSet<Ordinal>,
    label: Label,
}

impl Object for Physical {
    const NOUN: &str = "handle of physical memory";
    const MISSING: Status = Status::INVALID_VALUE;
}

impl Physical {
    /// Its size and origin, if the program still has its handle.
    pub(super) fn held(&self) -> Option<(usize, &Label)> {
        (!self.is_released).then_some((self.len, &self.label))
    }
}

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Location {
    kind: u32,
    id: Device,
}

/// The start of `CUmemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Permission {
    location: Location,
    flags: u32,
}

fn whole_pages(bytes: &[usize]) -> Result {
    valid(bytes.iter().all(|count| *count > 0 && count.is_multiple_of(PAGE)))
}

impl Call {
    fn gpu_at(&self, location: Location) -> Result<Ordinal> {
        match location.kind {
            0 => Err(Status::INVALID_VALUE.into()),
            ON_DEVICE => self.ordinal(location.id),
            _ => Err(unsupported("virtual memory on the host")),
        }
    }

    fn check_reserved(&self, start: Address, len: usize) -> Result {
        let end = start.saturating_add(len as u64);
        let reserved = self.memory.reservations.range(..=start).next_back();
        valid(reserved.is_some_and(|(first, (whole, _))| end <= first + *whole as u64))
    }

    /// The mappings that make up a range exactly, each with its memory and whether work can use it.
    fn mappings(
        &self,
        start: Address,
        len: usize,
    ) -> Result<Vec<(Address, Handle<Physical>, bool)>> {
        let (mut found, mut next, end) = (Vec::new(), start, start.saturating_add(len as u64));
        while next < end {
            let mapping = self.allocation(next)?;
            let Kind::Mapped { physical, has_access } = mapping.kind else { break };
            found.push((next, physical, has_access));
            next = mapping.end();
        }
        valid(len > 0 && next == end).map(|()| found)
    }

    fn collect_physical(&mut self, handle: Handle<Physical>) -> Result {
        let &Physical { parked_at, len, gpu, is_released, is_mapped, .. } =
            self.memory.physical.get(handle)?;
        if !is_released || is_mapped {
            return Ok(());
        }
        self.memory.physical.remove(handle)?;
        self.gpu(gpu).used_bytes -= len;
        self.discard(parked_at.get())
    }
}

exports!(
    fn cuMemGetAllocationGranularity(
        call: &mut Call,
        bytes: Out<usize>,
        properties: In<Properties>,
        which: u32,
    ) -> Result {
        call.gpu_at(properties.get()?.location).and(valid(which <= 1))?;
        bytes.set(PAGE)
    }

    fn cuMemAddressReserve(
        call: &mut Call,
        out: Out<Address>,
        len: usize,
        alignment: usize,
        _wanted: Address,
        flags: u64,
    ) -> Result {
        out.check()
            .and(whole_pages(&[len]))
            .and(valid(flags == 0 && alignment.count_ones() <= 1))?;
        ensure(len <= LARGEST_RESERVATION, Status::OUT_OF_MEMORY)?;
        let start =
            call.system.reserve(len, alignment.max(PAGE)).ok_or(Status::OUT_OF_MEMORY)?.get();
        let label = call.label();
        call.memory.reservations.insert(start, (len, label));
        out.set(start)
    }

    fn cuMemAddressFree(call: &mut Call, start: Address, len: usize) -> Result {
        valid(call.memory.reservations.get(&start).is_some_and(|(whole, _)| *whole == len))?;
        valid(!call.memory.overlaps(start, start + len as u64))?;
        call.memory.reservations.remove(&start);
        Ok(())
    }

    fn cuMemCreate(
        call: &mut Call,
        made: Out<Handle<Physical>>,
        len: usize,
        properties: In<Properties>,
        flags: u64,
    ) -> Result {
        let Properties { kind, handle_types, location } = properties.get()?;
        made.check().and(whole_pages(&[len])).and(valid(kind == PINNED && flags == 0))?;
        if handle_types != 0 {
            return Err(unsupported("memory that processes share"));
        }
        let gpu = call.gpu_at(location)?;
        let (parked_at, label) = (DeviceAddress::new(call.charge(gpu, len)?), call.label());
        let physical = Physical {
            parked_at,
            len,
            gpu,
            is_released: false,
            is_mapped: false,
            peers: BTreeSet::new(),
            label,
        };
        made.set(call.memory.physical.insert(physical))
    }

    fn cuMemRelease(call: &mut Call, handle: Handle<Physical>) -> Result {
        valid(!std::mem::replace(&mut call.memory.physical.get_mut(handle)?.is_released, true))?;
        call.collect_physical(handle)
    }

    fn cuMemMap(
        call: &mut Call,
        start: Address,
        len: usize,
        offset: usize,
        handle: Handle<Physical>,
        flags: u64,
    ) -> Result {
        whole_pages(&[start as usize, len]).and(valid(flags == 0))?;
        call.check_reserved(start, len)?;
        valid(!call.memory.overlaps(start, start + len as u64))?;
        let label = call.label();
        let physical = call.memory.physical.get_mut(handle)?;
        valid(!physical.is_released)?;
        ensure(offset == 0 && len == physical.len, Status::NOT_SUPPORTED)?;
        if std::mem::replace(&mut physical.is_mapped, true) {
            return Err(unsupported("two mappings of the same memory at once"));
        }
        let (kind, gpu) = (Kind::Mapped { physical: handle, has_access: false }, physical.gpu);
        call.memory.insert(Allocation { start, len, kind, gpu, context: None, label });
        Ok(())
    }

    fn cuMemSetAccess(
        call: &mut Call,
        start: Address,
        len: usize,
        permissions: In<Permission>,
        count: usize,
    ) -> Result {
        let mappings = call.mappings(start, len)?;
        // SAFETY: the caller gives the count.
        let permissions = valid(count > 0).and(unsafe { permissions.list(count) })?;
        let mut gpus = Vec::new();
        for Permission { location, flags } in permissions {
            let gpu = call.gpu_at(location)?;
            if flags != READ_WRITE {
                return Err(unsupported("any access but reading and writing"));
            }
            for &(start, ..) in &mappings {
                let owner = call.allocation(start)?.gpu;
                ensure(owner == gpu || call.can_access(gpu, owner), Status::INVALID_DEVICE)?;
            }
            gpus.push(gpu);
        }
        for (start, physical, has_access) in mappings {
            let Physical { gpu: owner, peers, .. } = call.memory.physical.get_mut(physical)?;
            peers.extend(gpus.iter().filter(|&gpu| gpu != owner));
            if has_access || !gpus.contains(owner) {
                continue;
            }
            let (from, to) =
                (call.memory.physical.get(physical)?.parked_at, DeviceAddress::new(start));
            call.unless_faulted(|system| system.remap(from, to, &call.label()))?;
            let kind = Kind::Mapped { physical, has_access: true };
            let mapping = Allocation { kind, ..call.allocation(start)?.clone() };
            call.memory.insert(mapping);
        }
        Ok(())
    }

    fn cuMemGetAccess(
        call: &mut Call,
        flags: Out<u64>,
        location: In<Location>,
        address: Address,
    ) -> Result {
        let gpu = call.gpu_at(location.get()?)?;
        let Some(&Allocation { kind: Kind::Mapped { physical, has_access }, .. }) =
            call.memory.holding(address)
        else {
            return Err(Status::INVALID_VALUE.into());
        };
        let physical = call.memory.physical.get(physical)?;
        let is_open = if gpu == physical.gpu { has_access } else { physical.peers.contains(&gpu) };
        flags.set(if is_open { READ_WRITE.into() } else { 0 })
    }

    fn cuMemUnmap(call: &mut Call, start: Address, len: usize) -> Result {
        whole_pages(&[start as usize, len]).and(call.check_reserved(start, len))?;
        if !call.memory.overlaps(start, start + len as u64) {
            return Ok(());
        }
        for (start, handle, has_access) in call.mappings(start, len)? {
            let (from, physical) = (call.unlist(start), call.memory.physical.get_mut(handle)?);
            physical.is_mapped = false;
            physical.peers.clear();
            let to = physical.parked_at;
            if has_access {
                call.unless_faulted(|system| system.remap(from, to, &call.label()))?;
            }
            call.collect_physical(handle)?;
        }
        Ok(())
    }
);
