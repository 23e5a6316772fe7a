//! Which bytes of a storage the backend has given to the host.

use super::Storage;
use crate::context::Context;
use crate::order::{Extent, Holder};
use gangway_core::{Access, Capability, Origin, Region, Result};
use smallvec::SmallVec;
use std::ops::Range;

/// The backend's open accesses to one storage, in the order of their ranges.
#[derive(Default)]
pub(super) struct Mapping(SmallVec<[Open; 1]>);

struct Open {
    bytes: Range<usize>,
    access: Access,
    /// How many guards rely on it. With none, the backend has failed to end it.
    guards: usize,
}

/// What a backend allows of host accesses to one allocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    /// One at a time, which takes all of it.
    None,
    /// Any that share no byte. A reader then relies on the open accesses that it overlaps, and so
    /// keeps all their bytes: ending one to begin a smaller would leave it uncovered meanwhile.
    Disjoint,
    /// Also reads that overlap.
    OverlappingReads,
}

impl Sharing {
    pub(super) fn of(context: &Context) -> Self {
        match context.supports(Capability::CoherentHostMemory) {
            false => Self::None,
            true if context.supports(Capability::OverlappingHostReads) => Self::OverlappingReads,
            true => Self::Disjoint,
        }
    }
}

impl Mapping {
    /// The positions of the accesses that a guard on `bytes` relies on, or where the first would be.
    fn serving(&self, bytes: &Range<usize>, sharing: Sharing) -> Range<usize> {
        if sharing == Sharing::OverlappingReads {
            let key = |range: &Range<usize>| (range.start, range.end);
            let found = self.0.binary_search_by_key(&key(bytes), |open| key(&open.bytes));
            return found.map_or_else(|at| at..at, |at| at..at + 1);
        }
        let first = self.0.partition_point(|open| open.bytes.end <= bytes.start);
        first..self.0.partition_point(|open| open.bytes.start < bytes.end)
    }
}

impl Storage {
    /// Has the backend give `bytes` of this storage's `region` to the host, for one more guard.
    ///
    /// # Safety
    ///
    /// The guard holds the bytes, and the work that conflicts has finished. They are the whole
    /// storage unless host memory is coherent.
    pub(super) unsafe fn map(
        &self,
        context: &Context,
        region: Region,
        bytes: &Range<usize>,
        access: Access,
        origin: Origin,
    ) -> Result<()> {
        let (sharing, mut lock) = (Sharing::of(context), self.mapping.lock());
        let mapping = lock.get_or_insert_default();
        let (mut index, mut next) = (mapping.serving(bytes, sharing).start, bytes.start);
        while next < bytes.end {
            let is_ahead = index < mapping.serving(bytes, sharing).end;
            let gap = next..if is_ahead { mapping.0[index].bytes.start } else { bytes.end };
            if !gap.is_empty() {
                let part = region.part(gap.start, gap.len());
                // SAFETY: the caller's contract. No open access overlaps the gap unless the backend
                // allows that, and storages share an allocation only where memory is coherent.
                let begun = context.driver().call(|backend| unsafe {
                    backend.host().begin_host_access(part, access, origin)
                });
                if begun.is_err() && next > bytes.start {
                    self.leave(mapping, &(bytes.start..next), sharing);
                }
                begun?;
                if let Some(extent) = self.kept_by(&gap, access, sharing) {
                    self.usage.lock().hold_bytes(Holder::Guard, access, extent);
                }
                mapping.0.insert(index, Open { bytes: gap, access, guards: 0 });
            }
            mapping.0[index].guards += 1;
            (next, index) = (mapping.0[index].bytes.end, index + 1);
        }
        Ok(())
    }

    /// The hold of an access that can outlast the guard that began it, and have bytes of no guard.
    fn kept_by(
        &self,
        bytes: &Range<usize>,
        access: Access,
        sharing: Sharing,
    ) -> Option<Extent<'_>> {
        (sharing == Sharing::Disjoint && !access.writes())
            .then(|| Extent::of(bytes.clone(), self.len))
    }

    /// Undoes one [`map`](Self::map).
    pub(super) fn unmap(&self, context: &Context, bytes: &Range<usize>) {
        self.leave(self.mapping.lock().get_or_insert_default(), bytes, Sharing::of(context));
    }

    fn leave(&self, mapping: &mut Mapping, bytes: &Range<usize>, sharing: Sharing) {
        let has_ended = |open: &mut Open| {
            open.guards -= 1;
            if open.guards > 0 {
                return false;
            }
            let has_ended = self.end_access(open);
            match (has_ended, self.kept_by(&open.bytes, open.access, sharing)) {
                (false, _) => self.usage.lock().stuck = true,
                (true, Some(it)) => self.usage.lock().unhold_bytes(Holder::Guard, open.access, it),
                (true, None) => {}
            }
            has_ended
        };
        for index in mapping.serving(bytes, sharing).rev() {
            if has_ended(&mut mapping.0[index]) {
                mapping.0.remove(index);
            }
        }
    }

    /// Ends the accesses that forgotten guards or failures left open. Returns whether the device has
    /// all of the memory.
    #[inline(never)]
    pub(super) fn close_mapping(&mut self) -> bool {
        let mut mapping = self.mapping.get_mut().take().unwrap_or_default();
        mapping.0.retain(|open| !self.end_access(open));
        **self.mapping.get_mut() = (!mapping.0.is_empty()).then_some(mapping);
        self.mapping.get_mut().is_none()
    }

    /// Returns whether the backend has taken the bytes back.
    fn end_access(&self, open: &Open) -> bool {
        let (Some(context), Some(region)) = (&self.context, self.placed_region()) else {
            return true;
        };
        let (part, access) = (region.part(open.bytes.start, open.bytes.len()), open.access);
        // SAFETY: this access is open, and no one is relying on it any more.
        let end =
            || context.driver().release(|b| unsafe { b.host().end_host_access(part, access) });
        end() || end()
    }
}
