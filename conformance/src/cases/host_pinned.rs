//! The contract of `HostPinned`.

mod access;
mod registered;

use self::{access::*, registered::*};
use super::allocator::{
    SIZES, address_is_what_kernels_see, allocate_at_once, expect_aligned_and_apart,
    free_gives_memory_back, out_of_memory_is_recoverable, whole_and_apart,
};
use super::{Case, Fixture, Outcome};
use crate::rig::kernels::{step, step_args, stepped};
use crate::rig::{ROUNDS, Rig, Sort, expect_bytes, noise, on_threads};
use gangway_core::Capability::{
    CoherentHostMemory, DeviceAddresses, Fill, HostParameters, HostRegistration, Kernels,
    PinByRegistration, ReadOnlyRegistration, WriteCombined,
};
use gangway_core::{Access, HostAddress, HostCaching, Region, Result};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("allocations_are_whole_and_apart", "Pinned allocations of any size hold all their bytes, whatever is allocated and freed around them.", |fx| whole_and_apart(fx, Sort::Pinned)),
    Case::new("addresses_are_aligned_and_apart", "Host addresses are aligned, are not null and do not overlap.", addresses_are_aligned_and_apart),
    Case::new("fresh_memory_is_initialised", "Pinned memory that nothing has written reads the same each time.", fresh_memory_is_initialised),
    Case::new("threads_pin_at_once", "Threads allocate, register and release host memory at once, and get memory of their own.", |fx| allocate_at_once(fx, &[Sort::Pinned, Sort::Registered])),
    Case::new("free_gives_memory_back", "Allocating and freeing pinned memory over and over does not grow the process.", |fx| free_gives_memory_back(fx, Sort::Pinned)),
    Case::new("out_of_memory_is_recoverable", "Asking for more pinned memory than there is gives `OutOfMemory`, and the device still works.", |fx| out_of_memory_is_recoverable(fx, Sort::Pinned)),
    Case::new("host_and_device_take_turns", "Turn after turn, each side sees what the other wrote, at the same host address.", host_and_device_take_turns),
    Case::new("access_keeps_unwritten_bytes", "A host access changes only the bytes that the host writes, inside its region or out.", access_keeps_unwritten_bytes),
    Case::new("reading_beside_work", "The host can read memory that queued work also reads.", reading_beside_work),
    Case::new("access_ends_on_another_thread", "A host access can end on another thread than the one that began it.", access_ends_on_another_thread),
    Case::new("access_waits_for_no_stream", "A host access to idle memory begins and ends while a stream is busy.", access_waits_for_no_stream),
    Case::new("parts_are_independent", "The host can hold two parts of an allocation while work writes a third, wherever they meet.", parts_are_independent).needs(&[CoherentHostMemory]),
    Case::new("write_combined_uploads", "Write-combined memory delivers what the host wrote.", write_combined_uploads).needs(&[WriteCombined]),
    Case::new("kernels_take_turns_with_the_host", "Kernels see what the host wrote to pinned or registered memory, and the host what they wrote.", kernels_take_turns_with_the_host).needs(&[Kernels]),
    Case::new("zero_copy_is_true", "Where `zero_copy` says yes, a kernel's results are at the host address with no host access.", zero_copy_is_true).needs(&[Kernels]),
    Case::new("streams_share_host_parameters", "Kernels on several streams read the same pinned memory at once.", streams_share_host_parameters).needs(&[HostParameters, Kernels]),
    Case::new("kernel_addresses_are_apart", "Kernel addresses of pinned memory are aligned, are not null and overlap no other memory's.", kernel_addresses_are_apart).needs(&[DeviceAddresses]),
    Case::new("pinned_address_is_what_kernels_see", "For pinned memory, `kernel_address` plus a region's offset is the pointer that a kernel receives.", |fx| address_is_what_kernels_see(fx, Sort::Pinned)).needs(&[DeviceAddresses, Kernels]),
    Case::new("registered_address_is_what_kernels_see", "For unaligned registered memory, `kernel_address` plus a region's offset is the pointer that a kernel receives.", |fx| address_is_what_kernels_see(fx, Sort::Registered)).needs(&[DeviceAddresses, Kernels, HostRegistration]),
    Case::new("registration_at_any_alignment", "Registered memory keeps its contents and its address, at any alignment, and the bytes around it are untouched.", registration_at_any_alignment).needs(&[HostRegistration]),
    Case::new("unregister_leaves_the_results", "After `unregister` the memory holds what work wrote, and can be registered again with new contents.", unregister_leaves_the_results).needs(&[HostRegistration]),
    Case::new("unregistered_memory_is_left_alone", "After `unregister` the memory is not written again.", unregistered_memory_is_left_alone).needs(&[HostRegistration]),
    Case::new("registrations_share_a_page", "Two ranges in one page are registered and unregistered apart, and the rest of the page is never written.", registrations_share_a_page).needs(&[HostRegistration]),
    Case::new("backends_register_one_page", "Two backends can each register a range of one page, and one range works after the other backend is closed. If their access differs, the second can be `Unsupported`.", backends_register_one_page).needs(&[HostRegistration]),
    Case::new("fill_in_an_unaligned_registration", "A fill at an aligned address works in a range that is registered at an odd one.", fill_in_an_unaligned_registration).needs(&[HostRegistration, Fill]),
    Case::new("read_only_registration", "Memory that cannot be written is registered for reading, and is never written.", read_only_registration).needs(&[ReadOnlyRegistration]),
    Case::new("registered_is_as_good_as_pinned", "A large registered range works as pinned memory does, and kernels reach it alike.", registered_is_as_good_as_pinned).needs(&[PinByRegistration]),
];

