//! Builds the text that clang compiles: our headers, the macros, the source and its instances.

use super::flags::Settings;
use super::ptx::INSTANCE;
use super::{Job, headers, parts};
use gangway_core::{Error, ErrorKind, Result};

/// What a source can use with no `#include`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Implied {
    /// What NVRTC has.
    Builtins,
    /// The common parts of the C and C++ libraries too.
    StandardHeaders,
}

pub(super) fn unit(job: &Job<'_>, settings: &Settings, implied: Implied) -> Result<String> {
    let mut lines = vec![line_directive("<options>")];
    for directive in &settings.directives {
        // The empty line ends a value whose last character is a backslash.
        lines.extend([one_line(directive)?.into(), String::new()]);
    }
    if implied == Implied::StandardHeaders {
        let names = "cfloat climits cmath cstdint cstdlib cuda_runtime.h limits utility";
        lines.extend(names.split(' ').map(|name| format!("#include <{name}>")));
    }
    if settings.default_device {
        lines.push("#pragma clang force_cuda_host_device begin".into());
    }
    for header in &settings.forced_includes {
        lines.push(format!("#include \"{}\"", one_line(header)?.trim_matches('"')));
    }
    let before = lines.join("\n");

    let mut lines = vec![named(job.name, job.text), String::new()];
    if settings.default_device {
        lines.push("#pragma clang force_cuda_host_device end".into());
    }
    for (index, instance) in job.options.instances.iter().enumerate() {
        lines.push(line_directive(&format!("<instance {instance}>")));
        lines.push(format!("__device__ void* {INSTANCE}{index} = (void*)({instance});"));
    }
    let after = lines.join("\n");

    // The built-in parts come before the user's macros, which could rename their parameters.
    let parts = match implied {
        Implied::Builtins => parts::needed_by(&format!("{before}\n{after}"), &job.options.headers),
        Implied::StandardHeaders => parts::all(),
    };
    let parts = ["core.h"].into_iter().chain(parts);
    let builtins: String =
        parts.map(|part| format!("#include \"{}/{part}\"\n", headers::BUILTIN)).collect();
    Ok(format!("{builtins}{before}\n#include \"{}/assert.h\"\n{after}\n", headers::STANDARD))
}

/// Whether a log complains of a name that a standard header might declare.
pub(super) fn misses_a_name(log: &str) -> bool {
    ["unknown type name", "undeclared identifier", "no member named", "no template named"]
        .iter()
        .any(|complaint| log.contains(complaint))
}

/// A file's text, with its name for errors and line information.
pub(super) fn named(name: &str, text: &str) -> String {
    format!("{}\n{}\n", line_directive(name), text.trim_start_matches('\u{feff}'))
}

fn line_directive(name: &str) -> String {
    let escape = |byte: u8| match byte {
        b'"' | b'\\' | b'?' | ..b' ' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    };
    let escaped: Vec<_> = name.bytes().flat_map(escape).collect();
    format!("#line 1 \"{}\"", String::from_utf8_lossy(&escaped))
}

fn one_line(text: &str) -> Result<&str> {
    if text.contains(['\n', '\r']) {
        let message = format!("a compile option has a line break in it: {text:?}");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    Ok(text)
}
