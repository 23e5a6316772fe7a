//! Modules, launches, and kernels that fault.

use crate::support::*;
use std::ffi::CStr;

pub(crate) const PROGRAMS: &[Program] = programs![
    modules,
    functions,
    launches,
    forms_of_launch,
    an_illegal_address,
    a_misaligned_address,
    a_trap
];

fn modules() {
    start();
    let (mut out, mut len) = (0_u64, 0_usize);
    show!(load("").0);
    show!(load("nonsense").0);
    show!(load(&PTX.replace("sm_70", "sm_999")).0);
    show!(load(&PTX.replace("7.0", "99.0")).0);
    show!(load(&PTX.replace("add.u32 value", "add.u32 undeclared")).0);
    see!(cuModuleLoadData(&mut out, 0));
    see!(cuModuleLoad(&mut out, c"no/such/file.ptx"));
    let module = load(PTX).1;
    see!(cuModuleGetFunction(&mut out, module, c"missing"));
    see!(cuModuleGetFunction(&mut out, module, c"counter"));
    see!(cuModuleGetFunction(&mut out, module, 0));
    see!(cuModuleGetFunction(&mut out, 0, c"add"));
    see!(cuModuleGetGlobal_v2(&mut out, &mut len, module, c"missing"));
    see!(cuModuleGetGlobal_v2(0, 0, module, c"counter"));
    see!(cuModuleGetGlobal_v2(&mut out, &mut len, module, c"counter"));
    let (counter, count) = (out, new!(cuModuleGetFunction(module, c"count")));
    show!(len);
    show!(new!(cuModuleGetFunction(module, c"count")) == count);
    see!(cuLaunchKernel(count, 2, 1, 1, 1, 1, 1, 0, 0, 0, 0));
    show!(new!(cuMemcpy(counter, 4)));
    see!(cuMemFree_v2(counter));
    show!(new!(cuModuleGetFunctionCount(module)));
    see!(cuLaunchKernel(count, 2, 1, 1, 1, 1, 1, 0, 0, 0, 0));
    see!(cuModuleUnload(module));
    see!(cuModuleUnload(0));
    see!(cuCtxSynchronize());
}

fn parameter(function: u64, index: usize) -> (u32, usize, usize) {
    let (mut offset, mut size) = (0, 0);
    (cu!(cuFuncGetParamInfo(function, index, &mut offset, &mut size)), offset, size)
}

fn functions() {
    start();
    let (add, set, mut out, mut name) = (function(c"add"), function(c"set"), 0_u64, c"".as_ptr());
    show!([0, 1, 3, 5, 8, 9].map(|which| new!(cuFuncGetAttribute(which, add))));
    show!(new!(cuFuncGetAttribute(0, set)));
    see!(cuFuncGetAttribute(&mut out, 99, add));
    see!(cuFuncSetAttribute(add, 0, 32));
    see!(cuFuncSetAttribute(add, 8, 1 << 20));
    see!(cuFuncSetAttribute(add, 8, -1));
    see!(cuFuncSetAttribute(add, 9, 50));
    see!(cuFuncSetCacheConfig(add, 1));
    show!([0, 2, 3].map(|index| parameter(add, index)));
    ok!(cuFuncGetName(&mut name, add));
    // SAFETY: the name lasts as long as the module.
    let name = unsafe { CStr::from_ptr(name) };
    show!(name);
    show!([32, 1024, 2048].map(|it| new!(cuOccupancyMaxActiveBlocksPerMultiprocessor(add, it, 0))));
    show!(new!(cuOccupancyMaxActiveBlocksPerMultiprocessor(add, 32, 1 << 20)));
    see!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut out, add, 0, 0));
    let mut threads = 0_u32;
    see!(cuOccupancyMaxPotentialBlockSize(&mut out, &mut threads, set, 0, 0, 0));
    show!(threads);
    show!(new!(cuOccupancyAvailableDynamicSMemPerBlock(add, 1, 32)));
}

