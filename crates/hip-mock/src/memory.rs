//! Memory, with one address for the GPUs and another for the bytes behind it.

use super::agent::{Agent, Visit, visit_each};
use super::signal::Signal;
use super::{Out, Status, fault, hsa, succeed};
use gangway_core::{ByteSize, DeviceAddress, HostAddress};
use memmap2::{MmapOptions, MmapRaw};
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::ffi::c_void;

/// The size of each GPU's memory, and of the host's.
pub const DEVICE_MEMORY: ByteSize = ByteSize::gib(4);

const PAGE: usize = 4096;

/// The ranges that a GPU can reach, by the address that it uses.
static RANGES: RwLock<BTreeMap<usize, Range>> = RwLock::new(BTreeMap::new());

struct Range {
    bytes: HostAddress,
    len: usize,
    /// Nobody, for registered memory.
    owner: Option<Agent>,
    _mappings: Vec<MmapRaw>,
}

/// What the runtime holds of device and pinned memory, for itself too.
pub fn allocated_bytes() -> ByteSize {
    ByteSize::new(RANGES.read().values().filter_map(|range| range.owner.and(Some(range.len))).sum())
}

/// Whether a kernel can reach `address`.
pub fn is_mapped(address: DeviceAddress) -> bool {
    resolve(address.get() as usize).is_some()
}

pub(super) fn available(agent: Agent) -> usize {
    let ranges = RANGES.read();
    let used = ranges.values().filter(|range| range.owner == Some(agent)).map(|range| range.len);
    DEVICE_MEMORY.get().saturating_sub(used.sum())
}

/// The bytes behind a GPU's address, and how many there are from it to the end of its range.
pub(super) fn resolve(address: usize) -> Option<(HostAddress, usize)> {
    let ranges = RANGES.read();
    let (start, range) = ranges.range(..=address).next_back()?;
    let offset = address - start;
    (offset < range.len).then(|| (range.bytes.offset(offset), range.len - offset))
}

/// The `len` bytes at a GPU's address, or a fault.
pub(super) fn reach(address: usize, len: usize) -> *mut u8 {
    match resolve(address) {
        Some((bytes, available)) if len <= available => bytes.as_ptr(),
        _ => fault(format_args!("the {len} bytes at {address:#x} are not mapped on the GPU")),
    }
}

pub(super) fn copy(to: usize, from: usize, len: usize) {
    // SAFETY: both ranges are mapped. A race on them is the fault of the code under test.
    unsafe { reach(to, len).copy_from(reach(from, len), len) }
}

/// Fills `len` bytes with the `width` bytes at `pattern`, by copying what is done so far.
pub(super) fn repeat(to: usize, len: usize, pattern: usize, width: usize) {
    let mut done = width.min(len);
    copy(to, pattern, done);
    while done < len {
        copy(to + done, to, done.min(len - done));
        done *= 2;
    }
}

/// The GPUs' address of `len` new bytes.
pub(super) fn allocate(owner: Agent, len: usize) -> Option<usize> {
    let backing = (len <= available(owner)).then(|| map(len))??;
    let (bytes, mut mappings) = (HostAddress::new(backing.as_ptr()), vec![backing]);
    if owner != Agent::CPU {
        mappings.insert(0, reserve(len)?);
    }
    let address = mappings[0].as_ptr().addr();
    RANGES.write().insert(address, Range { bytes, len, owner: Some(owner), _mappings: mappings });
    Some(address)
}

pub(super) fn free(address: usize) -> Option<()> {
    RANGES.write().remove(&address).map(drop)
}

fn map(len: usize) -> Option<MmapRaw> {
    MmapOptions::new().len(len).no_reserve_swap().map_anon().ok().map(MmapRaw::from)
}

/// Addresses that are taken, and that crash the host if it uses them.
fn reserve(len: usize) -> Option<MmapRaw> {
    let mapping = map(len)?;
    // SAFETY: nothing reads or writes the new mapping.
    let refused = unsafe { libc::mprotect(mapping.as_mut_ptr().cast(), len, libc::PROT_NONE) };
    (refused == 0).then_some(mapping)
}

/// `hsa_amd_memory_pool_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Pool {
    agent: u32,
    sort: Sort,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Sort {
    /// A block's shared memory. The others have the values of HSA's global flags.
    Shared = 0,
    FineGrained = 2,
    KernelArguments = 3,
    CoarseGrained = 4,
}

impl Pool {
    fn owner(self) -> Agent {
        Agent(self.agent.into())
    }
}

/// The leading fields of `hsa_amd_pointer_info_t`.
#[repr(C)]
struct PointerInfo {
    size: u32,
    sort: u32,
    agent_address: usize,
    host_address: usize,
    len: usize,
    user_data: usize,
    owner: Agent,
}

succeed!(hsa_amd_agents_allow_access);

