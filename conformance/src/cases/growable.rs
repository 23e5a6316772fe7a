//! Tensors whose rows are committed as they are needed.

use super::parameter_sync::checkpoint_of_ints;
use super::support::{KERNELS, copy_of, delay, filled, holds, holds_only, in_each_pool, refused};
use super::{Case, Fixture, Outcome};
use crate::rig::kernels::count_blocks;
use crate::rig::noise;
use gangway_core::ErrorKind::*;
use gangway_core::kernel::LaunchConfig;
use gangway_core::{Access, ByteSize, Capability, DType, Result};
use gangway_runtime::{
    BlockSlot, Context, Execution, GrowableTensor, MemoryKind, Stream, Tensor, args,
};
use std::sync::atomic::{AtomicBool, Ordering};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("memory_follows_rows", "A growable tensor holds just the pages of its committed rows, at one address. Without virtual memory it holds all, and says so.", memory_follows_rows),
    Case::new("larger_than_the_device", "A growable shape can be larger than the device's memory, and a commit that does not fit changes nothing.", larger_than_the_device).needs(&[Capability::VirtualMemory]),
    Case::new("bad_shapes_and_rows", "A scalar, an overflowing shape and rows out of range are refused, and empty shapes work.", bad_shapes_and_rows),
    Case::new("uncommitted_rows_are_refused", "No copy, fill, upload, download or refresh touches an uncommitted row, and a refused one writes nothing.", uncommitted_rows_are_refused),
    Case::new("kernels_take_it_whole", "A user's kernel can be given a whole tensor with uncommitted rows, eagerly and in a graph that is built once. It cannot be given such a view, and a built-in operation cannot be given either.", kernels_take_it_whole).needs(KERNELS),
    Case::new("foreign_work_that_touches_all", "Foreign work that says it touches all of its tensors is refused one with uncommitted rows, eagerly and at each replay.", foreign_work_that_touches_all),
    Case::new("replays_need_their_rows", "A replay or a replacement that names uncommitted rows is refused, and works once they are committed.", replays_need_their_rows),
    Case::new("block_copies_need_their_rows", "A block copy needs just its listed rows to be committed, eagerly and in a graph whose lists change.", block_copies_need_their_rows),
    Case::new("uploads_cross_pages", "A large upload to an odd offset crosses pages that were committed apart, on a thread that has not used the device.", uploads_cross_pages),
    Case::new("decommit_waits", "Decommitting or dropping waits for the work on every stream.", decommit_waits),
    Case::new("held_rows_stay", "Rows cannot be decommitted while the tensor is lent or a capture uses it.", held_rows_stay),
    Case::new("decommit_beside_work", "Work and replays that race with a decommit on another thread run whole or are refused.", decommit_beside_work),
];

/// Elements in a row.
const ROW: usize = 16;

/// Eight rows, of which the first `committed` hold `value`.
fn small(s: &Stream, committed: usize, value: i32) -> Result<GrowableTensor> {
    let cache = s.context().growable([8, ROW], DType::I32)?;
    cache.commit(..committed)?;
    s.fill(&cache.tensor().rows(..committed)?, value).map(|()| cache)
}

fn row(cache: &GrowableTensor, row: usize) -> Result<Tensor> {
    cache.tensor().rows(row..=row)
}

fn page_size(ctx: &Context) -> usize {
    if ctx.supports(Capability::VirtualMemory) { ctx.info().limits.page_size.get() } else { 4096 }
}

fn memory_follows_rows(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        // Two rows to a page.
        let (page, is_virtual) = (page_size(ctx), ctx.supports(Capability::VirtualMemory));
        let cache = ctx.growable([8, page / 8], DType::I32)?;
        let pages_are = |count: usize| {
            assert_eq!(ctx.stats().device.live.get() / page, if is_virtual { count } else { 4 });
        };
        let start = |index| row(&cache, index)?.view_bytes(ByteSize::ZERO, [4], DType::I32);
        let address = cache.tensor().kernel_address().ok();
        assert!(cache.committed().is_empty());
        pages_are(0);
        for index in [0, 1, 2, 7] {
            cache.commit(index..=index)?;
            s.fill(&start(index)?, index as i32)?;
        }
        pages_are(3);
        cache.commit(..3)?;
        cache.decommit(..1)?;
        pages_are(3);
        [1, 2, 7].into_iter().try_for_each(|it| holds_only(&start(it)?, it as i32))?;
        cache.decommit(1..2)?;
        pages_are(2);
        assert_eq!(cache.committed(), [2..3, 7..8]);
        assert_eq!(cache.tensor().kernel_address().ok(), address);
        let view = start(7)?;
        drop(cache);
        holds_only(&view, 7)
    })
}

