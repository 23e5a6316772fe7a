//! Turns a portable body into a whole source file.

use super::library::Library;
use super::{Dialect, Field, KernelSpec, Param, ParamKind};
use crate::{Access, DType, sort};

const PRELUDE: &str = include_str!("prelude.h");

pub(super) fn expand(spec: &KernelSpec, helpers: &str, body: &str, dialect: Dialect) -> String {
    let passed = || spec.signature().passed().map(|(param, _)| param);
    let structs: String = passed().filter_map(define_struct).collect();
    let mut params: Vec<_> = passed().map(|param| declare(param, dialect)).collect();
    let mut bindings: String = passed().filter_map(|param| bind(param, dialect)).collect();
    let Library { text: library, has_dynamic_shared, has_reductions } =
        Library::for_kernel(helpers, body, dialect);
    // OpenCL declares shared memory only in a kernel, so every dialect does.
    if has_reductions {
        bindings += "GW_SHARED gw_u64 gw_scratch[GW_IMPL_SLOTS];\n";
    }
    if has_dynamic_shared && dialect == Dialect::OpenCl {
        params.push("__local uint4* gw_dynamic_shared".into());
    } else if has_dynamic_shared {
        bindings += "extern __shared__ __attribute__((aligned(16))) gw_u8 gw_dynamic_shared[];\n";
    }
    let (name, params) = (spec.name(), params.join(", "));
    // The `#line` directives make a compiler count lines as the body's author does.
    format!(
        "{PRELUDE}\n{library}{structs}#line 1 \"helpers\"\n{helpers}\n\
         GW_KERNEL void {name}({params}) {{\n\
         GW_WAIT_FOR_DEPENDENCIES();\n{bindings}#line 1 \"{name}\"\n{body}\n}}\n"
    )
}

/// The C type of a struct parameter, with each field at its offset.
fn define_struct(param: &Param) -> Option<String> {
    if param.kind() != ParamKind::Struct {
        return None;
    }
    let pad = |from: usize, to: usize| match to.saturating_sub(from) {
        0 => String::new(),
        len => format!("gw_u8 gw_pad_{from}[{len}]; "),
    };
    let (mut fields, mut members, mut end) = (param.fields().to_vec(), String::new(), 0);
    sort::by_key(&mut fields, |field| field.offset);
    for Field { offset, param } in fields {
        let is_aligned = offset.get().is_multiple_of(param.passed_alignment().get());
        let packed = if is_aligned { "" } else { " __attribute__((packed))" };
        members +=
            &format!("{}{} {}{packed}; ", pad(end, offset.get()), c_type(&param), param.name());
        end = offset.get().saturating_add(param.passed_size().get());
    }
    let (tail, alignment) = (pad(end, param.passed_size().get()), param.alignment().get());
    let name = c_type(param);
    Some(format!(
        "typedef struct __attribute__((aligned({alignment}))) {{ {members}{tail}}} {name};\n"
    ))
}

fn declare(param: &Param, dialect: Dialect) -> String {
    let name = param.name();
    match (param.kind(), dialect) {
        (ParamKind::Buffer(_), Dialect::OpenCl) => {
            format!("__global char* gw_base_{name}, ulong gw_offset_{name}")
        }
        _ => format!("{} {name}", c_type(param)),
    }
}

/// OpenCL cannot pass a pointer into the middle of a buffer, so the kernel adds the offset itself.
fn bind(param: &Param, dialect: Dialect) -> Option<String> {
    let (name, c_type) = (param.name(), c_type(param));
    (dialect == Dialect::OpenCl && matches!(param.kind(), ParamKind::Buffer(_)))
        .then(|| format!("{c_type} {name} = ({c_type})(gw_base_{name} + gw_offset_{name});\n"))
}

fn c_type(param: &Param) -> String {
    let element = match param.dtype() {
        DType::F32 => "float",
        DType::F64 => "double",
        DType::F16 => "gw_f16",
        DType::BF16 => "gw_bf16",
        DType::I8 => "gw_i8",
        DType::I16 => "gw_i16",
        DType::I32 => "gw_i32",
        DType::I64 => "gw_i64",
        DType::U16 => "gw_u16",
        DType::U32 => "gw_u32",
        DType::U64 | DType::C64 => "gw_u64",
        _ => "gw_u8",
    };
    let pointer = |access: Access| match access.writes() {
        true => format!("GW_GLOBAL {element}*"),
        false => format!("GW_GLOBAL const {element}*"),
    };
    match param.kind() {
        ParamKind::Scalar => element.into(),
        ParamKind::Struct => format!("gw_struct_{}", param.name()),
        ParamKind::Table(access) => format!("{} const*", pointer(access)),
        ParamKind::Buffer(access) | ParamKind::AlsoUsed(access) => pointer(access),
    }
}
