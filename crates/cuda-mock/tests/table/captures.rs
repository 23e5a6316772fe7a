//! Stream capture.

use crate::support::*;

pub(crate) const PROGRAMS: &[Program] = programs![
    beginning_and_ending,
    threads,
    forks_and_joins,
    captured_events,
    what_is_captured,
    captured_allocations
];

fn state(stream: u64) -> (u32, u32) {
    let mut state = 9_u32;
    (cu!(cuStreamIsCapturing(stream, &mut state)), state)
}

fn ended(stream: u64) -> (u32, Option<usize>) {
    let (status, graph) = end_capture(stream);
    (status, (graph != 0).then(|| nodes(graph).len()))
}

fn begin(stream: u64) {
    ok!(cuStreamBeginCapture_v2(stream, RELAXED));
}

fn beginning_and_ending() {
    start();
    let (stream, blocking) = (stream(), new!(cuStreamCreate(0)));
    show!(ended(stream));
    see!(cuStreamBeginCapture_v2(0, GLOBAL));
    see!(cuStreamBeginCapture_v2(1, GLOBAL));
    see!(cuStreamBeginCapture_v2(stream, 3));
    see!(cuStreamBeginCapture_v2(2, GLOBAL));
    show!(ended(2));
    begin(stream);
    show!(state(stream));
    show!(state(0));
    see!(cuStreamBeginCapture_v2(stream, GLOBAL));
    show!(ended(stream));
    begin(stream);
    see!(cuStreamSynchronize(stream));
    show!(state(stream));
    see!(cuStreamBeginCapture_v2(stream, GLOBAL));
    show!(ended(stream));
    show!(state(stream));
    begin(blocking);
    show!(state(0));
    show!(ended(blocking));
    ok!(cuStreamBeginCapture_v2(stream, GLOBAL));
    see!(cuStreamDestroy_v2(stream));
    see!(cuMemAlloc_v2(&mut 0_u64, 1));
}

fn threads() {
    let (context, x) = (start(), device(0));
    for mode in [RELAXED, THREAD_LOCAL, GLOBAL] {
        let stream = stream();
        ok!(cuStreamBeginCapture_v2(stream, mode));
        elsewhere(context, || see!(cuMemsetD8Async(x, 1, 1, stream)));
        show!(elsewhere(context, || ended(stream)));
        show!(state(stream));
        show!(ended(stream));
    }
}

fn forks_and_joins() {
    start();
    let (origin, side, other, x, y) = (stream(), stream(), stream(), device(1), device(2));
    let add = function(c"add");
    let graph = capture(origin, || {
        show!(launch(origin, add, x, x, 1));
        follow(side, origin);
        show!(state(side));
        show!(launch(side, add, y, x, 10));
        follow(origin, side);
        show!(launch(origin, add, x, y, 100));
    });
    show!(state(side));
    show!(read(x));
    see!(cuGraphLaunch(instantiate(graph), origin));
    show!(read(x));

    begin(origin);
    follow(side, origin);
    show!(ended(origin));
    begin(origin);
    follow(side, origin);
    show!(launch(side, add, y, x, 1));
    show!(ended(origin));
    show!(state(side));
    begin(origin);
    follow(side, origin);
    show!(ended(side));
    show!(state(origin));
    show!(ended(origin));

    let event = event();
    begin(origin);
    begin(other);
    ok!(cuEventRecord(event, other));
    see!(cuStreamWaitEvent(origin, event, 0));
    show!(ended(origin));
    show!(ended(other));
    begin(origin);
    ok!(cuEventRecord(event, origin));
    see!(cuStreamWaitEvent(0, event, 0));
    show!(ended(origin));
}

