//! Tied, fused and sharded tensors.

use crate::support::{Result, assert_same, device, folder, peer, refusal, thirds};
use candle_core::{DType, Tensor};
use candle_nn::var_builder::Shard;
use gangway::{Checkpoint, ErrorKind, Loader, Rank};
use gangway_candle::{load_with, sharded};
use rstest::rstest;
use std::ops::ControlFlow;

#[test]
fn a_plan_is_sharded_fused_and_converted_on_the_way() -> Result {
    let folder =
        folder(&[("q", thirds(&[4, 6])), ("k", thirds(&[2, 6])), ("other", thirds(&[2, 2]))]);
    let plan = Checkpoint::open(&folder)?
        .select(["q", "k"])?
        .map(|_, it| it.shard(1, Rank::new(2, 3)?))?
        .concat("qk", 0, ["q", "k"])?;
    let (ours, theirs) =
        (load_with(&mut Loader::new(), plan, DType::BF16, &device())?, peer(&folder, DType::BF16));
    let whole = Tensor::cat(&[theirs.get_unchecked("q")?, theirs.get_unchecked("k")?], 0)?;
    assert_same(&ours.get((6, 2), "qk")?, &whole.narrow(1, 4, 2)?);
    assert!(!ours.contains_tensor("q") && !ours.contains_tensor("other"));
    Ok(())
}

#[rstest]
fn tied_weights_are_loaded_once(#[values(DType::F32, DType::F16)] dtype: DType) -> Result {
    let (folder, mut total) = (folder(&[("embed", thirds(&[4, 4]))]), 0);
    let plan = Checkpoint::open(&folder)?.tie("head", "embed")?;
    let mut loader = Loader::new().progress(|so_far| {
        total = so_far.total.get();
        ControlFlow::Continue(())
    });
    let vb = load_with(&mut loader, plan.clone(), dtype, &device())?;
    drop(loader);
    assert_eq!(total, 16 * dtype.size_in_bytes());
    for vb in [vb.to_dtype(DType::F64), vb] {
        assert_eq!(vb.get((4, 4), "head")?.id(), vb.get((4, 4), "embed")?.id());
    }

    let vb = sharded(plan, dtype, &device())?;
    let share = |name, rank| vb.get_with_hints((), name, Shard { dim: 0, rank, world_size: 2 });
    assert_eq!(share("head", 1)?.id(), share("embed", 1)?.id());
    assert_ne!(share("head", 0)?.id(), share("embed", 1)?.id());
    Ok(())
}

#[test]
#[cfg(feature = "pytorch")]
fn a_pytorch_files_views_are_tensors_of_their_own_and_its_ties_are_kept() -> Result {
    let vb =
        gangway_candle::load("../params/tests/samples/pytorch/views.pt", DType::F32, &device())?;
    assert_eq!(vb.get((4, 6), "tied")?.id(), vb.get((4, 6), "base")?.id());
    let rows = Tensor::arange(6.0_f32, 18.0, &candle_core::Device::Cpu)?.reshape((2, 6))?;
    assert_same(&vb.get((2, 6), "rows")?, &rows);
    Ok(())
}

#[rstest]
fn a_hint_cuts_any_dimension(#[values(0, 1, 2)] dim: usize) -> Result {
    let folder = folder(&[("w", thirds(&[4, 6, 2]))]);
    let vb = sharded(Checkpoint::open(&folder)?, DType::F16, &device())?;
    let whole = peer(&folder, DType::F16).get_unchecked("w")?;
    for (rank, share) in whole.chunk(2, dim)?.iter().enumerate() {
        assert_same(&vb.get_with_hints((), "w", Shard { dim, rank, world_size: 2 })?, share);
    }
    assert_same(&vb.get((4, 6, 2), "w")?, &whole);
    Ok(())
}

#[test]
fn a_hint_that_does_not_fit_is_refused() -> Result {
    let folder = folder(&[("w", thirds(&[4, 6]))]);
    let vb = sharded(Checkpoint::open(&folder)?, DType::F32, &device())?;
    let get =
        |dim, rank, world_size| vb.get_with_hints((4, 6), "w", Shard { dim, rank, world_size });
    assert!(
        get(1, 0, 4).unwrap_err().to_string().starts_with("Cannot divide tensor of shape [4, 6]")
    );
    refusal(get(2, 0, 2), ErrorKind::WrongShape);
    refusal(get(0, 2, 2), ErrorKind::OutOfRange);
    refusal(get(0, 0, 0), ErrorKind::OutOfRange);
    Ok(())
}
