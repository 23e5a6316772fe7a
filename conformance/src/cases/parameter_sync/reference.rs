//! What a load should give, worked out an element at a time.

use super::model::Weight;
use crate::case::Outcome;
use crate::rig::expect_bytes;
use gangway_core::DType;
use gangway_runtime::Tensor;
use std::ops::Range;

/// The types that convert to each other.
pub(super) const FLOATS: [DType; 8] = {
    use DType::*;
    [F64, F32, F16, BF16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz]
};

/// A float type that is narrower than `f32`, by its definition.
pub(super) struct Narrow {
    sign: u64,
    mantissa_bits: i32,
    bias: i32,
    /// The code of the largest finite value.
    pub(super) largest: u64,
    has_infinity: bool,
    /// Otherwise that code is the one NaN.
    has_negative_zero: bool,
}

impl Narrow {
    pub(super) fn of(dtype: DType) -> Option<Self> {
        let (mantissa_bits, bias, largest, has_infinity, has_negative_zero) = match dtype {
            DType::F16 => (10, 15, 0x7bff, true, true),
            DType::BF16 => (7, 127, 0x7f7f, true, true),
            DType::F8E4M3 => (3, 7, 0x7e, false, true),
            DType::F8E5M2 => (2, 15, 0x7b, true, true),
            DType::F8E4M3Fnuz => (3, 8, 0x7f, false, false),
            DType::F8E5M2Fnuz => (2, 16, 0x7f, false, false),
            _ => return None,
        };
        let sign = 1 << (dtype.bits() - 1);
        Some(Self { sign, mantissa_bits, bias, largest, has_infinity, has_negative_zero })
    }

    /// The value of a positive code, as if the finite ones went on for ever.
    pub(super) fn magnitude(&self, code: u64) -> f64 {
        let (one, exponent) = (1 << self.mantissa_bits, (code >> self.mantissa_bits) as i32);
        let steps = code % one + if exponent > 0 { one } else { 0 };
        steps as f64 * 2_f64.powi(exponent.max(1) - self.bias - self.mantissa_bits)
    }

    fn decode(&self, code: u64) -> f64 {
        let magnitude = match code % self.sign {
            0 if code == self.sign && !self.has_negative_zero => f64::NAN,
            code if code <= self.largest => self.magnitude(code),
            code if code == self.largest + 1 && self.has_infinity => f64::INFINITY,
            _ => f64::NAN,
        };
        if code >= self.sign { -magnitude } else { magnitude }
    }

    /// Searches the codes for the nearest. `value` is a number.
    fn encode(&self, value: f64) -> u64 {
        let (mut below, mut above) = (0, self.largest + u64::from(self.has_infinity));
        while above - below > 1 {
            let middle = below.midpoint(above);
            *if self.magnitude(middle) <= value.abs() { &mut below } else { &mut above } = middle;
        }
        let halfway = self.magnitude(below).midpoint(self.magnitude(above));
        let goes_up = value.abs() > halfway || (value.abs() == halfway && above % 2 == 0);
        let code = if goes_up { above } else { below };
        let is_negative = value.is_sign_negative() && (code > 0 || self.has_negative_zero);
        code + if is_negative { self.sign } else { 0 }
    }
}

fn decode(dtype: DType, code: u64) -> f64 {
    match (Narrow::of(dtype), dtype) {
        (Some(narrow), _) => narrow.decode(code),
        (_, DType::F32) => f32::from_bits(code as u32).into(),
        (_, DType::F8E8M0) if code == 0xff => f64::NAN,
        (_, DType::F8E8M0) => 2_f64.powi(code as i32 - 127),
        _ => f64::from_bits(code),
    }
}

