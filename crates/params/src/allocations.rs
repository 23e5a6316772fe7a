//! What a load allocates, for callers that have an allocator of their own.

use crate::extents::Extents;
use crate::{Checkpoint, StoredTensor};
use gangway_core::{ByteSize, DType, Result, sort};
use gangway_runtime::{Shape, Tensor};

/// One block of memory that a load needs. Tied tensors share one, as do tensors that overlap in
/// their file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// Its size.
    pub size: ByteSize,
    /// The tensors in it, by rising offset. There is at least one.
    pub tensors: Vec<Placement>,
}

/// Where a tensor lies in its [`Allocation`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The tensor's name.
    pub name: String,
    /// Where it starts, which is a multiple of its type's alignment.
    pub offset: ByteSize,
    /// Its dimensions.
    pub shape: Shape,
    /// Its type once it is loaded.
    pub dtype: DType,
}

impl Placement {
    /// The tensor, as a view of the `memory` of its allocation.
    pub fn view(&self, memory: &Tensor) -> Result<Tensor> {
        memory.view_bytes(self.offset, &self.shape, self.dtype)
    }
}

impl Checkpoint {
    /// The blocks of memory that a load of it needs, in file order.
    ///
    /// To keep tied weights tied in another library's memory, allocate each block there, and
    /// [load into](crate::Loader::load_into) the [views](Placement::view) of it.
    pub fn allocations(&self) -> Vec<Allocation> {
        with_contents(self).into_iter().map(|(allocation, _)| allocation).collect()
    }
}

/// A checkpoint's allocations, each with what it is to hold.
pub(crate) fn with_contents(checkpoint: &Checkpoint) -> Vec<(Allocation, StoredTensor)> {
    let extents = Extents::of(checkpoint.iter().map(|(_, tensor)| tensor));
    let empty = |it: StoredTensor| (Allocation { size: it.size(), tensors: Vec::new() }, it);
    let mut all: Vec<_> = extents.contents().map(empty).collect();
    for ((name, _), (tensor, index, offset)) in checkpoint.iter().zip(extents.members()) {
        let (name, shape, dtype) = (name.clone(), tensor.shape().clone(), tensor.dtype());
        all[index].0.tensors.push(Placement { name, offset, shape, dtype });
    }
    for (allocation, _) in &mut all {
        sort::by_key(&mut allocation.tensors, |it| it.offset);
    }
    all
}
