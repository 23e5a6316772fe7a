//! Copies, and when the host waits for one.

use super::host::on_host;
use super::transfer::{Copy2d, End, Transfer, any, device, row};
use super::{Address, Allocation};
use crate::call::Call;
use crate::context::Context;
use crate::ffi::{In, exports};
use crate::handle::Handle;
use crate::status::{Result, unsupported, valid};
use crate::stream::{Kind, Stream};
use crate::work::Work;
use gangway_core::DeviceAddress;
use gangway_sim::raw::{Mark, Op, Side};

/// Where a process can have memory of its own.
const HOST_ADDRESSES: std::ops::Range<Address> = 4096..1 << 56;
const LARGEST_PITCH: usize = i32::MAX as usize;
/// Each row is a piece of work by itself.
const MOST_ROWS: usize = 1 << 24;

impl Call {
    fn side(&self, end: End, start: Address, len: usize) -> Result<Side> {
        if self.is_known(start, len)? {
            return Ok(Side::Known(DeviceAddress::new(start)));
        }
        valid(!end.must_be_known && self.memory.holding(start).is_none())?;
        valid(
            [start, start.saturating_add(len as u64)].iter().all(|it| HOST_ADDRESSES.contains(it)),
        )?;
        Ok(Side::Pageable(on_host(start)))
    }

    /// A copy of each row, which uses pageable memory when it runs.
    pub(crate) fn rows(&self, Transfer { to, from, size }: Transfer) -> Result<Vec<Op>> {
        let [len, height, depth] = size;
        if size.contains(&0) {
            return Ok(Vec::new());
        } else if height.saturating_mul(depth) > MOST_ROWS {
            return Err(unsupported(&format!("a copy of more than {MOST_ROWS} rows")));
        }
        for End { pitches: [across, down], .. } in [to, from] {
            valid(height == 1 || (len..=LARGEST_PITCH).contains(&across))?;
            valid(depth == 1 || down >= across.saturating_mul(height))?;
        }
        self.check_writable(to.row(0, 0))?;
        let copy = |index| {
            let side = |end: End| self.side(end, end.row(index % height, index / height), len);
            Ok(Op::Copy { to: side(to)?, from: side(from)?, len })
        };
        (0..height * depth).map(copy).collect()
    }

    /// The driver follows a range from one mapping into the next only in a current context.
    fn spans_mappings(&self, row: &Op) -> bool {
        let &Op::Copy { to, from, len } = row else { return false };
        [to, from].into_iter().any(|side| {
            let Side::Known(start) = side else { return false };
            self.memory.holding(start.get()).is_some_and(|it| it.end() < start.get() + len as u64)
        })
    }

    /// Whether CUDA's documentation says that the host waits for such a copy.
    fn is_awaited(&self, to: Side, from: Side, is_async: bool) -> bool {
        let counts =
            if is_async { Allocation::is_on_host } else { Allocation::is_shared_with_host };
        let is_pinned =
            |address: DeviceAddress| self.memory.holding(address.get()).is_some_and(counts);
        match (to, from) {
            (Side::Known(to), Side::Known(from)) if is_async => is_pinned(to) && is_pinned(from),
            (Side::Known(to), Side::Known(from)) => is_pinned(to) || is_pinned(from),
            // An upload of pageable memory only has to be staged.
            (Side::Known(to), _) => is_pinned(to),
            _ => true,
        }
    }

    /// All the work of the two GPUs and of the current context, if a copy is between the device memory
    /// of two contexts. On the default stream, such a copy runs beside none of their work.
    fn work_of_peers(&self, ends: [Address; 2]) -> Result<Option<Mark>> {
        let owner = |end| self.memory.holding(end).filter(|it| !it.is_shared_with_host());
        let [Some(to), Some(from)] = ends.map(owner) else { return Ok(None) };
        if to.gpu == from.gpu && to.context.zip(from.context).is_none_or(|(a, b)| a == b) {
            return Ok(None);
        }
        let mut work = self.all_work(self.context()?)?;
        for context in self.contexts.find(|it| [to.gpu, from.gpu].contains(&it.gpu)) {
            work.join(&self.all_work(context)?);
        }
        Ok(Some(work))
    }

