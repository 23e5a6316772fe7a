//! Work that another library queues on a Gangway stream.
//!
//! The other library here is the backend itself, called behind the runtime's back.

use super::support::{copy_of, delay, filled, holds, holds_only, refused, replays_to, with_stream};
use super::{Case, Fixture, Outcome};
use gangway_core::ErrorKind::*;
use gangway_core::{Access, Backend, Capability, Command, DType, Origin, Result};
use gangway_runtime::{Context, DotDetail, Execution, Stream, Tensor};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) const CASES: &[Case] = &[
    Case::new("eager", "Foreign work is ordered with the runtime's, across streams too.", eager),
    Case::new(
        "captured",
        "Captured foreign work replays in order, and keeps its tensors.",
        captured,
    ),
    Case::new(
        "replaced",
        "Foreign work follows a replacement, and a queued replay does not.",
        replaced,
    ),
    Case::new(
        "raw_handles",
        "Foreign work gets the addresses and raw handles that exist.",
        raw_handles,
    ),
    Case::new("failure", "An error or a panic in the closure leaves a working stream.", failure),
    Case::new(
        "failed_replacement",
        "If the closure fails in a replacement, the graph is unchanged.",
        failed_replacement,
    )
    .needs(&[Capability::NativeGraphs, Capability::ForeignCapture]),
    Case::new("reentry", "The closure is refused calls on its own context.", reentry),
];

struct Library {
    backend: Backend,
    broken: Arc<AtomicBool>,
}

impl Library {
    fn open(fx: &Fixture) -> Result<(Self, Context, Stream)> {
        let backend = fx.backend()?;
        let (ctx, s) = with_stream(Context::new(backend.clone())?)?;
        Ok((Self { backend, broken: Arc::default() }, ctx, s))
    }

    /// A copy of `from`, made as foreign work.
    fn copy_of(&self, s: &Stream, from: &Tensor) -> Result<Tensor> {
        let to = s.empty(from.shape(), from.dtype())?;
        let (backend, broken) = (self.backend.clone(), self.broken.clone());
        // SAFETY: the work is one copy between the declared tensors, which are apart and equally
        // long, on the given stream.
        unsafe {
            s.foreign("a \"copy\"\n", &[(&to, Access::Write), (from, Access::Read)], move |call| {
                if broken.load(Ordering::SeqCst) {
                    return Err("the library is broken".into());
                }
                let copy = Command::Copy {
                    to: call.buffer(0)?.region()?,
                    from: call.buffer(1)?.region()?,
                };
                Ok(backend.device().submit(call.stream_handle(), &copy, Origin::caller())?)
            })
        }?;
        Ok(to)
    }
}

fn eager(fx: &Fixture) -> Outcome {
    let (library, ctx, s) = Library::open(fx)?;
    delay(&s)?;
    let x = filled(&s, 100, 1)?;
    let y = library.copy_of(&ctx.stream()?, &x)?;
    s.fill(&x, 2)?;
    holds_only(&copy_of(&s, &y)?, 1)
}

fn captured(fx: &Fixture) -> Outcome {
    let (library, ctx, s) = Library::open(fx)?;
    let (x, constant) = (filled(&s, 1, 0)?, filled(&s, 1, 7)?);
    let (mut graph, y) = s.graph().capture(|s| {
        s.concat(&[library.copy_of(s, &copy_of(s, &x)?)?, library.copy_of(s, &constant)?])
    })?;
    let native = ctx.supports(Capability::NativeGraphs) && ctx.supports(Capability::ForeignCapture);
    assert_eq!(graph.execution()? == Execution::Native, native);
    assert!(graph.to_dot(DotDetail::Brief)?.contains("label=\"a \\\"copy\\\"\u{fffd}\""));
    assert!(super::graphs::edges_of(&graph)?.contains(&(1, 2)), "foreign work lost its order");
    drop(constant);
    let _canary = filled(&s, 1, -1)?;
    (1..3).try_for_each(|value| {
        s.fill(&x, value)?;
        replays_to(&mut graph, &y, &[value, 7])
    })
}

