//! Faults in compiling kernels. Those that change the source need clang, as the source must run.

use crate::Broken;
use crate::bases::Base;
use crate::commands::on_launch;
use gangway_core::kernel::{Dialect, KernelSpec};
use gangway_core::layer::Layer;
use gangway_core::{Backend, KernelHandle, Launch, Result};

pub(crate) fn all() -> Vec<Broken> {
    let edited = |name, case, from, to| {
        Broken::new(name, case, Base::Compiled, move || EditSource { from, to })
    };
    vec![
        Broken::new(
            "driver_chooses_the_block_size",
            "device::prelude_shared_and_barrier",
            Base::Discrete,
            || {
                on_launch(|Launch { config, .. }| {
                    (config.grid[0], config.block[0]) = (config.grid[0] * 2, config.block[0] / 2);
                })
            },
        ),
        edited(
            "dynamic_shared_memory_is_misaligned",
            "device::prelude_dynamic_shared",
            "((GW_LOCAL T*)gw_dynamic_shared)",
            "((GW_LOCAL T*)({ __shared__ __attribute__((aligned(16))) gw_u32 all[200]; all + 1; }))",
        ),
        edited("rounding_sends_ties_to_even", "device::prelude_math_f32", "= roundf(", "= rintf("),
        edited(
            "double_math_is_done_in_float",
            "device::prelude_math_f64",
            "= sqrt(x)",
            "= sqrtf((float)x)",
        ),
        edited(
            "atomic_minimum_is_always_signed",
            "device::prelude_atomics",
            "atomic_min, atomicMin)",
            "atomic_min, [](auto* p, int x) { return atomicMin((int*)p, x); })",
        ),
        edited(
            "float_atomics_stop_at_a_nan",
            "device::prelude_atomics",
            "x > old || old != old ? x : old",
            "x > old ? x : old",
        ),
        edited(
            "reductions_drop_a_short_last_warp",
            "device::prelude_reductions",
            "(threads + GW_IMPL_WARP - 1) / GW_IMPL_WARP",
            "threads / GW_IMPL_WARP",
        ),
        edited(
            "shuffles_carry_doubles_as_floats",
            "device::prelude_reductions_f64",
            "T other = GW_IMPL_SHUFFLE(x,",
            "T other = GW_IMPL_SHUFFLE((float)x,",
        ),
        edited(
            "driver_predefines_a_name_of_the_library",
            "device::prelude_yields_its_names",
            "#define GW_INFINITY",
            "#define gw_block_sum(a, ...) gw_driver_sum(a)\n#define GW_INFINITY",
        ),
    ]
}

/// Compiles each kernel with one piece of its source replaced.
struct EditSource {
    from: &'static str,
    to: &'static str,
}

unsafe impl Layer for EditSource {
    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        // If the text is no longer there, nothing changes and the fault is reported as escaped.
        let source = spec.source_for(Dialect::Cuda).unwrap_or_default().replace(self.from, self.to);
        let edited = KernelSpec::new(spec.name(), spec.params().iter().cloned());
        inner.device().load_kernel(&edited.source(Dialect::Cuda, source))
    }
}
