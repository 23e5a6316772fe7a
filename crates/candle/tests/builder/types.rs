//! Tensors that are not plain floats.

use crate::support::{Result, assert_same, device, folder, peer, refusal, thirds};
use candle_core::{DType, Device, Tensor};
use gangway::{DType as Stored, ErrorKind};
use gangway_candle::load;
use rstest::rstest;

/// A tensor of this type with 24 bytes, which are no NaN in any type.
fn of(dtype: Stored) -> gangway::Tensor {
    let bytes = Vec::from_iter(1..=24);
    gangway::Tensor::from_bytes([24 * 8 / dtype.bits()], dtype, &bytes).unwrap()
}

#[rstest]
#[case(Stored::U8, DType::U8)]
#[case(Stored::U32, DType::U32)]
#[case(Stored::I16, DType::I16)]
#[case(Stored::I32, DType::I32)]
#[case(Stored::I64, DType::I64)]
#[case(Stored::F8E4M3, DType::F8E4M3)]
#[case(Stored::U16, DType::U32)]
#[case(Stored::U8, DType::F16)]
#[case(Stored::I64, DType::F32)]
#[case(Stored::U16, DType::F32)]
fn a_float_builder_gives_other_types_as_candles_does(
    #[case] stored: Stored,
    #[case] asked: DType,
) -> Result {
    let folder = folder(&[("t", of(stored))]);
    let (ours, theirs) = (load(&folder, DType::F16, &device())?, peer(&folder, DType::F16));
    assert_same(&ours.get_unchecked_dtype("t", asked)?, &theirs.get_unchecked_dtype("t", asked)?);
    Ok(())
}

#[rstest]
#[case(Stored::F4, DType::F4)]
#[case(Stored::F6E2M3, DType::F6E2M3)]
#[case(Stored::F6E3M2, DType::F6E3M2)]
#[case(Stored::F8E8M0, DType::F8E8M0)]
fn microscaling_types_keep_their_bytes(#[case] stored: Stored, #[case] asked: DType) -> Result {
    use candle_core::CpuStorage::{F4, F6E2M3, F6E3M2, F8E8M0};
    let vb = load(folder(&[("t", of(stored))]).path(), DType::BF16, &device())?;
    let tensor = vb.to_dtype(asked).get(of(stored).len(), "t")?;
    assert_eq!(tensor.dtype(), asked);
    let bytes = match &*tensor.storage_and_layout().0 {
        candle_core::Storage::Cpu(F4(it) | F6E2M3(it) | F6E3M2(it) | F8E8M0(it)) => it.clone(),
        #[cfg(feature = "cuda")]
        candle_core::Storage::Cuda(storage) => {
            use candle_core::cuda::CudaStorageSlice::{F4, F6E2M3, F6E3M2, F8E8M0};
            let (F4(it) | F6E2M3(it) | F6E3M2(it) | F8E8M0(it)) = &storage.slice else { panic!() };
            storage.device.clone_dtoh(it)?
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(bytes, of(stored).to_bytes()?);
    Ok(())
}

#[rstest]
#[case(Stored::Bool, [0, 1, 1], [0.0, 1.0, 1.0])]
#[case(Stored::I8, [0x80, 0xff, 0x7f], [-128.0, -1.0, 127.0])]
#[case(Stored::F8E5M2, [0x3c, 0xc0, 0x7b], [1.0, -2.0, 57344.0])]
#[case(Stored::F8E4M3Fnuz, [0x40, 0xc8, 0x7f], [1.0, -2.0, 240.0])]
#[case(Stored::F8E5M2Fnuz, [0x40, 0xc4, 0x7f], [1.0, -2.0, 57344.0])]
fn a_type_that_candle_lacks_is_widened(
    #[case] stored: Stored,
    #[case] bytes: [u8; 3],
    #[case] values: [f32; 3],
) -> Result {
    let folder = folder(&[("t", gangway::Tensor::from_bytes([3], stored, &bytes)?)]);
    let (vb, expected) =
        (load(&folder, DType::F32, &device())?, Tensor::new(&values, &Device::Cpu)?);
    for dtype in [DType::F32, DType::I64] {
        assert_same(&vb.to_dtype(dtype).get(3, "t")?, &expected.to_dtype(dtype)?);
    }
    Ok(())
}

#[rstest]
fn a_type_that_nothing_holds_fails_only_when_asked_for(
    #[values(Stored::U64, Stored::C64)] stored: Stored,
) -> Result {
    let folder = folder(&[("odd", of(stored)), ("w", thirds(&[2]))]);
    let vb = load(&folder, DType::F32, &device())?;
    assert_same(&vb.get(2, "w")?, &Tensor::new(thirds(&[2]).to_vec::<f32>()?, &Device::Cpu)?);
    assert!(vb.contains_tensor("odd"));
    let message = refusal(vb.get(3, "odd"), ErrorKind::WrongType);
    assert!(message.starts_with(&format!("`odd`: candle has no {stored}")), "{message}");
    Ok(())
}

#[test]
#[cfg(feature = "gguf")]
fn a_quantised_tensor_is_refused_by_its_encoding() -> Result {
    let vb = load("../params/tests/samples/gguf/encodings.gguf", DType::F32, &device())?;
    let message = refusal(vb.get((1, 32), "Q4_0"), ErrorKind::WrongType);
    assert!(message.contains("quantised as Q4_0"), "{message}");
    Ok(())
}

#[test]
fn an_empty_tensor_whose_strides_overflow_fails_only_when_asked_for() -> Result {
    let vast = gangway::Tensor::zeros([0, usize::MAX / 2, 4], Stored::F32)?;
    let vb = load(folder(&[("vast", vast)]).path(), DType::F32, &device())?;
    refusal(vb.get_unchecked("vast"), ErrorKind::SizeOverflow);
    Ok(())
}
