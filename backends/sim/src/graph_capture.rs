//! Native graphs, and the capture of foreign work.

use crate::command::{Action, OwnedCommand, Site};
use crate::device::stream_key;
use crate::error::{Checked, require};
use crate::graph::Graph;
use crate::machine::{Machine, State};
use crate::schedule::{self, Capture};
use crate::timeline::Time;
use crate::{Finding, FindingKind};
use gangway_core::{
    Capability, Command, Error, ErrorKind, ForeignHandle, GraphCapture, GraphHandle, ImportedNode,
    NodeIndex, Origin, RawHandle, Recording, Region, Result, StreamHandle, Work,
};
use std::mem;

impl State {
    fn commands(
        &self,
        work: &Work<'_>,
        origin: Origin,
        is_resizable: bool,
    ) -> Result<Vec<OwnedCommand>> {
        match work {
            Work::Command(launch @ Command::Launch(_)) if is_resizable => {
                Ok(vec![self.own_resizable(launch, origin)?])
            }
            _ if is_resizable => {
                let breach = format_args!("the node from {origin} is resizable, and not a launch");
                Err(Finding::new(FindingKind::Contract, breach).into())
            }
            Work::Command(command) => Ok(vec![self.own_command(command, origin)?]),
            Work::Foreign(foreign) => Ok(self.foreign.get(foreign.word())?.clone()),
            Work::Imported { graph, edits } => {
                self.edit(self.foreign.get(graph.word())?.clone(), edits)
            }
            Work::RecordEvent(event) => {
                self.events.get(event.word())?;
                require!(
                    !self.timed_events.contains(event),
                    "the node from {origin} records a timed event"
                );
                Ok(Vec::new())
            }
            _ => Err(Error::unsupported(format_args!("the graph node {work:?}"))),
        }
    }

    /// Whether `new` differs from `old` only as a patch may.
    fn is_patch(
        &self,
        old: &OwnedCommand,
        new: &OwnedCommand,
        is_resizable: bool,
    ) -> Checked<bool> {
        let shape = |command: &OwnedCommand| -> Checked<Vec<_>> {
            let regions = command.regions.iter().map(|&(region, access)| {
                Ok((
                    region.len,
                    access,
                    self.allocations.get(region.memory.word())?.memory.is_host(),
                ))
            });
            regions.collect()
        };
        let alike = match (&old.action, &new.action) {
            (Action::Copy, Action::Copy) => true,
            (Action::Copies(old), Action::Copies(new)) => return Ok(old.shape == new.shape),
            (Action::Fill(old), Action::Fill(new)) => old.as_bytes().len() == new.as_bytes().len(),
            (
                Action::Launch { handle, config, extras, .. },
                Action::Launch {
                    handle: new_handle, config: new_config, extras: new_extras, ..
                },
            ) => {
                let mut config = *config;
                if is_resizable {
                    (config.grid, config.shared) = (new_config.grid, new_config.shared);
                }
                (handle, &config, extras) == (new_handle, new_config, new_extras)
            }
            _ => false,
        };
        Ok(alike && shape(old)? == shape(new)?)
    }

