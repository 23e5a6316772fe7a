//! The device, the files and the comparisons that the tests share.
#![allow(dead_code, reason = "each test program uses a part")]

use candle_core::{Device, Tensor};
use candle_nn::VarBuilder;
use gangway::{ErrorKind, Saver};
use std::error::Error;
use tempfile::TempDir;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// With the `cuda` feature, a machine with no GPU fails the tests.
pub(crate) fn device() -> Device {
    if cfg!(feature = "cuda") { Device::new_cuda(0).unwrap() } else { Device::Cpu }
}

/// A folder with these tensors in `model.safetensors`.
pub(crate) fn folder(tensors: &[(&str, gangway::Tensor)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let tensors = tensors.iter().map(|(name, tensor)| (name, tensor));
    Saver::new().save(tensors, folder.path().join("model.safetensors")).unwrap();
    folder
}

/// `F32` values that differ from each other, and that no narrower type holds.
pub(crate) fn thirds(dims: &[usize]) -> gangway::Tensor {
    let values = (0..dims.iter().product()).map(|it: usize| it as f32 + 1.0 / 3.0);
    gangway::Tensor::from_vec(dims, values.collect()).unwrap()
}

/// candle's own builder for a [`folder`], on the CPU.
pub(crate) fn peer(folder: &TempDir, dtype: candle_core::DType) -> VarBuilder<'static> {
    let files = [folder.path().join("model.safetensors")];
    // SAFETY: the tests that compare with it leave the file alone.
    unsafe { VarBuilder::from_mmaped_safetensors(&files, dtype, &Device::Cpu) }.unwrap()
}

#[track_caller]
pub(crate) fn assert_same(ours: &Tensor, theirs: &Tensor) {
    assert_eq!((ours.dtype(), ours.dims()), (theirs.dtype(), theirs.dims()));
    assert!(safetensors::View::data(ours) == safetensors::View::data(theirs), "{ours} != {theirs}");
}

/// Requires a failure whose source is an error of Gangway's of this `kind`, and returns its message.
#[track_caller]
pub(crate) fn refusal<T>(result: candle_core::Result<T>, kind: ErrorKind) -> String {
    let Err(error) = result else { panic!("it succeeded") };
    let source = error.source().and_then(|it| it.downcast_ref::<gangway::Error>());
    assert_eq!(source.map(gangway::Error::kind), Some(kind), "{error}");
    error.to_string()
}
