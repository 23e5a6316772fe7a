//! Looking at a context's pools, and limiting them.

use super::{Context, Effect};
use crate::pool::{DevicePool, LiveBlock, MemoryKind, MemorySnapshot};
use gangway_core::{ByteSize, Result, sort};

impl Context {
    /// The device pool that it was [opened with](super::ContextOptions::device_pool).
    pub fn device_pool(&self) -> DevicePool {
        match self.pool(MemoryKind::Device).is_expandable {
            true => DevicePool::Expandable,
            false => DevicePool::Fixed,
        }
    }

    /// The cap on memory of `kind`, if one was set.
    pub fn cap(&self, kind: MemoryKind) -> Option<ByteSize> {
        self.pool(kind).cap()
    }

    /// Changes the cap on memory of `kind`, or lifts it with `None`.
    ///
    /// A pool that holds more than the new cap waits for its freed blocks and gives its cache back.
    /// If live tensors still hold more, the error is [`InUse`](gangway_core::ErrorKind::InUse) and
    /// the old cap stays.
    ///
    /// ```
    /// use gangway::{ByteSize, DType, MemoryKind};
    ///
    /// let ctx = gangway::open("sim")?;
    /// drop(ctx.empty([16 << 20], DType::U8)?);
    /// ctx.set_cap(MemoryKind::Device, ByteSize::mib(8))?;
    /// assert!(ctx.empty([16 << 20], DType::U8).is_err());
    /// ctx.set_cap(MemoryKind::Device, None)?;
    /// assert!(ctx.empty([16 << 20], DType::U8).is_ok());
    /// # Ok::<(), gangway::Error>(())
    /// ```
    pub fn set_cap(&self, kind: MemoryKind, cap: impl Into<Option<ByteSize>>) -> Result<()> {
        self.check("set_cap", Effect::Blocks)?;
        self.tracker().collect();
        self.pool(kind).set_cap(cap.into())
    }

    /// Starts the peaks of both pools afresh, from what is live and reserved now.
    pub fn reset_peaks(&self) {
        if self.driver().check_process().is_ok() {
            self.parts().device_pool.reset_peaks();
            self.parts().pinned_pool.reset_peaks();
        }
    }

    /// Gives cached device and pinned memory back to the driver, and returns how much. Memory that
    /// unfinished work uses stays.
    pub fn trim(&self) -> Result<ByteSize> {
        let freed = self.trim_pinned()? + self.pool(MemoryKind::Device).trim()?;
        Ok(freed + self.parts().on_trim.get().map_or(ByteSize::ZERO, |shrink| shrink(self)))
    }

    /// Has each trim call `shrink`, which gives back the memory that a higher floor can spare.
    pub(crate) fn on_trim(&self, shrink: fn(&Self) -> ByteSize) {
        self.parts().on_trim.get_or_init(|| shrink);
    }

    /// Like [`trim`](Self::trim), for pinned memory alone.
    pub fn trim_pinned(&self) -> Result<ByteSize> {
        self.check("trim", Effect::Blocks)?;
        self.tracker().collect();
        self.pool(MemoryKind::Pinned).trim()
    }

    /// Every live block of device and pinned memory, largest first, for hunting a leak.
    pub fn live_blocks(&self) -> Vec<LiveBlock> {
        let mut blocks = Vec::new();
        if self.driver().check_process().is_ok() {
            self.parts().device_pool.live_blocks(&mut blocks);
            self.parts().pinned_pool.live_blocks(&mut blocks);
        }
        sort::by_key(&mut blocks, |block| std::cmp::Reverse(block.size));
        blocks
    }

    /// Every segment and block of both pools, with the lines that allocated them. It makes no
    /// driver call, so it works in a capture and after a device fault.
    pub fn memory_snapshot(&self) -> Result<MemorySnapshot> {
        self.driver().check_process()?;
        Ok(MemorySnapshot {
            device_name: self.info().to_string(),
            device: self.parts().device_pool.snapshot(),
            pinned: self.parts().pinned_pool.snapshot(),
        })
    }
}
