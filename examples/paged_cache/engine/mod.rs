//! A small serving engine: more sequences than slots, which take turns on the device.

mod cache;
mod model;

use cache::Cache;
use gangway::{
    ByteSize, Contents, Context, DType, Error, ErrorKind, Graph, LaunchConfig, MemoryGroup, Result,
    Tensor, Untouched, args,
};
use model::{BLOCK_TOKENS, IDLE, PLAN_HEADER};
use std::collections::VecDeque;

/// After so many steps, the sequence that has run longest gives its slot to one that waits.
const TURN: usize = 3;

/// What is served.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Workload {
    /// How many sequences there are.
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) sequences: u16,
    /// How many are decoded at once.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) slots: u16,
    /// The tokens of the longest. The shortest has about half as many.
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) tokens: u16,
    /// The 32-bit words that the cache holds for each token.
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) width: u16,
}

impl Workload {
    /// A quick one that grows past a block, swaps and sleeps.
    #[cfg(test)]
    pub(crate) const SMALL: Self = Self { sequences: 5, slots: 3, tokens: 11, width: 8 };
}

struct Sequence {
    prompt: u32,
    tokens_left: usize,
    /// Its blocks: on the device while it runs, and on the host while it waits.
    blocks: Vec<usize>,
    /// What plain Rust says that they hold.
    expected: Vec<u32>,
}

pub(crate) struct Engine {
    ctx: Context,
    cache: Cache,
    groups: [MemoryGroup; 2],
    weights: Vec<u32>,
    /// One decoding step, from the pinned `plan` to the pinned `out`.
    graph: Graph,
    plan: Tensor,
    out: Tensor,
    running: VecDeque<Sequence>,
    waiting: VecDeque<Sequence>,
    tally: Tally,
}

/// What an engine has done.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) steps: usize,
    pub(crate) tokens: usize,
    pub(crate) blocks_out: usize,
    pub(crate) blocks_in: usize,
    /// The device memory that it had just before its sleep, and during it.
    pub(crate) held_awake: ByteSize,
    pub(crate) held_asleep: ByteSize,
}

impl Engine {
    pub(crate) fn new(ctx: &Context, workload: Workload) -> Result<Self> {
        let Workload { sequences, slots, tokens, width } = workload;
        let [count, slots, tokens, width] = [sequences, slots, tokens, width].map(usize::from);
        let (stream, most_blocks) = (ctx.stream()?, tokens.div_ceil(BLOCK_TOKENS));
        let cache = Cache::new(ctx, count * most_blocks, width)?;
        let weights: Vec<_> = (0..width).map(|_| fastrand::u32(..) | 1).collect();
        let on_device = stream.upload([width], &weights)?;
        let groups = [ctx.memory_group("weights")?, ctx.memory_group("cache")?];
        groups[0].add([&on_device])?;
        groups[1].add([cache.device.tensor()])?;

        // The step is captured once, on a cache that has no memory yet.
        let (decode, plan_width) = (ctx.load_kernel(&model::decode())?, PLAN_HEADER + most_blocks);
        let plan = ctx.pinned([slots, plan_width], DType::U32)?;
        let out = ctx.pinned([slots, width], DType::U32)?;
        let (graph, ()) = stream.graph().capture(|s| {
            let (plan, entries) = (s.to_device(&plan)?, s.empty(out.shape(), DType::U32)?);
            let (grid, cache) = (LaunchConfig::for_elements(entries.len()), cache.device.tensor());
            let args = args![&entries, cache, &plan, &on_device, slots, width, plan_width];
            // SAFETY: the sizes are those of the tensors, and each plan lists committed blocks only.
            unsafe { s.launch(&decode, grid, args) }?;
            s.copy(&out, &entries)
        })?;

        let sequence = |number: usize| Sequence {
            prompt: IDLE + 1 + number as u32,
            tokens_left: tokens - number * (tokens / 2) / count,
            blocks: Vec::new(),
            expected: Vec::new(),
        };
        let mut running: VecDeque<_> = (0..count).map(sequence).collect();
        let (waiting, tally) = (running.split_off(slots.min(count)), Tally::default());
        Ok(Self {
            ctx: ctx.clone(),
            cache,
            groups,
            weights,
            graph,
            plan,
            out,
            running,
            waiting,
            tally,
        })
    }

