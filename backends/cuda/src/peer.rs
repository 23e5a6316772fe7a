//! Peer access, and copies from another GPU.

use crate::device::Cuda;
use crate::library::Api;
use crate::sys::{CUstream, optional};
use gangway_core::{DriverError, PeerAccess, Result};
use gangway_gpu::{Driver, Transfer};

const PEER_ACCESS_UNSUPPORTED: i64 = 217;
const PEER_ACCESS_ALREADY_ENABLED: i64 = 704;
const TOO_MANY_PEERS: i64 = 711;

/// Whether the driver has the functions that peer copies need.
pub(crate) fn is_supported(api: &Api) -> bool {
    let found = &api.optional;
    found.cuDeviceCanAccessPeer.is_some()
        && found.cuCtxEnablePeerAccess.is_some()
        && found.cuMemcpyPeerAsync.is_some()
}

/// Access is never turned off again, since other libraries share the primary contexts.
pub(crate) fn enable_access(cuda: &Cuda, peer: &Cuda) -> Result<PeerAccess> {
    let (api, mut can) = (cuda.api, 0);
    let (own, other) = (api.device(cuda.ordinal)?, api.device(peer.ordinal)?);
    // SAFETY: the call writes one integer.
    unsafe { optional!(cuda, api, cuDeviceCanAccessPeer(&raw mut can, own, other)) }?;
    if can == 0 {
        return Ok(PeerAccess::Staged);
    }
    // SAFETY: the peer's context is retained.
    let Err(error) = (unsafe { optional!(cuda, api, cuCtxEnablePeerAccess(peer.context(), 0)) })
    else {
        return Ok(PeerAccess::Direct);
    };
    match error.detail::<DriverError>().map(|failure| failure.code) {
        Some(PEER_ACCESS_ALREADY_ENABLED) => Ok(PeerAccess::Direct),
        Some(PEER_ACCESS_UNSUPPORTED | TOO_MANY_PEERS) => Ok(PeerAccess::Staged),
        _ => Err(error),
    }
}

/// This call names both contexts, which the driver needs for mapped memory that it must stage.
///
/// # Safety
///
/// That of [`Driver::copy_from_peer`].
pub(crate) unsafe fn copy(
    cuda: &Cuda,
    stream: CUstream,
    peer: &Cuda,
    transfer: &Transfer,
) -> Result<()> {
    let (to, from, len) = (transfer.to as u64, transfer.from as u64, transfer.len);
    let (own, other) = (cuda.context(), peer.context());
    // SAFETY: the caller vouches for the stream and for both ranges.
    unsafe { optional!(cuda, cuda.api, cuMemcpyPeerAsync(to, own, from, other, len, stream)) }
}
