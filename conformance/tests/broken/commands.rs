//! Faults in copies, fills and kernels.

use crate::Broken;
use crate::bases::Base;
use crate::late::kept;
use gangway_core::kernel::KernelSpec;
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    Access, Arg, Backend, Capability, Command, DType, DeviceInfo, Error, ErrorKind, GraphHandle,
    KernelHandle, Launch, Origin, Pattern, RawHandle, Region, Result, Scalar, StreamHandle,
};
use parking_lot::Mutex;
use std::collections::HashMap;

pub(crate) fn all() -> Vec<Broken> {
    let mut all = copies();
    all.extend(fills().into_iter().chain(launches()).chain(loading()));
    all
}

/// Changes each command on its way to the device. One that is left with no bytes is dropped.
struct Edit<F>(F);

unsafe impl<F: Fn(&mut Command<'static>) + Send + Sync + 'static> Layer for Edit<F> {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let mut command = kept(command);
        self.0(&mut command);
        match command {
            Command::Copy { to, .. } | Command::Fill { to, .. } if to.len == 0 => Ok(()),
            _ => inner.device().submit(stream, &command, origin),
        }
    }
}

fn on_copy(edit: fn(&mut Region, &mut Region)) -> impl Layer {
    Edit(move |command: &mut Command<'_>| {
        if let Command::Copy { to, from } = command {
            edit(to, from);
            from.len = to.len;
        }
    })
}

pub(crate) fn on_fill(edit: fn(&mut Region, &mut Pattern)) -> impl Layer {
    Edit(move |command: &mut Command<'_>| {
        if let Command::Fill { to, pattern } = command {
            edit(to, pattern);
        }
    })
}

pub(crate) fn on_launch(edit: impl Fn(&mut Launch<'static>) + Send + Sync + 'static) -> impl Layer {
    Edit(move |command: &mut Command<'static>| {
        if let Command::Launch(launch) = command {
            edit(launch);
        }
    })
}

fn on_arg(edit: fn(&mut Arg)) -> impl Layer {
    on_launch(move |launch| {
        let args = launch.args.to_vec().leak();
        args.iter_mut().for_each(edit);
        launch.args = args;
    })
}

fn copies() -> Vec<Broken> {
    let odd = "device::copy_at_any_alignment";
    vec![
        Broken::new(
            "copy_length_is_cut_to_32_bits",
            "device::copy_beyond_4_gib",
            Base::Sparse,
            || on_copy(|to, _| to.len = to.len as u32 as usize),
        ),
        Broken::new(
            "copy_offsets_are_cut_to_32_bits",
            "device::copy_beyond_4_gib",
            Base::Sparse,
            || {
                on_copy(|to, from| {
                    [to, from].into_iter().for_each(|end| end.offset &= u32::MAX as usize)
                })
            },
        ),
        Broken::new(
            "batch_has_one_target",
            "device::copy_many_mixes_allocations",
            Base::Batched,
            || {
                Edit(|command: &mut Command<'static>| {
                    if let Command::CopyMany(pairs) = command {
                        let first = pairs[0].0.memory;
                        let moved =
                            pairs.iter().map(|&(to, from)| (Region { memory: first, ..to }, from));
                        *pairs = Vec::from_iter(moved).leak();
                    }
                })
            },
        ),
        Broken::new("copy_moves_whole_words_only", odd, Base::Discrete, || {
            on_copy(|to, _| to.len &= !3)
        }),
        Broken::new("copy_ignores_the_source_offset", odd, Base::Discrete, || {
            on_copy(|_, from| from.offset = 0)
        }),
        Broken::new("copy_aligns_its_target_down", odd, Base::Discrete, || {
            on_copy(|to, _| to.offset &= !3)
        }),
        Broken::new(
            "copy_in_one_allocation_is_skipped",
            "device::copy_within_an_allocation",
            Base::Discrete,
            || on_copy(|to, from| to.len *= usize::from(to.memory != from.memory)),
        ),
        Broken::new(
            "chunked_copy_loses_the_remainder",
            "device::copy_of_megabytes",
            Base::Discrete,
            || on_copy(|to, _| to.len -= if to.len > 1 << 20 { to.len % (1 << 20) } else { 0 }),
        ),
    ]
}