    /// Admits and queues each node's present work, so that later patches leave this launch alone.
    ///
    /// Each event node ends a piece of work with its own sync point. As each comes after the one
    /// before, the stream's clock at that moment holds the nodes that it comes after and no others.
    fn replay(
        &mut self,
        graph: &mut Graph,
        stream: StreamHandle,
        untouched: &[Region],
        origin: Origin,
    ) -> Result<()> {
        let idle_from = self.uncaptured(stream, "launching a graph")?.time;
        if mem::take(&mut graph.patched) {
            graph.check_races(self)?;
        }
        let in_launch = |finding: Finding| finding.line(format_args!("by the launch at {origin}"));
        let spared = self.check_untouched(untouched).map_err(in_launch)?;
        for (later, event) in graph.events().enumerate() {
            self.check_recordable(event).map_err(in_launch)?;
            let shared = graph.events().take(later).any(|other| other == event);
            require!(!shared, "two nodes of a graph record event {}", event.word());
        }
        let start = self.timeline.submit().max(idle_from);
        let mut ends = vec![Time::ZERO; graph.nodes.len()];
        let mut tasks = Vec::with_capacity(ends.len());
        let (mut order, mut events) = (graph.draw_order(&mut self.schedule.rng).into_iter(), 0);
        while let Some(index) = order.next() {
            let (node, point) = (&graph.nodes[index], self.schedule.next_point(stream)?);
            let site =
                Site::Replay { node: NodeIndex(index as u32), stream: stream.word(), origin };
            let mut time = node.after.iter().map(|node| ends[node.get()]).fold(start, Time::max);
            for command in node.commands.iter().filter(|command| !command.has_empty_grid()) {
                let task = self.admit(command, (stream, point), site, spared.as_deref())?;
                time = self.timeline.work(stream, node.point.slot, time, &task);
                tasks.push(task);
            }
            ends[index] = time;
            if node.event.is_some() || order.len() == 0 {
                graph.uses.insert(point);
                self.schedule.push(stream, schedule::Work::Tasks(mem::take(&mut tasks)))?;
            }
            if let Some(event) = node.event {
                self.record(event, stream, time)?;
                self.schedule.hold_after_graph_event(stream, events)?;
                events += 1;
            }
        }
        self.schedule.streams.get_mut(stream.word())?.time =
            ends.into_iter().fold(start, Time::max);
        Ok(())
    }
}

// SAFETY: a launch is queued all at once, with its own copy of every node's work, in an order that
// keeps to the edges. An event is recorded once the nodes that it comes after are queued.
unsafe impl GraphCapture for Machine {
    unsafe fn instantiate(&self, recording: &Recording<'_>) -> Result<GraphHandle> {
        self.call(|state| {
            require!(!recording.nodes.is_empty(), "a graph has no nodes");
            let mut graph = Graph::default();
            for node in recording.nodes {
                if node.is_resizable {
                    self.need(Capability::ResizableLaunches)?;
                }
                if let Work::Imported { .. } = node.work {
                    self.need(Capability::ImportedGraphs)?;
                }
                graph.push(node, state.commands(&node.work, node.origin, node.is_resizable)?)?;
            }
            graph.check_races(state)?;
            Ok(GraphHandle::from_word(state.graphs.insert(graph)))
        })
    }

