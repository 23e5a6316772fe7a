//! Kernels that reach the simulator as PTX, which needs no compiler, and the choice among bodies.

use gangway::kernel::{HostCall, ImageFormat};
use gangway::sim::{
    Bodies, Finding, FindingKind, InstructionBudget, Options, Simulator, Tolerance,
};
use gangway::{
    Access, Context, DType, Error, ErrorKind, KernelSpec, LaunchConfig, ModuleSpec, Param, Result,
    Stream, Tensor, args,
};
use rstest::rstest;

const PTX: &str = r#"
.version 7.0
.target sm_80
.address_size 64
.file 1 "scale.cu"
.global .align 4 .u32 calls = 40;
.const .align 4 .f32 factors[2] = {0f40000000, 0f40400000};
.extern .func (.param .b32 y) __gw_expf(.param .b32 x);

.entry twice(.param .u64 out, .param .u64 x) .maxntid 64, 1, 1 {
    .reg .b32 %i; .reg .b64 %p, %q; .reg .f32 %v;
    ld.param.u64 %p, [out]; ld.param.u64 %q, [x];
    mov.u32 %i, %tid.x;
    mad.wide.u32 %p, %i, 4, %p; mad.wide.u32 %q, %i, 4, %q;
    .loc 1 7 1
    ld.global.f32 %v, [%q];
    add.f32 %v, %v, %v;
    .loc 1 8 1
    st.global.f32 [%p], %v;
}
.entry follow(.param .u64 out, .param .u64 table) {
    .reg .b64 %p, %q; .reg .f32 %v;
    ld.param.u64 %p, [out]; ld.param.u64 %q, [table];
    ld.global.u64 %q, [%q];
    ld.global.f32 %v, [%q];
    st.global.f32 [%p], %v;
}
.entry count(.param .u64 out, .param .u32 step) {
    .reg .b32 %n, %s; .reg .b64 %p;
    ld.param.u64 %p, [out]; ld.param.u32 %s, [step];
    atom.global.add.u32 %n, [calls], %s;
    st.global.u32 [%p], %n;
}
.entry exponential(.param .u64 out) {
    .reg .b64 %p; .reg .f32 %v;
    ld.param.u64 %p, [out];
    ld.const.f32 %v, [factors + 4];
    { .param .b32 a; .param .b32 r;
      st.param.f32 [a], %v;
      call.uni (r), __gw_expf, (a);
      ld.param.f32 %v, [r]; }
    st.global.f32 [%p], %v;
}
.entry quad(.param .u64 out, .param .u64 x) {
    .reg .b64 %p;
    ld.param.u64 %p, [out];
    st.global.v4.u32 [%p], {0, 0, 0, 0};
}
.entry leave_early() {
    .reg .b32 %i; .reg .pred %p;
    mov.u32 %i, %tid.x; setp.ne.u32 %p, %i, 0;
    @%p ret;
    bar.sync 0;
}
.entry spin() { again: bra again; }
.entry sample(.param .u64 texture) {
    .reg .b32 %x; .reg .f32 %v<4>; .reg .b64 %t;
    tex.1d.v4.f32.s32 {%v0, %v1, %v2, %v3}, [%t, {%x}];
}
"#;

fn open(options: Options) -> Result<(Context, Stream)> {
    let ctx = Context::new(Simulator::new(options)?.backend())?;
    Ok((ctx.clone(), ctx.stream()?))
}

fn spec(name: &str, params: impl IntoIterator<Item = Param>) -> KernelSpec {
    // SAFETY: the image is whole.
    unsafe { KernelSpec::new(name, params).image(ImageFormat::Ptx, PTX.as_bytes()) }
}

fn module() -> ModuleSpec {
    // SAFETY: the image is whole.
    unsafe { ModuleSpec::new("scale.cu").image(ImageFormat::Ptx, PTX.as_bytes()) }
}

fn out(dtype: DType) -> Param {
    Param::write("out", dtype)
}

fn twice() -> KernelSpec {
    spec("twice", [out(DType::F32), Param::read("x", DType::F32)])
}

fn times(factor: f32) -> impl Fn(&HostCall<'_>) -> Result<()> {
    move |call| {
        let (out, x) = (call.buffer::<f32>("out")?, call.buffer::<f32>("x")?);
        (0..x.len()).for_each(|i| out.set(i, x.get(i) * factor));
        Ok(())
    }
}

fn launch(s: &Stream, spec: &KernelSpec, threads: u32, out: &Tensor, x: &Tensor) -> Result<()> {
    let kernel = s.context().load_kernel(spec)?;
    // SAFETY: the simulator checks what a kernel touches.
    unsafe { s.launch(&kernel, LaunchConfig::linear(1, threads), args![out, x]) }
}

