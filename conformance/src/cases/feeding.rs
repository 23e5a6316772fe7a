//! Getting host data to the device and back.

use super::support::{
    KERNELS, delay, filled, holds, holds_no_memory, holds_only, refused, with_stream,
};
use super::{Case, Fixture, Outcome};
use futures_executor::{block_on, block_on_stream};
use gangway_core::ErrorKind::*;
use gangway_core::fault::FaultInjector;
use gangway_core::layer::Call;
use gangway_core::{ByteSize, DType, Error, Result};
use gangway_runtime::{Context, MemoryKind, Place, Tensor, nested};
use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{self, Waker};

pub(crate) const CASES: &[Case] = &[
    Case::new("slices", "A slice of any size can be reused as soon as its upload returns.", slices),
    Case::new("little_pinned", "Transfers make do with little pinned memory.", little_pinned),
    Case::new(
        "moves_pinned",
        "Pinned arguments move to the device in the caller's handles.",
        moves_pinned,
    ),
    Case::new(
        "moves_nothing_else",
        "Other arguments stay, and a second move does nothing.",
        moves_nothing_else,
    ),
    Case::new(
        "moves_nested",
        "Nested arguments move as one batch, and still share storage.",
        moves_nested,
    ),
    Case::new(
        "moves_many",
        "Hundreds of small and large arguments each arrive in storage of their own.",
        moves_many,
    ),
    Case::new(
        "prefetch_order",
        "Prefetched batches come in order, from bounded memory.",
        prefetch_order,
    ),
    Case::new(
        "prefetch_capture",
        "A graph is captured and fed while a prefetcher runs.",
        prefetch_capture,
    )
    .needs(KERNELS),
    Case::new(
        "prefetch_failure",
        "A worker's error or panic reaches the consumer in its place.",
        prefetch_failure,
    ),
    Case::new(
        "prefetch_dropped",
        "A prefetcher that is dropped midway neither hangs nor leaks.",
        prefetch_dropped,
    ),
    Case::new(
        "awaiting",
        "Events, downloads and batches can be awaited with no executor's help.",
        awaiting,
    ),
    Case::new(
        "futures_dropped",
        "Dropping a future frees nothing that is in flight.",
        futures_dropped,
    ),
];

fn round_trip(s: &gangway_runtime::Stream, len: usize) -> Outcome {
    let expected: Vec<i32> = (0..len as i32).collect();
    let mut values = expected.clone();
    let tensor = s.upload([len], &values)?;
    values.fill(-1);
    tensor.copy_to_slice(&mut values)?;
    assert!(values == expected, "{len} elements came back changed");
    Ok(())
}

fn slices(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    [1, 1000, (1 << 19) + 1, 1_900_001].into_iter().try_for_each(|len| {
        delay(&s)?;
        round_trip(&s, len)
    })
}

fn little_pinned(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open_capped(MemoryKind::Pinned, ByteSize::kib(100))?;
    round_trip(&s, 300_001)?;
    assert!(ctx.stats().pinned.peak_reserved <= ByteSize::kib(100));
    Ok(())
}

fn moves_pinned(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let mut x = ctx.pinned_from([3, 2], &[1, 2, 3, 4, 5, 6])?.rows(1..)?;
    let moved = s.move_pinned(&mut x)?;
    assert_eq!((moved.tensors, moved.bytes.get()), (1, 16));
    assert_eq!((x.place(), x.shape().dims(), x.dtype()), (Place::Device, &[2, 2][..], DType::I32));
    holds(&x, &[3, 4, 5, 6])
}

fn moves_nothing_else(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let pinned = || ctx.pinned_from([1], &[1]);
    let staying = [
        pinned()?.needing_gradient(),
        pinned()?.mapped()?,
        Tensor::zeros([1], DType::U8)?,
        filled(&s, 1, 0)?,
    ];
    let mut args = (staying.clone(), pinned()?, "text", 7);
    assert_eq!(s.move_pinned(&mut args)?.tensors, 1);
    let first = args.1.clone();
    assert_eq!(s.move_pinned(&mut args)?, Default::default());
    assert!(args.0.iter().zip(&staying).all(|(now, was)| now.shares_storage(was)));
    assert_eq!((args.1.shares_storage(&first), args.2, args.3), (true, "text", 7));
    Ok(())
}

struct Batch {
    whole: Tensor,
    extras: Vec<Option<Box<Tensor>>>,
    named: HashMap<String, BTreeMap<u8, Tensor>>,
    epoch: u32,
}
nested!(Batch { whole, extras, named, epoch });

fn moves_nested(fx: &Fixture) -> Outcome {
    let (backend, calls) = FaultInjector::wrap(fx.backend()?);
    let (ctx, s) = with_stream(Context::new(backend)?)?;
    let whole = ctx.pinned_from([3], &[1, 2, 3])?;
    let mut batch = Batch {
        extras: vec![None, Some(Box::new(whole.rows(1..)?)), Some(Box::new(whole.rows(..0)?))],
        named: [("a".into(), [(0, ctx.pinned_from([1], &[9])?)].into())].into(),
        whole,
        epoch: 1,
    };
    let moved = s.move_pinned(&mut batch)?;
    assert_eq!((moved.tensors, moved.bytes.get(), calls.calls(Call::RecordEvent)), (4, 16, 1));
    let extras: Vec<_> = batch.extras.iter().flatten().collect();
    assert!(extras.iter().all(|view| view.shares_storage(&batch.whole)));
    assert_eq!([batch.whole.place(), batch.named["a"][&0].place()], [Place::Device; 2]);
    s.fill(extras[0], 0)?;
    holds(&batch.whole, &[1, 0, 0])?;
    holds(&batch.named["a"][&0], &[9])
}

