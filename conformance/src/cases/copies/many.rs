//! `copy_many`.

use super::{PLACES, counting, open};
use crate::case::Outcome;
use crate::cases::support::{holds, ints, refused, replays_to};
use gangway_core::ErrorKind::{Capturing, InUse, Overlap, WrongShape};
use gangway_core::{Backend, Result};
use gangway_runtime::{Place, Tensor};

fn borrowed(pairs: &[(Tensor, Tensor)]) -> Vec<(&Tensor, &Tensor)> {
    pairs.iter().map(|(to, from)| (to, from)).collect()
}

/// Each of 20 rows of `to`, with the row of `from` that is as far from the end.
fn reversing(to: &Tensor, from: &Tensor) -> Result<Vec<(Tensor, Tensor)>> {
    (0..20).map(|row| Ok((to.rows(row..=row)?, from.rows(19 - row..20 - row)?))).collect()
}

pub(super) fn any_pairs(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    let mut pairs = Vec::new();
    for (index, len) in [1, 0, 3, 5000, 7, 2, 64, 9, 4].into_iter().enumerate() {
        let to = counting(&s, PLACES[index / 3], [len, 1], 0)?;
        pairs.push((to, counting(&s, PLACES[index % 3], [len, 1], 100 * index as i32 + 1)?));
    }
    let itself = counting(&s, Place::Device, [2, 1], 5)?;
    pairs.push((itself.clone(), itself));
    s.copy_many(&[])?;
    s.copy_many(&borrowed(&pairs))?;
    pairs.iter().try_for_each(|(to, from)| holds(to, &from.to_vec()?))?;

    // These rows do not start at a multiple of their length.
    let flat = counting(&s, Place::Device, [62, 1], -1)?;
    let (to, from) =
        (flat.rows(1..61)?.reshape([20, 3])?, counting(&s, Place::Pinned, [20, 3], 100)?);
    s.copy_many(&borrowed(&reversing(&to, &from)?))?;
    let rows = (0..20).rev().flat_map(|row| (100 + 3 * row..).take(3));
    holds(&flat, &Vec::from_iter([-1].into_iter().chain(rows).chain([60])))
}

pub(super) fn refusals(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    let (x, y) = (ints(&s, &[0, 1, 2, 3])?, ints(&s, &[4, 5, 6, 7])?);
    let (low, middle, high, source) = (x.rows(..2)?, x.rows(1..3)?, x.rows(2..)?, y.rows(..2)?);
    let error = refused(s.copy_many(&[(&low, &source), (&middle, &source)]), Overlap)?;
    assert!(error.to_string().contains("pair 1"), "{error}");
    refused(s.copy_many(&[(&low, &source), (&y.rows(2..)?, &middle)]), Overlap)?;
    refused(s.copy_many(&[(&y.rows(2..)?, &low), (&middle, &source)]), Overlap)?;
    refused(s.copy_many(&[(&low, &source), (&high, &y)]), WrongShape)?;
    for place in [Place::Pinned, Place::Pageable] {
        let host = counting(&s, place, [2, 1], 8)?.reshape([2])?;
        let guard = host.read::<i32>()?;
        refused(s.copy_many(&[(&low, &source), (&host, &source)]), InUse)?;
        assert_eq!(*guard, [8, 9]);
    }
    let (to, from) =
        (counting(&s, Place::Device, [20, 1], 0)?, counting(&s, Place::Device, [20, 1], 50)?);
    refused(s.copy_many(&borrowed(&reversing(&to, &to)?)), Overlap)?;
    let mut repeated = reversing(&to, &from)?;
    repeated.push(repeated[3].clone());
    refused(s.copy_many(&borrowed(&repeated)), Overlap)?;
    holds(&to, &Vec::from_iter(0..20))?;
    holds(&x, &[0, 1, 2, 3])?;
    holds(&y, &[4, 5, 6, 7])
}

pub(super) fn captured(backend: &Backend) -> Outcome {
    let (_, s) = open(backend)?;
    let (to, from) =
        (counting(&s, Place::Device, [20, 1], 0)?, counting(&s, Place::Pinned, [20, 1], 100)?);
    let (pairs, pageable) = (reversing(&to, &from)?, Tensor::from_vec([1, 1], vec![0])?);
    let (mut graph, ()) = s.graph().replaceable().capture(|s| {
        let staged = s.copy_many(&[(&pairs[0].0, &pairs[0].1), (&pairs[1].0, &pageable)]);
        assert_eq!(staged.map_err(|error| error.kind()), Err(Capturing));
        s.copy_many(&borrowed(&pairs))
    })?;
    assert_eq!(graph.node_count()?, 20);
    graph.replace_strict(&[(&pairs[0].1, &counting(&s, Place::Pinned, [1, 1], -1)?)])?;
    replays_to(&mut graph, &to, &Vec::from_iter([-1].into_iter().chain((100..119).rev())))
}
