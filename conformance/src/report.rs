//! The results of a run, as text, JSON and JUnit.

use gangway_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

/// How one case came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The backend keeps the rule.
    Passed,
    /// It broke the rule, crashed or hung, or it passed a case that was expected to fail.
    Failed,
    /// It lacks the driver, a capability, a kernel or the room that the case needs.
    Skipped,
    /// It failed, as its author said it would.
    ExpectedFailure,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::ExpectedFailure => "expected failure",
        })
    }
}

/// The result of one case. It displays as one entry of the text report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CaseReport {
    /// `area::name`.
    pub id: String,
    /// How it came out.
    pub outcome: Verdict,
    /// Why, unless it passed.
    pub reason: Option<String>,
    /// How long it took. JSON leaves this out, so that equal results are equal files.
    #[serde(skip)]
    pub duration: Duration,
}

impl fmt::Display for CaseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<7} {}", self.outcome, self.id)?;
        self.reason
            .iter()
            .flat_map(|reason| reason.lines())
            .try_for_each(|line| write!(f, "\n        {line}"))
    }
}

/// The failure to mend first. Cases run after those that they rely on, so it may explain the rest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FirstCause {
    /// The first case in which the backend broke a rule, other than as expected.
    pub id: String,
    /// The part of the backend that the case tests, such as `events`, if it tests just one.
    pub part: Option<String>,
}

impl fmt::Display for FirstCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.part {
            Some(part) => write!(f, "likely first cause: {part} (`{}`)", self.id),
            None => write!(f, "likely first cause: `{}`", self.id),
        }
    }
}

/// The results of one target. It displays as the text report: each case, then the
/// [summary](Self::summary).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The target's name.
    pub device: String,
    /// The cases, in the order run.
    pub cases: Vec<CaseReport>,
    /// The name of each capability that the suite knew, and whether the backend claims it. It is
    /// `None` if the backend did not open, and in a report from Gangway 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<BTreeMap<String, bool>>,
    /// It is `None` if the backend broke no case's rule, and in a report from Gangway 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_cause: Option<FirstCause>,
}

impl Report {
    /// How many cases came out as `verdict`.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.cases.iter().filter(|case| case.outcome == verdict).count()
    }

    /// Whether any case failed.
    pub fn has_failures(&self) -> bool {
        self.count(Verdict::Failed) > 0
    }

    /// The counts and any [first cause](Self::first_cause), in one line.
    pub fn summary(&self) -> String {
        let cause = self.first_cause.as_ref().map(|cause| format!("; {cause}"));
        format!(
            "{}: {} passed, {} failed, {} skipped, {} expected to fail{}",
            self.device,
            self.count(Verdict::Passed),
            self.count(Verdict::Failed),
            self.count(Verdict::Skipped),
            self.count(Verdict::ExpectedFailure),
            cause.unwrap_or_default(),
        )
    }

    /// Writes `{"device", "cases": [{"id", "outcome", "reason"}]}`, with `"capabilities"` and
    /// `"first_cause"` where the report has them.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report holds only strings and lists")
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(|error| {
            Error::with_detail(ErrorKind::InvalidArgument, error)
                .context("not a conformance report")
        })
    }

    /// Writes JUnit XML, in which an expected failure counts as skipped.
    pub fn to_junit(&self) -> String {
        let device = escape(&self.device);
        let counts = format!(
            r#"tests="{}" failures="{}" errors="0" skipped="{}" time="{:.3}""#,
            self.cases.len(),
            self.count(Verdict::Failed),
            self.count(Verdict::Skipped) + self.count(Verdict::ExpectedFailure),
            self.cases.iter().map(|case| case.duration.as_secs_f64()).sum::<f64>(),
        );
        let cases: String = self.cases.iter().map(|case| junit_case(&device, case)).collect();
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  \
             <testsuite name=\"{device}\" {counts}>\n{cases}  </testsuite>\n</testsuites>\n"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cases.iter().try_for_each(|case| writeln!(f, "{case}"))?;
        f.write_str(&self.summary())
    }
}

fn junit_case(device: &str, case: &CaseReport) -> String {
    let reason = escape(case.reason.as_deref().unwrap_or_default());
    let body = match case.outcome {
        Verdict::Passed => String::new(),
        Verdict::Failed => format!(r#"<failure message="{reason}">{reason}</failure>"#),
        Verdict::Skipped => format!(r#"<skipped message="{reason}"/>"#),
        Verdict::ExpectedFailure => format!(r#"<skipped message="expected failure: {reason}"/>"#),
    };
    let (id, time) = (escape(&case.id), case.duration.as_secs_f64());
    format!(
        "    <testcase classname=\"{device}\" name=\"{id}\" time=\"{time:.3}\">{body}</testcase>\n"
    )
}

fn escape(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '<' | '>' | '&' | '"' | '\n' | '\r' | '\t' => format!("&#{};", u32::from(letter)),
        // XML cannot hold these even as references.
        '\0'..' ' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER.into(),
        _ => letter.into(),
    });
    escaped.collect()
}
