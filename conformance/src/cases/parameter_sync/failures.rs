//! Loads and syncs that go wrong.

use super::model::{
    Store, Watched, Weight, checkpoint_of, expect_loaded, file_of, layers, refusal,
};
use crate::case::Outcome;
use crate::fixture::Fixture;
use gangway_core::fault::{Calls, Fault};
use gangway_core::layer::Call;
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_params::{
    Checkpoint, Loader, ParameterSync, Scope, Selection, Source, TooLarge, Variable, async_trait,
};
use gangway_runtime::Progress;
use std::fs;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;

/// A loader that takes several reads over a few small tensors.
fn in_small_steps<'a>() -> Loader<'a> {
    Loader::new().budget(ByteSize::kib(8))
}

/// Whether the two sets have the same names for the very same storage.
fn is_unchanged(scope: &Scope, before: &Scope) -> bool {
    let same = |((name, now), (old_name, then)): ((&String, &Variable), (&String, &Variable))| {
        name == old_name
            && match (now, then) {
                (Variable::Tensor(now), Variable::Tensor(then)) => now.shares_storage(then),
                (now, then) => matches!((now, then), (Variable::Stored(_), Variable::Stored(_))),
            }
    };
    scope.iter().count() == before.iter().count() && scope.iter().zip(before).all(same)
}

pub(super) fn every_backend_failure_changes_nothing(fx: &Fixture) -> Outcome {
    let weights = layers(3, 5000);
    let checkpoint = checkpoint_of(&weights[..1])?;
    for fault in [Fault::Driver, Fault::OutOfMemory, Fault::DeviceLost] {
        for call in 0.. {
            let Watched { ctx, faults, .. } = Watched::open(fx)?;
            let mut scope = Scope::from_iter(checkpoint.clone());
            scope.insert("layer.1", weights[1].on_host()?);
            scope.insert("layer.2", ctx.pin(&weights[2].on_host()?)?);
            scope.insert("fused", Weight::small("fused").on_host()?);
            let before = scope.clone();
            let sync = ParameterSync::new(Selection::WholeScope).repetitive(["fused"]);
            let mut sync = sync.loader(in_small_steps());

            faults.fail_nth(Calls::Any, call, fault);
            let result = sync.run(&mut scope, &ctx);
            let (when, injected) = (format!("after {fault:?} at call {call}"), faults.injected());
            faults.disarm();
            if let Err(error) = &result {
                assert!(injected > 0, "with no fault: {error:?}");
                assert!(is_unchanged(&scope, &before), "the scope changed {when}: {scope:?}");
                assert_eq!(ctx.stats().device.live, ByteSize::ZERO, "live device memory {when}");
            }
            if fault != Fault::DeviceLost || injected == 0 {
                if result.is_err() {
                    assert_eq!(faults.live().device_bytes, ByteSize::ZERO, "device memory {when}");
                    sync.run(&mut scope, &ctx)?;
                }
                assert!(scope.local("fused").is_none(), "{when}");
                for weight in &weights {
                    weight.expect_on(&ctx, scope.tensor(&weight.name)?)?;
                }
            }
            drop((scope, before, ctx));
            assert!(faults.live().is_empty(), "{:?} leaked {when}", faults.live());
            if injected == 0 {
                assert!(call > 10, "a sync made only {call} calls");
                break;
            }
        }
    }
    Ok(())
}

