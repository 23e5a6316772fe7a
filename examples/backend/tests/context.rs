//! A user opens a context on a backend that Gangway has never heard of.

use gangway_core::{Ordinal, Result};
use gangway_runtime::Context;

#[test]
fn a_graph_replays_with_its_input_replaced() -> Result<()> {
    let ctx = Context::new(gangway_example_backend::open(Ordinal(0))?)?;
    let stream = ctx.stream()?;
    let (x, next) = (stream.upload([2], &[1.0_f32, 2.0])?, stream.upload([2], &[3.0_f32, 4.0])?);
    let (mut graph, y) = stream.graph().replaceable().capture(|s| s.mul(&x, &x))?;
    graph.replace(&[(&x, &next)])?;
    graph.replay()?;
    assert_eq!(y.to_vec::<f32>()?, [9.0, 16.0]);
    Ok(())
}
