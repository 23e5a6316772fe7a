//! The parts of a launch's buffers that its kernel must leave alone: uncommitted pages, and bytes
//! that were promised to stay untouched. They count as no use, and touching one is a finding.

use crate::history::shared;
use crate::task::Buffer;
use crate::{Finding, FindingKind};
use gangway_core::{MemoryHandle, Region};
use rangemap::{RangeMap, RangeSet};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The bytes that a launch promises to leave untouched.
#[derive(Debug, Default)]
pub(crate) struct Untouched(FxHashMap<MemoryHandle, RangeSet<usize>>);

impl Untouched {
    /// The regions have been checked, so none is empty.
    pub(crate) fn new(regions: &[Region]) -> Self {
        let mut all = Self::default();
        for region in regions {
            all.0.entry(region.memory).or_default().insert(region.offset..region.end());
        }
        all
    }

    /// Its share of `region`, in order.
    pub(crate) fn within(&self, region: Region) -> impl Iterator<Item = Range<usize>> {
        let bytes = region.offset..region.end();
        self.0.get(&region.memory).into_iter().flat_map(move |set| {
            let bytes = bytes.clone();
            set.overlapping(bytes.clone()).map(move |part| shared(part, &bytes))
        })
    }
}

/// A launch's holes, by their host addresses, each with the finding that touching it is.
#[derive(Debug, Default)]
pub(crate) struct Holes(RangeMap<usize, FindingKind>);

fn host_range(buffer: &Buffer, bytes: &Range<usize>) -> Range<usize> {
    let base = buffer.memory.device_view.get();
    base + bytes.start..base + bytes.end
}

impl Holes {
    /// Adds `bytes` of the allocation that `buffer` is in.
    pub(crate) fn insert(&mut self, buffer: &Buffer, bytes: &Range<usize>, kind: FindingKind) {
        self.0.insert(host_range(buffer, bytes), kind);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In order and apart.
    pub(crate) fn host_ranges(&self) -> Vec<Range<usize>> {
        self.0.iter().map(|(range, _)| range.clone()).collect()
    }

    /// What is left of `buffer`, in order.
    pub(crate) fn around(&self, buffer: &Buffer) -> Vec<Buffer> {
        let (base, whole) = (buffer.memory.device_view.get(), host_range(buffer, &buffer.bytes));
        let piece =
            |it: Range<usize>| Buffer { bytes: it.start - base..it.end - base, ..buffer.clone() };
        self.0.gaps(&whole).map(piece).collect()
    }

    /// The finding for touching `bytes` of the allocation that `buffer` is in, if they are in a hole.
    pub(crate) fn explain(&self, buffer: &Buffer, bytes: &Range<usize>) -> Option<Finding> {
        let (_, &kind) = self.0.overlapping(host_range(buffer, bytes)).next()?;
        Some(Finding::new(kind, buffer.memory.name_bytes(bytes, &buffer.block)))
    }
}
