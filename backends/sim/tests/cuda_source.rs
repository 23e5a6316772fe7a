//! Kernels that the simulator compiles. Each test is skipped with no clang, unless
//! `GANGWAY_REQUIRE` names `clang`.

use gangway::kernel::Dialect;
use gangway::sim::{Bodies, Finding, FindingKind, Options, Seed, Simulator};
use gangway::{
    Context, DType, ErrorKind, KernelSpec, LaunchConfig, ModuleSpec, Param, Result, args,
};
use gangway_test_support::trial_with_clang;
use libtest_mimic::{Arguments, Completion, Trial};
use std::process::{Command, ExitCode};

const SOURCE: &str = r#"__global__ void reverse(float* out, const float* x) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    out[threadIdx.x] = tile[63 - threadIdx.x];
}"#;

fn reversed(ctx: &Context) -> Result<Vec<f32>> {
    let module = ctx.load_module(&ModuleSpec::new("reverse.cu").source(Dialect::Cuda, SOURCE))?;
    let params = [Param::write("out", DType::F32), Param::read("x", DType::F32)];
    let (stream, reverse) = (ctx.stream()?, module.kernel(&KernelSpec::new("reverse", params))?);
    let (x, out) = (stream.zeros([64], DType::F32)?, stream.empty([64], DType::F32)?);
    // SAFETY: so we thought. The kernel lacks a `__syncthreads()`.
    unsafe { stream.launch(&reverse, LaunchConfig::linear(1, 64), args![&out, &x]) }?;
    out.to_vec()
}

const CHILD: &str = "GANGWAY_TEST_CHILD";

