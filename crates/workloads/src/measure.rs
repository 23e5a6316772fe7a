//! Timing several sides of one piece of work, in alternating rounds.

use gangway::{Error, ErrorKind, Result};
use std::time::{Duration, Instant};

/// Quick work is repeated until a round lasts this long, which drowns the clock and the last wait.
const SHORTEST_ROUND: Duration = Duration::from_millis(8);
const MOST_REPEATS: usize = 1 << 20;
const MOST_ROUNDS: usize = 15;

enum Request {
    Run(usize),
    Check,
}

/// One side's way of doing a piece of work, with a check of its result.
pub struct Workload<'a> {
    serve: Box<dyn FnMut(Request) -> Result<Duration> + 'a>,
    repeatable: bool,
}

impl<'a> Workload<'a> {
    /// `run` does the work so many times and says how long that took. `check` follows the last run.
    pub fn new<S: 'a>(
        mut state: S,
        mut run: impl FnMut(&mut S, usize) -> Result<Duration> + 'a,
        mut check: impl FnMut(&mut S) -> Result<()> + 'a,
    ) -> Self {
        let serve = move |request| match request {
            Request::Run(repeats) => run(&mut state, repeats),
            Request::Check => check(&mut state).map(|()| Duration::ZERO),
        };
        Self { serve: Box::new(serve), repeatable: true }
    }

    /// Like [`new`](Self::new), for work that is done once in a round.
    pub fn once<S: 'a>(
        state: S,
        mut run: impl FnMut(&mut S) -> Result<Duration> + 'a,
        check: impl FnMut(&mut S) -> Result<()> + 'a,
    ) -> Self {
        Self { repeatable: false, ..Self::new(state, move |state, _| run(state), check) }
    }

    /// Calls `prepare`, untimed, before each round.
    #[must_use]
    pub fn after(mut self, prepare: impl Fn() -> Result<()> + 'a) -> Self {
        let serve = move |request| {
            if let Request::Run(_) = request {
                prepare()?;
            }
            (self.serve)(request)
        };
        Self { serve: Box::new(serve), repeatable: self.repeatable }
    }

    /// Reports the time that `factor` times as much work would take at the same rate.
    #[must_use]
    pub fn scaled(mut self, factor: f64) -> Self {
        let serve = move |request| Ok((self.serve)(request)?.mul_f64(factor));
        Self { serve: Box::new(serve), repeatable: self.repeatable }
    }

    /// Gives each of `all` the same turn in a round, and reports the mean of their times.
    pub fn mean(all: Vec<Self>) -> Self {
        let repeatable = all.iter().all(|it| it.repeatable);
        let run = |all: &mut Vec<Self>, repeats| {
            let times = all.iter_mut().map(|it| it.serve(Request::Run(repeats)));
            Ok(times.sum::<Result<Duration>>()? / all.len() as u32)
        };
        let check = |all: &mut Vec<Self>| {
            all.iter_mut().try_for_each(|it| it.serve(Request::Check).map(drop))
        };
        Self { repeatable, ..Self::new(all, run, check) }
    }

    fn serve(&mut self, request: Request) -> Result<Duration> {
        Error::catch_panic("the workload", || (self.serve)(request))
    }
}

impl std::fmt::Debug for Workload<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workload").finish_non_exhaustive()
    }
}

/// How much time a measurement may take.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Rounds that a side gets however slow it is, the first included.
    pub fewest_rounds: usize,
    /// A side that has taken this long gets no further round.
    pub each_side: Duration,
    /// No round starts after this long, so a side can be left unmeasured.
    pub in_all: Duration,
}

impl Schedule {
    /// For work that takes well under a second.
    pub const BRIEF: Self =
        Self { fewest_rounds: 3, each_side: Duration::from_secs(1), in_all: Duration::MAX };
}

/// What was measured of one side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// The median time of the work, done once.
    pub seconds: f64,
    /// The lower and the upper quartile of that time.
    pub quartiles: [f64; 2],
    /// The rounds behind it. The first is a warm-up, and counts only if there was no other.
    pub rounds: usize,
}

