//! What the user chooses. The command takes options, and hands them to the library as variables.

use crate::status::Status;
use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

/// How the mock driver behaves.
#[derive(Clone, Debug, clap::Parser)]
#[command(about = None)]
pub struct Settings {
    /// How many GPUs there are
    #[arg(long, env = "GANGWAY_CUDA_MOCK_GPUS", value_name = "COUNT", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=64))]
    pub gpus: u8,
    /// Give the GPUs peer access to each other
    #[arg(long, env = "GANGWAY_CUDA_MOCK_PEER_ACCESS")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub peer_access: bool,
    /// How much memory each GPU has
    #[arg(long, env = "GANGWAY_CUDA_MOCK_MEMORY_MIB", value_name = "MIB", default_value = "4096")]
    pub memory_mib: u32,
    /// The GPUs' compute capability
    #[arg(long, env = "GANGWAY_CUDA_MOCK_CAPABILITY", value_name = "X.Y", default_value = "8.0")]
    pub capability: Version,
    /// The version of CUDA that the driver is for. It lacks the functions of later ones
    #[arg(long, env = "GANGWAY_CUDA_MOCK_DRIVER", value_name = "X.Y", default_value = "13.0")]
    pub driver: Version,
    /// Fail each process's Nth call of a function, or of `any`, with a status [default: 1 and 999]
    #[arg(long, env = "GANGWAY_CUDA_MOCK_FAIL", value_name = "FUNCTION[:N[:STATUS]]")]
    pub fail: Option<Injection>,
    /// Make a finding of the memory, streams, events and graphs that a process never releases
    #[arg(long, env = "GANGWAY_CUDA_MOCK_LEAKS")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub leaks: bool,
    /// Print each call and its status
    #[arg(long, env = "GANGWAY_CUDA_MOCK_TRACE")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub trace: bool,
    /// What to exit with after a finding. With 0, the program's own code stands
    #[arg(long, env = "GANGWAY_CUDA_MOCK_EXIT_CODE", value_name = "CODE", default_value = "86")]
    pub exit_code: u8,
}

/// A version of CUDA or of PTX, or a compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub(crate) u32, pub(crate) u32);

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |part: &str| part.parse().ok().filter(|&number: &u32| number < 100);
        let parts =
            text.split_once('.').and_then(|(major, minor)| number(major).zip(number(minor)));
        parts.map(|(major, minor)| Self(major, minor)).ok_or("it is not two numbers such as `12.0`")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// The call that is to fail.
#[derive(Clone, Debug)]
pub struct Injection {
    /// `None` counts the calls of every function.
    function: Option<String>,
    pub(crate) nth: NonZeroU64,
    pub(crate) status: Status,
}

impl Injection {
    /// A function is meant with or without its suffix: `cuMemAlloc` is `cuMemAlloc_v2` too.
    pub(crate) fn counts(&self, called: &str) -> bool {
        self.function.as_deref().is_none_or(|function| is_meant(called, function))
    }
}

fn is_meant(called: &str, function: &str) -> bool {
    called.strip_prefix(function).is_some_and(|rest| rest.is_empty() || rest.starts_with("_v"))
}

impl FromStr for Injection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.splitn(3, ':');
        let function = parts.next().filter(|&name| name != "any");
        if let Some(name) = function
            && !crate::versions::implemented().any(|known| is_meant(known, name))
        {
            return Err(format!("`{name}` is neither `any` nor a function that the mock runs"));
        }
        let nth = parts.next().unwrap_or("1").parse().map_err(|_| "calls are counted from 1")?;
        let status = parts.next().map_or(Ok(Status::UNKNOWN.0), str::parse).ok();
        let status = status.filter(|&code| code != 0).ok_or("a status is a number above 0")?;
        Ok(Self { function: function.map(Into::into), nth, status: Status(status) })
    }
}
