//! Kernels: a name, a typed signature, and one or more bodies.
//!
//! ```
//! use gangway_core::DType;
//! use gangway_core::kernel::{KernelSpec, Param};
//!
//! let scale = KernelSpec::new("scale", [
//!     Param::write("out", DType::F32),
//!     Param::read("x", DType::F32),
//!     Param::scalar("factor", DType::F32),
//!     Param::scalar("n", DType::U64),
//! ])
//! .portable("GW_FOR_EACH(i, n) out[i] = x[i] * factor;")
//! .host(|call| {
//!     let (out, x) = (call.buffer::<f32>("out")?, call.buffer::<f32>("x")?);
//!     let factor: f32 = call.scalar("factor")?;
//!     (0..call.scalar::<u64>("n")? as usize).for_each(|i| out.set(i, x.get(i) * factor));
//!     Ok(())
//! });
//! scale.validate()?;
//! # Ok::<(), gangway_core::Error>(())
//! ```

pub mod builtin;
mod compiled;
mod config;
mod host;
mod library;
mod module;
mod param;
mod portable;
mod signature;
mod spec;
mod unwritten;

#[doc(hidden)]
pub use compiled::{Agreement, CompiledParam, ParamClass, ResizedInteger};
pub use config::LaunchConfig;
pub use host::{BadAccess, BadAccessKind, HostArg, HostBuffer, HostCall};
pub use module::{CompileOptions, ModuleSpec};
pub use param::{Field, Param, ParamKind, StructLayout};
pub use signature::{ArgExtras, ArgGroup, Signature};
pub use spec::{Dialect, ImageFormat, KernelSpec};
#[doc(hidden)]
pub use unwritten::UnwrittenBytes;
