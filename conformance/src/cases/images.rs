//! Kernels and modules that come compiled, which is how a device with no compiler takes its users'.
//!
//! Each case uses the vendor's images if there are any, and otherwise PTX. The kernels have names of
//! their own, so that a device which knows the other test kernels by name cannot pass with those.

use super::{Case, Fixture, Outcome, Stop};
use crate::cases::support::{filled, holds};
use crate::rig::kernels::{reads, scalar, writes};
use crate::rig::{Resource, Rig, Sort, expect_values, noise, words};
use gangway_core::Capability::{Kernels, Modules};
use gangway_core::kernel::{Dialect, ImageFormat, KernelSpec, LaunchConfig, ModuleSpec, Param};
use gangway_core::{DType, ErrorKind, KernelHandle, Result};
use gangway_runtime::args;
use std::sync::Arc;

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("kernel_from_an_image", "A kernel that has only an image loads from it, and runs with its arguments.", kernel_from_an_image).needs(&[Kernels]),
    Case::new("image_is_borrowed", "A kernel still runs after the bytes of its image are overwritten.", image_is_borrowed).needs(&[Kernels]),
    Case::new("images_of_one_name", "Kernels of one name and signature keep their own images, and unloading one leaves the other.", images_of_one_name).needs(&[Kernels]),
    Case::new("image_comes_before_source", "A kernel that has an image for the device and also source is loaded from the image.", image_comes_before_source).needs(&[Kernels]),
    Case::new("module_from_an_image", "A module that has only an image gives each of its kernels.", module_from_an_image).needs(&[Modules]),
];

const FORMATS: [ImageFormat; 4] =
    [ImageFormat::Vendor, ImageFormat::Ptx, ImageFormat::Cubin, ImageFormat::CodeObject];

fn signature() -> KernelSpec {
    let buffers = [Param::write("out", DType::U32), Param::read("x", DType::U32)];
    KernelSpec::new("gw_test_image", buffers.into_iter().chain([Param::scalar("n", DType::U32)]))
}

fn body(factor: u32) -> String {
    format!("GW_FOR_EACH(i, n) out[i] = x[i] * {factor}u;")
}

/// The kernel that multiplies by `factor`, with nothing but images.
fn image(fx: &Fixture, factor: u32) -> Result<KernelSpec> {
    let stem = format!("gw_test_image-{factor}");
    let supplied = fx.shelf().kernel(&stem, &signature().portable(body(factor)))?;
    let ptx = include_str!("images/kernel.ptx").replace("FACTOR", &factor.to_string());
    // SAFETY: the text is a whole PTX module.
    Ok(supplied.unwrap_or_else(|| unsafe { signature().image(ImageFormat::Ptx, ptx.as_bytes()) }))
}

/// Turns a refusal of the image into a skip that names the file to supply.
#[track_caller]
fn or_skip<T>(loaded: Result<T>, stem: &str) -> Result<T, Stop> {
    match loaded {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            Err(Stop::Limit(format!("supply the image `{stem}` in the device's format: {error}")))
        }
        loaded => Ok(loaded?),
    }
}

#[track_caller]
fn load(rig: &Rig, spec: &KernelSpec, factor: u32) -> Result<KernelHandle, Stop> {
    or_skip(rig.load(spec), &format!("gw_test_image-{factor}"))
}

/// Opens the device, unless it could run the kernel without reading an image.
fn open(fx: &Fixture) -> Result<Rig, Stop> {
    if fx.knows_by_name(&signature())? {
        let reason = "it cannot tell on this device: it loads `gw_test_image` with no image";
        return Err(Stop::Limit(reason.into()));
    }
    Ok(Rig::open(fx)?)
}

#[track_caller]
fn expect_factor(rig: &Rig, what: &str, kernel: KernelHandle, factor: u32) -> Outcome {
    const COUNT: usize = 70;
    let (stream, input) = (rig.stream()?, noise(1, 4 * (COUNT + 1)));
    let (x, out) = (rig.holding(Sort::Device, &input)?, rig.holding(Sort::Device, &input)?);
    rig.submit(stream, rig.looping(kernel, &[writes(out), reads(x), scalar(COUNT as u32)]))?;
    rig.finish(stream)?;
    let mut expected: Vec<u32> = words(&input);
    expected[..COUNT].iter_mut().for_each(|value| *value = value.wrapping_mul(factor));
    expect_values(format_args!("{what}, which multiplies by {factor}"), &rig.read(out)?, &expected)
}

