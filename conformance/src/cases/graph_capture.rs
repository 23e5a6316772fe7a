//! The contract of `GraphCapture`.

mod chains;
mod events;
mod foreign;
mod lifetime;
mod patches;
mod resizing;

use self::{chains::*, events::*, foreign::*, lifetime::*, patches::*, resizing::*};
use super::{Case, Fixture, Outcome};
use crate::rig::kernels::{step, step_args, stepped};
use crate::rig::{PATTERNS, Plan, ROUNDS, Resource, Rig, Sort, expect_bytes, noise};
use gangway_core::Capability::{
    DeviceAddresses, ForeignCapture, GraphEvents, Kernels, NativeGraphs, RawGraphs,
    ResizableLaunches, StructArguments,
};
use gangway_core::{Command, Pattern};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("instantiate_runs_nothing", "Nothing runs until a graph is launched.", instantiate_runs_nothing).needs(&[NativeGraphs]),
    Case::new("copy_nodes", "Copy nodes work between all sorts of memory, at any offset, and read their source at each launch.", copy_nodes).needs(&[NativeGraphs]),
    Case::new("fill_nodes", "Fill nodes of every width write exactly their region, in any sort of memory.", fill_nodes).needs(&[NativeGraphs]),
    Case::new("kernel_nodes", "Each launch runs each kernel node once, with its own arguments.", kernel_nodes).needs(&[NativeGraphs, Kernels]),
    Case::new("edges_order_nodes", "A node runs after every node that it names.", edges_order_nodes).needs(&[NativeGraphs]),
    Case::new("kernel_follows_a_slow_kernel", "A kernel node sees all that the kernels before it wrote and spares what they read, whether or not it declares that it waits for them.", kernel_follows_a_slow_kernel).needs(&[NativeGraphs, Kernels]),
    Case::new("kernel_follows_many_kernels", "A kernel node waits for each of the kernel nodes that it names.", kernel_follows_many_kernels).needs(&[NativeGraphs, Kernels]),
    Case::new("copy_follows_a_kernel", "A copy node waits for the end of a kernel node, and a kernel node for the end of a copy node.", copy_follows_a_kernel).needs(&[NativeGraphs, Kernels]),
    Case::new("launch_keeps_its_place", "All of a launch runs after the work before it and before the work after it, on any stream.", launch_keeps_its_place).needs(&[NativeGraphs]),
    Case::new("destroy_after_the_memory", "A graph can be destroyed after its memory is freed, launched or not, and other graphs go on.", destroy_after_the_memory).needs(&[NativeGraphs]),
    Case::new("graph_outlives_its_streams", "A graph can be launched again after a stream that it ran on is destroyed.", graph_outlives_its_streams).needs(&[NativeGraphs]),
    Case::new("graphs_move_between_threads", "Threads instantiate graphs at once, and other threads launch, patch and destroy them.", graphs_move_between_threads).needs(&[NativeGraphs]),
    Case::new("nodes_are_borrowed", "A node keeps its arguments after the list that `instantiate` or `patch` was given is overwritten.", nodes_are_borrowed).needs(&[NativeGraphs, Kernels]),
    Case::new("patch_copy", "A patched copy node uses its new source and target, and other nodes are unchanged.", patch_copy).needs(&[NativeGraphs]),
    Case::new("patch_fill", "A patched fill node uses its new target and pattern, at every width.", patch_fill).needs(&[NativeGraphs]),
    Case::new("patch_kernel", "A patched kernel node uses its new buffers and scalars, and other nodes are unchanged.", patch_kernel).needs(&[NativeGraphs, Kernels]),
    Case::new("patch_struct", "A patch changes a struct's fields, and keeps the bytes between them.", patch_struct).needs(&[NativeGraphs, StructArguments, DeviceAddresses]),
    Case::new("patch_grid", "A resizable node takes any grid, an empty one runs nothing, and a queued launch keeps its own.", patch_grid).needs(&[ResizableLaunches, Kernels]),
    Case::new("patch_shared_size", "A resizable node takes any dynamic shared size that `check_config` allows.", patch_shared_size).needs(&[ResizableLaunches, Kernels]),
    Case::new("empty_node_keeps_order", "A node with an empty grid, from the start or from a patch, orders the nodes before it with those after it.", empty_node_keeps_order).needs(&[ResizableLaunches, Kernels]),
    Case::new("patch_spares_queued_launches", "A launch that is already queued keeps the work that it was launched with.", patch_spares_queued_launches).needs(&[NativeGraphs]),
    Case::new("patch_frees_the_old_memory", "After a patch, the memory that the node used before can be freed.", patch_frees_the_old_memory).needs(&[NativeGraphs]),
    Case::new("patch_lasts", "A patch holds for every later launch, through patches of other nodes, and for its own graph alone.", patch_lasts).needs(&[NativeGraphs]),
    Case::new("patch_does_not_block", "`patch` returns while a queued launch of the graph is unfinished.", patch_does_not_block).needs(&[NativeGraphs]),
    Case::new("graphs_leak_nothing", "Making, launching, patching and destroying graphs over and over uses up no memory, files or threads.", graphs_leak_nothing).needs(&[NativeGraphs]),
    Case::new("foreign_work_is_kept_not_run", "Captured foreign work runs only in a graph, in order with its nodes, and outlives its handle and its stream.", foreign_work_is_kept_not_run).needs(&[ForeignCapture]),
    Case::new("foreign_work_may_be_empty", "An empty foreign capture is a node that does nothing and still orders others.", foreign_work_may_be_empty).needs(&[ForeignCapture]),
    Case::new("foreign_capture_ignores_other_threads", "Another thread can allocate, copy, wait and free during a foreign capture.", foreign_capture_ignores_other_threads).needs(&[ForeignCapture]),
    Case::new("patch_foreign", "A foreign node can be patched with a new capture.", patch_foreign).needs(&[ForeignCapture]),
    Case::new("event_node_follows_its_nodes", "An event node's event completes after every node with a path to it, and the host can then use their memory.", event_node_follows_its_nodes).needs(&[GraphEvents]),
    Case::new("event_node_follows_the_stream", "An event node that names no node still waits for the work before the launch.", event_node_follows_the_stream).needs(&[GraphEvents]),
    Case::new("eight_event_nodes", "A graph can have eight event nodes, each for nodes of its own.", eight_event_nodes).needs(&[GraphEvents]),
    Case::new("event_node_follows_foreign_work", "An event node waits for all the work of a foreign node that it names.", event_node_follows_foreign_work).needs(&[GraphEvents, ForeignCapture]),
    Case::new("event_node_follows_a_kernel", "An event node waits for the end of the kernel nodes before it.", event_node_follows_a_kernel).needs(&[GraphEvents, Kernels]),
    Case::new("event_node_orders_streams", "Another stream can wait for an event node's event as soon as the launch has returned.", event_node_orders_streams).needs(&[GraphEvents]),
    Case::new("event_node_spares_other_nodes", "An event node's event can complete while the nodes that it does not come after still run.", event_node_spares_other_nodes).needs(&[GraphEvents]),
    Case::new("patch_event", "A patched event node records its new event, and the old one can be destroyed, as can the last before the graph.", patch_event).needs(&[GraphEvents]),
    Case::new("patch_event_spares_queued_launches", "Each queued launch records the event that the node had when it was launched.", patch_event_spares_queued_launches).needs(&[GraphEvents]),
    Case::new("raw_graphs_are_distinct", "`raw_graph` and `raw_executable` give each graph handles of its own, the same each time.", raw_graphs_are_distinct).needs(&[RawGraphs]),
];