/// Runs a kernel like `twice` on 1, 2 and 3.
fn run(options: Options, spec: &KernelSpec, threads: u32) -> Result<Vec<f32>> {
    let (_, s) = open(options)?;
    let (x, out) = (s.upload([3], &[1.0_f32, 2.0, 3.0])?, s.empty([3], DType::F32)?);
    launch(&s, spec, threads, &out, &x)?;
    out.to_vec()
}

#[track_caller]
fn finds(error: Error, kind: FindingKind, texts: &[&str]) {
    assert_eq!(error.detail::<Finding>().map(Finding::kind), Some(kind), "{error}");
    assert!(texts.iter().all(|text| error.to_string().contains(text)), "{error}");
}

#[rstest]
#[case(Bodies::Rust, twice(), 2.0)]
#[case(Bodies::Rust, twice().host(times(5.0)), 5.0)]
#[case(Bodies::Real, twice().host(times(5.0)), 2.0)]
#[case(Bodies::Real, twice().host(times(5.0)).opaque(), 5.0)]
#[case(Bodies::Real, KernelSpec::new("k", twice().params().to_vec()).host(times(5.0)), 5.0)]
#[case(Bodies::Compare, twice(), 2.0)]
#[case(Bodies::Compare, twice().host(times(2.00001)), 2.00001)]
#[case(Bodies::Compare, twice().opaque(), 0.0)]
fn the_chosen_body_runs(#[case] bodies: Bodies, #[case] spec: KernelSpec, #[case] factor: f32) {
    let results = run(Options::new().bodies(bodies), &spec, 3).unwrap();
    assert_eq!(results, [1.0, 2.0, 3.0].map(|x| x * factor));
}

#[rstest]
#[case::values(2.1, 3, Tolerance::default(), &["element 0 of `out`", "gives 2.0, and the Rust body gives 2.1", "3 of its 3"])]
#[case::exactly(2.00001, 3, Tolerance::EXACT, &["GANGWAY_SIM_TOLERANCE=0e0,0e0"])]
#[case::grid_too_small(2.0, 2, Tolerance::default(), &["element 2 of `out`", "real body leaves it unwritten"])]
fn bodies_that_differ_are_reported(
    #[case] factor: f32,
    #[case] threads: u32,
    #[case] tolerance: Tolerance,
    #[case] texts: &[&str],
) {
    let options = Options::new().bodies(Bodies::Compare).tolerance(tolerance);
    let error = run(options, &twice().host(times(factor)), threads).unwrap_err();
    finds(error, FindingKind::Mismatch, texts);
}

#[test]
fn a_finding_names_the_line_the_thread_the_element_and_the_launch() {
    let texts = ["element 3 of `x`", "scale.cu:7", "thread (3, 0, 0) of block (0, 0, 0)", file!()];
    finds(run(Options::new(), &twice(), 4).unwrap_err(), FindingKind::OutOfBounds, &texts);
}

#[test]
fn a_vector_that_starts_within_bounds_is_shown_to_end_outside() {
    let error = run(Options::new(), &spec("quad", twice().params().to_vec()), 1).unwrap_err();
    finds(error, FindingKind::OutOfBounds, &["which has 3", "the access is of elements 0..4"]);
}

#[test]
fn what_one_body_leaves_unwritten_is_unwritten_for_the_next() -> Result<()> {
    let (_, s) = open(Options::new())?;
    let (x, out) = (s.upload([3], &[1.0_f32; 3])?, s.empty([3], DType::F32)?);
    launch(&s, &twice(), 2, &out, &x)?;
    assert_eq!(s.add(&out.rows(..2)?, 1.0)?.to_vec::<f32>()?, [3.0; 2]);
    finds(s.add(&out, 1.0)?.to_vec::<f32>().unwrap_err(), FindingKind::NeverWritten, &["[2]"]);
    Ok(())
}

#[rstest]
fn a_row_is_written_within_a_tensor_that_is_read(
    #[values(Bodies::Real, Bodies::Compare)] bodies: Bodies,
) -> Result<()> {
    let (_, s) = open(Options::new().bodies(bodies))?;
    let all = s.upload([4], &[1.0_f32, 2.0, 3.0, 4.0])?;
    let first_only = twice().host(|call| {
        call.buffer::<f32>("out")?.set(0, 2.0 * call.buffer::<f32>("x")?.get(0));
        Ok(())
    });
    launch(&s, &first_only, 1, &all.rows(2..3)?, &all)?;
    assert_eq!(all.to_vec::<f32>()?, [1.0, 2.0, 2.0, 4.0]);
    Ok(())
}

