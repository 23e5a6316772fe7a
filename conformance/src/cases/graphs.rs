//! Capturing and replaying, and a graph's life cycle.

use super::support::{KERNELS, copy_of, filled, holds, holds_only, ints, refused, replays_to};
use super::{Case, Fixture, Outcome};
use gangway_core::ErrorKind::*;
use gangway_core::{Capability, DType, Result, f16};
use gangway_runtime::{CaptureWarning, DotDetail, Execution, Graph, Stream, Tensor};

pub(crate) const CASES: &[Case] = &[
    Case::new(
        "replays",
        "A capture runs nothing, and each replay sees the work before it.",
        replays,
    )
    .needs(KERNELS),
    Case::new(
        "results",
        "Results made in a capture keep their memory, and outlive the graph.",
        results,
    )
    .needs(KERNELS),
    Case::new(
        "concat_and_split",
        "A concat of 100 tensors and its split replay exactly.",
        concat_and_split,
    ),
    Case::new(
        "first_launch",
        "A kernel that is first used in a capture runs once a replay.",
        first_launch,
    )
    .needs(KERNELS),
    Case::new(
        "life_cycle",
        "A graph is unusable before capture and after reset, and can recapture.",
        life_cycle,
    ),
    Case::new("empty", "An empty graph warns, and replays as nothing.", empty),
    Case::new(
        "native",
        "Instantiating twice builds once, and raw handles exist where claimed.",
        native,
    ),
    Case::new("other_stream", "A replay on another stream is ordered like any work.", other_stream),
    Case::new(
        "edges",
        "Edges follow the bytes touched, so independent work is not chained.",
        edges,
    )
    .needs(&[Capability::NativeGraphs]),
    Case::new("bounded_width", "No more than eight nodes are free to run at once.", bounded_width),
    Case::new("dot", "A DOT dump names the nodes, and is verbose only in debug mode.", dot),
];

fn replays(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (x, z) = (filled(&s, 5, 1)?, filled(&s, 5, 0)?);
    let (mut graph, y) = s.graph().capture(|s| {
        s.add_assign(&z, &x)?;
        s.add(&x, 10)
    })?;
    holds_only(&z, 0)?;
    refused(y.to_vec::<i32>(), NotYetWritten)?;
    let mut seen = Vec::new();
    for value in 1..=10 {
        s.copy(&x, &ctx.pinned_from([5], &[value; 5])?)?;
        graph.replay()?;
        seen.push((value, copy_of(&s, &y)?, copy_of(&s, &z)?));
    }
    seen.iter().try_for_each(|(value, y, z)| {
        holds_only(y, value + 10)?;
        holds_only(z, value * (value + 1) / 2)
    })
}

fn results(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let x = s.zeros([2], DType::F32)?;
    let (mut graph, half) = s.graph().capture(|s| s.cast(&x, DType::F16))?;
    let (address, blocks) = (half.kernel_address().ok(), ctx.stats().device.allocations);
    for value in [1.5, -2.0] {
        s.fill(&x, value)?;
        graph.replay()?;
        assert_eq!(half.to_vec::<f16>()?, [f16::from_f32(value); 2]);
    }
    assert_eq!((half.kernel_address().ok(), ctx.stats().device.allocations), (address, blocks));
    drop(graph);
    ctx.trim()?;
    let _churn = filled(&s, 1, -1)?;
    assert_eq!(half.to_vec::<f16>()?, [f16::from_f32(-2.0); 2]);
    Ok(())
}

fn concat_and_split(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let parts = (0..100).map(|_| filled(&s, 1, 0)).collect::<Result<Vec<_>>>()?;
    let (mut graph, split) = s.graph().capture(|s| s.split(&s.concat(&parts)?, &[1; 100]))?;
    for first in [0, 1000] {
        (first..).zip(&parts).try_for_each(|(value, part)| s.fill(part, value))?;
        graph.replay()?;
        holds(&s.concat(&split)?, &Vec::from_iter(first..first + 100))?;
    }
    Ok(())
}

fn first_launch(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let state = filled(&s, 1, 0)?;
    let (mut graph, ()) = s.graph().capture(|s| s.add_assign(&state, 1))?;
    replays_to(&mut graph, &state, &[1])
}

fn life_cycle(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (x, mut graph) = (filled(&s, 1, 0)?, s.graph().replaceable().keep_graph().build());
    for value in 1..3 {
        assert!(!graph.is_captured());
        refused(graph.replay(), WrongState)?;
        refused(graph.instantiate(), WrongState)?;
        refused(graph.replace(&[]), WrongState)?;
        refused(graph.raw_graph(), WrongState)?;
        refused(graph.raw_executable(), WrongState)?;
        graph.capture(|s| s.fill(&x, value))?;
        refused(graph.begin().map(drop), WrongState)?;
        graph.replay()?;
        graph.reset();
        graph.reset();
        holds(&x, &[value])?;
    }
    drop(s.graph().capture(|s| s.fill(&x, 9))?);
    holds(&x, &[2])
}

