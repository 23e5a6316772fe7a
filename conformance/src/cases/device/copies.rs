//! Copies and fills.

use crate::cases::{Fixture, Outcome, Stop};
use crate::rig::kernels::{step, step_args, stepped};
use crate::rig::{PATTERNS, ROUNDS, Rig, Sort, expect_bytes, memory_is_the_hosts, noise};
use gangway_core::{ByteSize, Command, ErrorKind, Pattern, Region};

pub(super) fn copy_round_trip(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, bytes) = (rig.stream()?, noise(1, 4096));
    let source = rig.holding(Sort::Pinned, &bytes)?;
    let (device, back) = (rig.device(bytes.len())?, rig.pinned(bytes.len())?);
    rig.copy(stream, device, source)?;
    rig.copy(stream, back, device)?;
    rig.finish(stream)?;
    expect_bytes("pinned to device to pinned", &rig.read(back)?, &bytes)?;
    rig.close()
}

pub(super) fn copy_between_sorts(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for (seed, (from, to)) in rig.pairs_of_sorts().enumerate() {
        let bytes = noise(seed, 1024);
        let (source, target) = (rig.holding(from, &bytes)?, rig.holding(to, &[0; 1024])?);
        rig.copy_now(target, source)?;
        expect_bytes(format_args!("{from:?} to {to:?}"), &rig.read(target)?, &bytes)?;
        expect_bytes(format_args!("the source, {from:?} to {to:?}"), &rig.read(source)?, &bytes)?;
    }
    rig.close()
}

pub(super) fn copy_at_any_alignment(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, bytes) = (rig.stream()?, noise(1, 2048));
    for (from, to) in rig.pairs_of_sorts() {
        let mut expected = noise(2, 2048);
        let (source, target) = (rig.holding(from, &bytes)?, rig.holding(to, &expected)?);
        for (read, written, len) in
            [(5, 0, 1), (0, 17, 3), (1, 34, 7), (258, 67, 255), (3, 512, 1025), (2047, 2047, 1)]
        {
            rig.copy(stream, target.part(written, len), source.part(read, len))?;
            expected[written..][..len].copy_from_slice(&bytes[read..][..len]);
        }
        rig.finish(stream)?;
        expect_bytes(format_args!("odd parts, {from:?} to {to:?}"), &rig.read(target)?, &expected)?;
    }
    rig.close()
}

pub(super) fn copy_many(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, bytes) = (rig.stream()?, noise(1, 1 << 16));
    for (from, to) in rig.pairs_of_sorts() {
        let mut expected = noise(2, 1 << 16);
        let (source, target) = (rig.holding(from, &bytes)?, rig.holding(to, &expected)?);
        let small = (0..400).map(|i| (i * 48, i * 64 + i % 3 * 8, 1 + i % 47));
        // Each of these continues the one before it at both ends, or else at just one.
        let neighbours =
            [(0, 60_000, 32), (32, 60_032, 7), (39, 60_039, 9), (48, 60_064, 16), (80, 60_080, 16)];
        let long = [(16, 32_768, 16_391), (1, 50_000, 9000)];
        let mut pairs = Vec::new();
        for (read, written, len) in small.chain(neighbours).chain(long) {
            pairs.push((target.part(written, len), source.part(read, len)));
            expected[written..][..len].copy_from_slice(&bytes[read..][..len]);
        }
        rig.submit(stream, Command::CopyMany(&pairs))?;
        rig.finish(stream)?;
        expect_bytes(format_args!("a batch, {from:?} to {to:?}"), &rig.read(target)?, &expected)?;
    }
    rig.close()
}

pub(super) fn copy_many_mixes_allocations(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, mut pairs, mut sorts) = (rig.stream()?, Vec::new(), Vec::new());
    for (seed, (from, to)) in rig.pairs_of_sorts().enumerate() {
        pairs.push((rig.holding(to, &[0; 100])?, rig.holding(from, &noise(seed, 100))?));
        sorts.push((from, to));
    }
    rig.submit(stream, Command::CopyMany(&pairs))?;
    rig.finish(stream)?;
    for (seed, ((target, _), (from, to))) in pairs.into_iter().zip(sorts).enumerate() {
        let what = format!("copy {seed} of the batch, {from:?} to {to:?}");
        expect_bytes(what, &rig.read(target)?, &noise(seed, 100))?;
    }
    rig.close()
}

