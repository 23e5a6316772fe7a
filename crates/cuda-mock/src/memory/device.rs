//! Plain device memory.

use super::{Address, Kind};
use crate::call::Call;
use crate::ffi::{Out, exports};
use crate::status::{Status, valid};

exports!(
    fn cuMemAlloc_v2(call: &mut Call, start: Out<Address>, len: usize) -> Result {
        let context = call.context()?;
        call.refuse_during_capture()?;
        start.check().and(valid(len > 0))?;
        start.set(call.allocate(context, len, Kind::Device)?)
    }

    fn cuMemFree_v2(call: &mut Call, start: Address) -> Result {
        if start == 0 {
            return Ok(());
        }
        call.refuse_during_capture()?;
        match call.allocation(start)?.kind.clone() {
            Kind::Device | Kind::StreamOrdered | Kind::Managed => call.free(start),
            Kind::OfGraph(memory) => call.release_now(memory),
            _ => Err(Status::INVALID_VALUE.into()),
        }
    }

    fn cuMemGetInfo_v2(call: &mut Call, free: Out<usize>, total: Out<usize>) -> Result {
        let gpu = call.gpu_of(call.context()?)?;
        free.set_if_wanted(call.total_memory() - call.gpu(gpu).used_bytes);
        total.set_if_wanted(call.total_memory());
        Ok(())
    }
);
