//! The caching pools.

mod expandable;
mod inspection;
mod serving;

use super::support::{copy_of, delay, filled, holds_no_memory, holds_only, refused, with_stream};
use super::{Case, Fixture, Outcome, Stop};
use gangway_core::fault::FaultInjector;
use gangway_core::{ByteSize, Capability, DType, ErrorKind, HostCaching};
use gangway_runtime::{Context, ContextOptions, DevicePool, MemoryKind, OutOfMemory, Place, Shape};

pub(crate) const CASES: &[Case] = &[
    Case::new("reuse", "A stream reuses its freed blocks without waiting for the driver.", reuse),
    Case::new("pinned_sizes", "Pinned sizes are not rounded up to powers of two.", pinned_sizes),
    Case::new("trim", "Trimming returns all idle memory, and leaves what is in flight.", trim),
    Case::new(
        "write_combined",
        "Pinned memory is cached unless write-combining is asked for.",
        write_combined,
    ),
    Case::new("fragmentation", "Small survivors do not pin down large blocks.", fragmentation),
    Case::new(
        "reclaims",
        "Memory in flight and in the cache is reclaimed before running out.",
        reclaims,
    ),
    Case::new("out_of_memory", "Running out says which memory, and how it is used.", out_of_memory),
    Case::new(
        "statistics",
        "Statistics are exact, and name the line of each live block.",
        statistics,
    ),
    Case::new(
        "many_at_once",
        "Many tensors come from one allocation, and are freed one by one.",
        many_at_once,
    ),
    Case::new(
        "quantized_model",
        "A model's memory is given back once each weight has been replaced by a smaller one.",
        |fx| serving::quantized_model(fx, fixed()),
    ),
    Case::new(
        "weights_lend_their_space_last",
        "The space of freed weights is used before the pool runs out.",
        serving::weights_lend_their_space_last,
    ),
    Case::new(
        "regrown_tensor",
        "A tensor that is made ever larger reserves at most twice its peak.",
        |fx| serving::regrown_tensor(fx, fixed(), 200),
    ),
    Case::new(
        "steady_loops",
        "A warm loop asks the driver for no memory, even if it needs far more than its peak.",
        |fx| serving::steady_loops(fx, fixed()),
    ),
    Case::new("peaks", "Peaks can be reset, and are exact afterwards.", inspection::peaks),
    Case::new(
        "changed_cap",
        "A cap can be raised, lifted, and lowered as far as live tensors allow.",
        inspection::changed_cap,
    ),
    Case::new(
        "snapshot",
        "A snapshot accounts for every byte, and names the line of each live block.",
        inspection::snapshot,
    ),
    Case::new(
        "lost_to_fragmentation",
        "Running out says how much is lost to fragmentation, and names the pool that would avoid it.",
        inspection::lost_to_fragmentation,
    ),
    Case::new(
        "expandable_choice",
        "The expandable pool takes pages and no allocations, and is refused without virtual memory.",
        expandable::choice,
    ),
    Case::new(
        "expandable_pages_go_back",
        "A trim gives back free pages that lie between live tensors.",
        expandable::pages_go_back,
    )
    .needs(PAGES),
    Case::new(
        "expandable_pages_in_flight",
        "A trim leaves the pages that unfinished work uses.",
        expandable::pages_in_flight,
    )
    .needs(PAGES),
    Case::new(
        "expandable_failed_commit",
        "An allocation whose reservation or commit fails changes nothing.",
        expandable::failed_commit,
    )
    .needs(PAGES),
    Case::new(
        "expandable_quantized_model",
        "The expandable pool too gives back a model whose weights were replaced.",
        |fx| serving::quantized_model(fx, expandable::options()),
    )
    .needs(PAGES),
    Case::new(
        "expandable_growing_in_turn",
        "Sixteen tensors grow in turn to three quarters of the cap.",
        expandable::growing_in_turn,
    )
    .needs(PAGES),
    Case::new(
        "expandable_regrown_tensor",
        "A tensor that is made ever larger reserves at most 1.1 times its peak.",
        |fx| serving::regrown_tensor(fx, expandable::options(), 110),
    )
    .needs(PAGES),
    Case::new(
        "expandable_regrowing_keeps_pages",
        "A tensor that is regrown in small steps commits about what it grows by, and not its size, at each.",
        expandable::regrowing_keeps_pages,
    )
    .needs(PAGES),
    Case::new("expandable_steady_loops", "A warm loop commits and decommits nothing.", |fx| {
        serving::steady_loops(fx, expandable::options())
    })
    .needs(PAGES),
];

