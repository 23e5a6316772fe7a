//! What may and may not happen while a capture is in progress.

use super::support::{copy_of, filled, holds, holds_no_memory, holds_only, refused, replays_to};
use super::{Case, Fixture, Outcome, Stop};
use crate::rig::on_threads;
use gangway_core::ErrorKind::*;
use gangway_core::{DType, Error, Result};
use gangway_runtime::CaptureMode::{Global, Relaxed, ThreadLocal};
use gangway_runtime::{CaptureMode, CaptureOptions, CaptureWarning, Stream, Tensor};
use std::sync::Barrier;

pub(crate) const CASES: &[Case] = &[
    Case::new(
        "begin_and_end",
        "Begin and end record one stream, which is eager afterwards.",
        begin_and_end,
    ),
    Case::new(
        "abandoned",
        "An error, a panic or a dropped guard leaves no graph and no memory.",
        abandoned,
    ),
    Case::new(
        "mode_choice",
        "A capture's mode wins over the graph's, with a warning if they differ.",
        mode_choice,
    ),
    Case::new(
        "blocking_calls",
        "The mode says who is refused blocking calls, each by name.",
        blocking_calls,
    ),
    Case::new(
        "eager_work",
        "The capturing thread is refused work that would miss the graph.",
        eager_work,
    ),
    Case::new(
        "unwritten",
        "What recorded work has yet to write cannot be read, in any mode.",
        unwritten,
    ),
    Case::new(
        "host_sources",
        "A captured upload keeps its source, and pageable tensors are refused.",
        host_sources,
    ),
    Case::new(
        "staged_copies",
        "A copy that cannot be captured is refused with its cause: pageable memory, or another context.",
        staged_copies,
    ),
    Case::new("drops", "Graphs, tensors and events can be dropped during a capture.", drops),
    Case::new(
        "threads",
        "Threads capture and work at once, and each graph holds its own work.",
        threads,
    ),
    Case::new(
        "fork_and_join",
        "A capture forks to another stream through an event, and joins it.",
        fork_and_join,
    ),
];

