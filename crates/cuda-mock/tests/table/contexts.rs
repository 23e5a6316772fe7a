//! Devices, contexts, streams and events.

use crate::support::*;
use std::ffi::CStr;

pub(crate) const PROGRAMS: &[Program] = programs![
    before_init,
    devices,
    the_stack,
    the_primary_context,
    a_destroyed_context,
    settings,
    streams,
    events,
    a_forked_child
];

fn before_init() {
    let mut out = 0_u64;
    see!(cuDriverGetVersion(&mut out));
    see!(cuDriverGetVersion(0));
    see!(cuGetErrorName(1, &mut out));
    see!(cuDeviceGetCount(&mut out));
    see!(cuCtxGetCurrent(&mut out));
    see!(cuMemAlloc_v2(&mut out, 1));
    see!(cuGraphCreate(&mut out, 0));
    see!(cuInit(1));
    see!(cuInit(0));
    see!(cuInit(0));
}

fn error_name(status: u32) -> (u32, Option<&'static CStr>) {
    let mut name = c"left alone".as_ptr();
    let status = cu!(cuGetErrorName(status, &mut name));
    // SAFETY: the driver gives a static string, or null.
    (status, (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }))
}

fn attribute(which: u32) -> u64 {
    new!(cuDeviceGetAttribute(which, 0))
}

fn devices() {
    ok!(cuInit(0));
    let (mut out, mut name) = (0_u64, [1_u8; 8]);
    see!(cuDeviceGet(&mut out, 99));
    see!(cuDeviceGet(&mut out, -1));
    see!(cuDeviceGet(0, 0));
    see!(cuDeviceGetCount(0));
    see!(cuDeviceGetAttribute(&mut out, 0, 0));
    see!(cuDeviceGetAttribute(&mut out, 9999, 0));
    see!(cuDeviceGetAttribute(&mut out, 1, 99));
    see!(cuDeviceTotalMem_v2(&mut out, 99));
    see!(cuDevicePrimaryCtxRetain(&mut out, 99));
    see!(cuDeviceGetName(&mut name, 4, 0));
    show!(name.map(|byte| byte.min(2)));
    show!([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12].map(attribute));
    show!([15, 18, 19, 20, 31, 41, 78, 82, 83, 89, 91, 95, 99, 102, 111, 113, 115].map(attribute));
    for status in [0, 1, 2, 3, 101, 201, 209, 218, 400, 500, 600, 700, 712, 801, 900, 910, 999, 998]
    {
        println!("{status} is {:?}", error_name(status));
    }
}

fn current() -> u64 {
    new!(cuCtxGetCurrent())
}

fn the_stack() {
    ok!(cuInit(0));
    let mut out = 0_u64;
    let primary = new!(cuDevicePrimaryCtxRetain(0));
    show!(current());
    see!(cuCtxPopCurrent_v2(&mut out));
    see!(cuCtxSetCurrent(0));
    see!(cuCtxPushCurrent_v2(0));
    see!(cuCtxPushCurrent_v2(primary));
    let second = new!(cuCtxCreate_v2(0, 0));
    show!(current() == second);
    show!(elsewhere(0, current));
    see!(cuCtxPushCurrent_v2(second));
    see!(cuCtxSetCurrent(primary));
    show!(new!(cuCtxPopCurrent_v2()) == primary);
    show!(current() == second);
    see!(cuCtxSetCurrent(0));
    show!(current() == primary);
    see!(cuCtxPopCurrent_v2(0));
    show!(current());
    see!(cuCtxCreate_v2(&mut out, 0, 99));
    see!(cuCtxCreate_v2(&mut out, 0xffff, 0));
}

fn is_active() -> u32 {
    let (mut flags, mut active) = (0_u32, 0_u32);
    ok!(cuDevicePrimaryCtxGetState(0, &mut flags, &mut active));
    active
}

fn the_primary_context() {
    ok!(cuInit(0));
    let mut out = 0_u64;
    show!(is_active());
    see!(cuDevicePrimaryCtxRelease_v2(0));
    let context = start();
    show!(new!(cuDevicePrimaryCtxRetain(0)) == context);
    let old = device(1);
    see!(cuCtxDestroy_v2(context));
    see!(cuDevicePrimaryCtxRelease_v2(0));
    show!(is_active());
    see!(cuDevicePrimaryCtxRelease_v2(0));
    show!(is_active());
    show!(current() == context);
    see!(cuMemAlloc_v2(&mut out, 1));
    see!(cuCtxSynchronize());
    see!(cuCtxSetCurrent(context));
    show!(new!(cuDevicePrimaryCtxRetain(0)) == context);
    see!(cuMemFree_v2(old));
    show!(read(device(2)));
    see!(cuDevicePrimaryCtxReset_v2(0));
    show!(is_active());
    see!(cuMemAlloc_v2(&mut out, 1));
}

