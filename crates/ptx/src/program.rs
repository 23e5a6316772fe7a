//! A kernel and its functions, in the form that the interpreter runs.

use crate::alu::Alu;
use crate::alu::atomic::Update;
use crate::exec::Register;
use crate::syntax::outline::Outline;
use crate::types::{Space, Type};
use crate::{Entry, Location, SourceLine};
use smallvec::SmallVec;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// The index of an instruction in [`Program::code`].
pub(crate) type Pc = u32;

/// A register of the current call, or with [`CONSTANT`] set, one of [`Program::constants`].
pub(crate) type Slot = u32;
pub(crate) const CONSTANT: Slot = 1 << 31;
/// The constant zero, which fills the operands that an instruction lacks.
pub(crate) const ZERO: Slot = CONSTANT;

pub(crate) struct Program {
    pub(crate) outline: Arc<Outline>,
    /// The kernel's index among the module's functions.
    pub(crate) index: usize,
    pub(crate) code: Vec<Instruction>,
    /// The kernel comes first.
    pub(crate) functions: Vec<Function>,
    /// The index in `functions` of each of the module's functions that is there.
    pub(crate) callees: HashMap<usize, usize>,
    pub(crate) constants: Vec<Register>,
    /// By window. The first is dynamic shared memory, which follows the others.
    pub(crate) shared: Vec<Allocation>,
    /// Those of all functions.
    pub(crate) locals: Vec<Allocation>,
    pub(crate) variables: Vec<usize>,
    pub(crate) static_shared: usize,
    /// Whether threads can be ordered by more than barriers of whole blocks and whole warps.
    pub(crate) has_irregular_order: bool,
}

impl Program {
    pub(crate) fn entry(&self) -> Entry<'_> {
        Entry { outline: &self.outline, index: self.index }
    }

    #[inline]
    pub(crate) fn at(&self, pc: Pc) -> &Instruction {
        &self.code[pc as usize]
    }

    pub(crate) fn location(&self, pc: Pc) -> Location {
        let Source { ptx_line, outer, inner, .. } = self.at(pc).source;
        let name = |(file, line): (u32, u32)| {
            let file = self.outline.files.get(&file).filter(|_| line > 0)?;
            Some(SourceLine { file: file.clone(), line })
        };
        Location { ptx_line, source: name(outer), inlined: name(inner).filter(|_| inner != outer) }
    }
}

/// A shared or local variable, and where it lies in the memory of its block or its call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Allocation {
    pub(crate) name: String,
    pub(crate) start: usize,
    pub(crate) len: usize,
    pub(crate) element_size: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Function {
    pub(crate) start: Pc,
    pub(crate) registers: usize,
    /// Its part of [`Program::locals`]. The first holds its `.param` variables: its own parameters
    /// and results, and the arguments of its calls.
    pub(crate) locals: Range<usize>,
    pub(crate) local_bytes: usize,
    pub(crate) parameters: Vec<Span>,
    pub(crate) results: Vec<Span>,
}

/// The bytes of one `.param` variable among those of its function. It starts on a multiple of 8.
pub(crate) type Span = Range<usize>;

/// Where an instruction came from. The pairs are a file's index and a line, where 0 is no line.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Source {
    pub(crate) ptx_line: u32,
    pub(crate) outer: (u32, u32),
    pub(crate) inner: (u32, u32),
    /// Whether it stands for one place in its function's own text. One that a compiler has made
    /// from several has no line or no column, or has those of a helper that each of them called.
    pub(crate) is_exact: bool,
}

/// A predicate register, and the value for which the condition holds.
pub(crate) type Condition = (Slot, bool);

pub(crate) struct Instruction {
    pub(crate) op: Op,
    pub(crate) guard: Option<Condition>,
    pub(crate) outputs: SmallVec<[Slot; 4]>,
    /// For a memory access, the first is the address.
    pub(crate) inputs: SmallVec<[Slot; 4]>,
    /// Its place in an order where a point at which paths join comes after those paths.
    pub(crate) rank: u32,
    /// False for all but one of the steps that one PTX instruction is translated to.
    pub(crate) is_counted: bool,
    pub(crate) source: Source,
}

