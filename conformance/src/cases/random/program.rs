//! What a random program is made of.
//!
//! A step names tensors, graphs and events by a [`Choice`] among those that exist when it runs, and
//! does nothing if there are none. So any list of steps is a program, and shrinking can drop any.

use gangway_runtime::Place;
use std::ops::Range;

pub(super) const STREAMS: usize = 4;
pub(super) const SCALAR_SLOTS: usize = 4;

/// The slots that can also be the size of a grid, so they hold only small numbers.
pub(super) const GRID_SLOTS: Range<usize> = 2..SCALAR_SLOTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    With,
    Without,
}

/// One of several things, counting back from the newest.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choice(pub(super) usize);

impl Choice {
    pub(super) fn index(self, count: usize) -> Option<usize> {
        (count > 0).then(|| count - 1 - self.0 % count)
    }

    pub(super) fn among<T>(self, things: impl IntoIterator<Item = T>) -> Option<T> {
        let mut things: Vec<_> = things.into_iter().collect();
        Some(things.swap_remove(self.index(things.len())?))
    }
}

/// Two equally long parts of tensors. A step with one operand takes the first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operands {
    pub(super) tensors: [Choice; 2],
    pub(super) starts: [usize; 2],
    /// The length, or `None` for the longest that fits.
    pub(super) len: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Constant(i32),
    Slot(usize),
}

/// What can be queued on a stream, and so also be captured.
#[derive(Clone, Copy, Debug)]
pub(super) enum Work {
    Copy,
    Scatter(Scatter),
    Fill(Number),
    UploadInto,
    ForeignCopy,
    Upload {
        len: usize,
    },
    /// Zeros at the start of a large tensor, to make the pool split and merge blocks.
    Padded {
        len: usize,
    },
    Concat,
    Split,
    View,
    Drop,
    Sub {
        in_place: bool,
    },
    Add {
        in_place: bool,
        number: Number,
    },
    Launch(Launch),
    /// In a capture, replays a graph, which records its nodes. Elsewhere it does nothing.
    Nest(Choice),
}

/// A copy of some elements of one operand to some of the other.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scatter {
    /// One pair for each of the first elements, in reverse.
    Many,
    Blocks(Lists),
    /// By the program's block slot.
    Slot,
    /// One column to another, with the operands as matrices of two.
    Columns {
        to: usize,
        from: usize,
    },
}

/// The first `count` of these pairs of a target and a source row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lists {
    pub(super) pairs: [(usize, usize); 8],
    pub(super) count: usize,
}

/// A launch that is more than buffers and numbers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Launch {
    Struct(Number),
    Table,
    AlsoUses,
    Resizable {
        slot: usize,
    },
    /// Outside a capture, it promises to leave alone the elements that it does not count in.
    WithUntouched {
        slot: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Queued {
    pub(super) stream: usize,
    pub(super) work: Work,
    pub(super) operands: Operands,
}

/// What the host does outside any capture.
#[derive(Clone, Copy, Debug)]
pub(super) enum Eager {
    New {
        place: Place,
        len: usize,
    },
    /// Made for this stream, whose queued work may still use the memory, and filled on another.
    Handed {
        len: usize,
        to: usize,
    },
    Read,
    Write,
    /// Reads the first operand through a guard, or writes it, and meanwhile uses the second, which
    /// is another part of the same tensor.
    BesideGuard {
        writes: bool,
    },
    ReadBack,
    MovePinned,
    /// Writes a checkpoint over one or two device tensors.
    Refresh,
    Record,
    Wait(Choice),
    Query(Choice),
    Await(Choice),
    Synchronize,
    RenewStream,
    Trim,
    /// Some committed rows of a new growable tensor.
    Growable {
        len: usize,
    },
    /// Decommits a growable tensor's rows, commits them again and gives them fresh values.
    Recommit(Choice),
    /// Adds two device tensors to the program's group, which then sleeps and wakes.
    Sleep,
    /// Copies the second operand to a tensor of another context, and that to the first. The step's
    /// stream makes one of the two copies, and a stream of that context the other.
    ThroughPeer {
        sends: bool,
    },
    /// Copies the second operand to a shareable tensor, which another context imports and copies to
    /// the first. If `keeps`, the shareable tensor stays for later steps to use.
    Share {
        keeps: bool,
    },
    /// Keeps the stream busy, so that a missing wait shows on real hardware.
    Stall,
}

#[derive(Clone, Debug)]
pub(super) struct Capture {
    pub(super) stream: usize,
    /// Work on another stream forks the capture.
    pub(super) body: Vec<Queued>,
    pub(super) shares_pool: bool,
    pub(super) replayed_by_runtime: bool,
    /// One bit for each tensor that the capture makes: whether it outlives the capture.
    pub(super) kept: u8,
    pub(super) abandoned: bool,
    /// The length of a pinned input that is uploaded before the body, and of a pinned output that
    /// is downloaded after it. Nodes that use only the device come last.
    pub(super) staged: Option<usize>,
}

/// One pair of a replacement.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pair {
    /// Which of the graph's operands.
    pub(super) old: Choice,
    /// Whether to name the tensor around that operand, and not the operand alone.
    pub(super) whole: bool,
    /// `None` for a fresh tensor.
    pub(super) new: Option<Choice>,
    pub(super) start: usize,
    /// Whether to take a row of a tensor that the graph also uses whole, if there is one, and to
    /// replace it by another part of the same storage.
    pub(super) slides: bool,
}