    unsafe fn launch_graph(
        &self,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()> {
        // SAFETY: an empty promise is kept.
        unsafe { self.launch_graph_with_untouched(graph, stream, &[], origin) }
    }

    unsafe fn launch_graph_with_untouched(
        &self,
        graph: GraphHandle,
        stream: StreamHandle,
        untouched: &[Region],
        origin: Origin,
    ) -> Result<()> {
        self.call_on(&[stream_key(stream), ("graph", graph.word())], |state| {
            self.make_room(state)?;
            let mut taken = mem::take(state.graphs.get_mut(graph.word())?);
            let outcome = state.replay(&mut taken, stream, untouched, origin);
            *state.graphs.get_mut(graph.word())? = taken;
            outcome
        })
    }

    unsafe fn patch(&self, graph: GraphHandle, node: NodeIndex, work: &Work<'_>) -> Result<()> {
        self.call_on(&[("graph", graph.word())], |state| {
            let (nodes, index) = (&state.graphs.get(graph.word())?.nodes, node.get());
            require!(index < nodes.len(), "node {index} of a graph of {} is patched", nodes.len());
            let old = &nodes[index];
            let commands = match *work {
                Work::Imported { graph, edits } if old.imported == Some(graph) => {
                    state.edit(old.commands.clone(), edits)?
                }
                _ => state.commands(work, old.origin, old.is_resizable)?,
            };
            let in_node = |finding: Finding| {
                finding.line(format_args!("in a patch of node {index}, from {}", old.origin))
            };
            let allowed = match (work, old.event) {
                (&Work::RecordEvent(event), Some(present)) => {
                    state.events.get(present.word()).map_err(in_node)?;
                    state.graphs.get_mut(graph.word())?.nodes[index].event = Some(event);
                    return Ok(());
                }
                (Work::RecordEvent(_), None) | (_, Some(_)) => false,
                (Work::Foreign(_), None) => old.is_foreign,
                (&Work::Imported { graph, .. }, None) => old.imported == Some(graph),
                _ => {
                    !old.is_foreign
                        && old.imported.is_none()
                        && state
                            .is_patch(&old.commands[0], &commands[0], old.is_resizable)
                            .map_err(in_node)?
                }
            };
            if !allowed {
                let breach = "a node changes in more than its values and where its regions lie";
                return Err(in_node(Finding::new(FindingKind::Contract, breach)).into());
            }
            let graph = state.graphs.get_mut(graph.word())?;
            graph.nodes[index].commands = commands;
            // Nodes can conflict between two patches, so the search for races waits for a launch.
            graph.patched = true;
            Ok(())
        })
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        self.release(
            |state| state.graphs.remove(graph.word()),
            |state, graph| {
                let idle = state.schedule.host.covers(&graph.uses);
                require!(idle, "a graph is destroyed before its launches are known to be over");
                Ok(())
            },
        )
    }

    unsafe fn begin_foreign(&self, stream: StreamHandle) -> Result<()> {
        self.call_on(&[stream_key(stream)], |state| {
            state.uncaptured(stream, "beginning a capture")?.capture = Some(Capture::default());
            Ok(())
        })
    }

    unsafe fn end_foreign(&self, stream: StreamHandle) -> Result<ForeignHandle> {
        self.call_on(&[stream_key(stream)], |state| {
            let capture = state.schedule.streams.get_mut(stream.word())?.capture.take();
            let Capture { commands, ruined_by } = capture.ok_or_else(|| {
                Finding::new(FindingKind::Contract, "a capture is ended that was not begun")
            })?;
            if let Some(call) = ruined_by {
                let message = format!("the capture of foreign work was ruined by {call}");
                return Err(Error::new(ErrorKind::Driver, message));
            }
            Ok(ForeignHandle::from_word(state.foreign.insert(commands)))
        })
    }

    unsafe fn release_foreign(&self, foreign: ForeignHandle) -> Result<()> {
        self.release(|state| state.foreign.remove(foreign.word()), |_, _| Ok(()))
    }

    /// A graph's handle is its raw form too, and it is its own executable.
    unsafe fn raw_graph(&self, graph: GraphHandle) -> Result<RawHandle> {
        self.need(Capability::RawGraphs)?;
        self.call(|state| {
            state.graphs.get(graph.word())?;
            Ok(RawHandle::new(graph.as_ptr::<()>()))
        })
    }

    unsafe fn raw_executable(&self, graph: GraphHandle) -> Result<RawHandle> {
        // SAFETY: the contracts are the same.
        unsafe { self.raw_graph(graph) }
    }

    unsafe fn read_graph(&self, raw: RawHandle) -> Result<Vec<ImportedNode>> {
        self.need(Capability::ImportedGraphs)?;
        let word = raw.as_ptr().addr();
        self.call_on(&[("graph", word)], |state| state.read_graph(state.graphs.get(word)?))
    }

    unsafe fn copy_graph(&self, raw: RawHandle) -> Result<ForeignHandle> {
        self.need(Capability::ImportedGraphs)?;
        let word = raw.as_ptr().addr();
        self.call_on(&[("graph", word)], |state| {
            let nodes = state.graphs.get(word)?.nodes.iter();
            let commands = nodes.flat_map(|node| &node.commands).cloned().collect();
            Ok(ForeignHandle::from_word(state.foreign.insert(commands)))
        })
    }
}
