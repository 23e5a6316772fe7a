//! Questions about an address.

use super::{Address, Allocation, Kind};
use crate::call::Call;
use crate::ffi::{In, Out, exports};
use crate::handle::Handle;
use crate::status::{Result, Status, unsupported};

/// An attribute's value, in its own width.
enum Value {
    Int(u32),
    Word(u64),
}

/// The ordinal of memory that is on no device.
const NO_DEVICE: u32 = -2_i32 as u32;

impl Call {
    /// The range that an allocation is part of: its reservation, or else itself.
    fn extent(&self, allocation: &Allocation) -> (Address, usize) {
        let reserved = self.memory.reservations.range(..=allocation.start).next_back();
        match (&allocation.kind, reserved) {
            (Kind::Mapped { .. }, Some((start, (len, _)))) => (*start, *len),
            _ => (allocation.start, allocation.len),
        }
    }

    /// A `CUpointer_attribute` of any address, and whether it is more than a default.
    fn pointer_attribute(&self, which: u32, address: Address) -> Result<(Value, bool)> {
        let found = self.memory.holding(address);
        let is_managed = found.is_some_and(|it| matches!(it.kind, Kind::Managed));
        let host_can_use = is_managed || found.is_none_or(Allocation::is_on_host);
        let (start, len) = found.map(|it| self.extent(it)).unwrap_or_default();
        let value = match which {
            1 => Value::Word(found.and_then(|it| it.context).unwrap_or(Handle::NULL).word()),
            2 => Value::Int(found.map_or(0, |it| if it.is_on_host() { 1 } else { 2 })),
            3 => Value::Word(found.map_or(0, |_| address)),
            4 => Value::Word(if host_can_use { address } else { 0 }),
            8 => Value::Int(is_managed.into()),
            9 => Value::Int(found.map_or(NO_DEVICE, |it| it.gpu.0)),
            11 => Value::Word(start),
            12 => Value::Word(len as u64),
            5..=21 => return Err(unsupported(&format!("pointer attribute {which}"))),
            _ => return Err(Status::INVALID_VALUE.into()),
        };
        Ok((value, found.is_some() && (which != 4 || host_can_use)))
    }
}

impl Value {
    /// # Safety
    ///
    /// The caller gave `out` for this value's attribute.
    unsafe fn give(self, out: Out<u8>) -> Result {
        // SAFETY: the value has its attribute's type.
        unsafe {
            match self {
                Self::Int(value) => out.cast().set(value),
                Self::Word(value) => out.cast().set(value),
            }
        }
    }
}

exports!(
    fn cuPointerGetAttribute(
        call: &mut Call,
        out: Out<u8>,
        which: u32,
        address: Address,
    ) -> Result {
        match call.pointer_attribute(which, address)? {
            // SAFETY: the place is for this attribute.
            (value, true) => unsafe { value.give(out) },
            (_, false) => Err(Status::INVALID_VALUE.into()),
        }
    }

    fn cuPointerGetAttributes(
        call: &mut Call,
        count: u32,
        attributes: In<u32>,
        places: In<Out<u8>>,
        address: Address,
    ) -> Result {
        // SAFETY: the caller gives the count of both lists, and each place is for its attribute.
        (0..count as usize).try_for_each(|index| unsafe {
            let which = attributes.at(index)?;
            match call.pointer_attribute(which, address)? {
                // The driver leaves the start and size of an unknown address's range unwritten.
                (_, false) if matches!(which, 11 | 12) => Ok(()),
                (value, _) => value.give(places.at(index)?),
            }
        })
    }

    fn cuMemGetAddressRange_v2(
        call: &mut Call,
        start: Out<Address>,
        len: Out<usize>,
        address: Address,
    ) -> Result {
        call.context()?;
        let found = call.memory.holding(address).ok_or(Status::NOT_FOUND)?;
        start.set_if_wanted(found.start);
        len.set_if_wanted(found.len);
        Ok(())
    }
);
