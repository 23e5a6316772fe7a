//! Everything that the driver keeps for a process.

use crate::Settings;
use crate::capture::Capture;
use crate::context::Context;
use crate::device::Gpu;
use crate::event::Event;
use crate::function::Function;
use crate::graph::{Executable, Graph, NodePlace};
use crate::handle::{Object, Table};
use crate::memory::Memory;
use crate::module::Module;
use crate::status::Status;
use crate::stream::Stream;
use gangway_sim::raw::Label;

#[derive(Default)]
pub(crate) struct Driver {
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) contexts: Table<Context>,
    pub(crate) memory: Memory,
    pub(crate) streams: Table<Stream>,
    pub(crate) events: Table<Event>,
    pub(crate) captures: Table<Capture>,
    pub(crate) modules: Table<Module>,
    pub(crate) functions: Table<Function>,
    pub(crate) graphs: Table<Graph>,
    pub(crate) nodes: Table<NodePlace>,
    pub(crate) executables: Table<Executable>,
    /// The sticky error.
    pub(crate) fault: Option<Status>,
    /// How many calls the injected failure has counted.
    pub(crate) counted_calls: u64,
}

impl Driver {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { gpus: (0..settings.gpus).map(|_| Gpu::default()).collect(), ..Self::default() }
    }

    /// Names all that the program made and still holds, but contexts and modules, which
    /// programs keep for life by custom.
    pub(crate) fn leaks(&self) -> impl Iterator<Item = String> {
        fn of<T: Object>(
            table: &Table<T>,
            label: fn(&T) -> Option<&Label>,
        ) -> impl Iterator<Item = String> {
            table.values().filter_map(label).map(|label| format!("the {} from {label}", T::NOUN))
        }
        (self.memory.leaks())
            .chain(of(&self.streams, |stream| stream.label.as_ref()))
            .chain(of(&self.events, |event| Some(&event.label)))
            .chain(of(&self.graphs, |graph| Some(&graph.label)))
            .chain(of(&self.executables, |executable| Some(&executable.label)))
    }
}
