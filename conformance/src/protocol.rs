//! What a supervisor and its worker say to each other: lines of JSON, over a socket that stands in
//! the place of the worker's standard input. The supervisor sends [`Request`]s, and closes its
//! side to make the worker exit.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;

/// Set in a worker, to the name of its target.
pub(crate) const WORKER_VARIABLE: &str = "GANGWAY_CONFORMANCE_WORKER";

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The first request. It is apart from the first case, which is not to blame for its output.
    Open,
    /// Runs the case with this id.
    Run(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// Some thread panicked. It is sent at once, since an abort may follow.
    Panic(String),
    /// The backend is open. It claims those of the named capabilities that are true.
    Opened(BTreeMap<String, bool>),
    /// The backend did not open, so no case can run.
    NotOpened { driver_missing: bool, reason: String },
    /// The case is over. After a device fault the worker is `spent`.
    Ended { ending: Ending, spent: bool },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Ending {
    Passed,
    Skipped(String),
    Failed(String),
    /// The case failed with the last [`Reply::Panic`].
    Panicked,
}

pub(crate) fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}
