//! Running a kernel's Rust body on the host.

use super::{ArgExtras, ArgGroup, KernelSpec, LaunchConfig, Param, UnwrittenBytes};
use crate::{DeviceAddress, Element, Error, ErrorKind, HostAddress, Result, Scalar};
use std::cell::OnceCell;
use std::marker::PhantomData;
use std::ops::Range;

/// One argument for a Rust body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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

/// The rule that a [`BadAccess`] broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BadAccessKind {
    /// The element lies outside the buffer.
    OutOfBounds,
    /// The buffer was written, though declared read-only.
    ReadOnly,
    /// The element was read, though never written.
    NeverWritten,
    /// The element is not committed, or is one that the launch leaves
    /// [untouched](crate::Launch::untouched).
    OffLimits,
}

/// The first bad access of a Rust body: the [detail](Error::detail) of the fault that it causes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
#[non_exhaustive]
pub struct BadAccess {
    /// The rule that it broke.
    pub kind: BadAccessKind,
    /// The buffer's position among the launch's [arguments](super::Signature).
    pub param: usize,
    /// The element's bytes, counted from the start of the buffer.
    pub bytes: Range<usize>,
    text: String,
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
        // SAFETY: the contract is the same.
        unsafe { self.run_on_host_tracked(config, args, &[], &[]) }
    }

    /// Like [`run_on_host`](Self::run_on_host), for a backend that knows which bytes were never
    /// written. In a buffer that one of `unwritten` covers, reading such a byte is a fault too, and
    /// writing it takes it out of the set. `addresses` has, for each argument, what
    /// [`HostCall::kernel_address`] says of it. `unwritten` is in the order of addresses.
    ///
    /// # Safety
    ///
    /// As for [`run_on_host`](Self::run_on_host).
    // Backends that were written against 0.1.0 call it, so its signature stays.
    #[doc(hidden)]
    pub unsafe fn run_on_host_tracked(
        &self,
        config: LaunchConfig,
        args: &[HostArg],
        addresses: &[DeviceAddress],
        unwritten: &[UnwrittenBytes],
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.run_launch_on_host(config, args, None, addresses, unwritten, &[]) }
    }

    /// Like [`run_on_host_tracked`](Self::run_on_host_tracked), with the launch's `extras`. `holes`
    /// are ranges of host addresses, in order and apart, that it is a fault to touch. Each of
    /// `unwritten` lies between holes.
    ///
    /// # Safety
    ///
    /// As for [`run_on_host`](Self::run_on_host), except that nothing is asked of the holes.
    #[doc(hidden)]
    pub unsafe fn run_launch_on_host(
        &self,
        config: LaunchConfig,
        args: &[HostArg],
        extras: Option<&ArgExtras>,
        addresses: &[DeviceAddress],
        unwritten: &[UnwrittenBytes],
        holes: &[Range<usize>],
    ) -> Result<()> {
        let name = self.name();
        let body = self.host.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format!("kernel `{name}` has no Rust body"))
        })?;
        let call = HostCall {
            spec: self,
            config,
            args,
            extras,
            addresses,
            unwritten,
            holes,
            fault: OnceCell::new(),
        };
        let outcome = Error::catch_panic("its body", || body(&call));
        let fault = match (call.fault.into_inner(), outcome) {
            (None, Ok(())) => return Ok(()),
            (Some(access), _) => Error::with_detail(ErrorKind::DeviceFault, access),
            (None, Err(error)) => Error::new(ErrorKind::DeviceFault, error.to_string()),
        };
        Err(fault.context(format_args!("kernel `{name}`")))
    }
}

/// One launch, as a Rust body sees it. A struct's field is named as in C: `args.x`.
#[derive(Debug)]
pub struct HostCall<'a> {
    spec: &'a KernelSpec,
    config: LaunchConfig,
    args: &'a [HostArg],
    extras: Option<&'a ArgExtras>,
    addresses: &'a [DeviceAddress],
    unwritten: &'a [UnwrittenBytes],
    holes: &'a [Range<usize>],
    fault: OnceCell<BadAccess>,
}

