//! The earlier accesses to each cell of a page, and the rules for which of them race with a new one.
//!
//! A cell keeps, for each class of access, those that no later one of the class follows. Where
//! only whole barriers order threads, the two that lie farthest apart stand for all: what follows
//! both follows the rest. Otherwise the rest go to a list.

mod reader;

use super::Record;
use super::order::Accessor;
use crate::Strictness;
use crate::alu::atomic::Update;
use crate::lanes::{ALL, Mask};
use crate::program::{Op, Program, Scope, Strong};
use reader::Summary;
use rustc_hash::FxHashMap;

/// The bytes in a page, which no aligned access crosses.
pub(super) const PAGE: usize = 512;

/// The length at which a cell's list drops its older half.
const LISTED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    WeakRead,
    BlockRead,
    DeviceRead,
    WeakWrite,
    BlockWrite,
    DeviceWrite,
    /// A weak write of a value that has since been replaced.
    Overwritten,
    /// The last strong read, which has seen the strong writes before it.
    Observer,
}

use Class::*;

impl Class {
    pub(crate) fn of(writes: bool, strong: Option<Strong>) -> Self {
        match (strong.map(|strong| strong.scope), writes) {
            (None, false) => WeakRead,
            (None, true) => WeakWrite,
            (Some(Scope::Block), false) => BlockRead,
            (Some(Scope::Block), true) => BlockWrite,
            (Some(Scope::Device), false) => DeviceRead,
            (Some(Scope::Device), true) => DeviceWrite,
        }
    }

    const fn bit(self) -> u8 {
        1 << self as u8
    }

    pub(crate) fn writes(self) -> bool {
        matches!(self, WeakWrite | BlockWrite | DeviceWrite | Overwritten)
    }

    fn is_weak(self) -> bool {
        matches!(self, WeakRead | WeakWrite | Overwritten)
    }

    /// The classes that this one can race with.
    #[inline]
    fn rivals(self) -> u8 {
        const WRITES: u8 = WeakWrite.bit() | BlockWrite.bit() | DeviceWrite.bit();
        const READS: u8 = WeakRead.bit() | BlockRead.bit() | DeviceRead.bit();
        match self {
            WeakRead | BlockRead => WRITES,
            DeviceRead => WRITES & !DeviceWrite.bit(),
            DeviceWrite => (READS | WRITES) & !(DeviceRead.bit() | DeviceWrite.bit()),
            _ => READS | WRITES,
        }
    }
}

const CLASSES: [Class; 8] =
    [WeakRead, BlockRead, DeviceRead, WeakWrite, BlockWrite, DeviceWrite, Overwritten, Observer];

/// An earlier access that races with the one in hand.
pub(crate) struct Conflict {
    pub(crate) earlier: Record,
    pub(crate) class: Class,
    /// The first byte that they share, counted from the start of the access in hand.
    pub(crate) offset: usize,
}

/// An access to check and record.
#[derive(Clone, Copy)]
pub(crate) struct Visit<'a> {
    pub(crate) by: Accessor<'a>,
    pub(crate) class: Class,
    /// Whether it is strong and its thread looks at the value that it reads.
    pub(crate) observes: bool,
    pub(crate) program: &'a Program,
    pub(crate) strictness: Strictness,
}

/// One class's records for every cell of a page. All but `first` are allocated when first needed.
#[derive(Default)]
struct Plane {
    first: Vec<Record>,
    second: Vec<Record>,
    rest: FxHashMap<usize, List>,
}

#[derive(Clone, Default)]
struct List {
    records: Vec<Record>,
    has_dropped: bool,
}

impl Plane {
    #[inline]
    fn list(&self, cell: usize) -> Option<&List> {
        if self.rest.is_empty() { None } else { self.rest.get(&cell) }
    }

    /// The first record of the cell that passes `test`.
    #[inline]
    fn find(&self, cell: usize, mut test: impl FnMut(Record) -> bool) -> Option<Record> {
        if test(self.first[cell]) {
            return Some(self.first[cell]);
        }
        let second = *self.second.get(cell)?;
        if test(second) {
            return Some(second);
        }
        self.list(cell)?.records.iter().rev().copied().find(|&record| test(record))
    }

    #[inline]
    fn replace(&mut self, cell: usize, record: Record) {
        self.first[cell] = record;
        if let Some(second) = self.second.get_mut(cell) {
            *second = Record::default();
            if !self.rest.is_empty()
                && let Some(list) = self.rest.get_mut(&cell)
            {
                list.records.clear();
                list.has_dropped = false;
            }
        }
    }

