//! Reserved addresses, and the committing of their pages.

use crate::allocation::Allocation;
use crate::error::{Checked, require};
use crate::history::shared;
use crate::machine::State;
use crate::memory::{Memory, MemoryKind};
use crate::shareable::Sharing;
use crate::{Finding, FindingKind};
use gangway_core::{
    Access, AllocationRequest, ByteSize, Error, ErrorKind, MemoryHandle, Origin, Region, Result,
};
use rangemap::RangeSet;
use std::ops::Range;

/// What makes an allocation a reservation.
#[derive(Debug)]
pub(crate) struct Pages {
    len: usize,
    committed: RangeSet<usize>,
    /// The bytes that their owner has not committed, though their pages may be.
    withheld: RangeSet<usize>,
}

impl Allocation {
    /// The parts of `bytes` that have no memory behind them, and then those that are withheld.
    pub(crate) fn uncommitted<'a>(
        &'a self,
        bytes: &'a Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + 'a {
        self.pages.iter().flat_map(move |pages| {
            let withheld = pages.withheld.overlapping(bytes).map(move |it| shared(it, bytes));
            pages.committed.gaps(bytes).chain(withheld)
        })
    }

    /// Notes whether the owner of `bytes` lets work touch them.
    pub(crate) fn withhold(&mut self, bytes: Range<usize>, is_withheld: bool) {
        match &mut self.pages {
            Some(pages) if is_withheld => pages.withheld.insert(bytes),
            Some(pages) => pages.withheld.remove(bytes),
            None => {}
        }
    }

    pub(crate) fn check_committed(&self, bytes: &Range<usize>) -> Checked {
        match self.uncommitted(bytes).next() {
            Some(gap) => Err(Finding::new(FindingKind::Uncommitted, self.name_bytes(&gap))),
            None => Ok(()),
        }
    }

    /// How much of the device's or the host's memory it takes.
    pub(crate) fn footprint(&self) -> ByteSize {
        if matches!(self.sharing, Some(Sharing::Imported)) {
            return ByteSize::ZERO;
        }
        let committed = |pages: &Pages| pages.committed.iter().map(Range::len).sum();
        ByteSize::new(self.pages.as_ref().map_or(self.memory.len, committed))
    }

    /// The bytes of `region`, which has to be whole pages, and the set of committed bytes.
    fn whole_pages(&mut self, region: Region) -> Checked<(Range<usize>, &mut RangeSet<usize>)> {
        let bytes = self.bytes(region)?;
        let is_edge =
            |pages: &Pages, at: usize| at.is_multiple_of(pages.len) || at == self.memory.len;
        let is_whole = |pages: &Pages| is_edge(pages, bytes.start) && is_edge(pages, bytes.end);
        let breach = (!self.pages.as_ref().is_some_and(is_whole)).then(|| self.name_bytes(&bytes));
        match (&mut self.pages, breach) {
            (Some(pages), None) => Ok((bytes, &mut pages.committed)),
            (_, name) => {
                let name = name.unwrap_or_default();
                let breach = format_args!("{name} are not whole pages of a reservation");
                Err(Finding::new(FindingKind::Contract, breach))
            }
        }
    }
}

impl State {
    pub(crate) fn reserve(
        &mut self,
        request: &AllocationRequest,
        page_size: ByteSize,
    ) -> Result<MemoryHandle> {
        let (size, smallest, origin) = (request.size, self.limits.page_size, request.origin);
        let is_pages = |it: ByteSize| it >= smallest && it.get().is_multiple_of(smallest.get());
        require!(
            is_pages(size) && is_pages(page_size),
            "{size} is reserved in pages of {page_size} at {origin}, and a page is {smallest}"
        );
        let memory = Memory::reserve(size.get()).ok_or_else(|| {
            let message = format!("the host has too few addresses to simulate {size} with");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let handle = self.place(memory, Some(origin));
        let pages =
            Pages { len: page_size.get(), committed: RangeSet::new(), withheld: RangeSet::new() };
        self.allocations.get_mut(handle.word())?.pages = Some(pages);
        Ok(handle)
    }

    pub(crate) fn commit(&mut self, region: Region, origin: Origin) -> Result<()> {
        let allocation = self.allocations.get_mut(region.memory.word())?;
        let (bytes, committed) = allocation.whole_pages(region)?;
        require!(
            !committed.overlaps(&bytes),
            "{} are committed at {origin}, and some were committed already",
            allocation.name_bytes(&bytes)
        );
        self.space.charge(MemoryKind::Device, ByteSize::new(region.len), || Some(()))?;
        committed.insert(bytes);
        Ok(())
    }

    /// Takes pages out of the accounts. [`discard_pages`](Self::discard_pages) does the rest.
    pub(crate) fn decommit(&mut self, region: Region) -> Checked {
        let allocation = self.allocations.get_mut(region.memory.word())?;
        let (bytes, committed) = allocation.whole_pages(region)?;
        require!(
            committed.gaps(&bytes).next().is_none(),
            "{} are decommitted, and were not all committed",
            allocation.name_bytes(&bytes)
        );
        committed.remove(bytes);
        self.space.refund(MemoryKind::Device, ByteSize::new(region.len));
        Ok(())
    }

    /// Drops the contents of pages that were just decommitted, unless work may still use them.
    pub(crate) fn discard_pages(&self, region: Region) -> Checked {
        let allocation = self.allocations.get(region.memory.word())?;
        let bytes = region.offset..region.end();
        if let Some((bytes, work)) = allocation.busy(&bytes, Access::Write, &self.schedule.host) {
            let finding = Finding::new(FindingKind::UseAfterFree, allocation.name_bytes(&bytes));
            return Err(finding.line(work).line("decommitted before that was known to be over"));
        }
        // SAFETY: the bytes are in bounds, and no work uses them.
        unsafe { allocation.memory.discard(bytes) };
        Ok(())
    }
}
