//! A reshaped tensor has the bytes that it had, however it was cut, joined or transposed.

use crate::Folder;
use fastrand::Rng;
use gangway_core::{ByteSize, DType, ErrorKind, Result};
use gangway_params::{Checkpoint, Durability, Loader, Saver, StoredTensor};
use gangway_runtime::Tensor;
use rstest::rstest;

/// A shape of `len` elements, which may have dimensions of 1.
fn any_shape(mut len: usize, rng: &mut Rng) -> Vec<usize> {
    let mut dims = Vec::new();
    for _ in 0..rng.usize(..4) {
        let factors = Vec::from_iter((1..=len).filter(|&it| len.is_multiple_of(it)));
        len /= *dims.push_mut(rng.choice(factors).unwrap());
    }
    dims.extend((len > 1 || rng.bool()).then_some(len));
    rng.shuffle(&mut dims);
    dims
}

fn edit(tensor: &StoredTensor, rng: &mut Rng) -> Result<StoredTensor> {
    let dims = tensor.shape().dims();
    let [dim, other] = [(); 2].map(|()| rng.usize(..dims.len().max(1)));
    let len = dims.get(dim).copied().unwrap_or(1);
    let cut = tensor.narrow(dim, rng.usize(..=len / 3)..len - rng.usize(..=len / 3));
    match rng.u8(..5) {
        0 => cut,
        1 | 2 => tensor.transpose(dim, other),
        3 => StoredTensor::concat(dim, [&cut?, tensor]),
        _ => tensor.to_dtype(DType::F64),
    }
}

#[rstest]
fn reshaping_keeps_the_bytes(#[values(DType::F32, DType::F4)] dtype: DType) -> Result<()> {
    let (ctx, folder) = (gangway::open("sim")?, Folder::new());
    let values = Tensor::from_vec([240], Vec::from_iter((0..240).map(|it| it as f32 * 1.37)))?;
    let whole = values.view_bytes(ByteSize::ZERO, [240], dtype)?;
    Saver::new().durability(Durability::PageCache).save_folder([("w", &whole)], folder.path())?;
    let (stored, mut checked) = (Checkpoint::open(folder.path())?.remove("w")?, 0);
    for seed in 0..200 {
        let (mut rng, mut tensor) = (Rng::with_seed(seed), stored.clone());
        for _ in 0..5 {
            let dims = any_shape(tensor.shape().dims().iter().product(), &mut rng);
            match tensor.reshape(dims.clone()) {
                Ok(reshaped) => {
                    let (before, after) = (tensor.to_host()?, reshaped.to_host()?);
                    assert_eq!(after.shape().dims(), dims);
                    assert_eq!(before.to_bytes()?, after.to_bytes()?, "seed {seed}");
                    (tensor, checked) = (reshaped, checked + 1);
                }
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                Err(error) => assert_eq!((error.kind(), dtype), (ErrorKind::Misaligned, DType::F4)),
            }
            tensor = edit(&tensor, &mut rng).unwrap_or(tensor);
        }
        let plan = Checkpoint::from_iter([("w", tensor.clone())]);
        let loaded = Loader::new().budget(ByteSize::kib(16)).load(&plan, &ctx)?;
        assert_eq!(loaded.get("w")?.to_bytes()?, tensor.to_host()?.to_bytes()?, "seed {seed}");
    }
    assert!(checked > 700, "only {checked} shapes were taken");
    Ok(())
}

#[rstest]
#[case::other_elements(&[4, 6], &[5, 5], ErrorKind::WrongShape)]
#[case::overflow(&[4, 6], &[usize::MAX, 2], ErrorKind::WrongShape)]
#[case::scattered_rows(&[100, 65], &[6500], ErrorKind::Unsupported)]
#[case::too_many_pieces(&[2, 1 << 19, 4], &[1 << 22], ErrorKind::LimitExceeded)]
fn a_transposed_tensor_refuses(
    #[case] stored: &[usize],
    #[case] wanted: &[usize],
    #[case] kind: ErrorKind,
) -> Result<()> {
    let tensor = StoredTensor::from_tensor(&Tensor::zeros(stored, DType::U8)?);
    assert_eq!(tensor.transpose(0, stored.len() - 1)?.reshape(wanted).unwrap_err().kind(), kind);
    Ok(())
}
