//! Starting workers, giving them cases, and surviving their crashes.

use crate::case::{self, Case};
use crate::cases::order;
use crate::process::Worker;
use crate::protocol::{Ending, Reply, Request};
use crate::{CaseReport, FirstCause, Target, Verdict, output};
use gangway_core::{Error, ErrorKind, Result};
use regex::bytes::Regex;
use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

const TIMEOUT_VARIABLE: &str = "GANGWAY_CONFORMANCE_TIMEOUT";

/// The ids under which a worker's start and a shared worker's exit are reported if they go wrong, as
/// they belong to no one case.
const OPEN_ID: &str = "worker::opens_cleanly";
const EXIT_ID: &str = "worker::exits_cleanly";

/// Whether a report can have an entry with this id.
pub(crate) fn is_known_id(id: &str) -> bool {
    case::find(id).is_some() || [OPEN_ID, EXIT_ID].contains(&id)
}

type Judgement = (Verdict, Option<String>);

/// Runs the cases of one target.
pub(crate) struct Supervisor {
    target: Target,
    shared: Option<Worker>,
    /// What every case gets, once the backend has failed to open.
    unopened: Option<Judgement>,
    patterns: Vec<Regex>,
    /// The first pattern that a worker printed while it opened the backend.
    opening_output: Option<String>,
    /// Known once the backend has opened.
    pub(crate) capabilities: Option<BTreeMap<String, bool>>,
    pub(crate) first_cause: Option<FirstCause>,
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
        let patterns = target.stderr_patterns.iter().map(|pattern| output::compile(pattern));
        let patterns = patterns.collect::<Result<_>>()?;
        target.shelf.prepare()?;
        let (shared, unopened, opening_output, capabilities, first_cause) = Default::default();
        Ok(Self { target, shared, unopened, patterns, opening_output, capabilities, first_cause })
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
            (judgement @ (Verdict::Failed, _), None) => {
                let is_open = self.capabilities.is_some();
                let part = if is_open { order::part(id, case) } else { Some(order::OPENING) };
                let cause = || FirstCause { id: id.into(), part: part.map(Into::into) };
                self.first_cause.get_or_insert_with(cause);
                judgement
            }
            (judgement, _) => judgement,
        };
        CaseReport { id: id.into(), outcome, reason, duration: start.elapsed() }
    }

    /// Lets the shared worker exit, and reports what went wrong outside the cases.
    ///
    /// What goes wrong at exit depends on the cases that ran, so here an expected failure may pass.
    pub(crate) fn finish(&mut self) -> Vec<CaseReport> {
        let start = Instant::now();
        let exit = self.shared.take().and_then(|mut worker| {
            let exit = worker.exit();
            worker.check_output(exit).err()
        });
        let report = |(id, reason, duration): (&str, Option<String>, Duration)| {
            let (outcome, reason) = match (reason?, self.target.expected_failures.get(id)) {
                (_, Some(why)) => (Verdict::ExpectedFailure, why.clone()),
                (reason, None) => (Verdict::Failed, reason),
            };
            Some(CaseReport { id: id.into(), outcome, reason: Some(reason), duration })
        };
        let opening = (OPEN_ID, self.opening_output.take(), Duration::ZERO);
        [opening, (EXIT_ID, exit, start.elapsed())].into_iter().filter_map(report).collect()
    }

    fn judge(&mut self, id: &str, case: &Case) -> Judgement {
        self.attempt(id, case).unwrap_or_else(|reason| {
            (Verdict::Failed, Some(format!("{reason}\nthe rule: {}", case.rule)))
        })
    }

    fn attempt(&mut self, id: &str, case: &Case) -> Result<Judgement, String> {
        let mut worker = match self.shared.take_if(|_| !case.own_process) {
            Some(worker) => worker,
            None => {
                let mut worker = Worker::start(&self.target, &self.patterns)
                    .map_err(|error| format!("cannot start a worker: {error}"))?;
                match worker.ask(&Request::Open) {
                    Ok(Reply::Opened(capabilities)) => self.capabilities = Some(capabilities),
                    other => return self.not_served(&worker, other),
                }
                let printed = worker.check_output(Ok(())).err();
                self.opening_output = self.opening_output.take().or(printed);
                worker
            }
        };
        let (ending, spent) = match worker.ask(&Request::Run(id.into())) {
            Ok(Reply::Ended { ending, spent }) => (ending, spent),
            other => return self.not_served(&worker, other),
        };
        let mut judgement = match ending {
            Ending::Passed => Ok((Verdict::Passed, None)),
            Ending::Skipped(reason) => Ok((Verdict::Skipped, Some(reason))),
            Ending::Failed(reason) => Err(reason),
            Ending::Panicked => Err(worker.last_panics().join("\n")),
        };
        if case.own_process {
            judgement = judgement.and_then(|judgement| worker.exit().map(|()| judgement));
            return worker.check_output(judgement);
        }
        judgement = worker.check_output(judgement);
        self.shared = (!spent).then_some(worker);
        judgement
    }

    /// Judges a case whose worker did not do as it was asked.
    fn not_served(
        &mut self,
        worker: &Worker,
        reply: Result<Reply, String>,
    ) -> Result<Judgement, String> {
        match reply {
            Ok(Reply::NotOpened { driver_missing, reason }) => {
                Ok(self.not_opened(driver_missing, reason))
            }
            Ok(_) => Err("the worker answered out of turn".into()),
            Err(loss) => worker.check_output(Err(loss)),
        }
    }

    fn not_opened(&mut self, driver_missing: bool, reason: String) -> Judgement {
        let has_opened = self.capabilities.is_some();
        let required = env::var("GANGWAY_REQUIRE").is_ok_and(|list| self.target.is_in(&list));
        let (verdict, reason) = match (driver_missing && !has_opened, required) {
            (true, false) => (Verdict::Skipped, reason),
            (true, true) => (Verdict::Failed, format!("GANGWAY_REQUIRE names it, but: {reason}")),
            (false, _) => (Verdict::Failed, format!("the backend did not open: {reason}")),
        };
        // A backend that opened before may do so again.
        if !has_opened {
            self.unopened = Some((verdict, Some(reason.clone())));
        }
        (verdict, Some(reason))
    }
}
