//! Lists of copies, block copies and pitched copies, with the backend's own commands and without.

mod blocks;
mod columns;
mod graphs;
mod many;

use super::support::with_stream;
use super::{Case, Fixture, Outcome};
use gangway_core::{Backend, Capability, Result};
use gangway_runtime::{Context, Place, Stream, Tensor};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("many", "`copy_many` copies pairs of any sizes and places, and many rows of two tensors.", |fx| each_way(fx, many::any_pairs)),
    Case::new("many_refused", "`copy_many` copies nothing if a pair is wrong, overlaps a target, or is guarded.", |fx| each_way(fx, many::refusals)),
    Case::new("many_captured", "Each pair of a captured `copy_many` can be replaced.", |fx| each_way(fx, many::captured)),
    Case::new("blocks", "A block copy writes its listed rows and no others, between any two places.", |fx| each_way(fx, blocks::between_places)),
    Case::new("blocks_of_odd_sizes", "A block copy takes rows of any length and alignment, and both ends in one tensor.", |fx| each_way(fx, blocks::odd_sizes)),
    Case::new("blocks_refused", "A block copy with a row out of range, a repeated target, an overlap or a guarded row copies nothing.", |fx| each_way(fx, blocks::refusals)),
    Case::new("blocks_by_bytes", "A block copy is ordered by its listed rows alone, eagerly and in a replay.", |fx| each_way(fx, blocks::by_bytes)),
    Case::new("columns", "A pitched copy writes its columns and no others, between any two places and within one tensor.", |fx| each_way(fx, columns::between_places)),
    Case::new("columns_refused", "A pitched copy with columns that are out of range, unlike or overlapping copies nothing.", |fx| each_way(fx, columns::refusals)),
    Case::new("columns_captured", "A captured pitched copy follows its tensors when they are replaced.", |fx| each_way(fx, columns::captured)),
    Case::new("lists_change", "A queued replay keeps its lists when a block slot is set, and later ones take lists of any length.", |fx| each_way(fx, graphs::lists_change)),
    Case::new("lists_grow", "A block slot takes thousands of blocks more than it was captured with.", |fx| each_way(fx, graphs::lists_grow)),
    Case::new("lists_refused", "Lists or replacements that one of a graph's block copies cannot take change nothing.", |fx| each_way(fx, graphs::refusals)),
    Case::new("lists_nested", "A nested graph brings the lists that it has, and the two are set apart afterwards.", |fx| each_way(fx, graphs::nested)),
];

const PLACES: [Place; 3] = [Place::Device, Place::Pinned, Place::Pageable];

/// Runs `check` on the backend as it is, and again with only plain copies if it has others.
fn each_way(fx: &Fixture, check: fn(&Backend) -> Outcome) -> Outcome {
    let own = [Capability::BlockCopies, Capability::PitchedCopies, Capability::BatchedCopies];
    let backend = fx.backend()?;
    check(&backend)?;
    if own.iter().any(|&capability| backend.info().supports(capability)) {
        check(&own.into_iter().fold(backend, Backend::without))?;
    }
    Ok(())
}

fn open(backend: &Backend) -> Result<(Context, Stream)> {
    with_stream(Context::new(backend.clone())?)
}

/// A matrix whose elements count up from `first`.
fn counting(s: &Stream, place: Place, shape: [usize; 2], first: i32) -> Result<Tensor> {
    let tensor = s.context().empty_in(place, shape, gangway_core::DType::I32)?;
    s.upload_into(&tensor, &Vec::from_iter((first..).take(tensor.len())))?;
    Ok(tensor)
}
