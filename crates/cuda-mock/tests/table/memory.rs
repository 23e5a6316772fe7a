//! Memory of every sort, with its copies and fills.

use crate::support::*;

pub(crate) const PROGRAMS: &[Program] = programs![
    device_memory,
    pinned_memory,
    registered_memory,
    managed_memory,
    pointers,
    copies,
    pitched_copies,
    fills,
    stream_ordered,
    virtual_memory,
    across_mappings_with_no_context,
    two_registrations_of_a_page,
];

fn device_memory() {
    start();
    let (mut out, mut len) = (0_u64, 0_usize);
    see!(cuMemAlloc_v2(&mut out, 0));
    see!(cuMemAlloc_v2(0, 1));
    see!(cuMemAlloc_v2(&mut out, 1_u64 << 50));
    see!(cuMemAlloc_v2(&mut out, u64::MAX));
    let x = new!(cuMemAlloc_v2(1000));
    show!(x % 512);
    see!(cuMemGetAddressRange_v2(&mut out, &mut len, x + 999));
    show!((out == x, len));
    see!(cuMemGetAddressRange_v2(&mut out, &mut len, x + 1000));
    see!(cuMemGetInfo_v2(0, 0));
    see!(cuMemFree_v2(0));
    see!(cuMemFree_v2(x + 4));
    see!(cuMemFreeHost(x));
    see!(cuMemFree_v2(pinned(0)));
    see!(cuMemFree_v2(x));
    see!(cuMemFree_v2(x));
}

fn flags(address: u64) -> u64 {
    new!(cuMemHostGetFlags(address))
}

fn pinned_memory() {
    start();
    let mut out = 1_u64;
    see!(cuMemHostAlloc(&mut out, 0, 0));
    show!(out);
    see!(cuMemAllocHost_v2(&mut out, 0));
    see!(cuMemHostAlloc(&mut out, 1, 8));
    see!(cuMemHostAlloc(0, 1, 0));
    see!(cuMemHostAlloc(&mut out, 1_u64 << 50, 0));
    show!([0, 1, 2, 3].map(|it| flags(new!(cuMemHostAlloc(16, it)))));
    let x = pinned(1);
    show!(new!(cuMemHostGetDevicePointer_v2(x + 4, 0)) == x + 4);
    see!(cuMemHostGetDevicePointer_v2(&mut out, x, 1));
    see!(cuMemHostGetDevicePointer_v2(&mut out, pages(1), 0));
    see!(cuMemHostGetDevicePointer_v2(&mut out, device(0), 0));
    show!(launch(0, function(c"add"), x, x, 2));
    show!(read(x));
    see!(cuMemHostUnregister(x));
    see!(cuMemFreeHost(0));
    see!(cuMemFreeHost(x + 4));
    see!(cuMemFreeHost(pages(1)));
    see!(cuMemFreeHost(x));
    see!(cuMemFreeHost(x));
}

fn registered_memory() {
    static CONSTANT: [u32; WORDS] = [1, 2, 3, 4];
    start();
    let (page, x, stream) = (pages(4), new!(cuMemAlloc_v2(4096)), stream());
    see!(cuMemHostRegister_v2(page, 0, 0));
    see!(cuMemHostRegister_v2(0, 16, 0));
    see!(cuMemHostRegister_v2(page, 16, 16));
    see!(cuMemHostRegister_v2(x, 16, 0));
    see!(cuMemHostRegister_v2(pinned(0), 16, 0));
    see!(cuMemHostRegister_v2(4096, 16, 0));
    see!(cuMemHostRegister_v2(page + 64, 64, 0));
    see!(cuMemHostRegister_v2(page + 64, 64, 0));
    see!(cuMemHostRegister_v2(page + 80, 8, 0));
    see!(cuMemHostRegister_v2(page, 65, 0));
    see!(cuMemHostRegister_v2(page, 8192, 0));
    see!(cuMemHostRegister_v2(page + 128, 64, 0));
    show!(new!(cuMemHostGetDevicePointer_v2(page + 80, 0)) == page + 80);
    see!(cuMemcpyAsync(x, page + 128, 64, stream));
    see!(cuMemcpyAsync(x, page + 128, 65, stream));
    see!(cuMemcpyAsync(x, page + 64, 128, stream));
    see!(cuMemcpyAsync(x, page, 256, stream));
    ok!(cuCtxSynchronize());
    see!(cuMemFreeHost(page + 64));
    see!(cuMemHostUnregister(page + 80));
    see!(cuMemHostUnregister(page + 8192));
    see!(cuMemHostUnregister(0));
    see!(cuMemHostUnregister(page + 64));
    see!(cuMemHostUnregister(page + 64));
    see!(cuMemHostRegister_v2(&CONSTANT, BYTES, 0));
    see!(cuMemHostRegister_v2(&CONSTANT, BYTES, 8));
    see!(cuMemcpyAsync(x, &CONSTANT, BYTES, stream));
    show!(read(x));
}

