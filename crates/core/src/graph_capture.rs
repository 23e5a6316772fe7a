//! Native graphs, built from the runtime's recording.

use crate::{
    Command, Error, EventHandle, ForeignHandle, GraphHandle, ImportedNode, NodeEdit, Origin,
    RawHandle, Region, Result, StreamHandle,
};

/// A node's position in its [`Recording`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct NodeIndex(pub u32);

impl NodeIndex {
    /// The position as a slice index.
    pub const fn get(self) -> usize {
        self.0 as usize
    }
}

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Work<'a> {
    /// A command, as [`Device::submit`](crate::Device::submit) takes it.
    Command(Command<'a>),
    /// Captured foreign work. The node takes a copy: the handle is released after the call.
    Foreign(ForeignHandle),
    /// Records an event at each launch, as [`Device::record_event`](crate::Device::record_event)
    /// would. Once [`launch_graph`](GraphCapture::launch_graph) has returned, the event can be
    /// queried, synchronized and waited for. It completes when the stream's earlier work and the
    /// nodes with a path to this one have finished, and does not wait for the other nodes.
    ///
    /// A recording has at most 8 such nodes. They are its last, and each names the one before it.
    ///
    /// Goes with [`Capability::GraphEvents`](crate::Capability::GraphEvents).
    RecordEvent(EventHandle),
    /// Another library's graph. The node takes a copy of it and edits that copy alone, so many
    /// nodes can be made from one handle, on any threads at once.
    ///
    /// Goes with [`Capability::ImportedGraphs`](crate::Capability::ImportedGraphs).
    Imported {
        /// What [`copy_graph`](GraphCapture::copy_graph) gave. The memory that an edited node of it
        /// had may be gone.
        graph: ForeignHandle,
        /// The nodes that get other parameters, in order and once each. In a
        /// [patch](GraphCapture::patch), the others keep what earlier edits gave them, though the
        /// memory at those addresses may have been freed and allocated again.
        edits: &'a [NodeEdit<'a>],
    },
}

/// One node of a [`Recording`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node<'a> {
    /// What it does.
    pub work: Work<'a>,
    /// The earlier nodes that must finish first, each named once.
    pub after: &'a [NodeIndex],
    /// The source line that recorded it.
    pub origin: Origin,
    /// Whether it is a launch whose grid and dynamic shared size can be
    /// [patched](GraphCapture::patch). Its grid can be empty, now or later. It then runs nothing,
    /// and still orders the nodes before it with the nodes after it.
    ///
    /// Goes with [`Capability::ResizableLaunches`](crate::Capability::ResizableLaunches).
    pub is_resizable: bool,
}

impl<'a> Node<'a> {
    /// Gathers the parts of a node.
    pub const fn new(work: Work<'a>, after: &'a [NodeIndex], origin: Origin) -> Self {
        Self { work, after, origin, is_resizable: false }
    }

    /// This node, made [resizable](Self::is_resizable).
    #[must_use]
    pub const fn resizable(self) -> Self {
        Self { is_resizable: true, ..self }
    }
}

/// A finished capture. It has at least one node, and nodes with no path between them may run at
/// the same time.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Recording<'a> {
    /// The nodes, in the order recorded.
    pub nodes: &'a [Node<'a>],
}

impl<'a> Recording<'a> {
    /// Wraps the nodes.
    pub const fn new(nodes: &'a [Node<'a>]) -> Self {
        Self { nodes }
    }
}

