//! Tensors whose rows get memory as they are needed.

use super::{Shape, Tensor};
use crate::context::{Context, Effect};
use crate::pool::{MemoryKind, PoolKind, Request, Reuse};
use crate::refuse;
use crate::storage::{Backing, Memory, Storage};
use gangway_core::{Access, Capability, DType, Origin, Result};
use std::ops::{Range, RangeBounds};

/// A device tensor with a large shape, whose rows have memory only while they are committed.
///
/// Committing and decommitting never move it, so views and graphs stay valid. Work on a view that has
/// uncommitted rows fails with [`Uncommitted`](gangway_core::ErrorKind::Uncommitted), in a replay too.
/// Only your own kernels and foreign work can be given the whole tensor as it is, and they must keep
/// to the committed rows. Clones are the same tensor.
///
/// ```
/// use gangway::{DType, ErrorKind};
///
/// let ctx = gangway::open("sim")?;
/// let stream = ctx.stream()?;
/// let cache = ctx.growable([100_000, 1024], DType::F32)?;
/// cache.commit(..8)?;
/// stream.zero(&cache.tensor().rows(..8)?)?;
/// assert_eq!(stream.zero(cache.tensor()).unwrap_err().kind(), ErrorKind::Uncommitted);
/// cache.decommit(2..6)?;
/// assert_eq!(cache.committed(), [0..2, 6..8]);
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GrowableTensor {
    tensor: Tensor,
    context: Context,
}

impl Context {
    /// Reserves addresses for `shape`, and commits none of its rows. With [virtual
    /// memory](Capability::VirtualMemory) the shape can be larger than the device's memory. Without
    /// it all the memory is allocated now. Rows must still be committed, so a program behaves alike
    /// on every backend.
    #[track_caller]
    pub fn growable(&self, shape: impl Into<Shape>, dtype: DType) -> Result<GrowableTensor> {
        let (shape, origin) = (shape.into(), Origin::caller());
        self.check("growable", Effect::Other)?;
        if shape.dims().is_empty() {
            refuse!(WrongShape, "a scalar tensor has no rows to commit");
        }
        let (len, kind) = (shape.byte_len(dtype)?, PoolKind::Device);
        shape.with_rows(1).byte_len(dtype).map_err(|it| it.context("a growable tensor's row"))?;
        let storage = if len > 0 && self.supports(Capability::VirtualMemory) {
            let pool = self.pool(MemoryKind::Device);
            let reservation = pool.reserve_shared(len, pool.page_size(), origin)?;
            // SAFETY: a storage keeps its memory until its work has finished, and leaks in a child.
            let block = unsafe { reservation.take(len, origin) }.expect("it is that long");
            let storage =
                Storage::new(Some(self), len, Backing::Pooled { kind, block: None }, None);
            storage.reside_in(block, true);
            storage
        } else {
            let request = Request { kind, len, reuse: Reuse::BehindAny, origin };
            let storage = Storage::allocate(self, request).map_err(|error| {
                error.context("with no virtual memory, a growable tensor is committed whole")
            })?;
            (len > 0).then(|| storage.settle(true)).transpose()?;
            storage
        };
        Ok(GrowableTensor { tensor: Tensor::whole(storage, shape, dtype), context: self.clone() })
    }
}

impl GrowableTensor {
    /// All of its rows, committed or not. The memory lasts as long as any view of this does.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// The runs of committed rows, in order. Rows that have no bytes always count as committed.
    pub fn committed(&self) -> Vec<Range<usize>> {
        let rows = self.tensor.shape().dims()[0];
        match self.tensor.storage().residence() {
            _ if self.context.driver().check_process().is_err() => Vec::new(),
            None => (rows > 0).then_some(0..rows).into_iter().collect(),
            Some(residence) => {
                let row = self.tensor.byte_len / rows;
                residence.committed().iter().map(|it| it.start / row..it.end / row).collect()
            }
        }
    }

    /// Makes `rows` usable. Those that were committed keep their contents, and the others count as
    /// never written. After an error no more rows are committed than before.
    ///
    /// It waits for no work unless memory is short, and can be called during a capture.
    #[track_caller]
    pub fn commit(&self, rows: impl RangeBounds<usize>) -> Result<()> {
        self.context.check("commit", Effect::Other)?;
        let bytes = self.tensor.rows(rows)?.bytes();
        let Some(residence) = self.tensor.storage().residence() else { return Ok(()) };
        let holdings = residence.holdings.lock();
        residence.status.lock().awake_region()?;
        if !bytes.is_empty() {
            if let Some(Memory::Virtual(block)) = &holdings.memory {
                block.commit(self.context.pool(MemoryKind::Device), &bytes, Origin::caller())?;
            }
            residence.status.lock().committed.insert(bytes);
        }
        Ok(())
    }

    /// Discards `rows`, and gives the driver each page that has no committed row left.
    ///
    /// It waits for the work that uses their pages, which includes any kernel that was given all
    /// of the tensor. It fails with [`InUse`](gangway_core::ErrorKind::InUse) while the tensor is
    /// lent or exported. After an error the rows are as they were.
    pub fn decommit(&self, rows: impl RangeBounds<usize>) -> Result<()> {
        let (context, storage) = (&self.context, self.tensor.storage());
        context.check("decommit", Effect::Blocks)?;
        let bytes = self.tensor.rows(rows)?.bytes();
        storage.check_awake()?;
        let Some(residence) = storage.residence().filter(|_| !bytes.is_empty()) else {
            return Ok(());
        };
        let pages = match &residence.holdings.lock().memory {
            Some(Memory::Virtual(block)) => block.pages_around(&bytes),
            _ => bytes.clone(),
        };
        let lease = context.tracker().lease(&[storage.used_in(pages, Access::Write)]);
        let _lease = lease.map_err(|error| error.context("`decommit`"))?;
        let holdings = residence.holdings.lock();
        storage.check_awake()?;
        context.change_memory(|| residence.status.lock().committed.remove(bytes.clone()));
        if let Some(Memory::Virtual(block)) = &holdings.memory {
            // SAFETY: the lease has waited for the work on these pages, and keeps more away.
            unsafe { block.decommit(&bytes) };
        }
        Ok(())
    }
}
