//! Opaque names for what a backend owns.

use std::ffi::c_void;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        ///
        /// It is one word whose meaning the backend chooses: an index, a driver's handle or a
        /// pointer to the backend's own record. Making or copying one is harmless, as every use
        /// is `unsafe`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(usize);

        impl $name {
            /// Wraps a word.
            pub const fn from_word(word: usize) -> Self {
                Self(word)
            }

            /// The word inside.
            pub const fn word(self) -> usize {
                self.0
            }

            /// Wraps a pointer.
            pub fn from_ptr<T>(pointer: *mut T) -> Self {
                Self(pointer.expose_provenance())
            }

            /// The pointer that [`from_ptr`](Self::from_ptr) was given.
            pub fn as_ptr<T>(self) -> *mut T {
                std::ptr::with_exposed_provenance_mut(self.0)
            }
        }
    )*};
}

handles! {
    /// A queue of work that runs in order.
    StreamHandle,
    /// A point in a stream that can be waited for.
    EventHandle,
    /// One allocation of device memory, pinned memory or registered memory.
    MemoryHandle,
    /// A loaded kernel.
    KernelHandle,
    /// A loaded module.
    ModuleHandle,
    /// An instantiated graph.
    GraphHandle,
    /// An open device, as its [peers](crate::Peer) name it.
    DeviceHandle,
    /// Foreign work that the driver captured.
    ForeignHandle,
}

/// One of the driver's own objects, for handing to another library: a `CUstream` or a `cl_mem`, say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RawHandle(usize);

impl RawHandle {
    /// Wraps the driver's object.
    pub fn new<T>(pointer: *mut T) -> Self {
        Self(pointer.expose_provenance())
    }

    /// The driver's object, to be cast to its type.
    pub fn as_ptr(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}