impl Instruction {
    pub(crate) fn targets(&self) -> &[Pc] {
        match &self.op {
            Op::Branch(target) => std::slice::from_ref(target),
            Op::BranchTable(targets) => targets,
            _ => &[],
        }
    }

    /// The instructions of its function that can come next, given that it is at `pc`.
    pub(crate) fn successors(&self, pc: Pc) -> impl Iterator<Item = Pc> {
        let ends = matches!(
            self.op,
            Op::Branch(_) | Op::BranchTable(_) | Op::Return | Op::Exit | Op::Trap
        );
        self.targets().iter().copied().chain((!ends || self.guard.is_some()).then_some(pc + 1))
    }
}

pub(crate) enum Op {
    Alu(Arc<Alu>),
    Special(Special),
    /// The address of the module's variable with this index, plus a constant.
    VariableAddress(usize, u64),
    /// The same for one of the function's local variables.
    LocalAddress(usize, u64),
    /// Reads the kernel's parameters at an offset that is known to be good.
    Parameter(usize, Type),
    Load(Access),
    Store(Access),
    Atomic(Access, Update),
    /// The inputs are the destination, the source, and how many bytes to read.
    CopyAsync {
        to: u64,
        from: u64,
        size: usize,
    },
    CommitCopies,
    /// Waits until no more than this many groups are pending.
    WaitCopies(u64),
    Fence(Scope),
    Branch(Pc),
    BranchTable(Vec<Pc>),
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    Nothing,
    /// The inputs are the barrier, the count of threads or zero, and a predicate to reduce.
    Barrier {
        action: BarrierAction,
        is_aligned: bool,
    },
    /// The first input is the mask of members.
    Collective(Collective),
    ActiveMask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// The lanes that are below, at and above the thread's, each included if its flag is set.
    LaneMask([bool; 3]),
    /// The time, shifted right.
    Clock(u32),
    /// The address of a cooperative launch's workspace, shifted right.
    Workspace(u32),
    DynamicShared,
    TotalShared,
}

/// The threads that an atomic or a fence concerns. With one GPU, `.sys` is the same as `.gpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Block,
    Device,
}

/// The part that an access plays in the memory model, if it is not weak.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strong {
    pub(crate) scope: Scope,
    pub(crate) acquires: bool,
    pub(crate) releases: bool,
    /// Whether it is volatile, or an atomic that names no semantics.
    pub(crate) is_legacy: bool,
    /// Whether the thread looks at a value that it reads.
    pub(crate) observes: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub(crate) space: Space,
    pub(crate) offset: u64,
    pub(crate) ty: Type,
    /// The bytes of the whole vector: a power of two up to 32.
    pub(crate) size: usize,
    pub(crate) strong: Option<Strong>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Callee {
    Function(usize),
    /// The input holds the function's address.
    Indirect,
    Printf,
    AssertFail,
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) callee: Callee,
    pub(crate) arguments: Vec<Span>,
    pub(crate) results: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BarrierAction {
    Sync,
    Arrive,
    Count,
    All,
    Any,
}

/// An instruction that the lanes of a warp run together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Collective {
    Sync,
    Shuffle(Shuffle),
    Vote(Vote),
    MatchAny(Type),
    MatchAll(Type),
    Reduce(Update, Type),
    LoadMatrix { space: Space, offset: u64, transposes: bool },
    Multiply(Mma),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

/// `D = A * B + C`, where A is `m` by `k` and B is `k` by 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mma {
    pub(crate) m: usize,
    pub(crate) k: usize,
    pub(crate) a: Type,
    pub(crate) b: Type,
    /// The type of C and D.
    pub(crate) sum: Type,
    pub(crate) saturates: bool,
}

impl Mma {
    /// How many elements of type `ty` share a register.
    pub(crate) fn packing(ty: Type) -> usize {
        (32 / ty.bits as usize).max(1)
    }

    /// How many registers of each thread hold A, B and C.
    pub(crate) fn registers(self) -> [usize; 3] {
        [(self.m * self.k, self.a), (self.k * 8, self.b), (self.m * 8, self.sum)]
            .map(|(elements, ty)| elements / 32 / Self::packing(ty))
    }
}
