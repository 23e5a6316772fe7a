//! Dividing the reading among the ranks. Every rank works out the same division from the same
//! requests, so a change here needs a new version in the ranks' messages.
//!
//! Each file is cut into cells, and each patch at the cells' edges. Within a cell, patches that
//! overlap in the file form one read. That goes to one of the ranks that want a part of it, which
//! is sure to have the file. So bytes that only one rank wants never pass between ranks.

use super::buffers::SMALLEST_SLOT;
use super::files::Key;
use super::patch::Patch;
use super::request::Request;
use crate::Rank;
use crate::transfer::{LONGEST_READ, NEIGHBOURLY_GAP};
use gangway_core::sort;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

/// An element that starts in a cell can end this far past it.
const OVERHANG: usize = size_of::<u64>();
/// A cell of this size is not halved again, however much the ranks make of it.
const SMALLEST_CELL: u64 = 64;
/// Collectives are quickest on lengths that are multiples of this.
const ALIGNMENT: usize = 16;

/// One rank's part in a shared load.
pub(super) struct Schedule {
    pub(super) rounds: Vec<Round>,
    pub(super) slot: usize,
    /// No read is longer.
    pub(super) window: usize,
}

/// In a slot, the parcels that other ranks want are packed from the front, and the reader's own from
/// the back. Only the front is all-gathered.
#[derive(Default)]
pub(super) struct Round {
    /// The bytes that each rank adds to the all-gather. With none, there is no all-gather.
    pub(super) width: usize,
    pub(super) reads: Vec<Read>,
    pub(super) deliveries: Vec<Delivery>,
}

/// Some bytes of one of this rank's files, and what it makes of them.
pub(super) struct Read {
    pub(super) file: usize,
    pub(super) bytes: Range<u64>,
    /// Each with its end of the slot, in the order in which they are packed.
    pub(super) parcels: Vec<(Patch, End)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Front,
    Back,
}

/// A patch of this rank's, with the rank whose slot has it and its offset there.
pub(super) struct Delivery {
    pub(super) patch: Patch,
    pub(super) reader: usize,
    pub(super) at: usize,
}

impl Schedule {
    pub(super) fn new(requests: Vec<Request>, rank: Rank, slot: usize) -> Self {
        // A reader's window holds a cell and its overhang, and direct reads like whole blocks.
        let cell = match (slot / 4).min(LONGEST_READ - OVERHANG) {
            small @ ..SMALLEST_SLOT => small,
            large => large / SMALLEST_SLOT * SMALLEST_SLOT,
        };
        let mut by_file = HashMap::<Key, Vec<Patch>>::new();
        let mut order = Vec::new();
        for request in requests {
            let keys = Vec::from_iter(request.files.keys());
            for patch in request.patches {
                let key = keys[patch.file];
                by_file.entry(key).or_default().push(patch);
            }
            order.extend(keys);
        }
        let mut dealer = Dealer {
            schedule: Self { rounds: Vec::new(), slot, window: cell + OVERHANG },
            own: rank.index(),
            hands: vec![Hand::default(); rank.count()],
            latest: 0,
        };
        for patches in order.iter().filter_map(|key| by_file.remove(key)) {
            dealer.divide(patches, cell as u64);
        }
        dealer.schedule
    }
}

/// What one rank has been dealt so far.
#[derive(Clone, Default)]
struct Hand {
    read: u64,
    /// The round that it is filling, and the bytes at each end of that round's slot.
    round: usize,
    front: usize,
    back: usize,
}

struct Dealer {
    schedule: Schedule,
    own: usize,
    hands: Vec<Hand>,
    /// The rank that got the latest read.
    latest: usize,
}

/// Patches of one file in [order](Patch::compare), with the bytes that they span.
struct Cluster {
    patches: Vec<Patch>,
    bytes: Range<u64>,
}

impl Cluster {
    fn of(patch: Patch) -> Self {
        Self { bytes: patch.start..patch.end(), patches: vec![patch] }
    }

    fn span(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    fn absorb(&mut self, later: &mut Self) {
        self.bytes.end = self.bytes.end.max(later.bytes.end);
        self.patches.append(&mut later.patches);
    }

    /// The patches that are the same bytes travel once, as a parcel.
    fn parcels(&self) -> impl Iterator<Item = &[Patch]> {
        self.patches.chunk_by(|a, b| a.compare(b).is_eq())
    }

    fn packed_len(&self) -> usize {
        self.parcels().fold(0, |sum, parcel| sum.saturating_add(parcel[0].len()))
    }
}

/// Patches by the cell that they start in.
#[derive(Default)]
struct Cells {
    patches: HashMap<u64, Vec<Patch>>,
    order: BinaryHeap<Reverse<u64>>,
}

impl Cells {
    fn push(&mut self, cell: u64, patch: Patch) {
        let patches = self.patches.entry(cell).or_default();
        if patches.is_empty() {
            self.order.push(Reverse(cell));
        }
        patches.push(patch);
    }

