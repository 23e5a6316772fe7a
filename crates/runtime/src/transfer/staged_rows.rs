//! Copies of rows that have an end which the device cannot reach.

use super::peer::PeerCopy;
use super::slices::SMALL_UPLOAD;
use crate::context::{Context, Effect};
use crate::order::{Extent, Footprint};
use crate::pool::{PoolKind, Reuse};
use crate::storage::Backing;
use crate::stream::Stream;
use crate::tensor::{Tensor, zeroed_vec};
use crate::work::{Pair, Rows};
use gangway_core::{Access, DType, Origin, Result};
use std::ops::Range;

impl Stream {
    /// Packs the rows into host memory and unpacks them, a few at a time. They were checked.
    pub(super) fn copy_rows_staged(
        &self,
        call: &str,
        ends: Pair<&Tensor>,
        rows: Rows,
        origin: Origin,
    ) -> Result<()> {
        let Pair { to, from } = ends;
        self.context().check(call, Effect::RunsEagerly)?;
        self.0.check_not_from_a_body(call, &[(to, Access::Write), (from, Access::Read)])?;
        if let Some(context) = to.context().filter(|&context| from.context() == Some(context)) {
            return context.stream()?.copy_rows_direct(ends, rows, origin);
        }
        if let Some(copy) = PeerCopy::of(self, ends)? {
            return copy.queue(call, Some(&rows), origin);
        }
        from.check_may_block(call)?;
        let is_large = rows.len > SMALL_UPLOAD;
        let end = |access| -> Result<_> {
            let tensor = ends.end(access);
            let stream = tensor.context().filter(|_| !tensor.storage().is_host() && !is_large);
            let stream = stream.map(|context| self.or_one_of(context)).transpose()?;
            let footprint = Footprint::of(rows.bytes(access, tensor.offset), access);
            tensor.check_not_refused(access, Extent::Scattered(&footprint), stream.as_ref())?;
            rows.check_committed(access, tensor.storage(), tensor.offset)?;
            Ok(End { tensor, stream, rows: &rows, origin })
        };
        let (target, source) = (end(Access::Write)?, end(Access::Read)?);
        if is_large {
            return (0..rows.count()).try_for_each(|row| {
                self.copy_staged(
                    &target.row(row, Access::Write),
                    &source.row(row, Access::Read),
                    origin,
                )
            });
        }
        let at_once = (SMALL_UPLOAD / rows.len).min(rows.count());
        let mut relay = zeroed_vec(at_once * rows.len)?;
        (0..rows.count()).step_by(at_once).try_for_each(|first| {
            let some = first..rows.count().min(first + at_once);
            let relay = &mut relay[..some.len() * rows.len];
            source.pack(some.clone(), relay)?;
            target.unpack(some, relay)
        })
    }

    /// This stream if it is of `context`, and else a new one.
    pub(super) fn or_one_of(&self, context: &Context) -> Result<Self> {
        if context == self.context() { Ok(self.clone()) } else { context.stream() }
    }
}

impl Tensor {
    /// Fails if `stream`, or else the host, would now be refused this use of its storage. A call
    /// that copies in several steps asks first, so that a refusal leaves nothing copied.
    pub(super) fn check_not_refused(
        &self,
        access: Access,
        extent: Extent<'_>,
        stream: Option<&Stream>,
    ) -> Result<()> {
        self.context().map_or(Ok(()), |context| context.check("copy", Effect::Other))?;
        self.storage().check_writable(access)?;
        if let Backing::User(memory) = &self.storage().backing {
            extent.try_for_each(|bytes| memory.check_not_lent(bytes))?;
        }
        let stream = stream.map(|stream| stream.0.index);
        self.storage().usage.lock().check(access, extent, stream, None).map(drop)
    }
}

struct End<'a> {
    tensor: &'a Tensor,
    /// The stream that reaches it, unless the host does.
    stream: Option<Stream>,
    rows: &'a Rows,
    origin: Origin,
}

impl End<'_> {
    fn row(&self, row: usize, access: Access) -> Tensor {
        let start = self.rows.offsets(row).end(access);
        self.tensor.byte_view(start..start + self.rows.len)
    }

    fn pinned(&self, stream: &Stream, len: usize) -> Result<Tensor> {
        stream.context().allocate(
            PoolKind::PINNED,
            [len].into(),
            DType::U8,
            Reuse::Idle,
            self.origin,
        )
    }

    fn pack(&self, some: Range<usize>, out: &mut [u8]) -> Result<()> {
        let Some(stream) = &self.stream else {
            let mut rows = some.zip(out.chunks_mut(self.rows.len));
            return rows.try_for_each(|(row, out)| {
                self.row(row, Access::Read).read_into(out, self.origin)
            });
        };
        let (pinned, rows) =
            (self.pinned(stream, out.len())?, self.rows.packed(some, Access::Write)?);
        stream.copy_rows_direct(Pair { to: &pinned, from: self.tensor }, rows, self.origin)?;
        pinned.read_into(out, self.origin)
    }

    fn unpack(&self, some: Range<usize>, bytes: &[u8]) -> Result<()> {
        let Some(stream) = &self.stream else {
            let mut rows = some.zip(bytes.chunks(self.rows.len));
            return rows
                .try_for_each(|(row, it)| self.row(row, Access::Write).overwrite(it, self.origin));
        };
        stream.0.wait_for_backlog(bytes.len())?;
        let (pinned, rows) =
            (self.pinned(stream, bytes.len())?, self.rows.packed(some, Access::Read)?);
        pinned.overwrite(bytes, self.origin)?;
        stream.copy_rows_direct(Pair { to: self.tensor, from: &pinned }, rows, self.origin)?;
        stream.0.add_to_backlog(bytes.len());
        Ok(())
    }
}
