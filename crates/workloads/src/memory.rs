//! Allocating, pinning, and moving many small tensors.

use crate::{Setup, Workload, expect_same, random_words, timed};
use gangway::{DType, Place, Result, Stream, Tensor};
use std::hint::black_box;
use std::time::{Duration, Instant};

/// The bytes of the block that is allocated over and over.
pub const BLOCK: usize = 16 << 10;
/// How many small tensors move at once.
pub const SMALL_TENSORS: usize = 1000;

pub(crate) fn allocate(setup: &Setup, place: Place) -> Result<Workload<'_>> {
    let allocate = move |stream: &Stream| match place {
        Place::Device => stream.empty([BLOCK], DType::U8),
        _ => setup.ctx.pinned([BLOCK], DType::U8),
    };
    Ok(Workload::new(
        setup.ctx.stream()?,
        move |stream, repeats| {
            let cycle = |_| allocate(stream).map(|block| drop(black_box(block)));
            timed(repeats, cycle, || stream.synchronize())
        },
        move |stream| check_holds_data(stream, &allocate(stream)?),
    ))
}

pub(crate) fn pin_cold(setup: &Setup) -> Workload<'_> {
    let len = setup.transfer.get();
    Workload::once(
        None,
        move |held| {
            *held = None;
            setup.trim()?;
            let start = Instant::now();
            *held = Some(setup.ctx.pinned([len], DType::U8)?);
            Ok(start.elapsed())
        },
        move |held| {
            let stream = setup.ctx.stream()?;
            held.iter().try_for_each(|all| check_holds_data(&stream, &all.rows(len - BLOCK..)?))
        },
    )
}

/// The device can write to `block`, of [`BLOCK`] bytes.
fn check_holds_data(stream: &Stream, block: &Tensor) -> Result<()> {
    let words = random_words(BLOCK / 4, 1);
    let bytes: &[u8] = bytemuck::cast_slice(&words);
    stream.copy(block, &stream.upload([BLOCK], bytes)?)?;
    expect_same(&block.to_bytes()?, bytes)
}

pub(crate) fn move_pinned(setup: &Setup) -> Result<Workload<'_>> {
    let (stream, len) = (setup.ctx.stream()?, setup.small().get() / 4);
    let data = random_words(SMALL_TENSORS * len, 2);
    let pinned = data.chunks(len).map(|part| setup.ctx.pinned_from([len], part));
    let pinned = pinned.collect::<Result<Vec<_>>>()?;
    Ok(Workload::new(
        Vec::new(),
        move |moved: &mut Vec<Tensor>, repeats| {
            (0..repeats).try_fold(Duration::ZERO, |so_far, _| {
                moved.clone_from(&pinned);
                let work = |_| stream.move_pinned(moved).map(drop);
                Ok(so_far + timed(1, work, || stream.synchronize())?)
            })
        },
        move |moved| {
            moved.iter().zip(data.chunks(len)).try_for_each(|(tensor, part)| {
                expect_same(&[tensor.place()], &[Place::Device])?;
                expect_same(&tensor.to_vec()?, part)
            })
        },
    ))
}
