//! Buffers that a kernel reaches through a table, or by addresses of its own.

use super::kernels::{gather, gather_in_struct, gathered, launch_peek, peek};
use crate::cases::support::{
    copy_of, delay, filled, holds, holds_no_memory, ints, refused, replays_to,
};
use crate::cases::{Fixture, Outcome};
use gangway_core::ErrorKind::*;
use gangway_core::{DType, Result};
use gangway_runtime::{Execution, PoolId, Stream, Tensor};

fn each_of(s: &Stream, values: impl IntoIterator<Item = i32>) -> Result<Vec<Tensor>> {
    values.into_iter().map(|value| filled(s, 1, value)).collect()
}

pub(super) fn table(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, other) = (ctx.load_kernel(&gather())?, ctx.stream()?);
    holds(&gathered(&s, &kernel, &[])?, &[])?;
    let view = ints(&s, &[0, 7])?.rows(1..)?;
    let mixed = [view.clone(), view.rows(..0)?, ctx.pinned_from([1], &[8])?, view];
    holds(&gathered(&s, &kernel, &mixed)?, &[7, -1, 8, 7])?;
    let wrong = [mixed[0].clone(), s.zeros([1], DType::F32)?];
    let error = refused(gathered(&s, &kernel, &wrong), WrongType)?;
    assert!(error.to_string().contains("entry 1"), "{error}");

    delay(&other)?;
    let parts = each_of(&other, 0..600)?;
    delay(&s)?;
    let out = gathered(&s, &kernel, &parts)?;
    drop(parts);
    let canaries = each_of(&other, [-5; 600])?;
    holds(&out, &Vec::from_iter(0..600))?;
    drop((out, canaries, mixed, wrong));
    holds_no_memory(&ctx)
}

pub(super) fn table_in_a_graph(fx: &Fixture) -> Outcome {
    for is_emulated in [false, true] {
        let (ctx, s) = fx.open()?;
        let (kernel, mut parts) = (ctx.load_kernel(&gather())?, each_of(&s, [1, 2, 3])?);
        let builder = s.graph().replaceable();
        let builder = if is_emulated { builder.execution(Execution::Emulated) } else { builder };
        // With so many readers, an input that no table pointed to would be copied and not patched.
        let (mut graph, out) = builder.capture(|s| {
            (0..40).try_for_each(|_| copy_of(s, &parts[1]).map(drop))?;
            gathered(s, &kernel, &parts)
        })?;
        replays_to(&mut graph, &out, &[1, 2, 3])?;
        let (before, mut seen) = (ctx.stats(), Vec::new());
        graph.replay()?;
        assert_eq!(ctx.stats().copied.host_to_device, before.copied.host_to_device);
        for value in 10..14 {
            let next = filled(&s, 1, value)?;
            assert_eq!(graph.replace(&[(&parts[1], &next)])?.total(), 41);
            parts[1] = next;
            delay(&s)?;
            graph.replay_on(&ctx.stream()?)?;
            seen.push(copy_of(&s, &out)?);
        }
        seen.iter().zip(10..).try_for_each(|(seen, value)| holds(seen, &[1, value, 3]))?;
        if ctx.info().limits.max_patches_per_graph.is_none_or(|most| most > 200) {
            assert_eq!(ctx.stats().graphs.instantiations, before.graphs.instantiations);
        }
        refused(graph.replace(&[(&parts[0], &out.rows(..1)?)]), Overlap)?;
        replays_to(&mut graph, &out, &[1, 13, 3])?;
    }
    Ok(())
}

pub(super) fn table_of_scratch(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, x, pool) = (ctx.load_kernel(&gather())?, filled(&s, 1, 4)?, PoolId::fresh());
    let body = |s: &Stream| gathered(s, &kernel, &[copy_of(s, &x)?, filled(s, 1, 5)?, x.clone()]);
    let (mut graph, out) = s.graph().replaceable().pool(pool).capture(body)?;
    assert!(graph.scratch_size()?.get() > 0);
    replays_to(&mut graph, &out, &[4, 5, 4])?;
    let (_larger, ()) = s.graph().pool(pool).capture(|s| filled(s, 1 << 20, -1).map(drop))?;
    s.fill(&x, 6)?;
    replays_to(&mut graph, &out, &[6, 5, 6])?;

    let (mut outer, ()) = s.graph().capture(|_| graph.replay())?;
    graph.replace(&[(&x, &filled(&s, 1, 7)?)])?;
    replays_to(&mut graph, &out, &[7, 5, 7])?;
    replays_to(&mut outer, &out, &[6, 5, 6])?;
    replays_to(&mut graph, &out, &[7, 5, 7])
}

pub(super) fn table_in_a_struct(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let kernel = ctx.load_kernel(&gather_in_struct())?;
    let mut function = s.graphed(|s, parts: &Vec<Tensor>| gathered(s, &kernel, parts));
    let mut call = |values| function.call(&mut each_of(&s, values)?);
    let (first, second) = (call([1, 2])?, call([3, 4])?);
    assert_eq!(ctx.stats().graphs.captures, 1);
    holds(&first, &[1, 2]).and(holds(&second, &[3, 4]))
}

pub(super) fn also_uses(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, other) = (ctx.load_kernel(&peek())?, ctx.stream()?);
    let (whole, out) = (filled(&s, 2, 0)?, filled(&s, 1, 0)?);
    let x = whole.rows(1..)?;
    delay(&other)?;
    other.fill(&x, 3)?;
    launch_peek(&s, &kernel, &out, &x)?;
    holds(&out, &[3])?;

    let (mut graph, ()) = s.graph().replaceable().capture(|s| {
        s.fill(&x, 4)?;
        launch_peek(s, &kernel, &out, &x)
    })?;
    let (next, next_out) = (filled(&s, 2, 0)?, filled(&s, 1, 0)?);
    for pair in [(&x, &next.rows(1..)?), (&whole, &next)] {
        let error = refused(graph.replace(&[(&out, &next_out), pair]), InUse)?;
        assert!(error.to_string().contains("`hidden` of kernel `gw_test_peek`"), "{error}");
    }
    drop((x, whole));
    let canary = filled(&s, 2, -1)?;
    replays_to(&mut graph, &out, &[4])?;
    graph.replace(&[(&out, &next_out)])?;
    replays_to(&mut graph, &next_out, &[4])?;
    holds(&canary, &[-1, -1])
}