fn larger_than_the_device(fx: &Fixture) -> Outcome {
    let page = fx.info().limits.page_size;
    let (ctx, s) = fx.open_capped(MemoryKind::Device, ByteSize::new(3 * page.get()))?;
    let rows = 2 * fx.info().total_memory.get() / page.get();
    let cache = ctx.growable([rows, page.get() / 4], DType::I32)?;
    drop(ctx.empty([3 * page.get()], DType::U8)?);
    cache.commit(rows - 2..)?;
    for too_many in [0..rows, 0..2] {
        refused(cache.commit(too_many), OutOfMemory)?;
        assert_eq!((cache.committed().len(), ctx.stats().device.live.get()), (1, 2 * page.get()));
    }
    let last = cache.tensor().reshape([cache.tensor().len()])?.rows(cache.tensor().len() - 4..)?;
    s.fill(&last, 5)?;
    holds_only(&last, 5)
}

fn bad_shapes_and_rows(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    refused(ctx.growable([0_usize; 0], DType::I32), WrongShape)?;
    refused(ctx.growable([usize::MAX, 2], DType::I32), SizeOverflow)?;
    let cache = small(&s, 1, 1)?;
    refused(cache.commit(..9), OutOfRange)?;
    refused(cache.decommit(8..=8), OutOfRange)?;
    cache.commit(4..4).and(cache.decommit(0..0))?;
    holds_only(&row(&cache, 0)?, 1)?;
    for shape in [[0, 4], [4, 0]] {
        let empty = ctx.growable(shape, DType::I32)?;
        empty.commit(..).and(empty.decommit(..)).and(s.zero(empty.tensor()))?;
        assert_eq!(empty.committed().iter().map(ExactSizeIterator::len).sum::<usize>(), shape[0]);
    }
    Ok(())
}

fn uncommitted_rows_are_refused(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let cache = small(s, 2, 3)?;
        let (across, first) = (cache.tensor().rows(1..3)?.reshape([2 * ROW])?, row(&cache, 0)?);
        let (device, values) = (filled(s, 2 * ROW, 4)?, [4; 2 * ROW]);
        let pageable = Tensor::from_vec([2 * ROW], values.to_vec())?;
        for other in [&device, &ctx.pinned_from([2 * ROW], &values)?, &pageable] {
            refused(s.copy(&across, other), Uncommitted)?;
            refused(s.copy(other, &across), Uncommitted)?;
            let good = (&first, &device.rows(..ROW)?.reshape([1, ROW])?);
            refused(s.copy_many(&[good, (&across, other)]), Uncommitted)?;
            holds_only(other, 4)?;
        }
        refused(s.fill(&across, 4), Uncommitted)?;
        refused(s.upload_into(&across, &values), Uncommitted)?;
        refused(across.to_vec::<i32>(), Uncommitted)?;
        refused(s.download::<i32>(&across), Uncommitted)?;
        refused(s.copy_columns(cache.tensor(), ..1, cache.tensor(), 1..2), Uncommitted)?;
        refused(checkpoint_of_ints(&[("a", &values)])?.refresh([("a", &across)]), Uncommitted)?;
        holds_only(&cache.tensor().rows(..2)?, 3)?;
        cache.commit(2..3)?;
        checkpoint_of_ints(&[("a", &values)])?.refresh([("a", &across)])?;
        holds_only(&across, 4)
    })
}

