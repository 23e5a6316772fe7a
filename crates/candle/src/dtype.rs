//! Which type a stored tensor is loaded as, and how candle holds that.

use candle_core::{DType as CandleType, Device, Tensor};
use gangway::{DType, Error, ErrorKind, Result, StoredTensor};

/// Makes the variant of `$storage` that holds `$dtype`, of what `$buffer` gives. That is written
/// once and compiled for each element type. candle's CPU and CUDA storages name their variants alike.
/// For a type that they lack, it returns an error from the caller.
macro_rules! storage_of {
    ($storage:ident, $dtype:expr, $buffer:expr) => {
        $crate::dtype::storage_of!(
            $storage, $dtype, $buffer, U8 U32 I16 I32 I64 BF16 F16 F32 F64 F8E4M3 F6E2M3 F6E3M2 F4 F8E8M0
        )
    };
    ($storage:ident, $dtype:expr, $buffer:expr, $($variant:ident)+) => {
        match $dtype {
            $(gangway::DType::$variant => $storage::$variant($buffer),)+
            other => return Err($crate::dtype::lacking(other)),
        }
    };
}
pub(crate) use storage_of;

pub(crate) fn lacking(dtype: DType) -> Error {
    let message = format!("candle has no {dtype}, nor a type that holds all its values");
    Error::new(ErrorKind::WrongType, message)
}

/// What to load when `stored` is asked for as `wanted`. Floats are converted on the way. Other
/// tensors are loaded as they are, because a model asks for those in their own type or not at all,
/// and candle casts them if it does.
pub(crate) fn plan(stored: &StoredTensor, wanted: CandleType) -> Result<StoredTensor> {
    if let Some(encoding) = stored.encoding() {
        let message = format!(
            "it is quantised as {}, and a `VarBuilder` holds only plain tensors; read it with \
             candle's `quantized::gguf_file`",
            encoding.name().escape_debug()
        );
        return Err(Error::new(ErrorKind::WrongType, message));
    }
    // An empty tensor can have any other extents, and candle multiplies them unchecked.
    if stored.shape().dims().iter().try_fold(1_usize, |n, &it| n.checked_mul(it.max(1))).is_none() {
        let message = format!("the strides of shape {} overflow", stored.shape());
        return Err(Error::new(ErrorKind::SizeOverflow, message));
    }
    let float = match wanted {
        CandleType::F64 => Some(DType::F64),
        CandleType::F32 => Some(DType::F32),
        CandleType::F16 => Some(DType::F16),
        CandleType::BF16 => Some(DType::BF16),
        CandleType::F8E4M3 => Some(DType::F8E4M3),
        _ => None,
    };
    match stored.dtype() {
        own @ (DType::F64 | DType::F32 | DType::F16 | DType::BF16) => {
            stored.to_dtype(float.unwrap_or(own))
        }
        DType::F8E5M2 | DType::F8E4M3Fnuz | DType::F8E5M2Fnuz => {
            stored.to_dtype(float.unwrap_or(DType::F32))
        }
        own @ (DType::U64 | DType::C64) => Err(lacking(own)),
        _ => Ok(stored.clone()),
    }
}

/// Whether candle holds `dtype` only once it is [widened](widen).
pub(crate) fn needs_widening(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::I8 | DType::U16)
}

/// Reads a tensor whose type candle lacks into the narrowest type that has all its values, and casts
/// that to `wanted`. The cast is on the host, as candle has no CUDA kernel that casts an `I16`.
pub(crate) fn widen(stored: &StoredTensor, wanted: CandleType, device: &Device) -> Result<Tensor> {
    let (host, dims, cpu) = (stored.to_host()?, stored.shape().dims(), &Device::Cpu);
    let wide = match stored.dtype() {
        DType::Bool => Tensor::from_vec(map(&host.read_bytes()?, |it| it.min(1))?, dims, cpu),
        DType::I8 => Tensor::from_vec(map(&host.read::<i8>()?, i16::from)?, dims, cpu),
        DType::U16 => Tensor::from_vec(map(&host.read::<u16>()?, u32::from)?, dims, cpu),
        other => return Err(lacking(other)),
    };
    let cast = wide.and_then(|it| it.to_dtype(wanted));
    let cast = cast.map_err(|error| Error::with_detail(ErrorKind::WrongType, error))?;
    // The upload is on this thread's stream, which other threads' work does not follow.
    let uploaded = cast.to_device(device).and_then(|it| device.synchronize().map(|()| it));
    uploaded.map_err(|error| Error::with_detail(ErrorKind::Driver, error))
}

/// Like `map` and `collect`, with an error where those would abort.
fn map<T: Copy, U>(values: &[T], change: impl Fn(T) -> U) -> Result<Vec<U>> {
    let mut changed = Vec::new();
    let reserved = changed.try_reserve_exact(values.len());
    reserved.map_err(|error| Error::with_detail(ErrorKind::OutOfMemory, error))?;
    changed.extend(values.iter().copied().map(change));
    Ok(changed)
}
