//! Building, launching and updating graphs.

use crate::support::*;

pub(crate) const PROGRAMS: &[Program] = programs![
    building,
    inspecting,
    kernel_updates,
    copy_and_fill_updates,
    children,
    event_nodes,
    whole_updates
];

fn graph() -> u64 {
    new!(cuGraphCreate(0))
}

fn add_kernel(graph: u64, after: &[u64], function: u64, x: u64, k: u32) -> u64 {
    new!(cuGraphAddKernelNode(graph, after, after.len(), &kernel_node(function, x, x, k)))
}

fn run(executable: u64, x: u64) -> [u32; WORDS] {
    ok!(cuGraphLaunch(executable, 0));
    read(x)
}

fn building() {
    let (context, mut out) = (start(), 0_u64);
    let (graph, other, add, x) = (graph(), graph(), function(c"add"), device(0));
    see!(cuGraphCreate(&mut out, 1));
    see!(cuGraphDestroy(0));
    see!(cuGraphExecDestroy(0));
    see!(cuGraphLaunch(0, 0));
    see!(cuGraphLaunch(instantiate(graph), 0));
    see!(cuGraphInstantiateWithFlags(&mut out, graph, 256));
    let (first, foreign) = (add_kernel(graph, &[], add, x, 1), add_kernel(other, &[], add, x, 1));
    see!(cuGraphAddEmptyNode(&mut out, graph, &foreign, 1));
    see!(cuGraphAddEmptyNode(&mut out, graph, 0, 1));
    see!(cuGraphAddEmptyNode(&mut out, graph, &[first, first], 2));
    let mut empty_grid = kernel_node(add, x, x, 1);
    empty_grid[1] = 0;
    see!(cuGraphAddKernelNode(&mut out, graph, 0, 0, &empty_grid));
    see!(cuGraphAddMemcpyNode(&mut out, graph, 0, 0, &copy_node(x, pinned(0), 0), context));
    see!(cuGraphAddMemcpyNode(&mut out, graph, 0, 0, &copy_node(x, pinned(0), 99), context));
    see!(cuGraphAddMemsetNode(&mut out, graph, 0, 0, &fill_node(x, 0, 0), context));
    see!(cuGraphAddMemsetNode(&mut out, graph, 0, 0, &fill_node(x, 0, 99), context));
    show!(nodes(graph).len());

    let graph = self::graph();
    let (last, first) =
        (add_kernel(graph, &[], add, x, 1), add_kernel(graph, &[], function(c"set"), x, 5));
    see!(cuGraphAddDependencies(graph, &first, &last, 1));
    see!(cuGraphAddDependencies(graph, &first, &last, 1));
    see!(cuGraphAddDependencies(graph, &first, &first, 1));
    let executable = instantiate(graph);
    see!(cuGraphUpload(executable, 0));
    see!(cuGraphAddDependencies(graph, &last, &first, 1));
    see!(cuGraphInstantiateWithFlags(&mut out, graph, 0));
    see!(cuGraphDestroy(graph));
    see!(cuGraphLaunch(executable, 0));
    see!(cuGraphExecDestroy(executable));
    show!(read(x));
}

fn inspecting() {
    start();
    let (graph, add, x, mut out) = (graph(), function(c"add"), device(0), 0_u64);
    let first = add_kernel(graph, &[], add, x, 1);
    let last = add_kernel(graph, &[first], add, x, 2);
    let (mut list, mut count) = ([7_u64; 3], 3_usize);
    see!(cuGraphGetNodes(graph, &mut list, &mut count));
    show!((list == [first, last, 0], count));
    count = 1;
    see!(cuGraphGetNodes(graph, &mut list, &mut count));
    show!(count);
    see!(cuGraphGetNodes(graph, 0, &mut count));
    show!(count);
    let mut cooperative = [0_u32; 16];
    cooperative[0] = 1;
    see!(cuGraphKernelNodeSetAttribute(last, 2, &cooperative));
    see!(cuGraphKernelNodeSetAttribute(last, 999, &cooperative));
    let executable = instantiate(new!(cuGraphClone(graph)));
    see!(cuGraphNodeSetEnabled(executable, last, 0));
    show!(run(executable, x));
    let (executable, mut too_large) = (instantiate(graph), kernel_node(add, x, x, 1));
    too_large[1] = 1 << 20 | 1 << 32;
    see!(cuGraphExecKernelNodeSetParams(executable, last, &too_large));
    see!(cuGraphNodeGetType(0, &mut out));
}

fn kernel_updates() {
    start();
    let (graph, add, set, x, y) =
        (graph(), function(c"add"), function(c"set"), device(0), device(0));
    let (node, empty) = (add_kernel(graph, &[], add, x, 1), new!(cuGraphAddEmptyNode(graph, 0, 0)));
    let (executable, streams) = (instantiate(graph), [stream(), stream()]);
    see!(cuGraphLaunch(executable, streams[0]));
    see!(cuGraphExecKernelNodeSetParams(executable, node, &kernel_node(add, y, x, 10)));
    see!(cuGraphLaunch(executable, streams[1]));
    show!((read(x), read(y)));
    see!(cuGraphExecKernelNodeSetParams_v2(executable, node, &kernel_node(set, y, 0, 20)));
    show!(run(executable, y));
    show!(run(instantiate(graph), x));
    see!(cuGraphNodeSetEnabled(executable, node, 0));
    see!(cuGraphExecKernelNodeSetParams(executable, node, &kernel_node(set, y, 0, 30)));
    show!(run(executable, y));
    see!(cuGraphNodeSetEnabled(executable, node, 1));
    show!(run(executable, y));
    see!(cuGraphNodeSetEnabled(executable, empty, 0));
    see!(cuGraphExecKernelNodeSetParams(executable, empty, &kernel_node(set, y, 0, 1)));
    let later = add_kernel(graph, &[node], add, x, 1);
    see!(cuGraphExecKernelNodeSetParams(executable, later, &kernel_node(set, y, 0, 1)));
    see!(cuGraphKernelNodeSetParams(later, &kernel_node(set, x, 0, 40)));
    show!(run(instantiate(graph), x));
}