fn fills() -> Vec<Broken> {
    let widths = "device::fill_of_every_width";
    vec![
        Broken::new("fill_misses_its_tail", widths, Base::Discrete, || {
            on_fill(|to, _| to.len &= !15)
        }),
        Broken::new(
            "fill_length_is_cut_to_32_bits",
            "device::fill_beyond_4_gib",
            Base::Sparse,
            || on_fill(|to, _| to.len &= u32::MAX as usize),
        ),
        Broken::new(
            "fill_offset_is_cut_to_32_bits",
            "device::fill_beyond_4_gib",
            Base::Sparse,
            || on_fill(|to, _| to.offset &= u32::MAX as usize),
        ),
        Broken::new("fill_ignores_the_offset", widths, Base::Discrete, || {
            on_fill(|to, _| to.offset = 0)
        }),
        Broken::new("fill_widens_to_a_word_boundary", widths, Base::Discrete, || {
            on_fill(|to, _| to.len = to.end().next_multiple_of(4) - to.offset)
        }),
        Broken::new("fill_of_8_bytes_repeats_the_low_half", widths, Base::Discrete, || {
            on_fill(|_, pattern| {
                if let Pattern::U64(value) = *pattern {
                    *pattern = Pattern::U32(value as u32);
                }
            })
        }),
        Broken::new("fill_swaps_its_bytes", widths, Base::Discrete, || {
            on_fill(|_, pattern| {
                if let Pattern::U16(value) = pattern {
                    *value = value.swap_bytes();
                }
            })
        }),
        Broken::new(
            "fill_stops_at_a_grid_limit",
            "device::fill_of_megabytes",
            Base::Discrete,
            || on_fill(|to, pattern| to.len = to.len.min(pattern.as_bytes().len() << 20)),
        ),
    ]
}

fn launches() -> Vec<Broken> {
    vec![
        Broken::new(
            "kernel_pointer_ignores_the_offset",
            "device::kernel_buffers_at_offsets",
            Base::Discrete,
            || {
                on_arg(|arg| {
                    if let Arg::Buffer { region, .. } = arg {
                        region.offset = 0;
                    }
                })
            },
        ),
        Broken::new(
            "scalars_are_cut_to_32_bits",
            "device::kernel_scalars_of_every_width",
            Base::Discrete,
            || {
                on_arg(|arg| {
                    if let Arg::Scalar(scalar) = arg {
                        *scalar =
                            Scalar::from_bits(scalar.dtype(), scalar.bits() & u64::from(u32::MAX));
                    }
                })
            },
        ),
        Broken::new("subnormals_are_flushed", "device::builtins_f32", Base::Discrete, || {
            on_arg(|arg| {
                if let Arg::Scalar(scalar) = arg
                    && scalar.get().is_some_and(f32::is_subnormal)
                {
                    *scalar = Scalar::from_bits(DType::F32, 0);
                }
            })
        }),
        Broken::new("grid_has_no_third_dimension", "device::prelude_ids", Base::Discrete, || {
            on_launch(|launch| launch.config.grid[2] = 1)
        }),
        Broken::new("grid_stops_at_65535_blocks", "device::long_grid", Base::Discrete, || {
            on_launch(|Launch { config, .. }| config.grid[0] = config.grid[0].min(65_535))
        }),
        Broken::new(
            "grids_are_less_deep_than_claimed",
            "device::long_grid",
            Base::Discrete,
            || on_launch(|Launch { config, .. }| config.grid[2] = config.grid[2].min(1024)),
        ),
        Broken::new(
            "buffer_offset_is_cut_to_32_bits",
            "device::kernel_buffer_beyond_4_gib",
            Base::Sparse,
            || {
                on_launch(|launch| {
                    let cut = |mut arg| {
                        if let Arg::Buffer { region, .. } = &mut arg {
                            region.offset &= u32::MAX as usize;
                        }
                        arg
                    };
                    launch.args = Vec::from_iter(launch.args.iter().copied().map(cut)).leak();
                })
            },
        ),
        Broken::new(
            "blocks_are_less_tall_than_claimed",
            "device::largest_block_along_y_and_z",
            Base::Discrete,
            || on_launch(|Launch { config, .. }| config.block[1] = config.block[1].min(128)),
        ),
        Broken::new(
            "outputs_are_cleared",
            "device::kernel_keeps_unwritten_bytes",
            Base::Discrete,
            || ClearOutputs,
        ),
        Broken::new("grid_and_block_are_swapped", "device::prelude_ids", Base::Discrete, || {
            on_launch(|Launch { config, .. }| std::mem::swap(&mut config.grid, &mut config.block))
        }),
        Broken::new(
            "dynamic_shared_memory_is_dropped",
            "device::dynamic_shared_memory",
            Base::Discrete,
            || on_launch(|launch| launch.config.shared = Default::default()),
        ),
        Broken::new(
            "arguments_are_set_only_once",
            "device::launches_keep_their_arguments",
            Base::Discrete,
            || {
                let first = Mutex::new(None);
                on_launch(move |launch| launch.args = *first.lock().get_or_insert(launch.args))
            },
        ),
        Broken::new(
            "empty_buffer_keeps_the_last_argument",
            "device::kernel_with_an_empty_buffer",
            Base::Discrete,
            || {
                let last = Mutex::new(&[][..]);
                on_launch(move |launch| {
                    let (args, mut last) = (launch.args.to_vec().leak(), last.lock());
                    let pairs = args.iter_mut().zip(*last);
                    pairs
                        .filter(|(arg, _)| **arg == Arg::EmptyBuffer)
                        .for_each(|(arg, old)| *arg = *old);
                    launch.args = args;
                    *last = launch.args;
                })
            },
        ),
    ]
}

