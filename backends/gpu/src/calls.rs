//! The functions that CUDA and HIP have in the same shape.

use std::ffi::{c_char, c_uint, c_void};

/// Something that the driver owns: a stream, an event, a module, a graph, a node or memory.
pub type Object = *mut c_void;

/// What a driver function returns. The named codes are the same for both vendors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

impl Status {
    /// The call worked.
    pub const SUCCESS: Self = Self(0);
    /// An argument was refused.
    pub const INVALID_VALUE: Self = Self(1);
    /// Memory ran out.
    pub const OUT_OF_MEMORY: Self = Self(2);
    /// The driver has not been loaded or started.
    pub const NOT_INITIALIZED: Self = Self(3);
    /// An image is damaged or from a newer toolkit, or on ROCm 7 was built for another GPU.
    pub const INVALID_IMAGE: Self = Self(200);
    /// An image was built for another GPU.
    pub const NO_BINARY_FOR_GPU: Self = Self(209);
    /// A system call failed.
    pub const OPERATING_SYSTEM: Self = Self(304);
    /// A module has no kernel or variable of that name.
    pub const NOT_FOUND: Self = Self(500);
    /// Work has yet to finish.
    pub const NOT_READY: Self = Self(600);
    /// Someone has registered part of the range already.
    pub const ALREADY_REGISTERED: Self = Self(712);
    /// The system does not allow the call.
    pub const NOT_PERMITTED: Self = Self(800);
    /// The system or the device cannot do what was asked.
    pub const NOT_SUPPORTED: Self = Self(801);
}

/// A driver function, with its name for errors.
#[derive(Clone, Copy, Debug)]
pub struct Call<F> {
    /// The vendor's name for it.
    pub name: &'static str,
    /// The function, whose contract is the vendor's.
    pub function: F,
}

macro_rules! table {
    ($($(#[$doc:meta])* $field:ident($($param:ty),*);)*) => {
        /// One vendor's functions. Fill it with [`calls!`](crate::calls!). A function that makes
        /// something writes it through its first parameter, unless it says otherwise.
        #[derive(Debug)]
        pub struct Calls {
            $($(#[$doc])* pub $field: Call<unsafe fn($($param),*) -> Status>,)*
        }
    };
}

table! {
    /// Makes a stream that does not synchronize with the default stream.
    create_stream(*mut Object);
    /// Releases a stream.
    destroy_stream(Object);
    /// Makes an event, with flags.
    create_event(*mut Object, c_uint);
    /// Releases an event.
    destroy_event(Object);
    /// Records an event on a stream.
    record_event(Object, Object);
    /// Makes a stream wait for an event.
    wait_event(Object, Object);
    /// Gives [`Status::NOT_READY`] until an event is complete.
    query_event(Object);
    /// Blocks until an event is complete.
    synchronize_event(Object);

    /// Allocates device memory.
    allocate(*mut Object, usize);
    /// Frees device memory.
    free(Object);
    /// Writes the free and the total bytes.
    memory_info(*mut usize, *mut usize);
    /// Allocates pinned memory, with flags.
    allocate_host(*mut Object, usize, c_uint);
    /// Frees pinned memory.
    free_host(Object);
    /// Page-locks a range, with flags.
    register(Object, usize, c_uint);
    /// Ends the registration that starts at an address.
    unregister(Object);
    /// Finds where kernels see a host address.
    kernel_address(*mut Object, Object);

    /// Finds and loads a module's kernel of some name.
    find_function(*mut Object, Object, *const c_char);
    /// Writes the address and the size of a module's variable of some name.
    find_variable(*mut Object, *mut usize, Object, *const c_char);
    /// Releases a module.
    unload_module(Object);
    /// Launches a function with a grid, a block, shared bytes, a stream and arguments.
    launch(Object, u32, u32, u32, u32, u32, u32, u32, Object, *mut *mut c_void);

    /// Makes an empty graph.
    create_graph(*mut Object);
    /// Releases a graph.
    destroy_graph(Object);
    /// Adds a node that does nothing to a graph, after so many nodes.
    add_empty_node(*mut Object, Object, *const Object, usize);
    /// Makes an executable of a graph.
    instantiate(*mut Object, Object);
    /// Releases an executable.
    destroy_executable(Object);
    /// Lets a node of an executable run, or with 0 makes it an empty node.
    enable_node(Object, Object, c_uint);
    /// Launches an executable on a stream.
    launch_graph(Object, Object);
    /// Starts capturing a stream in relaxed mode, the one that restricts no thread.
    begin_capture(Object);
    /// Ends a stream's capture, and writes the graph through the second parameter.
    end_capture(Object, *mut Object);
    /// Swaps the calling thread's capture mode with the given one.
    exchange_capture_mode(*mut c_uint);
}

/// One vendor's flags for the functions of [`Calls`].
#[derive(Debug)]
pub struct Flags {
    /// An event that keeps no time. Without it, an event does.
    pub event: c_uint,
    /// Added for an event whose waiter sleeps.
    pub sleeping_event: c_uint,
    /// Pinned memory that is coherent and mapped on every device.
    pub pinned: c_uint,
    /// Added for write-combined memory.
    pub write_combined: c_uint,
    /// A registration that is mapped on every device.
    pub registered: c_uint,
    /// Added for memory that cannot be written.
    pub read_only: c_uint,
    /// The capture mode in which no call is forbidden because of a capture on another stream.
    pub relaxed_capture: c_uint,
}

/// Fills [`Calls`] from a module of bindings. Arguments after a `;` are always the same.
#[macro_export]
macro_rules! calls {
    ($sys:ident => $($field:ident: $name:ident($($arg:ident),* $(; $fixed:expr)?),)*) => {
        $crate::Calls {$(
            $field: $crate::Call {
                name: stringify!($name),
                function: |$($arg),*| {
                    // SAFETY: the table holds this as an `unsafe fn` with the same contract.
                    $crate::Status(unsafe { $sys::$name($($arg as _,)* $($fixed)?) })
                },
            },
        )*}
    };
}

/// Calls a function of the module `sys` that is not in the table, and has `$checker` turn its status
/// into a result.
#[macro_export]
macro_rules! checked {
    ($checker:expr, $sys:ident::$name:ident($($arg:expr),*)) => {
        $checker.check(stringify!($name), $crate::Status($sys::$name($($arg),*)))
    };
}

/// Calls a function of the table and checks its status. The device must be current.
macro_rules! call {
    ($driver:expr, $field:ident($($arg:expr),*)) => {
        $driver.check(D::CALLS.$field.name, (D::CALLS.$field.function)($($arg),*))
    };
}

/// Like [`call!`], for a function that makes an object.
macro_rules! make {
    ($driver:expr, $field:ident($($arg:expr),*)) => {{
        let mut made: $crate::Object = std::ptr::null_mut();
        $crate::calls::call!($driver, $field(&raw mut made $(, $arg)*)).map(|()| made)
    }};
}

pub(crate) use {call, make};
