//! Blocks, unwritten bytes, addresses and limits.

use crate::rig::{Rig, call, copy, fill, found};
use gangway_core::kernel::{HostCall, KernelSpec, LaunchConfig, Param};
use gangway_core::*;
use gangway_sim::{Finding, FindingKind, Options, POISON, Profile};
use rstest::rstest;

fn read_all(call: &HostCall<'_>) -> Result<()> {
    let x = call.buffer::<u8>("x")?;
    (0..x.len()).for_each(|i| _ = x.get(i));
    Ok(())
}

#[test]
fn a_reissued_block_is_unwritten_to_its_new_owner_alone() {
    for rig in (0..8).map(Rig::seeded) {
        let (x, kept) = (rig.device(4), rig.device(4));
        rig.issue(x);
        rig.submit(rig.a, fill(x, 1)).and_then(|()| rig.wait(rig.b, rig.a)).unwrap();
        rig.submit(rig.b, copy(kept, x)).unwrap();
        rig.release(x);
        rig.issue(x);
        assert_eq!(rig.download(rig.a, x).unwrap(), [POISON; 4]);
        assert_eq!(rig.download(rig.b, kept).unwrap(), [1; 4]);
    }
}

#[rstest]
#[case::released(0, 8, FindingKind::UseAfterFree)]
#[case::into_the_next_block(12, 8, FindingKind::OutOfBounds)]
#[case::past_the_allocation(16, 9, FindingKind::OutOfBounds)]
#[case::overflowing(usize::MAX, 2, FindingKind::OutOfBounds)]
fn work_keeps_to_one_live_block(#[case] at: usize, #[case] len: usize, #[case] kind: FindingKind) {
    let rig = Rig::new();
    let pool = rig.device(24);
    rig.release(pool);
    (0..3).for_each(|block| rig.issue(pool.part(8 * block, 8)));
    rig.release(pool.part(0, 8));
    rig.submit(rig.a, fill(pool.part(8, 8), 0)).unwrap();
    found(rig.submit(rig.a, fill(pool.part(at, len), 0)), kind);
}

#[test]
fn copies_carry_unwritten_bytes_to_the_kernel_that_reads_them() {
    let rig = Rig::new();
    let (x, y) = (rig.device(4), rig.device(4));
    rig.submit(rig.a, fill(x.part(0, 3), 1)).and_then(|()| rig.submit(rig.a, fill(y, 2))).unwrap();
    rig.submit(rig.a, copy(y, x)).unwrap();
    assert_eq!(rig.download(rig.a, y).unwrap(), [1, 1, 1, POISON]);
    assert_eq!(rig.sim.warnings()[0].kind(), FindingKind::NeverWritten);
    rig.launch(rig.a, &[(y, Access::Read)], read_all).unwrap();
    let report = found(rig.sync(rig.a), FindingKind::NeverWritten);
    assert!(report.contains("bytes 3..4") && report.contains("`x[3]`"), "{report}");
}

#[test]
fn a_kernel_writes_only_the_elements_that_it_sets() {
    let rig = Rig::new();
    let x = rig.device(4);
    let aliased = [(x.part(1, 3), Access::Write), (x, Access::Read)];
    let launched = rig.launch(rig.a, &aliased, |call| {
        let (x, y) = (call.buffer::<u8>("x")?, call.buffer::<u8>("y")?);
        x.set(0, 5);
        x.set(2, y.get(1) + 1);
        Ok(())
    });
    assert_eq!(launched.and_then(|()| rig.download(rig.a, x)).unwrap(), [POISON, 5, POISON, 6]);
}

#[test]
fn freed_pinned_memory_is_poisoned_unless_work_still_reads_it() {
    let rig = Rig::new();
    let (idle, busy, x) = (rig.pinned(2), rig.pinned(2), rig.device(2));
    rig.write(idle, 1).and_then(|()| rig.write(busy, 1)).unwrap();
    rig.submit(rig.a, copy(x, busy.region)).unwrap();
    rig.release(idle.region);
    rig.release(busy.region);
    assert_eq!(idle.peek(), [POISON; 2]);
    assert_eq!(rig.download(rig.a, x).unwrap(), [1; 2]);
}

#[test]
fn non_coherent_registered_memory_changes_only_when_it_is_handed_back() {
    let rig = Rig::with(Profile::NonCoherent);
    let mut bytes = [1_u8; 4];
    let address = HostAddress::new(bytes.as_mut_ptr());
    let memory = call!(rig.backend.host().register(address, ByteSize::new(4), Access::ReadWrite));
    let region = Region::new(memory.unwrap(), 4);
    rig.submit(rig.a, fill(region.part(1, 2), 2)).and_then(|()| rig.sync(rig.a)).unwrap();
    assert_eq!(crate::rig::Pinned { region, address }.peek(), [1; 4]);
    call!(rig.backend.host().unregister(region.memory)).unwrap();
    assert_eq!(bytes, [1, 2, 2, 1]);
}

#[test]
fn reading_write_combined_memory_warns_once_for_each_line() {
    let rig = Rig::new();
    let request = AllocationRequest::new(ByteSize::new(4), Origin::caller());
    let made = rig.backend.host().allocate_host(&request, HostCaching::WriteCombined).unwrap();
    let host = crate::rig::Pinned { region: Region::new(made.memory, 4), address: made.address };
    rig.write(host, 1).unwrap();
    assert_eq!(rig.sim.warnings(), []);
    (0..3).for_each(|_| assert_eq!(rig.read(host).unwrap(), [1; 4]));
    let kinds: Vec<_> = rig.sim.warnings().iter().map(Finding::kind).collect();
    assert_eq!(kinds, [FindingKind::WriteCombinedRead]);
}

#[test]
fn a_host_address_is_no_device_address() {
    let rig = Rig::new();
    let host = rig.pinned(64);
    let alias = call!(rig.backend.host().kernel_address(host.region.memory)).unwrap();
    assert_eq!(
        rig.sim.region_at(alias.offset(8), ByteSize::new(4)).unwrap(),
        host.region.part(8, 4)
    );

    let spec = KernelSpec::new("follow", [Param::scalar("pointer", DType::U64)]).host(|_| Ok(()));
    let kernel = call!(rig.backend.device().load_kernel(&spec)).unwrap();
    let pass = |address: u64| {
        let args = [Arg::Scalar(Scalar::new(address))];
        rig.submit(rig.a, Command::Launch(Launch::new(kernel, LaunchConfig::linear(1, 1), &args)))
    };
    pass(alias.get()).unwrap();
    let report = found(pass(host.address.get() as u64 + 8), FindingKind::HostAddress);
    assert!(report.contains("bytes 8..9") && report.contains("`pointer`"), "{report}");
}

#[test]
fn running_out_of_either_memory_leaves_the_device_working() {
    let rig =
        Rig::with(Options::new().device_memory(ByteSize::kib(2)).pinned_quota(ByteSize::kib(1)));
    let request = AllocationRequest::new(ByteSize::kib(1), Origin::caller());
    let (x, _) = (rig.device(1025), rig.pinned(1));
    let device = rig.backend.allocator().allocate(&request).unwrap_err();
    let pinned = rig.backend.host().allocate_host(&request, HostCaching::Cached).unwrap_err();
    assert_eq!([device.kind(), pinned.kind()], [ErrorKind::OutOfMemory; 2]);
    assert!(pinned.to_string().contains("pinned host memory"), "{pinned}");
    call!(rig.backend.allocator().free(x.memory)).unwrap();
    assert_eq!(rig.backend.allocator().memory_info().unwrap().free, Some(ByteSize::kib(2)));
}
