//! Commands and their parts, as the header spells them.

use crate::abi::*;
use crate::kernel::Kernel;
use gangway_core::kernel::{ArgExtras, LaunchConfig, ParamKind, Signature};
use gangway_core::{Access, Arg, Capability, Command, DeviceInfo, Error, Origin, Region, Result};
use gangway_core::{DeviceAddress, PitchedCopy, Work};
use smallvec::SmallVec;

/// A list that needs no allocation for most kernels' arguments.
type Short<T> = SmallVec<[T; 12]>;

/// A command and the arrays that it will point to.
pub(crate) struct Lowered {
    command: gw_command,
    args: Short<gw_arg>,
    arg_pointers: Short<*const gw_arg>,
    copies: Vec<gw_copy>,
    packed: Vec<u8>,
    untouched: Vec<gw_region>,
    moves: Vec<gw_block_move>,
    edits: Vec<gw_node_edit>,
}

impl Lowered {
    /// Lowers `work`, unless it is of a kind that the device has not claimed.
    ///
    /// # Safety
    ///
    /// A launch's kernel is loaded on a plugin's device.
    pub(crate) unsafe fn new(work: &Work<'_>, info: &DeviceInfo) -> Result<Self> {
        let mut command = gw_command { struct_size: size_of::<gw_command>(), ..Default::default() };
        let (mut args, mut copies, mut packed) = (Short::new(), Vec::new(), Vec::new());
        let (mut untouched, mut moves, mut edits) = (Vec::new(), Vec::new(), Vec::new());
        match *work {
            Work::Command(Command::Copy { to, from }) => {
                command.kind = GW_COMMAND_COPY;
                (command.to, command.from) = (to.into(), from.into());
            }
            Work::Command(Command::CopyMany(pairs)) => {
                require(info, Capability::BatchedCopies)?;
                command.kind = GW_COMMAND_COPY_MANY;
                copies.extend(
                    pairs.iter().map(|&(to, from)| gw_copy { to: to.into(), from: from.into() }),
                );
            }
            Work::Command(Command::CopyBlocks(copy)) => {
                require(info, Capability::BlockCopies)?;
                command.kind = GW_COMMAND_COPY_BLOCKS;
                (command.to, command.from) = (copy.to.into(), copy.from.into());
                (command.block_size, command.table) = (copy.block_len, copy.table.into());
                moves
                    .extend(copy.moves.iter().map(|it| gw_block_move { to: it.to, from: it.from }));
            }
            Work::Command(Command::CopyPitched(PitchedCopy { to, from, rows, .. })) => {
                require(info, Capability::PitchedCopies)?;
                command.kind = GW_COMMAND_COPY_PITCHED;
                (command.to, command.from) = (to.first_row.into(), from.first_row.into());
                (command.rows, command.to_pitch, command.from_pitch) = (rows, to.pitch, from.pitch);
            }
            Work::Command(Command::Fill { to, pattern }) => {
                require(info, Capability::Fill)?;
                let (bytes, mut word) = (pattern.as_bytes(), [0; 8]);
                word[..bytes.len()].copy_from_slice(bytes);
                command.kind = GW_COMMAND_FILL;
                command.to = to.into();
                command.pattern = u64::from_ne_bytes(word);
                command.pattern_size = bytes.len() as u32;
            }
            Work::Command(Command::Launch(launch)) => {
                // SAFETY: the caller vouches for the kernel.
                let kernel = unsafe { Kernel::of(launch.kernel) };
                command = bare_launch(kernel, launch.config, info)?;
                if !launch.untouched.is_empty() {
                    untouched = lower_untouched(launch.untouched, info)?;
                }
                args.extend(launch.args.iter().map(gw_arg::from));
                assign_roles(&mut args, &kernel.signature, launch.extras);
                if !kernel.signature.is_plain() {
                    // Only the plugin knows which sort of memory a handle is, and so its address.
                    packed = kernel.signature.pack(&launch, |_| DeviceAddress::NULL);
                }
            }
            Work::Foreign(foreign) => {
                command.kind = GW_COMMAND_FOREIGN;
                command.foreign = foreign.as_ptr();
            }
            Work::RecordEvent(event) => {
                require(info, Capability::GraphEvents)?;
                command.kind = GW_COMMAND_RECORD_EVENT;
                command.event = event.as_ptr();
            }
            Work::Imported { graph, edits: given } => {
                require(info, Capability::ImportedGraphs)?;
                (command.kind, command.foreign) = (GW_COMMAND_IMPORTED, graph.as_ptr());
                edits.extend(given.iter().map(|edit| gw_node_edit {
                    node: edit.node.get(),
                    params: edit.params.as_ptr().cast(),
                    params_size: edit.params.len(),
                }));
            }
            _ => return Err(Error::unsupported(format_args!("{work:?}"))),
        }
        Ok(Self {
            command,
            args,
            arg_pointers: Short::new(),
            copies,
            packed,
            untouched,
            moves,
            edits,
        })
    }

