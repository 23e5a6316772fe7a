//! A device that, like hardware, says nothing of a race.

use gangway_core::layer::Layer;
use gangway_core::{
    Arg, Backend, BlockCopy, Capability, Command, DeviceInfo, EventHandle, EventStatus, EventWait,
    GraphHandle, Launch, NodeIndex, Origin, Recording, Region, Result, StreamHandle,
    StreamPriority, Work,
};
use parking_lot::Mutex;
use std::collections::VecDeque;

/// Keeps its own queues and graphs, and runs work as late as they allow, one piece at a time. The
/// simulator beneath sees only that sequence, so an ordering fault shows only as wrong data.
#[derive(Default)]
pub(crate) struct Late(Mutex<State>);

#[derive(Default)]
struct State {
    streams: Vec<Queue>,
    events: Vec<Option<RecordedEvent>>,
    graphs: Vec<Vec<(Work<'static>, Vec<NodeIndex>)>>,
}

#[derive(Default)]
struct Queue {
    done: usize,
    waiting: VecDeque<Item>,
}

/// A stream, and how many of its items come before the event.
type RecordedEvent = (usize, usize);

enum Item {
    Run(Command<'static>),
    Wait(RecordedEvent),
}

/// A command that outlives its call. A worker is short-lived, so its arguments are leaked.
pub(crate) fn kept(command: &Command<'_>) -> Command<'static> {
    match *command {
        Command::Copy { to, from } => Command::Copy { to, from },
        Command::Fill { to, pattern } => Command::Fill { to, pattern },
        Command::CopyPitched(copy) => Command::CopyPitched(copy),
        Command::CopyBlocks(BlockCopy { to, from, block_len, moves, table, .. }) => {
            Command::CopyBlocks(BlockCopy::new(to, from, block_len, moves.to_vec().leak(), table))
        }
        Command::Launch(launch) => {
            let args: &[Arg] = launch.args.to_vec().leak();
            let extras = launch.extras.map(|extras| &*Box::leak(Box::new(extras.clone())));
            Command::Launch(Launch::new(launch.kernel, launch.config, args).with_extras(extras))
        }
        Command::CopyMany(pairs) => Command::CopyMany(pairs.to_vec().leak()),
        _ => panic!("{command:?} is unknown"),
    }
}

pub(crate) fn kept_work(work: &Work<'_>) -> Work<'static> {
    match *work {
        Work::Command(command) => Work::Command(kept(&command)),
        Work::RecordEvent(event) => Work::RecordEvent(event),
        _ => panic!("foreign capture is not claimed"),
    }
}

impl State {
    unsafe fn reach(&mut self, inner: &Backend, (stream, position): RecordedEvent) -> Result<()> {
        while self.streams[stream].done < position {
            let queue = &mut self.streams[stream];
            queue.done += 1;
            match queue.waiting.pop_front().expect("an event lies within its queue") {
                Item::Wait(recorded) => self.reach(inner, recorded)?,
                Item::Run(command) => run_now(inner, &command)?,
            }
        }
        Ok(())
    }

    fn recorded_event(&self, event: EventHandle) -> RecordedEvent {
        self.events[event.word()].expect("the event was recorded")
    }
}

pub(crate) unsafe fn run_now(inner: &Backend, command: &Command<'_>) -> Result<()> {
    let device = inner.device();
    let (stream, event) = (device.create_stream()?, device.create_event(EventWait::Fast)?);
    device.submit(stream, command, Origin::caller())?;
    device.record_event(stream, event)?;
    device.synchronize_event(event)?;
    device.destroy_event(event).and(device.destroy_stream(stream))
}

fn push<T>(list: &mut Vec<T>, value: T) -> usize {
    list.push(value);
    list.len() - 1
}

unsafe impl Layer for Late {
    fn describe(&self, info: &mut DeviceInfo) {
        info.capabilities =
            info.capabilities.without(Capability::ForeignCapture).without(Capability::TimedEvents);
    }

    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn create_stream(&self, _: &Backend) -> Result<StreamHandle> {
        Ok(StreamHandle::from_word(push(&mut self.0.lock().streams, Queue::default())))
    }

    fn create_stream_with_priority(
        &self,
        inner: &Backend,
        _: StreamPriority,
    ) -> Result<StreamHandle> {
        self.create_stream(inner)
    }

    unsafe fn destroy_stream(&self, _: &Backend, _: StreamHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn submit(
        &self,
        _: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        _: Origin,
    ) -> Result<()> {
        self.0.lock().streams[stream.word()].waiting.push_back(Item::Run(kept(command)));
        Ok(())
    }

    fn create_event(&self, _: &Backend, _: EventWait) -> Result<EventHandle> {
        Ok(EventHandle::from_word(push(&mut self.0.lock().events, None)))
    }

    unsafe fn destroy_event(&self, _: &Backend, _: EventHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn record_event(
        &self,
        _: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        let mut state = self.0.lock();
        let queue = &state.streams[stream.word()];
        state.events[event.word()] = Some((stream.word(), queue.done + queue.waiting.len()));
        Ok(())
    }

    unsafe fn wait_event(
        &self,
        _: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        let mut state = self.0.lock();
        let wait = Item::Wait(state.recorded_event(event));
        state.streams[stream.word()].waiting.push_back(wait);
        Ok(())
    }

    /// Each query runs one more item of the event's stream.
    unsafe fn query_event(&self, inner: &Backend, event: EventHandle) -> Result<EventStatus> {
        let mut state = self.0.lock();
        let (stream, position) = state.recorded_event(event);
        let next = state.streams[stream].done + 1;
        state.reach(inner, (stream, position.min(next)))?;
        Ok(if next < position { EventStatus::Pending } else { EventStatus::Complete })
    }

    unsafe fn synchronize_event(&self, inner: &Backend, event: EventHandle) -> Result<()> {
        let mut state = self.0.lock();
        let recorded = state.recorded_event(event);
        state.reach(inner, recorded)
    }

    unsafe fn instantiate(&self, _: &Backend, recording: &Recording<'_>) -> Result<GraphHandle> {
        let nodes = recording.nodes.iter().map(|node| (kept_work(&node.work), node.after.to_vec()));
        Ok(GraphHandle::from_word(push(&mut self.0.lock().graphs, nodes.collect())))
    }

    /// Of the nodes that are ready, the one recorded last goes first.
    unsafe fn launch_graph(
        &self,
        _: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        _: Origin,
    ) -> Result<()> {
        let State { streams, events, graphs } = &mut *self.0.lock();
        let nodes = &graphs[graph.word()];
        let mut queued = vec![false; nodes.len()];
        while let Some(next) = (0..nodes.len())
            .rfind(|&node| !queued[node] && nodes[node].1.iter().all(|before| queued[before.get()]))
        {
            queued[next] = true;
            let queue = &mut streams[stream.word()];
            match nodes[next].0 {
                Work::Command(Command::Launch(launch)) if launch.config.is_empty() => {}
                Work::Command(command) => queue.waiting.push_back(Item::Run(command)),
                Work::RecordEvent(event) => {
                    events[event.word()] = Some((stream.word(), queue.done + queue.waiting.len()));
                }
                _ => unreachable!("no other work is kept"),
            }
        }
        Ok(())
    }

    unsafe fn launch_graph_with_untouched(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        _: &[Region],
        origin: Origin,
    ) -> Result<()> {
        self.launch_graph(inner, graph, stream, origin)
    }

    unsafe fn patch(
        &self,
        _: &Backend,
        graph: GraphHandle,
        node: NodeIndex,
        work: &Work<'_>,
    ) -> Result<()> {
        self.0.lock().graphs[graph.word()][node.get()].0 = kept_work(work);
        Ok(())
    }

    unsafe fn destroy_graph(&self, _: &Backend, _: GraphHandle) -> Result<()> {
        Ok(())
    }
}
