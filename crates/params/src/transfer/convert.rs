//! Converting among the float types, with one rounding.
//!
//! Values pass through `f32`, which holds those of every narrower type exactly. An `f64` on its way
//! to a narrower type is first rounded to odd, which leaves the final rounding as it would be.

use gangway_core::{DType, Error, ErrorKind, Result, f16};

/// So many values are widened at a time, which keeps them in the first-level cache.
const BATCH: usize = 512;

/// Whether a type that is given for a whole model applies to a tensor of `dtype`.
pub(crate) fn is_wide_float(dtype: DType) -> bool {
    matches!(dtype, DType::F64 | DType::F32 | DType::F16 | DType::BF16)
}

pub(crate) fn is_source(dtype: DType) -> bool {
    check_target(dtype).is_ok() || dtype == DType::F8E8M0
}

pub(crate) fn check_target(dtype: DType) -> Result<()> {
    if is_wide_float(dtype) || Float8::of(dtype).is_some() {
        return Ok(());
    }
    let message = format!(
        "a load cannot convert to {dtype}; the types are F64, F32, F16, BF16, F8_E4M3, F8_E5M2, \
         F8_E4M3FNUZ and F8_E5M2FNUZ"
    );
    Err(Error::new(ErrorKind::WrongType, message))
}

/// From one type to another that it converts to, or to itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conversion {
    pub(crate) from: DType,
    pub(crate) to: DType,
}

impl Conversion {
    pub(crate) fn is_copy(self) -> bool {
        self.from == self.to
    }

    /// The bytes of an element before and after.
    pub(crate) fn sizes(self) -> (usize, usize) {
        (self.from.bits() / 8, self.to.bits() / 8)
    }

    /// The slices hold equally many elements, at any alignment.
    pub(super) fn apply(self, from: &[u8], to: &mut [u8]) {
        if self.is_copy() {
            return to.copy_from_slice(from);
        }
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
            // SAFETY: the processor has both features.
            return unsafe { x86::apply(self, from, to) };
        }
        self.in_batches(from, to);
    }

    /// It is inlined so that its loops use the vector instructions of its caller.
    #[inline(always)]
    fn in_batches(self, from: &[u8], to: &mut [u8]) {
        let ((from_size, to_size), mut values) = (self.sizes(), [0.0; BATCH]);
        for (from, to) in from.chunks(BATCH * from_size).zip(to.chunks_mut(BATCH * to_size)) {
            let values = &mut values[..from.len() / from_size];
            self.widen(from, values);
            self.narrow(values, to);
        }
    }

    #[inline(always)]
    fn widen(self, from: &[u8], values: &mut [f32]) {
        #[inline(always)]
        fn each<const N: usize>(from: &[u8], values: &mut [f32], get: impl Fn([u8; N]) -> f32) {
            for (value, &bytes) in values.iter_mut().zip(from.as_chunks().0) {
                *value = get(bytes);
            }
        }
        match (self.from, Float8::of(self.from)) {
            (_, Some(format)) => each(from, values, |[code]| format.decode(code)),
            (DType::F64, _) if self.to == DType::F32 => {
                each(from, values, |it| f64::from_le_bytes(it) as f32);
            }
            (DType::F64, _) => each(from, values, |it| round_to_odd(f64::from_le_bytes(it))),
            (DType::F16, _) => each(from, values, |it| f16::from_le_bytes(it).to_f32()),
            (DType::BF16, _) => {
                each(from, values, |it| f32::from_bits(u32::from(u16::from_le_bytes(it)) << 16));
            }
            (DType::F8E8M0, _) => each(from, values, |[code]| match code {
                0 => f32::MIN_POSITIVE / 2.0,
                0xff => f32::NAN,
                _ => f32::from_bits(u32::from(code) << 23),
            }),
            _ => each(from, values, f32::from_le_bytes),
        }
    }

    #[inline(always)]
    fn narrow(self, values: &[f32], to: &mut [u8]) {
        #[inline(always)]
        fn each<const N: usize>(values: &[f32], to: &mut [u8], put: impl Fn(f32) -> [u8; N]) {
            for (bytes, &value) in to.as_chunks_mut().0.iter_mut().zip(values) {
                *bytes = put(value);
            }
        }
        match (self.to, Float8::of(self.to)) {
            (_, Some(format)) => each(values, to, |it| [format.encode(it)]),
            (DType::F64, _) => each(values, to, |it| f64::from(it).to_le_bytes()),
            (DType::F16, _) => each(values, to, |it| f16::from_f32(it).to_le_bytes()),
            (DType::BF16, _) => each(values, to, |it| {
                let bits = it.to_bits();
                let code = if it.is_nan() { bits >> 16 | 0x40 } else { round_off(bits, 16) };
                (code as u16).to_le_bytes()
            }),
            _ => each(values, to, f32::to_le_bytes),
        }
    }
}

/// `bits` without its lowest `count`, to nearest even.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    (bits + (1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

/// `value` itself if an `f32` holds it, and else the neighbour whose last bit is set.
#[inline(always)]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let towards_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(towards_zero | 1)
}

/// A signed float of eight bits.
#[derive(Clone, Copy)]
struct Float8 {
    mantissa_bits: u32,
    bias: u32,
    /// The code of the largest finite value.
    largest: u32,
    /// What a larger value becomes: infinity, or `largest` again.
    overflow: u32,
    /// Where it is the code of negative zero, there is only one zero.
    nan: u32,
}

