//! The C side of a function: its pointers, and its export.
//!
//! No Rust code makes these pointers from an address. They come from a caller, who keeps to CUDA's documentation:
//! each is null, or is valid for its type until the call returns.

use crate::status::{Result, Status, valid};
use std::ffi::{CStr, c_char};

/// Exports functions of the driver, and lists their names as `FUNCTIONS`. The first parameter is
/// not the caller's: it is the [`Call`](crate::call::Call).
macro_rules! exports {
    ($(
        $(#[$attribute:meta])*
        fn $name:ident($call:tt: &mut Call $(, $parameter:ident: $type:ty)* $(,)?) -> Result
        $body:block
    )*) => {
        pub(crate) const FUNCTIONS: &[&str] = &[$(stringify!($name)),*];
        $(
            $(#[$attribute])*
            #[unsafe(no_mangle)]
            extern "C" fn $name($($parameter: $type),*) -> $crate::status::Status {
                $crate::call::enter(stringify!($name), |$call: &mut Call| $body)
            }
        )*
    };
}
pub(crate) use exports;

/// Where a result goes.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Refuses null. A function that makes something asks this first, so that nothing leaks.
    pub(crate) fn check(&self) -> Result {
        valid(!self.is_null())
    }

    pub(crate) fn set(&self, value: T) -> Result {
        // SAFETY: the caller gave it, and it is not null.
        self.check().map(|()| unsafe { self.0.write_unaligned(value) })
    }

    pub(crate) fn set_if_wanted(&self, value: T) {
        _ = self.set(value);
    }

    /// The value of a parameter that goes both ways.
    pub(crate) fn get(&self) -> Result<T> {
        In(self.0).get()
    }

    /// Writes the start of an array.
    ///
    /// # Safety
    ///
    /// The caller has said that there is room for as many.
    pub(crate) unsafe fn set_all(&self, values: &[T]) -> Result {
        // SAFETY: each index is within the room.
        (0..values.len()).try_for_each(|index| unsafe { self.item(index) }.set(values[index]))
    }

    /// One item of an array. It is null if the array is.
    ///
    /// # Safety
    ///
    /// The caller has said that the array is longer than `index`.
    pub(crate) unsafe fn item(&self, index: usize) -> Self {
        if self.is_null() { *self } else { Self(self.0.wrapping_add(index)) }
    }

    /// # Safety
    ///
    /// The function's other arguments say that this is the result's type.
    pub(crate) unsafe fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits, and a NUL. Gives the length without that.
    ///
    /// # Safety
    ///
    /// The caller has said that there is this much `room`.
    pub(crate) unsafe fn set_text(&self, text: &str, room: usize) -> Result<usize> {
        let len = text.len().min(room.checked_sub(1).ok_or(Status::INVALID_VALUE)?);
        // SAFETY: that is at most `room` bytes.
        unsafe { self.set_all(&[&text.as_bytes()[..len], &[0]].concat()) }.map(|()| len)
    }
}

/// A value or an array that the function reads.
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub(crate) const NULL: Self = Self(std::ptr::null());

    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn get(&self) -> Result<T> {
        // SAFETY: the caller gave it, and it is not null.
        valid(!self.is_null()).map(|()| unsafe { self.0.read_unaligned() })
    }

    /// # Safety
    ///
    /// The caller has said that the array is longer than `index`.
    pub(crate) unsafe fn at(&self, index: usize) -> Result<T> {
        valid(!self.is_null())?;
        Self(self.0.wrapping_add(index)).get()
    }

    /// # Safety
    ///
    /// The caller has said that the array has `len` items.
    pub(crate) unsafe fn list(&self, len: usize) -> Result<Vec<T>> {
        // SAFETY: each index is below the length.
        (0..len).map(|index| unsafe { self.at(index) }).collect()
    }

    /// # Safety
    ///
    /// The function's other arguments say that this is the value's type.
    pub(crate) unsafe fn cast<U>(&self) -> In<U> {
        In(self.0.cast())
    }

    /// For a parameter that is an integer in a pointer's place.
    pub(crate) fn address(&self) -> usize {
        self.0.addr()
    }
}

impl In<In<u8>> {
    /// A list of addresses for the caller to read, and perhaps to pass back while it lasts.
    pub(crate) fn lend(list: &[usize]) -> Self {
        Self(list.as_ptr().cast())
    }
}

/// A string that ends with a NUL.
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    pub(crate) fn get(&self) -> Result<&CStr> {
        // SAFETY: the caller gave it, and it is not null.
        valid(!self.0.is_null()).map(|()| unsafe { CStr::from_ptr(self.0) })
    }
}

/// A derive would ask the same of `T`.
macro_rules! copyable {
    ($($name:ident),*) => {$(
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}
    )*};
}
pub(crate) use copyable;

copyable!(In, Out);
