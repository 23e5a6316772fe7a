//! What the tests of several Gangway packages share.

mod c_library;
#[cfg(feature = "gpu")]
pub mod gpu;

pub use c_library::c_library;

use gangway_compiler::clang::Clang;
use gangway_core::{Error, ErrorKind, Result};
use libtest_mimic::{Completion, Trial};

/// Runs `test` on what `open` gives. If `open` finds no driver the test is skipped, unless
/// `GANGWAY_REQUIRE` names `backend`.
pub fn trial_with_driver<T>(
    name: &str,
    backend: &str,
    open: impl FnOnce() -> Result<T> + Send + 'static,
    test: impl FnOnce(T) -> Result<Completion> + Send + 'static,
) -> Trial {
    let list = std::env::var("GANGWAY_REQUIRE").unwrap_or_default();
    let is_required = list.split(',').any(|name| name.trim() == backend);
    Trial::ignorable_test(name, move || match open() {
        Err(error) if error.kind() == ErrorKind::DriverUnavailable && !is_required => {
            Ok(Completion::ignored_with(error))
        }
        opened => Ok(test(opened?)?),
    })
}

/// Runs `test` if clang is installed. Otherwise it is skipped, unless `GANGWAY_REQUIRE` names `clang`.
pub fn trial_with_clang(name: &str, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    let absent = |error: Error| Error::new(ErrorKind::DriverUnavailable, error.to_string());
    let run = |_| test().map(|()| Completion::Completed);
    trial_with_driver(name, "clang", move || Clang::find().map_err(absent), run)
}
