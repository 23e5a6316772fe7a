//! Pinned and registered memory.

use super::{Address, Allocation, Kind};
use crate::call::Call;
use crate::ffi::{Out, exports};
use crate::status::{Result, Status, ensure, valid};
use gangway_core::{Access, HostAddress};

/// All pinned memory is portable and mapped, whatever its flags, and the driver reports only the second.
const PORTABLE: u32 = 1;
const DEVICE_MAP: u32 = 2;
const ALLOCATION_FLAGS: u32 = 7;
const REGISTRATION_FLAGS: u32 = 15;
const READ_ONLY: u32 = 8;
const HOST_PAGE: Address = 4096;
/// The largest allocation in the host's memory. Pages that are never touched cost the host nothing.
const LARGEST: usize = 64 << 30;

pub(super) fn on_host(address: Address) -> HostAddress {
    HostAddress::new(std::ptr::with_exposed_provenance::<u8>(address as usize))
}

/// Whether the process has mapped all of these addresses, and allows `access` to them.
fn is_mapped(mut start: Address, end: Address, access: Access) -> std::io::Result<bool> {
    let wanted = if access.writes() { "rw" } else { "r" };
    for line in String::from_utf8_lossy(&std::fs::read("/proc/self/maps")?).lines() {
        let mut words = line.splitn(3, ['-', ' ']);
        let mut bound =
            || Address::from_str_radix(words.next().unwrap_or_default(), 16).unwrap_or(0);
        let mapping = bound()..bound();
        if mapping.contains(&start) && words.next().is_some_and(|rest| rest.starts_with(wanted)) {
            start = mapping.end;
        }
    }
    Ok(start >= end)
}

impl Call {
    /// Allocates memory that the host and every GPU find at one address.
    pub(super) fn allocate_host(&mut self, out: Out<Address>, len: usize, kind: Kind) -> Result {
        let (context, label) = (self.context()?, self.label());
        self.refuse_during_capture()?;
        out.check()?;
        if len == 0 {
            return out.set(0);
        }
        ensure(len <= LARGEST, Status::OUT_OF_MEMORY)?;
        let start =
            self.system.allocate_host(len, label.clone()).ok_or(Status::OUT_OF_MEMORY)?.get();
        let (gpu, context) = (self.gpu_of(context)?, Some(context));
        self.memory.insert(Allocation { start, len, kind, gpu, context, label });
        out.set(start)
    }

    /// A page is locked either for reading or for writing too, whichever ranges lie on it.
    fn shares_a_page_with_other_access(&self, start: Address, end: Address, flags: u32) -> bool {
        let (first, end) = (start - start % HOST_PAGE, end.saturating_add(HOST_PAGE - 1));
        let below = self.memory.allocations.range(..end - end % HOST_PAGE).rev();
        below.take_while(|(_, it)| it.end() > first).any(
            |(_, it)| matches!(it.kind, Kind::Registered { flags: own } if (own ^ flags) & READ_ONLY != 0),
        )
    }

    fn host_flags(&self, address: Address) -> Result<u32> {
        self.context()?;
        match self.memory.holding(address).map(|it| &it.kind) {
            Some(Kind::Pinned { flags }) => Ok(flags & !PORTABLE | DEVICE_MAP),
            Some(Kind::Registered { flags }) => Ok(flags | DEVICE_MAP),
            _ => Err(Status::INVALID_VALUE.into()),
        }
    }
}

exports!(
    fn cuMemHostAlloc(call: &mut Call, start: Out<Address>, len: usize, flags: u32) -> Result {
        valid(flags <= ALLOCATION_FLAGS)?;
        call.allocate_host(start, len, Kind::Pinned { flags })
    }

    fn cuMemAllocHost_v2(call: &mut Call, start: Out<Address>, len: usize) -> Result {
        call.allocate_host(start, len, Kind::Pinned { flags: 0 })
    }

    fn cuMemFreeHost(call: &mut Call, start: Address) -> Result {
        if start == 0 {
            return Ok(());
        }
        call.refuse_during_capture()?;
        valid(matches!(call.allocation(start)?.kind, Kind::Pinned { .. }))?;
        call.free(start)
    }

    fn cuMemHostRegister_v2(call: &mut Call, start: Address, len: usize, flags: u32) -> Result {
        let (context, label) = (call.context()?, call.label());
        call.refuse_during_capture()?;
        let end = start.checked_add(len as u64).ok_or(Status::INVALID_VALUE)?;
        valid(start != 0 && len > 0 && flags <= REGISTRATION_FLAGS)?;
        valid(
            call.memory.holding(start).is_none_or(|it| matches!(it.kind, Kind::Registered { .. })),
        )?;
        ensure(!call.memory.overlaps(start, end), Status::HOST_MEMORY_ALREADY_REGISTERED)?;
        valid(!call.shares_a_page_with_other_access(start, end, flags))?;
        let access = if flags & READ_ONLY == 0 { Access::ReadWrite } else { Access::Read };
        let unreadable =
            |error| Status::OPERATING_SYSTEM.because(format!("/proc/self/maps: {error}"));
        valid(is_mapped(start, end, access).map_err(unreadable)?)?;
        // SAFETY: the bytes allow the access, none is pinned, and the program must keep them until it
        // unregisters them.
        unsafe { call.system.register(on_host(start), len, access, label.clone()) }
        let (kind, gpu, context) =
            (Kind::Registered { flags }, call.gpu_of(context)?, Some(context));
        call.memory.insert(Allocation { start, len, kind, gpu, context, label });
        Ok(())
    }

    fn cuMemHostUnregister(call: &mut Call, start: Address) -> Result {
        valid(start != 0)?;
        call.refuse_during_capture()?;
        let found = call.memory.holding(start).ok_or(Status::HOST_MEMORY_NOT_REGISTERED)?;
        valid(found.start == start && matches!(found.kind, Kind::Registered { .. }))?;
        call.free(start)
    }

    fn cuMemHostGetDevicePointer_v2(
        call: &mut Call,
        mapped: Out<Address>,
        address: Address,
        flags: u32,
    ) -> Result {
        call.host_flags(address).and(valid(flags == 0))?;
        mapped.set(address)
    }

    fn cuMemHostGetFlags(call: &mut Call, flags: Out<u32>, address: Address) -> Result {
        flags.set(call.host_flags(address)?)
    }
);