fn managed_memory() {
    let (context, stream, mut out) = (start(), stream(), 0_u64);
    see!(cuMemAllocManaged(&mut out, 0, 1));
    see!(cuMemAllocManaged(&mut out, BYTES, 0));
    see!(cuMemAllocManaged(&mut out, BYTES, 4));
    let x = new!(cuMemAllocManaged(BYTES, 1));
    describe("managed", x + 4, context);
    poke(x, 1);
    see!(cuStreamAttachMemAsync(stream, x, 0, 4));
    see!(cuStreamAttachMemAsync(stream, x, 4, 4));
    see!(cuStreamAttachMemAsync(stream, x, 0, 3));
    see!(cuStreamAttachMemAsync(0, x, 0, 4));
    see!(cuStreamAttachMemAsync(stream, device(0), 0, 4));
    // The location is the first GPU.
    see!(cuMemPrefetchAsync_v2(x, BYTES, 1, 0, stream));
    see!(cuMemPrefetchAsync_v2(device(0), BYTES, 1, 0, stream));
    show!(launch(stream, function(c"add"), x, x, 2));
    see!(cuStreamSynchronize(stream));
    show!(peek(x));
    see!(cuMemFreeHost(x));
    see!(cuMemFree_v2(x));
}

/// Prints each attribute as it is, or as an offset if it is near the address.
fn describe(name: &str, address: u64, context: u64) {
    const ATTRIBUTES: [u32; 8] = [1, 2, 3, 4, 8, 9, 11, 12];
    let plain = |value: u64| match value.wrapping_sub(address) as i64 {
        _ if value == context => "the context".into(),
        offset @ -64..=64 => format!("{offset:+}"),
        _ => format!("{:#x}", value as u32),
    };
    let one = ATTRIBUTES.map(|which| {
        let mut value = 0_u64;
        match cu!(cuPointerGetAttribute(&mut value, which, address)) {
            0 => plain(value),
            status => format!("status {status}"),
        }
    });
    println!("{name}, one by one: {}", one.join(", "));
    let mut values = [7_u64; 8];
    let places = values.each_mut().map(Word::word);
    let status = cu!(cuPointerGetAttributes(8, &ATTRIBUTES, &places, address));
    println!("{name}, together: {status}: {}", values.map(plain).join(", "));
}

fn pointers() {
    let (context, page, mut out) = (start(), pages(1), 0_u64);
    ok!(cuMemHostRegister_v2(page + 8, 100, 0));
    describe("device", device(0) + 4, context);
    describe("pinned", pinned(0) + 4, context);
    describe("registered", page + 12, context);
    describe("stream-ordered", new!(cuMemAllocAsync(BYTES, 0)) + 4, context);
    describe("pageable", pages(1), context);
    see!(cuPointerGetAttribute(&mut out, 99, device(0)));
}

fn copies() {
    start();
    let (x, y, host, stream) = (device(1), device(2), pinned(3), stream());
    let mut words = [4_u32; WORDS];
    see!(cuMemcpyAsync(0, 0, 0, stream));
    see!(cuMemcpyAsync(0, x, BYTES, stream));
    see!(cuMemcpyAsync(x, 0, BYTES, stream));
    see!(cuMemcpyAsync(x + 1, y, BYTES, stream));
    see!(cuMemcpyAsync(x, y + 1, BYTES, stream));
    see!(cuMemcpyAsync(host + 1, x, BYTES, stream));
    see!(cuMemcpyDtoDAsync_v2(x, x, BYTES, stream));
    see!(cuMemcpyDtoDAsync_v2(x, &words, BYTES, stream));
    see!(cuMemcpyHtoDAsync_v2(&mut words, host, BYTES, stream));
    see!(cuMemcpyDtoHAsync_v2(host, &words, BYTES, stream));
    see!(cuMemcpyHtoDAsync_v2(x, y, BYTES, stream));
    see!(cuMemcpyDtoHAsync_v2(x, y, BYTES, stream));
    see!(cuMemcpyDtoDAsync_v2(x, host, BYTES, stream));
    show!(read(x));

    words = [5; WORDS];
    see!(cuMemcpyHtoDAsync_v2(x, &words, BYTES, stream));
    words = [6; WORDS];
    see!(cuMemcpyDtoDAsync_v2(y + 2, x, 7, stream));
    see!(cuMemcpyDtoHAsync_v2(&mut words, y, BYTES, stream));
    show!(words);
    see!(cuMemcpyAsync(host, &words, BYTES, stream));
    show!(peek(host));
    see!(cuMemcpyDtoH_v2(host, x, BYTES));
    show!(peek(host));
    see!(cuMemcpyHtoD_v2(y, host, BYTES));
    poke(host, 7);
    show!(read(y));
    let context = new!(cuCtxGetCurrent());
    see!(cuMemcpyPeerAsync(y, context, device(8), context, BYTES, stream));
    show!(read(y));
    ok!(cuMemFree_v2(y));
    see!(cuMemcpyDtoDAsync_v2(x, y, BYTES, stream));
}

