//! The host's access to a tensor's elements.

use super::Tensor;
use crate::context::Effect;
use crate::driver::ForkSafe;
use crate::storage::HostAccess;
use gangway_core::{Access, Element, Origin, Result};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;

/// The elements of a host tensor, borrowed in place.
///
/// While it lives, anything that would write those elements is refused. Without
/// [coherent](gangway_core::Capability::CoherentHostMemory) host memory, that goes for the whole storage.
pub struct ReadGuard<'a, T>(Borrowed<'a, T>);

/// The elements of a host tensor, borrowed in place for writing.
///
/// While it lives, any other use of those elements is refused. Without
/// [coherent](gangway_core::Capability::CoherentHostMemory) host memory, that goes for the whole storage.
pub struct WriteGuard<'a, T>(Borrowed<'a, T>);

/// It holds a pointer and no slice, as a slice would have to stay valid until after the access ends.
struct Borrowed<'a, T> {
    /// `None` if there are no elements.
    access: Option<ForkSafe<HostAccess<'a>>>,
    len: usize,
    element: PhantomData<T>,
}

impl<T> Borrowed<'_, T> {
    fn elements(&self) -> *mut [T] {
        let start = self.access.as_ref().map_or(ptr::dangling_mut(), |it| it.address.as_ptr());
        ptr::slice_from_raw_parts_mut(start, self.len)
    }
}

impl Tensor {
    /// Borrows a host tensor's elements, after waiting for the work that writes them.
    #[track_caller]
    pub fn read<T: Element>(&self) -> Result<ReadGuard<'_, T>> {
        self.check_dtype::<T>()?;
        self.check_may_block("read")?;
        self.borrow(Origin::caller())
    }

    /// Like [`read`](Self::read), as bytes, for any element type.
    #[track_caller]
    pub fn read_bytes(&self) -> Result<ReadGuard<'_, u8>> {
        self.check_may_block("read_bytes")?;
        self.borrow(Origin::caller())
    }

    /// Borrows a host tensor's elements for writing, after waiting for the work that uses them.
    #[track_caller]
    pub fn write<T: Element>(&self) -> Result<WriteGuard<'_, T>> {
        self.check_dtype::<T>()?;
        self.borrow_mut(Access::ReadWrite, Origin::caller())
    }

    /// Like [`write`](Self::write), as bytes, for any element type.
    #[track_caller]
    pub fn write_bytes(&self) -> Result<WriteGuard<'_, u8>> {
        self.borrow_mut(Access::ReadWrite, Origin::caller())
    }

    pub(crate) fn check_may_block(&self, call: &str) -> Result<()> {
        let Some(context) = self.context() else { return Ok(()) };
        context.driver().check()?;
        // Where both checks fail, this one gives the better reason, and the same in every mode.
        self.storage().usage.lock().check_contents(Access::Read)?;
        context.check(call, Effect::Blocks)
    }

    /// Sets all of a host tensor's bytes.
    pub(crate) fn overwrite(&self, bytes: &[u8], origin: Origin) -> Result<()> {
        self.borrow_mut(Access::Write, origin)?.copy_from_slice(bytes);
        Ok(())
    }

    /// `T` is the element type, or `u8`.
    pub(crate) fn borrow<T: Element>(&self, origin: Origin) -> Result<ReadGuard<'_, T>> {
        self.borrowed(Access::Read, origin).map(ReadGuard)
    }

    /// `T` is the element type, or `u8`. With either `access`, bytes that are not written keep their
    /// values, in this view and in the rest of its storage.
    pub(crate) fn borrow_mut<T: Element>(
        &self,
        access: Access,
        origin: Origin,
    ) -> Result<WriteGuard<'_, T>> {
        self.borrowed(access, origin).map(WriteGuard)
    }

    fn borrowed<T>(&self, access: Access, origin: Origin) -> Result<Borrowed<'_, T>> {
        let access = match self.is_empty() && self.storage().is_host() {
            true => None,
            false => Some(HostAccess::new(self.storage(), self.bytes(), access, origin)?),
        };
        Ok(Borrowed { access, len: self.byte_len / size_of::<T>(), element: PhantomData })
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: a tensor is initialised and aligned for its type, any bytes are a `T`, and the
        // access keeps all other writers away.
        unsafe { &*self.0.elements() }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: a tensor is initialised and aligned for its type, any bytes are a `T`, and the
        // access keeps all other writers away.
        unsafe { &*self.0.elements() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and this access keeps readers away too.
        unsafe { &mut *self.0.elements() }
    }
}

impl<T: fmt::Debug> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
