//! Tensors, their views and their operations.

use super::support::{KERNELS, holds, ints, refused};
use super::{Case, Fixture, Outcome};
use gangway_core::ErrorKind::*;
use gangway_core::{ByteSize, DType, Element, bf16, f16};
use gangway_runtime::{Place, Shape, Stream, Tensor};

pub(crate) const CASES: &[Case] = &[
    Case::new("views", "Reshapes and row ranges share their tensor's storage.", views),
    Case::new("empty_shapes", "Shapes `[]`, `[0]` and `[2, 0]` work in every place.", empty_shapes),
    Case::new("empty_operations", "Operations on no elements keep the shape.", empty_operations),
    Case::new("copies", "A copy works between any two places, on one device or two.", copies),
    Case::new(
        "already_there",
        "A tensor that is on the device is not copied there.",
        already_there,
    ),
    Case::new("every_type", "Fill and copy take every element type.", every_type),
    Case::new(
        "arithmetic",
        "Add, subtract and multiply work for each type, also in place.",
        arithmetic,
    )
    .needs(KERNELS),
    Case::new(
        "casts",
        "Casts round to nearest even, and truncate and saturate to integers.",
        casts,
    )
    .needs(KERNELS),
    Case::new(
        "concat_and_split",
        "Concat and split work along the first dimension.",
        concat_and_split,
    ),
    Case::new("bad_input", "Bad input gets a typed error, and the context goes on.", bad_input),
];

const PLACES: [Place; 3] = [Place::Pageable, Place::Pinned, Place::Device];

fn views(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let whole = ints(&s, &[0, 1, 2, 3, 4, 5])?;
    let row = whole.reshape([3, 2])?.rows(1..=1)?;
    assert_eq!((row.shape().dims(), row.offset().get()), (&[1, 2][..], 8));
    assert!(row.shares_storage(&whole));
    holds(&row, &[2, 3])?;
    s.fill(&row, 9)?;
    holds(&whole, &[0, 1, 9, 9, 4, 5])
}

fn empty_shapes(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    for (shape, len) in [(Shape::from([]), 1), ([0].into(), 0), ([2, 0].into(), 0)] {
        for place in PLACES {
            let tensor = ctx.empty_in(place, &shape, DType::I32)?;
            s.fill(&tensor, 7)?;
            let moved = s.to_device(&tensor)?;
            assert_eq!((tensor.place(), moved.shape(), moved.len()), (place, &shape, len));
            holds(&moved, &vec![7; len])?;
        }
    }
    Ok(())
}

fn empty_operations(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let none = ctx.empty([2, 0], DType::I32)?;
    let (mut graph, out) = s.graph().capture(|s| s.cast(&s.add(&none, &none)?, DType::F16))?;
    graph.replay()?;
    assert_eq!((out.shape().dims(), out.to_vec::<f16>()?), (&[2, 0][..], vec![]));
    assert_eq!(s.concat(&[none.clone(), none])?.shape().dims(), [4, 0]);
    assert_eq!(ctx.stats().device.driver_allocations, 0);
    Ok(())
}

fn copies(fx: &Fixture) -> Outcome {
    let ((ctx, s), (other, _)) = (fx.open()?, fx.open()?);
    let ends = || [&ctx, &other].into_iter().flat_map(|ctx| PLACES.map(|place| (ctx, place)));
    for (n, ((from_ctx, from_place), (to_ctx, to_place))) in
        (0..).zip(ends().flat_map(|from| ends().map(move |to| (from, to))))
    {
        let from = from_ctx.empty_in(from_place, [3], DType::I32)?;
        let to = to_ctx.empty_in(to_place, [4], DType::I32)?;
        s.upload_into(&from, &[n, n + 1, n + 2])?;
        s.upload_into(&to, &[-1; 4])?;
        s.copy(&to.rows(1..)?, &from)?;
        assert_eq!((from.place(), to.place()), (from_place, to_place));
        holds(&to, &[-1, n, n + 1, n + 2])?;
    }
    let host = Tensor::from_vec([4], vec![1, 2, 3, 4])?;
    s.copy(&host.rows(2..)?, &host.rows(..2)?)?;
    holds(&host, &[1, 2, 1, 2])
}

fn already_there(fx: &Fixture) -> Outcome {
    let ((_, s), (other, other_stream)) = (fx.open()?, fx.open()?);
    let x = ints(&s, &[1, 2])?;
    assert!(s.to_device(&x)?.shares_storage(&x));
    let moved = other_stream.to_device(&x)?;
    assert_eq!((moved.place(), moved.context()), (Place::Device, Some(&other)));
    holds(&moved, &[1, 2])
}

