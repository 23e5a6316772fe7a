//! Programmatic edges keep a graph's order.
//!
//! Each graph starts with a kernel that lets its dependents start at once, and writes its result
//! only milliseconds later. So whatever does not really wait sees an old value.

use crate::support::{BenchExt, ONE, buffer, launch, node, number, source, words};
use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, Param};
use gangway_core::{
    Command, DType, EventWait, GraphHandle, KernelHandle, Node, NodeIndex, Origin, Result, Work,
};
use gangway_gpu::{Library, Object};
use gangway_test_support::gpu::Bench;

const AFTER: [&[NodeIndex]; 2] = [&[NodeIndex(0)], &[NodeIndex(1)]];

/// `*out += 1`, after so many million cycles.
fn slow(bench: &Bench) -> Result<KernelHandle> {
    let text = "extern \"C\" __global__ void slow(unsigned* out, unsigned delay) {
        cudaTriggerProgrammaticLaunchCompletion();
        for (long long start = clock64(); clock64() - start < delay * 1000000LL;) {}
        *out += 1; }";
    let params = [words("out"), Param::scalar("delay", DType::U32)];
    bench.load(&KernelSpec::new("slow", params).source(Dialect::Cuda, text))
}

fn follower() -> KernelSpec {
    KernelSpec::new("follow", [words("out"), Param::read("x", DType::U32)])
}

fn portable(bench: &Bench) -> Result<KernelHandle> {
    bench.load(&follower().portable("*out = *x;"))
}

fn programmatic_edges(bench: &Bench, graph: GraphHandle) -> Result<usize> {
    type Get = unsafe extern "C" fn(Object, *mut usize, *mut usize, *mut u64, &mut usize) -> u32;
    let (mut from, mut to, mut data, mut count) = ([0; 16], [0; 16], [0_u64; 16], 16);
    // SAFETY: this is the function's type, the graph is alive, and each list has that much room.
    let status = unsafe {
        let raw = bench.backend.graphs().unwrap().raw_graph(graph)?.as_ptr();
        let driver = Library::find("the driver", &["libcuda.so.1", "nvcuda.dll"], &[])?;
        let get: Get = driver.function("cuGraphGetEdges_v2")?;
        get(raw, from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count)
    };
    assert_eq!(status, 0);
    Ok(data[..count].iter().filter(|&&edge| edge != 0).count())
}

pub(crate) fn only_a_kernel_that_waits_starts_early(bench: &Bench) -> Result<()> {
    let text = |body: &str| {
        format!(
            "extern \"C\" __global__ void follow(unsigned* out, const unsigned* x) {{ {body} }}"
        )
    };
    let (waits, plain) = (text("cudaGridDependencySynchronize(); *out = *x;"), text("*out = *x;"));
    let declared = || follower().waits_for_dependencies();
    let alone = |spec: KernelSpec, text: &str| bench.load(&spec.source(Dialect::Cuda, text));
    let for_older = source(&waits).architecture(Dialect::Cuda, "compute_80");
    // This one breaks its promise, which shows that the two kernels do overlap.
    let too_late = text("*out = *(volatile const unsigned*)x; cudaGridDependencySynchronize();");
    let slow = slow(bench)?;
    for (name, kernel, edges, seen) in [
        ("portable", portable(bench)?, 1, 1),
        ("declared", alone(declared(), &waits)?, 1, 1),
        ("in a module", bench.kernel(bench.module(&source(&waits))?, &declared())?, 1, 1),
        ("undeclared", alone(follower(), &waits)?, 0, 1),
        ("source before portable", alone(follower().portable("*out = *x;"), &plain)?, 0, 1),
        ("declared, with no wait", alone(declared(), &plain)?, 0, 1),
        ("for an older GPU", bench.kernel(bench.module(&for_older)?, &declared())?, 0, 1),
        ("read-only load", bench.load(&follower().portable("*out = __ldg(x);"))?, 0, 1),
        ("waits too late", alone(declared(), &too_late)?, 1, 0),
    ] {
        let (x, out) = (bench.upload(&[0])?, bench.upload(&[9])?);
        let (first, second) = ([buffer(x), number(50)], [buffer(out), buffer(x)]);
        let nodes =
            [node(launch(slow, ONE, &first), &[]), node(launch(kernel, ONE, &second), AFTER[0])];
        let graph = bench.graph(&nodes)?;
        bench.replay(graph)?;
        let found = (programmatic_edges(bench, graph)?, bench.download(out)?[0]);
        assert_eq!(found, (edges, seen), "{name}");
    }
    Ok(())
}