struct Runner<'a> {
    workload: Workload<'a>,
    repeats: usize,
    spent: Duration,
    samples: Vec<f64>,
}

impl Runner<'_> {
    fn round(&mut self) -> Result<()> {
        let start = Instant::now();
        let mut took = self.workload.serve(Request::Run(self.repeats))?;
        // The second round finds the count, as the first pays for what happens only once.
        while self.workload.repeatable
            && self.samples.len() == 1
            && took < SHORTEST_ROUND
            && self.repeats < MOST_REPEATS
        {
            self.repeats *= if took * 8 < SHORTEST_ROUND { 8 } else { 2 };
            took = self.workload.serve(Request::Run(self.repeats))?;
        }
        self.samples.push(took.as_secs_f64() / self.repeats as f64);
        self.spent += start.elapsed();
        Ok(())
    }

    fn finish(mut self) -> Result<Timing> {
        if self.samples.is_empty() {
            return Err(Error::new(ErrorKind::Cancelled, "the row's time ran out before its turn"));
        }
        self.workload.serve(Request::Check)?;
        let warm_up = usize::from(self.samples.len() > 1);
        let samples = &mut self.samples[warm_up..];
        samples.sort_by(f64::total_cmp);
        let rounds = samples.len();
        let quantile = |share: f64| {
            let at = share * (rounds - 1) as f64;
            let (below, above) = (samples[at as usize], samples[at.ceil() as usize]);
            below + (above - below) * at.fract()
        };
        Ok(Timing { seconds: quantile(0.5), quartiles: [0.25, 0.75].map(quantile), rounds })
    }
}

/// Gives the sides a round each in turn, then checks their results. One's failure spares the rest.
pub fn measure<'a>(
    sides: impl IntoIterator<Item = Result<Workload<'a>>>,
    schedule: Schedule,
) -> Vec<Result<Timing>> {
    let runner =
        |workload| Runner { workload, repeats: 1, spent: Duration::ZERO, samples: Vec::new() };
    let mut sides: Vec<_> = sides.into_iter().map(|side| side.map(runner)).collect();
    let start = Instant::now();
    for round in 0..MOST_ROUNDS {
        for side in &mut sides {
            if let Ok(runner) = side
                && (round < schedule.fewest_rounds || runner.spent < schedule.each_side)
                && start.elapsed() < schedule.in_all
                && let Err(error) = runner.round()
            {
                *side = Err(error);
            }
        }
    }
    sides.into_iter().map(|side| side?.finish()).collect()
}

/// How long it takes to call `work` with each of `0..repeats`, and then `wait`.
#[inline]
pub fn timed(
    repeats: usize,
    work: impl FnMut(usize) -> Result<()>,
    wait: impl FnOnce() -> Result<()>,
) -> Result<Duration> {
    let start = Instant::now();
    (0..repeats).try_for_each(work)?;
    wait()?;
    Ok(start.elapsed())
}

/// Fails unless a result is what it should be.
pub fn expect_same<T: PartialEq>(found: &[T], expected: &[T]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
    Err(Error::new(ErrorKind::DeviceFault, format!("the result is wrong at element {at}")))
}

/// A rate if the work moves so many `bytes`, or else a time.
pub fn figure(seconds: f64, bytes: Option<usize>) -> String {
    let (numbers, unit) = numbers(seconds, [seconds], bytes);
    format!("{} {unit}", numbers[0])
}

/// A [`figure`], and after it the `quartiles` of its time in the same unit, the lesser first.
pub fn figure_and_spread(seconds: f64, mut quartiles: [f64; 2], bytes: Option<usize>) -> String {
    if bytes.is_some() {
        quartiles.reverse();
    }
    let ([low, high], _) = numbers(seconds, quartiles, bytes);
    format!("{} ({low}–{high})", figure(seconds, bytes))
}

