//! A backend to test, and what is known of it.

use crate::report::{CaseReport, Report};
use crate::shelf::Shelf;
use crate::supervisor::{Supervisor, is_known_id};
use crate::{case, expected_failures, serve_if_worker};
use gangway_core::{Backend, Error, ErrorKind, Result};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(crate) type Open = dyn Fn() -> Result<Backend> + Send + Sync;
type Audit = dyn Fn() -> Result<()> + Send + Sync;

/// One configuration of one backend.
#[derive(Clone)]
pub struct Target {
    pub(crate) name: String,
    pub(crate) open: Arc<Open>,
    pub(crate) audit: Option<Arc<Audit>>,
    pub(crate) expected_failures: BTreeMap<String, String>,
    pub(crate) timeout: Duration,
    pub(crate) envs: Vec<(OsString, OsString)>,
    pub(crate) stderr_patterns: Vec<String>,
    pub(crate) shelf: Shelf,
}

impl Target {
    /// `open` gives a fresh backend each time, and is called only in workers. When it returns
    /// [`ErrorKind::DriverUnavailable`], every case is skipped with that reason.
    ///
    /// `GANGWAY_REQUIRE` matches `name` whole or up to a punctuation mark: `cuda` requires the
    /// targets `cuda`, `cuda:1` and `cuda/replayed`.
    pub fn new(
        name: impl Into<String>,
        open: impl Fn() -> Result<Backend> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            open: Arc::new(open),
            audit: None,
            expected_failures: BTreeMap::new(),
            timeout: Duration::from_secs(120),
            envs: Vec::new(),
            stderr_patterns: Vec::new(),
            shelf: Shelf::default(),
        }
    }

    /// Says that the case `id` is known to fail, and why. It still runs, and fails if it passes.
    #[must_use]
    pub fn expect_failure(mut self, id: impl Into<String>, reason: impl Into<String>) -> Self {
        self.expected_failures.insert(id.into(), reason.into());
        self
    }

    /// [Expects](Self::expect_failure) each failure that a file lists. It is UTF-8, of up to 1 MiB:
    ///
    /// ```text
    /// version 1
    /// ## One case to a line: its id, and then the reason.
    /// device::builtins_f32  the NPU flushes subnormals
    /// ```
    ///
    /// # Errors
    ///
    /// An unknown id, a repeated id or a missing reason is [`ErrorKind::InvalidArgument`], and
    /// names its line.
    pub fn expect_failures_in(mut self, file: impl AsRef<Path>) -> Result<Self> {
        self.expected_failures.extend(expected_failures::read(file.as_ref())?);
        Ok(self)
    }

    /// Fails a case during which the worker prints a line that matches `pattern`, a
    /// [regular expression](regex#syntax). Each call adds a pattern, and a faulty one is an error
    /// when the suite starts.
    ///
    /// A worker's standard output goes to standard error, so it counts too, and both still reach
    /// the user. A match while a worker first opens the backend fails `worker::opens_cleanly`, and
    /// one while the shared worker exits fails `worker::exits_cleanly`.
    #[must_use]
    pub fn fail_on_stderr(mut self, pattern: impl Into<String>) -> Self {
        self.stderr_patterns.push(pattern.into());
        self
    }

    /// Loads test kernels and modules from the images in `folder`, in place of their other bodies.
    /// One that has no image there is loaded as usual.
    ///
    /// An image has the name of the kernel's [exported](Self::export_kernels) files, and the ending
    /// `.bin` for [`ImageFormat::Vendor`](gangway_core::kernel::ImageFormat::Vendor), `.ptx`,
    /// `.cubin` or `.hsaco`. A folder with no image is an error when the suite starts.
    ///
    /// # Safety
    ///
    /// Each image is whole and well formed, and touches only what the kernel of its name does.
    #[must_use]
    pub unsafe fn kernel_images(mut self, folder: impl Into<PathBuf>) -> Self {
        self.shelf.images = Some(folder.into());
        self
    }

    /// Writes each kernel and module that a case asks for into `folder`: `NAME.txt` has its
    /// signature and body, and `NAME.cu` and `NAME.cl` are whole files to compile.
    ///
    /// A case stops at a kernel that the device lacks, so only a device with them all, such as the
    /// simulator, gives every one.
    #[must_use]
    pub fn export_kernels(mut self, folder: impl Into<PathBuf>) -> Self {
        self.shelf.exports = Some(folder.into());
        self
    }

    /// Sets how long a case may take before it has hung. The default is two minutes.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets environment variables in the workers, over those that they inherit.
    ///
    /// A program that loads a driver itself passes the variables that it had before. An OpenCL
    /// loader can cut `OCL_ICD_FILENAMES` to its first entry, and workers would see other devices.
    #[must_use]
    pub fn envs(mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        self.envs.extend(variables);
        self
    }

    /// Runs `audit` in the worker after each case, once the case's backends are dropped. An error
    /// fails the case. This is where a checking backend hands over what it found. The cases about
    /// forking and exiting are not audited, as they leave handles behind on purpose.
    #[must_use]
    pub fn audit(self, audit: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { audit: Some(Arc::new(audit)), ..self }
    }

    /// Runs the cases whose id contains one of `filters`, or all if there are none, calling
    /// `progress` after each. A filter that is a whole id selects that case alone, and one that
    /// selects nothing is an error.
    ///
    /// A worker is this program started again with the same arguments. It must reach this call,
    /// and does not return from it. A program that checks several targets, or that does something
    /// beforehand which must not be repeated, calls [`serve_if_worker`] first.
    pub fn check(&self, filters: &[&str], mut progress: impl FnMut(&CaseReport)) -> Result<Report> {
        serve_if_worker(std::slice::from_ref(self));
        let mut supervisor = Supervisor::new(self.clone())?;
        let mut selected: Vec<_> = case::all().collect();
        let ids: Vec<_> = selected.iter().map(|(id, _)| id.clone()).collect();
        if let Some(filter) =
            filters.iter().find(|&filter| !ids.iter().any(|id| id.contains(filter)))
        {
            return Err(Error::new(ErrorKind::NotFound, format!("no case's id has {filter:?}")));
        }
        let selects = |filter: &str, id: &str| match ids.iter().any(|whole| whole == filter) {
            true => id == filter,
            false => id.contains(filter),
        };
        selected.retain(|(id, _)| filters.is_empty() || filters.iter().any(|it| selects(it, id)));
        let run = selected.iter().map(|(id, case)| supervisor.run(id, case));
        let mut cases: Vec<_> = run.inspect(&mut progress).collect();
        cases.extend(supervisor.finish().into_iter().inspect(progress));
        let Supervisor { capabilities, first_cause, .. } = supervisor;
        Ok(Report { device: self.name.clone(), cases, capabilities, first_cause })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        for (id, reason) in &self.expected_failures {
            let problem = if !is_known_id(id) {
                "there is no such case"
            } else if reason.trim().is_empty() {
                "gives no reason"
            } else {
                continue;
            };
            let message = format!("`{}` expects `{id}` to fail, but {problem}", self.name);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(())
    }

    /// Whether `list`, a value of `GANGWAY_REQUIRE`, names this target.
    pub(crate) fn is_in(&self, list: &str) -> bool {
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        let mut rests = names.filter_map(|name| self.name.strip_prefix(name));
        rests.any(|rest| !rest.starts_with(char::is_alphanumeric))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    fn target(name: &str) -> Target {
        Target::new(name, || Err(Error::unsupported("opening")))
    }

    #[rstest]
    #[case("npu", "npu", true)]
    #[case("npu:1", "dsp, npu", true)]
    #[case("npu/replayed", "npu", true)]
    #[case("npu2", "npu", false)]
    #[case("npu", "npu:1", false)]
    #[case("npu", ",", false)]
    fn required_names_match_up_to_punctuation(
        #[case] name: &str,
        #[case] list: &str,
        #[case] required: bool,
    ) {
        assert_eq!(target(name).is_in(list), required);
    }

    #[rstest]
    #[case("device::nothing", "a reason", "no such case")]
    #[case("device::info_is_consistent", " ", "no reason")]
    fn an_expected_failure_needs_a_case_and_a_reason(
        #[case] id: &str,
        #[case] reason: &str,
        #[case] problem: &str,
    ) {
        let error = target("npu").expect_failure(id, reason).validate().unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
}
