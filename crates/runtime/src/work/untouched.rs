//! The bytes that kernels promise to leave alone.

use super::block_list::Runs;
use crate::context::Context;
use crate::order::ByteSet;
use crate::storage::{SharedStorage, Storage, StorageId};
use crate::tensor::Tensor;
use gangway_core::Result;
use rustc_hash::FxHashMap;
use std::fmt;
use std::sync::Arc;

/// Parts of tensors that a kernel neither reads nor writes, though it is given them.
///
/// [`launch_with_untouched`](crate::Stream::launch_with_untouched) and
/// [`replay_with_untouched`](crate::Graph::replay_with_untouched) take it as a promise, and other
/// streams and the host can then use those parts meanwhile. It keeps its tensors alive.
#[derive(Clone, Default)]
pub struct Untouched(Arc<FxHashMap<StorageId, (SharedStorage, ByteSet)>>);

impl Untouched {
    /// No bytes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds these rows of `tensor`. They come in any order, and can repeat.
    pub fn rows(self, tensor: &Tensor, rows: &[usize]) -> Result<Self> {
        let ((count, row_len), runs) = (tensor.row_layout()?, Runs::of(rows)?);
        runs.check_within(count, "tensor")?;
        let with_bytes = 0..if row_len == 0 { 0 } else { runs.len() };
        let bytes = with_bytes.map(|run| runs.bytes(run, tensor.offset, row_len));
        Ok(self.with(tensor, &ByteSet::of_sorted(bytes)))
    }

    /// Adds all of `view`.
    #[must_use]
    pub fn tensor(self, view: &Tensor) -> Self {
        self.with(view, &ByteSet::from_iter([view.bytes()]))
    }

    fn with(mut self, tensor: &Tensor, bytes: &ByteSet) -> Self {
        if !bytes.is_empty() {
            let entry = Arc::make_mut(&mut self.0).entry(tensor.storage().id());
            let (_, known) =
                entry.or_insert_with(|| (tensor.storage().clone(), ByteSet::default()));
            *known = known.union(bytes);
        }
        self
    }

    pub(super) fn within(&self, storage: &Storage) -> Option<&ByteSet> {
        self.0.get(&storage.id()).map(|(_, bytes)| bytes)
    }

    /// Fails if it names memory that no kernel of `context` can be given, which is a mistake.
    pub(crate) fn check_reachable(&self, context: &Context) -> Result<()> {
        let check = |(storage, _): &(SharedStorage, _)| {
            Tensor::flat(storage.clone()).check_reachable(context)
        };
        self.0.values().try_for_each(check).map_err(|error| error.context("the untouched rows"))
    }
}

impl fmt::Debug for Untouched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: usize = self.0.values().map(|(_, bytes)| bytes.len()).sum();
        f.debug_struct("Untouched")
            .field("storages", &self.0.len())
            .field("ranges", &ranges)
            .finish()
    }
}
