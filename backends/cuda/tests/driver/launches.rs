//! Structs, tables, variables, clusters, cooperative launches and resizable nodes.

use crate::support::{BenchExt, ONE, buffer, launch, node, number, source, words};
use gangway_core::kernel::{
    ArgExtras, Dialect, ImageFormat, KernelSpec, LaunchConfig, ModuleSpec, Param, StructLayout,
};
use gangway_core::{
    Access, Arg, ByteSize, Command, DType, ErrorKind, KernelHandle, Launch, NodeIndex, Result,
    Scalar,
};
use gangway_gpu::Library;
use gangway_test_support::gpu::{Bench, assert_fails};

/// The kernel `k(unsigned* out)` of `text`.
fn kernel_of(bench: &Bench, text: &str) -> Result<KernelHandle> {
    bench.kernel(bench.module(&source(text))?, &KernelSpec::new("k", [words("out")]))
}

pub(crate) fn the_largest_struct_is_passed_and_patched(bench: &Bench) -> Result<()> {
    let size = bench.backend.info().limits.max_param_bytes.get() / 8 * 8 - 8;
    let text = "struct P { unsigned* out; const unsigned** rows; unsigned char rest[SIZE - 16]; };
        __global__ void k(char first, P p) { *p.out = first + *p.rows[1] + p.rest[SIZE - 17]; }";
    let layout = StructLayout::opaque(ByteSize::new(size), ByteSize::new(8))
        .field(ByteSize::ZERO, words("out"))
        .field(ByteSize::new(8), Param::table("rows", DType::U32, Access::Read));
    let hidden = Param::also_uses("hidden", DType::U32, Access::Read);
    let params = [Param::scalar("first", DType::I8), hidden, Param::structure("p", layout)];
    let module = bench.module(&source(text).define("SIZE", size))?;
    let kernel = bench.kernel(module, &KernelSpec::new("k", params))?;

    let (row, outs) = (bench.upload(&[20])?, bench.upload(&[0; 3])?);
    let table = bench.device(&[0, bench.address(row)?].map(u64::to_le_bytes).concat())?;
    let (mut extras, mut graph) = (ArgExtras::default(), None);
    extras.list_lens = vec![1, 3];
    for step in 0..3 {
        extras.struct_bytes = vec![100 + step as u8; size];
        let [out, table, row] = [outs.part(step * 4, 4), table, row].map(buffer);
        let args = [Arg::Scalar(Scalar::new(3_i8)), row, out, table, Arg::EmptyBuffer, row];
        let command = Command::Launch(Launch::new(kernel, ONE, &args).with_extras(Some(&extras)));
        match graph {
            None if step == 0 => bench.submit(command)?,
            None => bench.replay(*graph.insert(bench.graph(&[node(command, &[])])?))?,
            Some(graph) => {
                bench.patch_node(graph, 0, command).and_then(|()| bench.replay(graph))?
            }
        }
    }
    assert_eq!(bench.download(outs)?, [123, 124, 125]);
    Ok(())
}

pub(crate) fn integers_of_another_width_keep_their_values(bench: &Bench) -> Result<()> {
    let text = "extern \"C\" __global__ void k(long long wide, short narrow, unsigned* out) {
        out[0] = wide >> 32; out[1] = narrow; }";
    let params = [
        Param::scalar("wide", DType::I32),
        Param::scalar("narrow", DType::I64),
        words("out"),
        words("extra"),
    ];
    let kernel = bench.load(&KernelSpec::new("k", params).source(Dialect::Cuda, text))?;
    let out = bench.upload(&[0; 2])?;
    let run = |narrow: i64| {
        let [wide, narrow] = [Scalar::new(-1_i32), Scalar::new(narrow)].map(Arg::Scalar);
        bench.submit(launch(kernel, ONE, &[wide, narrow, buffer(out), buffer(out)]))
    };
    run(-5)?;
    assert_fails(run(1 << 16), ErrorKind::Unrepresentable, "`narrow` is 65536");
    assert_eq!(bench.download(out)?, [u32::MAX, -5_i32 as u32]);
    Ok(())
}