fn address(rig: &Rig, region: Region) -> HostAddress {
    rig.host_address(region).expect("the case asked for the host address of device memory")
}

/// The sorts of memory that the host reaches.
fn host_sorts(rig: &Rig) -> impl Iterator<Item = Sort> {
    rig.sorts().iter().copied().filter(|&sort| sort != Sort::Device)
}

/// Registers a copy of `bytes` that starts at an odd address.
pub(super) fn register_unaligned(rig: &Rig, bytes: &[u8]) -> Result<Region> {
    let pages = rig.pages(&[&[0; 13], bytes].concat(), Access::ReadWrite)?;
    rig.register(pages.offset(13), bytes.len(), Access::ReadWrite)
}

/// # Safety
///
/// The host has `len` initialised bytes at `address` to itself, while the result is in use.
unsafe fn bytes_at<'a>(address: HostAddress, len: usize) -> &'a mut [u8] {
    // SAFETY: as the caller promises.
    unsafe { std::slice::from_raw_parts_mut(address.as_ptr(), len) }
}

fn addresses_are_aligned_and_apart(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let range = |region| (address(&rig, region).get() as u64, region.len);
    let ranges = SIZES.into_iter().map(|size| rig.pinned(rig.fit(size)).map(range));
    expect_aligned_and_apart(&rig, ranges.collect::<Result<_>>()?);
    rig.close()
}

/// Sends new bytes each way through `memory`, several times.
fn take_turns(rig: &Rig, memory: Region, what: &str) -> Outcome {
    let device = rig.device(memory.len)?;
    (0..3).try_for_each(|turn| {
        let (from_host, from_device) =
            (noise(2 * turn, memory.len), noise(2 * turn + 1, memory.len));
        rig.write(memory, &from_host)?;
        rig.copy_now(device, memory)?;
        expect_bytes(
            format_args!("{what} written by the host, turn {turn}"),
            &rig.read(device)?,
            &from_host,
        )?;
        rig.write(device, &from_device)?;
        rig.copy_now(memory, device)?;
        expect_bytes(
            format_args!("{what} written by a copy, turn {turn}"),
            &rig.read(memory)?,
            &from_device,
        )
    })
}

fn host_and_device_take_turns(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for sort in host_sorts(&rig) {
        let memory = rig.holding(sort, &[0; 5000])?;
        take_turns(&rig, memory, &format!("{sort:?} memory"))?;
        take_turns(&rig, memory.part(4099, 333), &format!("part of {sort:?} memory"))?;
    }
    rig.close()
}