pub(super) fn copy_many_long(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, bytes) = (rig.stream()?, noise(1, rig.fit(4 << 20)));
    let (eighth, mut expected) = (bytes.len() / 8 / 16 * 16, noise(2, bytes.len()));
    let (source, target) =
        (rig.holding(Sort::Pinned, &bytes)?, rig.holding(Sort::Device, &expected)?);
    let mut pairs = Vec::new();
    for (read, written, len) in [(16, 0, 6 * eighth + 5), (3, 7 * eighth, eighth - 9)] {
        pairs.push((target.part(written, len), source.part(read, len)));
        expected[written..][..len].copy_from_slice(&bytes[read..][..len]);
    }
    rig.submit(stream, Command::CopyMany(&pairs))?;
    rig.finish(stream)?;
    expect_bytes("a batch of long copies", &rig.read(target)?, &expected)?;
    rig.close()
}

pub(super) fn copy_within_an_allocation(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    for &sort in rig.sorts() {
        let mut expected = noise(1, 1000);
        let memory = rig.holding(sort, &expected)?;
        for (from, to, len) in [(0, 301, 301), (900, 3, 100)] {
            rig.copy_now(memory.part(to, len), memory.part(from, len))?;
            expected.copy_within(from..from + len, to);
        }
        expect_bytes(format_args!("within {sort:?} memory"), &rig.read(memory)?, &expected)?;
    }
    rig.close()
}

pub(super) fn copy_of_megabytes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let bytes = noise(1, rig.fit((5 << 20) + 13));
    let (source, target) = (rig.holding(Sort::Device, &bytes)?, rig.device(bytes.len())?);
    rig.copy_now(target, source)?;
    expect_bytes("pinned to device to device to pinned", &rig.read(target)?, &bytes)?;
    rig.close()
}

/// How many bytes are compared at each place in a huge allocation.
const SAMPLE: usize = 4096;

/// `N` device allocations of a little over 4 GiB, or else the reason for a skip.
fn huge<const N: usize>(rig: &Rig, wanted: &str) -> Result<[Region; N], Stop> {
    let (size, info) = (ByteSize::gib(4) + ByteSize::new(2 * SAMPLE), rig.backend.info());
    let no_room = |why: String| Stop::Limit(format!("it needs {wanted} of over 4 GiB: {why}"));
    if info.limits.max_allocation < size {
        return Err(no_room(format!("the largest is {}", info.limits.max_allocation)));
    }
    if info.total_memory < [size; N].into_iter().sum() {
        return Err(no_room(format!("the device has {}", info.total_memory)));
    }
    if memory_is_the_hosts(info) && std::env::var_os("GANGWAY_CONFORMANCE_LARGE").is_none() {
        return Err(no_room(
            "that would be host memory; GANGWAY_CONFORMANCE_LARGE=1 allows it".into(),
        ));
    }
    let allocate = |_| match rig.device(size.get()) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(no_room(error.to_string())),
        allocated => Ok(allocated?),
    };
    let regions = (0..N).map(allocate).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| regions[index]))
}

/// All the bulk stays on the device, where moving it takes milliseconds.
pub(super) fn copy_beyond_4_gib(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let [source, target] = huge(&rig, "two allocations")?;
    let (stream, len) = (rig.stream()?, source.len);

    // Checking backends object to copying what was never written, so one part is spread over all.
    rig.write(source.part(0, SAMPLE), &[0; SAMPLE])?;
    for done in std::iter::successors(Some(SAMPLE), |done| Some(done * 2)).take_while(|&d| d < len)
    {
        let more = done.min(len - done);
        rig.copy(stream, source.part(done, more), source.part(0, more))?;
    }
    rig.finish(stream)?;
    // Truncated to 32 bits, the last two offsets equal the first two.
    let offsets = [0, SAMPLE, len / 2, len - 3 * SAMPLE, len - 2 * SAMPLE, len - SAMPLE];
    for offset in offsets {
        rig.write(source.part(offset, SAMPLE), &noise(offset, SAMPLE))?;
    }
    rig.copy_now(target, source)?;
    for offset in offsets {
        let seen = rig.read(target.part(offset, SAMPLE))?;
        expect_bytes(
            format_args!("at {offset:#x} of {len:#x} bytes"),
            &seen,
            &noise(offset, SAMPLE),
        )?;
    }
    rig.close()
}

pub(super) fn fill_of_every_width(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let stream = rig.stream()?;
    // Backends take short cuts for a pattern that repeats a narrower one.
    let repeating =
        [Pattern::U64(0), Pattern::U64(0x0102_0304_0102_0304), Pattern::U32(0x0102_0102)];
    for &sort in rig.sorts() {
        for pattern in PATTERNS.into_iter().chain(repeating) {
            let width = pattern.as_bytes().len();
            let mut expected = noise(1, 400 * width);
            let memory = rig.holding(sort, &expected)?;
            for (first, count) in [(0, 1), (3, 2), (7, 5), (16, 64), (97, 259), (399, 1)] {
                let part = memory.part(first * width, count * width);
                rig.expect_fill(stream, memory, part, pattern, &mut expected)?;
            }
        }
    }
    rig.close()
}

