//! The list of what is measured.

use crate::memory::{self, SMALL_TENSORS};
use crate::{Body, Chains, Direction, Feed, Schedule, Setup, Workload, transfers};
use gangway::{ByteSize, Place, Result};
use std::time::Duration;

/// One piece of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Row {
    /// Allocating and freeing a block that is cached.
    Allocate(Place),
    /// Launching a small kernel eagerly.
    Launch,
    /// Replaying a chain of 100 kernels.
    ReplayChain,
    /// Replaying a chain of 100 kernels that are built from a portable body.
    ReplayPortable,
    /// Replaying 8 independent chains that were recorded on one stream.
    ReplayParallel,
    /// Replacing a large input that one kernel reads, and replaying.
    ReplaceLarge,
    /// Replacing a small input that 1,000 kernels read, replaying and waiting.
    ReplaceShared,
    /// Moving many small pinned tensors to the device.
    MovePinned,
    /// A large copy with pinned memory on the host's side.
    Pinned(Direction),
    /// A large copy with a `Vec` on the host's side.
    Staged(Direction),
    /// Allocating pinned memory with none cached.
    PinCold,
    /// Loading a checkpoint from the page cache.
    LoadWarm,
    /// Loading a checkpoint from the disk.
    LoadCold,
}

impl Row {
    /// Every row with its id, the quickest first.
    pub const ALL: [(&str, Self); 16] = [
        ("alloc-device", Self::Allocate(Place::Device)),
        ("alloc-pinned", Self::Allocate(Place::Pinned)),
        ("launch", Self::Launch),
        ("replay-chain", Self::ReplayChain),
        ("replay-portable", Self::ReplayPortable),
        ("replay-parallel", Self::ReplayParallel),
        ("replace-large", Self::ReplaceLarge),
        ("replace-shared", Self::ReplaceShared),
        ("move-small", Self::MovePinned),
        ("copy-up", Self::Pinned(Direction::Up)),
        ("copy-down", Self::Pinned(Direction::Down)),
        ("vec-up", Self::Staged(Direction::Up)),
        ("vec-down", Self::Staged(Direction::Down)),
        ("pin-cold", Self::PinCold),
        ("load-warm", Self::LoadWarm),
        ("load-cold", Self::LoadCold),
    ];

    /// What is done, with the sizes of this run.
    pub fn title(self, setup: &Setup) -> String {
        let (size, small) = (setup.transfer, setup.small());
        let load = |cache| {
            let bytes = setup.checkpoint().map_or(0, |checkpoint| checkpoint.size().get());
            format!("Load a {:.2} GB checkpoint, page cache {cache}", bytes as f64 / 1e9)
        };
        match self {
            Self::Allocate(place) => format!("Cached allocate and free, {place}"),
            Self::Launch => "Eager launch".into(),
            Self::ReplayChain => "Replay a chain of 100 kernels".into(),
            Self::ReplayPortable => "Replay a chain of 100 portable kernels".into(),
            Self::ReplayParallel => "Replay 128 kernels in 8 independent chains".into(),
            Self::ReplaceLarge => format!("Replace {} with 1 reader, replay", large_input(setup)),
            Self::ReplaceShared => format!("Replace {small} with 1,000 readers, replay, wait"),
            Self::MovePinned => format!("Move {SMALL_TENSORS} pinned tensors of {small}"),
            Self::Pinned(Direction::Up) => format!("Pinned copy of {size} to the device"),
            Self::Pinned(Direction::Down) => format!("Pinned copy of {size} from the device"),
            Self::Staged(Direction::Up) => format!("Upload {size} from a Vec"),
            Self::Staged(Direction::Down) => format!("Download {size} into a Vec"),
            Self::PinCold => format!("Pin {size}, cold"),
            Self::LoadWarm => load("warm"),
            Self::LoadCold => load("cold"),
        }
    }

    /// The bytes that it moves, if it is best told as a rate.
    pub fn bytes(self, setup: &Setup) -> Option<usize> {
        match self {
            Self::Pinned(_) | Self::Staged(_) => Some(setup.transfer.get()),
            Self::LoadWarm | Self::LoadCold => Some(setup.checkpoint().ok()?.size().get()),
            _ => None,
        }
    }

    /// Its kernels, if it has any.
    pub fn chains(self, setup: &Setup) -> Option<Chains> {
        let (count, depth, size, feed) = match self {
            Self::Launch => (1, 1, setup.small(), Feed::Eager),
            Self::ReplayChain | Self::ReplayPortable => (1, 100, setup.small(), Feed::Replay),
            Self::ReplayParallel => (8, 16, setup.small(), Feed::Replay),
            Self::ReplaceLarge => (1, 1, large_input(setup), Feed::Replace),
            Self::ReplaceShared => (1, 1000, setup.small(), Feed::ReplaceAndWait),
            _ => return None,
        };
        let body = if self == Self::ReplayPortable { Body::Portable } else { Body::Prebuilt };
        Some(Chains { count, depth, len: size.get() / size_of::<u32>(), feed, body })
    }

    /// The time that it is given.
    pub fn schedule(self) -> Schedule {
        let loading = |fewest_rounds, each_side, in_all| Schedule {
            fewest_rounds,
            each_side: Duration::from_millis(each_side),
            in_all: Duration::from_millis(in_all),
        };
        match self {
            Self::LoadWarm => loading(1, 1_500, 25_000),
            Self::LoadCold => loading(4, 3_000, 150_000),
            _ => Schedule::BRIEF,
        }
    }

    /// Puts the page cache as the row needs it before each round of `loader`.
    pub fn loading<'a>(self, setup: &'a Setup, loader: Workload<'a>) -> Result<Workload<'a>> {
        let checkpoint = setup.checkpoint()?;
        if self == Self::LoadCold {
            // Once beforehand too, so that no side's turn goes on writing the files out.
            checkpoint.evict()?;
            return Ok(loader.after(|| checkpoint.evict()));
        }
        Ok(loader.after(|| checkpoint.cache()))
    }

    /// Gangway's way of doing it.
    pub fn workload(self, setup: &Setup) -> Result<Workload<'_>> {
        if let Some(chains) = self.chains(setup) {
            return chains.workload(&setup.ctx);
        }
        match self {
            Self::Allocate(place) => memory::allocate(setup, place),
            Self::MovePinned => memory::move_pinned(setup),
            Self::PinCold => Ok(memory::pin_cold(setup)),
            Self::Pinned(direction) => transfers::pinned(setup, direction),
            Self::Staged(direction) => transfers::staged(setup, direction),
            _ => self.loading(setup, setup.checkpoint()?.workload(setup)),
        }
    }
}

fn large_input(setup: &Setup) -> ByteSize {
    ByteSize::new(setup.transfer.get() / 16)
}
