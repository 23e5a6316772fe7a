//! Errors, on their way to Python and back. `gangway/_errors.py` chooses the exception's type.

use gangway::params::{CheckpointError, RankError};
use gangway::{Error, ErrorKind};
use pyo3::prelude::*;

/// What a function returns to Python. `?` takes both Gangway's errors and Python's.
pub(crate) type Raises<T> = Result<T, Exception>;

pub(crate) enum Exception {
    Gangway(Error),
    Python(PyErr),
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::Gangway(error)
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        match exception {
            Exception::Gangway(error) => {
                Python::attach(|py| convert(py, &error).unwrap_or_else(|it| it))
            }
            Exception::Python(error) => error,
        }
    }
}

fn convert(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    if let Some(raised) = error.detail::<PyErr>() {
        return Ok(raised.clone_ref(py));
    }
    let rank = error.detail::<RankError>().map(|it| it.rank.index());
    let errno = error.detail::<std::io::Error>().and_then(std::io::Error::raw_os_error);
    let is_of_a_path = error.detail::<CheckpointError>().is_some();
    let arguments = (format!("{:?}", error.kind()), error.to_string(), rank, errno, is_of_a_path);
    Ok(PyErr::from_value(py.import("gangway._errors")?.call_method1("from_native", arguments)?))
}

/// Runs Python code for Gangway. What it raises reaches Gangway's caller unchanged.
pub(crate) fn call_back<T>(code: impl FnOnce(Python<'_>) -> PyResult<T>) -> gangway::Result<T> {
    let outcome = Python::try_attach(|py| {
        code(py).map_err(|raised| Error::with_detail(kind_of(raised.value(py)), raised))
    });
    outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::Cancelled, "Python is exiting")))
}

/// The kind of an exception, as far as a stream or another rank acts on it.
pub(crate) fn kind_of(exception: &Bound<'_, PyAny>) -> ErrorKind {
    use ErrorKind::{BadCheckpoint, Cancelled, Io, OutOfMemory, TimedOut};

    let errors = exception.py().import("gangway._errors");
    let name = errors.and_then(|it| it.call_method1("kind_of", (exception,))?.extract::<String>());
    let is_named = |kind: &ErrorKind| name.as_ref().is_ok_and(|name| *name == format!("{kind:?}"));
    let kinds = [BadCheckpoint, Cancelled, Io, OutOfMemory, TimedOut];
    kinds.into_iter().find(is_named).unwrap_or(ErrorKind::Callback)
}
