//! Matching a checkpoint with the caller's tensors that it is to be written over.

use crate::printable::quoted;
use crate::stored::Contents;
use crate::{Checkpoint, NameReport, StoredTensor};
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result, sort};
use gangway_runtime::internal::Spans;
use gangway_runtime::{Place, Tensor};
use std::collections::HashSet;
use std::ops::Range;

/// What a checkpoint is written over the caller's tensors for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The names must match, and the tensors be on devices.
    Refresh,
    Load,
}

/// Some bytes of one of the weights' spans.
struct Region<'a> {
    name: &'a str,
    span: usize,
    bytes: Range<usize>,
}

/// A region, whose new bytes start where those of `stored` do.
struct Write<'a, 'c> {
    region: Region<'a>,
    stored: &'c StoredTensor,
}

/// A stored tensor, and the tensors of bytes that are to hold it.
pub(crate) type Filling = (StoredTensor, Vec<Tensor>);

/// Makes every check, and writes nothing. The fillings are in file order.
pub(crate) fn plan(
    checkpoint: &Checkpoint,
    weights: &[(&str, &Tensor)],
    purpose: Purpose,
) -> Result<(Vec<Filling>, NameReport)> {
    let verb = if purpose == Purpose::Refresh { "cannot refresh" } else { "cannot load" };
    let require = |report: &NameReport| match purpose {
        Purpose::Refresh => report.require_match().map_err(|error| error.context(verb)),
        Purpose::Load => Ok(()),
    };
    let names: HashSet<_> = weights.iter().map(|&(name, _)| name).collect();
    let unexpected = checkpoint.iter().filter(|(name, _)| !names.contains(name.as_str()));
    let unexpected = unexpected.map(|(name, _)| name.clone()).collect();
    let mut report = NameReport { missing: Vec::new(), unexpected };
    require(&report)?;

    let spans = Spans::of(weights.iter().map(|&(_, tensor)| tensor.clone()));
    let (mut writes, mut unnamed) = (Vec::new(), Vec::new());
    for (&(name, tensor), span) in weights.iter().zip(spans.indices()) {
        let start = (tensor.offset() - spans.spans()[span].offset()).get();
        let region = Region { name, span, bytes: start..start + tensor.size().get() };
        match checkpoint.find(name) {
            Some(stored) => {
                let checked = check_fit(stored, tensor, purpose);
                checked.map_err(|it| it.context(format_args!("{verb} {}", quoted(name))))?;
                writes.extend((!tensor.is_empty()).then_some(Write { region, stored }));
            }
            None => unnamed.push(region),
        }
    }
    let mut writes = merge_overlaps(writes).map_err(|error| error.context(verb))?;
    let written = Coverage::of(writes.iter().map(|write| &write.region));
    let stale = unnamed.iter().filter(|region| !written.covers(region));
    report.missing = stale.map(|region| region.name.to_owned()).collect();
    sort::by(&mut report.missing, String::cmp);
    report.missing.dedup();
    require(&report)?;

    sort::by_key(&mut writes, |write| (write.stored.position(), write.region.bytes.len()));
    let mut fillings = Vec::new();
    for same_read in writes.chunk_by(Write::reads_the_same) {
        let view = |Write { region: Region { span, bytes, .. }, .. }: &Write<'_, '_>| {
            spans.spans()[*span].view_bytes(ByteSize::new(bytes.start), [bytes.len()], DType::U8)
        };
        let targets = same_read.iter().map(view).collect::<Result<Vec<_>>>()?;
        let Write { stored, region } = &same_read[0];
        fillings.push(match stored.run() {
            Some(_) => (stored.run_of_bytes(region.bytes.len()), targets),
            None => ((*stored).clone(), targets),
        });
    }
    Ok((fillings, report))
}

