//! Moving bytes between memory and a warp, with every check of an access.
//!
//! The lanes of one instruction nearly always touch one view or variable. So it is found once, for
//! all the lanes that it holds, and a tight loop moves their bytes.

use super::Machine;
use super::frame::Frame;
use super::register::{Origin, Tag, UNTAGGED};
use super::run::Run;
use super::step::Step;
use crate::address::{self, PARAMETER_WINDOW};
use crate::lanes::{Lanes, Mask, each, first, has, select};
use crate::memory::Bytes;
use crate::program::{Scope, Slot, Strong};
use crate::race::order::Accessor;
use crate::race::shadow::byte_mask;
use crate::race::{Class, Visit};
use crate::types::Space;
use crate::{Action, FindingKind, Permission, Result, Strictness};

/// A generic address for each lane.
#[derive(Clone)]
pub(super) struct Pointers {
    pub(super) addresses: Lanes,
    pub(super) tags: [Tag; 32],
}

/// Up to 32 bytes for each lane.
#[derive(Default)]
pub(super) struct Data {
    pub(super) words: [Lanes; 4],
    /// The tags of the words, if `has_tags`. Only local memory and parameters keep tags.
    pub(super) tags: [[Tag; 32]; 4],
    pub(super) has_tags: bool,
    /// The lanes with undefined bytes, for which the next two fields hold.
    pub(super) tainted: Mask,
    pub(super) unwritten: [u32; 32],
    pub(super) origins: [Origin; 32],
}

impl Data {
    pub(super) fn clear(&mut self) {
        if self.has_tags {
            self.tags = Default::default();
        }
        (self.has_tags, self.tainted) = (false, 0);
    }

    /// A bit for each undefined byte of a lane.
    #[inline]
    pub(super) fn unwritten(&self, lane: usize) -> u32 {
        if has(self.tainted, lane) { self.unwritten[lane] } else { 0 }
    }

    pub(super) fn taint(&mut self, lane: usize, bytes: u32, origin: Origin) {
        if !has(self.tainted, lane) || origin.is_computed {
            self.origins[lane] = origin;
        }
        self.unwritten[lane] = self.unwritten(lane) | bytes;
        self.tainted |= 1 << lane;
    }
}

/// What an instruction does to memory.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) size: usize,
    pub(super) action: Action,
    pub(super) strong: Option<Strong>,
}

#[derive(Clone, Copy)]
enum Store {
    Bank(usize),
    Shared,
    /// The local memory of this frame.
    Local(usize),
    Parameters,
}

/// The view or variable that an access is judged against.
#[derive(Clone, Copy)]
struct Target {
    store: Store,
    start: u64,
    len: u64,
    /// The index of its first byte in the store.
    index: usize,
    is_writable: bool,
    /// The region, the shared window or the local variable.
    owner: u32,
}

impl Target {
    #[inline]
    fn holds(&self, address: u64, size: usize) -> bool {
        let offset = address.wrapping_sub(self.start);
        (offset < self.len) & (offset.wrapping_add(size as u64) <= self.len)
    }

    #[inline]
    fn index(&self, address: u64) -> usize {
        self.index + (address - self.start) as usize
    }
}

impl Machine<'_> {
    /// Up to 8 bytes of the kernel's parameters.
    pub(super) fn parameter(&self, offset: usize, size: usize) -> (u64, Tag) {
        let bytes = self.launch.parameters[offset..offset + size].iter().rev();
        let tag = if size == 8 { self.global.parameter_tag(offset) } else { UNTAGGED };
        (bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)), tag)
    }
}

impl Step<'_, '_> {
    /// The addresses of `[slot + offset]` in `space`.
    #[inline]
    pub(super) fn pointers(
        &self,
        slot: Slot,
        space: Space,
        offset: u64,
        lanes: Mask,
    ) -> Result<Pointers> {
        let (mask, base) = address::to_generic(space);
        let register = self.defined(slot, lanes, mask, "an address")?;
        let addresses =
            std::array::from_fn(|lane| register.values[lane].wrapping_add(offset) & mask | base);
        Ok(Pointers { addresses, tags: register.tags })
    }

    /// Lends `work` an empty staging area.
    #[inline]
    pub(super) fn with_data<T>(&mut self, work: impl FnOnce(&mut Self, &mut Data) -> T) -> T {
        let mut data = self.machine.data.take().unwrap_or_default();
        data.clear();
        let result = work(self, &mut data);
        self.machine.data = Some(data);
        result
    }

