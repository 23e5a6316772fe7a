//! Copies between memory that no tensor names for the moment, as it is being moved.

use super::submit::queue;
use super::{Op, Pair, Queue};
use gangway_core::{Origin, Region, Result};

impl Queue {
    /// Queues copies in any order, and orders them with nothing.
    ///
    /// # Safety
    ///
    /// The ends of each pair are live, committed, equally long and not empty. Until the copies have
    /// finished, nothing else writes what they read or touches what they write.
    pub(crate) unsafe fn copy_regions(
        &self,
        pairs: Vec<Pair<Region>>,
        origin: Origin,
    ) -> Result<()> {
        let submission = self.context.tracker().admit(self.index, &[], None, 0)?;
        let op = Op::CopyMany { pairs, is_alone: false };
        // SAFETY: the submission has the stream, and the caller answers for the memory.
        unsafe { queue(&self.context, submission.stream.handle(), &op, &[], origin) }?;
        submission.finish(false);
        Ok(())
    }
}
