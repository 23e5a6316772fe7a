//! Managed memory. It never moves here, so advice on where it should be only has to be valid.

use super::mapping::Location;
use super::{Address, Allocation, Kind};
use crate::call::Call;
use crate::ffi::{Out, exports};
use crate::handle::Handle;
use crate::status::{Result, Status, valid};
use crate::stream::{self, Stream};

const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;
const ATTACH_SINGLE: u32 = 4;

impl Call {
    fn managed(&self, start: Address, len: usize) -> Result<&Allocation> {
        let found = self.memory.usable(start, len).filter(|it| matches!(it.kind, Kind::Managed));
        Ok(found.ok_or(Status::INVALID_VALUE)?)
    }

    fn prefetch(&mut self, start: Address, len: usize, stream: Handle<Stream>) -> Result {
        self.managed(start, len).and(valid(len > 0))?;
        self.stream(stream).and_then(|stream| self.refuse_if_captured(stream))
    }
}

exports!(
    fn cuMemAllocManaged(call: &mut Call, start: Out<Address>, len: usize, flags: u32) -> Result {
        valid(len > 0 && matches!(flags, ATTACH_GLOBAL | ATTACH_HOST))?;
        call.allocate_host(start, len, Kind::Managed)
    }

    fn cuStreamAttachMemAsync(
        call: &mut Call,
        stream: Handle<Stream>,
        start: Address,
        len: usize,
        flags: u32,
    ) -> Result {
        let stream = call.stream(stream)?;
        call.refuse_if_captured(stream)?;
        let whole = call.managed(start, len)?;
        valid(whole.start == start && [0, whole.len].contains(&len))?;
        let is_default = call.streams.get(stream)?.kind == stream::Kind::Legacy;
        valid(matches!(
            (flags, is_default),
            (ATTACH_GLOBAL | ATTACH_HOST, _) | (ATTACH_SINGLE, false)
        ))
    }

    fn cuMemPrefetchAsync(
        call: &mut Call,
        start: Address,
        len: usize,
        _device: i32,
        stream: Handle<Stream>,
    ) -> Result {
        call.prefetch(start, len, stream)
    }

    fn cuMemPrefetchAsync_v2(
        call: &mut Call,
        start: Address,
        len: usize,
        _location: Location,
        flags: u32,
        stream: Handle<Stream>,
    ) -> Result {
        valid(flags == 0).and_then(|()| call.prefetch(start, len, stream))
    }
);
