//! A graph lets go of its pinned tensors once the nodes that use them have run.

use crate::simulated;
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Capability, DType, Error, EventStatus, GraphHandle, NodeIndex, Result, Work,
};
use gangway_runtime::{Context, Execution, Graph, Stream, Tensor};
use gangway_sim::{Options, Simulator};
use rstest::rstest;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

/// Checks that `work` ends while `hold` keeps the rest of a replay on `stream` from running.
fn is_free<H>(stream: &Stream, hold: H, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let (finish, finished) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || finish.send(work()));
        let outcome = finished.recv_timeout(Duration::from_secs(10));
        let status = stream.record_event().and_then(|end| end.query());
        drop(hold);
        outcome.expect("the host waited for the whole replay")?;
        assert_eq!(status?, EventStatus::Pending, "the replay was not held");
        Ok(())
    })
}

/// Reads `input` and writes `output`, calls `midway`, and then adds to `total`.
fn step(
    stream: &Stream,
    execution: Execution,
    [input, output, total]: [&Tensor; 3],
    midway: impl FnOnce(&Stream) -> Result<()>,
) -> Result<Graph> {
    let captured = stream.graph().replaceable().execution(execution).capture(|s| {
        let x = s.to_device(input)?;
        s.copy(output, &s.mul(&x, 10)?)?;
        midway(s)?;
        s.add_assign(total, &x)
    });
    captured.map(|(graph, ())| graph)
}

#[rstest]
fn pinned_tensors_are_free_before_the_last_kernel(
    #[values(Execution::Native, Execution::Emulated)] execution: Execution,
) -> Result<()> {
    let (sim, ctx, stream) = simulated()?;
    let (mut input, output) = (ctx.pinned_from([1], &[1])?, ctx.pinned([1], DType::I32)?);
    let (total, held) = (stream.zeros([1], DType::I32)?, Arc::new(Mutex::new(None)));
    let (inner, holder, handle) = (sim.clone(), held.clone(), stream.handle());
    let mut graph = step(&stream, execution, [&input, &output, &total], |s| match execution {
        // SAFETY: the closure touches no memory.
        Execution::Emulated => unsafe {
            s.foreign("hold", &[], move |_| {
                *holder.lock().unwrap() = Some(inner.hold(handle)?);
                Ok(())
            })
        },
        _ => Ok(()),
    })?;
    for n in 1..=4 {
        let native =
            (execution == Execution::Native).then(|| sim.hold_after_graph_event(handle, 1));
        graph.replay()?;
        is_free(&stream, (native.transpose()?, held.lock().unwrap().take()), || {
            input.write()?.fill(n + 1);
            assert_eq!(*output.read::<i32>()?, [10 * n]);
            Ok(())
        })?;
        if n == 2 {
            let other = ctx.pinned_from([1], &[3])?;
            graph.replace(&[(&input, &other)])?;
            input = other;
        }
    }
    assert_eq!(total.to_vec::<i32>()?, [10]);
    Ok(())
}

#[test]
fn a_tensor_in_two_places_is_free_only_after_the_later() -> Result<()> {
    let (sim, ctx, stream) = simulated()?;
    let (input, output) = (ctx.pinned_from([1], &[1])?, ctx.pinned([1], DType::I32)?);
    let total = stream.zeros([1], DType::I32)?;
    let mut graph = step(&stream, Execution::Native, [&input, &output, &total], |_| Ok(()))?;
    let both = ctx.pinned_from([2], &[4, 0])?;
    graph.replace(&[(&input, &both.rows(..1)?), (&output, &both.rows(1..)?)])?;
    let hold = sim.hold_after_graph_event(stream.handle(), 0)?;
    graph.replay()?;
    let seen = crate::held_streams::waits_for(|| drop(hold), || both.to_vec::<i32>())?;
    assert_eq!(seen, [4, 40]);
    Ok(())
}

/// A backend that has event nodes, and patches no node.
struct NoPatches;

// SAFETY: a backend may refuse any patch.
unsafe impl Layer for NoPatches {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn patch(&self, _: &Backend, _: GraphHandle, _: NodeIndex, _: &Work<'_>) -> Result<()> {
        Err(Error::unsupported("patching"))
    }
}

#[test]
fn a_backend_that_cannot_renew_its_events_keeps_the_tensors_to_the_end() -> Result<()> {
    let ctx = Context::new(Simulator::new(Options::new())?.backend().layered(NoPatches))?;
    let (input, output) = (ctx.pinned_from([1], &[1])?, ctx.pinned([1], DType::I32)?);
    let stream = ctx.stream()?;
    let total = stream.zeros([1], DType::I32)?;
    let mut graph = step(&stream, Execution::Native, [&input, &output, &total], |_| Ok(()))?;
    for n in 1..=3 {
        graph.replay()?;
        input.write()?.fill(n + 1);
        assert_eq!(output.to_vec::<i32>()?, [10 * n]);
    }
    assert_eq!((total.to_vec::<i32>()?, ctx.stats().graphs.instantiations), (vec![6], 2));
    Ok(())
}
