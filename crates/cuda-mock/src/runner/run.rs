//! Starting the program, and telling how it ended.

use crate::library;
use clap::{CommandFactory, FromArgMatches};
use gangway_cuda_mock::{FINDINGS_VARIABLE, Settings};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

/// Runs a program on a mock CUDA driver, which does its GPU work on the CPU and checks it.
///
/// A bug that the driver finds, in the program or in any process that it starts, is printed and fails
/// this command.
#[derive(clap::Parser)]
#[command(name = "gangway-cuda-mock", version)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// The program and its arguments, such as `cargo test`
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{} is missing: it is built with this command, and must stay beside it", .0.display())]
    NoLibrary(PathBuf),
    #[error("the driver's library is damaged: {0}")]
    BadLibrary(#[from] object::Error),
    #[error("cannot set the driver up in a temporary folder: {0}")]
    Setup(#[from] io::Error),
    #[error("the temporary folder cannot be in a search path: {0}")]
    SearchPath(#[from] std::env::JoinPathsError),
    #[error("cannot run `{}`: {}", .0.display(), .1)]
    Program(OsString, io::Error),
}

/// Gives the code to exit with.
pub(crate) fn run() -> Result<u8, Error> {
    let definition = Arguments::command();
    let matches = definition.clone().get_matches();
    let Arguments { settings, command } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|it| it.exit());

    let folder = tempfile::Builder::new().prefix("gangway-cuda-mock-").tempdir()?;
    library::install(folder.path(), settings.driver)?;
    let findings = folder.path().join("findings");
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).env(FINDINGS_VARIABLE, &findings);
    // The second is for a program that is built under this command, and links the driver.
    for variable in ["LD_LIBRARY_PATH", "LIBRARY_PATH"] {
        program.env(variable, search_path(folder.path(), variable)?);
    }
    for option in definition.get_arguments() {
        let value = matches.get_raw(option.get_id().as_str()).and_then(|mut values| values.next());
        program.envs(option.get_env().zip(value));
    }

    let status =
        wait_for(&mut program).map_err(|error| Error::Program(command[0].clone(), error))?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    match std::fs::read(findings) {
        Ok(asked) if code == 0 => {
            eprintln!(
                "gangway-cuda-mock: the program succeeded, but one of its processes had a finding"
            );
            Ok(asked.first().copied().unwrap_or(1))
        }
        _ => Ok(code),
    }
}

/// The folders of `variable`, with `first` before them.
fn search_path(first: &Path, variable: &str) -> Result<OsString, Error> {
    let others = std::env::var_os(variable).unwrap_or_default();
    let others = std::env::split_paths(&others).filter(|_| !others.is_empty());
    Ok(std::env::join_paths([first.into()].into_iter().chain(others))?)
}

/// Runs the program to its end, and outlives it so that the folder is removed.
fn wait_for(program: &mut Command) -> io::Result<ExitStatus> {
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut child = program.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for signal in signals.wait().filter(|&signal| signal != SIGCHLD) {
            // SAFETY: the child has not been waited for, so the number is still its own.
            unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        }
    }
}
