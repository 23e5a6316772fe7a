//! Making a graph out of two captures by another library.
//!
//! The result has one node, which is foreign work with the inputs as its operands. So replacement,
//! ordering and lifetimes are those of any graph.

mod compare;
mod input;
mod turns;

pub use input::{EndPointers, ImportedInput};

use super::program::Program;
use super::{CaptureOptions, Graph, GraphBuilder};
use crate::context::Effect;
use crate::driver::{Owned, graphs};
use crate::order::Audience;
use crate::refuse;
use crate::sync::ThreadKey;
use crate::work::{Addresses, Argument, Arguments, Foreign, ForeignBody, Import, Op};
use gangway_core::{Access, Capability, DeviceAddress, Origin, RawHandle, Result, Scalar};
use std::sync::Arc;

impl GraphBuilder {
    /// Makes a [replaceable](Self::replaceable) graph of work that another library captured twice,
    /// each time on its own set of `inputs`. The captures are the driver's graphs, such as two
    /// `CUgraph`s.
    ///
    /// A word among a node's parameters is taken as a pointer if it has the same offset into the
    /// same input in both. All else stays as the first capture has it, so that is where undeclared
    /// outputs land. The captures are only read, and can be destroyed afterwards, as can the second
    /// set. If they differ in structure, the error names the node. [`Graph::warnings`] tells of
    /// inputs that no node points to, and of words that only look like pointers.
    ///
    /// A new input must be as aligned as both of the old ones, up to the device's
    /// [alignment](gangway_core::Limits::alignment). Replays share the capture's other memory, so
    /// they take turns: with each other, with those of any graph that it is replayed into, and with
    /// those of the other imported graphs of its [pool](Self::pool). Dropping the graph waits for
    /// its own.
    ///
    /// ```
    /// use gangway::{Access, ImportedInput};
    ///
    /// # let stream = gangway::open("sim")?.stream()?;
    /// let (a, b) = (stream.upload([1], &[1])?, stream.upload([1], &[2])?);
    /// # let capture = |x| stream.graph().keep_graph().capture(|s| s.add_assign(x, 10));
    /// # let mut theirs = [capture(&a)?.0, capture(&b)?.0];
    /// # let (on_a, on_b) = (theirs[0].raw_graph()?, theirs[1].raw_graph()?);
    /// let inputs = [ImportedInput::tensors(&a, &b, Access::ReadWrite)];
    /// // SAFETY: each capture adds 10 to its input, and touches nothing else.
    /// let mut graph = unsafe { stream.graph().import([on_a, on_b], &inputs) }?;
    ///
    /// let c = stream.upload([1], &[3])?;
    /// graph.replace(&[(&a, &c)])?;
    /// graph.replay()?;
    /// assert_eq!(c.to_vec::<i32>()?, [13]);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// - Both captures are live graphs for this device, whose memory is alive, and nothing else
    ///   uses them during the call. They do the same work.
    /// - The work touches each input as declared, and no other tensor of Gangway's.
    /// - It finds an input only by pointers into it, or [to its end](EndPointers), that are among
    ///   the nodes' parameters. No input's address is kept in memory, or in an encoded form.
    /// - The first capture's kernels and other memory last as long as the result, or a graph that
    ///   it is replayed into. So does memory that is given [by address](ImportedInput::addresses),
    ///   until it is relocated, and after that for any graph that it was replayed into. The caller
    ///   orders its own uses of all that with the replays.
    #[track_caller]
    pub unsafe fn import(
        self,
        captures: [RawHandle; 2],
        inputs: &[ImportedInput<'_>],
    ) -> Result<Graph> {
        let (mut graph, origin) = (self.replaceable().build(), Origin::caller());
        let stream = graph.stream.clone();
        let (context, driver) = (stream.context(), stream.context().driver());
        context.check("import", Effect::Other)?;
        context.require(Capability::ImportedGraphs, "importing graphs")?;
        stream.check_not_capturing("import", "import first, and replay the result")?;
        if captures.iter().any(|capture| capture.as_ptr().is_null()) {
            refuse!(InvalidArgument, "a capture to import is null");
        }
        let resolve = |(index, input): (usize, _)| {
            ImportedInput::resolve(input, context)
                .map_err(|it| it.context(format_args!("input {index}")))
        };
        let (spans, inputs, mut args): (Vec<_>, Vec<_>, Vec<_>) =
            inputs.iter().enumerate().map(resolve).collect::<Result<_>>()?;

        // SAFETY: the caller vouches for both captures.
        let read = |raw| driver.call(|backend| unsafe { graphs(backend)?.read_graph(raw) });
        let (first, second) = (read(captures[0])?, read(captures[1])?);
        let (pointers, warnings) = compare::compare([&first, &second], &spans)?;
        // SAFETY: the capture has been read, and no work runs on a copy, as nodes take their own.
        let copy = unsafe {
            let copy = driver.call(|backend| graphs(backend)?.copy_graph(captures[0]))?;
            Owned::new(driver, copy, (), |backend, it| graphs(backend)?.release_foreign(it))
        };
        let body = ForeignBody::Import(Import { graph: copy, inputs, pointers });
        let work = Arc::new(Foreign { name: "imported graph".into(), touches_all: false, body });

        let token = turns::token(context, graph.pool, origin)?;
        args.push(Argument::tensor(&token, Access::Write, 1));
        let capture =
            graph.begin_for(Audience::Only(ThreadKey::current()), CaptureOptions::new())?;
        // SAFETY: the caller vouches for what the work touches.
        unsafe { stream.0.submit(&Op::Foreign { work, args: args.into() }, None, origin) }?;
        capture.end()?;
        warnings.into_iter().for_each(|warning| graph.warn(warning));
        Ok(graph)
    }
}

impl Graph {
    /// Moves the inputs that were [imported](GraphBuilder::import) by
    /// [address](ImportedInput::addresses). There is one address for each of those, in order. Only
    /// the nodes that point to an input which moves are patched, queued replays are unaffected, and
    /// after an error the graph is unchanged. A graph that it was replayed into keeps the addresses
    /// that it had then.
    ///
    /// # Safety
    ///
    /// At each address is memory of its input's size and sort. It lasts until the replays that use
    /// it have finished, is alive at each later call on the graph but the next `relocate`, and
    /// outlives any graph that this one is replayed into meanwhile. The caller orders other uses of
    /// it with the replays. An input that the work writes overlaps others only as it did in the
    /// captures.
    pub unsafe fn relocate(&mut self, addresses: &[DeviceAddress]) -> Result<()> {
        self.check_replaceable()?;
        self.program_mut()?.relocate(addresses)
    }
}

impl Program {
    fn relocate(&mut self, addresses: &[DeviceAddress]) -> Result<()> {
        let node = match &mut self.tape.nodes[..] {
            [node] if node.op.import().is_some() => node,
            _ => refuse!(WrongState, "only an imported graph can be relocated"),
        };
        let own = node.op.constants_mut().map(|it| DeviceAddress::new(it.scalar.bits()));
        let old: Addresses = own.collect();
        if old.len() != addresses.len() {
            let (count, given) = (old.len(), addresses.len());
            refuse!(InvalidArgument, "the graph has {count} inputs by address, and not {given}");
        }
        if *old == *addresses {
            return Ok(());
        }
        let set = |program: &mut Self, addresses: &[DeviceAddress]| {
            let constants = program.tape.nodes[0].op.constants_mut().zip(addresses);
            constants.for_each(|(own, address)| own.scalar = Scalar::new(address.get()));
        };
        self.catch_up();
        set(self, addresses);
        self.check_import(0).and_then(|()| self.patch(&[0])).inspect_err(|_| set(self, &old))
    }

    /// Fails if imported work among `nodes` cannot have the tensors that it is bound to.
    pub(super) fn check_imports(&self, nodes: &[u32]) -> Result<()> {
        let import = |&node: &u32| self.tape.nodes[node as usize].op.import();
        let mut restricted =
            nodes.iter().filter(|it| import(it).is_some_and(Import::restricts_moves));
        restricted.try_for_each(|&node| self.check_import(node))
    }

    fn check_import(&self, node: u32) -> Result<()> {
        let (node, room) = (&self.tape.nodes[node as usize], &mut Arguments::new());
        let Some(import) = node.op.import() else { return Ok(()) };
        // Memory that is asleep must not be asked for its address, or go while it is.
        let _held = self.context.hold_epoch();
        if self.located_in != Some(self.context.epoch()) {
            return Ok(());
        }
        let Ok(lowered) = self.tape.lower(node, room) else { return Ok(()) };
        // SAFETY: the arguments are the work's, and the tape holds their memory.
        unsafe { import.locate(&self.context, lowered.arguments()) }.map(drop)
    }
}