    /// Adds an access in place of one that it follows, or else beside them. Returns the lanes
    /// of its warp whose like access could still matter. There are none once two warps have touched
    /// the cell, since whatever races with a third races with one of those.
    #[inline(always)]
    fn add(&mut self, cell: usize, by: &Accessor<'_>, keeps_all: bool, spent: &mut usize) -> Mask {
        let (first, mut new) = (self.first[cell], by.record);
        if by.follows(first) {
            self.first[cell] = new;
            return ALL;
        }
        if self.second.is_empty() {
            self.second = vec![Record::default(); self.first.len()];
            *spent += size_of_val(&self.second[..]);
        }
        let second = &mut self.second[cell];
        if by.follows(*second) {
            *second = new;
            return ALL;
        }
        if first.distance(new) > first.distance(*second) {
            new = std::mem::replace(second, new);
        }
        if keeps_all {
            self.spill(cell, new, spent);
            return ALL;
        }
        match first.distance(*second) {
            _ if by.has_clocks => ALL,
            0 | 1 => 1 << (first.thread() % 32) | 1 << (second.thread() % 32),
            _ => 0,
        }
    }

    #[inline(never)]
    fn spill(&mut self, cell: usize, record: Record, spent: &mut usize) {
        let list = self.rest.entry(cell).or_default();
        if list.records.len() == LISTED {
            list.records.drain(..LISTED / 2);
            list.has_dropped = true;
        }
        let before = list.records.capacity();
        list.records.push(record);
        *spent += (list.records.capacity() - before) * 2 * size_of::<Record>();
    }
}

/// The accesses to one page. Its cells are as large as the smallest access that it has seen.
#[derive(Default)]
pub(super) struct History {
    /// The logarithm of a cell's size.
    shift: u32,
    /// The classes that have a plane.
    used: u8,
    planes: [Option<Box<Plane>>; 8],
    summary: Summary,
}

impl History {
    /// Checks and records an access of `size` bytes at `offset`. `changed` has a bit for each of
    /// its bytes that a write gives a new value. Memory that is allocated is added to `spent`.
    #[inline(always)]
    pub(super) fn visit(
        &mut self,
        (offset, size): (usize, usize),
        changed: u32,
        visit: &Visit<'_>,
        spent: &mut usize,
    ) -> Result<(), Conflict> {
        if self.used == 0 || size < 1 << self.shift {
            self.refine(size.ilog2(), spent);
        }
        self.summary.note(visit);
        let cell_bytes = 1_usize << self.shift;
        let mut within = 0;
        while within < size {
            let cell = (offset + within) >> self.shift;
            let is_silent = u64::from(changed >> within) & ((1 << cell_bytes) - 1) == 0;
            let conflict = |(class, earlier)| Conflict { earlier, class, offset: within };
            self.visit_cell(cell, is_silent, visit, spent).map_err(conflict)?;
            within += cell_bytes;
        }
        Ok(())
    }

    /// Records a weak access of `size` bytes by each of 32 lanes, side by side from `offset`, if it
    /// plainly races with nothing and replaces no write. Otherwise records nothing and returns false.
    pub(super) fn visit_row(
        &mut self,
        (offset, size): (usize, usize),
        visit: &Visit<'_>,
        spent: &mut usize,
    ) -> bool {
        let Visit { mut by, class, program, .. } = *visit;
        if self.used == 0 {
            self.shift = size.ilog2();
        }
        if !class.is_weak() || size != 1 << self.shift {
            return false;
        }
        let cells = offset / size..offset / size + 32;
        for rival in crate::lanes::each((class.rivals() & self.used).into()) {
            let Some(plane) = &self.planes[rival] else { continue };
            let is_quiet = |(lane, &earlier): (usize, &Record)| {
                by.set_lane(lane);
                if rival == class as usize { by.is_void(earlier) } else { by.follows(earlier) }
            };
            if !(plane.second.is_empty()
                && plane.first[cells.clone()].iter().enumerate().all(is_quiet))
            {
                return false;
            }
        }
        self.summary.note(visit);
        let plane = self.plane(class, spent);
        for (lane, cell) in cells.enumerate() {
            by.set_lane(lane);
            plane.add(cell, &by, program.has_irregular_order, spent);
        }
        true
    }

