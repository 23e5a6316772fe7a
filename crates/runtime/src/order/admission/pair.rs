//! Taking memory of two contexts at once, for a copy between them.

use super::{Lease, Use, User};
use crate::order::{StreamIndex, Tracker, VectorClock};
use gangway_core::Result;

/// One end of the copy.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub(crate) tracker: &'a Tracker,
    pub(crate) used: Use<'a>,
    /// The stream that the use counts as being on, if it has just one.
    pub(crate) stream: Option<StreamIndex>,
}

/// A lease whose holder has yet to wait for the `conflicts`, on the host or on a stream.
pub(crate) struct Claim<'a> {
    pub(crate) lease: Lease<'a>,
    pub(crate) conflicts: VectorClock,
}

impl<'a> Claim<'a> {
    /// Claims both ends. It never waits for one while it holds the other, because whoever has the
    /// one can be waiting for the other: a copy in the opposite direction, or an upload's source.
    pub(crate) fn both(ends: [Wanted<'a>; 2]) -> Result<[Self; 2]> {
        // Opposite copies start at the same end, so the second waits there and takes nothing.
        let mut first = usize::from(std::ptr::from_ref(ends[1].tracker) < ends[0].tracker);
        loop {
            let held = Self::in_turn(ends[first])?;
            match Self::at_once(ends[1 - first])? {
                Some(other) if first == 0 => return Ok([held, other]),
                Some(other) => return Ok([other, held]),
                None => first = 1 - first,
            }
        }
    }

    fn in_turn(Wanted { tracker, used, stream }: Wanted<'a>) -> Result<Self> {
        let (lease, conflicts) =
            tracker.claim_for(stream.map_or(User::Host, User::Stream), &[used])?;
        Ok(Self { lease, conflicts })
    }

    /// `None` if it would have to wait.
    fn at_once(Wanted { tracker, used, stream }: Wanted<'a>) -> Result<Option<Self>> {
        let (mut lease, mut conflicts) = (Lease::empty(tracker), VectorClock::default());
        let mut usage = used.usage.lock();
        if usage.check(used.access, used.extent, stream, None)?.is_some() {
            return Ok(None);
        }
        lease.holds.add(used, &mut usage);
        let is_complete = |point| tracker.is_complete(point);
        usage.find_conflicts(used.access, &used.extent, is_complete, |point| conflicts.add(point));
        Ok(Some(Self { lease, conflicts }))
    }
}
