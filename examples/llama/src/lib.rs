//! Greedy decoding for Llama models, written on Gangway's public API.
//!
//! Read it in this order:
//!
//! | Module | Shows how to |
//! |---|---|
//! | `weights` | plan a load that fuses, transposes, converts and ties tensors, from any format |
//! | [`kernels`] | write a kernel once for every backend, wrap its launch, and keep a cache in a growable tensor |
//! | `model` | write one forward pass that serves eager and captured runs |
//! | `decoder` | replay a graph with the position as a slot, and queue each step while the last one runs |

mod config;
mod decoder;
pub mod kernels;
mod layout;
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