fn a_destroyed_context() {
    let (primary, mut out) = (start(), 0_u64);
    let second = new!(cuCtxCreate_v2(0, 0));
    let theirs = device(1);
    see!(cuCtxDestroy_v2(second));
    show!(current() == primary);
    see!(cuMemFree_v2(theirs));
    see!(cuCtxDestroy_v2(0));
    let third = new!(cuCtxCreate_v2(0, 0));
    elsewhere(0, || see!(cuCtxDestroy_v2(third)));
    show!(current() == third);
    see!(cuMemAlloc_v2(&mut out, 1));
}

fn settings() {
    start();
    let mut out = 0_u64;
    show!(new!(cuCtxGetDevice()));
    show!([0, 2].map(|limit| new!(cuCtxGetLimit(limit))));
    see!(cuCtxSetLimit(0, 4096));
    show!(new!(cuCtxGetLimit(0)));
    see!(cuCtxGetLimit(&mut out, 99));
    see!(cuCtxSetLimit(99, 1));
    show!(new!(cuCtxGetCacheConfig()));
    see!(cuCtxSetCacheConfig(1));
    show!(new!(cuCtxGetCacheConfig()));
    see!(cuCtxSetCacheConfig(9));
    show!(new!(cuCtxGetFlags()));
    see!(cuCtxSetFlags(4));
    show!(new!(cuCtxGetFlags()));
    see!(cuCtxSetFlags(0xffff));
}

fn priority(stream: u64) -> i32 {
    let mut priority = 0;
    ok!(cuStreamGetPriority(stream, &mut priority));
    priority
}

fn streams() {
    let (context, mut out) = (start(), 0_u64);
    let (mut least, mut greatest) = (9_i32, 9_i32);
    see!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest));
    show!((least, greatest));
    see!(cuCtxGetStreamPriorityRange(0, 0));
    show!([-99, -1, 99].map(|it| priority(new!(cuStreamCreateWithPriority(1, it)))));
    see!(cuStreamCreate(&mut out, 2));
    see!(cuStreamCreate(0, 0));
    for default in [0, 1, 2] {
        see!(cuStreamDestroy_v2(default));
        see!(cuStreamQuery(default));
        see!(cuStreamGetCtx(default, &mut out));
        show!(out == context);
    }
    let (stream, x, mut flags) = (stream(), device(0), 0_u32);
    see!(cuStreamGetFlags(stream, &mut flags));
    show!(flags);
    see!(cuMemsetD32Async(x, 5, WORDS, stream));
    see!(cuStreamDestroy_v2(stream));
    show!(read(x));

    let (blocking, add) = (new!(cuStreamCreate(0)), function(c"add"));
    for stream in [blocking, 0, blocking, 1, 2, 0] {
        assert_eq!(launch(stream, add, x, x, 1), 0);
    }
    show!(read(x));
}

fn events() {
    start();
    let (mut out, mut milliseconds) = (0_u64, -1_f32);
    see!(cuEventCreate(&mut out, 8));
    see!(cuEventCreate(&mut out, 4));
    see!(cuEventCreate(0, 0));
    let (stream, first, second, untimed) = (stream(), event(), event(), new!(cuEventCreate(2)));
    see!(cuEventQuery(first));
    see!(cuEventSynchronize(first));
    see!(cuStreamWaitEvent(stream, first, 0));
    see!(cuStreamWaitEvent(stream, first, 2));
    see!(cuStreamWaitEvent(stream, first, 1));
    see!(cuEventRecordWithFlags(first, stream, 1));
    see!(cuEventElapsedTime(&mut milliseconds, first, second));
    see!(cuEventQuery(0));
    see!(cuEventRecord(0, stream));
    see!(cuStreamWaitEvent(stream, 0, 0));
    see!(cuEventDestroy_v2(0));
    let x = device(0);
    ok!(cuEventRecord(first, stream));
    ok!(cuMemsetD32Async(x, 5, WORDS, stream));
    ok!(cuEventRecord(second, stream));
    ok!(cuEventRecord(untimed, stream));
    ok!(cuStreamDestroy_v2(stream));
    see!(cuEventSynchronize(untimed));
    see!(cuEventQuery(second));
    see!(cuEventElapsedTime(&mut milliseconds, first, untimed));
    see!(cuEventElapsedTime(0, first, second));
    see!(cuEventElapsedTime(&mut milliseconds, first, second));
    show!(milliseconds > 0.0);
    see!(cuEventElapsedTime(&mut milliseconds, second, first));
    show!(milliseconds < 0.0);
}

fn a_forked_child() {
    start();
    let mut out = 0_u64;
    // SAFETY: this process has one thread of its own, and the child only calls the driver and exits.
    match unsafe { libc::fork() } {
        0 => {
            see!(cuInit(0));
            see!(cuMemAlloc_v2(&mut out, 1));
            // SAFETY: the child has nothing to clean up.
            unsafe { libc::_exit(0) }
        }
        // SAFETY: the call takes a null status.
        child => _ = unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) },
    }
    see!(cuMemAlloc_v2(&mut out, 1));
}