const PAGES: &[Capability] = &[Capability::VirtualMemory];
const MIB: usize = 1 << 20;
const POOLS: [(MemoryKind, Place); 2] =
    [(MemoryKind::Device, Place::Device), (MemoryKind::Pinned, Place::Pinned)];

/// For the cases that count allocations, whatever the environment chooses.
fn fixed() -> ContextOptions {
    ContextOptions::new().device_pool(DevicePool::Fixed)
}

fn reuse(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let mut x = filled(&s, 100_000, 5)?;
    for _ in 0..50 {
        x = copy_of(&s, &x)?;
    }
    assert_eq!(ctx.stats().device.driver_allocations, 1);
    holds_only(&x, 5)
}

fn pinned_sizes(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    for size in [22, 24, 28].map(|power| (1 << power) + 1) {
        let tensor = match ctx.pinned([size], DType::U8) {
            Err(error) if size > 32 * MIB && error.kind() == ErrorKind::OutOfMemory => break,
            tensor => tensor?,
        };
        let stats = ctx.stats().pinned;
        assert_eq!(stats.requested, tensor.size());
        assert!(stats.reserved.get() <= size + 2 * MIB, "{} for {size} bytes", stats.reserved);
        drop(tensor);
        ctx.trim()?;
    }
    Ok(())
}

fn trim(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let pinned = ctx.pinned_from([MIB], &vec![3; MIB])?;
    delay(&s)?;
    let uploaded = s.to_device(&pinned)?;
    drop(pinned);
    ctx.trim()?;
    holds_only(&uploaded, 3)?;
    ctx.synchronize()?;
    let reserved = ctx.stats().pinned.reserved;
    assert_eq!(ctx.trim_pinned()?, reserved);
    drop(uploaded);
    holds_no_memory(&ctx)
}

fn write_combined(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    assert_eq!(ctx.pinned([4], DType::I32)?.host_caching(), Some(HostCaching::Cached));
    let combined = ctx.pinned_with([4], DType::I32, HostCaching::WriteCombined);
    if !ctx.supports(Capability::WriteCombined) {
        return refused(combined, ErrorKind::Unsupported).map(drop);
    }
    let combined = combined?;
    assert_eq!(combined.host_caching(), Some(HostCaching::WriteCombined));
    assert_eq!(ctx.stats().pinned.driver_allocations, 2, "cached memory was reused for it");
    s.upload_into(&combined, &[9; 4])?;
    holds_only(&s.to_device(&combined)?, 9)
}

fn fragmentation(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open_capped(MemoryKind::Device, ByteSize::mib(32))?;
    let mut survivors = Vec::new();
    for round in 0..40 {
        let temporary = s.empty([(11 + round % 7) * MIB], DType::U8)?;
        survivors.push(filled(&s, 1000, round as i32)?);
        drop(temporary);
    }
    ctx.empty([30 * MIB], DType::U8)?;
    assert!(ctx.stats().device.peak_reserved <= ByteSize::mib(32));
    (0..).zip(&survivors).try_for_each(|(round, survivor)| holds_only(survivor, round))
}

