//! A worker, as its supervisor sees it: a process that can crash or hang.

use crate::Target;
use crate::output::Output;
use crate::protocol::{Reply, Request, WORKER_VARIABLE, send};
use regex::bytes::Regex;
use std::io::{self, BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

/// A running worker. Dropping it kills the process.
pub(crate) struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    timeout: Duration,
    panics: Vec<String>,
    /// With no pattern to look for, the worker writes straight to standard error.
    output: Option<Arc<Output>>,
}

impl Worker {
    /// How often a silent worker is looked at. A process that the worker forked can keep the socket
    /// open after the worker has died.
    const POLL: Duration = Duration::from_millis(100);

    pub(crate) fn start(target: &Target, patterns: &[Regex]) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Self::POLL))?;
        let mut command = Command::new(env::current_exe()?);
        command
            .args(env::args_os().skip(1))
            .envs(target.envs.iter().cloned())
            .env(WORKER_VARIABLE, &target.name)
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr());
        let mut output = None;
        if !patterns.is_empty() {
            let (watched, pipe) = Output::watch(patterns)?;
            command.stdout(pipe.try_clone()?).stderr(pipe);
            output = Some(watched);
        }
        let (child, socket) = (command.spawn()?, BufReader::new(ours));
        Ok(Self { child, socket, timeout: target.timeout, panics: Vec::new(), output })
    }

    /// An error says how the worker was lost.
    pub(crate) fn ask(&mut self, request: &Request) -> Result<Reply, String> {
        self.panics.clear();
        let start = Instant::now();
        // If the worker is gone, reading finds that out.
        let _ = send(self.socket.get_ref(), request);
        let when = match request {
            Request::Open => "while opening the backend",
            Request::Run(_) => "during the case",
        };
        self.receive(start).ok_or_else(|| self.describe_loss(start, when))
    }

    pub(crate) fn exit(&mut self) -> Result<(), String> {
        self.panics.clear();
        let start = Instant::now();
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        while self.receive(start).is_some() {}
        match self.wait(start) {
            Some(status) if status.success() => Ok(()),
            _ => Err(self.describe_loss(start, "while exiting")),
        }
    }

    /// Fails `result` if the worker has printed a pattern since the last call. Its own error is first.
    pub(crate) fn check_output<T>(&self, result: Result<T, String>) -> Result<T, String> {
        match (result, self.output.as_ref().and_then(|output| output.take_matches())) {
            (result, None) => result,
            (Ok(_), Some(printed)) => Err(printed),
            (Err(reason), Some(printed)) => Err(format!("{reason}\n{printed}")),
        }
    }

    /// The next reply other than a panic, unless the worker dies or its time runs out.
    fn receive(&mut self, start: Instant) -> Option<Reply> {
        let mut line = Vec::new();
        let mut alive = true;
        while start.elapsed() < self.timeout {
            match self.socket.read_until(b'\n', &mut line) {
                Ok(_) => match serde_json::from_slice(&std::mem::take(&mut line)).ok()? {
                    Reply::Panic(message) => self.panics.push(message),
                    reply => return Some(reply),
                },
                // One more read after the worker's death collects the replies that it sent last.
                Err(error) if alive && error.kind() == io::ErrorKind::WouldBlock => {
                    alive = matches!(self.child.try_wait(), Ok(None));
                }
                Err(_) => break,
            }
        }
        None
    }

    fn wait(&mut self, start: Instant) -> Option<ExitStatus> {
        loop {
            let status = self.child.try_wait().ok()?;
            if status.is_some() || start.elapsed() >= self.timeout {
                return status;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn describe_loss(&mut self, start: Instant, when: &str) -> String {
        let loss = match self.wait(start) {
            Some(status) => format!("the worker crashed {when} ({status})"),
            None => format!("the worker hung {when}, and was killed after {:?}", self.timeout),
        };
        [&[loss], self.last_panics()].concat().join("\n")
    }

    /// A case can panic on purpose many times, and a thread's panic is followed by its joiner's.
    pub(crate) fn last_panics(&self) -> &[String] {
        &self.panics[self.panics.len().saturating_sub(3)..]
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        // Its last words reach the user even if this program ends next.
        _ = self.check_output(Ok(()));
    }
}