fn access_keeps_unwritten_bytes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for sort in host_sorts(&rig) {
        let (memory, device) = (rig.holding(sort, &[0; 1024])?, rig.device(1024)?);
        for (seed, access) in [Access::Write, Access::ReadWrite].into_iter().enumerate() {
            // The bytes come from the device, so that a stale host copy differs from them.
            let mut expected = noise(seed, 1024);
            rig.write(device, &expected)?;
            rig.copy_now(memory, device)?;
            let part = memory.part(300, 500);
            rig.begin_access(part, access)?;
            // SAFETY: the host has the part, and these bytes lie within it.
            unsafe { bytes_at(address(&rig, part).offset(100), 10) }.fill(0x5a);
            rig.end_access(part, access)?;
            expected[400..410].fill(0x5a);
            rig.copy_now(device, memory)?;
            let what = format!("{sort:?} memory after a {access:?} access wrote bytes 400 to 409");
            expect_bytes(what, &rig.read(device)?, &expected)?;
        }
    }
    rig.close()
}

fn reading_beside_work(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, bytes) = (rig.stream()?, noise(1, 1024));
    for sort in host_sorts(&rig) {
        let (shared, device) = (rig.holding(sort, &bytes)?, rig.device(1024)?);
        rig.delay(stream)?;
        rig.copy(stream, device, shared)?;
        expect_bytes(format_args!("{sort:?} memory, to the host"), &rig.read(shared)?, &bytes)?;
        rig.finish(stream)?;
        expect_bytes(format_args!("{sort:?} memory, to the copy"), &rig.read(device)?, &bytes)?;
    }
    rig.close()
}

fn access_ends_on_another_thread(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (pinned, device, bytes) = (rig.pinned(512)?, rig.device(512)?, noise(1, 512));
    rig.begin_access(pinned, Access::Write)?;
    // SAFETY: the host has the region.
    unsafe { bytes_at(address(&rig, pinned), 512) }.copy_from_slice(&bytes);
    on_threads(1, |_| Ok(rig.end_access(pinned, Access::Write)?))?;
    rig.copy_now(device, pinned)?;
    expect_bytes("what the host wrote", &rig.read(device)?, &bytes)?;
    rig.close()
}

fn parts_are_independent(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for sort in host_sorts(&rig) {
        let (memory, expected) = (rig.holding(sort, &[0; 768])?, noise(1, 768));
        let source = rig.holding(Sort::Device, &expected[251..517])?;
        // The parts meet within cache lines, so a flush that is rounded outwards shows.
        let held = [memory.part(0, 251), memory.part(517, 251)];
        held.iter().try_for_each(|&part| rig.begin_access(part, Access::Write))?;
        let copied = rig.copy_now(memory.part(251, 266), source);
        for part in held {
            // SAFETY: the host has the part.
            let bytes = unsafe { bytes_at(address(&rig, part), part.len) };
            bytes.copy_from_slice(&expected[part.offset..part.end()]);
            rig.end_access(part, Access::Write)?;
        }
        copied?;
        let what = format!("{sort:?} memory whose middle third a copy wrote");
        expect_bytes(what, &rig.read(memory)?, &expected)?;
    }
    rig.close()
}

fn write_combined_uploads(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (staging, device) = (rig.pinned_as(4099, HostCaching::WriteCombined)?, rig.device(4099)?);
    for round in 0..ROUNDS {
        let bytes = noise(round, staging.len);
        rig.write(staging, &bytes)?;
        rig.copy_now(device, staging)?;
        expect_bytes("uploaded from write-combined memory", &rig.read(device)?, &bytes)?;
    }
    rig.close()
}

fn kernels_take_turns_with_the_host(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream) = (rig.load(&step())?, rig.stream()?);
    for sort in host_sorts(&rig) {
        let (total, x) = (rig.holding(sort, &[0; 400])?, rig.holding(sort, &[0; 400])?);
        for turn in 0..3 {
            let (before, input) = (noise(2 * turn, 400), noise(2 * turn + 1, 400));
            rig.write(total, &before)?;
            rig.write(x, &input)?;
            rig.submit(stream, rig.looping(kernel, &step_args(total, x, 1)))?;
            rig.finish(stream)?;
            let expected = stepped(&before, &input, 1);
            expect_bytes(
                format_args!("{sort:?} memory, turn {turn}"),
                &rig.read(total)?,
                &expected,
            )?;
        }
    }
    rig.close()
}

