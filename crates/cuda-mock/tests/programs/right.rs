//! Right programs where two features meet. Each must give its values, and have no finding.

use crate::support::*;
use crate::{Case, cases};
use libtest_mimic::Trial;

pub(crate) const CASES: &[Case] = cases! {
    synchronous_calls_on_managed_memory => 0;
    free_after_synchronous_calls => 0;
    synchronous_copies_between_gpus, "--gpus", "2" => 0;
    graph_allocations_in_turn, "--memory-mib", "2" => 0;
    downloads_end_one_by_one => 0;
    many_short_streams => 0;
    printing => 0;
};

fn synchronous_calls_on_managed_memory() {
    start();
    let managed = new!(cuMemAllocManaged(BYTES, 1));
    ok!(cuMemcpyHtoD_v2(managed, &[1_u32; WORDS], BYTES));
    assert_eq!(peek(managed), [1; WORDS]);
    ok!(cuMemcpy(managed, device(2), BYTES));
    assert_eq!(peek(managed), [2; WORDS]);
    ok!(cuMemsetD32_v2(managed, 3, WORDS));
    assert_eq!(peek(managed), [3; WORDS]);
    let x = device(0);
    ok!(cuMemcpy(x, managed, BYTES));
    poke(managed, 4);
    assert_eq!(read(x), [3; WORDS]);
}

fn free_after_synchronous_calls() {
    start();
    let [a, b, c, d, e, f] = [0; 6].map(device);
    ok!(cuMemcpyHtoD_v2(a + 4, &1_u32, 4));
    ok!(cuMemFree_v2(a));
    ok!(cuMemsetD32_v2(b, 1, WORDS));
    ok!(cuMemFree_v2(b));
    for (to, from, freed) in [(c, d, c), (e, f, f)] {
        ok!(cuMemcpyDtoD_v2(to, from, BYTES));
        ok!(cuMemFree_v2(freed));
    }
}

fn synchronous_copies_between_gpus() {
    let (first, second) = (start(), new!(cuDevicePrimaryCtxRetain(1)));
    assert_eq!(new!(cuDeviceCanAccessPeer(0, 1)), 0);
    let (x, y) = (device(0), elsewhere(second, || device(0)));
    for value in [1, 2] {
        ok!(cuMemsetD32_v2(x, value, WORDS));
        elsewhere(second, || match value {
            1 => ok!(cuMemcpyDtoD_v2(y, x, BYTES)),
            _ => ok!(cuMemcpyPeer(y, second, x, first, BYTES)),
        });
        ok!(cuMemsetD32_v2(x, 9, WORDS));
        assert_eq!(elsewhere(second, || read(y)), [value; WORDS]);
    }
}

/// Together they are larger than the GPU.
fn graph_allocations_in_turn() {
    start();
    let (stream, add, x) = (stream(), function(c"add"), device(0));
    let free = new!(cuMemGetInfo_v2(0));
    let turn = |_| {
        let scratch = new!(cuMemAllocAsync(1 << 20, stream));
        assert_eq!(
            [launch(stream, add, scratch, x, 1), launch(stream, add, x, scratch, 1)],
            [0; 2]
        );
        ok!(cuMemFreeAsync(scratch, stream));
    };
    let executable = instantiate(capture(stream, || (0..3).for_each(turn)));
    (0..2).for_each(|_| ok!(cuGraphLaunch(executable, stream)));
    assert_eq!((read(x), new!(cuMemGetInfo_v2(0))), ([12; WORDS], free));
    new!(cuMemAlloc_v2(free));
    assert_eq!(cu!(cuGraphLaunch(executable, stream)), 2);
}

/// The third download covers the first one's bytes again.
fn downloads_end_one_by_one() {
    start();
    let (first, stream) = (new!(cuMemHostAlloc(2 * BYTES, 0)), stream());
    let second = first + BYTES as u64;
    let events = [(first, 1), (second, 2), (first, 3)].map(|(host, value)| {
        let event = event();
        ok!(cuMemcpyDtoHAsync_v2(host, device(value), BYTES, stream));
        ok!(cuEventRecord(event, stream));
        event
    });
    let seen = events.map(|event| {
        ok!(cuEventSynchronize(event));
        [first, second].map(|host| peek(host)[0])
    });
    assert_eq!(seen, [[u32::MAX; 2], [u32::MAX, 2], [3, 2]]);
}

/// There are more than the simulator keeps apart.
fn many_short_streams() {
    start();
    let (add, x, last) = (function(c"add"), device(0), event());
    for _ in 0..100 {
        let stream = stream();
        ok!(cuStreamWaitEvent(stream, last, 0));
        assert_eq!(launch(stream, add, x, x, 1), 0);
        ok!(cuEventRecord(last, stream));
        ok!(cuStreamDestroy_v2(stream));
    }
    assert_eq!(read(x), [100; WORDS]);
}

/// Neither text ends its line.
fn printing() {
    const SAYS: &str = ".version 7.0
        .target sm_70
        .address_size 64
        .extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
        .global .align 1 .b8 text[2] = {107, 0};
        .visible .entry say() {
            .reg .b64 at;
            .param .b64 format;
            .param .b64 values;
            .param .b32 count;
            cvta.global.u64 at, text;
            st.param.b64 [format], at;
            st.param.b64 [values], 0;
            call.uni (count), vprintf, (format, values);
            ret;
        }";
    start();
    // SAFETY: the format takes no arguments.
    unsafe { libc::printf(c"host ".as_ptr()) };
    assert_eq!(launch(0, new!(cuModuleGetFunction(load(SAYS).1, c"say")), 0, 0, 0), 0);
}

pub(crate) fn trials() -> [Trial; 1] {
    [Trial::test("right::a_kernels_output_follows_the_programs", || {
        let printed = on_the_mock("programs::right::printing", &[]).output()?.stdout;
        assert_eq!(String::from_utf8(printed)?, format!("host {}", "k".repeat(WORDS)));
        Ok(())
    })]
}
