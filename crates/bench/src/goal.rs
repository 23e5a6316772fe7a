//! Targets, and how measurements stand against them.

use gangway::{ErrorKind, Result};
use gangway_workloads::{Schedule, Timing, Workload, figure, figure_and_spread, measure};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A named way of doing a row's work, or the reason that there is none.
pub(crate) type Side<'a> = (&'a str, Result<Workload<'a>>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    /// Gangway is at least so many times as fast.
    Speed(f64),
    /// The ratio of speeds is reported, and has no target.
    AnySpeed,
    /// Gangway takes at most so many times as long.
    Time(f64),
    /// The memory in use grows by at most so many MiB.
    Growth(f64),
    /// Gangway reserves at most so many times as much memory.
    Memory(f64),
}

impl Target {
    fn verdict(self, value: f64) -> Verdict {
        match self {
            Self::AnySpeed => Verdict::Reported,
            Self::Speed(least) if value >= least => Verdict::Met,
            Self::Time(most) | Self::Growth(most) | Self::Memory(most) if value <= most => {
                Verdict::Met
            }
            _ => Verdict::Missed,
        }
    }

    pub(crate) fn describe(self, value: f64, decimals: usize) -> String {
        match self {
            Self::Speed(_) | Self::AnySpeed => format!("{value:.decimals$}x speed"),
            Self::Time(_) => format!("{value:.decimals$}x time"),
            Self::Growth(_) => format!("{value:.0} MiB"),
            Self::Memory(_) => format!("{value:.decimals$}x memory"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Speed(least) => write!(f, "≥ {least}x"),
            Self::AnySpeed => f.write_str("-"),
            Self::Time(most) | Self::Memory(most) => write!(f, "≤ {most}x"),
            Self::Growth(most) => write!(f, "≤ {most} MiB"),
        }
    }
}

/// A target against the fastest of the sides whose names start in one of these ways.
pub(crate) type Goal = (&'static [&'static str], Target);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Met,
    Missed,
    /// There is no target.
    Reported,
    /// One of the two figures is lacking.
    Unmeasured,
}

/// One side's figure, or why it has none.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Figure {
    pub(crate) name: String,
    pub(crate) seconds: Option<f64>,
    /// The lower and the upper quartile of its rounds, in seconds.
    pub(crate) quartiles: Option<[f64; 2]>,
    pub(crate) rounds: usize,
    pub(crate) problem: Option<String>,
}

/// How one goal came out.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Score {
    /// The name of a side, if the value is a ratio to one.
    pub(crate) against: String,
    /// In the target's terms.
    pub(crate) value: Option<f64>,
    pub(crate) target: Target,
    pub(crate) verdict: Verdict,
}

impl Score {
    pub(crate) fn new(against: &str, value: Option<f64>, target: Target) -> Self {
        let verdict = value.map_or(Verdict::Unmeasured, |value| target.verdict(value));
        Self { against: against.into(), value, target, verdict }
    }
}

/// All that is known of one row.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) work: String,
    pub(crate) bytes: Option<usize>,
    /// Gangway's is the first.
    pub(crate) sides: Vec<Figure>,
    pub(crate) scores: Vec<Score>,
    /// Gangway's side went wrong, which is more than being unsupported.
    pub(crate) failed: bool,
}

impl Outcome {
    /// Measures `sides`, of which Gangway's is the first.
    pub(crate) fn measure(
        work: String,
        bytes: Option<usize>,
        sides: Vec<Side<'_>>,
        schedule: Schedule,
        goals: &[Goal],
    ) -> Self {
        let (names, workloads): (Vec<_>, Vec<_>) = sides.into_iter().unzip();
        let timings = names.into_iter().zip(measure(workloads, schedule)).collect();
        Self::new(work, bytes, timings, goals)
    }

    pub(crate) fn new(
        work: String,
        bytes: Option<usize>,
        timings: Vec<(&str, Result<Timing>)>,
        goals: &[Goal],
    ) -> Self {
        let failed = timings[0].1.as_ref().is_err_and(|it| it.kind() != ErrorKind::Unsupported);
        let figure = |(name, timing): (&str, Result<Timing>)| Figure {
            name: name.into(),
            seconds: timing.as_ref().ok().map(|timing| timing.seconds),
            quartiles: timing.as_ref().ok().map(|timing| timing.quartiles),
            rounds: timing.as_ref().map_or(0, |timing| timing.rounds),
            problem: timing.err().map(|error| error.to_string()),
        };
        let sides: Vec<_> = timings.into_iter().map(figure).collect();
        let scores = goals.iter().map(|&goal| score(&sides, goal)).collect();
        Self { work, bytes, sides, scores, failed }
    }

    /// The median and the spread of the side called `name`, if it was measured.
    pub(crate) fn figure(&self, name: &str) -> Option<String> {
        let side = self.sides.iter().find(|side| side.name == name)?;
        Some(match side.rounds {
            1 => format!("{} (1 round)", figure(side.seconds?, self.bytes)),
            _ => figure_and_spread(side.seconds?, side.quartiles?, self.bytes),
        })
    }

    pub(crate) fn our_figure(&self) -> Option<String> {
        self.figure(&self.sides.first()?.name)
    }
}

fn score(sides: &[Figure], (peers, target): Goal) -> Score {
    let rivals = sides[1..].iter().filter(|it| peers.iter().any(|name| it.name.starts_with(name)));
    let timed = rivals.filter_map(|side| Some((&side.name, side.seconds?)));
    let Some((name, theirs)) = timed.min_by(|a, b| a.1.total_cmp(&b.1)) else {
        return Score::new(&peers.join(", "), None, target);
    };
    let ratio = |ours| if let Target::Time(_) = target { ours / theirs } else { theirs / ours };
    Score::new(name, sides[0].seconds.map(ratio), target)
}

#[cfg(test)]
mod tests {
    use super::*;
    use gangway::Error;
    use rstest::rstest;

    #[rstest]
    #[case((&["a"][..], Target::Speed(2.0)), "a, fast", Some(2.0), Verdict::Met)]
    #[case((&["a", "b"][..], Target::Speed(1.1)), "b", Some(0.5), Verdict::Missed)]
    #[case((&["b"][..], Target::Time(1.05)), "b", Some(2.0), Verdict::Missed)]
    #[case((&["b"][..], Target::AnySpeed), "b", Some(0.5), Verdict::Reported)]
    #[case((&["c"][..], Target::Time(9.0)), "c", None, Verdict::Unmeasured)]
    fn a_goal_is_scored_against_its_fastest_peer(
        #[case] goal: Goal,
        #[case] against: &str,
        #[case] value: Option<f64>,
        #[case] verdict: Verdict,
    ) {
        let took = |seconds| Ok(Timing { seconds, quartiles: [seconds; 2], rounds: 1 });
        let timings = vec![
            ("Gangway", took(2.0)),
            ("a, slow", took(8.0)),
            ("a, fast", took(4.0)),
            ("b", took(1.0)),
            ("c", Err(Error::unsupported("c"))),
        ];
        let score = &Outcome::new(String::new(), None, timings, &[goal]).scores[0];
        assert_eq!((&*score.against, score.value, score.verdict), (against, value, verdict));
    }
}
