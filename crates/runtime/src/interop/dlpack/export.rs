//! A tensor as a DLPack struct.

use super::{Dlpack, DlpackAbi, Form, invalid, types};
use crate::refuse;
use crate::storage::HostAccess;
use crate::stream::Stream;
use crate::tensor::Tensor;
use dlpark::ffi::DLDevice;
use dlpark::metadata::Dynamic;
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use gangway_core::{Access, Origin, Result};
use std::ffi::c_void;

/// Memory that a consumer may use until `keeper` is dropped.
struct Offer {
    data: *mut c_void,
    device: DLDevice,
    keeper: Box<dyn Send>,
}

impl Stream {
    /// Offers `tensor` to another library, with no copy, until that calls the deleter.
    ///
    /// A device tensor is [lent](Self::lend) on this stream, which has to be the consumer's. A host
    /// tensor in any place goes as CPU memory, held as by a [guard](Tensor::read).
    ///
    /// `F4` goes in pairs, as PyTorch wants it, with the last dimension halved. If that is odd, it
    /// goes as single packed elements, which PyTorch refuses.
    #[track_caller]
    pub fn export_dlpack(&self, tensor: &Tensor, access: Access, abi: DlpackAbi) -> Result<Dlpack> {
        if abi == DlpackAbi::Legacy && !access.writes() {
            refuse!(ReadOnly, "DLPack's legacy struct cannot say that a tensor is read-only");
        }
        // DLPack has no write-only tensors.
        let access = if access.writes() { Access::ReadWrite } else { Access::Read };
        let offer = match tensor.storage().is_host() {
            true => offer_on_host(tensor, access, Origin::caller())?,
            false => {
                let loan = self.lend(tensor, access)?;
                // A consumer takes every element to be there.
                tensor.check_committed()?;
                let data = loan.buffer().kernel_address()?.as_ptr();
                Offer { data, device: types::device(self.context().info()), keeper: Box::new(loan) }
            }
        };
        Ok(Dlpack(match abi {
            DlpackAbi::Versioned => Form::Versioned(describe(tensor, access, offer)?),
            DlpackAbi::Legacy => Form::Legacy(describe(tensor, access, offer)?),
        }))
    }
}

fn offer_on_host(tensor: &Tensor, access: Access, origin: Origin) -> Result<Offer> {
    tensor.check_may_block("export_dlpack")?;
    if tensor.is_empty() {
        return Ok(Offer { data: std::ptr::null_mut(), device: types::HOST, keeper: Box::new(()) });
    }
    let storage = tensor.storage().clone();
    // SAFETY: the storage stays in place while its handle lives, and a tuple drops the access first.
    let lasting = unsafe { &*std::sync::Arc::as_ptr(&storage) };
    let held = HostAccess::holding(lasting, tensor.bytes(), 0..lasting.len, access, origin)?;
    let data = held.address.as_ptr();
    Ok(Offer { data, device: types::HOST, keeper: Box::new((held, storage)) })
}

fn describe<M: ManagedTensorBase>(
    tensor: &Tensor,
    access: Access,
    offer: Offer,
) -> Result<Managed<M>> {
    let (dtype, dims) = types::describe(tensor.dtype(), tensor.shape())?;
    let layout = Dynamic::compact(&dims[..]);
    let mut managed = layout.initialize_as::<M>(Box::new(offer.keeper)).map_err(invalid)?;
    managed.set_data(offer.data).set_device(offer.device).set_dtype(dtype);
    if !access.writes() {
        managed.set_flags(DlpackFlags::READ_ONLY).map_err(invalid)?;
    }
    // SAFETY: the description is the tensor's, whose memory the keeper holds with this access.
    Ok(unsafe { managed.finish() })
}
