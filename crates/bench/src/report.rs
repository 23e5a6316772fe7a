//! The results: a Markdown table as rows finish, JSON, and a chart.

use crate::goal::{Outcome, Verdict};
use crate::{Options, chart};
use gangway::{DeviceInfo, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;
use std::{fs, io, slice, thread};

/// Of the JSON.
const VERSION: u32 = 1;

/// The rows that one run chooses from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Group {
    Peers,
    Loading,
    Swaps,
    Scaling,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    version: u32,
    pub(crate) group: Group,
    device: String,
    cores: usize,
    pub(crate) rows: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) id: String,
    /// What the row cost to run, set-up included.
    wall_seconds: f64,
    #[serde(flatten)]
    pub(crate) outcome: Outcome,
}

impl Report {
    pub(crate) fn new(info: &DeviceInfo, group: Group) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let device = format!("{} ({info})", info.name);
        Self { version: VERSION, group, device, cores, rows: Vec::new() }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || {
            let report: Self = serde_json::from_slice(&fs::read(path)?).map_err(io::Error::from)?;
            if report.version != VERSION {
                let message =
                    format!("the results are of version {}, not {VERSION}", report.version);
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Ok(report)
        };
        read().map_err(|error| error.context(path.display()))
    }

    pub(crate) fn machine(&self) -> String {
        format!("{}, {} cores", self.device, self.cores)
    }

    /// Runs `rows`, and reports each as it finishes.
    pub(crate) fn run<R>(
        mut self,
        options: &Options,
        rows: Vec<(&str, R)>,
        run: impl Fn(R) -> Result<Outcome>,
    ) -> Result<ExitCode> {
        self.begin();
        for (id, row) in rows {
            self.add(id, || run(row));
            if let Some(path) = &options.json {
                write(path, &serde_json::to_string_pretty(&self).map_err(io::Error::from)?)?;
            }
            if let Some(path) = &options.svg {
                write(path, &chart::draw(slice::from_ref(&self)))?;
            }
        }
        Ok(self.end())
    }

    fn begin(&self) {
        println!("{}\n", self.machine());
        println!("| Work | Gangway | Against | Its figure | Ratio | Target | |");
        println!("|---|--:|---|--:|--:|--:|---|");
    }

    /// Runs a row, whose failure is recorded and ends nothing. The details go to standard error.
    fn add(&mut self, id: &str, run: impl FnOnce() -> Result<Outcome>) {
        let start = Instant::now();
        let outcome = Error::catch_panic(id, run).unwrap_or_else(|error| {
            Outcome::new(id.into(), None, vec![("Gangway", Err(error))], &[])
        });
        let entry = Entry { id: id.into(), wall_seconds: start.elapsed().as_secs_f64(), outcome };
        entry.print();
        self.rows.push(entry);
    }

    fn end(&self) -> ExitCode {
        let scores = || self.rows.iter().flat_map(|row| &row.outcome.scores);
        let [met, missed, unmeasured] = [Verdict::Met, Verdict::Missed, Verdict::Unmeasured]
            .map(|verdict| scores().filter(|score| score.verdict == verdict).count());
        let failed = self.rows.iter().filter(|row| row.outcome.failed).count();
        println!("\n{met} met, {missed} missed, {unmeasured} unmeasured; {failed} rows failed");
        if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(|error| Error::from(error).context(path.display()))
}

impl Entry {
    fn print(&self) {
        let Self { id, wall_seconds, outcome } = self;
        let (work, ours) = (&outcome.work, outcome.our_figure().unwrap_or("-".into()));
        for score in &outcome.scores {
            let (against, target) = (&score.against, score.target);
            let theirs = outcome.figure(against).unwrap_or("-".into());
            let ratio = score.value.map_or("-".into(), |value| target.describe(value, 3));
            let verdict = match score.verdict {
                Verdict::Met => "met",
                Verdict::Missed => "**missed**",
                Verdict::Reported => "",
                Verdict::Unmeasured if outcome.failed => "**failed**",
                Verdict::Unmeasured => "unmeasured",
            };
            println!(
                "| {work:<50} | {ours:>22} | {against:<22} | {theirs:>22} | {ratio:>13} | {:>9} | {verdict} |",
                target.to_string()
            );
        }
        let sides = outcome.sides.iter().map(|side| match outcome.figure(&side.name) {
            Some(figure) => format!("{} {figure}, n={}", side.name, side.rounds),
            None => format!("{}: {}", side.name, side.problem.as_deref().unwrap_or_default()),
        });
        eprintln!("    {id}, {wall_seconds:.1} s: {}", sides.collect::<Vec<_>>().join("; "));
    }
}
