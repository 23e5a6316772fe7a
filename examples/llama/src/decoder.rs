//! Running a model one token at a time.

use crate::kernels::Cache;
use crate::{Model, require};
use gangway::{DType, Download, Graph, Result, ScalarSlot, Stream, Tensor, Value};
use std::collections::VecDeque;

/// An index into the vocabulary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u32);

/// How a step reaches the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// As one replay of a graph.
    Graphed,
    /// As one launch for each kernel.
    Eager,
}

/// One sequence that is being decoded.
#[derive(Debug)]
pub struct Decoder<'m> {
    stream: Stream,
    step: Step<'m>,
    graph: Option<(Graph, ScalarSlot)>,
    position: usize,
    capacity: usize,
    has_logits: bool,
}

/// The state that a step uses, and that lasts from one step to the next.
#[derive(Debug)]
struct Step<'m> {
    model: &'m Model,
    caches: Vec<Cache>,
    /// On the device. A step takes its token from here, and leaves the next one here.
    token: Tensor,
    logits: Option<Tensor>,
}

impl Step<'_> {
    /// # Safety
    ///
    /// The caches are as [`Model::forward`] requires.
    unsafe fn run(&mut self, s: &Stream, position: Value) -> Result<()> {
        // SAFETY: that is the caller's promise.
        let logits = unsafe { self.model.forward(s, &self.token, position, &self.caches) }?;
        self.model.kernels.argmax(s, &self.token, &logits)?;
        self.logits = Some(logits);
        Ok(())
    }
}

impl<'m> Decoder<'m> {
    /// An empty sequence that can be fed `capacity` tokens. Its caches take memory as it grows, or
    /// all at once on a backend without virtual memory.
    pub fn new(model: &'m Model, capacity: usize, mode: Mode) -> Result<Self> {
        let most = model.config.max_positions;
        require!(
            (1..=most).contains(&capacity),
            OutOfRange,
            "a length of {capacity} is not from 1 to the model's longest, which is {most}"
        );
        let stream = model.context.stream()?;
        let cache = |_| Cache::new(&model.context, &model.config, capacity);
        let caches = (0..model.config.layers).map(cache).collect::<Result<_>>()?;
        let token = stream.zeros([1], DType::U32)?;
        let mut step = Step { model, caches, token, logits: None };

        let mut graph = None;
        if mode == Mode::Graphed {
            let position = ScalarSlot::new(0);
            // SAFETY: only `queue_step` replays the graph, and it grows the caches first.
            let run = |s: &Stream| unsafe { step.run(s, Value::from(&position)) };
            let (captured, ()) = stream.graph().replaceable().capture(run)?;
            graph = Some((captured, position));
        }
        Ok(Self { stream, step, graph, position: 0, capacity, has_logits: false })
    }

    /// The stream that its steps run on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Appends `token` to the sequence, and gives the likeliest token to follow it.
    pub fn feed(&mut self, token: Token) -> Result<Token> {
        self.queue_prompt(&[token], 1)?;
        Ok(Token(self.stream.download(&self.step.token)?.wait()?[0]))
    }

    /// Appends `prompt` to the sequence, and gives the `count` likeliest tokens to follow, one by
    /// one. It does not wait for the device.
    ///
    /// The last token that is taken is not appended, as with [`feed`](Self::feed).
    pub fn generate(&mut self, prompt: &[Token], count: usize) -> Result<Generation<'_, 'm>> {
        require!(count > 0, InvalidArgument, "no tokens are asked for");
        self.queue_prompt(prompt, count)?;
        let queued = VecDeque::from([self.stream.download(&self.step.token)?]);
        let kept = self.position;
        let mut generation = Generation { decoder: self, queued, left: count - 1, kept };
        generation.queue_ahead()?;
        Ok(generation)
    }

    /// The scores from which the latest token was chosen. The next call can overwrite them, and
    /// a [`Generation`] that was stopped early has.
    pub fn logits(&self) -> Option<&Tensor> {
        self.step.logits.as_ref().filter(|_| self.has_logits)
    }

    /// Queues a step for each token, if there is room for them and for making `count` more.
    fn queue_prompt(&mut self, prompt: &[Token], count: usize) -> Result<()> {
        let (size, capacity) = (self.step.model.config.vocabulary, self.capacity);
        require!(!prompt.is_empty(), InvalidArgument, "the prompt has no tokens");
        for &Token(id) in prompt {
            let is_known = (id as usize) < size;
            require!(is_known, OutOfRange, "token {id} is not in a vocabulary of {size}");
        }
        let fits = prompt.len().saturating_add(count - 1) <= capacity - self.position;
        require!(fits, OutOfRange, "the sequence is full at {capacity} tokens");
        prompt.iter().try_for_each(|&Token(id)| {
            self.stream.fill(&self.step.token, id)?;
            self.queue_step()
        })
    }

    /// Queues a step for whichever token the device will hold by then.
    fn queue_step(&mut self) -> Result<()> {
        self.step.caches.iter().try_for_each(|cache| cache.grow_to(self.position))?;
        match &mut self.graph {
            Some((graph, position)) => {
                // A replay that is already queued keeps the position that it had.
                graph.set(position, self.position)?;
                graph.replay()?;
            }
            // SAFETY: the caches have just grown to this position.
            None => unsafe { self.step.run(&self.stream, self.position.into()) }?,
        }
        self.position += 1;
        self.has_logits = true;
        Ok(())
    }
}

/// The tokens that [follow a prompt](Decoder::generate).
///
/// A step takes its token from the device, so it is queued before the host waits for the step
/// before it, and the device never waits for the host. A caller that stops early, as at the end of
/// a text, has had one step run for nothing. Dropping this takes that step back.
#[derive(Debug)]
pub struct Generation<'d, 'm> {
    decoder: &'d mut Decoder<'m>,
    /// The tokens of the steps that are queued, oldest first.
    queued: VecDeque<Download<u32>>,
    /// How many steps are yet to be queued.
    left: usize,
    /// The sequence's length without the steps whose tokens were not taken.
    kept: usize,
}

impl Generation<'_, '_> {
    fn queue_ahead(&mut self) -> Result<()> {
        while self.left > 0 && self.queued.len() < 2 {
            self.decoder.queue_step()?;
            self.queued.push_back(self.decoder.stream.download(&self.decoder.step.token)?);
            self.left -= 1;
        }
        Ok(())
    }

    fn take_token(&mut self) -> Result<Option<Token>> {
        self.queue_ahead()?;
        let Some(token) = self.queued.pop_front() else { return Ok(None) };
        let id = token.wait()?[0];
        self.kept = self.decoder.position - self.queued.len();
        Ok(Some(Token(id)))
    }
}

impl Iterator for Generation<'_, '_> {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Result<Token>> {
        let token = self.take_token();
        if token.is_err() {
            self.left = 0;
            self.queued.clear();
        }
        token.transpose()
    }
}

impl Drop for Generation<'_, '_> {
    fn drop(&mut self) {
        // The next step at that position overwrites what the extra one put in the caches.
        self.decoder.has_logits &= self.decoder.position == self.kept;
        self.decoder.position = self.kept;
    }
}
