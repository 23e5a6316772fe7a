//! Another library's graph: numbering its nodes, and editing a copy of it.

use crate::calls::call;
use crate::thread_state::Entered;
use crate::{Driver, Object, Operation, Status};
use gangway_core::{Error, ImportedNode, NodeEdit, NodeIndex, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// How a vendor's driver reads and copies graphs. The methods require what [`Driver`]'s do.
pub trait GraphImport {
    /// A graph's own nodes, in the order in which they were added. Their edges are positions in
    /// this list.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn nodes(&self, graph: Object) -> Result<Vec<DriverNode>>;

    /// A copy of a graph, with its nodes in the same order.
    ///
    /// # Safety
    ///
    /// See [the trait](Self).
    unsafe fn clone_graph(&self, graph: Object) -> Result<Object>;
}

/// One node of a graph.
#[expect(missing_debug_implementations, reason = "its editor is opaque")]
pub struct DriverNode {
    /// The driver's node.
    pub handle: Object,
    /// What it does.
    pub described: ImportedNode,
    /// The graph within it, which it owns.
    pub child: Option<Object>,
    /// Whether the driver ties it to the allocations that its addresses were in when they were set.
    pub is_tied_to_memory: bool,
    /// Present if it has parameters.
    pub editor: Option<Box<dyn NodeEditor>>,
}

/// [`Driver::check`], for code that does not know the driver's type.
#[expect(missing_debug_implementations, reason = "it is a closure")]
pub struct Check<'a>(&'a dyn Fn(&'static str, Status) -> Result<()>);

impl Check<'_> {
    /// Turns the status of `call` into a result.
    pub fn check(&self, call: &'static str, status: Status) -> Result<()> {
        self.0(call, status)
    }
}

/// Remembers all of a node but its [parameters](ImportedNode::params), so that setting those is one
/// call of the driver.
pub trait NodeEditor {
    /// Sets the parameters in `executable`, or else in the node's own graph. `check` turns the
    /// status of a call into a result.
    ///
    /// # Safety
    ///
    /// `node` is the one that this was read from, and `params` is as long as its parameters.
    unsafe fn set(
        &self,
        node: Object,
        executable: Option<Object>,
        params: &[u8],
        check: &Check<'_>,
    ) -> Result<()>;
}

fn import<'a, D: Driver>(driver: &'a Entered<'_, D>) -> Result<&'a dyn GraphImport> {
    driver.graph_import().ok_or_else(|| Error::unsupported("importing graphs"))
}

/// The nodes of `graph`, and then those of its children at any depth. Each comes with the position
/// of the node of `graph` itself that it is, or that it lies within.
///
/// # Safety
///
/// The graph is alive, and no other thread uses it.
pub(crate) unsafe fn all_nodes<D: Driver>(
    driver: &Entered<'_, D>,
    graph: Object,
) -> Result<Vec<(DriverNode, usize)>> {
    let import = import(driver)?;
    // SAFETY: the caller vouches for the graph.
    let mut nodes = Vec::from_iter(unsafe { import.nodes(graph) }?.into_iter().zip(0..));
    let mut next = 0;
    while let Some(&(DriverNode { child, .. }, outermost)) = nodes.get(next) {
        let first = nodes.len() as u32;
        // SAFETY: a child lasts as long as the graph that holds it.
        for mut node in child.map_or(Ok(Vec::new()), |child| unsafe { import.nodes(child) })? {
            node.described.after.iter_mut().for_each(|NodeIndex(earlier)| *earlier += first);
            nodes.push((node, outermost));
        }
        next += 1;
    }
    Ok(nodes)
}

/// # Safety
///
/// The graph is alive, and other threads only clone it, through this function.
pub(crate) unsafe fn clone_graph<D: Driver>(
    driver: &Entered<'_, D>,
    graph: Object,
) -> Result<Object> {
    // The drivers allow no two calls on a graph at once, even if both only read it.
    static CLONING: Mutex<()> = Mutex::new(());
    let _alone = lock(&CLONING);
    // SAFETY: the contracts are the same.
    unsafe { import(driver)?.clone_graph(graph) }
}

/// One native graph's own copy of imported work.
pub(crate) struct Imported {
    /// Whoever holds this record destroys it.
    pub(crate) graph: Object,
    nodes: Vec<(DriverNode, usize)>,
    /// The latest edit of each node that is [tied to memory](DriverNode::is_tied_to_memory).
    tied: Mutex<BTreeMap<NodeIndex, Vec<u8>>>,
}

impl Imported {
    /// # Safety
    ///
    /// `original` came from [`clone_graph`], and the edits suit it.
    pub(crate) unsafe fn new<D: Driver>(
        driver: &Entered<'_, D>,
        original: Object,
        edits: &[NodeEdit<'_>],
    ) -> Result<Self> {
        // SAFETY: the caller vouches for the graph and the edits, and nothing else knows the copy.
        unsafe {
            let graph = clone_graph(driver, original)?;
            let edited = all_nodes(driver, graph).and_then(|nodes| {
                let copy = Self { graph, nodes, tied: Mutex::default() };
                edits.iter().for_each(|edit| copy.remember(edit));
                edits.iter().try_for_each(|edit| copy.set(driver, None, edit)).map(|()| copy)
            });
            edited.inspect_err(|_| _ = call!(driver, destroy_graph(graph)))
        }
    }

    /// Edits an executable that was made of this copy, or of a graph whose node `holder` has this
    /// copy as its child.
    ///
    /// # Safety
    ///
    /// The edits suit the copy, and no other thread uses it or the executable.
    pub(crate) unsafe fn patch<D: Driver>(
        &self,
        driver: &Entered<'_, D>,
        executable: Object,
        holder: Option<Object>,
        edits: &[NodeEdit<'_>],
    ) -> Result<()> {
        // The drivers update a child graph only as a whole, from a graph of the same shape.
        let child_around = |node: NodeIndex| match (holder, &self.nodes[self.nodes[node.get()].1].0)
        {
            (Some(holder), _) => Some((holder, self.graph)),
            (None, outermost) => outermost.child.map(|child| (outermost.handle, child)),
        };
        let mut children = BTreeSet::new();
        for edit in edits {
            let child = child_around(edit.node);
            self.remember(edit);
            // SAFETY: the caller vouches for the edit.
            unsafe { self.set(driver, child.is_none().then_some(executable), edit) }?;
            children.extend(child);
        }
        // An input that has not moved can still be in another allocation than it was, and the driver
        // would then use the freed one.
        for (&node, params) in lock(&self.tied).iter().take_while(|_| !children.is_empty()) {
            if child_around(node).is_some_and(|child| children.contains(&child)) {
                // SAFETY: it is the node's latest edit.
                unsafe { self.set(driver, None, &NodeEdit::new(node, params)) }?;
            }
        }
        // SAFETY: each node is of the executable's graph, and only parameters differ in its child.
        children.into_iter().try_for_each(|(node, child)| unsafe {
            driver.update_node(executable, node, &Operation::Child(child))
        })
    }

    fn remember(&self, edit: &NodeEdit<'_>) {
        if self.nodes[edit.node.get()].0.is_tied_to_memory {
            lock(&self.tied).insert(edit.node, edit.params.to_vec());
        }
    }

    /// # Safety
    ///
    /// The edit suits the copy.
    unsafe fn set<D: Driver>(
        &self,
        driver: &Entered<'_, D>,
        executable: Option<Object>,
        edit: &NodeEdit<'_>,
    ) -> Result<()> {
        let (DriverNode { handle, described, editor, .. }, _) = &self.nodes[edit.node.get()];
        let Some(editor) = editor else { return Ok(()) };
        let check = Check(&|call, status| driver.check(call, status));
        // SAFETY: the editor is the node's, and the caller vouches for the parameters.
        let set = unsafe { editor.set(*handle, executable, edit.params, &check) };
        set.map_err(|error| error.context(&described.name))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
