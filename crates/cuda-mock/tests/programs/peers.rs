//! Copies between two GPUs, with and without peer access.

use crate::support::{self, cu, new, ok};
use crate::{Case, cases};
use gangway::{
    ByteSize, ContextOptions, DType, DeviceName, DevicePool, ErrorKind, EventStatus, PeerAccess,
    Result, Stream,
};

pub(crate) const CASES: &[Case] = cases! {
    staged, "--gpus", "2", "--leaks" => 0;
    staged, "--gpus", "2", "--driver", "12.0" => 0;
    direct, "--gpus", "2", "--peer-access", "--leaks" => 0;
    direct, "--gpus", "2", "--peer-access", "--driver", "12.0" => 0;
    another_library_came_first, "--gpus", "2", "--peer-access" => 0;
    too_many_peers, "--gpus", "2", "--peer-access", "--fail", "cuCtxEnablePeerAccess:1:711" => 0, "fails";
    one_failure, "--gpus", "2", "--peer-access", "--leaks", "--fail", "cuCtxEnablePeerAccess" => 0, "fails";
    one_failure, "--gpus", "2", "--peer-access", "--leaks", "--fail", "cuMemSetAccess:2" => 0, "fails";
    one_failure, "--gpus", "2", "--leaks", "--fail", "cuMemcpyPeerAsync" => 0, "fails";
    a_fault_is_blamed_on_no_device_unasked, "--gpus", "2", "--fail", "cuMemcpyPeerAsync:1:700" => 0, "fails";
    the_driver_keeps_track_of_access, "--gpus", "2", "--peer-access" => 0;
};

const PAGE: usize = 2 << 20;

fn open(pool: DevicePool) -> [Stream; 2] {
    let open = |name: &str| {
        name.parse::<DeviceName>()?.open_with(&ContextOptions::new().device_pool(pool))?.stream()
    };
    ["cuda:0", "cuda:1"].map(|name| open(name).unwrap())
}

/// What `cuMemGetAccess` says of a GPU and an address.
fn access_of(gpu: u32, address: u64) -> u64 {
    new!(cuMemGetAccess(&[1, gpu], address))
}

/// The mock reports any race or early free at either end.
fn both_ways(access: PeerAccess) -> Result<()> {
    for pool in [DevicePool::Fixed, DevicePool::Expandable] {
        let streams = open(pool);
        for (writer, reader) in [(&streams[0], &streams[1]), (&streams[1], &streams[0])] {
            assert_eq!(reader.context().peer_access(writer.context())?, Some(access));
            for caller in [reader, writer] {
                let (from, to) = (writer.upload([2], &[1, 2])?, reader.zeros([2], DType::I32)?);
                caller.copy(&to, &from)?;
                writer.zero(&from)?;
                drop(from);
                writer.context().trim()?;
                assert_eq!(to.to_vec::<i32>()?, [1, 2]);
            }
            assert_eq!(reader.context().stats().copied.peer_to_device, ByteSize::new(16));
            writer.zeros([2], DType::I32)?;
            let event = writer.record_event()?;
            reader.wait_event(&event).and_then(|()| reader.synchronize())?;
            assert_eq!(event.query()?, EventStatus::Complete);
        }
        let pair = [streams[0].upload([1], &[1])?, streams[1].upload([1], &[2])?];
        std::thread::scope(|scope| {
            for own in [0, 1] {
                let (stream, to, from) = (&streams[own], &pair[own], &pair[1 - own]);
                scope.spawn(move || (0..20).for_each(|_| stream.copy(to, from).unwrap()));
            }
        });
        assert_eq!(pair[0].to_vec::<i32>()?, pair[1].to_vec::<i32>()?);
    }
    across_pages(access)
}

/// The thread has no context, and both ends span two mappings.
fn across_pages(access: PeerAccess) -> Result<()> {
    let [writer, reader] = open(DevicePool::Fixed);
    let grow = |stream: &Stream| stream.context().growable([3 * PAGE], DType::U8);
    let (source, target, rows) = (grow(&writer)?, grow(&reader)?, PAGE - 2..PAGE + 2);
    let (from, to) = (source.tensor().rows(rows.clone())?, target.tensor().rows(rows.clone())?);
    target.commit(rows)?;
    // Pages that are committed again have lost their peers.
    for values in [[1_u8, 2, 3, 4], [5, 6, 7, 8]] {
        source.commit(..)?;
        writer.upload_into(&from, &values)?;
        reader.copy(&to, &from)?;
        let start = source.tensor().kernel_address()?.get();
        let open = if access == PeerAccess::Direct { 3 } else { 0 };
        assert_eq!([0, 1, 2].map(|page| access_of(1, start + page * PAGE as u64)), [open, open, 0]);
        source.decommit(..)?;
        assert_eq!(to.to_bytes()?, values);
    }
    assert_eq!(new!(cuCtxGetCurrent()), 0);
    Ok(())
}

fn staged() {
    both_ways(PeerAccess::Staged).unwrap();
}

fn direct() {
    both_ways(PeerAccess::Direct).unwrap();
    support::start();
    assert_eq!(cu!(cuCtxEnablePeerAccess(new!(cuDevicePrimaryCtxRetain(1)), 0)), 704);
}

fn access_from_the_second() -> Option<PeerAccess> {
    let [reader, writer] = open(DevicePool::Fixed);
    let moved = reader.to_device(&writer.upload([1], &[1]).unwrap()).unwrap();
    assert_eq!(moved.to_vec::<i32>().unwrap(), [1]);
    reader.context().peer_access(writer.context()).unwrap()
}

fn another_library_came_first() {
    support::start();
    ok!(cuCtxEnablePeerAccess(new!(cuDevicePrimaryCtxRetain(1)), 0));
    assert_eq!(access_from_the_second(), Some(PeerAccess::Direct));
}

fn too_many_peers() {
    assert_eq!(access_from_the_second(), Some(PeerAccess::Staged));
}

fn one_failure() {
    let [writer, reader] = open(DevicePool::Fixed);
    let source = writer.context().growable([2], DType::I32).unwrap();
    source.commit(..).and_then(|()| writer.upload_into(source.tensor(), &[1, 2])).unwrap();
    assert_eq!(reader.to_device(source.tensor()).unwrap_err().kind(), ErrorKind::Driver);
    assert_eq!(reader.to_device(source.tensor()).unwrap().to_vec::<i32>().unwrap(), [1, 2]);
}

fn a_fault_is_blamed_on_no_device_unasked() {
    let [writer, reader] = open(DevicePool::Fixed);
    let (from, to) = (writer.upload([1], &[1]).unwrap(), reader.upload([1], &[2]).unwrap());
    assert_eq!(reader.copy(&to, &from).unwrap_err().kind(), ErrorKind::Driver);
    assert_eq!(reader.synchronize().unwrap_err().kind(), ErrorKind::DeviceFault);
}

fn the_driver_keeps_track_of_access() {
    let (own, peer) = (support::start(), new!(cuDevicePrimaryCtxRetain(1)));
    assert_eq!([new!(cuDeviceCanAccessPeer(0, 1)), new!(cuDeviceCanAccessPeer(0, 0))], [1, 0]);
    let enable = |context: u64, flags: u32| cu!(cuCtxEnablePeerAccess(context, flags));
    assert_eq!(
        [enable(own, 0), enable(peer, 1), enable(peer, 0), enable(peer, 0)],
        [217, 1, 0, 704]
    );
    assert_eq!([(); 2].map(|()| cu!(cuCtxDisablePeerAccess(peer))), [0, 705]);
}