fn empty(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (mut graph, ()) = s.graph().capture(|_| Ok(()))?;
    assert_eq!((graph.warnings(), graph.node_count()?), (&[CaptureWarning::Empty][..], 0));
    graph.replay()?;
    Ok(s.synchronize()?)
}

fn native(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let x = filled(&s, 1, 0)?;
    let fill = |s: &Stream| s.fill(&x, 1);
    let (mut kept, ()) = s.graph().keep_graph().capture(fill)?;
    kept.instantiate()?;
    kept.instantiate()?;
    let is_native = ctx.supports(Capability::NativeGraphs);
    assert_eq!(ctx.stats().graphs.instantiations, u64::from(is_native));
    assert_eq!(kept.execution()? == Execution::Native, is_native);
    if ctx.supports(Capability::RawGraphs) && is_native {
        assert!(
            !kept.raw_graph()?.as_ptr().is_null() && !kept.raw_executable()?.as_ptr().is_null()
        );
        assert_eq!(kept.raw_executable()?, kept.raw_executable()?);
        refused(s.graph().capture(fill)?.0.raw_graph(), WrongState)?;
    } else {
        refused(kept.raw_graph(), Unsupported)?;
        refused(kept.raw_executable(), Unsupported)?;
    }
    assert_eq!(s.graph().execution(Execution::Native).capture(fill).is_ok(), is_native);
    let (mut replayed, ()) = s.graph().execution(Execution::Emulated).capture(fill)?;
    assert_eq!(replayed.execution()?, Execution::Emulated);
    replays_to(&mut replayed, &x, &[1])
}

fn other_stream(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let x = filled(&s, 100, 1)?;
    let (mut graph, y) = s.graph().capture(|s| copy_of(s, &x))?;
    super::support::delay(&s)?;
    s.fill(&x, 2)?;
    graph.replay_on(&ctx.stream()?)?;
    s.fill(&x, 3)?;
    refused(graph.replay_on(&fx.open()?.1), WrongPlace)?;
    holds_only(&y, 2)
}

/// The graph's edges, from its DOT dump.
pub(super) fn edges_of(graph: &Graph) -> Result<Vec<(usize, usize)>> {
    let edge = |line: &str| {
        let (from, to) = line.trim().strip_prefix('n')?.strip_suffix(';')?.split_once(" -> n")?;
        Some((from.parse().ok()?, to.parse().ok()?))
    };
    let mut edges: Vec<_> = graph.to_dot(DotDetail::Brief)?.lines().filter_map(edge).collect();
    edges.sort_unstable();
    Ok(edges)
}

fn edges(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (x, y) = (ints(&s, &[0; 4])?, ints(&s, &[0; 4])?);
    let body = |s: &Stream| {
        s.fill(&x.rows(..2)?, 1)?;
        s.fill(&x.rows(2..)?, 2)?;
        s.copy(&y.rows(..2)?, &x.rows(1..3)?)?;
        s.copy(&y.rows(2..)?, &x.rows(2..)?)?;
        s.fill(&x.rows(..1)?, 3)?;
        s.fill(&x.rows(3..)?, 4)
    };
    let (mut graph, ()) = s.graph().capture(body)?;
    assert_eq!(edges_of(&graph)?, [(0, 2), (0, 4), (1, 2), (1, 3), (3, 5)]);
    replays_to(&mut graph, &x, &[3, 1, 2, 4])?;
    let (serial, ()) = s.graph().serial().capture(body)?;
    assert_eq!(edges_of(&serial)?, [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5)]);
    holds(&y, &[1, 2, 2, 2])
}

fn bounded_width(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let x = filled(&s, 64, 0)?;
    let fill = |s: &Stream, x: &Tensor| (0..64).try_for_each(|i| s.fill(&x.rows(i..=i)?, i));
    let (mut graph, ()) = s.graph().capture(|s| fill(s, &x))?;
    let chains = if graph.execution()? == Execution::Native { 8 } else { 1 };
    assert_eq!(edges_of(&graph)?, Vec::from_iter((chains..64).map(|node| (node - chains, node))));
    replays_to(&mut graph, &x, &Vec::from_iter(0..64))
}

fn dot(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let body = |s: &Stream| copy_of(s, &filled(s, 256, 1)?);
    let (folder, (plain, _)) = (tempfile::tempdir()?, s.graph().capture(body)?);
    let nested = folder.path().join("not/there");
    refused(plain.write_dot(&nested, DotDetail::Verbose), WrongState)?;
    let path = plain.write_dot(&nested, DotDetail::Brief)?;
    let brief = std::fs::read_to_string(&path)?;
    for part in
        ["digraph", "n0 [label=\"fill 1.0 KiB\"]", "n1 [label=\"copy 1.0 KiB\"]", "n0 -> n1"]
    {
        assert!(brief.contains(part), "no `{part}` in {brief}");
    }
    refused(plain.write_dot(&path, DotDetail::Brief), Io)?;
    let verbose = s.graph().debug().capture(body)?.0.to_dot(DotDetail::Verbose)?;
    for part in ["reads scratch [0..1024]", "writes device #0 [0..1024]", file!()] {
        assert!(verbose.contains(part), "no `{part}` in {verbose}");
    }
    Ok(())
}
