//! GGUF's numbers for the types of tensors.

use crate::Encoding;
use gangway_core::{ByteSize, DType};
use std::num::NonZeroUsize;

pub(super) enum TensorType {
    Plain(DType),
    Quantized(Encoding),
}

impl TensorType {
    /// The gaps in the numbers are types that ggml has withdrawn.
    pub(super) fn of(number: u64) -> Option<Self> {
        let plain = |dtype| Some(Self::Plain(dtype));
        let blocks = |name: &'static str, len, bytes| {
            Some(Self::Quantized(Encoding::new(
                name,
                NonZeroUsize::new(len)?,
                ByteSize::new(bytes),
            )))
        };
        match number {
            0 => plain(DType::F32),
            1 => plain(DType::F16),
            2 => blocks("Q4_0", 32, 18),
            3 => blocks("Q4_1", 32, 20),
            6 => blocks("Q5_0", 32, 22),
            7 => blocks("Q5_1", 32, 24),
            8 => blocks("Q8_0", 32, 34),
            9 => blocks("Q8_1", 32, 36),
            10 => blocks("Q2_K", 256, 84),
            11 => blocks("Q3_K", 256, 110),
            12 => blocks("Q4_K", 256, 144),
            13 => blocks("Q5_K", 256, 176),
            14 => blocks("Q6_K", 256, 210),
            15 => blocks("Q8_K", 256, 292),
            16 => blocks("IQ2_XXS", 256, 66),
            17 => blocks("IQ2_XS", 256, 74),
            18 => blocks("IQ3_XXS", 256, 98),
            19 => blocks("IQ1_S", 256, 50),
            20 => blocks("IQ4_NL", 32, 18),
            21 => blocks("IQ3_S", 256, 110),
            22 => blocks("IQ2_S", 256, 82),
            23 => blocks("IQ4_XS", 256, 136),
            24 => plain(DType::I8),
            25 => plain(DType::I16),
            26 => plain(DType::I32),
            27 => plain(DType::I64),
            28 => plain(DType::F64),
            29 => blocks("IQ1_M", 256, 56),
            30 => plain(DType::BF16),
            34 => blocks("TQ1_0", 256, 54),
            35 => blocks("TQ2_0", 256, 66),
            39 => blocks("MXFP4", 32, 17),
            40 => blocks("NVFP4", 64, 36),
            41 => blocks("Q1_0", 128, 18),
            _ => None,
        }
    }
}
