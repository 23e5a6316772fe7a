//! Another library's graph as work: where its nodes hold the addresses of its inputs.

use crate::context::Context;
use crate::driver::Owned;
use crate::refuse;
use crate::storage::Place;
use gangway_core::{Arg, DeviceAddress, ForeignHandle, NodeIndex, Result};
use smallvec::SmallVec;

pub(crate) type Addresses = SmallVec<[DeviceAddress; 8]>;

/// The arguments of its work are its inputs, in order, and then the token that orders its replays.
pub(crate) struct Import {
    /// The backend's copy of the first capture.
    pub(crate) graph: Owned<ForeignHandle>,
    pub(crate) inputs: Vec<CapturedInput>,
    pub(crate) pointers: Pointers,
}

pub(crate) struct CapturedInput {
    /// Where it was in the first capture.
    pub(crate) captured: DeviceAddress,
    pub(crate) len: usize,
    pub(crate) alignment: usize,
    /// Both captures had it at one address, so its pointers cannot be told from numbers.
    pub(crate) is_fixed: bool,
    /// `None` if it is known only by its address.
    pub(crate) place: Option<Place>,
}

/// What comparing two captures found.
#[derive(Debug, Default)]
pub(crate) struct Pointers {
    /// The nodes that hold any, in order.
    pub(crate) nodes: Vec<PointerNode>,
    /// For each input, the positions in `nodes` of those that point into it, in order.
    pub(crate) users: Vec<Vec<usize>>,
    pub(crate) ties: Vec<Tie>,
}

#[derive(Debug)]
pub(crate) struct PointerNode {
    pub(crate) index: NodeIndex,
    /// As the first capture has them.
    pub(crate) params: Vec<u8>,
    pub(crate) pointers: Vec<Pointer>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Pointer {
    /// Where it lies among the node's parameters.
    pub(crate) at: usize,
    pub(crate) input: usize,
    /// How far into the input it points.
    pub(crate) offset: usize,
}

/// Two inputs that one pointer may belong to. It stays right only while they move together.
#[derive(Debug)]
pub(crate) struct Tie {
    pub(crate) inputs: [usize; 2],
    /// What a report calls the node with that pointer.
    pub(crate) node: String,
}

impl Import {
    /// Whether only [`locate`](Self::locate) can tell if a tensor may take an input's place.
    pub(crate) fn restricts_moves(&self) -> bool {
        !self.pointers.ties.is_empty() || self.inputs.iter().any(|input| input.is_fixed)
    }

    /// Where `args` put the inputs. Fails unless the graph would be right with them there.
    ///
    /// # Safety
    ///
    /// `args` are those of this work, and their memory is alive.
    pub(crate) unsafe fn locate(&self, context: &Context, args: &[Arg]) -> Result<Addresses> {
        let locate = |(input, arg): (&CapturedInput, &Arg)| match *arg {
            // SAFETY: the memory is alive, and a replacement keeps its place.
            Arg::Buffer { region, .. } => unsafe {
                context.driver().kernel_address(region, input.place != Some(Place::Device))
            },
            Arg::Scalar(address) => Ok(DeviceAddress::new(address.bits())),
            Arg::EmptyBuffer => Ok(input.captured),
        };
        let addresses = self.inputs.iter().zip(args).map(locate).collect::<Result<Addresses>>()?;
        self.check(&addresses).map(|()| addresses)
    }

    /// Fails unless the graph would be right with each input at its address.
    fn check(&self, addresses: &[DeviceAddress]) -> Result<()> {
        let inputs = self.inputs.iter().zip(addresses).enumerate();
        for (index, (input, &address)) in inputs.filter(|(_, (input, _))| input.len > 0) {
            let CapturedInput { len, alignment, .. } = *input;
            if input.is_fixed && address != input.captured {
                refuse!(InUse, "input {index} cannot move: both captures had it at one address");
            }
            if address == DeviceAddress::NULL || address.get().checked_add(len as u64).is_none() {
                refuse!(InvalidArgument, "input {index}, of {len} bytes, cannot be at {address}");
            }
            if !address.get().is_multiple_of(alignment as u64) {
                refuse!(Misaligned, "input {index} needs an alignment of {alignment}: {address}");
            }
        }
        let shift =
            |input: usize| addresses[input].get().wrapping_sub(self.inputs[input].captured.get());
        let is_broken = |tie: &&Tie| shift(tie.inputs[0]) != shift(tie.inputs[1]);
        if let Some(Tie { inputs: [a, b], node }) = self.pointers.ties.iter().find(is_broken) {
            refuse!(
                Overlap,
                "inputs {a} and {b} can only move together, because a pointer in {node} may belong \
                 to either. To part them, put them at another distance in the second capture"
            );
        }
        Ok(())
    }

    /// The nodes that change when the inputs move from `old` to `new`, with their new parameters.
    ///
    /// With no `old` it is every node that has a pointer. A driver can tie a node to the allocation
    /// that it was captured on, and another may be at that address by now.
    pub(crate) fn edits(
        &self,
        old: Option<&[DeviceAddress]>,
        new: &[DeviceAddress],
    ) -> Vec<(NodeIndex, Vec<u8>)> {
        let moved = (0..new.len()).filter(|&input| old.is_none_or(|old| old[input] != new[input]));
        let mut changed: SmallVec<[usize; 8]> =
            moved.flat_map(|input| &self.pointers.users[input]).copied().collect();
        changed.sort_unstable();
        changed.dedup();
        let edit = |position: usize| {
            let PointerNode { index, params, pointers } = &self.pointers.nodes[position];
            let mut params = params.clone();
            for &Pointer { at, input, offset } in pointers {
                let word = new[input].offset(offset).get().to_ne_bytes();
                params[at..][..word.len()].copy_from_slice(&word);
            }
            (*index, params)
        };
        changed.into_iter().map(edit).collect()
    }
}
