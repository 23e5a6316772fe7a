//! The records behind handles.

use crate::error::Checked;
use crate::{Finding, FindingKind};
use slab::Slab;
use std::collections::BTreeMap;

/// Records of one sort. Numbers start at 1 and are never reused, so a stale handle is always known.
#[derive(Debug)]
pub(crate) struct Table<T> {
    noun: &'static str,
    issued: usize,
    /// Each live number's key in `records`. It does not hold them, so that it is compiled once.
    live: BTreeMap<usize, usize>,
    records: Slab<T>,
}

impl<T> Table<T> {
    pub(crate) fn new(noun: &'static str) -> Self {
        Self { noun, issued: 0, live: BTreeMap::new(), records: Slab::new() }
    }

    pub(crate) fn insert(&mut self, record: T) -> usize {
        self.issued += 1;
        self.live.insert(self.issued, self.records.insert(record));
        self.issued
    }

    pub(crate) fn get(&self, number: usize) -> Checked<&T> {
        Ok(&self.records[self.key(number)?])
    }

    pub(crate) fn get_mut(&mut self, number: usize) -> Checked<&mut T> {
        let key = self.key(number)?;
        Ok(&mut self.records[key])
    }

    pub(crate) fn remove(&mut self, number: usize) -> Checked<T> {
        let key =
            self.live.remove(&number).ok_or_else(|| missing(self.noun, number, self.issued))?;
        Ok(self.records.remove(key))
    }

    fn key(&self, number: usize) -> Checked<usize> {
        self.live.get(&number).copied().ok_or_else(|| missing(self.noun, number, self.issued))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.live.iter().map(|(&number, &key)| (number, &self.records[key]))
    }

    /// Reports the records that are left, if any are.
    pub(crate) fn leak(&self) -> Option<Finding> {
        let (noun, count) = (self.noun, self.live.len());
        let (plural, verb) = if count == 1 { ("", "was") } else { ("s", "were") };
        let text = format!("{count} {noun}{plural} {verb} never released");
        (count > 0).then(|| Finding::new(FindingKind::Leak, text))
    }
}

fn missing(noun: &str, number: usize, issued: usize) -> Finding {
    if (1..=issued).contains(&number) {
        Finding::new(FindingKind::UseAfterFree, format!("{noun} {number} was already released"))
    } else {
        Finding::new(FindingKind::Contract, format!("this device has no {noun} {number}"))
    }
}