    fn target(&self, address: u64, tag: Tag, request: Request) -> Option<Target> {
        let window = address::window_of(address);
        let start =
            (address & !0xffff_ffff) + (address::window_start(window & 0xfff) & 0xffff_ffff);
        let (store, index, len, owner) = match address::space_of(address) {
            Space::Shared => {
                let variable = self.program.shared.get(window)?;
                let is_dynamic = window == address::DYNAMIC_WINDOW;
                let len =
                    if is_dynamic { self.machine.launch.dynamic_shared } else { variable.len };
                (Store::Shared, variable.start, len, window)
            }
            Space::Local if window == PARAMETER_WINDOW => {
                (Store::Parameters, 0, self.machine.launch.parameters.len(), 0)
            }
            Space::Local => {
                let (frames, mut frame) = (&self.warp.frames, self.path.frame);
                while frames[frame].link.first_window > window {
                    frame = frames[frame].link.caller?.0;
                }
                let mut locals = self.program.functions[frames[frame].function].locals.clone();
                let owner = locals.nth(window - frames[frame].link.first_window)?;
                let variable = &self.program.locals[owner];
                (Store::Local(frame), variable.start, variable.len, owner)
            }
            _ => {
                let global = &self.machine.global;
                let bytes = address..address.saturating_add(request.size as u64);
                let owner = global.find(bytes, tag, request.action != Action::Read)?;
                let (view, bank) = (&global.regions[owner].view, global.regions[owner].bank);
                let start = view.addresses.start;
                return Some(Target {
                    store: Store::Bank(bank),
                    start,
                    len: view.addresses.end - start,
                    index: global.banks.get(bank).map_or(0, |bank| (start - bank.address) as usize),
                    is_writable: view.permission == Permission::Writable,
                    owner: owner as u32,
                });
            }
        };
        let is_writable = !matches!(store, Store::Parameters);
        Some(Target { store, start, len: len as u64, index, is_writable, owner: owner as u32 })
    }

    /// The target of the first of `lanes`, and all of them whose accesses it allows.
    fn resolve(
        &self,
        pointers: &Pointers,
        request: Request,
        lanes: Mask,
    ) -> Result<(Target, Mask)> {
        let (lane, size) = (first(lanes), request.size);
        let (address, tag) = (pointers.addresses[lane], pointers.tags[lane]);
        let target = self.target(address, tag, request);
        let kind = match target {
            Some(target) if target.holds(address, size) => {
                if address & (size as u64 - 1) != 0 {
                    FindingKind::Misaligned
                } else if request.action != Action::Read && !target.is_writable {
                    FindingKind::ReadOnly
                } else {
                    let (last, mut faults) = (target.len - size as u64, 0);
                    for &address in &pointers.addresses {
                        // The top bit is set if the address is out of bounds or misaligned.
                        let offset = address.wrapping_sub(target.start);
                        let misalignment = (address & (size as u64 - 1)).wrapping_neg();
                        faults |= offset | last.wrapping_sub(offset) | misalignment;
                    }
                    if faults >> 63 == 0 && pointers.tags == [tag; 32] {
                        return Ok((target, lanes));
                    }
                    let fits =
                        |address| target.holds(address, size) && address & (size as u64 - 1) == 0;
                    let alike = |lane| fits(pointers.addresses[lane]) && pointers.tags[lane] == tag;
                    return Ok((target, select(lanes, alike)));
                }
            }
            _ => FindingKind::OutOfBounds,
        };
        let place = self.machine.place(address, size, target.map(|target| target.owner));
        let finding = self.finding(kind, request.action, lane).at(place);
        Err(match kind {
            FindingKind::Misaligned => {
                finding.because(format!("{address:#x} is no multiple of {size}"))
            }
            _ => finding,
        }
        .into())
    }

    /// Like [`resolve`](Self::resolve), and borrows a buffer that the kernel has not touched before.
    #[inline]
    fn reach(&mut self, at: &Pointers, request: Request, lanes: Mask) -> Result<(Target, Mask)> {
        match self.resolve(at, request, lanes) {
            Err(_) if self.machine.global.borrow(at.addresses[first(lanes)]) => {
                self.resolve(at, request, lanes)
            }
            outcome => outcome,
        }
    }

