//! What a load takes and gives back. It counts the whole process's memory, so it is the only test here.

#[path = "builder/support.rs"]
mod support;

use candle_core::{DType, Device};
use gangway::{ByteSize, Checkpoint, ErrorKind, Loader, StoredTensor};
use gangway_candle::load_with;
use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use support::{Result, device, folder, refusal};

const MIB: usize = 1 << 20;
static LIVE: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

/// The bytes in use on the host and on `device` together.
fn used(device: &Device) -> usize {
    let on_device = match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(it) => {
            let (free, total) = it.cuda_stream().context().mem_get_info().unwrap();
            total - free
        }
        _ => 0,
    };
    LIVE.load(Relaxed) + on_device
}

#[test]
fn a_load_holds_one_copy_and_a_failed_one_holds_none() -> Result {
    const MODEL: usize = 64 * MIB;
    const SLACK: usize = MODEL / 4;
    let part = || gangway::Tensor::zeros([MODEL / 8], gangway::DType::F32);
    let (folder, device) = (folder(&[("a", part()?), ("b", part()?)]), device());
    let checkpoint = Checkpoint::open(&folder)?.tie("tied", "a")?;
    let load = |plan: &Checkpoint, flow: ControlFlow<()>| {
        let mut peak = 0;
        let mut loader = Loader::new().budget(ByteSize::mib(4)).progress(|_| {
            peak = used(&device).max(peak);
            flow
        });
        let vb = load_with(&mut loader, plan.clone(), DType::F32, &device);
        drop(loader);
        vb.map(|vb| (vb, peak))
    };
    // The driver keeps some memory from its first use on.
    drop(load(&checkpoint, ControlFlow::Continue(()))?);
    device.synchronize()?;
    let before = used(&device);

    refusal(load(&checkpoint, ControlFlow::Break(())), ErrorKind::Cancelled);
    assert!(used(&device) < before + MIB);

    // Some tensors are allocated before this one of a tebibyte.
    if device.is_cuda() {
        let mut plan = checkpoint.clone();
        plan.insert("vast", StoredTensor::stack(0, vec![checkpoint.get("a")?; 1 << 15])?);
        refusal(load(&plan, ControlFlow::Continue(())), ErrorKind::OutOfMemory);
        drop(plan);
        assert!(used(&device) < before + MIB);
    }

    let (vb, peak) = load(&checkpoint, ControlFlow::Continue(()))?;
    assert!((MODEL - MIB..MODEL + SLACK).contains(&(peak - before)), "{}", peak - before);
    let tensors = ["a", "b", "tied"].map(|name| vb.get(MODEL / 8, name).unwrap());
    assert!(used(&device) < before + MODEL + SLACK);
    drop((vb, tensors));
    device.synchronize()?;
    assert!(used(&device) < before + MIB);
    Ok(())
}
