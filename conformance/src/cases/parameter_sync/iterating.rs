//! Loading a tensor at a time, within a budget of device memory.

use super::model::{Store, Watched, Weight, checkpoint_of, file_of, layers, refusal};
use crate::case::Outcome;
use crate::cases::support::copy_of;
use crate::fixture::Fixture;
use gangway_core::fault::{Calls, Fault};
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_params::{Checkpoint, Loader, TooLarge};
use gangway_runtime::MemoryKind;
use std::ops::ControlFlow;
use std::thread;
use std::time::{Duration, Instant};

const LAYER: usize = 32 << 10;

pub(super) fn iterator_reads_ahead_within_budget(fx: &Fixture) -> Outcome {
    let ((ctx, s), mut weights) = (fx.open()?, layers(12, LAYER));
    weights[8] = Weight::new("larger than the budget", DType::F32, [LAYER + 1024]);
    weights.extend([Weight::new("empty", DType::I64, [0]), Weight::small("a")]);
    let (checkpoint, store) = Store::open(&weights)?;
    let (budget, first) = (3 * LAYER, ctx.empty([LAYER], DType::U8)?);
    let mut tensors = Loader::new().iterate(&checkpoint, &ctx, ByteSize::new(budget))?;
    let start = Instant::now();
    while store.bytes_read() < budget {
        assert!(start.elapsed() < Duration::from_secs(60), "the iterator did not read ahead");
        thread::sleep(Duration::from_millis(1));
    }
    let mut given = 0;
    for (index, weight) in weights.iter().enumerate() {
        let (name, tensor) = tensors.next().expect("a tensor is left")?;
        let allowed = budget.max(weight.bytes.len());
        assert_eq!(name, weight.name, "the file's order");
        assert!(store.bytes_read() <= given + allowed, "it read too far ahead of {name}");
        let live = ctx.stats().device.requested.get() - LAYER;
        assert!(live <= allowed, "{live} bytes were in use beside {name}");
        // The copy may still be queued when the tensor's memory is used again.
        if index == 0 {
            s.copy(&first, &tensor)?
        } else {
            weight.expect_on(&ctx, &tensor)?
        }
        given += weight.bytes.len();
    }
    assert!(tensors.next().is_none());
    assert_eq!(ctx.stats().device.requested.get(), LAYER);
    weights[0].expect_on(&ctx, &copy_of(&s, &first)?)
}

pub(super) fn iterator_passes_more_than_fits(fx: &Fixture) -> Outcome {
    let ((ctx, _), weights) =
        (fx.open_capped(MemoryKind::Device, ByteSize::kib(80))?, layers(20, LAYER));
    let checkpoint = checkpoint_of(&weights)?.tie("tied", "layer.3")?;
    refusal(checkpoint.load(&ctx), ErrorKind::OutOfMemory, "")?;
    // This budget is more than the device has.
    let mut tensors = Loader::new().iterate(&checkpoint, &ctx, ByteSize::new(3 * LAYER))?;
    for weight in &weights {
        let (name, tensor) = tensors.next().expect("a tensor is left")?;
        assert_eq!(name, weight.name);
        weight.expect_on(&ctx, &tensor)?;
        if name == "layer.3" {
            let (name, tied) = tensors.next().expect("a tensor is left")?;
            assert!(name == "tied" && tied.shares_storage(&tensor), "{name} followed its twin");
        }
    }
    assert!(tensors.next().is_none());

    let joined = checkpoint.concat("joined", 0, ["layer.7", "layer.8", "layer.9"])?;
    let error = refusal(
        Loader::new().iterate(&joined, &ctx, ByteSize::MAX),
        ErrorKind::OutOfMemory,
        "`joined`",
    )?;
    assert_eq!(error.detail::<TooLarge>().map(|it| it.needed.get()), Some(3 * LAYER));
    Ok(())
}

