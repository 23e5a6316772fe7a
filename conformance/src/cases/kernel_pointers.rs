//! Kernels, and the memory that they can reach.

use super::support::{KERNELS, filled, holds, holds_only, ints, refused};
use super::{Case, Fixture, Outcome};
use crate::rig::kernels::step;
use gangway_core::ErrorKind::*;
use gangway_core::kernel::{KernelSpec, LaunchConfig};
use gangway_core::{ByteSize, Capability, DType, Result, ZeroCopy};
use gangway_runtime::{Kernel, Operand, Place, Stream, Tensor, args};

pub(crate) const CASES: &[Case] = &[
    Case::new("pinned", "A kernel reads and writes a pinned tensor, however it was made.", pinned)
        .needs(KERNELS),
    Case::new(
        "view_address",
        "A view's kernel address is its storage's plus its offset.",
        view_address,
    )
    .needs(&[Capability::DeviceAddresses]),
    Case::new(
        "no_address",
        "Asking for an address that does not exist is a typed error.",
        no_address,
    ),
    Case::new(
        "unreachable",
        "A kernel is refused pageable memory and another context's.",
        unreachable,
    )
    .needs(KERNELS),
    Case::new("zero_copy", "Memory that is said to be zero-copy is.", zero_copy).needs(KERNELS),
    Case::new("on_request", "Operations compute on pinned memory only when asked to.", on_request)
        .needs(KERNELS),
    Case::new(
        "bad_launches",
        "A launch that does not fit the signature or device is refused.",
        bad_launches,
    )
    .needs(KERNELS),
];

/// `total = 3 * total + x + k`, on tensors of `I32` that are equally long.
pub(super) fn run_step(
    s: &Stream,
    kernel: &Kernel,
    total: &Tensor,
    x: &Tensor,
    k: u32,
) -> Result<()> {
    let (total, x) = (unsigned(total)?, unsigned(x)?);
    let n = total.len().min(x.len());
    // SAFETY: the kernel touches `n` elements of each, as declared.
    unsafe { s.launch(kernel, LaunchConfig::linear(2, 1), args![&total, &x, k, n]) }
}

pub(super) fn unsigned(tensor: &Tensor) -> Result<Tensor> {
    tensor.view_bytes(ByteSize::ZERO, tensor.shape(), DType::U32)
}

fn pinned(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, model) = (ctx.load_kernel(&step())?, Tensor::from_vec([4], vec![0; 4])?);
    let made = [
        ctx.pinned([4], DType::I32)?,
        ctx.empty_like(Place::Pinned, &model)?,
        ctx.pin(&model)?,
        ctx.pinned([9], DType::I32)?.rows(3..7)?,
        ctx.pinned([3 << 18], DType::I32)?.rows(700_001..700_005)?,
    ];
    let x = ctx.pinned_from([4], &[10, 20, 30, 40])?;
    for total in made {
        total.write()?.copy_from_slice(&[1, 2, 3, 4]);
        run_step(&s, &kernel, &total, &x, 100)?;
        assert_eq!(*total.read::<i32>()?, [113, 126, 139, 152]);
    }
    assert_eq!(ctx.stats().copied, Default::default());
    Ok(())
}

fn view_address(fx: &Fixture) -> Outcome {
    let (ctx, _) = fx.open()?;
    for place in [Place::Pinned, Place::Device] {
        let (first, whole) =
            (ctx.empty_in(place, [1], DType::U8)?, ctx.empty_in(place, [5, 3], DType::I16)?);
        let view = whole.rows(2..)?;
        assert_eq!(view.kernel_address()?, whole.kernel_address()?.offset(12));
        assert_ne!(whole.kernel_address()?, first.kernel_address()?);
        assert_eq!(view.kernel_ptr::<i16>()?, view.kernel_address()?.as_ptr());
        refused(view.kernel_ptr::<f32>(), WrongType)?;
    }
    Ok(())
}

