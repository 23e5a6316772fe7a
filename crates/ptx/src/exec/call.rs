//! Calls and returns.

use super::frame::{Frame, Link};
use super::step::{Next, Step};
use crate::error::within;
use crate::lanes::{Mask, each, first, select};
use crate::program::{Call, Callee, Op, Slot, Span};
use crate::{Action, FindingKind, Result, address, limits};

impl Step<'_, '_> {
    pub(super) fn call(&mut self, call: &Call, inputs: &[Slot], lanes: Mask) -> Result<Next> {
        let trap = |step: &Self, why: String| {
            Err(step.finding(FindingKind::Trap, Action::Run, first(lanes)).because(why).into())
        };
        let (index, callers) = match call.callee {
            Callee::Function(index) => (index, lanes),
            Callee::Printf => return self.printf(call, lanes).map(|()| Next::Advance),
            Callee::AssertFail => return Err(self.assert_failure(call, first(lanes))?),
            Callee::Indirect => {
                let targets = &self.defined(inputs[0], lanes, u64::MAX, "a call")?.values;
                let target = targets[first(lanes)];
                let in_module = target.wrapping_sub(address::FUNCTIONS) as usize;
                let Some(&index) = self.program.callees.get(&in_module) else {
                    return trap(
                        self,
                        format!("it calls {target:#x}, which is no function's address"),
                    );
                };
                (index, select(lanes, |lane| targets[lane] == target))
            }
        };
        let callee = &self.program.functions[index];
        if (call.arguments.len(), call.results.len())
            != (callee.parameters.len(), callee.results.len())
        {
            return trap(self, "its arguments or results do not match the function's".into());
        }
        self.keep_for_later(lanes, callers);

        let from = self.path.frame;
        let Frame { link, function, .. } = self.warp.frames[from];
        let caller = &self.program.functions[function];
        let link = Link {
            caller: Some((from, self.path.pc)),
            depth: link.depth + 1,
            first_window: link.first_window + caller.locals.len(),
            local_bytes: link.local_bytes + caller.local_bytes,
        };
        within(link.depth, limits::CALL_DEPTH, "calls in progress")?;
        within(link.first_window + callee.locals.len(), limits::VARIABLES, "local variables")?;
        within(
            link.local_bytes + callee.local_bytes,
            limits::LOCAL_BYTES,
            "bytes of local memory",
        )?;

        let frames = &mut self.warp.frames;
        self.machine.work += frames.len() as u64;
        let open =
            frames.iter().position(|f| f.function == index && f.lanes != 0 && f.link == link);
        let to = match open
            .or_else(|| frames.iter().position(|f| f.function == index && f.lanes == 0))
        {
            Some(to) => to,
            None => {
                frames.push(Frame::new(self.machine, index)?);
                frames.len() - 1
            }
        };
        frames[to].link = link;
        frames[to].enter(self.machine, callers);
        self.pass((from, &call.arguments), (to, &callee.parameters));
        (self.path.frame, self.path.pc) = (to, callee.start);
        Ok(Next::Choose)
    }

    pub(super) fn ret(&mut self, lanes: Mask) -> Next {
        self.narrow(lanes);
        let (from, program) = (self.path.frame, self.program);
        let frame = &mut self.warp.frames[from];
        frame.lanes &= !lanes;
        let results = &program.functions[frame.function].results;
        if let Some((to, pc)) = frame.link.caller
            && let Op::Call(call) = &program.at(pc).op
        {
            self.pass((from, results), (to, &call.results));
            (self.path.frame, self.path.pc) = (to, pc + 1);
        }
        Next::Choose
    }

    /// Copies `.param` variables between two frames, with all that is known about their bytes.
    fn pass(&mut self, (from, sources): (usize, &[Span]), (to, targets): (usize, &[Span])) {
        let Ok([from, to]) = self.warp.frames.get_disjoint_mut([from, to]) else { return };
        for (source, target) in sources.iter().zip(targets) {
            for (source, target) in source.clone().zip(target.clone()).step_by(8) {
                self.machine.work += 32;
                for lane in each(self.path.lanes) {
                    let (source, target) = (Frame::word(source, lane), Frame::word(target, lane));
                    to.local[target] = from.local[source];
                    if let Some(origin) = from.origin(source) {
                        to.set_origin(target, origin, &mut self.machine.spent);
                    }
                }
            }
        }
    }
}
