//! Putting tensors in a group, and taking them out.

use super::mover::{Direction, Mover};
use super::{Member, MemoryGroup, State};
use crate::context::Effect;
use crate::pool::{MemoryKind, PoolKind, Reuse, VirtualBlock};
use crate::refuse;
use crate::storage::{Backing, Memory, Place, Storage};
use crate::tensor::{Shape, Tensor};
use crate::work::Pair;
use gangway_core::{Capability, DType, ErrorKind, Origin, Result};
use rustc_hash::FxHashSet;

/// Moving so many bytes leaves enough free in the pool to be worth a trim.
const WORTH_A_TRIM: usize = 16 << 20;

impl MemoryGroup {
    /// A device tensor with unspecified contents that is in this group from the start.
    #[track_caller]
    pub fn empty(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let (context, shape, origin) = (&self.context, shape.into(), Origin::caller());
        context.check("allocate", Effect::Other)?;
        let (len, kind, mut state) =
            (shape.byte_len(dtype)?, PoolKind::Device, self.group.state.lock());
        self.check_awake().map_err(|error| self.blame("empty", error))?;
        let tensor = if len > 0 && context.supports(Capability::VirtualMemory) {
            let block = state.placer.reserve(context, &[len], origin)?.remove(0);
            block.commit(context.pool(MemoryKind::Device), &(0..len), origin)?;
            let backing = Backing::Pooled { kind, block: None };
            let storage = Storage::new(Some(context), len, backing, None);
            storage.reside_in(block, false);
            Tensor::whole(storage, shape, dtype)
        } else {
            context.allocate(kind, shape, dtype, Reuse::BehindAny, origin)?
        };
        self.enrol(&mut state, &self.members_of([&tensor])?);
        Ok(tensor)
    }

    /// Adds the whole storage of each device tensor, with all its views. After an error none is added.
    ///
    /// It waits for the work on them. Where the backend has virtual memory it moves them there, so
    /// that their addresses last through every sleep: add a model in one call, before you take an
    /// address. Graphs follow the move. Tensors stay put if their address was given out, or if there
    /// is no room for a second copy; see [`keeps_addresses`](Self::keeps_addresses).
    ///
    /// It fails with [`InUse`](ErrorKind::InUse) for a tensor that is lent, exported, adopted,
    /// shareable, imported, a module's variable or in another group.
    #[track_caller]
    pub fn add<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        let (tensors, origin) = (Vec::from_iter(tensors), Origin::caller());
        self.change("add", |state| {
            self.check_awake()?;
            let members = self.members_of(tensors)?;
            let _lease = self.lease(&members)?;
            for member in &members {
                let holdings = member.residence().holdings.lock();
                if let Some(other) = holdings.group.as_ref().filter(|&it| *it != self.group.name) {
                    refuse!(InUse, "a tensor is in group {other:?} already");
                }
            }
            if self.context.supports(Capability::VirtualMemory) {
                self.move_to_virtual_memory(state, &members, origin)?;
            }
            self.enrol(state, &members);
            Ok(())
        })
    }

    /// Takes out the storages of these tensors, which stay where they are. Those that are not in the
    /// group are ignored.
    pub fn remove<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        self.context.check("remove", Effect::Other)?;
        let (tensors, mut state) = (Vec::from_iter(tensors), self.group.state.lock());
        self.check_awake().map_err(|error| self.blame("remove", error))?;
        for tensor in tensors {
            if let Some(storage) = state.members.remove(&tensor.storage().id()) {
                Member(storage).residence().holdings.lock().group = None;
            }
        }
        Ok(())
    }

    fn check_awake(&self) -> Result<()> {
        if self.is_asleep() {
            refuse!(Asleep, "the group is asleep: wake it first");
        }
        Ok(())
    }

    /// The storages of `tensors` that have bytes, once each.
    fn members_of<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<Member>> {
        let (mut seen, mut members) = (FxHashSet::default(), Vec::new());
        for tensor in tensors {
            if tensor.place() != Place::Device {
                refuse!(WrongPlace, "only device tensors sleep, and this is {tensor:?}");
            }
            tensor.check_reachable(&self.context)?;
            let storage = tensor.storage();
            if storage.len > 0 && seen.insert(storage.id()) {
                storage.settle(false).map_err(|error| error.context(format_args!("{tensor:?}")))?;
                members.push(Member(storage.clone()));
            }
        }
        Ok(members)
    }

    fn enrol(&self, state: &mut State, members: &[Member]) {
        for member in members {
            member.residence().holdings.lock().group = Some(self.group.name.clone());
            state.members.insert(member.0.id(), &member.0);
        }
    }

    /// Moves those of `members` that can move. The caller has a lease on them.
    fn move_to_virtual_memory(
        &self,
        state: &mut State,
        members: &[Member],
        origin: Origin,
    ) -> Result<()> {
        let (context, pool) = (&self.context, self.context.pool(MemoryKind::Device));
        let can_move = |member: &&Member| member.is_pooled() && !member.0.has_known_address();
        let moving: Vec<_> = members.iter().filter(can_move).collect();
        let lens: Vec<_> = moving.iter().map(|member| member.0.len).collect();
        let placed = state.placer.reserve(context, &lens, origin).and_then(|blocks| {
            let mut sized = blocks.iter().zip(&lens);
            sized.try_for_each(|(block, &len)| block.commit(pool, &(0..len), origin))?;
            Ok(blocks)
        });
        let blocks = match placed {
            // The first wake puts them in virtual memory, and needs no second copy.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(()),
            Ok(blocks) if blocks.is_empty() => return Ok(()),
            placed => placed?,
        };

        let mover = Mover::new(context, origin)?;
        let pairs = moving.iter().zip(&blocks);
        let pairs = pairs.map(|(it, block)| Ok(Pair { to: block.region(), from: it.0.region()? }));
        // SAFETY: the lease keeps others from the members, and nobody else has the blocks.
        let copy = |pairs| unsafe { mover.copy(pairs, Direction::Within) };
        let copied = pairs.collect::<Result<_>>().and_then(copy);
        if let Err(error) = mover.finish(copied, moving.iter().map(|member| &member.0)) {
            for (member, block) in moving.iter().zip(blocks) {
                member.0.give_up(Memory::Virtual(block), context);
            }
            return Err(error);
        }

        let switch = |(member, block): (&&Member, &VirtualBlock)| {
            // Another thread may have taken its address meanwhile.
            let moves = !member.0.has_known_address();
            moves.then(|| member.0.relocate(Some(block.region()))).is_some()
        };
        let has_moved: Vec<_> =
            context.change_memory(|| moving.iter().zip(&blocks).map(switch).collect());
        for ((member, block), has_moved) in moving.iter().zip(blocks).zip(has_moved) {
            let new = Memory::Virtual(block);
            if has_moved {
                let old = member.residence().holdings.lock().memory.replace(new);
                old.into_iter().for_each(|old| member.0.give_up(old, context));
            } else {
                member.0.give_up(new, context);
            }
        }
        if lens.iter().sum::<usize>() >= WORTH_A_TRIM {
            self.trim();
        }
        Ok(())
    }
}
