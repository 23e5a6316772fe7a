//! Moving bytes between ordinary host memory and the device, through a ring of pinned slots.

mod batch;
mod chunks;
mod copy;
mod download;
mod many;
mod peer;
mod relay;
mod ring;
mod rows;
mod slices;
mod slots;
mod staged_rows;
mod strips;
mod upload;
mod uploader;

pub use batch::Batch;
pub use download::Extract;
pub use ring::Staging;
pub use slices::Download;
pub use strips::Strips;
pub use upload::{Progress, SourceIndex, Upload, Uploading};
pub use uploader::{Slot, Uploader};