fn main() -> ExitCode {
    if std::env::var_os(CHILD).is_some() {
        return print_from_a_kernel()
            .map_or_else(|error| panic!("{error}"), |()| ExitCode::SUCCESS);
    }
    let mut trials = vec![
        trial_with_clang(
            "the_manuals_message_is_the_real_one",
            the_manuals_message_is_the_real_one,
        ),
        trial_with_clang("a_portable_body_must_compile", a_portable_body_must_compile),
        trial_with_clang("a_small_grid_is_found", a_small_grid_is_found),
        trial_with_clang("an_optimiser_deletes_a_bug", an_optimiser_deletes_a_bug),
        trial_with_clang("the_environment_chooses_the_body", the_environment_chooses_the_body),
        Trial::test("a_bad_environment_is_named", || Ok(a_bad_environment_is_named()?)),
    ];
    trials.push(Trial::ignorable_test("nvrtc_is_used_where_it_is_named", || {
        let Some(library) = std::env::var_os("GANGWAY_NVRTC") else {
            return Ok(Completion::ignored_with("GANGWAY_NVRTC names no library"));
        };
        for options in [Options::new(), Options::new().unoptimized()] {
            let error = reversed(&open(options.nvrtc(&library))?).unwrap_err();
            assert!(error.to_string().contains("reverse.cu:4"), "{error}");
        }
        Ok(Completion::Completed)
    }));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn open(options: Options) -> Result<Context> {
    Context::new(Simulator::new(options)?.backend())
}

fn the_manuals_message_is_the_real_one() -> Result<()> {
    let manual = include_str!("../../../docs/testing-without-a-gpu.md");
    let message = reversed(&open(Options::new().seed(Seed(0)))?).unwrap_err();
    assert!(manual.contains(&format!("```text\n{message}\n```")), "it is now\n{message}");
    Ok(())
}

/// Gives a kernel four elements to write.
fn run(options: Options, spec: &KernelSpec, threads: u32) -> Result<Vec<i32>> {
    let ctx = open(options)?;
    let (stream, kernel) = (ctx.stream()?, ctx.load_kernel(spec)?);
    let out = stream.empty([4], DType::I32)?;
    // SAFETY: the simulator checks what a kernel touches.
    unsafe { stream.launch(&kernel, LaunchConfig::linear(1, threads), args![&out]) }?;
    out.to_vec()
}

/// A kernel with this portable body, and a Rust body that writes 0, 1, 2 and 3.
fn counting(body: &str) -> KernelSpec {
    KernelSpec::new("count", [Param::write("out", DType::I32)]).portable(body).host(|call| {
        let out = call.buffer::<i32>("out")?;
        (0..4).for_each(|i| out.set(i, i as i32));
        Ok(())
    })
}

fn kind(outcome: Result<Vec<i32>>) -> Option<FindingKind> {
    outcome.err()?.detail::<Finding>().map(Finding::kind)
}

fn a_portable_body_must_compile() -> Result<()> {
    let spec = counting("out[0] = 0;\nthis is not C");
    assert_eq!(run(Options::new().bodies(Bodies::Rust), &spec, 4)?, [0, 1, 2, 3]);
    let error = run(Options::new().bodies(Bodies::Real), &spec, 4).unwrap_err();
    assert!(
        error.kind() == ErrorKind::KernelBuild && error.to_string().contains("count:2"),
        "{error}"
    );
    Ok(())
}

fn a_small_grid_is_found() -> Result<()> {
    let spec = counting("out[GW_THREAD_ID(0)] = GW_THREAD_ID(0);");
    let compared = || Options::new().bodies(Bodies::Compare);
    assert_eq!(run(compared(), &spec, 4)?, [0, 1, 2, 3]);
    assert_eq!(kind(run(compared(), &spec, 3)), Some(FindingKind::Mismatch));
    Ok(())
}

fn an_optimiser_deletes_a_bug() -> Result<()> {
    let spec = counting("int never[2]; out[GW_THREAD_ID(0)] = never[1] + 1;");
    let real = || Options::new().bodies(Bodies::Real);
    assert_eq!(kind(run(real(), &spec, 4)), None);
    assert_eq!(kind(run(real().unoptimized(), &spec, 4)), Some(FindingKind::NeverWritten));
    Ok(())
}

fn print_from_a_kernel() -> Result<()> {
    run(Options::new(), &counting(r#"out[0] = 0; printf("%d of %s\n", 1, "one");"#), 1).map(drop)
}

/// What this program prints when it runs a kernel with these variables, or else its complaint.
fn child(variables: &[(&str, &str)]) -> Result<Result<String, String>> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.env(CHILD, "1").envs(variables.iter().copied()).output()?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) })
}

fn the_environment_chooses_the_body() -> Result<()> {
    assert_eq!(child(&[("GANGWAY_SIM_BODIES", "real")])?.as_deref(), Ok("1 of one\n"));
    let compared = child(&[("GANGWAY_SIM_BODIES", "compare")])?.unwrap_err();
    assert!(compared.contains("the two bodies disagree"), "{compared}");
    let stopped =
        child(&[("GANGWAY_SIM_BODIES", "real"), ("GANGWAY_SIM_BUDGET", "1")])?.unwrap_err();
    assert!(stopped.contains("never ends"), "{stopped}");
    Ok(())
}

fn a_bad_environment_is_named() -> Result<()> {
    let no_clang = ("GANGWAY_CLANG", "gangway-no-such-program");
    assert_eq!(child(&[no_clang, ("GANGWAY_SIM_BODIES", "")])?.as_deref(), Ok(""));
    let real = ("GANGWAY_SIM_BODIES", "real");
    assert!(child(&[no_clang, real])?.unwrap_err().contains("install"));
    let no_nvrtc = child(&[real, ("GANGWAY_SIM_NVRTC", "libgangway-none.so")])?.unwrap_err();
    assert!(no_nvrtc.contains("NVRTC was not found"), "{no_nvrtc}");
    for name in ["BODIES", "TOLERANCE", "BUDGET", "OPTIMIZE", "PEDANTIC"]
        .map(|it| format!("GANGWAY_SIM_{it}"))
    {
        assert!(child(&[(&name, "yes")])?.unwrap_err().contains(&name));
    }
    Ok(())
}