#[test]
fn a_few_differences_are_found_in_a_large_tensor() -> Result<()> {
    let (_, s) = open(Options::new().bodies(Bodies::Compare))?;
    let (x, cache) = (s.upload([3], &[1.0_f32; 3])?, s.empty([1 << 24], DType::F32)?);
    s.fill(&cache.rows(5000..9000)?, 7.0)?;
    let strays = twice().host(|call| {
        times(2.0)(call)?;
        let out = call.buffer::<f32>("out")?;
        [8191, 8192, 1 << 23].into_iter().for_each(|i| out.set(i, 0.0));
        Ok(())
    });
    launch(&s, &strays, 3, &cache, &x)?;
    let texts = ["element 8191 of `out`", "gives 7.0", "3 of its 16777216"];
    finds(s.synchronize().unwrap_err(), FindingKind::Mismatch, &texts);
    Ok(())
}

#[rstest]
#[case("sm_80", 49152, true)]
#[case("sm_80", 49153, false)]
#[case("sm_90a", 49153, true)]
fn static_shared_memory_has_a_gpus_limit(
    #[case] target: &str,
    #[case] size: usize,
    #[case] loads: bool,
) -> Result<()> {
    let ptx = format!(
        ".version 8.0 .target {target} .address_size 64
        .entry k() {{ .shared .b8 tile[{size}]; st.shared.u8 [tile], 0; }}"
    );
    // SAFETY: the image is whole.
    let spec = unsafe { KernelSpec::new("k", []).image(ImageFormat::Ptx, ptx.as_bytes()) };
    let error = open(Options::new())?.0.load_kernel(&spec).err();
    assert_eq!(error.map(|error| error.kind()), (!loads).then_some(ErrorKind::KernelBuild));
    Ok(())
}

#[test]
fn an_opaque_kernels_outputs_count_as_written_and_keep_their_values() -> Result<()> {
    let (_, s) = open(Options::new())?;
    let (x, out) = (s.zeros([1], DType::F32)?, s.empty([2], DType::F32)?);
    s.fill(&out.rows(..1)?, 7.0)?;
    // SAFETY: the simulator does not read a cubin.
    let cubin =
        unsafe { KernelSpec::new("k", twice().params().to_vec()).image(ImageFormat::Cubin, [0]) };
    let error = launch(&s, &cubin, 1, &out, &x).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("`opaque`"),
        "{error}"
    );
    launch(&s, &cubin.opaque(), 1, &out, &x)?;
    assert_eq!(s.add(&out, 1.0)?.to_vec::<f32>()?, [8.0, 1.0]);
    Ok(())
}

#[derive(Clone, Copy)]
enum Target {
    Undeclared,
    Dropped,
    Freed,
    OnTheHost,
}

#[rstest]
#[case(Target::Undeclared, FindingKind::OutOfBounds, "does not declare")]
#[case(Target::Dropped, FindingKind::UseAfterFree, "was dropped")]
#[case(Target::Freed, FindingKind::UseAfterFree, "given back")]
#[case(Target::OnTheHost, FindingKind::HostAddress, "where the host finds")]
fn a_pointer_in_the_users_own_table_is_followed(
    #[case] target: Target,
    #[case] kind: FindingKind,
    #[case] text: &str,
) -> Result<()> {
    let (ctx, s) = open(Options::new())?;
    let (out, pinned) = (s.empty([1], DType::F32)?, ctx.pinned_from([1], &[0.0_f32])?);
    let mut x = Some(s.zeros([4 << 20], DType::F32)?);
    let address = match target {
        Target::OnTheHost => pinned.host_address()?.get() as u64,
        _ => x.as_ref().unwrap().kernel_address()?.get() + (1 << 20),
    };
    let table = s.upload([1], &[address])?;
    x.take_if(|_| matches!(target, Target::Dropped | Target::Freed));
    if let Target::Freed = target {
        ctx.synchronize().and(ctx.trim())?;
    }
    launch(
        &s,
        &spec("follow", [self::out(DType::F32), Param::read("table", DType::U64)]),
        1,
        &out,
        &table,
    )?;
    finds(s.synchronize().unwrap_err(), kind, &[text]);
    Ok(())
}

#[test]
fn a_declared_table_is_followed() -> Result<()> {
    let (_, s) = open(Options::new())?;
    let (x, result) = (s.upload([1], &[5.0_f32])?, s.empty([1], DType::F32)?);
    let params = [out(DType::F32), Param::table("table", DType::F32, Access::Read)];
    launch(&s, &spec("follow", params), 1, &result, &x)?;
    assert_eq!(result.to_vec::<f32>()?, [5.0]);
    Ok(())
}