fn kernels_take_it_whole(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (kernel, len) = (ctx.load_kernel(&count_blocks())?, page_size(ctx));
        let cache = ctx.growable([len], DType::I32)?;
        let (all, first) = (cache.tensor(), cache.tensor().rows(..4)?);
        // SAFETY: the kernel touches four elements, which are committed whenever it is given `all`.
        let count = |s: &Stream, counts: &Tensor| unsafe {
            s.launch(&kernel, LaunchConfig::linear(4, 1), args![counts, 4])
        };
        let (mut graph, ()) = s.graph().capture(|s| count(s, all))?;
        let (mut on_view, ()) = s.graph().capture(|s| count(s, &first))?;
        let (mut adding, ()) = s.graph().capture(|s| s.add_assign(all, 1))?;
        let built = ctx.stats().graphs.instantiations;
        for _ in 0..2 {
            cache.commit(..4).and(s.zero(&first))?;
            count(s, all).and(graph.replay())?;
            cache.commit(len - 1..).and(graph.replay())?;
            refused(s.add_assign(all, 1), Uncommitted)?;
            refused(adding.replay(), Uncommitted)?;
            s.add_assign(&first, 10)?;
            holds_only(&first, 13)?;
            cache.decommit(..)?;
            refused(count(s, &first), Uncommitted)?;
            refused(on_view.replay(), Uncommitted)?;
        }
        assert_eq!(ctx.stats().graphs.instantiations, built);
        cache.commit(..4).and(s.zero(&first)).and(on_view.replay())?;
        cache.decommit(3..)?;
        refused(on_view.replay(), Uncommitted)?;
        holds_only(&first.rows(..3)?, 1)
    })
}

fn foreign_work_that_touches_all(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let cache = small(&s, 1, 0)?;
    let uses = [(cache.tensor(), Access::Read)];
    // SAFETY: the closure queues nothing.
    let read_all = |s: &Stream| unsafe { s.foreign_fully_committed("all", &uses, |_| Ok(())) };
    // SAFETY: nor does this one.
    unsafe { s.foreign("some", &uses, |_| Ok(())) }?;
    refused(read_all(&s), Uncommitted)?;
    let (mut graph, ()) = s.graph().capture(read_all)?;
    refused(graph.replay(), Uncommitted)?;
    cache.commit(..)?;
    read_all(&s).and(graph.replay())?;
    cache.decommit(7..)?;
    refused(graph.replay(), Uncommitted)?;
    Ok(())
}

fn replays_need_their_rows(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        for emulated in [None, Some(Execution::Emulated)] {
            let (cache, mark) = (small(s, 1, 0)?, filled(s, 1, 0)?);
            let [first, second, third] = [0, 1, 2].map(|index| row(&cache, index));
            let (first, second, third) = (first?, second?, third?);
            let builder =
                emulated.into_iter().fold(s.graph().replaceable(), |b, it| b.execution(it));
            let (mut graph, ()) = builder.capture(|s| s.fill(&mark, 1).and(s.fill(&second, 2)))?;
            refused(graph.replay(), Uncommitted)?;
            holds_only(&mark, 0)?;
            cache.commit(1..2).and(graph.replay())?;
            refused(graph.replace(&[(&second, &third)]), Uncommitted)?;
            holds_only(&second, 2)?;

            let built = ctx.stats().graphs.instantiations;
            cache.decommit(1..)?;
            refused(graph.replay(), Uncommitted)?;
            let (mut outer, ()) = s.graph().capture(|_| graph.replay())?;
            refused(outer.replay(), Uncommitted)?;
            graph.replace(&[(&second, &first)])?;
            graph.replay()?;
            holds_only(&first, 2)?;
            assert!(ctx.stats().graphs.instantiations <= built + 1);
        }
        Ok(())
    })
}

