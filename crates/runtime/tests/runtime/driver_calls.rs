//! Exactly which calls reach a backend.

use gangway_core::mock::{MockAllocator, MockDevice, MockHostPinned};
use gangway_core::*;
use gangway_runtime::Context;
use std::sync::Arc;

/// A device that expects one stream and `fills` commands.
fn device(fills: usize) -> MockDevice {
    let mut info = DeviceInfo::new("mock", "Mock", DeviceClass::Simulator, ByteSize::gib(1));
    info.capabilities = Capabilities::NONE.with(Capability::Fill);
    let mut device = MockDevice::new();
    device.expect_info().return_const(info);
    device.expect_create_stream().once().return_const(Ok(StreamHandle::from_word(1)));
    device.expect_destroy_stream().once().return_const(Ok(()));
    device.expect_submit().times(fills).returning(|_, _, _| Ok(()));
    device
}

/// Expects `events` events to be made, and `waits` to be recorded and waited for.
fn expect_waits(device: &mut MockDevice, events: usize, waits: usize) {
    device.expect_create_event().times(events).return_const(Ok(EventHandle::from_word(1)));
    device.expect_record_event().times(waits).return_const(Ok(()));
    device.expect_synchronize_event().times(waits).return_const(Ok(()));
    device.expect_destroy_event().times(events).return_const(Ok(()));
}

fn allocator(segments: usize) -> MockAllocator {
    let mut allocator = MockAllocator::new();
    allocator.expect_allocate().times(segments).return_const(Ok(MemoryHandle::from_word(1)));
    allocator.expect_free().times(segments).return_const(Ok(()));
    allocator
}

fn context(device: MockDevice, allocator: MockAllocator) -> Result<Context> {
    let host = Arc::new(MockHostPinned::new());
    // SAFETY: the mocks touch no memory, and the tests read none.
    Context::new(unsafe { Backend::from_parts(Arc::new(device), Arc::new(allocator), host, None) })
}

#[test]
fn a_thousand_temporaries_take_one_allocation_and_no_event_of_their_own() -> Result<()> {
    let mut device = device(1000);
    expect_waits(&mut device, 1, 1);
    let stream = context(device, allocator(1))?.stream()?;
    (0..1000).try_for_each(|_| stream.zeros([1 << 20], DType::U8).map(drop))
}

#[test]
fn events_are_reused_and_an_idle_stream_is_not_waited_for() -> Result<()> {
    let mut device = device(5);
    expect_waits(&mut device, 1, 5);
    let stream = context(device, allocator(1))?.stream()?;
    let x = stream.empty([4], DType::U8)?;
    (0..5).try_for_each(|_| stream.zero(&x).and(stream.synchronize()).and(stream.synchronize()))
}

#[test]
fn dropped_streams_are_reused() -> Result<()> {
    let ctx = context(device(0), allocator(0))?;
    (0..10).try_for_each(|_| ctx.stream().map(drop))
}

#[test]
fn refused_and_empty_work_reaches_no_backend() -> Result<()> {
    let stream = context(device(0), allocator(1))?.stream()?;
    let x = stream.empty([4], DType::U8)?;
    assert!(stream.fill(&x, 256).is_err() && stream.empty([2 << 30], DType::U8).is_err());
    stream.zero(&x.rows(..0)?)
}
