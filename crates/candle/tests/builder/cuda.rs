//! Ordering with candle's streams.

use crate::support::{Result, assert_same, folder, peer, refusal, thirds};
use candle_core::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use candle_core::{DType, Device};
use gangway::{Checkpoint, ErrorKind};
use gangway_candle::{load, sharded};
use rstest::rstest;

#[rstest]
#[case::per_thread(Device::new_cuda(0))]
#[case::its_own(Device::new_cuda_with_stream(0))]
fn queued_work_on_reused_memory_does_not_overwrite_a_load(
    #[case] device: candle_core::Result<Device>,
) -> Result {
    let (folder, device) = (folder(&[("w", thirds(&[1 << 16]))]), device?);
    let vb = sharded(Checkpoint::open(&folder)?, DType::F32, &device)?;
    // This opens the context, during which the fills would end.
    vb.get_unchecked("w")?;

    let stream = device.as_cuda_device()?.cuda_stream();
    let mut scratch = stream.alloc_zeros::<u8>(256 << 20)?;
    (0..100).try_for_each(|_| stream.memset_zeros(&mut scratch))?;
    drop(scratch);
    assert_same(&vb.get_unchecked("w")?, &peer(&folder, DType::F32).get_unchecked("w")?);
    Ok(())
}

#[test]
fn a_load_during_a_capture_is_refused_and_the_capture_survives() -> Result {
    let (folder, device) = (folder(&[("w", thirds(&[4]))]), Device::new_cuda(0)?);
    let stream = device.as_cuda_device()?.cuda_stream();
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    refusal(load(&folder, DType::F32, &device), ErrorKind::Capturing);
    stream
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?;
    assert_same(
        &load(&folder, DType::F32, &device)?.get(4, "w")?,
        &peer(&folder, DType::F32).get(4, "w")?,
    );
    Ok(())
}
