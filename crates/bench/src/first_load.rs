//! A load that is the first thing its process does with the device.

use crate::{Options, child};
use gangway::{Checkpoint, Context, Result};
use gangway_workloads::{RandomCheckpoint, Row, Setup, Workload};
use std::path::Path;
use std::time::Instant;

/// Runs in the parent: each round is a new child, which checks its own result.
pub(crate) fn workload<'a>(setup: &'a Setup, options: &Options) -> Result<Workload<'a>> {
    let mut command = child::command(options)?;
    command.arg("--first-load").arg(setup.checkpoint()?.folder());
    Row::LoadWarm.loading(setup, Workload::once(command, child::ask, |_| Ok(())))
}

/// Runs in the child. It makes no [`Setup`], whose trial copies would warm the context.
pub(crate) fn serve(ctx: &Context, folder: &Path) -> Result<()> {
    let start = Instant::now();
    let weights = Checkpoint::open(folder)?.load(ctx)?;
    ctx.synchronize()?;
    let took = start.elapsed();
    RandomCheckpoint::open(folder.into())?.check(&weights)?;
    child::answer(&took)
}
