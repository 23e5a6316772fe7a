//! Stand-ins for the standard headers, which the run-time compilers lack.

use gangway_core::kernel::Dialect;

const STDINT: &str = include_str!("include/stdint.h");
const STDDEF: &str = include_str!("include/stddef.h");
const STDLIB: &str = include_str!("include/stdlib.h");
const LIMITS: &str = include_str!("include/limits.h");
const FLOAT: &str = include_str!("include/float.h");
const MATH: &str = include_str!("include/math.h");
const DEPENDENT_LAUNCH: &str = include_str!("include/dependent_launch.h");

/// What a source can use with no `#include`. None of these includes another.
pub(super) const IMPLICIT: [&str; 7] =
    [MATH, STDINT, STDDEF, LIMITS, FLOAT, STDLIB, DEPENDENT_LAUNCH];

/// A C++ header that libcu++ has under `cuda/std`.
macro_rules! from_libcudacxx {
    ($name:literal) => {
        concat!(
            "#pragma once\n#include <cuda/std/",
            $name,
            ">\nnamespace std { using namespace ::cuda::std; }\n"
        )
    };
}

/// Each text, after the names that it goes by.
type Table = &'static [(&'static [&'static str], &'static str)];

const COMMON: Table = &[
    (&["stdint.h", "cstdint", "inttypes.h", "cinttypes"], STDINT),
    (&["limits.h", "climits"], LIMITS),
    (&["float.h", "cfloat"], FLOAT),
    (&["math.h", "cmath"], MATH),
];

const NVRTC_ONLY: Table = &[
    (&["stddef.h", "cstddef"], STDDEF),
    (&["stdlib.h", "cstdlib", "stdio.h", "cstdio", "string.h", "cstring"], STDLIB),
    (&["algorithm"], include_str!("include/algorithm.h")),
    (&["cub/cub.cuh"], include_str!("include/cub.h")),
    (&["array"], from_libcudacxx!("array")),
    (&["functional"], from_libcudacxx!("functional")),
    (&["limits"], from_libcudacxx!("limits")),
    (&["tuple"], from_libcudacxx!("tuple")),
    (&["type_traits"], from_libcudacxx!("type_traits")),
    (&["utility"], from_libcudacxx!("utility")),
    // NVRTC has all that these declare for a device.
    (&["assert.h", "cassert", "stdbool.h", "stdarg.h", "cstdarg", "time.h", "ctime"], "\n"),
    (&["initializer_list", "new"], "\n"),
    // No kernel can use these, and files include them all the same.
    (&["iostream", "memory", "stdexcept", "string", "vector"], "\n"),
];

/// Each stand-in for a dialect's compiler, after its name.
pub(super) fn headers<'a>(dialect: Dialect) -> impl Iterator<Item = (&'a str, &'a str)> {
    let own = if dialect == Dialect::Cuda { NVRTC_ONLY } else { &[] };
    let all = COMMON.iter().chain(own);
    all.flat_map(|&(names, text)| names.iter().map(move |&name| (name, text)))
}

/// Those of [`IMPLICIT`] that declare a name which a compiler's `log` says is missing.
pub(super) fn missed_in(log: &str) -> impl Iterator<Item = &'static str> {
    const COMPLAINTS: [&str; 5] = [
        "is undefined",
        "has no member",
        "undeclared identifier",
        "unknown type name",
        "no member",
    ];
    let lines = log.lines().filter_map(|line| Some(line.split_once("error: ")?.1));
    let lines = lines.filter(|line| COMPLAINTS.iter().any(|complaint| line.contains(complaint)));
    let names = lines.flat_map(|line| line.split(['"', '\'']).skip(1).step_by(2));
    names.filter_map(|name| IMPLICIT.into_iter().find(|header| declares(header, name)))
}

fn declares(header: &str, name: &str) -> bool {
    let code = header.lines().filter(|line| !line.starts_with("//"));
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    // A macro's parameter has one letter.
    name.len() > 1
        && name != "std"
        && code.flat_map(|it| it.split(is_separator)).any(|it| it == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case("k.cu(1): error: identifier \"INFINITY\" is undefined", Some(MATH))]
    #[case("k.cu(1): error: namespace \"std\" has no member \"sqrt\"", Some(MATH))]
    #[case("k.cu:1:5: error: unknown type name 'uint16_t'", Some(STDINT))]
    #[case("k.cu(1): error: identifier \"x\" is undefined", None)]
    #[case("k.cu(1): error: invalid redeclaration of type name \"uint32_t\"", None)]
    fn a_log_tells_what_to_declare(#[case] log: &str, #[case] header: Option<&str>) {
        assert_eq!(missed_in(log).next(), header);
    }
}
