//! The one form that all work takes.

use super::{ConfigSlots, Foreign, ForeignBody, Import, Kernel, Replay, RowCopy, Untouched};
use crate::context::CopyStats;
use crate::refuse;
use crate::tensor::{SlotId, Tensor};
use gangway_core::kernel::{ArgExtras, ArgGroup, LaunchConfig, ParamKind};
use gangway_core::{
    Access, Arg, BlockMove, ByteSize, Command, Launch, Pattern, Region, Result, Scalar,
};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::sync::Arc;

/// One piece of work. Its buffers `B` are tensors when it is submitted, the ids of views when it is
/// recorded, and regions when it is lowered for the backend. No buffer is empty.
pub(crate) enum Op<'a, B, A: Clone = Argument<B>> {
    /// One copy.
    Copy(Pair<B>),
    /// Copies in any order. Nothing that one writes is touched by another. With `is_alone` the
    /// context has no other work, so even large copies may use the compute units.
    CopyMany { pairs: Vec<Pair<B>>, is_alone: bool },
    /// Listed blocks, or rows at a pitch. Its buffers are the whole tensors that the rows are in.
    CopyRows(Box<RowCopy<B>>),
    /// The buffer is aligned for the value's type, and holds whole values.
    Fill { to: B, value: Constant },
    /// The arguments suit the kernel's signature, and the device allows the configuration. The
    /// grid is empty only if it has a slot.
    Launch {
        kernel: Cow<'a, Kernel>,
        config: LaunchConfig,
        args: Cow<'a, [A]>,
        extras: Option<Arc<Extras>>,
    },
    /// Another library's work.
    Foreign { work: Arc<Foreign>, args: Cow<'a, [A]> },
    /// One run of a finished capture.
    Replay(Replay<'a>),
}

/// What only some launches have.
pub(crate) struct Extras {
    /// `None` if the kernel's signature is plain.
    pub(crate) args: Option<ArgExtras>,
    pub(crate) slots: ConfigSlots,
    /// A graph's node has none.
    pub(crate) untouched: Option<Untouched>,
}

/// What a command borrows from its operation, besides the arguments.
#[derive(Clone, Copy)]
pub(crate) struct Lists<'a> {
    extras: Option<&'a ArgExtras>,
    moves: &'a [BlockMove],
}

/// Work as the backend takes it.
pub(crate) type Lowered<'a> = Op<'a, Region, Arg>;

/// The two ends of a copy. Those of a plain one are equally long and do not overlap.
#[derive(Clone, Copy)]
pub(crate) struct Pair<B> {
    pub(crate) to: B,
    pub(crate) from: B,
}

/// A number, with the slot through which a graph can change it.
#[derive(Clone, Copy)]
pub(crate) struct Constant {
    pub(crate) scalar: Scalar,
    pub(crate) slot: Option<SlotId>,
}

#[derive(Clone, Copy)]
pub(crate) enum Argument<B> {
    /// A buffer, with what is done to it and the alignment that it needs.
    Buffer { at: B, access: Access, alignment: usize },
    /// A number.
    Constant(Constant),
    /// A tensor with no elements.
    Empty,
}

/// Room for the arguments that an operation borrows.
pub(crate) type Arguments<A> = SmallVec<[A; 8]>;

impl From<Argument<Region>> for Arg {
    #[inline(always)]
    fn from(argument: Argument<Region>) -> Self {
        match argument {
            Argument::Buffer { at: region, access, .. } => Self::Buffer { region, access },
            Argument::Constant(constant) => Self::Scalar(constant.scalar),
            Argument::Empty => Self::EmptyBuffer,
        }
    }
}

impl<'a> Argument<&'a Tensor> {
    #[inline]
    pub(crate) fn tensor(at: &'a Tensor, access: Access, alignment: usize) -> Self {
        if at.is_empty() { Self::Empty } else { Self::Buffer { at, access, alignment } }
    }
}

