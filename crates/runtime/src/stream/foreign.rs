//! Letting another library queue work on a Gangway stream.

use super::Stream;
use crate::tensor::Tensor;
use crate::work::{Argument, Arguments, Foreign, ForeignBody, ForeignCall, ForeignResult, Op};
use gangway_core::{Access, Origin, Result};
use std::sync::Arc;

impl Stream {
    /// Lets another library, such as cuBLAS, queue work on this stream, ordered like any other.
    ///
    /// `uses` declares the tensors and what is done to each. `body` finds the stream and their
    /// addresses in its [`ForeignCall`], and must take them from there every time: in a graph it is
    /// called again, with another stream, whenever a tensor is replaced, and at every replay on a
    /// backend that cannot capture it. Foreign work keeps its recorded order among itself, so it
    /// may share a library's workspace.
    ///
    /// An error or a panic in `body` comes back as a [`Callback`](gangway_core::ErrorKind::Callback) error, and the stream still
    /// works. Calls on this context from inside `body` are refused.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// # fn library_scale(_: *mut std::ffi::c_void, _: *mut f32, _: usize) {}
    /// let x = stream.upload([2], &[1.0_f32, 2.0])?;
    /// // SAFETY: the library queues one kernel on the given stream, over the declared tensor.
    /// unsafe {
    ///     stream.foreign("scale", &[(&x, gangway::Access::ReadWrite)], |call| {
    ///         let x = call.buffer(0)?;
    ///         library_scale(call.raw_stream()?.as_ptr(), x.kernel_address()?.as_ptr(), x.size().get());
    ///         Ok(())
    ///     })
    /// }?;
    /// # Ok::<(), gangway::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The work goes to the given stream alone. Of Gangway's memory it touches just the declared
    /// tensors, as declared, and any other memory that it uses outlives every run of it. Having
    /// `body` own that memory is not enough, as an eager call drops `body` when it returns. Of a whole
    /// [growable tensor](crate::GrowableTensor), it touches only the committed rows.
    #[track_caller]
    pub unsafe fn foreign(
        &self,
        name: &str,
        uses: &[(&Tensor, Access)],
        body: impl Fn(&ForeignCall<'_>) -> ForeignResult + Send + Sync + 'static,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.submit_foreign(name, uses, body, false) }
    }

    /// Like [`foreign`](Self::foreign), for work that may touch every element of its tensors, as a
    /// matrix product or a collective does. If a [growable tensor](crate::GrowableTensor) lacks some
    /// rows, the call or a replay fails with [`Uncommitted`](gangway_core::ErrorKind::Uncommitted).
    /// So use this one in a safe function that takes any tensor.
    ///
    /// # Safety
    ///
    /// That of [`foreign`](Self::foreign), but for what it says of growable tensors.
    #[track_caller]
    pub unsafe fn foreign_fully_committed(
        &self,
        name: &str,
        uses: &[(&Tensor, Access)],
        body: impl Fn(&ForeignCall<'_>) -> ForeignResult + Send + Sync + 'static,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the rest, and uncommitted rows are refused.
        unsafe { self.submit_foreign(name, uses, body, true) }
    }

    /// # Safety
    ///
    /// That of [`foreign`](Self::foreign). Work that `touches_all` never meets uncommitted rows.
    #[track_caller]
    unsafe fn submit_foreign(
        &self,
        name: &str,
        uses: &[(&Tensor, Access)],
        body: impl Fn(&ForeignCall<'_>) -> ForeignResult + Send + Sync + 'static,
        touches_all: bool,
    ) -> Result<()> {
        let mut args = Arguments::new();
        for &(tensor, access) in uses {
            let usable = tensor.check_usable(self.context(), access);
            usable.map_err(|error| error.context(format_args!("`{name}`")))?;
            args.push(Argument::tensor(tensor, access, tensor.dtype().alignment().get()));
        }
        let places = uses.iter().map(|(tensor, _)| tensor.place()).collect();
        let body = ForeignBody::Closure { queue: Box::new(body), places };
        let work = Arc::new(Foreign { name: name.into(), touches_all, body });
        // SAFETY: the caller vouches for what the work touches.
        unsafe {
            self.0.submit(&Op::Foreign { work, args: args[..].into() }, None, Origin::caller())
        }
    }
}
