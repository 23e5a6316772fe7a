//! Each kind of finding as a user meets it: through the runtime, with the user's own lines.
//!
//! These tests break the contracts of `unsafe` calls on purpose, which the simulator makes harmless.

use gangway::backend::{Command, Pattern, Region};
use gangway::kernel::HostCall;
use gangway::sim::{Finding, FindingKind, POISON, Profile, Simulator};
use gangway::*;
use rstest::rstest;
use std::sync::{Arc, OnceLock};

/// The value of an expression that has to succeed, and its line as reports write it.
macro_rules! at {
    ($call:expr) => {
        ($call.unwrap(), format!("{}:{}", file!(), line!()))
    };
}

fn open(profile: Profile) -> (Simulator, Context, Stream) {
    let sim = Simulator::new(profile).unwrap();
    let ctx = Context::new(sim.backend()).unwrap();
    let stream = ctx.stream().unwrap();
    (sim, ctx, stream)
}

#[track_caller]
fn assert_report(sim: &Simulator, error: Error, kind: FindingKind, lines: &[&str]) {
    let Some(finding) = &sim.fault() else { panic!("no finding, but {error}") };
    assert_eq!((finding.kind(), error.detail::<Finding>()), (kind, Some(finding)), "{error}");
    let report = finding.to_string();
    let seen: Vec<_> = report.lines().map(str::trim).collect();
    assert_eq!(seen[..seen.len() - 1], *lines);
    assert!(report.ends_with(&sim.seed().to_string()), "{report}");
}

/// Foreign work that fills what `target` gives, though it declares only that it reads `tensor`.
#[track_caller]
fn lying_fill(
    sim: &Simulator,
    stream: &Stream,
    tensor: &Tensor,
    target: impl Fn(Region) -> Region + Send + Sync + 'static,
) -> Result<()> {
    let (backend, origin) = (sim.backend(), Origin::caller());
    // SAFETY: the simulator checks what the work touches.
    unsafe {
        stream.foreign("library", &[(tensor, Access::Read)], move |call| {
            let fill =
                Command::Fill { to: target(call.buffer(0)?.region()?), pattern: Pattern::U8(1) };
            Ok(backend.device().submit(call.stream_handle(), &fill, origin)?)
        })
    }
}