pub(super) fn fill_of_megabytes(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (stream, len) = (rig.stream()?, rig.fit((2 << 20) + 24) / 8 * 8);
    for memory in [rig.device(len)?, rig.pinned(len)?] {
        for pattern in PATTERNS {
            rig.expect_fill(stream, memory, memory, pattern, &mut vec![0; len])?;
        }
    }
    rig.close()
}

pub(super) fn fill_beyond_4_gib(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let [memory] = huge(&rig, "an allocation")?;
    let (stream, len) = (rig.stream()?, memory.len);
    // Truncated to 32 bits, the last offset equals the first.
    let samples = [SAMPLE, len / 2, len - SAMPLE].map(|offset| memory.part(offset, SAMPLE));
    samples.into_iter().try_for_each(|sample| rig.write(sample, &noise(1, SAMPLE)))?;
    for (part, pattern) in [(memory, Pattern::U8(0)), (samples[2], PATTERNS[3])] {
        rig.fill(stream, part, pattern)?;
        rig.finish(stream)?;
        for sample in samples {
            let bytes = if sample == part { pattern.as_bytes() } else { &[0] };
            let what = format!("at {} after {}", sample.offset, rig.describe_fill(part, pattern));
            expect_bytes(what, &rig.read(sample)?, &bytes.repeat(SAMPLE / bytes.len()))?;
        }
    }
    rig.close()
}

pub(super) fn kernel_buffer_beyond_4_gib(fx: &Fixture) -> Outcome {
    let rig = Rig::open(fx)?;
    let (kernel, stream) = (rig.load(&step())?, rig.stream()?);
    let [memory] = huge(&rig, "an allocation")?;
    // Truncated to 32 bits, the second offset equals the first.
    let [x, total] = [SAMPLE, memory.len - SAMPLE].map(|offset| memory.part(offset, SAMPLE));
    let (input, before) = (noise(1, SAMPLE), noise(2, SAMPLE));
    rig.write(x, &input)?;
    rig.write(total, &before)?;
    rig.submit(stream, rig.looping(kernel, &step_args(total, x, 1)))?;
    rig.finish(stream)?;
    let what = format!("a kernel's result at offset {}", total.offset);
    expect_bytes(what, &rig.read(total)?, &stepped(&before, &input, 1))?;
    rig.close()
}

pub(super) fn stream_runs_in_order(fx: &Fixture) -> Outcome {
    use Sort::{Device, Pinned, Registered};
    const LEN: usize = 64;
    let rig = Rig::open(fx)?;
    let (stream, bytes) = (rig.stream()?, noise(1, ROUNDS * LEN));
    let source = rig.holding(Sort::Pinned, &bytes)?;
    let target = rig.holding(Sort::Pinned, &[0; ROUNDS * LEN])?;
    // Every part passes through the same few cells, in each direction that a copy can take.
    let mut sorts = vec![Device, Device, Pinned, Pinned, Device];
    if rig.sorts().contains(&Registered) {
        sorts.extend([Registered, Registered, Pinned, Registered, Device]);
    }
    let cells = sorts.into_iter().map(|sort| rig.holding(sort, &[0; LEN]));
    let cells = cells.collect::<Result<Vec<_>, _>>()?;
    rig.delay(stream)?;
    for offset in (0..bytes.len()).step_by(LEN) {
        let path = [&[source.part(offset, LEN)], &*cells, &[target.part(offset, LEN)]].concat();
        path.windows(2).try_for_each(|hop| rig.copy(stream, hop[1], hop[0]))?;
    }
    rig.finish(stream)?;
    expect_bytes("parts passed through shared cells", &rig.read(target)?, &bytes)?;
    rig.close()
}

pub(super) fn fill_keeps_its_place(fx: &Fixture) -> Outcome {
    const LEN: usize = 64;
    let rig = Rig::open(fx)?;
    let stream = rig.stream()?;
    for &sort in rig.sorts() {
        let mut expected = noise(1, LEN);
        let cell = rig.holding(sort, &expected)?;
        let log = rig.holding(Sort::Device, &[0; (PATTERNS.len() + 1) * LEN])?;
        rig.delay(stream)?;
        rig.copy(stream, log.part(0, LEN), cell)?;
        for pattern in PATTERNS {
            rig.fill(stream, cell, pattern)?;
            rig.copy(stream, log.part(expected.len(), LEN), cell)?;
            expected.extend(pattern.as_bytes().iter().cycle().take(LEN));
        }
        rig.finish(stream)?;
        expect_bytes(format_args!("{sort:?} memory between fills"), &rig.read(log)?, &expected)?;
    }
    rig.close()
}
