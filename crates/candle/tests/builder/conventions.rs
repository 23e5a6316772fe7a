//! What models expect of any `VarBuilder`.

use crate::support::{Result, assert_same, device, folder, peer, refusal, thirds};
use candle_core::{DType, Device, MetalDevice};
use gangway::{Checkpoint, ErrorKind};
use gangway_candle::{load, sharded};
use rstest::rstest;

#[rstest]
fn tensors_are_those_of_candles_loader(
    #[values(DType::F64, DType::F32, DType::F16, DType::BF16, DType::F8E4M3, DType::U32)]
    dtype: DType,
) -> Result {
    let shapes: [(&str, &[usize]); 4] =
        [("a.matrix", &[3, 5]), ("a.scalar", &[]), ("a.empty", &[0, 4]), ("a.long", &[700_001])];
    let (folder, device) = (folder(&shapes.map(|(name, dims)| (name, thirds(dims)))), device());
    let (ours, theirs) = (load(&folder, dtype, &device)?, peer(&folder, dtype));
    for (name, dims) in shapes {
        let tensor = ours.pp("a").get(dims, &name[2..])?;
        assert!(tensor.device().same_device(&device));
        assert_same(&tensor, &theirs.get(dims, name)?);
        assert_same(&ours.get_unchecked(name)?, &tensor);
    }
    Ok(())
}

#[test]
fn a_missing_name_and_a_wrong_shape_give_candles_errors() -> Result {
    let folder = folder(&[("fc.weight", thirds(&[2, 3]))]);
    let (ours, theirs) = (load(&folder, DType::F32, &device())?, peer(&folder, DType::F32));
    assert_eq!(["weight", "bias"].map(|it| ours.pp("fc").contains_tensor(it)), [true, false]);
    for name in ["fc.weight", "fc.bias"] {
        // A backtrace may follow the first line.
        let [ours, theirs] =
            [&ours, &theirs].map(|it| it.get((3, 2), name).unwrap_err().to_string());
        assert_eq!(ours.lines().next(), theirs.lines().next());
    }
    Ok(())
}

#[test]
fn another_float_type_is_made_from_the_stored_values() -> Result {
    let folder = folder(&[("norm", thirds(&[8]))]);
    let vb = load(&folder, DType::BF16, &device())?;
    for dtype in [DType::F32, DType::F16] {
        assert_same(&vb.to_dtype(dtype).get(8, "norm")?, &peer(&folder, dtype).get(8, "norm")?);
    }
    Ok(())
}

#[test]
fn only_a_request_for_another_type_needs_the_files() -> Result {
    let folder = folder(&[("norm", thirds(&[2]))]);
    let vb = load(&folder, DType::F32, &device())?;
    std::fs::write(folder.path().join("model.safetensors"), "")?;
    assert_eq!(vb.get(2, "norm")?.to_vec1::<f32>()?, thirds(&[2]).to_vec::<f32>()?);
    let message = refusal(vb.to_dtype(DType::F16).get(2, "norm"), ErrorKind::BadCheckpoint);
    assert!(message.starts_with("`norm`: "), "{message}");
    Ok(())
}

#[rstest]
fn a_builder_can_be_moved_to_another_device(
    #[values(DType::F32, DType::F16)] dtype: DType,
) -> Result {
    let folder = folder(&[("w", thirds(&[4]))]);
    for (from, to) in [(device(), Device::Cpu), (Device::Cpu, device())] {
        let moved =
            load(&folder, DType::F32, &from)?.set_device(to.clone()).to_dtype(dtype).get(4, "w")?;
        assert!(moved.device().same_device(&to));
        assert_same(&moved, &peer(&folder, dtype).get(4, "w")?);
    }
    Ok(())
}

#[test]
fn other_threads_use_a_builder_and_its_tensors() -> Result {
    let folder = folder(&[("w", thirds(&[1 << 16]))]);
    let (vb, folder) = (&load(&folder, DType::F32, &device())?, &folder);
    std::thread::scope(|scope| {
        for dtype in [DType::F32, DType::F16, DType::BF16, DType::F64] {
            let get = move |vb: &candle_nn::VarBuilder| vb.get_unchecked_dtype("w", dtype).unwrap();
            scope.spawn(move || assert_same(&get(vb), &get(&peer(folder, dtype))));
        }
    });
    Ok(())
}

#[test]
fn a_path_that_is_no_checkpoint_is_refused_with_gangways_error() -> Result {
    let (folder, device) = (tempfile::tempdir()?, device());
    let path = folder.path().join("model.safetensors");
    refusal(load(&path, DType::F32, &device), ErrorKind::NotFound);
    std::fs::write(&path, "<html>")?;
    let message = refusal(load(&path, DType::F32, &device), ErrorKind::BadCheckpoint);
    assert!(message.contains("model.safetensors"), "{message}");
    Ok(())
}

#[rstest]
#[case::metal(Device::Metal(MetalDevice), "Metal")]
#[cfg_attr(
    not(feature = "cuda"),
    case::cuda(Device::Cuda(candle_core::CudaDevice), "`cuda` feature")
)]
fn a_device_that_cannot_be_loaded_onto_is_refused(
    #[case] device: Device,
    #[case] cause: &str,
) -> Result {
    let folder = folder(&[("w", thirds(&[1]))]);
    assert!(refusal(load(&folder, DType::F32, &device), ErrorKind::Unsupported).contains(cause));
    refusal(sharded(Checkpoint::open(&folder)?, DType::F32, &device), ErrorKind::Unsupported);
    Ok(())
}
