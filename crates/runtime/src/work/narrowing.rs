//! Work that touches only some bytes of its buffers: a copy of rows, or kernels with a promise.

use super::{Op, Untouched};
use crate::context::Context;
use crate::order::{ByteSet, Extent, Footprint, Use};
use crate::storage::Storage;
use crate::tensor::Tensor;
use gangway_core::{Access, Capability, Region, Result};
use rustc_hash::FxHashSet;

/// How the uses of one piece of work are smaller than its buffers.
#[derive(Default)]
pub(super) struct Narrowing {
    /// Each with the position of its use.
    footprints: Vec<(usize, Footprint)>,
    /// The promise, as the backend is told of it.
    pub(super) untouched: Vec<Region>,
}

impl Op<'_, &Tensor> {
    #[inline]
    pub(super) fn promise(&self) -> Option<&Untouched> {
        match self {
            Self::Launch { extras: Some(extras), .. } => extras.untouched.as_ref(),
            Self::Replay(replay) => replay.untouched,
            _ => None,
        }
    }

    #[inline]
    pub(super) fn may_narrow(&self) -> bool {
        matches!(self, Self::CopyRows(_)) || self.promise().is_some()
    }
}

impl Narrowing {
    /// `op`'s tensors are of `context`.
    #[inline(never)]
    pub(super) fn of(op: &Op<'_, &Tensor>, context: &Context) -> Result<Box<Self>> {
        let mut this = Box::<Self>::default();
        // A backend that cannot be told of a promise may touch the whole of a kernel's buffers.
        match (op, op.promise().filter(|_| context.supports(Capability::UntouchedRanges))) {
            (Op::CopyRows(copy), _) => {
                for (position, access) in [Access::Write, Access::Read].into_iter().enumerate() {
                    let bytes = copy.rows.bytes(access, copy.ends.end(access).offset);
                    this.footprints.push((position, Footprint::of(bytes, access)));
                }
            }
            // Nor can it be told of one for foreign work that is called afresh.
            (Op::Replay(replay), _) if replay.calls_user() => {}
            (Op::Replay(replay), Some(promise)) => {
                for (position, bound) in replay.tape.bindings.all_bound().enumerate() {
                    if let Some(spared) = promise.within(&bound.storage) {
                        this.footprints
                            .push((position, replay.tape.footprint_without(bound, spared)));
                        this.spare(&bound.storage, spared)?;
                    }
                }
            }
            (_, Some(promise)) => {
                let mut told = FxHashSet::default();
                for (position, (tensor, access)) in op.buffers().into_iter().enumerate() {
                    if let Some(spared) = promise.within(tensor.storage()) {
                        let bytes = spared.gaps_in(std::slice::from_ref(&tensor.bytes()));
                        this.footprints.push((position, Footprint::of(bytes, access)));
                        if told.insert(tensor.storage().id()) {
                            this.spare(tensor.storage(), spared)?;
                        }
                    }
                }
            }
            (_, None) => {}
        }
        Ok(this)
    }

    fn spare(&mut self, storage: &Storage, bytes: &ByteSet) -> Result<()> {
        let whole = storage.region()?;
        self.untouched.extend(bytes.iter().map(|it| whole.part(it.start, it.len())));
        Ok(())
    }

    /// `uses` are those of the work's buffers, in order, or those of its replay.
    pub(super) fn apply<'a>(&'a self, uses: &mut [Use<'a>]) {
        for (position, footprint) in &self.footprints {
            uses[*position].extent = Extent::Scattered(footprint);
        }
    }
}
