//! Reads clang's output.

use super::Ptx;
use gangway_core::{Error, ErrorKind, Result};

/// How the variables begin that hold the addresses of the template instances.
pub(super) const INSTANCE: &str = "__gw_instance_";

/// What clang puts before each relative name in the line information.
const WORKING_FOLDER: &str = "\"/gangway-working-folder/";

/// Takes the instances' symbols out of the PTX, and gives files the names that the user gave them.
pub(super) fn read(output: &[u8], asked: &[String]) -> Result<Ptx> {
    let mut text = String::with_capacity(output.len());
    let mut symbols = vec![None; asked.len()];
    for line in String::from_utf8_lossy(output).split_inclusive('\n') {
        if let Some((index, symbol)) = instance(line)
            && let Some(slot) = symbols.get_mut(index)
        {
            *slot = Some(symbol.to_owned());
        } else if line.trim_start().starts_with(".file") {
            text += &line.replacen(WORKING_FOLDER, "\"", 1);
        } else {
            text += line;
        }
    }
    let instances = asked.iter().zip(symbols).map(|(name, symbol)| {
        let message = || format!("the instance `{name}` is not a kernel or a device variable");
        Ok((name.clone(), symbol.ok_or_else(|| Error::new(ErrorKind::KernelBuild, message()))?))
    });
    Ok(Ptx { text, instances: instances.collect::<Result<_>>()? })
}

/// Reads `.global .u64 __gw_instance_0 = symbol;`. A variable's symbol is within `generic()`.
fn instance(line: &str) -> Option<(usize, &str)> {
    let (index, value) = line.strip_prefix('.')?.split_once(INSTANCE)?.1.split_once(" = ")?;
    let symbol = value.trim_end().trim_end_matches([';', ')']).trim_start_matches("generic(");
    let is_symbol = symbol.starts_with(|first: char| !first.is_ascii_digit());
    Some((index.parse().ok()?, symbol)).filter(|_| is_symbol)
}
