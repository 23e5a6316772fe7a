//! The driver's life in a process: its start, its reports, and its last checks.

use crate::Settings;
use crate::driver::Driver;
use crate::status::Failure;
use clap::Parser;
use gangway_sim::Options;
use gangway_sim::raw::System;
use parking_lot::Mutex;
use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

/// Names the file that a process makes when it has a finding. The driver works only if this is set.
pub const FINDINGS_VARIABLE: &str = "GANGWAY_CUDA_MOCK_FINDINGS";

/// The process that called `cuInit`, or 0.
static INITIALIZED_IN: AtomicU32 = AtomicU32::new(0);

pub(crate) struct Process {
    pub(crate) settings: Settings,
    pub(crate) system: System,
    pub(crate) driver: Mutex<Driver>,
    findings_file: PathBuf,
    has_findings: AtomicBool,
}

/// By this, a program can tell the mock from a real driver.
#[unsafe(no_mangle)]
extern "C" fn gangwayMockDriver() {}

/// Prints a line. Unlike `eprintln`, this does not panic when standard error is closed.
pub(crate) fn say(text: impl Display) {
    _ = std::io::stderr().write_all(format!("gangway-cuda-mock: {text}\n").as_bytes());
}

/// Prints a kernel's output through C's stream, so that it follows what the program has printed.
pub(crate) fn print(output: &str) {
    unsafe extern "C" {
        static mut stdout: *mut libc::FILE;
    }
    if !output.is_empty() {
        // SAFETY: the stream is the C library's own, and the text is this long.
        unsafe {
            libc::fwrite(output.as_ptr().cast(), 1, output.len(), stdout);
            libc::fflush(stdout);
        }
    }
}

pub(crate) fn mark_initialized() {
    INITIALIZED_IN.store(std::process::id(), Ordering::Relaxed);
}

pub(crate) enum Stage {
    Loaded,
    Initialized,
    /// This is a child of the process that initialised the driver, which may have held its locks.
    Forked,
}

pub(crate) fn stage() -> Stage {
    match INITIALIZED_IN.load(Ordering::Relaxed) {
        0 => Stage::Loaded,
        id if id == std::process::id() => Stage::Initialized,
        _ => Stage::Forked,
    }
}

impl Process {
    /// `None` if the driver cannot run, which has been said.
    pub(crate) fn get() -> Option<&'static Self> {
        static PROCESS: LazyLock<Option<Process>> =
            LazyLock::new(|| Process::start().map_err(say).ok());
        PROCESS.as_ref()
    }

    fn start() -> Result<Self, Box<dyn std::error::Error>> {
        let findings_file = std::env::var_os(FINDINGS_VARIABLE).ok_or(
            "this CUDA driver is a mock, and has devices only under the `gangway-cuda-mock` command",
        )?;
        let settings = Settings::try_parse_from(["gangway-cuda-mock"])?;
        Ok(Self {
            system: System::new(Options::new())?,
            driver: Mutex::new(Driver::new(&settings)),
            settings,
            findings_file: findings_file.into(),
            has_findings: AtomicBool::new(false),
        })
    }

    pub(crate) fn report(&self, finding: impl Display) {
        say(finding);
        if self.settings.exit_code != 0 && !self.has_findings.swap(true, Ordering::Relaxed) {
            // If the command has ended, only this process's own exit code is left to tell.
            _ = std::fs::write(&self.findings_file, [self.settings.exit_code]);
        }
    }

    /// Runs the work that nothing waited for, and looks for leaks.
    fn finish(&self) {
        // Another thread can be in a long call, which the program did not mean to wait for.
        let Some(driver) = self.driver.try_lock_for(Duration::from_secs(1)) else { return };
        if driver.fault.is_some() {
            return;
        }
        if let Err(Failure::Fault(finding)) = self.system.drain().map_err(Failure::from) {
            self.report(finding);
        } else if self.settings.leaks {
            driver.leaks().for_each(|leak| self.report(format_args!("leak: {leak}")));
        }
    }
}

/// This runs after the program's own exit handlers, which may still release things.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

extern "C" fn at_exit() {
    let Some(process) = matches!(stage(), Stage::Initialized).then(Process::get).flatten() else {
        return;
    };
    process.finish();
    if process.has_findings.load(Ordering::Relaxed) {
        // SAFETY: null flushes every C stream, and the process is exiting anyway.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(process.settings.exit_code.into());
        }
    }
}
