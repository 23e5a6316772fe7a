//! Everything between the user's host data and the device.

mod chunks;
mod download;
mod nested;
mod pinned_inputs;
mod prefetch;
mod ring;
mod spans;
mod transfer;
mod upload;

pub use nested::{Nested, Visitor};
pub use pinned_inputs::Moved;
pub use prefetch::{AsyncPrefetcher, Prefetcher, PrefetcherBuilder};
pub use ring::Staging;
pub use spans::Spans;
pub use transfer::Download;
pub use upload::{Progress, SourceIndex, Upload};

pub(crate) use nested::{Signature, for_each_tensor, tensors_of};
