//! A tensor in another library's hands.

use crate::driver::ForkSafe;
use crate::order::Holder;
use crate::stream::Stream;
use crate::tensor::Tensor;
use crate::work::ForeignBuffer;
use gangway_core::{Access, Capability, Region, Result};

/// Another library's right to use a tensor on one stream. It keeps the memory alive.
///
/// While it lives, Gangway can still use the tensor's storage on that stream. A conflicting use on
/// another stream or by the host is refused. Drop it once the library has queued its last work,
/// which need not have finished: whatever uses the tensor or its memory next waits for that.
#[derive(Debug)]
#[must_use = "the loan ends when it is dropped"]
pub struct Loan(ForkSafe<Terms>);

#[derive(Debug)]
struct Terms {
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
        tensor.check_usable(context, access)?;
        let region = (!tensor.is_empty()).then(|| tensor.region()).transpose()?;
        if region.is_some() {
            let (used, stream) = (tensor.storage().used(access), self.0.index);
            let mut usage = used.usage.lock();
            usage.check(access, used.extent, Some(stream), None)?;
            usage.hold(Holder::Loan(stream), access);
            drop(usage);
            let ordered = context.tracker().admit(stream, std::slice::from_ref(&used), None, 0);
            let ordered =
                ordered.inspect_err(|_| used.usage.lock().unhold(Holder::Loan(stream), access));
            ordered?.finish(false);
        }
        let mut terms = Terms { tensor: tensor.clone(), stream: self.clone(), access, region };
        if region.is_some() {
            // It may have moved before the loan had it, and cannot now.
            terms.region = Some(tensor.region()?);
            if context.supports(Capability::DeviceAddresses) {
                // This lists the address, so that the memory is known if it is adopted back.
                tensor.listed_address(|_| ())?;
            }
        }
        Ok(Loan(ForkSafe::new(&**context.driver(), terms)))
    }
}

impl Loan {
    /// The tensor's memory.
    pub fn buffer(&self) -> ForeignBuffer<'_> {
        let Terms { tensor, stream, region, .. } = &*self.0;
        ForeignBuffer { context: stream.context(), region: *region, place: tensor.place() }
    }
}

impl Drop for Terms {
    fn drop(&mut self) {
        if self.region.is_some() {
            let (stream, mut usage) = (self.stream.0.index, self.tensor.storage().usage.lock());
            usage.add_unordered(self.access, self.stream.context().tracker().unseen_work(stream));
            usage.unhold(Holder::Loan(stream), self.access);
        }
    }
}
