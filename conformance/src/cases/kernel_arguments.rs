//! Structs, tables of pointers and "also uses", eager and in graphs.

pub(super) mod kernels;
mod structs;
mod tables;

use self::{structs::*, tables::*};
use super::Case;
use gangway_core::Capability::{DeviceAddresses, IndirectBuffers, Kernels, StructArguments};

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("struct_of_numbers", "A struct arrives with its given bytes, its declared fields over them, and zeros where neither is given.", struct_of_numbers).needs(&[StructArguments]),
    Case::new("struct_at_the_limit", "A struct can take all the bytes that the device allows, and no more.", struct_at_the_limit).needs(&[StructArguments]),
    Case::new("struct_pointers", "A struct's pointer fields order streams, and a graph replaces them and sets its slots.", struct_pointers).needs(&[StructArguments, DeviceAddresses]),
    Case::new("bad_struct_operands", "Operands that do not suit a struct are refused by name, and nothing runs.", bad_struct_operands).needs(&[StructArguments, DeviceAddresses]),
    Case::new("table", "A table gives a kernel any number of tensors, which are ordered and kept alive.", table).needs(&[IndirectBuffers, Kernels]),
    Case::new("table_in_a_graph", "A graph replaces a table's entries without a rebuild, and a queued replay keeps its own.", table_in_a_graph).needs(&[IndirectBuffers, Kernels]),
    Case::new("table_of_scratch", "A table follows temporaries when their pool's arena moves, and in another graph.", table_of_scratch).needs(&[IndirectBuffers, Kernels]),
    Case::new("table_in_a_struct", "A table can be a struct's field, and a graphed function replaces its entries.", table_in_a_struct).needs(&[IndirectBuffers, StructArguments]),
    Case::new("also_uses", "Tensors that a kernel also uses are ordered and kept alive, and replacing one is refused by name.", also_uses).needs(&[IndirectBuffers, Kernels]),
    Case::new("lacking", "An argument or a launch of a sort that the backend lacks is refused, and the error names the capability.", lacking).needs(&[Kernels]),
];
