//! Writing tensors as safetensors.

use super::model::{Watched, Weight, layers, refusal};
use super::reference::expect_weight;
use crate::case::Outcome;
use crate::cases::support::delay;
use crate::fixture::Fixture;
use gangway_core::fault::{Calls, Fault};
use gangway_core::{ByteSize, DType, ErrorKind, Result};
use gangway_params::{Checkpoint, Durability, Loader, Parameters, Saver};
use gangway_runtime::{Contents, Place, Stream};
use std::path::Path;

/// Its slots are shorter than a case's tensors, and it does not wait for the disk.
fn quick_saver() -> Saver<'static> {
    Saver::new().budget(ByteSize::kib(12)).durability(Durability::PageCache)
}

fn on_device(s: &Stream, weights: &[Weight]) -> Result<Parameters> {
    weights.iter().map(|it| Ok((&it.name, s.to_device(&it.on_host()?)?))).collect()
}

/// Fails unless `folder` has just a checkpoint of `weights`, in so many `files`.
fn expect_saved(folder: &Path, files: usize, weights: &[Weight]) -> Outcome {
    let saved = Loader::new().load_pageable(&Checkpoint::open(folder)?)?;
    assert_eq!(
        (saved.len(), folder.read_dir()?.count()),
        (weights.len(), files),
        "tensors and files"
    );
    weights.iter().try_for_each(|weight| expect_weight(saved.get(&weight.name)?, weight))
}

pub(super) fn tensors_in_any_place_are_saved(fx: &Fixture) -> Outcome {
    let ((_, s), (_, other), folder) = (fx.open()?, fx.open()?, tempfile::tempdir()?);
    let mut weights: Vec<_> =
        DType::ALL.iter().map(|&it| Weight::new(it.name(), it, [3, 4])).collect();
    weights.extend(layers(4, 9001));
    weights
        .extend([Weight::new("\"重み\"\n", DType::F32, []), Weight::new("", DType::F16, [2, 0])]);
    let mut tensors = Vec::new();
    for (index, weight) in weights.iter().enumerate() {
        let (place, s) = [
            (Place::Device, &s),
            (Place::Pinned, &s),
            (Place::Device, &other),
            (Place::Pageable, &s),
        ][index % 4];
        let tensor = s.context().empty_in(place, &weight.shape, weight.dtype)?;
        let source = s.to_device(&weight.on_host()?)?;
        if index == weights.len() - 6 {
            delay(s)?;
        }
        s.copy(&tensor, &source)?;
        tensors.push((weight.name.clone(), tensor));
    }
    tensors.push(("tied".into(), tensors[0].1.clone()));
    weights.push(Weight { name: "tied".into(), ..weights[0].clone() });
    let tensors = Parameters::from_iter(tensors);

    quick_saver().save_sharded(&tensors, &folder, ByteSize::new(10_000))?;
    expect_saved(folder.path(), 5, &weights)?;
    Saver::new().durability(Durability::PageCache).save_folder(&tensors, &folder)?;
    expect_saved(folder.path(), 1, &weights)
}

pub(super) fn save_stays_in_budget(fx: &Fixture) -> Outcome {
    let ((ctx, s), weights, folder) = (fx.open()?, layers(5, 30_000), tempfile::tempdir()?);
    let tensors = on_device(&s, &weights)?;
    ctx.synchronize().and_then(|()| ctx.trim())?;
    ctx.reset_peaks();
    quick_saver().save(&tensors, folder.path().join("model.safetensors"))?;
    let (memory, alignment) = (ctx.stats().pinned, fx.info().limits.alignment.get());
    assert!(memory.peak_live.get() <= (12 << 10) + 3 * alignment, "it took {}", memory.peak_live);
    assert_eq!(memory.reserved, ByteSize::ZERO);
    expect_saved(folder.path(), 1, &weights)
}

pub(super) fn failed_save_keeps_the_old_checkpoint(fx: &Fixture) -> Outcome {
    let (Watched { ctx, faults, .. }, folder) = (Watched::open(fx)?, tempfile::tempdir()?);
    let (s, old) = (ctx.stream()?, layers(2, 5000));
    let new: Vec<_> = old.iter().map(Weight::retrained).collect();
    let save = |tensors: &Parameters| quick_saver().save_sharded(tensors, &folder, ByteSize::ZERO);
    save(&on_device(&s, &old)?)?;

    let (group, growable) = (ctx.memory_group("weights")?, ctx.growable([8, 2], DType::I32)?);
    let sleeper = group.empty([2], DType::I32)?;
    group.sleep(Contents::Keep)?;
    growable.commit(..2)?;
    refusal(save(&Parameters::from_iter([("w", sleeper)])), ErrorKind::Asleep, "weights")?;
    let whole = Parameters::from_iter([("w", growable.tensor().clone())]);
    refusal(save(&whole), ErrorKind::Uncommitted, "")?;
    expect_saved(folder.path(), 3, &old)?;

    let tensors = on_device(&s, &new)?;
    for call in 0.. {
        let before = faults.injected();
        faults.fail_nth(Calls::ExceptReleases, call, Fault::Driver);
        let saved = save(&tensors);
        faults.disarm();
        assert!(faults.injected() > before || saved.is_ok(), "with no fault: {saved:?}");
        expect_saved(folder.path(), 3, if saved.is_ok() { &new } else { &old })?;
        if faults.injected() == before {
            break;
        } else if saved.is_ok() {
            save(&on_device(&s, &old)?)?;
        }
    }

    let rows = growable.tensor().rows(..2)?;
    s.fill(&rows, 0x0707_0707)?;
    quick_saver().save_folder([("rows", &rows)], &folder)?;
    let committed = Weight { bytes: vec![7; 16], ..Weight::new("rows", DType::I32, [2, 2]) };
    expect_saved(folder.path(), 1, &[committed])
}
