//! What an AMD code object tells about its kernels' parameters. HIP has no call that tells.

use crate::image::Entry;
use gangway_core::ByteSize;
use gangway_core::kernel::{CompiledParam, ParamClass};
use object::read::elf::{ElfFile64, ProgramHeader};
use rmpv::Value;
use std::collections::HashMap;

/// The type of the note that holds the metadata, as MessagePack.
const METADATA: u32 = 32;

/// The kernels of a code object by their symbols. Any other image has none.
pub(crate) fn entries(elf: &[u8]) -> HashMap<String, Entry> {
    let metadata = metadata(elf).unwrap_or(Value::Nil);
    let kernels = metadata["amdhsa.kernels"].as_array().into_iter().flatten();
    kernels.filter_map(kernel).collect()
}

fn metadata(elf: &[u8]) -> Option<Value> {
    let file: ElfFile64<'_> = ElfFile64::parse(elf).ok()?;
    let (endian, segments) = (file.endian(), file.elf_program_headers().iter());
    let mut notes = segments.filter_map(|it| it.notes(endian, elf).ok()?).flatten().flatten();
    let note = notes.find(|it| it.name() == b"AMDGPU" && it.n_type(endian).0 == METADATA)?;
    rmpv::decode::read_value(&mut note.desc()).ok()
}

fn kernel(kernel: &Value) -> Option<(String, Entry)> {
    let symbol = kernel[".symbol"].as_str()?.strip_suffix(".kd")?;
    Some((symbol.into(), Entry { params: params(kernel), ..Entry::default() }))
}

fn params(kernel: &Value) -> Option<Vec<CompiledParam>> {
    let mut params = Vec::new();
    for arg in kernel[".args"].as_array().into_iter().flatten() {
        let class = match arg[".value_kind"].as_str()? {
            // The runtime passes these itself.
            kind if kind.starts_with("hidden_") => continue,
            "global_buffer" => ParamClass::Integer,
            _ => ParamClass::Unknown,
        };
        params.push(CompiledParam::new(ByteSize::new(arg[".size"].as_u64()? as usize), class));
    }
    Some(params)
}