fn kernel_from_an_image(fx: &Fixture) -> Outcome {
    let (spec, rig) = (image(fx, 3)?, open(fx)?);
    expect_factor(&rig, "the image", load(&rig, &spec, 3)?, 3)?;
    rig.close()
}

fn image_is_borrowed(fx: &Fixture) -> Outcome {
    let (original, rig) = (image(fx, 3)?, open(fx)?);
    let copy = |format| Some((format, Arc::<[u8]>::from(original.image_for(format)?)));
    let mut copies: Vec<_> = FORMATS.into_iter().filter_map(copy).collect();
    // SAFETY: each is a copy of a well-formed image.
    let add = |spec: KernelSpec, (format, bytes)| unsafe { spec.image(format, bytes) };
    let kernel = load(&rig, &copies.iter().cloned().fold(signature(), add), 3)?;
    // A backend that has cloned the spec shares the bytes, and then they are left alone.
    copies.iter_mut().filter_map(|(_, bytes)| Arc::get_mut(bytes)).for_each(|bytes| bytes.fill(0));
    expect_factor(&rig, "an image that was overwritten after its load", kernel, 3)?;
    rig.close()
}

fn images_of_one_name(fx: &Fixture) -> Outcome {
    let (three, five, rig) = (image(fx, 3)?, image(fx, 5)?, open(fx)?);
    let (first, second) = (load(&rig, &three, 3)?, load(&rig, &five, 5)?);
    let again = load(&rig, &three, 3)?;
    rig.release(Resource::Kernel(first))?;
    expect_factor(&rig, "the first image, loaded again", again, 3)?;
    expect_factor(&rig, "the second image", second, 5)?;
    rig.close()
}

fn image_comes_before_source(fx: &Fixture) -> Outcome {
    let (spec, rig) = (image(fx, 3)?, open(fx)?);
    // Only this shows that the image is one for the device.
    rig.release(Resource::Kernel(load(&rig, &spec, 3)?))?;
    let kernel = rig.load(&spec.portable(body(7)))?;
    expect_factor(&rig, "with other source beside it, the image", kernel, 3)?;
    rig.close()
}

fn module_from_an_image(fx: &Fixture) -> Outcome {
    const NAME: &str = "gw_test_image_module";
    let cuda = r#"
        extern "C" __global__ void gw_test_image_add(int* out, int k) { out[0] += k; }
        extern "C" __global__ void gw_test_image_mul(int* out, int k) { out[0] *= k; }"#;
    let opencl = "
        __kernel void gw_test_image_add(__global int* out, ulong at, int k) { out[at / 4] += k; }
        __kernel void gw_test_image_mul(__global int* out, ulong at, int k) { out[at / 4] *= k; }";
    let source = ModuleSpec::new(NAME).source(Dialect::Cuda, cuda).source(Dialect::OpenCl, opencl);
    let spec = fx.shelf().module(NAME, &source)?.unwrap_or_else(|| {
        let ptx = include_bytes!("images/module.ptx").as_slice();
        // SAFETY: the text is a whole PTX module.
        unsafe { ModuleSpec::new(NAME).image(ImageFormat::Ptx, ptx) }
    });
    let (ctx, s) = fx.open()?;
    let (module, out) = (or_skip(ctx.load_module(&spec), NAME)?, filled(&s, 1, 1)?);
    for (name, k) in [("gw_test_image_add", 2), ("gw_test_image_mul", 5)] {
        let params = [Param::read_write("out", DType::I32), Param::scalar("k", DType::I32)];
        let kernel = module.kernel(&KernelSpec::new(name, params))?;
        // SAFETY: the kernel touches one element.
        unsafe { s.launch(&kernel, LaunchConfig::linear(1, 1), args![&out, k]) }?;
    }
    holds(&out, &[15])
}
