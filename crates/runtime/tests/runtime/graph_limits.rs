//! Graphs at their largest.

use crate::simulated;
use gangway_core::{DType, ErrorKind, Result};
use gangway_runtime::Graph;

#[test]
fn a_node_past_the_limit_is_refused() -> Result<()> {
    let (_, _, stream) = simulated()?;
    let (x, mut graph) = (stream.zeros([1], DType::U8)?, stream.graph().build());
    let _capture = graph.begin()?;
    (0..Graph::MAX_NODES).try_for_each(|_| stream.fill(&x, 0))?;
    assert_eq!(stream.fill(&x, 0).unwrap_err().kind(), ErrorKind::LimitExceeded);
    Ok(())
}

/// The scheduler merges its records of such pieces, and must lose no edge by that. The simulator
/// reports a race if it does.
#[test]
fn a_read_of_many_pieces_stays_ordered_with_each() -> Result<()> {
    let (_, _, stream) = simulated()?;
    let (x, y) = (stream.zeros([300], DType::I32)?, stream.zeros([300], DType::I32)?);
    let (mut graph, ()) = stream.graph().capture(|s| {
        (0..300).step_by(2).try_for_each(|i| s.fill(&x.rows(i..=i)?, i))?;
        s.copy(&y, &x)?;
        (0..300).rev().try_for_each(|i| s.fill(&x.rows(i..=i)?, -1))
    })?;
    graph.replay()?;
    assert_eq!(y.to_vec::<i32>()?, Vec::from_iter((0..300).map(|i| i * (1 - i % 2))));
    Ok(())
}
