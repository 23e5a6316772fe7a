//! Which memory a graph's nodes use.
//!
//! Nodes name *views*, and views name memory, so replacing a tensor moves a few views and touches
//! only the nodes that use them.

use super::footprint::{Footprints, Touch};
use super::view_index::ViewIndex;
use crate::storage::{SharedStorage, StorageId};
use gangway_core::{Access, Region};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ViewId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub(crate) enum Home {
    Storage(StorageId),
    /// The arena of the graph's pool.
    #[default]
    Scratch,
}

/// Where a view starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) home: Home,
    pub(crate) offset: usize,
}

/// One range of bytes that nodes use.
#[derive(Default)]
pub(crate) struct View {
    pub(crate) at: Position,
    pub(crate) len: usize,
    /// Set when the graph is ready to run.
    pub(crate) region: Option<Region>,
    /// A buffer of the graph's own that its nodes read in its place, and that each run first fills.
    pub(crate) copy: Option<(SharedStorage, Region)>,
    pub(crate) was_replaced: bool,
    /// Whether it is read before the graph has written its storage.
    pub(crate) reads_input: bool,
    pub(crate) written: bool,
    /// What kernels and foreign work do to it.
    pub(crate) by_kernels: Touch,
    /// What plain copies and fills do to it.
    pub(crate) by_copies: Touch,
    /// The nodes that copy some of its rows, each with what it does to them.
    pub(crate) row_copies: Vec<(u32, Access)>,
    /// Whether all of it must be committed: a node is known to touch all, or is a kernel that was
    /// recorded on a tensor with no holes, and so may.
    pub(crate) is_all_touched: bool,
    pub(crate) alignment: usize,
    /// The [name](crate::Tensor::name) of the tensor that it was recorded or last bound through.
    pub(crate) name: StorageId,
    /// Whether it is a table: an array of pointers, or the list of a block copy.
    pub(crate) is_table: bool,
    /// The nodes with a table that points to it, in order.
    pub(crate) in_tables_of: Vec<u32>,
    /// Whether it has been moved within a larger view that stayed put.
    pub(crate) has_slid: bool,
    /// A node that finds it by an address which the runtime cannot change.
    pub(crate) fixed_by: Option<u32>,
    /// In order, once for each use.
    pub(crate) nodes: SmallVec<[u32; 4]>,
}

impl View {
    pub(crate) fn bytes(&self) -> Range<usize> {
        self.at.offset..self.at.offset + self.len
    }

    /// What is done to all of its `storage`, as an index into [`Bound::whole_views`].
    fn whole_touch(&self, storage: &SharedStorage) -> usize {
        (if self.len == storage.len { self.by_kernels.max(self.by_copies) } else { Touch::None })
            as usize
    }
}

/// A storage that the graph holds.
pub(crate) struct Bound {
    pub(crate) storage: SharedStorage,
    views: ViewIndex,
    input_views: usize,
    written_views: usize,
    /// For each [`Touch`], how many views do that to all of the storage.
    whole_views: [usize; 3],
    /// A replay works them out, and a move of a view or a new list of blocks drops them.
    pub(super) footprints: OnceLock<Box<Footprints>>,
}

impl Bound {
    pub(crate) fn views(&self) -> impl Iterator<Item = ViewId> {
        self.views.iter()
    }

    pub(crate) fn views_by_offset(&self) -> impl Iterator<Item = ViewId> {
        self.views.by_offset()
    }

    /// Every view that shares a byte with one of `ranges`, and perhaps some nearby, once each. The
    /// ranges are in the order of their starts.
    pub(crate) fn near(
        &self,
        ranges: impl Iterator<Item = Range<usize>> + Clone,
    ) -> impl Iterator<Item = ViewId> {
        self.views.near(ranges)
    }

    /// Whether it has a view that is written, and another view.
    pub(crate) fn can_conflict(&self) -> bool {
        self.is_written() && self.views.len() > 1
    }

    pub(crate) fn is_written(&self) -> bool {
        self.written_views > 0
    }

    #[inline]
    pub(super) fn access(&self) -> Access {
        match (self.input_views > 0, self.is_written()) {
            (true, true) => Access::ReadWrite,
            (false, true) => Access::Write,
            (_, false) => Access::Read,
        }
    }

    /// Whether its [`access`](Self::access) is done to all of the storage.
    #[inline]
    pub(super) fn is_used_whole(&self) -> bool {
        self.whole_views[if self.is_written() { Touch::Write } else { Touch::Read } as usize] > 0
    }

    #[inline]
    pub(super) fn only_view(&self) -> Option<ViewId> {
        (self.views.len() == 1).then(|| self.views().next())?
    }
}

#[derive(Default)]
pub(crate) struct Bindings {
    pub(crate) views: Vec<View>,
    bound: FxHashMap<StorageId, Bound>,
    /// The views that have a [`copy`](View::copy).
    pub(crate) copied: Vec<ViewId>,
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
    pub(crate) fn bound(&self, home: Home) -> Option<&Bound> {
        match home {
            Home::Storage(storage) => self.bound.get(&storage),
            Home::Scratch => None,
        }
    }

    pub(crate) fn all_bound(&self) -> impl Iterator<Item = &Bound> + Clone {
        self.bound.values()
    }

    /// Notes that a node now copies other rows of this view.
    pub(crate) fn outdate_footprints(&mut self, id: ViewId) {
        if let Home::Storage(key) = self[id].at.home {
            self.bound.entry(key).and_modify(|bound| _ = bound.footprints.take());
        }
    }

    /// Puts a view that is nowhere, or was just [detached](Self::detach), into `storage`.
    pub(crate) fn attach(&mut self, id: ViewId, storage: &SharedStorage, offset: usize) {
        let view = &mut self.views[id.0 as usize];
        view.at = Position { home: Home::Storage(storage.id()), offset };
        let bound = self.bound.entry(storage.id()).or_insert_with(|| Bound {
            storage: storage.clone(),
            views: ViewIndex::default(),
            input_views: 0,
            written_views: 0,
            whole_views: [0; 3],
            footprints: OnceLock::new(),
        });
        bound.footprints.take();
        bound.whole_views[view.whole_touch(storage)] += 1;
        bound.views.insert(id, view.bytes());
        bound.input_views += usize::from(view.reads_input);
        bound.written_views += usize::from(view.written);
    }

    /// Takes a view out of its storage, and returns that.
    pub(crate) fn detach(&mut self, id: ViewId) -> Option<SharedStorage> {
        let view = &self.views[id.0 as usize];
        let Home::Storage(key) = view.at.home else { return None };
        let bound = self.bound.get_mut(&key)?;
        bound.footprints.take();
        bound.whole_views[view.whole_touch(&bound.storage)] -= 1;
        bound.views.remove(id, view.bytes());
        bound.input_views -= usize::from(view.reads_input);
        bound.written_views -= usize::from(view.written);
        if bound.views.len() == 0 {
            return self.bound.remove(&key).map(|bound| bound.storage);
        }
        Some(bound.storage.clone())
    }

    /// The views that share a byte with `bytes` of `home`.
    pub(crate) fn overlapping(
        &self,
        home: Home,
        bytes: Range<usize>,
    ) -> impl Iterator<Item = ViewId> {
        let start = bytes.start;
        let near = self.bound(home).map(|bound| bound.near(std::iter::once(bytes)));
        near.into_iter().flatten().filter(move |&id| self[id].bytes().end > start)
    }
}
