//! What the runtime warns of through `tracing`.

use crate::simulated;
use gangway_core::{DType, Result};
use gangway_runtime::Tensor;
use rstest::rstest;
use std::fmt::Debug;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

struct Warnings(Arc<Mutex<Vec<String>>>);

impl<S: tracing::Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if *event.metadata().level() == tracing::Level::WARN {
            event.record(&mut |_: &Field, text: &dyn Debug| {
                self.0.lock().unwrap().push(format!("{text:?}"));
            });
        }
    }
}

#[rstest]
#[case::enough_room(3, 0)]
#[case::too_little(2, 1)]
fn running_out_of_cached_graphs_again_and_again_warns_once(
    #[case] capacity: usize,
    #[case] expected: usize,
) -> Result<()> {
    let warnings = Arc::<Mutex<Vec<String>>>::default();
    let subscriber = tracing_subscriber::registry().with(Warnings(warnings.clone()));
    let _listening = tracing::subscriber::set_default(subscriber);
    let (_, _, stream) = simulated()?;
    let function = stream.graphed(|s, x: &Tensor| s.concat(std::slice::from_ref(x)));
    let mut function = function.with_capacity(NonZeroUsize::new(capacity).unwrap());
    for len in (1..=3).cycle().take(40) {
        function.call(&mut stream.zeros([len], DType::U8)?)?;
    }
    let warnings = warnings.lock().unwrap();
    assert_eq!(warnings.len(), expected, "{warnings:?}");
    assert!(warnings.iter().all(|text| text.contains("`with_capacity`") && text.contains(file!())));
    Ok(())
}