fn launches() {
    start();
    let (set, count, x) = (function(c"set"), function(c"count"), device(0));
    let given = arguments(x, 0, 1);
    see!(cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, given, 0));
    see!(cuLaunchKernel(count, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0));
    see!(cuLaunchKernel(count, 1, 65536, 1, 1, 1, 1, 0, 0, 0, 0));
    see!(cuLaunchKernel(count, 1_u32 << 31, 1, 1, 1, 1, 1, 0, 0, 0, 0));
    see!(cuLaunchKernel(count, 1, 1, 1, 1, 0, 1, 0, 0, 0, 0));
    see!(cuLaunchKernel(count, 1, 1, 1, 1025, 1, 1, 0, 0, 0, 0));
    see!(cuLaunchKernel(count, 1, 1, 1, 1, 1, 65, 0, 0, 0, 0));
    see!(cuLaunchKernel(count, 1, 1, 1, 64, 32, 1, 0, 0, 0, 0));
    see!(cuLaunchKernel(set, 1, 1, 1, 65, 1, 1, 0, 0, given, 0));
    see!(cuLaunchKernel(set, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0));
    see!(cuLaunchKernel(count, 1, 1, 1, 1, 1, 1, 49152, 0, 0, 0));
    see!(cuLaunchKernel(count, 1, 1, 1, 1, 1, 1, 49153, 0, 0, 0));
    see!(cuFuncSetAttribute(count, 8, 65536));
    see!(cuLaunchKernel(count, 1, 1, 1, 1, 1, 1, 65536, 0, 0, 0));
    see!(cuLaunchCooperativeKernel(count, 2, 1, 1, 32, 1, 1, 0, 0, 0));
    see!(cuLaunchCooperativeKernel(count, 1 << 20, 1, 1, 32, 1, 1, 0, 0, 0));
    see!(cuCtxSynchronize());
}

fn forms_of_launch() {
    start();
    let (add, x, stream) = (function(c"add"), device(1), stream());
    let (packed, mut len) = ([x, x, 2], 20_usize);
    let extra = [1, (&packed).word(), 2, (&mut len).word(), 0];
    see!(cuLaunchKernel(add, 1, 1, 1, WORDS, 1, 1, 0, stream, 0, &extra));
    show!(read(x));
    see!(cuLaunchKernel(add, 1, 1, 1, WORDS, 1, 1, 0, stream, arguments(x, x, 1), &extra));
    for size in [24_usize, 32] {
        let extra = [1, (&[x, x, 0, 0]).word(), 2, (&size).word(), 0];
        show!(cu!(cuLaunchKernel(add, 1, 1, 1, WORDS, 1, 1, 0, stream, 0, &extra)));
    }
    let config = [1 | 1 << 32, 1 | (WORDS as u64) << 32, 1 | 1 << 32, 0, stream, 0, 0];
    see!(cuLaunchKernelEx(&config, add, arguments(x, x, 4), 0));
    see!(cuLaunchKernelEx(0, add, arguments(x, x, 4), 0));
    show!(read(x));

    let table = new!(cuMemAlloc_v2(8));
    ok!(cuMemcpyHtoDAsync_v2(table, &x, 8, stream));
    ok!(cuStreamSynchronize(stream));
    let tally = function(c"tally");
    show!([stream, self::stream()].map(|on| launch(on, tally, table, 0, 10)));
    show!(read(x));
}

fn fault(function: u64, out: u64) {
    show!(launch(0, function, out, 0, 1));
    see!(cuCtxSynchronize());
    see!(cuCtxSynchronize());
}

fn an_illegal_address() {
    start();
    fault(function(c"set"), 0);
}

fn a_misaligned_address() {
    start();
    fault(function(c"set"), new!(cuMemAlloc_v2(64)) + 1);
}

fn a_trap() {
    start();
    fault(function(c"stop"), 0);
}
