//! `cp.async`, whose bytes may not be used before the thread has waited for them.
//!
//! A copy writes its destination twice. When it starts, the bytes get their values but count as
//! undefined. When it is waited for, they are written again as they are. So it races with whatever
//! is not ordered before its start or after its wait.

use super::register::Origin;
use super::step::Step;
use super::transfer::{Data, Pointers, Request};
use crate::lanes::{Mask, each, select};
use crate::program::{Pc, Slot};
use crate::race::shadow::byte_mask;
use crate::types::{Space, Type};
use crate::{Action, FindingKind, Result, address};

struct Pending {
    pc: Pc,
    lanes: Mask,
    /// The group that it belongs to in each lane.
    groups: [u64; 32],
    to: Pointers,
    size: usize,
    data: Data,
}

/// The copies that a warp has started and not waited for.
#[derive(Default)]
pub(super) struct Copies {
    pending: Vec<Pending>,
    /// How many groups each lane has committed.
    committed: [u64; 32],
}

impl Copies {
    pub(super) fn clear(&mut self) {
        self.pending.clear();
        self.committed = [0; 32];
    }

    pub(super) fn commit(&mut self, lanes: Mask) {
        each(lanes).for_each(|lane| self.committed[lane] += 1);
    }
}

impl Step<'_, '_> {
    pub(super) fn start_copy(
        &mut self,
        offsets: [u64; 2],
        size: usize,
        inputs: &[Slot],
        lanes: Mask,
    ) -> Result<()> {
        let to = self.pointers(inputs[0], Space::Shared, offsets[0], lanes)?;
        let counts = self.defined(inputs[2], lanes, Type::U32.mask(), "the size of a copy")?.values;
        let count = |lane: usize| counts[lane] as u32 as usize;
        if let Some(lane) = each(lanes).find(|&lane| count(lane) > size) {
            let why = format!("it reads {} bytes for a copy of {size}", count(lane));
            return Err(self.finding(FindingKind::Trap, Action::Read, lane).because(why).into());
        }
        let (reading, whole) =
            (select(lanes, |l| count(l) > 0), select(lanes, |l| count(l) == size));
        let mut from = self.pointers(inputs[1], Space::Global, offsets[1], reading)?;
        let request = |size, action| Request { size, action, strong: None };
        let mut data = Data::default();
        self.fetch(&from, request(size, Action::Read), whole, &mut data)?;
        // The rest of a partial copy is zeros, and its source need not exist.
        for byte in 0..size {
            let partial = select(reading & !whole, |lane| count(lane) > byte);
            self.with_data(|step, one| {
                step.fetch(&from, request(1, Action::Read), partial, one)?;
                each(partial)
                    .for_each(|l| data.words[byte / 8][l] |= one.words[0][l] << (byte % 8 * 8));
                each(one.tainted).for_each(|lane| data.taint(lane, 1 << byte, one.origins[lane]));
                Ok::<_, crate::Error>(())
            })?;
            each(partial)
                .for_each(|lane| from.addresses[lane] = from.addresses[lane].wrapping_add(1));
        }

        self.machine.has_taints = true;
        self.with_data(|step, early| {
            early.words = data.words;
            for lane in each(lanes) {
                let (address, size) = (to.addresses[lane], size as u8);
                let owner = address::window_of(address) as u32;
                let origin = Origin { address, size, owner, is_computed: true, ..step.here(lane) };
                early.taint(lane, byte_mask(size.into()), origin);
            }
            step.put(&to, request(size, Action::Write), lanes, early)
        })?;
        let Copies { pending, committed } = &mut self.warp.copies;
        let capacity = pending.capacity();
        pending.push(Pending { pc: self.path.pc, lanes, groups: *committed, to, size, data });
        self.machine.spent += (pending.capacity() - capacity) * size_of::<Pending>();
        Ok(())
    }

    /// Completes all but the last `allowed` groups that each of `lanes` has committed.
    pub(super) fn wait_for_copies(&mut self, allowed: u64, lanes: Mask) -> Result<()> {
        let (mut pending, wait) = (std::mem::take(&mut self.warp.copies.pending), self.path.pc);
        self.machine.work += 32 * pending.len() as u64;
        for copy in &mut pending {
            let age = |lane: usize| self.warp.copies.committed[lane] - copy.groups[lane];
            let done = select(copy.lanes & lanes, |lane| age(lane) > allowed);
            copy.lanes &= !done;
            // A finding names the copy rather than the wait.
            self.path.pc = copy.pc;
            let request = Request { size: copy.size, action: Action::Write, strong: None };
            self.put(&copy.to, request, done, &mut copy.data)?;
        }
        pending.retain(|copy| copy.lanes != 0);
        (self.warp.copies.pending, self.path.pc) = (pending, wait);
        Ok(())
    }
}
