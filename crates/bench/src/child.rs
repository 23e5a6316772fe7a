//! Running this program again, to measure in a process of its own.

use crate::Options;
use gangway::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::process::{Command, Stdio};
use std::{env, io};

/// This program, on the same device.
pub(crate) fn command(options: &Options) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["--device", &options.device.to_string()]).stderr(Stdio::inherit());
    Ok(command)
}

/// Runs the child to its end, and reads its [`answer`].
pub(crate) fn ask<T: DeserializeOwned>(command: &mut Command) -> Result<T> {
    let output = command.output()?;
    let answer = serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success());
    answer.ok_or_else(|| Error::new(ErrorKind::Io, format!("the child ended, {}", output.status)))
}

pub(crate) fn answer(value: &impl Serialize) -> Result<()> {
    Ok(serde_json::to_writer(io::stdout(), value).map_err(io::Error::from)?)
}