pub(crate) fn variables_are_read_and_written(bench: &Bench) -> Result<()> {
    let text = "namespace ns { __constant__ unsigned table[2] = {1, 2}; }
        static __device__ unsigned total = 100;
        __global__ void k(unsigned n) { total += ns::table[n]; }";
    let declared = ["ns::table", "total", "absent"];
    let spec = declared.into_iter().fold(source(text), |spec, name| spec.variable(words(name)));
    let module = bench.module(&spec)?;
    let kernel = bench.kernel(module, &KernelSpec::new("k", [Param::scalar("n", DType::U32)]))?;
    let (table, total) = (bench.variable(module, "ns::table")?, bench.variable(module, "total")?);
    assert_fails(bench.variable(module, "absent"), ErrorKind::NotFound, "`absent`");
    assert_eq!(bench.download(table)?, [1, 2]);
    let args = [number(1), buffer(table), buffer(total)];
    bench.submit(launch(kernel, ONE, &args))?;
    bench.submit(Command::Copy { to: table, from: bench.upload(&[10, 20])? })?;
    bench.submit(launch(kernel, ONE, &args))?;
    assert_eq!(bench.download(total)?, [122]);
    // SAFETY: the work has finished, and the kernel goes before its module.
    unsafe {
        bench.backend.device().unload_kernel(kernel)?;
        bench.backend.device().unload_module(module)
    }
}

/// A cubin has no PTX, so its symbols give the names and the driver gives the parameters.
pub(crate) fn a_prebuilt_cubin_is_searched_and_checked(bench: &Bench) -> Result<()> {
    let text = "__device__ __noinline__ unsigned helper(unsigned n) { return n * n; }
        namespace ns { template <int N> __global__ void k(unsigned* out) { *out = helper(*out) + N; }
        template __global__ void k<7>(unsigned*); }";
    let cubin = crate::kernels::cubin(text, crate::kernels::architecture())?;
    // SAFETY: the image is the compiler's own output.
    let module = bench.module(&unsafe { ModuleSpec::new("m").image(ImageFormat::Cubin, cubin) })?;
    assert_eq!(bench.names(module)?, ["ns::k<7>"]);
    let (spec, out) = (KernelSpec::new("ns::k< 7 >", [words("out")]), bench.upload(&[3])?);
    bench.submit(launch(bench.kernel(module, &spec)?, ONE, &[buffer(out)]))?;
    assert_eq!(bench.download(out)?, [16]);
    let wrong = KernelSpec::new("ns::k<7>", [Param::scalar("n", DType::U32)]);
    assert_fails(bench.kernel(module, &wrong), ErrorKind::KernelBuild, "`n`");
    Ok(())
}

pub(crate) fn a_kernels_own_limits_are_checked(bench: &Bench) -> Result<()> {
    let kernel = kernel_of(
        bench,
        "__global__ __launch_bounds__(64) void k(unsigned* out) {
        __shared__ unsigned s[256]; s[*out] = 1; __syncthreads(); *out = s[0]; }",
    )?;
    let all = bench.backend.info().limits.max_dynamic_shared;
    let config = LaunchConfig::linear(1, 64).with_shared(all - ByteSize::kib(1));
    bench.check(kernel, config)?;
    assert_fails(bench.check(kernel, config.with_shared(all)), ErrorKind::LimitExceeded, "shared");
    let too_wide = bench.check(kernel, LaunchConfig::linear(1, 65));
    assert_fails(too_wide, ErrorKind::LimitExceeded, "64 threads");
    Ok(())
}

