//! A module's kernels: their attributes, and how many of their blocks a GPU holds.

use crate::Version;
use crate::call::Call;
use crate::context::Context;
use crate::device::{
    BLOCK_THREADS, DEFAULT_SHARED, MAX_SHARED, MULTIPROCESSOR_BLOCKS, MULTIPROCESSOR_SHARED,
    MULTIPROCESSOR_THREADS, MULTIPROCESSORS, WARP,
};
use crate::ffi::{In, Out, exports};
use crate::handle::{Handle, Object};
use crate::launch::Config;
use crate::memory::Address;
use crate::status::{Result, Status, valid};
use gangway_ptx as ptx;
use std::ffi::{CString, c_char};
use std::sync::Arc;

const MAX_DYNAMIC_SHARED: u32 = 8;
const CARVEOUT: u32 = 9;
/// Few enough that registers never limit how many threads fit.
const REGISTERS: u32 = 32;

pub(crate) struct Function {
    pub(crate) context: Handle<Context>,
    pub(crate) name: CString,
    pub(crate) kernel: ptx::Result<ptx::Kernel>,
    pub(crate) variables: Arc<[Address]>,
    pub(crate) parameters: Vec<ptx::Parameter>,
    pub(crate) max_threads: u32,
    pub(crate) required_block: Option<[u32; 3]>,
    static_shared: u32,
    pub(crate) max_dynamic_shared: u32,
    target: u32,
    carveout: i32,
}

impl Object for Function {
    const NOUN: &str = "function";
    const MISSING: Status = Status::INVALID_HANDLE;
}

/// `CUoccupancyB2DSize`: the dynamic shared memory of a block of some size.
type SharedOf = Option<extern "C" fn(u32) -> usize>;

impl Function {
    pub(crate) fn new(
        context: Handle<Context>,
        module: &ptx::Module,
        entry: ptx::Entry<'_>,
        kernel: ptx::Result<ptx::Kernel>,
        variables: Arc<[Address]>,
    ) -> Self {
        let static_shared = entry.static_shared().try_into().unwrap_or(u32::MAX);
        let required =
            entry.required_block().map(|sizes| sizes.into_iter().fold(1, u32::saturating_mul));
        Self {
            context,
            name: CString::new(entry.name()).unwrap_or_default(),
            kernel,
            variables,
            parameters: entry.parameters().into(),
            max_threads: entry.max_threads().or(required).unwrap_or(u32::MAX).min(BLOCK_THREADS),
            required_block: entry.required_block(),
            static_shared,
            max_dynamic_shared: DEFAULT_SHARED.saturating_sub(static_shared),
            target: module.target().unwrap_or(0),
            carveout: -1,
        }
    }

    pub(crate) fn describe_parameter(
        &self,
        index: usize,
        offset: Out<usize>,
        size: Out<usize>,
    ) -> Result {
        let parameter = self.parameters.get(index).ok_or(Status::INVALID_VALUE)?;
        size.set_if_wanted(parameter.size);
        offset.set(parameter.offset)
    }

    /// What each block takes of a multiprocessor's shared memory, besides its dynamic share.
    fn fixed_shared(&self) -> usize {
        self.static_shared as usize + (MULTIPROCESSOR_SHARED - MAX_SHARED) as usize
    }

    pub(crate) fn blocks_per_multiprocessor(&self, threads: u32, shared: usize) -> u32 {
        if !(1..=self.max_threads).contains(&threads) || shared > self.max_dynamic_shared as usize {
            return 0;
        }
        let by_shared = MULTIPROCESSOR_SHARED as usize / (self.fixed_shared() + shared);
        let by_threads = MULTIPROCESSOR_THREADS / threads.next_multiple_of(WARP);
        by_threads.min(by_shared as u32).min(MULTIPROCESSOR_BLOCKS)
    }
}

impl Call {
    fn occupant(&self, function: Handle<Function>) -> Result<&Function> {
        self.context().and_then(|_| self.functions.get(function))
    }

    fn active_blocks(
        &self,
        function: Handle<Function>,
        threads: i32,
        shared: usize,
    ) -> Result<u32> {
        let function = self.occupant(function)?;
        valid(threads > 0).map(|()| function.blocks_per_multiprocessor(threads as u32, shared))
    }

    /// The largest block that puts the most threads on a multiprocessor, and a grid that fills the GPU.
    fn best_block(
        &mut self,
        [grid, block]: [Out<u32>; 2],
        function: Handle<Function>,
        (shared_of, shared): (SharedOf, usize),
        limit: i32,
    ) -> Result {
        valid(limit >= 0)?;
        let most = self.occupant(function)?.max_threads.min(if limit == 0 {
            u32::MAX
        } else {
            limit as u32
        });
        let sizes = (WARP..most).step_by(WARP as usize).chain([most]);
        // The program's function may call the driver.
        let needs = self.unlocked(|| {
            Vec::from_iter(sizes.map(|it| (it, shared_of.map_or(shared, |of| of(it)))))
        });
        let function = self.functions.get(function)?;
        let fits = needs.into_iter().map(|(threads, shared)| {
            (threads, function.blocks_per_multiprocessor(threads, shared))
        });
        let best =
            fits.filter(|(_, blocks)| *blocks > 0).max_by_key(|(threads, blocks)| threads * blocks);
        let (threads, blocks) = best.unwrap_or_default();
        grid.set(blocks * MULTIPROCESSORS).and(block.set(threads))
    }
}

