//! Declaring the inputs of an imported graph.

use super::compare::Span;
use crate::context::Context;
use crate::refuse;
use crate::tensor::Tensor;
use crate::work::{Argument, CapturedInput, Constant};
use gangway_core::{Access, ByteSize, DeviceAddress, Result, Scalar};

/// Whether an imported graph has pointers to the byte after an input's last, as the end of a range.
///
/// Two captures cannot tell such a pointer from one to other memory that starts there in both, and
/// allocators often put one buffer right after another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EndPointers {
    /// If there is such a word and no other input lies there, the import is refused.
    #[default]
    Unknown,
    /// Such a word moves with the input. No undeclared memory starts there in both captures.
    Present,
    /// Such a word belongs to whatever lies there.
    Absent,
}

/// One input or output of [another library's graph](super::GraphBuilder::import), as each of the
/// two captures had it.
#[derive(Clone, Copy, Debug)]
pub struct ImportedInput<'a> {
    memory: Memory<'a>,
    end_pointers: EndPointers,
}

#[derive(Clone, Copy, Debug)]
enum Memory<'a> {
    Tensors([&'a Tensor; 2], Access),
    Addresses([DeviceAddress; 2], ByteSize),
}

impl<'a> ImportedInput<'a> {
    /// Two tensors of one shape, type and place, with what the work does to them. The graph holds
    /// `first`, until it is [replaced](crate::Graph::replace).
    ///
    /// If both are the same bytes, such as weights, the graph orders them and keeps them alive, and
    /// they cannot be replaced.
    pub fn tensors(first: &'a Tensor, second: &'a Tensor, access: Access) -> Self {
        Self {
            memory: Memory::Tensors([first, second], access),
            end_pointers: EndPointers::Unknown,
        }
    }

    /// Memory that the other library goes on ordering and keeping alive by itself.
    /// [`Graph::relocate`](crate::Graph::relocate) moves it.
    pub fn addresses(first: DeviceAddress, second: DeviceAddress, size: ByteSize) -> Self {
        Self {
            memory: Memory::Addresses([first, second], size),
            end_pointers: EndPointers::Unknown,
        }
    }

    /// Says whether the work takes pointers to one past the input's end.
    #[must_use]
    pub fn end_pointers(self, end_pointers: EndPointers) -> Self {
        Self { end_pointers, ..self }
    }

    /// Checks it, and gives it in the forms for comparing, for keeping and for recording.
    pub(super) fn resolve(
        &self,
        context: &Context,
    ) -> Result<(Span, CapturedInput, Argument<&'a Tensor>)> {
        let (starts, len, place) = match self.memory {
            Memory::Tensors([first, second], access) => {
                first.check_usable(context, access)?;
                second.check_usable(context, access)?;
                first.check_like(second, "compare")?;
                if first.place() != second.place() {
                    refuse!(WrongPlace, "{first:?} and {second:?} are in different places");
                }
                let starts = [first.kernel_address()?, second.kernel_address()?];
                (starts, first.byte_len, Some(first.place()))
            }
            Memory::Addresses(starts, size) => (starts, size.get(), None),
        };
        let [first, second] = starts.map(DeviceAddress::get);
        if len > 0
            && (first.min(second) == 0 || first.max(second).checked_add(len as u64).is_none())
        {
            refuse!(InvalidArgument, "{len} bytes cannot be at {} and at {}", starts[0], starts[1]);
        }
        // No library asks for more than the device's allocator gives.
        let most = context.info().limits.alignment.get() as u64;
        let alignment = 1 << (first | second | most).trailing_zeros();
        let argument = match self.memory {
            Memory::Tensors([first, _], access) => Argument::tensor(first, access, alignment),
            Memory::Addresses(..) => {
                Argument::Constant(Constant { scalar: Scalar::new(first), slot: None })
            }
        };
        let is_fixed = first == second;
        Ok((
            Span { starts: [first, second], len: len as u64, end_pointers: self.end_pointers },
            CapturedInput { captured: starts[0], len, alignment, is_fixed, place },
            argument,
        ))
    }
}
