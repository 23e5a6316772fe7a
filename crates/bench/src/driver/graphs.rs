//! Launches and graphs, done with the driver and with cudarc.

use super::{Buffer, Checked, Driver};
use crate::workers::Job;
use cudarc::driver::{self, PushKernelArg, result, sys};
use cudarc::nvrtc::Ptx;
use gangway::kernel::Dialect;
use gangway::{Error, ErrorKind, LaunchConfig, Result};
use gangway_workloads::{Body, Chains, Feed, Model, STEP_NAME, STEP_PTX, Step, Workload, timed};
use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

/// The loaded step kernel.
pub(crate) struct Module {
    /// Keeps the context alive.
    driver: Driver,
    module: sys::CUmodule,
    function: sys::CUfunction,
}

// SAFETY: the handles belong to the context, and the driver takes them from any thread.
unsafe impl Send for Module {}
// SAFETY: the handles never change, and several threads may launch one function at once.
unsafe impl Sync for Module {}

impl Drop for Module {
    fn drop(&mut self) {
        _ = self.driver.bind();
        // SAFETY: each rig that used the module held it until its own work had finished.
        _ = unsafe { sys::cuModuleUnload(self.module) };
    }
}

/// The kernel, memory and graph of some [`Chains`].
struct Rig {
    driver: Driver,
    chains: Chains,
    config: LaunchConfig,
    model: Model,
    totals: Vec<Buffer<u32>>,
    inputs: Vec<Buffer<u32>>,
    module: Arc<Module>,
    graph: sys::CUgraph,
    executable: sys::CUgraphExec,
}

impl Rig {
    fn new(driver: &Driver, chains: Chains) -> Result<Self> {
        let module = match chains.body {
            Body::Prebuilt => driver.load_step(),
            Body::Portable => driver.compile_step(&portable_source()),
        };
        Self::with_module(driver, module?, chains)
    }

    fn with_module(driver: &Driver, module: Arc<Module>, chains: Chains) -> Result<Self> {
        let model = Model::new(chains);
        let upload =
            |all: &[Vec<u32>]| all.iter().map(|words| driver.upload(words)).collect::<Result<_>>();
        let (totals, inputs) = (upload(&model.starts)?, upload(&model.inputs)?);
        Ok(Self {
            driver: driver.clone(),
            chains,
            config: LaunchConfig::for_elements(chains.len),
            model,
            totals,
            inputs,
            module,
            graph: null_mut(),
            executable: null_mut(),
        })
    }

    /// Lends the kernel's parameters, which the driver copies.
    #[inline]
    fn with_params<T>(
        &self,
        chain: usize,
        input: &Buffer<u32>,
        call: impl FnOnce(*mut *mut c_void) -> T,
    ) -> T {
        let (mut total, mut x) = (self.totals[chain].address, input.address);
        let mut n = self.chains.len as u32;
        let mut params = [(&raw mut total).cast(), (&raw mut x).cast(), (&raw mut n).cast()];
        call(params.as_mut_ptr())
    }

