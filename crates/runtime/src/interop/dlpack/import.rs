//! A DLPack struct as a tensor.

use super::{Dlpack, Form, invalid, types};
use crate::interop::stream::canonical_stream;
use crate::refuse;
use crate::stream::Stream;
use crate::tensor::{HostLoan, HostMemory, Rejected, Shape, Tensor, wrap};
use dlpark::DlpackFlags;
use dlpark::ffi::DLDevice;
use gangway_core::{Access, DType, DeviceAddress, HostAddress, RawHandle, Result};

/// What a struct describes, once it is known that a tensor can hold it.
struct Layout {
    data: *const u8,
    device: DLDevice,
    shape: Shape,
    dtype: DType,
    access: Access,
}

impl Stream {
    /// Another library's tensor, with no copy. Device memory is [adopted](Self::adopt_memory) on
    /// this stream, and host memory becomes a pageable tensor.
    ///
    /// What a tensor cannot hold is refused by name, and handed back: strides that are not
    /// contiguous and row-major, vector or padded elements, an unknown type, another device.
    /// Pairs of 4-bit floats, as PyTorch has them, become `F4` with the last dimension doubled.
    ///
    /// # Safety
    ///
    /// For device memory, that of [`adopt_memory`](Self::adopt_memory): Python's `__dlpack__` sees
    /// to the ordering when it is given [this stream](Self::dlpack_stream). Host memory is ready now,
    /// and while the tensor lives no one else writes it, nor reads it unless it is read-only.
    pub unsafe fn import_dlpack(&self, dlpack: Dlpack) -> Result<Tensor, Rejected<Dlpack>> {
        let checked =
            dlpack.layout().and_then(|layout| self.check_device(layout.device).map(|()| layout));
        match checked {
            Err(error) => Err(Rejected { error, value: dlpack }),
            Ok(layout) if types::is_host(layout.device) => wrap(OnHost(dlpack), None, None)
                .map_err(|Rejected { error, value }| Rejected { error, value: value.0 }),
            Ok(Layout { data, shape, dtype, access, .. }) => {
                let address = DeviceAddress::new(data.addr() as u64);
                // SAFETY: the caller's contract, and the struct keeps the memory until it is deleted.
                unsafe { self.adopt_memory(address, shape, dtype, access, dlpack) }
            }
        }
    }

    /// The handle whose address to pass as `stream` to a Python tensor's `__dlpack__`, so that the
    /// tensor is ready on this stream.
    ///
    /// It is the [raw stream](Self::raw_stream), except that the protocol calls the default stream 1
    /// on CUDA and 0 on ROCm, and forbids the other of the two. A number that a consumer passes to
    /// your own `__dlpack__` can be [adopted](crate::Context::adopt_stream) as it is, except -1,
    /// which names no stream, and 2, which names another stream on each thread.
    pub fn dlpack_stream(&self) -> Result<RawHandle> {
        let number = canonical_stream(self.context(), self.raw_stream()?);
        Ok(RawHandle::new(std::ptr::with_exposed_provenance_mut::<()>(number)))
    }

    fn check_device(&self, device: DLDevice) -> Result<()> {
        let info = self.context().info();
        if !types::is_host(device) && device != types::device(info) {
            refuse!(
                WrongPlace,
                "the DLPack tensor is on {}, not {info}",
                types::device_name(device)
            );
        }
        Ok(())
    }
}

impl Dlpack {
    fn layout(&self) -> Result<Layout> {
        let (tensor, flags) = match &self.0 {
            Form::Versioned(managed) => (managed.validate(), managed.flags()),
            Form::Legacy(managed) => (managed.validate(), managed.flags()),
        };
        let tensor = tensor.map_err(invalid)?;
        let (dtype, lanes) = (types::dtype(tensor.dtype())?, tensor.dtype().lanes);
        if dtype.bits() < 8 && flags.contains(DlpackFlags::IS_SUBBYTE_TYPE_PADDED) {
            refuse!(WrongType, "a tensor holds {dtype} packed, and these elements are padded");
        }
        let dims = tensor.shape().iter().map(|&dim| usize::try_from(dim));
        let given = Shape::from(dims.collect::<Result<Vec<_>, _>>().map_err(invalid)?);
        let shape = types::in_elements(&given, lanes)?;
        let is_empty = shape.byte_len(dtype)? == 0;
        if let Some(strides) =
            tensor.strides().filter(|strides| !is_empty && !is_row_major(&given, strides))
        {
            refuse!(
                WrongShape,
                "strides {strides:?} of shape {given} are not contiguous and row-major"
            );
        }
        let start = tensor.data_ptr().cast::<u8>();
        if start.is_null() && !is_empty {
            return Err(invalid("its data pointer is null"));
        }
        let data = start.wrapping_add(usize::try_from(tensor.byte_offset()).map_err(invalid)?);
        let access =
            if flags.contains(DlpackFlags::READ_ONLY) { Access::Read } else { Access::ReadWrite };
        Ok(Layout { data, device: tensor.device(), shape, dtype, access })
    }
}

/// Producers give a dimension of one element any stride, as it is never stepped along.
fn is_row_major(shape: &Shape, strides: &[i64]) -> bool {
    let mut inner = 1;
    shape.dims().iter().zip(strides).rev().all(|(&dim, &stride)| {
        let fits = dim == 1 || usize::try_from(stride) == Ok(inner);
        inner *= dim;
        fits
    })
}

struct OnHost(Dlpack);

// SAFETY: it is made only in `import_dlpack`, whose caller promises the same.
unsafe impl HostMemory for OnHost {
    fn lend(&mut self) -> Result<HostLoan> {
        let Layout { data, shape, dtype, access, .. } = self.0.layout()?;
        Ok(HostLoan::new(HostAddress::new(data), shape, dtype, access))
    }
}