const LEN: usize = 64;

fn instantiate_runs_nothing(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, to) = (rig.stream()?, rig.holding(Sort::Device, &[1; LEN])?);
    let mut plan = Plan::default();
    plan.add(Command::Fill { to, pattern: Pattern::U8(2) }, &[]);
    let graph = rig.instantiate(&plan)?;
    rig.finish(stream)?;
    expect_bytes("before the launch", &rig.read(to)?, &[1; LEN])?;
    rig.launch(graph, stream)?;
    rig.finish(stream)?;
    expect_bytes("after the launch", &rig.read(to)?, &[2; LEN])?;
    rig.close()
}

fn copy_nodes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, mut plan, mut copies) = (rig.stream()?, Plan::default(), Vec::new());
    for sorts in rig.pairs_of_sorts() {
        let (from, to) = (rig.holding(sorts.0, &[0; LEN])?, rig.holding(sorts.1, &[0; LEN])?);
        plan.add(Command::Copy { to: to.part(3, 41), from: from.part(10, 41) }, &[]);
        copies.push((sorts, from, to));
    }
    let graph = rig.instantiate(&plan)?;
    for round in 0..2 {
        let bytes = noise(round, LEN);
        copies.iter().try_for_each(|&(_, from, _)| rig.write(from, &bytes))?;
        rig.launch(graph, stream)?;
        rig.finish(stream)?;
        let expected = [&[0; 3], &bytes[10..51], &[0; LEN - 44]].concat();
        for &((from, to), _, target) in &copies {
            let what = format!("{from:?} to {to:?}, launch {round}");
            expect_bytes(what, &rig.read(target)?, &expected)?;
        }
    }
    rig.close()
}

