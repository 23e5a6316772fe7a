//! Copies of listed rows, and of ranges of columns.

use crate::refuse;
use crate::stream::Stream;
use crate::tensor::{Shape, SlotId, Tensor};
use crate::work::{BlockList, BlockSlot, Layout, Op, Pair, RowCopy, Rows};
use gangway_core::{Capability, Error, Origin, Result};
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

/// A block slot's table in a graph starts with room for so many blocks, since growing it rebuilds the graph.
const MIN_SLOT_CAPACITY: usize = 4096;

impl Stream {
    /// Copies each of `from_rows` to the row in the same position of `to_rows`, as a paged cache
    /// swaps its blocks. It is ordered with other work by those rows alone.
    ///
    /// The tensors have one type and equally shaped rows, are in any places as for
    /// [`copy`](Self::copy), and can be the same. A row out of range, a target that is listed twice
    /// or one that is also read is an error, and nothing is copied.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// let cache = stream.upload([4, 2], &[0, 1, 2, 3, 4, 5, 6, 7])?;
    /// let host = ctx.pinned([2, 2], gangway::DType::I32)?;
    /// stream.copy_blocks(&host, &[0, 1], &cache, &[3, 1])?;
    /// assert_eq!(host.to_vec::<i32>()?, [6, 7, 2, 3]);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    #[track_caller]
    pub fn copy_blocks(
        &self,
        to: &Tensor,
        to_rows: &[usize],
        from: &Tensor,
        from_rows: &[usize],
    ) -> Result<()> {
        let origin = Origin::caller();
        BlockList::new(to_rows, from_rows)
            .and_then(|list| block_rows(Pair { to, from }, list, None))
            .map_err(|error| error.context("copy_blocks"))
            .and_then(|rows| self.copy_rows("copy_blocks", Pair { to, from }, rows, origin))
    }

    /// Like [`copy_blocks`](Self::copy_blocks), with lists that a graph can
    /// [change](crate::Graph::set_blocks) between replays.
    #[track_caller]
    pub fn copy_blocks_by(&self, to: &Tensor, from: &Tensor, slot: &BlockSlot) -> Result<()> {
        let rows = block_rows(Pair { to, from }, slot.initial.clone(), Some(slot.id));
        let rows = rows.map_err(|error| error.context("copy_blocks"))?;
        self.copy_rows("copy_blocks", Pair { to, from }, rows, Origin::caller())
    }

    /// Copies a range of the second dimension, in every row, with one pitched copy.
    ///
    /// The ranges are equally long, and the tensors agree in type and in their other dimensions.
    /// They are in any places, as for [`copy`](Self::copy), and can be the same if the ranges are apart.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// let weight = ctx.pinned_from([2, 3], &[1, 2, 3, 4, 5, 6])?;
    /// let shard = stream.empty([2, 2], gangway::DType::I32)?;
    /// stream.copy_columns(&shard, .., &weight, 1..)?;
    /// assert_eq!(shard.to_vec::<i32>()?, [2, 3, 5, 6]);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    #[track_caller]
    pub fn copy_columns(
        &self,
        to: &Tensor,
        to_columns: impl RangeBounds<usize>,
        from: &Tensor,
        from_columns: impl RangeBounds<usize>,
    ) -> Result<()> {
        let name = |error: Error| error.context("copy_columns");
        let target = Columns::of(to, to_columns).map_err(name)?;
        let source = Columns::of(from, from_columns).map_err(name)?;
        check_same_type(Pair { to, from }).map_err(name)?;
        if target.shape != source.shape {
            let (to, from) = (&target.shape, &source.shape);
            refuse!(WrongShape, "copy_columns: the columns' shapes, {to} and {from}, differ");
        }
        let layout = Layout::Pitched {
            count: target.shape.dims()[0],
            starts: Pair { to: target.start, from: source.start },
            pitches: Pair { to: target.pitch, from: source.pitch },
        };
        let rows = Rows { len: target.len, layout };
        self.copy_rows("copy_columns", Pair { to, from }, rows, Origin::caller())
    }

