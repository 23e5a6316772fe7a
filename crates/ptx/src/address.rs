//! The layout of the generic address space.
//!
//! Global and constant addresses are the host's. Shared and local addresses have 32 bits, in which
//! each variable starts in the middle of a 1 MiB window of its own. So an address alone tells which
//! variable it was derived from, even when it has run off either end.

use crate::Memory;
use crate::types::Space;

pub(crate) const SHARED: u64 = Memory::ADDRESS_END + (1 << 32);
pub(crate) const LOCAL: u64 = Memory::ADDRESS_END + (2 << 32);
/// A function's address is this plus its index in the module.
pub(crate) const FUNCTIONS: u64 = Memory::ADDRESS_END + (3 << 32);
/// Where a cooperative launch's workspace lies.
pub(crate) const WORKSPACE: u64 = Memory::ADDRESS_END + (4 << 32);

/// The local window that holds the kernel's parameters.
pub(crate) const PARAMETER_WINDOW: usize = 4090;
/// The shared window that every `.extern` array names.
pub(crate) const DYNAMIC_WINDOW: usize = 0;

const WINDOW_BITS: u32 = 20;

/// The address, within its space, of the variable in `window`. Null is in no window.
pub(crate) fn window_start(window: usize) -> u64 {
    ((window as u64 + 1) << WINDOW_BITS) + (1 << (WINDOW_BITS - 1))
}

/// The window of a shared or local address, be it generic or not.
pub(crate) fn window_of(address: u64) -> usize {
    ((address as u32 >> WINDOW_BITS) as usize).wrapping_sub(1)
}

/// The space that a generic address points into.
#[inline]
pub(crate) fn space_of(address: u64) -> Space {
    match address & !0xffff_ffff {
        SHARED => Space::Shared,
        LOCAL => Space::Local,
        _ => Space::Global,
    }
}

/// The `(mask, base)` for which `address & mask | base` makes an address in `space` generic.
#[inline]
pub(crate) fn to_generic(space: Space) -> (u64, u64) {
    match space {
        Space::Shared => (0xffff_ffff, SHARED),
        Space::Local | Space::Param => (0xffff_ffff, LOCAL),
        Space::Generic | Space::Global | Space::Const => (u64::MAX, 0),
    }
}