fn block_copies_need_their_rows(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let (cache, host) = (small(s, 2, 6)?, ctx.pinned_from([2, ROW], &[0; 2 * ROW])?);
        let all = cache.tensor();
        for other in [&host, &Tensor::from_vec([2, ROW], vec![0; 2 * ROW])?] {
            refused(s.copy_blocks(other, &[0, 1], all, &[1, 2]), Uncommitted)?;
            refused(s.copy_blocks(all, &[1, 2], other, &[0, 1]), Uncommitted)?;
            holds_only(other, 0)?;
            s.copy_blocks(other, &[0, 1], all, &[1, 0])?;
            holds_only(other, 6)?;
        }
        let slot = BlockSlot::new(&[0], &[1])?;
        let (mut graph, ()) =
            s.graph().replaceable().capture(|s| s.copy_blocks_by(&host, all, &slot))?;
        refused(graph.set_blocks(&slot, &[0], &[5]), Uncommitted)?;
        graph.replay().and(cache.decommit(1..2))?;
        refused(graph.replay(), Uncommitted)?;
        cache.commit(5..6).and(s.fill(&row(&cache, 5)?, 7))?;
        graph.set_blocks(&slot, &[1], &[5]).and(graph.replay())?;
        holds(&host, &[[6; ROW], [7; ROW]].concat())
    })
}

fn uploads_cross_pages(fx: &Fixture) -> Outcome {
    const MIB: usize = 1 << 20;
    let ((ctx, s), bytes) = (fx.open()?, noise(1, 3 * MIB));
    let cache = ctx.growable([4, MIB], DType::U8)?;
    (0..4).try_for_each(|row| cache.commit(row..=row))?;
    let view = cache.tensor().view_bytes(ByteSize::new(1), [bytes.len()], DType::U8)?;
    let uploaded = std::thread::scope(|scope| scope.spawn(|| s.upload_into(&view, &bytes)).join());
    uploaded.expect("an upload does not panic")?;
    assert!(view.to_bytes()? == bytes, "the upload's bytes differ");
    Ok(())
}

fn decommit_waits(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |ctx, s, _| {
        let other = ctx.stream()?;
        for is_dropped in [false, true] {
            let cache = small(s, 2, 8)?;
            delay(s).and(delay(&other))?;
            let copies = [copy_of(s, &row(&cache, 0)?)?, copy_of(&other, &row(&cache, 1)?)?];
            if !is_dropped {
                cache.decommit(..1).and(cache.decommit(1..))?;
            }
            drop((cache, small(&ctx.stream()?, 2, -1)?));
            copies.iter().try_for_each(|copy| holds_only(copy, 8))?;
        }
        Ok(())
    })
}

fn held_rows_stay(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |_, s, _| {
        let cache = small(s, 2, 9)?;
        let loan = s.lend(cache.tensor(), Access::Read)?;
        refused(cache.decommit(1..), InUse)?;
        cache.commit(2..3)?;
        drop(loan);
        let mut graph = s.graph().build();
        let capture = graph.begin()?;
        copy_of(s, &row(&cache, 0)?)?;
        refused(cache.decommit(..), Capturing)?;
        let elsewhere = std::thread::scope(|scope| scope.spawn(|| cache.decommit(..)).join());
        refused(elsewhere.expect("it does not panic"), Capturing)?;
        cache.commit(3..4)?;
        capture.end()?;
        holds_only(&cache.tensor().rows(..2)?, 9)?;
        Ok(cache.decommit(..)?)
    })
}

fn decommit_beside_work(fx: &Fixture) -> Outcome {
    in_each_pool(fx, |_, s, _| {
        let (cache, out) = (small(s, 1, 0)?, filled(s, ROW, 0)?.reshape([1, ROW])?);
        let (first, is_done) = (row(&cache, 0)?, AtomicBool::new(false));
        let (mut graph, ()) = s.graph().capture(|s| s.fill(&first, 2).and(s.copy(&out, &first)))?;
        std::thread::scope(|scope| {
            let cycles = scope.spawn(|| {
                let cycled = (0..30).try_for_each(|_| cache.decommit(..).and(cache.commit(..1)));
                is_done.store(true, Ordering::Release);
                cycled
            });
            while !is_done.load(Ordering::Acquire) {
                for outcome in [s.fill(&first, 1), graph.replay()] {
                    outcome
                        .or_else(|it| if it.kind() == Uncommitted { Ok(()) } else { Err(it) })?;
                }
                s.synchronize()?;
            }
            cycles.join().expect("it does not panic")
        })?;
        graph.replay()?;
        holds_only(&out, 2)
    })
}
