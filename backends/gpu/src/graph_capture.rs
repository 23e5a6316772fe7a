//! Native graphs, built node by node and patched in place.

use crate::calls::{call, make};
use crate::device::Gpu;
use crate::driver::reclassify;
use crate::imported::{self, Imported};
use crate::kernel::Kernel;
use crate::operation::Arguments;
use crate::thread_state::Entered;
use crate::{Driver, Object, Operation};
use gangway_core::{
    ByteSize, Command, Error, ErrorKind, ForeignHandle, GraphCapture, GraphHandle, ImportedNode,
    Node, NodeEdit, NodeIndex, Origin, RawHandle, Recording, Region, Result, StreamHandle, Work,
    sort,
};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct Graph {
    /// Kept for as long as the executable, because updating a node takes the node of this graph.
    graph: Object,
    executable: Object,
    nodes: Vec<Object>,
    /// For each node, whether its grid is empty.
    is_empty: Vec<AtomicBool>,
    imports: Imports,
}

/// The copy of each imported node's work, by the node's index. If that is the only node, its copy
/// is the graph itself, and there are no `nodes`.
type Imports = BTreeMap<usize, Imported>;

/// Destroys a graph and its copies of imported work.
///
/// # Safety
///
/// The caller gives them up.
unsafe fn destroy<D: Driver>(
    driver: &Entered<'_, D>,
    graph: Object,
    imports: &Imports,
) -> Result<()> {
    let copies = imports.values().map(|copy| copy.graph).filter(|&copy| copy != graph);
    // SAFETY: the contracts are the same.
    let outcomes = copies.chain([graph]).map(|it| unsafe { call!(driver, destroy_graph(it)) });
    outcomes.fold(Ok(()), Result::and)
}

impl Graph {
    /// # Safety
    ///
    /// The handle came from `instantiate`, and is not destroyed during `'a`.
    unsafe fn of<'a>(handle: GraphHandle) -> &'a Self {
        // SAFETY: such a handle points at a live record.
        unsafe { &*handle.as_ptr() }
    }

    /// Instantiates imported work directly. As a child graph it could be updated only as a whole.
    ///
    /// # Safety
    ///
    /// `original` and `edits` are those of a [`Work::Imported`].
    unsafe fn of_import<D: Driver>(
        driver: &Entered<'_, D>,
        original: Object,
        edits: &[NodeEdit<'_>],
    ) -> Result<Self> {
        // SAFETY: the caller vouches for the work, and nothing else knows the copy.
        unsafe {
            let copy = Imported::new(driver, original, edits)?;
            let (graph, imports) = (copy.graph, Imports::from([(0, copy)]));
            let executable = make!(driver, instantiate(graph))
                .inspect_err(|_| _ = destroy(driver, graph, &imports))?;
            Ok(Self { graph, executable, nodes: Vec::new(), is_empty: Vec::new(), imports })
        }
    }

    /// The drivers refuse an empty grid, so its node is disabled. That keeps the node's edges.
    ///
    /// # Safety
    ///
    /// The graph is `driver`'s, and `work` is the node's.
    unsafe fn follow_emptiness<D: Driver>(
        &self,
        driver: &Entered<'_, D>,
        index: usize,
        work: &Work<'_>,
    ) -> Result<()> {
        let is_empty = is_empty_launch(work);
        if self.is_empty[index].load(Relaxed) == is_empty {
            return Ok(());
        }
        // SAFETY: the work's kernel is alive, and the node is of the executable's graph.
        unsafe {
            if !can_be_disabled(work) {
                return Err(Error::unsupported("disabling a cluster or cooperative launch"));
            }
            call!(driver, enable_node(self.executable, self.nodes[index], (!is_empty).into()))
        }?;
        self.is_empty[index].store(is_empty, Relaxed);
        Ok(())
    }
}

fn is_empty_launch(work: &Work<'_>) -> bool {
    matches!(work, Work::Command(Command::Launch(launch)) if launch.config.is_empty())
}

/// CUDA refuses to disable a launch in clusters, and a disabled cooperative launch faults the
/// device. With an empty grid, such a launch is an empty node for the life of its graph.
///
/// # Safety
///
/// The work's kernel is alive.
unsafe fn can_be_disabled(work: &Work<'_>) -> bool {
    let Work::Command(Command::Launch(launch)) = work else { return false };
    // SAFETY: the contracts are the same.
    let own_cluster = unsafe { Kernel::of(launch.kernel) }.limits.cluster;
    !launch.config.is_cooperative && launch.config.cluster.or(own_cluster).is_none()
}

/// `work`, with one block in place of an empty grid.
fn with_a_block(mut work: Work<'_>) -> Work<'_> {
    if let Work::Command(Command::Launch(launch)) = &mut work
        && launch.config.is_empty()
    {
        (launch.config.grid, launch.config.shared) = ([1; 3], ByteSize::ZERO);
    }
    work
}

/// For each node, the first event node that it has a path to or is, and else the number of nodes. A
/// chain that is stably sorted by this keeps to the edges, and records each event as early as it can.
fn first_events(recording: &Recording<'_>) -> Vec<usize> {
    let mut first = vec![recording.nodes.len(); recording.nodes.len()];
    for (index, node) in recording.nodes.iter().enumerate().rev() {
        if let Work::RecordEvent(_) = node.work {
            first[index] = index;
        }
        for earlier in node.after {
            first[earlier.get()] = first[earlier.get()].min(first[index]);
        }
    }
    first
}

impl<D: Driver> Gpu<D> {
    /// # Safety
    ///
    /// The work's handles are alive.
    unsafe fn lower_work<'a>(
        &self,
        work: &Work<'_>,
        arguments: &'a mut Arguments,
    ) -> Result<Operation<'a>> {
        match work {
            // SAFETY: the contracts are the same.
            Work::Command(command) => unsafe { self.lower(command, arguments) },
            Work::Foreign(foreign) => Ok(Operation::Child(foreign.as_ptr())),
            Work::RecordEvent(event) => Ok(Operation::RecordEvent(event.as_ptr())),
            _ => Err(Error::unsupported(format_args!("{work:?}"))),
        }
    }

