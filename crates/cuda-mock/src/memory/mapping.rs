//! Virtual memory: reserved addresses, physical memory, and mappings of one to the other.

use super::shareable::{DESCRIPTOR, Source};
use super::{Address, Allocation, Kind};
use crate::call::Call;
use crate::device::Device;
use crate::ffi::{In, Out, exports};
use crate::handle::{Handle, Object};
use crate::status::{Result, Status, ensure, unsupported, valid};
use gangway_core::{Access, DeviceAddress, Ordinal};
use gangway_sim::raw::Label;
use std::collections::BTreeMap;

const PAGE: usize = 2 << 20;
const LARGEST_RESERVATION: usize = 1 << 47;
const ON_DEVICE: u32 = 1;
const PINNED: u32 = 1;
const READ: u32 = 1;
const READ_WRITE: u32 = 3;

pub(crate) struct Physical {
    /// Where the simulator keeps it while work cannot reach it. The program never sees this address.
    parked_at: DeviceAddress,
    len: usize,
    gpu: Ordinal,
    is_released: bool,
    is_mapped: bool,
    /// The GPUs that its mapping is open to, each with its access flags.
    access: BTreeMap<Ordinal, u32>,
    source: Source,
    label: Label,
}

impl Object for Physical {
    const NOUN: &str = "handle of physical memory";
    const MISSING: Status = Status::INVALID_VALUE;
}

impl Physical {
    pub(super) fn new(
        parked_at: DeviceAddress,
        len: usize,
        gpu: Ordinal,
        source: Source,
        label: Label,
    ) -> Self {
        let (is_released, is_mapped, access) = Default::default();
        Self { parked_at, len, gpu, is_released, is_mapped, access, source, label }
    }

    /// Where it came from, if the program still has its handle.
    pub(super) fn source(&self) -> Result<&Source> {
        valid(!self.is_released).map(|()| &self.source)
    }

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

    /// Refuses a copy or a fill whose target starts in a read-only mapping.
    pub(super) fn check_writable(&self, start: Address) -> Result {
        let Some(&Allocation { kind: Kind::Mapped { physical, .. }, .. }) =
            self.memory.holding(start)
        else {
            return Ok(());
        };
        valid(self.memory.physical.get(physical)?.access.values().any(|&flags| flags == READ_WRITE))
    }

    fn collect_physical(&mut self, handle: Handle<Physical>) -> Result {
        let &Physical { parked_at, len, gpu, is_released, is_mapped, .. } =
            self.memory.physical.get(handle)?;
        if !is_released || is_mapped {
            return Ok(());
        }
        if !matches!(self.memory.physical.remove(handle)?.source, Source::Imported) {
            self.gpu(gpu).used_bytes -= len;
        }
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
        let gpu = call.gpu_at(location)?;
        let (parked_at, source) = match handle_types {
            0 => (DeviceAddress::new(call.charge(gpu, len)?), Source::Private),
            DESCRIPTOR => call.charge_shareable(gpu, len)?,
            _ => return Err(unsupported("sharing memory by anything but a file descriptor")),
        };
        let physical = Physical::new(parked_at, len, gpu, source, call.label());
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
        let mut gpus = BTreeMap::new();
        for Permission { location, flags } in permissions {
            let gpu = call.gpu_at(location)?;
            if flags != READ && flags != READ_WRITE {
                return Err(unsupported("taking access away"));
            }
            for &(start, ..) in &mappings {
                let owner = call.allocation(start)?.gpu;
                ensure(owner == gpu || call.can_access(gpu, owner), Status::INVALID_DEVICE)?;
            }
            gpus.insert(gpu, flags);
        }
        for (start, physical, has_access) in mappings {
            let memory = call.memory.physical.get_mut(physical)?;
            memory.access.extend(&gpus);
            // A process can import a GPU's memory and open it to a peer alone.
            let is_new_import = matches!(memory.source, Source::Imported) && !has_access;
            let first = gpus.values().next().filter(|_| is_new_import);
            let Some(&flags) = gpus.get(&memory.gpu).or(first) else { continue };
            let (from, to) = (memory.parked_at, DeviceAddress::new(start));
            if !has_access {
                call.unless_faulted(|system| system.remap(from, to, &call.label()))?;
                let kind = Kind::Mapped { physical, has_access: true };
                let mapping = Allocation { kind, ..call.allocation(start)?.clone() };
                call.memory.insert(mapping);
            }
            call.system
                .set_access(to, if flags == READ { Access::Read } else { Access::ReadWrite });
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
        let Some(&Allocation { kind: Kind::Mapped { physical, .. }, .. }) =
            call.memory.holding(address)
        else {
            return Err(Status::INVALID_VALUE.into());
        };
        flags.set(call.memory.physical.get(physical)?.access.get(&gpu).map_or(0, |&it| it.into()))
    }

    fn cuMemUnmap(call: &mut Call, start: Address, len: usize) -> Result {
        whole_pages(&[start as usize, len]).and(call.check_reserved(start, len))?;
        if !call.memory.overlaps(start, start + len as u64) {
            return Ok(());
        }
        for (start, handle, has_access) in call.mappings(start, len)? {
            let (from, physical) = (call.unlist(start), call.memory.physical.get_mut(handle)?);
            physical.is_mapped = false;
            physical.access.clear();
            let to = physical.parked_at;
            if has_access {
                call.unless_faulted(|system| system.remap(from, to, &call.label()))?;
            }
            call.collect_physical(handle)?;
        }
        Ok(())
    }
);