    #[inline]
    fn launch(&self, chain: usize, input: &Buffer<u32>) -> Result<()> {
        let (blocks, threads, stream) =
            (self.config.grid[0], self.config.block[0], self.driver.stream());
        // SAFETY: the parameters are the kernel's, and every buffer has `n` elements.
        self.with_params(chain, input, |params| unsafe {
            let function = self.module.function;
            sys::cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                params,
                null_mut(),
            )
        })
        .checked()
    }

    /// Captures the chains with `input`, or else with the first input.
    fn captured(mut self, input: Option<&Buffer<u32>>) -> Result<Self> {
        let (stream, input) = (self.driver.stream(), input.unwrap_or(&self.inputs[0]));
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive and its capture is always ended. The calls write one handle.
        unsafe {
            sys::cuStreamBeginCapture_v2(stream, mode).checked()?;
            let launched = self.chains.order().try_for_each(|chain| self.launch(chain, input));
            launched.and(sys::cuStreamEndCapture(stream, &raw mut self.graph).checked())?;
            sys::cuGraphInstantiateWithFlags(&raw mut self.executable, self.graph, 0).checked()?;
        }
        Ok(self)
    }

    fn nodes(&self) -> Result<Vec<sys::CUgraphNode>> {
        let mut count = self.chains.order().count();
        let mut nodes = vec![null_mut(); count];
        // SAFETY: the list has room for `count` nodes.
        unsafe { sys::cuGraphGetNodes(self.graph, nodes.as_mut_ptr(), &raw mut count) }
            .checked()?;
        nodes.truncate(count);
        Ok(nodes)
    }

    /// Points `nodes`, which are all of the first chain, at `input`.
    fn patch(&self, nodes: &[sys::CUgraphNode], input: &Buffer<u32>) -> Result<()> {
        self.with_params(0, input, |params| {
            let params = sys::CUDA_KERNEL_NODE_PARAMS {
                func: self.module.function,
                gridDimX: self.config.grid[0],
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: self.config.block[0],
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: 0,
                kernelParams: params,
                extra: null_mut(),
                kern: null_mut(),
                ctx: null_mut(),
            };
            // SAFETY: the nodes are kernels of the executable's graph, and keep their geometry.
            nodes.iter().try_for_each(|&node| unsafe {
                sys::cuGraphExecKernelNodeSetParams_v2(self.executable, node, &params).checked()
            })
        })
    }

    fn replay(&self) -> Result<()> {
        // SAFETY: the graph and the buffers that it names are alive.
        unsafe { sys::cuGraphLaunch(self.executable, self.driver.stream()) }.checked()?;
        if self.chains.feed == Feed::ReplaceAndWait { self.driver.wait() } else { Ok(()) }
    }

    /// `work` is one run, and is told which input is due.
    fn workload(
        self,
        mut work: impl FnMut(&mut Self, usize) -> Result<()> + 'static,
    ) -> Workload<'static> {
        let driver = self.driver.clone();
        Workload::new(
            self,
            move |rig, repeats| {
                let run = |run| {
                    let input = rig.model.input(run);
                    work(rig, input)
                };
                timed(repeats, run, || driver.wait()).inspect(|_| rig.model.advance(repeats))
            },
            |rig| rig.check(),
        )
    }

    fn check(&self) -> Result<()> {
        self.model.check(|chain| self.driver.download(&self.totals[chain]))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        _ = self.driver.wait();
        // SAFETY: each handle is this rig's own, and no work is left that uses it.
        unsafe {
            if !self.executable.is_null() {
                _ = sys::cuGraphExecDestroy(self.executable);
            }
            if !self.graph.is_null() {
                _ = sys::cuGraphDestroy(self.graph);
            }
        }
    }
}

struct Launches {
    rig: Rig,
    /// The launches that the model has not been told of, as telling it takes time.
    unchecked: usize,
}

impl Job for Launches {
    fn run(&mut self, repeats: usize) -> Result<()> {
        (0..repeats).try_for_each(|_| self.rig.launch(0, &self.rig.inputs[0]))?;
        self.unchecked += repeats;
        self.rig.driver.wait()
    }

    fn check(&mut self) -> Result<()> {
        self.rig.model.advance(std::mem::take(&mut self.unchecked));
        self.rig.check()
    }
}

/// The text that Gangway compiles for the step's portable body.
fn portable_source() -> String {
    Step::spec(Body::Portable).source_for(Dialect::Cuda).expect("it has a portable body")
}

impl Driver {
    pub(crate) fn load_step(&self) -> Result<Arc<Module>> {
        self.load_ptx(STEP_PTX)
    }

    /// cudarc looks for NVRTC by itself, and panics if it finds none.
    fn compile_step(&self, source: &str) -> Result<Arc<Module>> {
        let (major, minor) = self.0.context().compute_capability().checked()?;
        let options = vec![format!("--gpu-architecture=compute_{major}{minor}")];
        let options = cudarc::nvrtc::CompileOptions { options, ..Default::default() };
        let ptx = Error::catch_panic("cudarc", || {
            let compiled = cudarc::nvrtc::compile_ptx_with_opts(source, options);
            compiled.map_err(|error| Error::with_detail(ErrorKind::KernelBuild, error))
        })?;
        self.load_ptx(&ptx.to_src())
    }