    /// Reads into `data`. The read of an atomic is not recorded, since its write stands for both.
    pub(super) fn fetch(
        &mut self,
        from: &Pointers,
        request: Request,
        mut lanes: Mask,
        data: &mut Data,
    ) -> Result<()> {
        while lanes != 0 {
            let (target, run) = self.reach(from, request, lanes)?;
            lanes &= !run;
            let unwritten = match target.store {
                Store::Local(frame) => {
                    self.fetch_local(frame, &target, from, request.size, run, data)
                }
                Store::Parameters => {
                    for (lane, word) in words(run, request.size) {
                        let offset = target.index(from.addresses[lane]) + 8 * word;
                        (data.words[word][lane], data.tags[word][lane]) =
                            self.machine.parameter(offset, request.size.min(8));
                    }
                    data.has_tags = true;
                    0
                }
                _ => self.move_bytes::<false>(&target, from, request, run, data)?,
            };
            for lane in each(unwritten) {
                self.machine.has_taints = true;
                data.origins[lane] =
                    self.origin(&target, from.addresses[lane], request.size, lane, data);
            }
            data.tainted |= unwritten;
        }
        Ok(())
    }

    /// Where the undefined bytes that a lane has just read came from.
    #[cold]
    fn origin(
        &self,
        target: &Target,
        address: u64,
        size: usize,
        lane: usize,
        data: &Data,
    ) -> Origin {
        let bytes = each(data.unwritten[lane]).map(|byte| target.index(address) + byte);
        let stored = bytes.filter_map(|index| match target.store {
            Store::Shared => self.block.origins.get(&index).copied(),
            Store::Local(frame) => self.warp.frames[frame].origin(Frame::word(index, lane)),
            _ => None,
        });
        stored.min_by_key(|origin| !origin.is_computed).unwrap_or_else(|| {
            let skip = data.unwritten[lane].trailing_zeros();
            let size = (data.unwritten[lane] >> skip).trailing_ones().min(size as u32) as u8;
            Origin {
                size,
                address: address + u64::from(skip),
                owner: target.owner,
                ..self.here(lane)
            }
        })
    }

    /// An origin at the running instruction.
    pub(super) fn here(&self, lane: usize) -> Origin {
        Origin { pc: self.path.pc, thread: self.warp.thread(lane) as u16, ..Origin::default() }
    }

    /// Returns the lanes that read unwritten bytes.
    fn fetch_local(
        &self,
        frame: usize,
        target: &Target,
        from: &Pointers,
        size: usize,
        lanes: Mask,
        data: &mut Data,
    ) -> Mask {
        let (local, bytes, mut tainted) =
            (&self.warp.frames[frame].local, byte_mask(size.min(8)), 0);
        for lane in each(lanes) {
            let (index, mut unwritten) = (target.index(from.addresses[lane]), 0);
            for word in 0..size.div_ceil(8) {
                let held = local[Frame::word(index + 8 * word, lane)];
                data.words[word][lane] = held.value >> (index % 8 * 8);
                data.tags[word][lane] = held.tag;
                unwritten |= (u32::from(held.unwritten) >> (index % 8) & bytes) << (8 * word);
            }
            data.unwritten[lane] = unwritten;
            tainted |= Mask::from(unwritten != 0) << lane;
        }
        data.has_tags = true;
        tainted
    }

    /// Writes `data`.
    pub(super) fn put(
        &mut self,
        to: &Pointers,
        request: Request,
        mut lanes: Mask,
        data: &mut Data,
    ) -> Result<()> {
        while lanes != 0 {
            let (target, run) = self.reach(to, request, lanes)?;
            lanes &= !run;
            if let Store::Local(frame) = target.store {
                self.put_local(frame, &target, to, request.size, run, data);
                continue;
            }
            for lane in each(data.tainted & run) {
                let origin = data.origins[lane];
                if matches!(target.store, Store::Shared) {
                    for byte in each(data.unwritten[lane]) {
                        let index = target.index(to.addresses[lane]) + byte;
                        let capacity = self.block.origins.capacity();
                        self.block.origins.insert(index, origin);
                        let growth = self.block.origins.capacity().saturating_sub(capacity);
                        self.machine.spent += growth * 2 * size_of::<Origin>();
                    }
                } else if origin.is_computed {
                    return Err(self.undefined(origin, lane, "a result that is stored"));
                }
            }
            self.move_bytes::<true>(&target, to, request, run, data)?;
        }
        Ok(())
    }

