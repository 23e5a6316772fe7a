//! What the simulator finds in the use of shareable and imported memory.

use crate::rig::{Rig, call, fill, found};
use gangway_core::{
    Access, AllocationRequest, ByteSize, ErrorKind, Ordinal, Origin, Region, Result,
};
use gangway_sim::{FindingKind, Options};
use rstest::rstest;
use std::fs::File;
use std::os::fd::OwnedFd;

const PAGE: usize = 2 << 20;

fn request(len: usize) -> AllocationRequest {
    AllocationRequest::new(ByteSize::new(len), Origin::caller())
}

fn shareable(rig: &Rig, len: usize) -> Result<Region> {
    Ok(Region::new(call!(rig.backend.allocator().allocate_shareable(&request(len)))?, len))
}

/// A read-only import of a page that another device made.
fn imported(rig: &Rig) -> Result<Region> {
    let maker = Rig::new();
    let descriptor =
        call!(maker.backend.allocator().export_memory(shareable(&maker, PAGE)?.memory))?;
    let memory =
        call!(rig.backend.allocator().import_memory(&descriptor, &request(PAGE), Access::Read))?;
    Ok(Region::new(memory, PAGE))
}

#[rstest]
#[case::part_of_a_page(|rig: &Rig| shareable(rig, 4096).map(drop))]
#[case::freed(|rig: &Rig| call!(rig.backend.allocator().free(shareable(rig, PAGE)?.memory)))]
#[case::unshared(|rig: &Rig| call!(rig.backend.allocator().release_shared(rig.device(8).memory)))]
#[case::private(|rig: &Rig| call!(rig.backend.allocator().export_memory(rig.device(8).memory)).map(drop))]
#[case::exported_again(|rig: &Rig| call!(rig.backend.allocator().export_memory(imported(rig)?.memory)).map(drop))]
fn sharing_is_held_to_its_contract(#[case] breach: fn(&Rig) -> Result<()>) {
    found(breach(&Rig::new()), FindingKind::Contract);
}

#[test]
fn a_write_to_a_read_only_import_is_found() -> Result<()> {
    let rig = Rig::new();
    found(rig.submit(rig.a, fill(imported(&rig)?, 1)), FindingKind::ReadOnly);
    Ok(())
}

#[test]
fn a_release_under_unfinished_work_is_found() -> Result<()> {
    let rig = Rig::new();
    let memory = shareable(&rig, PAGE)?;
    rig.submit(rig.a, fill(memory, 1))?;
    found(call!(rig.backend.allocator().release_shared(memory.memory)), FindingKind::UseAfterFree);
    Ok(())
}

#[test]
fn another_devices_memory_is_refused() {
    let rig = Rig::with(Options::new().ordinal(Ordinal(1)));
    assert_eq!(imported(&rig).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn no_holder_of_a_descriptor_can_shrink_the_memory() -> Result<()> {
    let rig = Rig::new();
    let descriptor = call!(rig.backend.allocator().export_memory(shareable(&rig, PAGE)?.memory))?;
    assert!(File::from(OwnedFd::from(descriptor)).set_len(0).is_err());
    Ok(())
}