fn loading() -> Vec<Broken> {
    let info = "device::info_is_consistent";
    vec![
        Broken::new(
            "kernels_are_cached_by_name",
            "device::kernels_of_one_name",
            Base::Discrete,
            CacheByName::default,
        ),
        Broken::new(
            "missing_body_is_a_driver_error",
            "device::unusable_kernels_are_refused",
            Base::Discrete,
            || VagueErrors,
        ),
        Broken::new(
            "out_of_memory_is_a_driver_error",
            "allocator::out_of_memory_is_recoverable",
            Base::Discrete,
            || VagueErrors,
        ),
        Broken::new(
            "host_that_is_full_is_a_driver_error",
            "allocator::out_of_memory_is_recoverable",
            Base::Host,
            || VagueErrors,
        ),
        Broken::new(
            "pinning_too_much_is_a_driver_error",
            "host_pinned::out_of_memory_is_recoverable",
            Base::Host,
            || VagueErrors,
        ),
        Broken::new("graph_width_is_zero", info, Base::Discrete, || {
            Describe(|info| info.limits.max_graph_width = 0)
        }),
        Broken::new("graphs_are_claimed_without_fills", info, Base::Discrete, || {
            Describe(|info| info.capabilities = info.capabilities.without(Capability::Fill))
        }),
        Broken::new(
            "raw_graphs_are_claimed_and_absent",
            "graph_capture::raw_graphs_are_distinct",
            Base::Discrete,
            || NoRawGraphs,
        ),
    ]
}

/// Takes a buffer that a kernel only writes for one whose contents do not matter.
struct ClearOutputs;

unsafe impl Layer for ClearOutputs {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        if let Command::Launch(Launch {
            args: &[Arg::Buffer { region, access: Access::Write }, ..],
            ..
        }) = *command
        {
            let clear = Command::Fill { to: region, pattern: Pattern::U8(0) };
            inner.device().submit(stream, &clear, origin)?;
        }
        inner.device().submit(stream, command, origin)
    }
}

pub(crate) struct Describe(pub(crate) fn(&mut DeviceInfo));

unsafe impl Layer for Describe {
    fn describe(&self, info: &mut DeviceInfo) {
        self.0(info);
    }
}

#[derive(Default)]
struct CacheByName(Mutex<HashMap<String, KernelSpec>>);

unsafe impl Layer for CacheByName {
    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        inner.device().load_kernel(self.0.lock().entry(spec.name().into()).or_insert(spec.clone()))
    }
}

/// Gives every error the same kind.
pub(crate) struct VagueErrors;

unsafe impl Layer for VagueErrors {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    fn around<T>(&self, _: &Backend, _: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        proceed().map_err(|error| Error::new(ErrorKind::Driver, error.to_string()))
    }
}

/// Claims raw graphs, and leaves the method at its default.
struct NoRawGraphs;

unsafe impl Layer for NoRawGraphs {
    unsafe fn raw_graph(&self, _: &Backend, _: GraphHandle) -> Result<RawHandle> {
        Err(Error::unsupported("raw graph handles"))
    }
}
