//! The sizes past which input is refused with [`Error::Limit`](crate::Error::Limit).

/// Bytes of PTX in a module.
pub const TEXT_BYTES: usize = 64 << 20;
/// Bytes of all a module's `.global` and `.const` variables.
pub const VARIABLE_BYTES: usize = 1 << 30;
/// Instructions in a kernel and the functions that it calls.
pub const INSTRUCTIONS: usize = 1 << 21;
/// Registers that one function uses. Declared registers that it does not use are free.
pub const REGISTERS: usize = 1 << 18;
/// Different constants in a kernel and the functions that it calls.
pub const CONSTANTS: usize = 1 << 16;
/// Depth of braces, in a function or an initialiser.
pub const NESTING: usize = 64;
/// Calls in progress in one thread.
pub const CALL_DEPTH: usize = 256;
/// Bytes of a kernel's parameters.
pub const PARAMETER_BYTES: usize = 32_764;
/// Bytes of static and dynamic shared memory in a block.
pub const SHARED_BYTES: usize = 256 << 10;
/// Bytes of local memory in a thread, over all its calls in progress.
pub const LOCAL_BYTES: usize = 512 << 10;
/// Shared variables in a kernel, and likewise local variables in a thread's calls in progress.
pub const VARIABLES: usize = 4000;
/// Threads in a block.
pub const BLOCK_THREADS: usize = 1024;
/// Blocks in a grid.
pub const GRID_BLOCKS: usize = u32::MAX as usize - 1;
/// Threads that have started and not ended. A cooperative launch must fit as a whole.
pub const LIVE_THREADS: usize = 1 << 18;
/// Bytes that one launch prints. As on a GPU, a full buffer is no error: the rest is dropped, and
/// [`Outcome::output_truncated`](crate::Outcome::output_truncated) says so.
pub const OUTPUT_BYTES: usize = 1 << 20;
