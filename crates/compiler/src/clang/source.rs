//! Builds the text that clang compiles: our headers, the macros, the source and its instances.

use super::flags::Settings;
use super::ptx::INSTANCE;
use super::{Job, headers, parts};
use gangway_core::{Error, ErrorKind, Result};

pub(super) const BAD_ESCAPE: &str = "invalid % escape in inline assembly";

/// What NVIDIA's compilers take and clang does not. Each could break another source, so it is
/// allowed only after clang has complained.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Leniency {
    /// nvcc declares much of the C library in every source, and NVRTC leaves a source free to
    /// declare those names itself.
    standard_headers: bool,
    /// On a GPU, a function with no qualifier is a device function.
    unmarked_functions: bool,
    /// `asm` can have `%laneid` for `%%laneid`.
    bare_registers: bool,
}

impl Leniency {
    /// More of it, if that might answer the complaints in `log`.
    pub(super) fn after(self, log: &str) -> Option<Self> {
        let has = |complaints: &[&str]| complaints.iter().any(|it| log.contains(it));
        let missed =
            ["unknown type name", "undeclared identifier", "no member named", "no template named"];
        // The log quotes the callee, and one that is marked for the host alone stays an error.
        let is_for_host = |line: &str| {
            line.replace("__host__ function", "").contains("__host__")
                && !line.contains("__device__")
        };
        let calls_unmarked = has(&["to __host__ function"]) && !log.lines().any(is_for_host);
        let more = Self {
            standard_headers: self.standard_headers || has(&missed),
            unmarked_functions: self.unmarked_functions || calls_unmarked,
            bare_registers: self.bare_registers || has(&[BAD_ESCAPE]),
        };
        (more != self).then_some(more)
    }
}

pub(super) fn unit(job: &Job<'_>, settings: &Settings, leniency: Leniency) -> Result<String> {
    let default_device = settings.default_device || leniency.unmarked_functions;
    let mut lines = vec![line_directive("<options>")];
    for directive in &settings.directives {
        // The empty line ends a value whose last character is a backslash.
        lines.extend([one_line(directive)?.into(), String::new()]);
    }
    if leniency.standard_headers {
        let names = "cfloat climits cmath cstdint cstdlib cuda_runtime.h limits utility";
        lines.extend(names.split(' ').map(|name| format!("#include <{name}>")));
    }
    if default_device {
        lines.push("#pragma clang force_cuda_host_device begin".into());
    }
    for header in &settings.forced_includes {
        lines.push(format!("#include \"{}\"", one_line(header)?.trim_matches('"')));
    }
    let before = lines.join("\n");

    let mut lines = vec![named(job.name, job.text, leniency), String::new()];
    if default_device {
        lines.push("#pragma clang force_cuda_host_device end".into());
    }
    for (index, instance) in job.options.instances.iter().enumerate() {
        lines.push(line_directive(&format!("<instance {instance}>")));
        lines.push(format!("__device__ void* {INSTANCE}{index} = (void*)({instance});"));
    }
    let after = lines.join("\n");

    // The built-in parts come before the user's macros, which could rename their parameters.
    let parts = match leniency.standard_headers {
        false => parts::needed_by(&format!("{before}\n{after}"), &job.options.headers),
        true => parts::all(),
    };
    let parts = ["core.h"].into_iter().chain(parts);
    let builtins: String =
        parts.map(|part| format!("#include \"{}/{part}\"\n", headers::BUILTIN)).collect();
    Ok(format!("{builtins}{before}\n#include \"{}/assert.h\"\n{after}\n", headers::STANDARD))
}

/// A file's text, with its name for errors and line information.
pub(super) fn named(name: &str, text: &str, leniency: Leniency) -> String {
    let text = text.trim_start_matches('\u{feff}');
    let text = if leniency.bare_registers { &escape_registers(text) } else { text };
    format!("{}\n{text}\n", line_directive(name))
}

/// Doubles the `%` of each special register that is named within quotes.
fn escape_registers(text: &str) -> String {
    const REGISTERS: &str = "tid. ntid. ctaid. nctaid. laneid lanemask_ warpid nwarpid smid nsmid \
        gridid clock globaltimer dynamic_smem_size total_smem_size envreg";
    let mut escaped = String::with_capacity(text.len());
    let (mut is_quoted, mut last) = (false, ' ');
    for (at, next) in text.char_indices() {
        let is_named = |register| text[at + 1..].starts_with(register);
        match next {
            '\n' if last != '\\' => is_quoted = false,
            '"' if last != '\\' => is_quoted = !is_quoted,
            '%' if is_quoted && last != '%' && REGISTERS.split(' ').any(is_named) => {
                escaped.push('%');
            }
            _ => {}
        }
        escaped.push(next);
        last = if next == '\r' { last } else { next };
    }
    escaped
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