/// Runs `kernel(out)` eagerly, as a node, and after patches of its grid through an empty one. Block
/// `i` of `n` must add `expected(i, n)` to `out[i]`. Unless the node `can_be_disabled`, a patch to
/// or from an empty grid must be refused, and no other.
fn run_in_every_way(
    bench: &Bench,
    kernel: KernelHandle,
    config: impl Fn(u32) -> LaunchConfig,
    (blocks, can_be_disabled): (u32, bool),
    expected: impl Fn(u32, u32) -> u32,
) -> Result<()> {
    let check = |n: u32, run: &mut dyn FnMut(Command<'_>) -> Result<()>| {
        let out = bench.upload(&vec![0; 2 * blocks as usize])?;
        if n > 0 {
            bench.check(kernel, config(n))?;
        }
        run(launch(kernel, config(n), &[buffer(out)]))?;
        let right = (0..2 * blocks).map(|i| if i < n { expected(i, n) } else { 0 });
        bench.download(out).map(|got| assert_eq!(got, right.collect::<Vec<_>>(), "{n} blocks"))
    };
    check(blocks, &mut |command| bench.submit(command))?;
    for (first, later) in [(blocks, &[blocks][..]), (0, &[blocks, 0, 0, 2 * blocks, blocks])] {
        let (mut graph, mut previous) = (None, first);
        for &n in [first].iter().chain(later) {
            check(n, &mut |command| {
                if let Some(old) = graph {
                    let patched = bench.patch_node(old, 0, command).map_err(|error| error.kind());
                    let is_in_place = can_be_disabled || (n == 0) == (previous == 0);
                    assert_eq!(patched, is_in_place.then_some(()).ok_or(ErrorKind::Unsupported));
                    graph = graph.filter(|_| is_in_place);
                }
                if graph.is_none() {
                    let node = node(command, &[]);
                    graph =
                        Some(bench.graph(&[if first == 0 { node.resizable() } else { node }])?);
                }
                bench.replay(graph.unwrap())
            })?;
            previous = n;
        }
    }
    Ok(())
}

pub(crate) fn a_node_is_resized_in_place(bench: &Bench) -> Result<()> {
    let kernel = kernel_of(
        bench,
        "__global__ void k(unsigned* out) {
        unsigned size; asm(\"mov.u32 %0, %%dynamic_smem_size;\" : \"=r\"(size));
        out[blockIdx.x] += size + gridDim.x; }",
    )?;
    let config = |n| LaunchConfig::linear(n, 1).with_shared(ByteSize::kib(8 * n as usize));
    run_in_every_way(bench, kernel, config, (3, true), |_, n| 8192 * n + n)
}

pub(crate) fn disabling_a_node_spares_queued_launches(bench: &Bench) -> Result<()> {
    let kernel = kernel_of(
        bench,
        "__global__ void k(unsigned* out) {
        for (long long start = clock64(); clock64() - start < 2000000;) {}
        atomicAdd(out, 1); }",
    )?;
    let out = bench.upload(&[0])?;
    let args = [buffer(out)];
    let command = |n| launch(kernel, LaunchConfig::linear(n, 1), &args);
    let graph =
        bench.graph(&[node(command(1), &[]), node(command(1), &[NodeIndex(0)]).resizable()])?;
    for n in [2, 0, 4, 0, 0, 8, 0] {
        bench.patch_node(graph, 1, command(n))?;
        bench.replay(graph)?;
    }
    assert_eq!(bench.download(out)?, [7 + 14]);
    Ok(())
}

pub(crate) fn blocks_of_a_cluster_share_memory(bench: &Bench) -> Result<()> {
    let text = "#include <cooperative_groups.h>
        __global__ void ATTRIBUTE k(unsigned* out) {
            __shared__ unsigned mine;
            auto cluster = cooperative_groups::this_cluster();
            mine = blockIdx.x;
            cluster.sync();
            out[blockIdx.x] += *cluster.map_shared_rank(&mine, cluster.num_blocks() - 1);
            cluster.sync();
        }";
    let kernel = kernel_of(bench, &text.replace("ATTRIBUTE", ""))?;
    for size in [2, bench.backend.info().limits.max_cluster_blocks] {
        let config = |n| LaunchConfig::linear(n, 1).with_cluster([size, 1, 1]);
        run_in_every_way(bench, kernel, config, (2 * size, false), |i, _| {
            i / size * size + size - 1
        })?;
    }
    let both = |n| LaunchConfig::linear(n, 1).with_cluster([2, 1, 1]).cooperative();
    run_in_every_way(bench, kernel, both, (4, false), |i, _| i | 1)?;
    let too_large = LaunchConfig::linear(64, 1).with_cluster([64, 1, 1]);
    assert_fails(bench.check(kernel, too_large), ErrorKind::LimitExceeded, "cluster of 64");

    let fixed = kernel_of(bench, &text.replace("ATTRIBUTE", "__cluster_dims__(4)"))?;
    run_in_every_way(bench, fixed, |n| LaunchConfig::linear(n, 1), (8, false), |i, _| i | 3)?;
    let other = LaunchConfig::linear(8, 1).with_cluster([2, 1, 1]);
    assert_fails(bench.check(fixed, other), ErrorKind::LimitExceeded, "[4, 1, 1]");
    assert_fails(
        bench.check(fixed, LaunchConfig::linear(6, 1)),
        ErrorKind::LimitExceeded,
        "divide",
    );
    Ok(())
}