    fn pop_first(&mut self) -> Option<(u64, Vec<Patch>)> {
        self.patches.remove_entry(&self.order.pop()?.0)
    }
}

impl Dealer {
    /// Deals out patches of one file, a cell at a time.
    fn divide(&mut self, patches: Vec<Patch>, cell: u64) {
        let mut waiting = Cells::default();
        patches.into_iter().for_each(|it| waiting.push(it.start / cell, it));
        while let Some((index, mut uncut)) = waiting.pop_first() {
            let mut within = Vec::new();
            while let Some(mut patch) = uncut.pop() {
                patch.keep_before((index + 1) * cell, |rest| match rest.start / cell {
                    later if later > index => waiting.push(later, rest),
                    _ => uncut.push(rest),
                });
                within.push(patch);
            }
            for cluster in clusters(within, cell) {
                if cluster.packed_len() <= self.schedule.slot {
                    self.deal(cluster);
                } else if cell > SMALLEST_CELL {
                    self.divide(cluster.patches, cell / 2);
                } else {
                    self.deal_singly(cluster.patches);
                }
            }
        }
    }

    /// For a few bytes that are made into more than a slot, as by a stride of zero.
    fn deal_singly(&mut self, mut patches: Vec<Patch>) {
        while let Some(mut patch) = patches.pop() {
            patch.keep_at_most(self.schedule.slot, |rest| patches.push(rest));
            self.deal(Cluster::of(patch));
        }
    }

    /// The patch of the rank that is to read `cluster`.
    fn choose<'c>(&self, cluster: &'c Cluster) -> &'c Patch {
        // The latest reader has a head start, since a disk is quicker with long runs.
        let head_start = self.schedule.slot as u64 / 2;
        let burden = |patch: &&Patch| {
            let handicap = if patch.rank == self.latest { 0 } else { head_start };
            (self.hands[patch.rank].read + handicap, patch.rank)
        };
        cluster.patches.iter().min_by_key(burden).unwrap_or(&cluster.patches[0])
    }

    /// Gives `cluster`, which fits a slot, to one rank.
    fn deal(&mut self, cluster: Cluster) {
        let &Patch { rank: reader, file, .. } = self.choose(&cluster);
        let (Schedule { rounds, slot, .. }, hand) = (&mut self.schedule, &mut self.hands[reader]);
        self.latest = reader;
        hand.read += cluster.span();
        if hand.front + hand.back + cluster.packed_len() > *slot {
            *hand = Hand { read: hand.read, round: hand.round + 1, front: 0, back: 0 };
        }
        if rounds.len() == hand.round {
            rounds.push(Round::default());
        }
        let (round, mut parcels) = (&mut rounds[hand.round], Vec::new());
        for parcel in cluster.parcels() {
            let len = parcel[0].len();
            let (end, at) = if parcel.iter().all(|patch| patch.rank == reader) {
                hand.back += len;
                (End::Back, *slot - hand.back)
            } else {
                hand.front += len;
                (End::Front, hand.front - len)
            };
            let wanted = parcel.iter().filter(|patch| patch.rank == self.own);
            round.deliveries.extend(wanted.map(|it| Delivery { patch: it.clone(), reader, at }));
            parcels.extend((reader == self.own).then(|| (parcel[0].clone(), end)));
        }
        round.width = round.width.max(hand.front.next_multiple_of(ALIGNMENT).min(*slot));
        if reader == self.own {
            // Most reads have one parcel, and a small budget makes millions of reads.
            parcels.shrink_to_fit();
            round.reads.push(Read { file, bytes: cluster.bytes, parcels });
        }
    }
}

/// Groups the patches of one cell into reads that share no bytes.
fn clusters(mut patches: Vec<Patch>, cell: u64) -> Vec<Cluster> {
    sort::by(&mut patches, Patch::compare);
    let mut clusters = Vec::from_iter(patches.into_iter().map(Cluster::of));
    clusters.dedup_by(|later, earlier| {
        (later.bytes.start < earlier.bytes.end).then(|| earlier.absorb(later)).is_some()
    });
    // Small neighbours are read together, whoever wants them.
    let is_small = |cluster: &Cluster| cluster.span() <= cell / 16;
    let mut follows_small = clusters.first().is_some_and(is_small);
    clusters.dedup_by(|later, earlier| {
        let are_small = std::mem::replace(&mut follows_small, is_small(later)) && is_small(later);
        let is_near = later.bytes.start <= earlier.bytes.end + NEIGHBOURLY_GAP;
        (are_small && is_near).then(|| earlier.absorb(later)).is_some()
    });
    clusters
}
