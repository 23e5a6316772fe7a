//! What a `tracing` subscriber sees.

use crate::simulated;
use gangway_core::Result;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

struct Names(Arc<Mutex<BTreeSet<&'static str>>>, std::thread::ThreadId);

impl<S: tracing::Subscriber> Layer<S> for Names {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        if std::thread::current().id() == self.1 {
            self.0.lock().unwrap().insert(span.metadata().name());
        }
    }
}

#[test]
fn allocation_copies_loads_capture_and_replay_have_spans() -> Result<()> {
    let names = Arc::<Mutex<_>>::default();
    let layer = Names(names.clone(), std::thread::current().id());
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).unwrap();
    let (_, _, stream) = simulated()?;
    let x = stream.upload([1 << 20], &vec![0; 1 << 20])?;
    let (mut graph, y) = stream.graph().capture(|s| s.concat(&[x.rows(..1)?]))?;
    graph.replay()?;
    y.to_vec::<i32>()?;
    let expected = ["allocate", "capture", "copy", "download", "instantiate", "replay", "upload"];
    assert!(names.lock().unwrap().is_superset(&expected.into()), "{names:?}");
    Ok(())
}