    fn is_done(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Decodes a token of each running sequence, while one sequence leaves the device and one returns.
    pub(crate) fn step(&mut self) -> Result<()> {
        self.tally.steps += 1;
        let is_turn_over = self.tally.steps.is_multiple_of(TURN) && !self.waiting.is_empty();
        let mut leaving = self.running.pop_front_if(|_| is_turn_over);
        let has_room = self.running.len() < self.plan.shape().dims()[0];
        let mut returning = self.waiting.pop_front_if(|_| has_room);
        let outgoing = leaving.as_ref().map_or(Vec::new(), |it| it.blocks.clone());
        let incoming = self.cache.allocate(returning.as_ref().map_or(0, |it| it.blocks.len()))?;
        self.write_plan()?;

        // The kernel takes the whole cache, so without this promise the swaps would wait for it.
        let cache = self.cache.device.tensor();
        let untouched = Untouched::new().rows(cache, &outgoing)?.rows(cache, &incoming)?;
        // SAFETY: the plan lists neither the outgoing blocks nor the incoming ones.
        unsafe { self.graph.replay_with_untouched(&untouched) }?;
        if let Some(sequence) = &mut leaving {
            sequence.blocks = self.cache.swap_out(&outgoing)?;
            self.tally.blocks_out += outgoing.len();
        }
        if let Some(sequence) = &mut returning {
            self.cache.swap_in(&incoming, &sequence.blocks)?;
            self.tally.blocks_in += incoming.len();
            sequence.blocks = incoming;
        }

        self.check_new_entries()?;
        self.cache.release(&outgoing)?;
        for finished in self.running.iter().filter(|it| it.tokens_left == 0) {
            self.cache.release(&finished.blocks)?;
        }
        self.running.retain(|it| it.tokens_left > 0);
        self.running.extend(returning);
        self.waiting.extend(leaving);
        Ok(())
    }

    /// Lists the running sequences for the kernel, and gives a new block to each whose last is full.
    fn write_plan(&mut self) -> Result<()> {
        let (plan_width, mut plan) = (self.plan.shape().dims()[1], self.plan.write::<u32>()?);
        plan.fill(IDLE);
        for (sequence, row) in self.running.iter_mut().zip(plan.chunks_mut(plan_width)) {
            let length = sequence.expected.len() / self.weights.len();
            if length.is_multiple_of(BLOCK_TOKENS) {
                sequence.blocks.extend(self.cache.allocate(1)?);
            }
            let blocks = sequence.blocks.iter().map(|&block| block as u32);
            let words = [sequence.prompt, length as u32].into_iter().chain(blocks);
            row.iter_mut().zip(words).for_each(|(place, word)| *place = word);
        }
        Ok(())
    }

    /// Waits for the step, and compares every word of it with plain Rust.
    fn check_new_entries(&mut self) -> Result<()> {
        let out = self.out.read::<u32>()?;
        for (sequence, entry) in self.running.iter_mut().zip(out.chunks(self.weights.len())) {
            let expected = model::next_entry(&self.weights, sequence.prompt, &sequence.expected);
            if entry != expected {
                let (prompt, step) = (sequence.prompt, self.tally.steps);
                let message = format!("sequence {prompt} has a wrong value at step {step}");
                return Err(Error::new(ErrorKind::Callback, message));
            }
            sequence.expected.extend(expected);
            sequence.tokens_left -= 1;
            self.tally.tokens += 1;
        }
        Ok(())
    }

    /// Gives the device's memory back, as for a trainer's turn, and says how much is still held.
    pub(crate) fn sleep(&self) -> Result<ByteSize> {
        self.groups.iter().try_for_each(|group| group.sleep(Contents::Keep))?;
        Ok(self.ctx.stats().device.reserved)
    }

    /// The graph and every tensor work again afterwards, as they are.
    fn wake(&self) -> Result<()> {
        self.groups.iter().try_for_each(MemoryGroup::wake)
    }

    /// Changes a word of a sequence that is swapped out, if there is one.
    #[cfg(test)]
    pub(crate) fn damage_a_swapped_block(&self) -> Result<bool> {
        let Some(&block) = self.waiting.iter().find_map(|it| it.blocks.first()) else {
            return Ok(false);
        };
        self.cache.host.rows(block..=block)?.write::<u32>()?[0] ^= 1;
        Ok(true)
    }
}

/// Serves the whole workload, with a sleep in the middle.
pub(crate) fn serve(ctx: &Context, workload: Workload) -> Result<Tally> {
    let mut engine = Engine::new(ctx, workload)?;
    while !engine.is_done() {
        engine.step()?;
        if engine.tally.steps == usize::from(workload.tokens).div_ceil(2) {
            engine.tally.held_awake = ctx.stats().device.reserved;
            engine.tally.held_asleep = engine.sleep()?;
            engine.wake()?;
        }
    }
    Ok(engine.tally)
}