/// Writes `times` in the unit, and with the decimals, that give `median` three digits.
fn numbers<const N: usize>(
    median: f64,
    times: [f64; N],
    bytes: Option<usize>,
) -> ([String; N], &'static str) {
    let (scale, unit) = match (bytes, median) {
        (Some(_), _) => (1e-9, "GB/s"),
        (_, ..1e-6) => (1e9, "ns"),
        (_, ..1e-3) => (1e6, "µs"),
        (_, ..1.0) => (1e3, "ms"),
        _ => (1.0, "s"),
    };
    let value = |seconds| bytes.map_or(seconds, |bytes| bytes as f64 / seconds) * scale;
    let decimals = usize::from(value(median) < 100.0) + usize::from(value(median) < 10.0);
    (times.map(|seconds| format!("{:.decimals$}", value(seconds))), unit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;
    use std::cell::RefCell;

    const FOUR_ROUNDS: Schedule =
        Schedule { fewest_rounds: 4, each_side: Duration::ZERO, in_all: Duration::MAX };

    #[test]
    fn sides_alternate_and_the_median_leaves_out_the_warm_up() {
        let order = &RefCell::new(String::new());
        let side = |name, seconds: [u64; 4]| {
            let run = move |rest: &mut std::array::IntoIter<u64, 4>| {
                order.borrow_mut().push(name);
                Ok(Duration::from_secs(rest.next().unwrap()))
            };
            Ok(Workload::once(seconds.into_iter(), run, |_| Ok(())))
        };
        let timings = measure([side('a', [90, 7, 1, 2]), side('b', [1, 5, 5, 6])], FOUR_ROUNDS);
        assert_eq!(*order.borrow(), "abababab");
        assert_eq!(
            *timings[0].as_ref().unwrap(),
            Timing { seconds: 2.0, quartiles: [1.5, 4.5], rounds: 3 }
        );
        assert_eq!(timings[1].as_ref().unwrap().seconds, 5.0);
    }

    #[test]
    fn a_wrong_result_or_a_panic_costs_only_that_side_its_figure() {
        let run = |(): &mut (), repeats| Ok(Duration::from_micros(repeats as u64));
        let sides = [
            Workload::new((), run, |()| expect_same(&[1, 2], &[1, 3])),
            Workload::new((), |(), _| panic!("broken"), |()| Ok(())),
            Workload::new((), run, |()| Ok(())),
        ];
        let timings = measure(sides.map(Ok), FOUR_ROUNDS);
        assert!(timings[0].as_ref().unwrap_err().to_string().contains("wrong at element 1"));
        assert!(timings[1].as_ref().unwrap_err().to_string().contains("broken"));
        assert_eq!(figure(timings[2].as_ref().unwrap().seconds * 2.0, None), "2.00 µs");
    }

    #[test]
    fn a_mean_times_and_checks_each_of_its_parts() {
        let part = |(seconds, found)| {
            let check = move |(): &mut ()| expect_same(&[found], &[0]);
            Workload::once((), move |()| Ok(Duration::from_secs(seconds)), check)
        };
        let mean = |parts: [(u64, u8); 3]| Ok(Workload::mean(parts.map(part).into()));
        let sides = [[(1, 0), (1, 0), (7, 0)], [(1, 0), (1, 0), (1, 9)]];
        let timings = measure(sides.map(mean), FOUR_ROUNDS);
        assert_eq!(timings[0].as_ref().unwrap().seconds, 3.0);
        assert!(timings[1].is_err());
    }

    #[rstest]
    #[case(0.5, Some(7_000_000_000), "14.0 GB/s")]
    #[case(42e-9, None, "42.0 ns")]
    #[case(0.611, None, "611 ms")]
    fn figures_have_three_digits(
        #[case] seconds: f64,
        #[case] bytes: Option<usize>,
        #[case] text: &str,
    ) {
        assert_eq!(figure(seconds, bytes), text);
    }
}
