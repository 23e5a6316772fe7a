//! Peer access between GPUs. Copies cross with or without it, and kernels never do.

use crate::call::Call;
use crate::context::Context;
use crate::device::Device;
use crate::ffi::{Out, exports};
use crate::handle::Handle;
use crate::status::{Status, ensure, valid};
use gangway_core::Ordinal;

impl Call {
    /// A GPU is not its own peer.
    pub(crate) fn can_access(&self, gpu: Ordinal, peer: Ordinal) -> bool {
        self.settings.peer_access && gpu != peer
    }
}

exports!(
    fn cuDeviceCanAccessPeer(
        call: &mut Call,
        can: Out<u32>,
        device: Device,
        peer: Device,
    ) -> Result {
        can.set(call.can_access(call.ordinal(device)?, call.ordinal(peer)?).into())
    }

    fn cuCtxEnablePeerAccess(call: &mut Call, peer: Handle<Context>, flags: u32) -> Result {
        let (gpu, other) = (call.gpu_of(call.context()?)?, call.gpu_of(call.living(peer)?)?);
        valid(flags == 0)?;
        ensure(call.can_access(gpu, other), Status::PEER_ACCESS_UNSUPPORTED)?;
        let peers = &mut call.current()?.peers;
        ensure(!peers.contains(&peer), Status::PEER_ACCESS_ALREADY_ENABLED)
            .map(|()| peers.push(peer))
    }

    fn cuCtxDisablePeerAccess(call: &mut Call, peer: Handle<Context>) -> Result {
        call.living(peer)?;
        let peers = &mut call.current()?.peers;
        ensure(peers.contains(&peer), Status::PEER_ACCESS_NOT_ENABLED)?;
        peers.retain(|&other| other != peer);
        Ok(())
    }
);
