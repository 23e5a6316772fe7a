//! Who is using one storage: queued work, the host, and captures in progress.

use super::{Point, Points, StreamIndex};
use crate::refuse;
use gangway_core::{Access, Result};

#[derive(Default)]
pub(crate) struct Usage {
    writes: Points,
    /// Reads since the last write. Each of them was ordered after it.
    reads: Points,
    /// Leases: guards on host memory, or staged transfers on device memory.
    leased_reads: usize,
    leased_write: bool,
    /// Other libraries' rights to queue work on it, each on one stream.
    pub(super) loans: Vec<(StreamIndex, Access)>,
    /// It was made in a capture, and nothing has written it yet.
    pub(crate) unwritten: bool,
    /// The driver failed to end a host access or a registration, so its bytes cannot be trusted.
    pub(crate) stuck: bool,
    /// How many captures in progress use it, and how many of them write it.
    pub(crate) capturing_uses: u32,
    pub(crate) capturing_writes: u32,
}

impl Usage {
    /// The work that must come before an `access`.
    #[inline]
    pub(crate) fn conflicts(&self, access: Access) -> &Points {
        if access.writes() && !self.reads.is_empty() { &self.reads } else { &self.writes }
    }

    /// All the work that may still use the storage, which is then forgotten.
    #[inline]
    pub(crate) fn take_unfinished(&mut self) -> Points {
        std::mem::take(if self.reads.is_empty() { &mut self.writes } else { &mut self.reads })
    }

    /// Notes work that was ordered after its [`conflicts`](Self::conflicts).
    #[inline]
    pub(crate) fn add(&mut self, access: Access, point: Point) {
        if access.writes() {
            self.reads.clear();
            self.writes.clear();
        }
        self.add_beside(access, point);
    }

    #[inline]
    fn add_beside(&mut self, access: Access, point: Point) {
        if access.writes() {
            self.reads.clear();
            self.writes.add(point);
            self.unwritten = false;
        } else {
            self.reads.add(point);
        }
    }

    /// Notes work that may be unordered with what was noted before, which is therefore kept.
    pub(crate) fn add_unordered(&mut self, access: Access, point: Point) {
        match access.writes() {
            true => self.writes.extend(self.reads.iter()),
            false => self.reads.extend(self.writes.iter()),
        }
        self.add_beside(access, point);
    }

    /// Fails if an `access` on `stream`, or by the host, could race with a borrower's work.
    #[inline]
    pub(crate) fn check_loans(&self, access: Access, stream: Option<StreamIndex>) -> Result<()> {
        let conflicts =
            |&(on, lent): &(_, Access)| Some(on) != stream && (access.writes() || lent.writes());
        if self.loans.iter().any(conflicts) {
            refuse!(
                InUse,
                "this tensor's storage is lent out: use the loan's stream, or end the loan"
            );
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn is_leased_against(&self, access: Access) -> bool {
        self.leased_write || (access.writes() && self.leased_reads > 0)
    }

    pub(crate) fn lease(&mut self, access: Access) {
        if access.writes() {
            self.leased_write = true;
            self.unwritten = false;
        } else {
            self.leased_reads += 1;
        }
    }

    pub(crate) fn end_lease(&mut self, access: Access) {
        if access.writes() {
            self.leased_write = false;
        } else {
            self.leased_reads -= 1;
        }
    }

    /// Fails if `access` would find other contents than the program has put there.
    #[inline]
    pub(crate) fn check_contents(&self, access: Access) -> Result<()> {
        if self.stuck {
            refuse!(
                Driver,
                "the driver failed to hand this tensor between the host and the device"
            );
        }
        if access.reads() && self.capturing_writes > 0 {
            refuse!(NotYetWritten, "a capture in progress writes this tensor, and has run nothing");
        }
        if access.reads() && self.unwritten {
            refuse!(NotYetWritten, "this tensor was made in a capture that has not been replayed");
        }
        Ok(())
    }
}
