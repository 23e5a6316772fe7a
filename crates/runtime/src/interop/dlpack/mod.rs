//! Exchanging tensors in the form that PyTorch, JAX, CuPy and others share.

mod export;
mod import;
mod types;

use dlpark::Managed;
use dlpark::ffi::{DLManagedTensor, DLManagedTensorVersioned};
use gangway_core::{Error, ErrorKind, Result};
use std::ffi::c_void;
use std::fmt;
use std::ptr::NonNull;

/// Which of DLPack's two C structs a pointer is to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DlpackAbi {
    /// `DLManagedTensorVersioned` of DLPack 1, which a Python capsule calls `dltensor_versioned`.
    Versioned,
    /// The older `DLManagedTensor`, or `dltensor`. It cannot say that memory is read-only.
    Legacy,
}

/// A DLPack tensor. Dropping it calls its producer's deleter.
///
/// It goes to and from other libraries as a pointer, so neither side depends on the other's crates.
///
/// ```
/// # use gangway::Access;
/// # use gangway::{Dlpack, DlpackAbi};
/// # let ctx = gangway::open("sim")?;
/// # let stream = ctx.stream()?;
/// let x = stream.upload([2], &[1, 2])?;
/// let pointer = stream.export_dlpack(&x, Access::ReadWrite, DlpackAbi::Versioned)?.into_raw();
///
/// // SAFETY: the pointer is ours, and its tensor is ready on this stream.
/// let y = unsafe { stream.import_dlpack(Dlpack::from_raw(pointer, DlpackAbi::Versioned)?) }?;
/// assert_eq!(y.to_vec::<i32>()?, [1, 2]);
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct Dlpack(Form);

enum Form {
    Versioned(Managed<DLManagedTensorVersioned>),
    Legacy(Managed<DLManagedTensor>),
}

impl Dlpack {
    /// Takes over a producer's tensor. One of an unknown major version is deleted and refused.
    ///
    /// # Safety
    ///
    /// `pointer` is to a valid struct of that `abi`, which the caller owns and no one changes. Its
    /// deleter can be called from any thread.
    pub unsafe fn from_raw(pointer: NonNull<c_void>, abi: DlpackAbi) -> Result<Self> {
        // SAFETY: the caller's contract.
        let form = unsafe {
            match abi {
                DlpackAbi::Versioned => {
                    Managed::from_raw(pointer.as_ptr().cast()).map(Form::Versioned)
                }
                DlpackAbi::Legacy => Managed::from_raw(pointer.as_ptr().cast()).map(Form::Legacy),
            }
        };
        form.map(Self).map_err(invalid)
    }

    /// Hands it to a consumer, who is to call its deleter.
    #[must_use = "the tensor leaks unless its deleter is called"]
    pub fn into_raw(self) -> NonNull<c_void> {
        let pointer = match self.0 {
            Form::Versioned(managed) => managed.into_raw().cast(),
            Form::Legacy(managed) => managed.into_raw().cast(),
        };
        // SAFETY: a `Managed` is never null.
        unsafe { NonNull::new_unchecked(pointer) }
    }

    /// Which struct it is.
    pub fn abi(&self) -> DlpackAbi {
        match self.0 {
            Form::Versioned(_) => DlpackAbi::Versioned,
            Form::Legacy(_) => DlpackAbi::Legacy,
        }
    }
}

fn invalid(problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("the DLPack tensor is not usable: {problem}"))
}

impl fmt::Debug for Dlpack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Dlpack").field(&self.abi()).finish()
    }
}