#[test]
fn a_kernel_keeps_its_variables_and_takes_an_integer_of_another_width() -> Result<()> {
    let (ctx, s) = open(Options::new())?;
    let spec = spec("count", [out(DType::U32), Param::scalar("step", DType::U64)]);
    let (kernel, seen) = (ctx.load_kernel(&spec)?, s.empty([1], DType::U32)?);
    // SAFETY: the kernel writes one element.
    let count =
        |step: u64| unsafe { s.launch(&kernel, LaunchConfig::linear(1, 1), args![&seen, step]) };
    count(2)?;
    assert_eq!(count(1 << 32).unwrap_err().kind(), ErrorKind::Unrepresentable);
    count(1)?;
    assert_eq!(seen.to_vec::<u32>()?, [42]);
    assert_eq!(
        ctx.load_module(&module())?.kernel(&spec).unwrap_err().kind(),
        ErrorKind::KernelBuild
    );
    Ok(())
}

#[test]
fn a_kernel_that_uses_a_declared_variable_runs_its_real_body() -> Result<()> {
    let sim = Simulator::new(Options::new().bodies(Bodies::Rust))?;
    {
        let (ctx, factors) = (Context::new(sim.backend())?, Param::read("factors", DType::F32));
        let (s, module) = (ctx.stream()?, ctx.load_module(&module().variable(factors))?);
        let kernel =
            module.kernel(&KernelSpec::new("exponential", [out(DType::F32)]).host(|_| Ok(())))?;
        let (factors, result) = (module.variable("factors")?, s.empty([1], DType::F32)?);
        assert_eq!(factors.to_vec::<f32>()?, [2.0, 3.0]);
        ctx.stream()?.fill(&factors, 1.0)?;
        // SAFETY: the kernel writes one element.
        unsafe { s.launch(&kernel, LaunchConfig::linear(1, 1), args![&result]) }?;
        assert!((result.to_vec::<f32>()?[0] - std::f32::consts::E).abs() < 1e-6);
    }
    sim.finish()
}

#[test]
fn a_kernel_that_writes_a_variable_declared_read_only_is_found() -> Result<()> {
    let (ctx, s) = open(Options::new())?;
    let module = ctx.load_module(&module().variable(Param::read("calls", DType::U32)))?;
    let kernel =
        module.kernel(&spec("count", [out(DType::U32), Param::scalar("step", DType::U32)]))?;
    // SAFETY: the simulator checks what a kernel touches.
    unsafe { s.launch(&kernel, LaunchConfig::linear(1, 1), args![&s.empty([1], DType::U32)?, 1]) }?;
    finds(s.synchronize().unwrap_err(), FindingKind::ReadOnly, &["`calls`"]);
    Ok(())
}

#[test]
fn an_instruction_that_is_lacking_fails_only_its_own_kernel() -> Result<()> {
    let module = open(Options::new())?.0.load_module(&module())?;
    let sample = KernelSpec::new("sample", [Param::scalar("texture", DType::U64)]);
    let error = module.kernel(&sample).unwrap_err();
    let line = PTX.lines().position(|line| line.contains("tex.1d")).unwrap() + 1;
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains(&format!("line {line}: `tex.1d")), "{error}");
    module.kernel(&sample.opaque())?;
    module.kernel(&twice()).map(drop)
}

#[test]
fn a_block_over_the_launch_bounds_is_refused() {
    assert_eq!(run(Options::new(), &twice(), 65).unwrap_err().kind(), ErrorKind::LimitExceeded);
}

#[rstest]
#[case(Options::new(), None)]
#[case(Options::new().pedantic(), Some(FindingKind::Divergence))]
fn leaving_before_a_barrier_is_only_pedantically_wrong(
    #[case] options: Options,
    #[case] expected: Option<FindingKind>,
) -> Result<()> {
    let sim = Simulator::new(options)?;
    let s = Context::new(sim.backend())?.stream()?;
    let kernel = s.context().load_kernel(&spec("leave_early", []))?;
    // SAFETY: the kernel touches nothing.
    _ = unsafe { s.launch(&kernel, LaunchConfig::linear(1, 64), &[]) }.and(s.synchronize());
    assert_eq!(sim.fault().map(|fault| fault.kind()), expected);
    assert_eq!(sim.kernel_stats().real_launches, u64::from(expected.is_none()));
    Ok(())
}

#[test]
fn a_kernel_that_never_ends_is_stopped() -> Result<()> {
    let (ctx, s) = open(Options::new().instruction_budget(InstructionBudget(100_000)))?;
    // SAFETY: the kernel touches nothing.
    unsafe { s.launch(&ctx.load_kernel(&spec("spin", []))?, LaunchConfig::linear(1, 1), &[]) }?;
    finds(s.synchronize().unwrap_err(), FindingKind::NeverEnds, &["GANGWAY_SIM_BUDGET=100000"]);
    Ok(())
}
