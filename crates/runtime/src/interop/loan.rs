//! A tensor in another library's hands.

use crate::{ForeignBuffer, Stream, Tensor};
use gangway_core::{Access, Capability, Region, Result};

/// Another library's right to use a tensor on one stream. It keeps the memory alive.
///
/// While it lives, Gangway can still use the tensor's storage on that stream. A conflicting use on
/// another stream or by the host is refused. Drop it once the library has queued its last work,
/// which need not have finished: whatever uses the tensor or its memory next waits for that.
#[derive(Debug)]
#[must_use = "the loan ends when it is dropped"]
pub struct Loan {
    tensor: Tensor,
    stream: Stream,
    access: Access,
    /// `None` if the tensor is empty.
    region: Option<Region>,
}

impl Stream {
    /// Lends `tensor` to a library that queues work on [this stream](Self::raw_stream), which is
    /// first made to wait for the work that conflicts with `access`.
    ///
    /// ```
    /// # use gangway::{Access, DType};
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// let x = stream.zeros([4], DType::F32)?;
    /// let loan = stream.lend(&x, Access::ReadWrite)?;
    /// let (raw, address) = (stream.raw_stream()?, loan.buffer().kernel_address()?);
    /// // The other library queues its work here.
    /// assert!(x.to_vec::<f32>().is_err());
    /// drop(loan);
    /// x.to_vec::<f32>()?; // waits for that work
    /// # Ok::<(), gangway::Error>(())
    /// ```
    pub fn lend(&self, tensor: &Tensor, access: Access) -> Result<Loan> {
        let context = self.context();
        self.check_eager("lend")?;
        tensor.check_reachable(context)?;
        tensor.storage.check_writable(access)?;
        let region = (!tensor.is_empty()).then(|| tensor.region()).transpose()?;
        if region.is_some() {
            if context.supports(Capability::DeviceAddresses) {
                // This lists the address, so that the memory is known if it is adopted back.
                tensor.kernel_address()?;
            }
            context.0.order.begin_loan(self.index(), &tensor.storage, access)?;
        }
        Ok(Loan { tensor: tensor.clone(), stream: self.clone(), access, region })
    }
}

impl Loan {
    /// The tensor's memory.
    pub fn buffer(&self) -> ForeignBuffer<'_> {
        let (context, place) = (self.stream.context(), self.tensor.place());
        ForeignBuffer { context, region: self.region, place }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let shared = &self.stream.context().0;
        if self.region.is_some() && !shared.driver.is_forked() {
            shared.order.end_loan(self.stream.index(), &self.tensor.storage, self.access);
        }
    }
}
