//! Warp functions: waiting for their members, and exchanging values among them.

use super::register::{Origin, Register, Taint};
use super::step::{Next, Step};
use super::warp::{Path, State};
use crate::lanes::{ALL, Lanes, Mask, each, first, has, select};
use crate::program::{Collective, Op, Shuffle, Slot, Vote};
use crate::types::Type;
use crate::{Action, FindingKind, Result};
use smallvec::SmallVec;

const WORD: u64 = u32::MAX as u64;

/// The lanes of `arrived` whose members have all either arrived with the same mask or exited.
fn complete(members: &Lanes, arrived: Mask, alive: Mask) -> Mask {
    let (mut rest, mut ready) = (arrived, 0);
    while rest != 0 {
        let mask = members[first(rest)] as Mask;
        let is_common = members.iter().fold(0, |differs, &own| differs | (own as Mask ^ mask)) == 0;
        let alike =
            if is_common { rest } else { select(rest, |lane| members[lane] as Mask == mask) };
        rest &= !alike;
        if mask & alive & !alike == 0 {
            ready |= alike;
        }
    }
    ready
}

impl Step<'_, '_> {
    pub(super) fn collective(
        &mut self,
        collective: Collective,
        members: Slot,
        lanes: Mask,
    ) -> Result<Next> {
        let members = &self.defined(members, lanes, WORD, "the mask of a warp function")?.values;
        if let Some(lane) = each(lanes).find(|&lane| !has(members[lane] as Mask, lane)) {
            let why = format!("its mask {:#010x} leaves out its own lane", members[lane] as Mask);
            return Err(self
                .finding(FindingKind::Divergence, Action::Wait, lane)
                .because(why)
                .into());
        }
        if complete(members, lanes, self.warp.alive) == lanes {
            self.run_together(collective, &[Path::new(lanes, self.path.frame, self.path.pc)])?;
            return Ok(Next::Advance);
        }
        self.narrow(lanes);
        self.path.state = State::AtCollective;
        Ok(Next::Choose)
    }

    /// Runs each warp function whose members are all waiting. Since sm_70 they may wait at
    /// different instructions, as long as those are of one kind.
    pub(super) fn release_collectives(&mut self) -> Result<()> {
        let program = self.program;
        let kind = |path: &Path| match (path.state, &program.at(path.pc).op) {
            (State::AtCollective, &Op::Collective(collective)) => {
                let is_aligned =
                    matches!(collective, Collective::LoadMatrix { .. } | Collective::Multiply(_));
                Some((collective, is_aligned.then_some((path.frame, path.pc))))
            }
            _ => None,
        };
        let kinds: SmallVec<[_; 2]> = self.warp.paths.iter().filter_map(kind).collect();
        for wanted in kinds {
            let alike = |path: &&Path| kind(path) == Some(wanted);
            let mut parts: SmallVec<[Path; 2]> =
                self.warp.paths.iter().filter(alike).copied().collect();
            let arrived = parts.iter().fold(0, |lanes, part| lanes | part.lanes);
            let ready = complete(&self.gather(&parts, 0).values, arrived, self.warp.alive);
            parts.iter_mut().for_each(|part| part.lanes &= ready);
            parts.retain(|part| part.lanes != 0);
            let Some(&leader) = parts.first() else { continue };
            self.path = leader;
            self.run_together(wanted.0, &parts)?;
            self.warp.paths.iter_mut().for_each(|path| path.lanes &= !ready);
            self.warp.paths.retain(|path| path.lanes != 0);
            for mut part in parts {
                (part.pc, part.state) = (part.pc + 1, State::Ready);
                self.warp.park(part);
            }
        }
        Ok(())
    }

    /// Each lane's input at `index` of the instruction that it is at.
    fn gather(&self, parts: &[Path], index: usize) -> Register {
        let mut all = Register::default();
        for part in parts {
            let slot = self.program.at(part.pc).inputs[index];
            all.assign(self.warp.frames[part.frame].read(self.program, slot), part.lanes);
        }
        all
    }

