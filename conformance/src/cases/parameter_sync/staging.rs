//! What a load costs in reads, calls and host memory.

use super::model::{Store, Watched, checkpoint_of, expect_loaded, file_of, layers, refusal};
use crate::case::{Outcome, Stop};
use crate::fixture::Fixture;
use gangway_core::fault::Calls;
use gangway_core::layer::Call;
use gangway_core::{ByteSize, Error, ErrorKind, Result};
use gangway_params::{Checkpoint, Loader};
use gangway_runtime::{MemoryKind, OutOfMemory};
use std::num::NonZeroUsize;
use std::thread;
use std::time::{Duration, Instant};

pub(super) fn reads_are_large_and_overlap(fx: &Fixture) -> Outcome {
    let (Watched { ctx, .. }, weights) = (Watched::open(fx)?, layers(96, 32 << 10));
    // The first read ends only once another has been uploaded, so a serial load cannot finish.
    let (checkpoint, store) = Store::open_with(&weights, {
        let (ctx, start) = (ctx.clone(), Instant::now());
        move |earlier_reads| {
            while earlier_reads == 0 && ctx.stats().copied.host_to_device == ByteSize::ZERO {
                if start.elapsed() > Duration::from_secs(60) {
                    return Err(Error::new(
                        ErrorKind::Io,
                        "nothing was uploaded during a slow read",
                    ));
                }
                thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        }
    })?;
    let loaded = checkpoint.load(&ctx)?;
    let reads = store.reads();
    assert!(
        reads.iter().all(|read| read.len() >= 512 << 10),
        "expected large reads, saw {reads:?}"
    );
    assert_eq!(store.bytes_read(), 3 << 20);
    expect_loaded(&ctx, &loaded, &weights)
}

pub(super) fn host_memory_stays_in_budget(fx: &Fixture) -> Outcome {
    let (budget, info) = (ByteSize::mib(2), fx.info());
    if info.total_memory < ByteSize::mib(32) || info.limits.max_allocation < ByteSize::mib(5) {
        return Err(Stop::Limit("it needs 32 MiB of memory, in allocations of 5 MiB".into()));
    }
    let (Watched { ctx, .. }, weights) = (Watched::open(fx)?, layers(4, budget.get() * 10 / 4));
    let mut loader = Loader::new().budget(budget).threads(NonZeroUsize::MAX);
    let loaded = loader.load(&checkpoint_of(&weights)?, &ctx)?;
    let peak = ctx.stats().pinned.peak_reserved;
    assert!(peak <= budget, "the load took {peak} of a budget of {budget}");
    expect_loaded(&ctx, &loaded, &weights)
}

pub(super) fn small_pinned_quota_suffices(fx: &Fixture) -> Outcome {
    let (device, weights) = (Watched::open(fx)?, layers(2, 500_000));
    let checkpoint = checkpoint_of(&weights)?;
    device.faults.limit_pinned_memory(ByteSize::ZERO);
    let error =
        refusal(checkpoint.load(&device.ctx), ErrorKind::OutOfMemory, "pinned host memory")?;
    assert_eq!(error.detail::<OutOfMemory>().map(|detail| detail.kind), Some(MemoryKind::Pinned));
    assert_eq!(device.held(), ByteSize::ZERO);

    device.faults.limit_pinned_memory(ByteSize::kib(64));
    expect_loaded(&device.ctx, &checkpoint.load(&device.ctx)?, &weights)
}

pub(super) fn work_is_linear_in_tensors(fx: &Fixture) -> Outcome {
    let calls_to_load = |count| -> Result<_> {
        let (Watched { ctx, faults, .. }, weights) = (Watched::open(fx)?, layers(count, 5));
        let loaded = checkpoint_of(&weights)?.load(&ctx)?;
        let allocations = faults.calls(Call::Allocate) + faults.calls(Call::Reserve);
        assert_eq!(allocations, 1, "the allocations for {count} tensors");
        let calls = faults.calls(Calls::ExceptReleases);
        for weight in weights.iter().step_by(37) {
            assert_eq!(loaded.get(&weight.name)?.to_bytes()?, weight.bytes, "{}", weight.name);
        }
        Ok(calls)
    };
    let (few, many) = (calls_to_load(100)?, calls_to_load(400)?);
    assert!(many <= 4 * few, "100 tensors took {few} calls, and 400 took {many}");
    Ok(())
}

pub(super) fn many_threads_load_large_tensors(fx: &Fixture) -> Outcome {
    let info = fx.info();
    if info.total_memory < ByteSize::mib(128) || info.limits.max_allocation < ByteSize::mib(16) {
        return Err(Stop::Limit("it needs 128 MiB of memory, in allocations of 16 MiB".into()));
    }
    let (weights, folder) = (layers(2, (7 << 20) + 3), tempfile::tempdir()?);
    let file = folder.path().join("model.safetensors");
    std::fs::write(&file, file_of(&weights))?;
    let (checkpoint, (first, _), (second, _)) = (Checkpoint::open(&file)?, fx.open()?, fx.open()?);
    // The ring of four threads is smaller than the file, so slots are used again.
    let loader = || Loader::new().threads(NonZeroUsize::new(4).expect("it is not zero"));

    let loaded = loader().load_on_each(&checkpoint, &[&first, &second])?;
    expect_loaded(&first, &loaded[0], &weights)?;
    expect_loaded(&second, &loaded[1], &weights)?;
    let iterated = loader().iterate(&checkpoint, &first, ByteSize::mib(16))?;
    let iterated = iterated.collect::<Result<Vec<_>>>()?;
    assert_eq!(iterated.len(), weights.len());
    weights.iter().zip(&iterated).try_for_each(|(weight, (_, it))| weight.expect_on(&first, it))
}
