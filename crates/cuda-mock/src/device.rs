//! Starting the driver, and describing its GPUs.

use crate::call::Call;
use crate::context::Context;
use crate::ffi::{Out, exports};
use crate::handle::Handle;
use crate::status::{Result, Status, ensure, valid};
use crate::{Settings, Version, process};
use gangway_core::Ordinal;

pub(crate) const MULTIPROCESSORS: u32 = 4;
pub(crate) const MULTIPROCESSOR_THREADS: u32 = 2048;
pub(crate) const MULTIPROCESSOR_BLOCKS: u32 = 32;
pub(crate) const MULTIPROCESSOR_SHARED: u32 = 164 << 10;
pub(crate) const BLOCK_THREADS: u32 = 1024;
pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
/// The shared memory that a block has without asking, and with.
pub(crate) const DEFAULT_SHARED: u32 = 48 << 10;
pub(crate) const MAX_SHARED: u32 = 163 << 10;
pub(crate) const WARP: u32 = 32;

/// `CUdevice`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Device(pub(crate) i32);

#[derive(Default)]
pub(crate) struct Gpu {
    /// Its handle stays the same when it is released and retained again.
    pub(crate) primary: Option<Handle<Context>>,
    pub(crate) retains: usize,
    pub(crate) used_bytes: usize,
}

impl Call {
    pub(crate) fn ordinal(&self, device: Device) -> Result<Ordinal> {
        let exists = usize::try_from(device.0).is_ok_and(|index| index < self.gpus.len());
        ensure(exists, Status::INVALID_DEVICE).map(|()| Ordinal(device.0 as u32))
    }

    pub(crate) fn gpu(&mut self, ordinal: Ordinal) -> &mut Gpu {
        &mut self.gpus[ordinal.0 as usize]
    }

    pub(crate) fn total_memory(&self) -> usize {
        (self.settings.memory_mib as usize) << 20
    }

    fn give_uuid(&self, uuid: Out<[u8; 16]>, device: Device) -> Result {
        uuid.set(uuid_of(self.ordinal(device)?))
    }
}

pub(crate) fn uuid_of(gpu: Ordinal) -> [u8; 16] {
    let mut bytes = *b"Gangway mock GPU";
    bytes[15] = gpu.0 as u8;
    bytes
}

/// A `CUdevice_attribute`. The GPU lacks every feature that is not named here.
fn attribute(which: u32, gpu: Ordinal, settings: &Settings) -> Result<u32> {
    let Version(major, minor) = settings.capability;
    Ok(match which {
        1 => BLOCK_THREADS,
        2..=4 => MAX_BLOCK[which as usize - 2],
        5..=7 => MAX_GRID[which as usize - 5],
        8 => DEFAULT_SHARED,
        10 => WARP,
        11 => i32::MAX as u32, // the largest pitch
        14 => 512,             // the alignment of textures
        16 => MULTIPROCESSORS,
        33 => gpu.0 + 1, // the PCI bus
        37 => 256,       // the width of the memory bus
        38 => 4 << 20,   // the L2 cache
        39 => MULTIPROCESSOR_THREADS,
        40 => 2, // copy engines
        75 => major,
        76 => minor,
        81 => MULTIPROCESSOR_SHARED,
        97 => MAX_SHARED,
        106 => MULTIPROCESSOR_BLOCKS,
        111 => MULTIPROCESSOR_SHARED - MAX_SHARED, // the driver's share of each block's
        9 | 12 | 82 => 64 << 10,                   // constant bytes, and registers
        13 | 36 => 1_000_000,                      // clocks, in kHz
        // Overlapped copies and kernels, mapped and registered host memory, unified addresses,
        // priorities, managed memory, cooperative launches, virtual memory, its file descriptors,
        // and stream-ordered memory.
        15 | 19 | 31 | 41 | 78 | 83 | 89 | 91 | 95 | 99 | 102 | 103 | 113 | 115 => 1,
        17..=160 => 0,
        _ => return Err(Status::INVALID_VALUE.into()),
    })
}

exports!(
    fn cuInit(call: &mut Call, flags: u32) -> Result {
        valid(flags == 0)?;
        ensure(!call.gpus.is_empty(), Status::NO_DEVICE)?;
        process::mark_initialized();
        Ok(())
    }

    fn cuDriverGetVersion(call: &mut Call, version: Out<u32>) -> Result {
        let Version(major, minor) = call.settings.driver;
        version.set(major * 1000 + minor * 10)
    }

    fn cuDeviceGetCount(call: &mut Call, count: Out<u32>) -> Result {
        count.set(call.gpus.len() as u32)
    }

    fn cuDeviceGet(call: &mut Call, found: Out<Device>, device: Device) -> Result {
        call.ordinal(device).and_then(|_| found.set(device))
    }

    fn cuDeviceGetName(call: &mut Call, name: Out<u8>, room: i32, device: Device) -> Result {
        call.ordinal(device)?;
        // SAFETY: the caller gives the room.
        unsafe { name.set_text("Gangway mock GPU", room.try_into().unwrap_or(0)) }.map(drop)
    }

    fn cuDeviceGetUuid(call: &mut Call, uuid: Out<[u8; 16]>, device: Device) -> Result {
        call.give_uuid(uuid, device)
    }

    fn cuDeviceGetUuid_v2(call: &mut Call, uuid: Out<[u8; 16]>, device: Device) -> Result {
        call.give_uuid(uuid, device)
    }

    fn cuDeviceTotalMem_v2(call: &mut Call, bytes: Out<usize>, device: Device) -> Result {
        call.ordinal(device).and_then(|_| bytes.set(call.total_memory()))
    }

    fn cuDeviceGetAttribute(
        call: &mut Call,
        value: Out<u32>,
        which: u32,
        device: Device,
    ) -> Result {
        value.set(attribute(which, call.ordinal(device)?, call.settings)?)
    }
);
