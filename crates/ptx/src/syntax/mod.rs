//! Reading PTX text.
//!
//! A module is read in two steps. [`outline`] reads the declarations and finds where each function's
//! body lies. A body's statements are read only when a kernel that needs it is loaded.

pub(crate) mod declaration;
pub(crate) mod lexer;
pub(crate) mod operand;
pub(crate) mod outline;
