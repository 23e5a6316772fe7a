//! What the cases that go through the runtime share.

use super::{Fixture, Outcome, Stop};
use gangway_core::fault::FaultInjector;
use gangway_core::{
    Access, Backend, ByteSize, Capability, Command, DType, Error, ErrorKind, Origin, Result,
};
use gangway_runtime::{Context, ContextOptions, DevicePool, Graph, MemoryKind, Stream, Tensor};
use std::fmt::Debug;

pub(crate) const KERNELS: &[Capability] = &[Capability::Kernels];

impl Fixture {
    /// A fresh context, and a stream on it.
    pub(crate) fn open(&self) -> Result<(Context, Stream)> {
        with_stream(Context::new(self.backend()?)?)
    }

    /// Like [`open`](Self::open), with a cap on one kind of memory.
    pub(crate) fn open_capped(&self, kind: MemoryKind, cap: ByteSize) -> Result<(Context, Stream)> {
        with_stream(Context::with_options(self.backend()?, &ContextOptions::new().cap(kind, cap))?)
    }
}

/// Runs `body` in the fixed pool and, where there is virtual memory, also in the expandable pool and
/// with virtual memory hidden. It must leave nothing behind.
pub(crate) fn in_each_pool(
    fx: &Fixture,
    body: impl Fn(&Context, &Stream, &FaultInjector) -> Outcome,
) -> Outcome {
    let ways =
        [(DevicePool::Fixed, false), (DevicePool::Expandable, false), (DevicePool::Fixed, true)];
    let count = if fx.info().supports(Capability::VirtualMemory) { ways.len() } else { 1 };
    for &(pool, is_hidden) in &ways[..count] {
        let hidden = is_hidden.then_some(Capability::VirtualMemory);
        let (backend, faults) =
            FaultInjector::wrap(hidden.into_iter().fold(fx.backend()?, Backend::without));
        let options = ContextOptions::new().device_pool(pool);
        let (context, stream) = with_stream(Context::with_options(backend, &options)?)?;
        let when = format!("in the {pool:?} pool, with {hidden:?} hidden");
        let outcome = body(&context, &stream, &faults).and_then(|()| holds_no_memory(&context));
        outcome.map_err(|stop| match stop {
            Stop::Failed(message) => Stop::Failed(format!("{when}: {message}")),
            Stop::Error(error, origin) => Stop::Error(error.context(&when), origin),
            other => other,
        })?;
        drop((context, stream));
        assert!(faults.live().is_empty(), "{when}: {:?} is left", faults.live());
    }
    Ok(())
}

pub(crate) fn with_stream(context: Context) -> Result<(Context, Stream)> {
    let stream = context.stream()?;
    Ok((context, stream))
}

/// Checks that a call was refused with `kind`, and returns the error.
#[track_caller]
pub(crate) fn refused<T: Debug>(result: Result<T>, kind: ErrorKind) -> Result<Error, Stop> {
    match result {
        Err(error) if error.kind() == kind => Ok(error),
        // This may be a kernel with no body, which makes the case a skip.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            Err(Stop::Error(error, Origin::caller()))
        }
        other => Err(Stop::failed(format_args!("expected a {kind:?} error, saw {other:?}"))),
    }
}

/// Checks a tensor's elements, naming the first that differs.
#[track_caller]
pub(crate) fn holds(tensor: &Tensor, expected: &[i32]) -> Outcome {
    let seen = tensor.to_vec::<i32>()?;
    match (0..seen.len().max(expected.len())).find(|&i| seen.get(i) != expected.get(i)) {
        None => Ok(()),
        Some(i) => {
            let (expected, seen) = (expected.get(i), seen.get(i));
            Err(Stop::failed(format_args!("element {i}: expected {expected:?}, saw {seen:?}")))
        }
    }
}

/// Checks that every element is `value`.
#[track_caller]
pub(crate) fn holds_only(tensor: &Tensor, value: i32) -> Outcome {
    holds(tensor, &vec![value; tensor.len()])
}

/// Replays, then checks a tensor.
#[track_caller]
pub(crate) fn replays_to(graph: &mut Graph, tensor: &Tensor, expected: &[i32]) -> Outcome {
    graph.replay()?;
    holds(tensor, expected)
}

/// A device vector of these values.
#[track_caller]
pub(crate) fn ints(stream: &Stream, values: &[i32]) -> Result<Tensor> {
    stream.upload([values.len()], values)
}

/// A device vector of `len` times `value`.
#[track_caller]
pub(crate) fn filled(stream: &Stream, len: usize, value: i32) -> Result<Tensor> {
    let tensor = stream.empty([len], DType::I32)?;
    stream.fill(&tensor, value)?;
    Ok(tensor)
}

/// A device copy of `tensor`, made with no kernel.
#[track_caller]
pub(crate) fn copy_of(stream: &Stream, tensor: &Tensor) -> Result<Tensor> {
    let copy = stream.empty(tensor.shape(), tensor.dtype())?;
    stream.copy(&copy, tensor)?;
    Ok(copy)
}

/// Copies as another library would, behind the runtime's back. The tensors are equally long and
/// apart.
pub(crate) fn foreign_copy(
    backend: &Backend,
    stream: &Stream,
    to: &Tensor,
    from: &Tensor,
) -> Result<()> {
    let backend = backend.clone();
    // SAFETY: the one command goes to the given stream and keeps to the declared tensors, which
    // are equally long and apart. A replacement that made them overlap would be refused.
    unsafe {
        stream.foreign("copy", &[(to, Access::Write), (from, Access::Read)], move |call| {
            let copy =
                Command::Copy { to: call.buffer(0)?.region()?, from: call.buffer(1)?.region()? };
            Ok(backend.device().submit(call.stream_handle(), &copy, Origin::caller())?)
        })
    }
}

/// Holds `stream` up, so that what follows runs well after it is submitted.
pub(crate) fn delay(stream: &Stream) -> Result<()> {
    let ballast = stream.context().pinned([1 << 20], DType::U8)?;
    let sink = stream.empty(ballast.shape(), DType::U8)?;
    (0..24).try_for_each(|_| stream.copy(&sink, &ballast))
}

/// Checks that the context holds no memory once it is idle and trimmed.
#[track_caller]
pub(crate) fn holds_no_memory(context: &Context) -> Outcome {
    context.synchronize()?;
    context.trim()?;
    let stats = context.stats();
    match stats.device.reserved + stats.pinned.reserved {
        ByteSize::ZERO => Ok(()),
        left => Err(Stop::failed(format_args!(
            "expected no memory to be held, saw {left}: {:?}",
            context.live_blocks()
        ))),
    }
}