impl HostCall<'_> {
    fn has_hole(&self, start: HostAddress, len: usize) -> bool {
        let next = self.holes.get(self.holes.partition_point(|hole| hole.end <= start.get()));
        next.is_some_and(|hole| hole.start < start.get() + len)
    }

    /// The launch's grid and block.
    pub fn config(&self) -> LaunchConfig {
        self.config
    }

    /// The value of the scalar parameter `name`.
    pub fn scalar<T: Element>(&self, name: &str) -> Result<T> {
        match self.arg(name)? {
            (_, _, HostArg::Scalar(scalar)) => scalar.get(),
            _ => None,
        }
        .ok_or_else(|| wrong_type::<T>(name, "scalar"))
    }

    /// The elements of the buffer parameter `name`. Any buffer can be taken as bytes.
    pub fn buffer<T: Element>(&self, name: &str) -> Result<HostBuffer<'_, T>> {
        let (position, param, _) = self.arg(name)?;
        self.buffer_at(position, param, None)
    }

    /// The buffers in the table `name`, or those that the kernel [also uses](Param::also_uses)
    /// under that name.
    pub fn buffers<T: Element>(&self, name: &str) -> Result<Vec<HostBuffer<'_, T>>> {
        let group = self.group(name)?;
        if !group.param.kind().is_list() {
            return Err(wrong_type::<T>(name, "list of buffers"));
        }
        let entries = group.operands().enumerate();
        entries.map(|(entry, at)| self.buffer_at(at, group.param, Some(entry))).collect()
    }

    /// The bytes that the launch gave for the struct `name`. Its declared fields are not in them.
    pub fn struct_bytes(&self, name: &str) -> Result<&[u8]> {
        let mut structs = self.spec.signature().structs(self.extras);
        let found = structs.find(|(param, ..)| param.name() == name);
        found.map(|(.., bytes)| bytes).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("it has no struct named `{name}`"))
        })
    }

    fn buffer_at<'a, T: Element>(
        &'a self,
        position: usize,
        param: &'a Param,
        entry: Option<usize>,
    ) -> Result<HostBuffer<'a, T>> {
        match self.args.get(position) {
            Some(&HostArg::Buffer { address, len })
                if param.dtype() == T::DTYPE || T::DTYPE == crate::DType::U8 =>
            {
                Ok(HostBuffer {
                    start: address.as_ptr(),
                    len: len / size_of::<T>(),
                    writable: param.kind().access().is_some_and(|access| access.writes()),
                    unwritten: UnwrittenBytes::covering(self.unwritten, address, len),
                    with_holes: self.has_hole(address, len).then_some(self),
                    site: Site { position, param, entry, fault: &self.fault },
                    element: PhantomData,
                })
            }
            _ => Err(wrong_type::<T>(param.name(), "buffer")),
        }
    }

    /// The pointer that a C body would get for the buffer parameter `name`. On a device that
    /// computes in the host's address space, it is where the body finds the elements.
    pub fn kernel_address(&self, name: &str) -> Result<DeviceAddress> {
        match self.arg(name)? {
            (_, _, HostArg::Buffer { len: 0, .. }) => Ok(DeviceAddress::NULL),
            (position, _, HostArg::Buffer { address, .. }) => {
                let in_place = DeviceAddress::new(address.get() as u64);
                Ok(self.addresses.get(position).copied().unwrap_or(in_place))
            }
            _ => Err(Error::new(ErrorKind::WrongType, format!("`{name}` is not a buffer"))),
        }
    }

    /// The one argument of a scalar or a buffer.
    fn arg(&self, name: &str) -> Result<(usize, &Param, HostArg)> {
        let ArgGroup { param, args, .. } = self.group(name)?;
        if param.kind().is_list() {
            let message = format!("`{name}` is a list of buffers: take it with `buffers`");
            return Err(Error::new(ErrorKind::WrongType, message));
        }
        Ok((args.start, param, self.args[args.start]))
    }

    fn group(&self, name: &str) -> Result<ArgGroup<'_>> {
        let mut groups = self.spec.signature().split(self.extras);
        let found = groups.find(|it| it.param.name() == name && it.args.end <= self.args.len());
        found.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("it has no parameter named `{name}`"))
        })
    }
}