pub(super) fn unusable_checkpoint_is_refused_first(fx: &Fixture) -> Outcome {
    let (device, weights, folder) = (Watched::open(fx)?, layers(2, 100), tempfile::tempdir()?);
    let path = |name: &str| folder.path().join(name);
    let index = |second: &str| {
        let index = serde_json::json!({"weight_map": {"layer.0": "first", "layer.1": second}});
        fs::write(path("model.safetensors.index.json"), index.to_string())
    };
    let load = || Checkpoint::open(&folder)?.load(&device.ctx);
    let whole = file_of(&weights[1..]);
    fs::write(path("first"), file_of(&weights[..1]))?;
    index("../second")?;
    refusal(load(), ErrorKind::BadCheckpoint, "`../second`, which is outside")?;
    index("second")?;
    refusal(load(), ErrorKind::BadCheckpoint, "second: this shard of the checkpoint is missing")?;
    let with_header =
        |header: &str| [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0]].concat();
    let entry =
        |shape: &str| format!(r#"{{"dtype": "U8", "shape": {shape}, "data_offsets": [0, 1]}}"#);
    for (contents, cause) in [
        (whole[..whole.len() - 1].to_vec(), "second: the file is truncated"),
        (
            b"version https://git-lfs.github.com/spec/v1\n".into(),
            "second: this is a Git LFS pointer",
        ),
        (b"<!DOCTYPE html><html>".into(), "second: this is a web page"),
        (file_of(&[]), "second: the index puts tensor `layer.1` in this shard"),
        (
            with_header(&format!(r#"{{"a": {0}, "b": {0}}}"#, entry("[1]"))),
            "`b` overlaps tensor `a`",
        ),
        (with_header(&format!(r#"{{"a": {}}}"#, entry("[4294967296, 4294967296]"))), "overflows"),
    ] {
        fs::write(path("second"), contents)?;
        refusal(load(), ErrorKind::BadCheckpoint, cause)?;
    }
    fs::write(path("second"), b"\xff\xff\xff\xff\0\0\0\0{")?;
    refusal(load(), ErrorKind::LimitExceeded, "second: it passes the limit")?;
    assert_eq!((device.faults.calls(Call::Submit), device.held()), (0, ByteSize::ZERO));

    fs::write(path("second"), whole)?;
    expect_loaded(&device.ctx, &load()?, &weights)
}

/// The header of a file of any size, whose data is never asked for.
struct Vast {
    start: Vec<u8>,
    data: u64,
}

#[async_trait]
impl Source for Vast {
    fn name(&self) -> &str {
        "vast"
    }

    async fn size(&self) -> Result<u64> {
        Ok(self.start.len() as u64 + self.data)
    }

    async fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.start[offset as usize..][..into.len()]);
        Ok(())
    }
}

pub(super) fn oversized_checkpoint_is_refused_first(fx: &Fixture) -> Outcome {
    let (device, total) = (Watched::open(fx)?, fx.info().total_memory);
    let size = total.get() + 1;
    let header =
        serde_json::json!({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}});
    let start =
        [&1000_u64.to_le_bytes(), format!("{:1000}", header.to_string()).as_bytes()].concat();
    let checkpoint =
        pollster::block_on(Checkpoint::from_source(Vast { start, data: size as u64 }))?;

    let error = refusal(checkpoint.load(&device.ctx), ErrorKind::OutOfMemory, &size.to_string())?;
    let detail = error.detail::<TooLarge>().expect("the detail has both sizes");
    assert_eq!((detail.needed.get(), detail.total), (size, total));
    assert!(error.to_string().contains(&detail.available.get().to_string()), "{error}");
    assert_eq!(device.faults.calls(Call::Allocate), 0);
    Ok(())
}

pub(super) fn shrinking_file_is_an_error(fx: &Fixture) -> Outcome {
    let (device, contents) = (Watched::open(fx)?, file_of(&layers(4, 5000)));
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, contents)?;
    let checkpoint = Checkpoint::open(&file)?;
    let cause = format!("{}: the file shrank", file.path().display());
    let mut loader = in_small_steps().progress(|_| {
        file.as_file().set_len(10_000).expect("a case can shorten its own file");
        ControlFlow::Continue(())
    });
    refusal(loader.load(&checkpoint, &device.ctx), ErrorKind::BadCheckpoint, &cause)?;
    let uploaded = device.uploaded();
    assert!(uploaded > 0, "the load had begun");
    refusal(checkpoint.load(&device.ctx), ErrorKind::BadCheckpoint, &cause)?;
    assert_eq!((device.uploaded(), device.held()), (uploaded, ByteSize::ZERO));
    Ok(())
}

pub(super) fn failing_source_holds_nothing(fx: &Fixture) -> Outcome {
    let (device, weights) = (Watched::open(fx)?, layers(4, 5000));
    let (checkpoint, _) = Store::open_with(&weights, |earlier_reads| match earlier_reads {
        2 => Err(Error::new(ErrorKind::Io, "connection reset")),
        4 => std::panic::resume_unwind(Box::new("a bug in the source")),
        _ => Ok(()),
    })?;
    for (kind, cause) in
        [(ErrorKind::Io, "store://model: connection reset"), (ErrorKind::Callback, "a bug")]
    {
        refusal(in_small_steps().load(&checkpoint, &device.ctx), kind, cause)?;
        assert_eq!(device.held(), ByteSize::ZERO);
    }
    expect_loaded(&device.ctx, &checkpoint.load(&device.ctx)?, &weights)
}

pub(super) fn cancelled_load_holds_nothing(fx: &Fixture) -> Outcome {
    let (device, weights) = (Watched::open(fx)?, [Weight::new("w", DType::F32, [5000])]);
    let (checkpoint, mut seen) = (checkpoint_of(&weights)?, Vec::new());
    let note = |so_far: Progress| {
        seen.push((so_far.done.get(), so_far.total.get()));
        ControlFlow::Continue(())
    };
    let loaded = in_small_steps().progress(note).load(&checkpoint, &device.ctx)?;
    expect_loaded(&device.ctx, &loaded, &weights)?;
    drop(loaded);
    assert!(seen.len() > 2 && seen.is_sorted() && seen.ends_with(&[(20_000, 20_000)]), "{seen:?}");

    for (cancel_at, _) in seen {
        let before = device.uploaded();
        let mut loader = in_small_steps().progress(|so_far| match so_far.done.get() < cancel_at {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        });
        refusal(loader.load(&checkpoint, &device.ctx), ErrorKind::Cancelled, "cancelled")?;
        assert_eq!((device.uploaded() - before, device.held()), (cancel_at, ByteSize::ZERO));
    }
    Ok(())
}

pub(super) fn dropped_future_holds_nothing(fx: &Fixture) -> Outcome {
    let weights = layers(4, 5000);
    for checkpoint in [checkpoint_of(&weights)?, Store::open(&weights)?.0] {
        let device = Watched::open(fx)?;
        let (ctx, (release, released), (finish, finished)) =
            (device.ctx.clone(), mpsc::channel::<()>(), mpsc::channel());
        let mut future = Box::pin(in_small_steps().in_background(move |mut loader| {
            _ = released.recv();
            let result = loader.load(&checkpoint, &ctx);
            // The case can end as soon as the result is sent, and an audit would take a live
            // context for a leak.
            drop((loader, checkpoint, ctx));
            _ = finish.send(result);
            Ok(())
        }));
        assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        drop(future);
        drop(release);
        let result = finished.recv_timeout(Duration::from_secs(60)).expect("the load ends");
        refusal(result, ErrorKind::Cancelled, "dropped")?;
        assert_eq!(device.held(), ByteSize::ZERO);
    }
    Ok(())
}
