//! Block copies whose lists change between replays.

use super::{counting, open};
use crate::case::Outcome;
use crate::cases::support::{copy_of, delay, holds, refused, replays_to};
use gangway_core::ErrorKind::{NotFound, OutOfRange, Overlap, Unsupported, WrongState};
use gangway_core::{Backend, ByteSize, Capability};
use gangway_runtime::{BlockSlot, Execution, Place};

pub(super) fn lists_change(backend: &Backend) -> Outcome {
    for execution in [None, Some(Execution::Emulated)] {
        let (ctx, s) = open(backend)?;
        let (side, slot) = (ctx.stream()?, BlockSlot::new(&[0], &[3])?);
        let (keys, values) =
            (counting(&s, Place::Device, [4, 1], 10)?, counting(&s, Place::Device, [4, 1], 20)?);
        let host = counting(&s, Place::Pinned, [10, 1], 0)?;
        let builder = execution.into_iter().fold(s.graph().replaceable(), |it, e| it.execution(e));
        let (mut graph, ()) = builder.capture(|s| {
            s.copy_blocks_by(&host.rows(..5)?, &keys, &slot)?;
            s.copy_blocks_by(&host.rows(5..)?, &copy_of(s, &values)?, &slot)
        })?;
        let before = ctx.stats();
        delay(&s)?;
        graph.replay()?;
        graph.set_blocks(&slot, &[2, 1], &[0, 0])?;
        graph.replay_on(&side)?;
        graph.set_blocks(&slot, &[], &[])?;
        graph.replay()?;
        graph.set_blocks(&slot, &[4], &[2])?;
        replays_to(&mut graph, &host, &[13, 10, 10, 3, 12, 23, 20, 20, 8, 22])?;
        assert_eq!(
            ctx.stats().copied.device_to_host,
            before.copied.device_to_host + ByteSize::new(32)
        );

        graph.replace_strict(&[(&keys, &counting(&s, Place::Device, [4, 1], 30)?)])?;
        replays_to(&mut graph, &host.rows(4..5)?, &[32])?;
        if !ctx.supports(Capability::BlockCopies) {
            assert_eq!(graph.execution()?, Execution::Emulated);
            let native = s.graph().execution(Execution::Native);
            refused(native.capture(|s| s.copy_blocks_by(&host, &keys, &slot)), Unsupported)?;
        }
    }
    Ok(())
}

pub(super) fn lists_grow(backend: &Backend) -> Outcome {
    const ROWS: usize = 4200;
    let (_, s) = open(backend)?;
    let (to, from) = (
        counting(&s, Place::Device, [ROWS + 1, 1], 0)?,
        counting(&s, Place::Pinned, [ROWS, 1], 10_000)?,
    );
    let slot = BlockSlot::new(&[ROWS], &[5])?;
    let (mut graph, ()) =
        s.graph().replaceable().capture(|s| s.copy_blocks_by(&to, &from, &slot))?;
    delay(&s)?;
    graph.replay()?;
    let all = Vec::from_iter(0..ROWS);
    graph.set_blocks(&slot, &all, &all)?;
    replays_to(&mut graph, &to, &Vec::from_iter((10_000..).take(ROWS).chain([10_005])))
}

pub(super) fn refusals(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    let rows = |count, first| counting(&s, Place::Device, [count, 1], first);
    let (cache, to, from) = (rows(4, 0)?, rows(3, 10)?, rows(3, 20)?);
    let slot = BlockSlot::new(&[1], &[0])?;
    let (mut graph, ()) = s.graph().replaceable().capture(|s| {
        s.copy_blocks_by(&cache, &cache, &slot)?;
        s.copy_blocks_by(&to, &from, &slot)
    })?;
    refused(graph.set_blocks(&slot, &[3], &[0]), OutOfRange)?;
    refused(graph.set_blocks(&slot, &[2, 2], &[0, 1]), Overlap)?;
    refused(graph.set_blocks(&slot, &[2, 1], &[1, 0]), Overlap)?;
    refused(graph.set_blocks(&BlockSlot::new(&[], &[])?, &[], &[]), NotFound)?;
    let other = rows(4, 30)?;
    let (low, high) = (other.rows(..3)?, other.rows(1..)?);
    refused(graph.replace(&[(&to, &low), (&from, &high)]), Overlap)?;
    replays_to(&mut graph, &cache, &[0, 0, 2, 3])?;
    holds(&to, &[10, 20, 12])?;

    // The tensors can overlap where the listed rows do not.
    graph.replace(&[(&to, &high), (&from, &low)])?;
    refused(graph.set_blocks(&slot, &[0], &[1]), Overlap)?;
    replays_to(&mut graph, &other, &[30, 31, 30, 33])?;
    let (mut fixed, ()) = s.graph().capture(|s| s.copy_blocks_by(&to, &from, &slot))?;
    refused(fixed.set_blocks(&slot, &[], &[]), WrongState).map(drop)
}

pub(super) fn nested(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    let (to, from) =
        (counting(&s, Place::Device, [5, 1], 0)?, counting(&s, Place::Pinned, [5, 1], 10)?);
    let slot = BlockSlot::new(&[0], &[4])?;
    let (mut inner, ()) =
        s.graph().replaceable().capture(|s| s.copy_blocks_by(&to, &from, &slot))?;
    inner.set_blocks(&slot, &[1], &[3])?;
    let (mut outer, ()) = s.graph().replaceable().capture(|s| {
        s.copy_blocks_by(&to, &from, &slot)?;
        inner.replay_on(s)
    })?;
    inner.set_blocks(&slot, &[2], &[2])?;
    replays_to(&mut outer, &to, &[14, 13, 2, 3, 4])?;
    outer.set_blocks(&slot, &[3], &[1])?;
    replays_to(&mut inner, &to, &[14, 13, 12, 3, 4])?;
    replays_to(&mut outer, &to, &[14, 13, 12, 11, 4])
}
