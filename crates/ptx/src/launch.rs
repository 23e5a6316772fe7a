//! What a launch is given, and what it gives back.

/// How the checks treat code that works on GPUs but that the letter of the ISA does not promise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strictness {
    /// Accepts the idioms of everyday CUDA, such as a lock with a fence only before its release.
    #[default]
    Practical,
    /// Reports those too, a thread that exits while its block has a barrier to come, and lanes
    /// that pass values through volatile shared memory with no `__syncwarp`.
    Pedantic,
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// The grid's size in blocks.
    pub grid: [u32; 3],
    /// A block's size in threads.
    pub block: [u32; 3],
    /// The parameters, each at its [offset](crate::Parameter::offset).
    pub parameters: &'a [u8],
    /// Bytes of dynamic shared memory.
    pub dynamic_shared: usize,
    /// The device address of each of [`Module::variables`](crate::Module::variables). Those that
    /// the kernel [uses](crate::Kernel::variables) must lie in the memory's stretches.
    pub variables: &'a [u64],
    /// Whether all blocks run at once, with a workspace for `cooperative_groups`' grid barrier.
    pub cooperative: bool,
    /// Decides the order of blocks, of warps, and of the lanes in an atomic.
    pub seed: u64,
    /// The most thread-instructions to run. A warp's step costs 32 however many lanes take part,
    /// so that the budget bounds time.
    pub budget: u64,
    /// The most bytes to spend on registers, local and shared memory, and the checks' records.
    pub memory_limit: usize,
    /// What counts as a finding.
    pub strictness: Strictness,
}

impl<'a> Launch<'a> {
    /// The default [`budget`](Self::budget), which is a few seconds' work.
    pub const DEFAULT_BUDGET: u64 = 4_000_000_000;
    /// The default [`memory_limit`](Self::memory_limit).
    pub const DEFAULT_MEMORY_LIMIT: usize = 2 << 30;

    /// An ordinary launch with seed 0, no dynamic shared memory and no variables.
    pub fn new(grid: [u32; 3], block: [u32; 3], parameters: &'a [u8]) -> Self {
        Self {
            grid,
            block,
            parameters,
            dynamic_shared: 0,
            variables: &[],
            cooperative: false,
            seed: 0,
            budget: Self::DEFAULT_BUDGET,
            memory_limit: Self::DEFAULT_MEMORY_LIMIT,
            strictness: Strictness::default(),
        }
    }
}

/// A launch that ended with no finding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// What the kernel printed.
    pub output: String,
    /// Whether it printed more than [`OUTPUT_BYTES`](crate::limits::OUTPUT_BYTES).
    pub output_truncated: bool,
    /// The instructions that were run, counted once for each active thread.
    pub instructions: u64,
}