    #[inline]
    fn visit_cell(
        &mut self,
        cell: usize,
        is_silent: bool,
        visit: &Visit<'_>,
        spent: &mut usize,
    ) -> Result<(), (Class, Record)> {
        let Visit { ref by, class, .. } = *visit;
        let (mut rivals, mut is_twin) = (class.rivals() & self.used, false);
        while rivals != 0 {
            // Writes come first, since a twin is excused from the reads.
            let rival = CLASSES[rivals.ilog2() as usize];
            rivals &= !rival.bit();
            let Some(plane) = &self.planes[rival as usize] else { continue };
            let Some(earlier) = plane.find(cell, |earlier| !by.follows(earlier)) else { continue };
            if (class, rival) == (WeakWrite, WeakWrite) && is_silent {
                // It stores what a concurrent write has stored, so it races only with older values.
                (is_twin, rivals) = (true, self.used & Overwritten.bit());
            } else if let Some(earlier) = self.unexcused(cell, (rival, earlier), visit) {
                return Err((rival, earlier));
            }
        }

        if class == WeakWrite && !is_twin {
            let plane = self.plane(WeakWrite, spent);
            let replaced = plane.first[cell];
            plane.replace(cell, by.record);
            if !is_silent && !by.is_void(replaced) {
                self.plane(Overwritten, spent).first[cell] = replaced;
            }
            return Ok(());
        }
        let keeps_all = is_twin || visit.program.has_irregular_order;
        self.plane(class, spent).add(cell, by, keeps_all, spent);
        if !class.is_weak() && (visit.observes || self.used & Observer.bit() != 0) {
            let observer = &mut self.plane(Observer, spent).first[cell];
            let has_seen = visit.observes || (!by.is_void(*observer) && by.follows(*observer));
            *observer = if has_seen { by.record } else { Record::default() };
        }
        Ok(())
    }

    /// Given one access of class `rival` that the visit does not follow, finds one that it races with.
    #[cold]
    fn unexcused(&self, cell: usize, found: (Class, Record), visit: &Visit<'_>) -> Option<Record> {
        let (Visit { ref by, class, program, .. }, (rival, earlier)) = (*visit, found);
        let plane = self.planes[rival as usize].as_ref()?;
        let op = |record: Record| &program.at(record.pc()).op;
        if rival == WeakWrite && !class.writes() {
            // Concurrent weak writes all stored one value, so following any of them is enough.
            let is_covered = plane.list(cell).is_some_and(|list| list.has_dropped)
                || plane.find(cell, |write| !by.is_void(write) && by.follows(write)).is_some();
            return (!is_covered).then_some(earlier);
        }
        if class.is_weak()
            && matches!(rival, BlockWrite | DeviceWrite)
            && let Some(observer) = self.planes[Observer as usize].as_ref().map(|p| p.first[cell])
            && !by.is_void(observer)
            // Many threads may have polled the cell, of which only the last is kept.
            && (by.follows(observer) || matches!(op(observer), Op::Load(_)))
        {
            return None;
        }
        let is_swap = |record| matches!(op(record), Op::Atomic(_, Update::CompareAndSwap));
        let is_idiom = |earlier: Record| match (class, rival) {
            // A loop of compare-and-swap starts with a plain read, and checks what that gave.
            (WeakRead, _) => is_swap(earlier),
            (_, WeakRead) if is_swap(by.record) => true,
            _ => !rival.writes() && by.has_met_since(earlier),
        };
        let are_strong = !class.is_weak() && !rival.is_weak();
        let is_volatile = |record| match op(record) {
            Op::Load(access) | Op::Store(access) => access.strong.is_some_and(|it| it.is_legacy),
            _ => false,
        };
        // Lanes that pass values through volatile shared memory count on running in step.
        let needs_lockstep = |earlier: Record| {
            visit.strictness == Strictness::Pedantic
                && by.is_private
                && class.writes() != rival.writes()
                && earlier.distance(by.record) == 1
                && is_volatile(earlier)
                && is_volatile(by.record)
        };
        plane.find(cell, |earlier| {
            !(by.follows(earlier)
                || (are_strong && earlier.block == by.record.block && !needs_lockstep(earlier))
                || (visit.strictness == Strictness::Practical && is_idiom(earlier)))
        })
    }

    #[inline]
    fn plane(&mut self, class: Class, spent: &mut usize) -> &mut Plane {
        self.used |= class.bit();
        self.planes[class as usize].get_or_insert_with(|| new_plane(PAGE >> self.shift, spent))
    }

    /// Splits cells until they have `1 << shift` bytes.
    #[cold]
    fn refine(&mut self, shift: u32, spent: &mut usize) {
        let parts = 1_usize << self.shift.saturating_sub(shift);
        for plane in self.planes.iter_mut().flatten() {
            for records in [&mut plane.first, &mut plane.second] {
                *records =
                    records.iter().flat_map(|&one| std::iter::repeat_n(one, parts)).collect();
                *spent += size_of_val(&records[..]);
            }
            for (cell, list) in std::mem::take(&mut plane.rest) {
                *spent += parts * size_of_val(&list.records[..]);
                plane.rest.extend((0..parts).map(|part| (cell * parts + part, list.clone())));
            }
        }
        self.shift = shift;
    }
}

#[cold]
fn new_plane(cells: usize, spent: &mut usize) -> Box<Plane> {
    *spent += size_of::<Plane>() + cells * size_of::<Record>();
    Box::new(Plane { first: vec![Record::default(); cells], ..Plane::default() })
}
