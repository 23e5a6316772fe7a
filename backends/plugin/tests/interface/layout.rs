//! Has the C compiler check the header against `abi.rs`: sizes, offsets, types and constants.

use crate::Bench;
use crate::abi::*;
use std::collections::BTreeSet;
use std::ffi::{c_char, c_void};
use std::mem::offset_of;

/// A Rust type's spelling in C. `__typeof__` lets spellings nest.
trait InC {
    fn in_c() -> String;
}

macro_rules! spelled {
    ($($type:ty $(= $c:literal)?),*) => {$(
        impl InC for $type {
            fn in_c() -> String {
                [$($c,)? stringify!($type)][0].into()
            }
        }
    )*};
}

spelled!(() = "void", c_void = "void", c_char = "char", usize = "size_t");
spelled!(u8 = "uint8_t", u32 = "uint32_t", i32 = "int32_t", u64 = "uint64_t", i64 = "int64_t");
spelled!(gw_device, gw_stream, gw_event, gw_memory, gw_kernel, gw_module, gw_graph, gw_foreign);

macro_rules! spelled_struct {
    ($name:ident $fields:tt) => {
        spelled!($name);
    };
}
for_each_struct!(spelled_struct);

impl<T: InC> InC for *const T {
    fn in_c() -> String {
        format!("__typeof__({} const *)", T::in_c())
    }
}

impl<T: InC> InC for *mut T {
    fn in_c() -> String {
        format!("__typeof__({} *)", T::in_c())
    }
}

impl<T: InC, const N: usize> InC for [T; N] {
    fn in_c() -> String {
        format!("__typeof__({} [{N}])", T::in_c())
    }
}

macro_rules! functions {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<R: InC, $first: InC, $($rest: InC),*> InC
            for Option<unsafe extern "C" fn($first, $($rest),*) -> R>
        {
            fn in_c() -> String {
                let params = [$first::in_c(), $($rest::in_c()),*].join(", ");
                format!("__typeof__({} (*)({params}))", R::in_c())
            }
        }
        functions!($($rest)*);
    };
}
functions!(A B C D E F G);

impl InC for Option<unsafe extern "C" fn()> {
    fn in_c() -> String {
        "__typeof__(void (*)(void))".into()
    }
}

fn zero(c_type: &str) -> &'static str {
    let is_aggregate = c_type.starts_with("gw_") || c_type.ends_with("])");
    if is_aggregate { "{0}" } else { "0" }
}

pub(crate) fn the_header_matches_the_rust_side(bench: &Bench) {
    let (mut assertions, mut items, mut structs) = (Vec::new(), String::new(), BTreeSet::new());
    macro_rules! check {
        ($name:ident { $($field:ident: $type:ty),* }) => {
            let (name, size, align) = (stringify!($name), size_of::<$name>(), align_of::<$name>());
            structs.insert(name);
            assertions.push(format!("sizeof({name}) == {size} && _Alignof({name}) == {align}"));
            $(
                let (field, offset) = (stringify!($field), offset_of!($name, $field));
                assertions.push(format!("offsetof({name}, {field}) == {offset}"));
                assertions.push(format!(
                    "__builtin_types_compatible_p(__typeof__((({name} *)0)->{field}), {})",
                    <$type>::in_c(),
                ));
            )*
            // A field added in trailing padding would not change `struct_size`.
            let ends = [$(offset_of!($name, $field) + size_of::<$type>()),*];
            assert_eq!(ends.last(), Some(&size), "{name} ends in padding");
            // Too few values would be a warning, so the header hides no field in padding.
            let values = [$(zero(&<$type>::in_c())),*].join(", ");
            items += &format!("{name} a_{name} = {{{values}}};\n");
        };
    }
    for_each_struct!(check);
    assertions.extend(CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}")));
    let entry_point = <Option<EntryPoint>>::in_c();
    assertions
        .push(format!("__builtin_types_compatible_p(__typeof__(&gangway_plugin), {entry_point})"));

    let assertions = assertions
        .iter()
        .map(|assertion| format!("_Static_assert({assertion}, \"{assertion}\");\n"));
    let source = format!("#include <gangway_plugin.h>\n{items}{}", assertions.collect::<String>());
    compile(bench, &source, &["-xc", "-std=c11"]);

    let lines = || gangway_plugin::HEADER.lines();
    let defined =
        lines().filter_map(|line| line.strip_prefix("#define ")?.split([' ', '(']).next());
    let not_values = ["GANGWAY_PLUGIN_H", "GW_HAS", "GW_EXPORT"];
    let defined: BTreeSet<_> = defined.filter(|name| !not_values.contains(name)).collect();
    assert_eq!(defined, CONSTANTS.iter().map(|&(name, _)| name).collect());
    let declared = lines().filter_map(|line| line.split_once("struct ")?.1.strip_suffix(" {"));
    assert_eq!(declared.collect::<BTreeSet<_>>(), structs);
}

pub(crate) fn the_header_is_strict_c99(bench: &Bench) {
    let source = "#include <gangway_plugin.h>\n\
        int has(const gw_arg *arg) { return GW_HAS(gw_arg, arg, scalar); }\n";
    compile(bench, source, &["-xc", "-std=c99", "-pedantic"]);
}

fn compile(bench: &Bench, source: &str, flags: &[&str]) {
    let path = bench.folder.path().join("check.c");
    std::fs::write(&path, source).unwrap();
    let args = flags.iter().copied().chain(["-fsyntax-only", path.to_str().unwrap()]);
    bench.compiler.run(args).unwrap_or_else(|log| panic!("{log}"));
}