/// Graphs that the driver runs. Without this trait the runtime replays a recording itself.
///
/// # Safety
///
/// A launch is one piece of work on its stream, with the promises of [`Device`](crate::Device).
/// It runs every node once, after the nodes that it names, with the work that the node had when
/// the launch was queued.
///
/// The event of a [`Work::RecordEvent`] node is complete only when all that was submitted to the
/// stream before the launch, and every node with a path to that node, has finished. Their results
/// are then visible to later work and to the host.
#[cfg_attr(feature = "mock", mockall::automock)]
pub unsafe trait GraphCapture: Send + Sync {
    /// Builds an executable graph. Nothing runs.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds for every node, and nodes that
    /// conflict have a path between them.
    unsafe fn instantiate<'a>(&self, recording: &Recording<'a>) -> Result<GraphHandle>;

    /// Queues one run of `graph`.
    ///
    /// # Safety
    ///
    /// The contract of [`Device::submit`](crate::Device::submit) holds for every node. Each
    /// [event node](Work::RecordEvent) has an event of its own, which is alive, is complete or was
    /// never recorded, and is in use by no other call.
    unsafe fn launch_graph(
        &self,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()>;

    /// Changes one node for later launches, without waiting for queued ones. After any error the
    /// graph can only be destroyed; [`Unsupported`](crate::ErrorKind::Unsupported) says that the
    /// driver cannot make this change in place, and the runtime instantiates afresh.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds, for the node's present regions
    /// or event too. `work` differs from the node's only in scalars, in a pattern's value, in
    /// regions of the same length and sort of memory, in the foreign handle, or in the event. A
    /// queued launch may have yet to complete either event. A [resizable](Node::is_resizable)
    /// launch can also differ in its grid and its dynamic shared size. Any launch can differ in what
    /// it leaves [untouched](crate::Launch::untouched), a block copy in its moves and their number,
    /// a pitched copy in its pitches, and imported work in its edits alone. The present regions need
    /// not be committed, and the memory that imported work has now may be gone.
    unsafe fn patch<'a>(&self, graph: GraphHandle, node: NodeIndex, work: &Work<'a>) -> Result<()>;

    /// Releases a graph. The memory and the events that its nodes name may be gone already.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds: its launches have finished.
    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()>;

    /// Starts the driver's own capture of `stream`: what is queued there, through its raw handle
    /// or by [`Device::submit`](crate::Device::submit), is kept and not run. Other threads' calls
    /// must not disturb it.
    ///
    /// Goes with [`Capability::ForeignCapture`](crate::Capability::ForeignCapture).
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds. The stream serves no other
    /// purpose, and this thread calls [`end_foreign`](Self::end_foreign) next.
    unsafe fn begin_foreign(&self, _stream: StreamHandle) -> Result<()> {
        Err(Error::unsupported("capturing foreign work"))
    }

    /// Ends the capture, which may be empty. After an error the stream can only be destroyed.
    ///
    /// # Safety
    ///
    /// This thread called [`begin_foreign`](Self::begin_foreign) on `stream`.
    unsafe fn end_foreign(&self, _stream: StreamHandle) -> Result<ForeignHandle> {
        Err(Error::unsupported("capturing foreign work"))
    }

    /// Releases captured foreign work. Nodes that were made from it are unaffected.
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds.
    unsafe fn release_foreign(&self, _foreign: ForeignHandle) -> Result<()> {
        Ok(())
    }

    /// The driver's graph, such as a `CUgraph`, as it was instantiated.
    ///
    /// Goes with [`Capability::RawGraphs`](crate::Capability::RawGraphs).
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds.
    unsafe fn raw_graph(&self, _graph: GraphHandle) -> Result<RawHandle> {
        Err(Error::unsupported("raw graph handles"))
    }

    /// The driver's executable, such as a `CUgraphExec`.
    ///
    /// Goes with [`Capability::RawGraphs`](crate::Capability::RawGraphs).
    ///
    /// # Safety
    ///
    /// [The caller's contract](crate#the-callers-contract) holds.
    unsafe fn raw_executable(&self, _graph: GraphHandle) -> Result<RawHandle> {
        Err(Error::unsupported("raw graph handles"))
    }

    /// Like [`launch_graph`](Self::launch_graph), with the promise that in this run no kernel and no
    /// foreign work touches `untouched`, as [`Launch::untouched`](crate::Launch::untouched) says.
    /// The graph's own copies and fills can touch it, and are ordered as usual.
    ///
    /// Goes with [`Capability::UntouchedRanges`](crate::Capability::UntouchedRanges).
    ///
    /// # Safety
    ///
    /// That of `launch_graph`, and the promise is kept.
    unsafe fn launch_graph_with_untouched(
        &self,
        _graph: GraphHandle,
        _stream: StreamHandle,
        _untouched: &[Region],
        _origin: Origin,
    ) -> Result<()> {
        Err(Error::unsupported("untouched ranges"))
    }

    /// The nodes of one of the driver's graphs, such as a `CUgraph`, with those of its child graphs.
    /// Two captures of the same work have theirs in the same order. A graph with a node whose
    /// addresses cannot be read, or that cannot be copied, is
    /// [`Unsupported`](crate::ErrorKind::Unsupported), and the error names that node.
    ///
    /// Goes with [`Capability::ImportedGraphs`](crate::Capability::ImportedGraphs), as does the next.
    ///
    /// # Safety
    ///
    /// `raw` is a live graph for this device, whose kernels and memory are alive, and which nothing
    /// else uses during the call.
    unsafe fn read_graph(&self, _raw: RawHandle) -> Result<Vec<ImportedNode>> {
        Err(Error::unsupported("importing graphs"))
    }

    /// Copies one of the driver's graphs, for [`Work::Imported`]. The original is left as it is, and
    /// can be destroyed. [`release_foreign`](Self::release_foreign) releases the copy.
    ///
    /// # Safety
    ///
    /// That of [`read_graph`](Self::read_graph), which has read it.
    unsafe fn copy_graph(&self, _raw: RawHandle) -> Result<ForeignHandle> {
        Err(Error::unsupported("importing graphs"))
    }
}