/// `CUDA_MEMCPY2D` between unified addresses, each with its pitch.
fn rows(to: (u64, u64), from: (u64, u64), width: u64, height: u64) -> [u64; 16] {
    [0, 0, 4, 0, from.0, 0, from.1, 0, 0, 4, 0, to.0, 0, to.1, width, height]
}

fn pitched_copies() {
    start();
    let (x, host, stream, words) = (device(0), pinned(0), stream(), [1_u32, 2, 3, 4]);
    see!(cuMemcpy2DAsync_v2(&rows((x, 8), (host, 8), 0, 2), stream));
    see!(cuMemcpy2DAsync_v2(&rows((x, 8), (host, 8), 4, 0), stream));
    see!(cuMemcpy2DAsync_v2(&rows((x, 2), (host, 8), 4, 2), stream));
    see!(cuMemcpy2DAsync_v2(&rows((x, 8), (host, 4), 4, 3), stream));
    see!(cuMemcpy2DAsync_v2(&rows((x, 1 << 31), (host, 4), 4, 1), stream));
    see!(cuMemcpy2DAsync_v2(&rows((x + 4, 8), ((&words).word(), 4), 4, 2), stream));
    see!(cuMemcpy2DAsync_v2(&rows((x, 8), (x + 4, 8), 4, 2), stream));
    see!(cuMemcpy2DAsync_v2(&rows((host, 4), (x, 12), 4, 2), stream));
    show!((read(x), read(host)));
}

fn fills() {
    start();
    let (x, host, stream) = (device(0), pinned(0), stream());
    see!(cuMemsetD8Async(0, 1, 0, stream));
    see!(cuMemsetD8Async(0, 1, 1, stream));
    see!(cuMemsetD8Async(x, 1, BYTES + 1, stream));
    see!(cuMemsetD16Async(x + 1, 1, 1, stream));
    see!(cuMemsetD32Async(x + 2, 1, 1, stream));
    see!(cuMemsetD8Async(pages(1), 1, 1, stream));
    see!(cuMemsetD8Async(x + 1, 1, 2, stream));
    see!(cuMemsetD16Async(x + 6, 0x0203, 2, stream));
    see!(cuMemsetD32Async(x + 12, 4, 1, stream));
    show!(read(x));
    see!(cuMemsetD32_v2(host, 9, WORDS));
    show!(peek(host));
}

fn stream_ordered() {
    start();
    let (stream, mut out) = (stream(), 1_u64);
    see!(cuMemAllocAsync(&mut out, 0, stream));
    show!(out);
    see!(cuMemAllocAsync(&mut out, 1_u64 << 50, stream));
    see!(cuMemFreeAsync(0, stream));
    let x = new!(cuMemAllocAsync(BYTES, stream));
    see!(cuMemsetD32Async(x, 3, WORDS, stream));
    show!(read(x));
    see!(cuMemFreeAsync(x + 4, stream));
    see!(cuMemFreeAsync(x, stream));
    see!(cuMemFreeAsync(x, stream));
    see!(cuMemFreeAsync(pinned(0), stream));
    see!(cuMemFreeAsync(device(0), stream));
    let y = new!(cuMemAllocAsync(BYTES, stream));
    ok!(cuStreamSynchronize(stream));
    see!(cuMemFree_v2(y));
}

const PAGE: u64 = 2 << 20;
/// `CUmemAllocationProp`: pinned, on the first GPU.
const PROPERTIES: [u32; 8] = [1, 0, 1, 0, 0, 0, 0, 0];
/// `CUmemAccessDesc`: the first GPU reads and writes.
const ACCESS: [u32; 3] = [1, 0, 3];