impl<B, A: Clone> Op<'_, B, A> {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Copy(_) | Self::CopyMany { .. } => "copy",
            Self::CopyRows(copy) if copy.rows.list().is_some() => "copy_blocks",
            Self::CopyRows(_) => "copy_columns",
            Self::Fill { .. } => "fill",
            Self::Launch { kernel, .. } => kernel.spec().name(),
            Self::Foreign { work, .. } => &work.name,
            Self::Replay(_) => "replay",
        }
    }

    /// The arguments of a launch or of foreign work.
    #[inline]
    pub(crate) fn arguments(&self) -> &[A] {
        if let Self::Launch { args, .. } | Self::Foreign { args, .. } = self { args } else { &[] }
    }

    #[inline]
    pub(crate) fn arg_extras(&self) -> Option<&ArgExtras> {
        if let Self::Launch { extras, .. } = self { extras.as_ref()?.args.as_ref() } else { None }
    }

    #[inline]
    pub(crate) fn lists(&self) -> Lists<'_> {
        let list = if let Self::CopyRows(copy) = self { copy.rows.list() } else { None };
        Lists { extras: self.arg_extras(), moves: list.map_or(&[], |list| &list.moves) }
    }

    /// The other library's graph, if that is what it runs.
    pub(crate) fn import(&self) -> Option<&Import> {
        let Self::Foreign { work, .. } = self else { return None };
        if let ForeignBody::Import(import) = &work.body { Some(import) } else { None }
    }

    pub(crate) fn config_slots(&self) -> ConfigSlots {
        match self {
            Self::Launch { extras: Some(extras), .. } => extras.slots,
            _ => ConfigSlots::default(),
        }
    }

    /// Whether it is known to touch every byte of its buffers. Other kernels and foreign work need all
    /// of a view to be committed too, unless that is a whole growable tensor.
    pub(crate) fn touches_all(&self) -> bool {
        match self {
            Self::Launch { kernel, .. } => kernel.is_builtin() || kernel.spec().is_elementwise(),
            Self::Foreign { work, .. } => work.touches_all,
            Self::CopyRows(_) => false,
            _ => true,
        }
    }

    /// Whether it is a launch that runs nothing.
    #[inline]
    pub(crate) fn has_empty_grid(&self) -> bool {
        matches!(self, Self::Launch { config, .. } if config.is_empty())
    }

    /// Which of a launch's arguments belong to each parameter and field.
    pub(crate) fn groups(&self) -> impl Iterator<Item = ArgGroup<'_>> {
        let kernel = if let Self::Launch { kernel, .. } = self { Some(kernel) } else { None };
        kernel.into_iter().flat_map(|it| it.spec().signature().split(self.arg_extras()))
    }
}

