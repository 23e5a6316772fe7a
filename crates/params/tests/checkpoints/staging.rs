//! Which loads have their threads share staging slots.

use crate::{Folder, file};
use gangway_core::fault::FaultInjector;
use gangway_core::layer::Call;
use gangway_core::{DType, Result};
use gangway_params::{Checkpoint, Loader, StoredTensor};
use gangway_runtime::Context;
use gangway_sim::{Options, Simulator};
use rstest::rstest;
use std::num::NonZeroUsize;

const THREADS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// Threads that share slots share one stream too.
#[rstest]
#[case::rows(|it: StoredTensor| it.narrow(0, 0..1024), 1)]
#[case::converted(|it: StoredTensor| it.to_dtype(DType::F16), 1)]
#[case::columns(|it: StoredTensor| it.narrow(1, 0..1024), 4)]
fn threads_share_slots_unless_reading_is_the_limit(
    #[case] plan: fn(StoredTensor) -> Result<StoredTensor>,
    #[case] streams: u64,
) -> Result<()> {
    let header = r#"{"w":{"dtype":"F32","shape":[2048,2048],"data_offsets":[0,16777216]}}"#;
    let folder = Folder::new();
    let checkpoint = Checkpoint::open(folder.write("model.safetensors", file(header, 16 << 20)))?;
    let (backend, injector) = FaultInjector::wrap(Simulator::new(Options::default())?.backend());
    let ctx = Context::new(backend)?;
    let before = injector.calls(Call::CreateStream);
    Loader::new().threads(THREADS).load(&checkpoint.map(|_, it| plan(it))?, &ctx)?;
    assert_eq!(injector.calls(Call::CreateStream) - before, streams);
    Ok(())
}
