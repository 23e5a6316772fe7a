//! The contract of `Allocator`.

mod exhaustion;

pub(super) use self::exhaustion::out_of_memory_is_recoverable;
use super::{Case, Fixture, Outcome, Stop};
use crate::rig::{Rig, Sort, expect_bytes, memory_is_the_hosts, noise, on_threads, process};
use gangway_core::Capability::{BlockObserver, DeviceAddresses, Kernels, RawHandles};
use gangway_core::{BlockEvent, ByteSize, Origin, Region};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("allocations_are_whole_and_apart", "Allocations of any size hold all their bytes, whatever is allocated and freed around them.", |fx| whole_and_apart(fx, Sort::Device)),
    Case::new("threads_allocate_at_once", "Threads allocate and free at once, and get memory of their own.", |fx| allocate_at_once(fx, &[Sort::Device])),
    Case::new("memory_info_is_plausible", "`memory_info` gives the device's total, and no more than that as free.", memory_info_is_plausible),
    Case::new("free_memory_follows_allocations", "The free memory that `memory_info` gives falls when memory is allocated.", free_memory_follows_allocations),
    Case::new("free_gives_memory_back", "Allocating and freeing over and over does not use the device up.", |fx| free_gives_memory_back(fx, Sort::Device)),
    Case::new("out_of_memory_is_recoverable", "Asking for more than there is gives `OutOfMemory`, and the device still works.", |fx| out_of_memory_is_recoverable(fx, Sort::Device)),
    Case::new("addresses_are_aligned_and_apart", "Device addresses are aligned, are not null, do not overlap and do not change.", addresses_are_aligned_and_apart).needs(&[DeviceAddresses]),
    Case::new("address_is_what_kernels_see", "`device_address` plus a region's offset is the pointer that a kernel receives.", |fx| address_is_what_kernels_see(fx, Sort::Device)).needs(&[DeviceAddresses, Kernels]),
    Case::new("raw_memory_is_distinct", "`raw_memory` gives each allocation of any sort a handle of its own, the same each time.", raw_memory_is_distinct).needs(&[RawHandles]),
    Case::new("observing_blocks_changes_nothing", "`observe_block` disturbs neither other blocks nor work that is already queued.", observing_blocks_changes_nothing).needs(&[BlockObserver]),
];

pub(super) const SIZES: [usize; 8] = [1, 3, 255, 256, 257, 4096, 4097, 65_537];

pub(super) fn whole_and_apart(fx: &Fixture, sort: Sort) -> Outcome {
    let rig = Rig::open(fx)?;
    let mut kept = Vec::new();
    for (seed, size) in SIZES.into_iter().chain(SIZES).map(|size| rig.fit(size)).enumerate() {
        let passing = rig.holding(sort, &vec![0xff; size])?;
        kept.push(rig.holding(sort, &noise(seed, size))?);
        rig.free(passing)?;
    }
    for (seed, region) in kept.into_iter().enumerate() {
        let what = format!("an allocation of {} bytes", region.len);
        expect_bytes(what, &rig.read(region)?, &noise(seed, region.len))?;
    }
    rig.close()
}

/// It takes those of `sorts` that the backend has.
pub(super) fn allocate_at_once(fx: &Fixture, sorts: &[Sort]) -> Outcome {
    let rig = Rig::open(fx)?;
    for &sort in sorts.iter().filter(|sort| rig.sorts().contains(sort)) {
        on_threads(4, |worker| {
            (0..8).try_for_each(|round| {
                let bytes = noise(round * 4 + worker, 1000);
                let region = rig.holding(sort, &bytes)?;
                let what = format!("thread {worker}'s {sort:?} memory");
                expect_bytes(what, &rig.read(region)?, &bytes)?;
                Ok(rig.free(region)?)
            })
        })?;
    }
    rig.close()
}

fn memory_info_is_plausible(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    // With nothing allocated, a backend that swapped total and free memory would pass.
    rig.holding(Sort::Device, &[0; 4096])?;
    let memory = rig.backend.allocator().memory_info()?;
    assert_eq!(
        memory.total,
        fx.info().total_memory,
        "`memory_info` and `info` differ in the total"
    );
    assert!(memory.free <= Some(memory.total), "expected no more free than in all, saw {memory:?}");
    rig.close()
}

pub(super) fn free_gives_memory_back(fx: &Fixture, sort: Sort) -> Outcome {
    const TURNS: usize = 20;
    let rig = Rig::open(fx)?;
    // Some drivers find the memory only when it is first written.
    let bytes = vec![1; rig.fit(2 << 20)];
    let in_use = || {
        let on_device = rig.device_memory_for_leaks()?.filter(|_| sort == Sort::Device);
        let untold =
            || Stop::Limit("neither the driver nor the system tells what is in use".into());
        on_device.or_else(process::resident).map(ByteSize::new).ok_or_else(untold)
    };
    let mut lost = ByteSize::ZERO;
    // Another process or a driver's cache can take memory during one attempt, but hardly during all
    // of them.
    for _ in 0..8 {
        let before = in_use()?;
        (0..TURNS).try_for_each(|_| rig.free(rig.holding(sort, &bytes)?))?;
        lost = in_use()? - before;
        if lost.get() < bytes.len() * TURNS / 2 {
            if sort == Sort::Device {
                rig.require_a_view_of_device_memory()?;
            }
            return rig.close();
        }
    }
    let size = ByteSize::new(bytes.len());
    Err(Stop::failed(format_args!(
        "allocated and freed {size} {TURNS} times: expected no more memory in use, saw {lost} more"
    )))
}

