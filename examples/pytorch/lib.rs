//! A library that takes a PyTorch tensor and gives one back, through DLPack. `check.py` calls it.

use gangway::{Access, Context, Dlpack, DlpackAbi, RawHandle, Result};
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::LazyLock;

static CONTEXT: LazyLock<Result<Context>> = LazyLock::new(|| gangway::open("cuda:0"));

/// Returns `2 * input + 1` as a new `DLManagedTensorVersioned`, or prints an error and returns null.
///
/// # Safety
///
/// `input` is such a struct, which the caller gives up, and is ready on `stream`. That is a CUDA
/// stream that is never destroyed, as PyTorch's are not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn double_and_add_one(
    input: NonNull<c_void>,
    stream: *mut c_void,
) -> Option<NonNull<c_void>> {
    let compute = || -> Result<Dlpack> {
        let ctx = CONTEXT.as_ref().map_err(Clone::clone)?;
        // SAFETY: the caller's contract.
        let (stream, x) = unsafe {
            let input = Dlpack::from_raw(input, DlpackAbi::Versioned)?;
            let stream = ctx.adopt_stream(RawHandle::new(stream), ())?;
            let x = stream.import_dlpack(input)?;
            (stream, x)
        };
        // An earlier result that comes back is still lent, so it is read on the loan's stream.
        let doubled = stream.mul(&stream.to_device(&x)?, 2)?;
        // A stream of Gangway's own is ordered with PyTorch's at both ends, and nothing blocks.
        let y = ctx.stream()?.add(&doubled, 1)?;
        stream.export_dlpack(&y, Access::ReadWrite, DlpackAbi::Versioned)
    };
    compute().inspect_err(|error| eprintln!("error: {error}")).ok().map(Dlpack::into_raw)
}
