//! What host access finds and waits for, and memory that kernels are said to use in place.

use super::{SIZES, address, host_sorts};
use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::kernels::{step, step_args, stepped};
use crate::rig::{Attempt, Overlap, Rig, Sort, cannot_tell, expect_bytes, noise};
use gangway_core::{Access, Capability, ZeroCopy};

/// Under Valgrind the comparison also reports bytes that came straight from `malloc`.
pub(super) fn fresh_memory_is_initialised(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for size in SIZES.map(|size| rig.fit(size)) {
        let fresh = rig.pinned(size)?;
        let first = rig.read(fresh)?;
        rig.free(rig.holding(Sort::Pinned, &noise(size, size))?)?;
        expect_bytes(format_args!("{size} fresh bytes, read again"), &rig.read(fresh)?, &first)?;
    }
    rig.close()
}

pub(super) fn access_waits_for_no_stream(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, source) = (rig.stream()?, rig.holding(Sort::Device, &[0; 256])?);
    for sort in host_sorts(&rig) {
        let memory = rig.holding(sort, &[0; 512])?;
        let attempt = |slow| {
            if fx.info().supports(Capability::CoherentHostMemory) {
                rig.copy(stream, memory.part(256, 256), source)?;
            }
            Ok(Attempt::of(&rig, slow, || {
                [Access::Read, Access::Write].into_iter().try_for_each(|access| {
                    rig.begin_access(memory.part(0, 256), access)?;
                    rig.end_access(memory.part(0, 256), access)
                })
            })?)
        };
        let what = format!("a host access to idle {sort:?} memory");
        let overlap = rig.overlap(stream, 1, attempt)?;
        // SAFETY: it is live host memory.
        let is_copied = unsafe { rig.backend.host().zero_copy(memory.memory) } == ZeroCopy::No;
        if sort == Sort::Registered && is_copied && overlap != Overlap::Seen {
            return Err(cannot_tell(format_args!("{what} is a copy, which can wait for the link")));
        }
        overlap.expect_seen(what)?;
    }
    rig.close()
}

pub(super) fn zero_copy_is_true(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream, before) = (rig.load(&step())?, rig.stream()?, noise(1, 64));
    let (x, mut is_claimed) = (rig.holding(Sort::Device, &[0; 64])?, false);
    for sort in host_sorts(&rig) {
        let total = rig.holding(sort, &before)?;
        // SAFETY: it is live host memory.
        if unsafe { rig.backend.host().zero_copy(total.memory) } != ZeroCopy::Yes {
            continue;
        }
        is_claimed = true;
        rig.submit(stream, rig.looping(kernel, &step_args(total, x, 1)))?;
        rig.finish(stream)?;
        // SAFETY: the memory is live and idle, and is said to be the very memory that kernels use.
        let seen = unsafe { address(&rig, total).as_ptr::<[u8; 64]>().read_volatile() };
        let what = format!("a kernel's result at the host address of {sort:?} memory");
        expect_bytes(what, &seen, &stepped(&before, &[0; 64], 1))?;
    }
    rig.close()?;
    is_claimed.then_some(()).ok_or_else(|| Stop::Limit("no memory is said to be zero-copy".into()))
}