    /// The finished command. It points into `self`, which the borrow keeps in place.
    pub(crate) fn link(&mut self) -> &gw_command {
        if self.command.kind == GW_COMMAND_LAUNCH {
            self.arg_pointers = pointers(&self.args).collect();
            self.command.args = self.arg_pointers.as_ptr();
            self.command.arg_count = self.args.len();
            if !self.packed.is_empty() {
                self.command.packed = self.packed.as_ptr().cast();
                self.command.packed_size = self.packed.len();
            }
            if !self.untouched.is_empty() {
                self.command.untouched = self.untouched.as_ptr();
                self.command.untouched_count = self.untouched.len();
            }
        } else if self.command.kind == GW_COMMAND_COPY_BLOCKS {
            self.command.moves = self.moves.as_ptr();
            self.command.move_count = self.moves.len();
        } else if self.command.kind == GW_COMMAND_COPY_MANY {
            self.command.copies = self.copies.as_ptr();
            self.command.copy_count = self.copies.len();
        } else if self.command.kind == GW_COMMAND_IMPORTED {
            self.command.edits = self.edits.as_ptr();
            self.command.edit_count = self.edits.len();
        }
        &self.command
    }
}

pub(crate) fn lower_untouched(regions: &[Region], info: &DeviceInfo) -> Result<Vec<gw_region>> {
    require(info, Capability::UntouchedRanges)?;
    Ok(regions.iter().copied().map(gw_region::from).collect())
}

/// A launch with no arguments yet.
pub(crate) fn bare_launch(
    kernel: &Kernel,
    config: LaunchConfig,
    info: &DeviceInfo,
) -> Result<gw_command> {
    if config.cluster.is_some() || config.is_cooperative {
        config.needs().iter().try_for_each(|needed| require(info, needed))?;
    }
    Ok(gw_command {
        struct_size: size_of::<gw_command>(),
        kind: GW_COMMAND_LAUNCH,
        kernel: kernel.raw,
        grid: config.grid,
        block: config.block,
        shared_size: config.shared.get(),
        cluster: config.cluster.unwrap_or_default(),
        cooperative: config.is_cooperative.into(),
        ..Default::default()
    })
}

/// Tells each argument how the kernel comes by it.
fn assign_roles(args: &mut [gw_arg], signature: &Signature, extras: Option<&ArgExtras>) {
    let mut end = 0;
    for group in signature.split(extras) {
        end = group.args.end;
        for (index, arg) in args[group.args].iter_mut().enumerate() {
            (arg.role, arg.offset) = match group.param.kind() {
                ParamKind::AlsoUsed(_) => (GW_ROLE_ALSO_USED, 0),
                ParamKind::Table(_) if index > 0 => (GW_ROLE_TABLE_ENTRY, 0),
                _ => (GW_ROLE_PASSED, group.offset.get()),
            };
        }
    }
    args[end..].iter_mut().for_each(|arg| arg.role = GW_ROLE_VARIABLE);
}

/// Keeps the header's promise that a device is asked only for what it claims.
pub(crate) fn require(info: &DeviceInfo, capability: Capability) -> Result<()> {
    if info.supports(capability) {
        return Ok(());
    }
    Err(Error::unsupported(format_args!("`{capability}`")))
}

/// A list of pointers, which is how the header passes structs that a later version may lengthen.
pub(crate) fn pointers<T>(items: &[T]) -> impl Iterator<Item = *const T> {
    items.iter().map(std::ptr::from_ref)
}

pub(crate) fn access_code(access: Access) -> u32 {
    match access {
        Access::Read => GW_ACCESS_READ,
        Access::Write => GW_ACCESS_WRITE,
        Access::ReadWrite => GW_ACCESS_READ_WRITE,
    }
}

impl From<&Arg> for gw_arg {
    fn from(arg: &Arg) -> Self {
        let blank = Self { struct_size: size_of::<Self>(), ..Self::default() };
        match *arg {
            Arg::Scalar(value) => {
                let (scalar, scalar_size) = (value.bits(), value.as_bytes().len());
                Self { kind: GW_ARG_SCALAR, scalar, scalar_size, ..blank }
            }
            Arg::Buffer { region, access } => {
                let (region, access) = (region.into(), access_code(access));
                Self { kind: GW_ARG_BUFFER, region, access, ..blank }
            }
            Arg::EmptyBuffer => Self { kind: GW_ARG_EMPTY_BUFFER, ..blank },
        }
    }
}

impl From<Region> for gw_region {
    fn from(region: Region) -> Self {
        Self { memory: region.memory.as_ptr(), offset: region.offset, size: region.len }
    }
}

impl From<Origin> for gw_origin {
    fn from(origin: Origin) -> Self {
        let at = origin.location();
        Self { file: at.file_as_c_str().as_ptr(), line: at.line(), column: at.column() }
    }
}
