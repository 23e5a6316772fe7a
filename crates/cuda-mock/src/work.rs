//! What a stream runs and a graph's node holds.

use crate::call::Call;
use crate::event::Event;
use crate::graph::Plan;
use crate::handle::Handle;
use crate::launch::Kernel;
use crate::memory::{Fill, GraphMemory, Transfer};
use crate::status::Result;
use crate::stream::Stream;
use gangway_core::StreamHandle;
use gangway_sim::raw::{Label, Op};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) enum Work {
    Kernel(Kernel),
    /// What was asked for, and a copy of each row.
    Copy(Transfer, Arc<[Op]>),
    Fill(Fill),
    Child(Arc<Plan>),
    Empty,
    Wait(Handle<Event>),
    Record(Handle<Event>),
    Allocate(GraphMemory),
    Free(GraphMemory),
}

impl Work {
    /// Its `CUgraphNodeType`.
    pub(crate) fn node_type(&self) -> u32 {
        match self {
            Self::Kernel(_) => 0,
            Self::Copy(..) => 1,
            Self::Fill(_) => 2,
            Self::Child(_) => 4,
            Self::Empty => 5,
            Self::Wait(_) => 6,
            Self::Record(_) => 7,
            Self::Allocate(_) => 10,
            Self::Free(_) => 11,
        }
    }

    pub(crate) fn is_memory_node(&self) -> bool {
        matches!(self, Self::Allocate(_) | Self::Free(_))
    }
}

impl Call {
    /// Queues work on a stream, or adds it to the stream's capture.
    pub(crate) fn enqueue(&mut self, stream: Handle<Stream>, work: Work) -> Result {
        match self.membership(stream)? {
            Some(member) => self.capture_work(stream, member, work),
            None => {
                let (queue, label) = (self.queue(stream)?, self.label());
                self.submit(queue, &work, &label)
            }
        }
    }

    /// Hands work to the simulator. A child graph is [replayed](Self::replay) instead.
    pub(crate) fn submit(&mut self, queue: StreamHandle, work: &Work, label: &Label) -> Result {
        match work {
            Work::Kernel(kernel) => {
                self.functions.get(kernel.function)?;
                self.submit_op(queue, &Op::Launch(kernel.launch.clone()), label)
            }
            Work::Copy(_, rows) => {
                rows.iter().try_for_each(|row| self.submit_op(queue, row, label))
            }
            Work::Fill(fill) => fill.rows().try_for_each(|row| self.submit_op(queue, &row, label)),
            Work::Child(_) | Work::Empty => Ok(()),
            Work::Wait(event) => self.wait_on(queue, *event),
            Work::Record(event) => self.record_on(queue, *event),
            Work::Allocate(memory) => self.acquire(queue, memory, label),
            Work::Free(memory) => self.release(queue, memory, label),
        }
    }

    pub(crate) fn submit_op(&self, queue: StreamHandle, op: &Op, label: &Label) -> Result {
        // SAFETY: the program vouches for its pageable memory, as it does to a real driver. A call
        // that copies to it waits for the copy, and a graph's must stay while its launches run.
        Ok(unsafe { self.system.submit(queue, op, label) }?)
    }
}
