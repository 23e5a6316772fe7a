//! Syncs a Paddle inference model by each selection, and prints the SHA-256 of every parameter as
//! it is read back from the device.
//!
//! ```sh
//! cargo run --package gangway-params --features paddle --example paddle_sync -- MODEL [DEVICE]
//! ```

use gangway::params::{PaddleModel, ParameterSync, Printable, Selection};
use gangway::{ByteSize, DType, Place};
use sha2::{Digest, Sha256};
use std::process::ExitCode;

fn sync(path: &str, device: &str) -> gangway::Result<()> {
    let ctx = gangway::open(device)?;
    let PaddleModel { program, scope, .. } = PaddleModel::open(path)?;
    for (label, selection) in [
        ("main-block", Selection::MainBlock(&program)),
        ("whole-scope", Selection::WholeScope),
        ("all-blocks", Selection::AllBlocks(&program)),
    ] {
        let mut scope = scope.clone();
        ParameterSync::new(selection).run(&mut scope, &ctx)?;
        for (name, tensor) in scope.tensors().filter(|(_, it)| it.place() == Place::Device) {
            let bytes = tensor.view_bytes(ByteSize::ZERO, [tensor.size().get()], DType::U8)?;
            println!("{label} {:x} {}", Sha256::digest(bytes.to_vec::<u8>()?), Printable(name));
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let result = match &arguments[..] {
        [path] => sync(path, "auto"),
        [path, device] => sync(path, device),
        _ => {
            eprintln!("usage: paddle_sync MODEL [DEVICE]");
            return ExitCode::from(2);
        }
    };
    result
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