fn check_fit(stored: &StoredTensor, tensor: &Tensor, purpose: Purpose) -> Result<()> {
    let (kind, remedy) = if purpose == Purpose::Refresh && tensor.place() != Place::Device {
        (ErrorKind::WrongPlace, "; `load_into` writes host tensors too")
    } else if tensor.dtype() != stored.dtype() {
        (ErrorKind::WrongType, "; `convert_floats` converts float tensors as they load")
    } else if tensor.shape() != stored.shape() {
        (ErrorKind::WrongShape, "")
    } else {
        return Ok(());
    };
    let place = if purpose == Purpose::Refresh { "device " } else { "" };
    let (dtype, shape) = (stored.dtype(), stored.shape());
    Err(Error::new(kind, format!("it is {tensor:?}, and must be {place}{dtype}{shape}{remedy}")))
}

impl Write<'_, '_> {
    fn reads_the_same(&self, other: &Self) -> bool {
        self.region.bytes.len() == other.region.bytes.len() && self.is_in_step(other, 0)
    }

    /// Whether `later`, whose region starts `offset` into this one's, agrees on the shared bytes.
    fn is_in_step(&self, later: &Self, offset: usize) -> bool {
        let (shard, start) = self.stored.position();
        match self.stored.run().and(later.stored.run()) {
            Some(_) => later.stored.position() == (shard, start + offset as u64),
            None => offset == 0 && Contents(self.stored) == Contents(later.stored),
        }
    }
}

/// Sorts the writes by region, and joins those that overlap. These must agree on every byte, which
/// they do if they overlap in the same way in the checkpoint.
fn merge_overlaps<'a, 'c>(mut writes: Vec<Write<'a, 'c>>) -> Result<Vec<Write<'a, 'c>>> {
    sort::by_key(&mut writes, |it| (it.region.span, it.region.bytes.start));
    let mut merged = Vec::<Write<'a, 'c>>::with_capacity(writes.len());
    for write in writes {
        let Region { name, span, ref bytes } = write.region;
        let overlaps = |last: &&mut Write<'_, '_>| {
            last.region.span == span && bytes.start < last.region.bytes.end
        };
        let Some(last) = merged.last_mut().filter(overlaps) else {
            merged.push(write);
            continue;
        };
        if !last.is_in_step(&write, bytes.start - last.region.bytes.start) {
            let message = format!(
                "{} and {} share storage in the model and not in the checkpoint; tie them there too",
                quoted(last.region.name),
                quoted(name)
            );
            return Err(Error::new(ErrorKind::Overlap, message));
        }
        last.region.bytes.end = last.region.bytes.end.max(bytes.end);
    }
    Ok(merged)
}

/// Runs of bytes, each with its span, in order and with a gap between any two.
struct Coverage(Vec<(usize, Range<usize>)>);

impl Coverage {
    /// `regions` are in order and do not overlap.
    fn of<'a>(regions: impl Iterator<Item = &'a Region<'a>>) -> Self {
        let mut runs = Vec::<(usize, Range<usize>)>::new();
        for Region { span, bytes, .. } in regions {
            match runs.last_mut() {
                Some((last, run)) if last == span && run.end == bytes.start => run.end = bytes.end,
                _ => runs.push((*span, bytes.clone())),
            }
        }
        Self(runs)
    }

    fn covers(&self, Region { span, bytes, .. }: &Region<'_>) -> bool {
        let first = self.0.partition_point(|(of, run)| (of, run.end) <= (span, bytes.start));
        let holds = |run: &Range<usize>| run.start <= bytes.start && bytes.end <= run.end;
        self.0.get(first).is_some_and(|(of, run)| of == span && holds(run))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_rows_are_one_run_so_a_view_of_many_takes_one_search() {
        let region = |span, bytes| Region { name: "", span, bytes };
        let rows = (0..1000).filter(|&row| row != 500).map(|row| region(0, row..row + 1));
        let written = Coverage::of(Vec::from_iter(rows.chain([region(1, 1000..1001)])).iter());
        assert_eq!(written.0, [(0, 0..500), (0, 501..1000), (1, 1000..1001)]);
        let asked = [(0, 0..500), (0, 600..700), (0, 0..501), (0, 999..1001), (1, 0..1), (2, 0..1)];
        let covered = asked.map(|(span, bytes)| written.covers(&region(span, bytes)));
        assert_eq!(covered, [true, true, false, false, false, false]);
    }
}
