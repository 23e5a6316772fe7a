//! A record of every segment and block, and its stored form.

use super::MemoryStats;
use gangway_core::{ByteSize, Error, Origin, Result};
use serde_json::{Value, json};
use std::io::Write;

/// A context's two pools, from [`Context::memory_snapshot`](crate::Context::memory_snapshot).
///
/// ```
/// use gangway::{BlockState, DType};
///
/// let ctx = gangway::open("sim")?;
/// let _x = ctx.empty([1000], DType::U8)?;
/// let snapshot = ctx.memory_snapshot()?;
/// assert!(matches!(snapshot.device.segments[0].blocks[0].state, BlockState::Live { .. }));
/// snapshot.write_json(std::io::stdout())?;
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemorySnapshot {
    /// The device, as its [`DeviceInfo`](gangway_core::DeviceInfo) displays.
    pub device_name: String,
    /// Device memory.
    pub device: PoolSnapshot,
    /// Pinned memory.
    pub pinned: PoolSnapshot,
}

/// One pool at one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolSnapshot {
    /// Its counts.
    pub stats: MemoryStats,
    /// Its cap, if it has one.
    pub cap: Option<ByteSize>,
    /// What it has from the driver. Those that hold the most memory come first.
    pub segments: Vec<SegmentSnapshot>,
}

/// One allocation, or one range of addresses, from the driver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SegmentSnapshot {
    /// Its length.
    pub size: ByteSize,
    /// The memory behind it: all of an allocation, and the committed pages of a range.
    pub reserved: ByteSize,
    /// The line whose request made it.
    pub origin: Origin,
    /// Its blocks in order, which cover all of it.
    pub blocks: Vec<BlockSnapshot>,
}

/// A part of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockSnapshot {
    /// Where it starts in its segment.
    pub offset: ByteSize,
    /// Its length.
    pub size: ByteSize,
    /// What it is used for.
    pub state: BlockState,
}

/// What a block is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockState {
    /// A tensor has it.
    #[non_exhaustive]
    Live {
        /// What was asked for.
        requested: ByteSize,
        /// The line that allocated it.
        origin: Origin,
    },
    /// It was freed, and work that uses it is not known to have finished.
    InFlight,
    /// Nothing uses it.
    Free,
}

impl MemorySnapshot {
    /// The `version` in what [`write_json`](Self::write_json) writes. Keys can be added without
    /// changing it.
    const VERSION: u32 = 1;

    /// Writes it as one line of JSON, with all sizes in bytes.
    pub fn write_json(&self, mut writer: impl Write) -> Result<()> {
        let value = json!({
            "format": "gangway-memory-snapshot",
            "version": Self::VERSION,
            "device_name": self.device_name,
            "device": self.device.to_json(),
            "pinned": self.pinned.to_json(),
        });
        let written =
            writer.write_all(format!("{value}\n").as_bytes()).and_then(|()| writer.flush());
        written.map_err(|error| Error::from(error).context("writing a memory snapshot"))
    }
}

impl PoolSnapshot {
    fn to_json(&self) -> Value {
        json!({
            "cap": self.cap.map(ByteSize::get),
            "requested": self.stats.requested.get(),
            "live": self.stats.live.get(),
            "reserved": self.stats.reserved.get(),
            "peak_live": self.stats.peak_live.get(),
            "peak_reserved": self.stats.peak_reserved.get(),
            "segments": Value::from_iter(self.segments.iter().map(SegmentSnapshot::to_json)),
        })
    }
}

impl SegmentSnapshot {
    fn to_json(&self) -> Value {
        json!({
            "size": self.size.get(),
            "reserved": self.reserved.get(),
            "origin": self.origin.to_string(),
            "blocks": Value::from_iter(self.blocks.iter().map(|block| block.to_json())),
        })
    }
}

impl BlockSnapshot {
    fn to_json(self) -> Value {
        let mut value = json!({ "offset": self.offset.get(), "size": self.size.get() });
        value["state"] = Value::from(match self.state {
            BlockState::Live { requested, origin } => {
                value["requested"] = requested.get().into();
                value["origin"] = origin.to_string().into();
                "live"
            }
            BlockState::InFlight => "in_flight",
            BlockState::Free => "free",
        });
        value
    }
}