fn replaced(fx: &Fixture) -> Outcome {
    let (library, _, s) = Library::open(fx)?;
    let (x, next) = (filled(&s, 1, 1)?, filled(&s, 1, 2)?);
    let (mut graph, y) = s.graph().replaceable().capture(|s| library.copy_of(s, &x))?;
    delay(&s)?;
    graph.replay()?;
    let first = copy_of(&s, &y)?;
    graph.replace_strict(&[(&x, &next)])?;
    replays_to(&mut graph, &y, &[2])?;
    holds(&first, &[1])
}

fn raw_handles(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let tensors = [filled(&s, 3, 0)?.rows(1..)?, ctx.pinned_from([3], &[0; 3])?.rows(2..)?];
    let addresses = tensors.each_ref().map(|tensor| tensor.kernel_address().ok());
    let has_handles = ctx.supports(Capability::RawHandles);
    // SAFETY: the closure queues nothing.
    Ok(unsafe {
        s.foreign("look", &tensors.each_ref().map(|tensor| (tensor, Access::Read)), move |call| {
            let buffers = [call.buffer(0)?, call.buffer(1)?];
            assert_eq!(buffers.map(|buffer| buffer.kernel_address().ok()), addresses);
            assert_eq!(
                buffers.map(|buffer| (buffer.offset().get() % 8, buffer.size().get())),
                [(4, 8), (0, 4)]
            );
            assert_eq!(
                [call.raw_stream().is_ok(), buffers[0].raw_memory().is_ok()],
                [has_handles; 2]
            );
            assert_eq!(call.buffer(2).err().map(|error| error.kind()), Some(OutOfRange));
            Ok(())
        })
    }?)
}

fn failure(fx: &Fixture) -> Outcome {
    let (library, _, s) = Library::open(fx)?;
    let x = filled(&s, 1, 1)?;
    library.broken.store(true, Ordering::SeqCst);
    let fails = |s: &Stream| library.copy_of(s, &x).map(drop);
    // SAFETY: the closure queues nothing.
    let panics = |s: &Stream| unsafe {
        s.foreign("panics", &[], |_| std::panic::resume_unwind(Box::new("the library is broken")))
    };
    for body in [&fails as &dyn Fn(&Stream) -> Result<()>, &panics] {
        // The closure runs when the graph is built, or else when it is replayed.
        let captured = s.graph().capture(body).and_then(|(mut graph, ())| graph.replay());
        for outcome in [body(&s), captured] {
            assert!(refused(outcome, Callback)?.to_string().contains("the library is broken"));
        }
    }
    library.broken.store(false, Ordering::SeqCst);
    let (mut graph, y) = s.graph().capture(|s| library.copy_of(s, &x))?;
    replays_to(&mut graph, &y, &[1])
}

fn failed_replacement(fx: &Fixture) -> Outcome {
    let (library, _, s) = Library::open(fx)?;
    let (x, next) = (filled(&s, 1, 1)?, filled(&s, 1, 2)?);
    let body = |s: &Stream| s.concat(&[copy_of(s, &x)?, library.copy_of(s, &x)?]);
    let (mut graph, y) = s.graph().replaceable().capture(body)?;
    library.broken.store(true, Ordering::SeqCst);
    refused(graph.replace(&[(&x, &next)]), Callback)?;
    library.broken.store(false, Ordering::SeqCst);
    replays_to(&mut graph, &y, &[1, 1])
}

fn reentry(fx: &Fixture) -> Outcome {
    let (_, s) = fx.open()?;
    let (x, inner) = (filled(&s, 1, 1)?, s.clone());
    let held = x.clone();
    // SAFETY: the closure queues nothing, as every call in it is refused.
    unsafe {
        s.foreign("reenters", &[], move |_| {
            let calls =
                [inner.fill(&held, 2), inner.synchronize(), inner.empty([1], DType::U8).map(drop)];
            assert_eq!(calls.map(|call| call.map_err(|error| error.kind())), [Err(WrongState); 3]);
            Ok(())
        })
    }?;
    holds(&x, &[1])
}
