//! Random programs, checked against a plain sequential model.

mod copies;
mod eager;
mod functions;
mod graphs;
mod interop;
mod launches;
mod model;
mod program;
mod residency;
mod run;
mod strategies;
mod threads;
mod work;

use crate::case::{Case, Outcome, Stop};
use crate::fixture::Fixture;
use gangway_core::{Backend, Capability, DType, Error, Result};
use gangway_runtime::Context;
use launches::Kernels;
use program::{Arithmetic, Step};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};
use run::Run;
use std::cell::RefCell;

pub(super) const CASES: &[Case] = &[
    Case::new(
        "programs_that_move_data",
        "Random fills, copies, block and pitched copies, views, drops, captures, replacements, moving rows, replays, nested graphs, graphed functions, refreshes, loans, adoptions, decommits and sleeps, on several streams and two threads, give what running them one by one would.",
        |fx| check(fx, Arithmetic::Without, None),
    ),
    Case::new(
        "programs_that_compute",
        "Random programs that also launch kernels, with structs, tables, grid slots and promises, give what running them one by one would.",
        |fx| check(fx, Arithmetic::With, None),
    )
    .needs(&[Capability::Kernels]),
    Case::new(
        "programs_with_fixed_grids",
        "Random programs that launch kernels give the same when the backend's resizable launches are hidden.",
        |fx| check(fx, Arithmetic::With, Some(Capability::ResizableLaunches)),
    )
    .needs(&[Capability::Kernels, Capability::ResizableLaunches]),
    Case::new(
        "programs_with_plain_copies",
        "Random programs that move data give the same when the backend's block copies are hidden.",
        |fx| check(fx, Arithmetic::Without, Some(Capability::BlockCopies)),
    )
    .needs(&[Capability::BlockCopies]),
];

pub(super) const COUNT: &str = "GANGWAY_RANDOM_PROGRAMS";
pub(super) const SEED: &str = "GANGWAY_RANDOM_SEED";

/// Opening a context can take longer than many programs, and used pools are worth testing too.
const PROGRAMS_PER_CONTEXT: usize = 50;

fn check(fx: &Fixture, arithmetic: Arithmetic, hidden: Option<Capability>) -> Outcome {
    let (count, seed) = (setting(COUNT, 50)?, setting(SEED, 0)?);
    let context = Context::new(fx.backend()?)?;
    if arithmetic == Arithmetic::With {
        // A kernel that is not supplied skips the case here, before it can fail a program.
        let stream = context.stream()?;
        let x = stream.zeros([1], DType::I32)?;
        stream.sub_assign(&x, &x).and(stream.add_assign(&x, 1))?;
    }
    drop(context);

    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(seed.into()),
        max_shrink_iters: 20_000,
        max_shrink_time: 60_000,
        failure_persistence: None,
        ..Config::default()
    };
    let bench =
        RefCell::new(Bench { fx, arithmetic, hidden, open: None, uses_left: 0, has_failed: false });
    let attempt =
        |steps: Vec<Step>| bench.borrow_mut().attempt(&steps).map_err(TestCaseError::fail);
    TestRunner::new(config).run(&strategies::programs(arithmetic), attempt).map_err(|error| {
        let (TestError::Fail(report, _) | TestError::Abort(report)) = error;
        Stop::Failed(format!("with {SEED}={seed} and {COUNT}={count}, {report}"))
    })
}

pub(super) fn setting(name: &str, default: u32) -> Result<u32, Stop> {
    let Some(text) = std::env::var_os(name) else { return Ok(default) };
    let number = text.to_str().and_then(|text| text.parse().ok());
    let usable = number.filter(|&number| number > 0 || name == SEED);
    usable.ok_or_else(|| Stop::Failed(format!("{name} is {text:?}, which is no usable number")))
}

/// Runs programs, on contexts that it opens as needed.
struct Bench<'a> {
    fx: &'a Fixture,
    arithmetic: Arithmetic,
    hidden: Option<Capability>,
    open: Option<([Context; 2], Backend, Kernels)>,
    uses_left: usize,
    /// After a failure each program gets a fresh context, so that the shrunk one fails by itself.
    has_failed: bool,
}

impl Bench<'_> {
    /// The error is the program as far as it got, and what went wrong there.
    fn attempt(&mut self, steps: &[Step]) -> Result<(), String> {
        let mut trace = Vec::new();
        let outcome = Error::catch_panic("the runtime", || {
            let (contexts, backend, kernels) = match self.open.take() {
                Some(open) if self.uses_left > 0 && !self.has_failed => open,
                _ => {
                    self.uses_left = PROGRAMS_PER_CONTEXT;
                    let backend =
                        self.hidden.into_iter().fold(self.fx.backend()?, Backend::without);
                    let context = Context::new(backend.clone())?;
                    let kernels = Kernels::load(&context, self.arithmetic)?;
                    ([context, Context::new(self.fx.backend()?)?], backend, kernels)
                }
            };
            self.uses_left -= 1;
            Run::new(&contexts, &backend, &kernels, &mut trace)?.all(steps)?;
            self.open = Some((contexts, backend, kernels));
            Ok(())
        });
        outcome.map_err(|error| {
            self.has_failed = true;
            format!("this program fails:\n    {}\n{error}", trace.join("\n    "))
        })
    }
}
