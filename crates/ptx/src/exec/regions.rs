//! The global memory of a launch: which view or variable an address belongs to.

use super::register::{MIXED, Tag, UNTAGGED};
use crate::lender::Trace;
use crate::memory::{Bytes, Stretch};
use crate::program::Program;
use crate::race::shadow::Shadow;
use crate::{
    Error, Launch, Lender, Memory, Owner, Permission, Result, Unwritten, VariableSpace, View,
    ViewId,
};
use std::ops::Range;

/// A stretch, for the length of a launch.
pub(super) struct Bank<'a> {
    pub(super) address: u64,
    pub(super) bytes: Bytes<'a>,
    pub(super) shadow: Shadow,
    /// Whether any region in it is writable. If none is, nothing in it can race.
    pub(super) is_written: bool,
    /// What has been touched, if the stretch is a lender's.
    pub(super) trace: Option<Box<Trace>>,
}

/// A view or a variable.
pub(super) struct Region<'a> {
    pub(super) view: View<'a>,
    pub(super) owner: Owner,
    pub(super) bank: usize,
}

pub(super) struct Global<'a> {
    pub(super) banks: Vec<Bank<'a>>,
    pub(super) regions: Vec<Region<'a>>,
    /// The regions by their starts, each with the farthest end of those up to it.
    sorted: Vec<(usize, u64)>,
    /// The region of each tag, from tag 1.
    tagged: Vec<usize>,
    /// The offsets of the parameters that are pointers with tags.
    parameter_tags: Vec<(usize, Tag)>,
    /// The tags of the kernel's variables, in the order of `Program::variables`.
    variable_tags: Vec<Tag>,
    lender: Option<&'a dyn Lender>,
}

impl<'a> Global<'a> {
    pub(super) fn new(
        program: &'a Program,
        launch: &Launch<'_>,
        memory: &'a mut Memory<'_>,
        workspace: &'a mut [u8],
    ) -> Result<Self> {
        let invalid = |why: String| Err(Error::InvalidLaunch(why));
        let mut extents = Vec::with_capacity(memory.stretches.len());
        for (index, Stretch { address, bytes, unwritten }) in memory.stretches.iter().enumerate() {
            let (len, last) = (bytes.get().len(), unwritten.ranges().last());
            let end = address.saturating_add(len as u64);
            if end > Memory::ADDRESS_END || last.is_some_and(|range| range.end > len) {
                return invalid(format!("the stretch at {address:#x} reaches too far"));
            }
            extents.extend((len > 0).then_some((*address..end, index)));
        }
        extents.sort_unstable_by_key(|(extent, _)| extent.start);
        if let Some(pair) = extents.windows(2).find(|pair| pair[0].0.end > pair[1].0.start) {
            return invalid(format!("two stretches overlap at {:#x}", pair[1].0.start));
        }
        let bank_of = |view: &View<'_>| {
            let Range { start, end } = view.addresses;
            if start == end {
                return Some(usize::MAX);
            }
            let after = extents.partition_point(|(extent, _)| extent.start <= start);
            let (extent, bank) = &extents[after.checked_sub(1)?];
            let may_write = matches!(memory.stretches[*bank].bytes, Bytes::Writable(_));
            let is_allowed = may_write || view.permission == Permission::ReadOnly;
            (start < end && end <= extent.end && is_allowed).then_some(*bank)
        };

        let mut global = Self {
            banks: Vec::with_capacity(memory.stretches.len() + 1),
            regions: Vec::with_capacity(memory.views.len() + 1),
            sorted: Vec::new(),
            tagged: Vec::new(),
            parameter_tags: Vec::new(),
            variable_tags: Vec::new(),
            lender: memory.lender,
        };
        for (index, view) in memory.views.iter().enumerate() {
            let Some(bank) = bank_of(view) else {
                return invalid(format!("no stretch can hold the view `{}`", view.name));
            };
            global.regions.push(Region {
                view: view.clone(),
                owner: Owner::View(ViewId(index)),
                bank,
            });
            if let Some(offset) = view.parameter {
                let tag = global.tag_last();
                global.parameter_tags.push((offset, tag));
            }
        }
        for (index, variable) in program.outline.variables.iter().enumerate() {
            let is_used = program.variables.binary_search(&index).is_ok();
            let region = launch.variables.get(index).and_then(|&start| {
                let permission = match variable.space {
                    VariableSpace::Const => Permission::ReadOnly,
                    VariableSpace::Global => Permission::Writable,
                };
                let addresses = start..start.checked_add(variable.size as u64)?;
                let mut view = View::new(&variable.name, addresses, permission)
                    .with_element_size(variable.element_size);
                if bank_of(&view).is_none() {
                    view.permission = Permission::ReadOnly;
                }
                Some(Region { bank: bank_of(&view)?, view, owner: Owner::Variable(index) })
            });
            if is_used && region.is_none() {
                return invalid(format!("no stretch can hold the variable `{}`", variable.name));
            }
            global.regions.extend(region);
            if is_used {
                let tag = global.tag_last();
                global.variable_tags.push(tag);
            }
        }

