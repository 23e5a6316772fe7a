//! Faults in block copies and pitched copies.

use crate::Broken;
use crate::bases::Base;
use crate::graphs::{LateLaunch, Patch};
use gangway_core::layer::Layer;
use gangway_core::{
    Access, AllocationRequest, Backend, BlockCopy, ByteSize, Capability, Command, EventWait,
    HostCaching, Origin, PitchedCopy, Region, Result, StreamHandle,
};

pub(crate) fn all() -> Vec<Broken> {
    let sim = Base::Discrete;
    let blocks = |name, case, edit: fn(BlockCopy<'_>) -> _| {
        Broken::new(name, case, sim, move || EditBlocks(edit))
    };
    let (sizes, patch) = ("scattered_copies::blocks_of_any_size", "scattered_copies::patch_blocks");
    let (row_sizes, patch_rows) =
        ("scattered_copies::rows_of_any_size", "scattered_copies::patch_rows");
    vec![
        blocks("blocks_keep_their_numbers", "scattered_copies::blocks_between_any_memory", |it| {
            let block = |of: Region, number| of.part(number as usize * it.block_len, it.block_len);
            it.moves.iter().map(|m| (block(it.to, m.from), block(it.from, m.from))).collect()
        }),
        blocks("blocks_move_whole_words_only", sizes, |it| {
            let words = |region: Region| region.part(0, region.len & !3);
            it.pairs().map(|(to, from)| (words(to), words(from))).collect()
        }),
        blocks("blocks_stop_at_a_grid_limit", sizes, |it| it.pairs().take(1024).collect()),
        blocks(
            "blocks_of_one_region_are_skipped",
            "scattered_copies::blocks_within_one_region",
            |it| it.pairs().filter(|_| it.to != it.from).collect(),
        ),
        Broken::new(
            "table_is_read_at_submission",
            "scattered_copies::table_is_read_in_order",
            Base::Late,
            || EarlyTable,
        ),
        Broken::new(
            "block_copy_writes_its_whole_target",
            "scattered_copies::other_blocks_are_free",
            Base::Late,
            || {
                WritesBack(|command| match command {
                    Command::CopyBlocks(copy) => Some(copy.to),
                    _ => None,
                })
            },
        ),
        Broken::new("patch_keeps_the_first_moves", patch, sim, || Patch(|_, _| None)),
        Broken::new("patch_changes_queued_moves", patch, sim, LateLaunch::default),
        Broken::new(
            "rows_are_read_end_to_end",
            "scattered_copies::rows_between_any_memory",
            sim,
            || EditCommands(|it| on_rows(it, |copy| copy.from.pitch = copy.from.first_row.len)),
        ),
        Broken::new("rows_stop_at_a_grid_limit", row_sizes, sim, || {
            EditCommands(|it| on_rows(it, |copy| copy.rows = copy.rows.min(1024)))
        }),
        Broken::new("pitch_is_rounded_down_to_words", row_sizes, sim, || {
            EditCommands(|it| {
                on_rows(it, |it| it.from.pitch = (it.from.pitch & !3).max(it.from.first_row.len))
            })
        }),
        Broken::new(
            "rows_of_one_matrix_stop_at_the_first",
            "scattered_copies::rows_interleave",
            sim,
            || {
                EditCommands(|it| {
                    on_rows(it, |copy| {
                        if copy.to.first_row.memory == copy.from.first_row.memory {
                            copy.rows = 1;
                        }
                    })
                })
            },
        ),
        Broken::new("patch_keeps_the_first_rows", patch_rows, sim, || Patch(|_, _| None)),
        Broken::new("patch_changes_queued_rows", patch_rows, sim, LateLaunch::default),
    ]
}

fn on_rows(command: &mut Command<'_>, edit: fn(&mut PitchedCopy)) {
    if let Command::CopyPitched(copy) = command {
        edit(copy);
    }
}

/// Changes each command on its way to the device.
pub(crate) struct EditCommands(pub(crate) fn(&mut Command<'_>));

unsafe impl Layer for EditCommands {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let mut command = *command;
        self.0(&mut command);
        inner.device().submit(stream, &command, origin)
    }
}

/// Carries out a block copy as the plain copies that it is given.
struct EditBlocks(fn(BlockCopy<'_>) -> Vec<(Region, Region)>);

unsafe impl Layer for EditBlocks {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let Command::CopyBlocks(copy) = *command else {
            return inner.device().submit(stream, command, origin);
        };
        self.0(copy).into_iter().filter(|(to, _)| to.len > 0).try_for_each(|(to, from)| {
            inner.device().submit(stream, &Command::Copy { to, from }, origin)
        })
    }
}

/// What `region` holds now, whatever is queued, in new pinned memory.
unsafe fn snapshot(inner: &Backend, region: Region) -> Result<(Region, &'static [u8])> {
    let request = AllocationRequest::new(ByteSize::new(region.len), Origin::caller());
    let pinned = inner.host().allocate_host(&request, HostCaching::Cached)?;
    let (device, to) = (inner.device(), Region::new(pinned.memory, region.len));
    let (stream, event) = (device.create_stream()?, device.create_event(EventWait::Fast)?);
    device.submit(stream, &Command::Copy { to, from: region }, Origin::caller())?;
    device.record_event(stream, event)?;
    device.synchronize_event(event)?;
    inner.host().begin_host_access(to, Access::Read, Origin::caller())?;
    Ok((to, std::slice::from_raw_parts(pinned.address.as_ptr(), region.len)))
}

/// Reads a block copy's table on the host when the command is submitted.
struct EarlyTable;

unsafe impl Layer for EarlyTable {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let mut command = *command;
        if let Command::CopyBlocks(copy) = &mut command {
            let (table, bytes) = snapshot(inner, copy.table)?;
            (copy.table, copy.moves) = (table, &bytemuck::cast_slice(bytes)[..1]);
        }
        inner.device().submit(stream, &command, origin)
    }
}

/// Works on a staged copy of a buffer, which it takes at submission and writes back whole.
pub(crate) struct WritesBack(pub(crate) fn(&Command<'_>) -> Option<Region>);

impl WritesBack {
    pub(crate) unsafe fn stage(
        inner: &Backend,
        stream: StreamHandle,
        to: Region,
        origin: Origin,
    ) -> Result<()> {
        let (from, _) = snapshot(inner, to)?;
        inner.device().submit(stream, &Command::Copy { to, from }, origin)
    }
}

unsafe impl Layer for WritesBack {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        self.0(command).map_or(Ok(()), |buffer| Self::stage(inner, stream, buffer, origin))?;
        inner.device().submit(stream, command, origin)
    }
}