fn copy_and_fill_updates() {
    let context = start();
    let (graph, x, y, host) = (graph(), device(1), device(2), pinned(3));
    let copy = new!(cuGraphAddMemcpyNode(graph, 0, 0, &copy_node(x, y, BYTES), context));
    let fill = new!(cuGraphAddMemsetNode(graph, &copy, 1, &fill_node(x, 4, 1), context));
    let executable = instantiate(graph);
    show!(run(executable, x));
    see!(cuGraphExecMemcpyNodeSetParams(executable, copy, &copy_node(x, device(5), 8), context));
    show!(run(executable, x));
    see!(cuGraphExecMemcpyNodeSetParams(executable, copy, &copy_node(x, host, BYTES), context));
    see!(cuGraphExecMemcpyNodeSetParams(executable, copy, &copy_node(x, y, 0), context));
    see!(cuGraphExecMemcpyNodeSetParams(executable, fill, &copy_node(x, y, 8), context));
    see!(cuGraphExecMemsetNodeSetParams(executable, fill, &fill_node(x + 8, 6, 2), context));
    show!(run(executable, x));
    see!(cuGraphExecMemsetNodeSetParams(executable, fill, &fill_node(host, 7, 2), context));
}

fn children() {
    start();
    let (add, x, stream) = (function(c"add"), device(0), stream());
    let chain = |steps: &[u32]| {
        capture(stream, || steps.iter().for_each(|&k| assert_eq!(launch(stream, add, x, x, k), 0)))
    };
    let (parent, child) = (graph(), chain(&[1, 2]));
    let node = new!(cuGraphAddChildGraphNode(parent, 0, 0, child));
    ok!(cuGraphDestroy(child));
    add_kernel(parent, &[node], add, x, 100);
    let executable = instantiate(parent);
    show!(run(executable, x));
    see!(cuGraphExecChildGraphNodeSetParams(executable, node, chain(&[10, 20])));
    show!(run(executable, x));
    see!(cuGraphExecChildGraphNodeSetParams(executable, node, chain(&[1])));
    let fills = capture(stream, || (0..2).for_each(|_| ok!(cuMemsetD8Async(x, 0, 1, stream))));
    see!(cuGraphExecChildGraphNodeSetParams(executable, node, fills));
    show!(run(executable, x));
    see!(cuGraphNodeSetEnabled(executable, node, 0));
    see!(cuGraphAddChildGraphNode(&mut 0_u64, parent, 0, 0, graph()));
}

fn event_nodes() {
    start();
    let (graph, add, x, first, second) = (graph(), function(c"add"), device(0), event(), event());
    let (kernel, streams) = (add_kernel(graph, &[], add, x, 1), [stream(), stream()]);
    let record = new!(cuGraphAddEventRecordNode(graph, &kernel, 1, first));
    let executable = instantiate(graph);
    see!(cuGraphExecEventRecordNodeSetEvent(executable, kernel, second));
    see!(cuGraphExecEventRecordNodeSetEvent(executable, record, second));
    see!(cuEventDestroy_v2(first));
    let waiter = self::graph();
    add_kernel(waiter, &[new!(cuGraphAddEventWaitNode(waiter, 0, 0, second))], add, x, 10);
    see!(cuGraphLaunch(executable, streams[0]));
    see!(cuGraphLaunch(instantiate(waiter), streams[1]));
    see!(cuEventSynchronize(second));
    show!(read(x));
    see!(cuGraphAddChildGraphNode(&mut 0_u64, self::graph(), 0, 0, waiter));
}

fn update(executable: u64, graph: u64) -> (u32, u32) {
    let mut result = [0_u64; 3];
    (cu!(cuGraphExecUpdate_v2(executable, graph, &mut result)), result[0] as u32)
}

fn whole_updates() {
    start();
    let (add, set, x, y, stream) =
        (function(c"add"), function(c"set"), device(0), device(0), stream());
    let pair = |function, k, from| {
        capture(stream, || {
            assert_eq!(launch(stream, function, x, x, k), 0);
            ok!(cuMemcpyAsync(y, from, BYTES, stream));
        })
    };
    let executable = instantiate(pair(add, 1, x));
    show!(update(executable, pair(add, 2, x)));
    show!(run(executable, y));
    show!(update(executable, pair(set, 7, x)));
    show!(run(executable, y));
    show!(update(executable, pair(set, 8, pinned(0))));
    show!(update(executable, graph()));
    let (apart, kernels) = (graph(), graph());
    add_kernel(kernels, &[add_kernel(kernels, &[], add, x, 1)], add, x, 1);
    show!(update(executable, kernels));
    add_kernel(apart, &[], add, x, 1);
    new!(cuGraphAddMemcpyNode(apart, 0, 0, &copy_node(y, x, BYTES), new!(cuCtxGetCurrent())));
    show!(update(executable, apart));
    show!(run(executable, y));
}
