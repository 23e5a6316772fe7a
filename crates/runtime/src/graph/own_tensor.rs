//! The tensors that a graphed function's body makes, of which each call needs its own.

use super::program::Program;
use crate::pool::{PoolKind, Reuse};
use crate::storage::{Backing, SharedStorage, Storage, StorageId};
use crate::stream::Stream;
use crate::tensor::Tensor;
use crate::work::Home;
use gangway_core::{Access, DType, Origin, Result};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// All of one storage that the body made.
pub(super) struct OwnTensor {
    /// What the latest call used.
    pub(super) latest: Tensor,
    /// What was put in it outside the graph. No call runs on this tensor itself.
    contents: Option<Tensor>,
}

impl OwnTensor {
    /// The storages that each call needs afresh: those of the `returned` tensors that are the body's
    /// own, and its temporaries whose contents the graph overwrites. The caller has no other handles.
    ///
    /// `None` if one of them is memory that the body registered, adopted or took from a group,
    /// which only the body can provide again.
    pub(super) fn find(program: &Program, capture: u64, returned: &[Tensor]) -> Option<Vec<Self>> {
        let bindings = &program.tape.bindings;
        let mut candidates = FxHashMap::<StorageId, (&SharedStorage, usize)>::default();
        for tensor in returned.iter().filter(|tensor| tensor.name() == tensor.storage().id()) {
            candidates.entry(tensor.name()).or_insert((tensor.storage(), 0)).1 += 1;
        }
        for bound in bindings.all_bound().filter(|bound| bound.is_written()) {
            candidates.entry(bound.storage.id()).or_insert((&bound.storage, 0));
        }
        let mut own = Vec::new();
        for (id, (storage, times_returned)) in candidates {
            let bound = bindings.bound(Home::Storage(id));
            let (is_new, is_returned) = (storage.made_in == Some(capture), times_returned > 0);
            let is_kept =
                Arc::strong_count(storage) > times_returned + usize::from(bound.is_some());
            let is_read = bound.is_some_and(|it| it.views().any(|id| bindings[id].reads_input));
            let has_contents = !is_new || was_written(storage);
            // What the body keeps, and older memory whose values the graph reads, is its state.
            let is_own = match (is_new, is_returned) {
                (true, true) => !is_kept || storage.deferred().is_some(),
                (true, false) => !is_kept && has_contents,
                (false, true) => !is_kept && !is_read,
                (false, false) => false,
            };
            if !is_own || storage.check_writable(Access::Write).is_err() {
                continue;
            }
            let is_from_a_group = is_new && storage.residence().is_some();
            if storage.context.is_none() || (pool_of(storage).is_some() && !is_from_a_group) {
                let latest = Tensor::flat(storage.clone());
                own.push(Self { contents: has_contents.then(|| latest.clone()), latest });
            } else if is_new {
                return None;
            }
        }
        Some(own)
    }

    /// The tensor for the next call: the latest if no one else holds that, or else a new one.
    #[track_caller]
    pub(super) fn next(&self, stream: &Stream, is_in_graph: bool) -> Result<Tensor> {
        let Self { latest, contents } = self;
        let is_held = Arc::strong_count(latest.storage()) > 1 + usize::from(is_in_graph);
        // A group would take a later call's result along when it sleeps.
        let is_held = is_held || latest.storage().residence().is_some();
        let next = if is_held { like(latest, stream)? } else { latest.clone() };
        if let Some(contents) = contents {
            match next.storage().is_host() {
                true => next.overwrite(&contents.read_bytes()?, Origin::caller())?,
                false => stream.copy(&next, contents)?,
            }
        }
        Ok(next)
    }
}

fn pool_of(storage: &Storage) -> Option<PoolKind> {
    match storage.backing {
        _ if storage.is_growable() => None,
        Backing::Pooled { kind, .. } => Some(kind),
        Backing::Deferred(_) => Some(PoolKind::Device),
        _ => None,
    }
}

/// Whether anything has put values in `storage`. Only a pool's memory starts with none.
fn was_written(storage: &Storage) -> bool {
    pool_of(storage).is_none() || storage.usage.lock().was_written
}

/// A tensor with unspecified contents that is as long as `flat`, and from the same pool or pageable.
#[track_caller]
fn like(flat: &Tensor, stream: &Stream) -> Result<Tensor> {
    let shape = flat.shape().clone();
    match flat.context().zip(pool_of(flat.storage())) {
        Some((context, PoolKind::Device)) if context == stream.context() => {
            stream.empty(shape, DType::U8)
        }
        Some((context, kind)) => {
            context.allocate(kind, shape, DType::U8, Reuse::Idle, Origin::caller())
        }
        // Words keep it aligned for any element type.
        None => Ok(Tensor::zeros([flat.len().div_ceil(8)], DType::U64)?.byte_view(flat.bytes())),
    }
}