fn streams_share_host_parameters(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, values) = (rig.load(&step())?, noise(0, 400));
    let parameters = rig.holding(Sort::Pinned, &values)?;
    on_threads(3, |worker| {
        let (stream, before) = (rig.stream()?, noise(worker + 1, 400));
        let total = rig.holding(Sort::Device, &before)?;
        rig.submit(stream, rig.looping(kernel, &step_args(total, parameters, 1)))?;
        rig.finish(stream)?;
        expect_bytes(
            "computed from pinned memory",
            &rig.read(total)?,
            &stepped(&before, &values, 1),
        )
    })?;
    rig.close()
}

fn kernel_addresses_are_apart(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let mut ranges = Vec::new();
    for size in SIZES.map(|size| rig.fit(size)) {
        for region in [rig.pinned(size)?, rig.device(size)?] {
            ranges.push((rig.kernel_address(region)?.get(), size));
        }
    }
    expect_aligned_and_apart(&rig, ranges);
    rig.close()
}

fn registration_at_any_alignment(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let mut expected = noise(0, 3 * 4096);
    let pages = rig.pages(&expected, Access::ReadWrite)?;
    for (offset, len) in [(0, 4096), (1, 1), (13, 1000), (4090, 4111)] {
        let what = format!("{len} bytes registered at offset {offset}");
        let region = rig.register(pages.offset(offset), len, Access::ReadWrite)?;
        let (device, part) = (rig.device(len)?, &mut expected[offset..][..len]);
        rig.copy_now(device, region)?;
        expect_bytes(format_args!("read from {what}"), &rig.read(device)?, part)?;
        part.copy_from_slice(&noise(offset + 1, len));
        rig.write(device, part)?;
        rig.copy_now(region, device)?;
        expect_bytes(format_args!("written to {what}"), &rig.read(region)?, part)?;
        rig.free(region)?;
        // SAFETY: no part of the pages is registered.
        let seen = unsafe { bytes_at(pages, expected.len()) };
        expect_bytes(format_args!("the pages around {what}"), seen, &expected)?;
    }
    rig.close()
}

fn unregister_leaves_the_results(fx: &Fixture) -> Outcome {
    const LEN: usize = 8192;
    let rig = Rig::open(fx)?;
    let (pages, device) = (rig.pages(&[0; LEN], Access::ReadWrite)?, rig.device(LEN)?);
    for round in 0..3 {
        let (before, after) = (noise(2 * round, LEN), noise(2 * round + 1, LEN));
        // SAFETY: the pages are not registered.
        unsafe { bytes_at(pages, LEN) }.copy_from_slice(&before);
        let region = rig.register(pages, LEN, Access::ReadWrite)?;
        rig.copy_now(device, region)?;
        expect_bytes(format_args!("registration {round}"), &rig.read(device)?, &before)?;
        rig.write(device, &after)?;
        rig.copy_now(region, device)?;
        rig.free(region)?;
        // SAFETY: the pages are no longer registered.
        expect_bytes("after `unregister`", unsafe { bytes_at(pages, LEN) }, &after)?;
    }
    rig.close()
}

/// The pages are protected, so a write to them crashes the case.
fn read_only_registration(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let bytes = noise(1, 9000);
    let pages = rig.pages(&bytes, Access::Read)?;
    let (region, device) = (rig.register(pages.offset(5), 8995, Access::Read)?, rig.device(8995)?);
    rig.copy_now(device, region)?;
    expect_bytes("copied from read-only memory", &rig.read(device)?, &bytes[5..])?;
    expect_bytes("read by the host", &rig.read(region)?, &bytes[5..])?;
    rig.close()
}

fn registered_is_as_good_as_pinned(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let registered = rig.holding(Sort::Registered, &vec![0; rig.fit(2 << 20)])?;
    take_turns(&rig, registered, "a large registered range")?;
    // SAFETY: both are live host memory.
    let zero_copy = |region: Region| unsafe { rig.backend.host().zero_copy(region.memory) };
    assert_eq!(
        zero_copy(registered),
        zero_copy(rig.pinned(64)?),
        "`zero_copy`, registered and pinned"
    );
    rig.close()
}