exports!(
    fn cuFuncGetAttribute(
        call: &mut Call,
        value: Out<u32>,
        which: u32,
        function: Handle<Function>,
    ) -> Result {
        let (function, Version(major, minor)) =
            (call.functions.get(function)?, call.settings.capability);
        value.set(match which {
            0 => function.max_threads,
            1 => function.static_shared,
            4 => REGISTERS,
            5 => function.target,
            6 => major * 10 + minor,
            MAX_DYNAMIC_SHARED => function.max_dynamic_shared,
            CARVEOUT => function.carveout as u32,
            // Constant and local memory, the cache mode, and those of clusters.
            2 | 3 | 7 | 10..=15 => 0,
            _ => return Err(Status::INVALID_VALUE.into()),
        })
    }

    fn cuFuncSetAttribute(
        call: &mut Call,
        function: Handle<Function>,
        which: u32,
        value: i32,
    ) -> Result {
        let function = call.functions.get_mut(function)?;
        let room = MAX_SHARED.saturating_sub(function.static_shared) as i32;
        match which {
            MAX_DYNAMIC_SHARED if (0..=room).contains(&value) => {
                function.max_dynamic_shared = value as u32
            }
            CARVEOUT if (-1..=100).contains(&value) => function.carveout = value,
            _ => return Err(Status::INVALID_VALUE.into()),
        }
        Ok(())
    }

    fn cuFuncSetCacheConfig(call: &mut Call, function: Handle<Function>, config: u32) -> Result {
        call.functions.get(function).and(valid(config <= 3))
    }

    fn cuFuncGetName(
        call: &mut Call,
        name: Out<*const c_char>,
        function: Handle<Function>,
    ) -> Result {
        name.set(call.functions.get(function)?.name.as_ptr())
    }

    fn cuFuncGetParamInfo(
        call: &mut Call,
        function: Handle<Function>,
        index: usize,
        offset: Out<usize>,
        size: Out<usize>,
    ) -> Result {
        call.functions.get(function)?.describe_parameter(index, offset, size)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        call: &mut Call,
        blocks: Out<u32>,
        function: Handle<Function>,
        threads: i32,
        shared: usize,
    ) -> Result {
        blocks.set(call.active_blocks(function, threads, shared)?)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        call: &mut Call,
        blocks: Out<u32>,
        function: Handle<Function>,
        threads: i32,
        shared: usize,
        flags: u32,
    ) -> Result {
        valid(flags <= 1)?;
        blocks.set(call.active_blocks(function, threads, shared)?)
    }

    fn cuOccupancyMaxPotentialBlockSize(
        call: &mut Call,
        grid: Out<u32>,
        block: Out<u32>,
        function: Handle<Function>,
        shared_of: SharedOf,
        shared: usize,
        limit: i32,
    ) -> Result {
        call.best_block([grid, block], function, (shared_of, shared), limit)
    }

    fn cuOccupancyMaxPotentialBlockSizeWithFlags(
        call: &mut Call,
        grid: Out<u32>,
        block: Out<u32>,
        function: Handle<Function>,
        shared_of: SharedOf,
        shared: usize,
        limit: i32,
        flags: u32,
    ) -> Result {
        valid(flags <= 1)?;
        call.best_block([grid, block], function, (shared_of, shared), limit)
    }

    fn cuOccupancyAvailableDynamicSMemPerBlock(
        call: &mut Call,
        bytes: Out<usize>,
        function: Handle<Function>,
        blocks: i32,
        threads: i32,
    ) -> Result {
        valid((1..=call.active_blocks(function, threads, 0)? as i32).contains(&blocks))?;
        let function = call.functions.get(function)?;
        let share = MULTIPROCESSOR_SHARED as usize / blocks as usize - function.fixed_shared();
        bytes.set(share.min(function.max_dynamic_shared as usize))
    }

    /// The only cluster that a mock GPU runs is a single block.
    fn cuOccupancyMaxPotentialClusterSize(
        call: &mut Call,
        blocks: Out<u32>,
        function: Handle<Function>,
        config: In<Config>,
    ) -> Result {
        call.occupant(function).and(config.get())?;
        blocks.set(1)
    }

    fn cuOccupancyMaxActiveClusters(
        call: &mut Call,
        clusters: Out<u32>,
        function: Handle<Function>,
        config: In<Config>,
    ) -> Result {
        let config = config.get()?.launch_config()?;
        let threads = config.block.into_iter().fold(1, u32::saturating_mul);
        let blocks =
            call.occupant(function)?.blocks_per_multiprocessor(threads, config.shared.get());
        clusters.set(blocks * MULTIPROCESSORS)
    }
);
