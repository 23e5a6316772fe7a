//! What a sync did.

use gangway_core::ByteSize;
use std::fmt;
use std::time::Duration;

/// What a sync did with each variable that it selected. It displays as one line of counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SyncReport {
    /// The parameters that are now on the device, in the order of the selection.
    pub moved: Vec<ReportEntry>,
    /// The variables that were left as they were, and why.
    pub skipped: Vec<(ReportEntry, SkipReason)>,
    /// The repetitive parameters that left the scope.
    pub erased: Vec<ReportEntry>,
    /// The bytes copied to the device. Storage that several names share counts once.
    pub bytes: ByteSize,
    /// How long it all took.
    pub elapsed: Duration,
}

/// One variable in a [`SyncReport`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReportEntry {
    /// Its name.
    pub name: String,
    /// The size of its data, which is zero if it is not a tensor.
    pub size: ByteSize,
}

/// Why a variable was left as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SkipReason {
    /// It was on the device already.
    AlreadyThere,
    /// It is not a tensor.
    NotATensor,
    /// It is repetitive, and such parameters are kept.
    Repetitive,
    /// The target is the host, or the upload was turned off.
    KeptOnHost,
}

impl fmt::Display for SyncReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { moved, skipped, erased, bytes, elapsed } = self;
        let (moved, skipped, erased) = (moved.len(), skipped.len(), erased.len());
        write!(f, "{moved} moved ({bytes} in {elapsed:.1?}), {skipped} skipped, {erased} erased")
    }
}