#[track_caller]
fn launch(stream: &Stream, x: &Tensor, body: fn(&HostCall<'_>) -> Result<()>) -> Result<()> {
    let spec = KernelSpec::new("k", [Param::read("x", DType::F32)]).host(body);
    // SAFETY: the simulator checks what a Rust body touches.
    unsafe {
        stream.launch(&stream.context().load_kernel(&spec)?, LaunchConfig::linear(1, 1), args![x])
    }
}

#[test]
fn a_race_between_streams() {
    let (sim, ctx, first) = open(Profile::Discrete);
    let second = ctx.stream().unwrap();
    let (x, made) = at!(first.zeros([4], DType::F32));
    first.synchronize().unwrap();
    let ((), read) = at!(second.add(&x, 1.0).map(drop));
    let (error, written) = at!(lying_fill(&sim, &first, &x.rows(1..3).unwrap(), |x| x).err());
    let lines = [
        &*format!("data race: bytes 4..12 of the 16 B device buffer allocated at {made}"),
        &format!("read by kernel `gw_add_scalar_f32` at {read}, on stream 2"),
        &format!("written by a fill at {written}, on stream 1"),
        "nothing orders the two",
    ];
    assert_report(&sim, error, FindingKind::Race, &lines);
}

#[test]
fn a_race_between_the_nodes_of_a_graph() {
    let (sim, _ctx, stream) = open(Profile::Discrete);
    let (x, made) = at!(stream.zeros([4], DType::F32));
    let mut graph = stream.graph().build();
    let capture = graph.begin().unwrap();
    let (_y, read) = at!(stream.add(&x, 1.0));
    let ((), written) = at!(lying_fill(&sim, &stream, &x, |x| x));
    let lines = [
        &*format!("data race: bytes 0..16 of the 16 B device buffer allocated at {made}"),
        &format!("read by kernel `gw_add_scalar_f32` at {read}, node 0 of a graph"),
        &format!("written by a fill at {written}, node 1 of a graph"),
        "nothing orders the two",
    ];
    assert_report(&sim, capture.end().unwrap_err(), FindingKind::Race, &lines);
}

#[rstest]
fn a_race_with_a_guard(#[values(Profile::Discrete, Profile::NonCoherent)] profile: Profile) {
    let (sim, ctx, stream) = open(profile);
    let (x, made) = at!(ctx.pinned_from([2], &[1_u8, 2]));
    let ((), written) = at!(lying_fill(&sim, &stream, &x, |x| x));
    let (error, read) = at!(x.read::<u8>().err());
    let lines = [
        &*format!(
            "data race with the host: bytes 0..2 of the 2 B pinned buffer allocated at {made}"
        ),
        &format!("written by a fill at {written}, on stream 1"),
        &format!("taken by the host for reading at {read}"),
        "the host has not waited for the work",
    ];
    assert_report(&sim, error, FindingKind::HostRace, &lines);
}

#[rstest]
fn a_raw_write_during_an_upload(#[values(40, 4 << 20)] len: usize) {
    let (sim, ctx, stream) = open(Profile::Discrete);
    let (batch, made) = at!(ctx.pinned_from([len], &vec![1_u8; len]));
    let hold = sim.hold(stream.handle()).unwrap();
    let (x, read) = at!(stream.to_device(&batch));
    // SAFETY: the byte is in a live tensor, and the work that reads it is held.
    unsafe { batch.host_address().unwrap().offset(7).as_ptr::<u8>().write(2) };
    drop(hold);
    let size = batch.size();
    let lines = [
        &*format!(
            "data race with the host: bytes 7..8 of the {size} pinned buffer allocated at {made}"
        ),
        &format!("read by a copy at {read}, on stream 1"),
        "written by the host through a raw pointer, while that was queued",
    ];
    assert_report(&sim, x.to_vec::<u8>().unwrap_err(), FindingKind::HostRace, &lines);
}

#[test]
fn a_use_after_free() {
    let (sim, _ctx, stream) = open(Profile::Discrete);
    let (x, made) = at!(stream.zeros([4], DType::F32));
    let y = stream.zeros([4], DType::F32).unwrap();
    let first = Arc::new(OnceLock::new());
    let cached = move |region| *first.get_or_init(|| region);
    lying_fill(&sim, &stream, &x, cached.clone()).unwrap();
    drop(x);
    let (error, written) = at!(lying_fill(&sim, &stream, &y, cached).err());
    let lines = [
        &*format!("use after free: bytes 0..16 of the 16 B device buffer allocated at {made}"),
        &format!("written by a fill at {written}, on stream 1"),
    ];
    assert_report(&sim, error, FindingKind::UseAfterFree, &lines);
}

#[test]
fn a_read_of_a_reused_block_that_was_never_written() {
    let (sim, _ctx, stream) = open(Profile::Discrete);
    let earlier = stream.zeros([4], DType::F32).and_then(|x| x.kernel_address()).unwrap();
    let (x, made) = at!(stream.empty([4], DType::F32));
    assert_eq!(x.kernel_address().unwrap(), earlier);
    stream.zero(&x.rows(..3).unwrap()).unwrap();
    let (y, read) = at!(stream.add(&x, 1.0));
    let lines = [
        &*format!(
            "read of memory never written: bytes 12..16 of the 16 B device buffer allocated at {made}"
        ),
        "kernel `gw_add_scalar_f32`: it reads `a[3]`, which was never written",
        &format!("in kernel `gw_add_scalar_f32` at {read}, on stream 1"),
    ];
    assert_report(&sim, y.to_vec::<f32>().unwrap_err(), FindingKind::NeverWritten, &lines);
}

#[rstest]
#[case::past_its_view(
    (|call| call.buffer::<f32>("x").map(|x| _ = x.get(2))) as fn(&HostCall<'_>) -> Result<()>,
    FindingKind::OutOfBounds,
    "12..16",
    "it reads `x[2]`, out of bounds of 2 elements"
)]
#[case::declared_read_only(
    (|call| call.buffer::<f32>("x").map(|x| x.set(1, 0.0))) as fn(&HostCall<'_>) -> Result<()>,
    FindingKind::ReadOnly,
    "8..12",
    "it writes `x[1]`, which it declared read-only"
)]
fn a_bad_access_in_a_replayed_kernel(
    #[case] body: fn(&HostCall<'_>) -> Result<()>,
    #[case] kind: FindingKind,
    #[case] bytes: &str,
    #[case] what: &str,
) {
    let (sim, _ctx, stream) = open(Profile::Discrete);
    let (x, made) = at!(stream.zeros([4], DType::F32));
    let ((mut graph, ()), launched) =
        at!(stream.graph().capture(|s| launch(s, &x.rows(1..3)?, body)));
    let ((), replayed) = at!(graph.replay());
    let lines = [
        &*format!("{kind}: bytes {bytes} of the 16 B device buffer allocated at {made}"),
        &format!("kernel `k`: {what}"),
        &format!(
            "in kernel `k` at {launched}, node 0 of the graph replayed at {replayed}, on stream 1"
        ),
    ];
    assert_report(&sim, stream.synchronize().unwrap_err(), kind, &lines);
}

