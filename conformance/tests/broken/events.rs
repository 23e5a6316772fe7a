//! Faults of ordering.

use crate::Broken;
use crate::bases::Base;
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Command, EventHandle, EventStatus, EventWait, GraphHandle, Origin, Result,
    StreamHandle,
};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};

pub(crate) fn all() -> Vec<Broken> {
    let (early, late) = ("device::query_completes_with_the_work", Base::Late);
    vec![
        Broken::new("event_completes_early", early, late, || QuerySays(EventStatus::Complete)),
        Broken::new("event_stays_pending", "device::synchronize_waits", late, || {
            QuerySays(EventStatus::Pending)
        }),
        Broken::new(
            "sleeping_wait_returns_at_once",
            "device::synchronize_waits",
            late,
            Sleepless::default,
        ),
        Broken::new(
            "event_is_recorded_only_once",
            "device::event_is_reusable",
            late,
            RecordOnce::default,
        ),
        Broken::new("wait_is_ignored", "device::wait_orders_streams", late, || {
            LazyWaits::keeping(0)
        }),
        Broken::new("only_the_last_wait_counts", "device::waits_add_up", late, || {
            LazyWaits::keeping(1)
        }),
        Broken::new("waits_apply_only_to_commands", "device::event_covers_waits", late, || {
            LazyWaits::keeping(usize::MAX)
        }),
        Broken::new(
            "small_copies_take_another_queue",
            "device::stream_runs_in_order",
            late,
            || {
                SideQueue::taking(
                    |command| matches!(command, Some(Command::Copy { from, .. }) if from.offset > 0),
                )
            },
        ),
        Broken::new("fills_take_another_queue", "device::fill_keeps_its_place", late, || {
            SideQueue::taking(|command| matches!(command, Some(Command::Fill { .. })))
        }),
        Broken::new(
            "batches_take_another_queue",
            "device::copy_many_keeps_its_place",
            Base::Batched,
            || SideQueue::taking(|command| matches!(command, Some(Command::CopyMany(_)))),
        ),
        Broken::new(
            "fills_do_not_wait_for_kernels",
            "device::launches_keep_their_place",
            late,
            || SideQueue::taking(|command| matches!(command, Some(Command::Fill { .. }))),
        ),
        Broken::new(
            "kernels_take_another_queue",
            "device::launches_keep_their_arguments",
            late,
            || SideQueue::taking(|command| matches!(command, Some(Command::Launch(_)))),
        ),
        Broken::new(
            "graphs_take_another_queue",
            "graph_capture::launch_keeps_its_place",
            late,
            || SideQueue::taking(|command| command.is_none()),
        ),
    ]
}

struct QuerySays(EventStatus);

unsafe impl Layer for QuerySays {
    unsafe fn query_event(&self, _: &Backend, _: EventHandle) -> Result<EventStatus> {
        Ok(self.0)
    }
}

#[derive(Default)]
struct Sleepless(Mutex<HashMap<EventHandle, EventWait>>);

unsafe impl Layer for Sleepless {
    fn create_event(&self, inner: &Backend, wait: EventWait) -> Result<EventHandle> {
        let event = inner.device().create_event(wait)?;
        self.0.lock().insert(event, wait);
        Ok(event)
    }

    unsafe fn synchronize_event(&self, inner: &Backend, event: EventHandle) -> Result<()> {
        let sleeps = self.0.lock()[&event] == EventWait::Sleep;
        if sleeps { Ok(()) } else { inner.device().synchronize_event(event) }
    }
}

#[derive(Default)]
struct RecordOnce(Mutex<HashSet<EventHandle>>);

unsafe impl Layer for RecordOnce {
    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        if self.0.lock().insert(event) {
            inner.device().record_event(stream, event)
        } else {
            Ok(())
        }
    }
}

/// Gathers waits into a list for the stream's next command, keeping only the newest few.
struct LazyWaits {
    kept: usize,
    lists: Mutex<HashMap<StreamHandle, Vec<EventHandle>>>,
}

impl LazyWaits {
    fn keeping(kept: usize) -> Self {
        Self { kept, lists: Mutex::default() }
    }
}

unsafe impl Layer for LazyWaits {
    unsafe fn wait_event(
        &self,
        _: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        self.lists.lock().entry(stream).or_default().push(event);
        Ok(())
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let list = self.lists.lock().remove(&stream).unwrap_or_default();
        let mut newest = list.into_iter().rev().take(self.kept);
        newest.try_for_each(|event| inner.device().wait_event(stream, event))?;
        inner.device().submit(stream, command, origin)
    }
}

/// Sends some work to a second queue, which joins the stream only at its next event.
struct SideQueue {
    /// It is given `None` for the launch of a graph.
    takes: fn(Option<&Command<'_>>) -> bool,
    sides: Mutex<HashMap<StreamHandle, StreamHandle>>,
}

impl SideQueue {
    fn taking(takes: fn(Option<&Command<'_>>) -> bool) -> Self {
        Self { takes, sides: Mutex::default() }
    }

    fn route(&self, stream: StreamHandle, command: Option<&Command<'_>>) -> StreamHandle {
        if (self.takes)(command) { self.sides.lock()[&stream] } else { stream }
    }
}

unsafe impl Layer for SideQueue {
    fn create_stream(&self, inner: &Backend) -> Result<StreamHandle> {
        let (stream, side) = (inner.device().create_stream()?, inner.device().create_stream()?);
        self.sides.lock().insert(stream, side);
        Ok(stream)
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        inner.device().submit(self.route(stream, Some(command)), command, origin)
    }

    unsafe fn launch_graph(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        stream: StreamHandle,
        origin: Origin,
    ) -> Result<()> {
        crate::graphs::of(inner).launch_graph(graph, self.route(stream, None), origin)
    }

    unsafe fn record_event(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        event: EventHandle,
    ) -> Result<()> {
        let (device, side) = (inner.device(), self.sides.lock()[&stream]);
        let joined = device.create_event(EventWait::Fast)?;
        device.record_event(side, joined)?;
        device.wait_event(stream, joined)?;
        device.record_event(stream, event)
    }
}