    fn run_together(&mut self, collective: Collective, parts: &[Path]) -> Result<()> {
        let lanes = parts.iter().fold(0, |lanes, part| lanes | part.lanes);
        let members = self.gather(parts, 0).values;
        let results = match collective {
            Collective::Sync => {
                let mut rest = lanes;
                while rest != 0 {
                    let group = members[first(rest)] as Mask & lanes;
                    self.sync_warp(group);
                    rest &= !group;
                }
                return Ok(());
            }
            Collective::LoadMatrix { .. } | Collective::Multiply(_) if lanes != ALL => {
                let why = format!("it needs all 32 lanes, and only {lanes:#010x} are left");
                let finding = self.finding(FindingKind::Divergence, Action::Wait, first(lanes));
                return Err(finding.because(why).into());
            }
            Collective::LoadMatrix { space, offset, transposes } => {
                return self.load_matrix(space, offset, transposes);
            }
            Collective::Multiply(mma) => {
                self.multiply(mma);
                return Ok(());
            }
            Collective::Shuffle(mode) => self.shuffle(mode, parts, &members, lanes),
            _ => combine(collective, &self.gather(parts, 1), &members, lanes),
        };
        self.warp.order.meet(&mut self.block.order, lanes);
        for part in parts {
            let registers = &mut self.warp.frames[part.frame].registers;
            for (&slot, result) in self.program.at(part.pc).outputs.iter().zip(&results) {
                registers[slot as usize].assign(result, part.lanes);
            }
        }
        Ok(())
    }

    pub(super) fn sync_warp(&mut self, lanes: Mask) {
        self.warp.order.sync(&mut self.block.order, lanes, lanes == self.warp.alive);
        if self.machine.is_practical() {
            self.warp.order.share_fences(lanes);
        }
    }

    fn shuffle(
        &mut self,
        mode: Shuffle,
        parts: &[Path],
        members: &Lanes,
        lanes: Mask,
    ) -> [Register; 2] {
        let [values, b, c] = [1, 2, 3].map(|index| self.gather(parts, index));
        let [mut result, mut in_range] = [Register::default(), Register::default()];
        for lane in each(lanes) {
            let (own, by, clamp) = (lane as i32, b.values[lane] as i32 & 31, c.values[lane] as i32);
            let segment = clamp >> 8 & 31;
            let bound = own & segment | clamp & 31 & !segment;
            let source = match mode {
                Shuffle::Up => own - by,
                Shuffle::Down => own + by,
                Shuffle::Butterfly => own ^ by,
                Shuffle::Index => own & segment | by & !segment,
            };
            let is_valid = if mode == Shuffle::Up { source >= bound } else { source <= bound };
            let source = if is_valid { source as usize } else { lane };
            (result.values[lane], in_range.values[lane]) = (values.values[source], is_valid.into());
            if !has(lanes & members[lane] as Mask, source) {
                self.machine.has_taints = true;
                let origin = Origin { owner: source as u32, is_computed: true, ..self.here(lane) };
                result.set_taint(lane, Some(Taint { bits: WORD, origin }));
            } else if values.tainted | b.tainted | c.tainted != 0 {
                let control = b.taint(lane, 31).or(c.taint(lane, WORD));
                let control = control.map(|taint| taint.spread(WORD));
                result.set_taint(lane, control.or(values.taint(source, WORD)));
            }
        }
        [result, in_range]
    }
}

/// The results of `vote`, `match` or `redux`.
fn combine(
    collective: Collective,
    input: &Register,
    members: &Lanes,
    lanes: Mask,
) -> [Register; 2] {
    let ty = match collective {
        Collective::MatchAny(ty) | Collective::MatchAll(ty) | Collective::Reduce(_, ty) => ty,
        _ => Type::PRED,
    };
    let (value, truths) = (|lane: usize| input.values[lane] & ty.mask(), input.truths());
    let [mut result, mut agree] = [Register::default(), Register::default()];
    for lane in each(lanes) {
        let group = members[lane] as Mask & lanes;
        let (ballot, equal) =
            (truths & group, || select(group, |other| value(other) == value(lane)));
        result.values[lane] = match collective {
            Collective::Vote(Vote::All) => (ballot == group).into(),
            Collective::Vote(Vote::Any) => (ballot != 0).into(),
            Collective::Vote(Vote::Uniform) => (ballot == 0 || ballot == group).into(),
            Collective::MatchAny(_) => equal().into(),
            Collective::MatchAll(_) => {
                if equal() == group {
                    group.into()
                } else {
                    0
                }
            }
            Collective::Reduce(update, _) => {
                let step = |sum, next| update.apply(ty, sum, [next, 0], false);
                each(group).map(value).reduce(step).unwrap_or_default()
            }
            _ => ballot.into(),
        };
        agree.values[lane] = (result.values[lane] != 0).into();
        if let Some((_, taint)) = input.first_taint(group, ty.mask()) {
            // Only its own bit of a ballot depends on a lane.
            let bits = match collective {
                Collective::Vote(Vote::Ballot) => (input.tainted & group).into(),
                _ => u64::MAX,
            };
            result.set_taint(lane, Some(taint.spread(bits)));
            agree.set_taint(lane, Some(taint.spread(1)));
        }
    }
    [result, agree]
}
