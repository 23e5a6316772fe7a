//! A kernel and its inputs for each supported form of instruction, to compare with a GPU.

mod arithmetic;
mod values;
mod warp;

use super::{Arg, HEADER, Job};
use std::fmt::Write;

const THREADS: usize = 2048;

/// How a GPU's result may differ from the interpreter's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    Exact,
    /// Which operand's payload an `f64` NaN keeps is up to the GPU's compiler.
    AnyNan,
    /// Floats of this type may differ by `relative` of their size, plus `absolute`.
    Near {
        ty: &'static str,
        relative: f64,
        absolute: f64,
    },
}

/// Some PTX that reads up to four inputs and writes two 64-bit results.
///
/// Input `i` is in `%xi`, and its lower bits in `%wi`, `%hi` and the predicate `%pi`. Each result is
/// the OR of `%dxi`, the pair `%dw(2i)` and `%dw(2i+1)`, `%dhi` and `%dpi`, which start as zero.
#[derive(Clone, Debug)]
pub struct Form {
    pub name: String,
    body: String,
    /// The kinds of value to draw for the inputs: PTX's types, and those in `values`.
    inputs: Vec<&'static str>,
    pub bound: Bound,
}

/// The letter of the registers that hold a value of this kind.
fn class(kind: &str) -> char {
    match kind {
        "pred" => 'p',
        _ if kind.ends_with("64") => 'x',
        _ if kind.ends_with("16") || kind.ends_with('8') => 'h',
        _ => 'w',
    }
}

impl Form {
    fn new(name: impl Into<String>, inputs: &[&'static str], body: impl Into<String>) -> Self {
        Self { name: name.into(), body: body.into(), inputs: inputs.into(), bound: Bound::Exact }
    }

    /// One instruction with one result.
    fn plain(opcode: String, result: &str, inputs: &[&'static str]) -> Self {
        let operands = inputs.iter().enumerate().map(|(i, kind)| format!(", %{}{i}", class(kind)));
        let body = format!("{opcode} %d{}0{};", class(result), String::from_iter(operands));
        let bound = if result == "f64" { Bound::AnyNan } else { Bound::Exact };
        Self { bound, ..Self::new(opcode, inputs, body) }
    }

    fn near(self, ty: &'static str, relative: f64, absolute: f64) -> Self {
        Self { bound: Bound::Near { ty, relative, absolute }, ..self }
    }

    pub fn all() -> Vec<Self> {
        let mut forms = arithmetic::forms();
        forms.extend(warp::forms());
        forms
    }

    /// The inputs of each thread.
    pub fn values(&self) -> Vec<[u64; 4]> {
        values::draw(&self.inputs, THREADS)
    }

    /// The second argument gets the results. `%in` and `%out` point to the thread's own bytes of
    /// the two arguments, and `%sh` to its 16 of `tile`.
    pub fn job(&self) -> Job {
        let mut ptx = HEADER.replace("7.8", "8.1")
            + ".visible .entry k(.param .u64 a, .param .u64 b) {
            .reg .b64 %x<4>, %dx<2>, %in, %out, %y<4>; .reg .b32 %w<4>, %dw<4>, %t<8>, %sh, %lane;
            .reg .b16 %h<4>, %dh<2>; .reg .pred %p<4>, %dp<2>, %q;
            .shared .align 16 .b8 tile[1024];
            mov.u32 %t0, %tid.x; mov.u32 %t1, %ctaid.x; mad.lo.u32 %t1, %t1, 64, %t0;
            mov.u32 %sh, tile; mad.lo.u32 %sh, %t0, 16, %sh; mov.u32 %lane, %laneid;
            ld.param.u64 %in, [a]; mad.wide.u32 %in, %t1, 32, %in;
            ld.param.u64 %out, [b]; mad.wide.u32 %out, %t1, 16, %out;\n";
        for i in 0..4 {
            let _ = writeln!(
                ptx,
                "ld.global.u64 %x{i}, [%in+{}]; cvt.u32.u64 %w{i}, %x{i}; cvt.u16.u64 %h{i}, %x{i};
                and.b32 %t0, %w{i}, 1; setp.ne.u32 %p{i}, %t0, 0; mov.b32 %dw{i}, 0;",
                8 * i
            );
        }
        for i in 0..2 {
            let _ = writeln!(ptx, "mov.b64 %dx{i}, 0; mov.b16 %dh{i}, 0; mov.pred %dp{i}, 0;");
        }
        ptx += &self.body;
        for (i, low, high) in [(0, 0, 1), (1, 2, 3)] {
            let _ = writeln!(
                ptx,
                "mov.b64 %y0, {{%dw{low}, %dw{high}}}; or.b64 %dx{i}, %dx{i}, %y0;
                cvt.u64.u16 %y0, %dh{i}; or.b64 %dx{i}, %dx{i}, %y0;
                selp.b64 %y0, 1, 0, %dp{i}; or.b64 %dx{i}, %dx{i}, %y0;"
            );
        }
        ptx += "st.global.v2.b64 [%out], {%dx0, %dx1}; ret; }";
        let inputs = self.values().into_iter().flatten().flat_map(u64::to_le_bytes).collect();
        let args = vec![Arg::buffer(inputs), Arg::unwritten(16 * THREADS)];
        Job::new(ptx, THREADS as u32 / 64, 64, args)
    }

    /// The interpreter's results.
    pub fn interpret(&self) -> gangway_ptx::Result<Vec<u8>> {
        let mut job = self.job();
        job.run(0).map(|_| job.args[1].bytes().into())
    }

    /// The results as numbers, with one NaN for all where the bound allows any.
    pub fn results(&self, bytes: &[u8]) -> Vec<u64> {
        let is_free = |&bits: &u64| self.bound == Bound::AnyNan && f64::from_bits(bits).is_nan();
        let words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        words.map(|bits| if is_free(&bits) { u64::MAX } else { bits }).collect()
    }

    /// Whether the GPU's result `real` is within the bound of `ours`.
    pub fn agrees(&self, ours: u64, real: u64) -> bool {
        let Bound::Near { ty, relative, absolute } = self.bound else { return ours == real };
        values::floats(ty, ours).into_iter().zip(values::floats(ty, real)).all(|(ours, real)| {
            let is_near =
                ours.is_finite() && (ours - real).abs() <= relative * ours.abs() + absolute;
            ours == real || (ours.is_nan() && real.is_nan()) || is_near
        })
    }

    /// FNV-1a of the results, for forms that have one right answer.
    pub fn digest(&self, bytes: &[u8]) -> Option<u32> {
        let bytes = self.results(bytes).into_iter().flat_map(u64::to_le_bytes);
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        (!matches!(self.bound, Bound::Near { .. })).then(|| bytes.fold(0x811c_9dc5, step))
    }
}

/// Every string made of one choice from each part: `"add {.rn,} .f32"` gives two.
fn expand(pattern: &str) -> Vec<String> {
    pattern.split(' ').fold(vec![String::new()], |starts, part| {
        let choices = part.trim_matches(['{', '}']).split(',');
        starts
            .iter()
            .flat_map(|start| choices.clone().map(move |end| format!("{start}{end}")))
            .collect()
    })
}
