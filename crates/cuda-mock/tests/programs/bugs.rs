//! Programs with a bug that a GPU would most often hide, and their mended twins. None looks at a
//! status once its bug is made.

use crate::support::*;
use crate::{Case, FOUND, cases};

pub(crate) const CASES: &[Case] = cases! {
    free_in_use => FOUND, "use after free", "written by kernel `set` from cuLaunchKernel", "freed by cuMemFree_v2";
    free_pinned_in_use => FOUND, "use after free", "cuMemFreeHost";
    unregister_in_use => FOUND, "use after free", "cuMemHostUnregister";
    unmap_in_use => FOUND, "use after free", "cuMemUnmap";
    free_on_another_stream => FOUND, "use after free", "cuMemFreeAsync";
    use_before_the_allocation => FOUND, "data race", "cuMemAllocAsync";
    replay_on_freed_memory => FOUND, "use after free", "replayed by cuGraphLaunch";
    fill_freed_memory => FOUND, "use after free", "freed by cuMemFree_v2", "given to cuMemsetD32_v2";
    copy_after_an_ordered_free => FOUND, "use after free", "freed by cuMemFreeAsync", "given to cuMemcpyDtoH_v2";
    download_to_freed_memory => FOUND, "use after free", "freed by cuMemFreeHost";
    free_under_an_earlier_atomic => FOUND, "use after free", "kernel `tally`";
    atomic_beside_a_fill => FOUND, "data race", "cuMemsetD32Async", "kernel `tally`";
    overwrite_a_download => FOUND, "data race with the host", "cuMemcpyDtoHAsync_v2";
    race_of_streams => FOUND, "data race", "cuMemsetD32Async", "cuLaunchKernel";
    race_with_the_default_stream => FOUND, "data race";
    race_of_branches => FOUND, "data race", "cuGraphAddKernelNode";
    overwrite_an_upload => FOUND, "data race with the host", "cuMemcpyHtoDAsync_v2";
    kernel_out_of_bounds => FOUND, "out of bounds", "kernel `set`", "cuMemAlloc_v2";
    kernel_reads_unwritten => FOUND, "never written";
    kernel_on_pageable_memory => FOUND, "neither pinned nor registered";
    kernel_on_another_gpu, "--gpus", "2" => FOUND, "on GPU 1";
    destroyed_stream => FOUND, "is no stream", "given to cuStreamSynchronize";
    replay_of_an_unloaded_kernel => FOUND, "is no function", "given to cuGraphLaunch";
    leak, "--leaks" => FOUND, "leak: the 16 B from cuMemAlloc_v2", "leak: the stream from";
    leak => 0;
    unfinished_download => 0;
    ordered_streams => 0;
    halves_of_one_buffer => 0;
    ordered_branches => 0;
};

/// A launch that writes `x`, on a stream of its own.
fn set(x: u64) -> u64 {
    let stream = stream();
    assert_eq!(launch(stream, function(c"set"), x, 0, 1), 0);
    stream
}

fn free_in_use() {
    start();
    let x = device(0);
    set(x);
    cu!(cuMemFree_v2(x));
}

fn free_pinned_in_use() {
    start();
    let host = pinned(0);
    ok!(cuMemcpyHtoDAsync_v2(device(0), host, BYTES, stream()));
    cu!(cuMemFreeHost(host));
}

fn unregister_in_use() {
    start();
    let page = pages(1);
    ok!(cuMemHostRegister_v2(page, BYTES, 0));
    set(page);
    cu!(cuMemHostUnregister(page));
}

fn unmap_in_use() {
    const PAGE: u64 = 2 << 20;
    start();
    let x = new!(cuMemAddressReserve(PAGE, 0, 0, 0));
    ok!(cuMemMap(x, PAGE, 0, new!(cuMemCreate(PAGE, &[1_u32, 0, 1, 0, 0, 0, 0, 0], 0)), 0));
    ok!(cuMemSetAccess(x, PAGE, &[1_u32, 0, 3], 1));
    set(x);
    cu!(cuMemUnmap(x, PAGE));
}

fn free_on_another_stream() {
    start();
    let (owner, user) = (stream(), stream());
    let x = new!(cuMemAllocAsync(BYTES, owner));
    follow(user, owner);
    ok!(cuMemsetD32Async(x, 1, WORDS, user));
    cu!(cuMemFreeAsync(x, owner));
}

fn use_before_the_allocation() {
    start();
    set(new!(cuMemAllocAsync(BYTES, stream())));
}

fn replay_on_freed_memory() {
    start();
    let (stream, x) = (stream(), device(0));
    let executable = instantiate(capture(stream, || ok!(cuMemsetD32Async(x, 1, WORDS, stream))));
    ok!(cuMemFree_v2(x));
    cu!(cuGraphLaunch(executable, stream));
}

fn fill_freed_memory() {
    start();
    let x = device(0);
    ok!(cuMemFree_v2(x));
    assert_eq!(cu!(cuMemsetD32_v2(x, 1, WORDS)), 1);
}

fn copy_after_an_ordered_free() {
    start();
    let x = new!(cuMemAllocAsync(BYTES, 0));
    ok!(cuMemFreeAsync(x, 0));
    cu!(cuMemcpyDtoH_v2(&mut 0_u64, x + 4, 4));
}

