//! One call in progress in some lanes of a warp: its registers and its local memory.

use super::Machine;
use super::register::{Origin, Register, Tag};
use crate::Result;
use crate::lanes::{Mask, each};
use crate::program::{CONSTANT, Pc, Program, Slot};
use rustc_hash::FxHashMap;

/// Eight bytes of one lane's local memory.
#[derive(Clone, Copy)]
pub(super) struct Word {
    pub(super) value: u64,
    /// A bit for each byte.
    pub(super) unwritten: u8,
    /// Whether an undefined value was stored here, so that the frame has its origin.
    pub(super) has_origin: bool,
    pub(super) tag: Tag,
}

const FRESH: Word = Word { value: 0, unwritten: u8::MAX, has_origin: false, tag: 0 };

/// Where a call stands in its thread's stack.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Link {
    /// The caller's frame, and its call. The kernel has neither.
    pub(super) caller: Option<(usize, Pc)>,
    pub(super) depth: usize,
    /// The window of its first local variable.
    pub(super) first_window: usize,
    /// The local memory of the calls beneath it.
    pub(super) local_bytes: usize,
}

/// Lanes that make the same call from the same frame share a frame, whenever they come, so that
/// they can converge within it. A frame with no lanes is kept for its function's next call.
pub(super) struct Frame {
    pub(super) function: usize,
    pub(super) link: Link,
    pub(super) lanes: Mask,
    pub(super) registers: Vec<Register>,
    /// The 32 lanes' first words, then their second words, and so on.
    pub(super) local: Vec<Word>,
    pub(super) origins: FxHashMap<usize, Origin>,
}

impl Frame {
    pub(super) fn new(machine: &mut Machine<'_>, function: usize) -> Result<Self> {
        let code = &machine.program.functions[function];
        let (registers, words) = (code.registers, code.local_bytes / 8 * 32);
        machine.registers += registers;
        machine.spent += registers * size_of::<Register>() + words * size_of::<Word>();
        machine.spent += size_of::<Self>();
        machine.check_memory()?;
        Ok(Self {
            function,
            link: Link::default(),
            lanes: 0,
            registers: vec![Register::default(); registers],
            local: vec![FRESH; words],
            origins: FxHashMap::default(),
        })
    }

    /// Starts the call in `lanes`, whose local memory is then unwritten.
    pub(super) fn enter(&mut self, machine: &mut Machine<'_>, lanes: Mask) {
        self.lanes |= lanes;
        for words in self.local.chunks_exact_mut(32) {
            each(lanes).for_each(|lane| words[lane] = FRESH);
        }
        machine.work += self.local.len() as u64 / 4;
        if machine.has_taints {
            self.registers.iter_mut().for_each(|register| register.tainted &= !lanes);
            machine.work += self.registers.len() as u64;
        }
    }

    #[inline]
    pub(super) fn read<'a>(&'a self, program: &'a Program, slot: Slot) -> &'a Register {
        match slot & CONSTANT {
            0 => &self.registers[slot as usize],
            _ => &program.constants[(slot ^ CONSTANT) as usize],
        }
    }

    /// The index in `local` of the word that holds a lane's byte at `offset`.
    #[inline]
    pub(super) fn word(offset: usize, lane: usize) -> usize {
        offset / 8 * 32 + lane
    }

    pub(super) fn origin(&self, word: usize) -> Option<Origin> {
        self.local[word].has_origin.then(|| self.origins.get(&word).copied())?
    }

    pub(super) fn set_origin(&mut self, word: usize, origin: Origin, spent: &mut usize) {
        self.local[word].has_origin = true;
        if self.origins.insert(word, origin).is_none() {
            *spent += 3 * size_of::<Origin>();
        }
    }
}