fn wrong_type<T: Element>(name: &str, sort: &str) -> Error {
    Error::new(ErrorKind::WrongType, format!("`{name}` is not a {sort} of {}", T::DTYPE))
}

/// A buffer argument. It is not a slice, because two arguments can be the same memory.
///
/// A bad access does nothing, and faults the launch when the body returns.
#[derive(Debug)]
pub struct HostBuffer<'a, T> {
    start: *mut T,
    len: usize,
    writable: bool,
    unwritten: Option<&'a UnwrittenBytes>,
    /// The call, if each element has to be looked up in its holes and its unwritten bytes.
    with_holes: Option<&'a HostCall<'a>>,
    site: Site<'a>,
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
            self.site.report::<T>(BadAccessKind::OutOfBounds, "reads", index, self.len);
            return T::zeroed();
        }
        // SAFETY: the index is in bounds.
        let element = unsafe { self.start.add(index) };
        let mut unwritten = self.unwritten;
        if let Some(call) = self.with_holes {
            let Ok(around) = self.look_up(call, index, "reads") else { return T::zeroed() };
            unwritten = around;
        }
        if let Some(unwritten) = unwritten
            && unwritten.holds_part_of(element)
        {
            self.site.report::<T>(BadAccessKind::NeverWritten, "reads", index, self.len);
            return T::zeroed();
        }
        // SAFETY: `run_on_host`'s caller vouches for the memory.
        unsafe { element.read_unaligned() }
    }

    /// Writes one element.
    #[inline]
    pub fn set(&self, index: usize, value: T) {
        if index >= self.len {
            return self.site.report::<T>(BadAccessKind::OutOfBounds, "writes", index, self.len);
        }
        if !self.writable {
            return self.site.report::<T>(BadAccessKind::ReadOnly, "writes", index, self.len);
        }
        // SAFETY: the index is in bounds.
        let element = unsafe { self.start.add(index) };
        let mut unwritten = self.unwritten;
        if let Some(call) = self.with_holes {
            let Ok(around) = self.look_up(call, index, "writes") else { return };
            unwritten = around;
        }
        if let Some(unwritten) = unwritten {
            unwritten.remove(element);
        }
        // SAFETY: as in `get`, and the parameter was declared as written.
        unsafe { element.write_unaligned(value) }
    }

    /// The set that tracks an element, if any does. An element in a hole is reported.
    #[inline(never)]
    fn look_up<'a>(
        &self,
        call: &'a HostCall<'_>,
        index: usize,
        verb: &str,
    ) -> Result<Option<&'a UnwrittenBytes>, ()> {
        let element = HostAddress::new(self.start.wrapping_add(index));
        if call.has_hole(element, size_of::<T>()) {
            self.site.report::<T>(BadAccessKind::OffLimits, verb, index, self.len);
            return Err(());
        }
        Ok(UnwrittenBytes::covering(call.unwritten, element, size_of::<T>()))
    }
}

/// Which argument a buffer is, and where its faults go.
#[derive(Clone, Copy, Debug)]
struct Site<'a> {
    position: usize,
    param: &'a Param,
    /// Which of the parameter's buffers it is, if that has a list of them.
    entry: Option<usize>,
    fault: &'a OnceCell<BadAccess>,
}

impl Site<'_> {
    #[cold]
    fn report<T>(self, kind: BadAccessKind, verb: &str, index: usize, len: usize) {
        self.fault.get_or_init(|| {
            let why = match kind {
                BadAccessKind::OutOfBounds => format!("out of bounds of {len} elements"),
                BadAccessKind::ReadOnly => "which it declared read-only".into(),
                BadAccessKind::NeverWritten => "which was never written".into(),
                BadAccessKind::OffLimits => "which it must leave alone".into(),
            };
            let entry = self.entry.map(|entry| format!("[{entry}]")).unwrap_or_default();
            let start = index.saturating_mul(size_of::<T>());
            BadAccess {
                kind,
                param: self.position,
                bytes: start..start.saturating_add(size_of::<T>()),
                text: format!("it {verb} `{}{entry}[{index}]`, {why}", self.param.name()),
            }
        });
    }
}
