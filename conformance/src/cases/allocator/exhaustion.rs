//! Running out of memory, at no cost to the machine that runs the suite.

use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::process::AddressSpaceCap;
use crate::rig::{Rig, Sort, cannot_tell, expect_bytes, memory_is_the_hosts, noise};
use gangway_core::{ByteSize, Error, ErrorKind};

/// More than a process can address, so that asking for it fails at once and costs nothing.
const BEYOND_ANY_MEMORY: ByteSize = ByteSize::gib(1 << 20);

/// The most of the host's memory that a case may be granted.
const AFFORDABLE: ByteSize = ByteSize::mib(256);

pub(in crate::cases) fn out_of_memory_is_recoverable(fx: &Fixture, sort: Sort) -> Outcome {
    let rig = Rig::open(fx)?;
    let kept = rig.holding(sort, &noise(1, 256))?;
    let (size, refusal) = run_out(&rig, sort)?;
    assert_eq!(refusal.kind(), ErrorKind::OutOfMemory, "asking for {size}: {refusal}");
    rig.expect_working("after running out of memory")?;
    expect_bytes("memory from before the refusal", &rig.read(kept)?, &noise(1, 256))?;
    rig.close()
}

/// Provokes a refusal, and says of what size.
fn run_out(rig: &Rig, sort: Sort) -> Result<(ByteSize, Error), Stop> {
    let info = rig.backend.info();
    let (total, largest) = (info.total_memory, info.limits.max_allocation);
    if largest >= BEYOND_ANY_MEMORY {
        let granted = || Stop::failed(format_args!("{BEYOND_ANY_MEMORY} was granted"));
        return ask(rig, sort, BEYOND_ANY_MEMORY, ByteSize::ZERO)?.ok_or_else(granted);
    }
    let is_affordable = !memory_is_the_hosts(info) || total <= AFFORDABLE;
    if sort == Sort::Device && is_affordable {
        let granted = || Stop::Limit(format!("the driver promises more than its {total}"));
        return ask(rig, sort, largest, total)?.ok_or_else(granted);
    }
    // Half a request is left for the small needs of the driver and of this thread.
    let size = largest.min(ByteSize::mib(128));
    let is_safe = memory_is_the_hosts(info) && size >= ByteSize::mib(16);
    let Some(_cap) = is_safe.then(|| AddressSpaceCap::leaving(size.get() / 2)).flatten() else {
        let why =
            format!("the largest allocation is {largest}, so running out would take real memory");
        return Err(Stop::Limit(why));
    };
    let granted = || cannot_tell("the driver grants memory without taking address space for it");
    ask(rig, sort, size, AFFORDABLE - size)?.ok_or_else(granted)
}

/// Asks for `size` until it is refused or more than `most` is granted, and then frees it all.
fn ask(
    rig: &Rig,
    sort: Sort,
    size: ByteSize,
    most: ByteSize,
) -> Result<Option<(ByteSize, Error)>, Stop> {
    let allocate = if sort == Sort::Device { Rig::device } else { Rig::pinned };
    let mut taken = Vec::new();
    let refusal = (0..=most.get() / size.get())
        .find_map(|_| allocate(rig, size.get()).map(|region| taken.push(region)).err());
    taken.into_iter().try_for_each(|region| rig.free(region))?;
    Ok(refusal.map(|refusal| (size, refusal)))
}
