//! Keeping a program in step with memory that sleeps, moves or is decommitted.

use super::program::Program;
use crate::unique_id;
use crate::work::ViewId;
use gangway_core::{Region, Result};

impl Program {
    /// Points the views at their memory as it is now, and fails if a run would find some missing.
    #[inline]
    pub(super) fn follow_memory(&mut self) -> Result<()> {
        if self.tape.epoch == Some(self.context.epoch()) { Ok(()) } else { self.check_every_view() }
    }

    /// Like [`follow_memory`](Self::follow_memory), before a change that may replace what is missing.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        _ = self.follow_memory();
    }

    /// Whether the native graph can take a change that was made since [`catch_up`](Self::catch_up):
    /// its old memory is still there, and so is all that it needs now.
    #[inline]
    pub(super) fn can_patch(&mut self) -> bool {
        self.located_in == Some(self.context.epoch()) && self.follow_memory().is_ok()
    }

    #[cold]
    fn check_every_view(&mut self) -> Result<()> {
        self.located_in = Some(self.context.epoch());
        let located_at = std::mem::replace(&mut self.located_at, unique_id());
        let (bindings, mut found) = (&self.tape.bindings, Ok(()));
        let mut moved = Vec::<(ViewId, Option<Region>)>::new();
        for bound in bindings.all_bound() {
            let Some(residence) = bound.storage.residence() else { continue };
            let status = residence.status.lock();
            let (whole, is_new) = (status.region, status.placed_at > located_at);
            found = found.and_then(|()| status.awake_region().map(drop));
            drop(status);
            for (id, view) in bound.views().map(|id| (id, &bindings[id])) {
                let (storage, offset) = (&bound.storage, view.at.offset);
                let region = whole.map(|whole| whole.part(offset, view.len));
                moved.extend((is_new || region != view.region).then_some((id, region)));
                found = found.and_then(|()| self.tape.check_committed(view, storage, offset));
            }
        }
        for (id, region) in moved {
            self.tape.bindings[id].region = region;
            self.tape.outdate_tables(id);
            self.executable.discard();
        }
        self.tape.epoch = self.located_in.filter(|_| found.is_ok());
        found.map_err(|error| error.context("a tensor of the graph"))
    }
}