pub(super) fn iterator_leaves_pinned_memory(fx: &Fixture) -> Outcome {
    let weights = layers(3, LAYER);
    let checkpoint = checkpoint_of(&weights)?;
    for cap in (4..=52).step_by(4) {
        let (ctx, _) = fx.open_capped(MemoryKind::Pinned, ByteSize::kib(cap))?;
        let mut tensors = Loader::new().iterate(&checkpoint, &ctx, ByteSize::new(LAYER))?;
        let (_, first) = tensors.next().expect("a tensor is left")?;
        // The smallest cap holds one slot, which the iterator needs.
        if cap > 4 {
            weights[0].expect_on(&ctx, &first)?;
        }
        assert_eq!(tensors.collect::<Result<Vec<_>>>()?.len(), 2);
    }
    Ok(())
}

pub(super) fn ended_iterator_holds_nothing(fx: &Fixture) -> Outcome {
    let (Watched { ctx, .. }, weights) = (Watched::open(fx)?, layers(8, LAYER));
    let budget = ByteSize::new(2 * LAYER);
    let fails = |loader: Loader<'static>, checkpoint: &Checkpoint, kind| -> Outcome {
        let mut tensors = loader.iterate(checkpoint, &ctx, budget)?;
        for weight in &weights {
            match tensors.next().expect("the iterator ended with no error") {
                Ok((_, tensor)) => weight.expect_on(&ctx, &tensor)?,
                error => {
                    refusal(error, kind, "")?;
                    assert!(tensors.next().is_none());
                    assert_eq!(ctx.stats().device.live + ctx.stats().pinned.live, ByteSize::ZERO);
                    return Ok(());
                }
            }
        }
        panic!("expected {kind:?}, and every tensor came");
    };
    let fourth_fails =
        |reads| if reads < 3 { Ok(()) } else { Err(Error::new(ErrorKind::Io, "lost")) };
    fails(Loader::new(), &Store::open_with(&weights, fourth_fails)?.0, ErrorKind::Io)?;
    let panics = Store::open_with(&weights, |_| std::panic::resume_unwind(Box::new("a bug")))?.0;
    fails(Loader::new(), &panics, ErrorKind::Callback)?;
    let cancels = Loader::new().progress(|so_far| match so_far.done.get() < 3 * LAYER {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    });
    fails(cancels, &checkpoint_of(&weights)?, ErrorKind::Cancelled)?;

    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, file_of(&weights))?;
    let mut tensors = Loader::new().iterate(&Checkpoint::open(&file)?, &ctx, budget)?;
    file.as_file().set_len(7 * LAYER as u64)?;
    refusal(tensors.next().expect("an error"), ErrorKind::BadCheckpoint, "shrank")?;

    let (checkpoint, store) = Store::open(&weights)?;
    let (_, kept) = Loader::new().iterate(&checkpoint, &ctx, budget)?.next().expect("a tensor")?;
    assert_eq!(ctx.stats().device.requested + ctx.stats().pinned.live, kept.size());
    assert!(store.bytes_read() <= budget.get(), "a dropped iterator went on reading");
    weights[0].expect_on(&ctx, &kept)
}

pub(super) fn iterator_reports_backend_failures(fx: &Fixture) -> Outcome {
    let weights = layers(3, 5000);
    let (checkpoint, Watched { ctx, faults, .. }) = (checkpoint_of(&weights)?, Watched::open(fx)?);
    for call in 0.. {
        let before = faults.injected();
        faults.fail_nth(Calls::ExceptReleases, call, Fault::Driver);
        let tensors = Loader::new().iterate(&checkpoint, &ctx, ByteSize::kib(12));
        let loaded = tensors.and_then(Iterator::collect::<Result<Vec<_>>>);
        let was_injected = faults.injected() > before;
        faults.disarm();
        assert!(was_injected || loaded.is_ok(), "with no fault: {loaded:?}");
        for (weight, (_, tensor)) in weights.iter().zip(loaded.unwrap_or_default()) {
            weight.expect_on(&ctx, &tensor)?;
        }
        assert_eq!(ctx.stats().device.live, ByteSize::ZERO, "after a failure of call {call}");
        if !was_injected {
            break;
        }
    }
    Ok(())
}
