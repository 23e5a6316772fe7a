//! Structs that are passed by value.

use super::kernels::{ONE_THREAD, gather, launch_scale, scale};
use crate::cases::support::{
    delay, filled, holds, holds_only, ints, refused, replays_to, with_stream,
};
use crate::cases::{Fixture, Outcome};
use crate::rig::kernels::step;
use crate::rig::{expect_bytes, noise};
use gangway_core::ErrorKind::*;
use gangway_core::kernel::{KernelSpec, Param, StructLayout};
use gangway_core::{ByteSize, Capability, DType};
use gangway_runtime::{Context, Operand, ScalarSlot, args};

/// Writes the bytes of its struct, which has `size` of them and a `u16` field at byte 5.
fn echo(size: usize) -> KernelSpec {
    let layout = StructLayout::opaque(ByteSize::new(size), ByteSize::new(4))
        .field(ByteSize::new(5), Param::scalar("n", DType::U16));
    let params = [Param::write("out", DType::U8), Param::structure("p", layout)];
    // Without `volatile`, clang indexes the struct's first array, and Oclgrind reports an overrun.
    // With it, clang takes minutes to copy a struct of 32 KiB to a CUDA thread's own memory.
    let body = "const gw_u8*\n#ifdef __OPENCL_VERSION__\nvolatile\n#endif\n\
                bytes = (const gw_u8*)&p;\n\
                GW_FOR_EACH(i, sizeof(p)) out[i] = bytes[i];\n\
                if (GW_GLOBAL_ID(0) == 0) out[5] = (gw_u8)p.n;";
    KernelSpec::new("gw_test_struct_echo", params).portable(body).host(|call| {
        let (out, mut bytes) = (call.buffer::<u8>("out")?, call.struct_bytes("p")?.to_vec());
        bytes[5..7].copy_from_slice(&call.scalar::<u16>("p.n")?.to_le_bytes());
        bytes.into_iter().enumerate().for_each(|(i, byte)| out.set(i, byte));
        Ok(())
    })
}

fn with_field(bytes: &[u8], n: u16) -> Vec<u8> {
    [&bytes[..5], &n.to_le_bytes(), &bytes[7..]].concat()
}

pub(super) fn struct_of_numbers(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, out) = (ctx.load_kernel(&echo(20))?, s.empty([20], DType::U8)?);
    let (bytes, n) = (noise(1, 20), ScalarSlot::new(0x1234));
    // SAFETY: the kernel writes as many bytes as the struct has.
    let launch = |p: &[Operand<'_>]| unsafe { s.launch(&kernel, ONE_THREAD, args![&out, p]) };
    launch(args![0xabcd])?;
    expect_bytes("with no bytes given", &out.to_vec()?, &with_field(&[0; 20], 0xabcd))?;
    let (mut graph, ()) = s.graph().replaceable().capture(|_| launch(args![&bytes, &n]))?;
    graph.replay()?;
    expect_bytes("as captured", &out.to_vec()?, &with_field(&bytes, 0x1234))?;
    graph.set(&n, 7)?;
    graph.replay()?;
    expect_bytes("after its slot was set", &out.to_vec()?, &with_field(&bytes, 7))
}

pub(super) fn struct_at_the_limit(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let most = ctx.info().limits.max_param_bytes.get();
    let error = refused(ctx.load_kernel(&echo(most - 4)), LimitExceeded)?;
    assert!(error.to_string().contains(&most.to_string()), "{error}");
    // A device with no addresses passes a buffer as two words.
    let size = (most - if ctx.supports(Capability::DeviceAddresses) { 8 } else { 16 }) / 4 * 4;
    let (kernel, bytes) = (ctx.load_kernel(&echo(size))?, noise(2, size));
    let out = s.empty([size], DType::U8)?;
    // SAFETY: the kernel writes as many bytes as the struct has.
    unsafe { s.launch(&kernel, ONE_THREAD, args![&out, args![&bytes, 9]]) }?;
    expect_bytes("the struct", &out.to_vec()?, &with_field(&bytes, 9))
}