#[test]
fn the_host_address_of_registered_memory() {
    let (sim, ctx, _stream) = open(Profile::Discrete);
    let registered = ctx.register(vec![0_f32; 4]).unwrap();
    let view = registered.tensor().rows(1..).unwrap();
    assert_eq!(sim.region_at(view.kernel_address().unwrap(), view.size()).unwrap().offset, 4);
    let host = view.host_address().unwrap().get() as u64;
    let (error, followed) = at!(sim.region_at(DeviceAddress::new(host), view.size()).err());
    let lines = [
        &*format!(
            "host address used as a device address: {host:#x} is where the host finds bytes 4..5 of \
             the 16 B of memory registered at {:#x}",
            host - 4
        ),
        &format!("followed at {followed}"),
    ];
    assert_report(&sim, error, FindingKind::HostAddress, &lines);
}

#[test]
fn a_forgotten_tensor() {
    let (sim, ctx, stream) = open(Profile::Discrete);
    let (x, made) = at!(stream.zeros([4], DType::F32));
    std::mem::forget(x);
    drop((ctx, stream));
    let expected = format!("leak: the 16 B device buffer allocated at {made} was never released");
    assert_eq!(sim.leaks()[0].to_string(), expected);
    assert_eq!(sim.finish().unwrap_err().detail().map(Finding::kind), Some(FindingKind::Leak));
}

#[test]
fn warnings_leave_the_device_working() {
    let (sim, ctx, _stream) = open(Profile::Discrete);
    let (x, made) = at!(ctx.pinned_with([2], DType::U8, HostCaching::WriteCombined));
    x.write::<u8>().unwrap().fill(1);
    assert_eq!(sim.warnings(), []);
    let (_, read) = at!(x.to_vec::<u8>());
    assert_eq!(ctx.empty([2], DType::U8).unwrap().to_vec::<u8>().unwrap(), [POISON; 2]);

    let [slow, unwritten] = &sim.warnings()[..] else { panic!("{:?}", sim.warnings()) };
    let expected = format!(
        "read of write-combined memory: bytes 0..2 of the 2 B pinned buffer allocated at {made}\n  \
         taken by the host for reading at {read}"
    );
    assert_eq!(slow.to_string(), expected);
    assert_eq!(unwritten.kind(), FindingKind::NeverWritten);
    assert_eq!(sim.fault(), None);
}

/// The second row shares its page with the first, and the last has a page of its own.
#[rstest]
fn a_kernel_that_touches_an_uncommitted_row(#[values(1, (1 << 20) - 1)] row: usize) {
    let (sim, ctx, stream) = open(Profile::Discrete);
    let cache = ctx.growable([1 << 20], DType::F32).unwrap();
    cache.commit(..2).and(cache.decommit(1..)).unwrap();
    let spec = KernelSpec::new("k", [Param::write("x", DType::F32)]).host(move |call| {
        call.buffer::<f32>("x")?.set(row, 1.0);
        Ok(())
    });
    let (kernel, config) = (ctx.load_kernel(&spec).unwrap(), LaunchConfig::linear(1, 1));
    // SAFETY: the simulator checks what a Rust body touches.
    unsafe { stream.launch(&kernel, config, args![cache.tensor()]) }.unwrap();
    stream.synchronize().unwrap_err();
    assert_eq!(sim.fault().map(|finding| finding.kind()), Some(FindingKind::Uncommitted));
}

/// In virtual memory, the page that the tensor shares with the other one stays through the sleep.
#[rstest]
fn discarded_contents_were_never_written(
    #[values(Profile::Discrete, Profile::NoAddresses)] profile: Profile,
) {
    let (_sim, ctx, stream) = open(profile);
    let group = ctx.memory_group("cache").unwrap();
    let [x, neighbour] = [(); 2].map(|()| group.empty([4], DType::U8).unwrap());
    group.remove([&neighbour]).and(stream.fill(&x, 1)).unwrap();
    group.sleep(Contents::Discard).and(group.wake()).unwrap();
    assert_eq!(x.to_vec::<u8>().unwrap(), [POISON; 4]);
}
