//! Programs that know only cudarc's safe layer.

use crate::support::{PTX, WORDS};
use crate::{Case, FOUND, cases};
use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUlimit, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use std::sync::Arc;

pub(crate) const CASES: &[Case] = cases! {
    contexts, "--gpus", "2", "--leaks" => 0;
    peer_copy_on_default_streams, "--gpus", "2" => 0;
    memory, "--leaks" => 0;
    streams_and_events, "--leaks" => 0;
    graphs, "--leaks" => 0;
    too_many_threads => FOUND, "out of bounds", "kernel `add`", "only_cudarc";
};

const CONFIG: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (WORDS as u32, 1, 1), shared_mem_bytes: 0 };

fn kernel(ctx: &Arc<CudaContext>) -> CudaFunction {
    ctx.load_module(Ptx::from_src(PTX)).unwrap().load_function("add").unwrap()
}

fn add(
    stream: &Arc<CudaStream>,
    kernel: &CudaFunction,
    x: &CudaSlice<u32>,
    k: u32,
) -> CudaSlice<u32> {
    let mut out = stream.alloc_zeros(x.len()).unwrap();
    // SAFETY: on the mock driver, a kernel that leaves its buffers is stopped.
    unsafe { stream.launch_builder(kernel).arg(&mut out).arg(x).arg(&k).launch(CONFIG) }.unwrap();
    out
}

fn download(stream: &Arc<CudaStream>, x: &CudaSlice<u32>) -> Vec<u32> {
    stream.clone_dtoh(x).unwrap()
}

fn contexts() {
    let [first, second] = [0, 1].map(|ordinal| CudaContext::new(ordinal).unwrap());
    assert!(
        first.name().unwrap().contains("mock") && first.uuid().unwrap() != second.uuid().unwrap()
    );
    assert_eq!(first.compute_capability().unwrap(), (8, 0));
    first.set_limit(CUlimit::CU_LIMIT_STACK_SIZE, 2048).unwrap();
    assert_eq!(first.get_limit(CUlimit::CU_LIMIT_STACK_SIZE).unwrap(), 2048);
    first.set_blocking_synchronize().unwrap();

    let (here, there) = (first.new_stream().unwrap(), second.new_stream().unwrap());
    let x = here.clone_htod(&[1; WORDS]).unwrap();
    here.synchronize().unwrap();
    let copy = there.clone_dtod(&x).unwrap();
    assert_eq!(download(&there, &add(&there, &kernel(&second), &copy, 1)), [2; WORDS]);
}

/// cudarc has the source's context current by the time of the copy, so that is the stream it is on.
fn peer_copy_on_default_streams() {
    let [here, there] = [0, 1].map(|ordinal| CudaContext::new(ordinal).unwrap().default_stream());
    let x = here.clone_htod(&[1; WORDS]).unwrap();
    assert_eq!(download(&there, &there.clone_dtod(&x).unwrap()), [1; WORDS]);
}

fn memory() {
    let ctx = CudaContext::new(0).unwrap();
    let (stream, kernel) = (ctx.new_stream().unwrap(), kernel(&ctx));
    // SAFETY: each is written before it is read.
    let (mut pinned, mut unified) = unsafe {
        (ctx.alloc_pinned::<u32>(WORDS).unwrap(), ctx.alloc_unified::<u32>(WORDS, true).unwrap())
    };
    pinned.as_mut_slice().unwrap().fill(1);
    let sum = add(&stream, &kernel, &stream.clone_htod(&pinned).unwrap(), 2);
    stream.memcpy_dtoh(&sum, &mut pinned).unwrap();
    assert_eq!(pinned.as_slice().unwrap(), [3; WORDS]);

    unified.prefetch().unwrap();
    // SAFETY: each thread uses one element of each buffer.
    unsafe {
        stream
            .launch_builder(&kernel)
            .arg(&mut unified)
            .arg(&sum)
            .arg(&4_u32)
            .launch_cooperative(CONFIG)
    }
    .unwrap();
    assert_eq!(unified.as_slice().unwrap(), [7; WORDS]);
    assert_eq!(kernel.occupancy_max_active_blocks_per_multiprocessor(1024, 0, None).unwrap(), 2);
}

fn streams_and_events() {
    let ctx = CudaContext::new(0).unwrap();
    let (first, kernel) = (ctx.new_stream().unwrap(), kernel(&ctx));
    let timed = |on: &CudaStream| on.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).unwrap();
    let (start, x) = (timed(&first), first.clone_htod(&[1; WORDS]).unwrap());
    let second = first.fork().unwrap();
    // cudarc orders these by events of its own.
    let y = add(&second, &kernel, &add(&first, &kernel, &x, 10), 100);
    first.join(&second).unwrap();
    assert!(start.elapsed_ms(&timed(&first)).unwrap() > 0.0);
    assert_eq!(download(&first, &y), [111; WORDS]);
}

fn graphs() {
    let ctx = CudaContext::new(0).unwrap();
    // SAFETY: there is one stream. cudarc's events cannot be waited for in a capture.
    unsafe { ctx.disable_event_tracking() }
    let (stream, kernel) = (ctx.new_stream().unwrap(), kernel(&ctx));
    let mut x = stream.alloc_zeros::<u32>(WORDS).unwrap();
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    stream.memcpy_dtod(&add(&stream, &kernel, &x, 5), &mut x).unwrap();
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags).unwrap().unwrap();
    graph.upload().unwrap();
    (0..3).for_each(|_| graph.launch().unwrap());
    assert_eq!(download(&stream, &x), [15; WORDS]);
}

fn too_many_threads() {
    let ctx = CudaContext::new(0).unwrap();
    let stream = ctx.default_stream();
    add(&stream, &kernel(&ctx), &stream.clone_htod(&[1; WORDS - 1]).unwrap(), 1);
}
