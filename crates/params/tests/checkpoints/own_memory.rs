//! Loading into memory that the caller's allocator gives.

use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_params::{Allocation, Checkpoint, Loader, StoredTensor, TensorIter};
use gangway_runtime::{Context, Tensor};
use rstest::rstest;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const TENSOR: ByteSize = ByteSize::kib(4);

pub(crate) fn sim() -> Result<Context> {
    Context::new(gangway_sim::open(Default::default())?)
}

/// Eight tensors, whose bytes are all their own number.
fn numbered() -> Result<Checkpoint> {
    let tensor = |number: u8| {
        let tensor = Tensor::from_vec([TENSOR.get()], vec![number; TENSOR.get()])?;
        Ok((number.to_string(), StoredTensor::from_tensor(&tensor)))
    };
    (0..8).map(tensor).collect()
}

/// An allocator that runs out when more than `room` would be live.
fn allocator(ctx: &Context, room: ByteSize) -> impl FnMut(&Allocation) -> Result<Tensor> + use<> {
    let (ctx, caller) = (ctx.clone(), thread::current().id());
    move |block| {
        assert_eq!(thread::current().id(), caller);
        if ctx.stats().device.live + block.size > room {
            return Err(Error::new(ErrorKind::OutOfMemory, "no room"));
        }
        ctx.empty([block.size.get()], DType::U8)
    }
}

fn last_bytes(tensors: TensorIter) -> Result<Vec<u8>> {
    tensors.map(|item| Ok(item?.1.to_vec::<u8>()?[TENSOR.get() - 1])).collect()
}

#[test]
fn tied_and_overlapping_tensors_share_an_allocation() -> Result<()> {
    let plan = numbered()?.select(["0", "1"])?.tie("tail", "1")?.rows("tail", 96..)?;
    let allocations = plan.tie("twin", "0")?.allocations();
    let describe = |block: &Allocation| {
        let tensors = block.tensors.iter().map(|it| format!("{}@{}", it.name, it.offset.get()));
        (block.size, Vec::from_iter(tensors).join(" "))
    };
    let expected = [(TENSOR, "0@0 twin@0".into()), (TENSOR, "1@0 tail@96".into())];
    assert_eq!(Vec::from_iter(allocations.iter().map(describe)), expected);
    Ok(())
}

#[rstest]
#[case::by_the_budget(ByteSize::kib(12), ByteSize::MAX, ByteSize::kib(12))]
#[case::one_at_a_time(ByteSize::ZERO, ByteSize::MAX, TENSOR)]
#[case::by_the_allocator(ByteSize::kib(16), ByteSize::kib(8), ByteSize::kib(8))]
#[case::not_at_all(ByteSize::MAX, ByteSize::MAX, ByteSize::kib(32))]
fn reading_ahead_is_bounded(
    #[case] budget: ByteSize,
    #[case] room: ByteSize,
    #[case] peak: ByteSize,
) -> Result<()> {
    let ctx = sim()?;
    let tensors = Loader::new().iterate_with(&numbered()?, &ctx, budget, allocator(&ctx, room))?;
    assert_eq!(last_bytes(tensors)?, [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(ctx.stats().device.peak_live, peak);
    Ok(())
}

#[rstest]
#[case(|_: &Context| Err(Error::new(ErrorKind::OutOfMemory, "no room")), ErrorKind::OutOfMemory)]
#[case(|ctx: &Context| ctx.empty([3], DType::U8), ErrorKind::WrongShape)]
#[case(|_: &Context| Tensor::zeros([TENSOR.get()], DType::U8), ErrorKind::WrongPlace)]
fn a_bad_allocation_ends_the_iterator_and_frees_the_rest(
    #[case] bad: fn(&Context) -> Result<Tensor>,
    #[case] kind: ErrorKind,
) -> Result<()> {
    let ctx = sim()?;
    let (device, mut good) = (ctx.clone(), allocator(&ctx, ByteSize::MAX));
    let allocate =
        move |it: &Allocation| if it.tensors[0].name == "5" { bad(&device) } else { good(it) };
    let mut tensors =
        Loader::new().iterate_with(&numbered()?, &ctx, ByteSize::kib(12), allocate)?;
    let error = tensors.find_map(Result::err).unwrap();
    assert_eq!(error.kind(), kind);
    assert!(error.to_string().starts_with("`5`: "), "{error}");
    assert!(tensors.next().is_none());
    assert_eq!(ctx.stats().device.live, ByteSize::ZERO);
    Ok(())
}

#[test]
fn a_wait_ends_while_a_tensor_is_still_loading() -> Result<()> {
    let (ctx, (go_on, held_up)) = (sim()?, mpsc::channel::<()>());
    let loader = Loader::new().progress(move |_| {
        _ = held_up.recv();
        ControlFlow::Continue(())
    });
    let mut tensors = loader.iterate(&numbered()?, &ctx, ByteSize::MAX)?;
    let was_ready = tensors.wait(Duration::from_millis(5));
    drop(go_on);
    assert!(!was_ready && tensors.wait(Duration::MAX));
    assert_eq!(last_bytes(tensors)?, [0, 1, 2, 3, 4, 5, 6, 7]);
    Ok(())
}

#[test]
fn a_device_tensor_can_be_cut_and_converted_as_a_stored_one() -> Result<()> {
    let tensor = sim()?.stream()?.upload([2, 2], &[1.0_f32, 2.0, 3.0, 4.0])?;
    let column = StoredTensor::from_tensor(&tensor).narrow(1, 1..)?.to_dtype(DType::F64)?;
    assert_eq!(column.to_host()?.to_vec::<f64>()?, [2.0, 4.0]);
    Ok(())
}
