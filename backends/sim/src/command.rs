//! Commands that outlive the call that brought them, and the checks on their form.

use crate::error::{Checked, require};
use crate::kernel::Kernel;
use crate::machine::State;
use crate::memory::MemoryKind;
use crate::raw::Label;
use crate::{Finding, FindingKind};
use gangway_core::kernel::{ArgExtras, LaunchConfig};
use gangway_core::{
    Access, Arg, Command, Error, KernelHandle, NodeIndex, Origin, Pattern, Region, Result,
};
use smallvec::{SmallVec, smallvec};
use std::fmt;
use std::sync::Arc;

/// What a command does to its regions.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Copies the second region to the first.
    Copy,
    Fill(Pattern),
    Launch {
        handle: KernelHandle,
        kernel: Arc<Kernel>,
        config: LaunchConfig,
        args: Arc<[Arg]>,
        extras: Option<Arc<ArgExtras>>,
    },
}

/// An owned copy of a command that has passed the checks on its form.
#[derive(Clone, Debug)]
pub(crate) struct OwnedCommand {
    pub(crate) action: Action,
    pub(crate) regions: SmallVec<[(Region, Access); 3]>,
    pub(crate) origin: Origin,
}

impl OwnedCommand {
    pub(crate) fn has_empty_grid(&self) -> bool {
        matches!(self.action, Action::Launch { config, .. } if config.is_empty())
    }

    pub(crate) fn operation(&self, site: Site) -> Arc<Operation> {
        let name = match &self.action {
            Action::Copy => Name::Copy,
            Action::Fill(_) => Name::Fill,
            Action::Launch { kernel, .. } => Name::Kernel(kernel.name.clone()),
        };
        Arc::new(Operation { name, origin: self.origin, site })
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Name {
    Copy,
    Fill,
    Kernel(Arc<str>),
    /// Raw work, whose label says all that is known of it.
    Raw(Label),
}

/// Where a command runs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Site {
    Stream(usize),
    Node(NodeIndex),
    Replay { node: NodeIndex, stream: usize, origin: Origin },
}

/// A command, as reports name it.
#[derive(Debug)]
pub(crate) struct Operation {
    pub(crate) name: Name,
    pub(crate) origin: Origin,
    site: Site,
}

impl Operation {
    pub(crate) fn raw(label: Label) -> Arc<Self> {
        Arc::new(Self { name: Name::Raw(label), origin: Origin::caller(), site: Site::Stream(0) })
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Name::Copy => write!(f, "a copy at {}", self.origin),
            Name::Fill => write!(f, "a fill at {}", self.origin),
            Name::Kernel(name) => write!(f, "kernel `{name}` at {}", self.origin),
            Name::Raw(label) => return label.fmt(f),
        }?;
        match self.site {
            Site::Stream(stream) => write!(f, ", on stream {stream}"),
            Site::Node(node) => write!(f, ", node {} of a graph", node.0),
            Site::Replay { node, stream, origin } => {
                write!(f, ", node {} of the graph replayed at {origin}, on stream {stream}", node.0)
            }
        }
    }
}

impl State {
    /// Checks the rules that `command`'s variant documents, and makes an owned copy.
    pub(crate) fn own_command(
        &self,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<OwnedCommand> {
        let owned = self.own_resizable(command, origin)?;
        require!(!owned.has_empty_grid(), "the launch at {origin} has an empty grid");
        Ok(owned)
    }

    /// Like [`own_command`](Self::own_command), except that a launch can have an empty grid.
    pub(crate) fn own_resizable(
        &self,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<OwnedCommand> {
        let mut regions = smallvec![];
        command.for_each_region(|region, access| regions.push((region, access)));
        let checked = regions
            .iter()
            .try_for_each(|&(region, access)| self.check_region(region, access))
            .and_then(|()| self.action(command));
        match checked.map_err(|finding| finding.line(format_args!("in the command at {origin}")))? {
            Some(action) => {
                if let (Action::Launch { kernel, .. }, Command::Launch(launch)) = (&action, command)
                {
                    kernel.check_refusals(launch)?;
                }
                Ok(OwnedCommand { action, regions, origin })
            }
            None => Err(Error::unsupported(format_args!("the command {command:?}"))),
        }
    }

    pub(crate) fn check_region(&self, region: Region, access: Access) -> Checked {
        let allocation = self.allocations.get(region.memory.word())?;
        let bytes = allocation.bytes(region)?;
        if access.writes() && allocation.memory.kind == MemoryKind::Registered(Access::Read) {
            return Err(Finding::new(FindingKind::ReadOnly, allocation.name_bytes(&bytes)));
        }
        Ok(())
    }

    pub(crate) fn is_aligned(&self, region: Region, alignment: usize) -> Checked<bool> {
        let address = self.allocations.get(region.memory.word())?.address.offset(region.offset);
        Ok(address.get().is_multiple_of(alignment as u64))
    }

    fn action(&self, command: &Command<'_>) -> Checked<Option<Action>> {
        Ok(Some(match *command {
            Command::Copy { to, from } => {
                require!(to.len == from.len, "a copy of {} bytes into {}", from.len, to.len);
                let apart = to.end() <= from.offset || from.end() <= to.offset;
                require!(to.memory != from.memory || apart, "the two sides of a copy overlap");
                Action::Copy
            }
            Command::Fill { to, pattern } => {
                let width = pattern.as_bytes().len();
                require!(
                    self.is_aligned(to, width)? && to.len.is_multiple_of(width),
                    "a fill of bytes {}..{} is not aligned to its pattern of {width} bytes",
                    to.offset,
                    to.end()
                );
                Action::Fill(pattern)
            }
            Command::Launch(launch) => Action::Launch {
                handle: launch.kernel,
                kernel: self.check_launch(&launch)?,
                config: launch.config,
                args: launch.args.into(),
                extras: launch.extras.cloned().map(Arc::new),
            },
            _ => return Ok(None),
        }))
    }
}