    /// `rows` lie within the ends, and can be none or have no bytes.
    fn copy_rows(&self, call: &str, ends: Pair<&Tensor>, rows: Rows, origin: Origin) -> Result<()> {
        let Pair { to, from } = ends;
        let may_grow = rows.slot().is_some() && self.is_capturing();
        if to.is_empty() || from.is_empty() || rows.len == 0 || (rows.count() == 0 && !may_grow) {
            return self.context().driver().check();
        }
        if to.shares_storage(from) {
            let apart = rows.check_apart(Pair { to: to.offset, from: from.offset });
            apart.map_err(|error| error.context(call))?;
        }
        let _span = tracing::trace_span!("copy", bytes = rows.count() * rows.len).entered();
        if self.reaches(ends) {
            return self.copy_rows_direct(ends, rows, origin);
        }
        self.check_not_capturing(call, fmt::from_fn(|f| self.explain_staging(to, from, f)))?;
        self.copy_rows_staged(call, ends, rows, origin)
    }

    /// The ends and the rows are as a [`RowCopy`] needs them.
    pub(super) fn copy_rows_direct(
        &self,
        ends: Pair<&Tensor>,
        rows: Rows,
        origin: Origin,
    ) -> Result<()> {
        let submit = |table: Option<&Tensor>| {
            let copy = Op::CopyRows(Box::new(RowCopy { ends, rows: rows.clone(), table }));
            // SAFETY: the caller has checked the rows, and the table is the copy's own and has room.
            unsafe { self.0.submit(&copy, None, origin) }
        };
        let Some(list) = rows.list().filter(|_| self.context().supports(Capability::BlockCopies))
        else {
            return submit(None);
        };
        let is_capturing = self.is_capturing();
        // What reaches blocks on the host reaches a table there too, which spares it an upload.
        if !is_capturing && (ends.to.storage().is_host() || ends.from.storage().is_host()) {
            return self.0.with_pinned_moves(list, origin, |table| submit(Some(table)));
        }
        let least = if rows.slot().is_some() && is_capturing { MIN_SLOT_CAPACITY } else { 1 };
        submit(Some(&self.0.allocate_table(rows.count().max(least), origin)?))
    }
}

fn check_same_type(Pair { to, from }: Pair<&Tensor>) -> Result<()> {
    if to.dtype() != from.dtype() {
        refuse!(WrongType, "types {} and {} differ", to.dtype(), from.dtype());
    }
    Ok(())
}

fn block_rows(ends: Pair<&Tensor>, list: Arc<BlockList>, slot: Option<SlotId>) -> Result<Rows> {
    check_same_type(ends)?;
    let ((to_rows, len), (from_rows, _)) = (ends.to.row_layout()?, ends.from.row_layout()?);
    let (to, from) = (ends.to.shape(), ends.from.shape());
    if to.dims()[1..] != from.dims()[1..] {
        refuse!(WrongShape, "the rows of shapes {to} and {from} differ");
    }
    list.check_within(to_rows, from_rows)?;
    Ok(Rows { len, layout: Layout::Blocks { list, slot } })
}

/// A range of a tensor's second dimension, with its place in each row in bytes.
struct Columns {
    shape: Shape,
    start: usize,
    len: usize,
    pitch: usize,
}

impl Columns {
    fn of(tensor: &Tensor, range: impl RangeBounds<usize>) -> Result<Self> {
        let &[rows, columns, ref rest @ ..] = tensor.shape().dims() else {
            refuse!(WrongShape, "shape {} has no columns", tensor.shape());
        };
        let range = tensor.shape().resolve(range, columns, "columns")?;
        let shape = |rows, columns| Shape::from(&[&[rows, columns], rest].concat()[..]);
        let bytes = |columns| shape(1, columns).byte_len(tensor.dtype());
        let (start, len, pitch) = (bytes(range.start)?, bytes(range.len())?, bytes(columns)?);
        Ok(Self { shape: shape(rows, range.len()), start, len, pitch })
    }
}