    fn load_ptx(&self, ptx: &str) -> Result<Arc<Module>> {
        let [text, name] = [ptx, STEP_NAME].map(|it| CString::new(it).expect("it has no NUL"));
        self.bind()?;
        // SAFETY: the text is whole PTX, ended by a NUL.
        let module = unsafe { result::module::load_data(text.as_ptr().cast()) }.checked()?;
        // SAFETY: the module is loaded.
        let function = unsafe { result::module::get_function(module, name) }.checked()?;
        Ok(Arc::new(Module { driver: self.clone(), module, function }))
    }

    /// One thread's launches, on a new stream and with buffers of its own.
    pub(crate) fn launch_job(
        &self,
        module: &Arc<Module>,
        chains: Chains,
    ) -> Result<impl Job + use<>> {
        let rig = Rig::with_module(&self.with_new_stream()?, Arc::clone(module), chains)?;
        Ok(Launches { rig, unchecked: 0 })
    }

    pub(crate) fn launch(&self, chains: Chains) -> Result<Workload<'static>> {
        Ok(Rig::new(self, chains)?.workload(|rig, input| rig.launch(0, &rig.inputs[input])))
    }

    /// With cudarc's tracking of buffers, which is its default and what makes it safe.
    pub(crate) fn safe_launch(&self, chains: Chains) -> Result<Workload<'static>> {
        let module = self.0.context().load_module(Ptx::from_src(STEP_PTX)).checked()?;
        let (function, n) = (module.load_function(STEP_NAME).checked()?, chains.len as u32);
        Ok(Rig::new(self, chains)?.workload(move |rig, input| {
            let (grid_dim, block_dim) = (rig.config.grid.into(), rig.config.block.into());
            let mut launch = rig.driver.0.launch_builder(&function);
            launch.arg(&mut rig.totals[0].slice).arg(&rig.inputs[input].slice).arg(&n);
            // SAFETY: the arguments are the kernel's, and both buffers have `n` elements.
            unsafe {
                launch.launch(driver::LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 })
            }
            .checked()
            .map(drop)
        }))
    }

    pub(crate) fn replay(&self, chains: Chains) -> Result<Workload<'static>> {
        Ok(Rig::new(self, chains)?.captured(None)?.workload(|rig, _| rig.replay()))
    }

    /// The portable kernel without the wait at its top, for which plain edges have no use.
    pub(crate) fn replay_with_no_wait(&self, chains: Chains) -> Result<Workload<'static>> {
        let module =
            self.compile_step(&portable_source().replace("GW_WAIT_FOR_DEPENDENCIES();", ""))?;
        Ok(Rig::with_module(self, module, chains)?.captured(None)?.workload(|rig, _| rig.replay()))
    }

    pub(crate) fn patch_and_replay(&self, chains: Chains) -> Result<Workload<'static>> {
        let rig = Rig::new(self, chains)?.captured(None)?;
        let nodes = rig.nodes()?;
        Ok(rig.workload(move |rig, input| {
            rig.patch(&nodes, &rig.inputs[input])?;
            rig.replay()
        }))
    }

    pub(crate) fn copy_and_replay(&self, chains: Chains) -> Result<Workload<'static>> {
        let fixed = self.upload(&vec![0_u32; chains.len])?;
        Ok(Rig::new(self, chains)?.captured(Some(&fixed))?.workload(move |rig, input| {
            let (from, bytes) = (rig.inputs[input].address, fixed.slice.num_bytes());
            // SAFETY: both buffers have so many bytes.
            unsafe { sys::cuMemcpyDtoDAsync_v2(fixed.address, from, bytes, rig.driver.stream()) }
                .checked()?;
            rig.replay()
        }))
    }
}