fn no_address(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    refused(Tensor::zeros([1], DType::U8)?.kernel_address(), WrongPlace)?;
    let (pinned, device) = (ctx.pinned_from([1], &[4])?, filled(&s, 1, 3)?);
    refused(device.host_address(), WrongPlace)?;
    if !ctx.supports(Capability::DeviceAddresses) {
        refused(pinned.kernel_address(), Unsupported)?;
        refused(device.kernel_address(), Unsupported)?;
    }
    s.copy(&device, &pinned)?;
    holds(&device, &[4])
}

fn unreachable(fx: &Fixture) -> Outcome {
    let ((ctx, s), (other, other_stream)) = (fx.open()?, fx.open()?);
    let (kernel, total) = (ctx.load_kernel(&step())?, ints(&s, &[1])?);
    let elsewhere = ints(&other_stream, &[1])?;
    for x in [Tensor::from_vec([1], vec![1])?, elsewhere.clone(), other.pinned_from([1], &[1])?] {
        let error = refused(run_step(&s, &kernel, &total, &x, 0), WrongPlace)?;
        assert!(error.to_string().contains("argument `x`"), "{error}");
    }
    refused(run_step(&other_stream, &kernel, &elsewhere, &elsewhere, 0), WrongPlace)?;
    run_step(&s, &kernel, &total, &total, 0)?;
    holds(&total, &[4])
}

fn zero_copy(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, x) = (ctx.load_kernel(&step())?, filled(&s, 1, 5)?);
    assert_eq!(x.zero_copy(), ZeroCopy::Yes);
    assert_eq!(Tensor::zeros([1], DType::U8)?.zero_copy(), ZeroCopy::No);
    let total = ctx.pinned_from([1], &[1])?;
    run_step(&s, &kernel, &total, &x, 0)?;
    s.synchronize()?;
    if total.zero_copy() == ZeroCopy::Yes {
        // SAFETY: the memory is live, idle, and said to be the very memory that kernels use.
        let seen = unsafe { total.host_address()?.as_ptr::<i32>().read_volatile() };
        assert_eq!(seen, 8, "the kernel's result is not at the host address");
    }
    holds(&total, &[8])
}

fn on_request(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let pinned = ctx.pinned_from([2], &[1, 1])?;
    refused(s.add(&pinned, 1), WrongPlace)?;
    let mapped = pinned.mapped()?;
    s.add_assign(&mapped, 1)?;
    assert_eq!((pinned.place(), mapped.place()), (Place::Pinned, Place::Mapped));
    assert_eq!(ctx.stats().copied, Default::default());
    holds_only(&pinned, 2)
}

fn bad_launches(fx: &Fixture) -> Outcome {
    let (ctx, s) = fx.open()?;
    let (kernel, signed) = (ctx.load_kernel(&step())?, ints(&s, &[1])?);
    let (t, one) = (&unsigned(&signed)?, LaunchConfig::linear(1, 1));
    // SAFETY: the kernel touches one element of each tensor, if it runs at all.
    let launch = |config, args: &[Operand<'_>]| unsafe { s.launch(&kernel, config, args) };
    refused(launch(one, args![t, t, 0]), InvalidArgument)?;
    refused(launch(one, args![t, &signed, 0, 1]), WrongType)?;
    refused(launch(one, args![t, 0, 0, 1]), WrongType)?;
    refused(launch(one, args![t, t, t, 1]), WrongType)?;
    refused(launch(one, args![t, t, -1, 1]), Unrepresentable)?;
    refused(launch(LaunchConfig::linear(1, 0), args![t, t, 0, 1]), InvalidArgument)?;
    refused(launch(LaunchConfig::linear(1, u32::MAX), args![t, t, 0, 1]), LimitExceeded)?;
    refused(launch(one.with_shared(ByteSize::MAX), args![t, t, 0, 1]), LimitExceeded)?;
    refused(ctx.load_kernel(&KernelSpec::new("not a name", [])), InvalidArgument)?;
    launch(LaunchConfig::linear(0, 1), args![t, t, 0, 1])?;
    holds(&signed, &[1])
}