        for Stretch { address, bytes, unwritten } in &mut memory.stretches {
            let bytes = bytes.reborrow();
            let shadow = Shadow::new(*address, std::mem::take(unwritten));
            let (address, trace) = (*address, global.lender.map(|_| Box::default()));
            global.banks.push(Bank { address, bytes, shadow, is_written: false, trace });
        }
        if launch.cooperative {
            global.add_workspace(workspace);
        }
        global.index();
        Ok(global)
    }

    fn add_workspace(&mut self, bytes: &'a mut [u8]) {
        let address = crate::address::WORKSPACE;
        let addresses = address..address + bytes.len() as u64;
        let view = View::new("the grid's workspace", addresses, Permission::Writable);
        self.regions.push(Region { view, owner: Owner::Workspace, bank: self.banks.len() });
        let (bytes, shadow) = (Bytes::Writable(bytes), Shadow::new(address, Default::default()));
        self.banks.push(Bank { address, bytes, shadow, is_written: true, trace: None });
    }

    /// Asks the lender for the buffer at `address`. Returns whether there was one to get.
    #[cold]
    pub(super) fn borrow(&mut self, address: u64) -> bool {
        let holds =
            |bank: &Bank<'_>| address.wrapping_sub(bank.address) < bank.bytes.get().len() as u64;
        let lender = self.lender.filter(|_| !self.banks.iter().any(holds));
        let Some(Stretch { address, bytes, unwritten }) = lender.and_then(|it| it.lend(address))
        else {
            return false;
        };
        let permission = match bytes {
            Bytes::ReadOnly(_) => Permission::ReadOnly,
            Bytes::Writable(_) => Permission::Writable,
        };
        let addresses = address..address.saturating_add(bytes.get().len() as u64);
        let view = View::new("buffer", addresses, permission);
        self.regions.push(Region { view, owner: Owner::Lent, bank: self.banks.len() });
        let (shadow, trace) = (Shadow::new(address, unwritten), Some(Box::default()));
        self.banks.push(Bank { address, bytes, shadow, is_written: false, trace });
        self.index();
        true
    }

    /// Gives the lender its buffers back, and returns what is unwritten in each bank.
    pub(super) fn finish(self) -> Vec<Unwritten> {
        let finish = |Bank { address, shadow, trace, .. }| {
            let unwritten = shadow.finish();
            if let Some((lender, trace)) = self.lender.zip(trace) {
                lender.take_back(address, trace.finish(address, unwritten.clone()));
            }
            unwritten
        };
        self.banks.into_iter().map(finish).collect()
    }

    fn index(&mut self) {
        self.sorted = (0..self.regions.len()).map(|index| (index, 0)).collect();
        self.sorted.sort_by_key(|&(index, _)| self.regions[index].view.addresses.start);
        let mut farthest = 0;
        for (index, reach) in &mut self.sorted {
            let Region { view, bank, .. } = &self.regions[*index];
            farthest = farthest.max(view.addresses.end);
            *reach = farthest;
            if let Some(bank) = self.banks.get_mut(*bank) {
                bank.is_written |= view.permission == Permission::Writable;
            }
        }
    }

    /// A tag for the last region, while there are tags left.
    fn tag_last(&mut self) -> Tag {
        self.tagged.push(self.regions.len() - 1);
        Tag::try_from(self.tagged.len()).unwrap_or(MIXED)
    }

    pub(super) fn parameter_tag(&self, offset: usize) -> Tag {
        self.parameter_tags.iter().find(|(own, _)| *own == offset).map_or(UNTAGGED, |&(_, tag)| tag)
    }

    pub(super) fn variable_tag(&self, program: &Program, variable: usize) -> Tag {
        program.variables.binary_search(&variable).map_or(UNTAGGED, |at| self.variable_tags[at])
    }

    /// The region that an access is judged against: the one that its pointer was derived from, or
    /// else the most fitting of those that it touches.
    pub(super) fn find(&self, bytes: Range<u64>, tag: Tag, writes: bool) -> Option<usize> {
        if tag != UNTAGGED && tag != MIXED {
            return Some(self.tagged[usize::from(tag) - 1]);
        }
        let view = |index: usize| &self.regions[index].view;
        let end =
            self.sorted.partition_point(|&(index, _)| view(index).addresses.start < bytes.end);
        let touched = (self.sorted[..end].iter().rev())
            .take_while(|&&(_, reach)| reach > bytes.start)
            .map(|&(index, _)| index)
            .filter(|&index| view(index).addresses.end > bytes.start);
        touched.max_by_key(|&index| {
            let View { addresses, permission, .. } = view(index);
            let holds = addresses.start <= bytes.start && bytes.end <= addresses.end;
            (holds, !writes || *permission == Permission::Writable)
        })
    }
}