fn encode(dtype: DType, value: f64) -> u64 {
    match (Narrow::of(dtype), dtype) {
        (Some(narrow), _) => narrow.encode(value),
        (_, DType::F32) => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// The elements of `bytes`. The first of those in one byte has its low bits.
fn codes(dtype: DType, bytes: &[u8]) -> Vec<u64> {
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    match dtype.bits() {
        4 => bytes.iter().flat_map(|&byte| [byte & 15, byte >> 4].map(u64::from)).collect(),
        6 => bytes.chunks(3).flat_map(|it| [0, 6, 12, 18].map(|at| word(it) >> at & 63)).collect(),
        bits => bytes.chunks(bits / 8).map(word).collect(),
    }
}

/// A tensor in row-major order. Each element is kept as it was stored, with the type that it had.
#[derive(Clone)]
pub(super) struct Reference {
    pub(super) dtype: DType,
    pub(super) dims: Vec<usize>,
    elements: Vec<(DType, u64)>,
}

impl Reference {
    pub(super) fn of(Weight { dtype, shape, bytes, .. }: &Weight) -> Self {
        let elements = codes(*dtype, bytes).into_iter().map(|code| (*dtype, code)).collect();
        Self { dtype: *dtype, dims: shape.dims().to_vec(), elements }
    }

    /// A tensor of its type, whose element at each index is what `pick` gives for that.
    fn build(&self, dims: Vec<usize>, pick: impl Fn(&mut [usize]) -> (DType, u64)) -> Self {
        let mut index = dims.clone();
        let element = |mut position: usize| {
            for (index, extent) in index.iter_mut().zip(&dims).rev() {
                (*index, position) = (position % extent, position / extent);
            }
            pick(&mut index)
        };
        let elements = (0..dims.iter().product()).map(element).collect();
        Self { dtype: self.dtype, dims, elements }
    }

    fn at(&self, index: &[usize]) -> (DType, u64) {
        self.elements
            [index.iter().zip(&self.dims).fold(0, |at, (index, extent)| at * extent + index)]
    }

    fn dims_with(&self, dim: usize, extent: usize) -> Vec<usize> {
        [&self.dims[..dim], &[extent], &self.dims[dim + 1..]].concat()
    }

    pub(super) fn narrow(&self, dim: usize, range: Range<usize>) -> Self {
        self.build(self.dims_with(dim, range.len()), |index| {
            index[dim] += range.start;
            self.at(index)
        })
    }

    pub(super) fn transpose(&self, a: usize, b: usize) -> Self {
        let mut dims = self.dims.clone();
        dims.swap(a, b);
        self.build(dims, |index| {
            index.swap(a, b);
            self.at(index)
        })
    }

    pub(super) fn to_dtype(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    pub(super) fn concat(dim: usize, parts: &[Self]) -> Self {
        let extent = parts.iter().map(|part| part.dims[dim]).sum();
        parts[0].build(parts[0].dims_with(dim, extent), |index| {
            let mut parts = parts;
            while index[dim] >= parts[0].dims[dim] {
                (index[dim], parts) = (index[dim] - parts[0].dims[dim], &parts[1..]);
            }
            parts[0].at(index)
        })
    }

    pub(super) fn stack(dim: usize, parts: &[Self]) -> Self {
        let mut parts = parts.to_vec();
        parts.iter_mut().for_each(|part| part.dims.insert(dim, 1));
        Self::concat(dim, &parts)
    }

    /// Fails unless `tensor` is this one. A NaN that is converted can become any NaN.
    pub(super) fn expect(&self, what: &str, tensor: &Tensor) -> Outcome {
        assert_eq!((tensor.dtype(), tensor.shape().dims()), (self.dtype, &*self.dims), "{what}");
        let seen = codes(self.dtype, &tensor.to_bytes()?);
        for (index, (&(stored, code), seen)) in self.elements.iter().zip(seen).enumerate() {
            let is_right = match stored == self.dtype {
                true => seen == code,
                false if decode(stored, code).is_nan() => decode(self.dtype, seen).is_nan(),
                false => seen == encode(self.dtype, decode(stored, code)),
            };
            assert!(
                is_right,
                "{what}: element {index}, stored as {stored} {code:#x}, is {seen:#x}"
            );
        }
        Ok(())
    }
}

/// Fails unless `tensor` has the type, shape and bytes of `weight`, in any place.
pub(super) fn expect_weight(
    tensor: &Tensor,
    Weight { name, dtype, shape, bytes }: &Weight,
) -> Outcome {
    assert_eq!((tensor.dtype(), tensor.shape()), (*dtype, shape), "{name:?}");
    expect_bytes(format_args!("{name:?}"), &tensor.to_bytes()?, bytes)
}
