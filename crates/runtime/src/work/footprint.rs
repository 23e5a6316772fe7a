//! The bytes that a replay touches in each storage.

use super::{Bound, Home, Op, Tape, View};
use crate::order::{ByteSet, Extent, Footprint, Use};
use crate::storage::Storage;
use gangway_core::Access;

/// The most that some nodes do to all of a view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Touch {
    #[default]
    None,
    Read,
    Write,
}

/// What a replay does to one storage.
pub(super) struct Footprints {
    all: Footprint,
    /// The part of kernels and foreign work, which a promise can make smaller.
    of_kernels: Footprint,
    of_copies: Footprint,
}

impl Tape {
    /// What one replay does to each storage, scratch aside. The bound ones come first, in order.
    pub(super) fn uses(&self) -> impl Iterator<Item = (&Storage, Use<'_>)> {
        let bindings = &self.bindings;
        let copies = bindings.copied.iter().filter_map(|&id| bindings[id].copy.as_ref());
        let bound = bindings.all_bound().map(|bound| {
            (
                &**bound.storage,
                Use { extent: self.extent(bound), ..bound.storage.used(bound.access()) },
            )
        });
        bound.chain(copies.map(|copy| (&**copy.0, copy.0.used(Access::Write))))
    }

    #[inline]
    fn extent<'a>(&self, bound: &'a Bound) -> Extent<'a> {
        if bound.is_used_whole() {
            return Extent::Whole;
        }
        match bound.only_view().map(|id| &self.bindings[id]) {
            Some(only) if only.row_copies.is_empty() => Extent::of(only.bytes(), bound.storage.len),
            _ => Extent::Scattered(&self.footprints(bound).all),
        }
    }

    /// What a replay does to a storage if its kernels and foreign work leave `spared` alone.
    pub(super) fn footprint_without(&self, bound: &Bound, spared: &ByteSet) -> Footprint {
        let Footprints { of_kernels, of_copies, .. } = self.footprints(bound);
        let copied = self.bindings.copied.iter().map(|&id| &self.bindings[id]);
        let copied = copied.filter(|view| view.at.home == Home::Storage(bound.storage.id()));
        let read = of_copies.read.union(&copied.map(View::bytes).collect());
        Footprint::new(
            spared.gaps_in(&of_kernels.read).union(&read),
            spared.gaps_in(&of_kernels.written).union(&of_copies.written),
        )
    }

    fn footprints<'a>(&self, bound: &'a Bound) -> &'a Footprints {
        bound.footprints.get_or_init(|| {
            let views = || bound.views().map(|id| &self.bindings[id]);
            let by_kernels =
                |touch| views().filter(|it| it.by_kernels == touch).map(View::bytes).collect();
            let by_copies = |touch, access| {
                let mut bytes: Vec<_> =
                    views().filter(|it| it.by_copies == touch).map(View::bytes).collect();
                for view in views() {
                    for &(node, _) in view.row_copies.iter().filter(|it| it.1 == access) {
                        if let Op::CopyRows(copy) = &self.nodes[node as usize].op {
                            bytes.extend_from_slice(&copy.rows.bytes(access, view.at.offset));
                        }
                    }
                }
                ByteSet::from_iter(bytes)
            };
            let of_kernels =
                Footprint { read: by_kernels(Touch::Read), written: by_kernels(Touch::Write) };
            let of_copies = Footprint {
                read: by_copies(Touch::Read, Access::Read),
                written: by_copies(Touch::Write, Access::Write),
            };
            let all = Footprint::new(
                of_kernels.read.union(&of_copies.read),
                of_kernels.written.union(&of_copies.written),
            );
            Box::new(Footprints { all, of_kernels, of_copies })
        })
    }
}
