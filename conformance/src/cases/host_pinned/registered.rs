//! Registered memory that starts within a page, and that goes back to its owner.

use super::{bytes_at, register_unaligned};
use crate::cases::{Fixture, Outcome};
use crate::rig::{PATTERNS, Rig, Sort, expect_bytes, noise};
use gangway_core::{Access, Capability, ErrorKind};

pub(super) fn registrations_share_a_page(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let mut expected = noise(0, 4096);
    let pages = rig.pages(&expected, Access::ReadWrite)?;
    let register = |offset, len| rig.register(pages.offset(offset), len, Access::ReadWrite);
    let (first, second) = (register(100, 200)?, register(300, 200)?);
    // The rest of the page is the owner's, who goes on using it.
    for (seed, (offset, len)) in [(0, 100), (500, 3596)].into_iter().enumerate() {
        expected[offset..][..len].copy_from_slice(&noise(seed + 1, len));
        // SAFETY: these bytes are not registered.
        unsafe { bytes_at(pages.offset(offset), len) }.copy_from_slice(&expected[offset..][..len]);
    }
    // The second range is written after the first is unregistered.
    for (region, offset) in [(first, 100), (second, 300)] {
        let bytes = noise(offset, region.len);
        rig.copy_now(region, rig.holding(Sort::Device, &bytes)?)?;
        expect_bytes(format_args!("the range at offset {offset}"), &rig.read(region)?, &bytes)?;
        rig.free(region)?;
        expected[offset..][..region.len].copy_from_slice(&bytes);
    }
    // SAFETY: no part of the page is registered.
    let seen = unsafe { bytes_at(pages, expected.len()) };
    expect_bytes("a page with ranges at bytes 100 to 299 and 300 to 499", seen, &expected)?;
    rig.close()
}

pub(super) fn backends_register_one_page(fx: &Fixture) -> Outcome {
    let (rig, bytes) = (Rig::open(fx)?, noise(1, 4096));
    // This one is dropped first, so its range never outlives the pages.
    let other = Rig::open(fx)?;
    let pages = rig.pages(&bytes, Access::ReadWrite)?;
    let can_be_read_only = fx.info().supports(Capability::ReadOnlyRegistration);
    let access = if can_be_read_only { Access::Read } else { Access::ReadWrite };
    let mut first = other.register(pages.offset(100), 200, access)?;
    let register_second = || rig.register(pages.offset(300), 200, Access::ReadWrite);
    let second = match register_second() {
        Err(refusal) if refusal.kind() == ErrorKind::Unsupported && access == Access::Read => {
            other.free(first)?;
            first = other.register(pages.offset(100), 200, Access::ReadWrite)?;
            register_second()?
        }
        second => second?,
    };
    let copied = other.device(first.len)?;
    other.copy_now(copied, first)?;
    expect_bytes("copied from the first backend's range", &other.read(copied)?, &bytes[100..300])?;
    let write = |seed, when: &str| {
        let message = noise(seed, second.len);
        rig.copy_now(second, rig.holding(Sort::Device, &message)?)?;
        expect_bytes(format_args!("the second range, {when}"), &rig.read(second)?, &message)
    };
    write(2, "beside the first")?;
    other.close()?;
    write(3, "after the first backend was closed")?;
    rig.close()
}

pub(super) fn unregistered_memory_is_left_alone(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (mut owned, later) = (vec![0_u8; 8192], noise(2, 8192));
    let pages = rig.pages(&owned, Access::ReadWrite)?;
    let region = rig.register(pages, owned.len(), Access::ReadWrite)?;
    rig.copy_now(region, rig.holding(Sort::Device, &noise(1, owned.len()))?)?;
    rig.free(region)?;
    // SAFETY: the pages are no longer registered.
    unsafe { bytes_at(pages, owned.len()) }.copy_from_slice(&later);
    // A driver that puts a release off makes it at a later wait, allocation or registration.
    rig.expect_working("after `unregister`")?;
    rig.free(rig.holding(Sort::Registered, &[0; 64])?)?;
    // SAFETY: the pages are still not registered.
    owned.copy_from_slice(unsafe { bytes_at(pages, later.len()) });
    expect_bytes("what the owner wrote after `unregister`", &owned, &later)?;
    rig.close()
}

/// A fill's address is aligned, so its offset in such a range is not.
pub(super) fn fill_in_an_unaligned_registration(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, mut expected) = (rig.stream()?, noise(1, 256));
    let memory = register_unaligned(&rig, &expected)?;
    let aligned = super::address(&rig, memory).get().wrapping_neg() % 8;
    for (index, pattern) in PATTERNS.into_iter().enumerate() {
        let part = memory.part(aligned + 56 * index, 40);
        rig.expect_fill(stream, memory, part, pattern, &mut expected)?;
    }
    rig.close()
}
