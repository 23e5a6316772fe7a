//! Faults in loading kernels and modules from images.

use crate::Broken;
use crate::bases::Base;
use gangway_core::kernel::{Dialect, ImageFormat, KernelSpec};
use gangway_core::layer::Layer;
use gangway_core::{
    Backend, Capability, Command, KernelHandle, Launch, ModuleHandle, Origin, Result, StreamHandle,
};
use parking_lot::Mutex;
use std::collections::HashMap;

pub(super) fn all() -> Vec<Broken> {
    let base = Base::Discrete;
    vec![
        Broken::new("image_is_cut_to_a_buffers_size", "images::kernel_from_an_image", base, || {
            OnLoad(|spec: &KernelSpec| with_image(spec, ptx(spec).get(..512).unwrap_or_default()))
        }),
        Broken::new(
            "image_is_read_at_the_launch",
            "images::image_is_borrowed",
            base,
            Lazy::default,
        ),
        Broken::new(
            "images_are_cached_by_name_and_size",
            "images::images_of_one_name",
            base,
            || {
                let cache = Mutex::new(HashMap::new());
                OnLoad(move |spec: &KernelSpec| {
                    let key = (spec.name().to_owned(), ptx(spec).len());
                    cache.lock().entry(key).or_insert(spec.clone()).clone()
                })
            },
        ),
        Broken::new("source_is_preferred", "images::image_comes_before_source", base, || {
            // Another image stands for what a compiler would make of the source.
            OnLoad(|spec: &KernelSpec| match spec.source_for(Dialect::Cuda) {
                Some(_) => {
                    let text = String::from_utf8_lossy(ptx(spec));
                    with_image(spec, text.replace("value, 3;", "value, 7;").as_bytes())
                }
                None => spec.clone(),
            })
        }),
        Broken::new(
            "image_gives_only_its_first_kernel",
            "images::module_from_an_image",
            base,
            || FirstEntry,
        ),
    ]
}

fn ptx(spec: &KernelSpec) -> &[u8] {
    spec.image_for(ImageFormat::Ptx).unwrap_or_default()
}

fn with_image(spec: &KernelSpec, image: &[u8]) -> KernelSpec {
    let bare = KernelSpec::new(spec.name(), spec.params().to_vec());
    if image.is_empty() { bare } else { unsafe { bare.image(ImageFormat::Ptx, image) } }
}

/// Changes each kernel on its way to the device.
struct OnLoad<F>(F);

unsafe impl<F: Fn(&KernelSpec) -> KernelSpec + Send + Sync + 'static> Layer for OnLoad<F> {
    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        inner.device().load_kernel(&self.0(spec))
    }
}

/// Keeps the address and length of each image, and builds the kernel from those when it is launched.
#[derive(Default)]
struct Lazy(Mutex<HashMap<KernelHandle, (KernelSpec, usize, usize)>>);

unsafe impl Layer for Lazy {
    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        let (kernel, image) =
            (inner.device().load_kernel(&with_image(spec, ptx(spec)))?, ptx(spec));
        let address = image.as_ptr().expose_provenance();
        self.0.lock().insert(kernel, (with_image(spec, &[]), address, image.len()));
        Ok(kernel)
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        let Command::Launch(launch) = command else {
            return inner.device().submit(stream, command, origin);
        };
        let (spec, address, len) = self.0.lock()[&launch.kernel].clone();
        let image = std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), len);
        let kernel = inner.device().load_kernel(&with_image(&spec, image))?;
        let launch = Launch::new(kernel, launch.config, launch.args);
        inner.device().submit(stream, &Command::Launch(launch), origin)
    }
}

/// Takes an image to have one entry point, whatever name is asked for.
struct FirstEntry;

unsafe impl Layer for FirstEntry {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn load_module_kernel(
        &self,
        inner: &Backend,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        let first = inner.device().module_kernel_names(module)?.remove(0);
        inner.device().load_module_kernel(module, &KernelSpec::new(first, spec.params().to_vec()))
    }
}
