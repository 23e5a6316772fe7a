//! How a load uses its staging threads and its budget.

use crate::own_memory::sim;
use crate::{Folder, file};
use gangway_core::fault::FaultInjector;
use gangway_core::layer::Call;
use gangway_core::{ByteSize, DType, ErrorKind, Result};
use gangway_params::{Checkpoint, Loader, StoredTensor};
use gangway_runtime::Context;
use gangway_sim::{Options, Simulator};
use rstest::rstest;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::time::Duration;
use std::{panic, thread};

const THREADS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

fn matrix(folder: &Folder) -> Result<Checkpoint> {
    let header = r#"{"w":{"dtype":"F32","shape":[2048,2048],"data_offsets":[0,16777216]}}"#;
    Checkpoint::open(folder.write("model.safetensors", file(header, 16 << 20)))
}

/// Threads that share slots share one stream too.
#[rstest]
#[case::rows(|it: StoredTensor| it.narrow(0, 0..1024), 1)]
#[case::converted(|it: StoredTensor| it.to_dtype(DType::F16), 1)]
#[case::columns(|it: StoredTensor| it.narrow(1, 0..1024), 4)]
fn threads_share_slots_unless_reading_is_the_limit(
    #[case] plan: fn(StoredTensor) -> Result<StoredTensor>,
    #[case] streams: u64,
) -> Result<()> {
    let folder = Folder::new();
    let checkpoint = matrix(&folder)?;
    let (backend, injector) = FaultInjector::wrap(Simulator::new(Options::default())?.backend());
    let ctx = Context::new(backend)?;
    let before = injector.calls(Call::CreateStream);
    Loader::new().threads(THREADS).load(&checkpoint.map(|_, it| plan(it))?, &ctx)?;
    assert_eq!(injector.calls(Call::CreateStream) - before, streams);
    Ok(())
}

#[rstest]
#[case::breaks(|| ControlFlow::Break(()), ErrorKind::Cancelled)]
#[case::panics(|| panic::resume_unwind(Box::new("a bug")), ErrorKind::Callback)]
fn a_callback_that_ends_a_load_is_not_called_again(
    #[case] end: fn() -> ControlFlow<()>,
    #[case] kind: ErrorKind,
) -> Result<()> {
    let (folder, mut calls) = (Folder::new(), 0);
    let progress = |_| {
        calls += 1;
        // Meanwhile the other threads finish their reads.
        thread::sleep(Duration::from_millis(50));
        end()
    };
    let loaded = Loader::new().threads(THREADS).progress(progress).load(&matrix(&folder)?, &sim()?);
    assert_eq!((loaded.unwrap_err().kind(), calls), (kind, 1));
    Ok(())
}

#[test]
fn a_budget_that_is_too_small_is_explained() -> Result<()> {
    let folder = Folder::new();
    let converted = matrix(&folder)?.convert_floats(DType::F16)?;
    let error = Loader::new().budget(ByteSize::kib(4)).load(&converted, &sim()?).unwrap_err();
    let expected =
        "the budget is too small: it leaves 2.0 KiB for staging slots, which need 4.0 KiB";
    assert!(error.to_string().contains(expected), "{error}");
    Ok(())
}
