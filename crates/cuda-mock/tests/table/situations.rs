//! Every sort of call, in each situation that the driver has rules for. A call that succeeds and
//! disturbs nothing prints no line.

use crate::support::*;

pub(crate) const PROGRAMS: &[Program] = programs![
    with_no_context,
    with_another_context,
    after_a_fault,
    in_a_global_capture,
    beside_a_global_capture,
    in_a_thread_local_capture,
    beside_a_thread_local_capture,
    in_a_relaxed_capture,
    relaxed_in_a_global_capture,
    thread_local_beside_a_global_capture,
    in_a_blocking_streams_capture,
    on_the_captured_stream,
    on_a_ruined_captures_stream,
];

const PAGE: u64 = 2 << 20;
const PROPERTIES: [u32; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

/// One of everything, all idle.
struct Rig {
    context: u64,
    stream: u64,
    event: u64,
    x: u64,
    y: u64,
    ordered: u64,
    host: u64,
    page: u64,
    module: u64,
    add: u64,
    graph: u64,
    node: u64,
    executable: u64,
    reserved: u64,
    physical: u64,
}

impl Rig {
    fn new(context: u64) -> Self {
        let (stream, event, page, module) = (stream(), event(), pages(2), load(PTX).1);
        let (add, x, graph) =
            (new!(cuModuleGetFunction(module, c"add")), device(0), new!(cuGraphCreate(0)));
        let node = new!(cuGraphAddKernelNode(graph, 0, 0, &kernel_node(add, x, x, 1)));
        let (ordered, executable) = (new!(cuMemAllocAsync(BYTES, stream)), instantiate(graph));
        let (y, host, reserved) =
            (device(0), pinned(0), new!(cuMemAddressReserve(2 * PAGE, 0, 0, 0)));
        let physical = new!(cuMemCreate(PAGE, &PROPERTIES, 0));
        ok!(cuMemMap(reserved, PAGE, 0, new!(cuMemCreate(PAGE, &PROPERTIES, 0)), 0));
        ok!(cuMemHostRegister_v2(page, 4096, 0));
        ok!(cuEventRecord(event, stream));
        ok!(cuCtxSynchronize());
        Self {
            context,
            stream,
            event,
            x,
            y,
            ordered,
            host,
            page,
            module,
            add,
            graph,
            node,
            executable,
            reserved,
            physical,
        }
    }
}

type Call = (&'static str, fn(&Rig, &mut [u64; 2]) -> u32);

/// Makes a list of [`Call`]s, in which `$rig` is the rig and `$out` is room for a result.
macro_rules! calls {
    ($rig:ident, $out:ident; $($name:ident $arguments:tt $($note:literal)?,)*) => {
        &[$((concat!(stringify!($name) $(, " ", $note)?), |$rig, $out| {
            _ = (&$rig, &$out);
            cu!($name $arguments)
        })),*]
    };
}

const CALLS: &[Call] = calls! { it, out;
    cuDeviceGetAttribute(out, 1, 0),
    cuCtxGetCurrent(out),
    cuCtxGetDevice(out),
    cuCtxGetLimit(out, 0),
    cuCtxGetStreamPriorityRange(out, 0),
    cuCtxSynchronize(),
    cuDevicePrimaryCtxRetain(out, 0),
    cuThreadExchangeStreamCaptureMode(&mut exchanged()),
    cuMemGetInfo_v2(out, &mut 0_u64),
    cuMemAlloc_v2(out, 1),
    cuMemFree_v2(it.x),
    cuMemHostAlloc(out, 1, 0),
    cuMemFreeHost(it.host),
    cuMemHostRegister_v2(it.page + 4096, 4096, 0),
    cuMemHostUnregister(it.page),
    cuMemHostGetDevicePointer_v2(out, it.host, 0),
    cuPointerGetAttribute(out, 2, it.x),
    cuMemAllocAsync(out, 1, it.stream),
    cuMemFreeAsync(it.ordered, it.stream),
    cuMemAddressReserve(out, PAGE, 0, 0, 0),
    cuMemCreate(out, PAGE, &PROPERTIES, 0),
    cuMemMap(it.reserved + PAGE, PAGE, 0, it.physical, 0),
    cuMemSetAccess(it.reserved, PAGE, &[1_u32, 0, 3], 1),
    cuMemUnmap(it.reserved, PAGE),
    cuMemRelease(it.physical),
    cuMemcpyAsync(it.x, it.y, BYTES, it.stream),
    cuMemcpyAsync(it.x, it.y, BYTES, 0) "on the default stream",
    cuMemcpyAsync(it.x, it.y, BYTES, 2) "on the thread's stream",
    cuMemcpyDtoHAsync_v2(out, it.x, BYTES, it.stream) "to pageable memory",
    cuMemcpyDtoH_v2(it.host, it.x, BYTES),
    cuMemcpyHtoD_v2(it.x, it.host, BYTES),
    cuMemsetD8Async(it.x, 0, 1, it.stream),
    cuMemsetD8_v2(it.x, 0, 1),
    cuStreamCreate(out, NON_BLOCKING),
    cuStreamGetCtx(it.stream, out),
    cuStreamGetFlags(it.stream, out),
    cuStreamIsCapturing(it.stream, out),
    cuStreamQuery(it.stream),
    cuStreamSynchronize(it.stream),
    cuStreamSynchronize(0) "on the default stream",
    cuStreamWaitEvent(it.stream, it.event, 0),
    cuEventCreate(out, 0),
    cuEventRecord(it.event, it.stream),
    cuEventRecord(it.event, 0) "on the default stream",
    cuEventQuery(it.event),
    cuEventSynchronize(it.event),
    cuEventElapsedTime(out, it.event, it.event),
    cuEventDestroy_v2(it.event),
    cuModuleLoadData(out, &*std::ffi::CString::new(PTX).unwrap()),
    cuModuleGetFunction(out, it.module, c"add"),
    cuModuleGetGlobal_v2(out, 0, it.module, c"counter"),
    cuModuleUnload(it.module),
    cuFuncGetAttribute(out, 0, it.add),
    cuFuncSetAttribute(it.add, 8, 0),
    cuOccupancyMaxActiveBlocksPerMultiprocessor(out, it.add, 32, 0),
    cuLaunchKernel(it.add, 1, 1, 1, 1, 1, 1, 0, it.stream, arguments(it.x, it.x, 1), 0),
    cuLaunchKernel(it.add, 1, 1, 1, 1, 1, 1, 0, 0, arguments(it.x, it.x, 1), 0) "on the default stream",
    cuGraphCreate(out, 0),
    cuGraphAddKernelNode(out, it.graph, 0, 0, &kernel_node(it.add, it.y, it.y, 1)),
    cuGraphAddMemcpyNode(out, it.graph, 0, 0, &copy_node(it.y, it.host, BYTES), it.context),
    cuGraphInstantiateWithFlags(out, it.graph, 0),
    cuGraphExecKernelNodeSetParams(it.executable, it.node, &kernel_node(it.add, it.y, it.y, 1)),
    cuGraphNodeSetEnabled(it.executable, it.node, 0),
    cuGraphUpload(it.executable, it.stream),
    cuGraphLaunch(it.executable, it.stream),
    cuGraphExecDestroy(it.executable),
    cuGraphDestroy(it.graph),
};

const DESTROY_STREAM: &[Call] = calls! { it, out; cuStreamDestroy_v2(it.stream), };

/// The thread's capture mode, which exchanging it for leaves as it is.
fn exchanged() -> u32 {
    let mut mode = GLOBAL;
    _ = cu!(cuThreadExchangeStreamCaptureMode(&mut mode));
    mode
}

fn set_mode(mut mode: u32) {
    ok!(cuThreadExchangeStreamCaptureMode(&mut mode));
}

fn all() -> impl Iterator<Item = &'static Call> {
    CALLS.iter().chain(DESTROY_STREAM)
}

/// Makes each call on a rig of its own, once `change` has been made.
fn after(calls: impl Iterator<Item = &'static Call>, change: impl FnOnce()) {
    let context = start();
    let rigs: Vec<_> = calls.map(|call| (call, Rig::new(context))).collect();
    change();
    for ((name, call), rig) in &rigs {
        match call(rig, &mut [0; 2]) {
            0 => {}
            status => println!("{name} -> {status}"),
        }
    }
}

fn with_no_context() {
    // NVIDIA's driver can crash when it is given a node's parameters with no context.
    let is_safe = |name: &str| !name.ends_with("Node") && !name.ends_with("Params");
    after(all().filter(|call| is_safe(call.0)), || ok!(cuCtxSetCurrent(0)));
}

fn with_another_context() {
    after(all(), || _ = new!(cuCtxCreate_v2(0, 0)));
}

fn after_a_fault() {
    after(all(), || {
        assert_eq!(launch(0, function(c"set"), 0, 0, 1), 0);
        see!(cuCtxSynchronize());
    });
}

/// Makes each call through `make`, while the stream that `begin` gives is being captured.
fn during(
    calls: impl Iterator<Item = &'static Call>,
    begin: impl Fn(&Rig) -> u64,
    make: impl Fn(&Rig, &(dyn Fn() -> u32 + Sync)) -> u32,
    usual_end: u32,
) {
    let context = start();
    for (name, call) in calls {
        let rig = Rig::new(context);
        let captured = begin(&rig);
        let status = make(&rig, &|| call(&rig, &mut [0; 2]));
        let (ended, graph) = end_capture(captured);
        let count = if graph == 0 { 0 } else { nodes(graph).len() };
        if (status, ended, count) != (0, usual_end, 0) {
            println!("{name} -> {status}, then the capture ends with {ended} and {count} nodes");
        }
        ok!(cuCtxSynchronize());
    }
}

fn begun(stream: u64, mode: u32) -> u64 {
    ok!(cuStreamBeginCapture_v2(stream, mode));
    stream
}

/// Each call is made by the capturing thread, which is in `own_mode`.
fn within(mode: u32, own_mode: u32) {
    let make = |_: &Rig, call: &(dyn Fn() -> u32 + Sync)| {
        set_mode(own_mode);
        let status = call();
        set_mode(GLOBAL);
        status
    };
    during(all(), |_| begun(stream(), mode), make, 0);
}

/// Each call is made by another thread, which is in `own_mode`.
fn beside(mode: u32, own_mode: u32) {
    let make = |rig: &Rig, call: &(dyn Fn() -> u32 + Sync)| {
        elsewhere(rig.context, || {
            set_mode(own_mode);
            call()
        })
    };
    during(all(), |_| begun(stream(), mode), make, 0);
}

fn in_a_global_capture() {
    within(GLOBAL, GLOBAL);
}

fn beside_a_global_capture() {
    beside(GLOBAL, GLOBAL);
}

fn in_a_thread_local_capture() {
    within(THREAD_LOCAL, GLOBAL);
}

fn beside_a_thread_local_capture() {
    beside(THREAD_LOCAL, GLOBAL);
}

fn in_a_relaxed_capture() {
    within(RELAXED, GLOBAL);
}

fn relaxed_in_a_global_capture() {
    within(GLOBAL, RELAXED);
}

fn thread_local_beside_a_global_capture() {
    beside(GLOBAL, THREAD_LOCAL);
}

fn in_a_blocking_streams_capture() {
    during(all(), |_| begun(new!(cuStreamCreate(0)), RELAXED), |_, call| call(), 0);
}

fn on_the_captured_stream() {
    during(CALLS.iter(), |rig| begun(rig.stream, RELAXED), |_, call| call(), 0);
}

fn on_a_ruined_captures_stream() {
    let ruin = |rig: &Rig| {
        assert_eq!(cu!(cuStreamSynchronize(begun(rig.stream, RELAXED))), 900);
        rig.stream
    };
    during(CALLS.iter(), ruin, |_, call| call(), 901);
}