fn download_to_freed_memory() {
    start();
    let (host, x) = (pinned(0), device(1));
    ok!(cuMemFreeHost(host));
    cu!(cuMemcpyDtoHAsync_v2(host, x, BYTES, stream()));
}

/// Adds to `x` atomically, and runs that without the host's knowing.
fn tally(stream: u64, x: u64) {
    let table = pinned(0);
    ok!(cuMemcpy(table, &x, 8));
    assert_eq!(launch(stream, function(c"tally"), table, 0, 1), 0);
    cu!(cuMemFreeHost(pinned(0)));
}

fn free_under_an_earlier_atomic() {
    start();
    let (x, second) = (device(0), stream());
    tally(stream(), x);
    tally(second, x);
    ok!(cuStreamSynchronize(second));
    cu!(cuMemFree_v2(x));
}

fn atomic_beside_a_fill() {
    start();
    let (x, first) = (device(0), stream());
    ok!(cuMemsetD32Async(x, 0, WORDS, first));
    tally(first, x);
    tally(stream(), x);
}

fn overwrite_a_download() {
    start();
    let (host, stream) = (pinned(1), stream());
    ok!(cuMemcpyDtoHAsync_v2(host, device(0), BYTES, stream));
    poke(host, 2);
    cu!(cuStreamSynchronize(stream));
}

fn race_of_streams() {
    start();
    let x = device(0);
    set(x);
    cu!(cuMemsetD32Async(x, 2, WORDS, stream()));
}

/// The fill does not block the host, and a non-blocking stream does not wait for it.
fn race_with_the_default_stream() {
    start();
    let x = new!(cuMemAlloc_v2(BYTES));
    ok!(cuMemsetD32_v2(x, 2, WORDS));
    set(x);
}

fn two_additions(is_ordered: bool) -> u64 {
    start();
    let (graph, x) = (new!(cuGraphCreate(0)), device(0));
    let node = kernel_node(function(c"add"), x, x, 1);
    let first = new!(cuGraphAddKernelNode(graph, 0, 0, &node));
    new!(cuGraphAddKernelNode(graph, &first, usize::from(is_ordered), &node));
    ok!(cuGraphLaunch(instantiate(graph), 0));
    x
}

fn race_of_branches() {
    two_additions(false);
}

fn ordered_branches() {
    assert_eq!(read(two_additions(true)), [2; WORDS]);
}

fn overwrite_an_upload() {
    start();
    let host = pinned(1);
    ok!(cuMemcpyHtoDAsync_v2(device(0), host, BYTES, stream()));
    poke(host, 2);
}

fn kernel_out_of_bounds() {
    start();
    set(new!(cuMemAlloc_v2(BYTES - 4)));
}

/// A value that was never written is reported where it decides something: here, an address.
fn kernel_reads_unwritten() {
    start();
    launch(0, function(c"tally"), new!(cuMemAlloc_v2(8)), 0, 1);
}

fn kernel_on_pageable_memory() {
    start();
    set(pages(1));
}

fn kernel_on_another_gpu() {
    let first = start();
    ok!(cuCtxSetCurrent(new!(cuDevicePrimaryCtxRetain(1))));
    let theirs = device(0);
    ok!(cuCtxSetCurrent(first));
    set(theirs);
}

fn destroyed_stream() {
    start();
    let stream = stream();
    ok!(cuStreamDestroy_v2(stream));
    assert_eq!(cu!(cuStreamSynchronize(stream)), 400);
}

fn replay_of_an_unloaded_kernel() {
    start();
    let (stream, module, x) = (stream(), load(PTX).1, device(0));
    let add = new!(cuModuleGetFunction(module, c"add"));
    let executable = instantiate(capture(stream, || assert_eq!(launch(stream, add, x, x, 1), 0)));
    ok!(cuModuleUnload(module));
    cu!(cuGraphLaunch(executable, stream));
}

fn leak() {
    start();
    device(0);
    stream();
}

fn unfinished_download() {
    start();
    let (host, x, stream) = (pinned(1), device(2), stream());
    ok!(cuMemcpyDtoHAsync_v2(host, x, BYTES, stream));
    let poison = peek(host);
    assert!(poison != [1; WORDS] && poison != [2; WORDS]);
    // A free makes all queued work run, and tells the host nothing of it.
    ok!(cuMemFree_v2(new!(cuMemAlloc_v2(1))));
    assert_eq!(peek(host), poison);
    ok!(cuStreamSynchronize(stream));
    assert_eq!(peek(host), [2; WORDS]);
}

fn ordered_streams() {
    start();
    let (x, second) = (device(0), stream());
    follow(second, set(x));
    assert_eq!(launch(second, function(c"add"), x, x, 2), 0);
    while cu!(cuStreamQuery(second)) == 600 {}
    assert_eq!(new!(cuMemcpy(x, 4)), 3);
    ok!(cuMemFree_v2(x));
}

fn halves_of_one_buffer() {
    start();
    let x = new!(cuMemAlloc_v2(2 * BYTES));
    let halves = [x, x + BYTES as u64];
    _ = halves.map(set);
    assert_eq!(halves.map(read), [[1; WORDS]; 2]);
}