const MODES: [CaptureMode; 3] = [Global, ThreadLocal, Relaxed];

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let joined = std::thread::scope(|scope| scope.spawn(work).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn begin_and_end(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (x, other, mut graph) = (filled(&s, 1, 0)?, ctx.stream()?, s.graph().build());
    let capture = graph.begin()?;
    assert_eq!((s.is_capturing(), other.is_capturing()), (true, false));
    refused(s.graph().capture(|_| Ok(())), Capturing)?;
    s.fill(&x, 1)?;
    capture.end()?;
    assert!(!s.is_capturing());
    s.fill(&x, 2)?;
    holds(&x, &[2])?;
    replays_to(&mut graph, &x, &[1])
}

fn abandoned(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (x, mut graph) = (filled(&s, 4, 1)?, s.graph().build());
    let record = |s: &Stream, steps| {
        (0..steps).try_fold(x.clone(), |last, _| {
            s.fill(&x, 9)?;
            copy_of(s, &s.concat(&[last, s.upload([1], &[9])?])?)
        })
    };
    for steps in 0..3 {
        let fails = |s: &Stream| record(s, steps).and(Err::<(), _>(Error::new(Cancelled, "stop")));
        refused(graph.capture(fails), Cancelled)?;
        let panics = |s: &Stream| record(s, steps).map(|_| std::panic::resume_unwind(Box::new(())));
        refused(
            Error::catch_panic("the body", || -> Result<()> { graph.capture(panics) }),
            Callback,
        )?;
        let capture = graph.begin()?;
        let escaped = record(&s, steps + 1)?;
        drop(capture);
        assert!(!graph.is_captured() && !s.is_capturing());
        refused(escaped.to_vec::<i32>(), NotYetWritten)?;
        holds_only(&copy_of(&s, &x)?, 1)?;
    }
    let y = graph.capture(|s| record(s, 1))?;
    replays_to(&mut graph, &y, &[9; 5])?;
    drop((graph, x, y));
    holds_no_memory(&ctx)
}

fn mode_choice(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let parsed = ["global", "thread_local", "relaxed"].map(|name| name.parse().ok());
    assert_eq!(parsed, MODES.map(Some));
    refused("local".parse::<CaptureMode>(), InvalidArgument)?;
    let x = filled(&s, 1, 0)?;
    let overridden = CaptureWarning::ModeOverridden { graph: Global, capture: Relaxed };
    for (own, given, used, warning) in [
        (None, None, ThreadLocal, None),
        (Some(Global), None, Global, None),
        (None, Some(Relaxed), Relaxed, None),
        (Some(Global), Some(Global), Global, None),
        (Some(Global), Some(Relaxed), Relaxed, Some(overridden)),
    ] {
        let mut graph = own.into_iter().fold(s.graph(), |graph, mode| graph.mode(mode)).build();
        let capture = graph
            .begin_with(given.into_iter().fold(CaptureOptions::new(), CaptureOptions::mode))?;
        assert_eq!(capture.mode(), used);
        s.fill(&x, 1)?;
        capture.end()?;
        assert_eq!(graph.warnings(), warning.as_slice());
    }
    Ok(())
}

fn blocking_calls(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (x, y, event) = (filled(&s, 1, 1)?, filled(&s, 1, 0)?, s.record_event()?);
    let check = |is_refused: bool| -> Outcome {
        for (name, call) in [
            ("synchronize", s.synchronize()),
            ("synchronize", ctx.synchronize()),
            ("synchronize", event.synchronize()),
            ("query", event.query().map(drop)),
            ("to_vec", x.to_vec::<i32>().map(drop)),
            ("trim", ctx.trim().map(drop)),
        ] {
            match is_refused {
                true => assert!(refused(call, Capturing)?.to_string().contains(name), "{name}"),
                false => call?,
            }
        }
        Ok(())
    };
    for (value, mode) in (1..).zip(MODES) {
        let mut graph = s.graph().mode(mode).build();
        let capture = graph.begin()?;
        check(mode != Relaxed)?;
        on_another_thread(|| check(mode == Global))?;
        s.fill(&y, value)?;
        capture.end()?;
        replays_to(&mut graph, &y, &[value])?;
    }
    Ok(())
}

fn eager_work(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (x, other) = (filled(&s, 1, 0)?, ctx.stream()?);
    let (mut earlier, ()) = s.graph().capture(|s| s.fill(&x, -1))?;
    for (value, mode) in (1..).zip(MODES) {
        let mut graph = s.graph().mode(mode).build();
        let capture = graph.begin()?;
        on_another_thread(|| other.fill(&x, value))?;
        if mode == Relaxed {
            other.fill(&x, value)?;
        } else {
            refused(other.fill(&x, -1), Capturing)?;
            refused(other.upload_into(&x, &[-1]), Capturing)?;
            refused(earlier.replay_on(&other), Capturing)?;
        }
        capture.end()?;
        assert_eq!(graph.node_count()?, 0);
        holds(&x, &[value])?;
    }
    Ok(())
}

fn unwritten(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (x, pinned, other) = (filled(&s, 1, 1)?, ctx.pinned_from([1], &[2])?, ctx.stream()?);
    for mode in MODES {
        let mut graph = s.graph().mode(mode).build();
        let capture = graph.begin()?;
        s.copy(&x, &pinned)?;
        let y = copy_of(&s, &x)?;
        for tensor in [&x, &y] {
            refused(tensor.to_vec::<i32>(), NotYetWritten)?;
            refused(on_another_thread(|| copy_of(&other, tensor)), NotYetWritten)?;
        }
        refused(pinned.write::<i32>(), Capturing)?;
        capture.end()?;
        replays_to(&mut graph, &y, &[2])?;
    }
    Ok(())
}

fn host_sources(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (pageable, mut graph) = (Tensor::from_vec([1], vec![0])?, s.graph().build());
    let capture = graph.begin()?;
    refused(s.to_device(&pageable), Capturing)?;
    refused(s.fill(&pageable, 1), Capturing)?;
    let mut values = vec![1, 2];
    let both = s.concat(&[s.upload([2], &values)?, ctx.pinned_from([2], &[3, 4])?])?;
    capture.end()?;
    values.fill(-1);
    ctx.trim()?;
    let _churn = (0..4).map(|_| ctx.pinned_from([2], &values)).collect::<Result<Vec<_>>>()?;
    replays_to(&mut graph, &both, &[1, 2, 3, 4])
}

fn staged_copies(fx: &Fixture) -> Outcome {
    let ((_, s), (other, theirs)) = (fx.open()?, fx.open()?);
    let (own, pageable) = (filled(&s, 1, 1)?, Tensor::from_vec([1], vec![2])?);
    let foreign = [filled(&theirs, 1, 3)?, other.pinned_from([1], &[4])?];
    let says = |result: Result<()>, cause: &str, misleading: &str| -> Outcome {
        let message = refused(result, Capturing)?.to_string();
        assert!(message.contains(cause) && !message.contains(misleading), "{message}");
        Ok(())
    };
    let mut graph = s.graph().build();
    let capture = graph.begin()?;
    for tensor in &foreign {
        for result in [
            s.copy(&own, tensor),
            s.copy(tensor, &own),
            s.copy(&pageable, tensor),
            s.to_device(tensor).map(drop),
            s.concat(&[own.clone(), tensor.clone()]).map(drop),
        ] {
            says(result, "belongs to another context", "pin ")?;
        }
    }
    says(s.move_pinned(&mut foreign[1].clone()).map(drop), "belongs to another context", "pin ")?;
    says(s.copy(&own, &pageable), "its source is pageable", "context")?;
    says(s.copy(&pageable, &own), "its target is pageable", "move")?;
    Ok(capture.end()?)
}

fn drops(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (mut old, made) = s.graph().capture(|s| copy_of(s, &filled(s, 9, 1)?))?;
    super::support::delay(&s)?;
    old.replay()?;
    let doomed = (old, made, ctx.pinned([9], DType::U8)?, s.record_event()?, ctx.stream()?);
    let (mut graph, y) = s.graph().mode(Global).capture(|s| {
        let x = filled(s, 9, 2)?;
        drop(doomed);
        copy_of(s, &x)
    })?;
    replays_to(&mut graph, &y, &[2; 9])?;
    drop((graph, y));
    holds_no_memory(&ctx)
}

fn threads(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    let (all_begun, all_done) = (Barrier::new(3), Barrier::new(3));
    on_threads(3, |thread| {
        let (s, value) = (ctx.stream()?, thread as i32);
        let mut graph = s.graph().build();
        let capture = (thread > 0).then(|| graph.begin());
        all_begun.wait();
        let work = || (0..=thread).try_fold(filled(&s, 50, value)?, |x, _| copy_of(&s, &x));
        let y = work().and_then(|y| if thread == 0 { y.to_vec::<i32>().and(Ok(y)) } else { Ok(y) });
        all_done.wait();
        if capture.map(|capture| capture?.end()).transpose()?.is_some() {
            assert_eq!(graph.node_count()?, thread + 2);
            graph.replay()?;
        }
        holds_only(&y?, value)
    })
}

fn fork_and_join(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (side, x, mut graph) = (ctx.stream()?, filled(&s, 1, 0)?, s.graph().build());
    let capture = graph.begin()?;
    let (shared, forked) = (copy_of(&s, &x)?, s.record_event()?);
    side.wait_event(&forked)?;
    let parts = [copy_of(&side, &shared)?, filled(&s, 1, 7)?];
    s.wait_event(&side.record_event()?)?;
    let joined = s.concat(&parts)?;
    capture.end()?;
    if side.is_capturing() {
        return Err(Stop::failed("the forked stream is still being captured"));
    }
    refused(forked.synchronize(), Capturing)?;
    refused(side.wait_event(&forked), WrongState)?;
    side.fill(&x, 5)?;
    replays_to(&mut graph, &joined, &[5, 7])
}