hsa! {
    fn hsa_amd_agent_iterate_memory_pools(
        agent: Agent,
        visit: Visit<Pool>,
        data: *mut c_void,
    ) -> Status {
        let sorts: &[_] = match agent {
            Agent::CPU => &[Sort::FineGrained, Sort::KernelArguments, Sort::CoarseGrained],
            _ => &[Sort::CoarseGrained, Sort::Shared],
        };
        visit_each(sorts.iter().map(|&sort| Pool { agent: agent.0 as u32, sort }), visit, data)
    }

    fn hsa_amd_memory_pool_get_info(pool: Pool, attribute: u32, value: Out) -> Status {
        const SEGMENT: u32 = 0;
        const GLOBAL_FLAGS: u32 = 1;
        const SIZE: u32 = 2;
        const GLOBAL_SEGMENT: u32 = 0;
        const GROUP_SEGMENT: u32 = 3;
        match (attribute, pool.sort) {
            (SEGMENT, Sort::Shared) => value.put(GROUP_SEGMENT),
            (SEGMENT, _) => value.put(GLOBAL_SEGMENT),
            (GLOBAL_FLAGS, sort) => value.put(sort),
            (SIZE, Sort::Shared) => value.put(64_usize << 10),
            (SIZE, _) => value.put(DEVICE_MEMORY.get()),
            // The others are granules and alignments.
            _ => value.put(PAGE),
        }
    }

    fn hsa_amd_agent_memory_pool_get_info(
        agent: Agent,
        pool: Pool,
        attribute: u32,
        value: Out,
    ) -> Status {
        const ACCESS: u32 = 0;
        const LINK_HOPS: u32 = 1;
        const LINK_INFO: u32 = 2;
        match attribute {
            ACCESS => value.put(u32::from([agent, Agent::CPU].contains(&pool.owner()))),
            LINK_HOPS => value.put(1_u32),
            LINK_INFO => value.put([0_u32; 7]),
            _ => Status::INVALID_ARGUMENT,
        }
    }

    fn hsa_amd_memory_pool_allocate(pool: Pool, len: usize, _flags: u32, start: Out) -> Status {
        allocate(pool.owner(), len).map_or(Status::OUT_OF_RESOURCES, |address| start.put(address))
    }

    fn hsa_amd_memory_pool_free(address: usize) -> Status {
        free(address).map_or(Status::INVALID_ARGUMENT, |()| Status::SUCCESS)
    }

    /// Registers host memory, at a GPU address that is never its own.
    fn hsa_amd_memory_lock_to_pool(
        bytes: *mut u8,
        len: usize,
        _agents: *const Agent,
        _agent_count: i32,
        _pool: u64,
        _flags: u32,
        start: Out,
    ) -> Status {
        let Some(addresses) = reserve(len + PAGE) else { return Status::OUT_OF_RESOURCES };
        let address = addresses.as_ptr().addr() + bytes.addr() % PAGE;
        let (bytes, mappings) = (HostAddress::new(bytes), vec![addresses]);
        RANGES.write().insert(address, Range { bytes, len, owner: None, _mappings: mappings });
        start.put(address)
    }

    fn hsa_amd_memory_unlock(bytes: usize) -> Status {
        let mut ranges = RANGES.write();
        let is_it = |_: &usize, range: &mut Range| range.owner.is_none() && range.bytes.get() == bytes;
        ranges.extract_if(.., is_it).next().map_or(Status::INVALID_ARGUMENT, |_| Status::SUCCESS)
    }

    fn hsa_amd_pointer_info(address: usize, info: &mut PointerInfo) -> Status {
        const UNKNOWN: u32 = 0;
        const ALLOCATED: u32 = 1;
        info.sort = UNKNOWN;
        if let Some((&start, range)) = RANGES.read().range(..=address).next_back()
            && let Some(owner) = range.owner.filter(|_| address - start < range.len)
        {
            (info.sort, info.owner, info.len) = (ALLOCATED, owner, range.len);
            (info.agent_address, info.host_address) = (start, start);
        }
        Status::SUCCESS
    }

    fn hsa_amd_memory_copy_engine_status(_to: Agent, _from: Agent, free_engines: Out) -> Status {
        free_engines.put(0b11_u32)
    }

    /// A copy engine runs beside the queues, ordered with them by signals alone.
    fn hsa_amd_memory_async_copy(
        to: usize,
        _to_agent: Agent,
        from: usize,
        _from_agent: Agent,
        len: usize,
        count: u32,
        after: *const &'static Signal,
        completion: &'static Signal,
    ) -> Status {
        // SAFETY: the runtime passes that many signals.
        let after: Vec<_> = (0..count as usize).map(|i| unsafe { *after.add(i) }).collect();
        std::thread::spawn(move || {
            after.iter().for_each(|signal| signal.wait_until(|value| value == 0));
            copy(to, from, len);
            completion.complete();
        });
        Status::SUCCESS
    }

    fn hsa_amd_memory_async_copy_on_engine(
        to: usize,
        to_agent: Agent,
        from: usize,
        from_agent: Agent,
        len: usize,
        count: u32,
        after: *const &'static Signal,
        completion: &'static Signal,
    ) -> Status {
        hsa_amd_memory_async_copy(to, to_agent, from, from_agent, len, count, after, completion)
    }
}