    fn put_local(
        &mut self,
        frame: usize,
        target: &Target,
        to: &Pointers,
        size: usize,
        lanes: Mask,
        data: &Data,
    ) {
        let (frame, part) = (&mut self.warp.frames[frame], size.min(8));
        let (bits, bytes) = (u64::MAX >> (64 - 8 * part), byte_mask(part) as u8);
        for lane in each(lanes) {
            let index = target.index(to.addresses[lane]);
            for word in 0..size.div_ceil(8) {
                let (at, shift) = (Frame::word(index + 8 * word, lane), index % 8);
                let (held, unwritten) =
                    (&mut frame.local[at], (data.unwritten(lane) >> (8 * word)) as u8);
                held.value &= !(bits << (8 * shift));
                held.value |= (data.words[word][lane] & bits) << (8 * shift);
                held.unwritten = held.unwritten & !(bytes << shift) | unwritten << shift;
                held.has_origin &= held.unwritten != 0;
                held.tag = if part == 8 { data.tags[word][lane] } else { UNTAGGED };
                if unwritten != 0 {
                    frame.set_origin(at, data.origins[lane], &mut self.machine.spent);
                }
            }
        }
    }

    /// Reads or writes global or shared memory. Returns the lanes that read unwritten bytes.
    fn move_bytes<const WRITES: bool>(
        &mut self,
        target: &Target,
        pointers: &Pointers,
        request: Request,
        lanes: Mask,
        data: &mut Data,
    ) -> Result<Mask> {
        let is_private = matches!(target.store, Store::Shared);
        self.note_access(is_private, lanes);
        let Machine { global, spent, launch, has_progressed, .. } = &mut *self.machine;
        let (bytes, shadow, can_race) = match target.store {
            Store::Bank(index) => {
                let bank = &mut global.banks[index];
                if let Some(trace) = &mut bank.trace {
                    let addresses = each(lanes).map(|lane| pointers.addresses[lane]);
                    trace.add(request.action, request.size, addresses);
                }
                (bank.bytes.reborrow(), &mut bank.shadow, bank.is_written)
            }
            _ => (Bytes::Writable(&mut self.block.shared), &mut self.block.shadow, true),
        };
        // Only accesses of a block's scope are compared with other strong ones.
        let strong = request.strong.map(|strong| match launch.strictness {
            Strictness::Pedantic if is_private => Strong { scope: Scope::Block, ..strong },
            _ => strong,
        });
        let visit = Visit {
            by: Accessor::new(&self.block.order, &self.warp.order, self.path.pc, is_private),
            class: Class::of(WRITES, strong),
            observes: request.strong.is_some_and(|strong| strong.observes),
            program: self.program,
            strictness: launch.strictness,
        };
        let is_recorded = can_race && (WRITES || request.action == Action::Read);
        let is_plain = !can_race && shadow.started_written();
        let indices = (target.index as u64).wrapping_sub(target.start);
        let mut run =
            Run { bytes, shadow, visit, spent, has_progressed, indices, is_recorded, is_plain };
        let addresses = &pointers.addresses;
        let moved = match request.size {
            1 => run.go::<1, WRITES>(addresses, lanes, data),
            2 => run.go::<2, WRITES>(addresses, lanes, data),
            4 => run.go::<4, WRITES>(addresses, lanes, data),
            8 => run.go::<8, WRITES>(addresses, lanes, data),
            16 => run.go::<16, WRITES>(addresses, lanes, data),
            _ => run.go::<32, WRITES>(addresses, lanes, data),
        };
        moved.map_err(|(lane, conflict)| {
            let (address, size) =
                (addresses[lane] + conflict.offset as u64, request.size - conflict.offset);
            self.race(
                self.machine.place(address, size, Some(target.owner)),
                request,
                lane,
                &conflict,
            )
        })
    }
}

/// Each lane, with each word of an access of `size` bytes.
fn words(lanes: Mask, size: usize) -> impl Iterator<Item = (usize, usize)> {
    each(lanes).flat_map(move |lane| (0..size.div_ceil(8)).map(move |word| (lane, word)))
}
