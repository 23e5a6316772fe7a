//! Greedy decoding for Llama models, written on Gangway's public API.
//!
//! Read it in this order:
//!
//! | Module | Shows how to |
//! |---|---|
//! | `weights` | check a checkpoint, tie two names, and move it to the device by parameter sync |
//! | [`kernels`] | write a kernel once for every backend, and wrap its launch in a safe function |
//! | `model` | write one forward pass that serves eager and captured runs |
//! | `decoder` | replay a graph with the position as a slot, and queue each step while the last one runs |

mod config;
mod decoder;
pub mod kernels;
mod model;
mod weights;

pub use config::Config;
pub use decoder::{Decoder, Generation, Mode, Token};
pub use model::Model;

/// Returns an error of the given kind, with a formatted message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(gangway::Error::new(gangway::ErrorKind::$kind, format!($($message)*)));
        }
    };
}
use require;
