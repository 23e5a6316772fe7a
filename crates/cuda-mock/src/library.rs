//! Libraries and their kernels. A library is a module of the current context, and a `CUkernel` is
//! the same handle as its `CUfunction`.

use crate::call::Call;
use crate::ffi::{Out, Text, exports};
use crate::function::Function;
use crate::handle::Handle;
use crate::module::Module;
use std::ffi::c_char;

exports!(
    /// In C's calling convention a function can ignore its last arguments, which here only tune.
    fn cuLibraryLoadData(call: &mut Call, made: Out<Handle<Module>>, image: Text) -> Result {
        call.load(made, image.get()?.to_bytes())
    }

    fn cuLibraryUnload(call: &mut Call, library: Handle<Module>) -> Result {
        call.unload(library)
    }

    fn cuLibraryGetKernel(
        call: &mut Call,
        out: Out<Handle<Function>>,
        library: Handle<Module>,
        name: Text,
    ) -> Result {
        out.set(call.function_named(library, &name)?)
    }

    fn cuKernelGetFunction(
        call: &mut Call,
        out: Out<Handle<Function>>,
        kernel: Handle<Function>,
    ) -> Result {
        call.functions.get(kernel).and_then(|_| out.set(kernel))
    }

    fn cuKernelGetName(
        call: &mut Call,
        name: Out<*const c_char>,
        kernel: Handle<Function>,
    ) -> Result {
        name.set(call.functions.get(kernel)?.name.as_ptr())
    }

    fn cuKernelGetParamInfo(
        call: &mut Call,
        kernel: Handle<Function>,
        index: usize,
        offset: Out<usize>,
        size: Out<usize>,
    ) -> Result {
        call.functions.get(kernel)?.describe_parameter(index, offset, size)
    }
);
