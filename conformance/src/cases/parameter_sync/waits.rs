//! Calls that meet a refresh in progress.

use super::model::{Store, Weight, checkpoint_of, expect_loaded, layers, refusal};
use crate::case::Outcome;
use crate::cases::graphed_threads::on_another_thread;
use crate::cases::support::copy_of;
use crate::fixture::Fixture;
use gangway_core::{ByteSize, ErrorKind, Result};
use gangway_params::Loader;
use gangway_runtime::Tensor;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::sync::{Barrier, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;

/// Runs `work` on a thread that is left behind if it hangs.
fn must_end(work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    let (finish, finished) = mpsc::channel();
    let worker = std::thread::spawn(move || finish.send(work()).is_ok());
    let outcome = finished.recv_timeout(Duration::from_secs(40)).expect("it ends");
    assert!(worker.join().is_ok());
    outcome
}

fn one_read_at_a_time<'a>() -> Loader<'a> {
    Loader::new().budget(ByteSize::kib(8)).threads(NonZeroUsize::MIN)
}

pub(super) fn refresh_ignores_a_graphed_capture(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let old = [Weight::small("weight")];
    let (loaded, new) = (checkpoint_of(&old)?.load(&ctx)?, old[0].retrained());
    let checkpoint = checkpoint_of(std::slice::from_ref(&new))?;
    let mut function = s.graphed(|s, (): &()| -> Result<Tensor> {
        let copy = copy_of(s, loaded.get("weight")?)?;
        on_another_thread(|| checkpoint.refresh(&loaded)).map(|()| copy)
    });
    new.expect_on(&ctx, &function.call(&mut ())?)
}

pub(super) fn awaiting_task_is_not_blocked(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    must_end(move || {
        let old = layers(2, 20_000);
        let new: Vec<_> = old.iter().map(Weight::retrained).collect();
        let loaded = checkpoint_of(&old)?.load(&ctx)?;
        let weight = loaded.get("layer.0")?.clone();
        let (mut graph, copy) = s.graph().capture(|s| copy_of(s, &weight))?;
        let ((checkpoint, store), targets) = (Store::open(&new)?, loaded.clone());
        let refresh = move |mut loader: Loader<'_>| loader.refresh(&checkpoint, &targets);
        let mut refreshing = Box::pin(one_read_at_a_time().in_background(refresh));
        // Otherwise one poll could serve every read, if this thread were preempted at each.
        store.is_stalled.store(true, Ordering::Release);
        while store.reads().is_empty() {
            assert!(refreshing.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        refusal(graph.replay(), ErrorKind::InUse, "await")?;
        refusal(weight.to_bytes(), ErrorKind::InUse, "await")?;
        refusal(s.zero(&weight), ErrorKind::InUse, "await")?;
        store.is_stalled.store(false, Ordering::Release);

        std::thread::scope(|scope| {
            let replaying = scope.spawn(|| graph.replay());
            pollster::block_on(refreshing)?;
            replaying.join().expect("it does not panic")
        })?;
        new[0].expect_on(&ctx, &copy)?;
        expect_loaded(&ctx, &loaded, &new)
    })
}

pub(super) fn callbacks_are_not_blocked(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    must_end(move || {
        let weights = layers(1, 20_000);
        let loaded = checkpoint_of(&weights)?.load(&ctx)?;
        let (weight, mut seen) = (loaded.get("layer.0")?.clone(), Vec::new());
        let peek = |_| {
            seen.push(weight.to_bytes());
            ControlFlow::Continue(())
        };
        one_read_at_a_time().progress(peek).refresh(&checkpoint_of(&weights)?, &loaded)?;
        refusal(seen.swap_remove(0), ErrorKind::InUse, "callback")?;

        let (checkpoint, _) = Store::open_with(&weights, move |_| weight.to_bytes().map(drop))?;
        let error = checkpoint.refresh(&loaded).expect_err("the source uses the weight");
        assert!(error.to_string().contains("callback"), "{error}");
        Ok(())
    })
}

pub(super) fn crossed_callbacks_end(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    must_end(move || {
        let (checkpoint, both_began) = (checkpoint_of(&layers(1, 100))?, Barrier::new(2));
        let models = [checkpoint.load(&ctx)?, checkpoint.load(&ctx)?];
        let refresh = |own: usize| -> Result<_> {
            let (other, mut seen) = (models[1 - own].get("layer.0")?, None);
            let peek = |_| {
                both_began.wait();
                seen = other.to_bytes().err().map(|error| error.kind());
                ControlFlow::Continue(())
            };
            Loader::new().progress(peek).refresh(&checkpoint, &models[own])?;
            Ok(seen)
        };
        let (first, second) = std::thread::scope(|scope| {
            let first = scope.spawn(|| refresh(0));
            let second = refresh(1);
            (first.join().expect("it does not panic"), second)
        });
        assert_eq!(Vec::from_iter(first?.into_iter().chain(second?)), [ErrorKind::InUse]);
        Ok(())
    })
}

pub(super) fn dropped_refresh_is_awaited(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    let weights = layers(1, 100);
    let loaded = checkpoint_of(&weights)?.load(&ctx)?;
    let ((checkpoint, _), targets) = (Store::open(&weights)?, loaded.clone());
    let ((report, reported), (finish, finished)) = (mpsc::channel(), mpsc::channel::<()>());
    let dawdle = move |_| {
        _ = report.send(());
        std::thread::sleep(Duration::from_millis(400));
        ControlFlow::Continue(())
    };
    let mut refreshing =
        Box::pin(Loader::new().progress(dawdle).in_background(move |mut loader| {
            let outcome = loader.refresh(&checkpoint, &targets);
            // An audit would take a context that outlives the case for a leak.
            drop((targets, finish));
            outcome
        }));
    while reported.try_recv().is_err() {
        assert!(refreshing.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    drop(refreshing);
    let outcome = expect_loaded(&ctx, &loaded, &weights);
    _ = finished.recv();
    outcome
}
