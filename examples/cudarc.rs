//! Shares a stream and memory with cudarc, in both directions and with no copy.
//!
//! Run it with `cargo run --release --example cudarc --features cudarc`.

use cudarc::driver::{CudaContext, CudaStream, DevicePtrMut};
use gangway::{Access, Context, DType, DeviceAddress, DeviceClass, RawHandle};
use std::error::Error;
use std::mem::ManuallyDrop;
use std::sync::Arc;

const STEPS: u16 = 200;

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    let ctx = gangway::open("cuda:0")?;
    // Both use the device's primary context.
    let cuda = CudaContext::new(0)?;
    for (name, theirs) in
        [("a new stream", cuda.new_stream()?), ("the default stream", cuda.default_stream())]
    {
        from_cudarc(&ctx, &theirs)?;
        to_cudarc(&ctx, &theirs)?;
        println!("{name}: both directions give the right values");
    }
    Ok(())
}

/// So many elements that the work is still running when the other side takes over. The mock driver
/// needs few, because it reports a missing wait however short the work is.
fn elements(ctx: &Context) -> usize {
    if ctx.info().class == DeviceClass::Gpu { 1 << 24 } else { 1 << 10 }
}

fn adopt(ctx: &Context, theirs: &Arc<CudaStream>) -> gangway::Result<gangway::Stream> {
    // SAFETY: the stream lasts as long as its `Arc`, and nothing captures it.
    Ok(unsafe { ctx.adopt_stream(RawHandle::new(theirs.cu_stream()), theirs.clone()) }?)
}

/// Gangway computes on memory that cudarc owns.
fn from_cudarc(ctx: &Context, theirs: &Arc<CudaStream>) -> Outcome {
    let len = elements(ctx);
    let mut slice = theirs.clone_htod(&vec![1.0_f32; len])?;
    let address = DeviceAddress::new(slice.device_ptr_mut(theirs).0);
    let slice = Arc::new(slice);
    let stream = adopt(ctx, theirs)?;
    // SAFETY: the slice owns these bytes, its work is on this stream, and it is left alone until
    // the tensor is dropped.
    let x = unsafe {
        stream.adopt_memory(address, [len], DType::F32, Access::ReadWrite, slice.clone())
    }?;

    let side = ctx.stream()?;
    (0..STEPS).try_for_each(|_| side.add_assign(&x, 1))?;
    drop(x); // cudarc's stream now waits for the side stream

    let values = theirs.clone_dtoh(&*slice)?;
    theirs.synchronize()?;
    expect_all(&values, f32::from(1 + STEPS))
}

/// cudarc reads and writes a tensor that Gangway owns.
fn to_cudarc(ctx: &Context, theirs: &Arc<CudaStream>) -> Outcome {
    let (side, len) = (ctx.stream()?, elements(ctx));
    let x = side.zeros([len], DType::F32)?;
    (0..STEPS).try_for_each(|_| side.add_assign(&x, 1))?;

    let loan = adopt(ctx, theirs)?.lend(&x, Access::ReadWrite)?; // waits for the side stream
    let address = loan.buffer().kernel_address()?.get();
    // SAFETY: the loan has so many elements. The slice is never dropped, as that would free them.
    let mut slice = ManuallyDrop::new(unsafe { theirs.upgrade_device_ptr::<f32>(address, len) });
    let copy = theirs.clone_dtod(&*slice)?;
    (0..STEPS).try_for_each(|_| theirs.memcpy_dtod(&copy, &mut *slice))?;
    theirs.memset_zeros(&mut *slice)?;
    ManuallyDrop::into_inner(slice).leak();
    drop(loan); // whatever uses x next waits for cudarc's work

    expect_all(&side.add(&x, 7)?.to_vec()?, 7.0)?;
    let values = theirs.clone_dtoh(&copy)?;
    theirs.synchronize()?;
    expect_all(&values, f32::from(STEPS))
}

fn expect_all(values: &[f32], expected: f32) -> Outcome {
    match values.iter().find(|&&value| value != expected) {
        Some(value) => Err(format!("expected {expected}, saw {value}").into()),
        None => Ok(()),
    }
}