#[derive(Clone, Debug)]
pub(super) enum OnGraph {
    Replay {
        stream: usize,
    },
    /// Promises to leave alone all that no kernel of the graph touches.
    ReplayWithUntouched {
        stream: usize,
    },
    /// Sets the block slot, and replays.
    SetBlocks {
        lists: Lists,
        stream: usize,
    },
    /// Replays so many times. Right after each, the host reads the graph's host outputs and
    /// rewrites its host inputs.
    Feed {
        stream: usize,
        replays: usize,
    },
    Replace(Vec<Pair>),
    /// Takes a slot for the pair's old tensor, and binds one of the graph's slots to a new one.
    Bind(Pair, Choice),
    Set {
        slot: usize,
        value: i32,
    },
    Drop,
}

/// Which call makes a tensor in a function's body.
#[derive(Clone, Copy, Debug)]
pub(super) enum Maker {
    Stream,
    Context(Place),
}

/// One line of a function's body. It chooses among the two arguments and what the body has made.
#[derive(Clone, Copy, Debug)]
pub(super) enum Statement {
    /// Makes a copy.
    Make(Maker, Choice),
    /// Makes a tensor of this value from a slice: in pinned memory, or by an upload.
    Constant {
        pinned: bool,
        value: i32,
    },
    /// To the first, from the second.
    Copy(Choice, Choice),
    ReadWeight(Choice),
    Add(Choice, i32),
    /// Adds one to the program's counter.
    Count,
}

#[derive(Clone, Debug)]
pub(super) struct Function {
    pub(super) stream: usize,
    pub(super) body: Vec<Statement>,
    /// One bit for each of the body's tensors, from the newest: whether it is returned.
    pub(super) returned: u8,
}

/// One call by the second thread, on its tensor if it needs one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Errand {
    Read,
    Upload,
    /// Copies to a new tensor, and reads that.
    CopyOut,
    Refresh,
    /// Refreshes the weight of the function that is being called.
    RefreshWeight,
    Synchronize,
    Trim,
    Add(i32),
    /// Adds one to the program's counter.
    Count,
}

/// What a second thread does during one step.
#[derive(Clone, Debug)]
pub(super) struct Visit {
    /// Whether it uses the step's stream, and not one of its own.
    pub(super) shares_stream: bool,
    pub(super) tensor: Choice,
    pub(super) errands: Vec<Errand>,
}

/// What another library does. An adoption does nothing on a backend that cannot adopt.
#[derive(Clone, Copy, Debug)]
pub(super) enum Interop {
    Lend,
    AdoptBack,
    /// Imports a graph that copies one tensor to another, and binds it to the operands.
    Import,
    /// Adopts the library's stream in place of the step's, and a tensor that is being written there.
    Adopt {
        len: usize,
        owner_keeps: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Queue(Queued),
    Host {
        stream: usize,
        action: Eager,
        operands: Operands,
    },
    Capture(Capture),
    Graph(Choice, OnGraph),
    Define(Function),
    /// If the call captures, the visit starts during the capture.
    Call {
        function: Choice,
        operands: Operands,
        visit: Option<Visit>,
    },
    Together {
        stream: usize,
        visit: Visit,
        work: Vec<Queued>,
    },
    Interop {
        stream: usize,
        action: Interop,
        operands: Operands,
    },
}
