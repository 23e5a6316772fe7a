//! `gangway conform`.

use crate::DeviceOption;
use crate::output::{fail, in_file, print, print_json};
use gangway::Result;
use gangway_conformance::{Target, serve_if_worker};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub(crate) struct Conform {
    #[command(flatten)]
    device: DeviceOption,
    /// Run only the cases whose id contains one of these, such as `pinned_fill::`
    filters: Vec<String>,
    /// Print JSON alone on standard output
    #[arg(long)]
    json: bool,
    /// Also write a JUnit report to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Conform {
    pub(crate) fn run(self) -> Result<ExitCode> {
        // Loading a driver can change the environment, and workers must see the same devices.
        let environment = std::env::vars_os();
        let device = self.device.name.resolve();
        let target = Target::new(device.to_string(), {
            let device = device.clone();
            move || device.open_backend()
        })
        .envs(environment);
        serve_if_worker(std::slice::from_ref(&target));
        // The suite would skip every case of a missing device, which reads as success.
        device.open_backend()?;
        // The file is created first, so that a bad path fails before the suite runs.
        let junit = self.junit.as_deref();
        let junit =
            junit.map(|path| File::create(path).map(|file| (file, path)).map_err(in_file(path)));
        let junit = junit.transpose()?;

        let filters: Vec<_> = self.filters.iter().map(String::as_str).collect();
        let report = target.check(&filters, |case| {
            if !self.json {
                // If standard output fails, printing the summary below reports the error.
                _ = print(case);
            }
        })?;
        if let Some((mut file, path)) = junit {
            file.write_all(report.to_junit().as_bytes()).map_err(in_file(path))?;
        }
        if self.json { print_json(&report) } else { print(report.summary()) }?;
        Ok(if report.has_failures() { fail(report.summary()) } else { ExitCode::SUCCESS })
    }
}
