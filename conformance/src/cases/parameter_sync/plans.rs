//! Loads that cut, join, convert and transpose, and their targets.

use super::model::{Store, Watched, Weight, checkpoint_of, refusal};
use super::reference::{FLOATS, Narrow, Reference, expect_weight};
use crate::case::Outcome;
use crate::cases::support::{copy_of, delay};
use crate::fixture::Fixture;
use crate::rig::expect_bytes;
use gangway_core::ErrorKind::*;
use gangway_core::{Access, ByteSize, DType, Error, Result};
use gangway_params::{Checkpoint, Loader, Rank, StoredTensor};
use gangway_runtime::{Contents, Context, Place, Tensor};
use std::slice::from_ref;
use std::sync::Arc;

fn vector(dtype: DType, bytes: Vec<u8>) -> Weight {
    Weight { name: "w".into(), dtype, shape: [bytes.len() * 8 / dtype.bits()].into(), bytes }
}

pub(super) fn conversions_round_once(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    let check = |weight: Weight, types: &[DType]| -> Outcome {
        let (stored, expected) =
            (checkpoint_of(from_ref(&weight))?.remove("w")?, Reference::of(&weight));
        let converted = types.iter().map(|it| Ok((it.name(), stored.to_dtype(*it)?)));
        for (name, tensor) in &converted.collect::<Result<Checkpoint>>()?.load(&ctx)? {
            expected.to_dtype(tensor.dtype()).expect(name, tensor)?;
        }
        Ok(())
    };
    for dtype in FLOATS.into_iter().filter(|it| it.bits() == 8).chain([DType::F8E8M0]) {
        check(vector(dtype, (0..=u8::MAX).collect()), &FLOATS)?;
    }
    for (dtype, infinity) in [(DType::F16, 0x7c00), (DType::BF16, 0x7f80)] {
        let codes = (0..=u16::MAX).step_by(127).chain([1, 0x8000, infinity - 1, infinity]);
        check(vector(dtype, codes.flat_map(u16::to_le_bytes).collect()), &FLOATS)?;
    }
    // Each tie, and its neighbours: rounding those through a type between would make ties of them.
    for (dtype, narrow) in FLOATS.into_iter().filter_map(|it| Some((it, Narrow::of(it)?))) {
        let codes = (0..narrow.largest).step_by(if dtype.bits() == 8 { 1 } else { 251 });
        let tie = |code| narrow.magnitude(code).midpoint(narrow.magnitude(code + 1));
        let extremes = [f64::INFINITY, f64::NAN, 1e300, 1e-300, 0.0];
        let ties = codes.chain([narrow.largest]).map(tie).chain(extremes).flat_map(|it| [it, -it]);
        let wide = ties.clone().flat_map(|it| [it.next_down(), it, it.next_up()]);
        check(vector(DType::F64, wide.flat_map(f64::to_le_bytes).collect()), &[dtype, DType::F32])?;
        let single = ties.map(|it| it as f32).flat_map(|it| [it.next_down(), it, it.next_up()]);
        check(vector(DType::F32, single.flat_map(f32::to_le_bytes).collect()), &[dtype])?;
    }
    Ok(())
}

pub(super) fn a_models_type_takes_no_second_copy(fx: &Fixture) -> Outcome {
    let kept = [DType::I32, DType::Bool, DType::F8E4M3, DType::F8E8M0, DType::F4, DType::C64];
    let kept = kept.map(|dtype| Weight::new(dtype.name(), dtype, [8]));
    let (wide, device) = (Weight::new("w", DType::F32, [64, 128]), Watched::open(fx)?);
    let checkpoint = checkpoint_of(&[&kept[..], from_ref(&wide)].concat())?.tie("head", "w")?;
    refusal(checkpoint.clone().convert_floats(DType::I8), WrongType, "cannot convert to I8")?;
    let checkpoint = checkpoint.convert_floats(DType::F16)?;
    let loaded = checkpoint.load(&device.ctx)?;

    let size = wide.bytes.len() / 2 + kept.iter().map(|it| it.bytes.len()).sum::<usize>();
    assert_eq!((checkpoint.size().get(), device.uploaded()), (size, size));
    let memory = device.ctx.stats().device;
    assert_eq!((memory.requested.get(), memory.peak_live), (size, memory.live));
    assert!(loaded.get("head")?.shares_storage(loaded.get("w")?), "the tie was lost");
    Reference::of(&wide).to_dtype(DType::F16).expect("w", loaded.get("w")?)?;
    kept.iter().try_for_each(|weight| weight.expect_on(&device.ctx, loaded.get(&weight.name)?))
}

