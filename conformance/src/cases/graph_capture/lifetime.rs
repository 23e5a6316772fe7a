//! A graph over many launches: what it keeps, what it waits for and what it gives back.

use super::LEN;
use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::kernels::{step, step_args, stepped};
use crate::rig::{Attempt, Plan, Resource, Rig, Sort, expect_bytes, noise, on_threads};
use gangway_core::{Command, ErrorKind, Pattern, Result, Work};
use std::hint::black_box;
use std::sync::OnceLock;

pub(super) fn graph_outlives_its_streams(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (from, to, mut plan) = (rig.pinned(LEN)?, rig.device(LEN)?, Plan::default());
    plan.add(Command::Copy { to, from }, &[]);
    let graph = rig.instantiate(&plan)?;
    for round in 0..3 {
        let (stream, bytes) = (rig.stream()?, noise(round, LEN));
        rig.write(from, &bytes)?;
        rig.launch(graph, stream)?;
        rig.finish(stream)?;
        rig.release(Resource::Stream(stream))?;
        expect_bytes(format_args!("launched on stream {round}"), &rig.read(to)?, &bytes)?;
    }
    rig.close()
}

pub(super) fn graphs_move_between_threads(fx: &Fixture) -> Outcome {
    const THREADS: usize = 3;
    let rig = Rig::open(fx)?;
    let targets = (0..THREADS).map(|_| rig.device(LEN)).collect::<Result<Vec<_>>>()?;
    let fill = |worker, value| Command::Fill { to: targets[worker], pattern: Pattern::U8(value) };
    let record = |worker| {
        let mut plan = Plan::default();
        (plan.add(fill(worker, 1), &[]), plan)
    };
    let graphs = [const { OnceLock::new() }; THREADS];
    on_threads(THREADS, |worker| {
        Ok(rig.instantiate(&record(worker).1).map(|graph| _ = graphs[worker].set(graph))?)
    })?;
    on_threads(THREADS, |worker| {
        let (stream, mut graph) = (rig.stream()?, *graphs[worker].wait());
        let (node, mut plan) = record(worker);
        for value in 1..=4 {
            rig.launch(graph, stream)?;
            rig.patch(&mut graph, &mut plan, node, Work::Command(fill(worker, value + 1)))?;
            rig.finish(stream)?;
            let what = format!("launch {value} of thread {worker}");
            expect_bytes(what, &rig.read(targets[worker])?, &[value; LEN])?;
        }
        Ok(rig.release(Resource::Graph(graph))?)
    })?;
    rig.close()
}

pub(super) fn nodes_are_borrowed(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream, mut expected) = (rig.load(&step())?, rig.stream()?, noise(1, LEN));
    let (both, mut built) = (rig.holding(Sort::Device, &expected)?, None);
    let mut args;
    for (k, call) in [(1, "instantiate"), (2, "patch")] {
        args = step_args(both, both, k);
        let (command, mut plan) = (rig.looping(kernel, &args), Plan::default());
        let node = plan.add(command, &[]);
        let graph = match &mut built {
            Some(graph) => {
                rig.patch(graph, &mut plan, node, Work::Command(command)).map(|()| *graph)
            }
            None => rig.instantiate(&plan),
        }?;
        built = Some(graph);
        args = step_args(both, both, 99);
        black_box(&args);
        rig.launch(graph, stream)?;
        rig.finish(stream)?;
        expected = stepped(&expected, &expected, k);
        let what = format!("launched after the arguments of `{call}` were overwritten");
        expect_bytes(what, &rig.read(both)?, &expected)?;
    }
    rig.close()
}

/// A driver may keep several copies of a graph, and use them in turn.
pub(super) fn patch_lasts(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, memory, mut plan) = (rig.stream()?, rig.device(2 * LEN)?, Plan::default());
    let fill = |node: usize, value| Command::Fill {
        to: memory.part(node * LEN, LEN),
        pattern: Pattern::U8(value),
    };
    let (nodes, mut values) = ([0, 1].map(|node| plan.add(fill(node, 1), &[])), [1, 1]);
    let (mut graph, unpatched) = (rig.instantiate(&plan)?, rig.instantiate(&plan)?);
    let expect = |graph, values: [u8; 2], what: String| {
        rig.write(memory, &[0; 2 * LEN])?;
        rig.launch(graph, stream)?;
        rig.finish(stream)?;
        expect_bytes(what, &rig.read(memory)?, values.map(|it| [it; LEN]).as_flattened())
    };
    for (node, value) in [(0, 2), (1, 3)] {
        rig.patch(&mut graph, &mut plan, nodes[node], Work::Command(fill(node, value)))?;
        values[node] = value;
        for launch in 1..=4 {
            expect(graph, values, format!("launch {launch} after a patch of node {node}"))?;
        }
    }
    expect(unpatched, [1, 1], "another graph of the same recording".into())?;
    rig.close()
}

pub(super) fn patch_does_not_block(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, to, mut plan) = (rig.stream()?, rig.device(LEN)?, Plan::default());
    let fill = |value| Command::Fill { to, pattern: Pattern::U8(value) };
    let node = plan.add(fill(0), &[]);
    let (graph, graphs, mut value) = (rig.instantiate(&plan)?, rig.graphs()?, 0);
    let attempt = |slow| {
        rig.launch(graph, stream)?;
        value += 1;
        // SAFETY: the work differs only in the pattern's value, and an error ends the case.
        let patch = || unsafe { graphs.patch(graph, node, &Work::Command(fill(value))) };
        match Attempt::of(&rig, slow, patch) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                Err(Stop::Limit(format!("the backend declines the patch: {error}")))
            }
            attempt => Ok(attempt?),
        }
    };
    rig.overlap(stream, 1, attempt)?.expect_seen("a patch of a graph with a queued launch")?;
    rig.close()
}

pub(super) fn graphs_leak_nothing(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, from, to) = (rig.stream()?, rig.device(LEN)?, rig.device(LEN)?);
    let fill = |value| Command::Fill { to: from, pattern: Pattern::U8(value) };
    let mut plan = Plan::default();
    let node = plan.add(fill(0), &[]);
    plan.add(Command::Copy { to, from }, &[node]);
    let run = |graph| rig.launch(graph, stream).and_then(|()| rig.finish(stream));
    rig.expect_no_leak("instantiating, launching and destroying a graph", 32, || {
        let graph = rig.instantiate(&plan)?;
        run(graph)?;
        rig.release(Resource::Graph(graph))
    })?;
    let (mut graph, mut value) = (rig.instantiate(&plan)?, 0_u8);
    rig.expect_no_leak("launching a graph", 128, || run(graph))?;
    // A backend that sets this limit has said that its patches leak.
    if rig.limits().max_patches_per_graph.is_none() {
        rig.expect_no_leak("patching and launching a graph", 128, || {
            let old = graph;
            value = value.wrapping_add(1);
            rig.patch(&mut graph, &mut plan, node, Work::Command(fill(value)))?;
            if graph != old {
                rig.release(Resource::Graph(old))?;
            }
            run(graph)
        })?;
    }
    rig.require_a_view_of_device_memory()?;
    rig.close()
}