/// The leak checks rest on this figure, so one that never moves would let any leak pass.
fn free_memory_follows_allocations(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let untold = || Stop::Limit("the driver does not tell how much of its memory is free".into());
    let in_use = || rig.device_memory_in_use()?.ok_or_else(untold);
    let longest = if memory_is_the_hosts(fx.info()) { 8 << 20 } else { 128 << 20 };
    let (mut size, mut taken) = (0, 0);
    // Another process can free memory during one attempt, and a driver can have some in reserve.
    for attempt in 0..8 {
        size = rig.fit(longest.min(4 << 20 << attempt));
        let before = in_use()?;
        rig.holding(Sort::Device, &vec![1; size])?;
        taken = in_use()?.saturating_sub(before);
        if taken >= size / 2 {
            return rig.close();
        }
    }
    let (size, taken) = (ByteSize::new(size), ByteSize::new(taken));
    Err(Stop::failed(format_args!(
        "allocated {size}: expected that much less free, saw {taken} less"
    )))
}

/// Fails unless allocations, each given as its address and size, are aligned and apart.
pub(super) fn expect_aligned_and_apart(rig: &Rig, mut ranges: Vec<(u64, usize)>) {
    let alignment = rig.limits().alignment.get() as u64;
    ranges.sort_unstable();
    let mut end_of_last = 1;
    for (start, len) in ranges {
        assert!(start % alignment == 0, "expected a multiple of {alignment}, saw {start:#x}");
        assert!(
            start >= end_of_last,
            "expected an address from {end_of_last:#x} on, saw {start:#x}"
        );
        end_of_last = start + len as u64;
    }
}

fn addresses_are_aligned_and_apart(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let mut allocations = Vec::new();
    for size in SIZES {
        let region = rig.device(rig.fit(size))?;
        allocations.push((region, rig.kernel_address(region)?));
    }
    for &(region, address) in &allocations {
        assert_eq!(rig.kernel_address(region)?, address, "an allocation's address changed");
    }
    let ranges = allocations.iter().map(|(region, address)| (address.get(), region.len));
    expect_aligned_and_apart(&rig, ranges.collect());
    rig.close()
}

pub(super) fn address_is_what_kernels_see(fx: &Fixture, sort: Sort) -> Outcome {
    let rig = Rig::open(fx)?;
    let whole = match sort {
        Sort::Registered => super::host_pinned::register_unaligned(&rig, &[0; 1024])?,
        _ => rig.holding(sort, &[0; 1024])?,
    };
    let parts = [whole, whole.part(301, 7)];
    for (part, seen) in parts.into_iter().zip(rig.addresses_seen_by_kernel(&parts)?) {
        let (stated, offset) = (rig.kernel_address(part)?, part.offset);
        assert!(seen == stated, "at offset {offset}, expected {stated} and the kernel saw {seen}");
    }
    rig.close()
}

fn raw_memory_is_distinct(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    // SAFETY: the allocation is alive.
    let raw = |region: Region| unsafe { rig.backend.allocator().raw_memory(region.memory) };
    let mut seen = Vec::new();
    for sort in rig.sorts().repeat(2) {
        let region = rig.holding(sort, &[0; 64])?;
        let handle = raw(region)?;
        assert_eq!(raw(region)?, handle, "{sort:?} memory has two raw handles");
        assert!(!handle.as_ptr().is_null(), "{sort:?} memory has a null raw handle");
        assert!(!seen.contains(&handle), "two allocations have the raw handle {handle:?}");
        seen.push(handle);
    }
    rig.close()
}

fn observing_blocks_changes_nothing(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    // SAFETY: each region is part of a live allocation.
    let observe = |region, event| unsafe { rig.backend.allocator().observe_block(region, event) };
    let (stream, out) = (rig.stream()?, rig.pinned(256)?);
    for pool in [rig.device(512)?, rig.pinned(512)?] {
        observe(pool, BlockEvent::Released);
        let (kept, passing) = (pool.part(0, 256), pool.part(256, 256));
        for (seed, block) in [kept, passing].into_iter().enumerate() {
            observe(block, BlockEvent::Issued(Origin::caller()));
            rig.write(block, &noise(seed, 256))?;
        }
        rig.copy(stream, out, passing)?;
        observe(passing, BlockEvent::Released);
        rig.finish(stream)?;
        expect_bytes("a copy queued before the release", &rig.read(out)?, &noise(1, 256))?;
        expect_bytes("the block beside a released one", &rig.read(kept)?, &noise(0, 256))?;
        observe(kept, BlockEvent::Released);
    }
    rig.close()
}
