//! Any list of copies, in one call.

use super::peer::PeerCopy;
use super::slices::SMALL_UPLOAD;
use crate::context::Effect;
use crate::refuse;
use crate::stream::Stream;
use crate::tensor::Tensor;
use crate::work::{BlockList, Layout, Op, Pair, Rows};
use gangway_core::{Access, Capability, Error, Origin, Result};
use std::fmt;

/// Fewer copies are quicker without the table of a block copy.
const MIN_BLOCKS: usize = 16;

/// A longer copy fills the link by itself, and takes no compute unit.
const MAX_BLOCK_LEN: usize = 1 << 20;

/// A pair, with its position in the caller's list.
type Numbered<'a> = (usize, Pair<&'a Tensor>);

impl Stream {
    /// Makes each `(to, from)` copy as [`copy`](Self::copy) would, in any order and with as few
    /// commands as the backend allows. In a capture each is a node.
    ///
    /// All the pairs are checked first. A target that overlaps another target or any source is an
    /// error, and nothing is copied.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// let (ids, scale) = (ctx.pinned_from([2], &[7, 8])?, ctx.pinned_from([1], &[0.5_f32])?);
    /// let (a, b) = (stream.empty([2], ids.dtype())?, stream.empty([1], scale.dtype())?);
    /// stream.copy_many(&[(&a, &ids), (&b, &scale)])?;
    /// assert_eq!((a.to_vec::<i32>()?, b.to_vec::<f32>()?), (vec![7, 8], vec![0.5]));
    /// # Ok::<(), gangway::Error>(())
    /// ```
    #[track_caller]
    pub fn copy_many(&self, pairs: &[(&Tensor, &Tensor)]) -> Result<()> {
        let origin = Origin::caller();
        self.context().driver().check()?;
        let mut all = Vec::with_capacity(pairs.len());
        for (index, &(to, from)) in pairs.iter().enumerate() {
            to.check_like(from, "copy_many").map_err(blame(index))?;
            all.extend((!to.is_empty()).then_some((index, Pair { to, from })));
        }
        let _span = tracing::trace_span!("copy", pairs = all.len()).entered();
        if let Some((to, from, rows)) = self.as_blocks(&all) {
            return self.copy_rows_direct(Pair { to: &to, from: &from }, rows, origin);
        }
        check_apart(&all)?;
        all.retain(|&(_, pair)| !is_onto_itself(pair));
        let staged: Vec<_> = all.extract_if(.., |&mut (_, pair)| !self.reaches(pair)).collect();
        staged
            .iter()
            .try_for_each(|&(index, pair)| self.check_staged(pair).map_err(blame(index)))?;
        if !all.is_empty() {
            let pairs = all.into_iter().map(|(_, pair)| pair).collect();
            // SAFETY: the ends of each pair are equally long and not empty, and the targets are apart.
            unsafe { self.0.submit(&Op::CopyMany { pairs, is_alone: false }, None, origin) }?;
        }
        let copy =
            |(index, Pair { to, from })| self.copy_staged(to, from, origin).map_err(blame(index));
        staged.into_iter().try_for_each(copy)
    }

    /// Fails if a staged copy would be refused.
    fn check_staged(&self, Pair { to, from }: Pair<&Tensor>) -> Result<()> {
        self.check_not_capturing("copy_many", fmt::from_fn(|f| self.explain_staging(to, from, f)))?;
        self.context().check("copy_many", Effect::RunsEagerly)?;
        self.0.check_not_from_a_body("copy_many", &[(to, Access::Write), (from, Access::Read)])?;
        from.check_may_block("copy_many")?;
        let is_between_peers =
            to.context() != from.context() && PeerCopy::of(self, Pair { to, from })?.is_some();
        let is_small_upload = !to.storage().is_host() && to.byte_len <= SMALL_UPLOAD;
        for (end, access, is_queued) in [
            (to, Access::Write, is_between_peers || is_small_upload),
            (from, Access::Read, is_between_peers),
        ] {
            let stream = (is_queued && end.context() == Some(self.context())).then_some(self);
            end.check_not_refused(access, end.used(access).extent, stream)?;
        }
        to.check_committed().and_then(|()| from.check_committed())
    }

    /// The pairs as one block copy, if they are many rows of two storages and make a valid one.
    fn as_blocks(&self, pairs: &[Numbered<'_>]) -> Option<(Tensor, Tensor, Rows)> {
        let (_, first) = *pairs.first().filter(|_| pairs.len() >= MIN_BLOCKS)?;
        let len = first.to.byte_len;
        let pays = len <= MAX_BLOCK_LEN && self.context().supports(Capability::BlockCopies);
        // A capture needs each tensor, so that it can be replaced.
        (pays && self.reaches(first) && !self.0.is_captured()).then_some(())?;
        let end = |access| {
            let (model, mut rows) = (first.end(access), Vec::with_capacity(pairs.len()));
            let start = model.offset % len;
            for tensor in pairs.iter().map(|(_, pair)| pair.end(access)) {
                let is_row = tensor.byte_len == len && tensor.offset % len == start;
                rows.push((is_row && tensor.shares_storage(model)).then_some(tensor.offset / len)?);
            }
            let whole = Tensor::flat(model.storage().clone());
            Some((whole.byte_view(start..whole.byte_len - (whole.byte_len - start) % len), rows))
        };
        let ((to, to_rows), (from, from_rows)) = (end(Access::Write)?, end(Access::Read)?);
        let list = BlockList::new(&to_rows, &from_rows).ok()?;
        let rows = Rows { len, layout: Layout::Blocks { list, slot: None } };
        if to.shares_storage(&from) {
            rows.check_apart(Pair { to: to.offset, from: from.offset }).ok()?;
        }
        Some((to, from, rows))
    }
}

fn blame(index: usize) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("pair {index}"))
}

fn is_onto_itself(Pair { to, from }: Pair<&Tensor>) -> bool {
    (to.name(), to.bytes()) == (from.name(), from.bytes())
}

/// Fails if a target overlaps another target, or a source.
fn check_apart(pairs: &[Numbered<'_>]) -> Result<()> {
    let mut ends = Vec::with_capacity(2 * pairs.len());
    for &(index, pair) in pairs {
        let end = |it: &Tensor, writes| (it.storage().id(), it.bytes(), writes, index);
        ends.push(end(pair.to, true));
        ends.extend((!is_onto_itself(pair)).then(|| end(pair.from, false)));
    }
    ends.sort_unstable_by_key(|(storage, bytes, ..)| (*storage, bytes.start));
    for in_one in ends.chunk_by(|a, b| a.0 == b.0) {
        // How far the sources and the targets so far reach, each with the pair that does.
        let mut reach = [(0, 0); 2];
        for &(_, ref bytes, writes, index) in in_one {
            let [source, target] = reach.map(|(end, other)| (end > bytes.start).then_some(other));
            let (writer, other, role) = match (writes, source, target) {
                (true, _, Some(other)) => (index, other, "target"),
                (true, Some(other), _) => (index, other, "source"),
                (false, _, Some(writer)) => (writer, index, "source"),
                _ => {
                    let own = &mut reach[usize::from(writes)];
                    *own = (bytes.end, index).max(*own);
                    continue;
                }
            };
            refuse!(
                Overlap,
                "copy_many: the target of pair {writer} overlaps the {role} of pair {other}"
            );
        }
    }
    Ok(())
}
