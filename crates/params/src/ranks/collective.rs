//! One collective, with its arguments checked.

use super::reduce;
use crate::Rank;
use crate::plan::is_on;
use gangway_core::{Error, ErrorKind, Result};
use gangway_runtime::{Context, Tensor};
use std::fmt;
use std::time::Duration;

/// How the ranks' elements are combined. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// What a [`Collective`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CollectiveKind {
    /// The output is every rank's input, in the order of the ranks.
    AllGather,
    /// The output is the reduction of all the inputs.
    AllReduce(Reduction),
    /// The output is this rank's input.
    Broadcast(Rank),
    /// The output is one of equal parts of the reduction: the first part for the first rank.
    ReduceScatter(Reduction),
}

impl fmt::Display for CollectiveKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllGather => write!(f, "all-gather"),
            Self::AllReduce(reduction) => write!(f, "all-reduce ({reduction:?})"),
            Self::Broadcast(root) => write!(f, "broadcast from {root}"),
            Self::ReduceScatter(reduction) => write!(f, "reduce-scatter ({reduction:?})"),
        }
    }
}

/// What a [`RankGroup`](crate::RankGroup) is asked to run. Only a [`Communicator`](crate::Communicator)
/// makes one, so a group can rely on all of this:
///
/// - The tensors are on the stream's device, have one type, and are not empty.
/// - Their lengths suit the kind and the number of ranks, and a root is one of those ranks.
/// - They are apart, or [in place](Self::is_in_place).
/// - A reduction's type is `I8`, `U8`, `I32`, `U32`, `I64`, `U64`, `F16`, `BF16`, `F32` or `F64`.
///   The other kinds move bytes, of any type.
#[derive(Debug)]
pub struct Collective<'a> {
    kind: CollectiveKind,
    output: &'a Tensor,
    input: &'a Tensor,
    timeout: Duration,
}

impl<'a> Collective<'a> {
    pub(super) fn new(
        kind: CollectiveKind,
        output: &'a Tensor,
        input: &'a Tensor,
        timeout: Duration,
    ) -> Self {
        Self { kind, output, input, timeout }
    }

    /// What it does.
    pub fn kind(&self) -> CollectiveKind {
        self.kind
    }

    /// The tensor that it writes.
    pub fn output(&self) -> &'a Tensor {
        self.output
    }

    /// The tensor that it reads. A broadcast's is its output.
    pub fn input(&self) -> &'a Tensor {
        self.input
    }

    /// Whether the tensors share bytes. They are then the same, or the shorter one is this rank's
    /// part of the longer.
    pub fn is_in_place(&self) -> bool {
        let starts_before_end_of = |a: &Tensor, b: &Tensor| a.offset() < b.offset() + b.size();
        self.output.shares_storage(self.input)
            && starts_before_end_of(self.output, self.input)
            && starts_before_end_of(self.input, self.output)
    }

    /// How long the host may wait for the other ranks.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Makes the checks that a group relies on, but for emptiness.
    pub(super) fn check(&self, ctx: &Context, rank: Rank) -> Result<()> {
        let Self { kind, output, input, .. } = *self;
        let refuse = |error, message: String| Err(Error::new(error, message).context(kind));
        if let Some(stray) = [output, input].into_iter().find(|it| !is_on(it, ctx)) {
            let message = format!("{stray:?} is not in the memory of {}", ctx.info());
            return refuse(ErrorKind::WrongPlace, message);
        }
        let dtype = input.dtype();
        if output.dtype() != dtype {
            return refuse(
                ErrorKind::WrongType,
                format!("types {} and {dtype} differ", output.dtype()),
            );
        }
        let (whole, part, parts) = match kind {
            CollectiveKind::AllReduce(_) | CollectiveKind::ReduceScatter(_)
                if reduce::for_type(dtype).is_none() =>
            {
                return refuse(ErrorKind::WrongType, format!("{dtype} cannot be reduced"));
            }
            CollectiveKind::Broadcast(root) if root.count() != rank.count() => {
                return refuse(ErrorKind::OutOfRange, format!("this is {rank}"));
            }
            CollectiveKind::AllGather => (output, input, rank.count()),
            CollectiveKind::ReduceScatter(_) => (input, output, rank.count()),
            CollectiveKind::AllReduce(_) | CollectiveKind::Broadcast(_) => (output, input, 1),
        };
        if part.len().checked_mul(parts) != Some(whole.len()) {
            let (whole, part) = (whole.shape(), part.shape());
            let message = format!("shape {whole} must have {parts} times the elements of {part}");
            return refuse(ErrorKind::WrongShape, message);
        }
        let own = whole.offset().get() + rank.index() % parts * part.size().get();
        if self.is_in_place() && part.offset().get() != own {
            let message = "the tensors overlap, and neither is this rank's part of the other";
            return refuse(ErrorKind::Overlap, message.into());
        }
        Ok(())
    }
}
