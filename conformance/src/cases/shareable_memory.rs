//! The contract of exporting and importing memory. A second opening of the device stands for the
//! other process.

use super::support::refused;
use super::{Case, Fixture, Outcome};
use crate::rig::{Resource, Rig, expect_bytes, noise};
use gangway_core::Capability::ShareableMemory;
use gangway_core::{Access, ErrorKind, Region, Result};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("import_is_the_same_memory", "Each import has the bytes of its export, even on the device that made it, and a write through one handle shows through the others.", import_is_the_same_memory).needs(&[ShareableMemory]),
    Case::new("last_user_keeps_the_memory", "A descriptor keeps the memory after its maker has closed, and an import keeps it after the descriptor is closed.", last_user_keeps_the_memory).needs(&[ShareableMemory]),
    Case::new("descriptor_closes_on_exec", "An exported descriptor is closed when the process runs another program.", descriptor_closes_on_exec).needs(&[ShareableMemory]),
    Case::new("wrong_imports_are_refused", "Importing a pipe, a device file, a plain file or more than the memory has is `InvalidArgument`, and the device still works.", wrong_imports_are_refused).needs(&[ShareableMemory]),
    Case::new("release_gives_memory_back", "Sharing memory over and over, with refused imports too, uses up no memory and no descriptors.", release_gives_memory_back).needs(&[ShareableMemory]),
];

const PAGES: usize = 2;
/// The cases look at so many bytes at a time, since a page can be megabytes.
const WINDOW: usize = 128;

/// Both ends of the memory, and the bytes around its middle.
fn windows(whole: Region) -> [Region; 3] {
    [0, (whole.len - WINDOW) / 2, whole.len - WINDOW].map(|offset| whole.part(offset, WINDOW))
}

fn mark(rig: &Rig, whole: Region, seed: usize) -> Result<()> {
    (seed..).zip(windows(whole)).try_for_each(|(seed, part)| rig.write(part, &noise(seed, WINDOW)))
}

#[track_caller]
fn expect_mark(rig: &Rig, what: &str, whole: Region, seed: usize) -> Outcome {
    for (seed, part) in (seed..).zip(windows(whole)) {
        let what = format_args!("{what}, from byte {}", part.offset);
        expect_bytes(what, &rig.read(part)?, &noise(seed, WINDOW))?;
    }
    Ok(())
}

fn import_is_the_same_memory(fx: &Fixture) -> Outcome {
    let (maker, user) = (Rig::open(fx)?, Rig::open(fx)?);
    let made = maker.shareable(PAGES)?;
    mark(&maker, made, 10)?;
    let writable = user.import(&maker.export(made)?, PAGES, Access::ReadWrite)?;
    let own = maker.import(&maker.export(made)?, PAGES, Access::Read)?;
    expect_mark(&user, "an import", writable, 10)?;
    mark(&user, writable, 20)?;
    expect_mark(&maker, "the export, after a write to an import", made, 20)?;
    mark(&maker, made, 30)?;
    expect_mark(&user, "an import, after a write to the export", writable, 30)?;
    expect_mark(&maker, "the maker's read-only import", own, 30)?;
    maker.close().and(user.close())
}

fn last_user_keeps_the_memory(fx: &Fixture) -> Outcome {
    let (maker, user) = (Rig::open(fx)?, Rig::open(fx)?);
    let made = maker.shareable(PAGES)?;
    mark(&maker, made, 10)?;
    let descriptor = maker.export(made)?;
    maker.close()?;
    mark(&user, user.shareable(PAGES)?, 20)?;
    let imported = user.import(&descriptor, PAGES, Access::Read)?;
    drop(descriptor);
    mark(&user, user.shareable(PAGES)?, 30)?;
    expect_mark(&user, "the last import", imported, 10)?;
    user.close()
}

fn descriptor_closes_on_exec(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let descriptor = rig.export(rig.shareable(1)?)?;
    // SAFETY: the command touches no memory.
    let flags = unsafe { libc::fcntl(descriptor.as_fd().as_raw_fd(), libc::F_GETFD) };
    assert_eq!(flags, libc::FD_CLOEXEC, "the descriptor's flags");
    rig.close()
}

/// Descriptors that are no export, the last a file of `len` bytes.
pub(super) fn other_files(len: usize) -> Result<[OwnedFd; 3]> {
    let plain = tempfile::tempfile()?;
    plain.set_len(len as u64)?;
    Ok([std::io::pipe()?.0.into(), File::open("/dev/null")?.into(), plain.into()])
}

fn wrong_imports_are_refused(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let made = rig.shareable(PAGES)?;
    for file in other_files(made.len)? {
        refused(rig.import(&file.into(), PAGES, Access::Read), ErrorKind::InvalidArgument)?;
    }
    refused(rig.import(&rig.export(made)?, PAGES + 1, Access::Read), ErrorKind::InvalidArgument)?;
    rig.expect_working("after imports were refused")?;
    rig.close()
}

fn release_gives_memory_back(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    rig.expect_no_leak("sharing memory", 100, || {
        let made = rig.shareable(1)?;
        let descriptor = rig.export(made)?;
        let imported = rig.import(&descriptor, 1, Access::Read)?;
        _ = rig.import(&descriptor, 2, Access::Read);
        [made, imported].iter().try_for_each(|it| rig.release(Resource::Shared(it.memory)))
    })?;
    rig.close()
}
