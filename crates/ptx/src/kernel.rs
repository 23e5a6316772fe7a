//! A loaded kernel, and the checks of a launch against it.

use crate::error::within;
use crate::program::Program;
use crate::{Entry, Error, Launch, Memory, Outcome, Result, exec, limits};
use std::fmt;
use std::sync::Arc;

/// A kernel that is ready to run. Clones share it, and threads may run it at the same time.
#[derive(Clone)]
pub struct Kernel(Arc<Program>);

impl Kernel {
    pub(crate) fn new(program: Program) -> Self {
        Self(Arc::new(program))
    }

    /// Its name, parameters and launch bounds.
    pub fn entry(&self) -> Entry<'_> {
        self.0.entry()
    }

    /// The indices in [`Module::variables`](crate::Module::variables) of those that it can reach
    /// by name or through their initial values. A launch must be lent these, and may touch any
    /// other that it is lent.
    pub fn variables(&self) -> &[usize] {
        &self.0.variables
    }

    /// Runs the kernel to its end or to its first bug, which is an [`Error::Finding`].
    pub fn run(&self, launch: &Launch<'_>, memory: &mut Memory<'_>) -> Result<Outcome> {
        self.check(launch)?;
        exec::run(&self.0, launch, memory)
    }

    fn check(&self, launch: &Launch<'_>) -> Result<()> {
        let Launch { grid, block, .. } = *launch;
        let entry = self.entry();
        let refuse = |why: String| Err(Error::InvalidLaunch(format!("`{}` {why}", entry.name())));
        let count = |sizes: [u32; 3]| sizes.iter().fold(1_usize, |n, &s| n.saturating_mul(s as _));
        let (blocks, threads) = (count(grid), count(block));
        if blocks == 0 || threads == 0 {
            return refuse(format!("is given an empty grid {grid:?} or block {block:?}"));
        }
        within(threads, limits::BLOCK_THREADS, "threads in a block")?;
        within(blocks, limits::GRID_BLOCKS, "blocks in a grid")?;
        if launch.cooperative {
            let live = blocks.saturating_mul(threads.next_multiple_of(32));
            within(live, limits::LIVE_THREADS, "threads in a cooperative launch")?;
        }
        let shared = self.0.static_shared.saturating_add(launch.dynamic_shared);
        within(shared, limits::SHARED_BYTES, "bytes of shared memory")?;
        if let Some(most) = entry.max_threads().filter(|&most| threads > most as usize) {
            return refuse(format!("allows {most} threads in a block, and is given {threads}"));
        }
        if let Some(required) = entry.required_block().filter(|&required| required != block) {
            return refuse(format!("requires a block of {required:?}, and is given {block:?}"));
        }
        let (given, wanted) = (launch.parameters.len(), entry.parameter_bytes());
        // A host that packs the parameters as a C struct adds padding after the last.
        let alignment = entry.parameters().iter().map(|p| p.alignment).max().unwrap_or(1);
        if !(wanted..=wanted.next_multiple_of(alignment)).contains(&given) {
            return refuse(format!("takes {wanted} bytes of parameters, and is given {given}"));
        }
        Ok(())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.entry().name()).finish()
    }
}
