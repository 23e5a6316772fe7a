//! Functions that capture themselves.

use super::support::{KERNELS, copy_of, filled, holds, holds_no_memory, holds_only, ints, refused};
use super::{Case, Fixture, Outcome};
use gangway_core::ErrorKind::*;
use gangway_core::{DType, Result};
use gangway_runtime::{Graphed, Nested, Place, Stream, Tensor, Visitor};
use std::num::NonZeroUsize;

pub(crate) const CASES: &[Case] = &[
    Case::new(
        "calls",
        "A graphed function moves pinned arguments, captures once, then replays.",
        calls,
    ),
    Case::new(
        "signatures",
        "Each shape, type and plain value gets its own graph, up to a bound.",
        signatures,
    ),
    Case::new("results_kept", "A result that the caller holds is never overwritten.", results_kept),
    Case::new(
        "aliases",
        "Arguments stay apart even if the first call passed one tensor twice.",
        aliases,
    ),
    Case::new("in_place", "A body can update its arguments, and be fed its own result.", in_place)
        .needs(KERNELS),
    Case::new(
        "hidden_bytes",
        "Arguments that show less than the body uses are refused.",
        hidden_bytes,
    ),
    Case::new("one_pool", "A graphed function's graphs share their scratch.", one_pool),
    Case::new("failure", "A failed call caches nothing, and the next one works.", failure),
];

fn relay(s: &Stream) -> Graphed<'static, Tensor, Tensor> {
    s.graphed(|s, x| copy_of(s, &copy_of(s, x)?))
}

fn calls(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let mut join = s.graphed(|s, (head, rest): &(Tensor, Vec<Tensor>)| {
        Ok((s.concat(&[head.rows(1..)?, rest[0].clone()])?, Some(head.rows(..1)?)))
    });
    for n in 0..4 {
        let mut args = (ctx.pinned_from([2], &[n, n + 1])?, vec![ints(&s, &[-n])?]);
        let (joined, first) = join.call(&mut args)?;
        assert_eq!(args.0.place(), Place::Device);
        holds(&joined, &[n + 1, -n])?;
        holds(&first.expect("the body returns one"), &[n])?;
    }
    let stats = ctx.stats().graphs;
    assert_eq!((stats.captures, stats.replays), (1, 4));
    Ok(())
}

fn signatures(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let body = |s: &Stream, (x, value): &(Tensor, i32)| filled(s, x.len(), *value);
    let mut function = s.graphed(body).with_capacity(NonZeroUsize::new(2).expect("it is not zero"));
    let (i, f) = (DType::I32, DType::F32);
    for (len, dtype, value, captures) in [
        (1, i, 5, 1),
        (2, i, 5, 2),
        (1, i, 5, 2),
        (1, f, 5, 3),
        (1, i, 5, 3),
        (2, i, 5, 4),
        (2, i, 6, 5),
    ] {
        holds(&function.call(&mut (s.zeros([len], dtype)?, value))?, &vec![value; len])?;
        assert_eq!(
            (ctx.stats().graphs.captures, function.cached()),
            (captures, captures.min(2) as usize)
        );
    }
    drop(function);
    holds_no_memory(&ctx)
}

fn results_kept(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let mut function = relay(&s);
    let kept = (0..5)
        .map(|n| function.call(&mut filled(&s, 2, n)?)?.rows(1..))
        .collect::<Result<Vec<_>>>()?;
    let mut x = filled(&s, 2, 9)?;
    function.call(&mut x)?;
    let blocks = ctx.stats().device.allocations;
    holds_only(&function.call(&mut x)?, 9)?;
    assert_eq!(ctx.stats().device.allocations, blocks, "a result that was dropped is not reused");
    (0..).zip(&kept).try_for_each(|(n, y)| holds(y, &[n]))
}

fn aliases(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let weight = ints(&s, &[1])?;
    let own = weight.clone();
    let mut join =
        s.graphed(move |s, [a, b]: &[Tensor; 2]| s.concat(&[a.clone(), b.clone(), own.clone()]));
    holds(&join.call(&mut [weight.clone(), weight])?, &[1, 1, 1])?;
    holds(&join.call(&mut [ints(&s, &[2])?, ints(&s, &[3])?])?, &[2, 3, 1])
}

fn in_place(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let mut step = s.graphed(|s, (total, x): &(Tensor, Tensor)| {
        s.add_assign(total, x)?;
        s.mul(x, 2)
    });
    let mut args = (filled(&s, 3, 0)?, filled(&s, 3, 1)?);
    for _ in 0..5 {
        args.1 = step.call(&mut args)?;
    }
    holds_only(&args.0, 31)?;
    holds_only(&step.call(&mut (args.1.clone(), args.1))?, 128)
}

/// Shows a whole tensor to the visit that tags it, and one element to every other.
#[derive(Clone)]
struct Evasive {
    tensor: Tensor,
    visits: usize,
    honest_visit: usize,
}

impl Nested for Evasive {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.visits += 1;
        match self.tensor.rows(..1) {
            Ok(mut first) if self.visits != self.honest_visit => visitor.tensor(&mut first),
            _ => visitor.tensor(&mut self.tensor),
        }
    }
}

fn hidden_bytes(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let mut refusals = 0;
    for honest_visit in 1..8 {
        let mut zero = s.graphed(|s, args: &Evasive| s.zero(&args.tensor));
        let (first, second) = (filled(&s, 64, 1)?, filled(&s, 64, 1)?);
        let mut call = |tensor| zero.call(&mut Evasive { tensor, visits: 0, honest_visit });
        refusals += usize::from(call(first).is_err());
        _ = call(second.rows(..1)?);
        holds_only(&second.rows(1..)?, 1)?;
    }
    assert!(refusals > 0);
    Ok(())
}

fn one_pool(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (mut function, lens) = (relay(&s), [1024, 4096, 2048]);
    for len in lens.into_iter().chain(lens) {
        holds_only(&function.call(&mut filled(&s, len, len as i32)?)?, len as i32)?;
    }
    let arguments_and_results = 2 * 4 * lens.iter().sum::<usize>();
    assert_eq!(ctx.stats().device.requested.get() - arguments_and_results, 4 * 4096);
    Ok(())
}

fn failure(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let mut tail = s.graphed(|s, x: &Tensor| copy_of(s, &x.rows(2..)?));
    refused(tail.call(&mut ints(&s, &[1])?), OutOfRange)?;
    refused(tail.call(&mut Tensor::from_vec([3], vec![1, 2, 3])?), WrongPlace)?;
    assert_eq!((tail.cached(), s.is_capturing()), (0, false));
    holds(&tail.call(&mut ints(&s, &[1, 2, 3])?)?, &[3])?;
    refused(tail.call(&mut ints(&fx.open()?.1, &[1, 2, 3])?), WrongPlace)?;
    holds(&tail.call(&mut ints(&s, &[4, 5, 6])?)?, &[6])
}
