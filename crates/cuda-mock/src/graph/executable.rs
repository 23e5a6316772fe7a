//! Instantiating and launching graphs.

use super::plan::Branches;
use super::{Graph, Plan};
use crate::call::Call;
use crate::ffi::{Out, exports};
use crate::handle::{Handle, Object};
use crate::memory::GraphMemory;
use crate::status::{Status, ensure, unsupported, valid};
use crate::stream::Stream;
use crate::work::Work;
use gangway_sim::raw::{Label, Mark};
use std::sync::Arc;

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const DEVICE_LAUNCH: u64 = 4;
const USE_NODE_PRIORITY: u64 = 8;

pub(crate) struct Executable {
    pub(super) plan: Arc<Plan>,
    pub(super) graph: Handle<Graph>,
    branches: Branches,
    /// Its last launch, which the next one follows on whichever stream.
    last_launch: Mark,
    frees_on_launch: bool,
    pub(crate) label: Label,
}

impl Object for Executable {
    const NOUN: &str = "executable graph";
    const MISSING: Status = Status::INVALID_VALUE;
}

impl Call {
    /// What a plan's last launch allocated, and nothing has freed.
    fn unfreed(&self, plan: &Plan) -> Vec<GraphMemory> {
        let unfreed = plan.nodes.iter().filter_map(|node| match &node.work {
            Work::Allocate(memory) if self.is_allocated(memory) => Some(memory.clone()),
            _ => None,
        });
        unfreed.collect()
    }
}

exports!(
    fn cuGraphInstantiateWithFlags(
        call: &mut Call,
        made: Out<Handle<Executable>>,
        graph: Handle<Graph>,
        flags: u64,
    ) -> Result {
        call.context()?;
        call.refuse_during_capture()?;
        if flags & DEVICE_LAUNCH != 0 {
            valid(flags & AUTO_FREE_ON_LAUNCH == 0)?;
            return Err(unsupported("launching graphs from the device"));
        }
        made.check().and(valid(flags & !(AUTO_FREE_ON_LAUNCH | USE_NODE_PRIORITY) == 0))?;
        let is_taken = || call.executables.values().any(|executable| executable.graph == graph);
        ensure(!(call.graphs.get(graph)?.has_memory_nodes() && is_taken()), Status::NOT_SUPPORTED)?;
        let executable = Executable {
            plan: Arc::new(call.plan(graph)?),
            graph,
            branches: Branches::default(),
            last_launch: Mark::default(),
            frees_on_launch: flags & AUTO_FREE_ON_LAUNCH != 0,
            label: call.label(),
        };
        made.set(call.executables.insert(executable))
    }

    fn cuGraphExecDestroy(call: &mut Call, executable: Handle<Executable>) -> Result {
        call.executables.get(executable)?;
        call.refuse_during_capture()?;
        let queues = call.executables.remove(executable)?.branches.queues;
        queues.into_iter().for_each(|queue| call.system.destroy_stream(queue));
        call.collect_graph_memory()
    }

    /// There is nothing to upload, but it takes its turn among the launches.
    fn cuGraphUpload(
        call: &mut Call,
        executable: Handle<Executable>,
        stream: Handle<Stream>,
    ) -> Result {
        call.executables.get(executable)?;
        let (system, queue) =
            (call.system, call.stream(stream).and_then(|stream| call.queue(stream))?);
        let last = &mut call.executables.get_mut(executable)?.last_launch;
        system.wait(queue, last);
        *last = system.mark(queue);
        Ok(())
    }

    fn cuGraphLaunch(
        call: &mut Call,
        handle: Handle<Executable>,
        stream: Handle<Stream>,
    ) -> Result {
        let &Executable { ref plan, frees_on_launch, .. } = call.executables.get(handle)?;
        let (plan, system, label) = (plan.clone(), call.system, call.label());
        let (queue, unfreed) =
            (call.stream(stream).and_then(|it| call.queue(it))?, call.unfreed(&plan));
        valid(frees_on_launch || unfreed.is_empty())?;
        let executable = call.executables.get_mut(handle)?;
        system.wait(queue, &executable.last_launch);
        let mut branches = Branches { taken: 0, ..std::mem::take(&mut executable.branches) };
        let outcome = (unfreed.iter().try_for_each(|memory| call.release(queue, memory, &label)))
            .and_then(|()| call.replay(&plan, queue, &mut branches, &label));
        let executable = call.executables.get_mut(handle)?;
        (executable.branches, executable.last_launch) = (branches, system.mark(queue));
        outcome
    }
);