    /// # Safety
    ///
    /// `graph` and `imports` are empty, and the recording's handles are alive. After an error the
    /// caller destroys both.
    unsafe fn build(
        &self,
        driver: &Entered<'_, D>,
        graph: Object,
        imports: &mut Imports,
        recording: &Recording<'_>,
    ) -> Result<Graph> {
        let mut order: Vec<_> = recording.nodes.iter().enumerate().collect();
        if !D::ORDERS_BRANCHES {
            let first_events = first_events(recording);
            sort::by_key(&mut order, |&(index, _)| first_events[index]);
        }
        let (mut nodes, mut last) = (vec![std::ptr::null_mut(); order.len()], None);
        let (mut after, mut arguments) = (Vec::new(), Arguments::new());
        // An edge is programmatic only between two kernels that can overlap. A disabled node runs
        // no wait, and a cooperative one needs the whole device, so both keep plain edges.
        let (mut can_overlap, mut overlapped) = (vec![false; order.len()], Vec::new());
        let mut is_empty = vec![false; order.len()];
        for (index, node) in order {
            // SAFETY: the caller vouches for the work.
            let operation = unsafe {
                match node.work {
                    Work::Imported { graph, edits } => {
                        let copy = Imported::new(driver, graph.as_ptr(), edits)?;
                        Operation::Child(imports.entry(index).or_insert(copy).graph)
                    }
                    work => self.lower_work(&with_a_block(work), &mut arguments)?,
                }
            };
            can_overlap[index] = !node.is_resizable
                && matches!(operation, Operation::Kernel(call) if !call.is_cooperative);
            let starts_early = can_overlap[index]
                && matches!(node.work, Work::Command(Command::Launch(launch))
                    // SAFETY: the caller vouches for the kernel.
                    if unsafe { Kernel::of(launch.kernel) }.can_start_early);
            after.clear();
            overlapped.clear();
            if D::ORDERS_BRANCHES {
                for earlier in node.after.iter().map(|earlier| earlier.get()) {
                    match starts_early && can_overlap[earlier] {
                        true => overlapped.push(nodes[earlier]),
                        false => after.push(nodes[earlier]),
                    }
                }
            } else {
                after.extend(last);
            }
            // SAFETY: the caller vouches for the work, and the earlier nodes are this graph's.
            let added = unsafe {
                is_empty[index] = is_empty_launch(&node.work) && !can_be_disabled(&node.work);
                let earlier = if after.is_empty() { std::ptr::null() } else { after.as_ptr() };
                let added = match is_empty[index] {
                    true => make!(driver, add_empty_node(graph, earlier, after.len())),
                    false => driver.add_node(graph, &after, &operation),
                };
                added.and_then(|added| {
                    let link = |&from| driver.add_programmatic_edge(graph, from, added);
                    overlapped.iter().try_for_each(link).map(|()| added)
                })
            };
            nodes[index] = added.map_err(|error| {
                error.context(format_args!("adding the work of {} to a graph", node.origin))
            })?;
            last = Some(nodes[index]);
        }
        // SAFETY: the graph is alive.
        let executable = unsafe { make!(driver, instantiate(graph)) }?;
        let is_empty = is_empty.into_iter().map(AtomicBool::new).collect();
        let built = Graph { graph, executable, nodes, is_empty, imports: Imports::new() };
        for (index, node) in recording.nodes.iter().enumerate() {
            // SAFETY: the work is the node's, and nothing else knows the new executable.
            unsafe {
                (built.follow_emptiness(driver, index, &node.work))
                    .inspect_err(|_| _ = call!(driver, destroy_executable(executable)))
            }?;
        }
        Ok(Graph { imports: std::mem::take(imports), ..built })
    }
}

