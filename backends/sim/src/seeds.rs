//! Seeds, and running a test under many of them.

use crate::{Options, Simulator};
use gangway_core::{Error, ErrorKind, Result};
use std::fmt;

const VARIABLE: &str = "GANGWAY_SIM_SEED";

/// What the order of work is drawn from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seed(pub u64);

impl Seed {
    pub(crate) fn from_environment() -> Result<Option<Self>> {
        let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let number = text.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| {
            let message = format!("{VARIABLE} is {text:?}, which is not a whole number");
            Error::new(ErrorKind::InvalidArgument, message)
        })?;
        Ok(Some(Self(number)))
    }
}

/// Writes the setting that chooses the seed: `GANGWAY_SIM_SEED=7`.
impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VARIABLE}={}", self.0)
    }
}

/// Runs `test` on a fresh simulator for each of `count` seeds, counting from that of `options` or
/// from 0. When `GANGWAY_SIM_SEED` is set, it runs that seed alone.
///
/// A run fails if `test` returns an error or panics, or if [`Simulator::finish`] then has a finding
/// or a leak to report. The first seed that fails is printed on stderr and named in the error.
///
/// ```
/// use gangway_sim::{Options, for_each_seed};
///
/// for_each_seed(Options::new(), 20, |sim| {
///     let backend = sim.backend();
///     let stream = backend.device().create_stream()?;
///     // SAFETY: the stream has no work.
///     unsafe { backend.device().destroy_stream(stream) }
/// })?;
/// # Ok::<(), gangway_core::Error>(())
/// ```
pub fn for_each_seed(
    options: impl Into<Options>,
    count: u64,
    mut test: impl FnMut(&Simulator) -> Result<()>,
) -> Result<()> {
    let options = options.into();
    let (first, count) = match Seed::from_environment()? {
        Some(seed) => (seed, 1),
        None => (options.seed.unwrap_or_default(), count),
    };
    (0..count).map(|step| Seed(first.0.wrapping_add(step))).try_for_each(|seed| {
        let sim = Simulator::new(options.clone().seed(seed))?;
        let outcome = Error::catch_panic("the test", || test(&sim)).and_then(|()| sim.finish());
        outcome.map_err(|error| {
            eprintln!("the test failed; run it again with {seed}");
            error.context(format_args!("with {seed}"))
        })
    })
}
