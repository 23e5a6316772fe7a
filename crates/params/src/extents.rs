//! Grouping stored tensors by the storage that they get.

use crate::StoredTensor;
use crate::stored::Contents;
use gangway_core::{ByteSize, Result};
use gangway_runtime::Tensor;
use std::collections::HashMap;

/// What `Spans` is for tensors in memory. Plain tensors that overlap in their file, being tied or
/// rows of one tensor, share an extent. So do gathered tensors that are made in the same way.
pub(crate) struct Extents<'a> {
    /// In the order of the shards and of the bytes in them, which makes for long reads.
    extents: Vec<Extent<'a>>,
    /// Each tensor, with its extent's index.
    members: Vec<(&'a StoredTensor, usize)>,
}

/// `len` bytes, which start where those of `first` do.
struct Extent<'a> {
    first: &'a StoredTensor,
    len: usize,
}

impl<'a> Extents<'a> {
    pub(crate) fn of(tensors: impl Iterator<Item = &'a StoredTensor>) -> Self {
        Self::group(tensors.map(|tensor| (tensor, 0)).collect())
    }

    fn group(mut members: Vec<(&'a StoredTensor, usize)>) -> Self {
        let mut in_file_order: Vec<_> = members.iter_mut().collect();
        in_file_order.sort_by_cached_key(|(tensor, _)| (tensor.position(), tensor.size()));
        let (mut extents, mut gathered) = (Vec::<Extent<'a>>::new(), HashMap::new());
        let mut last_plain = None;
        for &mut (tensor, ref mut index) in in_file_order {
            let (len, new) = (tensor.size().get(), extents.len());
            *index = match tensor.run() {
                None => *gathered.entry(Contents(tensor)).or_insert(new),
                Some(_) => {
                    let shared = last_plain.filter(|&last: &usize| extents[last].absorb(tensor));
                    *last_plain.insert(shared.unwrap_or(new))
                }
            };
            if *index == new {
                extents.push(Extent { first: tensor, len });
            }
        }
        Self { extents, members }
    }

    pub(crate) fn sizes(&self) -> impl ExactSizeIterator<Item = ByteSize> {
        self.extents.iter().map(|extent| ByteSize::new(extent.len))
    }

    /// What each extent is to hold.
    pub(crate) fn contents(&self) -> impl Iterator<Item = StoredTensor> {
        self.extents.iter().map(|&Extent { first, len }| match first.run() {
            Some(_) => first.run_of_bytes(len),
            None => first.clone(),
        })
    }

    /// The tensors, in the order given, each with its extent's index and its offset in that.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&'a StoredTensor, usize, ByteSize)> {
        self.members.iter().map(|&(tensor, index)| {
            let offset = tensor.position().1 - self.extents[index].first.position().1;
            (tensor, index, ByteSize::new(offset as usize))
        })
    }

    /// The tensors, in the order given, as views of `loaded`, which has a copy of each extent.
    pub(crate) fn rebuild(&self, loaded: &[Tensor]) -> Result<Vec<Tensor>> {
        let views = self.members();
        views.map(|(it, index, at)| loaded[index].view_bytes(at, it.shape(), it.dtype())).collect()
    }
}

impl Extent<'_> {
    /// Grows to hold a plain tensor that is later in file order, if that starts inside it and would
    /// be aligned there.
    fn absorb(&mut self, tensor: &StoredTensor) -> bool {
        let ((shard, start), (other_shard, other)) = (self.first.position(), tensor.position());
        let is_inside = shard == other_shard && other - start < self.len as u64;
        let offset = is_inside.then(|| (other - start) as usize);
        let offset = offset.filter(|it| it.is_multiple_of(tensor.dtype().alignment().get()));
        offset.inspect(|offset| self.len = self.len.max(offset + tensor.size().get())).is_some()
    }
}