fn fill_nodes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let stream = rig.stream()?;
    for &sort in rig.sorts() {
        let mut expected = noise(1, PATTERNS.len() * LEN);
        let (memory, mut plan) = (rig.holding(sort, &expected)?, Plan::default());
        let mut fills = Vec::new();
        for (index, pattern) in PATTERNS.into_iter().enumerate() {
            let width = pattern.as_bytes().len();
            let to = memory.part(index * LEN + width, 5 * width);
            plan.add(Command::Fill { to, pattern }, &[]);
            expected[to.offset..to.end()].copy_from_slice(&pattern.as_bytes().repeat(5));
            fills.push(rig.describe_fill(to, pattern));
        }
        rig.launch(rig.instantiate(&plan)?, stream)?;
        rig.finish(stream)?;
        let seen = rig.read(memory)?;
        for (index, fill) in fills.into_iter().enumerate() {
            let end = (index + 1) * LEN;
            expect_bytes(fill, &seen[..end], &expected[..end])?;
        }
    }
    rig.close()
}

fn kernel_nodes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream, input) = (rig.load(&step())?, rig.stream()?, noise(1, 3 * LEN));
    let mut expected = noise(2, LEN);
    let (total, x) = (rig.holding(Sort::Device, &expected)?, rig.holding(Sort::Pinned, &input)?);
    let args = [0, 1, 2].map(|node| step_args(total, x.part(node * LEN, LEN), node as u32));
    let (mut plan, mut last) = (Plan::default(), None);
    for args in &args {
        last = Some(plan.add(rig.looping(kernel, args), last.as_slice()));
    }
    let graph = rig.instantiate(&plan)?;
    for _ in 0..3 {
        rig.launch(graph, stream)?;
        expected = input.chunks(LEN).zip(0..).fold(expected, |sum, (x, k)| stepped(&sum, x, k));
    }
    rig.finish(stream)?;
    expect_bytes("three launches of a chain of three kernels", &rig.read(total)?, &expected)?;
    rig.close()
}

