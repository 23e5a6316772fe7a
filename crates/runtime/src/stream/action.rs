//! The one form that all work takes, whether it runs now or is recorded.

use super::foreign::Foreign;
use super::{Kernel, Stream};
use crate::context::{Effect, postponing};
use crate::memory::CopyTotals;
use crate::{Context, Tensor, Value};
use gangway_core::kernel::LaunchConfig;
use gangway_core::{
    Access, Arg, Command, DType, Error, Launch, Origin, Pattern, Result, Scalar, StreamHandle,
};
use smallvec::SmallVec;
use std::sync::Arc;

/// What is done to a list of arguments.
#[derive(Clone)]
pub(crate) enum Action {
    /// Takes the destination, then the source.
    Copy,
    /// Takes the destination, then the value.
    Fill,
    Launch(Kernel, LaunchConfig),
    Foreign(Arc<Foreign>),
}

/// One argument of an [`Action`], as the caller gives it.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Buffer { tensor: &'a Tensor, access: Access, alignment: usize },
    Scalar { scalar: Scalar, slot: Option<u64> },
}

/// Arguments as the backend takes them.
pub(crate) type Args = SmallVec<[Arg; 8]>;

impl<'a> Input<'a> {
    /// A tensor that needs only its elements' alignment.
    pub(crate) fn buffer(tensor: &'a Tensor, access: Access) -> Self {
        Self::Buffer { tensor, access, alignment: tensor.dtype().alignment().get() }
    }

    #[inline]
    pub(crate) fn scalar(value: Value, dtype: DType) -> Result<Self> {
        Ok(Self::Scalar { scalar: value.number.encode(dtype)?, slot: value.slot })
    }

    /// The tensor and what is done to it, unless there are no bytes to touch.
    #[inline]
    pub(crate) fn touched(&self) -> Option<(&'a Tensor, Access)> {
        match *self {
            Self::Buffer { tensor, access, .. } if !tensor.is_empty() => Some((tensor, access)),
            _ => None,
        }
    }

    #[inline]
    fn resolve(&self) -> Result<Arg> {
        Ok(match (self, self.touched()) {
            (_, Some((tensor, access))) => Arg::Buffer { region: tensor.region()?, access },
            (&Self::Scalar { scalar, .. }, _) => Arg::Scalar(scalar),
            _ => Arg::EmptyBuffer,
        })
    }
}

impl Action {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Launch(kernel, _) => kernel.spec().name(),
            Self::Foreign(foreign) => &foreign.name,
        }
    }

    /// Whether a written buffer may be the very same range as another.
    pub(crate) fn is_elementwise(&self) -> bool {
        matches!(self, Self::Launch(kernel, _) if kernel.spec().is_elementwise())
    }

    /// The backend's command for anything but foreign work.
    #[inline]
    pub(crate) fn command<'a>(&self, args: &'a [Arg]) -> Result<Command<'a>> {
        Ok(match (self, args) {
            (Self::Launch(kernel, config), _) => {
                Command::Launch(Launch::new(kernel.handle(), *config, args))
            }
            (Self::Copy, &[Arg::Buffer { region: to, .. }, Arg::Buffer { region: from, .. }]) => {
                Command::Copy { to, from }
            }
            (Self::Fill, &[Arg::Buffer { region: to, .. }, Arg::Scalar(value)]) => {
                Command::Fill { to, pattern: pattern(value) }
            }
            _ => return Err(Error::unsupported(format_args!("`{}` as a command", self.name()))),
        })
    }

    /// Queues the action now.
    ///
    /// # Safety
    ///
    /// This is the work of an [`Order::submit`](crate::order::Order::submit) on `stream` that
    /// declared every buffer, and the arguments were checked against the action.
    #[inline]
    pub(crate) unsafe fn queue(
        &self,
        context: &Context,
        stream: StreamHandle,
        args: &[Arg],
        origin: Origin,
    ) -> Result<()> {
        match self {
            Self::Foreign(foreign) => foreign.call(context, stream, args),
            // SAFETY: the caller's contract orders the work and keeps its memory; what a kernel
            // does was vouched for by the `unsafe` call that launched it.
            _ => unsafe { context.0.driver.submit(stream, &self.command(args)?, origin) },
        }
    }
}

fn pattern(value: Scalar) -> Pattern {
    let bits = value.bits();
    match value.dtype().bits() {
        4 => Pattern::U8((bits | bits << 4) as u8),
        16 => Pattern::U16(bits as u16),
        32 => Pattern::U32(bits as u32),
        64 => Pattern::U64(bits),
        _ => Pattern::U8(bits as u8),
    }
}

impl Stream {
    /// Runs or records one action whose arguments suit it in number, type and size.
    #[inline]
    pub(crate) fn run(&self, action: &Action, inputs: &[Input<'_>], origin: Origin) -> Result<()> {
        let context = self.context();
        context.0.driver.check()?;
        for input in inputs {
            if let Input::Buffer { tensor, access, .. } = *input {
                let usable = tensor.check_reachable(context);
                let usable = usable.and_then(|()| tensor.storage.check_writable(access));
                usable.map_err(|error| error.context(format_args!("`{}`", action.name())))?;
            }
        }
        if let Some(recorder) = self.recorder() {
            return recorder.record(action, inputs, origin);
        }
        context.check(action.name(), Effect::RunsEagerly)?;

        let mut args = Args::new();
        for input in inputs {
            args.push(input.resolve()?);
        }
        let touched = inputs.iter().filter_map(Input::touched);
        let uses = touched.map(|(tensor, access)| (&*tensor.storage, access));
        let submit = || {
            context.0.order.submit(self.index(), uses, |stream| {
                // SAFETY: these are the buffers that were just declared, and the caller checked them.
                unsafe { action.queue(context, stream, &args, origin) }
            })
        };
        if let Action::Foreign(_) = action { postponing(submit) } else { submit() }?;
        if let Action::Copy = action {
            let mut totals = CopyTotals::default();
            action.count_copy(inputs, &mut totals);
            context.0.counters.count_copies(totals);
        }
        Ok(())
    }
}

impl Action {
    pub(crate) fn count_copy(&self, inputs: &[Input<'_>], totals: &mut CopyTotals) {
        if let (
            Self::Copy,
            [Input::Buffer { tensor: to, .. }, Input::Buffer { tensor: from, .. }],
        ) = (self, inputs)
        {
            totals.add(&to.storage, &from.storage, to.len);
        }
    }
}
