//! Making findings from the interpreter's own numbers.

use super::register::Origin;
use super::step::Step;
use super::transfer::Request;
use super::{Machine, coordinates};
use crate::program::{Allocation, Op, Pc};
use crate::race::Conflict;
use crate::types::Space;
use crate::{Action, Error, Finding, FindingKind, Owner, Place, Site, address};

impl Machine<'_> {
    /// `block` is the block's number from 1, and `thread` the thread's index within it.
    pub(super) fn site(&self, action: Action, pc: Pc, block: u32, thread: u32) -> Site {
        Site {
            action,
            location: self.program.location(pc),
            block: coordinates(block - 1, self.launch.grid),
            thread: coordinates(thread, self.launch.block),
        }
    }

    #[cold]
    pub(super) fn finding(&self, kind: FindingKind, site: Site) -> Finding {
        let (kernel, detail, output) =
            (self.program.entry().name().into(), String::new(), String::new());
        Finding { kind, kernel, site, other: None, place: None, detail, output }
    }

    /// The `size` bytes at `address`, as part of the region, shared window or local variable `owner`.
    pub(super) fn place(&self, address: u64, size: usize, owner: Option<u32>) -> Place {
        let place = |owner, name: &str, start: u64, len: usize, element_size: usize| Place {
            owner,
            name: name.into(),
            len: len as u64,
            element_size: element_size as u64,
            offset: address.wrapping_sub(start) as i64,
            size: size as u64,
            address,
        };
        let Some(index) = owner.map(|owner| owner as usize) else {
            return place(Owner::Unmapped, "", address, 0, 1);
        };
        let window = address::window_of(address);
        let start = || (address & !0xffff_ffff) + address::window_start(window);
        match address::space_of(address) {
            Space::Shared => {
                let Allocation { ref name, len, element_size, .. } = self.program.shared[index];
                let len =
                    if index == address::DYNAMIC_WINDOW { self.launch.dynamic_shared } else { len };
                place(Owner::Shared, name, start(), len, element_size)
            }
            Space::Local if window == address::PARAMETER_WINDOW => {
                place(Owner::Parameters, "the parameters", start(), self.launch.parameters.len(), 1)
            }
            Space::Local => {
                let Allocation { ref name, len, element_size, .. } = self.program.locals[index];
                place(Owner::Local, name, start(), len, element_size)
            }
            _ => {
                let (view, owner) =
                    (&self.global.regions[index].view, self.global.regions[index].owner);
                let std::ops::Range { start, end } = view.addresses;
                place(owner, view.name, start, (end - start) as usize, view.element_size)
            }
        }
    }
}

impl Step<'_, '_> {
    fn site(&self, action: Action, lane: usize) -> Site {
        self.machine.site(action, self.path.pc, self.block.order.id, self.warp.thread(lane))
    }

    /// A finding at the running instruction.
    #[cold]
    pub(super) fn finding(&self, kind: FindingKind, action: Action, lane: usize) -> Finding {
        self.machine.finding(kind, self.site(action, lane))
    }

    #[cold]
    pub(super) fn race(
        &self,
        place: Place,
        request: Request,
        lane: usize,
        conflict: &Conflict,
    ) -> Error {
        let earlier = conflict.earlier;
        let action = match self.program.at(earlier.pc()).op {
            Op::Atomic(..) => Action::Atomic,
            _ if conflict.class.writes() => Action::Write,
            _ => Action::Read,
        };
        let other = self.machine.site(action, earlier.pc(), earlier.block, earlier.thread());
        let why = if earlier.block != self.block.order.id {
            "nothing orders the two blocks"
        } else if earlier.thread() / 32 != self.warp.index {
            "no barrier orders the two warps"
        } else {
            "the threads share a warp, but no `__syncwarp` or barrier orders them"
        };
        self.finding(FindingKind::Race, request.action, lane)
            .at(place)
            .and(other)
            .because(why)
            .into()
    }

    /// The finding for a lane whose undefined value has reached `usage`.
    #[cold]
    pub(super) fn undefined(&self, origin: Origin, lane: usize, usage: &str) -> Error {
        let finding = |kind, action| {
            let site =
                self.machine.site(action, origin.pc, self.block.order.id, origin.thread.into());
            self.machine.finding(kind, site).and(self.site(Action::Run, lane))
        };
        let place = || self.machine.place(origin.address, origin.size.into(), Some(origin.owner));
        match self.program.at(origin.pc).op {
            _ if origin.size == 0 => finding(FindingKind::Divergence, Action::Run).because(format!(
                "a shuffle reads lane {}, which takes no part in it, and the value reaches {usage}",
                origin.owner
            )),
            Op::CopyAsync { .. } if address::space_of(origin.address) == Space::Shared => {
                let why = format!("the value reaches {usage} with no wait for its `cp.async`");
                finding(FindingKind::NeverWritten, Action::Write).at(place()).because(why)
            }
            _ => finding(FindingKind::NeverWritten, Action::Read)
                .at(place())
                .because(format!("the value reaches {usage}")),
        }
        .into()
    }
}