fn virtual_memory() {
    let (context, mut out) = (start(), 0_u64);
    show!(new!(cuMemGetAllocationGranularity(&PROPERTIES, 0)));
    see!(cuMemAddressReserve(&mut out, 0, 0, 0, 0));
    see!(cuMemAddressReserve(&mut out, 100, 0, 0, 0));
    see!(cuMemAddressReserve(&mut out, PAGE, 3, 0, 0));
    see!(cuMemCreate(&mut out, 4096, &PROPERTIES, 0));
    see!(cuMemCreate(&mut out, 1_u64 << 50, &PROPERTIES, 0));
    let start = new!(cuMemAddressReserve(4 * PAGE, 0, 0, 0));
    show!(start % PAGE);
    let [first, second] = [0; 2].map(|_| new!(cuMemCreate(PAGE, &PROPERTIES, 0)));
    see!(cuMemsetD8_v2(start, 1, 1));
    see!(cuMemSetAccess(start, PAGE, &ACCESS, 1));
    see!(cuMemMap(start + 4096, PAGE, 0, first, 0));
    see!(cuMemMap(start, 2 * PAGE, 0, first, 0));
    see!(cuMemMap(start, PAGE, 0, first, 0));
    see!(cuMemMap(start, PAGE, 0, second, 0));
    see!(cuMemMap(start + PAGE, PAGE, 0, second, 0));
    see!(cuMemRelease(second));
    see!(cuMemSetAccess(start, 3 * PAGE, &ACCESS, 1));
    see!(cuMemSetAccess(start, 2 * PAGE, &ACCESS, 1));
    let across = start + PAGE - 8;
    see!(cuMemsetD32_v2(across, 1, WORDS));
    show!(launch(0, function(c"add"), across, across, 2));
    show!(read(across));
    see!(cuMemsetD32_v2(across + PAGE, 1, WORDS));
    describe("mapped", start + 4, context);
    see!(cuPointerGetAttribute(&mut out, 2, start + 3 * PAGE));
    see!(cuMemFree_v2(start));
    see!(cuMemAddressFree(start, 4 * PAGE));
    see!(cuMemUnmap(start, PAGE / 2));
    see!(cuMemUnmap(start, 2 * PAGE));
    see!(cuMemUnmap(start, PAGE));
    see!(cuMemMap(start + 2 * PAGE, PAGE, 0, first, 0));
    see!(cuMemSetAccess(start + 2 * PAGE, PAGE, &ACCESS, 1));
    show!(new!(cuMemcpy(across + 2 * PAGE, 8)));
    see!(cuMemUnmap(start + 2 * PAGE, PAGE));
    see!(cuMemRelease(first));
    see!(cuMemAddressFree(start, PAGE));
    see!(cuMemAddressFree(start, 4 * PAGE));
}

fn across_mappings_with_no_context() {
    let (context, stream, x) = (start(), stream(), device(0));
    let first = new!(cuMemAddressReserve(2 * PAGE, 0, 0, 0));
    for page in [first, first + PAGE] {
        ok!(cuMemMap(page, PAGE, 0, new!(cuMemCreate(PAGE, &PROPERTIES, 0)), 0));
    }
    ok!(cuMemSetAccess(first, 2 * PAGE, &ACCESS, 1));
    let across = first + PAGE - 8;
    let graph = instantiate(capture(stream, || ok!(cuMemcpyAsync(x, across, BYTES, stream))));
    ok!(cuCtxSetCurrent(0));
    see!(cuMemsetD8Async(across, 1, BYTES, stream));
    see!(cuMemcpyAsync(first, x, BYTES, stream));
    see!(cuMemcpyAsync(across, x, BYTES, stream));
    see!(cuMemcpyAsync(x, across, BYTES, stream));
    see!(cuGraphLaunch(graph, stream));
    show!(new!(cuCtxGetCurrent()) == context);
    ok!(cuCtxSetCurrent(context));
    see!(cuMemcpyAsync(across, x, BYTES, stream));
    ok!(cuCtxSynchronize());
    show!(read(across));
}

fn two_registrations_of_a_page() {
    start();
    for flags in [[0, 0], [8, 0], [0, 8], [8, 8]] {
        let page = pages(1);
        ok!(cuMemHostRegister_v2(page + 100, 200, flags[0]));
        println!("{flags:?} -> {}", cu!(cuMemHostRegister_v2(page + 300, 200, flags[1])));
    }
}
