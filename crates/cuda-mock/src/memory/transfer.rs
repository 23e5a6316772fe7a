//! The two ends of a copy and its size, from each form in which a program gives them.

use super::Address;
use crate::status::{Result, Status, unsupported};

/// One end of a copy.
#[derive(Clone, Copy)]
pub(super) struct End {
    start: Address,
    /// Whether the function takes only memory that the driver knows here.
    pub(super) must_be_known: bool,
    /// The bytes from one row to the next, and from one layer of rows to the next.
    pub(super) pitches: [usize; 2],
}

pub(super) fn device(start: Address) -> End {
    End { start, must_be_known: true, pitches: [0; 2] }
}

pub(super) fn any(start: Address) -> End {
    End { must_be_known: false, ..device(start) }
}

#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub(super) to: End,
    pub(super) from: End,
    /// The bytes in a row, the rows in a layer, and the layers.
    pub(super) size: [usize; 3],
}

pub(super) fn row(to: End, from: End, len: usize) -> Transfer {
    Transfer { to, from, size: [len, 1, 1] }
}

/// The fields that each end has in `CUDA_MEMCPY2D` and `CUDA_MEMCPY3D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Place {
    memory_type: u32,
    host: Address,
    device: Address,
    _array: u64,
}

/// `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Copy2d {
    from: End2d,
    to: End2d,
    size: [usize; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct End2d {
    origin: [usize; 2],
    place: Place,
    pitch: usize,
}

/// `CUDA_MEMCPY3D`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Copy3d {
    from: End3d,
    to: End3d,
    size: [usize; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct End3d {
    origin: [usize; 3],
    _level: usize,
    place: Place,
    _reserved: u64,
    pitch: usize,
    height: usize,
}

impl End {
    fn new(place: Place, [x, y, z]: [usize; 3], pitch: usize, height: usize) -> Result<Self> {
        let end = match place.memory_type {
            1 => any(place.host),
            2 => device(place.device),
            3 => return Err(unsupported("CUDA arrays")),
            4 => any(place.device),
            _ => return Err(Status::INVALID_VALUE.into()),
        };
        let end = Self { pitches: [pitch, pitch.saturating_mul(height)], ..end };
        Ok(Self { start: end.row(y, z).saturating_add(x as u64), ..end })
    }

    pub(super) fn row(self, row: usize, layer: usize) -> Address {
        let [across, down] = self.pitches;
        let offset = row.saturating_mul(across).saturating_add(layer.saturating_mul(down));
        self.start.saturating_add(offset as u64)
    }
}

impl Copy2d {
    pub(super) fn transfer(self) -> Result<Transfer> {
        let end = |End2d { origin: [x, y], place, pitch }| End::new(place, [x, y, 0], pitch, 0);
        Ok(Transfer {
            to: end(self.to)?,
            from: end(self.from)?,
            size: [self.size[0], self.size[1], 1],
        })
    }
}

impl Copy3d {
    pub(crate) fn transfer(self) -> Result<Transfer> {
        let end = |it: End3d| End::new(it.place, it.origin, it.pitch, it.height);
        Ok(Transfer { to: end(self.to)?, from: end(self.from)?, size: self.size })
    }
}

impl From<Transfer> for Copy3d {
    fn from(Transfer { to, from, size }: Transfer) -> Self {
        let end = |End { start, must_be_known, pitches: [pitch, layer] }| {
            let memory_type = if must_be_known { 2 } else { 4 };
            let place = Place { memory_type, host: 0, device: start, _array: 0 };
            let height = layer.checked_div(pitch).unwrap_or(0);
            End3d { origin: [0; 3], _level: 0, place, _reserved: 0, pitch, height }
        };
        Self { from: end(from), to: end(to), size }
    }
}
