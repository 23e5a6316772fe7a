//! Eager block copies, and their order.

use super::{PLACES, counting, open};
use crate::case::Outcome;
use crate::cases::support::{copy_of, delay, holds, refused};
use gangway_core::ErrorKind::*;
use gangway_core::fault::FaultInjector;
use gangway_core::layer::Call;
use gangway_core::{Backend, ByteSize, Capability, DType};
use gangway_runtime::{BlockSlot, Place};

pub(super) fn between_places(backend: &Backend) -> Outcome {
    let ((ctx, s), (_, elsewhere)) = (open(backend)?, open(backend)?);
    let mut homes = Vec::from_iter(PLACES.map(|place| (&s, place)));
    homes.push((&elsewhere, Place::Device));
    for (to, from) in homes.iter().flat_map(|to| homes.iter().map(move |from| (to, from))) {
        let (to, from) = (counting(to.0, to.1, [6, 2], 0)?, counting(from.0, from.1, [4, 2], 100)?);
        s.copy_blocks(&to, &[], &from, &[])?;
        s.copy_blocks(&to.rows(1..)?, &[4, 0, 1, 3], &from.rows(1..)?, &[0, 1, 2, 0])?;
        holds(&to, &[0, 1, 104, 105, 106, 107, 6, 7, 102, 103, 102, 103])?;
    }
    let (host, cache) =
        (counting(&s, Place::Pinned, [2, 8], 0)?, counting(&s, Place::Device, [9, 8], 0)?);
    let before = ctx.stats().copied.device_to_host;
    s.copy_blocks(&host, &[1, 0], &cache, &[2, 7])?;
    assert_eq!(ctx.stats().copied.device_to_host, before + ByteSize::new(64));
    Ok(())
}

pub(super) fn odd_sizes(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    for (skipped, len) in [(0, 1), (1, 3), (2, 6), (0, 16), (3, 4099)] {
        let mut expected = Vec::from_iter((0..skipped + 5 * len).map(|at| (at % 251) as u8));
        let flat = s.upload([expected.len()], &expected)?;
        let cache = flat.rows(skipped..)?.reshape([5, len])?;
        s.copy_blocks(&cache, &[3, 0], &cache, &[1, 4])?;
        for (to, from) in [(3, 1), (0, 4)] {
            expected
                .copy_within(skipped + from * len..skipped + (from + 1) * len, skipped + to * len);
        }
        assert!(flat.to_vec::<u8>()? == expected, "rows of {len} bytes, from byte {skipped}");
    }
    Ok(())
}

pub(super) fn refusals(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    let cache = counting(&s, Place::Device, [4, 1], 0)?;
    for place in PLACES {
        let other = counting(&s, place, [3, 1], 10)?;
        for (to_rows, from_rows, kind) in [
            (&[0, 4][..], &[0, 1][..], OutOfRange),
            (&[0, 1], &[0, 3], OutOfRange),
            (&[0, usize::MAX], &[0, 1], OutOfRange),
            (&[2, 0, 2], &[0, 1, 2], Overlap),
            (&[0, 1], &[0], InvalidArgument),
        ] {
            refused(s.copy_blocks(&cache, to_rows, &other, from_rows), kind)?;
        }
        refused(s.copy_blocks(&other, &[0, 1], &other, &[1, 2]), Overlap)?;
        refused(s.copy_blocks(&other.rows(1..)?, &[0], &other, &[1]), Overlap)?;
        refused(s.copy_blocks(&cache.reshape([2, 2])?, &[0], &other, &[0]), WrongShape)?;
        refused(s.copy_blocks(&s.empty([1, 1], DType::F32)?, &[0], &other, &[0]), WrongType)?;
        if place != Place::Device {
            let last = other.rows(2..)?;
            let _guard = last.read::<i32>()?;
            refused(s.copy_blocks(&other, &[0, 2], &cache, &[0, 1]), InUse)?;
        }
        holds(&other, &[10, 11, 12])?;
    }
    holds(&cache, &[0, 1, 2, 3])
}

pub(super) fn by_bytes(backend: &Backend) -> Outcome {
    for is_replayed in [false, true] {
        let (backend, calls) = FaultInjector::wrap(backend.clone());
        let (ctx, compute) = open(&backend)?;
        let (swap, slot) = (ctx.stream()?, BlockSlot::new(&[], &[])?);
        let cache = counting(&compute, Place::Device, [6, 1], 0)?;
        let host = counting(&compute, Place::Pinned, [3, 1], 10)?;
        let (mut graph, ()) =
            swap.graph().replaceable().capture(|s| s.copy_blocks_by(&cache, &host, &slot))?;
        let mut swap_in = |to: &[usize], from: &[usize]| match is_replayed {
            true => graph.set_blocks(&slot, to, from).and_then(|()| graph.replay()),
            false => swap.copy_blocks(&cache, to, &host, from),
        };
        ctx.synchronize()?;
        let (waits, between) = (calls.calls(Call::WaitEvent), host.rows(1..2)?);
        let is_coherent = ctx.supports(Capability::CoherentHostMemory);
        let guard = is_coherent.then(|| between.write::<i32>()).transpose()?;
        delay(&compute)?;
        compute.fill(&cache.rows(2..3)?, -1)?;
        swap_in(&[3, 1], &[0, 2])?;
        swap_in(&[], &[])?;
        compute.fill(&cache.rows(4..5)?, -2)?;
        assert_eq!(calls.calls(Call::WaitEvent), waits, "work on other rows was made to wait");
        drop(guard);
        delay(&swap)?;
        swap_in(&[0, 2], &[1, 1])?;
        holds(&copy_of(&compute, &cache)?, &[11, 12, 11, 10, -2, 5])?;
    }
    Ok(())
}
