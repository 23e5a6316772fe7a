//! Running a kernel's Rust body on the host.

use super::{KernelSpec, LaunchConfig, Param, ParamKind};
use crate::{Element, Error, ErrorKind, HostAddress, Result, Scalar};
use std::cell::OnceCell;
use std::marker::PhantomData;

/// One argument for a Rust body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostArg {
    /// A value.
    Scalar(Scalar),
    /// Host memory that stands for a buffer.
    Buffer {
        /// Its first byte.
        address: HostAddress,
        /// Its length in bytes, which can be zero.
        len: usize,
    },
}

impl KernelSpec {
    /// Runs the Rust body. Going out of bounds, writing a buffer that was declared read-only,
    /// returning an error and panicking all end as an [`ErrorKind::DeviceFault`].
    ///
    /// # Safety
    ///
    /// Each buffer is initialised memory that allows its parameter's access, and that no one else
    /// touches in conflict with that during the call. Buffers can overlap each other.
    pub unsafe fn run_on_host(&self, config: LaunchConfig, args: &[HostArg]) -> Result<()> {
        let name = self.name();
        let body = self.host.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format!("kernel `{name}` has no Rust body"))
        })?;
        let call = HostCall { spec: self, config, args, fault: OnceCell::new() };
        let outcome = Error::catch_panic("its body", || body(&call));
        match call.fault.into_inner().or_else(|| Some(outcome.err()?.to_string())) {
            None => Ok(()),
            Some(fault) => {
                Err(Error::new(ErrorKind::DeviceFault, format!("kernel `{name}`: {fault}")))
            }
        }
    }
}

/// One launch, as a Rust body sees it.
#[derive(Debug)]
pub struct HostCall<'a> {
    spec: &'a KernelSpec,
    config: LaunchConfig,
    args: &'a [HostArg],
    fault: OnceCell<String>,
}

impl HostCall<'_> {
    /// The launch's grid and block.
    pub fn config(&self) -> LaunchConfig {
        self.config
    }

    /// The value of the scalar parameter `name`.
    pub fn scalar<T: Element>(&self, name: &str) -> Result<T> {
        match self.arg(name)? {
            (_, HostArg::Scalar(scalar)) => scalar.get(),
            _ => None,
        }
        .ok_or_else(|| wrong_type::<T>(name, "scalar"))
    }

    /// The elements of the buffer parameter `name`. Any buffer can be taken as bytes.
    pub fn buffer<T: Element>(&self, name: &str) -> Result<HostBuffer<'_, T>> {
        match self.arg(name)? {
            (param, HostArg::Buffer { address, len })
                if param.dtype() == T::DTYPE || T::DTYPE == crate::DType::U8 =>
            {
                Ok(HostBuffer {
                    start: address.as_ptr(),
                    len: len / size_of::<T>(),
                    writable: matches!(param.kind(), ParamKind::Buffer(access) if access.writes()),
                    param,
                    fault: &self.fault,
                    element: PhantomData,
                })
            }
            _ => Err(wrong_type::<T>(name, "buffer")),
        }
    }

    fn arg(&self, name: &str) -> Result<(&Param, HostArg)> {
        let mut pairs = self.spec.params().iter().zip(self.args.iter().copied());
        pairs.find(|(param, _)| param.name() == name).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("it has no parameter named `{name}`"))
        })
    }
}

fn wrong_type<T: Element>(name: &str, sort: &str) -> Error {
    Error::new(ErrorKind::WrongType, format!("`{name}` is not a {sort} of {}", T::DTYPE))
}

/// A buffer argument. It is no slice because two arguments can be the same memory.
///
/// A bad access does nothing, and faults the launch when the body returns.
#[derive(Debug)]
pub struct HostBuffer<'a, T> {
    start: *mut T,
    len: usize,
    writable: bool,
    param: &'a Param,
    fault: &'a OnceCell<String>,
    element: PhantomData<&'a [T]>,
}

impl<T: Element> HostBuffer<'_, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Reads one element.
    #[inline]
    pub fn get(&self, index: usize) -> T {
        if index >= self.len {
            self.report("reads", index);
            return T::zeroed();
        }
        // SAFETY: the index is in bounds, and `run_on_host`'s caller vouches for the memory.
        unsafe { self.start.add(index).read_unaligned() }
    }

    /// Writes one element.
    #[inline]
    pub fn set(&self, index: usize, value: T) {
        if index >= self.len || !self.writable {
            return self.report("writes", index);
        }
        // SAFETY: as in `get`, and the parameter was declared as written.
        unsafe { self.start.add(index).write_unaligned(value) }
    }

    #[cold]
    fn report(&self, verb: &str, index: usize) {
        self.fault.get_or_init(|| {
            let (name, len) = (self.param.name(), self.len);
            if index >= len {
                format!("it {verb} `{name}[{index}]`, out of bounds of {len} elements")
            } else {
                format!("it {verb} `{name}[{index}]`, which it declared read-only")
            }
        });
    }
}
