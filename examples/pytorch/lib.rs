//! A library that takes a PyTorch tensor and gives one back, through DLPack. `check.py` calls it.

use gangway::{Access, Context, Dlpack, DlpackAbi, RawHandle, Result, Stream, Tensor};
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::LazyLock;

static CONTEXT: LazyLock<Result<Context>> = LazyLock::new(|| gangway::open("cuda:0"));

/// Returns the number that `__dlpack__` wants for `stream`, or prints an error and returns 0.
///
/// # Safety
///
/// `stream` is a CUDA stream that is never destroyed, as PyTorch's are not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlpack_stream(stream: *mut c_void) -> usize {
    // SAFETY: the caller's contract.
    let raw = unsafe { adopt(stream) }.and_then(|stream| stream.dlpack_stream());
    or_print(raw).map_or(0, |raw| raw.as_ptr().addr())
}

/// Returns `2 * input + 1` as a new `DLManagedTensorVersioned`, or prints an error and returns null.
///
/// # Safety
///
/// `input` is such a struct, which the caller gives up, and is ready on `stream`. That is as for
/// [`dlpack_stream`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn double_and_add_one(
    input: NonNull<c_void>,
    stream: *mut c_void,
) -> Option<NonNull<c_void>> {
    let compute = |stream: &Stream, x: &Tensor| {
        // An earlier result that comes back is still lent, so it is read on the loan's stream.
        let doubled = stream.mul(&stream.to_device(x)?, 2)?;
        // A stream of Gangway's own is ordered with PyTorch's at both ends, and nothing blocks.
        stream.context().stream()?.add(&doubled, 1)
    };
    // SAFETY: the caller's contract.
    or_print(unsafe { exchange(input, stream, compute) })
}

/// Returns the rows of `input` twice over, for any element type.
///
/// # Safety
///
/// That of [`double_and_add_one`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn repeat_rows(
    input: NonNull<c_void>,
    stream: *mut c_void,
) -> Option<NonNull<c_void>> {
    let compute = |stream: &Stream, x: &Tensor| stream.concat(&[x.clone(), x.clone()]);
    // SAFETY: the caller's contract.
    or_print(unsafe { exchange(input, stream, compute) })
}

/// # Safety
///
/// That of [`dlpack_stream`].
unsafe fn adopt(stream: *mut c_void) -> Result<Stream> {
    let ctx = CONTEXT.as_ref().map_err(Clone::clone)?;
    // SAFETY: the caller's contract.
    Ok(unsafe { ctx.adopt_stream(RawHandle::new(stream), ()) }?)
}

/// # Safety
///
/// That of [`double_and_add_one`].
unsafe fn exchange(
    input: NonNull<c_void>,
    stream: *mut c_void,
    compute: impl FnOnce(&Stream, &Tensor) -> Result<Tensor>,
) -> Result<NonNull<c_void>> {
    // SAFETY: the caller's contract.
    let (stream, x) = unsafe {
        let input = Dlpack::from_raw(input, DlpackAbi::Versioned)?;
        let stream = adopt(stream)?;
        let x = stream.import_dlpack(input)?;
        (stream, x)
    };
    let y = compute(&stream, &x)?;
    Ok(stream.export_dlpack(&y, Access::ReadWrite, DlpackAbi::Versioned)?.into_raw())
}

fn or_print<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| eprintln!("error: {error}")).ok()
}
