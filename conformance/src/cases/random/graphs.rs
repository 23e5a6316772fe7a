//! The steps that capture, change and replay graphs.

use super::model::{Effect, Formula, Recording, Slot, View};
use super::program::{Capture, Choice, Number, OnGraph, Pair, Work};
use super::run::{Handle, Run, agree, trace};
use crate::cases::imported_graphs::{capture_twice, declare, import};
use gangway_core::{Access, DType, Result};
use gangway_runtime::{EndPointers, Execution, Graph, Place, PoolId, TensorSlot, Untouched};

/// A larger graph is not nested, as nesting could double sizes at every capture.
const MAX_NESTED_EFFECTS: usize = 40;

pub(super) struct Captured {
    name: usize,
    graph: Graph,
    recording: Recording,
    /// What the capture made and kept. Other steps get it once a replay has written it.
    outputs: Vec<Handle>,
    /// The slots, each with the length and place of the tensors that it takes.
    slots: Vec<(TensorSlot, Slot, usize, Place)>,
    /// Such a graph is not nested, since the capture may be one that the runtime replays.
    is_imported: bool,
}

/// The tensors of a graph that is fed by the host.
struct Staging {
    input: Handle,
    output: Handle,
    uploaded: Handle,
    kept: Handle,
}

impl Run<'_> {
    pub(super) fn capture(&mut self, capture: &Capture) -> Result<()> {
        let (name, s) = (self.captures, capture.stream);
        self.captures += 1;
        let staging = capture.staged.map(|len| self.staging(s, len)).transpose()?;
        let (mut builder, mut settings) = (self.streams[s].graph().replaceable(), String::new());
        if capture.shares_pool {
            builder = builder.pool(PoolId::chosen(0));
            settings += " in the shared pool";
        }
        if capture.replayed_by_runtime {
            builder = builder.execution(Execution::Emulated);
            settings += ", replayed by the runtime";
        }
        trace!(self, "g{name} = a capture of s{s}{settings}:");
        let mut graph = builder.build();
        let in_progress = graph.begin()?;

        let first_made = self.memory.storages();
        self.first_recorded = first_made;
        self.recorded = Some(Vec::new());
        if let Some(Staging { input, uploaded, .. }) = &staging {
            self.queue_on(s, Work::Copy, uploaded, input)?;
        }
        for queued in &capture.body {
            let other = &self.streams[queued.stream];
            if !other.is_capturing() {
                other.wait_event(&in_progress.stream().record_event()?)?;
            }
            self.queue(queued)?;
        }
        if let Some(Staging { output, uploaded, kept, .. }) = &staging {
            self.queue_on(s, Work::Copy, output, uploaded)?;
            self.stall(in_progress.stream())?;
            self.queue_on(s, Work::Copy, kept, uploaded)?;
            self.queue_on(s, Work::Fill(Number::Constant(-7)), uploaded, uploaded)?;
        }
        let made = self.handles.extract_if(.., |handle| handle.view.storage >= first_made);
        let kept = made.zip((0..8).cycle()).filter(|(_, bit)| capture.kept >> bit & 1 == 1);
        let outputs: Vec<_> = kept.map(|(handle, _)| handle).collect();
        outputs.iter().for_each(|output| trace!(self, "return {output}"));
        let effects = self.recorded.take().unwrap_or_default();

        if capture.abandoned {
            trace!(self, "abandon g{name}");
            return Ok(());
        }
        in_progress.end()?;
        let recording = Recording::new(effects);
        self.graphs.push(Captured {
            name,
            graph,
            recording,
            outputs,
            slots: Vec::new(),
            is_imported: false,
        });
        Ok(())
    }

    /// Adds a graph that another library captured on other tensors, and replays it on these.
    pub(super) fn import(&mut self, s: usize, to: &Handle, from: &Handle) -> Result<()> {
        let (name, stream) = (self.captures, &self.streams[s]);
        self.captures += 1;
        trace!(self, "g{name} = an import on s{s} of a copy, bound to {to} and {from}");
        // One element into its buffer, so that any tensor is as aligned.
        let like = |Handle { tensor, view }: &Handle| match tensor.place() {
            Place::Device => stream.empty([view.len + 1], DType::I32)?.rows(1..),
            Place::Mapped => self.context.pinned([view.len + 1], DType::I32)?.mapped()?.rows(1..),
            _ => self.context.pinned([view.len + 1], DType::I32)?.rows(1..),
        };
        let sets = [[like(to)?, like(from)?], [like(to)?, like(from)?]];
        let mut captures = capture_twice(stream, &sets, |s, [to, from]| s.copy(to, from))?;
        let inputs = declare(&sets, [Access::Write, Access::Read]);
        let inputs = inputs.map(|input| input.end_pointers(EndPointers::Absent));
        let mut graph = import(stream, &mut captures, &inputs)?;
        graph.replace_strict(&[(&sets[0][0], &to.tensor), (&sets[0][1], &from.tensor)])?;
        let recording = Recording::new(vec![Effect::new(Formula::Copy, vec![to.view, from.view])]);
        let (outputs, slots) = (Vec::new(), Vec::new());
        let mut captured = Captured { name, graph, recording, outputs, slots, is_imported: true };
        self.replay(&mut captured, s, None)?;
        self.graphs.push(captured);
        Ok(())
    }

    pub(super) fn nest(&mut self, s: usize, graph: Choice) -> Result<()> {
        let Some(index) = graph.index(self.graphs.len()) else { return Ok(()) };
        let Captured { name, graph, recording, is_imported, .. } = &mut self.graphs[index];
        if let Some(effects) = &mut self.recorded
            && !*is_imported
            && recording.effects.len() <= MAX_NESTED_EFFECTS
        {
            effects.extend_from_slice(&recording.effects);
            trace!(self, "g{name}.replay_on(s{s})");
            graph.replay_on(&self.streams[s])?;
        }
        Ok(())
    }

    fn staging(&mut self, s: usize, len: usize) -> Result<Staging> {
        Ok(Staging {
            input: self.new_tensor(s, Place::Pinned, len)?,
            output: self.new_tensor(s, Place::Pinned, len)?,
            kept: self.new_tensor(s, Place::Device, len)?,
            uploaded: self.new_tensor(s, Place::Device, len)?,
        })
    }

    pub(super) fn on_graph(&mut self, graph: Choice, action: &OnGraph) -> Result<()> {
        let Some(index) = graph.index(self.graphs.len()) else { return Ok(()) };
        let mut captured = self.graphs.remove(index);
        let Captured { name, graph, recording, .. } = &mut captured;
        match *action {
            OnGraph::Replay { stream } => self.replay(&mut captured, stream, None)?,
            OnGraph::ReplayWithUntouched { stream } => {
                let untouched = self.untouched_by(recording)?;
                self.replay(&mut captured, stream, Some(untouched))?;
                self.disturb(&captured.recording, stream, Choice(self.handles.len()))?;
            }
            OnGraph::SetBlocks { lists, stream } => {
                let moves = lists.within(usize::MAX);
                trace!(self, "g{name}.set_blocks({moves:?})");
                let (to, from): (Vec<_>, Vec<_>) = moves.iter().copied().unzip();
                agree(
                    graph.set_blocks(&self.block_slot, &to, &from),
                    recording.set_blocks(&moves),
                )?;
                self.replay(&mut captured, stream, None)?;
                self.disturb(&captured.recording, stream, Choice(lists.pairs[0].1))?;
            }
            OnGraph::Feed { stream, replays } => {
                for _ in 0..replays {
                    self.replay(&mut captured, stream, None)?;
                    self.feed(&captured.recording)?;
                }
            }
            OnGraph::Set { slot, value } => {
                trace!(self, "g{name}.set(Slot({slot}), {value})");
                agree(graph.set(&self.scalars[slot], value), recording.set(slot, value))?;
            }
            OnGraph::Replace(ref pairs) => self.replace(&mut captured, pairs)?,
            OnGraph::Bind(pair, slot) => self.bind(&mut captured, pair, slot)?,
            OnGraph::Drop => {
                trace!(self, "drop(g{name})");
                return Ok(());
            }
        }
        self.graphs.insert(index, captured);
        Ok(())
    }

    /// All of the program's elements that no kernel and no foreign work of a graph touches.
    fn untouched_by(&self, recording: &Recording) -> Result<Untouched> {
        let mut reachable = self.handles.iter().filter(|it| it.tensor.place() != Place::Pageable);
        reachable.try_fold(Untouched::new(), |all, Handle { tensor, view }| {
            let is_spared = |row: &usize| {
                let element = View { start: view.start + row, len: 1, ..*view };
                !recording.effects.iter().any(|effect| effect.may_compute_on(element))
            };
            all.rows(tensor, &Vec::from_iter((0..view.len).filter(is_spared)))
        })
    }

    /// `untouched` is from [`untouched_by`](Self::untouched_by).
    fn replay(
        &mut self,
        captured: &mut Captured,
        s: usize,
        untouched: Option<Untouched>,
    ) -> Result<()> {
        let Captured { name, graph, recording, outputs, .. } = captured;
        trace!(self, "g{name}.replay_on(s{s}), leaving {untouched:?}");
        match untouched {
            // SAFETY: the model says that no kernel touches these elements.
            Some(untouched) => unsafe {
                graph.replay_on_with_untouched(&self.streams[s], &untouched)
            },
            None => graph.replay_on(&self.streams[s]),
        }?;
        recording.effects.iter().for_each(|effect| self.memory.apply(effect));
        self.handles.append(outputs);
        Ok(())
    }

    /// Reads the host tensors that a graph writes, and rewrites those that it only reads.
    fn feed(&mut self, recording: &Recording) -> Result<()> {
        let on_host = self.handles.iter().filter(|handle| handle.tensor.place() != Place::Device);
        let used = on_host.filter(|it| recording.views().any(|view| view.overlaps(it.view)));
        for handle in used.cloned().collect::<Vec<_>>() {
            match recording.effects.iter().any(|effect| effect.views[0].overlaps(handle.view)) {
                true => self.read(&handle)?,
                false => self.rewrite(&handle)?,
            }
        }
        Ok(())
    }

    fn replace(&mut self, captured: &mut Captured, pairs: &[Pair]) -> Result<()> {
        let Captured { name, graph, recording, .. } = captured;
        let mut chosen = Vec::new();
        for &pair in pairs {
            let Some(old) = self.old_tensor(recording, pair)? else { return Ok(()) };
            chosen.push((
                self.new_for(pair, old.view.len, old.tensor.place(), Some(old.view.storage))?,
                old,
            ));
        }
        let text: Vec<_> = chosen.iter().map(|(new, old)| format!("{old} by {new}")).collect();
        trace!(self, "g{name}.replace({})", text.join(", "));
        let tensors: Vec<_> = chosen.iter().map(|(new, old)| (&old.tensor, &new.tensor)).collect();
        let slots = chosen.iter().map(|(new, old)| Ok((recording.slot(old.view)?, new.view)));
        let slots: Result<Vec<_>, _> = slots.collect();
        agree(graph.replace(&tensors), slots.and_then(|slots| recording.bind(&slots)))
    }

    fn bind(&mut self, captured: &mut Captured, pair: Pair, choice: Choice) -> Result<()> {
        let Captured { name, graph, recording, slots, .. } = captured;
        if let Some(old) = self.old_tensor(recording, pair)?
            && let Ok(operands) = recording.slot(old.view)
        {
            trace!(self, "slot{} = g{name}.slot({old})", slots.len());
            slots.push((graph.slot(&old.tensor)?, operands, old.view.len, old.tensor.place()));
        }
        let Some(index) = choice.index(slots.len()) else { return Ok(()) };
        let (slot, operands, len, place) = &slots[index];
        let new = self.new_for(pair, *len, *place, recording.storage_of(operands))?;
        trace!(self, "g{name}.bind(slot{index}, {new})");
        agree(graph.bind(&[(slot, &new.tensor)]), recording.bind(&[(operands.clone(), new.view)]))
    }

    /// A tensor that the graph uses and the program still holds.
    fn old_tensor(&self, recording: &Recording, pair: Pair) -> Result<Option<Handle>> {
        let holder = |view: View| self.handles.iter().find(|handle| handle.view.contains(view));
        let held = recording.views().filter_map(|view| Some((holder(view)?, view)));
        let held: Vec<_> = held.collect();
        let rows = held.iter().filter(|(_, row)| recording.views().any(|it| it.surrounds(*row)));
        if let Some((handle, row)) = pair.old.among(rows).filter(|_| pair.slides) {
            return handle.part(row.start - handle.view.start, row.len).map(Some);
        }
        let named = pair.old.among(held).map(|(handle, view)| match pair.whole {
            true => Ok(handle.clone()),
            false => handle.part(view.start - handle.view.start, view.len),
        });
        named.transpose()
    }

    /// A tensor to replace one that is now in `storage`.
    fn new_for(
        &mut self,
        pair: Pair,
        len: usize,
        place: Place,
        storage: Option<usize>,
    ) -> Result<Handle> {
        let fits = |handle: &&Handle| {
            let is_near = !pair.slides || Some(handle.view.storage) == storage;
            is_near && handle.view.len >= len && handle.tensor.place() == place
        };
        match pair.new.and_then(|choice| choice.among(self.handles.iter().filter(fits))) {
            Some(handle) => handle.part(pair.start, len),
            None => self.new_tensor(0, place, len),
        }
    }
}
