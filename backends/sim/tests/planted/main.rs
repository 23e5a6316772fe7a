//! Planted bugs in CUDA kernels, each with its mended twin, and right kernels that look like bugs.
//!
//! A source has its bugs when `BUG` is 1. A comment `finding: <kernel>` marks each line that the
//! kernel's finding must name. Every case runs with and without optimisation, under several seeds.
//! The cases are skipped if there is no clang, unless `GANGWAY_REQUIRE` names `clang`.

mod arguments;
mod cases;

use arguments::{Argument, Given};
use gangway::kernel::{Dialect, ModuleSpec};
use gangway::sim::{FindingKind, InstructionBudget, Options, Seed, Simulator};
use gangway::{Context, Error, ErrorKind, KernelSpec, LaunchConfig, Result};
use gangway_compiler::clang::Clang;
use gangway_test_support::trial_with_driver;
use libtest_mimic::{Arguments, Completion};

const SEEDS: u64 = 4;

/// Far more than any twin needs, and soon spent in a debug build.
const BUDGET: InstructionBudget = InstructionBudget(100_000);

#[derive(Clone)]
struct Case {
    kernel: &'static str,
    /// An idiom has none.
    kind: Option<FindingKind>,
    config: LaunchConfig,
    arguments: Vec<Argument>,
    /// An element of the right result, from its index.
    right: fn(i32) -> i32,
    /// The launch, if the bug is in that. The kernel `next_layer` then uses the result.
    wrong_config: Option<LaunchConfig>,
    survives_the_optimizer: bool,
    /// False for a limit that docs/ptx.md states: the case then checks that there is no finding.
    is_seen_unoptimized: bool,
    /// Whether the bug and its twin are run with `Options::pedantic`.
    is_pedantic: bool,
}

impl Case {
    fn new(
        kernel: &'static str,
        kind: Option<FindingKind>,
        config: LaunchConfig,
        arguments: &[Argument],
        right: fn(i32) -> i32,
    ) -> Self {
        Self {
            kernel,
            kind,
            config,
            arguments: arguments.into(),
            right,
            wrong_config: None,
            survives_the_optimizer: true,
            is_seen_unoptimized: true,
            is_pedantic: false,
        }
    }

    fn wrongly_launched(self, config: LaunchConfig) -> Self {
        Self { wrong_config: Some(config), ..self }
    }

    fn deleted_by_the_optimizer(self) -> Self {
        Self { survives_the_optimizer: false, ..self }
    }

    fn missed_unoptimized(self) -> Self {
        Self { is_seen_unoptimized: false, ..self }
    }

    fn pedantic(self) -> Self {
        Self { is_pedantic: true, ..self }
    }
}

/// One case, compiled in one way.
struct Run {
    case: Case,
    file: &'static str,
    source: &'static str,
    has_bug: bool,
    is_optimized: bool,
}

fn main() {
    let mut trials = Vec::new();
    for (file, source, cases) in cases::all() {
        for (has_bug, is_optimized) in [(true, true), (true, false), (false, true), (false, false)]
        {
            for case in cases.iter().cloned() {
                let variant = match (case.kind, has_bug) {
                    (None, true) => continue,
                    (_, true) if is_optimized && !case.survives_the_optimizer => continue,
                    (_, true) if !is_optimized && !case.is_seen_unoptimized => "known_miss",
                    (_, true) => "bug",
                    (None, false) => "idiom",
                    (_, false) => "twin",
                };
                let level = if is_optimized { "optimized" } else { "unoptimized" };
                let name = format!("{}::{variant}::{level}", case.kernel);
                let run = Run { case, file, source, has_bug, is_optimized };
                let absent = |why: Error| Error::new(ErrorKind::DriverUnavailable, why.to_string());
                let open = move || Clang::find().map_err(absent);
                trials.push(trial_with_driver(&name, "clang", open, move |_| {
                    for seed in (0..SEEDS).map(Seed) {
                        run.check(seed).map_err(|error| error.context(format!("with {seed}")))?;
                    }
                    Ok(Completion::Completed)
                }));
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

impl Run {
    fn check(&self, seed: Seed) -> Result<()> {
        let mut options = Options::new().seed(seed);
        if !self.is_optimized {
            options = options.unoptimized();
        }
        if self.case.kind == Some(FindingKind::NeverEnds) {
            options = options.instruction_budget(BUDGET);
        }
        if self.case.is_pedantic {
            options = options.pedantic();
        }
        let sim = Simulator::new(options)?;
        let result = self.launch(&Context::new(sim.backend())?);
        if !self.has_bug {
            let result = result?;
            let right: Vec<_> = (0..result.len() as i32).map(self.case.right).collect();
            assert_eq!((result, sim.warnings()), (right, Vec::new()), "with {seed}");
            return sim.finish();
        }
        if !self.is_optimized && !self.case.is_seen_unoptimized {
            return result.and_then(|_| sim.finish());
        }
        let Some(finding) = sim.fault() else {
            panic!("with {seed}, no finding: the result is {:?}", result?);
        };
        assert!(result.is_err(), "no call reported {finding}");
        assert_eq!(Some(finding.kind()), self.case.kind, "{finding}");
        let (report, places) = (finding.to_string(), self.marked_places());
        assert!(!places.is_empty(), "no line is marked");
        for place in places {
            assert!(report.split_whitespace().any(|word| word == place), "not {place}: {report}");
        }
        Ok(())
    }

    /// Runs the kernel, and gives the contents of its first argument.
    fn launch(&self, ctx: &Context) -> Result<Vec<i32>> {
        let spec = ModuleSpec::new(self.file)
            .source(Dialect::Cuda, self.source)
            .header("common.h", include_str!("common.h"))
            .define("BUG", u8::from(self.has_bug));
        let (module, stream, case) = (ctx.load_module(&spec)?, ctx.stream()?, &self.case);
        let mut made = Vec::new();
        for (index, argument) in case.arguments.iter().enumerate() {
            made.extend(argument.make(&stream, &format!("argument{index}"))?);
        }
        let (params, given): (Vec<_>, Vec<_>) = made.into_iter().unzip();
        let fields: Vec<_> = given.iter().map(Given::fields).collect();
        let operands: Vec<_> = given.iter().zip(&fields).map(|(it, of)| it.operand(of)).collect();
        let launch = |name, config| {
            let kernel = module.kernel(&KernelSpec::new(name, params.clone()))?;
            // SAFETY: the simulator checks every access of the kernel before it is made.
            unsafe { stream.launch(&kernel, config, &operands) }
        };
        launch(case.kernel, case.wrong_config.filter(|_| self.has_bug).unwrap_or(case.config))?;
        if case.wrong_config.is_some() {
            launch("next_layer", LaunchConfig::linear(1, 32))?;
        }
        let Given::Tensor(result) = &given[0] else { panic!("the first argument is no tensor") };
        result.to_vec()
    }

    /// The `file:line` of each line that is marked for this case.
    fn marked_places(&self) -> Vec<String> {
        let marker = format!("// finding: {}", self.case.kernel);
        let marked = self.source.lines().zip(1..).filter(|(line, _)| line.ends_with(&marker));
        marked.map(|(_, number)| format!("{}:{number}", self.file)).collect()
    }
}
