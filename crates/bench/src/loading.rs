//! Loading the way an engine does, and saving, beside a plain load and Python's libraries.

mod copies;
mod plans;
mod saving;

use crate::comparison::{LOADERS, WARM_LOADERS};
use crate::driver::Driver;
use crate::goal::Target::{Speed, Time};
use crate::goal::{Goal, Outcome, Side};
use crate::python::Python;
use crate::{Options, admits};
use copies::Format;
use gangway::params::Durability;
use gangway::{ByteSize, Result};
use gangway_workloads::{RandomCheckpoint, Row, Schedule, Setup};
use std::path::Path;
use std::time::Duration;

const PLAIN: &str = "plain load";
/// At full size.
const SMALL_TENSORS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Loading {
    Iterate,
    Convert,
    Rank,
    Format(Format),
    Small,
    Save(Durability),
}

impl Loading {
    pub(crate) const ALL: [(&str, Self); 8] = [
        ("iterate", Self::Iterate),
        ("convert", Self::Convert),
        ("rank", Self::Rank),
        ("format-pytorch", Self::Format(Format::PyTorch)),
        ("format-gguf", Self::Format(Format::Gguf)),
        ("small", Self::Small),
        ("save-cached", Self::Save(Durability::PageCache)),
        ("save-synced", Self::Save(Durability::Disk)),
    ];

    /// Names, with their keys in `peers.py`.
    fn python_peers(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Rank => &[
                ("safetensors get_slice", "slices device"),
                ("safetensors get_slice, by way of the host", "slices host"),
            ],
            Self::Small => WARM_LOADERS,
            Self::Save(Durability::Disk) => &[("safetensors save_file and fsync", "save synced")],
            Self::Save(_) => &[("safetensors save_file", "save cached")],
            _ => &[],
        }
    }

    fn goals(self) -> &'static [Goal] {
        match self {
            Self::Iterate | Self::Convert => &[(&[PLAIN], Speed(0.85))],
            Self::Rank => &[(&[PLAIN], Time(0.333)), (&["safetensors"], Speed(3.0))],
            Self::Format(_) => &[(&[PLAIN], Speed(0.9))],
            Self::Small => &[(LOADERS, Speed(1.0))],
            Self::Save(_) => &[(&["safetensors"], Speed(2.0))],
        }
    }

    pub(crate) fn run(self, setup: &Setup, options: &Options) -> Result<Outcome> {
        setup.trim()?;
        let python = Python::new(&options.python, setup.ctx.info().ordinal);
        let has_gpu = Driver::open(setup.ctx.info()).map(drop);
        let peers = self.python_peers().iter().filter(|(name, _)| admits(&options.peer, name));
        if has_gpu.is_ok() && peers.clone().next().is_some() {
            python.start_early();
        }
        let python_sides = |folder: &Path| -> Result<Vec<Side<'_>>> {
            let tiny = setup.tiny_checkpoint()?;
            let side =
                |key| has_gpu.clone().and_then(|()| python.loader(key, folder, tiny.folder()));
            Ok(peers.clone().map(|&(name, key)| (name, side(key))).collect())
        };
        let schedule = |fewest_rounds, each_side, in_all| Schedule {
            fewest_rounds,
            each_side: Duration::from_secs(each_side) * options.patience,
            in_all: Duration::from_secs(in_all) * options.patience,
        };

        if let Self::Small = self {
            let count = SMALL_TENSORS / (ByteSize::gib(1).get() / setup.transfer.get());
            let small = RandomCheckpoint::of_small_tensors(&options.folder, count)?;
            small.cache()?;
            let mut sides = vec![("Gangway", Ok(small.workload(setup)))];
            sides.extend(python_sides(small.folder())?);
            let work = format!("Load {} tensors of 4 KiB", small.count());
            return Ok(Outcome::measure(work, None, sides, schedule(1, 2, 120), self.goals()));
        }

        let checkpoint = setup.checkpoint()?;
        checkpoint.cache()?;
        let size = format!("{:.2} GB", checkpoint.size().get() as f64 / 1e9);
        let (work, ours) = match self {
            Self::Iterate => (
                format!("Iterate over {size} within a budget of {}", setup.transfer),
                Ok(plans::iterate(setup, checkpoint)),
            ),
            Self::Convert => {
                (format!("Load {size} of bf16 as f16"), Ok(plans::convert(setup, checkpoint)))
            }
            Self::Format(format) => {
                (format!("Load {size} from {format}"), format.workload(setup, checkpoint))
            }
            Self::Save(durability) => (
                format!("Save {size} to the {}", saving::destination(durability)),
                saving::workload(setup, checkpoint, durability),
            ),
            _ => (format!("Load one rank of 8 from {size}"), Ok(plans::rank(setup, checkpoint))),
        };
        let mut sides = vec![("Gangway", ours)];
        if !matches!(self, Self::Save(_)) {
            sides.push((PLAIN, Row::LoadWarm.workload(setup)));
        }
        sides.extend(python_sides(checkpoint.folder())?);
        // The sides of a rank's row move different amounts, so it is told in times.
        let bytes = (!matches!(self, Self::Rank)).then(|| checkpoint.size().get());
        Ok(Outcome::measure(work, bytes, sides, schedule(2, 2, 90), self.goals()))
    }
}
