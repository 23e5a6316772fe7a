//! Test kernels as text for people.

use gangway_core::kernel::{Dialect, KernelSpec, ModuleSpec, Param, ParamKind};

/// The kernel's name and parameters, as C would declare them.
pub(crate) fn signature(spec: &KernelSpec) -> String {
    let params: Vec<_> = spec.params().iter().map(declaration).collect();
    format!("{}({})", spec.name(), params.join(", "))
}

fn declaration(param: &Param) -> String {
    let (name, dtype) = (param.name(), param.dtype().name().to_lowercase());
    let constness = if param.kind().access().is_some_and(|it| it.writes()) { "" } else { "const " };
    match param.kind() {
        ParamKind::Buffer(_) => format!("{constness}{dtype}* {name}"),
        ParamKind::Table(_) => format!("{constness}{dtype}* const* {name}"),
        ParamKind::AlsoUsed(_) => format!("/* also uses {constness}{dtype}* {name} */"),
        ParamKind::Struct => {
            let fields = param.fields().iter().map(|field| declaration(&field.param) + "; ");
            format!("struct {{ {}}} {name}", fields.collect::<String>())
        }
        _ => format!("{dtype} {name}"),
    }
}

/// The kernel's signature, and its source without the prelude that every portable kernel has.
pub(crate) fn kernel(spec: &KernelSpec) -> String {
    // HIP takes a portable body before CUDA source, so this is the plainest body.
    let source = spec.source_for(Dialect::Hip).unwrap_or_default();
    let own = match source.split_once("#line 1 \"helpers\"") {
        Some((prelude, own)) => {
            let structs = prelude.lines().filter(|line| line.contains("} gw_struct_"));
            let is_plumbing =
                |line: &&str| line.starts_with("#line") || line.starts_with("GW_WAIT");
            structs.chain(own.lines().filter(|line| !is_plumbing(line))).collect()
        }
        None => source.lines().collect::<Vec<_>>(),
    };
    format!("// {}\n{}", signature(spec), indented(own))
}

/// The module's variables, and its CUDA source.
pub(crate) fn module(spec: &ModuleSpec) -> String {
    let variables = spec.variables().iter().map(|it| format!("// variable {}\n", declaration(it)));
    let source = spec.source_for(Dialect::Cuda).unwrap_or_default();
    format!(
        "// module {}\n{}{}",
        spec.name(),
        variables.collect::<String>(),
        indented(source.lines())
    )
}

/// Indents by braces, since the lines come indented as the Rust around them was.
fn indented<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let (mut text, mut depth) = (String::new(), 0_usize);
    for line in lines.into_iter().map(str::trim).filter(|line| !line.is_empty()) {
        let indent = "  ".repeat(depth.saturating_sub(line.starts_with('}').into()));
        text += &format!("{indent}{line}\n");
        depth = (depth + line.matches('{').count()).saturating_sub(line.matches('}').count());
    }
    text
}
