//! Filling pinned tensors where they lie.

use super::support::{delay, filled, holds, holds_only, refused, replays_to};
use super::{Case, Fixture, Outcome};
use gangway_core::ErrorKind::*;
use gangway_core::{DType, Element};
use gangway_runtime::{Place, Stream, Tensor, Value};

pub(crate) const CASES: &[Case] = &[
    Case::new(
        "in_place",
        "A filled tensor is still pinned, at its address, with no temporary.",
        in_place,
    ),
    Case::new(
        "views",
        "Filling a view of any element size leaves the bytes around it alone.",
        views,
    ),
    Case::new("unrepresentable", "A value that the type cannot hold is an error.", unrepresentable),
    Case::new(
        "ordered",
        "A fill follows earlier work on the tensor and precedes later work.",
        ordered,
    ),
    Case::new("captured", "A fill in a capture runs at each replay, and not before.", captured),
    Case::new(
        "copy_keeps_pinned",
        "Copying into a pinned tensor leaves it pinned.",
        copy_keeps_pinned,
    ),
    Case::new(
        "allocates_once",
        "Each way to ask for a pinned tensor allocates once.",
        allocates_once,
    ),
    Case::new("pinning", "Pinning keeps the values, and a pinned tensor's storage.", pinning),
    Case::new("guards", "`to_vec` copies, and a guard borrows the bytes in place.", guards),
];

fn in_place(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let tensor = ctx.pinned([8, 513], DType::I32)?;
    let (address, view, before) = (tensor.host_address()?, tensor.rows(7..)?, ctx.stats());
    s.fill(&tensor, -3)?;
    holds_only(&tensor, -3)?;
    holds_only(&view, -3)?;
    s.zero(&tensor)?;
    holds_only(&view, 0)?;
    assert_eq!((tensor.place(), tensor.host_address()?), (Place::Pinned, address));
    assert_eq!((ctx.stats().pinned, ctx.stats().device), (before.pinned, before.device));
    Ok(())
}

fn views(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    views_of(&s, 0xa1_u8)?;
    views_of(&s, 0xa1b2_u16)?;
    views_of(&s, 0xa1b2_c3d4_u32)?;
    views_of(&s, 0xa1b2_c3d4_e5f6_0718_u64)
}

fn views_of<T: Element + From<u8> + Into<Value>>(s: &Stream, value: T) -> Outcome {
    let tensor = s.context().pinned([300], T::DTYPE)?;
    for range in [0..1, 1..2, 3..10, 5..5, 7..264, 299..300, 0..300] {
        let mut expected: Vec<T> = (0..300).map(|i| T::from((i % 100) as u8)).collect();
        tensor.write()?.copy_from_slice(&expected);
        s.fill(&tensor.rows(range.clone())?, value)?;
        expected[range.clone()].fill(value);
        assert_eq!(*tensor.read::<T>()?, expected, "after filling {range:?} of {tensor:?}");
    }
    Ok(())
}

fn unrepresentable(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (bytes, ints) = (ctx.pinned_from([1], &[7_u8])?, ctx.pinned_from([1], &[7])?);
    let error = refused(s.fill(&bytes, 300), Unrepresentable)?;
    assert!(error.to_string().contains("U8 cannot hold 300"), "{error}");
    refused(s.fill(&ints, f32::NAN), Unrepresentable)?;
    assert_eq!(bytes.to_vec::<u8>()?, [7]);
    holds(&ints, &[7])
}

fn ordered(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    for filler in [s.clone(), ctx.stream()?] {
        let tensor = ctx.pinned_from([1000], &[1; 1000])?;
        delay(&s)?;
        let earlier = s.to_device(&tensor)?;
        filler.fill(&tensor, 2)?;
        let later = ctx.stream()?.to_device(&tensor)?;
        holds_only(&later, 2)?;
        holds_only(&earlier, 1)?;
    }
    Ok(())
}

fn captured(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (tensor, wide) = (ctx.pinned_from([3], &[1, 1, 1])?, ctx.pinned_from([2], &[0_i64; 2])?);
    let (mut graph, ()) = s.graph().capture(|s| {
        s.fill(&tensor.rows(1..)?, 5)?;
        s.fill(&wide, -2 << 32 | 9_i64)
    })?;
    holds(&tensor, &[1, 1, 1])?;
    for round in 2..4 {
        tensor.write()?.fill(round);
        replays_to(&mut graph, &tensor, &[round, 5, 5])?;
    }
    assert_eq!(wide.to_vec::<i64>()?, [-2 << 32 | 9; 2]);
    Ok(())
}

fn copy_keeps_pinned(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let tensor = ctx.pinned([2], DType::I32)?;
    let address = tensor.host_address()?;
    let sources =
        [filled(&s, 2, 0)?, ctx.pinned_from([2], &[1; 2])?, Tensor::from_vec([2], vec![2; 2])?];
    for (value, source) in (0..).zip(sources) {
        s.copy(&tensor, &source)?;
        assert_eq!((tensor.place(), tensor.host_address()?), (Place::Pinned, address));
        holds_only(&tensor, value)?;
    }
    Ok(())
}

fn allocates_once(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    let model = Tensor::zeros([2, 3], DType::F16)?;
    let made = [
        ctx.pinned([2, 3], DType::F16)?,
        ctx.empty_like(Place::Pinned, &model)?,
        ctx.empty_in(Place::Pinned, [2, 3], model.dtype())?,
    ];
    for tensor in &made {
        assert_eq!((tensor.place(), tensor.dtype()), (Place::Pinned, DType::F16));
        assert_eq!(tensor.shape(), model.shape());
    }
    let stats = ctx.stats();
    assert_eq!((stats.pinned.allocations, stats.device.allocations), (3, 0));
    assert_eq!(stats.copied, Default::default());
    Ok(())
}

fn pinning(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let pinned = ctx.pin(&Tensor::from_vec([3], vec![4, 5, 6])?.rows(1..)?)?;
    assert_eq!(pinned.place(), Place::Pinned);
    assert!(ctx.pin(&pinned)?.shares_storage(&pinned));
    refused(ctx.pin(&filled(&s, 1, 0)?), WrongPlace)?;
    holds(&pinned, &[5, 6])
}

fn guards(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let tensor = ctx.pinned_from([3], &[1, 2, 3])?;
    let (copy, view) = (tensor.to_vec::<i32>()?, tensor.rows(1..)?);
    s.fill(&tensor, 8)?;
    let guard = view.read::<i32>()?;
    assert_eq!((&*copy, &*guard), (&[1, 2, 3][..], &[8, 8][..]));
    assert_eq!(guard.as_ptr().addr(), tensor.host_address()?.get() + 4);
    Ok(())
}
