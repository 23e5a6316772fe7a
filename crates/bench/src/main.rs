//! Runs Gangway beside the CUDA driver, cudarc and Python's loaders, and prints the ratios.
//!
//! It needs Linux. The peers need an NVIDIA GPU, and `--scaling` runs on any device.

mod chart;
mod child;
mod comparison;
mod driver;
mod first_load;
mod goal;
mod host_memory;
mod loading;
mod names;
mod pools;
mod python;
mod report;
mod restricted;
mod scaling;
mod sleep;
mod swaps;
mod tables;
mod threads;
mod workers;

use clap::Parser;
use comparison::{Comparison, Peers};
use gangway::{ByteSize, DeviceName, Error, ErrorKind, Result};
use gangway_workloads::{Row, Schedule, Setup};
use loading::Loading;
use report::{Group, Report};
use restricted::Restriction;
use scaling::Scaling;
use std::path::PathBuf;
use std::process::ExitCode;
use swaps::Swap;

/// Runs Gangway beside its peers, and prints the ratios of their medians.
///
/// It fails if Gangway's side of a row fails. A missed target or a missing peer is only reported.
#[derive(Debug, Parser)]
struct Options {
    /// Run only the rows whose id holds one of these
    filters: Vec<String>,
    /// Leave out the rows whose id holds this
    #[arg(long)]
    skip: Vec<String>,
    /// Run the scaling rows instead: costs as sizes and threads grow, and a restricted host
    #[arg(long)]
    scaling: bool,
    /// Run the rows that swap a paged cache's blocks instead
    #[arg(long, conflicts_with = "scaling")]
    swaps: bool,
    /// Run the rows that iterate over, convert, shard and save a model instead
    #[arg(long, conflicts_with_all = ["scaling", "swaps"])]
    loading: bool,
    /// Run nothing, and print the users' tables from these files of `--json`
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["scaling", "swaps", "loading", "json"])]
    tables: Vec<PathBuf>,
    /// The device
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Where the 7 GB checkpoint is written, and left for the next run
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    folder: PathBuf,
    /// The largest transfer, in MiB. The other sizes follow it
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u16).range(1..=1024))]
    max_mib: u16,
    /// Run only the Python peers whose name holds this. `none` runs no Python
    #[arg(long)]
    peer: Vec<String>,
    /// The Python that has the peers
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// Give each row this many times its usual time
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    patience: u32,
    /// Write the results as JSON, after each row
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a chart of the ratios, after each row or from the files of `--tables`
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// This process is the restricted child of another
    #[arg(long, hide = true)]
    restricted: Option<Restriction>,
    /// This process is a child that loads this checkpoint once
    #[arg(long, hide = true)]
    first_load: Option<PathBuf>,
}

impl Options {
    fn chosen<R: Copy>(&self, all: &[(&'static str, R)]) -> Result<Vec<(&'static str, R)>> {
        self.check_filters(&Vec::from_iter(all.iter().map(|row| row.0)))?;
        Ok(all.iter().copied().filter(|row| self.chooses(row.0)).collect())
    }

    fn chooses(&self, id: &str) -> bool {
        admits(&self.filters, id) && !self.skip.iter().any(|it| id.contains(it))
    }

    fn check_filters(&self, ids: &[&str]) -> Result<()> {
        if let Some(filter) = self.filters.iter().find(|it| !ids.iter().any(|id| id.contains(*it)))
        {
            let message = format!("no row matches {filter:?}: the rows are {}", ids.join(", "));
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(())
    }

    fn schedule(&self, row: Row) -> Schedule {
        let usual = row.schedule();
        Schedule {
            each_side: usual.each_side.saturating_mul(self.patience),
            in_all: usual.in_all.saturating_mul(self.patience),
            ..usual
        }
    }

    fn setup(&self) -> Result<Setup> {
        Setup::new(self.device.open()?, ByteSize::mib(self.max_mib.into()), self.folder.clone())
    }

    fn run(&self) -> Result<ExitCode> {
        if !self.tables.is_empty() {
            tables::print(self)?;
        } else if let Some(folder) = &self.first_load {
            first_load::serve(&self.device.open()?, folder)?;
        } else if let Some(restriction) = self.restricted {
            restriction.serve(&self.setup()?)?;
        } else {
            return self.measure(&self.setup()?);
        }
        Ok(ExitCode::SUCCESS)
    }

    fn measure(&self, setup: &Setup) -> Result<ExitCode> {
        let report = |group| Report::new(setup.ctx.info(), group);
        if self.scaling {
            report(Group::Scaling)
                .run(self, self.chosen(&Scaling::ALL)?, |row| row.run(setup, self))
        } else if self.swaps {
            report(Group::Swaps).run(self, self.chosen(&Swap::ALL)?, |row| row.run(setup, self))
        } else if self.loading {
            report(Group::Loading)
                .run(self, self.chosen(&Loading::ALL)?, |row| row.run(setup, self))
        } else {
            let rows = self.chosen(&Comparison::all())?;
            let peers = Peers::new(setup, self, &rows);
            report(Group::Peers).run(self, rows, |row| peers.compare(row))
        }
    }
}

/// Whether `name` holds one of `filters`, or there are none.
fn admits(filters: &[String], name: &str) -> bool {
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    options.device = options.device.resolve();
    options.run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
