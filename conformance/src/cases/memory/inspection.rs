//! Peaks, caps, snapshots, and what running out tells.

use super::serving::{has_mark, marked};
use super::{Fixture, MIB, Outcome, POOLS, Stop, refused, with_stream};
use gangway_core::{ByteSize, Capability, DType, ErrorKind};
use gangway_runtime::{BlockState, Context, ContextOptions, MemoryKind, OutOfMemory, Place};
use serde_json::{Value, json};

pub(super) fn peaks(fx: &Fixture) -> Outcome {
    for (kind, place) in POOLS {
        let (ctx, _) = fx.open()?;
        let stats = || match kind {
            MemoryKind::Device => ctx.stats().device,
            _ => ctx.stats().pinned,
        };
        let _kept = ctx.empty_in(place, [MIB / 4], DType::U8)?;
        drop(ctx.empty_in(place, [12 * MIB], DType::U8)?);
        ctx.trim()?;
        drop(ctx.empty_in(place, [MIB / 2], DType::U8)?);
        ctx.reset_peaks();
        assert_eq!((stats().peak_live, stats().peak_reserved), (stats().live, stats().reserved));
        // This block comes from the thread's cache, which must notice that it makes a peak.
        drop(ctx.empty_in(place, [MIB / 2], DType::U8)?);
        assert_eq!(stats().peak_live, ByteSize::kib(768));
    }
    Ok(())
}

pub(super) fn changed_cap(fx: &Fixture) -> Outcome {
    for (kind, place) in POOLS {
        let (ctx, s) = fx.open_capped(kind, ByteSize::mib(4))?;
        let tensor = |mib: usize| ctx.empty_in(place, [mib * MIB], DType::U8);
        refused(tensor(12), ErrorKind::OutOfMemory)?;
        ctx.set_cap(kind, ByteSize::mib(28))?;
        let (held, in_flight) = (tensor(12)?, tensor(14)?);
        s.copy(&in_flight.rows(..4)?, &s.zeros([4], DType::U8)?)?;
        drop(in_flight);
        ctx.set_cap(kind, ByteSize::mib(16))?;
        refused(tensor(6), ErrorKind::OutOfMemory)?;

        let error = refused(ctx.set_cap(kind, ByteSize::mib(8)), ErrorKind::InUse)?;
        assert!(error.to_string().contains(&held.size().to_string()), "{error}");
        assert_eq!(ctx.cap(kind), Some(ByteSize::mib(16)));
        ctx.set_cap(kind, None)?;
        assert_eq!((ctx.cap(kind), tensor(20)?.size()), (None, ByteSize::mib(20)));
    }
    Ok(())
}

pub(super) fn snapshot(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open_capped(MemoryKind::Device, ByteSize::mib(64))?;
    let (_kept, line) = (ctx.empty([1000], DType::U8)?, format!("{}:{}", file!(), line!()));
    let _others = [ctx.empty([12 * MIB], DType::U8)?, ctx.empty_in(Place::Pinned, [9], DType::U8)?];
    marked(&s, 4096, 1)?;

    let (snapshot, stats) = (ctx.memory_snapshot()?, ctx.stats());
    for (pool, stats) in [(&snapshot.device, stats.device), (&snapshot.pinned, stats.pinned)] {
        assert_eq!(pool.stats, stats);
        assert_eq!(pool.segments.iter().map(|it| it.reserved).sum::<ByteSize>(), stats.reserved);
        let mut live = ByteSize::ZERO;
        for segment in &pool.segments {
            let mut end = ByteSize::ZERO;
            for block in &segment.blocks {
                assert_eq!(block.offset, end);
                end = end + block.size;
                if let BlockState::Live { .. } = block.state {
                    live = live + block.size;
                }
            }
            assert_eq!(end, segment.size);
        }
        assert_eq!(live, stats.live);
    }

    let mut text = Vec::new();
    snapshot.write_json(&mut text)?;
    let stored: Value = serde_json::from_slice(&text).map_err(Stop::failed)?;
    assert_eq!((&stored["version"], &stored["device"]["cap"]), (&json!(1), &json!(64 * MIB)));
    let blocks = &stored["device"]["segments"][1]["blocks"];
    assert_eq!([0, 1, 2].map(|index| &blocks[index]["state"]), ["live", "in_flight", "free"]);
    assert_eq!((&blocks[0]["requested"], &blocks[0]["origin"]), (&json!(1000), &json!(line)));
    refused(snapshot.write_json(&mut [0_u8; 8][..]), ErrorKind::Io).map(drop)
}

pub(super) fn lost_to_fragmentation(fx: &Fixture) -> Outcome {
    // Leaves 10 MiB free on either side of a tensor.
    let fragmented = |options: ContextOptions| {
        let options = options.cap(MemoryKind::Device, ByteSize::mib(24));
        let (ctx, s) = with_stream(Context::with_options(fx.backend()?, &options)?)?;
        drop(ctx.empty([24 * MIB], DType::U8)?);
        let [_, survivor, _] = [10, 4, 10].map(|mib| marked(&s, mib * MIB, 3));
        survivor.map(|survivor| (s, survivor))
    };
    let (s, survivor) = fragmented(super::fixed())?;
    let can_expand = fx.info().supports(Capability::VirtualMemory);
    for (mib, would_fit) in [(16, can_expand), (21, false)] {
        let error = refused(marked(&s, mib * MIB, 1), ErrorKind::OutOfMemory)?;
        let detail =
            error.detail::<OutOfMemory>().ok_or(Stop::failed("no `OutOfMemory` detail"))?;
        assert_eq!([detail.fragmented, detail.largest_free], [20, 10].map(ByteSize::mib));
        let says = |text| error.to_string().contains(text);
        assert!(says("20.0 MiB is lost to fragmentation"), "{error}");
        assert_eq!([detail.expandable_would_help, says("GANGWAY_EXPANDABLE=1")], [would_fit; 2]);
    }
    if can_expand {
        let (s, survivor) = fragmented(super::expandable::options())?;
        has_mark(&marked(&s, 16 * MIB, 1)?, 1).and(has_mark(&survivor, 3))?;
    }
    has_mark(&survivor, 3)
}
