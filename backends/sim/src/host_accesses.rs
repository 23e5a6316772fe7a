//! The host accesses of one allocation that have begun and not ended.

use crate::history::shared;
use gangway_core::{Access, Origin};
use rangemap::RangeMap;
use std::fmt;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostAccess {
    pub(crate) bytes: Range<usize>,
    pub(crate) access: Access,
    pub(crate) origin: Origin,
}

impl fmt::Display for HostAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.access.writes() { "writing" } else { "reading" };
        write!(f, "taken by the host for {verb} at {}", self.origin)
    }
}

/// For each byte, the accesses that reserve it: one, or any number that only read.
#[derive(Debug, Default)]
pub(crate) struct HostAccesses(RangeMap<usize, Vec<HostAccess>>);

impl HostAccesses {
    /// One access for each reserved part of `bytes`, with that part.
    pub(crate) fn overlapping(
        &self,
        bytes: &Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, &HostAccess)> {
        self.0.overlapping(bytes.clone()).map(|(taken, all)| (shared(taken, bytes), &all[0]))
    }

    /// The parts of `bytes` that no access reserves.
    pub(crate) fn gaps<'a>(
        &'a self,
        bytes: &'a Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + 'a {
        self.0.gaps(bytes)
    }

    pub(crate) fn begin(&mut self, reach: &Range<usize>, new: &HostAccess) {
        self.change(reach, |all| all.push(new.clone()));
    }

    /// Ends one access with these arguments, and says whether there was one.
    pub(crate) fn end(
        &mut self,
        reach: &Range<usize>,
        bytes: &Range<usize>,
        access: Access,
    ) -> bool {
        let mut open = self.0.get(&bytes.start).into_iter().flatten();
        let Some(ended) = open.rfind(|it| it.bytes == *bytes && it.access == access).cloned()
        else {
            return false;
        };
        self.change(reach, |all| _ = all.extract_if(.., |it| *it == ended).next());
        true
    }

    fn change(&mut self, reach: &Range<usize>, change: impl Fn(&mut Vec<HostAccess>)) {
        let taken = self.0.overlapping(reach).map(|(part, all)| (shared(part, reach), all.clone()));
        let parts: Vec<_> = taken.chain(self.gaps(reach).map(|gap| (gap, Vec::new()))).collect();
        for (part, mut all) in parts {
            change(&mut all);
            if all.is_empty() { self.0.remove(part) } else { self.0.insert(part, all) }
        }
    }
}
