//! Each row's peers and targets.

use crate::driver::Driver;
use crate::goal::Target::{Growth, Speed, Time};
use crate::goal::{Goal, Outcome, Score, Side};
use crate::python::Python;
use crate::{Options, admits, host_memory};
use gangway::{Checkpoint, DeviceClass, Result};
use gangway_workloads::{Direction, Row, Setup};

pub(crate) const LOADERS: &[&str] = &["InstantTensor", "fastsafetensors", "Run:ai", "safetensors"];
const PLAIN_SAFETENSORS: &str = "safetensors load_file";
pub(crate) const WARM_LOADERS: &[(&str, &str)] = &[
    ("safetensors, prefetch", "prefetch"),
    ("InstantTensor, mmap", "instanttensor MMAP"),
    ("InstantTensor, buffered io_uring", "instanttensor URING_BUFFERED"),
    (PLAIN_SAFETENSORS, "safetensors"),
    ("fastsafetensors", "fastsafetensors"),
    ("Run:ai streamer", "runai"),
    ("safetensors, pread", "safetensors pread"),
];

fn goals(row: Row) -> &'static [Goal] {
    match row {
        Row::Allocate(_) => &[(&["cuMemAllocAsync"], Speed(5.0))],
        Row::Launch => &[(&["cuLaunchKernel"], Time(1.10)), (&["cudarc"], Speed(1.0))],
        Row::ReplayChain => &[(&["driver"], Time(1.03))],
        Row::ReplayPortable => &[(&["driver"], Speed(1.15))],
        Row::ReplayParallel => &[(&["driver"], Speed(3.0))],
        Row::ReplaceLarge | Row::ReplaceShared => &[(&["driver"], Time(1.05))],
        Row::MovePinned => &[(&["cuMemcpyBatchAsync"], Speed(4.0))],
        Row::Pinned(_) => &[(&["driver"], Speed(0.98))],
        Row::Staged(Direction::Up) => &[(&["PyTorch"], Speed(6.0))],
        Row::Staged(Direction::Down) => &[(&["PyTorch"], Speed(3.0))],
        Row::PinCold => &[(&["PyTorch"], Speed(5.0))],
        Row::LoadWarm => &[
            (LOADERS, Speed(1.1)),
            (&["pinned copy"], Speed(0.75)),
            (&[PLAIN_SAFETENSORS], Speed(5.0)),
        ],
        Row::LoadCold => &[(LOADERS, Speed(1.0))],
    }
}

/// Names, with their keys in `peers.py`. The likely fastest are first, in case time runs out.
fn python_peers(row: Row) -> &'static [(&'static str, &'static str)] {
    match row {
        Row::Staged(Direction::Up) => &[("PyTorch", "upload")],
        Row::Staged(Direction::Down) => &[("PyTorch", "download")],
        Row::PinCold => &[("PyTorch", "pin")],
        Row::LoadWarm => WARM_LOADERS,
        Row::LoadCold => &[
            ("InstantTensor, direct", "instanttensor URING AIO"),
            ("Run:ai streamer", "runai"),
            ("fastsafetensors", "fastsafetensors"),
            ("InstantTensor, buffered", "instanttensor URING_BUFFERED MMAP"),
            (PLAIN_SAFETENSORS, "safetensors"),
        ],
        _ => &[],
    }
}

pub(crate) struct Peers<'a> {
    setup: &'a Setup,
    options: &'a Options,
    driver: Result<Driver>,
    python: Python,
}

impl<'a> Peers<'a> {
    pub(crate) fn new(setup: &'a Setup, options: &'a Options, rows: &[(&str, Row)]) -> Self {
        let driver = Driver::open(setup.ctx.info());
        let python = Python::new(&options.python, setup.ctx.info().ordinal);
        let mut wanted = rows.iter().flat_map(|&(_, row)| python_peers(row));
        if driver.is_ok() && wanted.any(|(name, _)| admits(&options.peer, name)) {
            python.start_early();
        }
        Self { setup, options, driver, python }
    }

