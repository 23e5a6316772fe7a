//! The programs of `docs/testing-without-a-gpu.md`, and the message that it quotes.

use gangway::sim::{Options, Profile, Simulator, for_each_seed};
use gangway::{Context, DType, EventStatus, KernelSpec, LaunchConfig, Param, Result, args};

fn differences(ctx: &Context) -> Result<Vec<f32>> {
    let params = [Param::write("out", DType::F32), Param::read("x", DType::F32)];
    let spec = KernelSpec::new("diff", params)
        .portable("GW_FOR_EACH(i, 4) out[i] = x[i + 1] - x[i];")
        .host(|call| {
            let (out, x) = (call.buffer::<f32>("out")?, call.buffer::<f32>("x")?);
            (0..4).for_each(|i| out.set(i, x.get(i + 1) - x.get(i)));
            Ok(())
        });
    let (stream, diff) = (ctx.stream()?, ctx.load_kernel(&spec)?);
    let x = stream.upload([4], &[1.0_f32, 4.0, 9.0, 16.0])?;
    let out = stream.empty([4], DType::F32)?;
    // SAFETY: so we thought. The last element reads `x[4]`.
    unsafe { stream.launch(&diff, LaunchConfig::for_elements(4), args![&out, &x]) }?;
    out.to_vec()
}

fn manual() -> String {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/testing-without-a-gpu.md");
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn the_quoted_message_is_the_real_one() -> Result<()> {
    let sim = Simulator::new(Options::new().seed(gangway::sim::Seed(0)))?;
    let message = differences(&Context::new(sim.backend())?).unwrap_err();
    assert!(manual().contains(&format!("```text\n{message}\n```")), "it is now\n{message}");
    Ok(())
}

#[test]
fn every_quoted_program_is_in_this_file() {
    let manual = manual();
    let blocks = manual.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
    let blocks: Vec<_> = blocks.collect();
    assert_eq!(blocks.len(), 4);
    blocks.iter().for_each(|code| assert!(include_str!("manual.rs").contains(code), "{code}"));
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
