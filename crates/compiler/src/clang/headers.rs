//! Our own headers: what is built into CUDA, and stand-ins for the headers that sources include.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

/// What a source has with no `#include`.
pub(super) const BUILTIN: &str = "/gangway-headers/builtin";
/// Stand-ins for CUDA's headers, which would clash with what is built in.
pub(super) const CUDA: &str = "/gangway-headers/cuda";
/// Stand-ins for the C and C++ libraries.
pub(super) const STANDARD: &str = "/gangway-headers/standard";

/// The built-in parts that most sources do not need. The lines of each that start with `//@` list
/// how its names begin.
pub(super) const PARTS: [(&str, &str); 9] = [
    ("vectors.h", include_str!("builtin/vectors.h")),
    ("atomics.h", include_str!("builtin/atomics.h")),
    ("warp.h", include_str!("builtin/warp.h")),
    ("memory.h", include_str!("builtin/memory.h")),
    ("integers.h", include_str!("builtin/integers.h")),
    ("rounding.h", include_str!("builtin/rounding.h")),
    ("order.h", include_str!("builtin/order.h")),
    ("math.h", include_str!("builtin/math.h")),
    ("host.h", include_str!("builtin/host.h")),
];

const LIBCUDACXX: &str = "#include <cmath>\n#include <cstdint>\n#include <limits>\n\
    #include <utility>\nnamespace cuda { namespace std { using namespace ::std; } }\n";

/// Each text, after its folder and the names that it goes by.
const STAND_INS: &[(&str, &str, &str)] = &[
    (BUILTIN, "core.h", include_str!("builtin/core.h")),
    (BUILTIN, "libm.h", include_str!("builtin/libm.h")),
    (
        CUDA,
        "cuda_runtime.h cuda_runtime_api.h cuda.h builtin_types.h device_functions.h \
         device_launch_parameters.h device_types.h driver_types.h host_defines.h \
         vector_functions.h vector_types.h",
        include_str!("cuda/runtime.h"),
    ),
    (
        CUDA,
        "cooperative_groups.h cooperative_groups/reduce.h cooperative_groups/scan.h",
        include_str!("cuda/cooperative_groups.h"),
    ),
    (CUDA, "cuda_pipeline.h cuda_pipeline_primitives.h", include_str!("cuda/pipeline.h")),
    (CUDA, "nv/target", include_str!("cuda/target.h")),
    (
        CUDA,
        "cuda/std/limits cuda/std/cmath cuda/std/cstddef cuda/std/cstdint cuda/std/type_traits \
         cuda/std/utility",
        LIBCUDACXX,
    ),
    (STANDARD, "assert.h cassert", include_str!("standard/assert.h")),
    (STANDARD, "float.h cfloat", include_str!("standard/float.h")),
    (STANDARD, "limits.h climits", include_str!("standard/limits.h")),
    (STANDARD, "math.h cmath", include_str!("standard/math.h")),
    (STANDARD, "stddef.h cstddef", include_str!("standard/stddef.h")),
    (STANDARD, "stdint.h cstdint inttypes.h cinttypes", include_str!("standard/stdint.h")),
    (
        STANDARD,
        "stdlib.h cstdlib stdio.h cstdio string.h cstring time.h ctime",
        include_str!("standard/stdlib.h"),
    ),
    (STANDARD, "limits", include_str!("standard/numeric_limits.h")),
    (STANDARD, "type_traits", include_str!("standard/type_traits.h")),
    (STANDARD, "utility algorithm", include_str!("standard/utility.h")),
    // Kernels need nothing from these, and files include them all the same.
    (STANDARD, "new stdbool.h iostream memory stdexcept string vector", "namespace std {}\n"),
];

/// The headers that only a toolkit has.
const FROM_TOOLKIT: &str = "cuda_fp16.h cuda_bf16.h cuda_fp8.h cuda_fp6.h cuda_fp4.h mma.h \
    math_constants.h cuComplex.h";

/// One text, and the paths that it has.
#[derive(Hash)]
pub(super) struct Header {
    pub(super) paths: Vec<String>,
    pub(super) text: Cow<'static, str>,
}

pub(super) static ALL: LazyLock<Vec<Header>> = LazyLock::new(|| {
    let header = |folder: &str, names: &str, text| Header {
        paths: names.split_whitespace().map(|name| format!("{folder}/{name}")).collect(),
        text,
    };
    let wrapper = |name| include_str!("cuda/from_toolkit.h").replace("HEADER", name);
    (PARTS.iter().map(|&(name, text)| header(BUILTIN, name, text.into())))
        .chain(STAND_INS.iter().map(|&(folder, names, text)| header(folder, names, text.into())))
        .chain(FROM_TOOLKIT.split_whitespace().map(|name| header(CUDA, name, wrapper(name).into())))
        .collect()
});

/// Changes whenever a header does.
pub(super) fn digest() -> [u8; 8] {
    static DIGEST: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        ALL.hash(&mut hasher);
        hasher.finish()
    });
    DIGEST.to_le_bytes()
}

/// The text of the stand-in that `#include` finds under `name`, unless that needs a toolkit.
pub(super) fn stand_in(name: &str) -> Option<&'static str> {
    let mut stand_ins = STAND_INS.iter().filter(|(folder, ..)| *folder != BUILTIN);
    stand_ins.find(|(_, names, _)| names.split_whitespace().any(|it| it == name)).map(|it| it.2)
}
