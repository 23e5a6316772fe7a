//! Pitched copies.

use super::{PLACES, counting, open};
use crate::case::Outcome;
use crate::cases::support::{holds, refused, replays_to};
use gangway_core::Backend;
use gangway_core::ErrorKind::{OutOfRange, Overlap, WrongShape};
use gangway_runtime::Place;

pub(super) fn between_places(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    for (to, from) in PLACES.into_iter().flat_map(|to| PLACES.map(|from| (to, from))) {
        let (to, from) = (counting(&s, to, [3, 4], 0)?, counting(&s, from, [2, 3], 100)?);
        s.copy_columns(&to.rows(1..)?, 1..3, &from, 1..)?;
        s.copy_columns(&to.rows(1..)?, 2..2, &from, 3..)?;
        s.copy_columns(&to, 3.., &to, ..1)?;
        holds(&to, &[0, 1, 2, 0, 4, 101, 102, 4, 8, 104, 105, 8])?;
    }
    // These rows are long enough for a copy engine, and the columns have a third dimension.
    let weight = counting(&s, Place::Pinned, [3, 200], 0)?.reshape([3, 4, 50])?;
    let shard = counting(&s, Place::Device, [3, 100], 0)?.reshape([3, 2, 50])?;
    s.copy_columns(&shard, .., &weight, 1..3)?;
    holds(&shard, &Vec::from_iter((50..150).chain(250..350).chain(450..550)))
}

pub(super) fn refusals(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    let (x, y) =
        (counting(&s, Place::Device, [2, 3], 0)?, counting(&s, Place::Pinned, [2, 3], 10)?);
    refused(s.copy_columns(&x, 2..4, &y, ..2), OutOfRange)?;
    refused(s.copy_columns(&x, ..1, &y, ..2), WrongShape)?;
    refused(s.copy_columns(&x, ..1, &y.rows(1..)?, ..1), WrongShape)?;
    refused(s.copy_columns(&x.reshape([6])?, .., &y, ..), WrongShape)?;
    refused(s.copy_columns(&x, ..2, &x, 1..), Overlap)?;
    // Only the second rows meet.
    refused(s.copy_columns(&x, ..1, &x.reshape([3, 2])?.rows(..2)?, 1..), Overlap)?;
    holds(&x, &[0, 1, 2, 3, 4, 5])
}

pub(super) fn captured(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    let matrix = |first| counting(&s, Place::Device, [2, 2], first);
    let (to, from, next) = (matrix(0)?, matrix(10)?, matrix(20)?);
    let (mut graph, ()) =
        s.graph().replaceable().capture(|s| s.copy_columns(&to, ..1, &from, 1..))?;
    replays_to(&mut graph, &to, &[11, 1, 13, 3])?;
    graph.replace_strict(&[(&from, &next)])?;
    replays_to(&mut graph, &to, &[21, 1, 23, 3])?;
    graph.replace_strict(&[(&next, &to)])?;
    replays_to(&mut graph, &to, &[1, 1, 3, 3])
}
