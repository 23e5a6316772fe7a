//! Starting workers, giving them cases, and surviving their crashes.

use crate::case::Case;
use crate::protocol::{Ending, Reply, Request, WORKER_VARIABLE, send};
use crate::{CaseReport, Target, Verdict};
use gangway_core::{Error, ErrorKind, Result};
use std::io::{self, BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

const TIMEOUT_VARIABLE: &str = "GANGWAY_CONFORMANCE_TIMEOUT";

/// The id under which a shared worker's bad exit is reported, as it belongs to no one case.
const EXIT_ID: &str = "worker::exits_cleanly";

type Judgement = (Verdict, Option<String>);

/// Runs the cases of one target.
pub(crate) struct Supervisor {
    target: Target,
    shared: Option<Worker>,
    /// What every case gets, once the backend has failed to open.
    unopened: Option<Judgement>,
    opened: bool,
}

impl Supervisor {
    pub(crate) fn new(mut target: Target) -> Result<Self> {
        target.validate()?;
        if let Some(text) = env::var_os(TIMEOUT_VARIABLE) {
            let seconds = text.to_str().and_then(|text| text.parse().ok()).filter(|&s| s > 0);
            target.timeout = Duration::from_secs(seconds.ok_or_else(|| {
                let message = format!("{TIMEOUT_VARIABLE} is {text:?}, not a number of seconds");
                Error::new(ErrorKind::InvalidArgument, message)
            })?);
        }
        Ok(Self { target, shared: None, unopened: None, opened: false })
    }

    pub(crate) fn run(&mut self, id: &str, case: &Case) -> CaseReport {
        let start = Instant::now();
        let judgement = self.unopened.clone().unwrap_or_else(|| self.judge(id, case));
        let expected = self.target.expected_failures.get(id).filter(|_| self.unopened.is_none());
        let (outcome, reason) = match (judgement, expected) {
            ((Verdict::Failed, _), Some(why)) => (Verdict::ExpectedFailure, Some(why.clone())),
            ((Verdict::Passed, _), Some(why)) => {
                (Verdict::Failed, Some(format!("it passed, but is expected to fail: {why}")))
            }
            (judgement, _) => judgement,
        };
        CaseReport { id: id.into(), outcome, reason, duration: start.elapsed() }
    }

    /// Lets the shared worker exit, and reports it if that goes wrong.
    pub(crate) fn finish(&mut self) -> Option<CaseReport> {
        let start = Instant::now();
        let reason = Some(self.shared.take()?.exit().err()?);
        let (id, outcome) = (EXIT_ID.into(), Verdict::Failed);
        Some(CaseReport { id, outcome, reason, duration: start.elapsed() })
    }

    fn judge(&mut self, id: &str, case: &Case) -> Judgement {
        self.attempt(id, case).unwrap_or_else(|reason| {
            (Verdict::Failed, Some(format!("{reason}\nthe rule: {}", case.rule)))
        })
    }

    fn attempt(&mut self, id: &str, case: &Case) -> Result<Judgement, String> {
        let running = if case.own_process { None } else { self.shared.take() };
        let worker = running.map_or_else(|| Worker::start(&self.target), Ok);
        let mut worker = worker.map_err(|error| format!("cannot start a worker: {error}"))?;
        let (ending, spent) = match worker.ask(id)? {
            Reply::Ended { ending, spent } => (ending, spent),
            Reply::NotOpened { driver_missing, reason } => {
                return Ok(self.not_opened(driver_missing, reason));
            }
            Reply::Panic(message) => return Err(message),
        };
        self.opened = true;
        let judgement = match ending {
            Ending::Passed => Ok((Verdict::Passed, None)),
            Ending::Skipped(reason) => Ok((Verdict::Skipped, Some(reason))),
            Ending::Failed(reason) => Err(reason),
            Ending::Panicked => Err(worker.last_panics().join("\n")),
        };
        if case.own_process {
            return judgement.and_then(|judgement| worker.exit().map(|()| judgement));
        }
        self.shared = (!spent).then_some(worker);
        judgement
    }

    fn not_opened(&mut self, driver_missing: bool, reason: String) -> Judgement {
        let required = env::var("GANGWAY_REQUIRE").is_ok_and(|list| self.target.is_in(&list));
        let (verdict, reason) = match (driver_missing && !self.opened, required) {
            (true, false) => (Verdict::Skipped, reason),
            (true, true) => (Verdict::Failed, format!("GANGWAY_REQUIRE names it, but: {reason}")),
            (false, _) => (Verdict::Failed, format!("the backend did not open: {reason}")),
        };
        // A backend that opened before may do so again.
        if !self.opened {
            self.unopened = Some((verdict, Some(reason.clone())));
        }
        (verdict, Some(reason))
    }
}

/// A running worker. Dropping it kills the process.
struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    timeout: Duration,
    panics: Vec<String>,
}

impl Worker {
    /// How often a silent worker is looked at. A process that the worker forked can keep the socket
    /// open after the worker has died.
    const POLL: Duration = Duration::from_millis(100);

    fn start(target: &Target) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Self::POLL))?;
        let child = Command::new(env::current_exe()?)
            .args(env::args_os().skip(1))
            .envs(target.envs.iter().cloned())
            .env(WORKER_VARIABLE, &target.name)
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .spawn()?;
        Ok(Self {
            child,
            socket: BufReader::new(ours),
            timeout: target.timeout,
            panics: Vec::new(),
        })
    }

    /// Has the worker run a case. An error says how the worker was lost.
    fn ask(&mut self, id: &str) -> Result<Reply, String> {
        self.panics.clear();
        let start = Instant::now();
        // If the worker is gone, reading finds that out.
        let _ = send(self.socket.get_ref(), &Request { id: id.into() });
        match self.receive(start) {
            Some(reply) => Ok(reply),
            None => Err(self.describe_loss(start, "during the case")),
        }
    }

    fn exit(mut self) -> Result<(), String> {
        self.panics.clear();
        let start = Instant::now();
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        while self.receive(start).is_some() {}
        match self.wait(start) {
            Some(status) if status.success() => Ok(()),
            _ => Err(self.describe_loss(start, "while exiting")),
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
    fn last_panics(&self) -> &[String] {
        &self.panics[self.panics.len().saturating_sub(3)..]
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