pub(super) fn struct_pointers(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, other) = (ctx.load_kernel(&scale())?, ctx.stream()?);
    let (x, out) = (filled(&s, 3, 0)?, filled(&s, 3, 0)?);
    delay(&other)?;
    other.fill(&x, 5)?;
    launch_scale(&s, &kernel, (&out, &x), -2)?;
    other.fill(&x, 1)?;
    holds_only(&out, -9)?;

    let k = ScalarSlot::new(2);
    let (mut graph, ()) = s.graph().replaceable().capture(|s| {
        let between = s.empty([3], DType::I32)?;
        launch_scale(s, &kernel, (&between, &x), &k)?;
        launch_scale(s, &kernel, (&out, &between), 10)
    })?;
    replays_to(&mut graph, &out, &[31; 3])?;
    let (next, next_out) = (ints(&s, &[0, 1, 2, 3])?, filled(&s, 3, 0)?);
    assert_eq!(graph.replace(&[(&x, &next.rows(1..)?), (&out, &next_out)])?.total(), 2);
    graph.set(&k, 3)?;
    replays_to(&mut graph, &next_out, &[41, 71, 101])?;
    holds(&out, &[31; 3])
}

pub(super) fn bad_struct_operands(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, x, out) = (ctx.load_kernel(&scale())?, filled(&s, 1, 1)?, filled(&s, 1, 0)?);
    let floats = s.zeros([1], DType::F32)?;
    let check = |p: Operand<'_>, kind, cause: &str| -> Outcome {
        // SAFETY: the launch is refused.
        let error = refused(unsafe { s.launch(&kernel, ONE_THREAD, args![1, p]) }, kind)?;
        assert!([cause, "`p`"].iter().all(|it| error.to_string().contains(it)), "{error}");
        Ok(())
    };
    check((&x).into(), WrongType, "a tensor")?;
    check(args![2, &out, &x].into(), InvalidArgument, "4 fields")?;
    check(args![&[0_u8; 31], 2, &out, &x, 1].into(), WrongShape, "32 bytes")?;
    check(args![1 << 20, &out, &x, 1].into(), Unrepresentable, "`k`")?;
    check(args![2, &out, &floats, 1].into(), WrongType, "`x`")?;
    check(args![2, &out, args![&x], 1].into(), WrongType, "`x`")?;
    refused(s.add(&x, args![&x]), WrongType)?;
    holds(&out, &[0])
}

pub(super) fn lacking(fx: &Fixture) -> Outcome {
    use Capability::*;
    let open = |lacking| with_stream(Context::new(fx.backend()?.without(lacking))?);
    let names = |outcome: gangway_core::Result<()>, wanted: &[Capability]| {
        let error = outcome.expect_err("it was not refused");
        assert_eq!(error.kind(), Unsupported, "{error}");
        assert!(wanted.iter().any(|it| error.to_string().contains(it.name())), "{error}");
    };
    names(open(StructArguments)?.0.load_kernel(&echo(8)).map(drop), &[StructArguments]);
    names(open(IndirectBuffers)?.0.load_kernel(&gather()).map(drop), &[IndirectBuffers]);
    let pointers = open(DeviceAddresses)?.0.load_kernel(&scale()).map(drop);
    names(pointers, &[DeviceAddresses, StructArguments]);
    let configs = [ONE_THREAD.with_cluster([1; 3]), ONE_THREAD.cooperative()];
    for (capability, config) in [ClusterLaunch, CooperativeLaunch].into_iter().zip(configs) {
        let (ctx, s) = open(capability)?;
        let (kernel, x) = (ctx.load_kernel(&step())?, s.zeros([1], DType::U32)?);
        // SAFETY: the kernel touches one element.
        names(unsafe { s.launch(&kernel, config, args![&x, &x, 1, 1]) }, &[capability]);
        assert_eq!(x.to_vec::<u32>()?, [0]);
    }
    Ok(())
}