// SAFETY: a native graph runs its nodes along its edges as one piece of a stream's work, and both
// drivers leave a queued launch alone when a node is updated. A launch records each event node's
// event before it returns.
unsafe impl<D: Driver> GraphCapture for Gpu<D> {
    unsafe fn instantiate(&self, recording: &Recording<'_>) -> Result<GraphHandle> {
        let driver = self.enter()?;
        // SAFETY: the caller vouches for the recording, and nothing else knows the new graph.
        let built = unsafe {
            if let [Node { work: Work::Imported { graph, edits }, .. }] = recording.nodes {
                Graph::of_import(&driver, graph.as_ptr(), edits)
            } else {
                let (graph, mut imports) = (make!(driver, create_graph())?, Imports::new());
                self.build(&driver, graph, &mut imports, recording)
                    .inspect_err(|_| _ = destroy(&driver, graph, &imports))
            }
        };
        Ok(GraphHandle::from_ptr(Box::into_raw(Box::new(built?))))
    }

    unsafe fn launch_graph(
        &self,
        graph: GraphHandle,
        stream: StreamHandle,
        _: Origin,
    ) -> Result<()> {
        let driver = self.enter_to_queue(stream)?;
        // SAFETY: the caller vouches for both handles and for every node.
        unsafe { call!(driver, launch_graph(Graph::of(graph).executable, stream.as_ptr())) }
    }

    unsafe fn launch_graph_with_untouched(
        &self,
        graph: GraphHandle,
        stream: StreamHandle,
        _untouched: &[Region],
        origin: Origin,
    ) -> Result<()> {
        // SAFETY: the drivers touch no byte of a kernel's buffers themselves, so they need no list.
        unsafe { self.launch_graph(graph, stream, origin) }
    }

    unsafe fn patch(&self, graph: GraphHandle, node: NodeIndex, work: &Work<'_>) -> Result<()> {
        let (driver, mut arguments) = (self.enter()?, Arguments::new());
        // SAFETY: the caller vouches for the graph and the work.
        let updated = unsafe {
            let (graph, index) = (Graph::of(graph), node.get());
            if let (Work::Imported { edits, .. }, Some(copy)) = (work, graph.imports.get(&index)) {
                copy.patch(&driver, graph.executable, graph.nodes.get(index).copied(), edits)
            } else {
                graph.follow_emptiness(&driver, index, work).and_then(|()| {
                    if is_empty_launch(work) {
                        return Ok(());
                    }
                    let operation = self.lower_work(work, &mut arguments)?;
                    driver.update_node(graph.executable, graph.nodes[index], &operation)
                })
            }
        };
        // The drivers refuse some changes, such as a child of another shape, with no code of their
        // own. If something else is wrong, instantiating afresh reports it.
        updated.map_err(|error| reclassify(error, ErrorKind::Unsupported))
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the caller gives up a handle that `instantiate` boxed, whose launches have ended.
        unsafe {
            let (graph, driver) = (Box::<Graph>::from_raw(graph.as_ptr()), self.enter()?);
            let first = call!(driver, destroy_executable(graph.executable));
            first.and(destroy(&driver, graph.graph, &graph.imports))
        }
    }

    unsafe fn begin_foreign(&self, stream: StreamHandle) -> Result<()> {
        let driver = self.enter()?;
        // SAFETY: the caller vouches for the stream.
        unsafe { call!(driver, begin_capture(stream.as_ptr())) }
    }

    unsafe fn end_foreign(&self, stream: StreamHandle) -> Result<ForeignHandle> {
        let (driver, mut graph) = (self.enter()?, std::ptr::null_mut());
        // SAFETY: the stream is being captured, and the call writes one graph.
        unsafe { call!(driver, end_capture(stream.as_ptr(), &raw mut graph)) }.map_err(
            |error| error.context("foreign work did something that the driver cannot capture"),
        )?;
        Ok(ForeignHandle::from_ptr(graph))
    }

    unsafe fn release_foreign(&self, foreign: ForeignHandle) -> Result<()> {
        let driver = self.enter()?;
        // SAFETY: the caller gives up a captured graph, of which nodes hold their own copies.
        unsafe { call!(driver, destroy_graph(foreign.as_ptr())) }
    }

    unsafe fn raw_graph(&self, graph: GraphHandle) -> Result<RawHandle> {
        // SAFETY: the caller vouches for the handle.
        Ok(RawHandle::new(unsafe { Graph::of(graph) }.graph))
    }

    unsafe fn raw_executable(&self, graph: GraphHandle) -> Result<RawHandle> {
        // SAFETY: the caller vouches for the handle.
        Ok(RawHandle::new(unsafe { Graph::of(graph) }.executable))
    }

    unsafe fn read_graph(&self, raw: RawHandle) -> Result<Vec<ImportedNode>> {
        // SAFETY: the caller vouches for the graph.
        let nodes = unsafe { imported::all_nodes(&self.enter()?, raw.as_ptr()) }?;
        Ok(nodes.into_iter().map(|(node, _)| node.described).collect())
    }

    unsafe fn copy_graph(&self, raw: RawHandle) -> Result<ForeignHandle> {
        // SAFETY: the caller vouches for the graph.
        unsafe { imported::clone_graph(&self.enter()?, raw.as_ptr()) }.map(ForeignHandle::from_ptr)
    }
}
