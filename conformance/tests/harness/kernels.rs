//! Devices that have kernels by name, or only from images.

use crate::{assert_case, check, command, report_of, sim};
use gangway_conformance::{Report, Target, Verdict};
use gangway_core::kernel::{ImageFormat, KernelSpec, ModuleSpec};
use gangway_core::layer::Layer;
use gangway_core::{Backend, Capability, Error, KernelHandle, ModuleHandle, Result};
use std::{env, fs};

const NAMESAKES: &str = "device::kernels_of_one_name";
const KERNEL: &str = include_str!("../../src/cases/images/kernel.ptx");
const MODULE: &str = include_str!("../../src/cases/images/module.ptx");

pub(crate) fn target(name: &str) -> Option<Target> {
    let target = match name {
        "whole" => Target::new(name, sim),
        "by_name" => Target::new(name, || Ok(sim()?.layered(ByName))),
        "no_compiler" => Target::new(name, || Ok(sim()?.layered(NoCompiler))),
        _ => return None,
    };
    Some(match env::var_os("HARNESS_IMAGES") {
        Some(folder) => unsafe { target.kernel_images(folder) },
        None => target,
    })
}

/// Has one body for any name, which writes 1.
struct ByName;

unsafe impl Layer for ByName {
    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        let bare = KernelSpec::new(spec.name(), spec.params().to_vec());
        let own = bare.host(|call| call.buffer::<u32>("out").map(|out| out.set(0, 1)));
        inner.device().load_kernel(&own)
    }
}

/// Takes nothing but images in its own format, which happens to be PTX.
struct NoCompiler;

fn own_image(image: Option<&[u8]>) -> Result<&[u8]> {
    image.ok_or_else(|| Error::unsupported("compiling"))
}

unsafe impl Layer for NoCompiler {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        let image = own_image(spec.image_for(ImageFormat::Vendor))?;
        let bare = KernelSpec::new(spec.name(), spec.params().to_vec());
        inner.device().load_kernel(&bare.image(ImageFormat::Ptx, image))
    }

    unsafe fn load_module(&self, inner: &Backend, spec: &ModuleSpec) -> Result<ModuleHandle> {
        let image = own_image(spec.image_for(ImageFormat::Vendor))?;
        inner.device().load_module(&ModuleSpec::new(spec.name()).image(ImageFormat::Ptx, image))
    }
}

/// A kernel whose first parameter is `out` and whose others are `rest`. It sets `out[0]`.
fn setting(name: &str, rest: &str, value: u32) -> String {
    format!(
        ".version 7.0\n.target sm_50\n.address_size 64\n\
         .visible .entry {name}(.param .u64 out_param{rest}) {{\n.reg .b64 out;\n\
         ld.param.u64 out, [out_param];\ncvta.to.global.u64 out, out;\n\
         st.global.u32 [out], {value};\nret;\n}}\n"
    )
}

fn check_with(images: &[(&str, String)], name: &str, filters: &str) -> Report {
    let folder = tempfile::tempdir().unwrap();
    images.iter().for_each(|(file, text)| fs::write(folder.path().join(file), text).unwrap());
    report_of(command("check", name, filters).env("HARNESS_IMAGES", folder.path())).0
}

#[track_caller]
fn assert_all(report: &Report, verdict: Verdict, reason: &str) {
    (0..report.cases.len()).for_each(|index| assert_case(report, index, verdict, reason));
}

pub(crate) const TESTS: &[(&str, fn())] = &[
    ("a_device_that_takes_ptx_needs_no_folder", || {
        assert_all(&check("whole", "images::").0, Verdict::Passed, "");
    }),
    ("kernels_by_name_neither_fail_nor_pass_a_case_about_bodies", || {
        assert_all(&check("by_name", NAMESAKES).0, Verdict::Skipped, "not just its name");
        assert_all(&check("by_name", "images::image").0, Verdict::Skipped, "with no image");
        for name in ["no_compiler", "kernelless"] {
            let report = check(name, NAMESAKES).0;
            assert!(report.count(Verdict::Skipped) == 1 && !report.to_string().contains("supply"));
        }
    }),
    ("a_device_with_no_compiler_runs_the_cases_from_images", || {
        let report = check("no_compiler", "images::").0;
        assert_all(&report, Verdict::Skipped, "supply the image `gw_test_image");
        let images = [
            ("gw_test_image-3.bin", KERNEL.replace("FACTOR", "3")),
            ("gw_test_image-5.bin", KERNEL.replace("FACTOR", "5")),
            ("gw_test_image_module.bin", MODULE.into()),
            ("gw_test_namesake-1.bin", setting("gw_test_namesake", "", 1)),
            ("gw_test_namesake-2.bin", setting("gw_test_namesake", "", 2)),
            ("gw_test_own_names.bin", setting("gw_test_own_names", "", 4321)),
            ("gw_test_basics.bin", setting("gw_test_put", ", .param .u32 k", 1)),
        ];
        let others = "device::prelude_yields_its_names modules::unknown_names";
        let report = check_with(&images, "no_compiler", &format!("images:: {NAMESAKES} {others}"));
        assert_all(&report, Verdict::Passed, "");
    }),
    ("an_image_takes_the_place_of_the_bodies_that_a_device_prefers", || {
        let wrong = [("gw_test_own_names.ptx", setting("gw_test_own_names", "", 0xbad))];
        let report =
            check_with(&wrong, "whole", "device::prelude_yields_its_names device::largest_block");
        assert_case(&report, 0, Verdict::Failed, "saw [bad]");
        assert_case(&report, 1, Verdict::Passed, "");
    }),
];
