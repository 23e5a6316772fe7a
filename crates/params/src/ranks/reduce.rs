//! Reducing the ranks' elements on the host.

use super::Reduction;
use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use gangway_core::{DType, bf16, f16};

/// Combines equally long runs of elements, in the order given.
type Reduce = fn(Reduction, &[&[u8]]) -> Vec<u8>;

/// The function for `dtype`, if that can be reduced.
pub(super) fn for_type(dtype: DType) -> Option<Reduce> {
    macro_rules! with {
        ($stored:ty as $wide:ty, $add:expr, $mul:expr, $narrow:expr) => {
            |reduction, inputs| {
                let combine: fn($wide, $wide) -> $wide = match reduction {
                    Reduction::Sum => $add,
                    Reduction::Product => $mul,
                    Reduction::Min => <$wide>::min,
                    Reduction::Max => <$wide>::max,
                };
                fold::<$stored, $wide>(inputs, combine, $narrow)
            }
        };
    }
    macro_rules! integer {
        ($type:ty) => {
            with!($type as $type, <$type>::wrapping_add, <$type>::wrapping_mul, |it| it)
        };
    }
    macro_rules! float {
        ($stored:ty as $wide:ty, $narrow:expr) => {
            with!($stored as $wide, |a, b| a + b, |a, b| a * b, $narrow)
        };
    }
    Some(match dtype {
        DType::I8 => integer!(i8),
        DType::U8 => integer!(u8),
        DType::I32 => integer!(i32),
        DType::U32 => integer!(u32),
        DType::I64 => integer!(i64),
        DType::U64 => integer!(u64),
        DType::F16 => float!(f16 as f32, f16::from_f32),
        DType::BF16 => float!(bf16 as f32, bf16::from_f32),
        DType::F32 => float!(f32 as f32, |it| it),
        DType::F64 => float!(f64 as f64, |it| it),
        _ => return None,
    })
}

fn fold<T: Pod, Wide: From<T>>(
    inputs: &[&[u8]],
    combine: fn(Wide, Wide) -> Wide,
    narrow: fn(Wide) -> T,
) -> Vec<u8> {
    let (size, len) = (size_of::<T>(), inputs.first().map_or(0, |first| first.len()));
    let mut out = Vec::with_capacity(len);
    for at in (0..len).step_by(size) {
        let values = inputs.iter().map(|it| Wide::from(pod_read_unaligned::<T>(&it[at..][..size])));
        if let Some(value) = values.reduce(combine) {
            out.extend_from_slice(bytes_of(&narrow(value)));
        }
    }
    out
}
