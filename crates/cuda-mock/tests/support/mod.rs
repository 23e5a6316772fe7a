//! Calling whichever CUDA driver the process finds, with every handle and address as a `u64`.

#![allow(dead_code, unused_macros, unused_imports, reason = "each test uses a part")]

use std::ffi::{CStr, CString};
use std::process::Command;
use std::sync::LazyLock;

pub(crate) const PTX: &str = include_str!("kernels.ptx");
pub(crate) const NON_BLOCKING: u32 = 1;
pub(crate) const GLOBAL: u32 = 0;
pub(crate) const THREAD_LOCAL: u32 = 1;
pub(crate) const RELAXED: u32 = 2;
/// How many words each buffer has, and how many threads each launch.
pub(crate) const WORDS: usize = 4;
pub(crate) const BYTES: usize = 4 * WORDS;

const PROGRAM_VARIABLE: &str = "GANGWAY_TEST_PROGRAM";

pub(crate) static DRIVER: LazyLock<Option<libloading::Library>> =
    // SAFETY: a library of this name is a CUDA driver.
    LazyLock::new(|| unsafe { libloading::Library::new("libcuda.so.1") }.ok());

pub(crate) fn has_function(name: &str) -> bool {
    // SAFETY: the symbol is taken as a bare address, which any symbol is.
    DRIVER.as_ref().is_some_and(|driver| unsafe { driver.get::<*const ()>(name) }.is_ok())
}

/// # Safety
///
/// That of the driver's function, whose parameters are all integers and pointers.
pub(crate) unsafe fn call(name: &str, arguments: &[u64]) -> u32 {
    type W = u64;
    type Function = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W) -> u32;
    let [a, b, c, d, e, f, g, h, i, j, k] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: on 64-bit Linux each such argument takes a word, and spare ones are ignored.
    unsafe {
        DRIVER.as_ref().unwrap().get::<Function>(name).unwrap()(a, b, c, d, e, f, g, h, i, j, k)
    }
}

/// An argument of a driver function.
pub(crate) trait Word {
    fn word(self) -> u64;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Word for $type {
            fn word(self) -> u64 {
                self as u64
            }
        }
    )*};
}
integers!(i32, u32, u64, usize);

impl<T: ?Sized> Word for &T {
    fn word(self) -> u64 {
        std::ptr::from_ref(self).expose_provenance() as u64
    }
}

impl<T: ?Sized> Word for &mut T {
    fn word(self) -> u64 {
        std::ptr::from_mut(self).expose_provenance() as u64
    }
}

/// Calls a function, and gives its status.
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?)) => {
        match &[$($crate::support::Word::word($argument)),*] {
            // SAFETY: a program passes only what the driver takes, or what it is known to refuse.
            words => unsafe { $crate::support::call(stringify!($name), words) },
        }
    };
}

/// Calls a function that must succeed.
macro_rules! ok {
    ($name:ident $arguments:tt) => {
        assert_eq!($crate::support::cu!($name $arguments), 0, stringify!($name))
    };
}

/// Calls a function that must succeed, and gives what it writes through its first parameter.
macro_rules! new {
    ($name:ident($($argument:expr),*)) => {{
        let mut made = 0_u64;
        $crate::support::ok!($name(&mut made $(, $argument)*));
        made
    }};
}
pub(crate) use {cu, new, ok};