    pub(crate) fn compare(&self, row: Row) -> Result<Outcome> {
        let setup = self.setup;
        setup.trim()?;
        if row == Row::LoadCold {
            // A loader may have left the files mapped, which keeps them in the page cache.
            self.python.stop();
        }
        let mut sides = vec![("Gangway", row.workload(setup))];
        // With nothing to compare them with, the peers would only waste time.
        if sides[0].1.is_ok() {
            sides.extend(self.native_sides(row));
            sides.extend(self.python_sides(row));
        }
        let schedule = self.options.schedule(row);
        let mut outcome =
            Outcome::measure(row.title(setup), row.bytes(setup), sides, schedule, goals(row));
        if row == Row::LoadWarm && !outcome.failed {
            outcome.scores.push(Score::new("host memory", None, self.growth()?, Growth(192.0)));
        }
        Ok(outcome)
    }

    fn driver(&self) -> Result<&Driver> {
        self.driver.as_ref().map_err(Clone::clone)
    }

    fn native_sides(&self, row: Row) -> Vec<Side<'_>> {
        let setup = self.setup;
        let side = |name, make: &dyn Fn(&Driver) -> Result<_>| (name, self.driver().and_then(make));
        if let Some(chains) = row.chains(setup) {
            return match row {
                Row::Launch => vec![
                    side("cuLaunchKernel", &|it| it.launch(chains)),
                    side("cudarc's safe launch", &|it| it.safe_launch(chains)),
                ],
                Row::ReplayPortable => vec![
                    side("driver, plain edges", &|it| it.replay(chains)),
                    side("driver, plain edges and no wait", &|it| it.replay_with_no_wait(chains)),
                ],
                _ if chains.replaces() => vec![
                    side("driver, patching", &|it| it.patch_and_replay(chains)),
                    side("driver, copying", &|it| it.copy_and_replay(chains)),
                ],
                _ => vec![side("driver, stream capture", &|it| it.replay(chains))],
            };
        }
        let copy = |direction| self.driver()?.pinned_copy(setup.data(), direction);
        match row {
            Row::Allocate(_) => vec![side("cuMemAllocAsync", &Driver::allocate)],
            Row::MovePinned => vec![side("cuMemcpyBatchAsync", &|it| it.batch_copy(setup.small()))],
            Row::Pinned(direction) => vec![("driver", copy(direction))],
            Row::LoadWarm => {
                let factor = row.bytes(setup).unwrap_or(0) as f64 / setup.transfer.get() as f64;
                vec![("pinned copy", copy(Direction::Up).map(|copy| copy.scaled(factor)))]
            }
            _ => Vec::new(),
        }
    }

    fn python_sides(&self, row: Row) -> Vec<Side<'_>> {
        let setup = self.setup;
        let workload = |key| {
            self.driver()?;
            if let Row::LoadWarm | Row::LoadCold = row {
                let (real, tiny) = (setup.checkpoint()?, setup.tiny_checkpoint()?);
                return row.loading(setup, self.python.loader(key, real.folder(), tiny.folder())?);
            }
            self.python.transfer(key, setup.transfer)
        };
        let chosen = python_peers(row).iter().filter(|(name, _)| admits(&self.options.peer, name));
        chosen.map(|&(name, key)| (name, workload(key))).collect()
    }

    /// In MiB. It cannot be told apart from the weights where device memory is the host's.
    fn growth(&self) -> Result<Option<f64>> {
        let (setup, ctx) = (self.setup, &self.setup.ctx);
        if matches!(ctx.info().class, DeviceClass::Cpu | DeviceClass::Simulator) {
            return Ok(None);
        }
        let folder = setup.checkpoint()?.folder();
        setup.trim()?;
        let growth = host_memory::peak_growth(|| Checkpoint::open(folder)?.load(ctx))?;
        Ok(Some(growth.get() as f64 / f64::from(1 << 20)))
    }
}
