//! `gangway support-table`.

use crate::output::{in_file, print};
use gangway::Result;
use gangway_conformance::{Report, feature_table, support_table};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Debug, clap::Args)]
pub(crate) struct SupportTable {
    /// What `gangway conform --json` printed, one file for each column
    #[arg(value_name = "REPORT", required = true)]
    reports: Vec<PathBuf>,
    /// Print which features each backend has natively, by fallback or not at all
    #[arg(long)]
    features: bool,
}

impl SupportTable {
    pub(crate) fn run(self) -> Result<()> {
        let reports = self.reports.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        let table = if self.features { feature_table } else { support_table };
        print(table(&reports).trim_end())
    }
}

fn read(path: &Path) -> Result<Report> {
    Report::from_json(&fs::read_to_string(path).map_err(in_file(path))?).map_err(in_file(path))
}