/// Three branches each deliver a part, and one node gathers them. Each takes a turn at being slow,
/// with the gathering node's edges in either order.
fn edges_order_nodes(fx: &Fixture) -> Outcome {
    const BRANCHES: usize = 3;
    let rig = Rig::open(fx)?;
    let (stream, ballast) = (rig.stream()?, rig.ballast()?);
    let (source, gathered) = (rig.pinned(BRANCHES * LEN)?, rig.pinned(BRANCHES * LEN)?);
    let zeroed = || rig.holding(Sort::Device, &[0; BRANCHES * LEN]);
    let (first, second) = (zeroed()?, zeroed()?);
    for turn in 0..2 * BRANCHES {
        let slow = turn % BRANCHES;
        let (mut plan, mut ends) = (Plan::default(), Vec::new());
        for branch in 0..BRANCHES {
            let mut last = None;
            let path = [source, first, second].map(|memory| memory.part(branch * LEN, LEN));
            let hops = path.windows(2).map(|hop| Command::Copy { to: hop[1], from: hop[0] });
            for command in vec![ballast; if branch == slow { 4 } else { 0 }].into_iter().chain(hops)
            {
                last = Some(plan.add(command, last.as_slice()));
            }
            ends.extend(last);
        }
        if turn >= BRANCHES {
            ends.reverse();
        }
        plan.add(Command::Copy { to: gathered, from: second }, &ends);
        let graph = rig.instantiate(&plan)?;
        for round in 0..ROUNDS / 2 {
            let bytes = noise(turn * ROUNDS + round, source.len);
            rig.write(source, &bytes)?;
            rig.launch(graph, stream)?;
            rig.finish(stream)?;
            expect_bytes("gathered from three branches", &rig.read(gathered)?, &bytes)?;
        }
    }
    rig.close()
}

fn launch_keeps_its_place(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (source, back) = (rig.pinned(2 * LEN)?, rig.pinned(2 * LEN)?);
    let zeroed = || rig.holding(Sort::Device, &[0; 2 * LEN]);
    let (input, output) = (zeroed()?, zeroed()?);
    let half = |start| Command::Copy { to: output.part(start, LEN), from: input.part(start, LEN) };
    // Two roots and two leaves, of which the one recorded first finishes last.
    let mut plan = Plan::default();
    let slow = plan.add(rig.ballast()?, &[]);
    plan.add(half(0), &[slow]);
    plan.add(half(LEN), &[]);
    let (graph, streams) = (rig.instantiate(&plan)?, [rig.stream()?, rig.stream()?]);
    for round in 0..ROUNDS {
        let (stream, bytes) = (streams[round % 2], noise(round, source.len));
        rig.write(source, &bytes)?;
        rig.delay(stream)?;
        rig.copy(stream, input, source)?;
        rig.launch(graph, stream)?;
        rig.copy(stream, back, output)?;
        rig.finish(stream)?;
        expect_bytes("copied in, through the graph and out", &rig.read(back)?, &bytes)?;
    }
    rig.close()
}

fn destroy_after_the_memory(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let filling = |to| {
        let mut plan = Plan::default();
        plan.add(Command::Fill { to, pattern: Pattern::U8(7) }, &[]);
        rig.instantiate(&plan)
    };
    let (stream, passing, kept) = (rig.stream()?, rig.device(LEN)?, rig.device(LEN)?);
    let (launched, unused, survivor) = (filling(passing)?, filling(passing)?, filling(kept)?);
    rig.launch(launched, stream)?;
    rig.finish(stream)?;
    rig.free(passing)?;
    rig.release(Resource::Graph(launched))?;
    rig.release(Resource::Graph(unused))?;
    rig.launch(survivor, stream)?;
    rig.finish(stream)?;
    expect_bytes("filled by the remaining graph", &rig.read(kept)?, &[7; LEN])?;
    rig.close()
}

fn raw_graphs_are_distinct(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let mut plan = Plan::default();
    plan.add(Command::Fill { to: rig.device(LEN)?, pattern: Pattern::U8(0) }, &[]);
    let (a, b, graphs) = (rig.instantiate(&plan)?, rig.instantiate(&plan)?, rig.graphs()?);
    // SAFETY: both graphs are alive.
    let raw = |graph| unsafe { [graphs.raw_graph(graph), graphs.raw_executable(graph)] };
    for ((first, again), other) in raw(a).into_iter().zip(raw(a)).zip(raw(b)) {
        let first = first?;
        assert!(!first.as_ptr().is_null(), "a graph has a null raw handle");
        assert_eq!(first, again?, "a graph's raw handle changed");
        assert_ne!(first, other?, "two graphs have one raw handle");
    }
    rig.close()
}
