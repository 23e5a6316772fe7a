//! The arguments that cases are given. Every buffer holds `int`s.

use gangway::kernel::StructLayout;
use gangway::{Access, DType, Operand, Param, Result, Stream, Tensor};

/// An argument, with its length. A buffer that is written counts up from 0, unless it is `Zeros`.
#[derive(Clone, Copy)]
pub(crate) enum Argument {
    Int(i32),
    /// Writable, and never written.
    Empty(usize),
    /// Writable.
    Zeros(usize),
    /// Writable.
    InPlace(usize),
    Input(usize),
    /// An input whose second half was never written.
    HalfWritten(usize),
    /// An input that leaves out the first element of its allocation.
    Shifted(usize),
    /// Two inputs, which are the halves of one allocation.
    Neighbours(usize),
    /// A struct of an input and its length.
    Span(usize),
    /// A table of two inputs.
    Table(usize, usize),
    /// The addresses of two pages, the second of which has gone back to the pool.
    PagesOneDropped,
    /// The addresses of two pages, the second of which has gone back to the device.
    PagesOneFreed,
}

/// What a parameter is given.
pub(crate) enum Given {
    Int(i32),
    Tensor(Tensor),
    Span(Tensor),
    List(Vec<Tensor>),
}

impl Argument {
    /// Makes its tensors, and the parameters that it fills, with names that start with `name`.
    pub(crate) fn make(self, stream: &Stream, name: &str) -> Result<Vec<(Param, Given)>> {
        let counting = |len: usize| stream.upload([len], &Vec::from_iter(0..len as i32));
        let input = |tensor| (Param::read(name, DType::I32), Given::Tensor(tensor));
        let writable = |tensor| (Param::read_write(name, DType::I32), Given::Tensor(tensor));
        Ok(match self {
            Self::Int(value) => vec![(Param::scalar(name, DType::I32), Given::Int(value))],
            Self::Empty(len) => vec![writable(stream.empty([len], DType::I32)?)],
            Self::Zeros(len) => vec![writable(stream.zeros([len], DType::I32)?)],
            Self::InPlace(len) => vec![writable(counting(len)?)],
            Self::Input(len) => vec![input(counting(len)?)],
            Self::HalfWritten(len) => {
                let tensor = stream.empty([len], DType::I32)?;
                stream.upload_into(&tensor.rows(..len / 2)?, &Vec::from_iter(0..len as i32 / 2))?;
                vec![input(tensor)]
            }
            Self::Shifted(len) => vec![input(counting(len + 1)?.rows(1..)?)],
            Self::Neighbours(len) => {
                let (both, next) = (counting(2 * len)?, format!("{name}_next"));
                let next = (Param::read(next, DType::I32), Given::Tensor(both.rows(len..)?));
                vec![input(both.rows(..len)?), next]
            }
            Self::Span(len) => {
                let fields = [Param::read("data", DType::I32), Param::scalar("len", DType::I32)];
                vec![(
                    Param::structure(name, StructLayout::new(fields)),
                    Given::Span(counting(len)?),
                )]
            }
            Self::Table(first, second) => {
                let rows = Given::List(vec![counting(first)?, counting(second)?]);
                vec![(Param::table(name, DType::I32, Access::Read), rows)]
            }
            Self::PagesOneDropped | Self::PagesOneFreed => {
                // A page this large has a segment to itself, which a trim can free.
                let (live, stale) = (counting(32)?, stream.empty([8 << 20], DType::I32)?);
                stream.zero(&stale.rows(..32)?)?;
                let addresses = [live.kernel_address()?.get(), stale.kernel_address()?.get()];
                let table = stream.upload([2], &addresses)?;
                drop(stale);
                stream.synchronize()?;
                if matches!(self, Self::PagesOneFreed) {
                    assert!(stream.context().trim()?.get() >= 32 << 20);
                }
                let pages = Param::also_uses(format!("{name}_live"), DType::I32, Access::ReadWrite);
                vec![
                    (Param::read(name, DType::U64), Given::Tensor(table)),
                    (pages, Given::Tensor(live)),
                ]
            }
        })
    }
}

impl Given {
    /// The operands of its fields, if it is a struct.
    pub(crate) fn fields(&self) -> Vec<Operand<'_>> {
        match self {
            Self::Span(tensor) => vec![tensor.into(), tensor.len().into()],
            _ => Vec::new(),
        }
    }

    pub(crate) fn operand<'a>(&'a self, fields: &'a [Operand<'a>]) -> Operand<'a> {
        match self {
            Self::Int(value) => (*value).into(),
            Self::Tensor(tensor) => tensor.into(),
            Self::Span(_) => fields.into(),
            Self::List(tensors) => tensors.into(),
        }
    }
}
