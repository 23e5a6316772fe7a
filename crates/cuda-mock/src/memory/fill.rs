//! Memsets.

use super::Address;
use crate::call::Call;
use crate::ffi::exports;
use crate::handle::Handle;
use crate::status::{Result, Status, valid};
use crate::stream::Stream;
use crate::work::Work;
use gangway_core::{DeviceAddress, Pattern};
use gangway_sim::raw::Op;

/// `CUDA_MEMSET_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Fill {
    to: Address,
    pitch: usize,
    value: u32,
    element_size: u32,
    width: usize,
    height: usize,
}

impl Fill {
    fn row_len(self) -> usize {
        self.width.saturating_mul(self.element_size as usize)
    }

    /// A fill of each row, once it has been [checked](Call::check_fill).
    pub(crate) fn rows(self) -> impl Iterator<Item = Op> {
        let pattern = match self.element_size {
            1 => Pattern::U8(self.value as u8),
            2 => Pattern::U16(self.value as u16),
            _ => Pattern::U32(self.value),
        };
        (0..self.height).map(move |row| {
            let to = DeviceAddress::new(self.to + (row * self.pitch) as u64);
            Op::Fill { to, len: self.row_len(), pattern }
        })
    }
}

impl Call {
    pub(crate) fn check_fill(&self, fill: Fill) -> Result {
        let (Fill { to, pitch, height, .. }, size) = (fill, fill.element_size as usize);
        valid(matches!(size, 1 | 2 | 4) && (to as usize).is_multiple_of(size))?;
        valid(fill.width > 0 && height > 0)?;
        valid(height == 1 || pitch >= fill.row_len() && pitch.is_multiple_of(size))?;
        let len = pitch.saturating_mul(height - 1).saturating_add(fill.row_len());
        valid(self.is_known(to, len)?).and_then(|()| self.check_writable(to))
    }

    /// `stream` is `None` for a function that is not asynchronous.
    fn fill<T: Into<u32>>(
        &mut self,
        to: Address,
        value: T,
        width: usize,
        stream: Option<Handle<Stream>>,
    ) -> Result {
        let target = self.stream_for_work(stream.unwrap_or(Handle::NULL))?;
        let (value, element_size) = (value.into(), size_of::<T>() as u32);
        let fill = Fill { to, pitch: 0, value, element_size, width, height: 1 };
        if width == 0 {
            return Ok(());
        } else if self.membership(target)?.is_some() {
            // A real driver looks at a captured range only when its graph is instantiated.
            return self.enqueue(target, Work::Fill(fill));
        }
        self.check_fill(fill)?;
        let memory = self.memory.holding(to).ok_or(Status::INVALID_VALUE)?;
        let is_shared = memory.is_shared_with_host();
        valid(is_shared || memory.gpu == self.gpu_of(self.context_of(target)?)?)?;
        self.enqueue(target, Work::Fill(fill))?;
        match stream {
            None if is_shared => self.wait_for(target),
            None => self.queued_work(target).map(|work| self.await_at_free(to, &work)),
            Some(_) => Ok(()),
        }
    }
}

exports!(
    fn cuMemsetD8_v2(call: &mut Call, to: Address, value: u8, count: usize) -> Result {
        call.fill(to, value, count, None)
    }

    fn cuMemsetD16_v2(call: &mut Call, to: Address, value: u16, count: usize) -> Result {
        call.fill(to, value, count, None)
    }

    fn cuMemsetD32_v2(call: &mut Call, to: Address, value: u32, count: usize) -> Result {
        call.fill(to, value, count, None)
    }

    fn cuMemsetD8Async(
        call: &mut Call,
        to: Address,
        value: u8,
        count: usize,
        on: Handle<Stream>,
    ) -> Result {
        call.fill(to, value, count, Some(on))
    }

    fn cuMemsetD16Async(
        call: &mut Call,
        to: Address,
        value: u16,
        count: usize,
        on: Handle<Stream>,
    ) -> Result {
        call.fill(to, value, count, Some(on))
    }

    fn cuMemsetD32Async(
        call: &mut Call,
        to: Address,
        value: u32,
        count: usize,
        on: Handle<Stream>,
    ) -> Result {
        call.fill(to, value, count, Some(on))
    }
);
