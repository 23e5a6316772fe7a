//! The layer that tells the mock what a packet does not: a kernel's Rust body, and its lists.

use crate::kernel::{self, Kernel, Lists};
use gangway_core::kernel::{KernelSpec, ModuleSpec, ParamKind};
use gangway_core::layer::Layer;
use gangway_core::{
    Arg, Backend, Capability, Command, GraphHandle, KernelHandle, ModuleHandle, NodeIndex, Origin,
    Recording, Region, Result, StreamHandle, Work,
};
use gangway_gpu::Names;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct RustBodies {
    modules: Mutex<HashMap<ModuleHandle, Vec<Arc<Kernel>>>>,
    kernels: Mutex<HashMap<KernelHandle, Arc<Kernel>>>,
}

impl RustBodies {
    /// Gives the body of `spec` to the one of `loaded` that has its name.
    fn bind(&self, handle: KernelHandle, loaded: &[Arc<Kernel>], spec: &KernelSpec) {
        let names = Names::new(loaded.iter().map(|kernel| kernel.name()), &[]);
        let symbol = names.symbol(spec.name()).unwrap_or_default();
        if let Some(kernel) = loaded.iter().rfind(|kernel| kernel.name() == symbol) {
            kernel.set_spec(spec);
            self.kernels.lock().insert(handle, kernel.clone());
        }
    }

    /// # Safety
    ///
    /// The work's memory is alive.
    unsafe fn note(&self, inner: &Backend, work: &Work<'_>) {
        let Work::Command(Command::Launch(launch)) = work else { return };
        let Some(extras) = launch.extras else { return };
        let Some(kernel) = self.kernels.lock().get(&launch.kernel).cloned() else { return };
        let Some(signature) = kernel.spec().map(|spec| spec.signature().clone()) else { return };
        let address_of = |region: Region| {
            // SAFETY: the memory is alive, and the backend has such an address for any sort.
            let start = unsafe { inner.allocator().device_address(region.memory) };
            start.expect("the call cannot fail").offset(region.offset)
        };
        let groups = signature.split(launch.extras);
        let hidden = groups.filter(|group| matches!(group.param.kind(), ParamKind::AlsoUsed(_)));
        let hidden = hidden.flat_map(|group| &launch.args[group.args]).map(|arg| match *arg {
            Arg::Buffer { region, .. } => address_of(region).get() as usize,
            _ => 0,
        });
        let lists = Lists { extras: extras.clone(), also_used: hidden.collect() };
        kernel.expect(signature.pack(launch, address_of), lists);
    }
}

// SAFETY: every call reaches the inner backend unchanged.
unsafe impl Layer for RustBodies {
    fn confirms(&self, _: Capability) -> bool {
        true
    }

    unsafe fn load_kernel(&self, inner: &Backend, spec: &KernelSpec) -> Result<KernelHandle> {
        // SAFETY: the contracts are the same.
        let (handle, loaded) = kernel::loading(|| unsafe { inner.device().load_kernel(spec) });
        handle.inspect(|&handle| self.bind(handle, &loaded, spec))
    }

    unsafe fn load_module(&self, inner: &Backend, spec: &ModuleSpec) -> Result<ModuleHandle> {
        // SAFETY: the contracts are the same.
        let (handle, loaded) = kernel::loading(|| unsafe { inner.device().load_module(spec) });
        handle.inspect(|&handle| _ = self.modules.lock().insert(handle, loaded))
    }

    unsafe fn load_module_kernel(
        &self,
        inner: &Backend,
        module: ModuleHandle,
        spec: &KernelSpec,
    ) -> Result<KernelHandle> {
        // SAFETY: the contracts are the same.
        let handle = unsafe { inner.device().load_module_kernel(module, spec) }?;
        self.bind(handle, &self.modules.lock()[&module], spec);
        Ok(handle)
    }

    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe {
            self.note(inner, &Work::Command(*command));
            inner.device().submit(stream, command, origin)
        }
    }

    unsafe fn instantiate(
        &self,
        inner: &Backend,
        recording: &Recording<'_>,
    ) -> Result<GraphHandle> {
        // SAFETY: the contracts are the same.
        unsafe {
            recording.nodes.iter().for_each(|node| self.note(inner, &node.work));
            inner.graphs().expect("HIP has graphs").instantiate(recording)
        }
    }

    unsafe fn patch(
        &self,
        inner: &Backend,
        graph: GraphHandle,
        node: NodeIndex,
        work: &Work<'_>,
    ) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe {
            self.note(inner, work);
            inner.graphs().expect("HIP has graphs").patch(graph, node, work)
        }
    }
}
