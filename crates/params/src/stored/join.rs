//! Making one tensor of several stored ones.

use super::StoredTensor;
use gangway_core::{Error, ErrorKind, Result};
use std::borrow::Borrow;

impl StoredTensor {
    /// Joins `parts` along dimension `dim`, as q, k and v are fused. They agree in their other
    /// dimensions, their type and their encoding, and can be of different files and checkpoints.
    pub fn concat(dim: usize, parts: impl IntoIterator<Item: Borrow<Self>>) -> Result<Self> {
        let mut parts = parts.into_iter().peekable();
        let Some(first) = parts.peek().map(|first| first.borrow().clone()) else {
            return Err(Error::new(ErrorKind::InvalidArgument, "a join needs at least one tensor"));
        };
        first.extent(dim)?;
        let (mut dims, mut pieces) = (first.shape.dims().to_vec(), Vec::new());
        dims[dim] = 0;
        for (index, part) in parts.enumerate() {
            let (part, before) = (part.borrow(), dims[dim]);
            part.check_joins(&first, dim).map_err(|it| it.context(format_args!("part {index}")))?;
            dims[dim] = before.checked_add(part.extent(dim)?).ok_or_else(|| {
                Error::new(ErrorKind::SizeOverflow, format!("dimension {dim} of a join overflows"))
            })?;
            pieces.extend(part.pieces().into_owned().into_iter().map(|mut piece| {
                let range = &mut piece.ranges[dim];
                *range = before + range.start..before + range.end;
                piece
            }));
        }
        first.made_of(dims, pieces)
    }

    /// Stacks equally shaped `parts` along a new dimension at `dim`, as experts are.
    pub fn stack(dim: usize, parts: impl IntoIterator<Item: Borrow<Self>>) -> Result<Self> {
        let parts = parts.into_iter().map(|part| part.borrow().unsqueeze(dim));
        Self::concat(dim, parts.collect::<Result<Vec<_>>>()?)
    }

    fn unsqueeze(&self, dim: usize) -> Result<Self> {
        let (mut dims, mut pieces) = (self.shape.dims().to_vec(), self.pieces().into_owned());
        if dim > dims.len() {
            let message = format!("shape {} cannot get a new dimension at {dim}", self.shape);
            return Err(Error::new(ErrorKind::WrongShape, message));
        }
        if dim == dims.len() && self.encoding.is_some() {
            let message = format!("the blocks of {} must stay last in a stack", self.type_name());
            return Err(Error::new(ErrorKind::WrongType, message));
        }
        dims.insert(dim, 1);
        for piece in &mut pieces {
            piece.ranges.insert(dim, 0..1);
            piece.strides.insert(dim, 0);
        }
        self.made_of(dims, pieces)
    }

    fn check_joins(&self, first: &Self, dim: usize) -> Result<()> {
        if (self.dtype, &self.encoding) != (first.dtype, &first.encoding) {
            let (own, wanted) = (self.type_name(), first.type_name());
            let message = format!("it is {own}, and the first part is {wanted}");
            return Err(Error::new(ErrorKind::WrongType, message));
        }
        let (own, wanted) = (self.shape.dims(), first.shape.dims());
        if own.len() != wanted.len() || (0..own.len()).any(|at| at != dim && own[at] != wanted[at])
        {
            let message =
                format!("shapes {wanted:?} and {own:?} do not join along dimension {dim}");
            return Err(Error::new(ErrorKind::WrongShape, message));
        }
        Ok(())
    }
}
