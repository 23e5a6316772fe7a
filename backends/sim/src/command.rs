//! Commands that outlive the call that brought them, and the checks on their form.

use crate::copies::{Copies, check_apart};
use crate::error::{Checked, require};
use crate::holes::Untouched;
use crate::kernel::Kernel;
use crate::machine::State;
use crate::raw::Label;
use crate::{Finding, FindingKind};
use gangway_core::kernel::{ArgExtras, LaunchConfig};
use gangway_core::{
    Access, Arg, Command, Error, KernelHandle, NodeIndex, Ordinal, Origin, Pattern, Region, Result,
};
use smallvec::{SmallVec, smallvec};
use std::fmt;
use std::sync::Arc;

/// What a command does to its regions.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Copies the second region to the first.
    Copy,
    /// Does the same for each pair of regions.
    Copies(Copies),
    Fill(Pattern),
    Launch {
        handle: KernelHandle,
        kernel: Arc<Kernel>,
        config: LaunchConfig,
        args: Arc<[Arg]>,
        extras: Option<Arc<ArgExtras>>,
        untouched: Option<Arc<Untouched>>,
    },
}

type Regions = SmallVec<[(Region, Access); 3]>;

/// An owned copy of a command that has passed the checks on its form.
#[derive(Clone, Debug)]
pub(crate) struct OwnedCommand {
    pub(crate) action: Action,
    pub(crate) regions: Regions,
    pub(crate) origin: Origin,
}

impl OwnedCommand {
    pub(crate) fn has_empty_grid(&self) -> bool {
        matches!(self.action, Action::Launch { config, .. } if config.is_empty())
    }

    pub(crate) fn untouched(&self) -> Option<&Untouched> {
        match &self.action {
            Action::Launch { untouched, .. } => untouched.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn operation(&self, site: Site) -> Arc<Operation> {
        let name = match &self.action {
            Action::Copy | Action::Copies(_) => Name::Copy,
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
    /// A stream of another device, which has this ordinal.
    Peer(Ordinal, usize),
    Node(NodeIndex),
    Replay {
        node: NodeIndex,
        stream: usize,
        origin: Origin,
    },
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
            Site::Peer(device, stream) => write!(f, ", on stream {stream} of sim:{device}"),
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
        let checked = self.check_command(command, &mut regions);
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

    /// Lists the command's `regions`, and says what it does with them unless it is of an unknown kind.
    fn check_command(
        &self,
        command: &Command<'_>,
        regions: &mut Regions,
    ) -> Checked<Option<Action>> {
        // These come first, since their regions are worked out from figures that may be wild.
        let copies = match command {
            Command::CopyBlocks(copy) => Some(self.check_block_copy(copy)?),
            Command::CopyPitched(copy) => Some(self.check_pitched_copy(copy)?),
            _ => None,
        };
        command.for_each_region(|region, access| regions.push((region, access)));
        for &(region, access) in regions.iter() {
            self.check_region(region, access)?;
            if !matches!(command, Command::Launch(_)) {
                let allocation = self.allocations.get(region.memory.word())?;
                allocation.check_committed(&(region.offset..region.end()))?;
            }
        }
        match copies {
            Some(copies) => check_apart(regions).map(|()| Some(Action::Copies(copies))),
            None => self.action(command),
        }
    }

    /// `None` if there are no regions.
    pub(crate) fn check_untouched(&self, regions: &[Region]) -> Checked<Option<Arc<Untouched>>> {
        regions.iter().try_for_each(|&region| self.check_region(region, Access::Read))?;
        Ok((!regions.is_empty()).then(|| Arc::new(Untouched::new(regions))))
    }

    pub(crate) fn check_region(&self, region: Region, access: Access) -> Checked {
        let allocation = self.allocations.get(region.memory.word())?;
        let bytes = allocation.bytes(region)?;
        if access.writes() && allocation.memory.is_read_only() {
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
                untouched: self.check_untouched(launch.untouched)?,
            },
            _ => return Ok(None),
        }))
    }
}
