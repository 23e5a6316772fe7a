//! Moving bytes between ordinary host memory and the device, through a ring of pinned slots.

mod chunks;
mod copy;
mod download;
mod many;
mod ring;
mod rows;
mod slices;
mod staged_rows;
mod upload;

pub use ring::Staging;
pub use slices::Download;
pub use upload::{Progress, Slot, SourceIndex, Upload, Uploader, Uploading};
