//! Python's side of DLPack: capsules, and the arguments of `__dlpack__`.

use crate::device::{Device, adopt_stream, host_stream};
use crate::error::Raises;
use crate::tensor::{Tensor, borrow_host};
use gangway::{Access, AddressSpace, ByteSize, Context, Dlpack, DlpackAbi, Error, Result, Stream};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::CStr;
use std::ptr::NonNull;

/// DLPack's type of device, and the device's number.
pub(crate) type DeviceId = (u32, u32);

const CPU: u32 = 1;
const CUDA: u32 = 2;
const ROCM: u32 = 10;
const EXTENSION: u32 = 12;

/// For each struct, the name of its capsule before and after a consumer takes it.
const NAMES: [(DlpackAbi, &CStr, &CStr); 2] = [
    (DlpackAbi::Legacy, c"dltensor", c"used_dltensor"),
    (DlpackAbi::Versioned, c"dltensor_versioned", c"used_dltensor_versioned"),
];

/// What a consumer passed to `__dlpack__`.
pub(crate) struct Request {
    pub(crate) stream: Option<isize>,
    pub(crate) max_version: Option<(u32, u32)>,
    pub(crate) dl_device: Option<DeviceId>,
    pub(crate) copy: Option<bool>,
}

pub(crate) fn device_of(tensor: &gangway::Tensor) -> DeviceId {
    let Some(info) = tensor.context().map(Context::info) else { return (CPU, 0) };
    let kind = match info.address_space {
        AddressSpace::Cuda => CUDA,
        AddressSpace::Rocm => ROCM,
        _ => EXTENSION,
    };
    (kind, info.ordinal.0)
}

pub(crate) fn export<'py>(
    py: Python<'py>,
    tensor: &gangway::Tensor,
    request: &Request,
) -> PyResult<Bound<'py, PyCapsule>> {
    if request.copy == Some(true) || request.dl_device.is_some_and(|it| it != device_of(tensor)) {
        return Err(PyBufferError::new_err("a gangway.Tensor is exported only where it lies"));
    }
    let (abi, name, _) = NAMES[usize::from(request.max_version.is_some_and(|it| it.0 >= 1))];
    let exported = match tensor.context() {
        Some(ctx) => consumers_stream(ctx, device_of(tensor).0, request.stream)
            .and_then(|stream| stream.export_dlpack(tensor, Access::ReadWrite, abi)),
        None => alias(tensor)
            .and_then(|alias| host_stream(py)?.export_dlpack(&alias, Access::ReadWrite, abi)),
    };
    let pointer = exported.map_err(|error| PyBufferError::new_err(error.to_string()))?.into_raw();
    // SAFETY: the pointer is to the struct that the name stands for, and the capsule now owns it.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, pointer, name, Some(delete_if_unused)) }
}

/// The stream on which a tensor is lent, so that its memory is not reused under the consumer's work.
fn consumers_stream(ctx: &Context, kind: u32, number: Option<isize>) -> Result<Stream> {
    match (kind, number.map_or(Ok(0), usize::try_from)) {
        // SAFETY: the protocol makes the number a stream of this device. 0 is the default one.
        (CUDA | ROCM, Ok(number)) => unsafe { adopt_stream(ctx, number) },
        // The consumer sees to the ordering by itself.
        _ => ctx.stream(),
    }
}

/// Another storage over a host tensor's bytes. An export holds a storage as a write guard does,
/// whereas Python lets any number of consumers share one, and tied weights must.
fn alias(tensor: &gangway::Tensor) -> Result<gangway::Tensor> {
    let (address, size) = (tensor.host_address()?, tensor.size().get());
    // SAFETY: the clone keeps the bytes. Gangway only passes their address on.
    let bytes = unsafe { borrow_host(address, size, Access::ReadWrite, tensor.clone()) }?;
    bytes.view_bytes(ByteSize::ZERO, tensor.shape(), tensor.dtype())
}

/// Takes the tensor out of a capsule that no consumer has used.
///
/// # Safety
///
/// `capsule` is a live object, and the thread is attached.
unsafe fn take(capsule: *mut ffi::PyObject) -> Option<Result<Dlpack>> {
    // SAFETY: by the protocol, a capsule of that name owns such a struct until it is renamed.
    unsafe {
        let is_named = |it: &(_, &CStr, _)| ffi::PyCapsule_IsValid(capsule, it.1.as_ptr()) == 1;
        let (abi, name, used) = NAMES.into_iter().find(is_named)?;
        let pointer = NonNull::new(ffi::PyCapsule_GetPointer(capsule, name.as_ptr()))?;
        ffi::PyCapsule_SetName(capsule, used.as_ptr());
        Some(Dlpack::from_raw(pointer, abi))
    }
}

/// # Safety
///
/// Python calls it, with a capsule that it is destroying.
unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: the capsule is still whole, and Python destroys objects on attached threads.
    drop(unsafe { take(capsule) });
}

/// Another library's tensor. `export` takes a stream's number, or `None`, and returns its capsule.
#[pyfunction]
pub(crate) fn import_dlpack(export: &Bound<'_, PyAny>, device: Option<&Device>) -> Raises<Tensor> {
    let stream = device.map_or_else(|| host_stream(export.py()), |it| it.ctx.stream())?;
    let ready_on = device.map(|_| stream.dlpack_stream()).transpose()?;
    let capsule = export.call1((ready_on.map(|raw| raw.as_ptr().addr()),))?;
    // SAFETY: the object is alive, and the thread is attached.
    let dlpack = unsafe { take(capsule.as_ptr()) };
    let dlpack =
        dlpack.ok_or_else(|| PyTypeError::new_err("`__dlpack__` gave no unused capsule"))?;
    // SAFETY: the producer has ordered its work before this stream. The package only reads the
    // tensor, during one call.
    let imported = unsafe { stream.import_dlpack(dlpack?) };
    Ok(Tensor(imported.map_err(Error::from)?))
}
