//! `gangway conform`.

use crate::DeviceOption;
use crate::output::{fail, in_file, print, print_json};
use gangway::Result;
use gangway_conformance::{Target, serve_if_worker};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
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
    /// Cases that are known to fail: `version 1`, then an id and a reason on each line
    #[arg(long, value_name = "FILE")]
    expected_failures: Option<PathBuf>,
    /// Fail a case that prints a line with this regular expression; can be repeated
    #[arg(long, value_name = "REGEX")]
    fail_on_stderr: Vec<String>,
    /// Load test kernels from the images in this folder, such as `gw_test_step.bin`
    #[arg(long, value_name = "DIR")]
    kernel_images: Option<PathBuf>,
    /// Write the source of each kernel that the cases load; `--device sim` loads them all
    #[arg(long, value_name = "DIR")]
    export_kernels: Option<PathBuf>,
}

impl Conform {
    pub(crate) fn run(self) -> Result<ExitCode> {
        // Loading a driver can change the environment, and workers must see the same devices.
        let environment = std::env::vars_os();
        let device = self.device.name.resolve();
        let mut target = Target::new(device.to_string(), {
            let device = device.clone();
            move || device.open_backend()
        })
        .envs(environment);
        if let Some(folder) = &self.kernel_images {
            // SAFETY: the user vouches for the images that they name, as for a plugin.
            target = unsafe { target.kernel_images(folder) };
        }
        if let Some(folder) = &self.export_kernels {
            target = target.export_kernels(folder);
        }
        serve_if_worker(std::slice::from_ref(&target));
        // Workers do not get this far, so the file is read once and can be a pipe.
        if let Some(file) = &self.expected_failures {
            target = target.expect_failures_in(file)?;
        }
        let target = self.fail_on_stderr.iter().fold(target, Target::fail_on_stderr);
        // The suite would skip every case of a missing device, which reads as success.
        with_stdout_as_stderr(|| device.open_backend().map(drop))?;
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

/// Runs `work` with standard output sent to standard error, so that what a driver prints is not
/// mixed into the report.
fn with_stdout_as_stderr(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let redirect = |to: BorrowedFd<'_>| {
        // SAFETY: a null stream stands for all of C's, and both descriptors are open.
        let status = unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::dup2(to.as_raw_fd(), libc::STDOUT_FILENO)
        };
        if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    let stdout = io::stdout().as_fd().try_clone_to_owned()?;
    redirect(io::stderr().as_fd())?;
    let result = work();
    redirect(stdout.as_fd())?;
    result
}
