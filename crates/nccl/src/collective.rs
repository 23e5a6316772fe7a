//! A collective in NCCL's terms.

use crate::comm::Comm;
use gangway::params::{Collective, CollectiveKind, Reduction};
use gangway::{Access, DType, Error, ErrorKind, ForeignCall, Rank, Result, Tensor};
use std::ffi::{c_int, c_void};
use std::time::Duration;

const BYTES: c_int = 1;

/// All of a collective but its addresses, which a graph can change.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    function: Function,
    /// Of the shorter tensor, in `element`s.
    count: usize,
    element: c_int,
    /// How far into the longer tensor the shorter one lies when they are in place.
    own_part: usize,
    timeout: Duration,
}

#[derive(Clone, Copy)]
enum Function {
    AllGather,
    AllReduce { operator: c_int },
    Broadcast { root: c_int },
    ReduceScatter { operator: c_int },
}

impl Call {
    pub(crate) fn new(collective: &Collective<'_>, rank: Rank) -> Result<Self> {
        let (input, output) = (collective.input(), collective.output());
        let part = if input.len() < output.len() { input } else { output };
        // What is only moved goes as bytes, so NCCL need not know its type.
        let moved = (part.size().get(), BYTES);
        let reduced = || element(part.dtype()).map(|element| (part.len(), element));
        let (function, (count, element)) = match collective.kind() {
            CollectiveKind::AllGather => (Function::AllGather, moved),
            CollectiveKind::Broadcast(root) => {
                (Function::Broadcast { root: root.index() as c_int }, moved)
            }
            CollectiveKind::AllReduce(reduction) => {
                (Function::AllReduce { operator: operator(reduction)? }, reduced()?)
            }
            CollectiveKind::ReduceScatter(reduction) => {
                (Function::ReduceScatter { operator: operator(reduction)? }, reduced()?)
            }
            other => return Err(unsupported(other)),
        };
        let own_part = if input.len() == output.len() { 0 } else { rank.index() * moved.0 };
        Ok(Self { function, count, element, own_part, timeout: collective.timeout() })
    }

    pub(crate) fn name(&self) -> &'static str {
        match self.function {
            Function::AllGather => "ncclAllGather",
            Function::AllReduce { .. } => "ncclAllReduce",
            Function::Broadcast { .. } => "ncclBroadcast",
            Function::ReduceScatter { .. } => "ncclReduceScatter",
        }
    }

    /// The tensors to declare, in the order that [`queue`](Self::queue) expects.
    pub(crate) fn uses<'a>(collective: &Collective<'a>, rank: Rank) -> Vec<(&'a Tensor, Access)> {
        let (input, output) = (collective.input(), collective.output());
        match collective.kind() {
            CollectiveKind::Broadcast(root) if root == rank => vec![(input, Access::Read)],
            CollectiveKind::Broadcast(_) => vec![(output, Access::Write)],
            _ => vec![(input, Access::Read), (output, Access::Write)],
        }
    }

    /// # Safety
    ///
    /// `foreign` has the [uses](Self::uses) of this collective, or tensors of the same sizes, on the
    /// communicator's device.
    pub(crate) unsafe fn queue(&self, comm: &Comm, foreign: &ForeignCall<'_>) -> Result<()> {
        let is_broadcast = matches!(self.function, Function::Broadcast { .. });
        let (input, output) = (foreign.buffer(0)?, foreign.buffer(usize::from(!is_broadcast))?);
        let from = input.kernel_address()?.as_ptr::<c_void>();
        let to = output.kernel_address()?.as_ptr::<c_void>();
        self.check_overlap([(from.addr(), input.size().get()), (to.addr(), output.size().get())])?;
        let (Self { count, element, .. }, api) = (*self, comm.api());
        let stream = foreign.raw_stream()?.as_ptr();
        // SAFETY: the communicator is live and ours for the call, and the count fits both tensors.
        comm.run(self.name(), self.timeout, |raw| unsafe {
            match self.function {
                Function::AllGather => (api.ncclAllGather)(from, to, count, element, raw, stream),
                Function::AllReduce { operator } => {
                    (api.ncclAllReduce)(from, to, count, element, operator, raw, stream)
                }
                Function::Broadcast { root } => {
                    (api.ncclBroadcast)(from, to, count, element, root, raw, stream)
                }
                Function::ReduceScatter { operator } => {
                    (api.ncclReduceScatter)(from, to, count, element, operator, raw, stream)
                }
            }
        })
    }

    /// The communicator checked the tensors that were captured, but not those that replace them.
    fn check_overlap(&self, mut ranges: [(usize, usize); 2]) -> Result<()> {
        ranges.sort_by_key(|&(_, len)| len);
        let [(part, part_len), (whole, whole_len)] = ranges;
        if part < whole + whole_len && whole < part + part_len && part != whole + self.own_part {
            let message = "the tensors overlap, and neither is this rank's part of the other";
            return Err(Error::new(ErrorKind::Overlap, message));
        }
        Ok(())
    }
}

/// `ncclDataType_t`.
fn element(dtype: DType) -> Result<c_int> {
    use DType::*;
    let in_nccls_order = [I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16];
    let index = in_nccls_order.iter().position(|&it| it == dtype);
    index
        .map(|index| index as c_int)
        .ok_or_else(|| unsupported(format_args!("reduction of {dtype}")))
}

/// `ncclRedOp_t`.
fn operator(reduction: Reduction) -> Result<c_int> {
    Ok(match reduction {
        Reduction::Sum => 0,
        Reduction::Product => 1,
        Reduction::Max => 2,
        Reduction::Min => 3,
        other => return Err(unsupported(format_args!("{other:?} reduction"))),
    })
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("NCCL has no {what}"))
}
