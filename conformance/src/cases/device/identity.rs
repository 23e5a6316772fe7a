//! What tells one device from another.

use crate::case::Outcome;
use crate::fixture::Fixture;

pub(super) fn is_stable(fx: &Fixture) -> Outcome {
    let [first, second] = [fx.backend()?, fx.backend()?];
    let (first, second) = (first.info(), second.info());
    assert_eq!(first.uuid, second.uuid, "the UUIDs of one device, opened twice");
    assert_eq!(first.pci_address, second.pci_address, "the addresses of one device, opened twice");
    Ok(())
}
