//! What the ranks of one group find each other by.

use crate::library::{Api, RawId};
use gangway::{Error, ErrorKind, Result};
use std::fmt;

/// NCCL's `ncclUniqueId`. One rank generates it, and all [join](crate::NcclGroup::join) with it.
///
/// Its bytes are NCCL's own, so it can come from any other program that uses NCCL. It serves one
/// group, and only while the process that generated it runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UniqueId(pub(crate) RawId);

impl UniqueId {
    /// Makes an id. NCCL listens for the ranks on the interface that `NCCL_SOCKET_IFNAME` names.
    pub fn generate() -> Result<Self> {
        let (api, mut id) = (Api::get()?, RawId([0; _]));
        // SAFETY: the call writes one id.
        api.check("ncclGetUniqueId", unsafe { (api.ncclGetUniqueId)(&raw mut id) })?;
        Ok(Self(id))
    }

    /// The id that another rank sent. It fails unless there are 128 bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        bytes.try_into().map(|bytes| Self(RawId(bytes))).map_err(|_| {
            let (right, len) = (size_of::<RawId>(), bytes.len());
            let message = format!("an NCCL id has {right} bytes, and this has {len}");
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }

    /// What to send to the other ranks.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.0
    }
}

/// Leaves the bytes out, since whoever has them can join the group.
impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UniqueId").finish_non_exhaustive()
    }
}
