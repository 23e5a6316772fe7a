//! Replaying a graph inside a capture, and graphed functions that share a pool.

use super::support::{copy_of, filled, holds, holds_no_memory, ints, replays_to};
use super::{Case, Fixture, Outcome};
use gangway_core::{ByteSize, DType};
use gangway_runtime::{DotDetail, PoolId, ScalarSlot, Stream, Tensor};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("is_recorded", "A replay inside a capture runs nothing, and is part of the new graph, which outlives the old.", is_recorded),
    Case::new("is_independent", "A nested graph is recorded as it is bound then, and each graph is changed by itself afterwards.", is_independent),
    Case::new("stays_serial", "A serial graph's nodes keep their order inside another graph.", stays_serial),
    Case::new("in_a_graphed_function", "A graph that a graphed function binds to its argument and replays follows each call's argument.", in_a_graphed_function),
    Case::new("functions_share_a_pool", "Graphed functions with one pool take the scratch of the largest, and not the sum.", functions_share_a_pool),
];

fn is_recorded(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let x = ints(&s, &[1, 2, 3])?;
    // It turns `x` by one place, through scratch.
    let (mut turn, ()) =
        s.graph().capture(|s| s.copy(&x, &s.concat(&[x.rows(1..)?, x.rows(..1)?])?))?;
    let (mut outer, seen) = ctx.stream()?.graph().capture(|other| {
        turn.replay_on(other)?;
        let between = copy_of(other, &x)?;
        turn.replay_on(other).map(|()| between)
    })?;
    assert_eq!((outer.node_count()?, ctx.stats().graphs.replays), (2 * turn.node_count()? + 1, 0));
    drop(turn);
    holds(&x, &[1, 2, 3])?;
    replays_to(&mut outer, &seen, &[2, 3, 1])?;
    holds(&x, &[3, 1, 2])?;
    drop((outer, seen, x));
    holds_no_memory(&ctx)
}

fn is_independent(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (a, b, c, slot) =
        (filled(&s, 1, 1)?, filled(&s, 1, 2)?, filled(&s, 1, 3)?, ScalarSlot::new(0));
    let (mut inner, out) = s.graph().replaceable().capture(|s| {
        let number = s.empty([1], DType::I32)?;
        s.fill(&number, &slot)?;
        s.concat(&[a.clone(), number])
    })?;
    inner.replace(&[(&a, &b)])?;
    inner.set(&slot, 10)?;
    let (mut outer, ()) = s.graph().replaceable().capture(|_| inner.replay())?;
    inner.replace(&[(&b, &a)])?;
    inner.set(&slot, 20)?;
    replays_to(&mut outer, &out, &[2, 10])?;
    outer.replace_strict(&[(&b, &c)])?;
    outer.set(&slot, 30)?;
    replays_to(&mut inner, &out, &[1, 20])?;
    replays_to(&mut outer, &out, &[3, 30])
}

fn stays_serial(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (a, b) = (filled(&s, 1, 0)?, filled(&s, 1, 0)?);
    let (mut inner, ()) = s.graph().serial().capture(|s| s.fill(&a, 1).and(s.fill(&b, 2)))?;
    let (outer, ()) = s.graph().capture(|_| inner.replay().and(inner.replay()))?;
    let dot = outer.to_dot(DotDetail::Brief)?;
    assert!(["n0 -> n1", "n1 -> n2", "n2 -> n3"].iter().all(|edge| dot.contains(edge)), "{dot}");
    Ok(())
}

fn in_a_graphed_function(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let first = filled(&s, 1, 1)?;
    let (mut inner, out) = s.graph().replaceable().capture(|s| copy_of(s, &first))?;
    let input = inner.slot(&first)?;
    let mut function = s.graphed(|s, x: &Tensor| {
        inner.bind(&[(&input, x)])?;
        inner.replay_on(s)?;
        copy_of(s, &out)
    });
    // The first argument is what the graph is bound to already, so binding it moves nothing.
    holds(&function.call(&mut first.clone())?, &[1])?;
    holds(&function.call(&mut filled(&s, 1, 2)?)?, &[2])?;
    assert_eq!(ctx.stats().graphs.captures, 2);
    Ok(())
}

fn functions_share_a_pool(fx: &Fixture) -> Outcome {
    const LEN: usize = 1 << 18;
    let ((ctx, s), pool) = (fx.open()?, PoolId::fresh());
    let through_scratch = |value| {
        move |s: &Stream, x: &Tensor| s.concat(&[x.clone(), filled(s, LEN, value)?.rows(..1)?])
    };
    let mut first = s.graphed(through_scratch(1)).with_pool(pool);
    let mut second = ctx.stream()?.graphed(through_scratch(2)).with_pool(first.pool());
    let mut x = filled(&s, 1, 7)?;
    let results = [first.call(&mut x)?, second.call(&mut x)?, first.call(&mut x)?];
    results.iter().zip([1, 2, 1]).try_for_each(|(result, value)| holds(result, &[7, value]))?;
    let live = ctx.stats().device.live;
    assert!(live < ByteSize::new(6 * LEN), "{live} is live");
    Ok(())
}
