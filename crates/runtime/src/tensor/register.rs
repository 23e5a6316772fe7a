//! Page-locking the user's memory where it lies.

use super::{HostMemory, Tensor, wrap};
use crate::context::{Context, Effect};
use gangway_core::{Access, Capability, Error, ErrorKind, Result};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// Host memory that is page-locked for one context, and owned until that ends.
///
/// When the last handle on its [tensor](Self::tensor) is dropped, the work in flight is waited for,
/// the memory is unregistered, and only then is it dropped.
///
/// ```
/// # let ctx = gangway::open("sim")?;
/// # let stream = ctx.stream()?;
/// let registered = ctx.register(vec![1, 2, 3])?;
/// stream.add_assign(registered.tensor(), 10)?; // the kernel writes the `Vec` itself
/// assert_eq!(registered.into_inner()?, [11, 12, 13]);
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct Registration<M> {
    tensor: Tensor,
    memory: PhantomData<fn() -> M>,
}

/// An error, with the value that the failed call was given.
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct Rejected<T> {
    /// Why the call failed.
    pub error: Error,
    /// The value, unchanged.
    pub value: T,
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

/// Like `?` on `$result`, in a function that hands `$value` back with the error.
macro_rules! or_reject {
    ($result:expr, $value:expr) => {
        match $result {
            Ok(it) => it,
            Err(error) => return Err($crate::tensor::Rejected { error, value: $value }),
        }
    };
}
pub(crate) use or_reject;

impl Context {
    /// Page-locks `memory` so that copies and kernels use it directly, at the same host address.
    ///
    /// Any alignment will do, and two ranges may share a page. Ranges that share a byte are an
    /// [`ErrorKind::Overlap`], even on different contexts.
    pub fn register<M: HostMemory>(&self, memory: M) -> Result<Registration<M>, Rejected<M>> {
        or_reject!(self.check("register", Effect::Other), memory);
        or_reject!(self.require(Capability::HostRegistration, "registering host memory"), memory);
        wrap(memory, Some(self), Some(Access::ReadWrite)).map(Registration::new)
    }

    /// Like [`register`](Self::register), for memory that must not be written, such as a read-only
    /// file mapping.
    ///
    /// On a backend without [`Capability::ReadOnlyRegistration`] the tensor is
    /// [pageable](crate::Place::Pageable): copies from it are staged, and kernels cannot take it.
    pub fn register_read_only<M: HostMemory>(
        &self,
        memory: M,
    ) -> Result<Registration<M>, Rejected<M>> {
        or_reject!(self.check("register", Effect::Other), memory);
        let context = self.supports(Capability::ReadOnlyRegistration).then_some(self);
        wrap(memory, context, Some(Access::Read)).map(Registration::new)
    }
}

impl<M: HostMemory> Registration<M> {
    fn new(tensor: Tensor) -> Self {
        Self { tensor, memory: PhantomData }
    }

    /// The memory as a [mapped](crate::Place::Mapped) tensor. Its clones keep the registration alive.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// Waits for the work in flight, unregisters, and gives the memory back.
    ///
    /// Fails with [`ErrorKind::InUse`] while a clone, a view or a graph holds the tensor. If the
    /// driver fails to unregister, the memory is kept for good, as the device may still touch it.
    pub fn into_inner(self) -> Result<M, Rejected<Self>> {
        let may_wait = match self.tensor.context() {
            // After a fault nothing runs any more, and the user still gets the memory back.
            Some(context) if context.driver().has_faulted() => context.driver().check_process(),
            context => context.map_or(Ok(()), |it| it.check("into_inner", Effect::Blocks)),
        };
        or_reject!(may_wait, self);
        let Tensor { handle, shape, dtype, .. } = self.tensor;
        let (storage, kind, message) = match Arc::try_unwrap(handle.into_shared()) {
            Err(it) => (it, ErrorKind::InUse, "another tensor or a graph still holds this memory"),
            Ok(mut storage) => match storage.take_owner().and_then(|it| it.downcast().ok()) {
                Some(memory) => return Ok(*memory),
                None => (storage.into(), ErrorKind::Driver, "the driver would not unregister"),
            },
        };
        let value = Self::new(Tensor::whole(storage, shape, dtype));
        Err(Rejected { error: Error::new(kind, message), value })
    }
}

impl<M> fmt::Debug for Registration<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registration").field(&self.tensor).finish()
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("error", &self.error).finish_non_exhaustive()
    }
}
