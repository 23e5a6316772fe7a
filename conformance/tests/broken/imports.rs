//! Faults in reading and editing another library's graph.

use crate::Broken;
use crate::bases::Base;
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Capability, GraphHandle, ImportedNode, NodeEdit, NodeIndex, RawHandle, Recording,
    Result, Work,
};

pub(crate) fn all() -> Vec<Broken> {
    let faulty =
        |name, case, fault: Importing| Broken::new(name, case, Base::Discrete, move || fault);
    use Importing::*;
    vec![
        faulty("fill_nodes_are_not_read", "imported_graphs::copies_and_fills", Hides("fill")),
        faulty("kernel_nodes_are_not_read", "imported_graphs::launches", Hides("kernel")),
        faulty("node_settings_are_not_read", "imported_graphs::different_work", HasNoSettings),
        faulty("only_the_first_edit_is_made", "imported_graphs::copies_and_fills", MakesOneEdit),
        faulty("edits_are_made_only_by_patches", "imported_graphs::nested", BuildsUnedited),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Importing {
    /// It gives no parameters for the nodes whose names start so.
    Hides(&'static str),
    HasNoSettings,
    MakesOneEdit,
    BuildsUnedited,
}

fn with_edits<'a>(work: Work<'a>, most: usize) -> Work<'a> {
    let Work::Imported { graph, edits } = work else { return work };
    let edits: &[NodeEdit<'_>] = &edits[..edits.len().min(most)];
    Work::Imported { graph, edits }
}

unsafe impl Layer for Importing {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn read_graph(&self, inner: &Backend, raw: RawHandle) -> Result<Vec<ImportedNode>> {
        let mut nodes = inner.graphs().unwrap().read_graph(raw)?;
        for node in &mut nodes {
            match *self {
                Self::Hides(kind) if node.name.starts_with(kind) => node.params.clear(),
                Self::HasNoSettings => node.settings.clear(),
                _ => {}
            }
        }
        Ok(nodes)
    }

    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        let mut nodes = recording.nodes.to_vec();
        if *self == Self::BuildsUnedited {
            nodes.iter_mut().for_each(|node| node.work = with_edits(node.work, 0));
        }
        inner.graphs().unwrap().instantiate(&Recording::new(&nodes))
    }

    unsafe fn patch(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        node: NodeIndex,
        work: &Work<'_>,
    ) -> Result<()> {
        let most = if *self == Self::MakesOneEdit { 1 } else { usize::MAX };
        inner.graphs().unwrap().patch(graph, node, &with_edits(*work, most))
    }
}