impl<B: Copy> Op<'_, B> {
    /// The same work on other buffers. `map` is given each buffer, with what is done to it and the
    /// alignment that it needs. This is the only list of an operation's reads and writes, so what is
    /// ordered and what is queued cannot differ. A replay's buffers are those of its tape.
    ///
    /// The arguments are added to `room`, because moving them would slow every launch.
    #[inline(always)]
    pub(super) fn map<'b, C, A: Clone + From<Argument<C>>>(
        &'b self,
        room: &'b mut Arguments<A>,
        mut map: impl FnMut(B, Access, usize) -> Result<C>,
    ) -> Result<Op<'b, C, A>> {
        let start = room.len();
        for &arg in self.arguments() {
            room.push(A::from(match arg {
                Argument::Buffer { at, access, alignment } => {
                    Argument::Buffer { at: map(at, access, alignment)?, access, alignment }
                }
                Argument::Constant(constant) => Argument::Constant(constant),
                Argument::Empty => Argument::Empty,
            }));
        }
        let args = Cow::Borrowed(&room[start..]);
        let mut map_pair = |&Pair { to, from }: &Pair<B>| -> Result<_> {
            Ok(Pair { to: map(to, Access::Write, 1)?, from: map(from, Access::Read, 1)? })
        };
        Ok(match *self {
            Self::Copy(ref pair) => Op::Copy(map_pair(pair)?),
            Self::CopyMany { ref pairs, is_alone } => {
                let mut mapped = Vec::with_capacity(pairs.len());
                pairs.iter().try_for_each(|pair| map_pair(pair).map(|pair| mapped.push(pair)))?;
                Op::CopyMany { pairs: mapped, is_alone }
            }
            Self::CopyRows(ref copy) => {
                let ends = map_pair(&copy.ends)?;
                let table = copy.table.map(|it| map(it, Access::Read, size_of::<BlockMove>()));
                let (rows, table) = (copy.rows.clone(), table.transpose()?);
                Op::CopyRows(Box::new(RowCopy { ends, rows, table }))
            }
            Self::Fill { to, value } => {
                let alignment = value.scalar.dtype().alignment().get();
                Op::Fill { to: map(to, Access::Write, alignment)?, value }
            }
            Self::Launch { ref kernel, config, ref extras, .. } => Op::Launch {
                kernel: Cow::Borrowed(&**kernel),
                config,
                args,
                extras: extras.clone(),
            },
            Self::Foreign { ref work, .. } => Op::Foreign { work: work.clone(), args },
            Self::Replay(replay) => Op::Replay(replay),
        })
    }

    /// What it reads and writes.
    pub(crate) fn buffers(&self) -> SmallVec<[(B, Access); 8]> {
        let mut buffers = SmallVec::new();
        _ = self.map(&mut Arguments::<Argument<()>>::new(), |at, access, _| {
            buffers.push((at, access));
            Ok(())
        });
        buffers
    }

    pub(crate) fn constants_mut(&mut self) -> impl Iterator<Item = &mut Constant> {
        let (value, args): (_, &mut [_]) = match self {
            Self::Fill { value, .. } => (Some(value), &mut []),
            Self::Launch { args, .. } | Self::Foreign { args, .. } => (None, args.to_mut()),
            _ => (None, &mut []),
        };
        let constant =
            |arg| if let &mut Argument::Constant(ref mut it) = arg { Some(it) } else { None };
        args.iter_mut().filter_map(constant).chain(value)
    }

    /// The work as a graph's node, which owns its kernel and its arguments.
    pub(super) fn into_node(self) -> Result<Op<'static, B>> {
        Ok(match self {
            Self::Copy(pair) => Op::Copy(pair),
            Self::CopyRows(copy) => Op::CopyRows(copy),
            Self::Fill { to, value } => Op::Fill { to, value },
            Self::Launch { kernel, config, args, extras } => {
                let (kernel, args) = (Cow::Owned(kernel.into_owned()), args.into_owned().into());
                Op::Launch { kernel, config, args, extras }
            }
            Self::Foreign { work, args } => Op::Foreign { work, args: args.into_owned().into() },
            _ => refuse!(Capturing, "`{}` cannot be captured", self.name()),
        })
    }

    /// The buffers that a launch finds by addresses which the runtime cannot change, each with the
    /// name of its parameter or variable.
    pub(crate) fn fixed_buffers(&self) -> impl Iterator<Item = (&str, B)> {
        let args = self.arguments();
        let groups = self.groups().filter(|it| matches!(it.param.kind(), ParamKind::AlsoUsed(_)));
        let also_used = groups.flat_map(|it| args[it.args].iter().map(move |arg| (it.param, arg)));
        let variables =
            if let Self::Launch { kernel, .. } = self { kernel.variables() } else { &[] };
        let variables = variables.iter().rev().map(|it| &it.param).zip(args.iter().rev());
        also_used.chain(variables).filter_map(|(param, arg)| match *arg {
            Argument::Buffer { at, .. } => Some((param.name(), at)),
            _ => None,
        })
    }
}

impl Op<'_, &Tensor> {
    /// The bytes that it copies, unless it is work that never copies.
    #[inline]
    pub(super) fn copied(&self) -> Option<CopyStats> {
        let bytes = |&Pair { to, from }: &Pair<&Tensor>| {
            CopyStats::of(from.storage().is_host(), to.storage().is_host(), to.size())
        };
        match self {
            Self::Copy(pair) => Some(bytes(pair)),
            Self::CopyMany { pairs, .. } => pairs.iter().map(bytes).reduce(CopyStats::plus),
            Self::CopyRows(copy) => {
                let (Pair { to, from }, size) = (copy.ends, copy.rows.count() * copy.rows.len);
                Some(CopyStats::of(
                    from.storage().is_host(),
                    to.storage().is_host(),
                    ByteSize::new(size),
                ))
            }
            Self::Replay(replay) => Some(replay.tape.copied()),
            _ => None,
        }
    }
}

impl Lowered<'_> {
    /// The backend's command, for work that is exactly one. `args` and `lists` equal its own.
    #[inline]
    pub(crate) fn command<'a>(
        &self,
        args: &'a [Arg],
        Lists { extras, moves }: Lists<'a>,
    ) -> Result<Command<'a>> {
        Ok(match *self {
            Self::Copy(Pair { to, from }) => Command::Copy { to, from },
            Self::CopyRows(ref copy) => copy.command(moves)?,
            Self::Fill { to, value } => Command::Fill { to, pattern: pattern(value.scalar) },
            Self::Launch { ref kernel, config, .. } => {
                Command::Launch(Launch::new(kernel.code().get(), config, args).with_extras(extras))
            }
            _ => refuse!(Unsupported, "`{}` is not one command", self.name()),
        })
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
