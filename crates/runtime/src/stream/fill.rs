//! Fills, which take every element type and every place.

use super::Stream;
use crate::driver::doublings;
use crate::refuse;
use crate::storage::Place;
use crate::tensor::{Tensor, Value};
use crate::work::{Constant, Op};
use gangway_core::{Access, Origin, Result};

impl Stream {
    /// Sets every element to `value`, where the tensor lies. A pageable tensor is filled at once.
    #[track_caller]
    pub fn fill(&self, tensor: &Tensor, value: impl Into<Value>) -> Result<()> {
        let (value, origin) = (value.into(), Origin::caller());
        let scalar = value.number.encode(tensor.dtype()).map_err(|error| error.context("fill"))?;
        if tensor.is_empty() {
            return self.context().driver().check();
        }
        let bits = tensor.dtype().bits();
        // The fewest whole bytes that hold whole elements, packed from the lowest bit up.
        let period = (1..).find(|bytes| 8 * bytes % bits == 0).unwrap_or(1);
        let seed = (0..8 * period / bits).fold(0, |seed, i| seed | scalar.bits() << (i * bits));
        let seed = &seed.to_le_bytes()[..period];
        if tensor.place() == Place::Pageable {
            self.check_not_capturing("fill", format_args!("pin {tensor:?} first"))?;
            let mut bytes = tensor.borrow_mut::<u8>(Access::Write, origin)?;
            bytes.chunks_exact_mut(period).for_each(|element| element.copy_from_slice(seed));
            return Ok(());
        }
        if period.is_power_of_two() {
            let op = Op::Fill { to: tensor, value: Constant { scalar, slot: value.slot } };
            // SAFETY: the tensor is not empty, and holds whole, aligned values of this type.
            return unsafe { self.0.submit(&op, None, origin) };
        }
        if value.slot.is_some() {
            refuse!(WrongType, "fill: a slot cannot be used with {}", tensor.dtype());
        }
        if !self.is_capturing() {
            self.context().driver().check().and_then(|()| tensor.check_committed())?;
        }
        for (offset, &byte) in seed.iter().enumerate() {
            self.fill(&tensor.byte_view(offset..offset + 1), byte)?;
        }
        for (filled, len) in doublings(period, tensor.byte_len) {
            let (to, from) = (tensor.byte_view(filled..filled + len), tensor.byte_view(0..len));
            self.copy_direct(&to, &from, origin)?;
        }
        Ok(())
    }

    /// Sets every byte to zero.
    #[track_caller]
    pub fn zero(&self, tensor: &Tensor) -> Result<()> {
        self.fill(&tensor.byte_view(0..tensor.byte_len), 0)
    }
}
