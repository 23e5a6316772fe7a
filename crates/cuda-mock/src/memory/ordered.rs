//! Memory that is allocated and freed in a stream's order, or by a graph's nodes.

use super::{Address, Allocation, Kind};
use crate::call::Call;
use crate::ffi::{Out, exports};
use crate::handle::Handle;
use crate::status::{Result, Status, valid};
use crate::stream::Stream;
use crate::work::Work;
use gangway_core::{DeviceAddress, Ordinal, StreamHandle};
use gangway_sim::raw::{Label, Op};
use std::sync::Arc;

/// The memory of an allocation node, which has the same address in every launch. It is kept for as
/// long as a node names it or a launch has left it allocated. It counts against its GPU only while it
/// is allocated, since a driver gives the same pages to nodes whose lives are apart.
pub(crate) type GraphMemory = Arc<Extent>;

pub(crate) struct Extent {
    start: Address,
    len: usize,
    gpu: Ordinal,
}

impl Call {
    pub(crate) fn is_allocated(&self, memory: &GraphMemory) -> bool {
        self.allocation(memory.start).is_ok()
    }

    pub(crate) fn acquire(
        &mut self,
        queue: StreamHandle,
        memory: &GraphMemory,
        label: &Label,
    ) -> Result {
        let (Extent { start, len, gpu }, kind) = (&**memory, Kind::OfGraph(memory.clone()));
        let (start, len, gpu) = (*start, *len, *gpu);
        self.check_room(gpu, len)?;
        self.gpu(gpu).used_bytes += len;
        self.memory.insert(Allocation {
            start,
            len,
            kind,
            gpu,
            context: None,
            label: label.clone(),
        });
        self.submit_op(queue, &Op::Acquire(DeviceAddress::new(start)), label)
    }

    pub(crate) fn release(
        &mut self,
        queue: StreamHandle,
        memory: &GraphMemory,
        label: &Label,
    ) -> Result {
        valid(self.is_allocated(memory))?;
        let start = self.unlist(memory.start);
        self.submit_op(queue, &Op::Release(start), label)
    }

    /// Releases graph memory after no other work than the host has waited for.
    pub(super) fn release_now(&mut self, memory: GraphMemory) -> Result {
        let (queue, label) = (self.system.create_stream(), self.label());
        self.system.drain()?;
        self.release(queue, &memory, &label)?;
        self.system.synchronize(&self.system.mark(queue))?;
        self.system.destroy_stream(queue);
        drop(memory);
        self.collect_graph_memory()
    }

    /// Gives back the graph memory that nothing names any more.
    pub(crate) fn collect_graph_memory(&mut self) -> Result {
        let unused = self.memory.of_graphs.extract_if(.., |memory| Arc::strong_count(memory) == 1);
        Vec::from_iter(unused).into_iter().try_for_each(|memory| self.discard(memory.start))
    }

    /// The graph memory, allocated or not, that holds a range. Captured work can name it.
    pub(super) fn graph_memory(&self, start: Address, len: usize) -> Option<&GraphMemory> {
        let end = start.saturating_add(len as u64);
        self.memory.of_graphs.iter().find(|it| it.start <= start && end <= it.start + it.len as u64)
    }
}

exports!(
    fn cuMemAllocAsync(
        call: &mut Call,
        out: Out<Address>,
        len: usize,
        stream: Handle<Stream>,
    ) -> Result {
        let stream = call.stream(stream)?;
        let context = call.context_of(stream)?;
        out.set(0)?;
        if len == 0 {
            return Ok(());
        }
        if call.membership(stream)?.is_some() {
            let gpu = call.gpu_of(context)?;
            let memory = Arc::new(Extent { start: call.take(gpu, len)?, len, gpu });
            call.memory.of_graphs.push(memory.clone());
            out.set(memory.start)?;
            return call.enqueue(stream, Work::Allocate(memory));
        }
        let queue = call.queue(stream)?;
        call.refuse_during_capture()?;
        let start = call.allocate(context, len, Kind::StreamOrdered)?;
        out.set(start)?;
        call.submit_op(queue, &Op::Acquire(DeviceAddress::new(start)), &call.label())
    }

    fn cuMemFreeAsync(call: &mut Call, start: Address, stream: Handle<Stream>) -> Result {
        let stream = call.stream(stream)?;
        if start == 0 {
            return Ok(());
        }
        if call.membership(stream)?.is_some() {
            let memory = call.graph_memory(start, 1).filter(|memory| memory.start == start);
            let memory = memory.ok_or(Status::INVALID_VALUE)?.clone();
            return call.enqueue(stream, Work::Free(memory));
        }
        let (queue, label) = (call.queue(stream)?, call.label());
        call.refuse_during_capture()?;
        match call.allocation(start)?.kind.clone() {
            Kind::Device | Kind::StreamOrdered => {
                let start = call.unlist(start);
                call.submit_op(queue, &Op::Free(start), &label)
            }
            Kind::OfGraph(memory) => call.release(queue, &memory, &label),
            Kind::Pinned { .. } | Kind::Registered { .. } => Err(Status::INVALID_VALUE.into()),
            _ => Err(Status::NOT_SUPPORTED.into()),
        }?;
        call.collect_graph_memory()
    }
);
