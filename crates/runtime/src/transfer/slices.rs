//! Transfers between tensors and ordinary slices.

use super::{SourceIndex, Staging, Upload};
use crate::context::Effect;
use crate::pool::{PoolKind, Reuse};
use crate::storage::Place;
use crate::stream::{Event, Stream};
use crate::tensor::{Shape, Tensor, zeroed_vec};
use gangway_core::{Access, Element, ErrorKind, Origin, Result};
use std::marker::PhantomData;
use std::pin::Pin;

/// Up to this size an upload takes one pinned buffer, and waits only if its stream's backlog is full.
pub(super) const SMALL_UPLOAD: usize = 2 << 20;
/// Shared slots start and end more slowly, above all on a busy host. A shorter upload does not win
/// that back.
const SHORTEST_SHARED_UPLOAD: usize = 512 << 20;

impl Stream {
    /// A new device tensor that holds `values`. They can be reused as soon as the call returns.
    ///
    /// A capture takes a snapshot of them, which every replay uploads again.
    #[track_caller]
    pub fn upload<T: Element>(&self, shape: impl Into<Shape>, values: &[T]) -> Result<Tensor> {
        let tensor = self.empty(shape, T::DTYPE)?;
        self.upload_into(&tensor, values)?;
        Ok(tensor)
    }

    /// Like [`upload`](Self::upload), into a tensor in any place.
    #[track_caller]
    pub fn upload_into<T: Element>(&self, tensor: &Tensor, values: &[T]) -> Result<()> {
        tensor.check_dtype::<T>()?;
        tensor.shape().check_count(values.len())?;
        self.write(tensor, bytemuck::cast_slice(values), Origin::caller())
    }

    /// Starts copying a tensor to the host, and returns without waiting. The result holds the
    /// values as they are at this point of the stream.
    #[track_caller]
    pub fn download<T: Element>(&self, tensor: &Tensor) -> Result<Download<T>> {
        tensor.check_dtype::<T>()?;
        tensor.check_may_block("download")?;
        self.check_not_capturing("download", "copy into a pinned tensor")?;
        let pinned = self.context().empty_like(Place::Pinned, tensor)?;
        self.copy(&pinned, tensor)?;
        Ok(Download { pinned, event: self.record_event()?, element: PhantomData })
    }

    /// Sets all of a tensor's bytes, in this stream's order if the tensor is of its context.
    pub(super) fn write(&self, tensor: &Tensor, bytes: &[u8], origin: Origin) -> Result<()> {
        let context = self.context();
        if bytes.is_empty() {
            return context.driver().check();
        }
        let capturing = self.is_capturing();
        if capturing {
            tensor.check_reachable(context).map_err(|error| error.context("a captured upload"))?;
        } else {
            context.check("upload", Effect::RunsEagerly)?;
            self.0.check_not_from_a_body("upload", &[(tensor, Access::Write)])?;
            if tensor.storage().is_host() {
                return tensor.overwrite(bytes, origin);
            }
        }
        if capturing || (bytes.len() <= SMALL_UPLOAD && tensor.context() == Some(context)) {
            let (shape, dtype) = (tensor.shape().clone(), tensor.dtype());
            if !capturing {
                self.0.wait_for_backlog(bytes.len())?;
            }
            match context.allocate(PoolKind::PINNED, shape, dtype, Reuse::Idle, origin) {
                // The ring needs less pinned memory.
                Err(error) if error.kind() == ErrorKind::OutOfMemory && !capturing => {}
                pinned => {
                    let pinned = pinned?;
                    pinned.overwrite(bytes, origin)?;
                    self.copy_direct(tensor, &pinned, origin)?;
                    if !capturing {
                        self.0.add_to_backlog(bytes.len());
                    }
                    return Ok(());
                }
            }
        }
        let uploads = [Upload::new(SourceIndex(0), 0, [tensor.clone()])];
        let may_share_slots = bytes.len() >= SHORTEST_SHARED_UPLOAD;
        let staging = Staging { may_share_slots, ..Staging::DEFAULT };
        let uploading =
            staging.start_leasing(&uploads, |it| it.used(Access::Write), None, origin)?;
        uploading.run(|uploader| {
            while let Some(mut slot) = uploader.next_slot()? {
                let (start, part) = (slot.wants.1 as usize, slot.bytes());
                part.copy_from_slice(&bytes[start..][..part.len()]);
                slot.send()?;
            }
            Ok(())
        })
    }
}

impl Tensor {
    /// A copy of the elements, from any place, after waiting for the work that writes them.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_dtype::<T>()?;
        self.copy_out("to_vec", Origin::caller())
    }

    /// Like [`to_vec`](Self::to_vec), as bytes, for any element type.
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.copy_out("to_bytes", Origin::caller())
    }

    /// Like [`to_vec`](Self::to_vec), into a slice of the same length.
    #[track_caller]
    pub fn copy_to_slice<T: Element>(&self, out: &mut [T]) -> Result<()> {
        self.check_dtype::<T>()?;
        self.shape().check_count(out.len())?;
        self.check_may_block("copy_to_slice")?;
        self.read_into(bytemuck::cast_slice_mut(out), Origin::caller())
    }

    fn copy_out<T: Element>(&self, call: &str, origin: Origin) -> Result<Vec<T>> {
        self.check_may_block(call)?;
        let mut out = zeroed_vec(self.byte_len / size_of::<T>())?;
        self.read_into(bytemuck::cast_slice_mut(&mut out), origin)?;
        Ok(out)
    }

    pub(super) fn read_into(&self, out: &mut [u8], origin: Origin) -> Result<()> {
        match self.context() {
            _ if out.is_empty() => {}
            Some(context) if !self.storage().is_host() => self.download(context, out, origin)?,
            _ => out.copy_from_slice(&self.borrow(origin)?),
        }
        Ok(())
    }
}

/// A copy to the host that is under way. Await it, or [`wait`](Self::wait). It can be dropped at
/// any time.
///
/// ```
/// # let ctx = gangway::open("sim")?;
/// # let stream = ctx.stream()?;
/// let x = stream.upload([2], &[1, 2])?;
/// let before = stream.download::<i32>(&x)?;
/// stream.zero(&x)?;
/// assert_eq!(before.wait()?, [1, 2]);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the values are lost unless it is awaited or waited for"]
pub struct Download<T> {
    pinned: Tensor,
    event: Event,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> Download<T> {
    /// Blocks until the values are here.
    #[track_caller]
    pub fn wait(self) -> Result<Vec<T>> {
        self.pinned.to_vec()
    }
}

impl<T: Element> IntoFuture for Download<T> {
    type Output = Result<Vec<T>>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            self.event.await?;
            self.pinned.to_vec()
        })
    }
}
