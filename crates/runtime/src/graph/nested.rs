//! Replaying a graph inside a capture, which copies its nodes into that.

use super::program::Program;
use crate::stream::Stream;
use crate::tensor::Tensor;
use crate::work::{Recorder, View};
use gangway_core::{DType, Origin, Result};

impl Program {
    /// Records the nodes, as they are bound now, into the capture of `stream`.
    ///
    /// Scratch and the arrays of tables are made anew, so the two graphs share nothing of their own.
    pub(super) fn record(
        &self,
        stream: &Stream,
        recorder: &Recorder,
        origin: Origin,
    ) -> Result<()> {
        self.tape.bindings.all_bound().try_for_each(|bound| bound.storage.check_awake())?;
        let scratch = stream.deferred([self.scratch_len].into(), DType::U8, origin)?;
        let tensor = |view: &View| match self.tape.bindings.bound(view.at.home) {
            _ if view.is_table => stream.0.allocate_table(view.len / size_of::<u64>(), origin),
            // A graphed function finds its arguments by their names.
            Some(it) => {
                Ok(Tensor::flat(it.storage.clone()).named(view.name).byte_view(view.bytes()))
            }
            None => Ok(scratch.byte_view(view.bytes())),
        };
        let tensors = self.tape.bindings.views.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        recorder.record_tape(&self.tape, &tensors, self.is_serial)
    }
}