/// The last kernel reads what the first wrote, and has only the middle node to order them.
pub(crate) fn order_passes_through_every_sort_of_node(bench: &Bench) -> Result<()> {
    let (slow, follow) = (slow(bench)?, portable(bench)?);
    let aside = [bench.upload(&[0])?, bench.upload(&[0])?];
    let unrelated = aside.map(buffer);
    let middle = |config| node(launch(follow, config, &unrelated), AFTER[0]);
    for (name, middle, edges) in [
        ("kernel", middle(ONE), 2),
        ("cluster", middle(LaunchConfig::linear(2, 1).with_cluster([2, 1, 1])), 2),
        ("cooperative", middle(ONE.cooperative()), 0),
        ("resizable", middle(ONE).resizable(), 0),
        ("disabled", middle(LaunchConfig::linear(0, 1)).resizable(), 0),
        ("empty", middle(LaunchConfig::linear(0, 1).cooperative()).resizable(), 0),
        ("copy", node(Command::Copy { to: aside[0], from: aside[1] }, AFTER[0]), 0),
    ] {
        let (x, outs) = (bench.upload(&[0])?, bench.upload(&[0; 3])?);
        let first = [buffer(x), number(5)];
        let last = |step: usize| [buffer(outs.part(4 * step, 4)), buffer(x)];
        let graph = bench.graph(&[
            node(launch(slow, ONE, &first), &[]),
            middle,
            node(launch(follow, ONE, &last(0)), AFTER[1]),
        ])?;
        for step in 0..3 {
            bench.patch_node(graph, 2, launch(follow, ONE, &last(step)))?;
            bench.replay(graph)?;
        }
        let found = (programmatic_edges(bench, graph)?, bench.download(outs)?);
        assert_eq!(found, (edges, vec![1, 2, 3]), "{name}");
    }
    Ok(())
}

pub(crate) fn a_kernel_waits_for_all_its_predecessors(bench: &Bench) -> Result<()> {
    let sum = bench.load(&follower().portable("*out = x[0] + x[1] + x[2] + x[3];"))?;
    let (slow, all) = (slow(bench)?, [0, 1, 2, 3].map(NodeIndex));
    for slowest in 0..3 {
        let (x, out) = (bench.upload(&[0; 4])?, bench.upload(&[0])?);
        let args = [0, 1, 2]
            .map(|i| [buffer(x.part(4 * i, 4)), number(if i == slowest { 10 } else { 1 })]);
        let mut nodes = Vec::from(args.each_ref().map(|args| node(launch(slow, ONE, args), &[])));
        let last = [buffer(out), buffer(x)];
        nodes.push(node(Command::Copy { to: x.part(12, 4), from: bench.upload(&[100])? }, &[]));
        nodes.push(node(launch(sum, ONE, &last), &all));
        let graph = bench.graph(&nodes)?;
        for expected in [103, 106] {
            bench.replay(graph)?;
            assert_eq!(bench.download(out)?, [expected], "the slowest is {slowest}");
        }
        assert_eq!(programmatic_edges(bench, graph)?, 3);
    }
    Ok(())
}

/// Another stream reads the first kernel's result once the event after the second is complete.
pub(crate) fn an_event_and_the_graphs_end_wait_for_everything(bench: &Bench) -> Result<()> {
    let (slow, follow, other) =
        (slow(bench)?, portable(bench)?, Bench::new(bench.backend.clone())?);
    let (device, x) = (bench.backend.device(), bench.upload(&[0])?);
    let (first, unrelated) = ([buffer(x), number(50)], [bench.upload(&[0])?; 2].map(buffer));
    let event = device.create_event(EventWait::Fast)?;
    let nodes = [
        node(launch(slow, ONE, &first), &[]),
        node(launch(follow, ONE, &unrelated), AFTER[0]),
        Node::new(Work::RecordEvent(event), AFTER[1], Origin::caller()),
    ];
    let seen = other.upload(&[0])?;
    bench.replay(bench.graph(&nodes)?)?;
    // SAFETY: the launch has recorded the event.
    unsafe { device.wait_event(other.stream, event) }?;
    other.submit(Command::Copy { to: seen, from: x })?;
    assert_eq!(other.download(seen)?, [1]);
    bench.replay(bench.graph(&nodes[..2])?)?;
    bench.submit(Command::Copy { to: seen, from: x })?;
    assert_eq!(bench.download(seen)?, [2]);
    Ok(())
}

pub(crate) fn a_constant_that_a_kernel_wrote_is_seen(bench: &Bench) -> Result<()> {
    let text = "__constant__ unsigned value;
        __global__ void k(unsigned* out) { cudaGridDependencySynchronize(); *out = value; }";
    let module = bench.module(&source(text).variable(Param::read("value", DType::U32)))?;
    let kernel =
        bench.kernel(module, &KernelSpec::new("k", [words("out")]).waits_for_dependencies())?;
    let (value, out) = (bench.variable(module, "value")?, bench.upload(&[0])?);
    let (first, second) = ([buffer(value), number(5)], [buffer(out), buffer(value)]);
    let graph = bench.graph(&[
        node(launch(slow(bench)?, ONE, &first), &[]),
        node(launch(kernel, ONE, &second), AFTER[0]),
    ])?;
    for expected in 1..4 {
        bench.replay(graph)?;
        assert_eq!(bench.download(out)?, [expected]);
    }
    assert_eq!(programmatic_edges(bench, graph)?, 0);
    Ok(())
}