pub(crate) fn a_cooperative_grid_synchronizes(bench: &Bench) -> Result<()> {
    let kernel = kernel_of(
        bench,
        "#include <cooperative_groups.h>
        __global__ void k(unsigned* out) {
            auto grid = cooperative_groups::this_grid();
            out[blockIdx.x] = blockIdx.x;
            grid.sync();
            unsigned opposite = out[gridDim.x - 1 - blockIdx.x];
            grid.sync();
            out[blockIdx.x] = opposite;
        }",
    )?;
    let config = |n| LaunchConfig::linear(n, 32).cooperative();
    run_in_every_way(bench, kernel, config, (8, false), |i, n| n - 1 - i)?;
    assert_fails(bench.check(kernel, config(1 << 20)), ErrorKind::LimitExceeded, "at once");
    // The check agrees with the driver on the largest grid.
    let most = (1..).find(|&n| bench.check(kernel, config(n + 1)).is_err()).unwrap();
    let args = [buffer(bench.upload(&vec![0; most as usize + 1])?)];
    bench.submit(launch(kernel, config(most), &args))?;
    assert_fails(bench.submit(launch(kernel, config(most + 1), &args)), ErrorKind::Driver, "720");
    bench.finish()
}

pub(crate) fn a_tma_descriptor_reaches_a_tensor_that_is_also_used(bench: &Bench) -> Result<()> {
    let text = r#"struct alignas(64) Map { char opaque[128]; };
        __global__ void k(unsigned* out, const __grid_constant__ Map map) {
            __shared__ alignas(128) unsigned tile[4];
            __shared__ unsigned long long barrier;
            unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&barrier);
            asm volatile("{ .reg .pred done; mbarrier.init.shared.b64 [%1], 1; fence.proxy.async;"
                "mbarrier.arrive.expect_tx.shared.b64 _, [%1], 16;"
                "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes"
                " [%0], [%2, {%3}], [%1];"
                "again: mbarrier.try_wait.parity.shared.b64 done, [%1], 0; @!done bra again; }"
                :: "r"(to), "r"(at), "l"(&map), "r"(4) : "memory");
            for (int i = 0; i < 4; i++) out[i] = tile[i];
        }"#;
    let params = [
        words("out"),
        Param::structure("map", StructLayout::opaque(ByteSize::new(128), ByteSize::new(64))),
        Param::also_uses("x", DType::U32, Access::Read),
    ];
    let kernel = bench.kernel(bench.module(&source(text))?, &KernelSpec::new("k", params))?;
    let (x, out) = (bench.upload(&[1, 2, 3, 4, 5, 6, 7, 8])?, bench.upload(&[0; 4])?);

    #[repr(align(128))]
    struct Map([u8; 128]);
    type Encode = unsafe extern "C" fn(
        &mut Map,
        u32,
        u32,
        u64,
        &u64,
        &u64,
        &u32,
        &u32,
        u32,
        u32,
        u32,
        u32,
    ) -> u32;
    const UINT32: u32 = 2;
    let mut map = Map([0; 128]);
    // SAFETY: this is the function's type, and a tensor of one dimension has one of each size.
    let status = unsafe {
        bench.backend.device().raw_stream(bench.stream)?;
        let driver = Library::find("the driver", &["libcuda.so.1", "nvcuda.dll"], &[])?;
        let encode: Encode = driver.function("cuTensorMapEncodeTiled")?;
        encode(&mut map, UINT32, 1, bench.address(x)?, &8, &0, &4, &1, 0, 0, 0, 0)
    };
    assert_eq!(status, 0);
    let (mut extras, args) = (ArgExtras::default(), [buffer(out), buffer(x)]);
    (extras.list_lens, extras.struct_bytes) = (vec![1], map.0.into());
    let command = Command::Launch(Launch::new(kernel, ONE, &args).with_extras(Some(&extras)));
    bench.replay(bench.graph(&[node(command, &[])])?)?;
    assert_eq!(bench.download(out)?, [5, 6, 7, 8]);
    Ok(())
}
