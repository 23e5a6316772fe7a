//! Names a call by its function and by the place in the program that made it.

use gangway_sim::raw::Label;
use smallvec::SmallVec;
use std::fmt;
use std::sync::Arc;

const FRAMES: usize = 40;

/// The code between a program and the driver, which a report skips.
const WRAPPERS: &[&str] = &[
    "alloc::",
    "backtrace::",
    "core::",
    "cudarc::",
    "gangway::",
    "gangway_core::",
    "gangway_cuda::",
    "gangway_cuda_mock::",
    "gangway_gpu::",
    "gangway_params::",
    "gangway_runtime::",
    "std::",
];

struct CallSite {
    function: &'static str,
    /// Return addresses, innermost first. Looking them up is slow, so only a report does.
    frames: SmallVec<[usize; FRAMES]>,
}

/// Labels the call of `function` that this thread is in.
pub(crate) fn here(function: &'static str) -> Label {
    let mut frames = SmallVec::new();
    backtrace::trace(|frame| {
        frames.push(frame.ip().addr());
        frames.len() < FRAMES
    });
    Label(Arc::new(CallSite { function, frames }))
}

/// Labels a graph's node in one of its launches.
pub(crate) fn replayed(node: &Label, launch: &Label) -> Label {
    let (node, launch) = (node.clone(), launch.clone());
    Label(Arc::new(fmt::from_fn(move |f| write!(f, "{node}, replayed by {launch}"))))
}

impl CallSite {
    /// The innermost caller that is no wrapper: its line, or its name if it has no debug information.
    fn place(&self) -> Option<String> {
        let mut is_outside = false;
        for &address in &self.frames {
            let mut symbols = Vec::new();
            backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
                let line = symbol.filename().zip(symbol.lineno());
                let line = line.map(|(file, line)| format!("at {}:{line}", file.display()));
                symbols.extend(symbol.name().map(|name| (format!("{name:#}"), line)));
            });
            // The program is stripped, and whatever called it is no better an answer.
            if is_outside && symbols.is_empty() {
                break;
            }
            for (name, line) in symbols {
                let path = name.trim_start_matches(['<', '&']);
                if is_outside && !WRAPPERS.iter().any(|wrapper| path.starts_with(wrapper)) {
                    return Some(line.unwrap_or_else(|| format!("in `{name}`")));
                }
                is_outside |= name == self.function;
            }
        }
        None
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function)?;
        self.place().map_or(Ok(()), |place| write!(f, " {place}"))
    }
}