    /// `stream` is `None` for a function that is not asynchronous.
    fn copy(&mut self, transfer: Transfer, stream: Option<Handle<Stream>>) -> Result {
        let target = self.stream_for_work(stream.unwrap_or(Handle::NULL))?;
        let mut rows = self.rows(transfer)?;
        valid(self.context().is_ok() || !rows.iter().any(|row| self.spans_mappings(row)))?;
        if rows.is_empty() {
            return Ok(());
        } else if self.membership(target)?.is_some() {
            return self.enqueue(target, Work::Copy(transfer, rows.into()));
        }
        let (mut waits_before, mut waits_after) = (false, false);
        for row in &mut rows {
            let Op::Copy { to, from, .. } = row else { continue };
            if self.is_awaited(*to, *from, stream.is_some()) {
                waits_after = true;
            } else if let Side::Pageable(start) = *from {
                (*from, waits_before) = (Side::Staged(start), stream.is_none());
            }
        }
        let ends = [transfer.to, transfer.from].map(|end| end.row(0, 0));
        if self.streams.get(target)?.kind == Kind::Legacy
            && let Some(work) = self.work_of_peers(ends)?
        {
            self.system.wait(self.queue(target)?, &work);
            waits_after = true;
        }
        if waits_before {
            self.wait_for(target)?;
        }
        self.enqueue(target, Work::Copy(transfer, rows.into()))?;
        if waits_after {
            self.wait_for(target)?;
        } else if stream.is_none() {
            let work = self.queued_work(target)?;
            ends.into_iter().for_each(|end| self.await_at_free(end, &work));
        }
        Ok(())
    }
}

exports!(
    fn cuMemcpy(call: &mut Call, to: Address, from: Address, len: usize) -> Result {
        call.copy(row(any(to), any(from), len), None)
    }

    fn cuMemcpyHtoD_v2(call: &mut Call, to: Address, from: Address, len: usize) -> Result {
        call.copy(row(device(to), any(from), len), None)
    }

    fn cuMemcpyDtoH_v2(call: &mut Call, to: Address, from: Address, len: usize) -> Result {
        call.copy(row(any(to), device(from), len), None)
    }

    fn cuMemcpyDtoD_v2(call: &mut Call, to: Address, from: Address, len: usize) -> Result {
        call.copy(row(device(to), device(from), len), None)
    }

    fn cuMemcpy2D_v2(call: &mut Call, copy: In<Copy2d>) -> Result {
        call.copy(copy.get()?.transfer()?, None)
    }

    fn cuMemcpy2DUnaligned_v2(call: &mut Call, copy: In<Copy2d>) -> Result {
        call.copy(copy.get()?.transfer()?, None)
    }

    fn cuMemcpyPeer(
        call: &mut Call,
        to: Address,
        to_context: Handle<Context>,
        from: Address,
        from_context: Handle<Context>,
        len: usize,
    ) -> Result {
        call.living(to_context).and(call.living(from_context))?;
        call.copy(row(device(to), device(from), len), None)
    }

    fn cuMemcpyAsync(
        call: &mut Call,
        to: Address,
        from: Address,
        len: usize,
        on: Handle<Stream>,
    ) -> Result {
        call.copy(row(any(to), any(from), len), Some(on))
    }

    fn cuMemcpyHtoDAsync_v2(
        call: &mut Call,
        to: Address,
        from: Address,
        len: usize,
        on: Handle<Stream>,
    ) -> Result {
        call.copy(row(device(to), any(from), len), Some(on))
    }

    fn cuMemcpyDtoHAsync_v2(
        call: &mut Call,
        to: Address,
        from: Address,
        len: usize,
        on: Handle<Stream>,
    ) -> Result {
        call.copy(row(any(to), device(from), len), Some(on))
    }

    fn cuMemcpyDtoDAsync_v2(
        call: &mut Call,
        to: Address,
        from: Address,
        len: usize,
        on: Handle<Stream>,
    ) -> Result {
        call.copy(row(device(to), device(from), len), Some(on))
    }

    fn cuMemcpy2DAsync_v2(call: &mut Call, copy: In<Copy2d>, on: Handle<Stream>) -> Result {
        call.copy(copy.get()?.transfer()?, Some(on))
    }

    fn cuMemcpyPeerAsync(
        call: &mut Call,
        to: Address,
        to_context: Handle<Context>,
        from: Address,
        from_context: Handle<Context>,
        len: usize,
        on: Handle<Stream>,
    ) -> Result {
        call.living(to_context).and(call.living(from_context))?;
        call.copy(row(device(to), device(from), len), Some(on))
    }
);
