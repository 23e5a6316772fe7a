//! Queueing one run of a tape.

use super::submit::queue;
use super::{Arguments, Op, Tape, Untouched};
use crate::context::Context;
use crate::driver::graphs;
use crate::order::{Event, Submission, Use};
use crate::storage::Storage;
use gangway_core::{Access, GraphHandle, Origin, Region, Result};
use std::sync::Arc;

/// One run of a finished capture.
#[derive(Clone, Copy)]
pub(crate) struct Replay<'a> {
    pub(crate) tape: &'a Tape,
    /// It is up to date with the tape. Without one the nodes are emulated.
    pub(crate) native: Option<GraphHandle>,
    /// What the native graph will record, one for each of the tape's milestones.
    pub(crate) events: &'a [Arc<Event>],
    /// Where the tape's scratch views lie.
    pub(crate) scratch: Option<&'a Storage>,
    /// What no kernel and no foreign work touches in this run.
    pub(crate) untouched: Option<&'a Untouched>,
}

/// Why a replay was not queued, and must be prepared again.
#[derive(Debug, thiserror::Error)]
#[error("memory changed while the replay was being queued")]
pub(crate) struct Outdated;

impl<'a> Replay<'a> {
    /// Whether queueing it runs the closures of foreign work.
    #[inline]
    pub(super) fn calls_user(&self) -> bool {
        self.tape.has_foreign_work && self.native.is_none()
    }

    /// What it does to each storage, and when it is done with that.
    #[inline]
    pub(super) fn uses(&self, mut declare: impl FnMut(&'a Storage, Use<'a>)) {
        let scratch = self.scratch.map(|it| (it, it.used(Access::Write)));
        for (storage, used) in self.tape.uses().chain(scratch) {
            let is_early = !self.tape.milestones.is_empty() && storage.is_host();
            let lead = if is_early { self.tape.lead(storage) } else { 0 };
            declare(storage, Use { lead, ..used });
        }
    }

    /// # Safety
    ///
    /// That of [`Queue::submit`](super::Queue::submit). `submission` has ordered all its uses.
    pub(super) unsafe fn queue(
        &self,
        context: &Context,
        submission: &mut Submission<'_>,
        untouched: &[Region],
        origin: Origin,
    ) -> Result<()> {
        let (tape, stream) = (self.tape, submission.stream.handle());
        // SAFETY: the caller's contract covers the input copies.
        let copy = |pair| unsafe { queue(context, stream, &Op::Copy(pair), &[], origin) };
        tape.input_copies().try_for_each(copy)?;
        let leads = (1..=tape.milestones.len() as u32).rev();
        if let Some(graph) = self.native {
            // SAFETY: the caller's contract covers every node. No other call is made on the graph
            // meanwhile, as changing it needs the tape that is borrowed here. The events are fresh.
            context.driver().call(|b| unsafe {
                match untouched {
                    [] => graphs(b)?.launch_graph(graph, stream, origin),
                    _ => graphs(b)?.launch_graph_with_untouched(graph, stream, untouched, origin),
                }
            })?;
            leads.zip(self.events).for_each(|(lead, event)| submission.note_event(lead, event));
            return Ok(());
        }
        let mut milestones = leads.zip(&tape.milestones).peekable();
        for (index, node) in (0..).zip(&tape.nodes) {
            // SAFETY: the caller's contract covers every node.
            let queue = |op| unsafe { queue(context, stream, &op, untouched, node.origin) };
            tape.lower(node, &mut Arguments::new()).and_then(queue).map_err(|error| {
                // What the backend has no command for takes several.
                let is_divided = match &node.op {
                    Op::Fill { .. } => context.byte_table().is_some(),
                    Op::CopyRows(copy) => !context.supports(copy.rows.capability()),
                    _ => false,
                };
                if index == 0 && !is_divided {
                    return error;
                }
                let nodes = tape.nodes.len();
                error.context(format_args!(
                    "the replay ran in part, and failed after {index} of {nodes} nodes"
                ))
            })?;
            if let Some((lead, _)) = milestones.next_if(|&(_, &last)| last == index) {
                submission.record_event(lead);
            }
        }
        Ok(())
    }
}
