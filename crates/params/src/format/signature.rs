//! Telling what a file is from its first bytes.

use crate::{Defect, Limit, OtherFormat};
use std::ops::Range;

/// How many of a file's first bytes these functions need.
pub(crate) const PREFIX_BYTES: u64 = 256;

/// Where the header lies in a file of `size` bytes that starts with `prefix`.
pub(crate) fn header_range(prefix: &[u8], size: u64) -> Result<Range<u64>, Defect> {
    const LENGTH_BYTES: u64 = 8;
    let Some((length, after)) = prefix.split_first_chunk() else {
        let too_short = Defect::Truncated { expected: LENGTH_BYTES, actual: size };
        return Err(recognise(prefix).unwrap_or(too_short));
    };
    let length = u64::from_le_bytes(*length);
    let opens_object = after.trim_ascii_start().first().is_none_or(|&byte| byte == b'{');
    // A header's length can spell another format's signature, so signatures are tried only on a
    // file that does not start like safetensors.
    if !opens_object || length > Limit::HeaderBytes.most() {
        match recognise(prefix) {
            // A header of 123 bytes makes the file start with `{`. The zeros of its length show
            // that it is not JSON text.
            Some(Defect::OtherFormat(OtherFormat::Json)) if prefix[2..4] == [0, 0] => {}
            Some(defect) => return Err(defect),
            None => {}
        }
    }
    // If the file has room for the length, that is taken to be a real header's length.
    if opens_object || length < size {
        Limit::HeaderBytes.check(length)?;
    }
    if !opens_object {
        return Err(Defect::OtherFormat(OtherFormat::Unknown));
    }
    match LENGTH_BYTES + length {
        end if end > size => Err(Defect::Truncated { expected: end, actual: size }),
        end => Ok(LENGTH_BYTES..end),
    }
}

/// Recognises the files that are often mistaken for safetensors.
pub(crate) fn recognise(prefix: &[u8]) -> Option<Defect> {
    let text = prefix.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(prefix).trim_ascii_start();
    let opens_with =
        |start: &[u8]| text.get(..start.len()).is_some_and(|text| text.eq_ignore_ascii_case(start));
    let format = match prefix {
        _ if opens_with(b"version https://git-lfs") => return Some(Defect::LfsPointer),
        [b'G', b'G', b'U', b'F', ..] => OtherFormat::Gguf,
        _ if is_pdiparams(prefix) => OtherFormat::Paddle,
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => OtherFormat::Pickle,
        _ if opens_with(b"<!doctype") || opens_with(b"<html") => OtherFormat::WebPage,
        [0xFF, 0xFE, b'{', 0, ..] | [0xFE, 0xFF, 0, b'{', ..] => OtherFormat::Json,
        _ if opens_with(b"{") => OtherFormat::Json,
        _ => return None,
    };
    Some(Defect::OtherFormat(format))
}

/// Before version 1.6, `torch.save` wrote several pickles, the first of them a magic number.
#[cfg(any(feature = "paddle", feature = "pytorch"))]
pub(super) fn is_legacy_pytorch(prefix: &[u8]) -> bool {
    const MAGIC: &[u8] = b"\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
    // From protocol 4, a frame's opcode and length come first.
    matches!(prefix, [0x80, _, 0x95, _, _, _, _, _, _, _, _, rest @ ..] | [0x80, _, rest @ ..]
        if rest.starts_with(MAGIC))
}

/// The format has no signature, so this goes by the first record: a version of 0, no levels of
/// detail, another version of 0, and a short protobuf message that starts with its first field.
pub(super) fn is_pdiparams(prefix: &[u8]) -> bool {
    matches!(prefix.strip_prefix(&[0; 16]), Some([_, 0..=3, 0, 0, 0x08, ..]))
}
