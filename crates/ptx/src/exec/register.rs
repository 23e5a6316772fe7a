//! A register of a warp, with what the checks know about each lane's value.

use crate::alu::{Alu, Derivation, Flow};
use crate::lanes::{ALL, Lanes, Mask, blend, each, first, has};
use crate::program::Pc;

/// Which view or variable a pointer was derived from.
pub(super) type Tag = u8;
pub(super) const UNTAGGED: Tag = 0;
/// Derived from several pointers, or in a way that may lead anywhere.
pub(super) const MIXED: Tag = Tag::MAX;

/// Where an undefined value came from.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Origin {
    /// The load, the asynchronous copy or the shuffle.
    pub(super) pc: Pc,
    pub(super) thread: u16,
    pub(super) size: u8,
    /// Whether the value is more than a copy, so that storing it to global memory is a use.
    pub(super) is_computed: bool,
    pub(super) address: u64,
    /// The region or the variable at that address.
    pub(super) owner: u32,
}

/// The undefined bits of one value.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Taint {
    pub(super) bits: u64,
    pub(super) origin: Origin,
}

impl Taint {
    /// The taint of something that is computed from this value.
    pub(super) fn spread(self, bits: u64) -> Self {
        Self { bits, origin: Origin { is_computed: true, ..self.origin } }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Register {
    pub(super) values: Lanes,
    /// All `UNTAGGED` unless `has_tags`.
    pub(super) tags: [Tag; 32],
    pub(super) has_tags: bool,
    /// The lanes whose entries in `taints` hold.
    pub(super) tainted: Mask,
    taints: Option<Box<[Taint; 32]>>,
}

/// The memory that a register's taints take once it has had any.
pub(super) const TAINT_BYTES: usize = size_of::<[Taint; 32]>();

impl Register {
    pub(crate) fn splat(value: u64) -> Self {
        Self { values: [value; 32], ..Self::default() }
    }

    /// Gives the lanes of `mask` values that are defined and are no pointers.
    #[inline]
    pub(super) fn set(&mut self, values: &Lanes, mask: Mask) {
        blend(&mut self.values, values, mask);
        self.tainted &= !mask;
        if self.has_tags {
            blend(&mut self.tags, &[UNTAGGED; 32], mask);
            self.has_tags = mask != ALL && self.tags != [UNTAGGED; 32];
        }
    }

    #[inline]
    pub(super) fn set_tags(&mut self, tags: &[Tag; 32], mask: Mask) {
        blend(&mut self.tags, tags, mask);
        self.has_tags = self.tags != [UNTAGGED; 32];
    }

    /// Copies the values and the taints of `from`.
    pub(super) fn assign(&mut self, from: &Self, mask: Mask) {
        self.set(&from.values, mask);
        for lane in each(from.tainted & mask) {
            self.set_taint(lane, from.taint(lane, u64::MAX));
        }
    }

    /// The lane's taint, if any of `bits` is undefined.
    #[inline]
    pub(super) fn taint(&self, lane: usize, bits: u64) -> Option<Taint> {
        let taint = self.taints.as_ref().filter(|_| has(self.tainted, lane))?[lane];
        Some(Taint { bits: taint.bits & bits, ..taint }).filter(|taint| taint.bits != 0)
    }

    /// The first lane of `mask` in which any of `bits` is undefined.
    #[inline]
    pub(super) fn first_taint(&self, mask: Mask, bits: u64) -> Option<(usize, Taint)> {
        each(self.tainted & mask).find_map(|lane| Some((lane, self.taint(lane, bits)?)))
    }

    pub(super) fn set_taint(&mut self, lane: usize, taint: Option<Taint>) {
        if let Some(taint) = taint {
            self.taints.get_or_insert_default()[lane] = taint;
            self.tainted |= 1 << lane;
        }
    }

    /// The lanes in which a predicate is true.
    #[inline]
    pub(super) fn truths(&self) -> Mask {
        self.values.iter().rev().fold(0, |mask, value| mask << 1 | (value & 1) as Mask)
    }

    /// The lower word of the first lane of `mask`, for operands that all lanes agree on.
    pub(super) fn uniform(&self, mask: Mask) -> u32 {
        self.values[first(mask)] as u32
    }
}

/// The tags of a result, given that some operand has tags.
#[inline]
pub(super) fn derive(derivation: Derivation, operands: [&Register; 4]) -> [Tag; 32] {
    #[inline]
    fn map(operands: [&Register; 4], rule: impl Fn([Tag; 4]) -> Tag) -> [Tag; 32] {
        std::array::from_fn(|lane| rule(operands.map(|operand| operand.tags[lane])))
    }
    let mixed_if = |is: bool| if is { MIXED } else { UNTAGGED };
    match derivation {
        Derivation::Same => operands[0].tags,
        Derivation::Sum => map(operands, |[a, b, ..]| a | b | mixed_if(a.min(b) != UNTAGGED)),
        // The distance between two pointers into one view is a plain number.
        Derivation::Difference => {
            map(
                operands,
                |[a, b, ..]| {
                    if a == b && a != MIXED { UNTAGGED } else { a | mixed_if(b != UNTAGGED) }
                },
            )
        }
        Derivation::Addend => map(operands, |[a, b, c, _]| c | mixed_if(a | b != UNTAGGED)),
        Derivation::Choice => std::array::from_fn(|lane| {
            operands[usize::from(operands[2].values[lane] & 1 == 0)].tags[lane]
        }),
        Derivation::Other => map(operands, |[a, b, c, d]| mixed_if(a | b | c | d != UNTAGGED)),
    }
}

/// The taint of each lane of a result, given the lanes in which some operand is tainted.
#[cold]
pub(super) fn propagate(alu: &Alu, operands: [&Register; 4], lanes: Mask) -> [Option<Taint>; 32] {
    let taint = |index: usize, lane| operands[index].taint(lane, alu.operands.get(index)?.mask());
    let copied = if let Flow::Copy(count) | Flow::Shift(count) = alu.flow { count } else { 0 };
    // A copy is monotone in each bit. So a bit of the result is undefined exactly if it changes
    // when the undefined bits of the operands go from all zeros to all ones.
    let extreme = |fill: u64| {
        let filled: [Lanes; 4] = std::array::from_fn(|index| {
            let mut values = operands[index].values;
            for lane in each(lanes & operands[index].tainted) {
                let bits = taint(index, lane).map_or(0, |taint| taint.bits);
                values[lane] = values[lane] & !bits | fill & bits;
            }
            values
        });
        let mut result = [0; 32];
        (alu.eval)(filled.each_ref(), lanes, &mut result);
        result
    };
    let extremes = (copied > 0).then(|| (extreme(0), extreme(u64::MAX)));
    let mut results = [None; 32];
    for lane in each(lanes) {
        let taints = [0, 1, 2, 3].map(|index| taint(index, lane));
        let bits = taints.map(|taint| taint.map_or(0, |taint| taint.bits));
        let halves = |low: u64, high: u64| low.min(1) * 0xffff + high.min(1) * 0xffff_0000;
        let any = bits.iter().fold(0, |all, bits| all | bits);
        let spoilt = match alu.flow {
            Flow::Halves => halves(any & 0xffff, any >> 16),
            Flow::Narrow => halves(bits[1], bits[0]),
            _ => u64::MAX,
        };
        let computed = taints[copied..].iter().flatten().next().map(|taint| taint.spread(spoilt));
        results[lane] = computed.or_else(|| {
            let (zeros, ones) = extremes.as_ref()?;
            let skipped = alu.derivation == Derivation::Choice && operands[2].values[lane] & 1 == 0;
            let mut origin = taints[usize::from(skipped)..].iter().flatten().next()?.origin;
            origin.is_computed |=
                matches!(alu.flow, Flow::Shift(by) if !operands[by].values[lane].is_multiple_of(8));
            Some(Taint { bits: zeros[lane] ^ ones[lane], origin }).filter(|taint| taint.bits != 0)
        });
    }
    results
}
