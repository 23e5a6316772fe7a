//! Another library that builds graphs with plain driver calls.

use gangway_core::{RawHandle, Result};
use gangway_gpu::{Library, Object};
use gangway_runtime::{Stream, Tensor};
use std::ptr::{null, null_mut, without_provenance_mut as word};

/// Calls the driver, with each argument as one word, and expects success.
macro_rules! driver {
    ($name:ident($($arg:expr),*)) => {{
        let function: unsafe extern "C" fn($(driver!(@word $arg)),*) -> u32 =
            $crate::their_graphs::library().function(stringify!($name)).unwrap();
        assert_eq!(function($($arg as usize),*), 0, stringify!($name));
    }};
    (@word $arg:expr) => { usize };
}
pub(crate) use driver;

pub(crate) fn library() -> Library {
    // SAFETY: it is the driver, which is loaded already.
    unsafe { Library::find("the driver", &["libcuda.so.1", "nvcuda.dll"], &[]) }.unwrap()
}

pub(crate) fn at(tensor: &Tensor, bytes: usize) -> u64 {
    tensor.kernel_address().unwrap().offset(bytes).get()
}

/// A `CUgraph`.
pub(crate) struct TheirGraph(pub(crate) Object);

impl TheirGraph {
    pub(crate) fn new() -> Self {
        let mut graph = null_mut();
        // SAFETY: the call writes one graph.
        unsafe { driver!(cuGraphCreate(&raw mut graph, 0)) };
        Self(graph)
    }

    pub(crate) fn raw(&self) -> RawHandle {
        RawHandle::new(self.0)
    }
}

impl Drop for TheirGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is this value's.
        unsafe { driver!(cuGraphDestroy(self.0)) };
    }
}

/// The parameters of the kernel `sum`. Its pointers are not aligned.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(crate) struct Sum {
    pub(crate) out: u64,
    pub(crate) tag: u32,
    pub(crate) begin: u64,
    pub(crate) end: u64,
    pub(crate) number: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Form {
    Pointers,
    Buffer,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
struct KernelNode {
    function: Object,
    sizes: [u32; 7],
    lists: [*const Object; 2],
    kernel: Object,
    context: Object,
}

/// It releases nothing. The addresses that its methods are given must be of live memory.
pub(crate) struct TheirLibrary {
    stream: Object,
    function: Object,
    kernel: Object,
}

impl TheirLibrary {
    /// `ours` only makes the context current.
    pub(crate) fn open(ours: &Stream) -> Result<Self> {
        ours.raw_stream()?;
        let (mut stream, mut library) = (null_mut(), null_mut::<()>());
        let (mut function, mut kernel) = (null_mut(), null_mut());
        let ptx = concat!(include_str!("imported.ptx"), "\0").as_ptr();
        // SAFETY: the text is PTX, and each call writes one handle.
        unsafe {
            driver!(cuStreamCreate(&raw mut stream, 1));
            driver!(cuLibraryLoadData(&raw mut library, ptx, 0, 0, 0, 0, 0, 0));
            driver!(cuLibraryGetKernel(&raw mut kernel, library, c"sum".as_ptr()));
            driver!(cuKernelGetFunction(&raw mut function, kernel));
        }
        Ok(Self { stream, function, kernel })
    }

    pub(crate) fn capture(&self, queue: impl FnOnce(Object)) -> TheirGraph {
        let mut graph = null_mut();
        // SAFETY: the stream is this library's, and the last call writes one graph.
        unsafe {
            driver!(cuStreamBeginCapture_v2(self.stream, 0));
            queue(self.stream);
            driver!(cuStreamEndCapture(self.stream, &raw mut graph));
        }
        TheirGraph(graph)
    }

    pub(crate) fn launch(&self, blocks: u32, form: Form, sum: Sum) {
        // SAFETY: the lists have the kernel's parameters.
        with_lists(form, sum, |[pointers, extra]| unsafe {
            driver!(cuLaunchKernel(
                self.function,
                blocks,
                1,
                1,
                1,
                1,
                1,
                0,
                self.stream,
                pointers,
                extra
            ));
        });
    }

    /// Adds a node that names the kernel as a `CUkernel`, and has no edges.
    pub(crate) fn add_kernel(&self, graph: &TheirGraph, form: Form, sum: Sum) -> Object {
        let (mut node, sizes) = (null_mut(), [1, 1, 1, 1, 1, 1, 0]);
        with_lists(form, sum, |lists| {
            let (function, kernel, context) = (null_mut(), self.kernel, null_mut());
            let params = KernelNode { function, sizes, lists, kernel, context };
            // SAFETY: the lists have the kernel's parameters, and the call writes one node.
            unsafe {
                driver!(cuGraphAddKernelNode_v2(&raw mut node, graph.0, 0, 0, &raw const params))
            };
        });
        node
    }
}

/// Lends a launch's `kernelParams` and `extra`.
fn with_lists(form: Form, mut sum: Sum, lend: impl FnOnce([*const Object; 2])) {
    let (start, mut size): (Object, _) = ((&raw mut sum).cast(), size_of::<Sum>());
    let pointers = [start, start.wrapping_byte_add(size_of::<u64>())];
    let extra = [word(1), start, word(2), (&raw mut size).cast(), word(0)];
    lend(match form {
        Form::Pointers => [pointers.as_ptr(), null()],
        Form::Buffer => [null(), extra.as_ptr()],
    });
}
