//! What the quickstart does in plain Rust, with no Gangway.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use std::error::Error;
use std::path::Path;

pub(crate) fn random_values(count: usize) -> Vec<f32> {
    (0..count).map(|_| fastrand::f32() - 0.5).collect()
}

/// Writes a head with 10 classes and 32 features.
pub(crate) fn write_random_checkpoint(path: &Path) -> Result<(), Box<dyn Error>> {
    let bytes = |count| random_values(count).into_iter().flat_map(f32::to_le_bytes).collect();
    let (weight, bias): (Vec<u8>, Vec<u8>) = (bytes(10 * 32), bytes(10));
    let tensors = [
        ("fc.weight", TensorView::new(Dtype::F32, vec![10, 32], &weight)?),
        ("fc.bias", TensorView::new(Dtype::F32, vec![10], &bias)?),
    ];
    Ok(std::fs::write(path, safetensors::serialize(tensors, None)?)?)
}

/// The classifier head, read from the file a second time so that a bad load shows too.
pub(crate) struct Head {
    weight: Vec<f32>,
    bias: Vec<f32>,
}

impl Head {
    pub(crate) fn read(path: &Path) -> Result<Self, Box<dyn Error>> {
        let file = std::fs::read(path)?;
        let tensors = SafeTensors::deserialize(&file)?;
        let floats = |view: TensorView<'_>| {
            view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
        };
        let (weight, bias) = (tensors.tensor("fc.weight")?, tensors.tensor("fc.bias")?);
        Ok(Self { weight: floats(weight), bias: floats(bias) })
    }

    /// Fails unless `logits` are those of `batch`, but for the rounding of fused multiply-adds.
    pub(crate) fn check(&self, batch: &[f32], logits: &[f32]) -> Result<(), String> {
        let features = self.weight.len() / self.bias.len();
        let expected = batch.chunks(features).flat_map(|x| {
            let unit = move |(weights, &bias): (&[f32], &f32)| {
                x.iter().zip(weights).fold(bias, |sum, (x, weight)| sum + x * weight)
            };
            self.weight.chunks(features).zip(&self.bias).map(unit)
        });
        let close =
            |seen: f32, expected: f32| (seen - expected).abs() <= 1e-4 * expected.abs().max(1.0);
        match logits.iter().zip(expected).find(|&(&seen, expected)| !close(seen, expected)) {
            Some((seen, expected)) => Err(format!("a logit is {seen}, and should be {expected}")),
            None => Ok(()),
        }
    }
}
