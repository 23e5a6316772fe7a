//! The programs of `docs/testing-without-a-gpu.md`. The first needs clang, and is in `cuda_source.rs`.

use gangway::kernel::ImageFormat;
use gangway::sim::{
    Bodies, InstructionBudget, Options, Profile, Simulator, Tolerance, for_each_seed,
};
use gangway::{Context, DType, EventStatus, KernelSpec, LaunchConfig, Param, Result, args};

fn manual() -> String {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/testing-without-a-gpu.md");
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn every_quoted_program_is_a_test() {
    let manual = manual();
    let blocks = manual.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
    let blocks: Vec<_> = blocks.collect();
    assert_eq!(blocks.len(), 5);
    let tests = concat!(include_str!("manual.rs"), include_str!("cuda_source.rs"));
    blocks.iter().for_each(|code| assert!(tests.contains(code), "{code}"));
}

#[test]
fn both_bodies_agree() -> Result<()> {
    // A PTX image needs no compiler. Source and portable bodies are compared in the same way.
    const PTX: &str = ".version 7.0 .target sm_80 .address_size 64
    .entry one(.param .u64 out) { .reg .b64 %p; ld.param.u64 %p, [out]; st.global.f32 [%p], 1.0; }";
    let options = Options::new().bodies(Bodies::Compare).tolerance(Tolerance::EXACT).pedantic();
    let sim = Simulator::new(options.instruction_budget(InstructionBudget(1000)))?;
    let ctx = Context::new(sim.backend())?;
    let spec = KernelSpec::new("one", [Param::write("out", DType::F32)]).host(|call| {
        call.buffer::<f32>("out")?.set(0, 1.0);
        Ok(())
    });
    let out = ctx.empty([1], DType::F32)?;
    // SAFETY: the image is well formed, and each body writes one element.
    unsafe {
        let one = ctx.load_kernel(&spec.image(ImageFormat::Ptx, PTX.as_bytes()))?;
        ctx.stream()?.launch(&one, LaunchConfig::linear(1, 1), args![&out])?;
    }
    assert_eq!(out.to_vec::<f32>()?, [1.0]);
    assert_eq!(sim.kernel_stats().real_launches, 1);
    Ok(())
}

#[test]
fn sums_on_two_streams() -> Result<()> {
    for_each_seed(Profile::NonCoherent, 100, |sim| {
        let ctx = Context::new(sim.backend())?;
        let x = ctx.stream()?.upload([2], &[1, 2])?;
        let y = ctx.stream()?.add(&x, &x)?;
        assert_eq!(y.to_vec::<i32>()?, [2, 4]);
        Ok(())
    })
}

#[test]
fn an_upload_in_flight() -> Result<()> {
    let sim = Simulator::new(Options::new())?;
    let stream = Context::new(sim.backend())?.stream()?;
    let hold = sim.hold(stream.handle())?;
    let x = stream.upload([2], &[1, 2])?;
    assert_eq!(stream.record_event()?.query()?, EventStatus::Pending);
    drop(hold);
    assert_eq!(x.to_vec::<i32>()?, [1, 2]);
    Ok(())
}

#[test]
fn a_timeline() -> Result<()> {
    let sim = Simulator::new(Options::new().with_timeline())?;
    let ctx = Context::new(sim.backend())?;
    let x = ctx.stream()?.upload([1 << 18], &vec![1; 1 << 18])?;
    ctx.stream()?.add(&x, 1)?;
    let mut trace = Vec::new(); // or a `File`
    sim.write_timeline(&mut trace)?;
    assert!(String::from_utf8_lossy(&trace).contains("wait for stream 1"));
    Ok(())
}