impl Float8 {
    #[inline(always)]
    fn of(dtype: DType) -> Option<Self> {
        let (mantissa_bits, bias, largest, overflow, nan) = match dtype {
            DType::F8E4M3 => (3, 7, 0x7e, 0x7e, 0x7f),
            DType::F8E5M2 => (2, 15, 0x7b, 0x7c, 0x7f),
            DType::F8E4M3Fnuz => (3, 8, 0x7f, 0x7f, 0x80),
            DType::F8E5M2Fnuz => (2, 16, 0x7f, 0x7f, 0x80),
            _ => return None,
        };
        Some(Self { mantissa_bits, bias, largest, overflow, nan })
    }

    /// The `f32` whose last bit is worth as much as that of this type's subnormal values. Adding it
    /// to a small value leaves that value's code in the low bits, rounded by the processor.
    #[inline(always)]
    fn subnormal_anchor(self) -> f32 {
        f32::from_bits((127 + 24 - self.bias - self.mantissa_bits) << 23)
    }

    #[inline(always)]
    fn decode(self, code: u8) -> f32 {
        let (code, anchor) = (u32::from(code), self.subnormal_anchor());
        let magnitude = code & 0x7f;
        let value = if code == self.nan || magnitude > self.overflow {
            f32::NAN
        } else if magnitude > self.largest {
            f32::INFINITY
        } else if magnitude >> self.mantissa_bits == 0 {
            f32::from_bits(anchor.to_bits() + magnitude) - anchor
        } else {
            f32::from_bits((magnitude << (23 - self.mantissa_bits)) + ((127 - self.bias) << 23))
        };
        f32::from_bits(value.to_bits() | (code & 0x80) << 24)
    }

    #[inline(always)]
    fn encode(self, value: f32) -> u8 {
        let (bits, anchor) = (value.abs().to_bits(), self.subnormal_anchor());
        let magnitude = if bits < (128 - self.bias) << 23 {
            (value.abs() + anchor).to_bits() - anchor.to_bits()
        } else {
            round_off(bits - ((127 - self.bias) << 23), 23 - self.mantissa_bits).min(self.overflow)
        };
        let sign = value.to_bits() >> 24 & 0x80;
        (match sign | magnitude {
            _ if value.is_nan() => sign | self.nan,
            code if code == self.nan => 0,
            code => code,
        }) as u8
    }
}

/// The compiler finds no vector instructions for `f16` by itself.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Conversion, DType};
    use bytemuck::cast;
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2,f16c")]
    pub(super) fn apply(conversion: Conversion, from: &[u8], to: &mut [u8]) {
        let of_f16 = |bytes: [u8; 16]| _mm256_cvtph_ps(cast(bytes));
        let of_bf16 = |bytes: [u8; 16]| {
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(cast(bytes))))
        };
        let to_f16 =
            |values| -> [u8; 16] { cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values)) };
        let done = match (conversion.from, conversion.to) {
            (DType::BF16, DType::F16) => by_eights(from, to, |it| to_f16(of_bf16(it))),
            (DType::F32, DType::F16) => by_eights(from, to, |it: [u8; 32]| to_f16(cast(it))),
            (DType::F16, DType::F32) => by_eights::<_, 32>(from, to, |it| cast(of_f16(it))),
            (DType::F16, narrower) => {
                let mut wide = [0; 4 * super::BATCH];
                let (size, rest) =
                    (narrower.bits() / 8, Conversion { from: DType::F32, to: narrower });
                for (from, to) in
                    from.chunks(2 * super::BATCH).zip(to.chunks_mut(size * super::BATCH))
                {
                    let wide = &mut wide[..2 * from.len()];
                    apply(Conversion { from: DType::F16, to: DType::F32 }, from, wide);
                    rest.in_batches(wide, to);
                }
                return;
            }
            _ => 0,
        };
        let (from_size, to_size) = conversion.sizes();
        if done * from_size < from.len() {
            conversion.in_batches(&from[done * from_size..], &mut to[done * to_size..]);
        }
    }

    /// Returns how many elements it converted.
    #[inline(always)]
    fn by_eights<const FROM: usize, const TO: usize>(
        from: &[u8],
        to: &mut [u8],
        convert: impl Fn([u8; FROM]) -> [u8; TO],
    ) -> usize {
        for (to, &from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
            *to = convert(from);
        }
        from.len() / FROM * 8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The conformance suite checks the values, on whichever path this processor takes.
    #[test]
    fn the_portable_loops_agree_with_the_vector_ones() {
        let codes: Vec<_> = (0..=u16::MAX).step_by(7).flat_map(u16::to_le_bytes).collect();
        let types = [DType::F32, DType::F16, DType::BF16, DType::F8E4M3];
        for (from, to) in types.into_iter().flat_map(|from| types.map(|to| (from, to))) {
            let (conversion, count) = (Conversion { from, to }, 4_001);
            let (from_size, to_size) = conversion.sizes();
            let [mut portable, mut best] = [0, 1].map(|fill| vec![fill; count * to_size]);
            if !conversion.is_copy() {
                conversion.in_batches(&codes[codes.len() - count * from_size..], &mut portable);
                conversion.apply(&codes[codes.len() - count * from_size..], &mut best);
                assert!(portable == best, "{conversion:?}");
            }
        }
    }
}