fn moves_many(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let values = |n: i32| Vec::from_iter(n..n + if n % 100 == 7 { 9000 } else { n % 37 });
    let pinned = (0..400).map(values).map(|values| ctx.pinned_from([values.len()], &values));
    let pinned = pinned.collect::<Result<Vec<_>>>()?;
    // The second round takes the blocks of the first, which are still being written.
    let mut args = pinned.iter().rev().cloned().collect::<Vec<_>>();
    delay(&s)?;
    s.move_pinned(&mut args)?;
    args = pinned;
    args.push(args[5].rows(2..)?);
    s.move_pinned(&mut args)?;
    let view = args.swap_remove(400);
    assert!(view.shares_storage(&args[5]));
    holds(&view, &[7, 8, 9])?;
    assert!(!args[1].shares_storage(&args[2]));
    holds(&ctx.stream()?.concat(&args)?, &Vec::from_iter((0..400).flat_map(values)))
}

fn batch(ctx: &Context, number: i32) -> Result<Tensor> {
    ctx.pinned_from([1024], &[number; 1024])
}

fn prefetch_order(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (all, started) = (ctx.empty([60, 1], DType::I32)?, Arc::new(AtomicUsize::new(0)));
    let counter = started.clone();
    let batches = ctx
        .prefetch()
        .workers(const { NonZeroUsize::new(3).unwrap() })
        .depth(const { NonZeroUsize::new(4).unwrap() })
        .start(0..60, move |ctx, number| {
            counter.fetch_add(1, Ordering::SeqCst);
            // Uneven work makes the workers finish out of order.
            std::thread::sleep(std::time::Duration::from_micros(number as u64 % 3 * 300));
            batch(ctx, number)
        })?;
    for (row, batch) in batches.enumerate() {
        let batch = batch?;
        assert_eq!(batch.place(), Place::Device);
        assert!(started.load(Ordering::SeqCst) <= row + 4, "the workers ran too far ahead");
        s.copy(&all.rows(row..=row)?.reshape([1])?, &batch.rows(1023..)?)?;
    }
    assert!(ctx.stats().pinned.peak_live <= ByteSize::kib(4 * 4));
    assert!(ctx.stats().device.peak_live <= ByteSize::kib(6 * 4));
    holds(&all, &Vec::from_iter(0..60))
}

fn prefetch_capture(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let mut batches = ctx.prefetch().start(0..100_i64, |ctx, n| ctx.pinned_from([2], &[n, -n]))?;
    let mut x = batches.next().expect("there are 100")?;
    let (mut graph, y) = s.graph().replaceable().capture(|s| s.mul(&x, &x))?;
    for n in 0..100 {
        graph.replay()?;
        assert_eq!(y.to_vec::<i64>()?, [n * n; 2]);
        if let Some(next) = batches.next().transpose()? {
            graph.replace_strict(&[(&x, &next)])?;
            x = next;
        }
    }
    assert_eq!(x.to_vec::<i64>()?, [99, -99]);
    Ok(())
}

fn prefetch_failure(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    let panic = || std::panic::resume_unwind(Box::new("no such sample"));
    let failing = [
        (
            NotFound,
            ctx.prefetch().start(0.., |ctx, number| match number {
                2 => Err(Error::new(NotFound, "no such sample")),
                _ => batch(ctx, number),
            })?,
        ),
        (
            Callback,
            ctx.prefetch()
                .start(0.., move |ctx, n| if n == 2 { panic() } else { batch(ctx, n) })?,
        ),
        (Callback, ctx.prefetch().start((0..).inspect(move |&n| _ = (n == 2).then(panic)), batch)?),
    ];
    for (kind, batches) in failing {
        let [first, second, third] =
            <[_; 3]>::try_from(batches.collect::<Vec<_>>()).expect("three items");
        holds_only(&first?, 0)?;
        holds_only(&second?, 1)?;
        assert!(refused(third, kind)?.to_string().contains("no such sample"));
    }

    holds_no_memory(&ctx)
}

fn prefetch_dropped(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    // The source blocks once it is empty, for as long as the sender lives.
    let (sender, source) = mpsc::channel();
    (0..3).for_each(|number| _ = sender.send(number));
    let mut blocked =
        ctx.prefetch().depth(const { NonZeroUsize::new(8).unwrap() }).start(source, batch)?;
    let mut endless = ctx.prefetch().start(0.., batch)?;
    for batches in [&mut blocked, &mut endless] {
        (0..).zip(batches.take(2)).try_for_each(|(number, batch)| holds_only(&batch?, number))?;
    }
    drop((blocked, endless));
    holds_no_memory(&ctx)
}

fn awaiting(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    delay(&s)?;
    let x = filled(&s, 3, 1)?;
    let (event, download) = (s.record_event()?, s.download::<i32>(&x)?);
    s.fill(&x, 2)?;
    let values = block_on(async {
        event.await?;
        download.await
    })?;
    assert_eq!((values, s.download::<i32>(&x)?.wait()?), (vec![1; 3], vec![2; 3]));
    let batches: Vec<_> =
        block_on_stream(ctx.prefetch().start(0..5, batch)?.into_async()).collect();
    assert_eq!(batches.len(), 5);
    (0..).zip(batches).try_for_each(|(number, batch)| holds_only(&batch?, number))
}

fn futures_dropped(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    delay(&s)?;
    let x = filled(&s, 1024, 1)?;
    {
        let mut task = task::Context::from_waker(Waker::noop());
        _ = pin!(s.record_event()?.into_future()).poll(&mut task);
        _ = pin!(s.download::<i32>(&x)?.into_future()).poll(&mut task);
    }
    let canary = batch(&ctx, 5)?;
    s.synchronize()?;
    holds_only(&canary, 5)?;
    drop((x, canary));
    holds_no_memory(&ctx)
}
