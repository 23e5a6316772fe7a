//! Running both of a kernel's bodies, and finding where their results differ.

use super::real_body::{Lent, RealBody, Writes};
use super::spans::span_of;
use super::{Call, Operand, rust_body};
use crate::error::Checked;
use crate::task::Buffer;
use crate::{Finding, FindingKind, Tolerance};
use gangway_core::{DType, bf16, f16};
use std::ops::Range;

/// The bytes that are compared at once, since a launch changes little of a large tensor.
const PAGE: usize = 4096;

/// What one body left in a buffer.
struct Output<'a> {
    bytes: &'a [u8],
    /// In order, and counted from `start` bytes before the buffer.
    unwritten: &'a [Range<usize>],
    start: usize,
}

impl Output<'_> {
    /// `None` if any of these bytes was never written.
    fn get(&self, bytes: Range<usize>) -> Option<&[u8]> {
        let is_unwritten =
            self.next_gap(&bytes).is_some_and(|it| it.start < self.start + bytes.end);
        (!is_unwritten).then(|| &self.bytes[bytes])
    }

    fn has_none_of(&self, bytes: &Range<usize>) -> bool {
        let (start, end) = (self.start + bytes.start, self.start + bytes.end);
        self.next_gap(bytes).is_some_and(|gap| gap.start <= start && end <= gap.end)
    }

    fn next_gap(&self, bytes: &Range<usize>) -> Option<&Range<usize>> {
        let start = self.start + bytes.start;
        self.unwritten.get(self.unwritten.partition_point(|gap| gap.end <= start))
    }
}

/// Runs the real body on copies of the outputs, and then the Rust body on the outputs themselves.
///
/// # Safety
///
/// The call's buffers are the caller's to use.
pub(super) unsafe fn run(call: &Call<'_>, real: &RealBody, tolerance: Tolerance) -> Checked {
    // SAFETY: the contracts are the same.
    let lent = unsafe { real.run_with(call, Writes::ToCopies) }?;
    // SAFETY: as above.
    unsafe { rust_body::run(call) }?;
    let spans: Vec<Buffer> = lent.iter().map(|lent| lent.span.clone()).collect();
    for operand in call.operands().filter(Operand::is_writable) {
        let Some(buffer) = operand.buffer else { continue };
        let Lent { span, copy, unwritten, .. } = &lent[span_of(&spans, buffer)];
        let (start, copy) =
            (buffer.bytes.start - span.bytes.start, copy.as_deref().unwrap_or_default());
        let by_real = Output { bytes: &copy[start..][..buffer.bytes.len()], unwritten, start };
        // SAFETY: the caller vouches for the buffer.
        let (bytes, unwritten) = (unsafe { buffer.contents() }, &buffer.unwritten());
        compare(&operand, &by_real, &Output { bytes, unwritten, start: 0 }, tolerance)?;
    }
    Ok(())
}

fn compare(
    operand: &Operand<'_>,
    real: &Output<'_>,
    rust: &Output<'_>,
    tolerance: Tolerance,
) -> Checked {
    let dtype = operand.param.dtype();
    let (size, len) = (dtype.alignment().get(), rust.bytes.len());
    let element = |index: usize| index * size..(index + 1) * size;
    let differs = |&index: &usize| match (real.get(element(index)), rust.get(element(index))) {
        (Some(a), Some(b)) => a != b && !is_close(dtype, a, b, tolerance),
        (a, b) => a.is_some() != b.is_some(),
    };
    let may_differ = |page: &Range<usize>| match (real.get(page.clone()), rust.get(page.clone())) {
        (Some(a), Some(b)) => a != b,
        _ => !(real.has_none_of(page) && rust.has_none_of(page)),
    };
    let pages = (0..len).step_by(PAGE).map(|start| start..len.min(start + PAGE)).filter(may_differ);
    let mut different = pages.flat_map(|page| page.start / size..page.end / size).filter(differs);
    let Some(first) = different.next() else { return Ok(()) };
    let (name, count) = (operand.name(), 1 + different.count());
    let says = |output: &Output<'_>| match output.get(element(first)) {
        Some(bytes) => format!("gives {}", show(dtype, bytes)),
        None => "leaves it unwritten".into(),
    };
    let finding = Finding::new(FindingKind::Mismatch, format_args!("element {first} of `{name}`"))
        .line(format_args!("the real body {}, and the Rust body {}", says(real), says(rust)))
        .line(format_args!("{count} of its {} elements differ", len / size));
    Err(match floats(dtype, &[0; 8][..size]) {
        Some(_) => finding.line(format_args!("by more than {tolerance}")),
        None => finding,
    })
}

/// The parts of a floating-point element, and the gap from 1 to the next value of their type.
fn floats(dtype: DType, bytes: &[u8]) -> Option<([f64; 2], f64)> {
    let (bits, single) = (bits(bytes), |bits: u64| f64::from(f32::from_bits(bits as u32)));
    Some(match dtype {
        DType::F16 => ([f16::from_bits(bits as u16).into(), 0.0], f16::EPSILON.into()),
        DType::BF16 => ([bf16::from_bits(bits as u16).into(), 0.0], bf16::EPSILON.into()),
        DType::F32 | DType::C64 => ([single(bits), single(bits >> 32)], f32::EPSILON.into()),
        DType::F64 => ([f64::from_bits(bits), 0.0], f64::EPSILON),
        _ => return None,
    })
}

fn is_close(dtype: DType, a: &[u8], b: &[u8], tolerance: Tolerance) -> bool {
    let (Some((a, epsilon)), Some((b, _))) = (floats(dtype, a), floats(dtype, b)) else {
        return false;
    };
    a.into_iter().zip(b).all(|(a, b)| tolerance.accepts(a, b, epsilon))
}

fn bits(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

fn show(dtype: DType, bytes: &[u8]) -> String {
    let spare = 64 - 8 * bytes.len();
    match (floats(dtype, bytes), dtype) {
        (Some(([real, imaginary], _)), DType::C64) => format!("{real:?}{imaginary:+?}i"),
        (Some(([value, _], _)), DType::F64) => format!("{value:?}"),
        (Some(([value, _], _)), _) => format!("{:?}", value as f32),
        (_, DType::I8 | DType::I16 | DType::I32 | DType::I64) => {
            ((bits(bytes) << spare).cast_signed() >> spare).to_string()
        }
        _ => bits(bytes).to_string(),
    }
}