/// A name, and a program that runs in a process of its own.
pub(crate) type Program = (&'static str, fn());

/// Makes a list of [`Program`]s, each named after its function.
macro_rules! programs {
    ($($function:path),* $(,)?) => { &[$((stringify!($function), $function)),*] };
}
pub(crate) use programs;

/// Runs a program and exits, if this process was started for that.
pub(crate) fn serve(programs: &[Program]) {
    if let Ok(name) = std::env::var(PROGRAM_VARIABLE) {
        programs.iter().find(|program| program.0 == name).unwrap().1();
        std::process::exit(0);
    }
}

/// Starts a program on whichever driver the machine has.
pub(crate) fn on_the_machine(program: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(PROGRAM_VARIABLE, program);
    command
}

/// Starts a program on the mock driver.
pub(crate) fn on_the_mock(program: &str, options: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gangway-cuda-mock"));
    command.args(options).arg(std::env::current_exe().unwrap()).env(PROGRAM_VARIABLE, program);
    command
}

/// Makes the first GPU's primary context current.
pub(crate) fn start() -> u64 {
    ok!(cuInit(0));
    let context = new!(cuDevicePrimaryCtxRetain(0));
    ok!(cuCtxSetCurrent(context));
    context
}

pub(crate) fn stream() -> u64 {
    new!(cuStreamCreate(NON_BLOCKING))
}

pub(crate) fn event() -> u64 {
    new!(cuEventCreate(0))
}

/// Makes the later work of `waiter` wait for all that is on `stream`.
pub(crate) fn follow(waiter: u64, stream: u64) {
    let event = event();
    ok!(cuEventRecord(event, stream));
    ok!(cuStreamWaitEvent(waiter, event, 0));
}

/// Device memory with `value` in each word, which any stream can use at once.
pub(crate) fn device(value: u32) -> u64 {
    let address = new!(cuMemAlloc_v2(BYTES));
    ok!(cuMemsetD32_v2(address, value, WORDS));
    ok!(cuStreamSynchronize(0));
    address
}

/// Pinned memory with `value` in each word.
pub(crate) fn pinned(value: u32) -> u64 {
    let address = new!(cuMemHostAlloc(BYTES, 0));
    poke(address, value);
    address
}

/// Ordinary memory that is never freed, at the start of a page.
pub(crate) fn pages(count: usize) -> u64 {
    vec![0_u8; (count + 1) * 4096].leak().word().next_multiple_of(4096)
}

/// Reads host memory, and waits for nothing.
pub(crate) fn peek(address: u64) -> [u32; WORDS] {
    // SAFETY: programs give this only their own host memory.
    unsafe { std::ptr::with_exposed_provenance::<[u32; WORDS]>(address as usize).read_volatile() }
}

/// Writes host memory, and waits for nothing.
pub(crate) fn poke(address: u64, value: u32) {
    let words = std::ptr::with_exposed_provenance_mut::<[u32; WORDS]>(address as usize);
    // SAFETY: programs give this only their own host memory.
    unsafe { words.write_volatile([value; WORDS]) }
}

/// Waits for the whole context, and reads any memory.
pub(crate) fn read(address: u64) -> [u32; WORDS] {
    let mut words = [0; WORDS];
    ok!(cuCtxSynchronize());
    ok!(cuMemcpy(&mut words, address, BYTES));
    words
}

pub(crate) fn load(text: &str) -> (u32, u64) {
    let (text, mut module) = (CString::new(text).unwrap(), 0_u64);
    (cu!(cuModuleLoadData(&mut module, &*text)), module)
}

pub(crate) fn function(name: &CStr) -> u64 {
    new!(cuModuleGetFunction(load(PTX).1, name))
}

/// The list of pointers to these arguments.
pub(crate) fn arguments(out: u64, x: u64, k: u32) -> u64 {
    let values = Box::leak(Box::new([out, x, k.into()]));
    Box::leak(Box::new(values.each_ref().map(Word::word))).word()
}

pub(crate) fn launch(stream: u64, function: u64, out: u64, x: u64, k: u32) -> u32 {
    cu!(cuLaunchKernel(function, 1, 1, 1, WORDS, 1, 1, 0, stream, arguments(out, x, k), 0))
}

/// `CUDA_KERNEL_NODE_PARAMS`, of either version.
pub(crate) fn kernel_node(function: u64, out: u64, x: u64, k: u32) -> [u64; 9] {
    let pair = |low: usize, high: u64| low as u64 | high << 32;
    [function, pair(1, 1), pair(1, WORDS as u64), pair(1, 1), 0, arguments(out, x, k), 0, 0, 0]
}

/// `CUDA_MEMCPY3D`, for one row between unified addresses.
pub(crate) fn copy_node(to: u64, from: u64, len: usize) -> [u64; 25] {
    let mut fields = [0; 25];
    (fields[4], fields[6], fields[15], fields[17]) = (4, from, 4, to);
    fields[22..].copy_from_slice(&[len as u64, 1, 1]);
    fields
}

/// `CUDA_MEMSET_NODE_PARAMS`, for one row of words.
pub(crate) fn fill_node(to: u64, value: u32, count: usize) -> [u64; 5] {
    [to, 0, u64::from(value) | 4 << 32, count as u64, 1]
}

/// Ends a capture. Gives the status, and the graph.
pub(crate) fn end_capture(stream: u64) -> (u32, u64) {
    let mut graph = 0_u64;
    (cu!(cuStreamEndCapture(stream, &mut graph)), graph)
}

/// The graph of what `work` puts on `stream`.
pub(crate) fn capture(stream: u64, work: impl FnOnce()) -> u64 {
    ok!(cuStreamBeginCapture_v2(stream, RELAXED));
    work();
    let (status, graph) = end_capture(stream);
    assert_eq!(status, 0);
    graph
}

pub(crate) fn instantiate(graph: u64) -> u64 {
    new!(cuGraphInstantiateWithFlags(graph, 0))
}

pub(crate) fn nodes(graph: u64) -> Vec<u64> {
    let (mut nodes, mut count) = (vec![0_u64; 16], 16_usize);
    ok!(cuGraphGetNodes(graph, &mut nodes[..], &mut count));
    nodes.truncate(count);
    nodes
}

/// Runs `work` on a new thread that has `context` current.
pub(crate) fn elsewhere<T: Send>(context: u64, work: impl FnOnce() -> T + Send) -> T {
    let run = || {
        ok!(cuCtxSetCurrent(context));
        work()
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}
