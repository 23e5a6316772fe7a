//! Committing and decommitting pages, counted against the cap. The expandable pool and
//! [reservations](super::Reservation) both do it here.

use super::grow::Attempt;
use super::page_table::{Bytes, PageTable, total};
use super::segment::Segment;
use super::{Pool, State};
use gangway_core::{ErrorKind, Origin};
use std::sync::Arc;

/// Pages that their table no longer lists, and that the driver has yet to be told about.
pub(super) struct Unlisted(Arc<Segment>, Bytes);

impl State {
    /// Stops counting committed pages. The caller holds the `Paging` lock until it has
    /// [decommitted](decommit) them, so nobody commits them again before that.
    pub(super) fn unlist(&mut self, segment: &Arc<Segment>, run: Bytes, is_shed: bool) -> Unlisted {
        if let Some(table) = &segment.table {
            table.remove(run.clone(), is_shed);
            self.count_released(run.len(), table.count(std::slice::from_ref(&run)));
        }
        Unlisted(segment.clone(), run)
    }
}

impl Pool {
    /// Commits all the pages that `bytes` lack, or none. The caller owns those bytes, so their other
    /// pages stay. `then` is given how much was committed, in the step that counts it.
    pub(super) fn commit<T>(
        &self,
        (segment, table): (&Segment, &PageTable),
        bytes: Bytes,
        origin: Origin,
        then: impl FnOnce(&mut State, usize) -> T,
    ) -> Attempt<T> {
        let _paging = self.shared.paging.lock();
        let runs = table.missing(bytes);
        let size = total(&runs);
        if !self.shared.state.lock().promise(size, &self.cap) {
            return Ok(Err(None));
        }
        let _span = tracing::debug_span!("commit", bytes = size).entered();
        let committed = runs.iter().enumerate().try_for_each(|(done, run)| {
            // SAFETY: they are whole pages that are not committed, and the lock keeps others away.
            let call = |backend: &gangway_core::Backend| unsafe {
                backend.allocator().commit(segment.region(run), origin)
            };
            self.tracker.driver.call(call).inspect_err(|_| {
                // SAFETY: these were committed just now, and nobody has been told.
                runs[..done].iter().for_each(|run| unsafe { decommit_run(segment, run) });
            })
        });

        let mut state = self.shared.state.lock();
        state.promised -= size;
        match committed {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(Err(Some(error))),
            committed => committed?,
        }
        state.count_reserved(size, table.count(&runs));
        runs.into_iter().for_each(|run| table.add(run));
        Ok(Ok(then(&mut state, size)))
    }
}

/// Gives pages back to the driver, and returns how many bytes they are.
///
/// # Safety
///
/// No unfinished work uses them, and none is submitted until they are committed again.
pub(super) unsafe fn decommit(pages: Vec<Unlisted>) -> usize {
    // SAFETY: their table listed them as committed, and the caller promises the rest.
    pages.iter().for_each(|Unlisted(segment, run)| unsafe { decommit_run(segment, run) });
    pages.iter().map(|Unlisted(_, run)| run.len()).sum()
}

/// # Safety
///
/// `run` is whole committed pages that no unfinished work uses.
unsafe fn decommit_run(segment: &Segment, run: &Bytes) {
    // SAFETY: the two functions have one contract.
    segment.memory.driver().release(|it| unsafe { it.allocator().decommit(segment.region(run)) });
}