fn reclaims(fx: &Fixture) -> Outcome {
    for (kind, place) in POOLS {
        let (backend, faults) = FaultInjector::wrap(fx.backend()?);
        let (ctx, s) = with_stream(Context::new(backend)?)?;
        match kind {
            MemoryKind::Device => faults.limit_device_memory(ByteSize::mib(13)),
            _ => faults.limit_pinned_memory(ByteSize::mib(13)),
        }
        let other = ctx.stream()?;
        for size in [8 * MIB, 12 * MIB, 3 * MIB, 12 * MIB] {
            let tensor = ctx.empty_in(place, [size / 4], DType::I32)?;
            s.fill(&tensor.rows(..100)?, 1)?;
            let copies = [copy_of(&s, &tensor.rows(..1)?)?, copy_of(&other, &tensor.rows(..1)?)?];
            drop((tensor, copies));
        }
        holds_no_memory(&ctx)?;
    }
    Ok(())
}

fn out_of_memory(fx: &Fixture) -> Outcome {
    for (kind, place) in POOLS {
        let (ctx, s) = fx.open_capped(kind, ByteSize::mib(8))?;
        let held = ctx.empty_in(place, [5 * MIB], DType::U8)?;
        let error = refused(ctx.empty_in(place, [4 * MIB], DType::U8), ErrorKind::OutOfMemory)?;
        let detail =
            error.detail::<OutOfMemory>().ok_or(Stop::failed("no `OutOfMemory` detail"))?;
        assert_eq!(
            (detail.kind, detail.requested, detail.live),
            (kind, ByteSize::mib(4), held.size())
        );
        assert_eq!(detail.cached, detail.largest_free);
        assert!(error.to_string().starts_with(&format!("out of {kind} memory")), "{error}");
        holds_only(&filled(&s, 10, 1)?, 1)?;
        drop(held);
        ctx.empty_in(place, [8 * MIB], DType::U8)?;
    }
    Ok(())
}

fn statistics(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (device, line) = (ctx.empty([250], DType::I32)?, line!());
    let pinned = ctx.pinned_from([250], &[1; 250])?;
    s.copy(&device, &pinned)?;
    s.copy(&device.rows(..10)?, &device.rows(10..20)?)?;
    s.copy(&pinned.rows(..5)?, &device.rows(..5)?)?;
    s.copy(&pinned.rows(..1)?, &pinned.rows(1..2)?)?;
    let copied = ctx.stats().copied;
    let directions = [
        copied.host_to_device,
        copied.device_to_device,
        copied.device_to_host,
        copied.host_to_host,
    ];
    assert_eq!(directions.map(ByteSize::get), [1000, 40, 20, 4]);

    drop((pinned, ctx.empty([3000], DType::U8)?));
    let (stats, blocks) = (ctx.stats().device, ctx.live_blocks());
    assert_eq!((stats.requested.get(), stats.allocations, stats.driver_allocations), (1000, 2, 1));
    assert!(stats.peak_live.get() >= 4000 && stats.peak_live > stats.live, "{stats:?}");
    let described: Vec<_> = blocks.iter().map(|b| (b.kind, b.requested.get(), b.size)).collect();
    assert_eq!(described, [(MemoryKind::Device, 1000, stats.live)]);
    assert_eq!(blocks[0].origin.to_string(), format!("{}:{line}", file!()));
    Ok(())
}

fn many_at_once(fx: &Fixture) -> Outcome {
    let (ctx, s) = with_stream(Context::with_options(fx.backend()?, &fixed())?)?;
    let layouts = [3, 0, MIB, 1, MIB / 2].map(|len| (Shape::from([len]), DType::I32));
    let mut tensors = ctx.empty_many(&layouts)?;
    let stats = ctx.stats().device;
    assert_eq!((stats.driver_allocations, stats.requested.get()), (1, 6 * MIB + 16));
    (0..).zip(&tensors).try_for_each(|(value, tensor)| s.fill(tensor, value))?;
    (0..).zip(&tensors).try_for_each(|(value, tensor)| holds_only(tensor, value))?;
    tensors.truncate(1);
    assert_eq!(ctx.stats().device.requested.get(), 12);
    drop(tensors);
    holds_no_memory(&ctx)
}
