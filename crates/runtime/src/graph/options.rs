//! The settings of a graph and of one capture.

use super::{Graph, PoolId};
use crate::context::CaptureMode;
use crate::stream::Stream;
use gangway_core::Result;
use std::fmt;

/// Who runs a graph's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Execution {
    /// The driver, as one native graph, with independent nodes side by side.
    Native,
    /// The runtime, which queues them one by one in the order recorded.
    Emulated,
}

/// Something about a capture that is allowed and probably not meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CaptureWarning {
    /// Nothing was recorded, so a replay does nothing.
    Empty,
    /// The capture's mode was used in place of another that the graph was given.
    ModeOverridden {
        /// The graph's mode.
        graph: CaptureMode,
        /// The mode that was used.
        capture: CaptureMode,
    },
    /// No node of an [imported](GraphBuilder::import) graph points to this input, so replacing it
    /// changes no node. Either the work does not use it, or the work finds it in another way.
    UnusedInput {
        /// Its position among the inputs.
        input: usize,
    },
    /// A pointer of an imported graph may belong to either of two inputs, which overlap or adjoin
    /// alike in both captures. A replacement must keep the distance between them.
    TiedInputs {
        /// Their positions among the inputs.
        inputs: [usize; 2],
    },
    /// A word points into this input in the first capture of an imported graph, and not to the same
    /// byte of it in the second. It is taken for a number, or for stale padding, and never changes.
    LookAlike {
        /// Its position among the inputs.
        input: usize,
        /// The position of the first node with such a word.
        node: usize,
    },
}

impl fmt::Display for CaptureWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("the capture recorded nothing"),
            Self::ModeOverridden { graph, capture } => {
                write!(f, "the capture's mode, {capture}, overrides the graph's, {graph}")
            }
            Self::UnusedInput { input } => write!(f, "no node points to input {input}"),
            Self::TiedInputs { inputs: [a, b] } => {
                write!(f, "inputs {a} and {b} share a pointer, so they can only move together")
            }
            Self::LookAlike { input, node } => write!(
                f,
                "a word of node {node} points into input {input}, and does not move with it"
            ),
        }
    }
}

/// Settings for one capture, which win over the graph's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CaptureOptions {
    pub(super) pool: Option<PoolId>,
    pub(super) mode: Option<CaptureMode>,
}

impl CaptureOptions {
    /// The graph's own settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes scratch from `pool`, which becomes the graph's pool.
    #[must_use]
    pub fn pool(self, pool: PoolId) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Captures in `mode`.
    #[must_use]
    pub fn mode(self, mode: CaptureMode) -> Self {
        Self { mode: Some(mode), ..self }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Settings {
    pub(super) replaceable: bool,
    pub(super) keep_graph: bool,
    pub(super) debug: bool,
    pub(super) serial: bool,
    pub(super) execution: Option<Execution>,
    pub(super) mode: Option<CaptureMode>,
}

/// Describes a [`Graph`] on a stream.
#[derive(Clone, Debug)]
#[must_use]
pub struct GraphBuilder {
    stream: Stream,
    settings: Settings,
    pool: Option<PoolId>,
}

impl Stream {
    /// Starts describing a graph that captures this stream and replays on it.
    pub fn graph(&self) -> GraphBuilder {
        GraphBuilder { stream: self.clone(), settings: Settings::default(), pool: None }
    }
}

impl GraphBuilder {
    /// Allows its tensors and [scalar slots](crate::ScalarSlot) to be changed between replays.
    pub fn replaceable(mut self) -> Self {
        self.settings.replaceable = true;
        self
    }

    /// Shares scratch with the other graphs of `pool` on this context.
    pub fn pool(self, pool: PoolId) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Captures in `mode`.
    pub fn mode(mut self, mode: CaptureMode) -> Self {
        self.settings.mode = Some(mode);
        self
    }

    /// Keeps the native graph for inspection through [`Graph::raw_graph`].
    pub fn keep_graph(mut self) -> Self {
        self.settings.keep_graph = true;
        self
    }

    /// Allows the [verbose](crate::DotDetail::Verbose) DOT dump.
    pub fn debug(mut self) -> Self {
        self.settings.debug = true;
        self
    }

    /// Runs the nodes one after another. Work that shares memory outside Gangway's tensors needs
    /// this, as edges come from the tensors alone.
    pub fn serial(mut self) -> Self {
        self.settings.serial = true;
        self
    }

    /// Insists on one way of running. Otherwise a graph is native wherever it can be.
    pub fn execution(mut self, execution: Execution) -> Self {
        self.settings.execution = Some(execution);
        self
    }

    /// A graph that has captured nothing yet.
    pub fn build(self) -> Graph {
        let (stream, pool) = (self.stream, self.pool.unwrap_or_else(PoolId::fresh));
        Graph { stream, settings: self.settings, pool, program: None, warnings: Vec::new() }
    }

    /// Builds the graph and [captures](Graph::capture) `body`. Returns it with what `body` returned.
    pub fn capture<T>(self, body: impl FnOnce(&Stream) -> Result<T>) -> Result<(Graph, T)> {
        let mut graph = self.build();
        let outputs = graph.capture(body)?;
        Ok((graph, outputs))
    }
}