fn every_type(fx: &Fixture) -> Outcome {
    use DType::*;
    let (ctx, s) = fx.open()?;
    for &dtype in DType::ALL {
        let one: &[u8] = match dtype {
            F16 => &[0, 0x3c],
            BF16 => &[0x80, 0x3f],
            F32 => &[0, 0, 0x80, 0x3f],
            C64 => &[0, 0, 0x80, 0x3f, 0, 0, 0, 0],
            F64 => &[0, 0, 0, 0, 0, 0, 0xf0, 0x3f],
            F4 => &[0x22],
            F6E2M3 => &[0x08, 0x82, 0x20],
            F6E3M2 => &[0x0c, 0xc3, 0x30],
            F8E4M3 => &[0x38],
            F8E5M2 => &[0x3c],
            F8E4M3Fnuz | F8E5M2Fnuz => &[0x40],
            F8E8M0 => &[127],
            _ => &1_u64.to_le_bytes()[..dtype.alignment().get()],
        };
        for place in PLACES {
            let tensor = ctx.empty_in(place, [20], dtype)?;
            s.fill(&tensor, 1)?;
            let copy = ctx.empty_like(Place::Device, &tensor)?;
            s.copy(&copy, &tensor)?;
            assert_eq!(
                copy.to_bytes()?,
                one.repeat(20 * dtype.bits() / 8 / one.len()),
                "{tensor:?}"
            );
        }
    }
    Ok(())
}

fn arithmetic(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    arithmetic_in(&s, f32::from)?;
    arithmetic_in(&s, f16::from)?;
    arithmetic_in(&s, bf16::from)?;
    arithmetic_in(&s, i32::from)?;
    arithmetic_in(&s, i64::from)
}

fn arithmetic_in<T: Element>(s: &Stream, number: fn(i8) -> T) -> Outcome {
    let (a, b) = (s.upload([2], &[6, -2].map(number))?, s.upload([2], &[3, 5].map(number))?);
    let fresh =
        [s.add(&a, &b), s.sub(&a, &b), s.mul(&a, &b), s.add(&a, 4), s.sub(&a, 4), s.mul(&a, 4)];
    let expected = [[9, 3], [3, -7], [18, -10], [10, 2], [2, -6], [24, -8]];
    for (result, expected) in fresh.into_iter().zip(expected) {
        assert_eq!(result?.to_vec::<T>()?, expected.map(number));
    }
    s.add_assign(&a, &b)?;
    s.mul_assign(&a, &a)?;
    s.sub_assign(&a.rows(1..)?, 10)?;
    assert_eq!(a.to_vec::<T>()?, [81, -1].map(number));
    Ok(())
}

fn casts(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let x = s.upload([5], &[2049.0_f32, 2051.0, -1.75, 3e9, f32::NAN])?;
    let half = s.cast(&x, DType::F16)?.view_bytes(ByteSize::ZERO, [5], DType::U16)?;
    assert_eq!(half.to_vec::<u16>()?, [0x6800, 0x6802, 0xbf00, 0x7c00, 0x7e00]);
    assert_eq!(s.cast(&x, DType::I64)?.to_vec::<i64>()?, [2049, 2051, -1, 3_000_000_000, 0]);
    assert!(!s.cast(&x, DType::F32)?.shares_storage(&x));
    holds(&s.cast(&x, DType::I32)?, &[2049, 2051, -1, i32::MAX, 0])
}

fn concat_and_split(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let parts = [s.upload([1, 2], &[1, 2])?, ctx.pinned_from([2, 2], &[3, 4, 5, 6])?];
    let whole = s.concat(&parts)?;
    assert_eq!(whole.shape().dims(), [3, 2]);
    let split = s.split(&whole, &[2, 0, 1])?;
    s.zero(&whole)?;
    holds(&split[0], &[1, 2, 3, 4])?;
    assert_eq!(split[1].shape().dims(), [0, 2]);
    holds(&split[2], &[5, 6])
}

fn bad_input(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (x, floats) = (ints(&s, &[1, 2, 3, 4])?, s.zeros([4], DType::F32)?);
    refused(ctx.empty([usize::MAX, 2], DType::U8), SizeOverflow)?;
    refused(ctx.pinned([usize::MAX / 4], DType::F64), SizeOverflow)?;
    refused(ctx.empty([1 << 60], DType::U8), OutOfMemory)?;
    refused(ctx.pinned([1 << 60], DType::U8), OutOfMemory)?;
    refused(Tensor::zeros([1 << 60], DType::U8), OutOfMemory)?;
    refused(ctx.empty([3], DType::F4), WrongShape)?;
    refused(x.reshape([3]), WrongShape)?;
    refused(x.rows(2..5), OutOfRange)?;
    refused(x.rows(..=usize::MAX), OutOfRange)?;
    refused(x.view_bytes(ByteSize::new(2), [1], DType::I32), Misaligned)?;
    refused(x.to_vec::<f32>(), WrongType)?;
    refused(x.read::<i32>(), WrongPlace)?;
    refused(s.upload([3], &[1, 2]), WrongShape)?;
    refused(s.copy(&x, &floats), WrongType)?;
    refused(s.copy(&x, &x.rows(1..)?), WrongShape)?;
    refused(s.copy(&x.rows(..3)?, &x.rows(1..)?), Overlap)?;
    refused(s.add_assign(&x.rows(..3)?, &x.rows(1..)?), Overlap)?;
    refused(s.add(&x, &floats), WrongType)?;
    refused(s.add(&x, 0.5), Unrepresentable)?;
    refused(s.cast(&x, DType::I8), WrongType)?;
    refused(s.concat(&[]), InvalidArgument)?;
    refused(s.concat(&[x.clone(), x.reshape([2, 2])?]), WrongShape)?;
    refused(s.split(&x, &[1, 2]), WrongShape)?;
    holds(&x, &[1, 2, 3, 4])
}
