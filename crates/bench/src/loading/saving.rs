//! Gangway's side of the rows that save.

use gangway::params::Durability;
use gangway::{Checkpoint, Result, Saver};
use gangway_workloads::{RandomCheckpoint, Setup, Workload, timed};
use std::fs;

pub(super) fn destination(durability: Durability) -> &'static str {
    if durability == Durability::Disk { "disk" } else { "page cache" }
}

/// Saves the model from the device as one file, on the file system that it came from. Each round
/// removes its file off the clock, so that the disk is not busy with it during the next side's.
pub(super) fn workload<'a>(
    setup: &'a Setup,
    model: &'a RandomCheckpoint,
    durability: Durability,
) -> Result<Workload<'a>> {
    let weights = Checkpoint::open(model.folder())?.load(&setup.ctx)?;
    let (folder, mut saver) =
        (tempfile::tempdir_in(model.folder())?, Saver::new().durability(durability));
    let round = move |is_checked: &mut bool| {
        let path = folder.path().join("model.safetensors");
        let took = timed(1, |_| saver.save(&weights, &path), || Ok(()))?;
        if !std::mem::replace(is_checked, true) {
            model.check(&Checkpoint::open(&path)?.load(&setup.ctx)?)?;
        }
        fs::remove_file(path)?;
        Ok(took)
    };
    Ok(Workload::once(false, round, |_| Ok(())))
}