fn captured_events() {
    start();
    let (origin, other, event, x) = (stream(), stream(), event(), device(0));
    ok!(cuEventRecord(event, other));
    ok!(cuEventSynchronize(event));
    begin(origin);
    see!(cuStreamWaitEvent(origin, event, 0));
    show!(ended(origin));
    begin(origin);
    see!(cuStreamWaitEvent(origin, self::event(), 0));
    see!(cuStreamWaitEvent(origin, event, 1));
    see!(cuEventRecordWithFlags(event, origin, 1));
    see!(cuEventQuery(event));
    show!(ended(origin));
    for name in ["cuEventQuery", "cuEventSynchronize"] {
        begin(origin);
        ok!(cuEventRecord(event, origin));
        // SAFETY: both functions take an event.
        println!("{name} -> {}", unsafe { call(name, &[event]) });
        show!(ended(origin));
    }
    capture(origin, || {
        ok!(cuMemsetD8Async(x, 1, 1, origin));
        ok!(cuEventRecord(event, origin));
    });
    see!(cuEventQuery(event));
    see!(cuEventSynchronize(event));
    see!(cuStreamWaitEvent(other, event, 0));
    show!(state(other));
    begin(origin);
    see!(cuStreamWaitEvent(origin, event, 0));
    show!(ended(origin));
    see!(cuEventRecord(event, other));
    see!(cuEventSynchronize(event));
}

fn kinds(graph: u64) -> Vec<u32> {
    let kind = |node| {
        let mut kind = 0;
        ok!(cuGraphNodeGetType(node, &mut kind));
        kind
    };
    nodes(graph).into_iter().map(kind).collect()
}

fn what_is_captured() {
    start();
    let (stream, x, add, from, to) = (stream(), device(0), function(c"add"), pages(1), pages(1));
    poke(from, 1);
    let graph = capture(stream, || {
        see!(cuMemcpyHtoDAsync_v2(x, from, BYTES, stream));
        see!(cuMemcpyAsync(x, from, 0, stream));
        see!(cuMemsetD8Async(x, 0, 0, stream));
        see!(cuMemsetD32Async(x, 7, 1, stream));
        show!(launch(stream, add, x, x, 10));
        see!(cuMemcpyDtoHAsync_v2(to, x, BYTES, stream));
    });
    show!(kinds(graph));
    poke(from, 2);
    see!(cuGraphLaunch(instantiate(graph), stream));
    see!(cuStreamSynchronize(stream));
    show!(peek(to));

    let too_long = capture(stream, || see!(cuMemsetD32Async(x, 7, 99, stream)));
    see!(cuGraphInstantiateWithFlags(&mut 0_u64, too_long, 0));
}

fn captured_allocations() {
    start();
    let (stream, add, x, mut made, mut out) = (stream(), function(c"add"), device(1), 0, 0_u64);
    let closed = capture(stream, || {
        let scratch = new!(cuMemAllocAsync(BYTES, stream));
        show!(launch(stream, add, scratch, x, 1));
        show!(launch(stream, add, x, scratch, 1));
        see!(cuMemFreeAsync(scratch, stream));
    });
    show!(kinds(closed));
    let executable = instantiate(closed);
    see!(cuGraphInstantiateWithFlags(&mut out, closed, 0));
    see!(cuGraphAddChildGraphNode(&mut out, new!(cuGraphCreate(0)), 0, 0, closed));
    see!(cuGraphClone(&mut out, closed));
    see!(cuGraphLaunch(executable, stream));
    see!(cuGraphLaunch(executable, stream));
    show!(read(x));

    for flags in [0, 1] {
        let open = capture(stream, || {
            made = new!(cuMemAllocAsync(BYTES, stream));
            show!(launch(stream, add, made, x, 1));
        });
        let executable = new!(cuGraphInstantiateWithFlags(open, flags));
        see!(cuGraphLaunch(executable, stream));
        see!(cuGraphLaunch(executable, stream));
        show!(read(made));
        see!(cuMemFreeAsync(made, stream));
        see!(cuGraphLaunch(executable, stream));
        ok!(cuGraphExecDestroy(executable));
        ok!(cuGraphDestroy(open));
        show!(read(made));
        see!(cuMemFree_v2(made));
    }
    let earlier = new!(cuMemAllocAsync(BYTES, stream));
    begin(stream);
    see!(cuMemFreeAsync(earlier, stream));
    show!(ended(stream));
}
