//! Modules and graphs on a [`Bench`], which releases nothing and has one stream.

use gangway_core::kernel::{Dialect, KernelSpec, LaunchConfig, ModuleSpec, Param};
use gangway_core::{
    Access, Arg, Command, DType, GraphHandle, KernelHandle, Launch, ModuleHandle, Node, NodeIndex,
    Origin, Recording, Region, Result, Scalar, Work,
};
use gangway_test_support::gpu::Bench;

pub(crate) const ONE: LaunchConfig = LaunchConfig::linear(1, 1);

pub(crate) fn source(text: &str) -> ModuleSpec {
    ModuleSpec::new("test.cu").source(Dialect::Cuda, text)
}

/// A parameter for an `unsigned*`.
pub(crate) fn words(name: &str) -> Param {
    Param::read_write(name, DType::U32)
}

pub(crate) fn buffer(region: Region) -> Arg {
    Arg::Buffer { region, access: Access::ReadWrite }
}

pub(crate) fn number(value: u32) -> Arg {
    Arg::Scalar(Scalar::new(value))
}

pub(crate) fn launch(kernel: KernelHandle, config: LaunchConfig, args: &[Arg]) -> Command<'_> {
    Command::Launch(Launch::new(kernel, config, args))
}

pub(crate) fn node<'a>(command: Command<'a>, after: &'a [NodeIndex]) -> Node<'a> {
    Node::new(Work::Command(command), after, Origin::caller())
}

pub(crate) trait BenchExt {
    fn module(&self, spec: &ModuleSpec) -> Result<ModuleHandle>;
    fn kernel(&self, module: ModuleHandle, spec: &KernelSpec) -> Result<KernelHandle>;
    fn names(&self, module: ModuleHandle) -> Result<Vec<String>>;
    fn variable(&self, module: ModuleHandle, name: &str) -> Result<Region>;
    fn check(&self, kernel: KernelHandle, config: LaunchConfig) -> Result<()>;
    fn graph(&self, nodes: &[Node<'_>]) -> Result<GraphHandle>;
    fn patch_node(&self, graph: GraphHandle, index: u32, command: Command<'_>) -> Result<()>;
    fn address(&self, region: Region) -> Result<u64>;
    fn upload(&self, words: &[u32]) -> Result<Region>;
    fn download(&self, region: Region) -> Result<Vec<u32>>;
}

impl BenchExt for Bench {
    fn module(&self, spec: &ModuleSpec) -> Result<ModuleHandle> {
        spec.validate()?;
        // SAFETY: the spec is valid, and the tests' images are text or a compiler's output.
        unsafe { self.backend.device().load_module(spec) }
    }

    fn kernel(&self, module: ModuleHandle, spec: &KernelSpec) -> Result<KernelHandle> {
        spec.validate_in_module()?;
        // SAFETY: the spec is valid, and the module is loaded.
        unsafe { self.backend.device().load_module_kernel(module, spec) }
    }

    fn names(&self, module: ModuleHandle) -> Result<Vec<String>> {
        // SAFETY: the module is loaded.
        unsafe { self.backend.device().module_kernel_names(module) }
    }

    fn variable(&self, module: ModuleHandle, name: &str) -> Result<Region> {
        // SAFETY: the module is loaded.
        unsafe { self.backend.device().module_variable(module, name) }
    }

    fn check(&self, kernel: KernelHandle, config: LaunchConfig) -> Result<()> {
        // SAFETY: the kernel is loaded.
        unsafe { self.backend.device().check_config(kernel, config) }
    }

    fn graph(&self, nodes: &[Node<'_>]) -> Result<GraphHandle> {
        // SAFETY: the tests give an edge to each pair of nodes that conflict.
        unsafe { self.backend.graphs().unwrap().instantiate(&Recording::new(nodes)) }
    }

    fn patch_node(&self, graph: GraphHandle, index: u32, command: Command<'_>) -> Result<()> {
        let (graphs, work) = (self.backend.graphs().unwrap(), Work::Command(command));
        // SAFETY: the tests change only what a patch may.
        unsafe { graphs.patch(graph, NodeIndex(index), &work) }
    }

    fn address(&self, region: Region) -> Result<u64> {
        // SAFETY: the memory is alive.
        let start = unsafe { self.backend.allocator().device_address(region.memory) }?;
        Ok(start.offset(region.offset).get())
    }

    fn upload(&self, words: &[u32]) -> Result<Region> {
        self.device(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    fn download(&self, region: Region) -> Result<Vec<u32>> {
        Ok(self.read(region)?.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }
}
