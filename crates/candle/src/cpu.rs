//! Loading into the vectors that candle's CPU tensors own.

use crate::dtype::storage_of;
use candle_core::{CpuStorage, Storage, WithDType};
use gangway::{Access, ByteSize, Checkpoint, Error, ErrorKind, HostAddress, HostLoan, HostMemory};
use gangway::{Loader, Result, StoredTensor, Tensor};
use std::alloc::{Layout, alloc_zeroed};

pub(crate) fn load(loader: &mut Loader<'_>, plan: &Checkpoint) -> Result<Vec<Storage>> {
    // Locals are dropped in reverse, so the targets go before the vectors that they point into.
    let mut storages = Vec::new();
    let mut targets = Vec::new();
    for (name, stored) in plan {
        let address;
        storages.push(Storage::Cpu(storage_of!(CpuStorage, stored.dtype(), {
            let mut values = zeroed(stored.size())?;
            address = HostAddress::new(values.as_mut_ptr());
            values
        })));
        targets.push((name, Tensor::from_host(Borrowed { address, stored: stored.clone() })?));
    }
    loader.load_into(plan, targets.iter().map(|(name, tensor)| (name, tensor)))?.require_match()?;
    drop(targets);
    Ok(storages)
}

/// The elements of one of [`load`]'s vectors, which is to hold `stored`.
struct Borrowed {
    address: HostAddress,
    stored: StoredTensor,
}

// SAFETY: only `load` makes one, of a zeroed vector of the tensor's size, in which any bytes are
// valid. It leaves the vector's elements alone until the tensor that owns this has been dropped.
unsafe impl HostMemory for Borrowed {
    fn lend(&mut self) -> Result<HostLoan> {
        Ok(HostLoan::new(self.address, self.stored.shape(), self.stored.dtype(), Access::ReadWrite))
    }
}

/// Like `vec![0; len]`, with an error where that would abort. That macro also writes every page of
/// a vector of half floats, where this leaves fresh pages for the loading threads to touch first.
fn zeroed<T: WithDType>(size: ByteSize) -> Result<Vec<T>> {
    let len = size.get().div_ceil(size_of::<T>());
    if len == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the layout is not empty.
    let start = Layout::array::<T>(len).map(|layout| unsafe { alloc_zeroed(layout) });
    let Some(start) = start.ok().filter(|it| !it.is_null()) else {
        let message = format!("out of pageable host memory: asked for {size}");
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    };
    // SAFETY: the global allocator gave this for `len` elements, and zero bytes are a valid value
    // of each number that candle stores.
    Ok(unsafe { Vec::from_raw_parts(start.cast(), len, len) })
}
