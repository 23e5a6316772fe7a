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
    for (name, source) in RIGHT_KERNELS {
        trials.push(trial_with_clang(name, move || counts_to_four(source)));
    }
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

/// Sources that NVRTC takes. Four threads of each write 0, 1, 2 and 3.
const RIGHT_KERNELS: [(&str, &str); 7] = [
    (
        "a_signed_hash_wraps",
        "__global__ void k(int* out) {
            int hash = threadIdx.x;
            unsigned same = threadIdx.x;
            for (int i = 0; i < 5; i++) hash = hash * 1103515245 + 12345;
            for (volatile int i = 0; i < 5; i++) same = same * 1103515245 + 12345;
            out[threadIdx.x] = threadIdx.x + (hash < 0 ? -hash : hash) % 100 - abs((int)same) % 100;
        }",
    ),
    (
        "only_the_leader_sets_what_is_shuffled",
        "__device__ unsigned count;
        __global__ void k(int* out) {
            int first;
            if (threadIdx.x == 1) first = atomicAdd(&count, 4);
            out[threadIdx.x] = __shfl_sync(15, first, 1) + threadIdx.x;
        }",
    ),
    (
        "builtins_do_not_branch_on_a_value_that_is_discarded",
        "__global__ void k(int* out) {
            __shared__ int never[4];
            volatile int x = ((volatile int*)never)[threadIdx.x];
            x = min(x, 1) + max(x, 1u) + abs(x) + llabs(x) + __clz(x) + __clzll(x) + fdimf(x, 1);
            x = __vsubss4(x, 1) + __vmaxs2(x, 1) + __vminu4(x, 1) + __vabsdiffs4(x, 1);
            out[threadIdx.x] = max(min(abs(-(int)threadIdx.x), 9), -1) + __clz(0) - __clzll(1) + 31;
        }",
    ),
    (
        "a_helper_needs_no_qualifier",
        "uint32_t twice(uint32_t x) { return 2 * x; }
        __global__ void k(int* out) { out[threadIdx.x] = twice(threadIdx.x) / 2; }",
    ),
    (
        "a_special_register_needs_no_escape",
        r#"__global__ void k(int* out) {
            int lane, thread, laneid = 4;
            asm("mov.u32 %0, %laneid;" : "=r"(lane));
            asm("add.u32 %0, %%ctaid.x, %tid.x;" : "=r"(thread));
            out[thread] = lane %laneid;
        }"#,
    ),
    (
        "a_pipeline_copies_to_shared_memory",
        "#include <cuda_pipeline.h>
        __global__ void k(int* out) {
            __shared__ int2 tile[4];
            __shared__ int other[4];
            static __device__ const int2 from[4] = {{0, 9}, {1, 9}, {2, 9}, {3, 9}};
            __pipeline_memcpy_async(&tile[threadIdx.x], &from[threadIdx.x], 8, 4);
            __pipeline_commit();
            __pipeline_memcpy_async(&other[threadIdx.x], from, 4);
            __pipeline_commit();
            __pipeline_wait_prior(1);
            out[threadIdx.x] = tile[threadIdx.x].x + tile[threadIdx.x].y;
            __pipeline_wait_prior(0);
        }",
    ),
    (
        "floats_are_classified_and_vectors_multiplied",
        "__global__ void k(int* out) {
            int zero = __isnanf(1) + __isinff(1) + __signbitf(1) + !__finitef(1) + __isnan(1);
            out[threadIdx.x] = __dp4a(make_char4(threadIdx.x, 1, 0, 0), make_char4(1, -1, 0, 0), 1)
                + __dp4a(make_uchar4(255, 0, 0, 0), make_uchar4(1, 0, 0, 0), 0u) - 255 + zero;
        }",
    ),
];

fn counts_to_four(source: &str) -> Result<()> {
    for options in [Options::new(), Options::new().unoptimized()] {
        let ctx = open(options)?;
        let module = ctx.load_module(&ModuleSpec::new("k.cu").source(Dialect::Cuda, source))?;
        let kernel = module.kernel(&KernelSpec::new("k", [Param::write("out", DType::I32)]))?;
        let stream = ctx.stream()?;
        let out = stream.empty([4], DType::I32)?;
        // SAFETY: the simulator checks what a kernel touches.
        unsafe { stream.launch(&kernel, LaunchConfig::linear(1, 4), args![&out]) }?;
        assert_eq!(out.to_vec::<i32>()?, [0, 1, 2, 3]);
    }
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
