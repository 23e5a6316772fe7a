//! Which memory a graph's nodes use.
//!
//! Nodes name *views*, and views name memory, so replacing a tensor moves a few views and touches
//! only the nodes that use them.

use crate::memory::{Storage, StorageId};
use crate::order::Use;
use gangway_core::{Access, Region};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ViewId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Home {
    Storage(StorageId),
    /// The arena of the graph's pool.
    Scratch,
}

/// Where a view starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) home: Home,
    pub(super) offset: usize,
}

/// One range of bytes that nodes use.
pub(super) struct View {
    pub(super) at: Position,
    pub(super) len: usize,
    /// Set when the graph is ready to run.
    pub(super) region: Option<Region>,
    /// What its nodes use in its place, if it has a stand-in.
    pub(super) stand_in: Option<Region>,
    pub(super) was_replaced: bool,
    /// Whether it is read before the graph has written its storage.
    pub(super) reads_input: bool,
    pub(super) written: bool,
    pub(super) alignment: usize,
    pub(super) argument: Option<NonZeroU64>,
    /// In order, once for each use.
    pub(super) nodes: SmallVec<[u32; 4]>,
}

impl View {
    pub(super) fn bytes(&self) -> Range<usize> {
        self.at.offset..self.at.offset + self.len
    }
}

/// A storage that the graph holds.
pub(super) struct Bound {
    pub(super) storage: Arc<Storage>,
    /// By offset.
    views: BTreeSet<(usize, ViewId)>,
    /// No view is longer.
    longest: usize,
    input_views: usize,
    written_views: usize,
}

impl Bound {
    pub(super) fn views(&self) -> impl Iterator<Item = ViewId> {
        self.views.iter().map(|&(_, view)| view)
    }

    pub(super) fn is_written(&self) -> bool {
        self.written_views > 0
    }
}

#[derive(Default)]
pub(super) struct Bindings {
    pub(super) views: Vec<View>,
    bound: FxHashMap<StorageId, Bound>,
}

impl std::ops::Index<ViewId> for Bindings {
    type Output = View;

    fn index(&self, id: ViewId) -> &View {
        &self.views[id.0 as usize]
    }
}

impl std::ops::IndexMut<ViewId> for Bindings {
    fn index_mut(&mut self, id: ViewId) -> &mut View {
        &mut self.views[id.0 as usize]
    }
}

impl Bindings {
    pub(super) fn bound(&self, home: Home) -> Option<&Bound> {
        match home {
            Home::Storage(storage) => self.bound.get(&storage),
            Home::Scratch => None,
        }
    }

    pub(super) fn all_bound(&self) -> impl Iterator<Item = &Bound> + Clone {
        self.bound.values()
    }

    /// What one replay does to each storage, scratch aside.
    pub(super) fn uses(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        self.all_bound().map(|bound| {
            let access = match (bound.input_views > 0, bound.is_written()) {
                (true, true) => Access::ReadWrite,
                (false, true) => Access::Write,
                (_, false) => Access::Read,
            };
            (&*bound.storage, access)
        })
    }

    /// Puts a view that is nowhere, or was just [detached](Self::detach), into `storage`.
    pub(super) fn attach(&mut self, id: ViewId, storage: &Arc<Storage>, offset: usize) {
        let view = &mut self.views[id.0 as usize];
        view.at = Position { home: Home::Storage(storage.id()), offset };
        let bound = self.bound.entry(storage.id()).or_insert_with(|| Bound {
            storage: storage.clone(),
            views: BTreeSet::new(),
            longest: 0,
            input_views: 0,
            written_views: 0,
        });
        bound.views.insert((offset, id));
        bound.longest = bound.longest.max(view.len);
        bound.input_views += usize::from(view.reads_input);
        bound.written_views += usize::from(view.written);
    }

    /// Takes a view out of its storage, and returns that.
    pub(super) fn detach(&mut self, id: ViewId) -> Option<Arc<Storage>> {
        let view = &self.views[id.0 as usize];
        let Home::Storage(key) = view.at.home else { return None };
        let bound = self.bound.get_mut(&key)?;
        bound.views.remove(&(view.at.offset, id));
        bound.input_views -= usize::from(view.reads_input);
        bound.written_views -= usize::from(view.written);
        if bound.views.is_empty() {
            return self.bound.remove(&key).map(|bound| bound.storage);
        }
        Some(bound.storage.clone())
    }

    /// The views that share a byte with `bytes` of `home`.
    pub(super) fn overlapping(
        &self,
        home: Home,
        bytes: Range<usize>,
    ) -> impl Iterator<Item = ViewId> {
        let bound = self.bound(home).filter(|_| !bytes.is_empty());
        let candidates = bound.into_iter().flat_map(move |bound| {
            let earliest = bytes.start.saturating_sub(bound.longest - 1);
            bound.views.range((earliest, ViewId(0))..(bytes.end, ViewId(0)))
        });
        candidates.map(|&(_, id)| id).filter(move |&id| self[id].bytes().end > bytes.start)
    }
}
