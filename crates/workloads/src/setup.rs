//! The device, the sizes that suit it, and the data that rows share.

use crate::{RandomCheckpoint, timed};
use gangway::{ByteSize, Context, DType, DeviceClass, Result};
use std::cell::OnceCell;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

const FULL_TRANSFER: usize = ByteSize::gib(1).get();
const LEAST_TRANSFER: usize = ByteSize::mib(1).get();
/// For a device whose memory is the host's own.
const HOSTED_TRANSFER: usize = ByteSize::mib(64).get();
const FULL_CHECKPOINT: u64 = 7_000_000_000;
const LONGEST_TRANSFER_SECONDS: f64 = 0.25;
/// In bytes a second. An H200 wipes nearly three times as fast.
const SLOWEST_WIPE: f64 = 250e9;

/// What the rows of one run work with.
#[derive(Debug)]
pub struct Setup {
    /// The device.
    pub ctx: Context,
    /// The size of a large transfer, a power of two. The other sizes follow it.
    pub transfer: ByteSize,
    folder: PathBuf,
    data: OnceCell<Vec<u32>>,
    checkpoint: OnceCell<Result<RandomCheckpoint>>,
}

impl Setup {
    /// Finds the sizes that suit the device, with no transfer over `most`. A checkpoint goes into
    /// `folder` if a row needs one.
    pub fn new(ctx: Context, most: ByteSize, folder: PathBuf) -> Result<Self> {
        let info = ctx.info();
        let is_hosted = matches!(info.class, DeviceClass::Cpu | DeviceClass::Simulator);
        let bounds = [
            if is_hosted { HOSTED_TRANSFER } else { FULL_TRANSFER },
            most.get(),
            info.total_memory.get() / 12,
            info.limits.max_allocation.get(),
            (copy_rate(&ctx)? * LONGEST_TRANSFER_SECONDS) as usize,
        ];
        let bound = bounds.into_iter().fold(usize::MAX, usize::min).max(LEAST_TRANSFER);
        let transfer = ByteSize::new(1 << bound.ilog2());
        Ok(Self { ctx, transfer, folder, data: OnceCell::new(), checkpoint: OnceCell::new() })
    }

    /// The same sizes and folder, for another context.
    pub fn on(&self, ctx: Context) -> Self {
        let (transfer, folder) = (self.transfer, self.folder.clone());
        Self { ctx, transfer, folder, data: OnceCell::new(), checkpoint: OnceCell::new() }
    }

    /// The size of a small tensor: 4 KiB at full size.
    pub fn small(&self) -> ByteSize {
        ByteSize::new(self.transfer.get() / 4096).min(ByteSize::kib(4))
    }

    /// Random bytes, as many as a large transfer moves.
    pub fn data(&self) -> &[u8] {
        bytemuck::cast_slice(self.data.get_or_init(|| random_words(self.transfer.get() / 4, 0)))
    }

    /// The checkpoint, which is 7 GB at full size.
    pub fn checkpoint(&self) -> Result<&RandomCheckpoint> {
        let size = FULL_CHECKPOINT / (FULL_TRANSFER / self.transfer.get()) as u64;
        let made = self.checkpoint.get_or_init(|| RandomCheckpoint::within(&self.folder, size));
        made.as_ref().map_err(Clone::clone)
    }

    /// A checkpoint of a few megabytes, with which a loader can get its start-up behind it.
    pub fn tiny_checkpoint(&self) -> Result<RandomCheckpoint> {
        RandomCheckpoint::within(&self.folder, 8 << 20)
    }

    /// Gives back all cached memory, so that what comes next starts cold.
    pub fn trim(&self) -> Result<()> {
        self.ctx.synchronize()?;
        let freed = self.ctx.trim()?;
        self.ctx.trim_pinned()?;
        // NVIDIA's driver goes on wiping freed memory on a copy engine, which holds up other copies.
        // That cost belongs to the round that is over.
        thread::sleep(Duration::from_secs_f64(freed.get() as f64 / SLOWEST_WIPE));
        Ok(())
    }
}

/// The best of a few pinned copies, in bytes a second.
fn copy_rate(ctx: &Context) -> Result<f64> {
    let (stream, shape) = (ctx.stream()?, [LEAST_TRANSFER]);
    let host = ctx.pinned_from(shape, &vec![1_u8; LEAST_TRANSFER])?;
    let device = ctx.empty(shape, DType::U8)?;
    (0..4).try_fold(0.0, |best: f64, _| {
        let took = timed(1, |_| stream.copy(&device, &host), || stream.synchronize())?;
        Ok(best.max(LEAST_TRANSFER as f64 / took.as_secs_f64()))
    })
}

/// The same `count` random words for the same `seed`.
pub fn random_words(count: usize, seed: u64) -> Vec<u32> {
    let mut words = vec![0; count];
    fastrand::Rng::with_seed(seed).fill(bytemuck::cast_slice_mut(&mut words));
    words
}