pub(super) fn reads_follow_the_wanted_bytes(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    let (rank, budget) = (Rank::new(2, 8)?, ByteSize::kib(16));
    // With rows far apart each is read by itself, and with short ones many are read at once.
    for (shape, reads, bytes) in [([4, 16_384], 4, 4 * 2048), ([256, 16], 1, 255 * 16 + 2)] {
        let weight = Weight::new("w", DType::U8, shape);
        let (checkpoint, store) = Store::open(from_ref(&weight))?;
        let share = checkpoint.map(|_, tensor| tensor.shard(1, rank))?;
        let loaded = Loader::new().budget(budget).load(&share, &ctx)?;
        assert!(store.reads().len() <= reads && store.bytes_read() == bytes, "{:?}", store.reads());
        let columns = weight.bytes.chunks(shape[1] / 8).skip(2).step_by(8);
        expect_bytes(
            "the share",
            &loaded.get("w")?.to_bytes()?,
            &columns.collect::<Vec<_>>().concat(),
        )?;
    }
    let experts: Vec<_> =
        (0..50).map(|it| Weight::new(format!("{it}"), DType::F32, [2, 3])).collect();
    let (checkpoint, store) = Store::open(&experts)?;
    let stacked = checkpoint.stack("all", 0, experts.iter().rev().map(|it| &it.name))?;
    let loaded = stacked.convert_floats(DType::BF16)?.load(&ctx)?;
    assert_eq!((loaded.len(), store.reads().len()), (1, 1), "the tensors and the reads");
    let expected: Vec<_> = experts.iter().rev().map(Reference::of).collect();
    Reference::stack(0, &expected).to_dtype(DType::BF16).expect("the stack", loaded.get("all")?)
}

pub(super) fn large_transpositions_read_once(fx: &Fixture) -> Outcome {
    let ((ctx, _), rows, columns) = (fx.open()?, 1200, 120);
    // Each element is its own position in the file.
    let bytes = bytemuck::cast_slice(&Vec::from_iter(0..(rows * columns) as u64)).to_vec();
    let weight = Weight { shape: [rows, columns].into(), ..vector(DType::U64, bytes) };
    let expected = (0..rows * columns).map(|at| (at % rows * columns + at / rows) as u64);
    let expected: Vec<_> = expected.collect();
    let (checkpoint, store) = Store::open(from_ref(&weight))?;
    let checkpoint = checkpoint.map(|_, tensor| tensor.transpose(0, 1))?;
    let check = |what: &str, tensor: &Tensor| {
        assert_eq!(tensor.shape().dims(), [columns, rows]);
        expect_bytes(what, &tensor.to_bytes()?, bytemuck::cast_slice(&expected))
    };
    check("a load", checkpoint.load(&ctx)?.get("w")?)?;
    assert_eq!((store.bytes_read(), store.reads().len()), (weight.bytes.len(), 2));
    check("a load to the host", Loader::new().load_pageable(&checkpoint)?.get("w")?)?;
    // A slot is then shorter than a row of the first strip, and holds a few of the second.
    let narrow = Loader::new().budget(ByteSize::kib(48));
    let streamed =
        narrow.iterate(&checkpoint, &ctx, ByteSize::ZERO)?.collect::<Result<Vec<_>>>()?;
    check("a stream through small slots", &streamed[0].1)
}

pub(super) fn packed_types_are_cut_between_bytes(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    for dtype in [DType::F4, DType::F6E2M3] {
        let weight = Weight::new("w", dtype, [3, 2, 12]);
        let (stored, whole) =
            (checkpoint_of(from_ref(&weight))?.remove("w")?, Reference::of(&weight));
        let joined =
            StoredTensor::concat(2, [&stored.narrow(2, 4..8)?, &stored])?.transpose(0, 1)?;
        let expected = Reference::concat(2, &[whole.narrow(2, 4..8), whole]).transpose(0, 1);
        expected.expect("w", Checkpoint::from_iter([("w", joined)]).load(&ctx)?.get("w")?)?;
        refusal(stored.narrow(2, 1..5), Misaligned, "inside a byte")?;
        refusal(StoredTensor::stack(3, [&stored, &stored]), Misaligned, "inside a byte")?;
        refusal(stored.transpose(1, 2), WrongType, "cannot be transposed")?;
        refusal(stored.to_dtype(DType::F16), WrongType, dtype.name())?;
    }
    Ok(())
}

