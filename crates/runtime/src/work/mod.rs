//! Work: the one form that it takes, and the way that it reaches the device or a capture.

mod backlog;
mod bindings;
mod block_list;
mod config;
mod footprint;
mod foreign;
mod fresh_copies;
mod import;
mod kernel;
mod module;
mod narrowing;
mod op;
mod plain_launch;
mod queue;
mod recorder;
mod regions;
mod replay;
mod row_copy;
mod submit;
mod table;
mod tape;
mod untouched;
mod view_index;

pub use block_list::BlockSlot;
pub use config::ResizableConfig;
pub use foreign::{ForeignBuffer, ForeignCall, ForeignResult};
pub use kernel::Kernel;
pub use module::Module;
pub use untouched::Untouched;

pub(crate) use bindings::{Bindings, Bound, Home, Position, View, ViewId};
pub(crate) use block_list::BlockList;
pub(crate) use config::ConfigSlots;
pub(crate) use foreign::{Foreign, ForeignBody};
pub(crate) use import::{Addresses, CapturedInput, Import, Pointer, PointerNode, Pointers, Tie};
pub(crate) use kernel::KernelCode;
pub(crate) use op::{Argument, Arguments, Constant, Extras, Lists, Lowered, Op, Pair};
pub(crate) use plain_launch::PlainLaunch;
pub(crate) use queue::Queue;
pub(crate) use recorder::Recorder;
pub(crate) use replay::{Outdated, Replay};
pub(crate) use row_copy::{Layout, RowCopy, Rows};
pub(crate) use tape::{MAX_NODES, Node, Tape};
