//! Each row's peers and targets.

use crate::driver::Driver;
use crate::goal::Target::{AnySpeed, Growth, Speed, Time};
use crate::goal::{Goal, Outcome, Score, Side};
use crate::python::Python;
use crate::{Options, admits, first_load, host_memory};
use gangway::{Checkpoint, DeviceClass, Result};
use gangway_workloads::{Direction, Row, Schedule, Setup, Workload};

pub(crate) const LOADERS: &[&str] = &["InstantTensor", "fastsafetensors", "Run:ai", "safetensors"];
const PREFETCH: &str = "safetensors, prefetch";
const PINNED_COPY: &str = "pinned copy";
const PLAIN_SAFETENSORS: &str = "safetensors load_file";
pub(crate) const WARM_LOADERS: &[(&str, &str)] = &[
    (PREFETCH, "prefetch"),
    ("InstantTensor, mmap", "instanttensor MMAP"),
    ("InstantTensor, buffered io_uring", "instanttensor URING_BUFFERED"),
    (PLAIN_SAFETENSORS, "safetensors"),
    ("fastsafetensors", "fastsafetensors"),
    ("Run:ai streamer", "runai"),
    ("safetensors, pread", "safetensors pread"),
];

/// At full size, the row with many readers is averaged over so many sets of buffers.
const PLACEMENTS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Comparison {
    /// A row that `gangway bench` has too.
    Shared(Row),
    FirstLoad,
}

impl Comparison {
    pub(crate) fn all() -> Vec<(&'static str, Self)> {
        let mut all = Vec::from(Row::ALL.map(|(id, row)| (id, Self::Shared(row))));
        // Before the cold load, which is the last and empties the page cache.
        all.insert(all.len() - 1, ("load-first", Self::FirstLoad));
        all
    }

    fn python_peers(self) -> &'static [(&'static str, &'static str)] {
        if let Self::Shared(row) = self { python_peers(row) } else { &[] }
    }
}

fn goals(row: Row) -> &'static [Goal] {
    match row {
        Row::Allocate(_) => &[(&["cuMemAllocAsync"], Speed(5.0))],
        Row::Launch => &[(&["cuLaunchKernel"], Time(1.05)), (&["cudarc"], Speed(1.0))],
        Row::ReplayChain => &[(&["driver"], Time(1.03))],
        Row::ReplayPortable => &[(&["driver"], Speed(1.15))],
        Row::ReplayParallel => &[(&["driver"], Speed(3.0))],
        Row::ReplaceLarge | Row::ReplaceShared => &[(&["driver"], Time(1.05))],
        Row::MovePinned => &[(&["cuMemcpyBatchAsync"], Speed(8.0))],
        Row::Pinned(_) => &[(&["driver"], Speed(0.98))],
        Row::Staged(_) => &[(&[PINNED_COPY], Speed(0.95)), (&["PyTorch"], AnySpeed)],
        Row::PinCold => &[(&["PyTorch"], Speed(5.0))],
        Row::LoadWarm => {
            &[(&[PREFETCH, "InstantTensor"], Speed(1.25)), (&[PINNED_COPY], Speed(0.95))]
        }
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
    pub(crate) fn new(setup: &'a Setup, options: &'a Options, rows: &[(&str, Comparison)]) -> Self {
        let driver = Driver::open(setup.ctx.info());
        let python = Python::new(&options.python, setup.ctx.info().ordinal);
        let mut wanted = rows.iter().flat_map(|(_, row)| row.python_peers());
        if driver.is_ok() && wanted.any(|(name, _)| admits(&options.peer, name)) {
            python.start_early();
        }
        Self { setup, options, driver, python }
    }

    pub(crate) fn compare(&self, comparison: Comparison) -> Result<Outcome> {
        let setup = self.setup;
        setup.trim()?;
        let Comparison::Shared(row) = comparison else {
            return self.first_load();
        };
        if row == Row::LoadCold {
            // A loader may have left the files mapped, which keeps them in the page cache.
            self.python.stop();
        }
        let mut sides = vec![("Gangway", self.side(row, || row.workload(setup)))];
        // With nothing to compare them with, the peers would only waste time.
        if sides[0].1.is_ok() {
            sides.extend(self.native_sides(row));
            sides.extend(self.python_sides(row));
        }
        let mut schedule = self.options.schedule(row);
        if row == Row::ReplaceShared {
            // Its rounds are long, as each goes through all the placements.
            schedule.each_side *= 3;
        }
        let mut outcome =
            Outcome::measure(row.title(setup), row.bytes(setup), sides, schedule, goals(row));
        if row == Row::LoadWarm && !outcome.failed {
            outcome.scores.push(Score::new(
                "Host memory for that load",
                self.growth()?,
                Growth(192.0),
            ));
        }
        Ok(outcome)
    }

    fn first_load(&self) -> Result<Outcome> {
        let (setup, size) = (self.setup, self.setup.checkpoint()?.size().get());
        let sides = vec![
            ("Gangway", first_load::workload(setup, self.options)),
            (PINNED_COPY, self.copy_of_checkpoint()),
        ];
        let work = format!("Load {:.2} GB, warm, first in its process", size as f64 / 1e9);
        let schedule =
            Schedule { fewest_rounds: 1 + 5 * self.options.patience as usize, ..Schedule::BRIEF };
        Ok(Outcome::measure(work, Some(size), sides, schedule, &[(&[PINNED_COPY], Speed(0.9))]))
    }

    /// Makes a side, under the conditions that are the same for all the sides of `row`.
    fn side(&self, row: Row, make: impl Fn() -> Result<Workload<'a>>) -> Result<Workload<'a>> {
        match (row, self.driver.clone()) {
            (Row::Launch, Ok(driver)) => Ok(make()?.after(move || driver.bind())),
            // A replay takes one of two times, by where its input lies. A side may copy the input
            // to a place of its own, so each placement is a whole workload, and all live at once.
            (Row::ReplaceShared, _) => {
                let count = (self.setup.transfer.get() >> 20).clamp(2, PLACEMENTS);
                (0..count).map(|_| make()).collect::<Result<_>>().map(Workload::mean)
            }
            _ => make(),
        }
    }

    /// The driver's pinned copy, scaled to the checkpoint's size.
    fn copy_of_checkpoint(&self) -> Result<Workload<'a>> {
        let setup = self.setup;
        let factor = setup.checkpoint()?.size().get() as f64 / setup.transfer.get() as f64;
        Ok(self.driver()?.pinned_copy(setup.data(), Direction::Up)?.scaled(factor))
    }

    fn driver(&self) -> Result<&Driver> {
        self.driver.as_ref().map_err(Clone::clone)
    }

    fn native_sides(&self, row: Row) -> Vec<Side<'_>> {
        let setup = self.setup;
        let side = |name, make: &dyn Fn(&Driver) -> Result<_>| {
            (name, self.side(row, || make(self.driver()?)))
        };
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
            Row::Staged(direction) => vec![(PINNED_COPY, copy(direction))],
            Row::LoadWarm => vec![(PINNED_COPY, self.copy_of_checkpoint())],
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