pub(super) fn callers_tensors_are_filled_in_order(fx: &Fixture) -> Outcome {
    let ((ctx, s), [q, k, extra]) = (fx.open()?, ["q", "k", "extra"].map(Weight::small));
    let checkpoint = checkpoint_of(&[q.clone(), k.clone(), extra])?;
    let (fused, mapped) = (s.zeros([6, 3], DType::F32)?, ctx.pinned([2, 3], DType::F32)?.mapped()?);
    let rows = [fused.rows(..2)?, fused.rows(2..4)?, fused.rows(4..)?];
    delay(&s)?;
    s.copy(&mapped, &rows[1])?;
    let (before, allocations) = (copy_of(&s, &fused)?, ctx.stats().device.allocations);

    let tied = rows[0].rows(1..)?;
    let targets =
        [("k", &rows[2]), ("v", &rows[1]), ("q", &rows[0]), ("tied", &tied), ("q", &mapped)];
    let report = Loader::new().load_into(&checkpoint, targets)?;
    assert_eq!((&*report.missing, &*report.unexpected), (&["v".into()][..], &["extra".into()][..]));
    refusal(report.require_match(), NotFound, "`v`")?;
    assert_eq!(ctx.stats().device.allocations, allocations);
    expect_bytes("the earlier copy", &before.to_bytes()?, &[0; 72])?;
    expect_bytes(
        "the fused rows",
        &fused.to_bytes()?,
        &[&q.bytes[..], &[0; 24], &k.bytes].concat(),
    )?;
    expect_weight(&mapped, &q)
}

pub(super) fn targets_are_checked_before_reading(fx: &Fixture) -> Outcome {
    let ((ctx, s), weights) = (fx.open()?, ["a", "b", "z"].map(Weight::small));
    let (checkpoint, store) = Store::open(&weights)?;
    let checkpoint = checkpoint.map(|_, tensor| tensor.transpose(0, 1))?;
    let good = [s.zeros([3, 2], DType::F32)?, Tensor::zeros([3, 2], DType::F32)?];
    let load = |z: &Tensor| {
        Loader::new().load_into(&checkpoint, [("a", &good[0]), ("b", &good[1]), ("z", z)])
    };

    let (group, growable) = (ctx.memory_group("weights")?, ctx.growable([9, 2], DType::F32)?);
    let (sleeper, rows) = (group.empty([3, 2], DType::F32)?, growable.tensor().rows(4..7)?);
    group.sleep(Contents::Discard)?;
    growable.commit(4..6)?;
    let (pinned, read_only) = (ctx.pinned([3, 2], DType::F32)?, Arc::<[f32]>::from([0.0; 6]));
    let guard = pinned.write_bytes()?;
    for (z, kind, text) in [
        (&ctx.empty([2, 3], DType::F32)?, WrongShape, "`z`"),
        (&ctx.empty_in(Place::Pageable, [3, 2], DType::F16)?, WrongType, "`z`"),
        (&good[0], Overlap, "`a` and `z`"),
        (&sleeper, Asleep, "weights"),
        (&rows, Uncommitted, ""),
        (&pinned, InUse, ""),
        (&Tensor::from_host(read_only)?.reshape([3, 2])?, ReadOnly, ""),
    ] {
        refusal(load(z), kind, text)?;
        assert_eq!(store.bytes_read(), 0, "bytes were read before {kind:?}");
    }
    drop(guard);
    good.iter().try_for_each(|it| expect_bytes("a target", &it.to_bytes()?, &[0; 24]))?;

    group.wake().and_then(|()| growable.commit(6..7))?;
    for z in [&sleeper, &rows, &pinned] {
        load(z)?.require_match()?;
        Reference::of(&weights[2]).transpose(0, 1).expect("z", z)?;
    }
    Ok(())
}

pub(super) fn adopted_memory_is_loaded(fx: &Fixture) -> Outcome {
    let (backend, weight) = (fx.backend()?, Weight::small("w"));
    let (ctx, theirs) = (Context::new(backend.clone())?, Context::new(backend)?.stream()?);
    // SAFETY: the owner holds the stream.
    let s =
        unsafe { ctx.adopt_stream(theirs.raw_stream()?, theirs.clone()) }.map_err(Error::from)?;
    let (checkpoint, store) = Store::open(from_ref(&weight))?;
    let (checkpoint, parameter) =
        (checkpoint.convert_floats(DType::F16)?, theirs.empty([2, 3], DType::F16)?);
    let load = |access| {
        let (address, owner) = (parameter.kernel_address()?, parameter.clone());
        // SAFETY: the owner holds the memory, whose other work is all on this stream.
        let adopted = unsafe { s.adopt_memory(address, [2, 3], DType::F16, access, owner) }?;
        Loader::new().load_into(&checkpoint, [("w", &adopted)])?.require_match()
    };
    refusal(load(Access::Read), ReadOnly, "")?;
    assert_eq!(store.bytes_read(), 0);
    // The owner's initialisation is still queued, and must not come after the load.
    delay(&theirs)?;
    theirs.zero(&parameter)?;
    load(Access::ReadWrite)?;
    Reference::of(&weight).to_dtype(DType::F16).expect("w", &parameter)
}
