//! A PTX parser, and an interpreter that checks what it runs.
//!
//! It runs a CUDA kernel on the CPU and stops at its first bug: an access out of bounds, a use of
//! memory that was never written, a race, or a barrier that some threads miss. Parse a [`Module`]
//! once, [load](Module::load) a [`Kernel`], and [run](Kernel::run) it on [`Memory`] that you lend.
//!
//! This crate is internal: it serves Gangway's simulator and mock CUDA driver, and its API can
//! change in any release. Programs reach it through `gangway::open("sim")`.
//!
//! ```
//! use gangway_ptx::{Error, FindingKind, Launch, Memory, Module, Permission, Stretch, View};
//!
//! let module = Module::parse(
//!     ".version 7.0 .target sm_80 .address_size 64
//!      .entry iota(.param .u64 out) {
//!          .reg .b32 %i; .reg .b64 %p;
//!          ld.param.u64 %p, [out];
//!          mov.u32 %i, %tid.x;
//!          mad.wide.u32 %p, %i, 4, %p;
//!          st.global.u32 [%p], %i;
//!      }",
//! )?;
//! let kernel = module.load("iota")?;
//!
//! let (address, mut bytes) = (0x1000, [0; 16]);
//! let mut memory = Memory::new();
//! memory.add_stretch(Stretch::new(address, &mut bytes).with_unwritten(0..16));
//! let out = View::new("out", address..address + 16, Permission::Writable);
//! memory.add_view(out.with_element_size(4).passed_at(0));
//!
//! let parameters = address.to_le_bytes();
//! kernel.run(&Launch::new([1, 1, 1], [4, 1, 1], &parameters), &mut memory)?;
//!
//! let too_many = Launch::new([1, 1, 1], [5, 1, 1], &parameters);
//! let Err(Error::Finding(finding)) = kernel.run(&too_many, &mut memory) else { panic!() };
//! assert_eq!(finding.kind, FindingKind::OutOfBounds);
//! assert_eq!(
//!     finding.to_string(),
//!     "access out of bounds in kernel `iota`: element 4 of `out`, which has 4
//!   written at PTX line 7 by thread (4, 0, 0) of block (0, 0, 0)"
//! );
//! # Ok::<(), Error>(())
//! ```

#![forbid(unsafe_code)]

mod address;
mod alu;
mod error;
mod exec;
mod finding;
mod format;
mod kernel;
mod lanes;
mod launch;
mod lender;
pub mod limits;
mod lower;
mod memory;
mod module;
mod opcode;
mod program;
mod race;
mod syntax;
mod types;

pub use error::{Error, Result};
pub use finding::{Action, Finding, FindingKind, Location, Owner, Place, Site, SourceLine};
pub use kernel::Kernel;
pub use launch::{Launch, Outcome, Strictness};
pub use lender::{Footprint, Lender};
pub use memory::{Memory, Permission, Stretch, StretchId, Unwritten, View, ViewId};
pub use module::{Entry, Module, Parameter, ParameterKind, Variable, VariableSpace};
